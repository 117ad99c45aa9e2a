"""The reference engine, on any array namespace. Its methods are the protocol that tuned engines override."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from gpumi._arrays import Array, Space, slices, to_host
from gpumi._encoding.coders import Coder, Edges, Extent, Target, Window, code_dtype
from gpumi._engines.pair_kernels import PairKernels
from gpumi._engines.sparse import SparseEngine
from gpumi._inputs.block import Block

Item = TypeVar("Item")
Result = TypeVar("Result")
Term = Callable[[Array], Array]

_FEW_EDGES = 31  # comparing with each costs less than the gathers of a binary search


class Engine:
    """Counts blocks that may live anywhere. Every array it returns is in `space`."""

    name = "array_api"

    def __init__(self, space: Space, *, on_gpu: bool = False) -> None:
        self.space = space
        self.chunk_size = 1 << (25 if on_gpu else 18)  # elements in a temporary made from rows
        self.table_cells = 1 << (26 if on_gpu else 21)  # cells counted at once, or elements sorted at once
        self.block_columns = 1 << (20 if on_gpu else 15)  # columns planned at once

    def map(self, task: Callable[[Any, Item], Result], items: Sequence[Item]) -> list[Result]:
        """`task(engine, item)` for each item, in order. A threaded engine hands each task a share of itself."""
        return [task(self, item) for item in items]

    def batches(self, length: int, elements_each: int) -> Iterator[slice]:
        """As many items at a time as there is room for."""
        return slices(length, self.table_cells // elements_each)

    @property
    def sparse(self) -> SparseEngine:
        """What counts sparse blocks, on the host."""
        return SparseEngine()

    def load(self, block: Block, rows: slice | None = None) -> Array:
        return self.space.put(block.read(rows))

    def chunks(self, block: Block, size: int = 0) -> Iterator[tuple[slice, Array]]:
        n_rows, n_columns = block.shape
        for rows in slices(n_rows, max(size, self.chunk_size) // n_columns):
            yield rows, self.load(block, rows)

    def extent(self, block: Block) -> Extent:
        """Each column's range, and whether its values are whole."""
        return reduce(Extent.union, (self._extent(chunk) for _, chunk in self.chunks(block)))

    def encode(self, block: Block, coder: Coder) -> Array:
        """The codes, (rows, columns), of type `code_dtype(coder.n_codes)`."""
        dtype = code_dtype(coder.n_codes)
        parts = [self.space.cast(self._codes(chunk, coder), dtype) for _, chunk in self.chunks(block)]
        return parts[0] if len(parts) == 1 else self.space.xp.concat(parts, axis=0)

    def count(self, block: Block, coder: Coder, target: Target) -> Array:
        """Tables (columns, codes, classes) in any memory order: exact integers, or float64 if weighted."""
        space = self.space
        shape = (block.shape[1], coder.n_codes, target.n_classes)
        size = shape[0] * shape[1] * shape[2]
        offsets = space.arange(0, shape[0]) * shape[1]
        tables = None
        for rows, chunk in self.chunks(block, size):
            classes, _, weights = target.take(rows)
            keys = self._codes(chunk, coder) + offsets
            if classes is not None:
                keys = keys * target.n_classes + space.cast(classes, "int64")[:, None]
            counts = space.bincount(keys, size, None if weights is None else weights[:, None])
            tables = counts if tables is None else tables + counts
        return space.xp.reshape(tables, shape)

    def reduce(self, tables: Array, term: Term, largest: int) -> tuple[Array, Array]:
        """For each table, the sum of `term` over its cells, and its totals over the last axis.

        `term` works element by element and is 0 at 0. No cell exceeds `largest`.
        """
        xp = self.space.xp
        return xp.sum(xp.sum(term(tables), axis=2), axis=1), xp.sum(tables, axis=2)

    def count_reduced(self, block: Block, coder: Coder, target: Target, term: Term) -> tuple[Array, Array] | None:
        """What `reduce` makes of `count`, if the engine can get it without the tables."""
        return None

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

    def pair_kernels(self, codes: Array, n_levels: int, target: Target) -> PairKernels:
        """Tuned ways to count pairs of columns of `codes`. The reference has none."""
        return PairKernels()

    def _extent(self, chunk: Array) -> Extent:
        xp = self.space.xp
        if self.space.is_host and chunk.shape[1] < 32:
            chunk = np.asfortranarray(chunk)  # NumPy reduces short rows one call at a time
        if xp.isdtype(chunk.dtype, "integral"):
            low = to_host(xp.min(chunk, axis=0))
            return Extent(low, to_host(xp.max(chunk, axis=0)), np.ones(len(low), bool))
        low, high = to_host(xp.min(chunk, axis=0)), to_host(xp.max(chunk, axis=0))
        if np.isnan(low).any():
            missing, infinity = xp.isnan(chunk), self.space.full((), np.inf, chunk.dtype)
            low = to_host(xp.min(xp.where(missing, infinity, chunk), axis=0))
            high = to_host(xp.max(xp.where(missing, -infinity, chunk), axis=0))
        return Extent(low, high, ~to_host(xp.any(xp.floor(chunk) < chunk, axis=0)))

    def _codes(self, chunk: Array, coder: Coder) -> Array:
        codes = self._window_codes(chunk, coder) if isinstance(coder, Window) else self._bin_codes(chunk, coder)
        if not coder.has_missing:
            return codes
        xp = self.space.xp
        return xp.where(xp.isnan(chunk), self.space.full((), coder.n_codes - 1, "int64"), codes)

    def _window_codes(self, chunk: Array, window: Window) -> Array:
        space, xp = self.space, self.space.xp
        low = space.put(window.low)
        if window.has_missing:
            with np.errstate(over="ignore"):
                offsets = chunk - low
            inside = (offsets >= 0) & (offsets < window.width) & (xp.floor(chunk) == chunk)
        else:
            offsets = space.cast(chunk, "int64") - space.cast(low, "int64")
            inside = (offsets >= 0) & (offsets < window.width)
        return space.cast(xp.where(inside, offsets, space.full((), window.width, offsets.dtype)), "int64")

    def _bin_codes(self, chunk: Array, edges: Edges) -> Array:
        space, xp = self.space, self.space.xp
        n_columns, n_edges = edges.values.shape
        edges = edges.to(space)
        any_opens = bool(xp.any(edges.opens))
        if n_edges <= _FEW_EDGES and not any_opens:
            codes = space.full(chunk.shape, 0, "uint8")
            for edge in range(n_edges):
                codes = codes + space.cast(chunk > edges.values[:, edge], "uint8")
            return space.cast(codes, "int64")
        values, opens = (xp.reshape(each, (-1,)) for each in (edges.values, edges.opens))
        offsets = space.arange(0, n_columns) * n_edges

        def passed(place: Array) -> Array:
            place = place + offsets
            edge = space.lookup(values, place)
            return (chunk > edge) | ((chunk == edge) & space.lookup(opens, place)) if any_opens else chunk > edge

        return space.bisect(passed, n_edges, chunk.shape)
