"""What a job with many targets settles once for all of them: the rows, the strata, and how X is read."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpumi._arrays import HostArray
from gpumi._columns.coders import Edges
from gpumi._columns.reading import MANY_VALUES, Reading, Use
from gpumi._columns.targets import bins_within, with_tails
from gpumi._counting.call import Call, Keywords
from gpumi._counting.direction import directions
from gpumi._counting.job import Job
from gpumi._counting.levels import Levels
from gpumi._counting.scoring import Scored
from gpumi._counting.strata import read_covariates
from gpumi._counting.sweep import Counted, sweep
from gpumi._counting.targets import constant_target, joined, read_job_levels, target_of
from gpumi._engines.array_api import Engine
from gpumi._engines.choose import engine_for
from gpumi._inputs.block import Block
from gpumi._inputs.features import Features, class_names, quantity_error
from gpumi._inputs.job import JobInput
from gpumi._inputs.options import Placement
from gpumi._memory import check_fits
from gpumi._pairs.context import PairContext
from gpumi._pairs.encode import encode_levels
from gpumi._pairs.group import Group
from gpumi._statistics.target import Target
from gpumi._targets.labels import Labels

_BYTES_PER_PAIR = 64
_TARGETS_PER_PASS = 8  # that are counted in the time of one pass over X
_THIN = 200  # cells for each entry of a sparse X; with more, following the entries for each target beats tiles

Readings = list[list[Levels]]  # some columns as the plan reads them; and then binned, if that is in doubt


@dataclass(frozen=True)
class ManyJobs:
    data: JobInput
    keywords: Keywords
    call: Call  # with the rows that any target may use
    covariates: list[Target]
    Y: Features  # of those rows
    classes: Target | None  # if each target is one of these against the rest

    @classmethod
    def start(cls, data: JobInput, keywords: Keywords) -> ManyJobs:
        X, y = data.X, data.y
        required = [*[y] * y.is_vector, *(data.covariates if keywords.missing != "category" else ())]
        work = sum(block.n_elements for block in X.blocks) * (1 + y.n_columns // _TARGETS_PER_PASS)
        call = Call.start(X, replace(keywords, **data.weights), required, work=work)
        Y, classes = _each_class(call, y) if y.is_vector else (y.take_rows(call.rows), None)
        n_bytes = (_BYTES_PER_PAIR * X.n_columns + 8 * call.n_rows) * Y.n_columns
        check_fits(n_bytes, f"{X.n_columns} features against {Y.n_columns} targets", "pass some targets at a time")
        return cls(data, keywords, call, read_covariates(call, data.covariates) if data.covariates else [], Y, classes)

    def together(self) -> dict[int, tuple[list[Scored], Target]]:
        """The scores against the targets that tiles can serve, by position."""
        plain = [levels for each in self._targets if len(each) == 1 for levels in _plain(each[0])]
        if not (plain and self._suits_tiles):
            return {}
        context = PairContext(self.call, constant_target(self.call))
        labels = Labels(context, [Group(context, each) for each in encode_levels(plain)], self.classes)
        found = zip(*(labels.score(each, self._alone.bins) for each in self._columns), strict=True)
        return {
            position: ([each for piece in pieces for each in piece], target)
            for position, target, pieces in zip(labels.positions.tolist(), labels.targets, found, strict=True)
        }

    def job(self, position: int) -> Job:
        """For one target as if it were alone, but with the edges that all share."""
        call = self.call
        if position in self._with_gaps:
            return self._shared(Job.start(self.data._replace(y=self.data.y.column(position)), self.keywords))
        y = _reading(call, self.Y.column(position), "target")
        return self._shared(Job.of(call, self._alone, y, self.covariates))

    def directions(self) -> HostArray:
        x = (levels for each in self._columns for levels in each[-1])
        y = (levels for each in self._targets for levels in each[0])
        return directions(self.call, self._strata, (self.data.X, x), (self.Y, y))

    def _shared(self, job: Job) -> Job:
        reading = replace(job.reading, cuts=self._cuts, bins=replace(job.reading.bins, count=self._alone.bins.count))
        call = replace(job.call, keywords=replace(job.call.keywords, placement=self._quiet))
        return replace(job, call=call, reading=reading, plug_in=job.plug_in and self._shared(job.plug_in))

    @property
    def _quiet(self) -> Placement:
        """One progress bar counts the targets."""
        return replace(self.keywords.placement, progress=False)

    @cached_property
    def _strata(self) -> Target | None:
        return joined(self.call, self.covariates) if self.covariates else None

    @cached_property
    def _alone(self) -> Reading:
        """Of X, before any label adds its tails."""
        reading = self.call.reading(self.data.X, "feature")
        if self._strata is None:
            return reading
        return replace(reading, bins=bins_within(reading.bins, self._strata.n_classes))

    @cached_property
    def _targets(self) -> list[Readings]:
        return _read(self.call, _reading(self.call, self.Y, "feature"))

    @cached_property
    def _columns(self) -> list[Readings]:
        reading = self._alone
        if self._strata is None and reading.edges is None and (counts := list(self._class_counts())):
            rarest = min(counts, key=lambda each: each.min() / each.sum())
            reading = replace(reading, bins=with_tails(reading.bins, rarest))
        return _read(self.call, reading)

    def _class_counts(self) -> Iterator[HostArray]:
        """Of each target that is a few classes."""
        for levels in (levels for each in self._targets for levels in each[0] if not levels.is_binned):
            for counts in levels.counts[:, : levels.coder.n_codes - levels.coder.has_missing]:
                if 2 <= np.count_nonzero(counts) <= MANY_VALUES:
                    yield counts[counts > 0]

    @cached_property
    def _cuts(self) -> list[tuple[HostArray, Edges]]:
        found = (levels for each in self._columns for levels in each[-1] if levels.is_binned)
        return [(each.block.positions, each.coder) for each in found if isinstance(each.coder, Edges)]

    @cached_property
    def _with_gaps(self) -> set[int]:
        found = (levels for each in self._targets for levels in each[0])
        return {position for levels in found for position in levels.block.positions[levels.has_missing].tolist()}

    @property
    def _suits_tiles(self) -> bool:
        X, found = self.data.X, (levels for each in self._columns for levels in each[0])
        drops = self.keywords.missing == "drop" and any(levels.has_missing.any() for levels in found)
        is_thin = _THIN * sum(block.n_elements for block in X.blocks) < X.n_rows * X.n_columns
        return not (self.covariates or self.call.weights is not None or drops or (is_thin and self.classes is None))


def _reading(call: Call, Y: Features, use: Use) -> Reading:
    """Of targets that have only the call's rows already."""
    return replace(call, rows=None).reading(Y, use, "y", is_main=False)


