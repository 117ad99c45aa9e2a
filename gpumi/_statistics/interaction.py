"""What two columns X and W say about Y beyond the sum of their effects. See docs/internals/pairs.md.

G is n x MI. A pair has a table for each stratum, and its *leftover* is the G that remains when the model without a
three-way term is fitted to each.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from gpumi._arrays import Array, HostArray, Space
from gpumi._statistics import significance
from gpumi._statistics.entropy import ROUNDING, ratio, snap
from gpumi._statistics.null import Null, NullShape
from gpumi._statistics.pair_tables import PairCells, Partition, Tables

_TOLERANCE = 0.01  # of G: a fit stops when a sweep gains less
_MOST_SWEEPS = 100
_BINNING = 0.01  # the share of what a pair explains that coarse bins can pass off as an interaction
_TINY = 1e-300


class TargetInStrata(NamedTuple):
    """What is known of Y in each stratum."""

    null: Null
    scales: HostArray  # what a row of the stratum weighs, in effect
    bin_means: HostArray | None  # (classes, strata), if Y is binned


def leftover_bound(x: Any, w: Any, pair: Any, y: Array) -> Array:
    """The least of I(X; Y | W), I(W; Y | X) and I(X; W | Y), which are the leftovers of three smaller models.

    For each of X, W and the pair, it takes the entropy and the entropy with Y; for Y, the entropy.
    """
    xp = Space.of(pair[1]).xp
    return xp.minimum(pair[0] + xp.minimum(x[1] - x[0], w[1] - w[0]), (x[1] - y) + w[1]) - pair[1]


def prospects(leftover: Array, mean: Array, n_rows: Array, level: float) -> tuple[Array, Array]:
    """The score of a leftover with this null mean, and whether its p-value can be below `level`, whatever the rest."""
    excess = leftover - mean
    return ratio(excess, n_rows), excess > least_excess(Space.of(mean).xp.sqrt(mean), level)


def least_excess(spread: Array, level: float) -> Array:
    """The gamma's quantile over its mean by Cornish and Fisher, less what that can be out by."""
    z = -NormalDist().inv_cdf(level)
    return z * spread + ((z * z - 1) / 3 - 0.5)


class Needs(NamedTuple):
    """What a search has a use for, so that no work is spent on pairs that cannot matter."""

    level: float  # the p-value below which a pair is significant
    ceiling: float  # a p-value above this is only known to be so
    may_enter: Callable[[HostArray, HostArray], HostArray]  # by their `prospects`; others' scores come out too high


def measure_interactions(
    cells: PairCells, n_pairs: int, outcome: TargetInStrata, needs: Needs
) -> tuple[HostArray, HostArray]:
    """Each pair's score in nats, and its p-value."""
    if not len(cells.pair):
        return np.zeros(n_pairs), np.ones(n_pairs)
    tables = Tables.of(cells, n_pairs, outcome.scales)
    null = tables.null(tables.table)
    terms = [sign * np.stack(null.shape(tables.margins(groups, tables.table))[:3]) for sign, groups in tables.terms]
    means, variances, freedom = np.maximum(sum(terms), 0)
    mean = tables.by_pair(means)
    n_rows = tables.by_pair(tables.table.sum(tables.sizes))
    leftover = _leftover(tables, lambda most: needs.may_enter(*prospects(most, mean, n_rows, needs.level)))
    variance = tables.by_pair(tables.scales * np.maximum(variances, means))
    statistic = leftover - _BINNING * np.maximum(tables.by_pair(tables.information - terms[0][0]), 0)

    def tail(mean: HostArray) -> HostArray:
        mean = np.maximum(mean, ROUNDING)
        zeros = np.zeros(n_pairs)
        cap = np.maximum(tables.pair.sum(freedom), 2 * mean)
        shape = NullShape(
            mean, np.maximum(variance, mean), cap, zeros + 1, zeros, zeros + 1, np.zeros((n_pairs, 3), np.int64)
        )
        return significance.p_values(np.maximum(statistic, 0), shape, outcome.null)

    p_values = tail(mean)
    is_open = p_values < needs.ceiling
    if is_open.any():  # these checks can only raise a p-value
        cells = cells.take(is_open[cells.pair])
        few = Tables.of(cells, n_pairs, outcome.scales)
        raised = tail(np.maximum(mean, _mean_beside_effects(few)))
        if outcome.bin_means is not None:
            raised = np.maximum(raised, _f_test(few, outcome.bin_means.take(cells.stratum, axis=1)))
        p_values = np.where(is_open, np.maximum(p_values, raised), p_values)
    return snap(prospects(leftover, mean, n_rows, needs.level)[0]), p_values


