"""What two columns X and W say about Y beyond the sum of their effects. docs/pairs.md gives the method.

G is n x MI. A pair has a table for each stratum, and its *leftover* is the G that remains when the model without a
three-way term is fitted to each.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from gpumi._arrays import HOST, Array, HostArray, Space
from gpumi._lazy import lazy
from gpumi._statistics import significance
from gpumi._statistics.entropy import n_log_n, ratio, snap
from gpumi._statistics.margins import Margins
from gpumi._statistics.null import Null, NullShape

_TOLERANCE = 0.01  # of G: a fit stops when a sweep gains less
_MOST_SWEEPS = 100
_BINNING = 0.01  # the share of what a pair explains that coarse bins can pass off as an interaction
_TINY = 1e-300


class Cells(NamedTuple):
    """The combinations of a pair, a stratum, a level of X and a level of W that hold a row, in that order."""

    pair: HostArray
    stratum: HostArray
    x: HostArray
    w: HostArray
    counts: HostArray  # (cells, classes)
    squares: HostArray | None  # each cell's total squared weight, if there are importances


class Outcome(NamedTuple):
    """What is known of Y in each stratum."""

    null: Null
    scales: HostArray  # what a row of the stratum weighs, in effect
    bin_means: HostArray | None  # (strata, classes), if Y is binned


def leftover_bound(x: Any, w: Any, pair: Any, y: Array) -> Array:
    """The least of I(X; Y | W), I(W; Y | X) and I(X; W | Y), which are the leftovers of three smaller models.

    For each of X, W and the pair, it takes the entropy and the entropy with Y; for Y, the entropy.
    """
    xp = Space.of(pair[1]).xp
    return xp.minimum(pair[0] + xp.minimum(x[1] - x[0], w[1] - w[0]), (x[1] - y) + w[1]) - pair[1]


def least_significant(mean: Array, level: float) -> Array:
    """No leftover has a p-value below `level` unless it exceeds its null mean by this much."""
    z = -NormalDist().inv_cdf(level)  # the gamma's quantile by Cornish and Fisher, less what that can be out by
    return z * Space.of(mean).xp.sqrt(mean) + ((z * z - 1) / 3 - 0.5)


def measure_interactions(cells: Cells, n_pairs: int, outcome: Outcome) -> tuple[HostArray, HostArray]:
    """Each pair's score in nats, and its p-value."""
    n_rows = np.bincount(cells.pair, cells.counts.sum(axis=1), n_pairs)
    table = _numbered(cells.pair, cells.stratum)
    is_open = (np.count_nonzero(table.sum(cells.counts), axis=1) > 1)[table.of]  # else there is nothing to explain
    if not is_open.any():
        return np.zeros(n_pairs), np.ones(n_pairs)
    cells = Cells(*(each if each is None else each[is_open] for each in cells))  # type: ignore[arg-type]
    tables, pair, stratum = _Tables.of(cells, outcome.scales)
    pair, scales = _Groups(pair, n_pairs), outcome.scales[stratum]

    whole, chance = _null_shapes(tables)
    leftover, mean = pair.sum(scales * _leftover(tables)), pair.sum(scales * chance.mean)
    explained = np.maximum(pair.sum(scales * (tables.information - whole.mean)), 0)
    zeros = np.zeros(n_pairs)
    variance, freedom = np.maximum(pair.sum(scales**2 * chance.variance), mean), pair.sum(chance.freedom)
    shape = NullShape(mean, variance, np.maximum(freedom, 2 * mean), zeros + 1, zeros, np.zeros((n_pairs, 3), int))
    p_values = significance.p_values(np.maximum(leftover - _BINNING * explained, 0), shape, outcome.null)
    if outcome.bin_means is not None:
        p_values = np.maximum(p_values, _f_test(tables, outcome.bin_means[cells.stratum], pair))
    return snap(ratio(leftover - mean, n_rows)), p_values


