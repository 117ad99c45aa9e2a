"""Kernels that count the levels of many columns within groups of rows, for any number of levels.

An *indicator* is one level of a strip of LANES columns; level 0 has none, since it is what the others leave. A *bitmap*
has a vector for each row, with a bit for each of BITS indicators in each lane. Adding up the rows that a group lists
therefore counts 512 cells at once. Each list is padded to whole batches with a last row that has no bits.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gpumi._engines.numba.adders import BATCH, add_listed, planes_for
from gpumi._engines.numba.compiling import inline, kernel
from gpumi._engines.numba.vectors import LANES, load, one_hot, prefetch, splat, store, to_uint32

BITS = 16
MOST_PLANES = 32  # of a group's counters
PACKED_ROWS = 64
_CACHED_ROWS = 2560  # of a bitmap: every group visits them before the next are read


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
def list_rows(codes: Any, classes: Any, n_classes: int, rows: Any, all_starts: Any, all_sizes: Any, ends: Any) -> None:
    """List the rows of each level and class of `codes[partner, row]`. A partner's commonest level swaps with its last.

    That level's lists are left empty, since its cells follow from the margins.
    """
    n_groups = len(ends)
    at = 0
    for partner in range(len(codes)):
        column = codes[partner]
        starts, sizes = all_starts[partner], all_sizes[partner]
        for row in range(len(classes)):
            sizes[np.uint64(column[row] * n_classes + classes[row])] += 1
        commonest = most = 0
        for level in range(0, n_groups, n_classes):
            size = 0
            for label in range(n_classes):
                size += sizes[level + label]
            if size > most:
                commonest, most = level, size
        for group in range(n_groups):
            starts[group] = ends[group] = at
            at += -(-sizes[group] // BATCH) * BATCH
            for place in range(starts[group] + sizes[group], at):
                rows[place] = len(classes) * LANES
        for row in range(len(classes)):
            key = np.uint64(column[row] * n_classes + classes[row])
            end = ends[key]
            rows[np.uint64(end)] = row * LANES
            ends[key] = end + 1
        for label in range(n_classes):
            last = n_groups - n_classes + label
            starts[commonest + label], sizes[commonest + label] = starts[last], sizes[last]
            sizes[last] = 0


@kernel
def count(bitmap_range: Any, bits: Any, lists: Any, homes: Any, planes: Any, cursors: Any, cells: Any) -> int:
    """Count each indicator of some bitmaps in each group, into `cells[group, level, lane]` from `homes[indicator]` on.

    `planes` start and end at zero. What is returned only keeps a loop from being optimised away.
    """
    rows, starts, sizes = lists
    n_rows = bits.shape[1] - 1
    seen = 0
    for bitmap in range(bitmap_range[0], bitmap_range[1]):
        words = bits[bitmap]
        stop = 0
        while stop < n_rows:
            first = stop
            stop = first + _CACHED_ROWS if first + _CACHED_ROWS * 3 // 2 < n_rows else n_rows
            for row in range(first, stop):  # memory is several times as fast in this order as in that of the lists
                seen += words[np.uint64(row), 0]
            for group in range(len(sizes)):
                at = group * (MOST_PLANES + 1) * LANES
                n_planes = planes_for(sizes[group] // BATCH)
                cursor = cursors[group] if first else starts[group]
                end = starts[group] + sizes[group]
                while cursor < end and rows[np.uint64(cursor)] < stop * LANES:
                    add_listed(words, cursor, rows, planes, at, n_planes)
                    cursor += BATCH
                cursors[group] = cursor
                for low in range(0, n_planes if stop == n_rows else 0, 8):
                    _move_byte(planes, at + low * LANES, low, cells[group], homes[bitmap])
    return seen


@inline
def complete(cells: Any, sizes: Any, margins: Any) -> None:
    """Fill in level 0 of `cells[group and level, lane]`; and the last groups, from what others leave of `margins`."""
    n_levels = margins.shape[1]
    for group in range(len(sizes)):
        rest = splat(cells.dtype.type(sizes[group]))
        for level in range(1, n_levels):
            rest = rest - load(cells, (group * n_levels + level) * LANES)
        store(cells, group * n_levels * LANES, rest)
    last = cells.size - margins.size
    for at in range(0, margins.size, LANES):
        rest = load(margins, at)
        for other in range(at, last, margins.size):
            rest = rest - load(cells, other)
        store(cells, last + at, rest)


@inline
def _move_byte(planes: Any, at: int, low: int, cells: Any, homes: Any) -> None:
    """Empty eight planes into the cells, as their bits from `low` on, by transposing squares of 8 x 8 bits."""
    _swap_bits(planes, at, 4, 0x0F0F)
    _swap_bits(planes, at, 2, 0x3333)
    _swap_bits(planes, at, 1, 0x5555)
    for bit in range(8):
        both = load(planes, at + bit * LANES)
        first, second = homes[bit], homes[bit + 8]
        store(planes, at + bit * LANES, 0)
        if low:
            store(cells, first, (to_uint32(both & 255) << low) | to_uint32(load(cells, first)))
            store(cells, second, (to_uint32(both >> 8) << low) | to_uint32(load(cells, second)))
        else:
            store(cells, first, both & 255)
            store(cells, second, both >> 8)


@inline
def _swap_bits(planes: Any, at: int, distance: int, mask: int) -> None:
    for pair in range(4):
        first = at + (2 * pair - pair % distance) * LANES
        upper, lower = load(planes, first), load(planes, first + distance * LANES)
        moved = ((upper >> distance) ^ lower) & mask
        store(planes, first, upper ^ (moved << distance))
        store(planes, first + distance * LANES, lower ^ moved)
