"""The three tests beside covariates, from the sums of an `Outcome`'s row values over each level of a column.

Sums by stratum have the shape (columns, strata, levels, curves, any). docs/internals/scoring.md derives the formulas.
"""

from __future__ import annotations

from typing import NamedTuple

from gpumi._arrays import Array, Space
from gpumi._statistics.curves import (
    ChiSquare,
    CurveTests,
    level_test,
    rank_curves,
    squared_score,
    with_lone_levels_pooled,
)
from gpumi._statistics.entropy import n_log_n, ratio, snap
from gpumi._statistics.margins import is_lone
from gpumi._statistics.outcome import Outcome
from gpumi._statistics.three_tests import Test

_EXPLAINED = 1e-9  # a share of a curve's variance that is only rounding
_LEAST_EXPECTED = 0.01  # of the count that no covariates would expect; a linear fit can expect less than nothing
_CLEAR = 3  # null standard deviations
_HARMFUL_BIAS = 0.5  # null standard deviations


class Residuals(NamedTuple):
    """Columns' curves, less what the covariates explain. In a row they are `by_level` - `coefficients` x basis."""

    by_level: Array  # (columns, 2, strata, levels): less the stratum's mean; 0 for the missing level
    coefficients: Array  # (columns, 2, basis without its constant)
    sizes: Array  # (columns, 2): the weighted sums of squares; 0 where nothing is left
    total: Array  # (columns,): the weight of the rows that have a value

    @classmethod
    def of(cls, basis_sums: Array, *, has_missing: bool) -> Residuals:
        """The residuals, from the sums by stratum of `Outcome.basis_values`. The last level may be the missing one."""
        space = Space.of(basis_sums)
        xp = space.xp
        n_columns, _, n_levels = basis_sums.shape[:3]
        is_present = space.cast(space.arange(0, n_levels) < n_levels - has_missing, "float64")
        weights = basis_sums[:, :, :, 0, 0] * is_present
        stratum_weights = xp.sum(weights, axis=2)[:, None, :]
        curves = rank_curves(xp.sum(weights, axis=1))
        means = ratio(curves @ xp.matrix_transpose(weights), stratum_weights)
        by_level = (curves[:, :, None, :] - means[:, :, :, None]) * is_present
        flat = xp.reshape(by_level, (n_columns, 2, -1))
        coefficients = flat @ xp.reshape(basis_sums[:, :, :, 0, 1:], (n_columns, flat.shape[2], -1))

        weighted = flat * xp.reshape(weights, (n_columns, 1, -1))
        gram = weighted @ xp.matrix_transpose(flat) - coefficients @ xp.matrix_transpose(coefficients)
        total = xp.sum(stratum_weights, axis=(1, 2))
        least = _EXPLAINED * total
        line_size = xp.where(gram[:, 0, 0] > least, gram[:, 0, 0], 0.0)
        overlap = ratio(gram[:, 0, 1], line_size)
        parabola_size = gram[:, 1, 1] - overlap * gram[:, 0, 1]
        sizes = xp.stack([line_size, xp.where(parabola_size > least, parabola_size, 0.0)], axis=1)

        # The parabola is made uncorrelated with the line again, and a curve that is all explained is made 0.
        ones = xp.ones_like(overlap)
        mixing = xp.reshape(xp.stack([ones, 0 * ones, -overlap, ones], axis=1), (n_columns, 2, 2))
        mixing = mixing * space.cast(sizes > 0, "float64")[:, :, None]
        return cls(xp.reshape(mixing @ flat, by_level.shape), mixing @ coefficients, sizes, total)

    def sums_with(self, sums: Array, power: int = 1) -> Array:
        """The sums over rows of `by_level`, or of its square, times row values: (columns, 2, curves, any)."""
        xp = Space.of(sums).xp
        flat = xp.reshape(self.by_level, (sums.shape[0], 2, -1))
        found = (flat if power == 1 else flat * flat) @ xp.reshape(sums, (sums.shape[0], flat.shape[2], -1))
        return xp.reshape(found, (sums.shape[0], 2, *sums.shape[3:]))

    def variances(self, sums: Array, grams: Array) -> Array:
        """The sums over rows of u x the squared residuals, from those of u x basis: (columns, 2, curves)."""
        xp = Space.of(sums).xp
        found = self.sums_with(sums[:, :, :, :, :1], 2)[:, :, :, 0]
        if not self.coefficients.shape[2]:
            return found
        coefficients = self.coefficients[:, :, None, :]
        fitted = xp.tensordot(self.coefficients, grams, axes=((2,), (1,)))
        return found + xp.sum(coefficients * (fitted - 2 * self.sums_with(sums)[:, :, :, 1:]), axis=3)