@dataclass(frozen=True)
class _Groups:
    """Items in numbered groups."""

    of: HostArray
    size: int

    @lazy
    def _matrix(self) -> Any:
        from scipy.sparse import csc_array

        n_items = len(self.of)
        return csc_array((np.ones(n_items), self.of, np.arange(n_items + 1)), (self.size, n_items))

    def sum(self, values: HostArray) -> HostArray:
        return np.bincount(self.of, values, self.size) if values.ndim == 1 else self._matrix @ values

    def totals(self, values: HostArray) -> HostArray:
        """For each item, the sum of its group."""
        return self.sum(values).take(self.of, axis=0)

    def shared(self, values: HostArray) -> HostArray:
        """For each group, the value that all its items have."""
        found = np.zeros(self.size, values.dtype)
        found[self.of] = values
        return found

    def inside(self, outer: _Groups) -> _Groups:
        """These groups as the items of larger ones."""
        return _Groups(self.shared(outer.of), outer.size)


def _numbered(major: HostArray, minor: HostArray) -> _Groups:
    """A group for each combination that occurs, in order."""
    keys, places = HOST.distinct(major * (int(minor.max()) + 1) + minor)
    numbers = np.cumsum(np.bincount(places, minlength=len(keys)) > 0) - 1
    return _Groups(numbers[places], int(numbers[-1]) + 1)


@dataclass(frozen=True)
class _Tables:
    """Many tables as one list of cells, so that the work follows the cells that hold a row."""

    counts: HostArray  # (cells, classes), in effective rows
    squares: HostArray | None
    table: _Groups
    axes: tuple[_Groups, ...]  # the levels of X and those of W, numbered through all tables

    @classmethod
    def of(cls, cells: Cells, scales: HostArray) -> tuple[_Tables, HostArray, HostArray]:
        """With the pair and the stratum of each table."""
        table, scales = _numbered(cells.pair, cells.stratum), scales[cells.stratum]
        squares = None if cells.squares is None else cells.squares / scales**2
        axes = tuple(_numbered(table.of, each) for each in (cells.x, cells.w))
        tables = cls(cells.counts / scales[:, None], squares, table, axes)
        return tables, table.shared(cells.pair), table.shared(cells.stratum)

    def take(self, cells: HostArray) -> _Tables:
        table, *axes = (_Groups(each.of[cells], each.size) for each in (self.table, *self.axes))
        return _Tables(self.counts[cells], None, table, tuple(axes))

    @lazy
    def sizes(self) -> HostArray:
        return _across(self.counts)

    @lazy
    def margins(self) -> list[HostArray]:
        """For each axis and cell, the class counts of its level."""
        return [axis.totals(self.counts) for axis in self.axes]

    @lazy
    def entropies(self) -> list[tuple[HostArray, HostArray]]:
        """Of X, W, the pair and nothing: each alone and with Y. As n x H - n log n, for each table."""
        parts = [(axis.sum(self.counts), axis.inside(self.table)) for axis in self.axes]
        parts += [(self.counts, self.table), (self.table.sum(self.counts), self.table.inside(self.table))]
        return [(-of.sum(n_log_n(_across(counts))), -of.sum(_across(n_log_n(counts)))) for counts, of in parts]

    @property
    def information(self) -> HostArray:
        """G(X, W; Y)."""
        *_, pair, nothing = self.entropies
        return np.asarray(pair[0] - pair[1] + nothing[1] - nothing[0])

    @lazy
    def oriented(self) -> _Tables:
        """With the more telling column first, so that where a fit stops does not depend on the columns' order."""
        (x, with_x), (w, with_w) = self.entropies[:2]
        is_swapped, (first, second) = (with_w - w < with_x - x)[self.table.of], self.axes
        size = first.size + second.size
        both = first.of, second.of + first.size
        return replace(self, axes=tuple(_Groups(np.where(is_swapped, *each), size) for each in (both[::-1], both)))

    @lazy
    def blocks(self) -> _Groups:
        """The parts of each table that share no level, in order. They tell what X and W both determine."""
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        x, w = self.axes
        links = coo_array((np.ones(len(x.of)), (x.of, w.of + x.size)), (x.size + w.size,) * 2)
        n_blocks, block_of = connected_components(links, directed=False)
        return _Groups(block_of[x.of].astype(np.int64), n_blocks)

    @property
    def terms(self) -> list[tuple[int, _Groups]]:
        """The interaction's degrees of freedom, or null moments, are the sum of those of these groupings, so signed."""
        each = _Groups(np.arange(len(self.counts)), len(self.counts))
        return [(1, each), (-1, self.axes[0]), (-1, self.axes[1]), (1, self.blocks)]


def _across(values: HostArray) -> HostArray:
    """Sums over the classes; `sum` is slow on short rows."""
    return np.asarray(np.einsum("ij->i", values))


