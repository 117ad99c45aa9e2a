"""The two ways in which an engine turns a value into a code as it counts."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from gpumi._arrays import Array, HostArray, Space, host_dtype, to_host

SHARED_WIDTH = 8  # a window so narrow serves all columns as well as their own would
_FEW_EDGES = 31  # comparing with each costs less than the gathers of a binary search


def largest_value(dtype: np.dtype[Any]) -> float:
    return np.inf if dtype.kind == "f" else int(np.iinfo(dtype).max)


def code_dtype(n_codes: int) -> str:
    """The narrowest type for codes that every array library can compute with."""
    return "uint8" if n_codes <= 255 else "int32" if n_codes < 2**31 else "int64"


@dataclass(frozen=True)
class Window:
    """A coder for whole numbers from `low`: the code is `value - low`, which is below `width`.

    Any other value is a stray, with code `width`. NaN has code `width + 1`.
    """

    low: HostArray  # one for each column or one for all, in the data's dtype; low + width - 1 fits in it
    width: int

    @classmethod
    def covering(cls, low: HostArray, width: int) -> Self:
        if low.dtype.kind != "f":  # or a difference could wrap around into the window
            width = min(width, 256**low.itemsize)
            low = np.minimum(low, np.iinfo(low.dtype).max - (width - 1))
        return cls(low, width)

    @classmethod
    def of_codes(cls, dtype: np.dtype[Any], n_codes: int) -> Self:
        return cls.covering(np.zeros(1, dtype), n_codes)

    @property
    def has_missing(self) -> bool:
        """Whether the last code stands for NaN."""
        return self.low.dtype.kind == "f"

    @property
    def n_codes(self) -> int:
        return self.width + 1 + self.has_missing

    @property
    def stray_codes(self) -> slice:
        return slice(self.width, self.width + 1)

    def codes(self, chunk: Array) -> Array:
        """The int64 codes of (rows, columns) values."""
        space = Space.of(chunk)
        xp = space.xp
        low = space.put(self.low)
        if self.has_missing:
            with np.errstate(over="ignore"):
                offsets = chunk - low
            inside = (offsets >= 0) & (offsets < self.width) & (xp.floor(chunk) == chunk)
        else:
            offsets = space.cast(chunk, "int64") - space.cast(low, "int64")
            inside = (offsets >= 0) & (offsets < self.width)
        codes = xp.where(inside, offsets, space.full((), self.width, offsets.dtype))
        return _with_missing(self, chunk, space.cast(codes, "int64"))

    def take(self, columns: HostArray | slice) -> Self:
        return self if len(self.low) == 1 else type(self)(self.low[columns], self.width)

    def values_at(self, codes: HostArray) -> HostArray:
        """The values that `codes` stand for. Both arrays have a row for each column."""
        return np.asarray(self.low[:, None] + codes.astype(self.low.dtype))


@dataclass(frozen=True)
class Edges:
    """A coder for bins: the code is the number of edges that a value passes. NaN has the code after the last bin.

    A value passes an edge if it is greater, or if it is equal and the edge `opens` a bin. Rows are ascending
    and padded with `largest_value`, which nothing passes.
    """

    values: Array  # (columns, edges), in the data's dtype
    opens: Array

    @classmethod
    def stack(cls, parts: list[Self]) -> Self:
        space = Space.of(parts[0].values)
        values = space.stack_padded([part.values for part in parts], largest_value(parts[0].dtype))
        return cls(values, space.stack_padded([part.opens for part in parts], False))

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(host_dtype(self.values))

    @property
    def has_missing(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def n_codes(self) -> int:
        return int(self.values.shape[1]) + 1 + self.has_missing

    @property
    def are_used(self) -> Array:
        """Which edges are not padding."""
        space = Space.of(self.values)
        follows_opening = space.xp.concat([self.opens[:, :1], self.opens[:, :-1]], axis=1)
        return (
            (self.values < space.full((), largest_value(self.dtype), self.values.dtype)) | self.opens | follows_opening
        )

    @property
    def stray_codes(self) -> slice:
        """The codes between the values, if the edges list values."""
        return slice(0, self.values.shape[1] + 1, 2)

    def codes(self, chunk: Array) -> Array:
        """The int64 codes of (rows, columns) values."""
        space = Space.of(chunk)
        edges = self.to(space)
        n_columns, n_edges = edges.values.shape
        any_opens = bool(space.xp.any(edges.opens))
        if n_edges <= _FEW_EDGES and not any_opens:
            codes = space.full(chunk.shape, 0, "uint8")
            for edge in range(n_edges):
                codes = codes + space.cast(chunk > edges.values[:, edge], "uint8")
        elif space.is_host and n_edges > len(chunk) // 64 > 64 and not any_opens:  # sorted values search far faster
            codes = np.empty(chunk.shape, np.int64)
            for found, listed, column in zip(codes.T, edges.values, chunk.T, strict=True):
                order = np.argsort(column)
                found[order] = np.searchsorted(listed, column[order])
        else:
            return edges.searched(chunk, space.arange(0, n_columns), any_opens=any_opens)
        return _with_missing(self, chunk, space.cast(codes, "int64"))

    def searched(self, values: Array, columns: Array, *, any_opens: bool = True) -> Array:
        """The int64 codes of values that belong to these columns, by binary search."""
        space = Space.of(values)
        n_edges = self.values.shape[1]
        limits, opens = (space.xp.reshape(each, (-1,)) for each in (self.values, self.opens))
        offsets = columns * n_edges

        def passed(place: Array) -> Array:
            place = place + offsets
            edge = space.lookup(limits, place)
            return (values > edge) | ((values == edge) & space.lookup(opens, place)) if any_opens else values > edge

        return _with_missing(self, values, space.bisect(passed, n_edges, values.shape))

    def take(self, columns: HostArray | slice) -> Self:
        if isinstance(columns, slice):
            return replace(self, values=self.values[columns, :], opens=self.opens[columns, :])
        space = Space.of(self.values)
        index = space.put(columns)
        return replace(self, values=space.lookup(self.values, index), opens=space.lookup(self.opens, index))

    def to(self, space: Space) -> Self:
        return replace(self, values=space.put(self.values), opens=space.put(self.opens))

    def values_at(self, codes: HostArray) -> HostArray:
        """The upper edge of each code's bin, which is the value itself where the edges list the values."""
        return np.take_along_axis(to_host(self.values), np.minimum(codes, self.values.shape[1] - 1), axis=1)


