"""Routes each column of a dense block to the cheapest way of counting it.

Most columns are read once: a few rows suggest a window of whole numbers, and the count itself proves it,
since any other value lands in the stray level. Only the columns that fail are surveyed and counted again.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator
from dataclasses import replace

import numpy as np

from gpumi._arrays import HostArray, slices, to_host
from gpumi._columns.coders import Extent, Target, Window
from gpumi._columns.quantiles import Bins, count_distinct, edges_around, first_distinct, sample_rows
from gpumi._counting.by_sorting import sortable_elements, tally_by_sorting
from gpumi._counting.counter import Counter
from gpumi._counting.edges import edges_for, find_edges
from gpumi._counting.on_workers import tally_on_workers
from gpumi._counting.sparse import tally_sparse
from gpumi._counting.tally import Tally
from gpumi._engines.chunked import ChunkedEngine
from gpumi._inputs.block import Block
from gpumi._inputs.sparse import SparseBlock

_PROBE_ELEMENTS = 1 << 16
_PROBE_STRETCHES = 4
_CELLS_PER_ROW = 8  # a table with more than this costs more than sorting its rows
_WIDEST_GUESS = 256  # a probe seldom sees both ends of a wider range
_LISTED_VALUES = 48
_MOST_PARTS = 40

Retry = Generator[Tally, None, HostArray]  # yields what it could count, and returns the places of the rest


def tally_dense(counter: Counter, block: Block, *, as_categories: bool = False) -> Iterator[Tally]:
    """Every column once, in no particular order."""
    if isinstance(block, SparseBlock):
        yield from tally_sparse(counter, block, binned=False if as_categories else None)
        return
    reading, engine = counter.reading, counter.engine
    may_bin = reading.is_automatic(block) & (not as_categories)
    binned = reading.must_bin(block) & (not as_categories)
    pending = np.flatnonzero(~binned)
    for rows in (*_probe_rows(*block.shape), None):
        if not len(pending):
            break
        covering, places = _covering(block, pending)
        extent = engine.extent(covering.take_rows(rows)).take(places)
        fractional = may_bin[pending] & ~extent.whole
        if fractional.any():
            binned[pending[fractional]] = True
            pending, extent = pending[~fractional], extent.take(np.flatnonzero(~fractional))
        left = yield from _tally_windows(counter, block, pending, extent, None if rows is None else _WIDEST_GUESS)
        pending, extent = pending[left], extent.take(left)
    if len(pending):
        yield from _tally_scattered(counter, block.take_columns(pending), extent)
    if binned.any():
        yield from tally_binned(counter, block.take_columns(np.flatnonzero(binned)))


def tally_binned(counter: Counter, block: Block) -> Iterator[Tally]:
    if isinstance(block, SparseBlock):
        yield from tally_sparse(counter, block, binned=True)
        return
    engine, reading = counter.engine, counter.reading
    for columns in slices(block.shape[1], engine.table_cells // reading.bins.count):
        part = block.take_columns(columns)
        edges = edges_for(engine, part, reading, counter.against.target.weights)
        yield from counter.tally_coded(part, edges, is_binned=True)


def _probe_rows(n_rows: int, n_columns: int) -> list[HostArray]:
    """A few stretches of rows (which are cheap in F order too), unless all rows are about as cheap."""
    length = max(_PROBE_ELEMENTS // n_columns, min(n_rows // 16, 64), 8) // _PROBE_STRETCHES
    if 4 * length * _PROBE_STRETCHES > n_rows:
        return []
    starts = np.arange(_PROBE_STRETCHES) * (n_rows - length) // (_PROBE_STRETCHES - 1)
    return [(starts[:, None] + np.arange(length)).ravel()]


def _covering(block: Block, columns: HostArray) -> tuple[Block, HostArray]:
    """A block that includes `columns`, and their places in it. Reading extra columns often beats gathering."""
    first, last = int(columns[0]), int(columns[-1])
    if last - first < 8 * len(columns):
        return block.take_columns(slice(first, last + 1)), columns - first
    return block.take_columns(columns), np.arange(len(columns))


def _tally_windows(
    counter: Counter, block: Block, columns: HostArray, extent: Extent, widest: int | None = None
) -> Retry:
    is_left = np.ones(len(columns), bool)
    cells = min(max(_CELLS_PER_ROW * block.shape[0], 256), counter.engine.table_cells)
    for group, window in _plan_windows(extent, min(cells // counter.against.target.n_classes, widest or cells)):
        covering, places = _covering(block, columns[group])
        members = group
        if covering.shape[1] > len(group):
            members, low = np.full(covering.shape[1], -1), np.full(covering.shape[1], window.low[0])
            members[places], low[places] = group, window.low
            window = Window(low, window.width)
        for tally in counter.tally_coded(covering, window, is_binned=False):
            counted, members = np.split(members, [tally.block.shape[1]])
            proven = np.flatnonzero((counted >= 0) & to_host(tally.level_counts[:, window.width] == 0))
            is_left[counted[proven]] = False
            if len(proven):
                yield tally.take(proven)
    return np.flatnonzero(is_left)


def _plan_windows(extent: Extent, widest: int) -> Iterator[tuple[HostArray, Window]]:
    """Groups of columns whose windows are about as wide: a few wide columns must not widen the rest."""
    widths = extent.widths
    waiting = widths <= widest
    while waiting.any():
        limit = np.max(widths, where=waiting, initial=0)
        if np.count_nonzero(waiting & (2 * widths < limit)) > 0.9 * np.count_nonzero(waiting):
            limit = 2 * np.quantile(widths[waiting], 0.9, method="lower")
        group = np.flatnonzero(waiting & (widths <= limit))
        waiting &= widths > limit
        members, width = extent.take(group), widths[group].max()
        # Alike columns pool what their probes saw, so that a value rare in one is still expected.
        pooled = members.pooled()
        if pooled.widths[0] > min(2 * width, widest):
            yield group, members.window(int(width))
        else:
            shared = pooled.window(int(pooled.widths[0]))
            yield group, Window(np.full(len(group), shared.low[0]), shared.width)


def _tally_scattered(counter: Counter, block: Block, extent: Extent) -> Iterator[Tally]:
    """Categories that no window holds."""
    left = yield from _tally_listed(counter, block)
    if not len(left):
        return
    block, extent = block.take_columns(left), extent.take(left)
    if isinstance(counter.engine, ChunkedEngine):
        yield from tally_on_workers(counter.engine, counter, block, _tally_scattered)
        return
    if not (counter.drops_missing or counter.keeps_cells) and block.shape[0] > 2 * sortable_elements(counter):
        for column in slices(block.shape[1], 1):
            yield _tally_in_parts(counter, block.take_columns(column))
    else:
        yield from tally_by_sorting(counter, block, extent)


def _tally_listed(counter: Counter, block: Block) -> Retry:
    """Few values, far apart: list those of a sample, and let the count prove that there are no others."""
    engine, xp = counter.engine, counter.engine.space.xp
    is_left = np.ones(block.shape[1], bool)
    rows = sample_rows(block.shape[0])
    if rows is None:
        return np.flatnonzero(is_left)
    rows = rows[::8]
    for columns in slices(block.shape[1], sortable_elements(counter) // len(rows)):
        part = block.take_columns(columns)
        values = engine.sort(part.take_rows(rows))
        n_values = to_host(count_distinct(values))
        few = np.flatnonzero(n_values <= _LISTED_VALUES)
        if not len(few):
            continue
        edges = edges_around(first_distinct(values, int(n_values[few].max()))).take(few)
        for tally in counter.tally_coded(part.take_columns(few), edges, is_binned=False):
            between = tally.level_counts[:, : edges.values.shape[1] + 1 : 2]
            proven = np.flatnonzero(to_host(xp.all(between == 0, axis=1)))
            is_left[np.searchsorted(block.positions, tally.block.positions[proven])] = False
            if len(proven):
                yield tally.take(proven)
    return np.flatnonzero(is_left)


def _tally_in_parts(counter: Counter, column: Block) -> Tally:
    """One column too long to sort at once. Ranges of values share no level, so their sums add."""
    engine, against = counter.engine, counter.against
    space, xp = engine.space, engine.space.xp
    n_parts = min(-(-column.shape[0] // sortable_elements(counter)), _MOST_PARTS)
    edges = find_edges(engine, column, Bins(n_parts), None)
    part_numbers = to_host(engine.encode(column, edges))[:, 0]
    sums, margins = space.full((5, 1), 0, "float64"), []
    for number in range(edges.n_codes):
        rows = np.flatnonzero(part_numbers == number)
        if not len(rows):
            continue
        classes, weights = (
            None if each is None else space.lookup(each, space.put(rows))
            for each in (against.target.codes, against.target.weights)
        )
        target = Target(classes, against.target.n_classes, weights)
        part_counter = replace(counter, against=replace(against, target=target))
        part = column.take_rows(rows)
        extent = engine.extent(part)
        tally = next(_tally_windows(part_counter, part, np.arange(1), extent), None)
        tally = tally or next(tally_by_sorting(part_counter, part, extent))
        missing = xp.zeros_like(tally.cell_sum) if tally.missing is None else space.cast(tally.missing, "float64")
        n_levels = space.cast(tally.n_levels, "float64")
        sums = sums + xp.stack([tally.cell_sum, tally.level_sum, missing, n_levels, tally.lone_weight()])
        margins.append(tally.margins.packed())
    sizes = xp.concat([space.cast(each.sizes, "int64") for each in margins], axis=1)
    repeats = xp.concat([each.repeats for each in margins], axis=1)
    summary = xp.matrix_transpose(sums[3:, :])
    return Tally(column, False, against, sums[0, :], sums[1, :], sizes, sums[2, :], repeats, summary=summary)
