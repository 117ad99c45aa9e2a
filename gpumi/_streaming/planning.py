"""Chooses coders for columns that have none, from the buffer that is about to be counted."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpumi._arrays import HOST, Array, HostArray, slices, to_host
from gpumi._encoding.coders import Coder, Edges, Extent, Target, Window, largest_value
from gpumi._encoding.quantiles import Bins, count_distinct, first_distinct, quantile_edges, sample_rows
from gpumi._engines.array_api import Engine
from gpumi._inputs.block import Block
from gpumi._streaming.cells import Cells
from gpumi._streaming.rules import CAPPED, CUT, EXACT, POOLED, Rules
from gpumi._streaming.trays import Tray

_PROBE_ROWS = 256
_FEW_FRACTIONS = 48  # values that are worth listing although their column will be binned
_NARROW = 64  # a window this wide is cheap however empty
_FEW_CLASSES = 64  # against more, neighbouring cells have too few rows to be told apart
_OVERFULL = 2.0  # times its planned share
_SPARE_SAMPLED_ROWS = 16  # by which chance may have misplaced an edge
_TAIL = 1 / 8  # of a cell: what each outermost cell holds


class _Sample(NamedTuple):
    edges: Edges
    low: HostArray
    high: HostArray


def plan_trays(engine: Engine, block: Block, weights: Array | None, status: HostArray, rules: Rules) -> list[Tray]:
    """Trays that between them hold every column of `block`, and fit its rows. Raises `status` in place."""
    trays = []
    has_edges = rules.has_edges[block.positions]
    if rules.edges is not None and has_edges.any():
        trays.append(_with_fixed_edges(block.take_columns(np.flatnonzero(has_edges)), rules))
    open_columns = np.flatnonzero(~has_edges & (status[block.positions] == EXACT))
    if len(open_columns):
        exact, rules = _with_levels(engine, block.take_columns(open_columns), status, rules)
        trays += exact
    pooled = np.flatnonzero(status[block.positions] == POOLED)
    if len(pooled):
        trays.append(_with_pools(block.take_columns(pooled), 1 << rules.max_levels.bit_length() - 1))
    cut = np.flatnonzero(np.isin(status[block.positions], (CAPPED, CUT)))
    if len(cut):
        trays.append(_with_ranges(engine, block.take_columns(cut), weights, rules.n_cells))
    return trays


def count_values(engine: Engine, block: Block) -> HostArray:
    """How many distinct values each column has, beside the missing one."""

    def count(worker: Engine, columns: slice) -> HostArray:
        return to_host(count_distinct(worker.sort(block.take_columns(columns))))

    return np.concatenate(engine.map(count, list(slices(block.shape[1], engine.table_cells // block.shape[0]))))


def count_levels(engine: Engine, block: Block, rules: Rules) -> HostArray:
    """How many categories each column has, at most; 0 for one that will be binned."""
    n_levels = np.zeros(block.shape[1])
    is_possible = rules.may_be_categories(block.positions, engine.extent(probe(block)).whole)
    possible = np.flatnonzero(is_possible & ~rules.has_edges[block.positions])
    if len(possible):
        extent = engine.extent(block.take_columns(possible))
        n_levels[possible] = extent.widths
        n_levels[possible[~rules.may_be_categories(block.positions[possible], extent.whole)]] = 0
    wide = np.flatnonzero(n_levels > min(_NARROW, rules.max_levels))
    if len(wide):
        n_levels[wide] = count_values(engine, block.take_columns(wide))
    return n_levels


def probe(block: Block) -> Block:
    """A few rows from all over."""
    return block.take_rows(np.arange(0, block.shape[0], -(-block.shape[0] // _PROBE_ROWS)))


def sharpened(engine: Engine, block: Block, target: Target, tray: Tray, n_cells: int) -> list[Tray]:
    """The tray, which is counted, and a finer one that is not, for any columns that are sharp."""
    is_ranged = (tray.cells.low < tray.cells.high).any()
    if not is_ranged or not 1 < target.n_classes <= _FEW_CLASSES or 2 * tray.shares.shape[1] > n_cells:
        return [tray]
    is_sharp = tray.is_sharp(block.shape[0])
    if not is_sharp.any():
        return [tray]
    sharp = block.take_columns(np.searchsorted(block.positions, tray.positions[is_sharp]))
    others = [] if is_sharp.all() else [tray.take(np.flatnonzero(~is_sharp))]
    return [*others, _with_ranges(engine, sharp, target.weights, n_cells)]


def _with_fixed_edges(block: Block, rules: Rules) -> Tray:
    assert rules.edges is not None
    coder = rules.edges.coder(block.positions, block.dtype)
    numbers = np.tile(np.arange(coder.values.shape[1] + 1), (block.shape[1], 1))
    return _tray(block, coder, _atoms(block, numbers), np.full(numbers.shape, np.inf))


def _with_pools(block: Block, n_pools: int) -> Tray:
    numbers = np.tile(np.arange(n_pools + 1.0), (block.shape[1], 1))  # the last is the stray code, which stays empty
    cells = Cells.pools(np.broadcast_to(block.positions[:, None], numbers.shape), numbers, n_pools)
    window = Window(np.zeros(block.shape[1], np.float32), n_pools)
    return replace(_tray(block, window, cells, np.full(numbers.shape, np.inf)), n_pools=n_pools)


def _with_levels(engine: Engine, block: Block, status: HostArray, rules: Rules) -> tuple[list[Tray], Rules]:
    """A cell for each value. Columns that turn out to have too many are left out, with a new status and bound."""
    sample = probe(block)
    found = rules.status(block.positions, count_values(engine, sample), engine.extent(sample).whole, _FEW_FRACTIONS)
    status[block.positions[found == CUT]] = CUT
    if (found == CUT).all():
        return [], rules
    block = block.take_columns(np.flatnonzero(found != CUT))
    extent = engine.extent(block)
    widths = extent.widths
    n_values = np.minimum(widths, _NARROW)
    wide = np.flatnonzero(widths > min(_NARROW, rules.max_levels))
    if len(wide):
        n_values[wide] = count_values(engine, block.take_columns(wide))
    rules = rules.affording(n_values[wide][rules.may_be_categories(block.positions, extent.whole)[wide]])
    status[block.positions] = found = rules.status(block.positions, n_values, extent.whole, _NARROW)

    # Columns share a tray with those of like size: one with many levels must not widen the rest.
    is_windowed = widths <= np.maximum(2 * n_values, _NARROW)
    size_class = np.ceil(np.log2(np.maximum(np.where(is_windowed, widths, n_values), 8)) / 2)
    groups = np.where(found == EXACT, 2 * size_class + is_windowed, -1)
    trays = []
    for group in np.unique(groups[groups >= 0]):
        columns = np.flatnonzero(groups == group)
        if is_windowed[columns[0]]:
            trays.append(_windowed(block.take_columns(columns), extent.take(columns)))
        else:
            trays.append(_listed(engine, block.take_columns(columns), int(n_values[columns].max())))
    return trays, rules


def _windowed(block: Block, extent: Extent) -> Tray:
    window = extent.window(int(extent.widths.max()))
    steps = np.append(np.arange(window.width), 0)  # the last is the stray code, which stays empty
    wide_type = {"f": np.float64, "i": np.int64, "u": np.uint64}[block.dtype.kind]
    values = window.low.astype(wide_type)[:, None] + steps.astype(wide_type)
    shares = np.full(values.shape, np.inf)
    shares[:, -1] = 0
    return _tray(block, window, _atoms(block, values), shares)


def _listed(engine: Engine, block: Block, n_values: int) -> Tray:
    def listed(worker: Engine, columns: slice) -> HostArray:
        return to_host(first_distinct(worker.sort(block.take_columns(columns)), n_values)).astype(block.dtype)

    values = np.concatenate(engine.map(listed, list(slices(block.shape[1], engine.table_cells // block.shape[0]))))
    # Each value lies between two edges and has an odd code. Even codes, the gaps, must stay empty.
    is_new = values == values
    is_new[:, 1:] &= values[:, 1:] != values[:, :-1]
    twice, is_used = np.repeat(values, 2, axis=1), np.repeat(is_new, 2, axis=1)
    is_odd = np.arange(2 * n_values + 1) % 2 == 1
    coder = Edges(np.where(is_used, twice, block.dtype.type(largest_value(block.dtype))), is_used & ~is_odd[:-1])
    shares = np.tile(np.where(is_odd, np.inf, 0), (len(values), 1))
    return _tray(block, coder, _atoms(block, np.concatenate([twice, values[:, :1]], axis=1)), shares)


def _with_ranges(engine: Engine, block: Block, weights: Array | None, n_cells: int) -> Tray:
    rows = sample_rows(block.shape[0])
    rows = None if rows is None else rows[::2]
    sample = block.take_rows(rows)
    if weights is not None and rows is not None:
        weights = engine.space.lookup(weights, engine.space.put(rows))

    def cut(worker: Engine, columns: slice) -> _Sample:
        return _cut_sample(worker, sample.take_columns(columns), weights, n_cells)

    per_column = max(sample.shape[0] * (1 if weights is None else 4), 16 * n_cells)
    parts = engine.map(cut, list(slices(block.shape[1], engine.table_cells // per_column)))
    coder = Edges.stack([part.edges for part in parts])
    least, greatest = (np.concatenate([getattr(part, end) for part in parts]) for end in ("low", "high"))

    # The outer cells end at the sample's extremes. The few values beyond are treated as if they were there.
    tops = _tops(coder)
    low = np.concatenate([np.minimum(least, tops[:, :1]), _next(tops, np.inf)], axis=1)
    high = np.maximum(np.minimum(np.pad(tops, ((0, 0), (0, 1)), constant_values=np.inf), greatest), low)
    is_atom = np.pad(coder.opens, ((0, 0), (1, 0)))
    shares = np.repeat(_OVERFULL / np.maximum(n_cells - is_atom.sum(axis=1, keepdims=True), 1), low.shape[1], axis=1)
    shares[(low <= least) | (high >= greatest)] *= _TAIL
    shares[is_atom] = np.inf
    cells = Cells.ranges(np.broadcast_to(block.positions[:, None], low.shape), low, high)
    return _tray(block, coder, cells, shares, _SPARE_SAMPLED_ROWS * block.shape[0] / sample.shape[0])


def _cut_sample(engine: Engine, sample: Block, weights: Array | None, n_cells: int) -> _Sample:
    """Equal-frequency edges, and one more near each end, so that an outlier stretches the range of few rows."""
    space, xp = engine.space, engine.space.xp
    if weights is None:
        values = engine.sort(sample)
    else:
        values, order = engine.sort_with_order(sample)
        weights = space.lookup(weights, order)
    edges = quantile_edges(values, weights, Bins(n_cells)).to(HOST)
    top = sample.dtype.type(largest_value(sample.dtype))
    present = space.search_rows(values, space.full((values.shape[0], 1), top.item(), values.dtype), inclusive=True)
    last = space.clip(present - 1, 0)
    tail = last // round(n_cells / _TAIL)
    ends = to_host(space.pick(values, xp.concat([last * 0, last, tail, last - tail], axis=1)))
    extremes = np.where(ends == ends, ends, sample.dtype.type(0))

    values, opens = np.concatenate([edges.values, extremes[:, 2:]], axis=1), np.pad(edges.opens, ((0, 0), (0, 2)))
    order = np.lexsort((~opens, values), axis=1)
    edges = Edges(
        np.take_along_axis(values, order, axis=1).astype(sample.dtype), np.take_along_axis(opens, order, axis=1)
    )
    return _Sample(edges, *np.split(extremes[:, :2].astype(np.float64), 2, axis=1))


def _tops(edges: Edges) -> HostArray:
    """The largest float64 that does not pass each edge."""
    values = edges.values.astype(np.float64)
    return np.where(edges.opens, _next(values, -np.inf), values)


def _next(values: HostArray, towards: float) -> HostArray:
    with np.errstate(over="ignore"):
        return np.asarray(np.nextafter(values, towards))


def _atoms(block: Block, values: HostArray) -> Cells:
    return Cells.atoms(np.broadcast_to(block.positions[:, None], values.shape), values)


def _tray(block: Block, coder: Coder, cells: Cells, shares: HostArray, spare: float = 0.0) -> Tray:
    """Adds the missing level, if the coder has one."""
    if coder.has_missing:
        missing = _atoms(block, np.full((block.shape[1], 1), np.nan))
        cells = Cells(*(np.concatenate(pair, axis=1) for pair in zip(cells, missing, strict=True)))
        shares = np.pad(shares, ((0, 0), (0, 1)), constant_values=np.inf)
    return Tray(block.positions, block.dtype, coder, cells, shares, spare)