Coder: TypeAlias = Window | Edges
EdgeGroups: TypeAlias = Iterator[tuple[HostArray | slice, Edges]]  # ascending places of some columns, and their edges


def _with_missing(coder: Coder, values: Array, codes: Array) -> Array:
    """The codes, with the last one for each NaN."""
    if not coder.has_missing:
        return codes
    space = Space.of(values)
    return space.xp.where(space.xp.isnan(values), space.full((), coder.n_codes - 1, "int64"), codes)


class Extent(NamedTuple):
    """Bounds on each column's values, on the host. NaN is passed over; a column of nothing else has low > high."""

    low: HostArray
    high: HostArray
    whole: HostArray  # no value has a fractional part

    def union(self, other: Extent) -> Extent:
        return Extent(np.minimum(self.low, other.low), np.maximum(self.high, other.high), self.whole & other.whole)

    def take(self, columns: HostArray) -> Extent:
        """The bounds of some columns, given in ascending order. Bounds that all columns share stay shared."""
        if len(self.low) in (1, len(columns)):
            return self
        return Extent(self.low[columns], self.high[columns], self.whole[columns])

    def pooled(self) -> Extent:
        """The bounds of all the columns together."""
        return Extent(self.low.min(keepdims=True), self.high.max(keepdims=True), self.whole.min(keepdims=True))

    @property
    def widths(self) -> HostArray:
        """The width of the window that each column needs, as a float; infinite if none will do."""
        if self.low.dtype.kind != "f":
            return np.asarray((self.high - self.low).view(f"u{self.low.itemsize}") + 1.0)
        with np.errstate(invalid="ignore", over="ignore"):
            widths = self.high.astype(np.float64) - self.low + 1
        exact = self.whole & (widths < 2 ** np.finfo(self.low.dtype).nmant)
        return np.where(self.low > self.high, 1, np.where(exact, widths, np.inf))

    def window(self, width: int) -> Window:
        return Window.covering(np.where(self.low > self.high, 0, self.low), width)
