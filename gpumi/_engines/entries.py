"""The reference engine for sparse blocks, which walks their stored entries in NumPy or in CuPy.

Columns differ in length by orders of magnitude, so whatever needs a rectangle gets groups of like length.
Categories are counted as bins with an edge at every value, so there is one way of counting.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gpumi._arrays import Array, HostArray, Space, slices, to_host
from gpumi._columns.coders import Coder, Edges, Extent, code_dtype, largest_value
from gpumi._columns.quantiles import BinRule, count_distinct, distinct_edges, quantile_edges, with_edges_at
from gpumi._engines.array_api import PLAIN, Engine, LevelSummer, SumGroups, has_several_lone
from gpumi._engines.entry_sums import EntrySummer
from gpumi._engines.pair_kernels import Lookups, PairKernels, PairSums
from gpumi._engines.sorting import sums_by_sorting
from gpumi._inputs.block import Block
from gpumi._inputs.sparse import SparseBlock
from gpumi._inputs.stored import Stored
from gpumi._statistics.entropy import n_log_n
from gpumi._statistics.sums import Sums, Wanted
from gpumi._statistics.target import Target

_GROUP_ELEMENTS = 1 << 21
_ARRAYS_PER_BIN = 8
_TINY = 1e-100  # a weight that subtraction lost, but which is not 0

PlacedEdges = Iterator[tuple[HostArray, Edges]]


def like_lengths(
    lengths: HostArray, least: int, most_elements: int = _GROUP_ELEMENTS, octaves: int = 1
) -> Iterator[tuple[HostArray, int]]:
    """Groups of places, each with its greatest length. Lengths over `least` differ by less than so many `octaves`."""
    sizes = np.frexp(np.maximum(lengths, least) - 1)[1] // octaves
    for size in np.flatnonzero(np.bincount(sizes)):
        places = np.flatnonzero(sizes == size)
        width = int(lengths[places].max())
        for part in slices(len(places), most_elements // width):
            yield places[part], width


def remainder(total: Any, used: Array, rows_left: Array) -> Array:
    """The weight of the rows that hold zeros; exactly 0 where there are none, whatever rounding says."""
    xp = Space.of(used).xp
    return xp.where(rows_left > 0, xp.maximum(total - used, _TINY), 0.0)


def padded(items: Array, stored: Stored, width: int) -> Array:
    """Each column's `items`, which go with the stored values, as a row that is filled up with zeros."""
    space = stored.space
    rectangle = space.full((len(stored.starts), width), 0, items.dtype)
    places = space.arange(0, width)
    is_item = places < space.put(stored.lengths)[:, None]
    rectangle[is_item] = items[(space.put(stored.starts)[:, None] + places)[is_item]]
    return rectangle


