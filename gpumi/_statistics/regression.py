"""What covariates explain of other columns, by weighted least squares on the host."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpumi._arrays import HostArray, slices
from gpumi._lazy import lazy

_ELEMENTS_AT_ONCE = 1 << 21
_DEPENDENT = 1e-10  # a column adds nothing if the others leave less than this share of its sum of squares
_NEWTON_STEPS = 8
_RIDGE = 0.1  # keeps the logistic fit finite where a class is predicted without error


@dataclass(frozen=True)
class Regression:
    """A fit with a mean for each stratum, and a coefficient for each column of `design`.

    The strata may be thousands, so they are never columns: their means are subtracted instead.
    """

    weights: HostArray
    strata: HostArray  # each row's, numbered from 0 without gaps
    design: Any = None  # a SciPy CSR array

    def with_columns(self, *parts: Any) -> Regression:
        """The same regression with more columns, which may be dense or sparse."""
        from scipy import sparse

        blocks = [sparse.csr_array(each) for each in (self.design, *parts) if each is not None]
        return replace(self, design=sparse.hstack(blocks, format="csr")) if parts else self

    @lazy
    def stratum_weights(self) -> HostArray:
        return np.bincount(self.strata, self.weights)

    @property
    def n_parameters(self) -> int:
        return len(self.stratum_weights) + (0 if self.design is None else len(self._factored[0]))

    def centred(self, values: HostArray) -> HostArray:
        """The (rows, any) values, less the mean of their stratum."""
        means = self._summing @ values / self.stratum_weights[:, None]
        return np.asarray(values - (means if len(means) == 1 else means[self.strata]))

    def residuals(self, values: HostArray) -> HostArray:
        """What the fit leaves of (rows, any) values."""
        from scipy.linalg import cho_solve

        centred = self.centred(values)
        if self.design is None:
            return centred
        kept, factor = self._factored
        coefficients = np.zeros((self.design.shape[1], values.shape[1]))
        coefficients[kept] = cho_solve((factor, False), (self.design.T @ (centred * self.weights[:, None]))[kept])
        return np.asarray(centred - self.centred(self.design @ coefficients))

    def orthonormal(self, values: HostArray) -> HostArray:
        """Columns that span what (rows, any) values add to the strata. Their weighted sums of squares are 1."""
        centred = self.centred(values)
        kept, factor = _independent(centred.T @ (centred * self.weights[:, None]), self.weights @ values**2)
        return np.asarray(centred[:, kept] @ np.linalg.inv(factor))

    @lazy
    def _summing(self) -> Any:
        """The matrix that gives each stratum's weighted sum."""
        from scipy.sparse import csc_array

        return csc_array((self.weights, self.strata, np.arange(len(self.strata) + 1)))

    @lazy
    def _factored(self) -> tuple[HostArray, HostArray]:
        n_rows, width = self.design.shape
        gram = np.zeros((width, width))
        for rows in slices(n_rows, _ELEMENTS_AT_ONCE // width):
            dense = self.design[rows].toarray()
            dense *= np.sqrt(self.weights[rows, None])
            gram += dense.T @ dense
        sums = self._summing.tocsr() @ self.design
        between = sums.T @ sums.multiply(1 / self.stratum_weights[:, None])
        return _independent(gram - between.toarray(), np.diag(gram))


def _independent(gram: HostArray, sizes: HostArray) -> tuple[HostArray, HostArray]:
    """Which columns are needed to span all, and the upper Cholesky factor of their part of `gram`."""
    from scipy.linalg.lapack import dpstrf

    scales = np.sqrt(np.maximum(sizes, 1e-300))
    scaled = gram / scales / scales[:, None]
    if scaled.max(initial=0) <= _DEPENDENT:  # LAPACK takes a first column whatever its size
        return np.empty(0, np.int64), np.empty((0, 0))
    factor, order, rank, _ = dpstrf(scaled, tol=_DEPENDENT)
    kept = order[:rank] - 1
    return kept, np.triu(factor[:rank, :rank]) * scales[kept]


def quantiles(values: HostArray, shares: HostArray, weights: HostArray) -> HostArray:
    """The least values up to which these shares of the weight lie. Whole weights act as repeated rows."""
    order = np.argsort(values)
    running = np.cumsum(weights[order])
    places = np.searchsorted(running, (shares - 1e-10) * running[-1])
    return np.asarray(values[order[places]])


def spline(values: HostArray, n_knots: int, weights: HostArray) -> Any:
    """A linear spline as a sparse (rows, knots) array. The knots crowd towards both ends, where equal steps leak."""
    from scipy.sparse import csr_array

    knots = np.unique(quantiles(values, np.sin(np.linspace(0, np.pi / 2, n_knots)) ** 2, weights))
    if len(knots) == 1:
        return csr_array((len(values), 1))
    left = np.minimum(np.searchsorted(knots, values, side="right"), len(knots) - 1) - 1
    toward_right = (values - knots[left]) / np.diff(knots)[left]
    entries = np.stack([1 - toward_right, toward_right], axis=1).ravel()
    columns = np.stack([left, left + 1], axis=1).ravel()
    return csr_array((entries, columns, np.arange(0, len(entries) + 1, 2)), shape=(len(values), len(knots)))


def indicators(codes: HostArray) -> Any:
    """A sparse (rows, codes) array with a 1 in each row."""
    from scipy.sparse import csr_array

    return csr_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)))


def products(first: Any, second: Any) -> Any:
    """Each column of one sparse array times each column of another."""
    width = second.shape[1]
    return first[:, np.repeat(np.arange(first.shape[1]), width)] * second[:, np.tile(np.arange(width), first.shape[1])]


def logistic_probabilities(features: HostArray, is_in_class: HostArray, weights: HostArray) -> HostArray:
    """Each row's fitted chance of the class, from (rows, any) features of about unit size and a constant."""
    from scipy.special import expit

    features = np.c_[np.ones(len(features)), features]
    share = np.average(is_in_class, weights=weights)
    coefficients = np.zeros(features.shape[1])
    coefficients[0] = np.log(share / (1 - share))
    ridge = _RIDGE * np.diag(np.arange(len(coefficients)) > 0) + 1e-9 * np.eye(len(coefficients))

    def loss(coefficients: HostArray) -> float:
        log_odds = features @ coefficients
        penalty = coefficients @ ridge @ coefficients / 2
        return float(weights @ (np.logaddexp(0, log_odds) - is_in_class * log_odds) + penalty)

    least = loss(coefficients)
    for _ in range(_NEWTON_STEPS):
        chance = expit(features @ coefficients)
        scaled = features * np.sqrt(weights * chance * (1 - chance))[:, None]
        slope = features.T @ (weights * (is_in_class - chance)) - ridge @ coefficients
        step = np.linalg.solve(scaled.T @ scaled + ridge, slope)
        tried = loss(coefficients + step)
        while tried > least + 1e-6:  # a full step can overshoot for a rare class
            step /= 2
            tried = loss(coefficients + step)
        coefficients += step
        if least - tried < 1e-3:
            break
        least = tried
    return np.asarray(expit(features @ coefficients))
