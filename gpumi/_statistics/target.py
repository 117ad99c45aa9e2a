"""What columns are counted against: rows in groups."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from gpumi._arrays import Array, HostArray, Space, to_host
from gpumi._lazy import lazy
from gpumi._statistics.entropy import entropy_of_counts, snap
from gpumi._statistics.null import Null


@dataclass(frozen=True, eq=False)
class Target:
    """Rows in classes. Counting needs only the first three fields. With strata, a class is a label in one stratum."""

    codes: Array | None  # one for each row, below `n_classes`; None puts every row in one class
    n_classes: int = 1
    weights: Array | None = None  # float64
    counts: Array = None  # the weight of each class
    squares: Array | None = None  # each class's total squared weight, if there are weights
    is_binned: bool = False
    strata: Target | None = None  # what is held fixed
    stratum_of: HostArray | None = None  # each class; ascending
    are_counts: bool = False  # the weights are whole numbers of rows, and not importances
    known_counts: HostArray | None = None  # `counts`, if the host has them without waiting for a device

    def take(self, rows: slice) -> Target:
        """The target of some of the rows, with only what counting needs."""
        codes, weights = (None if each is None else each[rows] for each in (self.codes, self.weights))
        return Target(codes, self.n_classes, weights, are_counts=self.are_counts)

    @property
    def has_importances(self) -> bool:
        """Whether its rows have weights that are not whole numbers of rows, so that their squares matter."""
        return self.weights is not None and not self.are_counts

    def squared(self) -> Target | None:
        """The target whose tables hold squared weights, for each stratum; None without importances."""
        if self.weights is None or self.are_counts:
            return None
        return replace(self.strata or Target(None), weights=self.weights**2)

    def by_stratum(self, counts: Array) -> Array:
        """Sums over the classes of each stratum, which are on the last axis."""
        runs = np.zeros(self.n_classes, np.int64) if self.stratum_of is None else self.stratum_of
        return Space.of(counts).sum_runs(counts, runs)

    def entropy_of(self, counts: Array) -> Array:
        """The entropy of each row of class counts, given the strata."""
        entropy = entropy_of_counts(counts)
        return entropy if self.stratum_of is None else snap(entropy - entropy_of_counts(self.by_stratum(counts)))

    @lazy
    def entropy(self) -> Array:
        return self.entropy_of(self.counts[None, :])

    @lazy
    def host_counts(self) -> HostArray:
        return to_host(self.counts) if self.known_counts is None else self.known_counts

    @lazy
    def host_entropy(self) -> float:
        return float(self.entropy_of(self.host_counts[None, :])[0])

    @lazy
    def null(self) -> Null:
        return Null(self.host_counts, self.squares, self.stratum_of)
