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
from gpumi._engines.full_gpu import shares_gpu
from gpumi._inputs.features import Features, column_names
from gpumi._inputs.job import JobInput
from gpumi._inputs.options import (
    Auto,
    Discrete,
    EngineName,
    Missing,
    check_alpha,
    check_choice,
    check_k,
    count_of_share,
    find_columns,
    is_integer,
)
from gpumi._scoring.job import Job
from gpumi._selection.criteria import CRITERIA, Method
from gpumi._selection.picking import pick_columns


@shares_gpu
def select_features(
    X: Any,
    y: Any,
    k: float | Literal["auto", "minimal", "all"] = "auto",
    *,
    given: Any = None,
    groups: Any = None,
    time: Any = None,
    alpha: float = 0.05,
    names: Any = None,
    method: Method = "auto",
    correction: Literal["chance"] | None = "chance",
    keep: Sequence[int | str] | None = None,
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
) -> Selection:
    """Pick columns of `X`, one at a time, that together say the most about `y`.

    Columns are read as `score_features` reads them. Constants and labels that differ in every row come last, and
    ties go to the lowest index. docs/api.md describes the keywords that are not listed here.

    Parameters
    ----------
    k
        How many: a count, a fraction up to 1.0, or "all". "auto", which the selector calls "minimal", goes on while
        any column adds to the picks so far at the level `alpha`, and so may pick nothing.
    given, groups, time
        Covariates to hold fixed, and what makes rows dependent, as in `score_features`. Columns that do not carry over
        to other groups or periods come last.
    method
        The criterion; docs/selection.md compares them. The default takes the column that adds most to the
        earlier picks. It skips copies, and finds a column that matters only beside one of them.
    correction
        "chance" subtracts from each term its mean under shuffling, so that many levels are no advantage. None gives
        the criteria as published, and makes "auto" the same as "cmim".
    keep
        Columns, by index or name, that are picked first, in this order. They count towards `k`.
    missing, missing_values
        With "drop", each term uses the rows where its columns have values. `missing_values` lists values that mean
        missing, such as -999.

    Examples
    --------
    >>> X = [[0, 0, 0], [0, 0, 1], [1, 1, 0], [1, 1, 1]] * 5
    >>> select_features(X, ["a", "b", "c", "d"] * 5).names
    ['x0', 'x2']
    """
    check_search(method, correction, alpha)
    keywords = Keywords.of(locals())
    data = JobInput.read(locals())
    features = data.X
    count: Any = None
    if not (isinstance(k, str) and k in ("auto", "minimal")):
        count = count_of_share(k, features.n_columns) or k
        check_k(count, features.n_columns, 'columns, or "auto", "minimal", "all" or a fraction up to 1.0')
    kept = read_keep(keep, features, count or features.n_columns)
    with call_scope():
        job = Job.start(data, keywords, features.n_rows * features.n_columns * (1 + (count or 16) // 4))
        indices, scores, test = pick_columns(job, count, kept, method, alpha, is_corrected=correction is not None)
    scores[: 1 if CRITERIA[method].is_ratio else None] /= keywords.unit
    heading = tuple(job.heading(features.n_rows))
    picked = column_names(features.names, indices)
    return Selection(indices, picked, scores, method, base, features.n_columns, test, heading)


def check_search(method: Method, correction: Literal["chance"] | None, alpha: float) -> None:
    check_choice("method", method, tuple(CRITERIA))
    check_choice("correction", correction, ("chance", None))
    check_alpha(alpha)


def read_keep(keep: Sequence[int | str] | None, features: Features, k: int) -> np.ndarray[Any, Any]:
    wanted = [] if keep is None else [keep] if isinstance(keep, str) or is_integer(keep) else list(keep)
    kept = find_columns(wanted, features, "keep")
    if len(set(kept)) < len(kept):
        raise ValueError("keep lists a column twice")
    if len(kept) > k:
        raise ValueError(f"keep lists {len(kept)} columns, which count towards k; k must be at least that, not {k}")
    return kept