def _mean_beside_effects(tables: Tables) -> HostArray:
    """The leftover's mean for each pair, from shuffles within the levels of X and of W, which keep their effects.

    Where a column makes a rare class common, its small cells vary far more than shuffling all labels would let them.
    """

    def mean(groups: Partition, within: Partition) -> HostArray:
        null = tables.null(within)
        return within.inside(tables.table).sum(null.expected(tables.margins(groups, within)) * null.totals)

    x, w = (mean(tables.cells, axis) for axis in tables.axes)
    return tables.by_pair(x + w - mean(tables.cells, tables.table) + mean(tables.blocks, tables.table))


def _fit(
    tables: Tables,
    state: HostArray,
    sweep: Callable[[Tables, HostArray], tuple[HostArray, HostArray]],
    is_wanted: Callable[[HostArray], HostArray] | None = None,
) -> HostArray:
    """Each table's loss, once `sweep`, which gives each cell's next state and its loss, no longer lowers it.

    `is_wanted` may give up on pairs, from their tables' losses so far.
    """
    losses = np.full(tables.table.size, math.inf)
    is_open = np.ones(tables.table.size, bool)
    for _ in range(_MOST_SWEEPS):
        state, loss = sweep(tables, state)
        before = losses
        losses = np.where(is_open, tables.table.sum(loss), losses)
        is_open = before - losses >= _TOLERANCE
        if is_wanted is not None:
            is_open &= is_wanted(losses)[tables.pair.of]
        if not is_open.any():
            break
        cells = np.flatnonzero(is_open[tables.table.of])
        if len(cells) < 0.7 * state.shape[-1]:
            tables = tables.take(cells)
            state = state.take(cells, axis=-1)
    return losses


def _leftover(tables: Tables, is_wanted: Callable[[HostArray], HostArray]) -> HostArray:
    """Each pair's leftover, by iterative proportional fitting. Each sweep lowers it, and so tightens a bound."""
    x, w, pair, nothing = tables.entropies
    bound = leftover_bound(x, w, pair, nothing[1])

    def sweep(tables: Tables, fitted: HostArray) -> tuple[HostArray, HostArray]:
        for axis, counts in zip(tables.axes, tables.level_counts, strict=True):
            fitted = fitted * counts / (axis.totals(fitted) + _TINY)
            fitted *= tables.sizes / fitted.sum(axis=0)
        return fitted, -(tables.counts * np.log(fitted + _TINY)).sum(axis=0)

    def leftover(losses: HostArray) -> HostArray:
        return tables.by_pair(np.minimum(losses - pair[1], bound))

    start = np.broadcast_to(tables.sizes, tables.counts.shape)
    return leftover(_fit(tables.oriented, start, sweep, lambda losses: is_wanted(leftover(losses))))


def _f_test(tables: Tables, values: HostArray) -> HostArray:
    """The p-value of the cells' means against row plus column effects. `values` stand for each cell's classes."""
    from scipy.special import fdtrc

    def sweep(tables: Tables, residuals: HostArray) -> tuple[HostArray, HostArray]:
        for axis in tables.axes:
            residuals = residuals - axis.totals(tables.sizes * residuals) / axis.totals(tables.sizes)
        return residuals, tables.sizes * residuals**2

    table = tables.table
    pair = tables.pair
    sizes = tables.sizes
    owner = Partition(pair.of[table.of], pair.size)
    means = (tables.counts * values).sum(axis=0) / sizes
    within = owner.sum((tables.counts * (values - means) ** 2).sum(axis=0))
    effects = means - table.totals(sizes * means) / table.totals(sizes)
    between = owner.sum(sizes * effects**2)
    spare = owner.sum(sizes - 1)
    freedom = sum(sign * np.bincount(groups.shared(owner.of), minlength=pair.size) for sign, groups in tables.terms)
    # In units of the noise, so that the fit's tolerance means what it does for G.
    noise = np.maximum(within / np.maximum(spare, 1), 1e-12 * between + _TINY)
    leftover = pair.sum(_fit(tables.oriented, effects / np.sqrt(noise)[owner.of], sweep))
    statistic = np.maximum(leftover - _BINNING * between / noise, 0) / np.maximum(freedom, 1)
    return np.where((freedom > 0) & (spare >= 1), fdtrc(np.maximum(freedom, 1), np.maximum(spare, 1), statistic), 1.0)
