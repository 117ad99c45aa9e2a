"""`quantile_edges` a column at a time, which costs a short column only as much as its entries."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpumi._engines.numba.compiling import inline, kernel

_at = np.uint64


@inline
def _find_runs(ordered: Any, weights: Any, column: int, zero_weight: float, distinct: Any, sizes: Any) -> Any:
    """The distinct values and their weights. Returns how many there are, their total, and the weight of NaN."""
    count = 0
    total = 0.0
    gaps = 0.0
    for place in range(ordered.shape[1]):
        value = ordered[column, _at(place)]
        weight = 1.0 if weights is None else weights[column, _at(place)]
        if value != value:
            gaps += weight
            continue
        if value == 0:
            weight = zero_weight
            zero_weight = 0.0
            if weight == 0:
                continue
        if count == 0 or value != distinct[_at(count - 1)]:
            distinct[_at(count)] = value
            sizes[_at(count)] = 0.0
            count += 1
        sizes[_at(count - 1)] += weight
        total += weight
    return count, total, gaps


@inline
def _thin_bins(rows: float) -> Any:
    return 1.0 if rows < 7 else np.floor((rows + 1e-6) ** (1 / 3))


@kernel
def cut_columns(
    ordered: Any, weights: Any, zero_weights: Any, bins: int, n_rows: int, rounding: float, scratch: Any, out: Any
) -> int:
    """Fills in each column's edges, and returns the most that any has. `n_rows` is 0 unless bins are automatic."""
    distinct, sizes = scratch
    edges, opens = out
    most = 1
    for column in range(len(ordered)):
        count, total, gaps = _find_runs(ordered, weights, column, zero_weights[column], distinct, sizes)
        slack = rounding * total
        rows_per_weight = n_rows / (total + gaps) if n_rows else np.inf
        n_bins = float(bins)
        if n_rows and gaps >= (total + gaps) / bins - slack:
            n_bins = min(n_bins, _thin_bins(total * rows_per_weight))
        heavy = total / n_bins - slack
        n_heavy = 0
        rest = 0.0
        for run in range(count):
            n_heavy += sizes[_at(run)] >= heavy
            rest += 0.0 if sizes[_at(run)] >= heavy else sizes[_at(run)]
        rest_bins = max(n_bins - n_heavy, 1.0)
        n_light = count - n_heavy
        if n_rows and n_heavy:
            rest_bins = min(rest_bins, _thin_bins(rest * rows_per_weight))
        keeps_own = count <= bins and (n_light <= rest_bins or 2 * n_light <= rest * rows_per_weight + 1e-6)

        n_edges = 0
        step = 1
        passed = 0.0
        next_rank = rest / rest_bins - slack if rest_bins > 1 and rest > slack else np.inf
        for run in range(count):
            listed = int(keeps_own)
            if sizes[_at(run)] >= heavy:
                listed = 2
            elif not keeps_own:
                passed += sizes[_at(run)]
                while passed >= next_rank:
                    listed += 1
                    step += 1
                    next_rank = rest * (step / rest_bins) - slack if step < rest_bins else np.inf
            if listed:
                opens[column, _at(n_edges)] = listed > 1
                for _ in range(min(listed, 2)):
                    edges[column, _at(n_edges)] = distinct[_at(run)]
                    n_edges += 1
        most = max(most, n_edges)
    return most
