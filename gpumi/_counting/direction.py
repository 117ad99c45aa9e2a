"""Which way columns and targets go together: the sign of the correlation of their levels' ranks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from gpumi._arrays import Array, HostArray, to_host
from gpumi._counting.call import Call
from gpumi._counting.levels import Levels
from gpumi._counting.sweep import in_column_order
from gpumi._engines.array_api import Engine
from gpumi._engines.choose import engine_for
from gpumi._inputs.block import Block, Origin
from gpumi._inputs.features import Features
from gpumi._statistics.entropy import ratio
from gpumi._statistics.ranks import signs, standard_ranks
from gpumi._statistics.target import Target

_ROWS_SHARE = 4  # of a table's cells that a rank counts for: a matrix product needs wide batches


def directions(
    call: Call, strata: Target | None, x: tuple[Features, Iterable[Levels]], y: tuple[Features, Iterable[Levels]]
) -> HostArray:
    """(columns of x, columns of y), within the strata. A missing value of x takes the mean rank."""
    space, xp = call.engine.space, call.engine.space.xp
    (partners,) = in_column_order(*zip(*_deviations(call, strata, y[1]), strict=True))
    partners = xp.matrix_transpose(partners)

    def correlate(worker: Engine, levels: Levels) -> tuple[Origin, HostArray]:
        ranks = _ranks(replace(levels, engine=engine_for(levels.block, worker)))
        if ranks.is_sparse:
            products = ranks.values.to_scipy().T.astype(np.float64) @ to_host(partners)
        else:
            products = to_host(xp.matrix_transpose(space.put(ranks.values)) @ partners)
        return ranks.origin, signs(products / call.n_effective)

    (found,) = in_column_order(*zip(*call.engine.map(correlate, list(_batches(call, x[1]))), strict=True))
    return np.asarray(found * x[0].are_ordered()[:, None] * y[0].are_ordered())


def _deviations(call: Call, strata: Target | None, found: Iterable[Levels]) -> Iterator[tuple[HostArray, Array]]:
    """(columns, rows) ranks less their stratum's mean, times the rows' weights; 0 where a value is missing."""
    space, xp = call.engine.space, call.engine.space.xp
    for levels in _batches(call, found):
        ranks = xp.matrix_transpose(space.put(_ranks(levels, marks_missing=True).densified().values))
        if not (strata or call.weights is not None or levels.block.is_sparse or levels.has_missing.any()):
            yield levels.block.positions, ranks
            continue
        is_there = ~xp.isnan(ranks)
        weights = space.cast(is_there, "float64") * (1.0 if call.weights is None else call.weights)
        ranks = xp.where(is_there, space.cast(ranks, "float64"), 0.0)
        groups = space.full((call.n_rows,), 0, "int64") if strata is None else space.cast(strata.codes, "int64")
        groups, n_groups = xp.broadcast_to(groups, ranks.shape), 1 if strata is None else strata.n_classes
        means = ratio(*(space.bincount_rows(groups, n_groups, each) for each in (ranks * weights, weights)))
        yield levels.block.positions, space.cast((ranks - space.pick(means, groups)) * weights, "float32")


def _batches(call: Call, found: Iterable[Levels]) -> Iterator[Levels]:
    for levels in found:
        n_columns = len(levels.counts)
        yield from map(
            levels.take, call.engine.batches(n_columns, levels.block.n_elements // n_columns // _ROWS_SHARE + 1)
        )


def _ranks(levels: Levels, *, marks_missing: bool = False) -> Block:
    """A sparse block's are shifted, so that it stays sparse."""
    ranks = standard_ranks(levels.counts, has_missing=levels.coder.has_missing).astype(np.float32)
    if marks_missing and levels.coder.has_missing:
        ranks[:, -1] = np.nan
    return levels.engine.recode(levels.block, levels.coder, ranks, is_same=False)
