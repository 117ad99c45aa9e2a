"""What G = n x MI of two columns must exceed if its p-value is to be below a level. See docs/internals/pairs.md.

It follows the p-value of significance.py through each of its three routes, with only what is cheap to know of a pair.
"""

from __future__ import annotations

import math
from statistics import NormalDist

import numpy as np

from gpumi._arrays import Array, Space

_LARGEST_LEVEL = 0.01  # a gamma's quantiles above this are too near its mean for the bounds below
_EXACT_ODDS = 73  # a 2 x 2 table that gets an exact p-value has a chance of at least exp(-G) over this
_INTERPOLATION = 0.999  # what is left of a tabulated moment once its error is taken off


class SignificanceFloor:
    def __init__(self, level: float) -> None:
        from scipy.special import gammainccinv

        self.is_bounded = level <= _LARGEST_LEVEL
        self._surprise = -math.log(level)
        self._z = -NormalDist().inv_cdf(min(level, _LARGEST_LEVEL))
        # The least by which a gamma's quantile exceeds that of a normal with its mean and variance.
        shapes = np.geomspace(0.5, 1e10, 200)
        beyond = gammainccinv(shapes, min(level, _LARGEST_LEVEL)) - shapes
        self._skew = 0.99 * float((beyond - self._z * np.sqrt(shapes)).min())
        self.floor = min(self._surprise - math.log(_EXACT_ODDS), float(beyond[0])) if self.is_bounded else -math.inf

    def floors(self, mean: Array, least_variance: Array, freedom: Array) -> Array:
        """The G that each table must exceed, which is never below `floor`. It needs `is_bounded`."""
        space = Space.of(mean)
        spread = space.xp.sqrt(space.clip(least_variance, 0))
        by_gamma = _INTERPOLATION * (mean + self._z * spread) + self._skew
        by_chernoff = freedom + space.xp.sqrt(2 * self._surprise * freedom) + 2 / 3 * self._surprise
        return space.clip(space.xp.minimum(by_gamma, by_chernoff) * space.cast(freedom > 1, "float64"), self.floor)
