"""Columns' ranges, surveyed on the device."""

from __future__ import annotations

from typing import Any

import cupy as cp
import numpy as np

from gpumi._arrays import Array, to_host
from gpumi._columns.coders import SHARED_WIDTH, Extent
from gpumi._engines.cuda import launch
from gpumi._engines.cuda.feed import Feed
from gpumi._engines.cuda.kernel import Kernel
from gpumi._engines.cuda.matrix import INTEGERS, Format
from gpumi._engines.cuda.tiling import WARP, power_of_two
from gpumi._inputs.block import Block

POOL_SURVEY = Kernel("extents.cu", "pool_survey", ((*INTEGERS, "Float32", "Float64"),))

_POOLED_WORDS = 6


def survey(feed: Feed, block: Block, widest: int | None = None) -> Extent:
    """With `widest`, as `Engine.shared_extent` gives it."""
    n_columns, format = block.shape[1], Format.of(block.dtype)
    words = cp.zeros(3 * n_columns + _POOLED_WORDS, format.word)
    found = words[:-_POOLED_WORDS].reshape(3, n_columns)
    for _, matrix in feed.pieces(block):
        launch.survey(matrix, found)
    if widest is not None or n_columns == 1:
        report = words[-_POOLED_WORDS:].view(format.stored)[:_POOLED_WORDS].reshape(3, 2)
        threads, variant = min(max(power_of_two(n_columns), WARP), 1024), [format.name]
        POOL_SURVEY.launch((1,), threads, found, n_columns, format.sign, report, variant=variant, shared_bytes=48)
        both = _on_host(report, block.dtype)
        if n_columns == 1 or not both.whole[1] or _share_a_window(both, widest or 0):
            return Extent(*(each[:1] for each in both))
    return _on_host(launch.report_survey(found, block.dtype), block.dtype)


def _share_a_window(both: Extent, widest: int) -> bool:
    """From the union of the ranges and their intersection: no column would waste over half of the one window."""
    width, common = both.widths
    return bool(width <= widest and (width <= SHARED_WIDTH or (both.low[1] <= both.high[1] and width <= 2 * common)))


def _on_host(report: Array, dtype: np.dtype[Any]) -> Extent:
    low, high, has_fraction = to_host(report)
    return Extent(low.view(dtype), high.view(dtype), has_fraction == 0)
