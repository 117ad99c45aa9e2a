"""Tallies sparse columns from their stored entries."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpumi._arrays import HostArray, slices
from gpumi._counting.by_sorting import tally_by_sorting
from gpumi._counting.counter import Counter
from gpumi._counting.sparse_codes import Coded, binned_columns, coded_groups, dense_codes
from gpumi._counting.tally import Tally, squared_weights, sum_n_log_n
from gpumi._inputs.block import Block
from gpumi._inputs.sparse import SparseBlock
from gpumi._statistics.entropy import n_log_n


def tally_sparse(counter: Counter, block: SparseBlock, *, binned: bool | None = None) -> Iterator[Tally]:
    """Every column once, in no particular order: all binned, none, or as a measure reads each."""
    engine, reading = counter.engine, counter.reading
    marks = binned_columns(engine, reading, block) if binned is None else np.full(block.shape[1], binned)
    for coded in coded_groups(engine, reading, block, marks, counter.against.target.weights):
        if counter.keeps_cells:
            yield from _tally_tables(counter, coded)
            continue
        tally = _tally_entries(counter, coded)
        if not counter.drops_missing or tally.missing is None:
            yield tally
            continue
        if not tally.missing.all():
            yield replace(tally.take(np.flatnonzero(tally.missing == 0)), missing=None)
        yield from _tally_tables(counter, coded.take(np.flatnonzero(tally.missing)))


def _tally_entries(counter: Counter, coded: Coded) -> Tally:
    engine, against, block = counter.engine, counter.against, coded.block
    cell_sum, levels = engine.sparse.reduce(block.stored, coded.edges, against.target, against.counts, n_log_n)
    squares = _squares(counter, coded, levels)
    missing = levels[:, -1] if coded.edges.has_missing else None
    # Codes that no column uses, such as the one below zero, would only slow down all that follows.
    used = np.flatnonzero([each.any() for each in levels.T]) if levels.shape[1] < len(levels) else slice(None)
    levels, squares = levels[:, used], None if squares is None else squares[:, used]
    level_sum = sum_n_log_n(engine, levels, block.shape[0])
    return Tally(block, coded.is_binned, against, cell_sum, level_sum, levels, missing, squares=squares)


def _tally_tables(counter: Counter, coded: Coded) -> Iterator[Tally]:
    """For what needs each column's count of every class."""
    engine, target, n_rows = counter.engine, counter.against.target, coded.block.shape[0]
    cells = coded.edges.n_codes * target.n_classes
    for columns in slices(coded.block.shape[1], engine.table_cells // (4 * min(cells, 4 * n_rows))):
        part = coded.take(columns)
        if cells > 4 * n_rows:
            yield from _tally_rows(counter, part)
            continue
        tables = engine.sparse.count(part.block.stored, part.edges, target)
        squares = None if target.weights is None else _squares(counter, part, tables.sum(axis=2))
        yield counter.tally_tables(
            part.block, tables, squares, has_missing=part.edges.has_missing, is_binned=part.is_binned
        )


def _tally_rows(counter: Counter, coded: Coded) -> Iterator[Tally]:
    """Columns whose tables would be larger than they are themselves, zeros and all."""
    codes = dense_codes(counter.engine, coded)
    if coded.edges.has_missing:
        codes = np.where(codes == coded.edges.n_codes - 1, np.nan, codes)
    dense = Block.of(codes)
    for tally in tally_by_sorting(counter, dense, counter.engine.extent(dense)):
        yield replace(tally, block=coded.block.take_columns(tally.block.positions), is_binned=coded.is_binned)


def _squares(counter: Counter, coded: Coded, levels: HostArray) -> HostArray | None:
    squared = squared_weights(counter.against.target)
    if squared is None:
        return None
    # Zero's level is found by subtraction, which rounding can carry past what is possible.
    squares = counter.engine.sparse.count(coded.block.stored, coded.edges, squared)[:, :, 0]
    return np.clip(squares, levels**2 / coded.block.shape[0], levels**2)
