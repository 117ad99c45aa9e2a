"""One score and one p-value from the three tests of a table: trend, curve and table."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from gpumi._arrays import Array, HostArray, Space, to_host
from gpumi._statistics.curves import ChiSquare, CurveTests
from gpumi._statistics.entropy import ratio, snap
from gpumi._statistics.sums import Sums

SHARES = 0.8, 0.1, 0.1  # of the significance level: the trend's, the curve's and the table's
CAUTION = 3  # a test loses so many times the amount by which its null standard deviation exceeds the trend's
_LEAST_TABLE_VARIANCE = 0.5  # of G: that of one degree of freedom


class Test(NamedTuple):
    """What one test says of some columns. G is n x MI, and half a chi-square statistic stands for it."""

    excess: Array  # G less its mean under shuffles
    deviation: Array  # of G under shuffles; 0 for a column that does not take the test
    p_values: Callable[[], Array]  # worked out when they are wanted

    @classmethod
    def of_chi_square(cls, test: ChiSquare) -> Test:
        xp = Space.of(test.freedom).xp
        return cls((test.statistic - test.freedom) / 2, xp.sqrt(test.freedom / 2), partial(chi_square_tail, *test))

    @classmethod
    def of_table(cls, statistic: Array, mean: Array, p_values: Callable[[], Array]) -> Test:
        """The table test, which takes the variance of G to be its mean: near enough for a score."""
        space = Space.of(mean)
        return cls(statistic - mean, space.xp.sqrt(space.clip(mean, _LEAST_TABLE_VARIANCE)), p_values)


class Scores(NamedTuple):
    """The results of some columns, in nats and in the engine's space."""

    mutual_info: Array
    excess: Array  # the score before it is clipped at 0
    levels: Array
    trend: Array | None  # None if none of the columns has an order to go by
    table_excess: Array | None  # what the table test alone would score
    ungrouped_excess: Array | None  # the score if the rows were independent; None where they are
    p_values: Callable[[], Array]

    @classmethod
    def of(cls, tests: Sequence[Test], curves: CurveTests | None, mutual_info: Array, sums: Sums) -> Scores:
        excess = combined_excess(tests, mutual_info, sums.total)
        table_excess = excess if curves is None else ratio(tests[-1].excess, sums.total)
        trend = None if curves is None else curves.correlation
        return cls(mutual_info, excess, sums.n_levels, trend, table_excess, None, combined_p_values(tests))


def all_three(curves: CurveTests | None, table: Test) -> list[Test]:
    """The tests in the order of `SHARES`; or the table's alone, where there are no curves."""
    return [table] if curves is None else [Test.of_chi_square(curves.trend), Test.of_chi_square(curves.curve), table]


def combined_excess(tests: Sequence[Test], mutual_info: Array, n_rows: Array) -> Array:
    """The score in nats. Of three tests the one with the most to show wins, once each has paid for its own noise."""
    xp = Space.of(mutual_info).xp
    trend, *others = tests
    best = trend.excess
    for test in others:
        best = xp.maximum(best, test.excess - CAUTION * (xp.maximum(test.deviation, trend.deviation) - trend.deviation))
    if others:
        best = xp.where(trend.deviation > 0, xp.minimum(best, mutual_info * n_rows), others[-1].excess)
    return snap(ratio(best, n_rows))


def already(p_values: Array) -> Callable[[], Array]:
    """P-values that are known, in the form of those that are worked out on demand."""
    return partial(_same, p_values)


def _same(values: Array) -> Array:
    return values


def combined_p_values(tests: Sequence[Test]) -> Callable[[], Array]:
    """One p-value for each column, which is significant if any test is at that test's share of the level."""
    if len(tests) == 1:
        return tests[0].p_values
    return partial(_combined_p_values, tests[0].deviation > 0, *(test.p_values for test in tests))


def _combined_p_values(has_curves: Array, *tests: Callable[[], Array]) -> HostArray:
    p_values = [to_host(test()) for test in tests]
    with np.errstate(divide="ignore"):
        passed = np.max([np.log1p(-p) / share for p, share in zip(p_values, SHARES, strict=True)], axis=0)
    return np.where(to_host(has_curves), -np.expm1(passed), p_values[-1])


def chi_square_tail(statistic: Array, freedom: Array) -> HostArray:
    from scipy.special import chdtrc

    statistic = np.maximum(to_host(statistic), 0)
    freedom = to_host(freedom)
    return np.where(freedom > 0, chdtrc(np.maximum(freedom, 1e-3), statistic), 1.0)
