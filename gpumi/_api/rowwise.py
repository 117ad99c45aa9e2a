"""Functions that give a value for each row: codes, and their information content."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from gpumi._arrays import Array, call_scope, to_host
from gpumi._columns.bin_edges import BinsArgument
from gpumi._counting.call import Call, Keywords
from gpumi._counting.joints import in_order_of_appearance, joint_bins, joint_levels
from gpumi._counting.levels import Levels, find_levels
from gpumi._counting.sweep import in_column_order
from gpumi._engines.full_gpu import shares_gpu
from gpumi._inputs.features import Features
from gpumi._inputs.options import Discrete, EngineName, Missing
from gpumi._inputs.read import read_features
from gpumi._machine import check_fits
from gpumi._statistics.target import Target


@shares_gpu
def information_content(
    x: Any,
    *,
    base: float = math.e,
    discrete: Discrete = "auto",
    bins: BinsArgument = "auto",
    missing: Missing = "category",
    sample_weight: Any = None,
    device: str | None = None,
    engine: EngineName = "auto",
    n_jobs: int | None = None,
) -> Array:
    """The surprise of each value, -log p(x), in the shape of `x`. Its mean is the entropy; see `entropy`.

    With `missing="drop"`, a missing value gives NaN. A value whose rows all weigh 0 gives infinity.

    Examples
    --------
    >>> information_content(["a", "a", "b", "c"], base=2).tolist()
    [1.0, 1.0, 2.0, 2.0]
    """
    keywords = Keywords.of(locals())
    features = read_features(x, "x")
    check_result_fits(features, 16, "entropy gives each column's mean")
    with call_scope():
        call = Call.start(features, keywords, keep_weightless=True)
        found = find_levels(call, call.reading(features, "entropy"))
        pieces = [(levels.block.origin, _surprises(call, levels)) for levels in found]
        (columns,) = in_column_order(*zip(*pieces, strict=True))
    return like_input(features, columns)


def _surprises(call: Call, levels: Levels) -> Array:
    """The surprise of each value, shaped (columns, rows)."""
    counts = levels.counts.astype(np.float64)
    if call.weights is not None:
        tables = levels.engine.count(levels.block, levels.coder, Target(None, 1, call.weights))
        counts = np.array(to_host(tables)[:, :, 0])
    if call.keywords.missing == "drop":
        counts[levels.has_missing, -1] = np.nan
    with np.errstate(divide="ignore", invalid="ignore"):
        return levels.looked_up(np.log(np.nansum(counts, axis=1, keepdims=True) / counts) / call.keywords.unit)


@shares_gpu
def joint(
    X: Any,
    *,
    discrete: Discrete = "auto",
    bins: BinsArgument = "auto",
    missing: Missing = "category",
    sample_weight: Any = None,
    device: str | None = None,
    engine: EngineName = "auto",
    n_jobs: int | None = None,
) -> Array:
    """Join several columns into one variable: a code for each row, equal exactly where all columns' levels are.

    The codes are int64, and count from 0 in the order in which they first occur. Columns are read as
    `mutual_info` reads them; weights only move bin edges. The bins of several continuous columns multiply, so
    `bins="auto"` gives them as many as the rows support, and refuses if that is under 8 each.

    As the `y` of a job, the codes are read as classes wherever columns predict those better than their bins.
    `discrete_y=True` settles that in advance.

    Examples
    --------
    >>> joint([[0, 1], [0, 0], [1, 0], [0, 1]]).tolist()
    [0, 1, 2, 0]
    """
    keywords = Keywords.of(locals(), may_drop=False)
    features = read_features(X, "X")
    with call_scope():
        call = Call.start(features, keywords, keep_weightless=True)
        reading = call.reading(features, "table")
        if bins == "auto":
            reading = replace(reading, bins=joint_bins(call, reading))
        codes = in_order_of_appearance(joint_levels(call, reading))
    return features.home.result(codes)


def check_result_fits(features: Features, bytes_each: int, alternative: str) -> None:
    size = f"{features.n_rows} x {features.n_columns}"
    check_fits(bytes_each * features.n_rows * features.n_columns, f"a dense result of {size}", alternative)


def like_input(features: Features, columns: Array) -> Array:
    """A result shaped (columns, rows), put in the shape, array library and device of the input."""
    columns = features.home.result(columns)
    return columns[0, :] if features.is_vector else features.home.xp.matrix_transpose(columns)