def _read(call: Call, reading: Reading) -> list[Readings]:
    def finish(_: Engine, *counted: Counted) -> list[Readings]:
        own = engine_for(counted[0].entry.block, call.engine)  # not the share of one thread
        return [[list(Levels.of(own, entry, sums.level_counts)) for entry, sums in counted]]

    return sweep(call, reading, [constant_target(call)], finish)


def _plain(found: list[Levels]) -> Iterator[Levels]:
    for levels in (each for each in found if not each.is_binned):
        if len(columns := np.flatnonzero(~levels.has_missing & (levels.n_levels <= MANY_VALUES))):
            yield levels.take(columns)


def _each_class(call: Call, y: Features) -> tuple[Features, Target]:
    """A column for each class, true in its rows."""
    space, levels = call.engine.space, read_job_levels(call, call.reading(y, "target", "y", is_main=False))[0]
    if levels.is_binned:
        raise quantity_error(y.argument)
    classes = target_of(call, levels)
    assert classes.codes is not None
    check_fits(8 * call.n_rows * classes.n_classes, f"{classes.n_classes} classes as targets", "join rare classes")
    marks = space.cast(classes.codes, "int64")[:, None] == space.arange(0, classes.n_classes)
    return Features(y.argument, [Block.of(marks, "labels")], names=class_names(next(levels.values(y)))), classes
