"""Kernels that count the levels of many columns within groups of rows, for any number of levels.

An *indicator* is one level of a strip of LANES columns; level 0 has none, since it is what the others leave. A *bitmap*
has a vector for each row, with a bit for each of BITS indicators in each lane. Adding up the rows that a group lists
therefore counts 512 cells at once. Each list is padded to whole batches with a last row that has no bits, and is added
up in *runs* of rows, so few that a count fits in a byte.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gpumi._engines.numba.adders import BATCH, add_listed
from gpumi._engines.numba.compiling import inline, kernel
from gpumi._engines.numba.vectors import LANES, load, one_hot, prefetch, splat, store, to_uint32

BITS = 16
RUN_ROWS = 255 // BATCH * BATCH
PACKED_ROWS = 64
_AHEAD = 16  # rows of codes that are prefetched
_STREAMS = 8  # places in memory that are prefetched from at once: more than one keeps more of it busy
_STREAM_ROWS = 256


@kernel
def pack(data: Any, strides: Any, n_columns: int, n_indicators: int, rows: Any, block: Any, bits: Any) -> None:
    """Set the bits of a range of rows in `bits[bitmap, row, lane]`, for strips of `n_indicators` indicators each."""
    for first in range(rows[0], rows[1], PACKED_ROWS):
        n_rows = min(PACKED_ROWS, rows[1] - first)
        for column in range(0, n_columns, LANES):
            width = min(LANES, n_columns - column)
            for row in range(n_rows):
                at = (first + row) * strides[0] + column * strides[1]
                if strides[1] == 1 and width == LANES:
                    prefetch(data, at + 4 * LANES)
                    store(block, row * LANES, load(data, at))
                else:
                    for lane in range(width):
                        block[np.uint64(row * LANES + lane)] = data[np.uint64(at + lane * strides[1])]
            indicator = column // LANES * n_indicators
            for bitmap in range(indicator // BITS, (indicator + n_indicators - 1) // BITS + 1):
                lowest = 1 + max(bitmap * BITS - indicator, 0)
                shift = max(indicator - bitmap * BITS, 0)
                start = (bitmap * bits.shape[1] + first) * LANES
                for at in range(0, n_rows * LANES, LANES):
                    new = one_hot(to_uint32(load(block, at)) - lowest) << shift
                    store(bits, start + at, to_uint32(load(bits, start + at)) | new)


@kernel
def list_rows(data: Any, stride: int, offsets: Any, classes: Any, ends: Any, rows: Any) -> None:
    """Append each row to the list that `ends[partner, level, class]` points into; without `rows`, only move the ends.

    A partner's codes are `stride` apart in `data`, from its offset on.
    """
    n_partners, n_levels, n_classes = ends.shape
    for row in range(len(classes)):
        prefetch(data, (row + _AHEAD) * stride + offsets[0])
        prefetch(data, (row + _AHEAD) * stride + offsets[-1])
        label = classes[row]
        for partner in range(n_partners):  # innermost, so that no step has to wait for the one before
            level = data[np.uint64(row * stride + offsets[partner])]
            group = np.uint64((partner * n_levels + level) * n_classes + label)
            end = ends.flat[group]
            ends.flat[group] = end + 1
            if len(rows):
                rows[end] = row * LANES


@kernel
def count(bits: Any, rows: Any, runs: Any, ahead: int, pace: int, homes: Any, cells: Any) -> None:
    """Count each indicator of some bitmaps in each group, into `cells[group, level, lane]` from `homes[indicator]` on.

    Memory is several times as fast in its own order as in that of the lists. So each batch asks for `pace` more rows,
    which lie `ahead` of those in use.
    """
    n_fetched = 0
    for bitmap in range(len(bits)):
        words = bits[bitmap]
        for run in range(len(runs)):
            group, start, stop, is_first = runs[run, 0], runs[run, 1], runs[run, 2], runs[run, 3]
            p0 = p1 = p2 = p3 = p4 = p5 = p6 = p7 = splat(np.uint16(0))  # the planes
            for batch in range(start, stop, BATCH):
                for _ in range(0, pace if n_fetched < (bitmap + 1) * len(words) else 0, _STREAMS):
                    _prefetch_streams(bits, ahead, n_fetched)
                    n_fetched += _STREAMS
                p0, p1, p2, p3, carry = add_listed(words, batch, rows, p0, p1, p2, p3)
                p4, carry = p4 ^ carry, p4 & carry
                p5, carry = p5 ^ carry, p5 & carry
                p6, carry = p6 ^ carry, p6 & carry
                p7 = p7 ^ carry
            p0, p4 = _swap_bits(p0, p4, 4, 0x0F0F)
            p1, p5 = _swap_bits(p1, p5, 4, 0x0F0F)
            p2, p6 = _swap_bits(p2, p6, 4, 0x0F0F)
            p3, p7 = _swap_bits(p3, p7, 4, 0x0F0F)
            _add_counts(p0, p1, p2, p3, cells[group], homes[bitmap], is_first)
            _add_counts(p4, p5, p6, p7, cells[group], homes[bitmap, 4:], is_first)


@inline
def complete(cells: Any, sizes: Any, unlisted: int, margins: Any) -> None:
    """Fill in `cells[partner's level and class and level, lane]` where nothing was counted.

    That is level 0, from `sizes[partner's level, class]`; and the partner's `unlisted` level, from the `margins`.
    """
    n_levels = margins.shape[1]
    for group, size in enumerate(sizes.flat):
        rest = splat(cells.dtype.type(size))
        for level in range(1, n_levels):
            rest = rest - load(cells, (group * n_levels + level) * LANES)
        store(cells, group * n_levels * LANES, rest)
    for at in range(0, margins.size, LANES):
        own = unlisted * margins.size + at
        rest = load(margins, at) + load(cells, own)
        for other in range(at, cells.size, margins.size):
            rest = rest - load(cells, other)
        store(cells, own, rest)


@inline
def _prefetch_streams(bits: Any, ahead: int, n_fetched: int) -> None:
    """The next row of each stream. Together they cover one stretch of rows after another."""
    stretch = _STREAMS * _STREAM_ROWS
    row = ahead + (n_fetched // stretch + 1) * stretch + n_fetched % stretch // _STREAMS
    for stream in range(_STREAMS):
        prefetch(bits, (row + stream * _STREAM_ROWS) * LANES)


@inline
def _add_counts(p0: Any, p1: Any, p2: Any, p3: Any, cells: Any, homes: Any, is_first: int) -> None:
    """Finish transposing squares of 8 x 8 bits, after which a plane has the counts of two indicators in its bytes."""
    p0, p2 = _swap_bits(p0, p2, 2, 0x3333)
    p1, p3 = _swap_bits(p1, p3, 2, 0x3333)
    p0, p1 = _swap_bits(p0, p1, 1, 0x5555)
    p2, p3 = _swap_bits(p2, p3, 1, 0x5555)
    _add_bytes(p0, cells, homes[0], homes[8], is_first)
    _add_bytes(p1, cells, homes[1], homes[9], is_first)
    _add_bytes(p2, cells, homes[2], homes[10], is_first)
    _add_bytes(p3, cells, homes[3], homes[11], is_first)


@inline
def _add_bytes(both: Any, cells: Any, low: int, high: int, is_first: int) -> None:
    if is_first:
        store(cells, low, both & 255)
        store(cells, high, both >> 8)
    else:
        store(cells, low, to_uint32(load(cells, low)) + to_uint32(both & 255))
        store(cells, high, to_uint32(load(cells, high)) + to_uint32(both >> 8))


@inline
def _swap_bits(upper: Any, lower: Any, distance: int, mask: int) -> Any:
    moved = ((upper >> distance) ^ lower) & mask
    return upper ^ (moved << distance), lower ^ moved
