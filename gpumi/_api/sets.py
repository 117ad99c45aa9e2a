"""What a set of columns says about a target as a whole."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpumi._api.scoring import score_features
from gpumi._arrays import call_scope, to_host
from gpumi._inputs.containers import Dataset
from gpumi._inputs.options import Auto
from gpumi._inputs.read import as_vector, read_arguments
from gpumi._sets.held_out import MOST_CLASSES, held_out


@dataclass(frozen=True)
class SetScore:
    """The result of `score_set`. `target_entropy` is the most that a set could score, on the `n_rows` that counted."""

    score: float
    p_value: float
    target_entropy: float
    n_rows: int


def score_set(
    X: Any, y: Any, *, groups: Any = None, base: float = math.e, discrete_y: Auto | bool = "auto"
) -> SetScore:
    """How much all the columns of `X` together say about `y`: a lower bound, in nats, or in bits with `base=2`.

    A linear model predicts each row from other rows, and `score_features` scores those predictions. `groups`, a
    vector or a column's name, keeps rows that belong together on one side of each fit. docs/api.md says more.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(1000, 20))
    >>> score_set(X, X.sum(axis=1) > 0, base=2).score > 0.8
    True
    """
    if isinstance(X, Dataset) and (X.given or X.groupings or X.frequency_weight is not None):
        raise ValueError("score_set takes no covariates or weights, and groups only as a keyword; read without them")
    features, target, *grouping = read_arguments(X=X, y=y, **({} if groups is None else {"groups": groups}))
    readings = [score_features(np.zeros(features.n_rows), target, discrete_y=discrete_y).target_kind == "categories"]
    results = []
    with call_scope(), features.home.current():
        values, *named = (to_host(as_vector(each).blocks[0].read())[:, 0] for each in (target, *grouping))
        group = named[0] if named else np.arange(len(values))
        if np.isnan(group).any():
            raise ValueError("groups has missing values; give every row a group")
        if named and len(np.unique(group[~np.isnan(values)])) < 4:
            raise ValueError("groups must hold at least four groups, so that some can be held out of each fit")
        distinct = np.unique(values[~np.isnan(values)])
        is_ambiguous = len(distinct) <= min(len(values) / 4, MOST_CLASSES) and (distinct == distinct.round()).all()
        if discrete_y == "auto" and is_ambiguous and not readings[0]:  # ages, or the numbers of classes
            readings.append(True)
        for are_classes in readings:
            rows, predictions, p_value = held_out(features, values, group, are_classes)
            are_labels = (predictions == predictions.round()).all(axis=0)
            keywords = {"discrete": are_labels, "discrete_y": are_classes, "groups": group[rows] if named else None}
            found = score_features(predictions, values[rows], base=base, **keywords)
            p_value = min(p_value * len(readings), 1.0)
            results.append(SetScore(float(found.scores.max()), p_value, found.target_entropy, found.n_rows))
    return max(results, key=lambda each: each.score)
