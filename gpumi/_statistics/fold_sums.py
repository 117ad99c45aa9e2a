"""Each test's sums fold by fold, and their products between folds, from which folds.py tells what carries over."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpumi._arrays import Array, HostArray, Space
from gpumi._lazy import lazy
from gpumi._statistics.adjusted import Residuals
from gpumi._statistics.curves import with_lone_levels_pooled
from gpumi._statistics.entropy import ratio
from gpumi._statistics.folds import CLOCK, Folds
from gpumi._statistics.outcome import Outcome, RowValues, TargetCurves
from gpumi._statistics.regression import indicators
from gpumi._statistics.target import Target


@dataclass(frozen=True)
class FoldValues:
    """The numbers for each row that engines add up by fold, and by the rows of one stratum in one fold: a *part*."""

    folds: Folds
    outcome: Outcome

    @lazy
    def by_fold(self) -> Target:
        return Target(self.outcome.space.put(self.folds.of_rows), len(self.folds))

    @lazy
    def by_part(self) -> Target:
        part_folds, _, of_rows = self._parts
        return Target(self.outcome.space.put(of_rows), len(part_folds))

    @lazy
    def curve_values(self) -> RowValues:
        """The rows' weights, and then those times each of the target's curves."""
        curves = self.outcome.curves
        values = np.c_[self.outcome.rows.weights, self._centred(curves, slice(None))]
        return self.outcome.row_values(values.shape[1], 1, lambda part: values[:, part])

    @lazy
    def class_values(self) -> RowValues:
        curves = self.outcome.class_curves
        return self.outcome.row_values(len(curves.shares), 1, lambda part: self._centred(curves, part))

    def curve_grams(self, residuals: Residuals, sums: Array) -> tuple[Array, Array, Array | None]:
        """The products between folds of ordered columns' trend sums and curve sums, and which columns are clocks.

        `sums` are the (columns, parts, codes, any) sums of `curve_values`.
        """
        space = self.outcome.space
        xp = space.xp
        part_folds, part_strata, _ = self._parts
        n_columns = sums.shape[0]
        by_level = xp.permute_dims(xp.take(residuals.by_level, space.put(part_strata), axis=2), (0, 2, 1, 3))
        found = space.sum_runs(xp.permute_dims(by_level @ sums, (0, 2, 3, 1)), part_folds)
        found = found - xp.tensordot(residuals.coefficients, self._basis_totals[1:, ...], axes=1)
        scales = xp.sqrt(ratio(residuals.total[:, None], residuals.sizes))
        found = found * scales[:, :, None, None]  # (columns, the column's curves, any, folds)

        means = found[:, :, 0, :] @ space.put(self.folds.centring)
        centred = found[:, :, 1:, :] - means[:, :, None, None] * self._basis_totals[0, 1:, :]
        trend = centred[:, 0, :1, :] if self.outcome.is_binned else centred[:, 0, :, :]
        is_clock = None
        if self.folds.is_time:
            is_clock = xp.abs(found[:, 0, 0, :] @ space.put(self.folds.line)) > CLOCK * residuals.total
        return _gram(trend), _gram(xp.reshape(centred, (n_columns, -1, len(self.folds)))), is_clock

    def by_folds(self, sums: Array) -> Array:
        """Sums by part, added up into sums by fold: (columns, folds, codes, any)."""
        space = self.outcome.space
        return space.xp.moveaxis(space.sum_runs(space.xp.moveaxis(sums, 1, 3), self._parts[0]), 3, 1)

    def level_gram(self, weights: Array, sums: Array, is_lone: Array) -> Array:
        """The products between folds of each level's sums of some curves.

        `weights` is (columns, folds, codes, 1), and `sums` (columns, folds, codes, curves). `is_lone` has an entry for
        each code that counts.
        """
        space = self.outcome.space
        xp = space.xp
        n_columns, n_folds = sums.shape[:2]

        def by_level(values: Array) -> Array:
            """The values with lone levels pooled, shaped (columns, levels, curves, folds)."""
            values = xp.moveaxis(values[:, :, : is_lone.shape[1], :], 1, 3)
            pooled = with_lone_levels_pooled(xp.reshape(values, (*values.shape[:2], -1)), is_lone)
            return xp.reshape(pooled, (*pooled.shape[:2], -1, n_folds))

        weights = by_level(weights)
        sums = by_level(sums)
        shares = weights @ space.put(self.folds.centring[:, None])
        shares = ratio(shares, xp.sum(shares, axis=1, keepdims=True))
        centred = sums - shares * xp.sum(sums, axis=1, keepdims=True)
        scaled = ratio(centred, xp.sqrt(space.clip(xp.sum(weights, axis=3, keepdims=True), 0)))
        return _gram(xp.reshape(scaled, (n_columns, -1, n_folds)))

    @lazy
    def _parts(self) -> tuple[HostArray, HostArray, HostArray]:
        """The fold and the stratum of each part, in the order of the folds; and each row's part."""
        strata = self.outcome.fit.regression.strata
        n_strata = strata.max() + 1
        keys, of_rows = np.unique(self.folds.of_rows * n_strata + strata, return_inverse=True)
        return keys // n_strata, keys % n_strata, of_rows

    @lazy
    def _basis_totals(self) -> Array:
        """Each fold's sum of the basis times `curve_values`, shaped (basis, any, folds)."""
        values = np.c_[self.outcome.rows.weights, self._centred(self.outcome.curves, slice(None))]
        summing = indicators(self.folds.of_rows).T
        totals = [(summing @ (values * column[:, None])).T for column in self.outcome.basis.T]
        return self.outcome.space.put(np.stack(totals))

    def _centred(self, curves: TargetCurves, part: slice) -> HostArray:
        """The weighted residuals of some curves, about a mean that no large fold decides."""
        weights = self.outcome.rows.weights
        residuals = self.outcome.residuals(curves, part) * np.sqrt(curves.shares[part])
        mean = (self.folds.centring[self.folds.of_rows] * weights) @ residuals
        return np.asarray((residuals - mean) * weights[:, None])


def _gram(sums: Array) -> Array:
    """The products between folds, (columns, folds, folds), of sums shaped (columns, any, folds)."""
    return Space.of(sums).xp.matrix_transpose(sums) @ sums
