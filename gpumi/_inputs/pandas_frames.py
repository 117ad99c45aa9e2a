"""pandas frames as features. pandas stores like columns together, and taking them out one by one is slow."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from gpumi._arrays import HostArray
from gpumi._inputs.arrow_frames import read_arrow_series
from gpumi._inputs.block import Block, Kind
from gpumi._inputs.features import Features
from gpumi._inputs.objects import (
    Column,
    is_rounded,
    read_factorized,
    read_objects,
    read_ranks,
    with_columns,
)
from gpumi._inputs.sparse import SparseBlock


def read_pandas(frame: Any, features: Features) -> Features:
    """Fills in the blocks and labels of `features`."""
    groups: dict[Any, list[int]] = {}
    for position, dtype in enumerate(frame.dtypes.tolist()):
        groups.setdefault(dtype if dtype.kind in "biuf" else None, []).append(position)
    one_by_one = groups.pop(None, [])
    blocks: list[Block] = []
    for dtype, members in groups.items():
        positions = np.array(members)
        kind: Kind = "labels" if dtype.kind == "b" else "numbers"
        if len(members) > 1 and hasattr(dtype, "fill_value") and str(dtype.fill_value) in ("0", "0.0", "False"):
            blocks.append(SparseBlock(_take_columns(frame, positions).sparse.to_coo().tocsc(), positions, kind))
            continue
        values = _numbers(_take_columns(frame, positions), dtype)
        if dtype.kind in "iu" and is_rounded(values):
            one_by_one += members
        else:
            blocks.append(Block(values, positions, kind))
    one_by_one.sort()
    rest = _take_columns(frame, np.array(one_by_one)).items() if one_by_one else ()
    columns = [_read_series(series, features.describe(at)) for at, (_, series) in zip(one_by_one, rest, strict=True)]
    return with_columns(replace(features, blocks=blocks), columns, one_by_one)


def _take_columns(frame: Any, positions: HostArray) -> Any:
    if len(positions) == frame.shape[1]:
        return frame
    first, last = positions[0], positions[-1]
    return frame.iloc[:, slice(first, last + 1) if last - first == len(positions) - 1 else positions]


def _numbers(frame: Any, dtype: Any) -> HostArray:
    """Columns of one numeric or boolean type, with NaN for missing; a view if pandas keeps them together."""
    if isinstance(dtype, np.dtype):
        return np.asarray(frame.to_numpy())
    is_narrow = getattr(dtype, "itemsize", 8) <= (4 if dtype.kind == "f" else 2)
    return np.asarray(frame.to_numpy(np.float32 if is_narrow else np.float64, na_value=np.nan))


def _read_series(series: Any, subject: str) -> Column:
    dtype = series.dtype
    if hasattr(dtype, "pyarrow_dtype"):
        import narwhals as nw

        return read_arrow_series(nw.from_native(series.array.__arrow_array__(), series_only=True), subject)
    if dtype.kind in "iu":
        return read_ranks(series.to_numpy(f"{dtype.kind}8", na_value=0), series.isna().to_numpy(), "numbers")
    if dtype.name.startswith("period"):
        return Column(series.dt.to_timestamp().to_numpy(), "times")
    if dtype.kind in "mM":
        return Column(series.to_numpy(dtype.base), "times")  # in UTC
    if isinstance(dtype, np.dtype):
        return read_objects(series.to_numpy(), subject)
    codes, distinct = series.array.factorize()
    return read_factorized(codes, distinct.tolist(), subject, as_labels=dtype.name == "category")
