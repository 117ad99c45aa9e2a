"""The trend and curve tests of a table. docs/internals/scoring.md derives them.

A column's two *curves* are a line and a parabola in the ranks of its levels. A binned target has the same two, and
classes have an indicator each. For a curve a of the column and a curve b of the target, the sum of ab over the rows,
squared and divided by its variance, follows chi-square.
"""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

from gpumi._arrays import Array, Space
from gpumi._statistics.entropy import ratio
from gpumi._statistics.margins import is_lone
from gpumi._statistics.sums import Sums

MOST_CURVE_CLASSES = 1024  # against more classes, or with more levels, a column takes the table test alone
MOST_CURVE_LEVELS = 1 << 16

# Which curves some columns have: those of their ranks, an indicator for each label, or none.
Order: TypeAlias = Literal["ordered", "labels"] | None


class ChiSquare(NamedTuple):
    """One test of some columns, in float64. A column that does not take the test has no degrees of freedom."""

    statistic: Array
    freedom: Array


class CurveTests(NamedTuple):
    """The two tests of some columns that follow an order, and the direction of the trend."""

    trend: ChiSquare  # does the target move with the column's rank?
    curve: ChiSquare  # does it, or its spread, move with the rank or with its square?
    correlation: Array  # of the ranks; NaN where either side has no order

    @classmethod
    def of_arrays(cls, arrays: Array) -> CurveTests:
        return cls(ChiSquare(arrays[0], arrays[1]), ChiSquare(arrays[2], arrays[3]), arrays[4])

    def arrays(self) -> list[Array]:
        return [*self.trend, *self.curve, self.correlation]


def rank_curves(counts: Array) -> Array:
    """The line and the parabola, (..., 2, levels), for the (..., levels) counts of levels in ascending order.

    Over the rows, each has a mean of 0 and a mean square of 1, and the two are uncorrelated. The line takes two levels
    and the parabola three; with fewer, they are 0.
    """
    space = Space.of(counts)
    xp = space.xp
    counts = space.cast(counts, "float64")
    shares = ratio(counts, xp.sum(counts, axis=-1, keepdims=True))
    n_levels = count_used(counts)[..., None]

    def mean(values: Array) -> Array:
        return xp.sum(shares * values, axis=-1, keepdims=True)

    def standardized(values: Array, fewest_levels: int) -> Array:
        values = xp.where((n_levels >= fewest_levels) & (counts > 0), values - mean(values), 0.0)
        return ratio(values, xp.sqrt(mean(values * values)))

    line = standardized(xp.cumulative_sum(shares, axis=-1) - shares / 2, 2)
    square = line * line
    return xp.stack([line, standardized(square - line * mean(square * line), 3)], axis=-2)


def count_used(counts: Array) -> Array:
    """How many counts on the last axis are above 0, as float64."""
    space = Space.of(counts)
    return space.xp.sum(space.cast(counts > 0, "float64"), axis=-1)


def squared_score(products: Array, usual_variance: Array, observed_variance: Array) -> Array:
    """The sum of a x b over the rows, squared, over the larger of two estimates of its variance.

    The usual one multiplies the variances of a and b. The observed one is the sum of (a x b) squared, and keeps a few
    rows in which both are extreme, as in a sparse column beside a rare class, from passing for many.
    """
    return ratio(products * products, Space.of(products).xp.maximum(usual_variance, observed_variance))


