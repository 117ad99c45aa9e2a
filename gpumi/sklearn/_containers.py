"""Takes columns from a user's table, and gives back the same kind of table."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import narwhals as nw
import numpy as np
import sklearn
from sklearn.utils.fixes import parse_version

from gpumi._arrays import HostArray, Space, unsharded
from gpumi._inputs.arrays import as_array, refuse_dask
from gpumi._inputs.frames import is_frame
from gpumi._inputs.read import row_labels
from gpumi._inputs.sparse import is_sparse


def as_table(X: Any) -> Any:
    """`X` itself if it has a shape; nested lists and the like become an array."""
    refuse_dask(X, "X")
    if not is_frame(X):
        return X if hasattr(X, "shape") and hasattr(X, "dtype") else as_array(X, "X")
    if not hasattr(X, "iloc") and isinstance(nw.from_native(X, pass_through=True), nw.LazyFrame):
        raise TypeError("X is a lazy frame; collect it first")
    return X


def with_visible_names(X: Any) -> Any:
    """For `validate_data`. Before 1.9, scikit-learn reads names by `__dataframe__`, which Polars 2 has dropped."""
    if not is_frame(X) or hasattr(X, "iloc") or parse_version(sklearn.__version__).release >= (1, 9):
        return X
    header = SimpleNamespace(column_names=lambda: nw.from_native(X).columns)
    return SimpleNamespace(shape=X.shape, __dataframe__=lambda: header)


def by_position(column: Any, table: Any) -> Any:
    """`column` under the row labels of `table`, since scikit-learn pairs rows by position whatever their labels."""
    own, labels = row_labels(column), row_labels(table)
    return column if own is None or labels is None or len(own) != len(labels) else column.set_axis(labels, axis=0)


def take_columns(X: Any, columns: HostArray) -> Any:
    """A copy of some columns of a table, with their dtypes, on their device, and in PyTorch's graph."""
    if hasattr(X, "iloc"):
        return X.take(columns, axis=1)
    if is_frame(X):
        frame = nw.from_native(X, eager_only=True)
        kept = frame[:, columns.tolist()]
        return kept if frame is X else kept.to_native()
    if is_sparse(X):
        return _take_sparse(X, columns)
    X = unsharded(X)
    if isinstance(X, np.ndarray):
        return X[:, columns]
    space = Space.of(X)
    return space.xp.take(X, space.result(columns), axis=1)


def without_column(X: Any, name: str) -> Any:
    """A frame less the column of that name, if it has one."""
    if not is_frame(X):
        return X
    is_other = np.array([str(each) != name for each in nw.from_native(X).columns])
    return X if is_other.all() else take_columns(X, np.flatnonzero(is_other))


def renamed(X: Any, names: HostArray) -> Any:
    """A pandas frame's text labels replaced; anything else as it is."""
    has_text_labels = hasattr(X, "iloc") and all(isinstance(label, str) for label in X.columns)
    return X.set_axis(names, axis=1) if has_text_labels else X


def as_frame_of(library: str, X: Any) -> Any:
    """scikit-learn would convert another library's frame by way of one array, and lose its dtypes."""
    if library not in ("pandas", "polars") or not is_frame(X):
        return X
    frame = nw.from_native(X, eager_only=True)
    return frame.to_pandas() if library == "pandas" else frame.to_polars()


def _take_sparse(X: Any, columns: HostArray) -> Any:
    if hasattr(X, "format"):
        return (X if X.format in ("csr", "csc") else X.tocsr())[:, columns]
    return X.to_sparse().index_select(1, Space.of(X).put(columns)).to_sparse(layout=X.layout)  # PyTorch
