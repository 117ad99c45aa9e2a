"""Which rows of Dask arrays count, and their weights, both left with the workers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpumi._arrays import Array, HostArray, to_host
from gpumi._inputs.block import Block
from gpumi._inputs.chunked import KeptRows, chunks_of
from gpumi._inputs.features import Features
from gpumi._inputs.weights import (
    Weights,
    as_counts,
    check_weight_column,
    check_weight_range,
    effective_size,
    round_for_exact_sums,
)


def chunked_rows(
    n_rows: int,
    required: Sequence[Features],
    sample_weight: Features | None,
    on_gap: Callable[[Features], None],
    *,
    are_counts: bool,
) -> tuple[Any, int, Weights]:
    """The rows (None for all), their number and their weights. `on_gap` hears of each column with missing values."""
    from dask import compute, delayed

    weights = None
    if sample_weight is not None:
        check_weight_column(sample_weight, n_rows)
        weights = _as_floats(sample_weight)
    gappy = [column for column in required if column.blocks[0].dtype.kind == "f"]
    masks = [~np.isnan(_as_floats(column)) for column in gappy] + ([] if weights is None else [weights != 0])
    if not masks:
        return None, n_rows, Weights(None, n_rows, 1.0)

    mask = masks[0]
    for each in masks[1:]:
        mask = mask & each
    weight_chunks = [None] * mask.npartitions if weights is None else chunks_of(weights)
    surveys = [delayed(_survey)(*pair) for pair in zip(chunks_of(mask), weight_chunks, strict=True)]
    found, are_full = compute(surveys, [each.all() for each in masks[: len(gappy)]], optimize_graph=False)
    sizes, least, greatest, smallest, largest, totals, squares = np.array(found).T
    if sample_weight is not None:
        check_weight_range(least.min(), greatest.max(), sample_weight.argument)
    for column, is_full in zip(gappy, are_full, strict=True):
        if not is_full:
            on_gap(column)
    n_kept = int(sizes.sum())
    if not n_kept:
        raise ValueError(f"{' or '.join(column.argument for column in gappy)} is missing in every row that counts")

    rows = None if n_kept == n_rows else KeptRows(mask, tuple(map(int, sizes)))
    if are_counts and weights is not None:
        weights = weights if rows is None else rows.of(weights)
        counts = as_counts(weights.compute())
        return rows, n_kept, counts if counts.values is None else counts._replace(values=weights)
    top = float(largest.max())
    if weights is None or smallest.min() == top:
        return rows, n_kept, Weights(None, n_kept, top)
    total = float(totals @ (largest / top))
    n_effective = effective_size(total, float(squares @ (largest / top) ** 2))
    scaled = (weights if rows is None else rows.of(weights)) / top * (n_effective / total)
    scaled = scaled.map_blocks(lambda chunk: round_for_exact_sums(chunk.copy(), n_effective), dtype=np.float64)
    return rows, n_kept, Weights(scaled, n_effective, top * total / n_effective)


def _as_floats(column: Features) -> Array:
    return column.blocks[0].values.map_blocks(_read_floats, meta=np.empty((0, 0)))[:, 0]


def _read_floats(chunk: Array) -> HostArray:
    return to_host(Block.of(chunk).read()).astype(np.float64)


def _survey(mask: HostArray, weights: HostArray | None) -> tuple[float, ...]:
    """The rows kept; the range of all weights, and of those kept; their sum and that of squares, over the largest."""
    weights = np.ones(len(mask)) if weights is None else weights
    kept = weights[mask]
    largest = kept.max(initial=0)
    relative = kept / largest if 0 < largest < np.inf else kept[:0]
    ranges = weights.min(initial=np.inf), weights.max(initial=0), kept.min(initial=np.inf), largest
    return len(kept), *ranges, relative.sum(), np.square(relative).sum()
