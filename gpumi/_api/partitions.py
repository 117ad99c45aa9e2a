"""Scores a Dask dataframe: an accumulator for each partition, merged in a tree."""

from __future__ import annotations

import functools
from typing import Any

from gpumi._api.accumulator import Accumulator
from gpumi._api.scores import FeatureScores
from gpumi._inputs.arrays import is_dask_frame
from gpumi._inputs.chunked import in_tree


def score_partitions(X: Any, y: Any, sample_weight: Any, n_jobs: int | None, **keywords: Any) -> FeatureScores:
    from dask import delayed

    # Dask already runs a task on each of its threads.
    blank = delayed(Accumulator(n_jobs=n_jobs or 1, **keywords), traverse=False)
    partitions = X.to_delayed()
    targets = [y] * len(partitions) if isinstance(y, str | int) else _beside(partitions, y, "y")
    weights = [None] * len(partitions) if sample_weight is None else _beside(partitions, sample_weight, "sample_weight")
    shards = [delayed(_accumulate)(blank, *each) for each in zip(partitions, targets, weights, strict=True)]
    scores: FeatureScores = delayed(Accumulator.scores)(in_tree(_merge, shards)).compute()
    return scores


def _beside(partitions: list[Any], series: Any, argument: str) -> list[Any]:
    if not is_dask_frame(series):
        also = ", or the name of a column" if argument == "y" else ""
        raise TypeError(f"X is a Dask dataframe, so {argument} must be a Dask series with the same partitions{also}")
    own: list[Any] = series.to_delayed()
    if len(own) != len(partitions):
        raise ValueError(
            f"X has {len(partitions)} partitions but {argument} has {len(own)}; take both from one dataframe"
        )
    return own


def _accumulate(blank: Accumulator, X: Any, y: Any, weights: Any) -> Accumulator:
    return blank.merge(blank).update(X, y, sample_weight=weights)


def _merge(*shards: Accumulator) -> Accumulator:
    return functools.reduce(Accumulator.merge, shards)
