"""Entropy and mutual information from sums of n log n, in nats."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from gpumi._arrays import Array, Space

Normalize: TypeAlias = Literal["arithmetic", "geometric", "min", "max", "joint", "x", "y"] | None
Correction: TypeAlias = Literal["miller_madow", "chance"] | None
NORMALIZERS = (None, "arithmetic", "geometric", "min", "max", "joint", "x", "y")
CORRECTIONS = (None, "miller_madow", "chance")

ROUNDING = 1e-13  # nats; a difference of entropies below this is zero
TIE = 1e-12  # nats; scores this close are equal, and the lower index wins


def n_log_n(counts: Array) -> Array:
    space = Space.of(counts)
    counts = space.cast(counts, "float64")
    return counts * space.xp.log(counts + space.cast(counts == 0, "float64"))


def snap(values: Array) -> Array:
    """Make zero what differs from it only by rounding."""
    xp = Space.of(values).xp
    return xp.where(xp.abs(values) < ROUNDING, 0.0, values)


def ratio(top: Array, bottom: Array) -> Array:
    """A quotient that is 0 where the denominator is 0."""
    xp = Space.of(bottom).xp
    return top / xp.where(bottom == 0, xp.inf, bottom)


def entropy_from_sum(total_n_log_n: Array, total: Array) -> Array:
    """H = log n - (sum of c log c) / n, for counts c that add up to n."""
    return snap(ratio(n_log_n(total) - total_n_log_n, total))


def entropy_of_counts(counts: Array) -> Array:
    """The entropy of the counts on the last axis."""
    space = Space.of(counts)
    counts = space.cast(counts, "float64")
    return entropy_from_sum(space.xp.sum(n_log_n(counts), axis=-1), space.xp.sum(counts, axis=-1))


def miller_madow_bias(n_levels: Array, total: Array) -> Array:
    """What the plug-in entropy lacks, to first order."""
    return ratio(Space.of(n_levels).cast(n_levels, "float64") - 1, 2 * total)


class Entropies(NamedTuple):
    x: Array
    y: Array
    joint: Array

    @property
    def mutual_info(self) -> Array:
        return snap(self.x + self.y - self.joint)

    def unbiased(self, n_levels: Sequence[Array], total: Array) -> Entropies:
        """The entropies with Miller and Madow's correction, given the number of occupied levels behind each."""
        return Entropies(*(each + miller_madow_bias(count, total) for each, count in zip(self, n_levels, strict=True)))

    def normalized(self, normalize: Normalize, expected: Array | float = 0.0) -> Array:
        """The ratio (I - expected) / (normalizer - expected), or its numerator if there is no normalizer."""
        excess = snap(self.mutual_info - expected)
        return excess if normalize is None else ratio(excess, snap(self._normalizer(normalize) - expected))

    def _normalizer(self, normalize: str) -> Array:
        xp = Space.of(self.joint).xp
        match normalize:
            case "arithmetic":
                return (self.x + self.y) / 2
            case "geometric":
                return xp.sqrt(xp.abs(self.x * self.y))
            case "min":
                return xp.minimum(self.x, self.y)
            case "max":
                return xp.maximum(self.x, self.y)
        return getattr(self, normalize)
