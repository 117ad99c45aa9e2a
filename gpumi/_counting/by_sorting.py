"""Counts columns with too many levels for a table, in memory that follows the rows."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gpumi._arrays import Array, slices
from gpumi._columns.coders import Extent
from gpumi._counting.counter import Counter
from gpumi._counting.tally import Tally, sum_n_log_n
from gpumi._inputs.block import Block

_ARRAYS = 4  # a sort holds about this many times the memory of a table cell for each element


def sortable_elements(counter: Counter) -> int:
    return counter.engine.table_cells // _ARRAYS


def tally_by_sorting(counter: Counter, block: Block, extent: Extent) -> Iterator[Tally]:
    for columns in slices(block.shape[1], sortable_elements(counter) // block.shape[0]):
        part, part_extent = block.take_columns(columns), extent.take(np.arange(columns.start, columns.stop))
        n_keys = part_extent.widths.max() * counter.against.target.n_classes
        if block.dtype.kind != "f" and counter.against.target.weights is None and n_keys < 2**62:
            yield _by_value(counter, part, part_extent, "int32" if n_keys < 2**31 else "int64")
        else:
            yield _by_rank(counter, part)


def _by_value(counter: Counter, block: Block, extent: Extent, dtype: str) -> Tally:
    """Value and class fit in one integer, so one plain sort puts both in order."""
    engine, (classes, n_classes, _) = counter.engine, counter.against.target
    space = engine.space
    offsets = space.cast(engine.transposed(block), "int64") - space.put(extent.low.astype(np.int64))[:, None]
    keys = space.cast(offsets, dtype)
    if classes is not None:
        keys = keys * n_classes + space.cast(classes, dtype)
    keys = space.xp.sort(keys, axis=1, stable=False)
    return _tally(counter, block, engine.run_totals(keys), engine.run_totals(keys // n_classes))


def _by_rank(counter: Counter, block: Block) -> Tally:
    engine, (classes, n_classes, weights) = counter.engine, counter.against.target
    space, xp = engine.space, engine.space.xp
    values, order = engine.sort_with_order(block)
    ranks = space.run_numbers(values)
    classes = xp.zeros_like(order) if classes is None else space.cast(space.lookup(classes, order), "int64")
    weights = row_weights = None if weights is None else space.lookup(weights, order)
    missing = class_counts = None
    if block.dtype.kind == "f":
        gaps = space.cast(xp.isnan(values), "float64")
        if counter.drops_missing:
            weights = 1 - gaps if weights is None else weights * (1 - gaps)
            class_counts = space.bincount_rows(classes, n_classes, weights)
        else:
            missing = xp.sum(gaps if weights is None else gaps * weights, axis=1)

    keys = ranks * n_classes + classes
    if weights is None:
        cells = engine.run_totals(xp.sort(keys, axis=1, stable=False))
    else:
        by_key = xp.argsort(keys, axis=1, stable=False)
        cells = engine.run_totals(space.pick(keys, by_key), space.pick(weights, by_key))
    squares = None if weights is None or row_weights is None else engine.run_totals(ranks, weights**2)
    levels = engine.run_totals(ranks, weights)
    return _tally(counter, block, cells, levels, missing=missing, squares=squares, class_counts=class_counts)


def _tally(counter: Counter, block: Block, cells: Array, levels: Array, **details: Array) -> Tally:
    sums = (sum_n_log_n(counter.engine, counts, block.shape[0]) for counts in (cells, levels))
    cell_sum, level_sum = sums
    kept = cells if counter.keeps_cells else None
    return Tally(block, False, counter.against, cell_sum, level_sum, levels, cells=kept, **details)
