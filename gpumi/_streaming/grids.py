"""Running tables on the engine's device, each with a coder that is kept for as long as it suits the data."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from gpumi._arrays import Array, HostArray, Space, slices, to_host
from gpumi._columns.coders import Coder, Edges
from gpumi._engines.array_api import Engine
from gpumi._inputs.block import Block
from gpumi._statistics.entropy import ratio
from gpumi._statistics.labels import LabelMatrix
from gpumi._streaming.cells import Cells
from gpumi._streaming.counts import BufferTarget, Counts

_ON_DEVICE = ("shares", "tables", "squares", "label_counts")
_TEMPORARIES = 8  # arrays that Pearson's statistic holds at once
_SHARP = 0.004  # for each row and class, beyond twice what chance gives


@dataclass(frozen=True)
class Grid:
    """Arrays have a row for each column and an entry for each code. Counting moves edges and shares to the device."""

    positions: HostArray
    dtype: np.dtype[Any]
    coder: Coder
    cells: Cells  # (columns, codes), the missing one included
    # The coder fits a buffer if no cell holds more than `shares` of the rows in ranged cells, plus `spare` rows.
    # A cell with a share of 0 must stay empty, and one with an infinite share, a single value, may hold anything.
    shares: Array
    spare: float = 0.0
    n_pools: int = 0  # if the coder takes the numbers of pools, and not values
    tables: Array | None = None  # (columns, codes, classes)
    squares: Array | None = None  # (columns, codes), if any row had a weight
    label_counts: Array | None = None  # (columns, codes, labels), as in `Counts`
    columns_at_once: int = 0  # whose tables the engine that counted them has room to work on

    def where(self, is_wanted: HostArray) -> list[Self]:
        """The chosen columns as one grid, or as none."""
        columns = np.flatnonzero(is_wanted)
        if len(columns) in (0, len(is_wanted)):
            return [self] if len(columns) else []
        with (space := Space.of(self.shares)).current():
            index = space.put(columns)
            arrays = {name: space.lookup(each, index) for name in _ON_DEVICE if (each := vars(self)[name]) is not None}
            coder = self.coder.take(columns)
        return [replace(self, positions=self.positions[columns], coder=coder, cells=self.cells.take(columns), **arrays)]

    def counted(self, engine: Engine, block: Block, target: BufferTarget) -> Self:
        """This grid with the counts of `block`, which holds its columns, in place of its own."""
        part = block.take_columns(np.searchsorted(block.positions, self.positions))
        part = _in_pools(part, self.n_pools) if self.n_pools else part
        space = engine.space
        squared = target.squared()
        coder = self.coder.to(space) if isinstance(self.coder, Edges) else self.coder
        labels = None if target.has_label is None else LabelMatrix(target.has_label.toarray())
        label_counts = None if labels is None else engine.count_labels(part, coder, labels, target.weights)
        return replace(
            self,
            coder=coder,
            shares=space.put(self.shares),
            tables=space.cast(engine.count(part, coder, target), target.dtype),
            squares=None if squared is None else engine.count(part, coder, squared)[:, :, 0],
            label_counts=None if label_counts is None else space.cast(label_counts, target.dtype),
            columns_at_once=next(engine.batches(len(self.positions), coder.n_codes * target.n_classes)).stop,
        )

    def plus(self, older: Self) -> Self:
        if older.tables is None:
            return self
        space = Space.of(self.tables)
        squares = None
        if self.squares is not None or older.squares is not None:
            squares = self._squares() + space.put(older._squares())
        tables, label_counts = (
            None if new is None else new + space.xp.astype(space.put(old), new.dtype, copy=False)
            for new, old in ((self.tables, older.tables), (self.label_counts, older.label_counts))
        )
        return replace(self, tables=tables, squares=squares, label_counts=label_counts)

    def totals(self) -> Array:
        space = Space.of(self.tables)
        return space.cast(space.xp.sum(self.tables, axis=2), "float64")

    def misfits(self, row_weight: float) -> Array:
        """Which columns of a grid that holds one buffer have a cell that is too full."""
        xp = Space.of(self.tables).xp
        rows = self.totals() / row_weight
        with np.errstate(invalid="ignore"):  # a single value's bound is infinite or NaN: nothing exceeds it
            expected = self.shares * xp.sum(xp.where(xp.isfinite(self.shares), rows, 0.0), axis=1, keepdims=True)
            return xp.any(rows > expected + 4 * xp.sqrt(expected) + self.spare, axis=1)

    def is_sharp(self, engine: Engine, n_rows: int) -> HostArray:
        """For each column, whether neighbouring cells hold very different classes, by Pearson's statistic."""
        assert self.tables is not None
        n_columns, n_codes, n_classes = self.tables.shape
        xp = engine.space.xp
        statistics = []
        for part in slices(n_columns, engine.chunk_size // (_TEMPORARIES * n_codes * n_classes)):
            tables = engine.space.cast(self.tables[part, : n_codes - self.coder.has_missing, :], "float64")
            totals = xp.sum(tables, axis=2, keepdims=True)
            left = tables[:, :-1, :]
            right = tables[:, 1:, :]
            n_left = totals[:, :-1, :]
            n_right = totals[:, 1:, :]
            scale = xp.sum(totals, axis=1, keepdims=True) / n_rows
            terms = ratio((left * n_right - right * n_left) ** 2, n_left * n_right * scale * (left + right))
            statistics.append(xp.sum(terms, axis=(1, 2)))
        return to_host(xp.concat(statistics) > (n_classes - 1) * (2 * n_codes + _SHARP * n_rows))

    def to_counts(self) -> Counts:
        """The cells that hold any rows, on the host. This computes nothing on the device, which may be full."""
        with Space.of(self.tables).current():
            tables = to_host(self.tables)
            totals = np.einsum("ijk->ij", tables, dtype=np.float64)
            squares = totals if self.squares is None else to_host(self.squares)
            label_counts = tables[:, :, :0] if self.label_counts is None else to_host(self.label_counts)
        return Counts(self.cells, tables, squares, label_counts).take(totals > 0)

    def _squares(self) -> Array:
        return self.totals() if self.squares is None else self.squares


def _in_pools(block: Block, most: int) -> Block:
    """The block on the host, with the number of each value's pool in its place."""
    numbers = np.empty(block.shape, np.float32)
    with Space.of(block.values).current():
        for rows in slices(block.shape[0], (1 << 20) // block.shape[1]):
            values = to_host(block.read(rows))
            cells = Cells.of_values(np.zeros(values.size, np.int64), values.ravel())
            numbers[rows] = cells.pooled(most).low.reshape(values.shape)
    return Block(numbers, block.positions)


def fitting_columns(grids: list[Grid], row_weight: float) -> list[HostArray]:
    """Which columns fit, in grids that each hold one buffer. It costs one wait for the device."""
    if not grids:
        return []
    misfits = to_host(Space.of(grids[0].tables).xp.concat([grid.misfits(row_weight) for grid in grids]))
    return np.split(~misfits, np.cumsum([len(grid.positions) for grid in grids[:-1]], dtype=np.int64))
