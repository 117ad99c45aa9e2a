"""Weights: importances, whose scale means nothing, or whole numbers of rows."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gpumi._arrays import HostArray, slices, to_host
from gpumi._inputs.features import Features
from gpumi._inputs.read import read_features

_CHUNK = 1 << 14


class Weights(NamedTuple):
    values: HostArray | None  # they add up to `n_effective`; None if all rows weigh the same
    n_effective: int
    unit: float  # what a weight of 1 is on the user's scale


def read_weights(sample_weight: Any, n_rows: int, argument: str = "sample_weight") -> HostArray | None:
    if sample_weight is None:
        return None
    features = read_features(sample_weight, argument)
    check_weight_column(features, n_rows)
    weights = to_host(features.blocks[0].read())[:, 0].astype(np.float64)
    check_weight_range(weights.min(), weights.max(), argument)
    return weights


def check_weight_column(features: Features, n_rows: int) -> None:
    if features.n_columns != 1 or features.n_rows != n_rows:
        raise ValueError(
            f"{features.argument} must hold one number for each of the {n_rows} rows, "
            f"not {features.n_rows} x {features.n_columns}"
        )
    if features.labels or features.blocks[0].kind == "times":
        raise TypeError(f"{features.argument} must hold numbers")


def check_weight_range(smallest: float, largest: float, argument: str = "sample_weight") -> None:
    if not (smallest >= 0 and 0 < largest < np.inf):
        raise ValueError(f"{argument} must be finite and non-negative, with at least one weight above zero")


def effective_size(total: float, total_of_squares: float) -> int:
    """Kish's. The nudge keeps rounding error from deciding an exact half."""
    return round(total**2 / total_of_squares + 1e-7)


def normalize_weights(weights: HostArray | None, n_rows: int) -> Weights:
    """Rescale, in place, so that the total is Kish's effective sample size, rounded."""
    if weights is None:
        return Weights(None, n_rows, 1.0)
    largest = float(weights.max())
    if weights.min() == largest:
        return Weights(None, n_rows, largest)
    weights /= largest
    total = float(weights.sum())
    n_effective = effective_size(total, float(np.square(weights).sum()))
    weights *= n_effective / total
    round_for_exact_sums(weights, n_effective)
    weights[weights.argmax()] += n_effective - weights.sum()
    return Weights(weights, n_effective, largest * total / n_effective)


def as_counts(weights: HostArray) -> Weights:
    """Whole numbers of rows, as they are."""
    check_counts(weights)
    return Weights(None if weights.max() == 1 else weights, int(weights.sum()), 1.0)


def check_counts(weights: HostArray) -> None:
    if (np.floor(weights) != weights).any() or weights.sum() >= 2**53:
        raise ValueError(
            "frequency_weight must hold whole numbers, under 2**53 in all; pass importances as sample_weight"
        )


def round_for_exact_sums(weights: HostArray, total: int) -> HostArray:
    """Round, in place, to multiples of the total's last bit, so that weights add up alike in any order.

    Otherwise sums of repeated weights drift, and a constant column's entropy is noise rather than 0.
    """
    step = float(np.spacing(float(total)))
    for rows in slices(len(weights), _CHUNK):
        fractions, steps = np.modf(weights[rows] / step)
        steps += np.diff(np.rint(np.cumsum(fractions)), prepend=0)  # carried on, or equal weights would all err alike
        weights[rows] = np.maximum(steps, weights[rows] > 0) * step
    return weights
