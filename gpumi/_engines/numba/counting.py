"""Kernels that encode values and count them in one pass.

Data is a flat view of the user's memory. A *strip* is LANES neighbouring columns; the last one may overlap the
one before. A coder is `(limits, bases, depth)`, laid out by strip: the windows' low ends, None and their width; or
`depth` thresholds for each column and the code of a value that exceeds none of them.

Few codes are counted without scattering: a code becomes one set bit of an 8- or 32-bit word, and words are added by
carry-save adders into *planes*, where plane i holds bit i of all the counters.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from gpumi._engines.numba.compiling import OPTIONS, inline, kernel
from gpumi._engines.numba.vectors import (
    LANES,
    floor,
    load,
    one_hot,
    prefetch,
    splat,
    store,
    to_uint32,
    total,
    where,
)

BATCH = 16  # vectors added at once
PLANE_SLOTS = 17  # an odd number keeps the strips out of each other's cache sets
MOST_BATCHES = 2**16 // BATCH - 1  # before the counters, of 16 planes, are emptied
NO_CODE = 255  # pads a batch; it sets no bit
_AHEAD = 1024  # elements of a column that are prefetched
TREE = 31  # thresholds in one search tree


def _codes(values: Any, limits: Any, bases: Any, strip: int, depth: int) -> Any:
    """The codes of one vector of values, as gpumi._encoding.coders defines them."""


def _whole_window(values: Any, limits: Any, bases: Any, strip: int, depth: int) -> Any:
    offsets = values - load(limits, strip * LANES)  # unsigned, so that values below the window wrap past it
    return to_uint32(where(offsets <= depth - 1, offsets, depth))


def _float_window(values: Any, limits: Any, bases: Any, strip: int, depth: int) -> Any:
    offsets = values - load(limits, strip * LANES)
    inside = (offsets >= 0) & (offsets < depth) & (floor(values) == values)
    return where(values == values, to_uint32(where(inside, offsets, depth)), depth + 1)


@inline
def _of_two(limits: Any, at: int, step: int, above: Any) -> Any:
    return where(above, load(limits, at + step * LANES), load(limits, at - step * LANES))


@inline
def _of_four(limits: Any, at: int, step: int, above: Any, then: Any) -> Any:
    higher, lower = at + step * LANES, at - step * LANES
    return where(above, _of_two(limits, higher, step // 2, then), _of_two(limits, lower, step // 2, then))


@inline
def _of_eight(limits: Any, at: int, step: int, above: Any, then: Any, last: Any) -> Any:
    higher, lower = at + step * LANES, at - step * LANES
    return where(above, _of_four(limits, higher, step // 2, then, last), _of_four(limits, lower, step // 2, then, last))


@inline
def _search_tree(values: Any, limits: Any, at: int, codes: Any) -> Any:
    """Binary search of TREE ascending thresholds. Blending all the candidates is faster than gathering one."""
    at += TREE // 2 * LANES
    a = values > load(limits, at)
    b = values > _of_two(limits, at, 8, a)
    c = values > _of_four(limits, at, 8, a, b)
    d = values > _of_eight(limits, at, 8, a, b, c)
    higher, lower = at + 8 * LANES, at - 8 * LANES
    e = values > where(a, _of_eight(limits, higher, 4, b, c, d), _of_eight(limits, lower, 4, b, c, d))
    codes = where(a, codes + 16, codes)
    codes = where(b, codes + 8, codes)
    codes = where(c, codes + 4, codes)
    codes = where(d, codes + 2, codes)
    return where(e, codes + 1, codes)


def _thresholds(values: Any, limits: Any, bases: Any, strip: int, depth: int) -> Any:
    codes = load(bases, strip * LANES)
    at, stop = strip * depth * LANES, (strip + 1) * depth * LANES
    while at + TREE * LANES <= stop:
        codes = _search_tree(values, limits, at, codes)
        at += TREE * LANES
    while at < stop:
        codes = where(values > load(limits, at), codes + 1, codes)
        at += LANES
    return where(values == values, codes, depth + 1)


def _choose_codes(values: Any, limits: Any, bases: Any, strip: int, depth: int) -> Any:
    if not isinstance(bases, types.NoneType):
        return _thresholds
    return _float_window if isinstance(values.dtype, types.Float) else _whole_window


overload(_codes, jit_options={**OPTIONS, "forceinline": True})(_choose_codes)


@inline
def _carry_save(plane: Any, first: Any, second: Any) -> Any:
    """Add three words bit by bit: (sum, carry)."""
    differ = plane ^ first
    return differ ^ second, (plane & first) | (differ & second)


@inline
def _one_hot(codes: Any, index: int, lowest: int) -> Any:
    return one_hot(load(codes, index * LANES) - lowest)


@inline
def _add_four(codes: Any, index: int, lowest: int, ones: Any, twos: Any) -> Any:
    ones, first = _carry_save(ones, _one_hot(codes, index, lowest), _one_hot(codes, index + 1, lowest))
    ones, second = _carry_save(ones, _one_hot(codes, index + 2, lowest), _one_hot(codes, index + 3, lowest))
    twos, carry = _carry_save(twos, first, second)
    return ones, twos, carry


@inline
def _add_batch(codes: Any, index: int, lowest: int, planes: Any, at: int, n_planes: int) -> None:
    """Count BATCH vectors of codes from `lowest` to `lowest + 31` into the planes from `at`."""
    ones, twos, fours = load(planes, at), load(planes, at + LANES), load(planes, at + 2 * LANES)
    ones, twos, first = _add_four(codes, index, lowest, ones, twos)
    ones, twos, second = _add_four(codes, index + 4, lowest, ones, twos)
    fours, earlier = _carry_save(fours, first, second)
    ones, twos, first = _add_four(codes, index + 8, lowest, ones, twos)
    ones, twos, second = _add_four(codes, index + 12, lowest, ones, twos)
    fours, later = _carry_save(fours, first, second)
    eights, carry = _carry_save(load(planes, at + 3 * LANES), earlier, later)
    store(planes, at, ones)
    store(planes, at + LANES, twos)
    store(planes, at + 2 * LANES, fours)
    store(planes, at + 3 * LANES, eights)
    for place in range(at + 4 * LANES, at + n_planes * LANES, LANES):
        plane = load(planes, place)
        store(planes, place, plane ^ carry)
        carry = plane & carry


@inline
def _read_counter(planes: Any, at: int, n_planes: int, bit: int) -> Any:
    count = splat(np.uint32(0))
    for place in range(at + (n_planes - 1) * LANES, at - 1, -LANES):
        count = count + count + ((to_uint32(load(planes, place)) >> bit) & 1)
    return count


@inline
def _clear(planes: Any, at: int, n_planes: int) -> None:
    for place in range(at, at + n_planes * LANES, LANES):
        store(planes, place, 0)


@inline
def _planes_for(n_batches: int) -> int:
    n_planes = 4
    while n_batches >> (n_planes - 4):
        n_planes += 1
    return n_planes


@kernel
def group_rows(classes: Any, ends: Any, order: Any) -> None:
    """A counting sort: `order` lists the rows class by class, and `ends`, zero at first, says where each ends."""
    for label in classes:
        ends[label] += 1
    start = 0
    for label in range(len(ends)):
        size = ends[label]
        ends[label] = start
        start += size
    for row in range(len(classes)):
        label = classes[row]
        order[ends[label]] = row
        ends[label] += 1


@kernel
def count_strips(
    data: Any, stride: int, starts: Any, strips: Any, limits: Any, bases: Any, depth: int,
    order: Any, ends: Any, first: int, last: int, codes: Any, planes: Any, tables: Any,
) -> None:  # fmt: skip
    """Count the rows `order[first:last]` of some strips into `tables[class, code, strip * LANES + lane]`."""
    _, n_codes, width = tables.shape
    n_words = (n_codes + 30) // 32  # the last code follows from the others
    label = 0
    while first < last:
        while ends[label] <= first:
            label += 1
        stop = min(ends[label], last, first + MOST_BATCHES * BATCH)
        n_planes = 0
        for batch in range(first, stop, BATCH):
            n_rows, n_planes = min(BATCH, stop - batch), _planes_for((batch - first) // BATCH + 1)
            for row in range(n_rows, BATCH):
                store(codes, row * LANES, NO_CODE)
            at = 0
            for strip in range(strips[0], strips[1]):
                start = starts[strip]
                for row in range(n_rows):
                    prefetch(data, order[np.uint64(batch + row + BATCH)] * stride + start)
                    values = load(data, order[np.uint64(batch + row)] * stride + start)
                    store(codes, row * LANES, _codes(values, limits, bases, strip, depth))
                for word in range(n_words):
                    _add_batch(codes, 0, 32 * word, planes, at, n_planes)
                    at += PLANE_SLOTS * LANES

        for strip in range(strips[0], strips[1]):
            at = (strip - strips[0]) * n_words * PLANE_SLOTS * LANES
            cell = label * n_codes * width + strip * LANES
            rest = splat(np.uint32(stop - first))
            for code in range(n_codes - 1):
                count = _read_counter(planes, at + (code >> 5) * PLANE_SLOTS * LANES, n_planes, code & 31)
                store(tables, cell, load(tables, cell) + count)
                rest, cell = rest - count, cell + width
            store(tables, cell, load(tables, cell) + rest)
            for word in range(n_words):
                _clear(planes, at + word * PLANE_SLOTS * LANES, n_planes)
        first = stop


@kernel
def scatter_strips(
    data: Any, stride: int, starts: Any, strips: Any, limits: Any, bases: Any, depth: int,
    classes: Any, weights: Any, first: int, last: int, codes: Any, tables: Any,
) -> None:  # fmt: skip
    """Count rows `first` to `last` of some strips into `tables[strip * LANES + lane, class, code]`."""
    for row in range(first, last):
        label = classes[row]
        for strip in range(strips[0], strips[1]):
            prefetch(data, (row + BATCH) * stride + starts[strip])
            store(codes, 0, _codes(load(data, row * stride + starts[strip]), limits, bases, strip, depth))
            for lane in range(LANES):
                column = np.uint64(strip * LANES + lane)
                tables[column, label, codes[lane]] += 1 if weights is None else weights[row]


@kernel
def encode_strips(
    data: Any, stride: int, starts: Any, limits: Any, bases: Any, depth: int, first: int, last: int, out: Any
) -> None:
    """Write the codes of rows `first` to `last` to `out[row, column]`."""
    for row in range(first, last):
        for strip in range(len(starts)):
            values = load(data, row * stride + starts[strip])
            store(out, row * out.shape[1] + starts[strip], _codes(values, limits, bases, strip, depth))


@inline
def _encode_column(
    data: Any, start: int, stride: int, n_rows: int,
    limits: Any, bases: Any, depth: int, column: int, scratch: Any, offsets: Any,
) -> None:  # fmt: skip
    """Write the codes of part of a column, plus `offsets`, to the scratch space. The coder is laid out by column."""
    gathered, column_limits, column_bases, codes = scratch
    for edge in range(limits.shape[1]):
        store(column_limits, edge * LANES, limits[column, edge])
    if bases is not None:
        store(column_bases, 0, bases[column])
    direct = n_rows - n_rows % LANES if stride == 1 else 0
    for row in range(direct, n_rows):
        gathered[np.uint64(row)] = data[np.uint64(start + row * stride)]
    for row in range(0, n_rows, LANES):
        prefetch(data, start + row + _AHEAD)
        values = load(data, start + row) if row < direct else load(gathered, row)
        found = _codes(values, column_limits, column_bases, 0, depth)
        store(codes, row, found if offsets is None else found + to_uint32(load(offsets, row)))


@kernel
def count_columns(
    data: Any, strides: Any, columns: Any, limits: Any, bases: Any, depth: int,
    classes: Any, weights: Any, first: int, last: int, scratch: Any, offsets: Any, planes: Any,
    tables: Any, n_codes: int,
) -> None:  # fmt: skip
    """Count rows `first` to `last` of some columns into `tables[column, class * n_codes + code]`."""
    keys, n_cells, step = scratch[3], tables.shape[1], len(scratch[0])
    for start in range(first, last, step):
        n_rows = min(step, last - start)
        n_batches = -(-n_rows // (BATCH * LANES))
        for row in range(n_rows):
            offsets[row] = classes[np.uint64(start + row)] * n_codes
        for column in range(columns[0], columns[1]):
            at = start * strides[0] + column * strides[1]
            _encode_column(data, at, strides[0], n_rows, limits, bases, depth, column, scratch, offsets)
            table = tables[column]
            if weights is not None:
                for row in range(n_rows):
                    table[keys[row]] += weights[np.uint64(start + row)]
            elif n_cells > 96 or n_rows < 64 * n_cells:
                for row in range(n_rows):
                    table[keys[row]] += 1
            else:
                for row in range(n_rows, n_batches * BATCH * LANES):
                    keys[row] = NO_CODE
                _count_keys(keys, n_batches, planes, table)


@inline
def _count_keys(keys: Any, n_batches: int, planes: Any, table: Any) -> None:
    n_planes = _planes_for(n_batches)
    for lowest in range(0, len(table), 32):
        for batch in range(n_batches):
            _add_batch(keys, batch * BATCH, lowest, planes, 0, n_planes)
        for cell in range(lowest, min(lowest + 32, len(table))):
            table[cell] += total(_read_counter(planes, 0, n_planes, cell - lowest))
        _clear(planes, 0, n_planes)


@kernel
def encode_columns(
    data: Any, strides: Any, columns: Any, limits: Any, bases: Any, depth: int,
    first: int, last: int, scratch: Any, out: Any,
) -> None:  # fmt: skip
    """Write the codes of rows `first` to `last` of some columns to `out[column, row]`."""
    codes, step = scratch[3], len(scratch[0])
    for start in range(first, last, step):
        n_rows = min(step, last - start)
        for column in range(columns[0], columns[1]):
            at = start * strides[0] + column * strides[1]
            _encode_column(data, at, strides[0], n_rows, limits, bases, depth, column, scratch, None)
            for row in range(n_rows):
                out[column, np.uint64(start + row)] = codes[row]
