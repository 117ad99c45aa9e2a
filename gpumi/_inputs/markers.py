"""`missing_values`: the values that stand for a gap."""

from __future__ import annotations

import datetime
import math
import numbers
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gpumi._arrays import Array, HostArray, Space, host_dtype, to_host
from gpumi._inputs.block import Block
from gpumi._inputs.features import Features
from gpumi._inputs.objects import (
    EXACT_IN_FLOAT64,
    Column,
    in_utc,
    is_missing,
    read_factorized,
    read_ranks,
    with_columns,
)

_TIMES = (datetime.date, datetime.timedelta, np.datetime64, np.timedelta64)
ONE_VALUE_LEFT = (
    "y has a single value left once missing_values are taken out of it; "
    "they apply to y as to X, so give its classes other values"
)


class Markers(frozenset[Any]):
    """The values that stand for a gap. Each matches only values of its own kind: -9 is not "-9", and 0 is not False."""

    @classmethod
    def of(cls, missing_values: Any) -> Markers:
        if isinstance(missing_values, np.ndarray | np.generic):  # whose tolist() makes integers of some dates
            items = list(np.ravel(missing_values))
        else:
            items = missing_values.tolist() if hasattr(missing_values, "tolist") else missing_values
            is_several = isinstance(items, Iterable) and not isinstance(items, str | bytes | Mapping)
            items = list(items) if is_several else [items]
        for item in items:
            is_value = isinstance(item, (str, bytes, numbers.Number, *_TIMES)) and not isinstance(item, bool | complex)
            if not is_value and (isinstance(item, Iterable) or not is_missing(item)):
                raise TypeError(f"missing_values must be a number, a text or a date, or a list of those, not {item!r}")
        return cls(_comparable(item) for item in items if not is_missing(item))

    def __contains__(self, item: object) -> bool:
        return bool(self) and not isinstance(item, bool | np.bool_) and super().__contains__(_comparable(item))

    def held_by(self, values: Array) -> tuple[Any, ...]:
        """The markers that the array's type can hold, as a `Block` of it reads them."""
        held = (each for marker in self if (each := _as_stored(marker, values)) is not None)
        return tuple(sorted({to_host(Block.of(each).read()).item() for each in held}))

    def applied(self, features: Features) -> Features:
        """The features with a gap for each marker. Numbers stay where they are, and are masked as they are read."""
        if not self:
            return features
        coded = np.array(list(features.labels), np.int64)
        vocabularies = {id(each): each for each in features.labels.values()}  # columns of text share them
        is_marked = {key: any(map(self.__contains__, each.tolist())) for key, each in vocabularies.items()}
        marked = [at for at, each in features.labels.items() if is_marked[id(each)]]
        blocks: list[Block] = []
        columns: dict[int, Column] = {}
        for block in features.blocks:
            has_labels, is_recoded = np.isin(block.positions, coded), np.isin(block.positions, marked)
            blocks += block.where(has_labels & ~is_recoded)
            for at, codes in _each_column(block.where(is_recoded)):
                used, places = np.unique(np.nan_to_num(codes, nan=-1).astype(np.int64), return_inverse=True)
                items = [None] * int(used[0] < 0) + features.labels[at][used[used >= 0]].tolist()
                columns[at] = read_factorized(places, items, "", self, as_labels=block.kind == "labels")
            for part in block.where(~has_labels):
                blocks += self._numbers(part, features, columns)
        labels = {at: each for at, each in features.labels.items() if at not in columns}
        positions = sorted(columns)
        return with_columns(
            replace(features, blocks=blocks, labels=labels), [columns[at] for at in positions], positions
        )

    def _numbers(self, block: Block, features: Features, ranked: dict[int, Column]) -> list[Block]:
        """Columns of integers that no float can hold go to `ranked` instead."""
        held = () if block.kind == "labels" else self.held_by(block.specimen)
        if not held:
            return [block]
        if block.is_sparse and 0 in held:
            raise ValueError(
                f"missing_values holds 0, which a sparse {features.argument} does not store; pass it as a dense array"
            )
        marked = block.marked(held)
        if block.dtype.kind == "f" or block.dtype.itemsize < 8:
            return [marked]
        is_large = np.isin(block.positions, marked.columns_where(lambda values: abs(values) >= EXACT_IN_FLOAT64))
        if not is_large.any():
            return [marked]
        has_gaps = np.isin(block.positions, marked.columns_with_gaps())
        for at, values in _each_column(block.where(is_large & has_gaps)):
            ranked[at] = read_ranks(values, np.isin(values, np.array(held, values.dtype)))
        return marked.where(~is_large) + block.where(is_large & ~has_gaps)


NO_MARKERS = Markers()


def _each_column(blocks: list[Block]) -> Iterator[tuple[int, HostArray]]:
    for block in blocks:
        for place, position in enumerate(block.positions.tolist()):
            yield position, to_host(block.take_columns(slice(place, place + 1)).densified().read())[:, 0]


def _comparable(item: Any) -> Any:
    """Dates and durations of any library in one form."""
    if not isinstance(item, _TIMES):
        return item.item() if isinstance(item, np.generic) else item
    is_duration = isinstance(item, datetime.timedelta | np.timedelta64)
    return np.array(in_utc(item), "m8[us]" if is_duration else "M8[us]").item()


def _as_stored(marker: Any, values: Array) -> Array | None:
    """The marker as a 1 x 1 array like `values`, rounded as the data was; None if that type cannot hold it."""
    space = Space.of(values)
    dtype = host_dtype(values)
    if space.is_host and values.dtype.kind in "mM":
        if not isinstance(marker, datetime.timedelta if values.dtype.kind == "m" else datetime.date):
            return None
        stored = np.array([[marker]], f"{values.dtype.kind}8[us]").astype(values.dtype)
        return stored if _comparable(stored[0, 0]) == marker else None
    if not isinstance(marker, numbers.Number):
        return None
    number: Any = marker
    if dtype is not None and dtype.kind in "iu":
        fits = np.iinfo(dtype).min <= number <= np.iinfo(dtype).max and number == int(number)
        return np.array([[int(number)]], dtype).astype(Block.of(values).dtype) if fits else None
    if math.inf > abs(number) > float(np.finfo(np.float64).max):
        return None
    with np.errstate(over="ignore"), space.current():
        stored = np.array([[float(number)]], Block.of(values).dtype)
        stored = stored if dtype else space.xp.astype(space.put(stored), values.dtype)  # half precision
        rounded = to_host(Block.of(stored).read()).item()
    return stored if rounded == number or 0 < abs(rounded) < math.inf else None
