"""Turns cells that overlap, or are too many, into a bounded number of disjoint ones.

Joining cells is exact. Splitting one is a guess (see `_shares`), so the edges of *settled* cells
are kept where they can be, and such a cell is split only after later rows have made it heavy, when its own are few
among them. Errors therefore do not pile up over a long stream.

Weight is measured in quantiles, which are equal shares of a column.
"""

from __future__ import annotations

import numpy as np

from gpumi._arrays import HostArray
from gpumi._inputs.sparse import concatenated_ranges
from gpumi._streaming.cells import Cells, Moves, distinct_keys, run_starts

_HEAVY_QUANTILES = 1.6  # a cell that was just cut holds about one, so noise does not get it cut again
_GAP_DENSITY = 6.0  # of both neighbours together, over the cell's own: 2 where rows lie evenly
_LIGHT_NEIGHBOUR = 8.0  # so many times lighter, and its density is mostly noise
_LARGEST = np.finfo(np.float64).max / 4  # stands for infinity; differences stay finite


def recut(cells: Cells, weight: HostArray, is_settled: HostArray, n_quantiles: int) -> tuple[Cells, Moves]:
    """New cells, at most about three for each quantile, and the moves to them. No cell may be the missing one."""
    below = np.nextafter(np.clip(cells.low, -_LARGEST, _LARGEST), -np.inf)
    high = np.clip(cells.high, -_LARGEST, _LARGEST)

    # Every end of a cell is a point that could become an edge. Interval i ends at point i.
    columns = np.tile(cells.column, 2)
    values = np.concatenate([below, high])
    distinct, points = distinct_keys((columns, values))
    columns = columns[distinct]
    values = values[distinct]
    first, last = np.split(points, 2)

    source = np.repeat(np.arange(cells.size), last - first)
    interval = concatenated_ranges(first + 1, last - first)
    share = _shares(cells.column, below, high, weight, source, values[interval - 1], values[interval])
    settled_points = np.zeros(len(values), bool)
    settled_points[last[is_settled]] = True
    weights = np.bincount(interval, weight[source] * share, len(values))
    is_edge = _choose_edges(columns, values, weights, settled_points, n_quantiles)

    used = np.flatnonzero(np.bincount(interval, minlength=len(values)))
    opens, closes = _run_ends((np.cumsum(is_edge) - is_edge)[used])
    new = Cells.ranges(columns[used[opens]], np.nextafter(values[used[opens] - 1], np.inf), values[used[closes]])
    places = np.zeros(len(values), np.int64)
    places[used] = np.cumsum(opens) - 1
    target = places[interval]
    starts = np.flatnonzero(run_starts(source, target))
    return new, Moves(source[starts], target[starts], np.add.reduceat(share, starts), new.size)


def _shares(
    column: HostArray, below: HostArray, high: HostArray, weight: HostArray, source: HostArray, start: HostArray,
    stop: HostArray,
) -> HostArray:  # fmt: skip
    """What part of its `source` cell's rows each interval holds.

    A cell far thinner than its neighbours spans a gap, which another class may fill. Spread evenly, its rows would
    soil that class's bins, so they are taken to thin out from each end, starting at that neighbour's density.
    """
    width = high - below
    shares = (stop - start) / width[source]
    is_range = high > np.nextafter(below, np.inf)  # a single value has no density
    touches = (column[1:] == column[:-1]) & (below[1:] == high[:-1]) & is_range[1:] & is_range[:-1]
    with np.errstate(all="ignore"):
        heavier = weight[1:] / weight[:-1]
        denser = np.clip(heavier * (width[:-1] / width[1:]), 1e-100, 1e100)
        left = np.append(0, np.where(touches & (heavier < _LIGHT_NEIGHBOUR), 1 / denser, 0))
        right = np.append(np.where(touches & (heavier > 1 / _LIGHT_NEIGHBOUR), denser, 0), 0)
    rate = left + right
    thin = np.flatnonzero(((rate > _GAP_DENSITY) & (weight > 0))[source] & (shares < 1))
    cell = source[thin]

    def reached(value: HostArray) -> HostArray:
        from_left, from_right = (
            np.exp(-rate[cell] * (each / width[cell])) for each in (value - below[cell], high[cell] - value)
        )
        return np.asarray((right[cell] * from_right - left[cell] * from_left) / (rate[cell] * -np.expm1(-rate[cell])))

    shares[thin] = reached(stop[thin]) - reached(start[thin])
    return np.asarray(shares)


def _choose_edges(
    columns: HostArray, values: HostArray, weights: HostArray, is_settled: HostArray, n_quantiles: int
) -> HostArray:
    begins, ends = _run_ends(columns)
    column = np.cumsum(begins) - 1

    def shares(weights: HostArray) -> HostArray:
        return np.asarray(weights / np.maximum(np.bincount(column, weights), 1e-300)[column])

    # A heavy value keeps its own cell, and the rest get all the quantiles, as they get the bins.
    is_heavy = (np.roll(values, 1) == np.nextafter(values, -np.inf)) & (shares(weights) * n_quantiles >= 1)
    running = np.cumsum(shares(np.where(is_heavy, 0, weights)))
    depth = _with_finer_tails((running - running[begins][column]) * n_quantiles, n_quantiles)
    quantile = np.ceil(depth - 1e-6)

    settled = np.flatnonzero(is_settled)
    settled = settled[~_run_ends(column[settled])[1]]  # the top cell may grow upwards, as the others may downwards
    is_bound = begins | ends
    is_bound[settled] = True
    bounds = np.flatnonzero(is_bound)
    is_crowded = (np.diff(depth[bounds], append=0) > _HEAVY_QUANTILES)[np.cumsum(is_bound) - 1]

    quantile_number = np.cumsum(run_starts(column, quantile)) - 1
    is_served = np.zeros(len(values), bool)
    is_served[quantile_number[settled]] = True
    fresh = np.flatnonzero(is_crowded & ~is_served[quantile_number])

    is_edge = ends | is_heavy | np.roll(is_heavy, -1)
    is_edge[settled[np.logical_or(*_run_ends(quantile_number[settled]))]] = True
    is_edge[fresh[_run_ends(quantile_number[fresh])[1]]] = True
    return np.asarray(is_edge)


def _with_finer_tails(depth: HostArray, n_quantiles: int) -> HostArray:
    """The outer quantiles count as six each, halving towards the ends, where a rare class or another stream may lie."""
    from_end = np.minimum(depth, n_quantiles - depth)
    extra = np.where(from_end < 1, from_end - 1 - np.log2(np.clip(from_end, 1 / 64, 1)), 0)
    return np.asarray(depth + np.sign(depth - n_quantiles / 2) * extra)


def _run_ends(*keys: HostArray) -> tuple[HostArray, HostArray]:
    """Which items are the first, and which the last, of a run with equal keys."""
    is_first = run_starts(*keys)
    return is_first, np.roll(is_first, -1)
