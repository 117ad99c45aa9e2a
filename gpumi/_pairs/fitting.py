"""Counts the tables of listed pairs where their codes are, and fits them on the host."""

from __future__ import annotations

import numpy as np

from gpumi._arrays import Array, HostArray, to_host
from gpumi._columns.coders import Window, code_dtype
from gpumi._counting.levels import Levels
from gpumi._counting.plan import Entry
from gpumi._engines.array_api import Engine
from gpumi._engines.choose import engine_for
from gpumi._inputs.block import Block
from gpumi._machine import check_fits
from gpumi._pairs.group import ColumnGroup
from gpumi._scoring.adjustment import row_weights
from gpumi._scoring.job import TermJob
from gpumi._statistics.interaction import Needs, TargetInStrata, measure_interactions
from gpumi._statistics.pair_tables import PairCells
from gpumi._statistics.target import Target

_ARRAYS_PER_CELL = 12  # what a fit holds at once


class Fitter:
    def __init__(self, job: TermJob) -> None:
        labels = job.labels
        self._call = job.call
        self._strata = job.strata
        self._labels = labels
        self._n_strata = 1
        scales = np.ones(1)
        if job.strata is not None:
            self._n_strata = job.strata.n_classes
            counts = job.strata.counts
            squares = job.strata.squares
            scales = np.ones(self._n_strata) if squares is None else to_host(squares / counts)
        self._outcome = TargetInStrata(job.target.null, scales, self._bin_means(job) if labels.is_binned else None)

    def batch(self, partners: ColumnGroup, group: ColumnGroup) -> int:
        """How many pairs to fit at once."""
        n_rows = self._call.n_rows
        cells = min(self._n_strata * partners.n_levels * group.n_levels, n_rows) * self._labels.n_classes
        what = f"the table of two columns with {partners.n_levels} and {group.n_levels} levels, and y"
        check_fits(8 * _ARRAYS_PER_CELL * cells, what, "bin them, or leave them out")
        return next(self._call.engine.batches(1 << 16, max(n_rows // 4, _ARRAYS_PER_CELL * cells))).stop  # type: ignore[no-any-return]

    def fit(
        self, engine: Engine, partners: ColumnGroup, group: ColumnGroup, pairs: HostArray, needs: Needs
    ) -> tuple[HostArray, HostArray]:
        """The scores and p-values of (pairs, 2) places among the partners and in the group."""
        cells = count_cells(engine, partners, group, pairs, self._strata)
        return measure_interactions(cells, len(pairs), self._outcome, needs)

    def _bin_means(self, job: TermJob) -> HostArray:
        """The target's mean in each bin and stratum, in any unit."""
        call = self._call
        (block,) = job.y.features.blocks
        n_bins = self._labels.n_classes
        values = to_host(engine_for(block, call.engine).transposed(block))[0].astype(np.float64)
        finite = values[np.isfinite(values)] if np.isfinite(values).any() else np.array([-1.0, 1.0])
        values = np.clip(values, finite.min(), finite.max()) / (np.abs(finite).max() or 1)
        keys = to_host(self._labels.codes).astype(np.int64)
        if self._strata is not None:
            keys += to_host(self._strata.codes).astype(np.int64) * n_bins
        weights = row_weights(call).weights
        sums, sizes = (
            np.bincount(keys, each, self._n_strata * n_bins) for each in (weights * (values - values[0]), weights)
        )
        return np.asarray(sums / np.where(sizes > 0, sizes, 1)).reshape(-1, n_bins).T


def count_cells(
    engine: Engine, partners: ColumnGroup, group: ColumnGroup, pairs: HostArray, strata: Target | None = None
) -> PairCells:
    """Count pairs against their context's target. They are (pairs, 2) places among the partners and in the group."""
    labels = group.context.target
    parts = []
    space = engine.space
    shape = (1 if strata is None else strata.n_classes, partners.n_levels, group.n_levels)
    n_keys = shape[0] * shape[1] * shape[2]
    if n_keys >= 2**63:
        raise ValueError("X has columns with too many levels to pair within so many strata; leave out IDs")
    dtype = code_dtype(n_keys + 1)
    keys = space.cast(_codes(partners, pairs[:, 0]), dtype) * shape[2] + space.cast(_codes(group, pairs[:, 1]), dtype)
    if strata is not None:
        keys = keys + space.cast(strata.codes, dtype) * (shape[1] * shape[2])
    block = Block.of(space.xp.matrix_transpose(keys))
    squared = labels.squared()
    window = Window.of_codes(block.dtype, n_keys) if n_keys <= max(4 * block.shape[0], 256) else None
    for levels in Levels.of(engine, Entry(block, window, "categories")):
        at = np.nonzero(np.arange(levels.codes.shape[1]) < levels.n_levels[:, None])
        pair = levels.block.positions[at[0]]
        stratum, x, w = np.unravel_index(levels.coder.values_at(levels.codes)[at].astype(np.int64), shape)
        counts = to_host(levels.tables(labels))[at].T.astype(np.float64)
        squares = None if squared is None else to_host(levels.tables(squared))[at][:, 0]
        is_kept = counts.sum(axis=0) > 0
        if group.context.call.keywords.missing == "drop":
            is_kept &= x != partners.encoded.missing_codes[pairs[pair, 0]]
            is_kept &= w != group.encoded.missing_codes[pairs[pair, 1]]
        parts.append(PairCells(pair, stratum, x, w, counts, squares).take(is_kept))
    return PairCells(*(None if each[0] is None else np.concatenate(each, axis=-1) for each in zip(*parts, strict=True)))  # type: ignore[arg-type]


def _codes(group: ColumnGroup, places: HostArray) -> Array:
    """The (places, rows) codes of columns at places in any order."""
    space = group.context.space
    distinct, order = np.unique(places, return_inverse=True)
    return space.lookup(group.columns(distinct), space.put(order))
