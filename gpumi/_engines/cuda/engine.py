"""The CUDA engine: the reference engine's protocol, on one GPU. That GPU must be the current device."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

import cupy as cp
import numpy as np

from gpumi._arrays import Array, HostArray, Space, slices
from gpumi._columns.coders import Coder, EdgeGroups, Edges, Extent, code_dtype
from gpumi._columns.quantiles import BinRule
from gpumi._engines.array_api import Engine
from gpumi._engines.cuda import counting, extents, launch
from gpumi._engines.cuda.edges import can_select, most_edges, select_edges
from gpumi._engines.cuda.feed import Feed
from gpumi._engines.cuda.finisher import CudaFinisher
from gpumi._engines.cuda.groups import most_tables
from gpumi._engines.cuda.matrix import Format
from gpumi._engines.cuda.pairs import CudaPairKernels
from gpumi._engines.cuda.picker import CudaPicker
from gpumi._engines.cuda.pool import free_bytes
from gpumi._engines.cuda.totals import Totals, TotalsLayout
from gpumi._engines.marked import window_as_stored
from gpumi._engines.pair_kernels import Candidates, PairKernels, Picker
from gpumi._inputs.block import Block, sample_rows
from gpumi._statistics.entropy import n_log_n
from gpumi._statistics.sums import Sums, Wanted
from gpumi._statistics.target import Target

Result = TypeVar("Result")

_BYTES_PER_CELL = 128  # tables and sorts take several float64 temporaries, and should keep to a third of the memory
_MANY_TABLES = 256
_SLIGHT_SHARE = 32  # sums may keep alive tables that take one in so many of `table_cells`, to save an allocation
_SMALLEST_BUDGET = 1 << 12
_BUDGET_THAT_BEATS_A_CPU = 1 << 26
_FEWEST_COLUMNS = 4096  # narrower blocks would read C-ordered files in slivers


class CudaEngine(Engine):
    """`load`, `transposed` and the sorts give float64 for every float, so that CuPy flushes no subnormal to zero."""

    name = "cuda"
    finisher: CudaFinisher

    def __init__(self, space: Space, threads: int, host_column_bytes: int = 0, *, may_use_cpu: bool = False) -> None:
        """`host_column_bytes` is the size of one column of the input, if that is on the host."""
        super().__init__(space, on_gpu=True)
        self.finisher = CudaFinisher(space)
        self._smallest_budget = _BUDGET_THAT_BEATS_A_CPU if may_use_cpu else _SMALLEST_BUDGET
        free = free_bytes()
        self.table_cells = min(self.table_cells, max(free // _BYTES_PER_CELL, 1))
        self.chunk_size = min(self.chunk_size, self.table_cells)
        self._feed = Feed(space, free // 2, threads)
        self._counter = counting.Counter()
        if host_column_bytes and self._feed.budget // host_column_bytes >= _FEWEST_COLUMNS:
            self.block_columns = min(self.block_columns, self._feed.budget // host_column_bytes)

    def close(self) -> None:
        """Forget the copy of the host's data, which its owner is free to change from now on."""
        self._feed.release()
        self.finisher.release()
        self._counter.release()

    def load(self, block: Block, rows: slice | None = None) -> Array:
        return self._shrinking(lambda: launch.widen(self._feed.whole(block, rows)))

    def extent(self, block: Block) -> Extent:
        return self._shrinking(lambda: extents.survey(self._feed, block))

    def shared_extent(self, block: Block, widest: int) -> Extent:
        return self._shrinking(lambda: extents.survey(self._feed, block, widest))

    def edges(self, block: Block, bins: BinRule, weights: Array | None, sample: HostArray | None = None) -> EdgeGroups:
        rows, own_weights = (sample_rows(block.shape[0]), weights) if sample is None else (sample, None)
        if not can_select(block.shape[0] if rows is None else len(rows), bins, own_weights is not None):
            yield from super().edges(block, bins, weights, sample)
            return

        def select(part: Block) -> Edges:
            return select_edges(self._feed, part, rows, bins, own_weights, 2 * self.table_cells)

        for columns in self.batches(block.shape[1], most_edges(bins)):
            yield columns, self._shrinking(partial(select, block.take_columns(columns)))

    def encode(self, block: Block, coder: Coder) -> Array:
        if coder.n_codes >= 2**31:
            return super().encode(block, coder)

        def encode() -> Array:
            coding = launch.DeviceCoding.of(coder, block.dtype, block.shape[1], self.space)
            codes = None
            for rows, matrix in self._feed.pieces(block):
                if codes is None:
                    codes = cp.empty(block.shape, code_dtype(coder.n_codes), order="F" if matrix.is_by_columns else "C")
                launch.encode(matrix, coding, codes[rows, :])
            return codes

        return self._shrinking(encode)

    def count(self, block: Block, coder: Coder, target: Target) -> Array:
        if max(coder.n_codes, target.n_classes) >= 2**31:
            return super().count(block, coder, target)

        def count() -> Array:
            shape = (coder.n_codes, target.n_classes, block.shape[1])
            tables = cp.zeros(shape, np.int64 if target.weights is None else np.float64)
            self._add_pieces(block, coder, target, Totals(coder.n_codes, tables))
            return tables.transpose(2, 0, 1)

        return self._shrinking(count)

    def reduce(self, tables: Array, largest: int) -> tuple[Array, Array]:
        if len(tables) < _MANY_TABLES or tables.strides[0] != tables.itemsize:
            return super().reduce(tables, largest)
        by_cell = tables.transpose(1, 2, 0)  # as `count` laid them out; CuPy would give each short row a whole block
        return n_log_n(by_cell).sum(axis=(0, 1)), by_cell.sum(axis=1).T

    def sort(self, block: Block) -> Array:
        is_short = launch.can_sort(block.shape[0], Format.of(block.dtype))
        sort = (lambda part: launch.sort(self._feed.whole(part))) if is_short else super().sort
        return self._shrinking(lambda: _joined([sort(each) for each in self._parts(block)]))

    def sort_with_order(self, block: Block) -> tuple[Array, Array]:
        sort = super().sort_with_order

        def attempt() -> tuple[Array, Array]:
            ordered, order = zip(*map(sort, self._parts(block)), strict=True)
            return _joined(ordered), _joined(order)

        return self._shrinking(attempt)

    def pair_kernels(self, codes: Block, n_levels: int, target: Target) -> PairKernels:
        return CudaPairKernels(codes.values, n_levels, target)

    def picker(self, candidates: Candidates) -> Picker | None:
        return CudaPicker(candidates) if CudaPicker.suits(candidates) else None

    def _coded_sums(self, block: Block, coder: Coder, target: Target, wanted: Wanted) -> Iterator[tuple[slice, Sums]]:
        done = 0
        n_columns = block.shape[1]
        while done < n_columns:
            rest = slice(done, n_columns)
            arguments = block.take_columns(rest), coder.take(rest), target, wanted
            if (sums := self._shrinking(partial(self._first_sums, *arguments))) is None:
                for columns, sums in super()._coded_sums(*arguments):
                    yield slice(done + columns.start, done + columns.stop), sums
                return
            yield slice(done, done + len(sums)), sums
            done += len(sums)

    def _first_sums(self, block: Block, coder: Coder, target: Target, wanted: Wanted) -> Sums | None:
        """The sums of as many columns as there is room for, with no wait.

        None for weights on very many codes or classes, and for markers that can be counted as they are stored.
        """
        n_rows, n_columns = block.shape
        n_codes = coder.n_codes
        room = self.table_cells
        is_weighted = target.weights is not None
        itemsize = block.dtype.itemsize
        is_scattered = is_weighted and not counting.can_group(n_codes, target, 0, room // 2)
        if is_scattered or n_codes * target.n_classes >= 2**31 or window_as_stored(block, coder, target):
            return None
        fitting = self._feed.budget // (4 * n_rows * itemsize)  # columns, if all their rows must be here at once
        reduces = (
            fitting > 0
            and counting.can_group(n_codes, target, n_rows, room)
            and counting.is_worth_reducing(n_codes, target, n_rows, itemsize)
            and not (is_weighted and wanted.pools_lone)  # a level that weighs like one row may have several
            and not (is_weighted and wanted.keeps_tables)
        )
        n_tables = most_tables(n_rows, target.n_classes) if reduces else None
        layout = TotalsLayout.of(coder, target, wanted, n_tables)
        width = min(n_columns, max(room // layout.cells, 1), fitting if reduces else n_columns)
        block = block.take_columns(slice(0, width))
        coder = coder.take(slice(0, width))
        totals = layout.allocate(width, target, at_once=_SLIGHT_SHARE * width * layout.cells <= room)
        groups = self._counter.groups(target, n_rows) if reduces else None
        if groups is None:
            self._add_pieces(block, coder, target, totals)
        else:
            coding = launch.DeviceCoding.of(coder, block.dtype, width, self.space, totals.zeros)
            counting.count_grouped(self._feed.whole(block), coding, groups, totals, room)
        sums = totals.finish(coder, target, groups)
        if not wanted.keeps_tables:
            return sums
        tables = totals.tables if totals.all_tables is None else totals.all_tables
        return replace(sums, tables=tables[: layout.n_levels].transpose(2, 0, 1))

    def _add_pieces(self, block: Block, coder: Coder, target: Target, totals: Totals) -> None:
        coding = launch.DeviceCoding.of(coder, block.dtype, block.shape[1], self.space, totals.zeros)
        for rows, matrix in self._feed.pieces(block):
            self._counter.add(matrix, coding, target, rows, totals, self.table_cells)

    def _parts(self, block: Block) -> list[Block]:
        """The block itself, unless memory has run short since it was planned."""
        return [block.take_columns(part) for part in slices(block.shape[1], self.table_cells // block.shape[0])]

    def _shrinking(self, attempt: Callable[[], Result]) -> Result:
        """Try again in smaller pieces for as long as memory runs out; later blocks are planned smaller too."""
        while True:
            try:
                return attempt()
            except MemoryError:  # CuPy's sort raises this, and its pool a subclass
                if self._feed.budget <= self._smallest_budget:
                    raise
            self._feed.release()
            self._counter.release()
            self._feed.budget = max(min(self._feed.budget, free_bytes()) // 2, self._smallest_budget)
            self.table_cells = self.chunk_size = min(self.chunk_size, self._feed.budget // _BYTES_PER_CELL)


def _joined(parts: Sequence[Array]) -> Array:
    return parts[0] if len(parts) == 1 else cp.concatenate(parts)
