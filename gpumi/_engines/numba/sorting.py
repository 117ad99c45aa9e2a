"""Sorts neighbouring columns of floats side by side, one in each lane, by a bitonic network.

A network compares the same places whatever the values, so it needs no branch and no transposition. It makes more
comparisons than a quicksort, which is why it suits only columns as short as the samples that edges come from.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gpumi._arrays import HostArray
from gpumi._engines.numba.compiling import inline, small_kernel
from gpumi._engines.numba.layout import aligned_zeros
from gpumi._engines.numba.vectors import NARROW_BYTES, load_narrow, store, where

MOST_ROWS = 1 << 14
FEWEST_COLUMNS = 8


def sorted_columns(values: HostArray) -> HostArray:
    """Each column as an ascending row, NaN last."""
    columns = np.array(values, order="C")
    lanes = NARROW_BYTES // columns.itemsize
    n_places = max(1 << (len(columns) - 1).bit_length(), 8)
    scratch = aligned_zeros(n_places * lanes, columns.dtype)
    scratch[:] = np.inf
    _sort(columns, scratch, lanes)
    return columns.T


@small_kernel
def _sort(columns: Any, scratch: Any, lanes: int) -> None:
    """`scratch` is infinite, and has a power of two of vectors."""
    n_rows, n_columns = columns.shape
    for column in range(0, n_columns, lanes):
        first = min(column, n_columns - lanes)
        n_present = load_narrow(scratch, 0)
        n_present = where(n_present < n_present, n_present, 0)
        for row in range(n_rows):
            values = load_narrow(columns, row * n_columns + first)
            n_present = where(values == values, n_present + 1, n_present)
            store(scratch, row * lanes, where(values == values, values, np.inf))
        _sort_vectors(scratch, n_rows * lanes, lanes)
        for row in range(n_rows):
            store(columns, row * n_columns + first, where(n_present > row, load_narrow(scratch, row * lanes), np.nan))


@inline
def _sort_vectors(data: Any, length: int, lanes: int) -> None:
    """Merges runs of twice the size in each round. A pass takes three of a round's steps at once."""
    for at in range(0, length, 4 * lanes):
        a, b = _ordered(load_narrow(data, at), load_narrow(data, at + lanes))
        c, d = _ordered(load_narrow(data, at + 2 * lanes), load_narrow(data, at + 3 * lanes))
        _store_cleaned(data, at, lanes, a, b, d, c)
    size = 8 * lanes
    while size // 2 < length:
        span = size
        while span > lanes:
            step = max(span // 8, lanes)  # a step that has been taken changes nothing when it is taken again
            is_first = span == size  # in which the second run is met backwards
            _merge(data, length, lanes, step, size - lanes if is_first else 4 * step, -step if is_first else step)
            span = step
        size *= 2


@inline
def _merge(data: Any, length: int, lanes: int, step: int, flipped: int, high_step: int) -> None:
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
        done += lanes
        low = done + 7 * (done & -step)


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
