"""Scores every column against a target, with defaults that need no tuning."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gpumi._api.scores import FeatureScores
from gpumi._arrays import call_scope
from gpumi._columns.bin_edges import BinsArgument
from gpumi._counting.call import Keywords
from gpumi._engines.full_gpu import shares_gpu
from gpumi._inputs.arrays import is_dask_frame
from gpumi._inputs.features import Features
from gpumi._inputs.job import JobInput
from gpumi._inputs.options import Auto, Discrete, EngineName, Missing
from gpumi._scoring.job import Job
from gpumi._scoring.scored import Scored
from gpumi._scoring.scoring import score_job

_USUAL_LEVEL = 0.05


@shares_gpu
def score_features(
    X: Any,
    y: Any,
    *,
    given: Any = None,
    groups: Any = None,
    time: Any = None,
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

    The score is mutual information beyond what chance would give, so that an ID or noise with many levels scores
    about 0. Ordered columns are also tested for a trend and a curve, which finds weak effects in few rows. The unit is
    nats, or bits with `base=2`. Each column is read as categories or cut into bins, as its values suggest. Missing
    values are a level of their own, and rows without a target are left out.

    `given` holds covariates fixed: a vector, a table, or names of columns of `X`, which are then not scored. If rows
    are not independent, `groups` says whose each one is, and `time` when it was seen; only what carries over to other
    groups or periods then counts. docs/api.md describes the other keywords.

    Examples
    --------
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
        return scores_of(*score_job(Job.start(data, keywords)), data.X)


def scores_of(scored: Sequence[Scored], job: Job, X: Features) -> FeatureScores:
    if job.least_p_value * X.n_columns >= _USUAL_LEVEL:
        job.warn_of_few_groups("go by the scores")
    keywords = job.call.keywords
    scores = FeatureScores.of(scored, job.target, X.names, job.call.n_observations, keywords.base)
    return replace(scores, target_entropy=job.entropy / keywords.unit, _heading=tuple(job.heading(X.n_rows)))
