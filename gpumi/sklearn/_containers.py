"""Users' tables: checked as scikit-learn checks them, and cut to some columns without a change of kind."""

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


def checked_table(X: Any, y: Any = (), caller: str = "") -> Any:
    """`X` with a shape. Refuses what scikit-learn refuses, in the words that its users and checks look for."""
    if y is None:
        raise ValueError(f"{caller} requires y to be passed, but the target y is None")
    X = shaped(X, "X")
    if len(X.shape) != 2:
        raise ValueError(
            f"X must be 2-D (rows x columns), not {len(X.shape)}-D. Reshape your data, with X.reshape(-1, 1) if it is "
            "one column or X.reshape(1, -1) if it is one row"
        )
    if X.shape[1] == 0:
        raise ValueError(f"X has 0 feature(s) (shape={tuple(X.shape)}) while a minimum of 1 is required.")
    if "complex" in str(getattr(X, "dtype", "")):
        raise ValueError("Complex data not supported; pass the magnitude of X, or its two parts as columns")
    return X


def shaped(data: Any, argument: str) -> Any:
    """`data` itself if it has a shape; nested lists and the like become an array."""
    refuse_dask(data, argument)
    if hasattr(data, "collect") and not hasattr(type(data), "shape"):
        raise TypeError(f"{argument} is a lazy frame; collect it first")
    return data if hasattr(data, "shape") and (is_frame(data) or hasattr(data, "dtype")) else as_array(data, argument)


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
    if is_sparse(X) and hasattr(X, "format"):
        return (X if X.format in ("csr", "csc") else X.tocsr())[:, columns]
    if is_sparse(X):  # PyTorch
        return X.to_sparse().index_select(1, Space.of(X).put(columns)).to_sparse(layout=X.layout)
    X = unsharded(X)
    if isinstance(X, np.ndarray):
        return X[:, columns]
    space = Space.of(X)
    return space.xp.take(X, space.result(columns), axis=1)


def without_column(X: Any, name: str | None) -> Any:
    """A frame less the column of that name, if it has one."""
    if name is None or not is_frame(X):
        return X
    is_other = np.array([str(each) != name for each in nw.from_native(X).columns])
    return X if is_other.all() else take_columns(X, np.flatnonzero(is_other))
