"""The block protocol: a lazy selection of rows and columns from one 2-D array. Other kinds of block subclass it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self, TypeAlias

import array_api_compat as compat
import numpy as np

from gpumi._arrays import Array, HostArray, Space, copy_of, host_dtype, is_on_host, slices, to_host
from gpumi._lazy import lazy

Kind = Literal["numbers", "labels", "times"]
Origin: TypeAlias = HostArray | range  # columns' positions in the user's table; a range costs nothing for each

SAMPLE_ROWS = 16_384
_PROBE_ELEMENTS = 1 << 16
_PROBE_STRETCHES = 4


@dataclass(frozen=True)
class Block:
    """Columns of one kind and dtype. Nothing is copied or converted until `read`."""

    values: Array
    origin: Origin
    kind: Kind = "numbers"  # labels are always categories; times never count as whole numbers
    rows: HostArray | None = None  # ascending; None selects all
    columns: HostArray | None = None
    markers: tuple[Any, ...] = ()  # stored numbers that are read as NaN
    is_sparse: ClassVar[bool] = False
    is_on_disk: ClassVar[bool] = False
    is_worth_sampling: ClassVar[bool] = True  # a few rows cost far less to read than all

    @classmethod
    def of(cls, values: Array, kind: Kind = "numbers") -> Self:
        return cls(values, range(values.shape[1]), kind)

    @classmethod
    def join(cls, blocks: Sequence[Self]) -> Self:
        """Blocks of plain numbers side by side, in the order of their positions."""
        if len(blocks) == 1:
            return cls(blocks[0].gather(), blocks[0].origin)
        positions = np.concatenate([block.positions for block in blocks])
        space = Space.of(blocks[0].specimen)
        joined = space.xp.concat([block.gather() for block in blocks], axis=1)
        if (np.diff(positions) < 0).any():
            joined = _take(joined, space.put(np.argsort(positions)), axis=1)
        return cls(joined, np.sort(positions))

    @lazy
    def positions(self) -> HostArray:
        return as_positions(self.origin)

    @classmethod
    def stack(cls, blocks: Sequence[Block]) -> Block:
        """Copies of the same columns, one below the other, where the last one lives."""
        parts = [block.values for block in blocks]
        last = parts[-1]
        with (space := Space.of(last)).current():
            if any((type(each), each.dtype, each.device) != (type(last), last.dtype, last.device) for each in parts):
                dtype = np.result_type(*{block.dtype for block in blocks})
                parts = [space.cast(space.put(block._read_there()), dtype.name) for block in blocks]
            return cls.of(space.xp.concat(parts, axis=0))

    @lazy
    def shape(self) -> tuple[int, int]:
        return self.values.shape[0] if self.rows is None else len(self.rows), len(self.origin)

    @lazy
    def dtype(self) -> np.dtype[Any]:
        """The NumPy twin of what `read` returns."""
        dtype = readable_dtype(self.specimen)
        return np.promote_types(dtype, np.float32) if self.markers else dtype

    @property
    def specimen(self) -> Array:
        """A dense 2-D array of the stored type, which lives where the values do."""
        return self.values

    @property
    def stored(self) -> Any:
        """Its entries, column by column, if it keeps only those that are not 0."""
        return None

    def in_numpy(self) -> HostArray | None:
        """What `read` gives, as a NumPy array, if that takes no transfer and no filling in."""
        return to_host(self.read()) if is_on_host(self.specimen) else None

    def in_scipy(self) -> Any:
        """All of `values` as a SciPy matrix, if it keeps only the entries that are not 0. That of a copy is CSR."""
        return None

    def marked(self, markers: tuple[Any, ...]) -> Self:
        """The block with NaN for these numbers."""
        return replace(self, markers=tuple(sorted({*self.markers, *markers})))

    @property
    def n_elements(self) -> int:
        """A measure of the work that one pass takes."""
        return self.shape[0] * self.shape[1]

    @property
    def n_bytes(self) -> int:
        """About the memory that `copied` takes."""
        is_half = getattr(self.values.dtype, "itemsize", 0) == 2 and self._is_copied_as_stored(is_on_host(self.values))
        return self.n_elements * (2 if is_half else self.dtype.itemsize)

    def take_columns(self, index: HostArray | slice) -> Self:
        """The columns at ascending places `index`."""
        if not isinstance(index, slice) and len(index) and index[-1] - index[0] == len(index) - 1:
            index = slice(int(index[0]), int(index[-1]) + 1)
        origin = self.origin[index] if isinstance(index, slice) else self.positions[index]
        if len(origin) == self.shape[1]:
            return self
        if self.columns is not None:
            return replace(self, origin=origin, columns=self.columns[index])
        if isinstance(index, slice) and self._has_views:
            return replace(self, origin=origin, values=self.values[:, index])
        columns = as_positions(range(self.shape[1])[index]) if isinstance(index, slice) else index
        return replace(self, origin=origin, columns=columns)

    def where(self, is_wanted: HostArray) -> list[Self]:
        """The wanted columns as one block, or as none. A single boolean stands for every column."""
        return [self] if is_wanted.all() else [self.take_columns(np.flatnonzero(is_wanted))] if is_wanted.any() else []

    def covering(self) -> tuple[Self, HostArray | None]:
        """A run of columns that includes these, and their places in it, where reading that beats gathering."""
        if self.columns is None or not self._has_views or self.columns[-1] - self.columns[0] >= 8 * self.shape[1]:
            return self, None
        first = int(self.columns[0])
        stop = int(self.columns[-1]) + 1
        run = replace(self, values=self.values[:, first:stop], origin=range(stop - first), columns=None)
        return run, self.columns - first

    @property
    def _has_views(self) -> bool:
        """A JAX slice is a copy, which is best put off until rows are chosen too."""
        return not compat.is_jax_array(self.values)

    def probe(self) -> Self | None:
        """A few stretches of rows, which are cheap in F order too; None if all rows are about as cheap."""
        n_rows, n_columns = self.shape
        length = max(_PROBE_ELEMENTS // n_columns, min(n_rows // 16, 64), 8) // _PROBE_STRETCHES
        if 4 * length * _PROBE_STRETCHES > n_rows or not self.is_worth_sampling:
            return None
        starts = np.arange(_PROBE_STRETCHES) * (n_rows - length) // (_PROBE_STRETCHES - 1)
        return self.take_rows((starts[:, None] + np.arange(length)).ravel())

    def sample(self, step: int) -> Self | None:
        """Every `step`-th of `sample_rows`; None if all rows are about as cheap."""
        rows = sample_rows(self.shape[0]) if self.is_worth_sampling else None
        return None if rows is None else self.take_rows(rows[::step])

    def take_rows(self, index: HostArray | None) -> Self:
        """The rows at ascending places `index`; None keeps all."""
        if index is None:
            return self
        return replace(self, rows=index if self.rows is None else self.rows[index])

    def tidied(self) -> Self:
        """The block in the form from which columns are best taken."""
        return self

    def loaded(self) -> Block:
        """The block in memory, if it was in a file."""
        return self

    def densified(self) -> Block:
        """A block that dense kernels can read."""
        return self

    def row_keys(self) -> Iterator[Array]:
        """For a block of codes: integers for each row that, taken in turn, put the rows in order."""
        return (self.values[:, column] for column in range(self.shape[1]))

    def dense_parts(self, fewest_entries: int) -> Iterator[Block]:
        """Dense blocks that hold at least every column which stores so many entries."""
        yield self

    def copied(self, *, to_the_host: bool = False) -> Block:
        """Numbers that share no memory with these, in NumPy unless they are on a device."""
        to_the_host = to_the_host or is_on_host(self.values)
        values = self.values if self._is_copied_as_stored(to_the_host) else self._read_there()
        return Block(np.array(to_host(values)) if to_the_host else copy_of(values), self.origin)

    def _is_copied_as_stored(self, to_the_host: bool) -> bool:
        is_whole = self.rows is None and self.columns is None and not self.markers
        return (
            is_whole and not isinstance(self.values, np.ma.MaskedArray) and _is_common(self.values.dtype, to_the_host)
        )

    def _read_there(self) -> Array:
        with Space.of(self.values).current():
            return self.read()

    def columns_with_gaps(self) -> HostArray:
        """The positions of the columns that miss a value."""
        return self.columns_where(lambda values: values != values) if self.dtype.kind == "f" else self.positions[:0]

    def columns_where(self, test: Callable[[Array], Array]) -> HostArray:
        """The positions of the columns with a value that passes the test, which 0 must not."""
        is_found = np.zeros(self.shape[1], bool)
        for rows in slices(self.shape[0], (1 << 20) // self.shape[1]):
            chunk = self.read(rows)
            is_found |= to_host(Space.of(chunk).xp.any(test(chunk), axis=0))
            if is_found.all():
                break
        return np.asarray(self.positions[is_found])

    def nonzero_entries(self) -> Iterator[tuple[HostArray, HostArray]]:
        """The rows and the values of the entries that are not 0, on the host and some at a time."""
        for rows in slices(self.shape[0], (1 << 22) // self.shape[1]):
            chunk = to_host(self.read(rows))
            places = np.nonzero(chunk)
            yield places[0] + rows.start, chunk[places]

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
        if self.markers:
            return _masked(replace(self, markers=()).read(rows), self.markers, self.dtype.name)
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


def as_positions(origin: Origin) -> HostArray:
    return np.arange(origin.start, origin.stop) if isinstance(origin, range) else origin


def sample_rows(n_rows: int, size: int = SAMPLE_ROWS) -> HostArray | None:
    """The rows that edges come from, or None for all: one from each of `size` equal stretches."""
    if n_rows <= size:
        return None
    steps = np.arange(size + 1)
    starts = steps * (n_rows // size) + steps * (n_rows % size) // size
    mixed = starts[:-1].astype(np.uint64)
    for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9):
        mixed *= np.uint64(multiplier)
        mixed ^= mixed >> np.uint64(32)
    return np.asarray(starts[:-1] + (mixed % np.diff(starts).astype(np.uint64)).astype(np.int64))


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


@functools.lru_cache(typed=True)
def _is_common(dtype: Any, on_the_host: bool) -> bool:
    """Whether every library can copy and join the type. Half precision is worth keeping only on a device."""
    name = str(dtype).rpartition(".")[2]
    return name.startswith(("int", "uint8", "bool", "float32", "float64")) or (
        name.endswith("float16") and not on_the_host
    )


def _masked(numbers: Array, markers: tuple[Any, ...], dtype: str) -> Array:
    numbers = numbers if Space.of(numbers).has(dtype) else to_host(numbers)  # JAX often lacks float64
    space = Space.of(numbers)
    floats = space.cast(numbers, dtype)
    gap = space.full((), np.nan, dtype)
    for marker in markers:
        floats = space.xp.where(numbers == marker, gap, floats)
    return floats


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
