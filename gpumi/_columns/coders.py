"""The two ways in which an engine turns a value into a code as it counts."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from gpumi._arrays import Array, HostArray, Space, host_dtype, to_host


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
