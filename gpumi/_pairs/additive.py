"""Confirms a pair against the sum of its columns' effects. Without noise, a table alone takes a sum for more."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace

import numpy as np

from gpumi._arrays import HostArray
from gpumi._counting.targets import host_codes
from gpumi._inputs.options import BINNED
from gpumi._scoring.adjustment import row_weights
from gpumi._scoring.held import bin_numbers, host_values
from gpumi._scoring.job import Job, TermJob
from gpumi._statistics.covariates import MOST_KNOTS, ROWS_PER_KNOT, Fit, joint_codes, quantity_to_fit
from gpumi._statistics.entropy import ratio
from gpumi._statistics.regression import Regression, indicators, logistic_probabilities, spline
from gpumi._statistics.three_tests import chi_square_tail

_MOST_CLASSES = 8  # the largest are compared
_NEAR_EXACT = 0.999  # with more classes, only a fit that is this much better than chance speaks for the rest
_MOST_LEVELS = 64  # with more, the tables have the last word
_LEAST_NOISE = 1e-3  # of a quantity's variance: what a spline may miss of an effect
_LEAST_CLASS_NOISE = 0.01  # of a class's variance: what a logistic fit leaves where it makes no error


def additive_p_value(job: Job, terms: TermJob, pair: HostArray) -> float:
    """Of the cells' sums of what the additive fit leaves, if that can be told; otherwise 0."""
    call = job.call
    weights, squares = row_weights(call)[:2]
    fit = Fit.of_nothing(weights) if job.adjustment is None else job.adjustment.outcome.fit
    is_kept = np.ones(call.n_rows, bool)
    levels, splines = [], []
    for position in pair:
        is_binned = terms.reading.modes[position] == BINNED
        values = host_values(terms.reading.narrowed(np.array([position])).features.blocks[0])
        is_kept &= (values == values) | (call.keywords.missing != "drop")
        levels.append(bin_numbers(call, values, terms.reading.bins) if is_binned else _numbered(values))
        if is_binned and len(finite := values[np.isfinite(values)]):
            filled = np.clip(np.nan_to_num(values.astype(np.float64)), finite.min(), finite.max())
            splines.append(spline(filled, min(max(call.n_effective // ROWS_PER_KNOT**2, 2), MOST_KNOTS), weights))
    if max(each.max() for each in levels) >= _MOST_LEVELS:
        return 0.0
    effects = Regression(weights, np.zeros(call.n_rows, np.int64)).with_columns(*splines, *map(indicators, levels))
    regression = fit.regression.with_columns(effects.design)
    strata = [] if terms.strata is None else [host_codes(call, terms.strata)]
    cells = joint_codes([*strata, *levels], call.n_rows)

    def tested(rows: HostArray, residuals: HostArray, variances: HostArray | float) -> tuple[float, int]:
        """Pearson's statistic over the cells, and its degrees of freedom."""
        sums = np.bincount(cells[rows], weights[rows] * residuals)
        sizes = np.bincount(cells[rows], squares[rows] * variances)
        n_fitted = sum(len(np.unique(each[rows])) - 1 for each in [*strata, *levels]) + 1
        return float(np.sum(ratio(sums**2, sizes))), max(int(np.count_nonzero(sizes)) - n_fitted, 0)

    found = []
    if terms.labels.is_binned:
        y = quantity_to_fit(host_values(job.y.features.blocks[0]).astype(np.float64), weights)[:, 0]
        rows = np.flatnonzero(is_kept & (np.abs(y - 0.5) < 1))  # a value that was clipped is no longer a sum
        left = _on_rows(regression, rows).residuals(y[rows, None])[:, 0]
        noise = np.average(left**2, weights=weights[rows]) + _LEAST_NOISE * np.cov(y, aweights=weights, ddof=0)
        found.append(tested(rows, left, noise))
    else:
        # If the log odds add up, they do so between any two classes.
        classes = host_codes(call, terms.labels)
        sizes = np.bincount(classes, weights * is_kept)
        for both in itertools.combinations(np.argsort(-sizes)[: min(np.count_nonzero(sizes), _MOST_CLASSES)], 2):
            rows = np.flatnonzero(is_kept & np.isin(classes, both))
            is_in_class = (classes[rows] == both[1]).astype(np.float64)
            given = is_in_class[:, None] - _on_rows(fit.regression, rows).residuals(is_in_class[:, None])
            columns = np.c_[effects.design[rows].toarray(), fit.scale_basis[rows], given]
            features = _on_rows(effects, rows).orthonormal(columns) * math.sqrt(weights[rows].sum())
            chance = logistic_probabilities(features, is_in_class, weights[rows])
            noise = _LEAST_CLASS_NOISE * np.cov(is_in_class, aweights=weights[rows], ddof=0)
            found.append(tested(rows, is_in_class - chance, chance * (1 - chance) + noise))
    p_value = float(chi_square_tail(*np.sum(found, axis=0)[:, None])[0])
    return p_value if terms.labels.is_binned or terms.labels.n_classes <= _MOST_CLASSES or p_value > _NEAR_EXACT else 0


def _on_rows(regression: Regression, rows: HostArray) -> Regression:
    design = None if regression.design is None else regression.design[rows]
    return replace(
        regression, weights=regression.weights[rows], strata=_numbered(regression.strata[rows]), design=design
    )


def _numbered(values: HostArray) -> HostArray:
    return np.unique(values, return_inverse=True)[1]
