"""Kernels that encode values and count them in one pass.

Data is a flat view of the user's memory. A *strip* is LANES neighbouring columns; the last one may overlap the one
before. `scratch` starts with room for a batch of values, and ends with room for codes.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gpumi._engines.numba.adders import (
    BATCH,
    MOST_ROWS,
    NO_CODE,
    PLANE_PITCH,
    add_batch,
    clear,
    planes_for,
    read_counter,
)
from gpumi._engines.numba.compiling import inline, kernel, small_kernel
from gpumi._engines.numba.encoding import begin_code, finish_codes
from gpumi._engines.numba.reducing import add_terms
from gpumi._engines.numba.vectors import LANES, load, prefetch, splat, store, to_uint32, total

_AHEAD = 1024  # elements of a column that are prefetched


@small_kernel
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


@small_kernel
def count_strips(
    data: Any, stride: int, starts: Any, strips: Any, limits: Any, bases: Any, depth: int,
    order: Any, ends: Any, first: int, last: int, scratch: Any, planes: Any, tables: Any, terms: Any, sums: Any,
) -> None:  # fmt: skip
    """Count the rows `order[first:last]` of some strips into `tables[class, code, strip * LANES + lane]`.

    With `terms`, all classes go to `tables[0]`, and `sums` gets `terms[cell]` for each cell that they would have had.
    No class may then have more than MOST_ROWS rows.
    """
    held, cells, codes = scratch
    _, n_codes, width = tables.shape
    n_words = (n_codes + 30) // 32  # the last code follows from the others
    label = 0
    while first < last:
        while ends[label] <= first:
            label += 1
        stop = min(ends[label], last, first + MOST_ROWS)
        n_planes = 0
        for batch in range(first, stop, BATCH):
            n_rows = min(BATCH, stop - batch)
            n_planes = planes_for((batch - first) // BATCH + 1)
            for row in range(n_rows, BATCH):
                store(codes, row * LANES, NO_CODE)
            at = 0
            for strip in range(strips[0], strips[1]):
                start = starts[strip]
                for row in range(n_rows):
                    prefetch(data, order[np.uint64(batch + row + BATCH)] * stride + start)
                    values = load(data, order[np.uint64(batch + row)] * stride + start)
                    store(codes, row * LANES, begin_code(values, held, row, limits, bases, strip, depth))
                finish_codes(held, n_rows, limits, bases, strip, depth, codes, 0)
                for word in range(n_words):
                    add_batch(codes, 0, 32 * word, planes, at, n_planes)
                    at += PLANE_PITCH * LANES

        for strip in range(strips[0], strips[1]):
            _empty_counters(planes, (strip - strips[0]) * n_words * PLANE_PITCH * LANES, n_planes, stop - first, cells)
            at = (label * n_codes * width if terms is None else 0) + strip * LANES
            for code in range(n_codes):
                store(tables, at + code * width, load(tables, at + code * width) + load(cells, code * LANES))
            if terms is not None:
                add_terms(cells, terms, sums, strip * LANES)
        first = stop


@inline
def _empty_counters(planes: Any, at: int, n_planes: int, n_rows: int, cells: Any) -> None:
    """Move the counts from the planes into `cells[code, lane]`."""
    rest = splat(np.uint32(n_rows))
    last = len(cells) - 1
    for code in range(last):
        count = read_counter(planes, at + (code >> 5) * PLANE_PITCH * LANES, n_planes, code & 31)
        store(cells, code * LANES, count)
        rest = rest - count
    store(cells, last * LANES, rest)
    for word in range((last + 31) >> 5):
        clear(planes, at + word * PLANE_PITCH * LANES, n_planes)


@inline
def _encode_rows(
    data: Any, at: int, stride: int, n_rows: int, limits: Any, bases: Any, strip: int, depth: int, scratch: Any
) -> None:
    held, _, codes = scratch
    for row in range(n_rows):
        prefetch(data, at + (row + BATCH) * stride)
        store(codes, row * LANES, begin_code(load(data, at + row * stride), held, row, limits, bases, strip, depth))
    finish_codes(held, n_rows, limits, bases, strip, depth, codes, 0)


@small_kernel
def scatter_strips(
    data: Any, stride: int, starts: Any, strips: Any, limits: Any, bases: Any, depth: int,
    classes: Any, weights: Any, first: int, last: int, scratch: Any, tables: Any,
) -> None:  # fmt: skip
    """Count rows `first` to `last` of some strips into `tables[strip * LANES + lane, class, code]`."""
    codes = scratch[2]
    for batch in range(first, last, BATCH):
        n_rows = min(BATCH, last - batch)
        for strip in range(strips[0], strips[1]):
            _encode_rows(data, batch * stride + starts[strip], stride, n_rows, limits, bases, strip, depth, scratch)
            for row in range(n_rows):
                label = classes[batch + row]
                weight = 1 if weights is None else weights[batch + row]
                for lane in range(LANES):
                    tables[np.uint64(strip * LANES + lane), label, codes[row * LANES + lane]] += weight


@small_kernel
def encode_strips(
    data: Any, stride: int, starts: Any, limits: Any, bases: Any, depth: int, first: int, last: int, scratch: Any,
    out: Any,
) -> None:  # fmt: skip
    """Write the codes of rows `first` to `last` to `out[row, column]`."""
    for batch in range(first, last, BATCH):
        n_rows = min(BATCH, last - batch)
        for strip in range(len(starts)):
            _encode_rows(data, batch * stride + starts[strip], stride, n_rows, limits, bases, strip, depth, scratch)
            for row in range(n_rows):
                store(out, (batch + row) * out.shape[1] + starts[strip], load(scratch[2], row * LANES))


@inline
def _encode_column(
    data: Any, start: int, stride: int, n_rows: int,
    limits: Any, bases: Any, depth: int, column: int, scratch: Any, offsets: Any,
) -> None:  # fmt: skip
    """Write the codes of part of a column, plus `offsets`, to the scratch space. The coder is laid out by column."""
    held, gathered, column_limits, column_bases, codes = scratch
    for edge in range(limits.shape[1]):
        store(column_limits, edge * LANES, limits[column, edge])
    if bases is not None:
        store(column_bases, 0, bases[column])
    direct = n_rows - n_rows % LANES if stride == 1 else 0
    for row in range(direct, n_rows):
        gathered[np.uint64(row)] = data[np.uint64(start + row * stride)]
    for batch in range(0, n_rows, BATCH * LANES):
        count = min(BATCH, (n_rows - batch + LANES - 1) // LANES)
        for place in range(count):
            row = batch + place * LANES
            prefetch(data, start + row + _AHEAD)
            values = load(data, start + row) if row < direct else load(gathered, row)
            found = begin_code(values, held, place, column_limits, column_bases, 0, depth)
            store(codes, row, found if offsets is None else found + to_uint32(load(offsets, row)))
        finish_codes(held, count, column_limits, column_bases, 0, depth, codes, batch)


@kernel
def count_columns(
    data: Any, strides: Any, columns: Any, limits: Any, bases: Any, depth: int,
    classes: Any, weights: Any, first: int, last: int, scratch: Any, offsets: Any, planes: Any,
    tables: Any, n_codes: int,
) -> None:  # fmt: skip
    """Count rows `first` to `last` of some columns into `tables[column, class * n_codes + code]`."""
    keys = scratch[4]
    n_cells = tables.shape[1]
    step = len(scratch[1])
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
    n_planes = planes_for(n_batches)
    for lowest in range(0, len(table), 32):
        for batch in range(n_batches):
            add_batch(keys, batch * BATCH, lowest, planes, 0, n_planes)
        for cell in range(lowest, min(lowest + 32, len(table))):
            table[cell] += total(read_counter(planes, 0, n_planes, cell - lowest))
        clear(planes, 0, n_planes)


@kernel
def encode_columns(
    data: Any, strides: Any, columns: Any, limits: Any, bases: Any, depth: int,
    first: int, last: int, scratch: Any, out: Any,
) -> None:  # fmt: skip
    """Write the codes of rows `first` to `last` of some columns to `out[column, row]`."""
    codes = scratch[4]
    step = len(scratch[1])
    for start in range(first, last, step):
        n_rows = min(step, last - start)
        for column in range(columns[0], columns[1]):
            at = start * strides[0] + column * strides[1]
            _encode_column(data, at, strides[0], n_rows, limits, bases, depth, column, scratch, None)
            for row in range(n_rows):
                out[column, np.uint64(start + row)] = codes[row]
