"""Fits a job's covariates to its target, once, and readies what every column is then counted against."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpumi._arrays import HostArray
from gpumi._columns.quantiles import BinRule
from gpumi._columns.reading import Reading
from gpumi._counting.call import Call
from gpumi._counting.make_targets import host_codes, target_of_codes
from gpumi._counting.strata import most_thick_strata
from gpumi._lazy import lazy
from gpumi._scoring.held import Grouping, bin_numbers, host_values
from gpumi._statistics.covariates import (
    MOST_FITTED_CLASSES,
    Covariate,
    Fit,
    NothingLeft,
    RowWeights,
    fit_covariates,
    joint_codes,
    quantity_to_fit,
    shrunken_residuals,
)
from gpumi._statistics.fold_sums import FoldValues
from gpumi._statistics.folds import Folds
from gpumi._statistics.margins import is_lone
from gpumi._statistics.outcome import Outcome
from gpumi._statistics.target import Target

MOST_TERM_STRATA = 16
_MOST_LONE_SHARE = 0.5  # of the rows: with more alone in their strata, a regression makes better use of them
_RESIDUAL_DIGITS = 9  # so that rounding errors part no equal residuals
_DETERMINED = "given holds the target, or columns that determine it, which leaves nothing to explain; leave them out"


@dataclass(frozen=True)
class Adjustment:
    """What covariates and groups make of a target."""

    call: Call
    covariates: Sequence[Covariate]
    outcome: Outcome
    labels: Target  # the classes, or the bins of `residual`
    residual: HostArray | None  # what the covariates leave of a quantity
    strata: HostArray | None  # each row's joint category, if the table test is exact within those
    folds: Sequence[FoldValues]

    @classmethod
    def fit(
        cls,
        call: Call,
        y: Reading,
        labels: Target,
        covariates: Sequence[Covariate],
        groupings: Sequence[Grouping],
        *,
        are_picks: bool = False,
    ) -> Adjustment:
        """Fit the covariates. Picks are refitted at every step, so they get a smaller fit and no thin strata."""
        rows = row_weights(call)
        classes = host_codes(call, labels)
        fit = Fit.of_nothing(rows.weights)
        residual = strata = None
        if covariates:
            outcomes = _quantity(y, covariates, rows) if labels.is_binned else _indicators(classes)
            fit = fit_covariates(covariates, outcomes, rows, are_classes=not labels.is_binned, is_brief=are_picks)
            if not (fit.is_continuous or (are_picks and fit.regression.design is not None)):
                strata = _exact_strata(fit, rows, labels.n_classes)
            if labels.is_binned:
                residual = shrunken_residuals(fit, outcomes[:, 0], rows).round(_RESIDUAL_DIGITS)
                if not residual.any():
                    raise NothingLeft(_DETERMINED)
                classes = bin_numbers(call, residual, within_strata(y.bins, strata).for_scoring())
                labels = target_of_codes(call, classes, is_binned=True)
        outcome = Outcome(fit, rows, classes, labels.is_binned, call.engine.space)
        if not outcome.class_curves.shares.any():
            raise NothingLeft(_DETERMINED)
        folds = [FoldValues(Folds.of(each.codes, rows.weights, is_time=each.is_time), outcome) for each in groupings]
        return cls(call, covariates, outcome, labels, residual, strata, folds)

    @property
    def is_by_regression(self) -> bool:
        """Whether tables are tested against the counts that the fit expects."""
        return bool(self.covariates) and self.strata is None

    @lazy
    def target(self) -> Target:
        """What columns are counted against: the labels, within the strata if the table test is exact."""
        if self.strata is None:
            return self.labels
        pairs, codes = np.unique(self.strata * self.labels.n_classes + self.outcome.classes, return_inverse=True)
        target = target_of_codes(self.call, codes, is_binned=self.labels.is_binned)
        strata = target_of_codes(self.call, self.strata)
        return replace(target, strata=strata, stratum_of=pairs // self.labels.n_classes)

    @property
    def entropy(self) -> float:
        """The most that a column could score."""
        return self.outcome.entropy if self.is_by_regression else self.target.host_entropy

    @lazy
    def row_of_each_class(self) -> HostArray | None:
        """A row of each class of `target`, if all its rows have the same values, so that tables give their sums."""
        is_plain = self.call.weights is None and self.outcome.fit.regression.design is None and not self.folds
        if self.strata is None or not is_plain:
            return None
        return np.unique(host_codes(self.call, self.target), return_index=True)[1]

    @lazy
    def term_strata(self) -> HostArray | None:
        """What selection's terms and pairs hold fixed. A quantity's residual needs no more than its categories."""
        if not self.is_by_regression or self.labels.is_binned:
            return self.strata
        count = min(most_thick_strata(self.call.n_effective, self.labels.n_classes), MOST_TERM_STRATA)
        first = self.covariates[0].values
        values = first if first is not None and len(self.covariates) == 1 else self.outcome.leading_prediction()
        return bin_numbers(self.call, values.round(_RESIDUAL_DIGITS) if values is not first else values, BinRule(count))


def within_strata(bins: BinRule, strata: HostArray | None) -> BinRule:
    return bins if strata is None else bins.within(int(strata.max()) + 1)


def row_weights(call: Call) -> RowWeights:
    weights = np.ones(call.n_rows) if call.host_weights is None else call.host_weights
    squares = weights if call.weights is None or call.are_counts else weights**2
    return RowWeights(weights, squares, call.n_observations, call.n_effective)


def _quantity(y: Reading, covariates: Sequence[Covariate], rows: RowWeights) -> HostArray:
    values = host_values(y.features.blocks[0]).astype(np.float64)
    if any(each.values is not None and _has_same_order(each.values, values) for each in covariates):
        raise NothingLeft(_DETERMINED)
    return quantity_to_fit(values, rows.weights)


def _has_same_order(covariate: HostArray, target: HostArray) -> bool:
    """Whether one only rescales the other, as a logarithm does. The first rows mostly settle that."""
    for rows in (slice(64), slice(None)):
        order = np.argsort(covariate[rows])
        ordered = covariate[rows][order]
        beside = target[rows][order]
        rises = ordered[1:] > ordered[:-1]
        if not (np.array_equal(rises, beside[1:] > beside[:-1]) or np.array_equal(rises, beside[1:] < beside[:-1])):
            return False
        if (beside[1:] != beside[:-1])[~rises].any():
            return False
    return True


def _indicators(classes: HostArray) -> HostArray:
    """The outcomes that a fit is steered by. One of two classes tells all, and very many get none."""
    n_classes = int(classes.max()) + 1
    fitted = range(n_classes == 2, n_classes if n_classes <= MOST_FITTED_CLASSES else 0)
    return np.asarray(classes[:, None] == np.array(fitted), np.float64)


def _exact_strata(fit: Fit, rows: RowWeights, n_classes: int) -> HostArray | None:
    """The joint categories, unless they are too thin for an exact test."""
    strata = joint_codes(fit.categories, len(rows.weights))
    sizes = np.bincount(strata, rows.weights)
    if rows.are_importances and len(sizes) > most_thick_strata(rows.n_effective, n_classes):
        return None
    lone = is_lone(sizes, np.bincount(strata, rows.squares) if rows.are_importances else None)
    return strata if sizes[lone].sum() <= _MOST_LONE_SHARE * rows.n_effective else None
