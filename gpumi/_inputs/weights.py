"""Weights: importances, whose scale means nothing, or whole numbers of rows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpumi._arrays import HostArray, slices
from gpumi._inputs.features import Features

_CHUNK = 1 << 14


class Weights(NamedTuple):
    values: HostArray | None  # they add up to `n_effective`; None if all rows weigh the same
    n_effective: int
    unit: float  # what a weight of 1 is on the user's scale

    @classmethod
    def of(cls, values: HostArray | None, n_rows: int, *, are_counts: bool = False) -> Weights:
        """Counts stay as they are. Importances are rescaled, in place, to add up to Kish's effective sample size."""
        if values is None:
            return cls(None, n_rows, 1.0)
        largest = float(values.max())
        if are_counts:
            check_counts(values)
            return cls(None if largest == 1 else values, int(values.sum()), 1.0)
        if values.min() == largest:
            return cls(None, n_rows, largest)
        values /= largest
        total = float(values.sum())
        n_effective = effective_size(total, float(np.square(values).sum()))
        values *= n_effective / total
        round_for_exact_sums(values, n_effective)
        values[values.argmax()] += n_effective - values.sum()
        return cls(values, n_effective, largest * total / n_effective)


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
    """Kish's effective number of rows. The nudge keeps rounding error from deciding an exact half."""
    return round(total**2 / total_of_squares + 1e-7)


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