def ordered_tests(tables: Array, *, is_binned: bool) -> CurveTests:
    """The tests of (..., levels, classes) tables whose levels have an order. They leave out the missing level."""
    space = Space.of(tables)
    xp = space.xp
    tables = space.cast(tables, "float64")
    levels = xp.sum(tables, axis=-1)
    classes = xp.sum(tables, axis=-2)
    n_rows = xp.sum(classes, axis=-1)[..., None, None]
    curves = rank_curves(levels)
    sums = curves @ tables
    squares = (curves * curves) @ tables
    n_curves = space.clip(count_used(levels) - 1, 0, 2)
    n_contrasts = space.clip(count_used(classes) - 1, 0)

    if is_binned:
        target_curves = xp.matrix_transpose(rank_curves(classes))
        products = sums @ target_curves
        scores = squared_score(products, n_rows, squares @ (target_curves * target_curves))
        curve_freedom = n_curves * space.clip(n_contrasts, high=2)
        trend = ChiSquare(scores[..., 0, 0], space.clip(curve_freedom, high=1))
        correlation = ratio(products, n_rows)[..., 0, 0]
        return CurveTests(trend, ChiSquare(xp.sum(scores, axis=(-2, -1)), curve_freedom), correlation)

    # A class's curve is 1 - share in its rows, and -share in the others.
    shares = ratio(classes[..., None, :], n_rows)
    usual = n_rows * shares * (1 - shares)
    observed = (1 - 2 * shares) * squares + shares * shares * n_rows
    scores = xp.sum((1 - shares) * squared_score(sums, usual, observed), axis=-1)
    n_contrasts = xp.where(n_curves == 2, n_contrasts, 0.0)  # the trend of two levels is their table
    correlation = ratio(sums, xp.sqrt(usual * n_rows))[..., 0, -1]
    return CurveTests(
        ChiSquare(scores[..., 0], n_contrasts),
        ChiSquare(xp.sum(scores, axis=-1), 2 * n_contrasts),
        correlation if tables.shape[-1] == 2 else xp.full_like(correlation, xp.nan),
    )


def level_test(sums: Array, squares: Array, sizes: Array, shares: Array) -> ChiSquare:
    """Whether the mean of some curves of the target differs between levels, which need no order.

    `sums` and `squares` are (columns, levels, curves) sums of the curves, and `sizes` is what the squares add up to on
    average. `shares` says how much of a degree of freedom each curve holds.
    """
    space = Space.of(sums)
    xp = space.xp
    sizes = sizes[:, :, None]
    n_levels = count_used(sizes[:, :, 0])
    # Without each row's product with itself, only what different rows of a level agree on is left.
    agreed = shares * (sums * sums - squares * ratio(n_levels - 1, n_levels)[:, None, None])
    # The larger variance tames a few extreme rows. But in thin levels of a skewed curve it would shrink most of what is
    # negative, and so lift the sum. The usual variance leaves its mean at 0.
    tamed = xp.sum(ratio(agreed, xp.maximum(sizes, squares)), axis=(1, 2))
    unbiased = xp.sum(ratio(agreed, sizes), axis=(1, 2))
    freedom = space.clip(n_levels - 1, 0) * xp.sum(shares)
    return ChiSquare(xp.minimum(tamed, unbiased) + freedom, freedom)


def label_tests(sums: Array, squares: Array, sizes: Array) -> CurveTests:
    """The tests of labels against a binned target: `level_test` of its line, and then of both its curves."""
    space = Space.of(sums)
    shares = space.full((2,), 1, "float64")
    trend = level_test(sums[:, :, :1], squares[:, :, :1], sizes, shares[:1])
    no_order = space.xp.full_like(trend.freedom, space.xp.nan)
    return CurveTests(trend, level_test(sums, squares, sizes, shares), no_order)


def label_tests_of_sums(sums: Sums) -> CurveTests:
    """`label_tests` of counted tables, in which the missing level is a label like any other."""
    xp = sums.space.xp
    tables = sums.space.cast(in_effective_rows(sums), "float64")
    tables = with_lone_levels_pooled(tables, is_lone(sums.level_counts, sums.squares))
    curves = xp.matrix_transpose(rank_curves(xp.sum(tables, axis=1)))
    return label_tests(tables @ curves, tables @ (curves * curves), xp.sum(tables, axis=2))


def with_lone_levels_pooled(totals: Array, is_lone: Array) -> Array:
    """The (columns, levels, any) totals, with the levels of one row joined into one new, last level."""
    space = Space.of(totals)
    lone = space.xp.where(is_lone[:, :, None], totals, space.xp.zeros_like(totals))
    return space.xp.concat([totals - lone, space.xp.sum(lone, axis=1, keepdims=True, dtype=lone.dtype)], axis=1)


def in_effective_rows(sums: Sums) -> Array:
    """The tables, scaled to hold about as many rows as their evidence is worth if the rows have importances.

    Scaling a level or a class keeps a table independent. Each is divided by what a row of it weighs in effect, which is
    its squared weight over its weight.
    """
    target = sums.target
    if sums.squares is None or target.squares is None:
        return sums.tables
    by_level = ratio(sums.level_counts, sums.squares)
    return sums.tables * by_level[:, :, None] * sums.space.put(ratio(target.counts, target.squares))
