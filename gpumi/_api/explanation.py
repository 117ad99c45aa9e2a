"""Why a column scored as it did. Explanations that were pickled at 0fe7021 look for their class in this module."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gpumi._arrays import call_scope, to_host
from gpumi._columns.bin_edges import BinsArgument
from gpumi._counting.call import Keywords
from gpumi._engines.full_gpu import shares_gpu
from gpumi._inputs.job import JobInput
from gpumi._inputs.options import Auto, Discrete, EngineName, Missing, find_columns
from gpumi._report.explanation import Explainer, Explanation, ShownColumn
from gpumi._scoring.job import Job
from gpumi._scoring.scoring import score_job, settle_target


@shares_gpu
def explain(
    X: Any,
    y: Any,
    column: str | int,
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
) -> Explanation:
    """The ranges, counts and target rates behind the score of one `column` of `X`, by name or index.

    The column is read as `score_features` reads it, given the same keywords.

    Examples
    --------
    >>> explain([["a"], ["a"], ["b"], ["b"]], [0, 0, 1, 1], 0, base=2).information.round(6).tolist()
    [0.5, 0.5]
    """
    keywords = Keywords.of(locals())
    data = JobInput.read(locals())
    (position,) = find_columns([column], data.X, "column")
    with call_scope():
        job = settle_target(Job.start(data, keywords))  # in which the other columns have a say
        (scored,), _ = score_job(job.narrowed(np.array([position])))
        mutual_info = float(to_host(scored.scores.mutual_info)[0]) / keywords.unit
        return Explainer(job).explain(ShownColumn.of(job, job.scoring_reading, position, scored.is_binned), mutual_info)
