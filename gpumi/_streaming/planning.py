"""Chooses coders for columns that have none, from the buffer that is about to be counted."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpumi._arrays import HOST, Array, HostArray, to_host
from gpumi._columns.coders import Coder, Edges, Extent, Window, largest_value
from gpumi._columns.quantiles import MANY_VALUES, BinRule, count_distinct, edges_around, first_distinct
from gpumi._engines.array_api import Engine
from gpumi._inputs.block import SAMPLE_ROWS, Block, sample_rows
from gpumi._streaming.cells import Cells
from gpumi._streaming.counts import BufferTarget
from gpumi._streaming.grids import Grid
from gpumi._streaming.limits import CAPPED, CUT, EXACT, POOLED, CellLimits

_PROBE_ROWS = 256
_FEW_FRACTIONS = 48  # values that are worth listing although their column will be binned
_NARROW = 64  # a window this wide is cheap however empty
_FEW_CLASSES = 64  # against more, neighbouring cells have too few rows to be told apart
_OVERFULL = 2.0  # times its planned share
_SPARE_SAMPLED_ROWS = 16  # by which chance may have misplaced an edge
_SAMPLED_ROWS = SAMPLE_ROWS // 2
_WIDEST_TAIL = 1 / 64  # half of the finest automatic bin
_DRAWS_PER_ROW = 8  # enough to tell the weights of a few rows apart


def edge_sample(n_rows: int, weights: HostArray | None) -> HostArray | None:
    """The rows that edges come from, or None for all. With weights, each is listed about as often as it weighs."""
    if weights is None:
        rows = sample_rows(n_rows)
        return None if rows is None else rows[::2]
    running = np.cumsum(weights)
    steps = 1 << 40
    places = np.asarray(sample_rows(steps, min(_DRAWS_PER_ROW * n_rows, _SAMPLED_ROWS)))
    return np.asarray(np.searchsorted(running, places / steps * running[-1]))


def plan_grids(
    engine: Engine, block: Block, sample: HostArray | None, status: HostArray, limits: CellLimits
) -> list[Grid]:
    """Grids that between them hold every column of `block`, and fit its rows. Raises `status` in place."""
    has_edges = limits.has_edges[block.positions]
    grids = [_with_fixed_edges(part, limits) for part in block.where(has_edges)]
    for part in block.where(~has_edges & (status[block.positions] == EXACT)):
        exact, limits = _with_levels(engine, part, status, limits)
        grids += exact
    for part in block.where(status[block.positions] == POOLED):
        grids.append(_with_pools(part, 1 << limits.max_levels.bit_length() - 1))
    for part in block.where(np.isin(status[block.positions], (CAPPED, CUT))):
        grids.append(_with_ranges(engine, part, sample, limits))
    return grids


def count_levels(engine: Engine, block: Block, limits: CellLimits) -> HostArray:
    """How many categories each column has, at most; 0 for one that will be binned."""
    n_levels = np.zeros(block.shape[1])
    is_possible = limits.may_be_categories(block.positions, engine.extent(_probe(block)).whole)
    for part in block.where(is_possible):
        extent = engine.extent(part)
        is_discrete = limits.may_be_categories(part.positions, extent.whole)
        n_levels[is_possible] = _count_values(engine, part, np.where(is_discrete, extent.widths, 0), limits)
    return n_levels


def sharpened(
    engine: Engine, block: Block, sample: HostArray | None, target: BufferTarget, grid: Grid, limits: CellLimits
) -> list[Grid]:
    """A new grid, counted, with a finer one in its place for any columns that turn out to be sharp."""
    grid = grid.counted(engine, block, target)
    limits = replace(limits, n_cells=limits.n_sharp_cells)
    is_ranged = (grid.cells.low < grid.cells.high).any()
    if not is_ranged or not 1 < target.n_classes <= _FEW_CLASSES or 2 * grid.coder.n_codes > limits.n_cells:
        return [grid]
    is_sharp = grid.is_sharp(engine, block.shape[0])
    sharp = block.where(np.isin(block.positions, grid.positions[is_sharp]))
    finer = [_with_ranges(engine, part, sample, limits).counted(engine, part, target) for part in sharp]
    return grid.where(~is_sharp) + finer


def _probe(block: Block) -> Block:
    """A few rows from all over."""
    return block.take_rows(np.arange(0, block.shape[0], -(-block.shape[0] // _PROBE_ROWS)))


def _of_sorted(engine: Engine, block: Block, summary: Callable[[Array], Array]) -> HostArray:
    def summarized(worker: Engine, columns: slice) -> HostArray:
        return to_host(summary(worker.sort(block.take_columns(columns))))

    return np.concatenate(engine.map(summarized, list(engine.batches(block.shape[1], block.shape[0]))))


def _count_values(engine: Engine, block: Block, widths: HostArray, limits: CellLimits) -> HostArray:
    """How many distinct values each column has beside the missing one, or its width if that is narrow."""
    n_values = widths.copy()
    is_wide = widths > min(_NARROW, limits.max_levels)
    for part in block.where(is_wide):
        n_values[is_wide] = _of_sorted(engine, part, count_distinct)
    return n_values


def _with_fixed_edges(block: Block, limits: CellLimits) -> Grid:
    assert limits.edges is not None
    coder = limits.edges.coder(block.positions, block.dtype)
    numbers = np.tile(np.arange(coder.values.shape[1] + 1), (block.shape[1], 1))
    return _grid(block, coder, _value_cells(block, numbers))


def _with_pools(block: Block, n_pools: int) -> Grid:
    numbers = np.tile(np.arange(n_pools + 1.0), (block.shape[1], 1))  # the last is the stray code, which stays empty
    cells = Cells.pools(np.broadcast_to(block.positions[:, None], numbers.shape), numbers, n_pools)
    window = Window(np.zeros(block.shape[1], np.float32), n_pools)
    return replace(_grid(block, window, cells), n_pools=n_pools)


def _with_levels(engine: Engine, block: Block, status: HostArray, limits: CellLimits) -> tuple[list[Grid], CellLimits]:
    """A cell for each value. Columns that turn out to have too many are left out, with a new status and bound."""
    probe = _probe(block)
    n_values = _of_sorted(engine, probe, count_distinct)
    found = limits.status(block.positions, n_values, engine.extent(probe).whole, _FEW_FRACTIONS)
    status[block.positions[found == CUT]] = CUT
    if (found == CUT).all():
        return [], limits
    block = block.take_columns(np.flatnonzero(found != CUT))
    extent = engine.extent(block)
    widths = extent.widths
    n_values = _count_values(engine, block, widths, limits)
    limits = limits.affording(n_values[limits.may_be_categories(block.positions, extent.whole) & (widths > _NARROW)])
    status[block.positions] = found = limits.status(block.positions, n_values, extent.whole, _NARROW)

    # Columns share a grid with those of like size: one with many levels must not widen the rest.
    is_windowed = widths <= np.maximum(2 * n_values, _NARROW)
    size_class = np.ceil(np.log2(np.maximum(np.where(is_windowed, widths, n_values), 8)) / 2)
    groups = np.where(found == EXACT, 2 * size_class + is_windowed, -1)
    grids = []
    for group in np.unique(groups[groups >= 0]):
        columns = np.flatnonzero(groups == group)
        if is_windowed[columns[0]]:
            grids.append(_windowed(block.take_columns(columns), extent.take(columns)))
        else:
            grids.append(_listed(engine, block.take_columns(columns), int(n_values[columns].max())))
    return grids, limits


def _windowed(block: Block, extent: Extent) -> Grid:
    window = extent.window(int(extent.widths.max()))
    steps = np.append(np.arange(window.width), 0)  # the last is the stray code
    wide_type = {"f": np.float64, "i": np.int64, "u": np.uint64}[block.dtype.kind]
    values = window.low.astype(wide_type)[:, None] + steps.astype(wide_type)
    return _listing(block, window, values)


def _listed(engine: Engine, block: Block, n_values: int) -> Grid:
    edges = edges_around(_of_sorted(engine, block, lambda values: first_distinct(values, n_values)).astype(block.dtype))
    return _listing(block, edges, np.pad(edges.values, ((0, 0), (0, 1))))


def _listing(block: Block, coder: Coder, values: HostArray) -> Grid:
    """A grid whose codes stand for single values, but for those of strays, which must stay empty."""
    shares = np.full(values.shape, np.inf)
    shares[:, coder.stray_codes] = 0
    return _grid(block, coder, _value_cells(block, values), shares)


def _with_ranges(engine: Engine, block: Block, rows: HostArray | None, limits: CellLimits) -> Grid:
    sample = block.take_rows(rows)
    n_cells = limits.n_cells
    tails = _tails(n_cells, 2 if limits.n_labels else limits.n_classes)
    bins = BinRule(n_cells, extra=(*tails.tolist(), *(1 - tails).tolist()))
    found = Edges.stack([edges.to(HOST) for _, edges in engine.edges(block, bins, None, rows)])
    width = max(np.count_nonzero(((found.values < largest_value(block.dtype)) | found.opens).any(axis=0)), 1)
    coder = Edges(found.values[:, :width].astype(block.dtype), found.opens[:, :width])
    extent = engine.extent(sample)
    least, greatest = (np.where(extent.low > extent.high, 0.0, each)[:, None].astype(np.float64) for each in extent[:2])

    # The outer cells end at the sample's extremes. The few values beyond are treated as if they were there.
    with np.errstate(over="ignore"):
        tops = coder.values.astype(np.float64)  # the largest that does not pass each edge
        np.nextafter(tops, -np.inf, out=tops, where=coder.opens)
        low = np.concatenate([np.minimum(least, tops[:, :1]), np.nextafter(tops, np.inf)], axis=1)
    high = np.maximum(np.minimum(np.pad(tops, ((0, 0), (0, 1)), constant_values=np.inf), greatest), low)
    is_single_value = np.pad(coder.opens, ((0, 0), (1, 0)))
    n_ranges = np.maximum(n_cells - is_single_value.sum(axis=1, keepdims=True), 1)
    shares = np.full(low.shape, _OVERFULL) / n_ranges
    shares[(low <= least) | (high >= greatest)] *= tails[-1] * n_cells
    shares[is_single_value] = np.inf
    cells = Cells.ranges(np.broadcast_to(block.positions[:, None], low.shape), low, high)
    return _grid(block, coder, cells, shares, _SPARE_SAMPLED_ROWS * block.shape[0] / sample.shape[0])


def _tails(n_cells: int, n_classes: int) -> HostArray:
    """The further edges near each end, as the shares beyond them.

    One keeps an outlier from stretching many rows. Among few classes, one may turn out rare and live there.
    """
    if n_classes > MANY_VALUES:
        return np.array([1 / 8 / n_cells])
    return np.geomspace(_WIDEST_TAIL, 1 / _SAMPLED_ROWS, np.clip(n_cells // 8, 1, 32) + 1)[1:]


def _value_cells(block: Block, values: HostArray) -> Cells:
    return Cells.of_values(np.broadcast_to(block.positions[:, None], values.shape), values)


def _grid(block: Block, coder: Coder, cells: Cells, shares: Array = np.inf, spare: float = 0.0) -> Grid:
    """An empty grid, with a cell for the missing level if the coder has one."""
    shares = np.full(cells.low.shape, shares)
    if coder.has_missing:
        missing = _value_cells(block, np.full((block.shape[1], 1), np.nan))
        cells = Cells(*(np.concatenate(pair, axis=1) for pair in zip(cells, missing, strict=True)))
        shares = np.pad(shares, ((0, 0), (0, 1)), constant_values=np.inf)
    return Grid(block.positions, block.dtype, coder, cells, shares, spare)
