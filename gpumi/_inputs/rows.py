"""Which rows of a call count, and what they weigh."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from gpumi._arrays import Array, HostArray, Space, slices, to_host
from gpumi._inputs.block import Block
from gpumi._inputs.chunked import ChunkedBlock, KeptRows, chunks_of
from gpumi._inputs.features import Features
from gpumi._inputs.options import Missing
from gpumi._inputs.read import check_same_index, read_features, row_labels
from gpumi._inputs.weights import Weights, check_weight_column, check_weight_range, effective_size, round_for_exact_sums


def rows_that_count(
    main: Features,
    required: Sequence[Features],
    sample_weight: Any,
    missing: Missing,
    *,
    are_counts: bool,
    keep_weightless: bool,
) -> tuple[Any, int, Weights]:
    """The rows (None for all), their number and their weights.

    Those that weigh nothing, or lack a value in a `required` column, are left out.
    """
    if isinstance(main.blocks[0], ChunkedBlock):
        return _chunked_rows(main.n_rows, required, sample_weight, missing, are_counts=are_counts)
    argument = "frequency_weight" if are_counts else "sample_weight"
    weights = None
    if sample_weight is not None:
        weights = read_weights(sample_weight, argument, [main, *required])
        check_weight_range(weights.min(), weights.max(), argument)

    left_out = None if weights is None or keep_weightless else weights == 0
    for column in required:
        if (gaps := _missing_rows(column.blocks[0])) is not None:
            if missing == "raise":
                raise column.missing_error(0)
            left_out = gaps if left_out is None else left_out | gaps
            if left_out.all():
                raise ValueError(f"{column.argument} is missing in every row that counts")
    rows = None
    if left_out is not None and left_out.any():
        rows = np.arange(main.n_rows, dtype=np.int32 if main.n_rows < 2**31 else np.int64)[~left_out]
        weights = None if weights is None else weights[rows]
    n_rows = main.n_rows if rows is None else len(rows)
    return rows, n_rows, Weights.of(weights, n_rows, are_counts=are_counts)


def read_weights(passed: Any, argument: str, tables: Sequence[Features]) -> HostArray:
    """A weight for each row of the tables, as a new float64 array. Their range is left for the caller to check."""
    column = read_features(passed, argument)
    check_weight_column(column, tables[0].n_rows)
    for features in tables:
        check_same_index(features, row_labels(passed), argument)
    return _read_floats(column.blocks[0])[:, 0]


def _missing_rows(block: Block) -> HostArray | None:
    if block.dtype.kind != "f":
        return None
    chunks = (block.read(rows)[:, 0] for rows in slices(block.shape[0], 1 << 22))
    space = Space.of(block.values)
    with space.current():
        gaps = np.concatenate([to_host(space.xp.isnan(chunk)) for chunk in chunks])
    return gaps if gaps.any() else None


def _chunked_rows(
    n_rows: int, required: Sequence[Features], sample_weight: Features | None, missing: Missing, *, are_counts: bool
) -> tuple[Any, int, Weights]:
    """The same for Dask arrays, whose rows and weights are left with the workers."""
    from dask import compute, delayed

    weights = None
    if sample_weight is not None:
        check_weight_column(sample_weight, n_rows)
        weights = _as_floats(sample_weight)
    gappy = [column for column in required if column.blocks[0].dtype.kind == "f"]
    masks = [~np.isnan(_as_floats(column)) for column in gappy] + ([] if weights is None else [weights != 0])
    if not masks:
        return None, n_rows, Weights(None, n_rows, 1.0)

    mask = reduce(np.logical_and, masks)
    weight_chunks = [None] * mask.npartitions if weights is None else chunks_of(weights)
    surveys = [delayed(_survey)(*pair) for pair in zip(chunks_of(mask), weight_chunks, strict=True)]
    found, are_full = compute(surveys, [each.all() for each in masks[: len(gappy)]], optimize_graph=False)
    sizes, least, greatest, smallest, largest, totals, squares = np.array(found).T
    if sample_weight is not None:
        check_weight_range(least.min(), greatest.max(), sample_weight.argument)
    for column, is_full in zip(gappy, are_full, strict=True):
        if missing == "raise" and not is_full:
            raise column.missing_error(0)
    n_kept = int(sizes.sum())
    if not n_kept:
        raise ValueError(f"{' or '.join(column.argument for column in gappy)} is missing in every row that counts")

    rows = None if n_kept == n_rows else KeptRows(mask, tuple(map(int, sizes)))
    weights = weights if rows is None or weights is None else rows.of(weights)
    if are_counts and weights is not None:
        counts = Weights.of(weights.compute(), n_kept, are_counts=True)
        return rows, n_kept, counts if counts.values is None else counts._replace(values=weights)
    top = float(largest.max())
    if weights is None or smallest.min() == top:
        return rows, n_kept, Weights(None, n_kept, top)
    total = float(totals @ (largest / top))
    n_effective = effective_size(total, float(squares @ (largest / top) ** 2))
    scaled = weights / top * (n_effective / total)
    scaled = scaled.map_blocks(lambda chunk: round_for_exact_sums(chunk.copy(), n_effective), dtype=np.float64)
    return rows, n_kept, Weights(scaled, n_effective, top * total / n_effective)


def _read_floats(block: Block) -> HostArray:
    return to_host(block.read()).astype(np.float64)


def _as_floats(column: Features) -> Array:
    return column.blocks[0].values.map_blocks(lambda chunk: _read_floats(Block.of(chunk)), meta=np.empty((0, 0)))[:, 0]


def _survey(mask: HostArray, weights: HostArray | None) -> tuple[float, ...]:
    """The rows kept; the range of all weights, and of those kept; their sum and that of squares, over the largest."""
    weights = np.ones(len(mask)) if weights is None else weights
    kept = weights[mask]
    largest = kept.max(initial=0)
    relative = kept / largest if 0 < largest < np.inf else kept[:0]
    ranges = weights.min(initial=np.inf), weights.max(initial=0), kept.min(initial=np.inf), largest
    return len(kept), *ranges, relative.sum(), np.square(relative).sum()
