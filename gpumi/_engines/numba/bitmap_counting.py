"""Kernels that count the levels of many columns within groups of rows, for any number of levels.

An *indicator* is one level of a strip of LANES columns; level 0 has none, since it is what the others leave. A *bitmap*
has a vector for each row, with a bit for each of BITS indicators in each lane. Adding up the rows that a group lists
therefore counts 512 cells at once. Each list is padded to whole batches with a last row that has no bits, and is added
up in *runs* of rows, so few that a count fits in a byte.

Bitmaps are stored in blocks. A *plain* block is one bitmap. A *sliced* block has BITS strips, and a vector for each
binary digit of their codes. That takes far less memory, and the bitmaps of a batch of rows are made from it in cache.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gpumi._engines.numba.adders import BATCH, add_in_both, add_listed, clear
from gpumi._engines.numba.compiling import inline, small_kernel
from gpumi._engines.numba.vectors import LANES, load, prefetch, splat, store, to_uint32, where

BITS = 16
PLANES = 8  # of a run's counters
RUN_ROWS = (2**PLANES - 1) // BATCH * BATCH
PACKED_ROWS = 32
_MOST_TOUCHED = 1 << 14  # rows ahead: the run of a rare group spans more than any cache holds
_STREAMS = 4  # stretches of rows that are touched side by side, which keeps more of the memory busy
_ONES = 2**BITS - 1
_AHEAD = 16  # rows of codes that are prefetched


@small_kernel
def pack(data: Any, strides: Any, n_columns: int, tests: Any, rows: Any, codes: Any, bits: Any) -> None:
    """Fill in a range of rows of `bits[block, row, vector, lane]`.

    `tests[block, vector, bit]` is a strip, a mask and a value: the bit is set where the masked code has that value.
    """
    for first in range(rows[0], rows[1], PACKED_ROWS):
        n_rows = min(PACKED_ROWS, rows[1] - first)
        for block in range(len(bits)):
            lowest = tests[block, 0, 0, 0]
            for column in range(lowest * LANES, min((tests[block, 0, BITS - 1, 0] + 1) * LANES, n_columns), LANES):
                at = first * strides[0] + column * strides[1]
                _copy_strip(data, at, strides, n_rows, n_columns - column, codes[column // LANES - lowest])
            for row in range(n_rows):
                for vector in range(bits.shape[2]):
                    own = tests[block, vector]
                    word = splat(np.uint16(0))
                    for bit in range(BITS):
                        code = load(codes, ((own[bit, 0] - lowest) * PACKED_ROWS + row) * LANES)
                        word = word | where(code & own[bit, 1] == own[bit, 2], splat(np.uint16(1 << bit)), 0)
                    store(bits[block, first + row], vector * LANES, word)


@inline
def _copy_strip(data: Any, start: int, strides: Any, n_rows: int, width: int, codes: Any) -> None:
    for row in range(n_rows):
        at = start + row * strides[0]
        if strides[1] == 1 and width >= LANES:
            prefetch(data, at + 4 * LANES)
            store(codes, row * LANES, load(data, at))
        else:
            store(codes, row * LANES, 0)  # spare lanes must have the same code in every block
            for lane in range(min(width, LANES)):
                codes[np.uint64(row * LANES + lane)] = data[np.uint64(at + lane * strides[1])]


@small_kernel
def list_rows(data: Any, stride: int, offsets: Any, classes: Any, pitch: int, ends: Any, rows: Any) -> None:
    """Append each row to the list that `ends[partner, level, class]` points into.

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
            rows[end] = row * pitch


