"""Which rows of a call count, and what they weigh."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpumi._arrays import HostArray, Space, slices, to_host
from gpumi._inputs.block import Block
from gpumi._inputs.chunked import ChunkedBlock
from gpumi._inputs.chunked_rows import chunked_rows
from gpumi._inputs.features import Features
from gpumi._inputs.options import Missing
from gpumi._inputs.read import check_same_index, row_labels
from gpumi._inputs.weights import Weights, as_counts, normalize_weights, read_weights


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

    def on_gap(column: Features) -> None:
        if missing == "raise":
            raise column.missing_error(0)

    if isinstance(main.blocks[0], ChunkedBlock):
        return chunked_rows(main.n_rows, required, sample_weight, on_gap, are_counts=are_counts)
    argument = "frequency_weight" if are_counts else "sample_weight"
    weights = read_weights(sample_weight, main.n_rows, argument)
    for features in (main, *required):
        check_same_index(features, row_labels(sample_weight), argument)
    left_out = None if weights is None or keep_weightless else weights == 0
    for column in required:
        if (gaps := _missing_rows(column.blocks[0])) is not None:
            on_gap(column)
            left_out = gaps if left_out is None else left_out | gaps
            if left_out.all():
                raise ValueError(f"{column.argument} is missing in every row that counts")
    rows = None
    if left_out is not None and left_out.any():
        rows = np.arange(main.n_rows, dtype=np.int32 if main.n_rows < 2**31 else np.int64)[~left_out]
        weights = None if weights is None else weights[rows]
    n_rows = main.n_rows if rows is None else len(rows)
    return (
        rows,
        n_rows,
        as_counts(weights) if are_counts and weights is not None else normalize_weights(weights, n_rows),
    )


def _missing_rows(block: Block) -> HostArray | None:
    if block.dtype.kind != "f":
        return None
    chunks = (block.read(rows)[:, 0] for rows in slices(block.shape[0], 1 << 22))
    space = Space.of(block.values)
    with space.current():
        gaps = np.concatenate([to_host(space.xp.isnan(chunk)) for chunk in chunks])
    return gaps if gaps.any() else None
