"""P-values that hold in the far tail, and q-values. docs/statistics.md gives the reasons."""

from __future__ import annotations

import numpy as np

from gpumi._arrays import HostArray
from gpumi._measures.null import NullShape


def p_values(statistic: HostArray, null: NullShape, n_classes: int) -> HostArray:
    """The chance, under shuffled labels, of G = n x MI at least as large as `statistic`."""
    from scipy.special import gammaincc

    # A shifted gamma with the null's mean and variance, and a tail no lighter than chi-square's.
    scale = np.maximum(null.variance / np.maximum(null.mean, 1e-300), 1)
    shape = np.maximum(null.variance / scale**2, 0.5)
    smooth = gammaincc(shape, np.maximum(shape + (statistic - null.mean) / scale, 0))

    # Where a cell can be empty, single tables of probability about exp(-G) carry the tail.
    lumpy = np.maximum(null.n_levels, n_classes) * np.exp(-statistic) * (statistic >= null.smallest_cell)

    # Chernoff's bound for a gamma with twice chi-square's shape caps a tail that `scale` made too heavy.
    freedom = np.maximum((null.n_levels - 1) * (n_classes - 1), 1)
    excess = np.maximum(statistic / freedom, 1)
    bound = np.exp(freedom * (1 - excess + np.log(excess)))

    is_fixed = (null.variance < 1e-12) | (null.n_levels < 1.5)  # every shuffle gives the same score
    return np.where(is_fixed, 1.0, np.minimum(np.maximum(smooth, lumpy), bound))


def q_values(p: HostArray) -> HostArray:
    """Benjamini and Hochberg's adjustment."""
    order = np.argsort(p)[::-1]
    adjusted = np.empty_like(p)
    adjusted[order] = np.minimum.accumulate(p[order] * len(p) / np.arange(len(p), 0, -1))
    return adjusted
