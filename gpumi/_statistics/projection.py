"""Takes what covariates explain out of many columns at once, on an engine's device."""

from __future__ import annotations

import numpy as np

from gpumi._arrays import Array, Space
from gpumi._statistics.entropy import ratio
from gpumi._statistics.regression import Regression

_MOST_STEPS = 100
_SETTLED = 1e-12  # the share of a column's sum of squares that the fit may still miss


class Projection:
    """An unweighted `Regression`, in a form that needs only matrix products."""

    def __init__(self, regression: Regression, space: Space) -> None:
        design = np.empty((len(regression.strata), 0)) if regression.design is None else regression.design.toarray()
        self.n_parameters = regression.n_parameters
        self.has_columns = regression.design is not None  # beside the strata
        self._space = space
        self._basis = space.put(regression.orthonormal(design))
        self._strata = space.put(regression.strata.astype(np.int64))
        self._sizes = space.put(regression.stratum_weights)

    def residuals(self, values: Array, is_present: Array | None) -> Array:
        """What the fit leaves of (columns, rows) values. A column is fitted on its present rows, and is 0 in others.

        Conjugate gradients do that for all columns together.
        """
        if is_present is None:
            return values - self._fitted(values)
        values = values * is_present
        direction = self._fitted(values)
        least = _SETTLED * sum_of_products(values, values)
        missed = sum_of_products(direction, direction)
        for _ in range(_MOST_STEPS):
            if not bool(self._space.xp.any(missed > least)):
                break
            step = direction * is_present
            values = values - step * ratio(
                missed * self._space.cast(missed > least, "float64"), sum_of_products(step, step)
            )
            fitted = self._fitted(values)
            before = missed
            missed = sum_of_products(fitted, fitted)
            direction = fitted + direction * ratio(missed, before)
        return values

    def _fitted(self, values: Array) -> Array:
        space = self._space
        xp = space.xp
        fitted = values @ self._basis @ xp.matrix_transpose(self._basis)
        if self._sizes.shape[0] == 1:
            return fitted + xp.mean(values, axis=1, keepdims=True)
        sums = space.bincount_rows(xp.broadcast_to(self._strata, values.shape), self._sizes.shape[0], values)
        return fitted + xp.take(sums / self._sizes, self._strata, axis=1)


def sum_of_products(first: Array, second: Array) -> Array:
    """The dot product of each pair of rows of two (columns, rows) arrays, shaped (columns, 1)."""
    return Space.of(first).xp.sum(first * second, axis=1, keepdims=True)
