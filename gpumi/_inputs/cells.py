"""How deeply each cell of an AnnData was sequenced, which shows in every one of its genes."""

from __future__ import annotations

import numpy as np

from gpumi._arrays import HostArray
from gpumi._inputs.block import Block
from gpumi._inputs.features import Features

FEWEST_GENES = 100  # among fewer, the number detected tells of the genes themselves


def depth_covariates(X: Features, *, with_least_value: bool = False) -> list[Features]:
    """Each cell's number of detected genes, and perhaps its least value above 0, which spells out its total.

    There are none unless `X` holds cells and no negative value. One that all cells share is left out.
    """
    if not X.are_cells or X.n_columns < FEWEST_GENES:
        return []
    detected = np.zeros(X.n_rows)
    least = np.full(X.n_rows, np.inf)
    for block in X.blocks:
        for rows, values in block.nonzero_entries():
            if (values < 0).any():
                return []
            is_detected = values > 0
            detected += np.bincount(rows, is_detected, X.n_rows)
            if with_least_value:
                np.minimum.at(least, rows[is_detected], values[is_detected].astype(np.float64))
    found = {"detected genes": np.log1p(detected)}
    if with_least_value:
        found["least value"] = np.log(np.where(detected > 0, least, 1))
    return [_column(name, values) for name, values in found.items() if np.ptp(values) > 0]


def _column(name: str, values: HostArray) -> Features:
    return Features(name, [Block.of(values[:, None])], is_vector=True, names=[name])
