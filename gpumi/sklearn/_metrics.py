"""scikit-learn's clustering metrics, through `gpumi.mutual_info`."""

from __future__ import annotations

import warnings
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
from scipy import sparse

from gpumi import entropy, mutual_info, mutual_info_from_counts
from gpumi._inputs.features import Features
from gpumi._inputs.options import EngineName, check_choice
from gpumi._inputs.read import read_features
from gpumi.sklearn._containers import by_position, shaped

Average: TypeAlias = Literal["arithmetic", "geometric", "min", "max"]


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
        return max(_table_information(shaped(contingency, "contingency")), 0.0)
    pair = _read(labels_true, labels_pred)
    return max(_information(pair, device=device, engine=engine, n_jobs=n_jobs), 0.0)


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
    check_choice("average_method", average_method, get_args(Average))
    pair = _read(labels_true, labels_pred)
    where = {"device": device, "engine": engine, "n_jobs": n_jobs}
    score = _information(pair, normalize=average_method, **where)
    return min(score, 1.0) if score > 0 else float(not any(_entropies(pair, **where)))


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
    check_choice("average_method", average_method, get_args(Average))
    pair = _read(labels_true, labels_pred)
    where = {"device": device, "engine": engine, "n_jobs": n_jobs}
    entropies = _entropies(pair, **where)
    if not (pair and all(entropies)):
        return float(not any(entropies))
    # With a cluster for every row, every shuffle scores the same; scikit-learn takes 0 / 0 to be 1.
    all_differ = [each > np.log(pair[0].n_rows) - 0.5 / pair[0].n_rows for each in entropies]
    if any(all_differ):
        return float(all(all_differ) or average_method == "min")
    return min(_information(pair, normalize=average_method, correction="chance", **where), 1.0)


def _read(labels_true: Any, labels_pred: Any) -> list[Features]:
    """Both labellings, or nothing if they are empty."""
    given = {"labels_true": labels_true, "labels_pred": by_position(labels_pred, labels_true)}
    given = {name: shaped(labels, name) for name, labels in given.items()}
    for name, labels in given.items():
        if len(labels.shape) != 1:
            raise ValueError(f"{name} must be 1D: shape is {tuple(labels.shape)}")
    is_empty = not any(labels.shape[0] for labels in given.values())
    pair = [] if is_empty else [read_features(labels, name) for name, labels in given.items()]
    for each in pair:
        if each.n_rows != pair[0].n_rows:
            raise ValueError(f"labels_true has {pair[0].n_rows} rows but labels_pred has {each.n_rows}")
        if each.blocks[0].dtype.kind != "f":
            continue
        with each.home.current():
            xp = each.home.xp
            values = each.blocks[0].read()
            if xp.any(xp.isnan(values)):
                raise ValueError(f"{each.argument} contains NaN or a missing value; give every row a label")
            if each.blocks[0].kind == "numbers" and xp.any(xp.floor(values) != values):
                warnings.warn(
                    f"Clustering metrics expects discrete values but {each.argument} is continuous, so each value is "
                    "a cluster; gpumi.mutual_info bins such values",
                    stacklevel=3,
                )
    return pair


def _information(pair: list[Any], **keywords: Any) -> float:
    return float(mutual_info(*pair, discrete=True, discrete_y=True, progress=False, **keywords)) if pair else 0.0


def _entropies(pair: list[Features], **keywords: Any) -> list[float]:
    return [float(entropy(each, discrete=True, progress=False, **keywords)) for each in pair]


def _table_information(table: Any) -> float:
    if len(table.shape) != 2:
        raise ValueError(f"contingency must be a 2-D table, not shape {tuple(table.shape)}")
    if not sparse.issparse(table):
        return float(mutual_info_from_counts(table))
    cells = sparse.coo_array(table, dtype=np.float64, copy=True)
    cells.sum_duplicates()
    if not (np.isfinite(cells.data) & (cells.data >= 0)).all():
        raise ValueError("contingency must be finite and non-negative")
    return _information([cells.row, cells.col], sample_weight=cells.data) if cells.data.any() else 0.0
