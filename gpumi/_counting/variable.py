"""A single column, encoded once, that other columns are counted against."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from gpumi._arrays import Array, to_host
from gpumi._columns.coders import Target, code_dtype
from gpumi._counting.codes import Codes, bin_codes, category_codes, count_codes, sampled_values
from gpumi._counting.job import Job, Reading, missing_error
from gpumi._inputs.block import Block
from gpumi._statistics.entropy import entropy_of_counts
from gpumi._statistics.null import Null

# What a column is needed for decides what "auto" may assume of it.
Use = Literal["table", "entropy", "shared information", "job"]

MANY_VALUES = 32
_ROWS_PER_CLASS = 4
_MANY_CLASSES = 1024


@dataclass(frozen=True)
class Variable:
    target: Target
    counts: Array  # the weight of each class
    source: Codes | None = None
    squares: Array | None = None  # each class's total squared weight, if there are weights

    @property
    def is_binned(self) -> bool:
        return self.source is not None and self.source.is_binned

    @cached_property
    def entropy(self) -> Array:
        return entropy_of_counts(self.counts[None, :])

    @cached_property
    def null(self) -> Null:
        return Null(self.counts, self.squares)


def constant_variable(job: Job) -> Variable:
    return Variable(Target(None, 1, job.weights), job.engine.space.full((1,), job.n_effective, "int64"))


def encode_variable(job: Job, reading: Reading, use: Use) -> Variable:
    codes = _encode(job, reading, use)
    if job.missing == "raise" and codes.has_missing[0]:
        raise missing_error(reading.features, 0)
    return as_variable(job, codes)


def as_variable(job: Job, codes: Codes) -> Variable:
    """From the codes of one column."""
    n_classes, counts, squares = codes.counts.shape[1], codes.counts[0, :], None
    if job.weights is not None:
        counts, squares = (
            count_codes(job.engine, codes.codes, n_classes, Target(None, 1, each))[0, :, 0]
            for each in (job.weights, job.weights**2)
        )
    return Variable(Target(codes.codes[:, 0], n_classes, job.weights), counts, codes, squares)


def joint_variable(job: Job, first: Variable, second: Variable) -> Variable:
    cast, dtype = job.engine.space.cast, code_dtype(first.target.n_classes * second.target.n_classes)
    pairs = cast(first.target.codes, dtype) * second.target.n_classes + cast(second.target.codes, dtype)
    block = Block.of(pairs[:, None])
    return as_variable(job, category_codes(job.engine, block, job.engine.extent(block)))


def binned_entropy_error(reading: Reading, position: int) -> ValueError:
    return ValueError(
        f"{reading.features.describe(position)} would be cut into equal-frequency bins, so its entropy would "
        f"only be log(bins); pass bins= to accept that, or {reading.keyword}=True to count each value"
    )


def mostly_unique_error(reading: Reading, position: int) -> ValueError:
    return ValueError(
        f"{reading.features.describe(position)} holds whole numbers that mostly occur once (an ID or a "
        f"quantity); bin it ({reading.keyword}=False, or gpumi.discretize), count each value "
        f"({reading.keyword}=True), or use score_features, which decides for itself"
    )


def _encode(job: Job, reading: Reading, use: Use) -> Codes:
    block = reading.features.blocks[0]
    is_automatic = bool(reading.is_automatic(block)[0])
    extent = job.engine.extent(block)
    would_bin = reading.is_binned(block, extent)[0]
    is_unasked = is_automatic and reading.bins.n_rows is not None
    if would_bin and not (use == "entropy" and is_unasked):
        return bin_codes(job, reading, block)
    if use == "job" and is_automatic and _is_plainly_a_quantity(job, reading, block, extent.widths[0]):
        return bin_codes(job, reading, block)

    codes = category_codes(job.engine, block, extent)
    n_values = codes.counts.shape[1] - int(codes.has_missing[0])
    if would_bin and n_values > reading.bins.count:
        raise binned_entropy_error(reading, 0)
    if use == "shared information" and is_automatic and n_values > MANY_VALUES:
        counts = to_host(codes.counts)[0, :n_values]
        if 2 * np.count_nonzero(counts == 1) > counts.sum():
            raise mostly_unique_error(reading, 0)
    if use == "job" and is_automatic and not reads_as_classes(reading, n_values, job.n_rows, extent.widths[0]):
        return bin_codes(job, reading, block)
    return codes


def _is_plainly_a_quantity(job: Job, reading: Reading, block: Block, width: float) -> bool:
    """Whether a sample settles it, which spares a tall target from being sorted."""
    if job.n_rows >= _ROWS_PER_CLASS * width:  # its values may fill their range
        return False
    seen = sampled_values(job.engine, block)
    return seen is not None and seen > max(reading.few_values, _MANY_CLASSES)


def reads_as_classes(reading: Reading, n_values: int, n_rows: int, width: float) -> bool:
    """Whether a job's whole-number target is classes rather than a quantity."""
    repeats = n_rows >= _ROWS_PER_CLASS * n_values
    return n_values <= reading.few_values or (repeats and (n_values <= _MANY_CLASSES or n_values == width))
