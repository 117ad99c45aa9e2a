"""Reads columns for a job on pairs exactly as score_features would."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gpumi._counting.codes import deciding_extent
from gpumi._counting.job import Job, Reading
from gpumi._counting.variable import Variable
from gpumi._inputs.block import Block
from gpumi._inputs.options import BINNED, CATEGORIES, is_integer
from gpumi._inputs.sparse import SparseBlock
from gpumi._scoring.score import score_columns


def settle_reading(job: Job, reading: Reading, against: Variable) -> Reading:
    """Decide between categories and bins for the whole-number columns that have many values."""
    doubtful: list[Block] = []
    for block in reading.features.blocks:
        is_open = reading.is_automatic(block) & ~reading.must_bin(block)
        if isinstance(block, SparseBlock):
            doubtful.append(block)
        elif is_open.any():
            extent = deciding_extent(job.engine, reading, block)
            columns = np.flatnonzero(is_open & extent.whole & (extent.widths > reading.few_values))
            if len(columns):
                doubtful.append(block.take_columns(columns))
    modes = reading.modes.copy()
    for scored in score_columns(job, reading.only(doubtful), against) if doubtful else ():
        modes[scored.positions] = np.where(scored.is_binned, BINNED, CATEGORIES)
    return replace(reading, modes=modes)


def check_k(k: int, most: int, things: str) -> None:
    if not is_integer(k) or not 1 <= k <= most:
        raise ValueError(f"k must be a whole number from 1 to {most}, the number of {things}, not {k!r}")
