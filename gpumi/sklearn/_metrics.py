"""scikit-learn's clustering metrics, on the counting engines."""

from __future__ import annotations

import warnings
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from gpumi._arrays import Array, call_scope, to_host
from gpumi._counting.question import Argument, Question
from gpumi._counting.tally import Tally
from gpumi._engines.full_gpu import shares_gpu
from gpumi._inputs.options import EngineName, Placement, check_choice
from gpumi._measures.entropy import Entropies, entropy_of_counts
from gpumi._tables import mutual_info_from_counts
from gpumi.sklearn._containers import by_position

Average: TypeAlias = Literal["arithmetic", "geometric", "min", "max"]
_AVERAGES = ("arithmetic", "geometric", "min", "max")


class _Agreement(NamedTuple):
    score: float
    n_rows: int
    fewest_clusters: int  # of the two labellings
    most_clusters: int


def mutual_info_score(
    labels_true: Any,
    labels_pred: Any,
    *,
    contingency: Any = None,
    device: str | None = None,
    engine: EngineName = "auto",
    n_jobs: int | None = None,
) -> float:
    """The mutual information of two labellings, in nats, counted where they live.

    If `contingency` is given, the labels are ignored. It is a dense or sparse table of counts, weights or
    probabilities. docs/api.md describes `device`, `engine` and `n_jobs`.

    >>> round(mutual_info_score([0, 0, 1, 1], ["b", "b", "a", "a"]), 3)
    0.693
    """
    if contingency is not None:
        return max(_table_information(contingency), 0.0)
    return max(_agreement(labels_true, labels_pred, Placement(device, engine, n_jobs, False)).score, 0.0)


def normalized_mutual_info_score(
    labels_true: Any,
    labels_pred: Any,
    *,
    average_method: Average = "arithmetic",
    device: str | None = None,
    engine: EngineName = "auto",
    n_jobs: int | None = None,
) -> float:
    """Mutual information over an average of the two entropies: 0 to 1, and 1 if neither labelling splits the rows.

    >>> round(normalized_mutual_info_score([0, 0, 1, 1], [0, 0, 1, 2]), 3)
    0.8
    """
    check_choice("average_method", average_method, _AVERAGES)
    found = _agreement(labels_true, labels_pred, Placement(device, engine, n_jobs, False), average_method)
    return 1.0 if found.most_clusters <= 1 else min(max(found.score, 0.0), 1.0)


def adjusted_mutual_info_score(
    labels_true: Any,
    labels_pred: Any,
    *,
    average_method: Average = "arithmetic",
    device: str | None = None,
    engine: EngineName = "auto",
    n_jobs: int | None = None,
) -> float:
    """Normalized mutual information, adjusted for chance: 1 for a perfect match, and 0 on average for shuffles.

    >>> round(adjusted_mutual_info_score([0, 0, 1, 1], [0, 1, 0, 1]), 3)
    -0.5
    """
    check_choice("average_method", average_method, _AVERAGES)
    placement = Placement(device, engine, n_jobs, False)
    found = _agreement(labels_true, labels_pred, placement, average_method, is_adjusted=True)
    if found.fewest_clusters <= 1:
        return float(found.most_clusters <= 1)
    if found.most_clusters == found.n_rows:  # every shuffle scores the same; scikit-learn takes 0 / 0 to be 1
        return float(found.fewest_clusters == found.n_rows or average_method == "min")
    return min(found.score, 1.0)


@shares_gpu
def _agreement(
    labels_true: Any, labels_pred: Any, placement: Placement, average: Average | None = None, is_adjusted: bool = False
) -> _Agreement:
    labellings = {"labels_true": labels_true, "labels_pred": by_position(labels_pred, labels_true)}
    if max(_length(labels, name) for name, labels in labellings.items()) == 0:
        return _Agreement(0.0, 0, 0, 0)

    def measure(tally: Tally) -> list[Array]:
        if tally.n_values[0] != to_host(tally.n_levels)[0]:
            raise _unlabelled_error("labels_true")
        return [tally.entropies.normalized(average, tally.expected if is_adjusted else 0.0), tally.n_levels]

    with call_scope():
        arguments = [Argument(name, labels, "table", True) for name, labels in labellings.items()]
        question = Question.prepare(arguments, placement, "auto", "category", None)
        (against,) = question.others
        if against.source is not None and against.source.has_missing[0]:
            raise _unlabelled_error("labels_pred")
        _warn_of_fractions(question)
        score, n_clusters = (to_host(each)[0] for each in question.per_column(against, measure))
    return _Agreement(float(score), question.job.n_rows, *sorted([int(n_clusters), against.target.n_classes]))


def _length(labels: Any, argument: str) -> int:
    shape = tuple(labels.shape) if hasattr(labels, "shape") else np.shape(np.asarray(labels, object))
    if len(shape) != 1:
        raise ValueError(f"{argument} must be 1D: shape is {shape}")
    return int(shape[0])


def _unlabelled_error(argument: str) -> ValueError:
    return ValueError(f"{argument} contains NaN or a missing value; give every row a label")


def _warn_of_fractions(question: Question) -> None:
    for reading in (question.wide, *question.other_readings):
        block = reading.features.blocks[0]
        if block.kind == "numbers" and block.dtype.kind == "f" and not question.job.engine.extent(block).whole[0]:
            warnings.warn(
                f"Clustering metrics expects discrete values but {reading.features.argument} is continuous, so each "
                "value is a cluster; gpumi.mutual_info bins such values",
                stacklevel=5,
            )


def _table_information(table: Any) -> float:
    shape = tuple(table.shape) if hasattr(table, "shape") else np.shape(table)
    if len(shape) != 2:
        raise ValueError(f"contingency must be a 2-D table, not shape {shape}")
    if not sparse.issparse(table):
        with call_scope():
            return float(mutual_info_from_counts(table))
    cells = sparse.coo_array(table, dtype=np.float64, copy=True)
    cells.sum_duplicates()
    if not (np.isfinite(cells.data) & (cells.data >= 0)).all():
        raise ValueError("contingency must be finite and non-negative")
    counts = cells.data / (cells.data.max(initial=0) or 1)  # so that no scale overflows
    parts = (np.bincount(cells.row, counts), np.bincount(cells.col, counts), counts)
    return float(Entropies(*map(entropy_of_counts, parts)).mutual_info)
