"""The ranks of levels, from which the direction of a relation follows."""

from __future__ import annotations

import numpy as np

from gpumi._arrays import HostArray
from gpumi._statistics.entropy import ratio

_NO_CORRELATION = 1e-6  # what rounding in single precision can leave of none


def standard_ranks(counts: HostArray, *, has_missing: bool) -> HostArray:
    """For (columns, levels) counts, each level's middle rank, with mean 0 and variance 1; 0 if it is missing."""
    counts = counts.astype(np.float64)
    if has_missing:
        counts[:, -1] = 0
    shares = ratio(counts, counts.sum(axis=1, keepdims=True))
    ranks = (shares.cumsum(axis=1) - shares / 2 - 0.5) * (shares > 0)
    return np.asarray(ratio(ranks, np.sqrt((shares * ranks**2).sum(axis=1, keepdims=True))))


def signs(correlations: HostArray) -> HostArray:
    return np.asarray(np.sign(correlations) * (np.abs(correlations) > _NO_CORRELATION), np.int8)
