"""Sample weights as importances, whose scale means nothing."""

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


def read_weights(sample_weight: Any, n_rows: int) -> HostArray | None:
    if sample_weight is None:
        return None
    features = read_features(sample_weight, "sample_weight")
    check_weight_column(features, n_rows)
    weights = to_host(features.blocks[0].read())[:, 0].astype(np.float64)
    check_weight_range(weights.min(), weights.max())
    return weights


def check_weight_column(features: Features, n_rows: int) -> None:
    if features.n_columns != 1 or features.n_rows != n_rows:
        raise ValueError(
            f"sample_weight must hold one number for each of the {n_rows} rows, "
            f"not {features.n_rows} x {features.n_columns}"
        )
    if features.labels or features.blocks[0].kind == "times":
        raise TypeError("sample_weight must hold numbers")


def check_weight_range(smallest: float, largest: float) -> None:
    if not (smallest >= 0 and 0 < largest < np.inf):
        raise ValueError("sample_weight must be finite and non-negative, with at least one weight above zero")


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
