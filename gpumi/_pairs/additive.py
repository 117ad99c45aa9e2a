"""Confirms a pair against the sum of its columns' effects. Without noise, a table alone takes a sum for more."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace

import numpy as np

from gpumi._arrays import HostArray
from gpumi._counting.make_targets import host_codes
from gpumi._inputs.options import BINNED
from gpumi._scoring.adjustment import row_weights
from gpumi._scoring.held import bin_numbers, host_values
from gpumi._scoring.job import Job, TermJob
from gpumi._statistics.covariates import MOST_KNOTS, ROWS_PER_KNOT, Fit, joint_codes, quantity_to_fit
from gpumi._statistics.entropy import ROUNDING, ratio
from gpumi._statistics.regression import Regression, indicators, logistic_probabilities, products, spline
from gpumi._statistics.three_tests import chi_square_tail

_MOST_CLASSES = 8  # the largest are compared
_NEAR_EXACT = 0.999  # with more classes, only a fit that is this much better than chance speaks for the rest
_MOST_LEVELS = 64  # with more, the tables have the last word
_SLOPE_KNOTS = 3
_ROWS_PER_PRODUCT = 10
_LEAST_NOISE = 1e-3  # of a quantity's variance: what a spline may miss of an effect
_LEAST_CLASS_NOISE = 0.01  # of a class's variance: what a logistic fit leaves where it makes no error


def additive_p_value(job: Job, terms: TermJob, pair: HostArray) -> float:
    """The p-value of what the additive fit leaves in the pair's cells, if that can be told; otherwise 0."""
    from scipy.sparse import csr_array

    call = job.call
    weights, squares = row_weights(call)[:2]
    fit = Fit.of_nothing(weights) if job.adjustment is None else job.adjustment.outcome.fit
    is_kept = np.ones(call.n_rows, bool)
    levels = []
    splines = []
    slopes = []  # few columns for each effect, which may change with the covariates
    for position in pair:
        is_binned = terms.reading.modes[position] == BINNED
        values = host_values(terms.reading.narrowed(np.array([position])).features.blocks[0])
        is_kept &= (values == values) | (call.keywords.missing != "drop")
        levels.append(bin_numbers(call, values, terms.reading.bins) if is_binned else _numbered(values))
        if is_binned and len(finite := values[np.isfinite(values)]):
            filled = np.clip(np.nan_to_num(values.astype(np.float64)), finite.min(), finite.max())
            splines.append(spline(filled, min(max(call.n_effective // ROWS_PER_KNOT**2, 2), MOST_KNOTS), weights))
            slopes.append(spline(filled, _SLOPE_KNOTS, weights))
        else:
            slopes.append(indicators(levels[-1]))
    if max(each.max() for each in levels) >= _MOST_LEVELS:
        return 0.0
    effects = Regression(weights, np.zeros(call.n_rows, np.int64)).with_columns(*splines, *map(indicators, levels))
    if fit.is_continuous:
        numbers = [quantity_to_fit(each.values, weights) for each in job.covariates if each.values is not None]
        covariates = csr_array(np.hstack([*numbers, fit.scale_basis]))
        if _ROWS_PER_PRODUCT * covariates.shape[1] * sum(each.shape[1] for each in slopes) <= call.n_effective:
            effects = effects.with_columns(*(products(each, covariates) for each in slopes))
    regression = fit.regression.with_columns(effects.design)
    strata = [] if terms.strata is None else [host_codes(call, terms.strata)]
    cells = joint_codes([*strata, *levels], call.n_rows)

    def tested(rows: HostArray, residuals: HostArray, variances: HostArray | float) -> HostArray:
        """Pearson's statistic over the cells, and its degrees of freedom."""
        sums = np.bincount(cells[rows], weights[rows] * residuals)
        sizes = np.bincount(cells[rows], squares[rows] * variances)
        n_fitted = sum(len(np.unique(each[rows])) - 1 for each in [*strata, *levels]) + 1
        return np.array([np.sum(ratio(sums**2, sizes)), max(np.count_nonzero(sizes) - n_fitted, 0)])

    if terms.labels.is_binned:
        y = host_values(job.y.features.blocks[0]).astype(np.float64)
        is_usual = np.abs(quantity_to_fit(y, weights)[:, 0] - 0.5) < 1
        is_finite = is_kept & np.isfinite(y)
        p_values = []
        # Outliers can drown an interaction, or be one.
        for rows in filter(len, map(np.flatnonzero, (is_finite & is_usual, is_finite))):
            values = y[rows] / (np.abs(y[rows]).max() or 1)
            left = _on_rows(regression, rows).residuals(values[:, None])[:, 0]
            spread = np.cov(values, aweights=weights[rows], ddof=0)
            noise = np.average(left**2, weights=weights[rows]) + _LEAST_NOISE * spread + ROUNDING**2
            p_values.append(chi_square_tail(*tested(rows, left, noise)))
        return float(min(p_values, default=0))

    # If the log odds add up, they do so between any two classes.
    classes = host_codes(call, terms.labels)
    sizes = np.bincount(classes, weights * is_kept)
    total = np.zeros(2)
    for both in itertools.combinations(np.argsort(-sizes)[: min(np.count_nonzero(sizes), _MOST_CLASSES)], 2):
        rows = np.flatnonzero(is_kept & np.isin(classes, both))
        is_in_class = (classes[rows] == both[1]).astype(np.float64)
        given = is_in_class[:, None] - _on_rows(fit.regression, rows).residuals(is_in_class[:, None])
        columns = np.c_[effects.design[rows].toarray(), fit.scale_basis[rows], given]
        features = _on_rows(effects, rows).orthonormal(columns) * math.sqrt(weights[rows].sum())
        chance = logistic_probabilities(features, is_in_class, weights[rows])
        noise = _LEAST_CLASS_NOISE * np.cov(is_in_class, aweights=weights[rows], ddof=0)
        total += tested(rows, is_in_class - chance, chance * (1 - chance) + noise)
    p_value = float(chi_square_tail(*total))
    return p_value if len(sizes) <= _MOST_CLASSES or p_value > _NEAR_EXACT else 0.0


def _on_rows(regression: Regression, rows: HostArray) -> Regression:
    design = None if regression.design is None else regression.design[rows]
    return replace(
        regression, weights=regression.weights[rows], strata=_numbered(regression.strata[rows]), design=design
    )


def _numbered(values: HostArray) -> HostArray:
    return np.unique(values, return_inverse=True)[1]