class SparseEngine(Engine):
    """Its blocks are `SparseBlock`s, and its coders `Edges`. `dense` is the engine that it works beside."""

    counts_by_code = False

    def __init__(self, dense: Engine) -> None:
        self.dense = dense
        self.space = dense.space
        self.threads = dense.threads
        self.finisher = dense.finisher
        self.table_cells = dense.table_cells
        self.chunk_size = dense.chunk_size
        # A GPU pays for each group, and hardly for padding.
        self.group_elements, self.octaves = (_GROUP_ELEMENTS, 1) if self.space.is_host else (dense.table_cells, 2)

    def steps(self, block: Any, n_classes: int, *, keeps_codes: bool = False) -> list[Block]:
        return [block.take_columns(columns) for columns in block.steps(self.group_elements)]

    def prepared(self, block: Any) -> Any:
        return block.tidied(self.by_columns) if self.space.is_host else block.tidied_in(self.space, self.exact)

    def widest_window(self, n_rows: int, n_classes: int) -> int:
        """Listing a column's values costs no more than finding its range."""
        return 0

    def extent(self, block: Any) -> Extent:
        """The bounds of the type, as there is no window to fit."""
        n_columns = block.shape[1]
        top = block.dtype.type(largest_value(block.dtype))
        if block.dtype.kind != "f":
            return Extent(np.full(n_columns, ~top), np.full(n_columns, top), np.ones(n_columns, bool))
        return Extent(np.full(n_columns, -top), np.full(n_columns, top), ~self.has_fractions(block.stored))

    def sums(self, block: Any, coder: Coder | None, target: Target, wanted: Wanted = PLAIN) -> SumGroups:
        groups = self.distinct(block) if coder is None else [(np.arange(block.shape[1]), self._as_edges(block, coder))]
        n_strata = 1 if target.strata is None else target.strata.n_classes
        for group, listed in groups:
            for batch in self.batches(len(group), listed.n_codes * n_strata // 2):
                places = group[batch]
                edges = listed.take(batch)
                n_cells = len(places) * listed.n_codes * target.n_classes
                keeps_tables = wanted.keeps_tables and (coder or n_cells <= block.stored.lengths[places].sum())
                if not (wanted.counts_cells or keeps_tables) and listed.n_codes * n_strata <= 4 * block.shape[0]:
                    sums = self._sums_of_entries(block.take_columns(places), edges, target)
                    needs_tables = sums.has_missing & wanted.drops_missing
                    needs_tables |= has_several_lone(sums) if wanted.pools_lone else False
                    done, left = np.flatnonzero(~needs_tables), np.flatnonzero(needs_tables)
                    if len(done):
                        yield places[done], (replace(sums, missing=None) if wanted.drops_missing else sums).take(done)
                    places = places[left]
                    edges = edges.take(left)
                asked = wanted._replace(keeps_tables=bool(keeps_tables))
                for columns, sums in self._sums_by_tables(block.take_columns(places), edges, target, asked):
                    yield places[columns], sums

    def _as_edges(self, block: Block, coder: Coder) -> Edges:
        """A window is known to fit."""
        if isinstance(coder, Edges):
            return coder
        shape = (block.shape[1], coder.width)
        values = self.space.put(coder.values_at(np.arange(coder.width)[None, :]))
        return Edges(values + self.space.full(shape, 0, values.dtype), self.space.full(shape, False, "bool"))

    def encode(self, block: Any, coder: Any) -> Array:
        """The codes are dense."""
        columns, rows, _ = block.stored.entries()
        codes = self.space.xp.empty(block.shape, dtype=code_dtype(coder.n_codes), order="F")
        codes[:] = self.zero_codes(coder)
        codes[rows, columns] = self.entry_codes(block.stored, coder)
        return codes

    def level_summer(self, block: Any, coder: Any) -> LevelSummer:
        edges = self._as_edges(block, coder)
        codes = self.entry_codes(block.stored, edges)
        return EntrySummer(block.stored, codes, edges.n_codes, self.zero_codes(edges))

    def recode(self, block: Any, coder: Any, numbers: HostArray, *, is_same: bool) -> SparseBlock:
        """Each column's numbers are shifted so that zero's is 0."""
        numbers = numbers - np.take_along_axis(numbers, self.unstored_codes(coder)[:, None], axis=1)
        if numbers.dtype.kind != "f":
            numbers = numbers.astype("int32" if numbers.min() < 0 else code_dtype(numbers.max() + 1))
        columns, rows, _ = block.stored.entries()
        codes = self.space.put(numbers.ravel())[columns * coder.n_codes + self.entry_codes(block.stored, coder)]
        kept = self.space.xp.nonzero(codes)[0]
        return SparseBlock(Stored.of_entries(columns[kept], rows[kept], codes[kept], block.shape), block.origin)

    def unstored_codes(self, coder: Any) -> HostArray:
        return to_host(self.zero_codes(coder))

    def pair_kernels(self, codes: Block, n_levels: int, target: Target) -> PairKernels:
        return _SparsePairKernels(self.dense, codes, n_levels, target)

    def transposed(self, block: Block) -> Array:
        return block.densified().values.T

    def by_columns(self, matrix: Any) -> Any:
        """A SciPy CSR matrix as a new CSC matrix."""
        return matrix.tocsc()

    def exact(self, values: Array) -> Array:
        """The values in the type that the dense engine computes with: CuPy takes float32 subnormals for zeros."""
        if self.space.is_host or not values.size:
            return values
        return self.dense.load(Block.of(values.reshape(-1, 1))).reshape(values.shape)

    def zero_codes(self, edges: Edges) -> Array:
        """The code of the entries that are not stored."""
        values = self.exact(edges.values)
        return self.space.xp.count_nonzero((values < 0) | ((values == 0) & edges.opens), axis=1)

    def has_fractions(self, stored: Stored) -> HostArray:
        columns, _, values = stored.entries()
        found = self.space.full((len(stored.starts),), False, "bool")
        found[columns[self.space.xp.floor(values) < values]] = True
        return to_host(found)

    def distinct(self, block: Any) -> PlacedEdges:
        """Zero is listed whether it occurs or not."""
        for places, width in self._like_lengths(block.stored.lengths + 1, 8):
            ordered = self.space.xp.sort(self.padded_values(block.stored.take(places), width), axis=1, stable=False)
            for members, _ in self._like_lengths(to_host(count_distinct(ordered)), 4):
                yield places[members], distinct_edges(ordered[self.space.put(members)])

    def edges(self, block: Any, bins: BinRule, weights: Array | None, sample: HostArray | None = None) -> PlacedEdges:
        """The edges come from every stored value, and a zero that weighs as much as all the other rows."""
        stored = block.stored
        space = self.space
        xp = space.xp
        for places, width in self._like_lengths(stored.lengths + 1, 8):
            part = stored.take(places)
            values = self.padded_values(part, width)
            n_zeros = space.put(stored.n_rows - part.lengths)
            if weights is None:
                values = xp.sort(values, axis=1, stable=False)
                sorted_weights = None
                zero_weights = space.cast(n_zeros, "float64")
            else:
                own = xp.where(values != 0, weights[padded(part.rows, part, width)], 0.0)
                zero_weights = remainder(weights.sum(), own.sum(axis=1), n_zeros)
                order = xp.argsort(values, axis=1, stable=False)
                values, sorted_weights = space.pick(values, order), space.pick(own, order)
            edges = self.cut(values, sorted_weights, zero_weights, replace(bins, extra=()))
            if bins.extra and width > min(bins.extra) * stored.n_rows * (weights is None):  # or all would fall on zero
                edges = with_edges_at(edges, *_with_weighed_zeros(values, sorted_weights, zero_weights), bins.extra)
            yield places, edges

    def padded_values(self, stored: Stored, width: int) -> Array:
        """Each column's stored values as a row, followed by zeros."""
        return self.exact(padded(stored.values, stored, width))

    def cut(self, ordered: Array, weights: Array | None, zero_weights: Array, bins: BinRule) -> Edges:
        """Edges for ascending rows, each with a run of zeros that weighs `zero_weights` in all."""
        ordered, weights = _with_weighed_zeros(ordered, weights, zero_weights)
        parts = slices(len(ordered), self.group_elements // (_ARRAYS_PER_BIN * bins.count))
        return Edges.stack([quantile_edges(ordered[part], weights[part], bins) for part in parts])

    def entry_codes(self, stored: Stored, edges: Edges) -> Array:
        """The code of each of `stored.entries()`."""
        columns, _, values = stored.entries()
        return edges.searched(values, columns)

    def count_entries(self, stored: Stored, edges: Edges, target: Target) -> tuple[Array, Array | None]:
        """Tables of the stored entries alone: how many there are, and their weight if they have weights."""
        space = self.space
        columns, rows, _ = stored.entries()
        shape = (len(stored.starts), edges.n_codes, target.n_classes)
        keys = (columns * shape[1] + self.entry_codes(stored, edges)) * shape[2]
        keys += 0 if target.codes is None else target.codes[rows]
        counts = space.bincount(keys, math.prod(shape)).reshape(shape)
        if target.weights is None:
            return counts, None
        return counts, space.bincount(keys, counts.size, target.weights[rows]).reshape(shape)

    def count(self, block: Any, coder: Any, target: Target) -> Array:
        """Zero's row is what the others leave of each class."""
        coder = self._as_edges(block, coder)
        tables, weighted = self.count_entries(block.stored, coder, target)
        class_rows, class_weights = class_totals(target, block.shape[0])
        zeros = self.space.put(class_rows) - tables.sum(axis=1)
        if weighted is not None:
            tables = weighted
            zeros = remainder(class_weights, weighted.sum(axis=1), zeros)
        tables[self.space.arange(0, len(tables)), self.zero_codes(coder)] += zeros
        return tables

    def reduce(self, tables: Array, largest: int) -> tuple[Array, Array]:
        return self.dense.reduce(tables, largest)

    def count_reduced(self, block: Any, coder: Any, target: Any) -> tuple[Array, Array]:
        """The cost follows the entries, however many classes there are."""
        space = self.space
        xp = space.xp
        n_columns = block.shape[1]
        n_classes = target.n_classes
        columns, rows, _ = block.stored.entries()
        codes = self.entry_codes(block.stored, coder)
        apart = codes != self.zero_codes(coder)[columns]
        columns = columns[apart]
        rows = rows[apart]
        codes = codes[apart]
        weights = None if target.weights is None else target.weights[rows]
        classes = 0 if target.codes is None else target.codes[rows]

        def totals(keys: Array) -> tuple[Array, Array]:
            if weights is None:
                return xp.unique(keys, return_counts=True)  # type: ignore[no-any-return]
            found, places = xp.unique(keys, return_inverse=True)
            return found, space.bincount(places, len(found), weights)

        def by_column(owners: Array, amounts: Array) -> Array:
            if not space.is_host:
                return space.cast(space.bincount(owners, n_columns, amounts), "float64")
            sums = np.zeros(n_columns)
            firsts = np.flatnonzero(np.diff(owners, prepend=-1))
            sums[owners[firsts]] = np.add.reduceat(amounts, firsts)  # pairwise, so that long sums do not drift
            return sums

        cells, amounts = totals((columns * coder.n_codes + codes) * n_classes + classes)
        cell_sum = by_column(cells // (coder.n_codes * n_classes), n_log_n(amounts))
        # Zero's row holds each class whole, but for the classes in which the column has entries.
        touched, amounts = totals(columns * n_classes + classes)
        whole = target.counts[touched % n_classes]
        cell_sum += by_column(touched // n_classes, n_log_n(xp.maximum(whole - amounts, 0)) - n_log_n(whole))
        levels = self.count(block, coder, Target(None, 1, target.weights))[:, :, 0]
        return cell_sum + n_log_n(target.counts).sum(), levels

    def _like_lengths(self, lengths: HostArray, least: int) -> Iterator[tuple[HostArray, int]]:
        return like_lengths(lengths, least, self.group_elements, self.octaves)

    def _sums_of_entries(self, block: Block, edges: Edges, target: Target) -> Sums:
        cell_sum, levels = self.count_reduced(block, edges, target)
        sums = self._with_levels(cell_sum, levels, target, block.shape[0], edges.has_missing)
        tables = levels[:, :, None] if target.strata is None else self.count(block, edges, target.strata)
        squares = None
        if (squared := target.squared()) is not None:
            squares = self._squares(block, edges, squared, tables)
            sums = replace(sums, squares=squares.sum(axis=2))
        return sums if target.strata is None else self._with_strata(sums, tables, squares, block.shape[0])

    def _sums_by_tables(
        self, block: Block, edges: Edges, target: Target, wanted: Wanted
    ) -> Iterator[tuple[slice, Sums]]:
        """The sums that need each column's count of every class."""
        n_rows = block.shape[0]
        cells = edges.n_codes * target.n_classes
        squared = target.squared()
        sorts = cells > 4 * n_rows and not wanted.keeps_tables
        for columns in self.batches(block.shape[1], 16 * n_rows if sorts else 4 * cells):
            part = block.take_columns(columns), edges.take(columns)
            if sorts:  # the tables would be larger than the columns, zeros and all
                codes = self.encode(*part)
                if edges.has_missing:
                    codes = self.space.xp.where(codes == edges.n_codes - 1, np.nan, self.space.cast(codes, "float64"))
                for some, sums in sums_by_sorting(self.dense, Block.of(codes), target, wanted):
                    yield slice(columns.start + some.start, columns.start + some.stop), sums
                continue
            tables = self.count(*part, target)
            squares = None if squared is None else self._squares(*part, squared, target.by_stratum(tables))
            yield columns, self.sums_of_tables(tables, squares, target, n_rows, edges.has_missing, wanted)

    def _squares(self, block: Block, edges: Edges, squared: Target, weights: Array) -> Array:
        """Zero's level is found by subtraction, which rounding can carry past what its `weights` allow."""
        xp = self.space.xp
        return xp.minimum(xp.maximum(self.count(block, edges, squared), weights**2 / block.shape[0]), weights**2)


class _SparsePairKernels(PairKernels):
    """Expands the few sparse columns of a tile. Against one partner, following the stored entries is faster."""

    def __init__(self, engine: Engine, codes: Any, n_levels: int, target: Target) -> None:
        self._engine = engine
        self._codes = codes
        self._n_levels = n_levels
        self._target = target
        dense, _ = self.dense(np.arange(1))
        self.widest_tile = min(32 * engine.table_cells // codes.shape[0], dense.widest_tile)
        self.tile_cost = self.listed_cost = dense.tile_cost

    def dense(self, places: HostArray) -> tuple[PairKernels, HostArray]:
        distinct, inverse = np.unique(places, return_inverse=True)
        codes = Block.of(self._codes.stored.take(distinct).dense("C"))
        return self._engine.pair_kernels(codes, self._n_levels, self._target), inverse

    def tile(self, columns: slice, partners: PairKernels, places: HostArray, lookups: Lookups) -> PairSums | None:
        if len(places) == 1:
            return None
        own, _ = self.dense(np.arange(columns.start, columns.stop))
        return own.tile(slice(0, columns.stop - columns.start), partners, places, lookups)


def _with_weighed_zeros(ordered: Array, weights: Array | None, zero_weights: Array) -> tuple[Array, Array]:
    """The first of each row's zeros weighs as much as all that are not stored."""
    space = Space.of(ordered)
    is_zero = ordered == 0
    weights = space.cast(~is_zero, "float64") if weights is None else weights
    first_zero = is_zero.argmax(axis=1)
    weights[space.arange(0, len(ordered)), first_zero] = zero_weights
    # A column without zeros must not count 0 as a value: its padding repeats a neighbour instead.
    after_zeros = (first_zero + space.xp.count_nonzero(is_zero, axis=1)) % is_zero.shape[1]
    neighbour = space.pick(ordered, space.xp.where(first_zero > 0, first_zero - 1, after_zeros)[:, None])
    return space.xp.where(is_zero & (zero_weights == 0)[:, None], neighbour, ordered), weights


def class_totals(target: Target, n_rows: int) -> tuple[Array, Array | None]:
    """The rows in each class, and their weight if they have weights."""
    if target.codes is None:
        return np.array([n_rows]), None if target.weights is None else target.weights.sum(keepdims=True)
    if target.weights is None and target.counts is not None:
        return target.counts, None
    space = Space.of(target.codes)
    codes = space.cast(target.codes, "int64")
    weights = None if target.weights is None else space.bincount(codes, target.n_classes, target.weights)
    return space.bincount(codes, target.n_classes), weights
