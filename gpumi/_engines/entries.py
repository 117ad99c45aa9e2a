"""The reference engine for sparse blocks, which walks their stored entries in NumPy.

Columns differ in length by orders of magnitude, so whatever needs a rectangle gets groups of like length.
Categories are counted as bins with an edge at every value, so there is one way of counting.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gpumi._arrays import HOST, HostArray, slices
from gpumi._columns.coders import Coder, Edges, Extent, Window, code_dtype, largest_value
from gpumi._columns.quantiles import Bins, count_distinct, distinct_edges, quantile_edges, with_edges_at
from gpumi._engines.array_api import PLAIN, Engine, SumGroups, Wanted, has_several_lone
from gpumi._engines.pair_kernels import Lookups, PairKernels, PairSums
from gpumi._engines.sorting import sums_by_sorting
from gpumi._inputs.block import Block
from gpumi._inputs.sparse import SparseBlock, Stored
from gpumi._statistics.entropy import n_log_n
from gpumi._statistics.sums import Sums
from gpumi._statistics.target import Target

_GROUP_ELEMENTS = 1 << 21
_ARRAYS_PER_BIN = 8
_TINY = 1e-100  # a weight that subtraction lost, but which is not 0

Groups = Iterator[tuple[HostArray, Edges]]


def like_lengths(lengths: HostArray, least: int) -> Iterator[tuple[HostArray, int]]:
    """Groups of places, each with its greatest length, which is under twice the smallest or at most `least`."""
    octaves = np.frexp(np.maximum(lengths, least) - 1)[1]
    for octave in np.flatnonzero(np.bincount(octaves)):
        places = np.flatnonzero(octaves == octave)
        width = int(lengths[places].max())
        for part in slices(len(places), _GROUP_ELEMENTS // width):
            yield places[part], width


def zero_codes(edges: Edges) -> HostArray:
    """The code of the entries that are not stored."""
    passed = (edges.values < 0) | ((edges.values == 0) & edges.opens)
    return np.asarray(np.count_nonzero(passed, axis=1))


def remainder(total: Any, used: HostArray, rows_left: HostArray) -> HostArray:
    """The weight of the rows that hold zeros; exactly 0 where there are none, whatever rounding says."""
    left = total - used
    return np.asarray(np.where(rows_left > 0, np.maximum(left, _TINY), 0) if left.dtype.kind == "f" else left)


def padded(items: HostArray, starts: HostArray, lengths: HostArray, width: int, fill: float = 0) -> HostArray:
    """Ranges of `items` as the rows of a rectangle."""
    rectangle = np.full((len(starts), width), fill, items.dtype)
    is_item = np.arange(width) < lengths[:, None]
    rectangle[is_item] = items[(starts[:, None] + np.arange(width))[is_item]]
    return rectangle


class SparseEngine(Engine):
    """Its blocks are `SparseBlock`s, and its coders `Edges`. `dense` is the host engine that it works beside."""

    def __init__(self, dense: Engine) -> None:
        self.dense, self.space, self.threads, self.table_cells = dense, HOST, dense.threads, dense.table_cells

    def steps(self, block: Any, n_classes: int, *, keeps_codes: bool = False) -> list[Block]:
        return [block.take_columns(columns) for columns in block.steps()]

    def prepared(self, block: Any) -> Any:
        return block.tidied(self.by_columns)

    def widest_window(self, n_rows: int, n_classes: int) -> int:
        """Listing a column's values costs no more than finding its range."""
        return 0

    def extent(self, block: Any) -> Extent:
        """The bounds of the type, as there is no window to fit."""
        n_columns, top = block.shape[1], block.dtype.type(largest_value(block.dtype))
        if block.dtype.kind != "f":
            return Extent(np.full(n_columns, ~top), np.full(n_columns, top), np.ones(n_columns, bool))
        return Extent(np.full(n_columns, -top), np.full(n_columns, top), ~self.has_fractions(block.stored))

    def sums(self, block: Any, coder: Coder | None, target: Target, wanted: Wanted = PLAIN) -> SumGroups:
        if isinstance(coder, Window):  # which is known to fit
            values = coder.values_at(np.tile(np.arange(coder.width), (block.shape[1], 1)))
            coder = Edges(values, np.zeros(values.shape, bool))
        groups = self.distinct(block) if coder is None else [(np.arange(block.shape[1]), coder)]
        n_strata = 1 if target.strata is None else target.strata.n_classes
        for group, listed in groups:
            for batch in self.batches(len(group), listed.n_codes * n_strata // 2):
                places, edges = group[batch], listed.take(batch)
                if not wanted.counts_cells and listed.n_codes * n_strata <= 4 * block.shape[0]:
                    sums = self._sums_of_entries(block.take_columns(places), edges, target)
                    needs_tables = sums.has_missing & wanted.drops_missing
                    needs_tables |= has_several_lone(sums) if wanted.pools_lone else False
                    done, left = np.flatnonzero(~needs_tables), np.flatnonzero(needs_tables)
                    if len(done):
                        yield places[done], (replace(sums, missing=None) if wanted.drops_missing else sums).take(done)
                    places, edges = places[left], edges.take(left)
                for columns, sums in self._sums_by_tables(block.take_columns(places), edges, target, wanted):
                    yield places[columns], sums

    def encode(self, block: Any, coder: Any) -> HostArray:
        """The codes are dense."""
        columns, rows, _ = block.stored.entries()
        codes = np.empty(block.shape, code_dtype(coder.n_codes), order="F")
        codes[:] = zero_codes(coder)
        codes[rows, columns] = self.entry_codes(block.stored, coder)
        return codes

    def recode(self, block: Any, coder: Any, numbers: HostArray, *, is_same: bool) -> SparseBlock:
        """Each column's numbers are shifted so that zero's is 0."""
        from scipy import sparse

        numbers = numbers - np.take_along_axis(numbers, zero_codes(coder)[:, None], axis=1)
        if numbers.dtype.kind != "f":
            numbers = numbers.astype("int32" if numbers.min() < 0 else code_dtype(numbers.max() + 1))
        columns, rows, _ = block.stored.entries()
        codes = numbers.ravel()[columns * coder.n_codes + self.entry_codes(block.stored, coder)]
        starts = np.cumulative_sum(block.stored.lengths, include_initial=True)
        return SparseBlock(sparse.csc_array((codes, rows, starts), shape=block.shape), block.origin).tidied()

    def unstored_codes(self, coder: Any) -> HostArray:
        return zero_codes(coder)

    def pair_kernels(self, codes: Block, n_levels: int, target: Target) -> PairKernels:
        return _SparsePairKernels(self.dense, codes, n_levels, target)

    def transposed(self, block: Block) -> HostArray:
        return np.asarray(block.densified().values.T)

    def by_columns(self, matrix: Any) -> Any:
        """A CSR matrix as a new CSC matrix."""
        return matrix.tocsc()

    def has_fractions(self, stored: Stored) -> HostArray:
        columns, _, values = stored.entries()
        return np.bincount(columns[np.floor(values) < values], minlength=len(stored.starts)) > 0

    def distinct(self, block: Any) -> Groups:
        """Zero is listed whether it occurs or not."""
        for places, width in like_lengths(block.stored.lengths + 1, 8):
            ordered = self.padded_values(block.stored.take(places), width)
            ordered.sort(axis=1)
            for members, _ in like_lengths(count_distinct(ordered), 4):
                yield places[members], distinct_edges(ordered[members])

    def edges(self, block: Any, bins: Bins, weights: HostArray | None, sample: HostArray | None = None) -> Groups:
        """From every stored value, and a zero that weighs as much as all the other rows."""
        stored = block.stored
        total = stored.n_rows if weights is None else weights.sum()
        for places, width in like_lengths(stored.lengths + 1, 8):
            part = stored.take(places)
            values, lengths, sorted_weights = self.padded_values(part, width), part.lengths, None
            if weights is None:
                values.sort(axis=1)
                zero_weights = (total - lengths).astype(np.float64)
            else:
                own = np.where(values != 0, weights[padded(part.rows, part.starts, lengths, width)], 0)
                zero_weights = remainder(total, own.sum(axis=1), stored.n_rows - lengths)
                order = np.argsort(values, axis=1)
                values, sorted_weights = HOST.pick(values, order), HOST.pick(own, order)
            edges = self.cut(values, sorted_weights, zero_weights, replace(bins, extra=()))
            if bins.extra and width > min(bins.extra) * stored.n_rows * (weights is None):  # or all would fall on zero
                edges = with_edges_at(edges, *_with_weighed_zeros(values, sorted_weights, zero_weights), bins.extra)
            yield places, edges

    def padded_values(self, stored: Stored, width: int) -> HostArray:
        """Each column's stored values as a row, followed by zeros."""
        return padded(stored.values, stored.starts, stored.lengths, width)

    def cut(self, ordered: HostArray, weights: HostArray | None, zero_weights: HostArray, bins: Bins) -> Edges:
        """Edges for ascending rows, each with a run of zeros that weighs `zero_weights` in all."""
        ordered, weights = _with_weighed_zeros(ordered, weights, zero_weights)
        parts = slices(len(ordered), _GROUP_ELEMENTS // (_ARRAYS_PER_BIN * bins.count))
        return Edges.stack([quantile_edges(ordered[part], weights[part], bins) for part in parts])

    def entry_codes(self, stored: Stored, edges: Edges) -> HostArray:
        """The code of each of `stored.entries()`."""
        columns, _, values = stored.entries()
        n_edges = edges.values.shape[1]
        limits, opens, offsets = edges.values.ravel(), edges.opens.ravel(), columns * n_edges

        def passed(place: HostArray) -> HostArray:
            limit = limits[offsets + place]
            return np.asarray((values > limit) | ((values == limit) & opens[offsets + place]))

        return np.where(values != values, edges.n_codes - 1, HOST.bisect(passed, n_edges, values.shape))

    def count(self, block: Any, coder: Any, target: Target) -> HostArray:
        """Zero's row is what the others leave of each class."""
        stored, edges = block.stored, coder
        columns, rows, _ = stored.entries()
        shape = (len(stored.starts), edges.n_codes, target.n_classes)
        keys = (columns * shape[1] + self.entry_codes(stored, edges)) * shape[2]
        keys += 0 if target.codes is None else target.codes[rows]
        class_rows, class_weights = class_totals(target, stored.n_rows)
        tables: HostArray = np.bincount(keys, minlength=int(np.prod(shape))).reshape(shape)
        zeros = class_rows - tables.sum(axis=1)
        if target.weights is not None:
            tables = np.bincount(keys, target.weights[rows], tables.size).astype(np.float64).reshape(shape)
            zeros = remainder(class_weights, tables.sum(axis=1), zeros)
        tables[np.arange(shape[0]), zero_codes(edges)] += zeros
        return tables

    def reduce(self, tables: HostArray, largest: int) -> tuple[HostArray, HostArray]:
        return self.dense.reduce(tables, largest)

    def count_reduced(self, block: Any, coder: Any, target: Any) -> tuple[HostArray, HostArray]:
        """At a cost that follows the entries, however many classes there are."""
        stored, edges = block.stored, coder
        columns, rows, _ = stored.entries()
        n_columns, n_classes, codes = len(stored.starts), target.n_classes, self.entry_codes(stored, edges)
        apart = codes != zero_codes(edges)[columns]
        columns, rows, codes = columns[apart], rows[apart], codes[apart]
        weights = None if target.weights is None else target.weights[rows]
        classes = 0 if target.codes is None else target.codes[rows]

        def totals(keys: HostArray) -> tuple[HostArray, HostArray]:
            if weights is None:
                return np.unique(keys, return_counts=True)
            found, places = np.unique(keys, return_inverse=True)
            return found, np.bincount(places, weights)

        def by_column(owners: HostArray, amounts: HostArray) -> HostArray:
            sums, firsts = np.zeros(n_columns), np.flatnonzero(np.diff(owners, prepend=-1))
            sums[owners[firsts]] = np.add.reduceat(amounts, firsts)  # pairwise, so that long sums do not drift
            return sums

        cells, amounts = totals((columns * edges.n_codes + codes) * n_classes + classes)
        cell_sum = by_column(cells // (edges.n_codes * n_classes), n_log_n(amounts))
        # Zero's row holds each class whole, but for the classes in which the column has entries.
        touched, amounts = totals(columns * n_classes + classes)
        whole = target.counts[touched % n_classes]
        cell_sum += by_column(touched // n_classes, n_log_n(np.maximum(whole - amounts, 0)) - n_log_n(whole))
        levels = self.count(block, edges, Target(None, 1, target.weights))[:, :, 0]
        return cell_sum + n_log_n(target.counts).sum(), levels

    def _sums_of_entries(self, block: Block, edges: Edges, target: Target) -> Sums:
        cell_sum, levels = self.count_reduced(block, edges, target)
        sums = self._with_levels(cell_sum, levels, target, block.shape[0], edges.has_missing)
        tables = levels[:, :, None] if target.strata is None else self.count(block, edges, target.strata)
        if (squares := self._squares(block, edges, target, tables)) is not None:
            sums = replace(sums, squares=squares.sum(axis=2))
        return sums if target.strata is None else self._with_strata(sums, tables, squares, block.shape[0])

    def _sums_by_tables(
        self, block: Block, edges: Edges, target: Target, wanted: Wanted
    ) -> Iterator[tuple[slice, Sums]]:
        """For what needs each column's count of every class."""
        n_rows, cells = block.shape[0], edges.n_codes * target.n_classes
        for columns in self.batches(block.shape[1], 4 * min(cells, 4 * n_rows)):
            part = block.take_columns(columns), edges.take(columns)
            if cells > 4 * n_rows:  # the tables would be larger than the columns, zeros and all
                codes = self.encode(*part)
                codes = np.where(codes == edges.n_codes - 1, np.nan, codes) if edges.has_missing else codes
                for some, sums in sums_by_sorting(self.dense, Block.of(codes), target, wanted):
                    yield slice(columns.start + some.start, columns.start + some.stop), sums
                continue
            tables = self.count(*part, target)
            squares = self._squares(*part, target, target.by_stratum(tables))
            yield columns, self.sums_of_tables(tables, squares, target, n_rows, edges.has_missing, wanted)

    def _squares(self, block: Block, edges: Edges, target: Target, weights: HostArray) -> HostArray | None:
        """Zero's level is found by subtraction, which rounding can carry past what its `weights` allow."""
        squared = target.squared()
        return (
            None
            if squared is None
            else np.clip(self.count(block, edges, squared), weights**2 / block.shape[0], weights**2)
        )


class _SparsePairKernels(PairKernels):
    """Against one partner, the plain way follows the stored entries. A tile of many expands its own few columns."""

    def __init__(self, engine: Engine, codes: Block, n_levels: int, target: Target) -> None:
        self._engine, self._codes, self._n_levels, self._target = engine, codes, n_levels, target
        self.widest_tile = 32 * engine.table_cells // codes.shape[0]
        self.tile_cost = self.listed_cost = self.dense(np.arange(1))[0].tile_cost

    def dense(self, places: HostArray) -> tuple[PairKernels, HostArray]:
        distinct, inverse = np.unique(places, return_inverse=True)
        codes = Block.of(np.ascontiguousarray(self._codes.values[:, distinct].toarray(order="C")))
        return self._engine.pair_kernels(codes, self._n_levels, self._target), inverse

    def tile(self, columns: slice, partners: PairKernels, places: HostArray, lookups: Lookups) -> PairSums | None:
        if len(places) == 1:
            return None
        own, _ = self.dense(np.arange(columns.start, columns.stop))
        return own.tile(slice(0, columns.stop - columns.start), partners, places, lookups)


def _with_weighed_zeros(
    ordered: HostArray, weights: HostArray | None, zero_weights: HostArray
) -> tuple[HostArray, HostArray]:
    """The first of each row's zeros weighs as much as all that are not stored."""
    is_zero = ordered == 0
    weights = (~is_zero).astype(np.float64) if weights is None else weights
    first_zero = is_zero.argmax(axis=1)[:, None]
    np.put_along_axis(weights, first_zero, zero_weights[:, None], axis=1)
    # A column without zeros must not count 0 as a value: its padding repeats a neighbour instead.
    after_zeros = first_zero + np.count_nonzero(is_zero, axis=1)[:, None]
    neighbour = np.take_along_axis(ordered, np.where(first_zero > 0, first_zero - 1, after_zeros % is_zero.shape[1]), 1)
    ordered = np.where(is_zero & (zero_weights == 0)[:, None], neighbour, ordered)
    return ordered, weights


def class_totals(target: Target, n_rows: int) -> tuple[HostArray, HostArray | None]:
    """The rows in each class, and their weight if they have weights."""
    if target.codes is None:
        return np.array([n_rows]), None if target.weights is None else target.weights.sum(keepdims=True)
    rows = np.bincount(target.codes, minlength=target.n_classes)
    return rows, None if target.weights is None else np.bincount(target.codes, target.weights, target.n_classes)
