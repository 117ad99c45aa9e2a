"""A lazy selection of rows and columns from one 2-D array."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self

import array_api_compat as compat
import numpy as np

from gpumi._arrays import Array, HostArray, Space, host_dtype, is_on_host, slices, to_host
from gpumi._lazy import lazy

Kind = Literal["numbers", "labels", "times"]


@dataclass(frozen=True)
class Block:
    """Columns of one kind and dtype. Nothing is copied or converted until `read`."""

    values: Array
    positions: HostArray  # of the selected columns in the user's table
    kind: Kind = "numbers"  # labels are always categories; times never count as whole numbers
    rows: HostArray | None = None  # ascending; None selects all
    columns: HostArray | None = None
    is_sparse: ClassVar[bool] = False

    @classmethod
    def of(cls, values: Array, kind: Kind = "numbers") -> Self:
        return cls(values, np.arange(values.shape[1]), kind)

    @classmethod
    def stack(cls, blocks: Sequence[Block]) -> Block:
        """Copies of the same columns, one below the other, where the last one lives."""
        space, dtype = Space.of(blocks[-1].values), np.result_type(*{block.dtype for block in blocks})
        with space.current():
            return cls.of(space.xp.concat([space.cast(space.put(each.values), dtype.name) for each in blocks], axis=0))

    @lazy
    def shape(self) -> tuple[int, int]:
        return self.values.shape[0] if self.rows is None else len(self.rows), len(self.positions)

    @lazy
    def dtype(self) -> np.dtype[Any]:
        """The NumPy twin of what `read` returns."""
        return readable_dtype(self.values)

    def take_columns(self, index: HostArray | slice) -> Self:
        """The columns at ascending places `index`."""
        positions = self.positions[index]
        if len(positions) == len(self.positions):
            return self
        if self.columns is not None:
            columns = self.columns[index]
        else:
            columns = np.arange(*index.indices(self.shape[1])) if isinstance(index, slice) else index
        first, last = int(columns[0]), int(columns[-1])
        # A JAX slice is a copy, which is best put off until rows are chosen too.
        if last - first == len(columns) - 1 and not compat.is_jax_array(self.values):
            return replace(self, values=self.values[:, first : last + 1], positions=positions, columns=None)
        return replace(self, positions=positions, columns=columns)

    def where(self, is_wanted: HostArray) -> list[Self]:
        """The marked columns as one block, or as none. A single mark stands for every column."""
        return [self] if is_wanted.all() else [self.take_columns(np.flatnonzero(is_wanted))] if is_wanted.any() else []

    def take_rows(self, index: HostArray | None) -> Self:
        """The rows at ascending places `index`; None keeps all."""
        if index is None:
            return self
        return replace(self, rows=index if self.rows is None else self.rows[index])

    def densified(self) -> Block:
        """A block that dense kernels can read."""
        return self

    def dense_parts(self, fewest_entries: int) -> Iterator[Block]:
        """Dense blocks that hold at least every column which stores so many entries."""
        yield self

    def copied(self, *, to_the_host: bool = False) -> Block:
        """Plain numbers that share no memory with these."""
        with (space := Space.of(self.values)).current():
            values = self.read()
            if to_the_host or is_on_host(values):
                return Block(np.array(to_host(values)), self.positions)
            return Block(space.xp.astype(values, values.dtype, copy=True), self.positions)

    def columns_with_gaps(self) -> HostArray:
        """The positions of those that miss a value."""
        has_gaps = np.zeros(self.shape[1], bool)
        for rows in slices(self.shape[0], (1 << 22) // self.shape[1]) if self.dtype.kind == "f" else ():
            chunk = self.read(rows)
            has_gaps |= to_host(Space.of(chunk).xp.any(chunk != chunk, axis=0))
        return np.asarray(self.positions[has_gaps])

    def gather(self, rows: slice | None = None) -> Array:
        """Some of the selected rows, as stored; a view where nothing is left out."""
        rows = rows or slice(0, self.shape[0])
        space = Space.of(self.values)
        if self.rows is None:
            chunk = self.values[rows, :]
            return chunk if self.columns is None else _take(chunk, space.put(self.columns), axis=1)
        index = space.put(self.rows[rows].astype(np.int64))
        if self.columns is None:
            return _take(self.values, index, axis=0)
        return self.values[index[:, None], space.put(self.columns)[None, :]]

    def read(self, rows: slice | None = None) -> Array:
        """Some of the selected rows as plain numbers of type `dtype`, with NaN for missing."""
        chunk = self.gather(rows)
        dtype = self.dtype
        if not isinstance(chunk, np.ndarray):
            return Space.of(chunk).cast(chunk, dtype.name)
        numbers = np.asarray(chunk)
        if numbers.dtype.kind in "mM":
            numbers = _microseconds(numbers)
        numbers = numbers.view(np.uint8) if numbers.dtype == bool else numbers
        numbers = numbers.astype(dtype, copy=False)
        if isinstance(chunk, np.ma.MaskedArray):
            return np.where(np.ma.getmaskarray(chunk), np.nan, numbers)
        return numbers


def readable_dtype(values: Array) -> np.dtype[Any]:
    """The dtype, among those that every engine handles, that holds `values`."""
    dtype = host_dtype(values)
    if dtype is None:  # half precision, extended precision, dates
        wide = isinstance(values, np.ndarray) and values.itemsize > 4
        return np.dtype(np.float64 if wide else np.float32)
    if isinstance(values, np.ma.MaskedArray):
        return np.promote_types(dtype, np.float32)
    if dtype.kind == "b":
        return np.dtype(np.uint8)
    if dtype.kind == "u" and dtype.itemsize > 1 and compat.is_torch_array(values):
        return np.dtype(np.int64)  # PyTorch has almost no operations on these
    return dtype.newbyteorder("=")


def _take(values: Array, index: Array, axis: int) -> Array:
    if isinstance(values, np.ndarray) and not values.flags.c_contiguous:
        return values[:, index] if axis else values[index]  # np.take would first copy all of `values`
    return Space.of(values).xp.take(values, index, axis=axis)


def _microseconds(times: HostArray) -> HostArray:
    """Dates and durations on one scale, whatever unit they are stored in."""
    kind = times.dtype.kind
    if np.datetime_data(times.dtype)[0] in ("Y", "M"):
        times = times.astype(f"{kind}8[D]")
    unit, count = np.datetime_data(times.dtype)
    ticks = np.where(np.isnat(times), np.nan, times.astype(np.int64))
    if unit == "generic":
        return ticks
    return np.asarray(ticks * (np.timedelta64(count, unit) / np.timedelta64(1, "us")))  # type: ignore[call-overload]
