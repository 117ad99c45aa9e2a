"""Sample weights within strata, which are groups of rows in which all covariates are the same."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gpumi._counting.call import Call
from gpumi._counting.make_targets import host_codes
from gpumi._inputs.weights import round_for_exact_sums
from gpumi._statistics.target import Target

_FEW_STRATA = 3
_THICK = 8  # rows for each class of a stratum, times the root of the strata: the null's small errors add up over them
_SALT = 0x737472617461  # or the draws could repeat those that made the user's data


def most_thick_strata(n_rows: int, n_classes: int) -> int:
    """The most strata for which the null distribution of weighted tables still holds."""
    return max(int((n_rows / _THICK / n_classes) ** (2 / 3) + 1e-9), _FEW_STRATA)


def evened(call: Call, labels: Target, strata: Target) -> Call:
    """The call with equal weights within each stratum, if the strata are too thin for the weighted null.

    Each row is kept with a chance that follows its weight, so the kept rows stand for the weighted population.
    """
    n_strata = strata.n_classes
    weights = call.host_weights
    if call.weights is None or call.are_counts or n_strata <= most_thick_strata(call.n_effective, labels.n_classes):
        return call
    space = call.engine.space
    codes = host_codes(call, strata)
    largest = np.zeros(n_strata)
    np.maximum.at(largest, codes, weights)
    is_kept = np.random.default_rng(_SALT).random(len(weights)) * largest[codes] < weights * (1 + 1e-9)
    even = is_kept * (np.bincount(codes, weights) / np.bincount(codes, is_kept))[codes]
    # Added to the old ones, so that Dask's stay in their chunks.
    return replace(call, weights=0 * call.weights + space.put(round_for_exact_sums(even, call.n_effective)))
