"""Columns' ranges, surveyed on the device."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpumi._arrays import Array, to_host
from gpumi._columns.coders import SHARED_WIDTH, Extent
from gpumi._engines.cuda import launch
from gpumi._engines.cuda.feed import Feed
from gpumi._engines.cuda.kernel import Kernel
from gpumi._engines.cuda.matrix import FORMATS, PLAIN_FORMATS, Format, zeroed
from gpumi._engines.cuda.tiling import WARP, block_threads
from gpumi._inputs.block import Block

SURVEY = Kernel("walk.cu", "survey", (FORMATS,))
REPORT_SURVEY = Kernel("walk.cu", "report_survey", (PLAIN_FORMATS,))


def survey(feed: Feed, block: Block, widest: int | None = None) -> Extent:
    """Each column's range; or with `widest`, what `Engine.shared_extent` gives, which may be one range for all."""
    n_columns = block.shape[1]
    format = Format.of(block.dtype)
    shape = (3, n_columns)
    found, report, pooled = zeroed((shape, format.word), (shape, format.stored), ((3, 2), format.stored))
    for _, matrix in feed.pieces(block):
        launch.walk(SURVEY, matrix, format.sign, found, shared_per_column=3 * found.itemsize)
    arguments = (found, n_columns, format.sign, report, pooled)
    REPORT_SURVEY.launch((3,), block_threads(n_columns, 1024), *arguments, variant=[format.name], shared_bytes=8 * WARP)
    if widest is not None and n_columns > 1:
        both = _on_host(pooled, block.dtype)
        if not both.whole[1] or _share_a_window(both, widest):
            return Extent(*(each[:1] for each in both))
    return _on_host(report, block.dtype)


def _share_a_window(both: Extent, widest: int) -> bool:
    """Whether no column would waste over half of one window, judged by the ranges' union and intersection."""
    width, common = both.widths
    return bool(width <= widest and (width <= SHARED_WIDTH or (both.low[1] <= both.high[1] and width <= 2 * common)))


def _on_host(report: Array, dtype: np.dtype[Any]) -> Extent:
    low, high, has_fraction = to_host(report)
    return Extent(low.view(dtype), high.view(dtype), has_fraction == 0)
