"""Finds bin edges on the device, with no sort and no wait."""

from __future__ import annotations

import cupy as cp
import numpy as np

from gpumi._arrays import Array, HostArray, is_on_host, slices
from gpumi._columns.quantiles import BinRule
from gpumi._engines.cuda import launch
from gpumi._engines.cuda.feed import Feed
from gpumi._engines.cuda.kernel import Kernel, hardware
from gpumi._engines.cuda.launch import EdgesWithLimits
from gpumi._engines.cuda.matrix import FORMATS, DeviceMatrix, Format, stored_bits, zeroed
from gpumi._engines.cuda.tiling import WARP, power_of_two
from gpumi._inputs.block import Block

WEIGH_SAMPLE = Kernel("edges.cu", "weigh_sample")
SELECT_EDGES = Kernel("edges.cu", "select_edges", (FORMATS, ("u32", "u64")))

_MOST_BINS = 128  # these three as in edges.cu
_MOST_EXTRA = 64
_LIST_BYTES = 8192
_MOST_ROWS = 1 << 16
_ROW_BYTES = 2  # of a row's number


def can_select(n_rows: int, bins: BinRule, is_weighted: bool) -> bool:
    fits = n_rows <= _MOST_ROWS and _shared_bytes(n_rows, is_weighted, _ROW_BYTES) <= hardware().shared_bytes
    return fits and bins.count <= _MOST_BINS and len(bins.extra) <= _MOST_EXTRA


def most_edges(bins: BinRule) -> int:
    """The edges of a column whose every bin is a heavy value's. How many one really has stays on the device."""
    return bins.count + bins.most


def select_edges(
    feed: Feed, block: Block, rows: HostArray | None, bins: BinRule, weights: Array | None, room: int
) -> EdgesWithLimits:
    """Find edges from those `rows`, or from all. No more than `room` elements are copied at once."""
    sample = block.take_rows(rows)
    format = Format.of(block.dtype)
    depth = most_edges(bins)
    n_rows, n_columns = sample.shape
    values, opens, words, amounts = zeroed(
        ((n_columns, depth), format.wide),
        ((n_columns, depth), bool),
        ((power_of_two(depth + 1), n_columns), format.word),
        None if weights is None else ((n_rows + 1,), np.uint64),
    )
    if weights is not None:
        arguments = (cp.ascontiguousarray(weights), _listed(rows), n_rows, amounts)
        WEIGH_SAMPLE.launch((1,), _threads(n_rows), *arguments, shared_bytes=8 * WARP)
    extra = cp.asarray(np.array(bins.extra, np.float64)) if bins.extra else None
    # Bisection is faster among the keys than among their rows, if that leaves room for a second block.
    holds_keys = weights is None and 2 * _shared_bytes(n_rows, False, format.word.itemsize) <= hardware().shared_bytes
    shared_bytes = _shared_bytes(n_rows, weights is not None, format.word.itemsize if holds_keys else _ROW_BYTES)
    for columns in slices(n_columns, room // n_rows):
        bits, format = _by_columns(feed, sample.take_columns(columns))
        SELECT_EDGES.launch(
            (bits.shape[1],), _threads(n_rows), bits, n_rows, bits.strides[1] // bits.itemsize, format.sign, amounts,
            int(holds_keys), bins.count, bins.n_rows or 0, extra, len(bins.extra),
            depth, values[columns], opens[columns], len(words), n_columns, words[:, columns],
            variant=[format.name, "u32" if weights is None else "u64"], shared_bytes=shared_bytes,
        )  # fmt: skip
        del bits  # so that the next copy takes its place
    return EdgesWithLimits(values, opens, words)


def _by_columns(feed: Feed, sample: Block) -> DeviceMatrix:
    """The sample with contiguous columns. Rows of a device's array are picked as it is transposed."""
    is_picked = sample.rows is not None and sample.columns is None and not is_on_host(sample.values)
    stored = stored_bits(sample) if is_picked else None
    matrix = feed.whole(sample) if stored is None else DeviceMatrix(*stored)
    if stored is None and matrix.strides[0] == 1:
        return matrix
    return matrix._replace(bits=launch.transpose(matrix, _listed(stored and sample.rows)).T)


def _listed(rows: HostArray | None) -> Array | None:
    return None if rows is None else cp.asarray(rows.astype(np.int64, copy=False))


def _threads(n_rows: int) -> int:
    return min(max(power_of_two(n_rows // WARP + 1), 2 * WARP), 512)


def _shared_bytes(n_rows: int, is_weighted: bool, row_bytes: int) -> int:
    return _LIST_BYTES + (4 * _threads(n_rows) + 4) * (12 if is_weighted else 4) + row_bytes * n_rows
