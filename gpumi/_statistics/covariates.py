"""Turns covariates into the columns of a regression. docs/internals/scoring.md gives the reasons."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpumi._arrays import HostArray
from gpumi._statistics.regression import (
    Regression,
    indicators,
    logistic_probabilities,
    products,
    quantiles,
    spline,
)

MOST_KNOTS = 16
ROWS_PER_KNOT = 10
MOST_FITTED_CLASSES = 32  # more get no columns of their own in the regression
_ROWS_PER_PRODUCT = 20
_MOST_PRODUCTS = 128
_MOST_CATEGORY_COLUMNS = 512  # beyond this, categories are joined to the strata
_FEW_CATEGORY_COLUMNS = 32
_FEW_NUMBERS = 4
_BRIEF_COLUMNS = 128
_TRIAL_KNOTS = 6
_CLEARLY_CATEGORIES = 0.001
_FEWEST_SPARE_ROWS = 5


class Covariate(NamedTuple):
    """One covariate column, on the host, for the rows that count."""

    name: str
    values: Any  # finite float64 if it may be a quantity, and otherwise None
    codes: Any  # from 0 without gaps if it may be categories, and otherwise None
    bins: HostArray | None = None  # each row's, if it were scored as a quantity

    def take(self, rows: HostArray) -> Covariate:
        values, codes, bins = (None if each is None else each[rows] for each in self[1:])
        return Covariate(self.name, values, None if codes is None else np.unique(codes, return_inverse=True)[1], bins)


class RowWeights(NamedTuple):
    """What the rows of a call weigh, on the host."""

    weights: HostArray  # ones, if the call has none
    squares: HostArray  # what each row adds to a variance; `weights` itself, unless they are importances
    n_rows: int  # counting repeats
    n_effective: int  # the total of `weights`

    @property
    def are_importances(self) -> bool:
        return self.squares is not self.weights


class Fit(NamedTuple):
    """The regression on the covariates, which holds them fixed."""

    regression: Regression
    scale_basis: HostArray  # a few orthonormal columns of its span, which columns are measured against
    categories: list[HostArray]  # the codes of each covariate that is held as categories
    is_continuous: bool  # whether any is held as a quantity

    @classmethod
    def of_nothing(cls, weights: HostArray) -> Fit:
        return cls(Regression(weights, np.zeros(len(weights), np.int64)), np.empty((len(weights), 0)), [], False)


def fit_covariates(
    covariates: Sequence[Covariate], outcomes: HostArray, rows: RowWeights, *, are_classes: bool, is_brief: bool = False
) -> Fit:
    """Fit the covariates to `outcomes`: one column for a quantity, or one for each of a few classes.

    A brief fit has fewer columns.
    """
    weights = rows.weights
    n_rows = rows.n_effective
    numbers: list[Covariate] = []
    categories: list[HostArray] = []
    for each in covariates:
        if each.codes is not None and (each.values is None or _acts_as_categories(each, outcomes, rows)):
            categories.append(each.codes)
        else:
            numbers.append(each)
    strata, further = _strata_and_rest(categories, n_rows, len(weights))
    regression = Regression(weights, strata).with_columns(*further)
    sketch = [each.toarray() for each in further] if _width(further) <= _FEW_CATEGORY_COLUMNS else []

    if numbers:
        room = min(n_rows / ROWS_PER_KNOT, _BRIEF_COLUMNS if is_brief else math.inf)
        n_knots = int(np.clip(min(n_rows ** (1 / 3), room / len(numbers)), 2, MOST_KNOTS))
        splines = [spline(each.values, n_knots, weights) for each in numbers]
        interactions = _interactions(numbers, n_knots, weights, n_rows)
        regression = regression.with_columns(*splines, *interactions, *_steps(numbers, room - _width(splines)))
        sketch += [_rank_powers(each, weights, 2 if len(numbers) <= _FEW_NUMBERS else 1) for each in splines]
    scale_basis = regression.orthonormal(np.hstack([np.empty((len(weights), 0)), *sketch]))

    if regression.design is not None and outcomes.shape[1]:
        predictions = outcomes - regression.residuals(outcomes)
        n_knots = min(int(min(n_rows ** (1 / 3), n_rows / ROWS_PER_KNOT / outcomes.shape[1])), MOST_KNOTS)
        further = [spline(each, n_knots, weights) for each in predictions.T] if len(numbers) > 1 and n_knots > 2 else []
        if are_classes:
            lines = regression.orthonormal(np.c_[scale_basis, *(_clipped(each.values, weights) for each in numbers)])
            further.append(_class_probabilities(lines * math.sqrt(n_rows), predictions, outcomes, weights))
        regression = regression.with_columns(*further)
    if rows.n_rows - regression.n_parameters < min(_FEWEST_SPARE_ROWS, rows.n_rows // 2):
        raise NothingLeft(_too_few_rows(covariates, rows.n_rows))
    return Fit(regression, scale_basis, categories, bool(numbers))


class NothingLeft(ValueError):
    """The covariates use up the rows, or determine the target."""


def _too_few_rows(covariates: Sequence[Covariate], n_rows: int) -> str:
    by_cost = sorted(covariates, key=lambda each: -each.codes.max() if each.values is None else 0)
    names = ", ".join(each.name for each in by_cost[:5])
    if len(by_cost) > 5:
        names += f" and {len(by_cost) - 5} more"
    return (
        f"holding {names} fixed uses up the {n_rows} rows, so nothing is left to compare; leave out IDs, join rare "
        "categories, or pass fewer covariates"
    )


def quantity_to_fit(values: HostArray, weights: HostArray) -> HostArray:
    """A target as one column of about unit size, in which an outlier cannot decide the fit."""
    finite = values[np.isfinite(values)]
    return _clipped(np.clip(values, finite.min(), finite.max()) if len(finite) else np.sign(values), weights)[:, None]


def shrunken_residuals(fit: Fit, values: HostArray, rows: RowWeights) -> HostArray:
    """A quantity less its fit. The share of the fit that is noise stays, so an idle covariate changes little."""
    regression = fit.regression
    centred = values - np.average(values, weights=rows.weights)
    left = regression.residuals(centred[:, None])[:, 0]
    fitted = centred - left
    noise = (
        (regression.n_parameters - 1) * (rows.weights @ left**2) / max(rows.n_effective - regression.n_parameters, 1)
    )
    return np.asarray(left + min(noise / (rows.weights @ fitted**2 + 1e-300), 1) * fitted)


def joint_codes(categories: Sequence[HostArray], length: int) -> HostArray:
    """A code for each combination that occurs."""
    codes = np.zeros(length, np.int64)
    for place, each in enumerate(categories):
        codes = np.unique(codes * (each.max() + 1) + each, return_inverse=True)[1] if place else each
    return codes


def _clipped(values: HostArray, weights: HostArray) -> HostArray:
    """The values, scaled to their range from 1% to 99%, and at most half of that beyond it."""
    low, high = quantiles(values, np.array([0.01, 0.99]), weights)
    if low == high:
        low = values.min()
        high = values.max()
    return np.asarray(np.clip((values / 2 - low / 2) / (high / 2 - low / 2 or 1), -0.5, 1.5))


def _acts_as_categories(covariate: Covariate, outcomes: HostArray, rows: RowWeights) -> bool:
    """Whether recurring whole numbers, such as sites, are categories. An F-test compares their means with a spline."""
    from scipy.special import fdtr

    weights = rows.weights
    smooth = Fit.of_nothing(weights).regression.with_columns(spline(covariate.values, _TRIAL_KNOTS, weights))
    exact = Regression(weights, covariate.codes)
    between = exact.n_parameters - smooth.n_parameters
    within = rows.n_rows - exact.n_parameters
    if within < _FEWEST_SPARE_ROWS or not outcomes.shape[1]:
        return within >= rows.n_rows / 2
    left_by_spline = np.sum(weights @ smooth.residuals(outcomes) ** 2)
    left = np.sum(weights @ exact.residuals(outcomes) ** 2)
    statistic = max(left_by_spline - left, 0) / between / (left / within + 1e-300)
    below = fdtr(between * outcomes.shape[1], within * outcomes.shape[1], statistic)
    return bool(min(below, 1 - below) < _CLEARLY_CATEGORIES)


def _strata_and_rest(categories: Sequence[HostArray], n_rows: int, length: int) -> tuple[HostArray, list[Any]]:
    """The strata of the regression, and indicator columns for the categories that the strata leave out.

    The strata are the joint categories if those are few, and otherwise those of the covariates with the most.
    """
    joint = joint_codes(categories, length)
    if joint.max() + 1 < math.sqrt(n_rows):
        return joint, []
    ordered = sorted(categories, key=lambda codes: -codes.max())
    n_joined = 1
    while sum(each.max() for each in ordered[n_joined:]) > _MOST_CATEGORY_COLUMNS:
        n_joined += 1
    return joint_codes(ordered[:n_joined], length), [indicators(each) for each in ordered[n_joined:]]


def _interactions(numbers: Sequence[Covariate], n_knots: int, weights: HostArray, n_rows: int) -> list[Any]:
    """Products of coarser splines, if there is room for those of all pairs."""
    room = min(n_rows / _ROWS_PER_PRODUCT, _MOST_PRODUCTS) / max(math.comb(len(numbers), 2), 1)
    n_knots = min(n_knots // 2, int(math.sqrt(room)))
    if n_knots < 2:
        return []
    splines = [spline(each.values, n_knots, weights) for each in numbers]
    return [products(*pair) for pair in itertools.combinations(splines, 2)]


def _steps(numbers: Sequence[Covariate], room: float) -> list[Any]:
    """The bins of a few covariates, if there is room. A copy of one would otherwise explain any jump of the target."""
    steps = [indicators(each.bins) for each in numbers if each.bins is not None]
    return steps if _width(steps) <= room and len(numbers) <= _FEW_NUMBERS else []


def _rank_powers(hats: Any, weights: HostArray, count: int) -> HostArray:
    """The columns in a spline's span that come close to the rank of its values, and to the square of that rank."""
    shares = weights @ hats / weights.sum()
    ranks = np.cumsum(shares) - shares / 2
    return np.asarray(hats @ ranks[:, None] ** np.arange(1, count + 1))


def _class_probabilities(
    lines: HostArray, predictions: HostArray, outcomes: HostArray, weights: HostArray
) -> HostArray:
    """A logistic fit for each class. Splines alone let proxies through where a class is predicted well."""
    columns = []
    for prediction, is_in_class in zip(predictions.T, outcomes.T, strict=True):
        centred = prediction - np.average(prediction, weights=weights)
        spread = math.sqrt(np.average(centred**2, weights=weights)) + 1e-12
        columns.append(logistic_probabilities(np.c_[lines, centred / spread], is_in_class, weights))
    return np.stack(columns, axis=1)


def _width(parts: Sequence[Any]) -> int:
    return sum(each.shape[1] for each in parts)
