"""What every job starts from: the rows that have a target, and that target within the strata of any covariates."""

from __future__ import annotations

from dataclasses import dataclass, replace

from gpumi._columns.reading import Reading
from gpumi._columns.targets import bins_within, merged_levels, needs_merging, with_tails
from gpumi._counting.call import Call, Keywords
from gpumi._counting.strata import check_target_varies, evened, read_covariates
from gpumi._counting.targets import joined, read_job_levels, regrouped, reweighed, target_of, within
from gpumi._inputs.job import JobInput
from gpumi._inputs.markers import ONE_VALUE_LEFT
from gpumi._statistics.target import Target


@dataclass(frozen=True)
class Job:
    call: Call
    reading: Reading  # of X
    y: Reading
    strata: Target | None
    labels: list[Target]  # y as it is read; or as classes and then binned, where scoring must decide
    plug_in: Job | None = None  # with the user's own weights, if these are `evened`

    @classmethod
    def start(cls, data: JobInput, keywords: Keywords, work: int | None = None) -> Job:
        required = [data.y, *(data.covariates if keywords.missing != "category" else ())]
        call = Call.start(data.X, replace(keywords, **data.weights), required, work=work)
        reading, y = call.reading(data.X, "feature"), call.reading(data.y, "target", "y", is_main=False)
        job = cls.of(call, reading, y, read_covariates(call, data.covariates) if data.covariates else [])
        if data.has_markers and call.rows is not None and job.labels[0].n_classes == 1:
            raise ValueError(ONE_VALUE_LEFT)
        return job

    @classmethod
    def of(cls, call: Call, reading: Reading, y: Reading, covariates: list[Target]) -> Job:
        strata = None
        if covariates:
            strata = joined(call, covariates)
            reading, y = (replace(each, bins=bins_within(each.bins, strata.n_classes)) for each in (reading, y))
        labels = [target_of(call, levels) for levels in read_job_levels(call, y)]
        check_target_varies(call, labels[0], covariates)
        if strata is None and reading.edges is None and not labels[0].is_binned:
            reading = replace(reading, bins=with_tails(reading.bins, labels[0].host_counts))
        job = cls(call, reading, y, strata, labels)
        if strata is None or (even := evened(call, labels[0], strata)) is call:
            return job
        return cls(even, reading, y, reweighed(even, strata), [reweighed(even, each) for each in labels], job)

    def held_fixed(self, labels: Target) -> Target:
        """Within the strata, if there are any."""
        return labels if self.strata is None else within(self.call, labels, self.strata)

    def scoring_target(self, labels: Target) -> Target:
        """Within the strata, and with the twin that merged tables are counted against, if they are wanted."""
        target = self.held_fixed(labels)
        if self.reading.edges is not None or not needs_merging(self.reading.bins, labels.n_classes, labels.is_binned):
            return target
        if not labels.is_binned:
            return replace(target, merged=target)
        quarters = merged_levels(labels.host_counts[None, :])[0]
        return replace(target, merged=self.held_fixed(regrouped(self.call, labels, quarters)))
