"""A continuous column, made ready for a neighbour search: on a common scale, and without ties."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpumi._arrays import HostArray
from gpumi._inputs.objects import EXACT_IN_FLOAT64
from gpumi._statistics.entropy import entropy_of_counts

_JITTER = 256 * np.finfo(np.float64).eps  # relative, for each row of the largest tie: room for them all to differ
_FURTHEST = 1e150  # scales from the centre; keeps differences finite
_NEAREST = 1e-200  # keeps the jitter of a zero from underflowing
_OFFSET = 16  # spreads from zero, beyond which a column is centred
_SUSPECT = 4  # spreads in one standard deviation
_FAR = 1000  # times as far as the rest
_SMALLEST = float(np.finfo(np.float64).smallest_subnormal)
_NORMAL_QUARTILES = 1.349  # standard deviations between them


@dataclass(frozen=True)
class Quantity:
    given: HostArray
    values: HostArray
    has_ties: bool
    entropy: float  # of the values as given, each a category

    @classmethod
    def of(cls, column: HostArray, noise: HostArray) -> Quantity:
        """`column` is finite. `noise` is uniform around 0, and the same for all columns, so that copies agree."""
        values = _as_floats(column)
        distinct = np.sort(values)
        is_last = distinct[:-1] != distinct[1:]
        largest_tie = 1
        entropy = float(np.log(len(values)))
        if not is_last.all():
            ends = np.flatnonzero(np.append(is_last, True))
            distinct = distinct[ends]
            counts = np.diff(ends, prepend=-1)
            largest_tie = int(counts.max())
            entropy = float(entropy_of_counts(counts))
        if len(distinct) == 1:
            return cls(column, noise, True, 0.0)

        with np.errstate(over="ignore"):
            values, smallest = _standardized(values, distinct, has_ties=largest_tie > 1)

        # In proportion to each value, so that neither the unit nor an outlier drowns the rest.
        jitter = np.abs(values)
        jitter += np.clip(smallest, _NEAREST, 1)
        jitter *= noise
        jitter *= _JITTER * largest_tie
        values += jitter
        return cls(column, values, largest_tie > 1, entropy)

    @cached_property
    def codes(self) -> HostArray:
        """Equal where the given values are."""
        return np.unique(self.given, return_inverse=True)[1]

    @cached_property
    def order(self) -> HostArray:
        return np.argsort(self.values)

    @cached_property
    def ordered(self) -> HostArray:
        return self.values.take(self.order)


def _as_floats(column: HostArray) -> HostArray:
    """A float64 copy. Large integers that lie close together, such as timestamps, are shifted to stay exact."""
    if column.dtype.kind != "f" and column.itemsize == 8 and int(column.max()) - int(column.min()) < EXACT_IN_FLOAT64:
        column = column - column.min()
    return column.astype(np.float64)


def _standardized(values: HostArray, distinct: HostArray, *, has_ties: bool) -> tuple[HostArray, float]:
    """`values`, perhaps overwritten, in standard deviations; and the least magnitude among them but zero."""
    if max(-distinct[0], distinct[-1]) > np.finfo(np.float64).max / 2:  # or a difference could overflow
        values = values / 2
        distinct = distinct / 2
    lower, median, upper = (float(distinct[(len(distinct) - 1) * quarter // 4]) for quarter in (1, 2, 3))
    spread = upper - lower
    scale = _deviation(values, distinct, median)
    # Outliers can inflate the deviation until the other rows look like one point.
    if 0 < _SUSPECT * spread < scale and (scale > spread * max(len(values), _FAR) or _has_strays(distinct, median)):
        scale = spread / _NORMAL_QUARTILES
        if has_ties:  # a repeated sentinel must come near enough for its jitter to be small
            places = np.cumulative_sum(np.minimum(np.diff(distinct) / scale, _FAR), include_initial=True)
            return places[np.searchsorted(distinct, values)], places[1]
    # Centring frees digits for the jitter, but would merge values near zero if there were any to speak of.
    centre = median if abs(median) > _OFFSET * spread else 0.0
    beside = distinct[max(np.searchsorted(distinct, centre) - 1, 0) :][:3]
    values -= centre
    values /= scale
    return np.clip(values, -_FURTHEST, _FURTHEST, out=values), np.abs(beside[beside != centre] - centre).min() / scale


def _deviation(values: HostArray, distinct: HostArray, median: float) -> float:
    exponent = int(np.frexp(max(-distinct[0], distinct[-1]))[1])
    shrunk = np.ldexp(values, -exponent)  # so that no square overflows or vanishes
    shrunk -= np.ldexp(median, -exponent)
    return max(float(np.ldexp(shrunk.std(), exponent)), _SMALLEST)


def _has_strays(distinct: HostArray, median: float) -> bool:
    """Whether the furthest few values lie apart from all others, as a sentinel does and a heavy tail does not."""
    furthest = np.sort(np.abs(distinct - median))[-(len(distinct) // 100 + 2) :]
    return bool((furthest[1:] > _FAR * furthest[:-1]).any())
