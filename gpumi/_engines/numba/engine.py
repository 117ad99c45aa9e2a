"""The Numba engine: the reference engine's protocol, on host memory and threads."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from gpumi._arrays import HOST, Array, HostArray, host_dtype, is_on_host, slices, to_host
from gpumi._columns.coders import Coder, Edges, Extent
from gpumi._engines.array_api import Engine, Item, Result
from gpumi._engines.numba import bitmaps, launch, level_sums, reducing, sorting
from gpumi._engines.numba.finisher import NumbaFinisher
from gpumi._engines.numba.layout import FlatMatrix, is_walkable, tabulated, unsigned
from gpumi._engines.numba.pairs import NumbaPairKernels
from gpumi._engines.numba.vectors import NARROW_LANES
from gpumi._engines.pair_kernels import PairKernels
from gpumi._engines.threads import run_all
from gpumi._inputs.block import Block
from gpumi._statistics.labels import LabelMatrix
from gpumi._statistics.target import Target

_SMALL_BLOCK = 1 << 15  # elements; not worth compiling another kernel for
_COPY_BYTES = 1 << 22  # of rows that must be gathered or converted first
_MOST_EDGES = 1024  # the kernels try every edge; beyond this, binary search wins
_ROWS_PER_CELL = 32  # with more, making tables and reading them back costs next to nothing
_MOST_TERMS = 1 << 20


class NumbaEngine(Engine):
    name = "numba"

    def __init__(self, threads: int, n_columns: int = 0, *, always_compile: bool = False) -> None:
        super().__init__(HOST)
        self.threads = threads
        self.finisher = NumbaFinisher(n_columns)
        self._smallest = 0 if always_compile else _SMALL_BLOCK

    def map(self, task: Callable[[Any, Item], Result], items: Sequence[Item]) -> list[Result]:
        if self.threads == 1 or len(items) <= 1:
            return super().map(task, items)
        workers = min(self.threads, len(items))
        share = copy.copy(self)
        share.threads = self.threads // workers
        share.table_cells = max(2 * self.table_cells // workers, 1 << 17)
        return run_all(functools.partial(task, share), items, workers)

    def extent(self, block: Block) -> Extent:
        n_rows, n_columns = block.shape
        chunks = list(slices(n_rows, 8 * self.chunk_size // (n_columns * block.dtype.itemsize)))
        parts = [chunks[part] for part in slices(len(chunks), -(-len(chunks) // self.threads))]

        def survey(part: list[slice]) -> Extent:
            return functools.reduce(Extent.union, (self._extent(self.load(block, rows)) for rows in part))

        return functools.reduce(Extent.union, run_all(survey, parts, self.threads))

    def encode(self, block: Block, coder: Coder) -> Array:
        if not self._suits(block, coder):
            return super().encode(block, coder)
        parts = [launch.encode(values, coder, self.threads) for _, values in self._stretches(block)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def count(self, block: Block, coder: Coder, target: Target) -> Array:
        cells = coder.n_codes * target.n_classes
        if not self._suits(block, coder) or cells >= 2**31:
            return super().count(block, coder, target)
        tables = None
        for rows, values in self._stretches(block, fewest_rows=2 * cells):
            part = launch.count(values, coder, target.take(rows), self.threads)
            if tables is None:
                tables = part.astype(np.int64) if block.shape[0] >= 2**31 and target.weights is None else part
            else:
                tables += part
        return tables

    def count_reduced(self, block: Block, coder: Coder, target: Target) -> tuple[Array, Array] | None:
        values = _in_place(block) if block.rows is None and block.columns is None else None
        has_large_tables = block.shape[0] < min(_ROWS_PER_CELL * coder.n_codes * target.n_classes, 2**31)
        if values is None or not (has_large_tables and self._suits(block, coder)):
            return None
        return launch.count_reduced(values, coder, target, self.threads)

    def count_labels(self, block: Block, coder: Coder, labels: LabelMatrix, weights: Array | None) -> Array:
        suits_bitmaps = bitmaps.suits(*block.shape, coder.n_codes) and self._suits(block, coder)
        if weights is not None or not (suits_bitmaps and any(map(len, labels.rows))):
            return super().count_labels(block, coder, labels, weights)
        return bitmaps.count_labels(self.encode(block, coder), coder.n_codes, labels.rows, self.threads)

    def sum_by_code(self, codes: Array, n_codes: int, groups: Target, values: Array) -> Array:
        if codes.size < self._smallest:
            return super().sum_by_code(codes, n_codes, groups, values)
        return level_sums.sum_by_code(codes, n_codes, groups, values, self.threads)

    def reduce(self, tables: Array, largest: int) -> tuple[Array, Array]:
        if tables.dtype != np.int32 or tables.size < self._smallest:
            return super().reduce(tables, largest)
        largest = largest if largest < min(_MOST_TERMS, tables.size) else int(tables.max())
        if largest >= _MOST_TERMS:
            return super().reduce(tables, largest)
        terms = tabulated(largest.bit_length())
        n_columns, n_levels, n_classes = tables.shape
        parts = list(slices(n_columns, -(-n_columns // min(self.threads, 1 + tables.size // self.chunk_size))))
        sums = np.zeros(n_columns)
        if n_columns > 1 and tables.strides[0] == tables.itemsize:
            by_cell = FlatMatrix.of(unsigned(tables.T).reshape(-1, n_columns))
            totals = np.zeros((n_levels, n_columns), np.uint32)
            arguments = by_cell.data, by_cell.strides[0], n_classes, terms
            run_all(
                lambda part: reducing.reduce_across(*arguments, part.start, part.stop, np.empty(256), sums, totals),
                parts,
                self.threads,
            )
            return sums, totals.T.view(np.int32)
        cells = unsigned(tables.transpose(0, 2, 1))
        totals = np.zeros((n_columns, n_levels), np.uint32)
        run_all(
            lambda part: reducing.reduce_along(cells, terms, part.start, part.stop, sums, totals),
            parts,
            self.threads,
        )
        return sums, totals.view(np.int32)

    def transposed(self, block: Block) -> Array:
        gathered = self._gathered(block)
        return super().transposed(block) if gathered is None else gathered

    def sort(self, block: Block) -> Array:
        if block.dtype.itemsize == 1:  # NumPy sorts wider types with SIMD, and bytes without
            return np.sort(self.transposed(block).astype(np.int32), axis=1).astype(block.dtype)
        n_rows, n_columns = block.shape
        is_wide = n_rows <= sorting.MOST_ROWS and n_columns >= NARROW_LANES
        if is_wide and block.dtype == np.float32 and n_rows * n_columns >= self._smallest:
            return sorting.sorted_columns(self.load(block))
        gathered = self._gathered(block)
        if gathered is None:
            return super().sort(block)
        gathered.sort(axis=1)
        return gathered

    def run_totals(self, ordered: Array, weights: Array | None = None) -> Array:
        if weights is not None or ordered.size < self._smallest or ordered.shape[1] >= 2**31:
            return super().run_totals(ordered, weights)
        lengths = np.zeros(ordered.shape, np.int32)
        return lengths[:, : reducing.measure_runs(np.ascontiguousarray(ordered), lengths)]

    def pair_kernels(self, codes: Block, n_levels: int, target: Target) -> PairKernels:
        return NumbaPairKernels(codes.values, n_levels, target, self.threads)

    def _gathered(self, block: Block) -> HostArray | None:
        """A transposed copy, if the kernel can make one from the array as it is."""
        values = _in_place(block)
        if values is None or block.shape[0] * block.shape[1] < self._smallest:
            return None
        matrix = FlatMatrix.of(values)
        bits = f"u{values.itemsize}"
        rows, columns = (
            np.arange(length) if index is None else index.astype(np.int64)
            for index, length in zip((block.rows, block.columns), block.shape, strict=True)
        )
        # Rows that are a multiple of 4 KB long would all compete for one cache set.
        padding = 64 // values.itemsize if len(rows) % 512 == 0 else 0
        gathered = np.empty((len(columns), len(rows) + padding), bits)
        reducing.gather_columns(matrix.data.view(bits), matrix.strides, rows, columns, gathered)
        return gathered[:, : len(rows)].view(values.dtype)

    def _suits(self, block: Block, coder: Coder) -> bool:
        is_long = isinstance(coder, Edges) and coder.n_codes > _MOST_EDGES
        return block.shape[0] * block.shape[1] >= self._smallest and not is_long and coder.n_codes < 2**31

    def _stretches(self, block: Block, fewest_rows: int = 0) -> Iterator[tuple[slice, HostArray]]:
        """The block's rows: all at once if the kernels can read them in place."""
        n_rows, n_columns = block.shape
        values = _in_place(block)
        if values is not None and block.rows is None and block.columns is None:
            return ((rows, values[rows]) for rows in slices(n_rows, 2**31 - 1))
        step = max(_COPY_BYTES * self.threads // (n_columns * block.dtype.itemsize), min(fewest_rows, 2**30))
        return ((rows, self.load(block, rows)) for rows in slices(n_rows, step))


def _in_place(block: Block) -> HostArray | None:
    """All of the block's array as NumPy numbers, if that takes no copy."""
    if block.markers or not is_on_host(block.values) or host_dtype(block.values) is None:
        return None
    values = to_host(block.values)
    values = values.view(np.uint8) if values.dtype == bool else values
    return values if values.dtype == block.dtype and type(values) is np.ndarray and is_walkable(values) else None
