"""Dataframes and series of any library that narwhals knows, as features."""

from __future__ import annotations

import sys
from collections import Counter
from typing import Any

from gpumi._inputs.arrays import check_shape
from gpumi._inputs.arrow_frames import read_arrow
from gpumi._inputs.features import Features
from gpumi._inputs.pandas_frames import read_pandas


def is_frame(data: Any) -> bool:
    """Whether `data` is a dataframe or a series. Arrays must not have to wait for narwhals to be imported."""
    library = type(data).__module__.partition(".")[0]
    return library in ("pandas", "polars", "pyarrow", "narwhals") or any(
        hasattr(type(data), each) for each in ("columns", "to_frame")
    )


def read_frame(data: Any, argument: str) -> Features:
    frame, is_vector, names = _as_frame(data, argument)
    check_shape(frame.shape, argument)
    features = Features(argument, [], is_vector, names=names)
    if frame.implementation.is_polars() or frame.implementation.is_pyarrow():
        return read_arrow(frame, features)
    return read_pandas(frame.to_native() if frame.implementation.is_pandas() else frame.to_pandas(), features)


def _as_frame(data: Any, argument: str) -> tuple[Any, bool, list[str] | None]:
    """A narwhals frame, whether it was given as one column, and its names."""
    import narwhals as nw

    try:
        frame = nw.from_native(_as_table_or_series(data), allow_series=True, pass_through=True)
    except nw.exceptions.DuplicateError:
        raise _repeated_name_error(getattr(data, "column_names", data.columns), argument) from None
    if isinstance(frame, nw.Series):
        is_named = frame.name is not None and frame.name != ""
        return frame.alias("values").to_frame(), True, [str(frame.name)] if is_named else None
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"{argument} is a lazy frame; collect it first, or pass its batches to gpumi.Accumulator")
    if not isinstance(frame, nw.DataFrame):
        raise TypeError(f"{argument} must be an array, a dataframe or a sparse matrix, not {type(data).__name__}")
    names = list(map(str, frame.columns))
    if len(set(names)) < len(names):
        raise _repeated_name_error(names, argument)
    return frame, False, names


def _as_table_or_series(data: Any) -> Any:
    pandas, pyarrow = sys.modules.get("pandas"), sys.modules.get("pyarrow")
    if pandas and isinstance(data, pandas.Index | pandas.api.extensions.ExtensionArray):
        return pandas.Series(data)
    if pyarrow and isinstance(data, pyarrow.Array):
        return pyarrow.chunked_array([data])
    if pyarrow and isinstance(data, pyarrow.RecordBatch):
        return pyarrow.Table.from_batches([data])
    return data


def _repeated_name_error(names: Any, argument: str) -> ValueError:
    ((name, count),) = Counter(map(str, names)).most_common(1)
    return ValueError(f"{argument} has {count} columns named {name!r}; give each a name of its own")
