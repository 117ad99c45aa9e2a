"""Scores every column against many targets."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gpumi._api.each_target import EachTarget
from gpumi._api.scoring import scores_of
from gpumi._api.target_scores import TargetScores
from gpumi._arrays import call_scope
from gpumi._columns.bin_edges import BinsArgument
from gpumi._counting.call import Keywords
from gpumi._engines.full_gpu import shares_gpu
from gpumi._inputs.job import JobInput
from gpumi._inputs.options import Auto, Discrete, EngineName, Missing
from gpumi._progress import Progress
from gpumi._targets.shared import ManyJobs


@shares_gpu
def score_targets(
    X: Any,
    Y: Any,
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
) -> TargetScores:
    """Score each column of `X` against each column of `Y`, or against each class of a 1-D `Y`.

    `Y` is a table or a list of names of columns of `X`. A 1-D `Y`, or one name, stands for each of its classes against
    the rest, in sorted order. Each target scores as in `score_features`, whose keywords these are, except that rare
    labels share the bins of the rarest. A missing label leaves its row out for that target only. See docs/targets.md.

    Examples
    --------
    >>> X = [[9, 0], [8, 0], [0, 0], [0, 0], [0, 7], [0, 7]]
    >>> score_targets(X, ["a", "a", "b", "b", "c", "c"]).top(1, direction="up")
    {'a': ['x0'], 'b': [], 'c': ['x1']}
    """
    keywords = Keywords.of(locals())
    data = JobInput.read(locals())
    with call_scope():
        jobs = ManyJobs.start(data, keywords)
        names = jobs.targets.names
        sheets = []
        alone = {}
        is_left = np.ones(len(names), bool)
        with Progress("targets", len(names), progress) as bar:
            for sheet in jobs.sheets():
                sheets.append(sheet)
                is_left[sheet.positions] = False
                bar.advance(len(sheet.positions))
            for position, scored, job in jobs.score_each(np.flatnonzero(is_left).tolist()):
                alone[position] = scores_of(scored, job, data.X)
                bar.advance(1)
        return TargetScores(np.array(names, object), EachTarget(alone, sheets, data.X.names, base), jobs.heading())
