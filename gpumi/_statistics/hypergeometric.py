"""What one cell adds to n x MI when labels are shuffled.

A level of `a` rows and a class of `b` rows share N of the n rows. N is hypergeometric with mean
mu = ab/n, and the cell adds f(N) = N log(N/mu) - N + mu.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gpumi._arrays import HostArray, slices

_LARGE_MEAN = 64  # from here on the series below is exact to about 1e-10
_ORDER = 16
_BINOMIAL = np.array([[math.comb(k, i) for i in range(_ORDER)] for k in range(_ORDER)], float)
# f = mu * sum of _SERIES[k] * (N/mu - 1)^k
_SERIES = np.array([0, 0, *((-1) ** k / (k * (k - 1)) for k in range(2, _ORDER + 1))])
_SERIES_SQUARED = np.convolve(_SERIES, _SERIES)[: _ORDER + 1]
_CHUNK = 1 << 16


class CellMoments(NamedTuple):
    mean: HostArray
    linear: HostArray  # Cov(f, N) / sd(N)
    curved: HostArray  # the standard deviation of what a straight line in N leaves of f


def cell_moments(level_sizes: HostArray, class_sizes: HostArray, totals: HostArray | int) -> CellMoments:
    """Moments for each pair of a level size and a class size. A level may have its own class sizes and total."""
    grid = np.broadcast_arrays(level_sizes[:, None], class_sizes, np.reshape(totals, (-1, 1)))
    a, b, n = (np.minimum(each, grid[2]).astype(float).ravel() for each in grid)
    mu = a * b / n
    variance = mu * (n - a) * (n - b) / (n * np.maximum(n - 1, 1))
    # Terms further out than this are below 1e-15.
    span = np.minimum(np.minimum(a, b), np.ceil(mu + 8 * np.sqrt(mu) + 9)) - np.maximum(a + b - n, 0)
    moments = np.zeros((3, len(a)))

    large = np.flatnonzero((mu >= _LARGE_MEAN) & (variance > 0))
    for part in slices(len(large), _CHUNK // _ORDER):
        cells = large[part]
        moments[:, cells] = _by_series(a[cells], b[cells], n[cells])
    small = np.flatnonzero((mu < _LARGE_MEAN) & (variance > 0))
    small = small[np.argsort(span[small])]
    for part in slices(len(small), _CHUNK // 64):
        cells = small[part]
        moments[:, cells] = _by_summing(a[cells], b[cells], n[cells], int(span[cells[-1]]))

    mean, covariance, spread = moments
    linear = covariance / np.sqrt(np.where(variance > 0, variance, 1))
    curved = np.sqrt(np.maximum(spread - linear**2, 0))
    return CellMoments(*(each.reshape(grid[0].shape) for each in (mean, linear, curved)))


def _by_summing(a: HostArray, b: HostArray, n: HostArray, span: int) -> tuple[HostArray, ...]:
    """The moments E f, Cov(f, N) and Var f, summed over the support. Each probability follows from the last."""
    mu = a * b / n
    shared = np.maximum(a + b - n, 0) + np.arange(span + 1)[:, None]
    before = shared[:-1]
    after = shared[1:]
    chance = np.ones_like(shared)
    steps = np.maximum(a - before, 0) * np.maximum(b - before, 0) / (after * (n - a - b + after))
    np.cumprod(steps, axis=0, out=chance[1:])
    chance /= chance.sum(axis=0)
    deviation = shared - mu
    f = shared * np.log(np.maximum(shared, 1) / mu) - deviation
    mean = (chance * f).sum(axis=0)
    f -= mean
    chance *= f
    return mean, (chance * deviation).sum(axis=0), (chance * f).sum(axis=0)


def _by_series(a: HostArray, b: HostArray, n: HostArray) -> tuple[HostArray, ...]:
    """The same three moments from the central moments of N, by the recurrence that its probabilities obey."""
    mu = a * b / n
    u = (a - mu) * (b - mu) / mu**2
    v = (a + b - 2 * mu) / mu**2
    central = np.zeros((_ORDER + 1, len(a)))  # of N / mu
    central[0] = 1
    shrink = (1 / mu) ** np.arange(_ORDER)[:, None]
    for k in range(1, _ORDER):
        terms = u * central[:k] - v * mu * central[1 : k + 1]
        terms[: k - 1] += central[2 : k + 1]
        central[k + 1] = np.einsum("i,ij,ij->j", _BINOMIAL[k, :k], terms, shrink[k - 1 :: -1]) / (n - k)
    mean = mu * np.einsum("i,ij->j", _SERIES, central)
    covariance = mu**2 * np.einsum("i,ij->j", _SERIES[:-1], central[1:])
    return mean, covariance, mu**2 * np.einsum("i,ij->j", _SERIES_SQUARED, central) - mean**2
