"""Dataframes and series of any library that narwhals knows, as features."""

from __future__ import annotations

import sys
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from gpumi._arrays import HostArray
from gpumi._inputs import objects
from gpumi._inputs.arrays import check_shape
from gpumi._inputs.block import Block, Kind
from gpumi._inputs.features import Features
from gpumi._inputs.markers import Markers
from gpumi._inputs.objects import Column, read_factorized, read_objects, read_ranks
from gpumi._inputs.sparse import SparseBlock


def is_frame(data: Any) -> bool:
    """Whether `data` is a dataframe or a series. Arrays must not have to wait for narwhals to be imported."""
    library = type(data).__module__.partition(".")[0]
    return library in ("pandas", "polars", "pyarrow", "narwhals") or any(
        hasattr(type(data), each) for each in ("columns", "to_frame")
    )


def read_frame(data: Any, argument: str, markers: Markers) -> Features:
    """Columns of one numeric type are converted together, since taking them out one by one is slow."""
    frame, is_vector, names = _as_frame(data, argument)
    check_shape(frame.shape, argument)
    features = Features(argument, [], is_vector, names=names)
    native = frame.to_native()
    library = frame.implementation
    keys = frame.columns
    if is_arrow := library.is_polars() or library.is_pyarrow():
        dtypes = native.dtypes if library.is_polars() else native.schema.types
    else:
        frame = native if library.is_pandas() else frame.to_pandas()
        dtypes = [dtype if dtype.kind in "biuf" else None for dtype in frame.dtypes.tolist()]
    groups: dict[Any, list[int]] = {}
    for position, dtype in enumerate(dtypes):
        groups.setdefault(dtype, []).append(position)
    blocks = [(_arrow_block if is_arrow else _pandas_block)(frame, np.array(each)) for each in groups.values()]
    rest = sorted(at for block, members in zip(blocks, groups.values(), strict=True) if not block for at in members)
    if is_arrow:
        columns = [_arrow_column(frame.get_column(keys[at]), features.describe(at), markers) for at in rest]
    else:
        columns = [_pandas_column(frame.iloc[:, at], features.describe(at), markers) for at in rest]
    return objects.with_columns(replace(features, blocks=list(filter(None, blocks))), columns, rest)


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


def _pandas_block(frame: Any, positions: HostArray) -> Block | None:
    """Columns of one type, as a view if pandas keeps them together; None if they must be read one by one."""
    first, last = positions[0], positions[-1]
    dtype = frame.iloc[:0, first].dtype
    if dtype.kind not in "biuf":
        return None
    if len(positions) < frame.shape[1]:
        frame = frame.iloc[:, slice(first, last + 1) if last - first == len(positions) - 1 else positions]
    kind: Kind = "labels" if dtype.kind == "b" else "numbers"
    if len(positions) > 1 and hasattr(dtype, "fill_value") and str(dtype.fill_value) in ("0", "0.0", "False"):
        return SparseBlock(frame.sparse.to_coo().tocsc(), positions, kind)
    if isinstance(dtype, np.dtype):
        return Block(np.asarray(frame.to_numpy()), positions, kind)
    is_narrow = getattr(dtype, "itemsize", 8) <= (4 if dtype.kind == "f" else 2)
    values = np.asarray(frame.to_numpy(np.float32 if is_narrow else np.float64, na_value=np.nan))
    return None if dtype.kind in "iu" and objects.is_rounded(values) else Block(values, positions, kind)


def _arrow_block(frame: Any, positions: HostArray) -> Block | None:
    """The `_pandas_block` of Polars and PyArrow. Narwhals' series cost too much to make by the ten thousand."""
    native = frame.to_native()
    members = positions.tolist()
    dtype = frame[:, members[0]].dtype
    if not (dtype.is_float() or (dtype.is_integer() and "128" not in str(dtype))):
        return None
    if frame.implementation.is_polars():
        values = (native if len(members) == native.width else native[:, members]).to_numpy()
    else:
        values = objects.side_by_side([column.to_numpy() for column in native.select(members).columns])
    return None if dtype.is_integer() and objects.is_rounded(values) else Block(values, positions)


def _pandas_column(series: Any, subject: str, markers: Markers) -> Column:
    dtype = series.dtype
    if hasattr(dtype, "pyarrow_dtype"):
        import narwhals as nw

        return _arrow_column(nw.from_native(series.array.__arrow_array__(), series_only=True), subject, markers)
    if dtype.kind in "iu":
        return read_ranks(series.to_numpy(f"{dtype.kind}8", na_value=0), series.isna().to_numpy())
    if dtype.name.startswith("period"):
        return Column(series.dt.to_timestamp().to_numpy(), "times")
    if dtype.kind in "mM":
        return Column(series.to_numpy(dtype.base), "times")  # in UTC
    if isinstance(dtype, np.dtype):
        return read_objects(series.to_numpy(), subject, markers)
    codes, distinct = series.array.factorize()
    return read_factorized(codes, distinct.tolist(), subject, markers, as_labels=dtype.name == "category")


def _arrow_column(series: Any, subject: str, markers: Markers) -> Column:
    import narwhals as nw

    dtype = series.dtype
    if dtype.is_nested():
        raise objects.nested_error(subject, f"its type is {dtype}")
    if dtype in (nw.Int64, nw.UInt64):
        return read_ranks(series.fill_null(0).to_numpy(), series.is_null().to_numpy())
    if dtype == nw.Boolean:
        return Column((series.cast(nw.Float32) if series.null_count() else series).to_numpy(), "labels")
    if dtype in (nw.Datetime, nw.Date, nw.Duration):
        return Column(series.to_numpy(), "times")
    if dtype == nw.Decimal:  # only text converts to the nearest float, so that 7.00 stays whole
        return Column(series.cast(nw.String).cast(nw.Float64).to_numpy(), "numbers")
    if dtype in (nw.Categorical, nw.Enum, nw.String):
        return read_factorized(*_factorized(series), subject, markers, as_labels=True)
    return read_objects(np.fromiter(series.to_list(), object, len(series)), subject, markers)


def _factorized(series: Any) -> tuple[HostArray, list[Any]]:
    import narwhals as nw

    if series.implementation.is_pyarrow():  # a dictionary may hold any type, which narwhals would turn into text
        column = series.to_native()
        encoded = (column.cast("large_string") if str(column.type) == "string_view" else column).dictionary_encode()
        encoded = encoded.combine_chunks()
        return encoded.indices.cast("int64").fill_null(-1).to_numpy(), encoded.dictionary.to_pylist()
    text = series.cast(nw.String)
    distinct = text.drop_nulls().unique().to_list()
    codes = text.replace_strict(distinct, list(range(len(distinct))), default=-1, return_dtype=nw.Int64)
    return codes.to_numpy(), distinct