def adjusted_curve_tests(outcome: Outcome, residuals: Residuals, basis_sums: Array, curve_sums: Array) -> CurveTests:
    """The tests of ordered columns, from the sums by stratum of `Outcome.basis_values` and `Outcome.curve_values`."""
    space = outcome.space
    xp = space.xp
    n_weights = basis_sums.shape[3]
    # The target's residuals are uncorrelated with the basis, so its part of the column's adds nothing here.
    products = residuals.sums_with(curve_sums[:, :, :, :, :1])[:, :, :, 0]
    usual = residuals.variances(basis_sums[:, :, :, -1:, :], outcome.basis_grams[n_weights - 1 : n_weights, ...])
    observed = residuals.variances(curve_sums[:, :, :, :, 1:], outcome.basis_grams[n_weights:, ...])
    shares = outcome.curves.shares
    scores = squared_score(products, usual, observed) * space.put(shares)

    n_trends = 1 if outcome.is_binned else len(shares)
    has_curve = space.cast(residuals.sizes > 0, "float64")
    trend = ChiSquare(xp.sum(scores[:, 0, :n_trends], axis=1), has_curve[:, 0] * float(shares[:n_trends].sum()))
    curve = ChiSquare(xp.sum(scores, axis=(1, 2)), xp.sum(has_curve, axis=1) * float(shares.sum()))
    scale = xp.sqrt(residuals.sizes[:, 0] * residuals.total * outcome.mean_square)
    correlation = space.clip(ratio(products[:, 0, 0], scale), -1, 1)
    return CurveTests(trend, curve, correlation if n_trends == 1 else xp.full_like(scale, xp.nan))


class LevelSums(NamedTuple):
    """What tests of levels without an order need. Levels of one row are pooled, and a dropped level is left out."""

    weights: Array  # (columns, levels)
    sizes: Array  # the total squared weights
    is_lone: Array  # of the levels before pooling

    @classmethod
    def of(cls, basis_sums: Array, n_levels: int) -> LevelSums:
        totals = Space.of(basis_sums).xp.sum(basis_sums[:, :, :n_levels, :, 0], axis=1)
        lone = is_lone(totals[:, :, 0], totals[:, :, 1] if totals.shape[2] > 1 else None)
        pooled = with_lone_levels_pooled(totals, lone)
        return cls(pooled[:, :, 0], pooled[:, :, -1], lone)

    def pooled(self, totals: Array) -> Array:
        """The (columns, levels, any) totals, with the levels of one row pooled."""
        return with_lone_levels_pooled(totals[:, : self.is_lone.shape[1], :], self.is_lone)

    def centred(self, totals: Array) -> Array:
        """The pooled totals, less each level's share of their sum, which dropped rows may have moved from 0."""
        xp = Space.of(totals).xp
        totals = self.pooled(totals)
        shares = ratio(self.weights, xp.sum(self.weights, axis=1, keepdims=True))
        return totals - shares[:, :, None] * xp.sum(totals, axis=1, keepdims=True)

    def of_curves(self, sums: Array) -> tuple[Array, Array, Array]:
        """The first arguments of `level_test`, from sums by stratum of w x b and of u."""
        totals = Space.of(sums).xp.sum(sums[:, :, :, :, :2], axis=1)
        return self.centred(totals[:, :, :, 0]), self.pooled(totals[:, :, :, 1]), self.sizes


def regression_table_test(
    outcome: Outcome, levels: LevelSums, class_sums: Array, tables: Array, plain_mean: Array
) -> tuple[Test, Array]:
    """The test of (columns, levels, classes) tables against the counts that the fit expects, and their G.

    `plain_mean` is the mean of G under shuffles, with no covariates.
    """
    space = outcome.space
    xp = space.xp
    sums, squares, sizes = levels.of_curves(class_sums)
    test = Test.of_chi_square(level_test(sums, squares, sizes, space.put(outcome.class_curves.shares)))

    observed = levels.pooled(space.cast(tables, "float64"))
    shares = ratio(xp.sum(observed, axis=1, keepdims=True), xp.sum(observed, axis=(1, 2), keepdims=True))
    least = _LEAST_EXPECTED * levels.weights[:, :, None] * shares
    expected = xp.maximum(observed - sums @ space.put(outcome.to_class_residuals), least)
    expected = expected * ratio(levels.weights, xp.sum(expected, axis=2))[:, :, None]
    log_expected = xp.log(xp.where(expected > 0, expected, 1.0))
    statistic = space.clip(snap(xp.sum(n_log_n(observed) - observed * log_expected, axis=(1, 2))), 0)

    # G follows a strong effect best, but a linear fit's errors in rare cells would lift it where there is none.
    excess = statistic - plain_mean * outcome.share_left
    excess = xp.where(test.excess > _CLEAR * test.deviation, excess, xp.minimum(excess, test.excess))
    return test._replace(excess=excess), statistic


def gaps_mislead(residuals: Residuals | None, basis_sums: Array, curve_sums: Array) -> Array:
    """Which columns need a fit on their own rows: their gaps follow the target, and their values the covariates."""
    space = Space.of(basis_sums)
    xp = space.xp
    gaps = xp.sum(basis_sums[:, :, -1, -1, 0], axis=1)
    shift = ratio(xp.max(xp.abs(xp.sum(curve_sums[:, :, -1, :, 0], axis=1)), axis=1), xp.sqrt(gaps))
    if residuals is None:
        return shift > _CLEAR
    left = residuals.sizes[:, 0]
    bias = shift * xp.sqrt(ratio(gaps * space.clip(residuals.total - left, 0), residuals.total * left))
    return (shift > _CLEAR) & (bias > _HARMFUL_BIAS)
