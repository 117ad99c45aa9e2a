"""Rows that are not independent: how much of a test's evidence carries over between groups, or between periods.

Each test is a sum over rows. Taken fold by fold, that gives a vector for each fold, and the products of the vectors of
different folds show what they agree on. docs/internals/scoring.md derives the p-value.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from gpumi._arrays import Array, HostArray, Space, to_host
from gpumi._lazy import lazy
from gpumi._statistics.curves import ChiSquare, rank_curves
from gpumi._statistics.entropy import ratio
from gpumi._statistics.three_tests import Test, chi_square_tail

MOST_FOLDS = 64
FEWEST_GROUPS = 4
CLOCK = 0.98  # a column whose ranks correlate with time more than this only tells the time
_NEAR_IN_TIME = 8  # stretches within one in so many of the span are not independent
_MOST_MEMORY = 0.95  # the correlation of neighbouring stretches
_SURE_DEVIATIONS = 20  # stands for the 28 or so degrees of freedom with which 64 stretches give that correlation


@dataclass(frozen=True)
class Folds:
    """Sets of rows that hold each group whole, or stretches of time in order."""

    of_rows: HostArray
    weights: HostArray  # of each fold
    is_time: bool

    @classmethod
    def of(cls, groups: HostArray, weights: HostArray, *, is_time: bool) -> Folds:
        """Deal groups into folds. `groups` are numbered from 0 by value, so the order of rows changes nothing."""
        sizes = np.bincount(groups, weights)
        if is_time:
            stretches = np.floor((np.cumsum(sizes) - sizes / 2) / sizes.sum() * MOST_FOLDS + 1e-9)
            folds = np.unique(stretches, return_inverse=True)[1]
        else:  # in turn, largest first
            folds = np.argsort(np.argsort(-sizes.round(6), kind="stable")) % MOST_FOLDS
        return cls(folds[groups], np.bincount(folds, sizes), is_time)

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def least_p_value(self) -> float:
        """The chance that all folds' signs agree."""
        return float(2.0 ** (1 - len(self)))

    @lazy
    def centring(self) -> HostArray:
        """What a unit of weight in each fold counts for in a mean. No fold counts for more than the median one."""
        shares = 1 / np.maximum(self.weights, np.median(self.weights))
        return np.asarray(shares / (shares @ self.weights))

    @lazy
    def line(self) -> HostArray:
        """The rank of each stretch of time, with a mean square of 1 over the rows."""
        return np.asarray(rank_curves(self.weights)[0])

    def carried_over(self, test: Test, gram: Array, is_clock: Array | None) -> Test:
        """The test, as far as the folds bear it out. `gram` has the (columns, folds, folds) products of their sums."""
        space = Space.of(gram)
        xp = space.xp
        places = np.arange(len(self))
        are_apart = np.abs(places[:, None] - places) > (len(self) // _NEAR_IN_TIME if self.is_time else 0)
        apart = gram * space.put(are_apart.astype(np.float64))
        agreed = xp.sum(apart, axis=(1, 2))
        share = space.clip(ratio(agreed / float(are_apart.mean()), xp.sum(gram, axis=(1, 2))), 0, 1)

        # Sums about estimated means agree a little by themselves.
        own = xp.sum(gram * space.put(np.eye(len(self))), axis=(1, 2))
        agreed = agreed - own * float(are_apart.mean()) * len(self) / (len(self) - 1) ** 2
        # A chi-square with the variance and the skew that flipping each fold's sign would give.
        variance = 2 * xp.sum(apart * apart, axis=(1, 2))
        deviations = ratio(agreed, xp.sqrt(variance))
        if self.is_time:
            deviations = _less_memory(deviations, gram)
        skew = ratio(8 * xp.sum((apart @ apart) * apart, axis=(1, 2)), variance * xp.sqrt(variance))
        freedom = 8 / space.clip(skew, 0.1, 8**0.5) ** 2
        statistic = xp.where(variance > 0, freedom + deviations * xp.sqrt(2 * freedom), 0.0)
        if is_clock is not None:
            share = xp.where(is_clock, 0.0, share)
            statistic = xp.where(is_clock, 0.0, statistic)
        p_values = partial(_stricter, test.p_values, ChiSquare(statistic, freedom), self.least_p_value)
        return Test(xp.minimum(test.excess, test.excess * share), test.deviation, p_values)


def _stricter(plain: Callable[[], Array], flipped: ChiSquare, least: float) -> HostArray:
    return np.asarray(np.maximum(to_host(plain()), np.maximum(chi_square_tail(*flipped), least)))


def _less_memory(deviations: Array, gram: Array) -> Array:
    """The inflation is only an estimate, so the far tail is heavier, much as Student's is than the normal one."""
    space = Space.of(gram)
    deviations = deviations / _time_inflation(gram)
    tempered = _SURE_DEVIATIONS * space.xp.log1p(space.clip(deviations, 0) / _SURE_DEVIATIONS)
    return space.xp.minimum(deviations, tempered)


def _time_inflation(gram: Array) -> Array:
    """The factor by which stretches of time count as fewer, because they resemble their neighbours."""
    space = Space.of(gram)
    xp = space.xp
    n_folds = gram.shape[1]
    centring = np.eye(n_folds) - 1 / n_folds
    neighbours = xp.sum(gram * space.put(centring @ np.eye(n_folds, k=1) @ centring), axis=(1, 2))
    memory = space.clip(ratio(neighbours, xp.sum(gram * space.put(centring), axis=(1, 2))), 0, _MOST_MEMORY)
    return (1 + memory) / (1 - memory)