class _Moments(NamedTuple):
    mean: HostArray
    variance: HostArray
    freedom: HostArray


def _null_shapes(tables: _Tables) -> tuple[_Moments, _Moments]:
    """For each table, under shuffled labels: of G(X, W; Y), and of the leftover."""
    null = Null(tables.table.sum(tables.counts))

    def moments(groups: _Groups) -> HostArray:
        table = groups.inside(tables.table).of
        places = np.arange(len(table)) - np.searchsorted(table, table)
        sizes, squares = np.zeros((2, tables.table.size, places.max() + 1))
        sizes[table, places] = groups.sum(tables.sizes)
        if tables.squares is None:
            return np.stack(null.shape(Margins.of(sizes.astype(np.int64)))[:3])
        squares[table, places] = groups.sum(tables.squares)
        return np.stack(null.shape(Margins.of(sizes, squares))[:3])

    terms = [sign * moments(groups) for sign, groups in tables.terms]
    mean, variance, freedom = np.maximum(sum(terms), 0)
    return _Moments(*terms[0]), _Moments(mean, np.maximum(variance, mean), freedom)


Sweep = Callable[[_Tables, HostArray], tuple[HostArray, HostArray]]


def _fit(tables: _Tables, state: HostArray, sweep: Sweep) -> HostArray:
    """Each table's loss, once `sweep`, which gives each cell's next state and its loss, no longer lowers it."""
    losses, is_open = np.full(tables.table.size, math.inf), np.ones(tables.table.size, bool)
    for _ in range(_MOST_SWEEPS):
        state, loss = sweep(tables, state)
        before, losses = losses, np.where(is_open, tables.table.sum(loss), losses)
        is_open = before - losses >= _TOLERANCE
        if not is_open.any():
            break
        cells = np.flatnonzero(is_open[tables.table.of])
        if len(cells) < 0.7 * len(state):
            tables, state = tables.take(cells), state[cells]
    return losses


def _leftover(tables: _Tables) -> HostArray:
    """By iterative proportional fitting. A fit that stops early is still no worse than a smaller model's."""

    def sweep(tables: _Tables, fitted: HostArray) -> tuple[HostArray, HostArray]:
        for axis, margins in zip(tables.axes, tables.margins, strict=True):
            fitted = fitted * margins / (axis.totals(fitted) + _TINY)
            fitted *= (tables.sizes / _across(fitted))[:, None]
        return fitted, -np.einsum("ij,ij->i", tables.counts, np.log(fitted + _TINY))

    x, w, pair, nothing = tables.entropies
    start = np.broadcast_to(tables.sizes[:, None], tables.counts.shape)
    return np.asarray(np.minimum(_fit(tables.oriented, start, sweep) - pair[1], leftover_bound(x, w, pair, nothing[1])))


def _f_test(tables: _Tables, values: HostArray, pair: _Groups) -> HostArray:
    """The p-value of the cells' means against row plus column effects. `values` stand for each cell's classes."""
    from scipy.special import fdtrc

    def sweep(tables: _Tables, residuals: HostArray) -> tuple[HostArray, HostArray]:
        for axis in tables.axes:
            residuals = residuals - axis.totals(tables.sizes * residuals) / axis.totals(tables.sizes)
        return residuals, tables.sizes * residuals**2

    table, sizes = tables.table, tables.sizes
    owner = _Groups(pair.of[table.of], pair.size)
    means = _across(tables.counts * values) / sizes
    within = owner.sum(_across(tables.counts * (values - means[:, None]) ** 2))
    effects = means - table.totals(sizes * means) / table.totals(sizes)
    between, spare = owner.sum(sizes * effects**2), owner.sum(sizes - 1)
    freedom = sum(sign * np.bincount(groups.shared(owner.of), minlength=pair.size) for sign, groups in tables.terms)
    # In units of the noise, so that the fit's tolerance means what it does for G.
    noise = np.maximum(within / np.maximum(spare, 1), 1e-12 * between + _TINY)
    leftover = pair.sum(_fit(tables.oriented, effects / np.sqrt(noise)[owner.of], sweep))
    statistic = np.maximum(leftover - _BINNING * between / noise, 0) / np.maximum(freedom, 1)
    return np.where((freedom > 0) & (spare >= 1), fdtrc(np.maximum(freedom, 1), np.maximum(spare, 1), statistic), 1.0)
