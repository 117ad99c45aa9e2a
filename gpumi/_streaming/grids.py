"""Running tables on the engine's device, each with a coder that is kept for as long as it suits the data."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from gpumi._arrays import Array, HostArray, Space, slices, to_host
from gpumi._columns.coders import Coder
from gpumi._engines.array_api import Engine
from gpumi._inputs.block import Block
from gpumi._statistics.target import Target
from gpumi._streaming.cells import Cells
from gpumi._streaming.counts import Counts

_CACHED_COUNTS = 1 << 16
_SHARP = 0.004  # for each row and class, beyond twice what chance gives


@dataclass(frozen=True)
class Grid:
    """Host arrays have one row for each column, and one entry for each code of the coder."""

    positions: HostArray
    dtype: np.dtype[Any]
    coder: Coder
    cells: Cells  # (columns, codes), the missing one included
    # The coder fits a buffer if no cell holds more than `shares` of the rows in ranged cells, plus `spare` rows.
    # A cell with a share of 0 must stay empty, and one with an infinite share, an atom, may hold anything.
    shares: HostArray
    spare: float = 0.0
    n_pools: int = 0  # if the coder takes the numbers of pools, and not values
    tables: Array | None = None  # (columns, codes, classes)
    squares: Array | None = None  # (columns, codes), if any row had a weight

    def where(self, is_wanted: HostArray) -> list[Self]:
        """The marked columns as one grid, or as none."""
        columns = np.flatnonzero(is_wanted)
        if len(columns) in (0, len(is_wanted)):
            return [self] if len(columns) else []

        def taken(array: Array | None) -> Array | None:
            if array is None:
                return None
            with (space := Space.of(array)).current():
                return space.lookup(array, space.put(columns))

        part = replace(
            self,
            positions=self.positions[columns],
            coder=self.coder.take(columns),
            cells=self.cells.take(columns),
            shares=self.shares[columns],
            tables=taken(self.tables),
            squares=taken(self.squares),
        )
        return [part]

    def counted(self, engine: Engine, block: Block, target: Target, dtype: str) -> Self:
        """This grid with the counts of `block`, which holds its columns, in place of its own."""
        part = block.take_columns(np.searchsorted(block.positions, self.positions))
        part = _in_pools(part, self.n_pools) if self.n_pools else part
        squared = target.squared()
        return replace(
            self,
            tables=engine.space.cast(engine.count(part, self.coder, target), dtype),
            squares=None if squared is None else engine.count(part, self.coder, squared)[:, :, 0],
        )

    def plus(self, older: Self) -> Self:
        if older.tables is None:
            return self
        space = Space.of(self.tables)
        squares = None
        if self.squares is not None or older.squares is not None:
            squares = self._squares() + space.put(older._squares())
        tables = self.tables + space.xp.astype(space.put(older.tables), self.tables.dtype, copy=False)  # type: ignore[union-attr]
        return replace(self, tables=tables, squares=squares)

    def totals(self) -> Array:
        space = Space.of(self.tables)
        return space.cast(space.xp.sum(self.tables, axis=2), "float64")

    def fits(self, rows: HostArray) -> HostArray:
        """For each column, from the rows that each of its cells got of one buffer."""
        is_ranged = np.isfinite(self.shares)
        expected = np.where(is_ranged, self.shares, 0) * np.sum(rows, axis=1, where=is_ranged, keepdims=True)
        return np.asarray(np.all((rows <= expected + 4 * np.sqrt(expected) + self.spare) | ~is_ranged, axis=1))

    def is_sharp(self, n_rows: int) -> HostArray:
        """For each column, whether neighbouring cells hold very different classes, by Pearson's statistic."""
        assert self.tables is not None
        n_columns, n_codes, n_classes = self.tables.shape
        statistic = np.zeros(n_columns)
        for columns in slices(n_columns, _CACHED_COUNTS // (n_codes * n_classes)):
            tables = to_host(self.tables[columns, : n_codes - self.coder.has_missing, :]).astype(np.float64)
            tables *= n_rows / np.maximum(tables.sum(axis=(1, 2), keepdims=True), 1e-300)
            totals = tables.sum(axis=2, keepdims=True)
            left, right, n_left, n_right = tables[:, :-1], tables[:, 1:], totals[:, :-1], totals[:, 1:]
            terms = (left * n_right - right * n_left) ** 2 / np.maximum(n_left * n_right * (left + right), 1e-300)
            statistic[columns] = terms.sum(axis=(1, 2))
        return np.asarray(statistic > (n_classes - 1) * (2 * n_codes + _SHARP * n_rows))

    def to_counts(self) -> Counts:
        with Space.of(self.tables).current():
            tables, totals = to_host(self.tables), to_host(self.totals())
            squares = totals if self.squares is None else to_host(self.squares)
        is_used = totals > 0
        return Counts(self.cells.take(is_used), tables[is_used], squares[is_used])

    def _squares(self) -> Array:
        return self.totals() if self.squares is None else self.squares


def _in_pools(block: Block, most: int) -> Block:
    """On the host, with the number of each value's pool in its place."""
    numbers = np.empty(block.shape, np.float32)
    with Space.of(block.values).current():
        for rows in slices(block.shape[0], (1 << 20) // block.shape[1]):
            values = to_host(block.read(rows))
            atoms = Cells.atoms(np.zeros(values.size, np.int64), values.ravel())
            numbers[rows] = atoms.pooled(most).low.reshape(values.shape)
    return Block(numbers, block.positions)


def fitting_columns(grids: list[Grid], row_weight: float) -> Iterator[HostArray]:
    """`Grid.fits` for grids that each hold one buffer, at the cost of one wait for the device."""
    if not grids:
        return
    xp = Space.of(grids[0].tables).xp
    rows = to_host(xp.concat([xp.reshape(grid.totals(), (-1,)) for grid in grids])) / row_weight
    for grid, own in zip(grids, np.split(rows, np.cumsum([grid.shares.size for grid in grids])), strict=False):
        yield grid.fits(own.reshape(grid.shares.shape))
