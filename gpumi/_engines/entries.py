"""The reference engine's work on sparse columns, in NumPy. Its methods are what a tuned engine overrides.

Columns differ in length by orders of magnitude, so whatever needs a rectangle gets groups of like length.
Categories are counted as bins with an edge at every value, so there is one way of counting.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpumi._arrays import HOST, HostArray, slices
from gpumi._columns.coders import Edges, Target, largest_value
from gpumi._columns.quantiles import Bins, count_distinct, first_distinct, quantile_edges
from gpumi._inputs.sparse import Stored

_GROUP_ELEMENTS = 1 << 21
_ARRAYS_PER_BIN = 8
_TINY = 1e-100  # a weight that subtraction lost, but which is not 0

Groups = Iterator[tuple[HostArray, Edges]]  # ascending places of some columns, and their edges


class SparseCounts(NamedTuple):
    cell_sum: HostArray  # of `term`
    level_counts: HostArray  # (columns, codes)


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


class SparseEngine:
    def by_columns(self, matrix: Any) -> Any:
        """A CSR matrix as a new CSC matrix."""
        return matrix.tocsc()

    def has_fractions(self, stored: Stored) -> HostArray:
        columns, _, values = stored.entries()
        return np.bincount(columns[np.floor(values) < values], minlength=len(stored.starts)) > 0

    def distinct_values(self, stored: Stored) -> Groups:
        """An edge at zero and at each stored value but NaN, so that a value's code is its place among them."""
        for places, width in like_lengths(stored.lengths + 1, 8):
            ordered = self.padded_values(stored.take(places), width)
            ordered.sort(axis=1)
            counts = count_distinct(ordered)
            for members, count in like_lengths(counts, 4):
                is_value = np.arange(count) < counts[members, None]
                values = np.where(is_value, first_distinct(ordered[members], count), largest_value(ordered.dtype))
                yield places[members], Edges(values, np.zeros(values.shape, bool))

    def find_edges(self, stored: Stored, bins: Bins, weights: HostArray | None) -> Groups:
        """Equal-frequency edges from every stored value, and a zero that weighs as much as all the other rows."""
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
            yield places, self.cut(values, sorted_weights, zero_weights, bins)

    def padded_values(self, stored: Stored, width: int) -> HostArray:
        """Each column's stored values as a row, followed by zeros."""
        return padded(stored.values, stored.starts, stored.lengths, width)

    def cut(self, ordered: HostArray, weights: HostArray | None, zero_weights: HostArray, bins: Bins) -> Edges:
        """Edges for ascending rows, each with a run of zeros that weighs `zero_weights` in all."""
        is_zero = ordered == 0
        weights = (~is_zero).astype(np.float64) if weights is None else weights
        first_zero = is_zero.argmax(axis=1)[:, None]
        np.put_along_axis(weights, first_zero, zero_weights[:, None], axis=1)
        # A column without zeros must not count 0 as a value: its padding repeats a neighbour instead.
        after_zeros = first_zero + np.count_nonzero(is_zero, axis=1)[:, None]
        neighbour = np.take_along_axis(
            ordered, np.where(first_zero > 0, first_zero - 1, after_zeros % is_zero.shape[1]), 1
        )
        ordered = np.where(is_zero & (zero_weights == 0)[:, None], neighbour, ordered)
        parts = slices(len(ordered), _GROUP_ELEMENTS // (_ARRAYS_PER_BIN * bins.count))
        return Edges.stack([quantile_edges(ordered[part], weights[part], bins) for part in parts])

    def encode(self, stored: Stored, edges: Edges) -> HostArray:
        """The code of each of `stored.entries()`."""
        columns, _, values = stored.entries()
        n_edges = edges.values.shape[1]
        limits, opens, offsets = edges.values.ravel(), edges.opens.ravel(), columns * n_edges

        def passed(place: HostArray) -> HostArray:
            limit = limits[offsets + place]
            return np.asarray((values > limit) | ((values == limit) & opens[offsets + place]))

        return np.where(values != values, edges.n_codes - 1, HOST.bisect(passed, n_edges, values.shape))

    def count(self, stored: Stored, edges: Edges, target: Target) -> HostArray:
        """Whole tables, (columns, codes, classes). Zero's row is what the others leave of each class."""
        columns, rows, _ = stored.entries()
        shape = (len(stored.starts), edges.n_codes, target.n_classes)
        keys = (columns * shape[1] + self.encode(stored, edges)) * shape[2]
        keys += 0 if target.codes is None else target.codes[rows]
        class_rows, class_weights = class_totals(target, stored.n_rows)
        tables: HostArray = np.bincount(keys, minlength=int(np.prod(shape))).reshape(shape)
        zeros = class_rows - tables.sum(axis=1)
        if target.weights is not None:
            tables = np.bincount(keys, target.weights[rows], tables.size).astype(np.float64).reshape(shape)
            zeros = remainder(class_weights, tables.sum(axis=1), zeros)
        tables[np.arange(shape[0]), zero_codes(edges)] += zeros
        return tables

    def reduce(self, stored: Stored, edges: Edges, target: Target, class_counts: HostArray, term: Any) -> SparseCounts:
        """What `Engine.reduce` makes of `count`, at a cost that follows the entries however many classes there are."""
        columns, rows, _ = stored.entries()
        n_columns, n_classes, codes = len(stored.starts), target.n_classes, self.encode(stored, edges)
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
        cell_sum = by_column(cells // (edges.n_codes * n_classes), term(amounts))
        # Zero's row holds each class whole, but for the classes in which the column has entries.
        touched, amounts = totals(columns * n_classes + classes)
        whole = class_counts[touched % n_classes]
        cell_sum += by_column(touched // n_classes, term(np.maximum(whole - amounts, 0)) - term(whole))
        levels = self.count(stored, edges, Target(None, 1, target.weights))[:, :, 0]
        return SparseCounts(cell_sum + term(class_counts).sum(), levels)


def class_totals(target: Target, n_rows: int) -> tuple[HostArray, HostArray | None]:
    """The rows in each class, and their weight if they have weights."""
    if target.codes is None:
        return np.array([n_rows]), None if target.weights is None else target.weights.sum(keepdims=True)
    rows = np.bincount(target.codes, minlength=target.n_classes)
    return rows, None if target.weights is None else np.bincount(target.codes, target.weights, target.n_classes)
