"""Kernels for the tables of all columns with one pick. `_cell_mean` is a twin of _statistics/hypergeometric.py."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gpumi._engines.numba.compiling import inline, kernel
from gpumi._engines.numba.pair_counting import complete_cells, count_cells
from gpumi._engines.numba.vectors import LANES, load, store

_TILE = 256
_LARGE_MEAN = 64
_ORDER = 16
_BINOMIAL = np.array([[math.comb(k, i) for i in range(_ORDER)] for k in range(_ORDER)], float)


@kernel
def count_tables(
    planes: Any, counts: Any, first_strip: int, pick: Any, pick_counts: Any, ends: Any, cells: Any, tables: Any
) -> None:
    """Fill `tables[pick's level, class, level, column]` for the columns from a strip of bit planes on."""
    n_others, n_classes, n_levels, n_columns = tables.shape
    for start in range(0, n_columns, LANES):
        strip = first_strip + start // LANES
        for label in range(n_classes):
            count_cells(planes, strip, pick, ends[label - 1] if label else 0, ends[label], cells)
            at = (strip * n_classes + label) * n_levels
            complete_cells(cells, counts, at * LANES, pick_counts, label * n_others * LANES)
            for a in range(n_levels):
                for b in range(n_others):
                    if start + LANES <= n_columns:
                        to = ((b * n_classes + label) * n_levels + a) * n_columns + start
                        store(tables, to, load(cells, (a * n_others + b) * LANES))
                    else:
                        for lane in range(n_columns - start):
                            tables[b, label, a, start + lane] = cells[a, b, lane]


def new_scratch() -> tuple[Any, ...]:
    return np.empty(_TILE, np.uint32), np.empty(_TILE, np.uint32), np.empty(_ORDER + 2)


@kernel
def sum_tables(tables: Any, sizes: Any, pick_sizes: Any, terms: Any, means: Any, scratch: Any, sums: Any) -> None:
    """Add to `sums`, which are those of `PickSums`.

    `sizes[pick's level, stratum, label]` and `pick_sizes[stratum, pick's level]` are margins of `tables`. `means` is
    empty, or has two rows that start out negative. They note a level's part in the chance when its size first occurs.
    """
    (n_others, n_strata, n_labels), (pair, own, central) = sizes.shape, scratch
    for start in range(0, tables.shape[3], _TILE):
        width = min(_TILE, tables.shape[3] - start)
        triple_sum, pair_sum, own_sum = sums[0][start:], sums[1][start:], sums[2][start:]
        for level in range(tables.shape[2]):
            at = 0  # in `means`, where each stratum has room for all of its sizes
            for stratum in range(n_strata):
                own_at = at
                for other in range(n_others):
                    for label in range(n_labels):
                        cells = tables[other, stratum * n_labels + label, level, start:]
                        for place in range(width):
                            triple_sum[place] += terms[cells[place]]
                            pair[place] = pair[place] + cells[place] if label else cells[place]
                    for place in range(width):
                        pair_sum[place] += terms[pair[place]]
                        own[place] = own[place] + pair[place] if other else pair[place]
                    if len(means) and n_labels > 1:
                        _add_means(pair[:width], sizes[other, stratum], means[0, at:], terms, central, sums[3][start:])
                    at += pick_sizes[stratum, other] + 1
                for place in range(width):
                    own_sum[place] += terms[own[place]]
                if len(means):
                    _add_means(own[:width], pick_sizes[stratum], means[1, own_at:], terms, central, sums[4][start:])


@inline
def _add_means(levels: Any, classes: Any, means: Any, terms: Any, central: Any, sums: Any) -> None:
    for place in range(len(levels)):
        mean = means[levels[place]]
        if mean < 0:
            mean = n = 0.0
            for size in classes:
                n += size
            for size in classes:
                mean += _cell_mean(float(levels[place]), float(size), n, terms, central)
            means[levels[place]] = mean
        sums[place] += mean


@inline
def _cell_mean(a: float, b: float, n: float, terms: Any, central: Any) -> float:
    if min(a, b) == 0 or max(a, b) == n:
        return 0.0
    mu, mean = a * b / n, 0.0
    if mu < _LARGE_MEAN:
        chance, mass, log_mu = 1.0, 0.0, math.log(mu)
        for shared in range(int(max(a + b - n, 0)), int(min(a, b, mu + 8 * math.sqrt(mu) + 10)) + 1):
            mass, mean = mass + chance, mean + chance * (terms[shared] - shared * log_mu - shared + mu)
            chance *= (a - shared) * (b - shared) / ((shared + 1) * (n - a - b + shared + 1))
        return mean / mass
    shrink = 1 / mu
    u, v = (a - mu) * (b - mu) * shrink**2, (a + b - 2 * mu) * shrink
    central[0], central[1] = 1, 0
    for k in range(1, _ORDER):
        total = central[k + 1] = 0.0
        for i in range(k):
            total = total * shrink + _BINOMIAL[k, i] * (u * central[i] - v * central[i + 1] + central[i + 2])
        central[k + 1] = total / (n - k)
        mean += (1 if k % 2 else -1) * central[k + 1] / (k * (k + 1))
    return mu * mean
