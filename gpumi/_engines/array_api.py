"""The reference engine, on any array namespace. Its methods are the protocol that tuned engines override."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, TypeAlias, TypeVar

import numpy as np

from gpumi._arrays import Array, HostArray, Space, slices, to_host
from gpumi._columns.coders import Coder, EdgeGroups, Edges, Extent, Window, code_dtype
from gpumi._columns.quantiles import BinRule, distinct_edges, quantile_edges
from gpumi._engines.finisher import HOST_FINISHER, Finisher
from gpumi._engines.marked import count_as_stored
from gpumi._engines.pair_kernels import Candidates, PairKernels, Picker
from gpumi._engines.sorting import sums_by_sorting
from gpumi._inputs.block import Block, sample_rows
from gpumi._statistics.entropy import n_log_n
from gpumi._statistics.labels import EXACT_IN_FLOAT32, LabelMatrix
from gpumi._statistics.margins import is_lone
from gpumi._statistics.sums import Sums, Wanted
from gpumi._statistics.target import Target

Item = TypeVar("Item")
Result = TypeVar("Result")
SumGroups: TypeAlias = Iterator[tuple[HostArray | slice, Sums]]  # ascending places of some columns, and their sums
LevelSummer: TypeAlias = Callable[[Target, Array], Array]

_FEW_CELLS = 128  # up to so many, a device adds values up fastest by a matrix product
_CELLS_PER_ROW = 8  # a table with more than this costs more than sorting its rows
_ARRAYS_PER_BIN = 16  # what finding edges holds at once, in elements
SHORT_ROWS = 256  # with so few, Python's own work shows unless more columns are taken at once
_STEP_ELEMENTS = 1 << 31  # a second or so of work: how often a sweep reports, and can be interrupted
_FEWEST_COLUMNS = 256  # narrower steps would read C-ordered rows in slivers

PLAIN = Wanted()


def _is_own_index(block: Block, coder: Coder) -> bool:
    """Whether the block is one dense column whose values are already their codes."""
    is_from_zero = isinstance(coder, Window) and not coder.low.any()
    return block.shape[1] == 1 and not block.is_sparse and is_from_zero and np.can_cast(block.dtype, "i8")


def has_several_lone(sums: Sums) -> HostArray:
    """Which columns pooling would change; a single False if none has any level of one row."""
    xp = sums.space.xp
    lone = is_lone(sums.level_counts, sums.squares)
    return to_host(xp.count_nonzero(lone, axis=1) > 1) if xp.any(lone) else np.zeros(1, bool)


class Engine:
    """Counts blocks that may live anywhere. Every array it returns is in `space`."""

    name = "array_api"
    threads = 1
    takes_rows = True  # whether it can count any choice of rows as cheaply as all
    counts_by_code = True  # whether the `level_counts` of its sums are in the order of the codes, if it had a coder
    finisher: Finisher = HOST_FINISHER

    def __init__(self, space: Space, *, on_gpu: bool = False) -> None:
        self.space = space
        self.chunk_size = 1 << (25 if on_gpu else 18)  # elements in a temporary made from rows
        self.table_cells = 1 << (26 if on_gpu else 21)  # cells counted at once, or elements sorted at once
        self.block_columns = 1 << (20 if on_gpu else 15)  # columns planned at once
        # A probe of a device makes the host wait. With one more code for strays, this many still fit a byte.
        self.unprobed_width = 0 if space.is_host else 254  # of a window that is tried on a target before any probe
        self.unexamined_levels = 0 if space.is_host else 36  # of codes that are kept with any unused ones among them
        self.may_wait_often = space.is_host  # for small results, as a lazy search does

    # Sharing out the work.

    def map(self, task: Callable[[Any, Item], Result], items: Sequence[Item]) -> list[Result]:
        """`task(engine, item)` for each item, in order. A threaded engine hands each task a share of itself."""
        return [task(self, item) for item in items]

    def batches(self, length: int, elements_each: int) -> Iterator[slice]:
        """Slices of `length` items, each with as many as there is room for."""
        return slices(length, self.table_cells // elements_each)

    @property
    def labels_at_once(self) -> int:
        """How many labels are counted together. With more, a batch of tables would hold too few columns."""
        return 1024 if self.space.is_host else 4096

    def steps(self, block: Block, n_classes: int, *, keeps_codes: bool = False) -> list[Block]:
        """The parts of a block that are planned and counted at once."""
        n_rows, n_columns = block.shape
        step = self.block_columns
        if keeps_codes:
            step = max(4 * self.table_cells // n_rows, 1)
        elif self.space.is_host:
            # With many classes the tables are most of the work, and whole steps share it out best.
            by_tables = max(self.table_cells // n_classes // 2, 4 * _FEWEST_COLUMNS)
            step *= 2 if n_rows <= SHORT_ROWS else 1
            step = min(step, max(_STEP_ELEMENTS // n_rows, _FEWEST_COLUMNS), by_tables)
        n_steps = -(-n_columns // step)
        return [block.take_columns(columns) for columns in slices(n_columns, -(-n_columns // n_steps))]

    def prepared(self, block: Block) -> Block:
        """The block in the form that this engine reads best."""
        return block

    # What a plan asks.

    def widest_window(self, n_rows: int, n_classes: int) -> int:
        return min(max(_CELLS_PER_ROW * n_rows, 256), self.table_cells) // n_classes

    def extent(self, block: Block) -> Extent:
        """Each column's range, and whether its values are whole."""
        return reduce(Extent.union, (self._extent(chunk) for _, chunk in self.chunks(block)))

    def shared_extent(self, block: Block, widest: int) -> Extent:
        """Like `extent`; or one for all columns, if all have fractions or one window up to `widest` suits them all."""
        return self.extent(block)

    def edges(self, block: Block, bins: BinRule, weights: Array | None, sample: HostArray | None = None) -> EdgeGroups:
        """Equal-frequency edges, from a sample of the rows. If that is given, it is already true to the weights."""
        rows, weights = (sample_rows(block.shape[0]), weights) if sample is None else (sample, None)
        if weights is not None and rows is not None:
            weights = self.space.lookup(weights, self.space.put(rows))
        for columns in self.batches(block.shape[1], bins.most):
            yield columns, self._sample_edges(block.take_columns(columns).take_rows(rows), bins, weights)

    def distinct(self, block: Block) -> EdgeGroups:
        """An edge at each value but NaN, so that a value's code is its place among them."""
        for columns in self.batches(block.shape[1], block.shape[0]):
            part = block.take_columns(columns)
            if self.space.is_host and part.shape[0] > self.table_cells:  # in memory that follows the distinct values
                ordered = np.unique(np.concatenate([np.unique(chunk) for _, chunk in self.chunks(part)]))[None, :]
            else:
                ordered = self.sort(part)
            yield columns, distinct_edges(ordered)

    # Counting.

    def sums(self, block: Block, coder: Coder | None, target: Target, wanted: Wanted = PLAIN) -> SumGroups:
        """The sums of each column, in groups. Without a coder, each value is a level."""
        if isinstance(coder, Edges):
            return self._coded_sums(block, coder, target, wanted)
        if coder is None or coder.width > self.widest_window(block.shape[0], target.n_classes):
            return self._sums_by_sorting(block, target, wanted)
        run, places = block.covering()
        if places is None:
            return self._coded_sums(block, coder, target, wanted)
        return self._sums_among(run, places, coder, target, wanted)

    def sums_of_tables(
        self, tables: Array, squares: Array | None, target: Target, largest: int, has_missing: bool, wanted: Wanted
    ) -> Sums:
        """The sums of (columns, levels, classes) counts up to `largest`, and (columns, levels, strata) squares."""
        xp = self.space.xp
        n_columns = tables.shape[0]
        drops = has_missing and wanted.drops_missing
        if drops:
            tables = tables[:, :-1, :]
            squares = None if squares is None else squares[:, :-1, :]
        sums = replace(
            self._with_levels(*self.reduce(tables, largest), target, largest, has_missing and not drops),
            squares=None if squares is None else xp.sum(squares, axis=2),
            class_counts=xp.sum(tables, axis=1) if drops else None,
            n_cells=xp.count_nonzero(xp.reshape(tables, (n_columns, -1)), axis=1) if wanted.counts_cells else None,
            tables=tables if wanted.keeps_tables else None,
        )
        if wanted.pools_lone and has_several_lone(sums).any():
            mask = is_lone(sums.level_counts, sums.squares)[:, :, None]
            lone_counts, lone_squares = (
                None if each is None else xp.sum(each * xp.astype(mask, each.dtype), axis=1)
                for each in (tables, squares)
            )
            sums = replace(sums, lone_counts=lone_counts, lone_squares=lone_squares)
        if target.stratum_of is None:
            return sums
        return self._with_strata(sums, target.by_stratum(tables), squares, largest)

    def summing_batches(self, block: Block, cells_each: int) -> Iterator[slice]:
        """Slices of the columns, each with as many as a `level_summer` has room for at `cells_each` sums a column."""
        return self.batches(block.shape[1], max(cells_each, block.n_elements // block.shape[1] // 8))

    def level_summer(self, block: Block, coder: Coder) -> LevelSummer:
        """A function of groups of rows and of (rows, any) float64 values, which adds the values up by group and code.

        Its result is (columns, groups, codes, any).
        """
        return partial(self.sum_by_code, self.encode(block, coder), coder.n_codes)

    def recode(self, block: Block, coder: Coder, numbers: HostArray, *, is_same: bool) -> Block:
        """A block of `numbers[column, code]`, stored in the manner of this one. They may be the same as the codes."""
        space = self.space
        is_whole = numbers.dtype.kind != "f"
        if is_whole:
            numbers = np.maximum(numbers, 0).astype(code_dtype(int(numbers.max()) + 1))
        if is_whole and not space.is_host and _is_own_index(block, coder):  # one step on a device, in place of several
            return Block(space.lookup(space.put(numbers[0]), self.load(block)), block.origin)
        codes = self.encode(block, coder)
        if not is_same:
            table = space.put(numbers.ravel())
            offsets = space.arange(0, block.shape[1]) * coder.n_codes
            chunks = slices(block.shape[0], self.chunk_size // block.shape[1])
            codes = space.xp.concat([space.lookup(table, space.cast(codes[at, :], "int64") + offsets) for at in chunks])
        return Block(codes, block.origin)

    def unstored_codes(self, coder: Coder) -> HostArray | None:
        """Each column's code for the values that its storage leaves out, if it does that."""
        return None

    def pair_kernels(self, codes: Block, n_levels: int, target: Target) -> PairKernels:
        """Tuned ways to count pairs of columns of `codes`. The reference has none."""
        return PairKernels()

    def picker(self, candidates: Candidates) -> Picker | None:
        """A way to select without a wait for each pick, if the engine has one for these."""
        return None

    # The primitives, which tuned engines override.

    def load(self, block: Block, rows: slice | None = None) -> Array:
        return self.space.put(block.read(rows))

    def chunks(self, block: Block, size: int = 0) -> Iterator[tuple[slice, Array]]:
        n_rows, n_columns = block.shape
        for rows in slices(n_rows, max(size, self.chunk_size) // n_columns):
            yield rows, self.load(block, rows)

    def encode(self, block: Block, coder: Coder) -> Array:
        """The codes, (rows, columns), of type `code_dtype(coder.n_codes)`."""
        dtype = code_dtype(coder.n_codes)
        parts = [self.space.cast(coder.codes(chunk), dtype) for _, chunk in self.chunks(block)]
        return parts[0] if len(parts) == 1 else self.space.xp.concat(parts, axis=0)

    def count(self, block: Block, coder: Coder, target: Target) -> Array:
        """Tables (columns, codes, classes) in any memory order: exact integers, or float64 if weighted."""
        space = self.space
        shape = (block.shape[1], coder.n_codes, target.n_classes)
        size = shape[0] * shape[1] * shape[2]
        offsets = space.arange(0, shape[0]) * shape[1]
        tables = None
        for rows, chunk in self.chunks(block, size):
            part = target.take(rows)
            keys = coder.codes(chunk) + offsets
            if part.codes is not None:
                keys = keys * target.n_classes + space.cast(part.codes, "int64")[:, None]
            counts = space.bincount(keys, size, None if part.weights is None else part.weights[:, None])
            tables = counts if tables is None else tables + counts
        return space.xp.reshape(tables, shape)

    def count_labels(self, block: Block, coder: Coder, labels: LabelMatrix, weights: Array | None) -> Array:
        """Tables like those of `count`, with the rows that have each label as a class. Exact counts may be floats."""
        space = self.space
        values = space.put(labels.values)
        if space.is_host or block.is_sparse or weights is not None or coder.n_codes > _FEW_CELLS:
            values = space.cast(values, "float64")
            values = values if weights is None else values * weights[:, None]
            return self.level_summer(block, coder)(Target(None), values)[:, 0, :, :]
        dtype = "float32" if block.shape[0] <= EXACT_IN_FLOAT32 else "float64"
        return self._sum_by_product(self.encode(block, coder), coder.n_codes, values, dtype)

    def sum_by_code(self, codes: Array, n_codes: int, groups: Target, values: Array) -> Array:
        """What a `level_summer` gives, for (rows, columns) codes."""
        space = self.space
        n_rows, n_columns = codes.shape
        n_cells = groups.n_classes * n_codes
        shape = (n_columns, groups.n_classes, n_codes, -1)
        if n_cells <= _FEW_CELLS and not space.is_host:
            cells = codes if groups.codes is None else codes + space.cast(groups.codes, "uint8")[:, None] * n_codes
            return space.xp.reshape(self._sum_by_product(cells, n_cells, values, "float64"), shape)
        sums = space.full((n_columns * n_cells, values.shape[1]), 0, "float64")
        for rows in self.batches(n_rows, n_columns):
            keys = space.cast(codes[rows, :], "int64") + space.arange(0, n_columns) * n_cells
            if groups.codes is not None:
                keys = keys + space.cast(groups.codes[rows], "int64")[:, None] * n_codes
            sums = sums + space.sum_by_key(keys, n_columns * n_cells, values[rows, :])
        return space.xp.reshape(sums, shape)

    def _sum_by_product(self, cells: Array, n_cells: int, values: Array, dtype: str) -> Array:
        """The (columns, cells, any) sums of (rows, any) values, given each row's cell in each column."""
        space = self.space
        xp = space.xp
        n_rows, n_columns = cells.shape
        indicators = space.put(np.eye(n_cells, dtype=dtype))
        sums = None
        for rows in self.batches(n_rows, max(n_columns * n_cells, values.shape[1])):
            is_in_cell = xp.reshape(space.lookup(indicators, cells[rows, :]), (-1, n_columns * n_cells))
            part = xp.matrix_transpose(is_in_cell) @ space.cast(values[rows, :], dtype)
            sums = part if sums is None else sums + part
        return xp.reshape(sums, (n_columns, n_cells, -1))

    def reduce(self, tables: Array, largest: int) -> tuple[Array, Array]:
        """Each table's sum of n log n over its cells, none above `largest`, and its totals over the last axis."""
        xp = self.space.xp
        return xp.sum(xp.sum(n_log_n(tables), axis=2), axis=1), xp.sum(tables, axis=2)

    def count_reduced(self, block: Block, coder: Coder, target: Target) -> tuple[Array, Array] | None:
        """What `reduce` makes of `count`, if the engine can get it without the tables."""
        return None

    def sum_n_log_n(self, counts: Array, largest: int) -> Array:
        """The sum of n log n over each row of counts."""
        return self.reduce(counts[:, :, None], largest)[0]

    def transposed(self, block: Block) -> Array:
        """The block as (columns, rows), which the caller may not change."""
        values = self.space.xp.matrix_transpose(self.load(block))
        return np.ascontiguousarray(values) if self.space.is_host else values

    def sort(self, block: Block) -> Array:
        """Each column as an ascending row, NaN last."""
        return self.space.xp.sort(self.transposed(block), axis=1, stable=False)

    def sort_with_order(self, block: Block) -> tuple[Array, Array]:
        """The result of `sort`, and the row that each of its values came from."""
        values = self.transposed(block)
        order = self.space.xp.argsort(values, axis=1, stable=False)
        return self.space.pick(values, order), order

    def run_totals(self, ordered: Array, weights: Array | None = None) -> Array:
        """The length, or the weight, of each run of equal values in each sorted row; padded with zeros."""
        runs = self.space.run_numbers(ordered)
        return self.space.bincount_rows(runs, int(self.space.xp.max(runs[:, -1])) + 1, weights)

    def _sample_edges(self, sample: Block, bins: BinRule, weights: Array | None) -> Edges:
        def cut(worker: Engine, columns: slice) -> Edges:
            if weights is None:
                return quantile_edges(worker.sort(sample.take_columns(columns)), None, bins)
            values, order = worker.sort_with_order(sample.take_columns(columns))
            return quantile_edges(values, self.space.lookup(weights, order), bins)

        per_column = max(sample.shape[0] * (1 if weights is None else 4), _ARRAYS_PER_BIN * bins.most)
        return Edges.stack(self.map(cut, list(self.batches(sample.shape[1], per_column))))

    def _sums_by_sorting(self, block: Block, target: Target, wanted: Wanted) -> SumGroups:
        return sums_by_sorting(self, block, target, wanted)

    def _sums_among(self, run: Block, places: HostArray, window: Window, target: Target, wanted: Wanted) -> SumGroups:
        """Counts a whole run of columns, and keeps those at `places`."""
        window = window.take(np.searchsorted(places, np.arange(run.shape[1])))
        for columns, sums in self._coded_sums(run, window, target, wanted):
            first, stop = np.searchsorted(places, [columns.start, columns.stop]).tolist()
            if first < stop:
                yield slice(first, stop), sums.take(places[first:stop] - columns.start)

    def _coded_sums(self, block: Block, coder: Coder, target: Target, wanted: Wanted) -> Iterator[tuple[slice, Sums]]:
        drops = wanted.drops_missing and coder.has_missing
        needs_tables = wanted.counts_cells or wanted.keeps_tables or target.strata or drops
        n_rows = block.shape[0]
        squared = target.squared()
        for columns in self.batches(block.shape[1], coder.n_codes):
            if not needs_tables and (
                reduced := self.count_reduced(block.take_columns(columns), coder.take(columns), target)
            ):
                sums = self._with_levels(*reduced, target, n_rows, coder.has_missing)
                if not (wanted.pools_lone and has_several_lone(sums).any()):
                    yield columns, sums
                    continue
            for some in self.batches(columns.stop - columns.start, coder.n_codes * target.n_classes):
                some = slice(columns.start + some.start, columns.start + some.stop)
                part = block.take_columns(some), coder.take(some)
                squares = None if squared is None else self.count(*part, squared)
                tables = count_as_stored(self.count, *part, target)
                yield some, self.sums_of_tables(tables, squares, target, n_rows, coder.has_missing, wanted)

    def _with_levels(self, cell_sum: Array, levels: Array, target: Target, largest: int, has_missing: bool) -> Sums:
        return Sums(target, cell_sum, self.sum_n_log_n(levels, largest), levels, levels[:, -1] if has_missing else None)

    def _with_strata(self, sums: Sums, tables: Array, squares: Array | None, largest: int) -> Sums:
        """The sums with those within strata, from (columns, levels, strata) counts and squared weights."""
        counts, squares = (
            None if each is None else self.space.xp.reshape(each, (len(sums), -1)) for each in (tables, squares)
        )
        level_sum = self.reduce(tables, largest)[0]
        return replace(
            sums,
            by_stratum=replace(sums, level_sum=level_sum, level_counts=counts, squares=squares, tables=None),
        )

    def _extent(self, chunk: Array) -> Extent:
        xp = self.space.xp
        if self.space.is_host and chunk.shape[1] < 32:
            chunk = np.asfortranarray(chunk)  # NumPy reduces short rows one call at a time
        low, high = to_host(xp.min(chunk, axis=0)), to_host(xp.max(chunk, axis=0))
        if xp.isdtype(chunk.dtype, "integral"):
            return Extent(low, high, np.ones(len(low), bool))
        if np.isnan(low).any():
            missing = xp.isnan(chunk)
            infinity = self.space.full((), np.inf, chunk.dtype)
            low = to_host(xp.min(xp.where(missing, infinity, chunk), axis=0))
            high = to_host(xp.max(xp.where(missing, -infinity, chunk), axis=0))
        return Extent(low, high, ~to_host(xp.any(xp.floor(chunk) < chunk, axis=0)))
