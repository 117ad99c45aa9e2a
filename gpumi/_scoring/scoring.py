"""Scores a job: counts each column, and gives it the tests that suit it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpumi._arrays import HostArray, to_host
from gpumi._columns.reading import Reading
from gpumi._counting.make_targets import host_codes
from gpumi._counting.sweep import Counted, count_entry, sweep, with_coders
from gpumi._engines.array_api import Engine
from gpumi._inputs.block import as_positions
from gpumi._scoring.adjusted import AdjustedColumns, Summers, cells_per_column
from gpumi._scoring.held import host_values
from gpumi._scoring.job import Job
from gpumi._scoring.scored import Scored, allows_curves, better_reading, better_target, by_order
from gpumi._statistics.covariates import NothingLeft
from gpumi._statistics.curves import MOST_CURVE_CLASSES, MOST_CURVE_LEVELS, Order
from gpumi._statistics.sums import Wanted
from gpumi._statistics.target import Target

_ROWS_PER_TRIAL_CLASS = 32  # with more classes, their tables cost more than the rows
_ROWS_PER_ADDED_CELL = 4  # with fewer, counting again is as fast as adding tables up

Look = Callable[[Counted], None]


def score_job(job: Job, look: Look | None = None) -> tuple[list[Scored], Job]:
    """The scores, and the job with the reading of its target settled. `look` is shown each reading of each column."""
    if len(job.labels) > 1 and (job.is_adjusted or _trial_rows(job) is not None):
        job = settle_target(job)
    scored, place = better_target(_JobScorer(job, look).against_each_target(), job.labels[-1])
    return scored, job.with_labels(place) if len(job.labels) > 1 else job


def score_together(jobs: Sequence[Job]) -> list[list[Scored]]:
    """Score jobs that differ only in their settled targets, so that each column is read and encoded once."""
    first = jobs[0]

    def score(engine: Engine, readings: Sequence[Counted]) -> list[list[Scored]]:
        summers: Summers = {}
        return [_JobScorer(job, summers=summers).columns(engine, readings, job.target) for job in jobs]

    def finish(engine: Engine, counted: Counted, *binned: Counted) -> list[list[list[Scored]]]:
        batches = []
        for places, entry in with_coders(engine, counted.entry):
            readings = [Counted(entry, counted.sums.take(places)), *(each.take(places) for each in binned)]
            batches += [[each.take(at) for each in readings] for at in engine.summing_batches(entry.block, 1)]
        return engine.map(score, batches)

    # The plan must suit the most classes. It is proved against a copy, so that each job still asks for its own sums.
    widest = replace(max((job.target for job in jobs), key=lambda each: each.n_classes))
    found = sweep(first.call, first.scoring_reading, widest, finish)
    return [[scored for batch in found for scored in batch[place]] for place in range(len(jobs))]


def settle_target(job: Job) -> Job:
    """Chooses between classes and bins by plain scores, on a part of the classes if they are very many."""
    if len(job.labels) == 1:
        return job
    trial = replace(job, covariates=(), groupings=())
    rows = _trial_rows(job)
    if rows is not None:
        trial = trial.on_rows(rows)
    _, place = better_target(_JobScorer(trial).against_each_target(), trial.labels[-1])
    return job.with_labels(int(trial.labels[place].is_binned))


def _trial_rows(job: Job) -> HostArray | None:
    """The rows of as many classes, drawn at random, as are cheap to count; None for all."""
    n_classes = job.labels[0].n_classes
    most = max(MOST_CURVE_CLASSES, job.call.n_rows // _ROWS_PER_TRIAL_CLASS)
    if n_classes <= 2 * most or not job.call.engine.takes_rows:
        return None
    is_drawn = np.random.default_rng(0).permutation(n_classes) < most
    return np.flatnonzero(is_drawn[host_codes(job.call, job.labels[0])])


@dataclass(frozen=True)
class _JobScorer:
    job: Job
    look: Look | None = None
    summers: Summers | None = None

    def against_each_target(self) -> list[list[Scored]]:
        job = self.job
        targets = [job.target, *job.labels[1:]]
        reading = job.scoring_reading

        def finish(engine: Engine, *readings: Counted) -> Iterator[tuple[int, Scored]]:
            if self.look is not None:
                for each in readings:
                    self.look(each)
            for place, target in enumerate(targets):
                yield from ((place, each) for each in self.columns(engine, readings, target))

        found = sweep(job.call, reading, targets[0], finish, self._wanted(targets[0]))
        return [[each for at, each in found if at == place] for place in range(len(targets))]

    def columns(self, engine: Engine, readings: Sequence[Counted], target: Target) -> list[Scored]:
        """The scores of some columns. They come as the plan reads them, and then binned if that is in doubt."""
        *doubtful, last = (self._against(engine, each, target) for each in readings)
        found = [each for counted in last for each in self._scored(engine, self.job.scoring_reading, counted)]
        if not doubtful:
            return found
        categories = [each for counted in doubtful[0] for each in self._tested(engine, counted, None)]
        return better_reading(categories, found, self.job.call.n_observations)

    def _wanted(self, target: Target) -> Wanted:
        adjustment = self.job.adjustment
        keeps_tables = self._has_curves(target) and not self.job.reading.is_declared.all()
        if adjustment is not None and adjustment.covariates:
            keeps_tables = adjustment.is_by_regression or (keeps_tables and adjustment.row_of_each_class is not None)
        return Wanted(self.job.call.keywords.missing == "drop", pools_lone=True, keeps_tables=keeps_tables)

    def _has_curves(self, target: Target) -> bool:
        adjustment = self.job.adjustment
        return allows_curves(target if adjustment is None else adjustment.labels)

    def _against(self, engine: Engine, counted: Counted, target: Target) -> Iterable[Counted]:
        """The columns' sums against `target`. A second target bins the first, so small tables are just added up."""
        entry, sums = counted
        if sums.target is target:
            return [counted]
        wanted = self._wanted(target)
        n_rows = self.job.call.n_rows
        are_small = sums.tables is not None and _ROWS_PER_ADDED_CELL * math.prod(sums.tables.shape[1:]) <= n_rows
        if not are_small or sums.class_counts is not None:
            return count_entry(engine, entry, target, wanted)
        sizes = sums.target.host_counts
        bin_of_class = np.searchsorted(np.cumsum(target.host_counts), np.cumsum(sizes) - sizes / 2)
        tables = engine.space.sum_runs(sums.tables, bin_of_class)
        squares = None if sums.squares is None else sums.squares[:, :, None]
        wanted = wanted._replace(pools_lone=not entry.is_binned)
        added = engine.sums_of_tables(tables, squares, target, n_rows, sums.missing is not None, wanted)
        return [Counted(entry, added)]

    def _scored(self, engine: Engine, reading: Reading, counted: Counted) -> Iterator[Scored]:
        """Parts the columns by the curves that they have."""
        entry, sums = counted
        has_curves = ~reading.are_declared(entry.block) & self._has_curves(sums.target)
        if sums.tables is None and has_curves.any():
            has_curves = has_curves & (sums.n_values <= MOST_CURVE_LEVELS)
            if self.job.adjustment is None and not sums.target.is_binned and sums.target.n_classes > 2:
                has_curves = has_curves & (sums.n_values > 2)  # which spares most words of a text their tables
        for order, is_wanted in by_order(has_curves, reading.features.are_ordered(entry.block), sums.target).items():
            for part in counted.where(is_wanted):
                yield from self._tested(engine, part, order)

    def _tested(self, engine: Engine, counted: Counted, order: Order) -> Iterator[Scored]:
        """Columns with the same curves, by the plain tests wherever those will do."""
        adjustment = self.job.adjustment
        is_adjusted = adjustment is not None and bool(order or adjustment.is_by_regression or adjustment.folds)
        needs_tables = order is not None and not (is_adjusted and self.job.covariates)
        for each in self._with_tables(engine, counted) if needs_tables else [counted]:
            is_plain = np.array([not is_adjusted])
            if is_adjusted and order is None:  # an ID scores 0 whatever is held fixed, and has a level for each row
                is_plain = to_host(each.sums.n_levels) == self.job.call.n_observations
            for entry, sums in each.where(is_plain):
                yield Scored(entry.block.origin, entry.is_binned, engine.finisher.scores(sums, order), engine.finisher)
            for part in each.where(~is_plain):
                yield from self._adjusted(engine, part, order)

    def _with_tables(self, engine: Engine, counted: Counted) -> Iterator[Counted]:
        """The columns with their tables. Those that were sorted, or read as sparse entries, are counted again."""
        if counted.sums.tables is not None:
            yield counted
            return
        target = counted.sums.target
        for _, entry in with_coders(engine, counted.entry):
            yield from count_entry(engine, entry, target, self._wanted(target))

    def _adjusted(self, engine: Engine, counted: Counted, order: Order) -> Iterator[Scored]:
        adjustment = self.job.adjustment
        assert adjustment is not None

        def score(worker: Engine, batch: Counted) -> list[Scored]:
            columns = AdjustedColumns(worker, adjustment, batch, order, self.summers)
            scored = Scored(batch.entry.block.origin, batch.entry.is_binned, columns.scores(), engine.finisher)
            needs_own = columns.need_own_fit()
            refitted = [each for part in scored.where(needs_own) for each in self._refitted(part)]
            return [*scored.where(~needs_own), *refitted]

        for places, entry in with_coders(engine, counted.entry):
            assert entry.coder is not None
            sums = counted.sums.take(places)
            if counted.entry.coder is None and (adjustment.covariates or order is None):
                sums = replace(sums, tables=None)  # their codes are not this coder's
            cells = cells_per_column(adjustment, entry.coder.n_codes, order)
            if adjustment.row_of_each_class is None or sums.tables is None:
                batches = engine.summing_batches(entry.block, cells)
            else:  # the tables give the sums, so no codes take up room
                batches = engine.batches(len(sums), cells)
            for found in engine.map(score, list(map(Counted(entry, sums).take, batches))):
                yield from found

    def _refitted(self, scored: Scored) -> Iterator[Scored]:
        """Each column scored again, with a fit on the rows in which it has a value."""
        for place, position in enumerate(as_positions(scored.origin)):
            job = self.job.narrowed(np.array([position])).on_host()
            values = host_values(job.reading.features.blocks[0])
            job = replace(job, reading=job.reading.settled(np.array(scored.is_binned)))
            try:
                ((own,), _) = score_job(job.on_rows(np.flatnonzero(values == values)))
            except NothingLeft:
                (own,) = scored.where(np.arange(len(scored.origin)) == place)
                scores = own.scores._replace(excess=0 * own.scores.excess, table_excess=0 * own.scores.excess)
                own = own._replace(scores=scores).with_p_values(np.ones(1))
            yield own._replace(finisher=scored.finisher)
