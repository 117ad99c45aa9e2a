"""What columns are counted against: rows in groups."""

from __future__ import annotations

from dataclasses import dataclass, replace

from gpumi._arrays import Array, HostArray
from gpumi._lazy import lazy
from gpumi._statistics.entropy import entropy_of_counts
from gpumi._statistics.null import Null


@dataclass(frozen=True, eq=False)
class Target:
    """Counting needs only the first three fields. Within strata, a class is a label in one stratum."""

    codes: Array | None  # one for each row, below `n_classes`; None puts every row in one class
    n_classes: int = 1
    weights: Array | None = None  # float64
    counts: Array | None = None  # the weight of each class
    squares: Array | None = None  # each class's total squared weight, if there are weights
    is_binned: bool = False
    strata: Target | None = None  # what is held fixed
    stratum_of: HostArray | None = None  # each class; ascending

    def take(self, rows: slice) -> Target:
        """For counting some of the rows."""
        codes, weights = (None if each is None else each[rows] for each in (self.codes, self.weights))
        return Target(codes, self.n_classes, weights)

    def squared(self) -> Target | None:
        """The target whose tables hold squared weights, for each stratum; None without weights."""
        if self.weights is None:
            return None
        return replace(self.strata or Target(None), weights=self.weights**2)

    @lazy
    def entropy(self) -> Array:
        assert self.counts is not None
        return entropy_of_counts(self.counts[None, :])

    @lazy
    def null(self) -> Null:
        return Null(self.counts, self.squares)
