"""What every job starts from: the rows that count, the target, and what is held fixed."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpumi._arrays import HostArray
from gpumi._columns.quantiles import BinRule
from gpumi._columns.reading import Reading
from gpumi._counting.call import Call, Keywords
from gpumi._counting.make_targets import read_job_levels, read_target, target_of, target_of_codes, within
from gpumi._engines.choose import engine_for
from gpumi._inputs.block import Block, as_positions
from gpumi._inputs.job import JobInput
from gpumi._inputs.markers import ONE_VALUE_LEFT
from gpumi._inputs.options import BINNED
from gpumi._lazy import lazy
from gpumi._scoring.adjustment import Adjustment, within_strata
from gpumi._scoring.held import Grouping, as_covariates, heading_of, read_covariates
from gpumi._scoring.scored import Scored
from gpumi._statistics.covariates import Covariate
from gpumi._statistics.target import Target


@dataclass(frozen=True)
class Job:
    """One call's columns, with the target, covariates and groups that they are scored against."""

    call: Call
    reading: Reading  # of X, with the bins of the measures; `scoring_reading` has its own
    y: Reading
    labels: list[Target]  # y as scoring reads it; or as classes and then binned, where the scores must decide
    covariates: Sequence[Covariate] = ()
    groupings: Sequence[Grouping] = ()
    has_picks: bool = False  # the last covariates are columns of X
    rarest: float = 1  # the share of the rarest label whose tails this one may share

    @classmethod
    def start(cls, data: JobInput, keywords: Keywords, work: int | None = None) -> Job:
        call = Call.start(data.X, replace(keywords, **data.weights), [data.y, *data.covariates], work=work)
        job = cls.of(call, call.reading(data.X, "feature"), call.reading(data.y, "target", "y", is_main=False))
        if data.has_markers and call.rows is not None and job.labels[0].n_classes == 1:
            raise ValueError(ONE_VALUE_LEFT)
        groupings = [Grouping.read(call, keyword, features) for keyword, features in data.groupings.items()]
        return replace(job, covariates=read_covariates(call, data.covariates, job.own_bins), groupings=groupings)

    @classmethod
    def of(cls, call: Call, reading: Reading, y: Reading) -> Job:
        ways = read_job_levels(call, replace(y, bins=y.bins.for_scoring()))
        job = cls(call, reading, y, [target_of(call, levels) for levels in ways])
        return job.with_labels(0) if len(ways) == 1 else job

    @property
    def is_adjusted(self) -> bool:
        return bool(self.covariates or self.groupings) and self.labels[0].n_classes > 1

    @lazy
    def adjustment(self) -> Adjustment | None:
        """The fit of the covariates and groups, if there are any. The target's reading must be settled first."""
        if not self.is_adjusted:
            return None
        (labels,) = self.labels
        return Adjustment.fit(self.call, self.y, labels, self.covariates, self.groupings, are_picks=self.has_picks)

    @lazy
    def scoring_reading(self) -> Reading:
        if self.adjustment is None or self.adjustment.strata is None:
            return replace(self.reading, bins=self.own_bins)
        return replace(self.reading, bins=within_strata(self.reading.bins, self.adjustment.strata).for_scoring())

    @property
    def own_bins(self) -> BinRule:
        """The bins that columns are scored in when there are no strata."""
        bins = self.reading.bins.for_scoring()
        return bins if self.labels[0].is_binned else bins.with_tails(self.labels[0].host_counts, self.rarest)

    @property
    def target(self) -> Target:
        """What scoring counts against."""
        return self.labels[0] if self.adjustment is None else self.adjustment.target

    @property
    def entropy(self) -> float:
        """The most that a column could score."""
        return self.target.host_entropy if self.adjustment is None else self.adjustment.entropy

    @property
    def least_p_value(self) -> float:
        """The smallest p-value that so many groups, or times, allow."""
        return max((each.folds.least_p_value for each in self.adjustment.folds), default=0) if self.adjustment else 0

    def heading(self, n_given_rows: int) -> list[str]:
        """What a result's title says of the job, beside its size."""
        return heading_of(self.covariates, self.groupings, n_given_rows - self.call.n_rows)

    def warn_of_few_groups(self, consequence: str) -> None:
        warnings.warn(
            f"with {' and '.join(map(str, self.groupings))}, no p-value can be below {self.least_p_value:.2g}, so no "
            f"column can be significant by itself among {self.reading.features.n_columns:,}; {consequence}",
            stacklevel=2,
        )

    # Jobs on a part of this one.

    def narrowed(self, positions: HostArray) -> Job:
        """The job for only some columns, with the same fit."""
        job = replace(self, reading=self.reading.narrowed(positions))
        if len(self.labels) == 1:
            vars(job)["adjustment"] = self.adjustment
        return job

    def on_rows(self, rows: HostArray) -> Job:
        """The job for only some of the rows that count. Dask arrays cannot give it."""
        call = self.call.on_rows(rows)

        def taken(reading: Reading) -> Reading:
            blocks = [engine_for(each, call.engine).prepared(each.take_rows(rows)) for each in reading.features.blocks]
            return call.with_weights(replace(reading, features=replace(reading.features, blocks=blocks)))

        covariates = [each.take(rows) for each in self.covariates]
        groupings = [each.take(rows) for each in self.groupings]
        job = Job.of(call, taken(self.reading), taken(self.y))
        return replace(job, covariates=covariates, groupings=groupings, has_picks=self.has_picks)

    def with_labels(self, place: int) -> Job:
        """The job with its target read in just one way: as `labels[place]`."""
        labels = self.labels[place]
        return replace(self, y=self.y.settled(np.array(labels.is_binned)), labels=[labels])

    def on_host(self) -> Job:
        """The job on NumPy copies of its columns, which must be few."""
        call = self.call.on_host(sum(block.n_elements for block in self.reading.features.blocks))
        reading, y = (call.with_weights(copied(each, to_the_host=True)) for each in (self.reading, self.y))
        job = Job.of(call, reading, y)
        return replace(job, covariates=self.covariates, groupings=self.groupings, has_picks=self.has_picks)

    def as_covariates(self, position: int) -> list[Covariate]:
        """A column of X, to be held fixed as a pick. Its gaps are a level of it, and cost no rows."""
        (column,) = self.reading.narrowed(np.array([position])).features.blocks
        name = self.reading.features.describe(position)
        is_declared = bool(self.reading.are_declared(column)[0])
        return as_covariates(self.call, name, column, self.own_bins, is_declared=is_declared)

    def has_same_tables(self, terms: TermJob) -> bool:
        """Whether scoring counts the tables that the terms start from."""
        adjustment = self.adjustment
        if adjustment is not None and (adjustment.is_by_regression or self.groupings):
            return False
        has_same_labels = terms.labels is (self.labels[0] if adjustment is None else adjustment.labels)
        has_same_bins = terms.reading.bins == self.scoring_reading.bins or BINNED not in terms.reading.modes
        return has_same_labels and has_same_bins

    def for_terms(self, scored: Sequence[Scored]) -> TermJob:
        """The job as selection's terms see it, with each column read as it was `scored`."""
        is_binned = np.zeros(len(self.reading.modes), bool)
        for each in scored:
            is_binned[as_positions(each.origin)] = each.is_binned
        adjustment = self.adjustment
        codes = None if adjustment is None else adjustment.term_strata
        strata = None if codes is None else target_of_codes(self.call, codes)
        labels = self.labels[0] if adjustment is None else adjustment.labels
        bins = within_strata(self.reading.bins, codes)
        if strata is None and not labels.is_binned:
            bins = bins.with_tails(labels.host_counts)
        y = replace(self.y, bins=within_strata(self.y.bins, codes))
        if adjustment is not None and adjustment.residual is not None:
            y = replace(y, features=replace(y.features, blocks=[Block.of(adjustment.residual[:, None])], labels={}))
        if labels.is_binned and y.bins != y.bins.for_scoring():
            labels = read_target(self.call, y)
        return TermJob(self.call, replace(self.reading.settled(is_binned), bins=bins), y, labels, strata)


class TermJob(NamedTuple):
    """A job as selection's terms, pairs and explanations see it: in tables, within strata."""

    call: Call
    reading: Reading
    y: Reading  # beside covariates, a quantity's residual
    labels: Target
    strata: Target | None

    @property
    def target(self) -> Target:
        return self.labels if self.strata is None else within(self.call, self.labels, self.strata)


def copied(reading: Reading, *, to_the_host: bool = False) -> Reading:
    """The reading with dense copies of its columns, which must be few."""
    blocks = reading.features.blocks
    copies = [replace(each.loaded().densified().copied(to_the_host=to_the_host), kind=each.kind) for each in blocks]
    return replace(reading, features=replace(reading.features, blocks=copies, index=None, annotations=None))
