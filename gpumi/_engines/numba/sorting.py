"""Sorts neighbouring columns of float32 side by side, one in each lane, by a bitonic network.

A network compares the same places whatever the values, so it needs no branch and no transposition. It makes more
comparisons than a quicksort, which is why it suits only columns as short as the samples that edges come from.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gpumi._arrays import HostArray
from gpumi._engines.numba.compiling import inline, small_kernel
from gpumi._engines.numba.layout import aligned_empty
from gpumi._engines.numba.vectors import NARROW_LANES, load_narrow, prefetch, store, where

MOST_ROWS = 1 << 14
_LARGEST = 2**31 - 1
_INFINITY = int(np.float32(np.inf).view(np.int32))
_AHEAD = 16  # rows that are prefetched


def sorted_columns(values: HostArray) -> HostArray:
    """Each column as an ascending row, NaN last."""
    columns = np.array(values, order="C")
    n_places = max(1 << (len(columns) - 1).bit_length(), 8)
    scratch = aligned_empty(n_places * NARROW_LANES, np.int32)
    scratch[:] = _LARGEST
    _sort(columns.view(np.int32), scratch)  # processors order integers faster
    return columns.T


@small_kernel
def _sort(bits: Any, scratch: Any) -> None:
    """`scratch` has a power of two of vectors, full of the largest key. That is also the key of every NaN."""
    n_rows, n_columns = bits.shape
    for column in range(0, n_columns, NARROW_LANES):
        first = min(column, n_columns - NARROW_LANES)
        for row in range(n_rows):
            prefetch(bits, (row + _AHEAD) * n_columns + first)
            values = load_narrow(bits, row * n_columns + first)
            store(scratch, row * NARROW_LANES, where(values & _LARGEST <= _INFINITY, _flipped(values), _LARGEST))
        _sort_vectors(scratch, n_rows * NARROW_LANES)
        for row in range(n_rows):
            store(bits, row * n_columns + first, _flipped(load_narrow(scratch, row * NARROW_LANES)))


@inline
def _flipped(bits: Any) -> Any:
    """Map the bits of floats to integers in the same order, or back."""
    return where(bits < 0, bits ^ _LARGEST, bits)


@inline
def _sort_vectors(data: Any, length: int) -> None:
    """Merges runs of twice the size in each round. A pass takes three of a round's steps at once."""
    for at in range(0, length, 4 * NARROW_LANES):
        a, b = _ordered(load_narrow(data, at), load_narrow(data, at + NARROW_LANES))
        c, d = _ordered(load_narrow(data, at + 2 * NARROW_LANES), load_narrow(data, at + 3 * NARROW_LANES))
        _store_cleaned(data, at, NARROW_LANES, a, b, d, c)
    size = 8 * NARROW_LANES
    while size // 2 < length:
        span = size
        while span > NARROW_LANES:
            step = max(span // 8, NARROW_LANES)  # a step changes nothing when it is taken again
            is_first = span == size  # in which the second run is met backwards
            _merge(data, length, step, size - NARROW_LANES if is_first else 4 * step, -step if is_first else step)
            span = step
        size *= 2


@inline
def _merge(data: Any, length: int, step: int, flipped: int, high_step: int) -> None:
    """One pass, in which each four vectors meet the four whose places have some bits `flipped`."""
    done = low = 0
    while low < length:
        high = low ^ flipped
        a, e = _ordered(load_narrow(data, low), load_narrow(data, high))
        b, f = _ordered(load_narrow(data, low + step), load_narrow(data, high + high_step))
        c, g = _ordered(load_narrow(data, low + 2 * step), load_narrow(data, high + 2 * high_step))
        d, h = _ordered(load_narrow(data, low + 3 * step), load_narrow(data, high + 3 * high_step))
        _store_cleaned(data, low, step, a, b, c, d)
        _store_cleaned(data, min(high, high + 3 * high_step), step, e, f, g, h)
        done += NARROW_LANES
        low = done + 7 * (done & -step)  # of every eight steps, the other seven have been met


@inline
def _store_cleaned(data: Any, at: int, step: int, a: Any, b: Any, c: Any, d: Any) -> None:
    """The last two steps of a merge of four."""
    a, c = _ordered(a, c)
    b, d = _ordered(b, d)
    a, b = _ordered(a, b)
    c, d = _ordered(c, d)
    store(data, at, a)
    store(data, at + step, b)
    store(data, at + 2 * step, c)
    store(data, at + 3 * step, d)


@inline
def _ordered(first: Any, second: Any) -> Any:
    return where(first < second, first, second), where(first < second, second, first)
