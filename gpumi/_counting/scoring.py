"""From sums to scores."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from gpumi._arrays import Array, HostArray, Space, to_host
from gpumi._columns.reading import Reading
from gpumi._counting.job import Job
from gpumi._counting.sweep import Counted, in_column_order, sweep
from gpumi._engines.array_api import Engine, Wanted
from gpumi._inputs.block import Origin, as_positions
from gpumi._statistics.entropy import snap
from gpumi._statistics.significance import Significance, significance_of
from gpumi._statistics.sums import Sums
from gpumi._statistics.target import Target

_CONVINCING = 4  # null standard deviations by which categories must beat bins
_FINER = 3  # and by which a full table must beat its merged one
_TELLING = 0.001  # the adjusted p-value of a column that has a say in how the target is read
_MOST_KEPT_MARGINS = 80  # for each column; with more, p-values take less room than what they come from


class Scored(NamedTuple):
    """A group of columns, in nats, and still in the engine's space."""

    origin: Origin
    is_binned: bool
    mutual_info: Array
    excess: Array  # over chance; can be negative
    levels: Array
    test: Callable[[], Significance]

    @classmethod
    def of(cls, origin: Origin, is_binned: bool, sums: Sums) -> Scored:
        information, margins = sums.pooled()
        null = sums.null
        test = partial(significance_of, information, margins.narrowed(null.n_keys), null)
        scored = cls(
            origin, is_binned, sums.mutual_info, snap(information - null.expected(margins)), sums.n_levels, test
        )
        if sums.merged is not None:
            return scored._with_merged(cls.of(origin, is_binned, sums.merged), sums)
        is_bulky = not null.is_shared or (null.n_strata > 1 and margins.sizes.shape[1] > _MOST_KEPT_MARGINS)
        return scored.tested() if is_bulky else scored

    def tested(self, tested: Significance | None = None) -> Scored:
        """With the work for its p-values done."""
        return self._replace(test=partial(Significance, *(tested or self.test())))

    def where(self, is_wanted: HostArray) -> list[Scored]:
        if not is_wanted.any():
            return []
        space, columns = Space.of(self.excess), np.flatnonzero(is_wanted)
        mutual_info, excess, levels = (space.lookup(each, space.put(columns)) for each in self[2:5])
        test = partial(Significance, *(each[columns] for each in self.test()))
        return [Scored(as_positions(self.origin)[columns], self.is_binned, mutual_info, excess, levels, test)]

    def _with_merged(self, merged: Scored, sums: Sums) -> Scored:
        """A weak, smooth signal shows best in the coarse table, and a fine pattern only in the full one."""
        assert sums.merged is not None
        space, full, coarse = sums.space, self.test(), merged.test()
        is_finer = to_host(self.excess - merged.excess) > _FINER * full.spread
        differs = to_host(merged.levels < self.levels) | (sums.merged.target.n_classes < sums.target.n_classes)
        p_values = np.minimum(np.minimum(full.p_values, coarse.p_values) * (1 + differs), 1)
        tested = Significance(p_values, np.maximum(full.z, coarse.z), np.where(is_finer, full.spread, coarse.spread))
        return self._replace(excess=space.xp.where(space.put(is_finer), self.excess, merged.excess)).tested(tested)


def score_job(job: Job, look: Callable[[Counted], None] | None = None) -> tuple[list[Scored], int]:
    """The scores, and the place among `job.labels` of the target that they are against.

    `look` is shown each reading of each column.
    """
    targets = [job.scoring_target(labels) for labels in job.labels]

    def finish(_: Engine, *counted: Counted) -> Iterator[tuple[int, Scored]]:
        for each in counted[:: len(targets)] if look else ():
            look(each)  # type: ignore[misc]
        scored = [Scored.of(entry.block.origin, entry.is_binned, sums) for entry, sums in counted]
        return ((at, each) for at in range(len(targets)) for each in better_of(*scored[at :: len(targets)]))

    wanted = Wanted(drops_missing=job.call.keywords.missing == "drop", pools_lone=True)
    found = sweep(job.call, job.reading, targets, finish, wanted)
    return better_target(*([each for place, each in found if place == at] for at in range(len(targets))))


def better_of(first: Scored, binned: Scored | None = None) -> list[Scored]:
    """Whole numbers are a quantity, unless reading them as categories wins by far more than chance."""
    if binned is None:
        return [first]
    first, binned = first.tested(), binned.tested()
    spread = np.maximum(first.test().spread, binned.test().spread)
    wins = to_host(snap(first.excess - binned.excess)) > _CONVINCING * spread
    return first.where(wins) + binned.where(~wins)


def better_target(first: list[Scored], binned: list[Scored] | None = None) -> tuple[list[Scored], int]:
    """A whole-number target stays classes only if the columns that predict those predict them better than its bins."""
    if binned is None:
        return first, 0
    first, binned = ([each.tested() for each in groups] for groups in (first, binned))
    as_classes, as_bins = (Significance(*joined_fields(groups, lambda each: each.test())) for groups in (first, binned))
    is_telling = as_classes.p_values < _TELLING / len(as_classes.p_values)
    place = int(as_classes.z[is_telling].sum() <= as_bins.z[is_telling].sum())
    tests = ((each, each.test()) for each in (first, binned)[place])
    return [each.tested(test._replace(p_values=np.minimum(2 * test.p_values, 1))) for each, test in tests], place


def joined_fields(groups: Sequence[Scored], fields: Callable[[Scored], Sequence[Array]]) -> list[HostArray]:
    """Arrays of each group, as arrays of all columns on the host."""
    return list(
        map(to_host, in_column_order([each.origin for each in groups], *zip(*map(fields, groups), strict=True)))
    )


def are_binned(groups: Sequence[Scored]) -> HostArray:
    return joined_fields(groups, lambda each: [np.full(len(each.origin), each.is_binned)])[0]


def settle(job: Job) -> tuple[list[Scored], Reading, Target]:
    """The scores, and the readings of the columns and of the target that they stand for."""
    groups, place = score_job(job)
    return groups, job.reading.settled(are_binned(groups)), job.labels[place]
