"""Kernels over tables and sorted rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpumi._engines.numba.compiling import inline, kernel
from gpumi._engines.numba.vectors import LANES, load_two, prefetch

_TILE = 256


@inline
def add_terms(cells: Any, terms: Any, sums: Any, start: int) -> None:
    """Add the sum of `terms[cells[:, lane]]` to `sums[start + lane]`."""
    for lane in range(0, LANES, 4):  # four sums in flight
        first = second = third = fourth = 0.0
        for at in range(lane, cells.size, LANES):
            a, b = load_two(cells, at)  # loads are what limits this loop
            c, d = load_two(cells, at + 2)
            first += terms[a]
            second += terms[b]
            third += terms[c]
            fourth += terms[d]
        sums[np.uint64(start + lane)] += first
        sums[np.uint64(start + lane + 1)] += second
        sums[np.uint64(start + lane + 2)] += third
        sums[np.uint64(start + lane + 3)] += fourth


@kernel
def reduce_across(
    tables: Any, pitch: int, n_classes: int, terms: Any, first: int, last: int, partial: Any, sums: Any, totals: Any
) -> None:
    """Add up `terms[cell]` for each column of flat `tables[class, level, column]`, and `totals[level, column]`."""
    for start in range(first, last, _TILE):
        width = min(_TILE, last - start)
        for label in range(n_classes):
            for place in range(width):
                partial[place] = 0
            for level in range(len(totals)):
                at = (label * len(totals) + level) * pitch + start
                for place in range(width):
                    count = tables[np.uint64(at + place)]
                    partial[place] += terms[count]
                    totals[level, np.uint64(start + place)] += count
            for place in range(width):
                sums[np.uint64(start + place)] += partial[place]


@kernel
def reduce_along(tables: Any, terms: Any, first: int, last: int, sums: Any, totals: Any) -> None:
    """For `tables[column, class, level]`: the sums of `terms[cell]`, and `totals[column, level]`."""
    n_levels = tables.shape[2]
    for column in range(first, last):
        total = lost = 0.0
        for label in range(tables.shape[1]):
            for start in range(0, n_levels, _TILE):
                partial = -lost  # Kahan's summation: millions of like terms would otherwise drift
                for level in range(start, min(start + _TILE, n_levels)):
                    count = tables[column, label, np.uint64(level)]
                    partial += terms[np.uint64(count)]
                    totals[column, np.uint64(level)] += count
                lost = (total + partial) - total - partial
                total += partial
        sums[column] = total


@kernel
def measure_runs(ordered: Any, lengths: Any) -> int:
    """The lengths of the runs in each sorted row, NaNs being one; returns the most runs that any row has."""
    most = 0
    for row in range(ordered.shape[0]):
        run = np.uint64(0)
        length = 0
        before = ordered[row, 0]
        for place in range(ordered.shape[1]):
            value = ordered[row, place]
            is_new = (value != before) & (before == before)
            run += np.uint64(is_new)
            length = 1 if is_new else length + 1
            lengths[row, run] = length
            before = value
        most = max(most, int(np.int64(run)) + 1)
    return most


@kernel
def gather_columns(data: Any, strides: Any, rows: Any, columns: Any, out: Any) -> None:
    """`out[j, i] = data[rows[i], columns[j]]`."""
    line = 64 // data.itemsize
    for start in range(0, len(rows), 8):  # more rows could overflow one set of the cache
        stop = min(start + 8, len(rows))
        for row in rows[stop + 8 : stop + 16]:
            for place in range(0, len(columns), line):
                prefetch(data, row * strides[0] + columns[place] * strides[1])
        for place in range(len(columns)):
            at = columns[place] * strides[1]
            for row in range(start, stop):
                out[place, np.uint64(row)] = data[np.uint64(rows[np.uint64(row)] * strides[0] + at)]
