"""Sums for columns with too many levels for a table, in memory that follows the rows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Protocol

import numpy as np

from gpumi._arrays import Array, HostArray, Space, slices, to_host
from gpumi._columns.coders import Coder, EdgeGroups, Extent
from gpumi._columns.quantiles import BinRule
from gpumi._inputs.block import Block
from gpumi._statistics.margins import is_lone
from gpumi._statistics.sums import Sums, Wanted
from gpumi._statistics.target import Target

_ARRAYS = 4  # a sort holds about this many times the memory of a table cell for each element
_MOST_PARTS = 40


class Sorter(Protocol):
    """What sorting asks of an engine."""

    space: Space
    table_cells: int

    def widest_window(self, n_rows: int, n_classes: int) -> int: ...
    def extent(self, block: Block) -> Extent: ...
    def edges(self, block: Block, bins: BinRule, weights: Array | None) -> EdgeGroups: ...
    def sums(self, block: Block, coder: Coder, target: Target) -> Iterator[tuple[HostArray | slice, Sums]]: ...
    def encode(self, block: Block, coder: Coder) -> Array: ...
    def transposed(self, block: Block) -> Array: ...
    def sort_with_order(self, block: Block) -> tuple[Array, Array]: ...
    def run_totals(self, ordered: Array, weights: Array | None = None) -> Array: ...
    def sum_n_log_n(self, counts: Array, largest: int) -> Array: ...


def sums_by_sorting(engine: Sorter, block: Block, target: Target, wanted: Wanted) -> Iterator[tuple[slice, Sums]]:
    n_rows = block.shape[0]
    sortable = engine.table_cells // _ARRAYS
    is_tall = n_rows > 2 * sortable and not (wanted.drops_missing or wanted.counts_cells) and target.stratum_of is None
    for columns in slices(block.shape[1], sortable // n_rows):
        part = block.take_columns(columns)
        if is_tall:
            yield columns, _in_parts(engine, part, target, wanted, min(-(-n_rows // sortable), _MOST_PARTS))
        else:
            yield columns, _at_once(engine, part, engine.extent(part), target, wanted)


def _at_once(engine: Sorter, block: Block, extent: Extent, target: Target, wanted: Wanted) -> Sums:
    """Value and class are joined in one integer, so that one sort puts both in order."""
    space = engine.space
    xp = space.xp
    n_classes = target.n_classes
    n_keys = extent.widths.max() * n_classes
    weights: Array = None
    details: dict[str, Array] = {}
    if block.dtype.kind != "f" and target.weights is None and n_keys < 2**62:
        offsets = space.cast(engine.transposed(block), "int64") - space.put(extent.low.astype(np.int64))[:, None]
        dtype = "int32" if n_keys < 2**31 else "int64"
        keys = space.cast(offsets, dtype)
        if target.codes is not None:
            keys = keys * n_classes + space.cast(target.codes, dtype)
    else:
        keys, weights, details = _ranked_keys(engine, block, target, wanted)
    if weights is None:
        keys = xp.sort(keys, axis=1, stable=False)
    else:
        order = xp.argsort(keys, axis=1, stable=False)
        keys, weights = space.pick(keys, order), space.pick(weights, order)

    cells = engine.run_totals(keys, weights)
    cell_sum = engine.sum_n_log_n(cells, block.shape[0])
    n_cells = xp.count_nonzero(cells, axis=1) if wanted.counts_cells else None

    def with_levels(levels: Array) -> Sums:
        counts = engine.run_totals(levels, weights)
        squares = engine.run_totals(levels, weights**2) if target.has_importances else None
        level_sum = engine.sum_n_log_n(counts, block.shape[0])
        return Sums(target, cell_sum, level_sum, counts, squares=squares, n_cells=n_cells, **details)

    sums = with_levels(levels := keys // n_classes)
    if target.stratum_of is None and not wanted.pools_lone:
        return sums
    classes = space.cast(keys - levels * n_classes, "int64")
    strata = (
        xp.zeros_like(classes) if target.stratum_of is None else space.lookup(space.put(target.stratum_of), classes)
    )
    if wanted.pools_lone:
        lone = space.cast(space.pick(is_lone(sums.level_counts, sums.squares), space.run_numbers(levels)), "float64")
        lone = lone if weights is None else lone * weights
        n_strata = 1 if target.stratum_of is None else int(target.stratum_of[-1]) + 1
        squares = None if sums.squares is None else space.bincount_rows(strata, n_strata, lone**2)
        sums = replace(sums, lone_counts=space.bincount_rows(classes, n_classes, lone), lone_squares=squares)
    if target.stratum_of is None:
        return sums
    levels = keys - classes + strata
    lengths = space.cast(engine.run_totals(levels), "int64")
    firsts = space.clip(xp.cumulative_sum(lengths, axis=1) - lengths, high=block.shape[0] - 1)
    return replace(sums, by_stratum=replace(with_levels(levels), level_strata=space.pick(strata, firsts)))


def _ranked_keys(
    engine: Sorter, block: Block, target: Target, wanted: Wanted
) -> tuple[Array, Array | None, dict[str, Array]]:
    """Keys made of ranks, their weights, and what the missing values add to the sums."""
    space = engine.space
    xp = space.xp
    values, order = engine.sort_with_order(block)
    classes = xp.zeros_like(order) if target.codes is None else space.cast(space.lookup(target.codes, order), "int64")
    weights = None if target.weights is None else space.lookup(target.weights, order)
    details = {}
    if block.dtype.kind == "f":
        gaps = space.cast(xp.isnan(values), "float64")
        if wanted.drops_missing:
            weights = 1 - gaps if weights is None else weights * (1 - gaps)
            details["class_counts"] = space.bincount_rows(classes, target.n_classes, weights)
        else:
            details["missing"] = xp.sum(gaps if weights is None else gaps * weights, axis=1)
    return space.run_numbers(values) * target.n_classes + classes, weights, details


def _in_parts(engine: Sorter, column: Block, target: Target, wanted: Wanted, n_parts: int) -> Sums:
    """One column too long to sort at once. Ranges of values share no level, so their sums add."""
    space = engine.space
    xp = space.xp
    ((_, edges),) = engine.edges(column, BinRule(n_parts), None)
    part_numbers = to_host(engine.encode(column, edges))[:, 0]
    totals: dict[str, Array] = {"missing": space.full((1,), 0, "float64")}
    if wanted.pools_lone:
        totals["lone_counts"] = space.full((1, target.n_classes), 0, "float64")
    margins = []
    for number in range(edges.n_codes):
        rows = np.flatnonzero(part_numbers == number)
        if not len(rows):
            continue
        codes, weights = (
            None if each is None else space.lookup(each, space.put(rows)) for each in (target.codes, target.weights)
        )
        part = column.take_rows(rows)
        part_target = Target(codes, target.n_classes, weights, are_counts=target.are_counts)
        extent = engine.extent(part)
        if extent.widths[0] == 1 < len(rows) and engine.widest_window(len(rows), target.n_classes):  # a heavy value
            ((_, sums),) = engine.sums(part, extent.window(1), part_target)
        else:
            sums = _at_once(engine, part, extent, part_target, wanted)
        sums = replace(sums, summary=xp.stack([space.cast(sums.n_levels, "float64"), sums.lone_weight()], axis=1))
        for name in ("cell_sum", "level_sum", "missing", "summary", "lone_counts", "lone_squares"):
            if getattr(sums, name) is not None:
                totals[name] = totals.get(name, 0.0) + space.cast(getattr(sums, name), "float64")
        margins.append(sums.margins.packed())
    sizes = xp.concat([space.cast(each.sizes, "int64") for each in margins], axis=1)
    repeats = xp.concat([each.repeats for each in margins], axis=1)
    return Sums(target, level_counts=sizes, level_repeats=repeats, **totals)
