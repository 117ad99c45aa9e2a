"""Scores every column against a target, with defaults that need no tuning."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

from gpumi._api.scores import FeatureScores
from gpumi._arrays import call_scope, to_host
from gpumi._columns.bin_edges import BinsArgument
from gpumi._counting.call import Keywords
from gpumi._counting.job import Job
from gpumi._counting.scoring import are_binned, score_job
from gpumi._counting.sweep import per_column
from gpumi._engines.array_api import Wanted
from gpumi._engines.full_gpu import shares_gpu
from gpumi._inputs.arrays import is_dask_frame
from gpumi._inputs.block import as_positions
from gpumi._inputs.job import JobInput
from gpumi._inputs.options import Auto, Discrete, EngineName, Missing


@shares_gpu
def score_features(
    X: Any,
    y: Any,
    *,
    given: Any = None,
    names: Any = None,
    base: float = math.e,
    discrete: Discrete = "auto",
    discrete_y: Auto | bool = "auto",
    bins: BinsArgument = "auto",
    missing: Missing | Auto = "auto",
    missing_values: Any = None,
    sample_weight: Any = None,
    frequency_weight: Any = None,
    device: str | None = None,
    engine: EngineName = "auto",
    n_jobs: int | None = None,
    progress: bool | Auto = "auto",
) -> FeatureScores:
    """Score each column of `X` by how much it says about `y`.

    The score is mutual information minus its mean under shuffled labels, so that an ID or noise with many levels
    scores about 0. The unit is nats, or bits with `base=2`. Each column is read as categories or cut into bins,
    as its values suggest (docs/columns.md). Missing values are a level of their own, and rows without a target
    are left out. `given` holds covariates fixed: a vector, a table, or names of columns of `X`, which are then not
    scored. docs/api.md describes the keywords, and docs/streaming.md Dask arrays and dataframes.

    >>> X = [[1, "a"], [2, "a"], [3, "b"], [4, "b"]]
    >>> score_features(X, ["no", "no", "yes", "yes"]).top(1)
    ['x1']
    """
    keywords = Keywords.of(locals())
    if is_dask_frame(X):
        from gpumi._api.partitions import score_partitions

        return score_partitions(locals())
    data = JobInput.read(locals(), takes_dask=True)
    with call_scope():
        return scores_of(Job.start(data, keywords), data.X.names)


def scores_of(job: Job, names: Sequence[str] | None) -> FeatureScores:
    keywords, (groups, place) = job.call.keywords, score_job(job)
    scores = FeatureScores.of(groups, job.held_fixed(job.labels[place]), names, job.call.n_observations, keywords.base)
    if (own := job.plug_in) is None:
        return scores
    target, reading = own.held_fixed(own.labels[place]), own.reading.settled(are_binned(groups))
    wanted = Wanted(keywords.missing == "drop")
    nats, levels = map(to_host, per_column(own.call, reading, target, attrgetter("mutual_info", "n_levels"), wanted))
    return replace(
        scores,
        mutual_info=nats / keywords.unit,
        target_entropy=float(target.entropy[0]) / keywords.unit,
        _groups=[each._replace(levels=levels[as_positions(each.origin)]) for each in scores._groups],
    )
