"""What all the pairs of one call are counted against, and what is wanted of their tables."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from gpumi._arrays import Array, Space
from gpumi._counting.call import Call
from gpumi._engines.pair_kernels import Lookups, PairSums
from gpumi._statistics.entropy import entropy_from_sum, n_log_n
from gpumi._statistics.sums import Sums
from gpumi._statistics.tabulated import level_mean_table
from gpumi._statistics.target import Target

MOST_TABULATED_ROWS = 1 << 24


class Joint(NamedTuple):
    """The entropies of a variable V, be it one column or a pair, and what it says about the target Y."""

    entropy: Array  # H(V)
    with_target: Array  # H(V, Y)
    information: Array  # I(V; Y), less its expected value if that was asked for
    extra: Array


@dataclass(frozen=True, eq=False)
class PairContext:
    call: Call
    target: Target
    # One more sum over the levels of V: n x the expected I(V; Y), or the number of levels.
    extra: Literal["chance", "levels"] | None = None

    @property
    def space(self) -> Space:
        return self.call.engine.space

    @cached_property
    def lookups(self) -> Lookups | None:
        """The kernels' tables. None where counts cannot index a table: they are weights, or there are too many."""
        if self.call.weights is not None or self.call.n_rows > MOST_TABULATED_ROWS:
            return None
        space = self.space
        counts = self.space.arange(0, self.call.n_rows + 1)
        if self.extra == "chance":
            return Lookups(n_log_n(counts), space.put(level_mean_table(self.target.null)))
        return Lookups(n_log_n(counts), self.extra and space.cast(counts > 0, "float64"))

    @cached_property
    def total(self) -> Array:
        return self.space.full((), self.call.n_effective, "float64")

    def joint(self, sums: PairSums) -> Joint:
        entropy = entropy_from_sum(sums.pair, self.total)
        if self.target.n_classes == 1:
            return Joint(entropy, entropy, self.space.xp.zeros_like(entropy), sums.extra)
        with_target = entropy_from_sum(sums.triple, self.total)
        information = entropy + self.target.entropy - with_target
        if self.extra == "chance":
            information = information - sums.extra / self.total
        return Joint(entropy, with_target, information, sums.extra)

    def pair_sums(self, sums: Sums) -> PairSums:
        """What a pair kernel gives, from sums whose levels are those of V."""
        space = self.space
        if self.extra is None:
            extra = space.xp.zeros_like(sums.cell_sum)
        elif self.lookups is not None:
            extra = sums.over_levels(space.lookup(self.lookups.extra, space.cast(sums.level_counts, "int64")))
        elif self.extra == "levels":
            extra = space.cast(sums.n_levels, "float64")
        else:
            extra = self.target.null.expected(sums.margins) * self.total
        return PairSums(sums.level_sum, sums.cell_sum, extra)
