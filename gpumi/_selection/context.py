"""What all the pairs of one call are counted against, and what is wanted of their tables."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from gpumi._arrays import Array, Space
from gpumi._columns.quantiles import Bins
from gpumi._counting.job import Job, Reading
from gpumi._counting.sweep import in_column_order, sweep
from gpumi._counting.tally import Tally
from gpumi._counting.variable import Variable
from gpumi._engines.array_api import Term
from gpumi._engines.pair_kernels import Lookups, PairSums
from gpumi._inputs.block import Block
from gpumi._inputs.features import Features
from gpumi._inputs.options import CATEGORIES
from gpumi._statistics.entropy import entropy_from_sum, n_log_n
from gpumi._statistics.tabulated import level_mean_table

_MOST_TABULATED_ROWS = 1 << 24


def _is_occupied(counts: Array) -> Array:
    return Space.of(counts).cast(counts > 0, "float64")


class Joint(NamedTuple):
    """Of a variable V, be it one column or a pair, and the target Y."""

    entropy: Array  # H(V)
    with_target: Array  # H(V, Y)
    information: Array  # I(V; Y), less its expected value if that was asked for
    extra: Array


@dataclass(frozen=True, eq=False)
class PairContext:
    job: Job
    against: Variable
    # One more sum over the levels of V: n x the expected I(V; Y), or the number of levels.
    extra: Literal["chance", "levels"] | None = None

    @property
    def space(self) -> Space:
        return self.job.engine.space

    @cached_property
    def lookups(self) -> Lookups | None:
        """None where counts cannot index a table: they are weights, or there are too many."""
        if self.job.weights is not None or self.job.n_rows > _MOST_TABULATED_ROWS:
            return None
        counts = self.space.arange(0, self.job.n_rows + 1)
        return Lookups(n_log_n(counts), self.extra and self.extra_term(counts))

    @cached_property
    def extra_term(self) -> Term:
        """What levels of given sizes add to `extra`. Engines cache it, so it must hold on to no data."""
        if self.extra == "levels":
            return _is_occupied
        space, n_rows = self.space, self.job.n_rows
        table = space.put(level_mean_table(self.against.null))
        return lambda counts: space.lookup(table, space.clip(space.cast(counts, "int64"), high=n_rows))

    @cached_property
    def _total(self) -> Array:
        return self.space.full((), self.job.n_effective, "float64")

    def joint(self, sums: PairSums) -> Joint:
        entropy = entropy_from_sum(sums.pair, self._total)
        if self.against.target.n_classes == 1:
            return Joint(entropy, entropy, self.space.xp.zeros_like(entropy), sums.extra)
        with_target = entropy_from_sum(sums.triple, self._total)
        information = entropy + self.against.entropy - with_target
        if self.extra == "chance":
            information = information - sums.extra / self._total
        return Joint(entropy, with_target, information, sums.extra)

    def sums_of(self, tally: Tally) -> PairSums:
        """The sums that a pair kernel gives, from a tally whose levels are those of V."""
        space = self.space
        if self.extra is None:
            extra = space.xp.zeros_like(tally.cell_sum)
        elif self.extra == "levels":
            extra = space.cast(tally.n_levels, "float64")
        elif self.lookups is None:
            extra = tally.expected * self._total
        else:
            extra = tally.over_levels(self.extra_term(tally.level_counts))
        return PairSums(tally.level_sum, tally.cell_sum, extra)

    def per_column(
        self,
        block: Block,
        measure: Callable[[Tally], Sequence[Array]],
        *,
        drops_missing: bool = False,
        keeps_cells: bool = False,
    ) -> list[Array]:
        """Count a block of categories, and join what `measure` gives for each of its tallies."""
        quiet = replace(self.job.placement, progress=False)
        job = replace(self.job, placement=quiet, missing="drop" if drops_missing else "category")
        reading = Reading(Features("codes", [block]), "discrete", np.full(block.shape[1], CATEGORIES), Bins(2))
        pieces = sweep(
            job,
            reading,
            self.against,
            lambda _, tally: (tally.block.positions, *measure(tally)),
            use="table",
            keeps_cells=keeps_cells,
        )
        return in_column_order(*zip(*pieces, strict=True))
