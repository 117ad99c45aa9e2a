"""A target's rows, listed class by class on the device. groups.cuh describes the arrays."""

from __future__ import annotations

from typing import NamedTuple

import cupy as cp
import numpy as np

from gpumi._arrays import Array
from gpumi._engines.cuda import tiling
from gpumi._engines.cuda.kernel import Kernel
from gpumi._engines.cuda.matrix import zeroed
from gpumi._engines.cuda.tiling import SEGMENT_ROWS, STRIDE, WARP
from gpumi._statistics.target import Target

SIZE_GROUPS = Kernel("groups.cu", "size_groups")
FILL_GROUPS = Kernel("groups.cu", "fill_groups")

_SUMMARY_WORDS = 4 + SEGMENT_ROWS + 1  # of 64 bits


class RowGroups(NamedTuple):
    """How many segments and tables there are stays on the device, so each array has room for the most."""

    n_classes: int
    summary: Array
    segments: Array
    order: Array
    amounts: Array | None
    squares: Array | None
    table_labels: Array

    @classmethod
    def of(cls, target: Target, n_rows: int) -> RowGroups:
        """List the target's rows, in three operations of which none waits."""
        n_classes = target.n_classes
        n_filled = min(target.n_classes, n_rows)
        is_weighted = target.weights is not None
        blocks, threads, block_rows = tiling.grouping(n_rows, n_classes)
        n_places = n_rows + (STRIDE - 1) * n_filled
        sizes, cursors, *arrays = zeroed(
            ((blocks, n_classes), np.uint32),
            ((blocks, n_classes), np.uint32),
            ((_SUMMARY_WORDS,), np.uint64),
            ((n_filled + n_rows // SEGMENT_ROWS, 4), np.uint32),
            ((n_places,), np.uint32),
            ((n_places, 2), np.uint64) if is_weighted else None,
            ((n_places, 2), np.uint64) if target.has_importances else None,
            ((most_tables(n_rows, n_classes),), np.uint32),
        )
        groups = cls(n_classes, *arrays)
        weights = cp.ascontiguousarray(target.weights) if is_weighted else None
        common = (*_labels(target.codes), weights, n_rows, block_rows, n_classes, sizes, groups.summary)
        outputs = (groups.segments, groups.table_labels, groups.order, groups.amounts, groups.squares)
        SIZE_GROUPS.launch((blocks,), threads, *common)
        FILL_GROUPS.launch((blocks,), threads, *common, cursors, *outputs, shared_bytes=4 * WARP)
        return groups


def most_tables(n_rows: int, n_classes: int) -> int:
    """The most classes that can exceed one segment; never 0, since an empty array has no address."""
    return max(min(n_classes, n_rows // (SEGMENT_ROWS + 1)), 1)


def _labels(codes: Array | None) -> tuple[Array | None, Array | None]:
    """The classes as bytes and as integers, of which a kernel takes one and None for the other."""
    if codes is None:
        return None, None
    if codes.dtype == np.uint8:
        return cp.ascontiguousarray(codes), None
    return None, cp.ascontiguousarray(codes, dtype=np.int32)
