"""Choosing a set of features."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from gpumi._api.results import Selection
from gpumi._arrays import call_scope
from gpumi._columns.bin_edges import BinsArgument
from gpumi._counting.call import Keywords
from gpumi._counting.job import Job
from gpumi._engines.full_gpu import shares_gpu
from gpumi._inputs.features import Features, column_names
from gpumi._inputs.job import JobInput
from gpumi._inputs.options import Auto, Discrete, EngineName, Missing, check_choice, check_k, find_columns, is_integer
from gpumi._selection.criteria import CRITERIA, Method
from gpumi._selection.greedy import pick_columns


@shares_gpu
def select_features(
    X: Any,
    y: Any,
    k: int,
    *,
    method: Method = "cmim",
    correction: Literal["chance"] | None = "chance",
    keep: Sequence[int | str] | None = None,
    base: float = math.e,
    discrete: Discrete = "auto",
    discrete_y: Auto | bool = "auto",
    bins: BinsArgument = "auto",
    missing: Missing = "category",
    sample_weight: Any = None,
    device: str | None = None,
    engine: EngineName = "auto",
    n_jobs: int | None = None,
    progress: bool | Auto = "auto",
) -> Selection:
    """Pick `k` columns of `X`, one at a time, that together say the most about `y`.

    Columns are read as `score_features` reads them. Constants and labels that differ in every row come last, and
    ties go to the lowest index.

    Parameters
    ----------
    method
        The criterion; docs/selection.md describes all twelve. The default, "cmim", takes the column that adds most
        given any one earlier pick, so it skips copies.
    correction
        "chance" subtracts from each term its mean under shuffling, so that many levels are no advantage. None gives
        the criteria as published.
    keep
        Columns, by index or name, that are picked first, in this order. They count towards `k`.

    docs/api.md describes the other keywords.

    >>> X = [[0, 0, 0], [0, 0, 1], [1, 1, 0], [1, 1, 1]] * 5
    >>> select_features(X, ["a", "b", "c", "d"] * 5, 2).names
    ['x0', 'x2']
    """
    check_choice("method", method, tuple(CRITERIA))
    check_choice("correction", correction, ("chance", None))
    keywords = Keywords.of(locals(), may_drop=False)
    data = JobInput.read(locals())
    features = data.X
    check_k(k, features.n_columns, "columns")
    kept, criterion = read_keep(keep, features, k), CRITERIA[method]
    with call_scope():
        job = Job.start(data, keywords, features.n_rows * features.n_columns * (1 + k // 4))
        indices, scores = pick_columns(job, k, kept, criterion, correction)
    scores[: 1 if criterion.is_ratio else k] /= keywords.unit
    return Selection(indices, column_names(features.names, indices), scores, method, base)


def read_keep(keep: Sequence[int | str] | None, features: Features, k: int) -> np.ndarray[Any, Any]:
    wanted = [] if keep is None else [keep] if isinstance(keep, str) or is_integer(keep) else list(keep)
    kept = find_columns(wanted, features, "keep")
    if len(set(kept)) < len(kept):
        raise ValueError("keep lists a column twice")
    if len(kept) > k:
        raise ValueError(f"keep lists {len(kept)} columns, which count towards k; k must be at least that, not {k}")
    return kept