@small_kernel
def count(bits: Any, halves: Any, rows: Any, runs: Any, homes: Any, planes: Any, cells: Any) -> int:
    """Count each indicator of some blocks in each group, into `cells[group, level, lane]` from its place in `homes`.

    `halves` is room for `_decode`, or None for plain blocks. `planes` start and end at zero. What is returned only
    keeps a loop from being optimised away.
    """
    seen = 0
    for block in range(len(bits)):
        words = bits[block]
        touched: Any = 0
        for run in range(len(runs)):
            group = runs[run, 0]
            start = runs[run, 1]
            stop = runs[run, 2]
            is_first = runs[run, 3]
            next_start = runs[min(run + 1, len(runs) - 1), 1]
            for at in range(next_start, next_start + RUN_ROWS, LANES):
                prefetch(rows, at)
            if halves is None:
                # Memory is several times as fast in its own order as in that of the lists.
                last = min(np.int64(rows[stop - 1]), rows[start] + _MOST_TOUCHED * LANES) if start < stop else 0
                stretch = max(last - touched, 0) // (_STREAMS * LANES) * LANES
                for at in range(touched, touched + stretch, LANES):
                    for stream in range(_STREAMS):
                        seen += words.flat[np.uint64(at + stream * stretch)]
                touched += _STREAMS * stretch
                for batch in range(start, stop, BATCH):
                    add_listed(words, batch, rows, planes, 0, PLANES)
            else:
                for batch in range(start, stop, BATCH):
                    upcoming = batch + BATCH if batch + BATCH < stop else next_start
                    _decode(words, rows[batch:], halves)
                    for level in range(1, homes.shape[1] + 1):
                        _prefetch_rows(words, rows[upcoming:], level - 1, homes.shape[1])
                        at = (level - 1) * PLANES * LANES
                        add_in_both(halves[level & 3], 0, halves[4 + (level >> 2)], planes, at, PLANES)
            for bitmap in range(homes.shape[1]):
                _empty(planes, bitmap * PLANES * LANES, cells[group], homes[block, bitmap], is_first)
    return seen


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
def _prefetch_rows(words: Any, rows: Any, row: int, step: int) -> None:
    """A few of a batch. Asked for all at once, a processor drops most."""
    while row < BATCH:
        for digit in range(words.shape[1]):
            prefetch(words, rows[np.uint64(row)] + digit * LANES)
        row += step


@inline
def _decode(words: Any, rows: Any, halves: Any) -> None:
    """Turn a batch of a sliced block into bitmaps: one for each value of `code & 3`, and then of `code >> 2`."""
    n_digits = words.shape[1]
    for row in range(BATCH):
        at = rows[row]
        _store_four(splat(np.uint16(_ONES)), load(words, at), load(words, at + LANES), halves, row * LANES)
        for top in range(len(halves) // 4 - 1):
            has_top = splat(np.uint16(_ONES))
            for digit in range(4, n_digits):
                has_top = has_top & (load(words, at + digit * LANES) ^ ((top >> digit - 4 & 1) - 1))
            place = (4 * (top + 1) * BATCH + row) * LANES
            _store_four(has_top, load(words, at + 2 * LANES), load(words, at + 3 * LANES), halves, place)


@inline
def _store_four(among: Any, ones: Any, twos: Any, halves: Any, at: int) -> None:
    """Split the bits of `among` by the value of two digits."""
    high = among & twos
    low = among ^ high
    store(halves, at, low ^ (low & ones))
    store(halves, at + BATCH * LANES, low & ones)
    store(halves, at + 2 * BATCH * LANES, high ^ (high & ones))
    store(halves, at + 3 * BATCH * LANES, high & ones)


@inline
def _empty(planes: Any, at: int, cells: Any, homes: Any, is_first: int) -> None:
    """Move the counts to the cells. Transposing squares of 8 x 8 bits leaves two counts in the bytes of each plane."""
    _swap_bits(planes, at, 4, 0x0F0F)
    _swap_bits(planes, at, 2, 0x3333)
    _swap_bits(planes, at, 1, 0x5555)
    for bit in range(PLANES):
        both = load(planes, at + bit * LANES)
        first, second = homes[bit], homes[bit + PLANES]
        if is_first:
            store(cells, first, both & 255)
            store(cells, second, both >> 8)
        else:
            store(cells, first, to_uint32(load(cells, first)) + to_uint32(both & 255))
            store(cells, second, to_uint32(load(cells, second)) + to_uint32(both >> 8))
    clear(planes, at, PLANES)


@inline
def _swap_bits(planes: Any, at: int, distance: int, mask: int) -> None:
    for pair in range(4):
        first = at + (2 * pair - pair % distance) * LANES
        upper, lower = load(planes, first), load(planes, first + distance * LANES)
        moved = ((upper >> distance) ^ lower) & mask
        store(planes, first, upper ^ (moved << distance))
        store(planes, first + distance * LANES, lower ^ moved)
