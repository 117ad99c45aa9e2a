"""Scores a Dask dataframe: an accumulator for each partition, merged in a tree."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from gpumi._api.accumulator import Accumulator
from gpumi._api.scores import FeatureScores
from gpumi._inputs.arrays import is_dask_frame
from gpumi._inputs.chunked import in_tree

_KEYWORDS = ("base", "discrete", "discrete_y", "bins", "missing", "missing_values", "device", "engine")


def score_partitions(passed: Mapping[str, Any]) -> FeatureScores:
    """Score a Dask dataframe, given the `locals()` of `score_features`."""
    from dask import delayed

    refused = [name for name in ("given", "groups", "time") if passed[name] is not None]
    if passed["missing"] == "drop":
        refused.append("missing='drop'")
    if refused:
        raise ValueError(
            f"{refused[0]} does not work on a Dask dataframe, which is read as a stream; pass X.compute(), "
            "or Dask arrays such as X.to_dask_array(lengths=True)"
        )
    if passed["names"] is not None:
        raise ValueError("names does not work on a Dask dataframe; set X.columns")
    keywords = {name: passed[name] for name in _KEYWORDS if name != "missing" or passed[name] != "auto"}
    # Dask already runs a task on each of its threads.
    blank = delayed(Accumulator(n_jobs=passed["n_jobs"] or 1, **keywords), traverse=False)
    partitions = passed["X"].to_delayed()
    y = passed["y"]
    targets = [y] * len(partitions) if isinstance(y, str | int) else _beside(partitions, y, "y")
    weights = [_beside(partitions, passed[name], name) for name in ("sample_weight", "frequency_weight")]
    shards = [delayed(_accumulate)(blank, *each) for each in zip(partitions, targets, *weights, strict=True)]
    scores: FeatureScores = delayed(Accumulator.scores)(in_tree(Accumulator.merge, shards)).compute()
    return scores


def _beside(partitions: list[Any], series: Any, argument: str) -> list[Any]:
    if series is None and argument != "y":
        return [None] * len(partitions)
    if not is_dask_frame(series):
        also = ", or the name of a column" if argument == "y" else ""
        raise TypeError(f"X is a Dask dataframe, so {argument} must be a Dask series with the same partitions{also}")
    own: list[Any] = series.to_delayed()
    if len(own) != len(partitions):
        raise ValueError(
            f"X has {len(partitions)} partitions but {argument} has {len(own)}; take both from one dataframe"
        )
    return own


def _accumulate(blank: Accumulator, X: Any, y: Any, weights: Any, repeats: Any) -> Accumulator:
    return blank.merge(blank).update(X, y, sample_weight=weights, frequency_weight=repeats)
