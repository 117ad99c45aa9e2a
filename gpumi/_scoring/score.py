"""The steps by which every column is scored against a target."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpumi._api.scores import FeatureScores, ScoredColumns, kind_name
from gpumi._arrays import to_host
from gpumi._columns.bin_edges import BinsArgument
from gpumi._counting.counter import Counter
from gpumi._counting.dense import tally_binned
from gpumi._counting.job import Job, Reading
from gpumi._counting.sweep import in_column_order, sweep
from gpumi._counting.tally import Tally
from gpumi._counting.variable import Variable, encode_variable
from gpumi._inputs.features import Features
from gpumi._inputs.options import Auto, Discrete, Missing, Placement, check_choice, nats_per_unit
from gpumi._statistics.entropy import snap
from gpumi._statistics.null import Null

_CONVINCING = 4  # null standard deviations by which categories must beat bins


def prepare_job(
    features: Features,
    target: Features,
    placement: Placement,
    discrete: Discrete,
    discrete_y: Auto | bool,
    bins: BinsArgument,
    missing: Missing,
    sample_weight: Any,
    work: int | None = None,
) -> tuple[Job, Reading, Variable]:
    """What every job starts from: the rows that have a target, and that target encoded."""
    check_choice("missing", missing, ("category", "raise"))
    job = Job.prepare(
        features,
        placement,
        bins=bins,
        missing=missing,
        sample_weight=sample_weight,
        required=[target],
        work=work,
    )
    reading = job.reading(features, discrete, takes_edges=True)
    return job, reading, encode_variable(job, job.reading(target, discrete_y, "discrete_y"), "job")


def score_columns(job: Job, reading: Reading, against: Variable) -> list[ScoredColumns]:
    return [group for groups in sweep(job, reading, against, _better_reading, use="job") for group in groups]


def collect_scores(
    groups: Sequence[ScoredColumns], against: Variable, names: Sequence[str] | None, n_rows: int, base: float
) -> FeatureScores:
    unit = nats_per_unit(base)
    positions, *fields, margins = zip(*groups, strict=True)
    mutual_info, excess, levels, is_binned = in_column_order(positions, *fields)
    return FeatureScores(
        scores=np.maximum(excess, 0) / unit,
        mutual_info=mutual_info / unit,
        levels=levels,
        n_rows=n_rows,
        target_entropy=float(against.entropy[0]) / unit,
        target_kind=kind_name(against.is_binned),
        base=base,
        _excess=excess,
        _is_binned=is_binned,
        _names=names,
        _null=against.null,
        _margins=list(zip(positions, margins, strict=True)),
    )


def score_tally(tally: Tally) -> ScoredColumns:
    information = tally.entropies.mutual_info
    positions = tally.block.positions
    return ScoredColumns(
        positions,
        to_host(information),
        to_host(snap(information - tally.expected)),
        to_host(tally.n_levels),
        np.full(len(positions), tally.is_binned),
        tally.margins.to_host(),
    )


def better_of(categories: ScoredColumns, binned: ScoredColumns, null: Null) -> list[ScoredColumns]:
    """Whole numbers are a quantity, unless reading them as categories wins by far more than chance."""
    spread = np.sqrt(np.maximum(*(null.shape(each.margins).variance for each in (categories, binned)))) / null.n_rows
    wins = snap(categories.excess - binned.excess) > _CONVINCING * spread
    return [each.take(np.flatnonzero(kept)) for each, kept in ((categories, wins), (binned, ~wins)) if kept.any()]


def _better_reading(counter: Counter, tally: Tally) -> list[ScoredColumns]:
    scored, reading = score_tally(tally), counter.reading
    if tally.is_binned or scored.levels.max() <= reading.few_values:
        return [scored]
    doubtful = reading.is_automatic(tally.block) & (tally.n_values > reading.few_values)
    groups = [] if doubtful.all() else [scored.take(np.flatnonzero(~doubtful))]
    if doubtful.any():
        for binned in tally_binned(counter, tally.block.take_columns(np.flatnonzero(doubtful))):
            categories = scored.take(np.searchsorted(scored.positions, binned.block.positions))
            groups += better_of(categories, score_tally(binned), counter.against.null)
    return groups
