"""What a job with many targets settles once for all of them: the rows, the edges, and what is held fixed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from gpumi._arrays import HostArray, slices
from gpumi._columns.quantiles import BinRule
from gpumi._columns.reading import Reading
from gpumi._counting.call import Call, Keywords
from gpumi._counting.make_targets import constant_target
from gpumi._counting.sweep import sweep
from gpumi._inputs.job import JobInput
from gpumi._lazy import lazy
from gpumi._machine import check_fits
from gpumi._scoring.held import Grouping, heading_of, read_covariates
from gpumi._scoring.job import Job
from gpumi._scoring.scored import Scored
from gpumi._scoring.scoring import score_job, score_together, settle_target
from gpumi._statistics.covariates import Covariate, NothingLeft
from gpumi._statistics.labels import LabelSizes
from gpumi._targets.forms import ClassTargets, ColumnTargets
from gpumi._targets.labels import LabelScorer, Sheet

_BYTES_PER_PAIR = 64
_TARGETS_PER_PASS = 8  # that are counted in the time of one pass over X
_VALUES_IN_FITS = 1 << 21  # of the covariates, over all jobs that are held at once
_MOST_JOBS = 32


@dataclass(frozen=True)
class ManyJobs:
    data: JobInput
    keywords: Keywords
    call: Call  # with the rows that any target may use
    reading: Reading  # of X
    targets: ClassTargets | ColumnTargets
    _covariates: dict[BinRule, list[Covariate]] = field(default_factory=dict)

    @classmethod
    def start(cls, data: JobInput, keywords: Keywords) -> ManyJobs:
        X = data.X
        y = data.y
        keywords = replace(keywords, placement=replace(keywords.placement, progress=False))  # one bar counts targets
        work = sum(block.n_elements for block in X.blocks) * (1 + y.n_columns // _TARGETS_PER_PASS)
        call = Call.start(X, replace(keywords, **data.weights), [*[y] * y.is_vector, *data.covariates], work=work)
        targets = ClassTargets.read(call, y) if y.is_vector else ColumnTargets.read(call, y)
        n_targets = len(targets.names)
        what = f"{X.n_columns} features against {n_targets} targets"
        check_fits(_BYTES_PER_PAIR * X.n_columns * n_targets, what, "pass some targets at a time")
        return cls(data, keywords, call, replace(call.reading(X, "feature"), known_edges={}), targets)

    def sheets(self) -> Iterator[Sheet]:
        """The scores against the labels, if nothing but their counts is needed. Common ones get no tails."""
        if self.call.weights is not None or self.data.covariates or self.data.groupings:
            return
        blocks = self.reading.features.blocks
        if self.keywords.missing == "drop" and any(len(block.columns_with_gaps()) for block in blocks):
            return
        positions, n_positive = self.targets.labels
        is_rare = self._bins.needs_tails(self._shares)
        rare_bins = self._bins.with_tails(np.array([self._rarest, 1 - self._rarest]))
        for bins, places in ((self._bins, np.flatnonzero(~is_rare)), (rare_bins, np.flatnonzero(is_rare))):
            for part in slices(len(places), self.call.engine.labels_at_once):
                some = places[part]
                sizes = LabelSizes(n_positive[some], self.call.n_rows)
                scorer = LabelScorer(self.reading, sizes, self.targets.counter(positions[some]))
                pieces = sweep(self.call, replace(self.reading, bins=bins), constant_target(self.call), scorer.pieces)
                yield Sheet(positions[some], sizes, pieces, self.call.engine.finisher)

    def score_each(self, positions: list[int]) -> Iterator[tuple[int, list[Scored], Job]]:
        """These targets, each as a job. Those with covariates or groups, and the same bins, share a pass over X."""
        n_at_once = _VALUES_IN_FITS // (self.call.n_rows * (1 + len(self.data.covariates)))
        for part in slices(len(positions), min(n_at_once, _MOST_JOBS)):
            alike: dict[BinRule, dict[int, Job]] = {}
            for position in positions[part]:
                job = self._job(position)
                try:
                    job = settle_target(job) if job.is_adjusted else job
                    bins = job.scoring_reading.bins  # which fits the covariates
                except NothingLeft as error:
                    raise NothingLeft(f"for the target {self.targets.names[position]!r}: {error}") from None
                if job.is_adjusted and job.call is self.call:
                    alike.setdefault(bins, {})[position] = job
                else:
                    yield position, *score_job(job)
            for jobs in alike.values():
                yield from zip(jobs, score_together(list(jobs.values())), jobs.values(), strict=True)

    def _job(self, position: int) -> Job:
        """The job for one target as if it were alone. One with gaps shares nothing, since its rows are its own."""
        y = self.targets.column(position)  # which has only the call's rows already
        if len(y.blocks[0].columns_with_gaps()):
            return Job.start(self.data._replace(y=self.data.y.column(position)), self.keywords)
        job = Job.of(self.call, self.reading, replace(self.call, rows=None).reading(y, "target", "y", is_main=False))
        job = replace(job, rarest=self._rarest if position in self.targets.labels.positions else 1)
        return replace(job, covariates=self._covariates_for(job.own_bins), groupings=self._groupings)

    def heading(self) -> list[str]:
        covariates = self._covariates_for(next(iter(self._covariates), self._bins))
        return heading_of(covariates, self._groupings, self.data.X.n_rows - self.call.n_rows)

    def _covariates_for(self, bins: BinRule) -> list[Covariate]:
        if bins not in self._covariates:
            self._covariates[bins] = read_covariates(self.call, self.data.covariates, bins)
        return self._covariates[bins]

    @lazy
    def _bins(self) -> BinRule:
        return self.reading.bins.for_scoring()

    @lazy
    def _shares(self) -> HostArray:
        """The share of each label or of its rest, whichever is rarer."""
        weights = self.targets.labels.weights
        return np.asarray(np.minimum(weights, self.call.n_effective - weights) / self.call.n_effective)

    @lazy
    def _rarest(self) -> float:
        return float(self._shares.min(initial=0.5))

    @lazy
    def _groupings(self) -> list[Grouping]:
        return [Grouping.read(self.call, keyword, features) for keyword, features in self.data.groupings.items()]
