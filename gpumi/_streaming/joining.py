"""Joins the cells of some columns into levels, wherever their counts are."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpumi._arrays import Array, HostArray, Space, slices
from gpumi._columns.quantiles import BinRule, quantile_edges
from gpumi._inputs.sparse import concatenated_ranges
from gpumi._streaming.counts import Counts
from gpumi._streaming.grids import Grid

_HOST_COUNTS = 1 << 21  # in one group
_MOST_COUNTS = 1 << 23  # likewise, however much room a device has
_FREQUENT = 6  # standard deviations above the usual pool


class CellGroup(NamedTuple):
    """The cells of some columns. Arrays have a row for each; `place` and `rank` say in which column, and where."""

    positions: HostArray
    table: Array
    weights: Array
    squares: Array
    is_present: Array  # not the missing one
    is_range: Array
    place: Array
    rank: Array

    @classmethod
    def of(cls, counts: Counts, positions: HostArray) -> CellGroup:
        starts, stops = (np.searchsorted(counts.cells.column, positions, side) for side in ("left", "right"))
        place = np.repeat(np.arange(len(positions)), stops - starts)
        rank = concatenated_ranges(0 * starts, stops - starts)
        is_unbroken = stops[-1] - starts[0] == len(rank)
        own = counts.take(slice(starts[0], stops[-1]) if is_unbroken else starts[place] + rank)
        low = own.cells.low
        high = own.cells.high
        return cls(positions, own.table, own.weights, own.squares, low == low, low < high, place, rank)

    @classmethod
    def among(cls, counts: Counts, is_wanted: HostArray) -> Iterator[CellGroup]:
        """Columns with about as many cells each, few enough at a time to be padded to one width."""
        size_class = np.ceil(np.log2(np.maximum(counts.sizes(len(is_wanted)), 4)) / 2).astype(np.int64)
        for size in np.unique(size_class[is_wanted]):
            positions = np.flatnonzero(is_wanted & (size_class == size))
            for part in slices(len(positions), _HOST_COUNTS // (4**size * max(counts.table.shape[1], 8))):
                yield cls.of(counts, positions[part])

    @classmethod
    def in_grid(cls, grid: Grid) -> Iterator[CellGroup]:
        """A grid's columns, on its device, which must be current. An empty cell shares the rank of a neighbour."""
        assert grid.tables is not None
        n_columns, n_codes, n_classes = grid.tables.shape
        space = Space.of(grid.tables)
        xp = space.xp
        totals = grid.totals()
        for part in slices(n_columns, min(grid.columns_at_once, _MOST_COUNTS // (n_codes * max(n_classes, 8)))):
            low = grid.cells.low[part]
            high = grid.cells.high[part]
            weights = totals[part, :]
            squares = weights if grid.squares is None else grid.squares[part, :]
            is_used = weights > 0
            rank = space.clip(xp.cumulative_sum(space.cast(is_used, "int64"), axis=1) - 1, 0)
            masks = (space.put(each) & is_used for each in (low == low, low < high))
            weights, squares, is_present, is_range, rank = (
                xp.reshape(each, (-1,)) for each in (weights, squares, *masks, rank)
            )
            table = xp.reshape(grid.tables[part, :, :], (-1, n_classes))
            place = space.arange(0, low.size) // n_codes
            yield cls(grid.positions[part], table, weights, squares, is_present, is_range, place, rank)

    @property
    def space(self) -> Space:
        return Space.of(self.table)

    def padded(self, amounts: Array, levels: Array) -> Array:
        """The (columns, levels, any) sums of (cells, any) amounts."""
        width = int(self.space.xp.max(levels)) + 1
        sums = self.space.add_rows(amounts, self.place * width + levels, len(self.positions) * width)
        return self.space.xp.reshape(sums, (len(self.positions), width, -1))

    def bin_numbers(self, bins: BinRule) -> Array:
        """The bin of each cell, by the rules for rows.

        Only order matters to those, so ranks stand in for values. A range counts as two values of half its weight, and
        goes with the second: an edge that falls inside it then moves to its nearer end.
        """
        space = self.space
        xp = space.xp
        amounts = [space.cast(each, "float64") for each in (self.weights / 2, self.is_present, self.is_range)]
        padded = self.padded(xp.stack(amounts, axis=1), self.rank)
        n_columns, width, _ = padded.shape
        halves, is_present, is_range = (padded[:, :, at] for at in range(3))
        # Padding repeats the last value where it can, since NaN would send every column the slower way.
        upper = xp.minimum(2 * space.arange(0, width, "float64") + 1, 2 * xp.sum(is_present, axis=1, keepdims=True) - 1)
        has_missing = xp.any(halves > halves * is_present, axis=1, keepdims=True)
        upper = xp.where(has_missing & (is_present == 0), np.nan, upper)
        values, weights = (
            xp.reshape(xp.stack(pair, axis=2), (n_columns, -1)) for pair in ([upper - is_range, upper], [halves] * 2)
        )
        edges = quantile_edges(values, weights, bins)
        first_past = space.clip(xp.floor((edges.values + 1 - space.cast(edges.opens, "float64")) / 2), high=width)
        steps = space.bincount_rows(space.cast(first_past, "int64"), width + 1)[:, :width]
        numbers = xp.cumulative_sum(steps, axis=1)
        if bins.extra:
            is_apart = _hold_outermost_edges(halves * is_present, bins) * space.cast(is_range, "int64")
            numbers = numbers + 2 * xp.cumulative_sum(is_apart, axis=1) - is_apart
        numbers = xp.where(is_present > 0, numbers, xp.max(numbers) + 1)
        return space.lookup(xp.reshape(numbers, (-1,)), self.place * width + self.rank)

    def with_light_pools_joined(self) -> HostArray:
        """Pools hide which levels were seen once, so all that hold no frequent level are made one. On the host."""
        starts = np.flatnonzero(self.rank == 0)[1:]
        usual, variance = (np.array([*map(np.median, np.split(each, starts))]) for each in (self.weights, self.squares))
        is_light = self.weights <= (usual + _FREQUENT * np.sqrt(variance))[self.place]
        return np.where(is_light & self.is_present, 0, self.rank + 1)


def _hold_outermost_edges(weights: Array, bins: BinRule) -> Array:
    """Flag the two cells that hold a column's outermost edges. A rare class may end there, so each is its own bin."""
    space = Space.of(weights)
    xp = space.xp
    running = space.xp.cumulative_sum(weights, axis=1, include_initial=True)
    low, high = (running >= share * running[:, -1:] for share in (min(bins.extra), max(bins.extra)))
    return space.cast(xp.logical_or(low[:, 1:] != low[:, :-1], high[:, 1:] != high[:, :-1]), "int64")
