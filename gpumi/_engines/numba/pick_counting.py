"""Kernels for the tables of all columns with one pick. `_cell_mean` is a twin of _statistics/hypergeometric.py."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gpumi._engines.numba.bitmap_counting import complete
from gpumi._engines.numba.compiling import inline, small_kernel
from gpumi._engines.numba.reducing import add_terms
from gpumi._engines.numba.vectors import LANES, load, splat, store, total, where

_LARGE_MEAN = 64
_ORDER = 16
_BINOMIAL = np.array([[math.comb(k, i) for i in range(_ORDER)] for k in range(_ORDER)], float)


@small_kernel
def sum_pick(
    tables: Any, unlisted: int, margins: Any, sizes: Any, pick_sizes: Any, terms: Any, means: Any, scratch: Any,
    sums: Any,
) -> None:  # fmt: skip
    """Add to `sums`, which are those of `PickSums`, from the `tables` of some strips.

    `sizes[pick's level, stratum, label]` and `pick_sizes[stratum, pick's level]` count rows. `means` is empty, or has
    two rows that start out as NaN. They note a level's part in the chance when its size first occurs.
    """
    n_others, n_strata, n_labels = sizes.shape
    n_levels = margins.shape[2]
    triple_sum, pair_sum, own_sum, expected, expected_shared = sums
    for strip in range(len(tables)):
        start = strip * LANES
        cells = tables[strip]
        complete(cells, sizes, unlisted, margins[strip])
        add_terms(cells, terms, triple_sum, start)
        at = 0  # in `means`, where each stratum has room for all of its sizes
        for stratum in range(n_strata):
            own_at = at
            first = stratum * n_labels * n_levels
            own = cells[first : first + n_levels]
            for other in range(n_others):  # totals take the place of their first cells
                first = (other * n_strata + stratum) * n_labels * n_levels
                pair = cells[first : first + n_levels]
                for label in range(1, n_labels):
                    _add_cells(pair, cells, first + label * n_levels)
                add_terms(pair, terms, pair_sum, start)
                if len(means) and n_labels > 1:
                    _add_means(pair, sizes[other, stratum], means[0, at:], terms, scratch, expected, start)
                at += pick_sizes[stratum, other] + 1
                if other:
                    _add_cells(own, cells, first)
            add_terms(own, terms, own_sum, start)
            if len(means):
                _add_means(own, pick_sizes[stratum], means[1, own_at:], terms, scratch, expected_shared, start)


@inline
def _add_cells(totals: Any, cells: Any, first: int) -> None:
    for at in range(0, totals.size, LANES):
        store(totals, at, load(totals, at) + load(cells, first * LANES + at))


@small_kernel  # not inlined, so that it is compiled once
def _add_means(levels: Any, classes: Any, means: Any, terms: Any, scratch: Any, sums: Any, start: int) -> None:
    for _ in range(2):  # the second time, none is missing
        store(scratch, 0, 0)
        add_terms(levels, means, scratch, 0)
        found = load(scratch, 0)
        if total(where(found == found, splat(np.uint32(0)), 1)) == 0:
            break
        n = 0.0
        for size in classes:
            n += size
        for level in levels.flat:
            if math.isnan(means[level]):
                mean = 0.0
                for size in classes:
                    mean += _cell_mean(float(level), float(size), n, terms, scratch)
                means[level] = mean
    store(sums, start, load(sums, start) + found)


@inline
def _cell_mean(a: float, b: float, n: float, terms: Any, central: Any) -> float:
    if min(a, b) == 0 or max(a, b) == n:
        return 0.0
    mu = a * b / n
    mean = 0.0
    if mu < _LARGE_MEAN:
        chance = 1.0
        mass = 0.0
        log_mu = math.log(mu)
        for shared in range(int(max(a + b - n, 0.0)), int(min(min(a, b), mu + 8 * math.sqrt(mu) + 10)) + 1):
            mass += chance
            mean += chance * (terms[shared] - shared * log_mu - shared + mu)
            chance *= (a - shared) * (b - shared) / ((shared + 1) * (n - a - b + shared + 1))
            if chance > 1e200:
                mass /= chance
                mean /= chance
                chance = 1.0
        return mean / mass
    shrink = 1 / mu
    u = (a - mu) * (b - mu) * shrink * shrink
    v = (a + b - 2 * mu) * shrink
    central[0] = 1
    central[1] = 0
    for k in range(1, _ORDER):
        total = central[k + 1] = 0.0
        for i in range(k):
            total = total * shrink + _BINOMIAL[k, i] * (u * central[i] - v * central[i + 1] + central[i + 2])
        central[k + 1] = total / (n - k)
        mean += (1 if k % 2 else -1) * central[k + 1] / (k * (k + 1))
    return mu * mean
