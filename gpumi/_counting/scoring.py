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
from gpumi._engines.finisher import HOST_FINISHER, Finisher
from gpumi._inputs.block import Origin, as_positions
from gpumi._statistics.entropy import snap
from gpumi._statistics.significance import Significance
from gpumi._statistics.sums import Sums
from gpumi._statistics.target import Target

_CONVINCING = 4  # null standard deviations by which categories must beat bins
_TELLING = 0.001  # the adjusted p-value of a column that has a say in how the target is read


class Scored(NamedTuple):
    """A group of columns, in nats, and still in the engine's space."""

    origin: Origin
    is_binned: bool
    mutual_info: Array
    excess: Array  # over chance; can be negative
    levels: Array
    test: Callable[[], Significance]  # its arrays may be there too
    finisher: Finisher = HOST_FINISHER

    @classmethod
    def of(cls, origin: Origin, is_binned: bool, sums: Sums, finisher: Finisher = HOST_FINISHER) -> Scored:
        return cls(origin, is_binned, *finisher.scores(sums), finisher)

    def tested(self, tested: Significance | None = None) -> Scored:
        """With the work for its p-values done."""
        return self._replace(test=partial(Significance, *(tested or self.test())))

    def where(self, is_wanted: HostArray) -> list[Scored]:
        if is_wanted.all() or not is_wanted.any():
            return [self] if is_wanted.any() else []
        columns = np.flatnonzero(is_wanted)
        mutual_info, excess, levels, *tested = (
            Space.of(each).lookup(each, Space.of(each).put(columns)) for each in (*self[2:5], *self.test())
        )
        origin, test = as_positions(self.origin)[columns], partial(Significance, *tested)
        return [Scored(origin, self.is_binned, mutual_info, excess, levels, test, self.finisher)]

    def on_host(self) -> Scored:
        """As far as a result needs it."""
        moved = self._replace(excess=to_host(self.excess), levels=to_host(self.levels), finisher=HOST_FINISHER)
        return moved.tested(Significance(*map(to_host, self.test())))


def score_job(job: Job, look: Callable[[Counted], None] | None = None) -> tuple[list[Scored], int]:
    """The scores, and the place among `job.labels` of the target that they are against.

    `look` is shown each reading of each column.
    """
    targets = [job.scoring_target(labels) for labels in job.labels]

    def finish(engine: Engine, *counted: Counted) -> Iterator[tuple[int, Scored]]:
        for each in counted[:: len(targets)] if look else ():
            look(each)  # type: ignore[misc]
        scored = [Scored.of(entry.block.origin, entry.is_binned, sums, engine.finisher) for entry, sums in counted]
        return ((at, each) for at in range(len(targets)) for each in better_of(*scored[at :: len(targets)]))

    wanted = Wanted(drops_missing=job.call.keywords.missing == "drop", pools_lone=True)
    found = sweep(job.call, job.reading, targets, finish, wanted)
    return better_target(*([each for place, each in found if place == at] for at in range(len(targets))))


def better_of(first: Scored, binned: Scored | None = None) -> list[Scored]:
    """Whole numbers are a quantity, unless reading them as categories wins by far more than chance."""
    if binned is None:
        return [first]
    first, binned = first.tested(), binned.tested()
    space = first.finisher.space
    spread = space.xp.maximum(space.put(first.test().spread), space.put(binned.test().spread))
    wins = to_host(space.put(snap(first.excess - binned.excess)) > _CONVINCING * spread)
    return first.where(wins) + binned.where(~wins)


def better_target(first: list[Scored], binned: list[Scored] | None = None) -> tuple[list[Scored], int]:
    """A whole-number target stays classes only if the columns that predict those predict them better than its bins."""
    if binned is None:
        return first, 0
    first, binned = ([each.tested() for each in groups] for groups in (first, binned))
    as_classes, as_bins = (Significance(*gathered(groups, lambda each: each.test())) for groups in (first, binned))
    xp, is_telling = first[0].finisher.space.xp, as_classes.p_values < _TELLING / len(as_classes.p_values)
    place = int(float(xp.sum(xp.where(is_telling, as_bins.z - as_classes.z, 0.0))) >= 0)
    return [each._replace(test=partial(_doubled, each.test())) for each in (first, binned)[place]], place


def _doubled(test: Significance) -> Significance:
    with (space := Space.of(test.p_values)).current():
        return test._replace(p_values=space.clip(2 * test.p_values, high=1))


def gathered(groups: Sequence[Scored], fields: Callable[[Scored], Sequence[Array]]) -> list[Array]:
    """Arrays of each group, as arrays of all columns in the finisher's space, which must be the current one."""
    space = groups[0].finisher.space
    found = [[space.put(array) for array in fields(each)] for each in groups]
    if len(groups) == 1 and not space.is_host:  # on the host they are always copies
        return found[0]
    return in_column_order([each.origin for each in groups], *zip(*found, strict=True))


def joined_fields(groups: Sequence[Scored], fields: Callable[[Scored], Sequence[Array]]) -> list[HostArray]:
    """The same on the host."""
    with groups[0].finisher.space.current():
        return list(map(to_host, gathered(groups, fields)))


def are_binned(groups: Sequence[Scored]) -> HostArray:
    marks = [np.full(len(each.origin), each.is_binned) for each in groups]
    return np.asarray(in_column_order([each.origin for each in groups], marks)[0])


def settle(job: Job) -> tuple[list[Scored], Reading, Target]:
    """The scores, and the readings of the columns and of the target that they stand for."""
    groups, place = score_job(job)
    return groups, job.reading.settled(are_binned(groups)), job.labels[place]
