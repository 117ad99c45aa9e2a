"""Functions that give a value for each row: codes, and their information content."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from gpumi._arrays import Array, call_scope, slices, to_host
from gpumi._counting.codes import Codes, category_codes, count_codes, deciding_extent, encode_columns
from gpumi._counting.job import Job, Reading
from gpumi._counting.sparse_codes import binned_columns, sparse_codes
from gpumi._counting.sparse_rows import rank_rows
from gpumi._counting.sweep import in_column_order
from gpumi._counting.variable import binned_entropy_error
from gpumi._encoding.bin_edges import BinsArgument
from gpumi._encoding.coders import Target
from gpumi._encoding.quantiles import Bins, count_distinct, sample_rows
from gpumi._engines.full_gpu import shares_gpu
from gpumi._inputs.block import Block
from gpumi._inputs.features import Features
from gpumi._inputs.options import (
    Discrete,
    EngineName,
    Missing,
    Placement,
    check_choice,
    nats_per_unit,
)
from gpumi._inputs.read import read_features
from gpumi._inputs.sparse import SparseBlock
from gpumi._memory import check_fits

_ROWS_PER_JOINT_CELL = 20  # in the table of two such joints: chance then adds at most 1 / 40 nats
_FEWEST_JOINT_BINS = 8  # fewer lose much of what a continuous column shares
_MOST_JOINED = 6  # no table has the rows for so many continuous columns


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

    >>> information_content(["a", "a", "b", "c"], base=2).tolist()
    [1.0, 1.0, 2.0, 2.0]
    """
    features, unit = read_features(x, "x"), nats_per_unit(base)
    check_result_fits(features, 16, "entropy gives each column's mean")
    placement = Placement(device, engine, n_jobs)
    with call_scope():
        job = Job.prepare(
            features, placement, bins=bins, missing=missing, sample_weight=sample_weight, keep_weightless=True
        )
        reading = job.reading(features, discrete, takes_edges=True)
        pieces = [(codes.block.positions, _surprises(job, codes) / unit) for codes in _exact_codes(job, reading)]
        (columns,) = in_column_order(*zip(*pieces, strict=True))
    return like_input(features, columns)


def _exact_codes(job: Job, reading: Reading) -> Iterator[Codes]:
    """Refuses a column that nobody asked to bin, unless each of its values has a bin."""
    for codes in encode_columns(job, reading):
        unasked = np.flatnonzero(reading.is_automatic(codes.block))
        if codes.is_binned and reading.bins.n_rows is not None and len(unasked):
            codes = category_codes(job.engine, codes.block, job.engine.extent(codes.block))
            too_many = codes.n_levels - codes.has_missing > reading.bins.count
            if too_many.any():
                raise binned_entropy_error(reading, codes.block.positions[too_many.argmax()])
        yield codes


def _surprises(job: Job, codes: Codes) -> Array:
    """(columns, rows)."""
    space, n_codes = job.engine.space, codes.counts.shape[1]
    counts = to_host(count_codes(job.engine, codes.codes, n_codes, Target(None, 1, job.weights)))[:, :, 0]
    counts = counts.astype(np.float64)
    if job.missing == "drop":
        counts[codes.has_missing, codes.n_levels[codes.has_missing] - 1] = np.nan
    with np.errstate(divide="ignore", invalid="ignore"):
        surprises = np.log(np.nansum(counts, axis=1, keepdims=True) / counts)
    return space.pick(space.put(surprises), space.cast(space.xp.matrix_transpose(codes.codes), "int64"))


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
    """Several columns as one variable: a code for each row, equal exactly where every column's level is.

    The codes are int64, and count from 0 without gaps. Columns are read as
    `mutual_info` reads them; weights only move bin edges. The bins of several continuous columns multiply, so
    `bins="auto"` gives them as many as the rows support, and refuses if that is under 8 each.

    >>> joint([[0, 1], [0, 0], [1, 0], [0, 1]]).tolist()
    [1, 0, 2, 1]
    """
    check_choice("missing", missing, ("category", "raise"))
    features, placement = read_features(X, "X"), Placement(device, engine, n_jobs)
    with call_scope():
        job = Job.prepare(
            features, placement, bins=bins, missing=missing, sample_weight=sample_weight, keep_weightless=True
        )
        space = job.engine.space
        combined, n_combined = space.full((features.n_rows,), 0, "int64"), 1
        reading = job.reading(features, discrete, takes_edges=True)
        if bins == "auto":
            reading = replace(reading, bins=_joint_bins(job, reading))
        for codes, n_levels in _joint_parts(job, reading):
            if n_combined * n_levels >= 2**62:
                combined, n_combined = _renumbered(job, combined)
            combined = combined * n_levels + space.cast(codes, "int64")
            n_combined *= n_levels
        combined, _ = _renumbered(job, combined)
    return features.home.result(combined)


def _joint_bins(job: Job, reading: Reading) -> Bins:
    """So few that the rows fill the table of this joint and another like it."""
    cut = list(islice(_continuous_columns(job, reading), _MOST_JOINED))
    if len(cut) < 2:
        return reading.bins
    count = int((job.n_effective / _ROWS_PER_JOINT_CELL) ** (0.5 / len(cut)) + 1e-9)
    if count < _FEWEST_JOINT_BINS:
        raise ValueError(
            f"{job.n_effective} rows are too few for the joint bins of several continuous columns, such as "
            f"{reading.features.describe(cut[0])}: chance would pass for information. Join fewer columns, or pass "
            "bins= (2 or 3, say) and measure with correction='chance', which gives a lower bound"
        )
    return replace(reading.bins, count=min(count, reading.bins.count))


def _continuous_columns(job: Job, reading: Reading) -> Iterator[int]:
    """The positions of binned columns that have more values than bins."""
    engine, step = job.engine, job.engine.table_cells // job.n_rows
    for block in reading.features.blocks:
        if isinstance(block, SparseBlock):
            binned = np.flatnonzero(binned_columns(engine, reading, block))
        else:
            binned = np.flatnonzero(reading.is_binned(block, deciding_extent(engine, reading, block)))
        for columns in slices(len(binned), step):
            part = block.take_columns(binned[columns]).densified().take_rows(sample_rows(job.n_rows))
            yield from part.positions[to_host(count_distinct(engine.sort(part))) > reading.bins.count].tolist()


def _joint_parts(job: Job, reading: Reading) -> Iterator[tuple[Array, int]]:
    """Codes for each row, and how many there are: of each dense column, and of each whole sparse block."""
    for block in reading.features.blocks:
        if isinstance(block, SparseBlock):
            ranks = rank_rows(sparse_codes(job, reading, block), job.n_rows)
            yield ranks, int(ranks.max()) + 1
            continue
        for codes in encode_columns(job, reading.only([block])):
            for column, n_levels in enumerate(codes.n_levels.tolist()):
                yield codes.codes[:, column], n_levels


def _renumbered(job: Job, keys: Array) -> tuple[Array, int]:
    block = Block.of(keys[:, None])
    codes = category_codes(job.engine, block, job.engine.extent(block))
    return job.engine.space.cast(codes.codes[:, 0], "int64"), codes.counts.shape[1]


def check_result_fits(features: Features, bytes_each: int, alternative: str) -> None:
    size = f"{features.n_rows} x {features.n_columns}"
    check_fits(bytes_each * features.n_rows * features.n_columns, f"a dense result of {size}", alternative)


def like_input(features: Features, columns: Array) -> Array:
    """From (columns, rows) to the shape and home of the input."""
    columns = features.home.result(columns)
    return columns[0, :] if features.is_vector else features.home.xp.matrix_transpose(columns)
