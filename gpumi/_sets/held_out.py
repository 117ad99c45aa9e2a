"""Linear predictions for rows that the fit has not seen, and their test. docs/internals/sets.md gives the method."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np
from scipy.sparse import issparse, linalg

from gpumi._arrays import HOST, Array, HostArray, Space, to_host
from gpumi._inputs.features import Features
from gpumi._sets.table import centred_and_clipped, linear_table

MOST_CLASSES = 1024  # rarer ones are fitted as one
_FOLDS = 5
_MOST_CELLS = 1 << 26  # rows times classes; beyond that, a sample of the rows is used
_WIDEST_GRAM = 4096


def held_out(X: Features, y: HostArray, groups: HostArray, are_classes: bool) -> tuple[HostArray, HostArray, float]:
    """The rows used, a column for each way of predicting them, and a p-value. Independent rows have a group each."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(y)))
    rows = rows[: _MOST_CELLS // min(len(np.unique(y[rows])), MOST_CLASSES) if are_classes else None]
    targets = _target_columns(y[rows], are_classes)
    _, firsts, group, sizes = np.unique_all(groups[rows])
    # Groups are dealt round in the order of their mean targets, so that the folds are alike.
    means = np.bincount(group, targets.argmax(axis=1) if targets.shape[1] > 1 else targets[:, 0]) / sizes
    fold = np.argsort(np.lexsort((firsts, means)))[group] % _FOLDS
    order = np.argsort(fold, kind="stable")
    bounds = np.cumulative_sum(np.bincount(fold), include_initial=True).tolist()
    rows = rows[order]
    targets = targets[order]
    table = linear_table(X, rows)
    if len(sizes) > 1 and table.shape[1]:
        folds = [_Fold(table, targets, slice(*ends)) for ends in itertools.pairwise(bounds)]
        predictions = np.concatenate([_predictions(folds, each) for each in folds])
        if are_classes and targets.shape[1] == 1:  # bins alone would blur a sharp boundary
            predictions = np.hstack([predictions, predictions > np.quantile(predictions, 1 - targets.mean())])
        if _beats_guessing(predictions[:, 0], targets):
            return rows, predictions, _p_value(folds, targets, group[order])
    return rows, np.zeros((len(rows), 1)), 1.0


def _target_columns(y: HostArray, are_classes: bool) -> HostArray:
    """The quantity, or a flag for each class. Two classes need only one."""
    if not are_classes:
        values = centred_and_clipped(y[:, None].astype(np.float64))
        return np.asarray(values / (np.abs(values).max() or 1), np.float32)
    _, _, classes, counts = np.unique_all(y)
    ranks = np.argsort(np.argsort(-counts, kind="stable"))[classes].clip(max=MOST_CLASSES - 1)
    return np.eye(ranks.max() + 1, dtype=np.float32)[ranks, int(len(counts) == 2) :]


class _Fold:
    """Some rows of a dense or sparse table, which stay on their device, and the sums that a fit needs of them."""

    def __init__(self, table: Array, targets: HostArray, rows: slice) -> None:
        self.rows = rows
        self.table = own = table[rows, :]
        self.space = HOST if issparse(table) else Space.of(table)
        ones = self.space.full((own.shape[0], 1), 1, "float32")
        self.target_sums = targets[rows].sum(axis=0)
        self.products = to_host(own.T @ self.space.put(targets[rows]))
        self.column_sums = to_host(own.T @ ones)
        self.squares = to_host((own * own).T @ ones).sum()
        # A wide table is multiplied afresh at each step, so that nothing grows with its columns squared.
        self.gram: Any = own.T @ own if table.shape[1] <= min(table.shape[0], _WIDEST_GRAM) else None


def _fit(training: list[_Fold], held: list[_Fold]) -> tuple[HostArray, HostArray]:
    """Ridge regression, or for several classes a discriminant: the held rows' values, and those of the class means."""
    space = training[0].space
    n_rows = sum(fold.table.shape[0] for fold in training)
    sizes = np.sum([fold.target_sums for fold in training], axis=0)
    centre = np.sum([fold.column_sums for fold in training], axis=0) / n_rows
    products = sum(fold.products for fold in training) - centre * sizes
    means = products / (np.maximum(sizes, 1) if len(sizes) > 1 else n_rows)
    gram = None if training[0].gram is None else sum(fold.gram for fold in training)
    # The first term shrinks by columns / rows. The second keeps float32's rounding out of the fit.
    ridge = sum(fold.squares for fold in training) * (1 / n_rows + 1e-5 / len(centre))

    def covariance_times(flat: HostArray) -> HostArray:
        weights = flat.reshape(means.shape)
        there = space.put(weights)
        raw = sum(fold.table.T @ (fold.table @ there) for fold in training) if gram is None else gram @ there
        between_classes = products @ (means.T @ weights) if len(sizes) > 1 else 0
        return np.ravel((to_host(raw) - between_classes + ridge * weights) / n_rows - centre @ (centre.T @ weights))

    covariance = linalg.LinearOperator((means.size, means.size), covariance_times, dtype=np.float32)
    weights = linalg.cg(covariance, means.ravel(), rtol=1e-4, maxiter=100)[0].reshape(means.shape)
    values = np.concatenate([to_host(fold.table @ space.put(weights)) for fold in held])
    return values - centre.T @ weights, np.sum(means * weights, axis=0)


def _predictions(folds: list[_Fold], held: _Fold) -> HostArray:
    """The fitted value. For several classes: the nearest, that with how sure it is, and the likeliest by its share."""
    values, of_means = _fit([each for each in folds if each is not held], [held])
    if values.shape[1] == 1:
        return values
    sizes = np.sum([each.target_sums for each in folds if each is not held], axis=0)
    evidence = np.where(sizes > 0, values - of_means / 2, -np.inf)
    nearest = evidence.argmax(axis=1)
    sureness = np.argsort(np.argsort(evidence.max(axis=1))) * 3 // len(evidence)
    return np.column_stack([nearest, 3 * nearest + sureness, np.argmax(evidence + np.log(sizes.clip(1)), axis=1)])


def _beats_guessing(predictions: HostArray, targets: HostArray) -> bool:
    shares = targets.mean(axis=0, dtype=np.float64)
    if len(shares) == 1:
        return bool(predictions @ (targets[:, 0] - shares) > 0)
    return bool(np.sum(targets[np.arange(len(targets)), predictions] - shares[predictions]) > 0)


def _p_value(folds: list[_Fold], targets: HostArray, group: HostArray) -> float:
    """Folds that are fitted to each other err together, so for this test each is predicted from those before it."""
    sizes = np.bincount(group)
    weights = 1 / np.maximum(sizes, np.median(sizes))[group]  # so that one large group cannot set the means
    agreement = shuffled_variance = group_variance = 0.0
    for number, fold in enumerate(folds[1:], 1):
        rest = slice(fold.rows.start, None)
        n_rows = fold.table.shape[0]
        values = _centred(_fit(folds[:number], folds[number:])[0], weights[rest])[:n_rows]
        values *= math.sqrt(number / (np.mean(values**2) or 1))  # later fits have seen more
        truths = _centred(targets[rest], weights[rest])[:n_rows] * weights[fold.rows, None]
        by_group = np.bincount(group[fold.rows], np.vecdot(values, truths))
        n_groups = max(len(np.unique(group[rest])), 2)
        agreement += by_group.sum()
        shuffled_variance += np.vdot(values.T @ values, truths.T @ truths) / max(n_rows - 1, 1)
        group_variance += np.sum(by_group**2) * n_groups / (n_groups - 1)
    variance = max(shuffled_variance, group_variance)
    return math.erfc(agreement / math.sqrt(2 * variance)) / 2 if variance else 1.0


def _centred(values: HostArray, weights: HostArray) -> HostArray:
    shifted = values - values[0]  # so that a constant gives exactly 0
    return np.asarray(shifted - weights @ shifted / weights.sum())
