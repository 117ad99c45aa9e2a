"""What covariates leave of a target: the numbers for each row that engines add up level by level."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpumi._arrays import Array, HostArray, Space, slices
from gpumi._lazy import lazy
from gpumi._statistics.covariates import MOST_FITTED_CLASSES, Fit, RowWeights
from gpumi._statistics.curves import rank_curves
from gpumi._statistics.entropy import ratio
from gpumi._statistics.regression import indicators
from gpumi._statistics.target import Target

_KEPT_VALUES = 1 << 26  # of one set of row values; a larger set is worked out again, part by part, whenever it is used
_EXPLAINED = 1e-12  # a share of a variance that is only rounding


class RowValues:
    """A (rows, curves, any) array in an engine's space. If it is large, only a few curves of it exist at a time."""

    def __init__(self, shape: tuple[int, int, int], compute: Callable[[slice], HostArray], space: Space) -> None:
        self.shape = shape
        self._compute = compute
        self._space = space
        self._step = max(_KEPT_VALUES // (shape[0] * shape[2]), 1)
        self._whole = None
        if self._step >= shape[1]:
            self._whole = self._part(slice(None))
            del self._compute  # it refers to this array's owner, and a cycle would hold on to their memory

    def parts(self, most_curves: int | None = None) -> Iterator[Array]:
        """The array a few curves at a time. Each part is (rows, some curves x any)."""
        width = self.shape[2]
        for curves in slices(self.shape[1], min(self._step, most_curves or self._step)):
            if self._whole is None:
                yield self._part(curves)
            else:
                yield self._whole[:, curves.start * width : curves.stop * width]

    def _part(self, curves: slice) -> Array:
        return self._space.put(np.ascontiguousarray(self._compute(curves)).reshape(self.shape[0], -1))


class TargetCurves(NamedTuple):
    """Uncorrelated residuals of functions of the class, each with a variance of 1, or else 0."""

    of_classes: HostArray  # (classes, curves): the functions
    shares: HostArray  # how much of a degree of freedom each holds


@dataclass(frozen=True)
class Outcome:
    """A target's curves and classes, less what a fit of the covariates explains of them."""

    fit: Fit
    rows: RowWeights
    classes: HostArray  # each row's class, or bin
    is_binned: bool
    space: Space

    def leading_prediction(self) -> HostArray:
        """The one variable that best sums up what the fit predicts of the classes, or of the largest if many."""
        largest = np.argsort(-self.class_weights, kind="stable")[:MOST_FITTED_CLASSES]
        members = (self.classes[:, None] == largest).astype(np.float64)
        predictions = members - self.fit.regression.residuals(members)
        covariance = np.atleast_2d(np.cov(predictions.T, aweights=self.rows.weights))
        direction = np.linalg.eigh(covariance)[1][:, -1]
        return np.asarray(predictions @ (direction * np.sign(direction[0] or 1)))

    @lazy
    def by_stratum(self) -> Target:
        """The rows in the groups whose means the fit subtracts."""
        strata = self.fit.regression.strata
        return Target(self.space.put(strata), int(strata.max()) + 1) if strata.any() else Target(None)

    @lazy
    def class_weights(self) -> HostArray:
        return np.bincount(self.classes, self.rows.weights)

    @lazy
    def basis(self) -> HostArray:
        """A constant, and the columns that a scored column is measured against. Many classes get only the constant."""
        is_costly = len(self.class_weights) > MOST_FITTED_CLASSES and not self.is_binned
        return np.hstack([np.ones((len(self.classes), 1)), self.fit.scale_basis[:, : 0 if is_costly else None]])

    def residuals(self, curves: TargetCurves, part: slice = slice(None)) -> HostArray:
        return self.fit.regression.residuals(curves.of_classes[:, part][self.classes])

    @lazy
    def class_curves(self) -> TargetCurves:
        """The uncorrelated residuals that stay closest to the classes' own indicators.

        One of two classes tells all, so they get a single curve, which rises towards the second.
        """
        sizes = np.sqrt(np.bincount(self.classes, self.rows.squares))
        variances, directions = np.linalg.eigh(self._class_gram / sizes / sizes[:, None])
        is_left = variances > _EXPLAINED
        if len(sizes) == 2:
            return self._standardized(np.array([[0.0], [1.0]]), np.ones(1))
        directions = directions[:, is_left]
        whitening = directions / np.sqrt(variances[is_left]) @ directions.T
        return self._standardized(whitening / sizes[:, None], np.sum(directions**2, axis=1))

    @lazy
    def curves(self) -> TargetCurves:
        """What the trend and curve tests go by: a binned target's line and parabola, or the classes."""
        if not self.is_binned:
            return self.class_curves
        line, parabola = rank_curves(self.class_weights)
        parabola = parabola - line * ratio(parabola @ self._class_gram @ line, line @ self._class_gram @ line)
        return self._standardized(np.stack([line, parabola], axis=1), np.ones(2))

    @lazy
    def mean_square(self) -> float:
        """The mean square of the residuals of the first of `curves`."""
        return float(np.average(self.residuals(self.curves, slice(1))[:, 0] ** 2, weights=self.rows.weights))

    @lazy
    def to_class_residuals(self) -> HostArray:
        """The (curves, classes) matrix that turns the residuals of `class_curves` into those of the indicators."""
        functions, shares = self.class_curves
        return np.asarray(functions.T @ self._class_gram * shares[:, None] / self._degrees_of_freedom)

    @lazy
    def entropy(self) -> float:
        """What a copy of the target would score against the counts that the fit expects."""
        own_share = 1 - np.diag(self._class_gram) / np.bincount(self.classes, self.rows.squares)
        return float(-self.class_weights @ np.log(np.clip(own_share, 1e-12, 1)) / self.rows.n_effective)

    @lazy
    def share_left(self) -> float:
        """The share of the variance of the classes' indicators that the fit leaves."""
        totals = np.bincount(self.classes, self.rows.squares)
        return float(ratio(np.trace(self._class_gram), totals @ (1 - totals / totals.sum())))

    # With w for a row's weight, v for its squared weight, b for a curve and u for `variances`:

    @lazy
    def basis_values(self) -> RowValues:
        """The row values w x basis; and then v x basis, if v differs from w."""
        weights = self._row_weights
        return self.row_values(weights.shape[1], self.basis.shape[1], lambda at: self._times_basis(weights[:, at]))

    @lazy
    def curve_values(self) -> RowValues:
        """The row values w x b and u x basis, for each of `curves`."""
        return self._values_of(self.curves, self.basis.shape[1])

    @lazy
    def class_values(self) -> RowValues:
        """The row values w x b and u, for each of `class_curves`."""
        return self._values_of(self.class_curves, 1)

    @lazy
    def basis_grams(self) -> Array:
        """The sums over rows of basis x basis, without the constant: weighted as `basis_values`, and then by each u."""
        basis = self.basis[:, 1:]
        weights = list(self._row_weights.T)
        if basis.shape[1]:
            weights += list(self.variances(self.residuals(self.curves)).T)
        else:
            weights += [self.rows.weights] * len(self.curves.shares)
        return self.space.put(np.stack([basis.T @ (basis * each[:, None]) for each in weights]))

    def variances(self, residuals: HostArray) -> HostArray:
        """The values u: what each row shows of the variance of w x b, allowing for the part that the fit took."""
        return np.asarray(residuals**2 * ratio(self.rows.squares, self._variance_left)[:, None])

    def row_values(self, n_curves: int, width: int, compute: Callable[[slice], HostArray]) -> RowValues:
        return RowValues((len(self.classes), n_curves, width), compute, self.space)

    def _values_of(self, curves: TargetCurves, width: int) -> RowValues:
        def compute(part: slice) -> HostArray:
            residuals = self.residuals(curves, part)
            weighted = residuals * self.rows.weights[:, None]
            return np.concatenate([weighted[:, :, None], self._times_basis(self.variances(residuals), width)], axis=2)

        return self.row_values(len(curves.shares), 1 + width, compute)

    def _times_basis(self, values: HostArray, width: int | None = None) -> HostArray:
        return values[:, :, None] * self.basis[:, None, :width]

    @lazy
    def _row_weights(self) -> HostArray:
        return np.c_[self.rows.weights, self.rows.squares] if self.rows.are_importances else self.rows.weights[:, None]

    @lazy
    def _variance_left(self) -> HostArray:
        """The share of a row's variance that its residual keeps. It is 0 for a row that is alone in its stratum."""
        regression = self.fit.regression
        weights, squares = self.rows[:2]
        totals = regression.stratum_weights[regression.strata]
        of_mean = np.bincount(regression.strata, squares)[regression.strata] / totals**2
        within = 1 - 2 * squares / weights / totals + of_mean
        n_spare = max(self.rows.n_rows - len(regression.stratum_weights), 1)
        return np.asarray(np.where(within > _EXPLAINED, within, 0) * (1 - (self.basis.shape[1] - 1) / n_spare))

    @lazy
    def _degrees_of_freedom(self) -> float:
        """What the squared weights x residuals of a curve add up to, if its variance is 1."""
        return float(self.rows.squares @ self._variance_left)

    @lazy
    def _class_gram(self) -> HostArray:
        """The sums over rows of v x the residuals of two classes' indicators."""
        regression = self.fit.regression
        weights, squares = self.rows[:2]
        members = indicators(self.classes)
        parts = []
        for part in slices(members.shape[1], _KEPT_VALUES // len(weights)):
            residuals = regression.residuals(members[:, part].toarray())
            if self.rows.are_importances:
                residuals = regression.residuals(residuals * (squares / weights)[:, None])
            parts.append(members.T @ (residuals * weights[:, None]))
        return np.concatenate(parts, axis=1)

    def _standardized(self, functions: HostArray, shares: HostArray) -> TargetCurves:
        variances = np.sum(functions * (self._class_gram @ functions), axis=0)
        is_left = (variances > _EXPLAINED * (self.class_weights @ functions**2)) & (shares > _EXPLAINED)
        scales = np.sqrt(self._degrees_of_freedom / np.where(is_left, variances, np.inf))
        return TargetCurves(functions * scales, shares * is_left)
