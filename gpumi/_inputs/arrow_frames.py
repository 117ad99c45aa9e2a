"""Polars and PyArrow frames, wrapped by narwhals, as features."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from gpumi._inputs.block import Block
from gpumi._inputs.features import Features
from gpumi._inputs.objects import (
    Column,
    is_rounded,
    nested_error,
    read_factorized,
    read_objects,
    read_ranks,
    side_by_side,
    with_columns,
)


def read_arrow(frame: Any, features: Features) -> Features:
    """Fills in `features`. Numbers skip narwhals' series, which cost too much to make by the ten thousand."""
    native, names, is_polars = frame.to_native(), frame.columns, frame.implementation.is_polars()
    groups: dict[Any, list[int]] = {}
    for position, native_dtype in enumerate(native.dtypes if is_polars else native.schema.types):
        groups.setdefault(native_dtype, []).append(position)
    one_by_one, blocks = [], []
    for members in groups.values():
        dtype = frame.get_column(names[members[0]]).dtype
        if dtype.is_float() or (dtype.is_integer() and "128" not in str(dtype)):
            if is_polars:
                values = (native if len(groups) == 1 else native[:, members]).to_numpy()
            else:
                values = side_by_side([column.to_numpy() for column in native.select(members).columns])
            if dtype.is_float() or not is_rounded(values):
                blocks.append(Block(values, np.array(members)))
                continue
        one_by_one += members
    one_by_one.sort()
    columns = [read_arrow_series(frame.get_column(names[at]), features.describe(at)) for at in one_by_one]
    return with_columns(replace(features, blocks=blocks), columns, one_by_one)


def read_arrow_series(series: Any, subject: str) -> Column:
    import narwhals as nw

    dtype = series.dtype
    if dtype.is_nested():
        raise nested_error(subject, f"its type is {dtype}")
    if dtype in (nw.Int64, nw.UInt64):
        return read_ranks(series.fill_null(0).to_numpy(), series.is_null().to_numpy(), "numbers")
    if dtype == nw.Boolean:
        return Column((series.cast(nw.Float32) if series.null_count() else series).to_numpy(), "labels")
    if dtype in (nw.Datetime, nw.Date, nw.Duration):
        return Column(series.to_numpy(), "times")
    if dtype == nw.Decimal:  # only text converts to the nearest float, so that 7.00 stays whole
        return Column(series.cast(nw.String).cast(nw.Float64).to_numpy(), "numbers")
    is_categorical = dtype in (nw.Categorical, nw.Enum)
    if series.implementation.is_pyarrow() and (is_categorical or dtype == nw.String):
        return read_factorized(*_factorize_arrow(series.to_native()), subject, as_labels=True)
    if is_categorical or dtype == nw.String:
        text = series.cast(nw.String)
        distinct = text.drop_nulls().unique().to_list()
        codes = text.replace_strict(distinct, list(range(len(distinct))), default=-1, return_dtype=nw.Int64)
        return read_factorized(codes.to_numpy(), distinct, subject, as_labels=True)
    return read_objects(np.fromiter(series.to_list(), object, len(series)), subject)


def _factorize_arrow(column: Any) -> tuple[Any, list[Any]]:
    """A dictionary may hold any type, which narwhals could only turn into text."""
    if str(column.type) == "string_view":
        column = column.cast("large_string")
    encoded = column.dictionary_encode().combine_chunks()
    return encoded.indices.cast("int64").fill_null(-1).to_numpy(), encoded.dictionary.to_pylist()
