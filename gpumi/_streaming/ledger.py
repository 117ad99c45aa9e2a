"""Counts on the host, in cells that can be re-cut. Each column has only as many cells as it needs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from gpumi._arrays import HostArray, slices
from gpumi._encoding.coders import Target
from gpumi._streaming.cells import Cells, Moves
from gpumi._streaming.recut import recut
from gpumi._streaming.rules import CELL_COST, EXACT, POOLED, Rules

PART_COUNTS = 1 << 22  # worked on at once
_TRANSPOSED_COUNTS = 1 << 18  # few enough for the cache


@dataclass(frozen=True)
class Ledger:
    """Cells are in order of column. No array is ever changed, so ledgers share them freely."""

    cells: Cells
    counts: HostArray  # (cells, classes): integers, or float64 total weights
    squares: HostArray  # each cell's total squared weight

    @classmethod
    def empty(cls, n_classes: int) -> Self:
        return cls(Cells.atoms(np.zeros(0, np.int64), np.zeros(0)), np.zeros((0, n_classes), np.int32), np.zeros(0))

    @classmethod
    def of_atoms(cls, atoms: Cells, target: Target, dtype: Any) -> tuple[Self, HostArray]:
        """From one atom for each row of `target`. Also gives the cell of each row."""
        cells, places = atoms.distinct()
        keys = places if target.codes is None else places * target.n_classes + target.codes
        counts = np.bincount(keys, target.weights, cells.size * target.n_classes).astype(dtype)
        squares = np.bincount(places, None if target.weights is None else target.weights**2, cells.size)
        return cls(cells, counts.reshape(cells.size, target.n_classes), squares.astype(np.float64)), places

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        counts, squares = (np.concatenate([getattr(part, name) for part in parts]) for name in ("counts", "squares"))
        return cls(Cells.concat([part.cells for part in parts]), counts, squares)

    @classmethod
    def collect(cls, parts: Iterable[Self]) -> Self:
        """As `concat`, of parts that are made one at a time, so that their counts are not all held twice."""
        cells, squares = [], []
        counts: HostArray = np.zeros(0)
        for part in parts:
            start = len(counts)
            counts = counts if start else np.zeros(0, part.counts.dtype)
            counts.resize((start + part.cells.size, part.counts.shape[1]), refcheck=False)
            counts[start:] = part.counts
            cells.append(part.cells)
            squares.append(part.squares)
        return cls(Cells.concat(cells), counts, np.concatenate(squares))

    @classmethod
    def of_parts(cls, parts: Sequence[Self]) -> Self:
        """From ledgers that share no column."""
        whole = cls.concat(parts)
        column = whole.cells.column
        return whole.take(np.argsort(column, kind="stable")) if (column[1:] < column[:-1]).any() else whole

    @property
    def weights(self) -> HostArray:
        return np.asarray(np.einsum("ij->i", self.counts, dtype=np.float64))

    def take(self, index: HostArray | slice) -> Self:
        return type(self)(self.cells.take(index), self.counts[index], self.squares[index])

    def columns(self, columns: slice) -> Self:
        return self.take(slice(*np.searchsorted(self.cells.column, [columns.start, columns.stop])))

    def sizes(self, n_columns: int) -> HostArray:
        return np.bincount(self.cells.column, minlength=n_columns)

    def survey(self, n_columns: int) -> tuple[HostArray, HostArray]:
        """Each column's number of cells with a value, and whether those are whole."""
        column, values = self.cells.column, self.cells.low
        is_fraction = np.floor(values) < values
        return np.bincount(column, values == values, n_columns), np.bincount(column, is_fraction, n_columns) == 0

    def in_dtype(self, dtype: Any) -> Self:
        return replace(self, counts=self.counts.astype(dtype, copy=False))

    def moved(self, cells: Cells, moves: Moves) -> Self:
        return type(self)(cells, moves.apply(self.counts), moves.apply(self.squares[:, None])[:, 0])

    def with_classes_moved(self, moves: Moves) -> Self:
        """After the target's cells have changed."""
        counts = np.empty((self.cells.size, moves.n_targets), self.counts.dtype)
        for rows in slices(self.cells.size, _TRANSPOSED_COUNTS // max(len(moves.source), 1)):
            counts[rows] = moves.apply(self.counts[rows].T).T
        return replace(self, counts=counts)


def column_ranges(costs: HostArray) -> Iterator[slice]:
    """Consecutive columns whose costs add up to about PART_COUNTS."""
    starts = np.flatnonzero(np.diff((np.cumsum(costs) - costs) // PART_COUNTS, prepend=-1))
    return (slice(start, stop) for start, stop in zip(starts, [*starts[1:], len(costs)], strict=True))


def add_ledgers(settled: Ledger, new: Ledger, status: HostArray, rules: Rules) -> tuple[Ledger, HostArray]:
    """Their sum, and the columns' status after it."""
    n_classes = new.counts.shape[1]
    sizes = settled.sizes(len(status)) + new.sizes(len(status))
    status, rules = status.copy(), rules.against(n_classes, sizes)

    def added(columns: slice) -> Ledger:
        old, more = settled.columns(columns), new.columns(columns)
        if not more.cells.size:
            return old
        both = Ledger.concat([old, more])
        return both.moved(*arrange(both, old.cells.size, status, rules))

    return Ledger.collect(map(added, column_ranges(sizes * (n_classes + CELL_COST)))), status


def _with_pools(cells: Cells, status: HostArray, rules: Rules) -> Cells:
    is_pooled = status[cells.column] == POOLED
    if not is_pooled.any():
        return cells
    changed = Cells(*(each.copy() for each in cells))
    for field, pooled in zip(changed, cells.take(is_pooled).pooled(rules.max_levels), strict=True):
        field[is_pooled] = pooled
    return changed


def arrange(ledger: Ledger, n_settled: int, status: HostArray, rules: Rules) -> tuple[Cells, Moves]:
    """Disjoint, ascending cells for a ledger whose first `n_settled` are settled. Raises `status` in place."""
    cells, places = _with_pools(ledger.cells, status, rules).distinct()
    columns, column = np.unique(cells.column, return_inverse=True)
    has_value = cells.low == cells.low
    n_values = np.bincount(column, has_value)
    is_whole = np.bincount(column, has_value & (np.floor(cells.low) != cells.low)) == 0
    most_cells = 2 * rules.n_slots
    found = rules.status(columns, n_values, is_whole, most_cells)
    was_exact = status[columns] == EXACT
    status[columns[was_exact]] = found[was_exact]
    if (found[was_exact] == POOLED).any():
        return arrange(ledger, n_settled, status, rules)

    overlaps = np.bincount(column[1:], (column[1:] == column[:-1]) & (cells.low[1:] <= cells.high[:-1]), len(columns))
    is_untidy = np.isin(status[columns], (EXACT, POOLED), invert=True) & ((n_values > most_cells) | (overlaps > 0))
    is_recut = (is_untidy[column] & has_value)[places]
    if not is_recut.any():
        return cells, Moves.whole(places, cells.size)

    chosen, others = np.flatnonzero(is_recut), np.flatnonzero(~is_recut)
    new, moves = recut(ledger.cells.take(chosen), ledger.weights[chosen], chosen < n_settled, rules.n_slots)
    cells, places = Cells.concat([new, cells.take(places[others])]).distinct()
    source = np.concatenate([chosen[moves.source], others])
    target = np.concatenate([places[moves.target], places[new.size :]])
    share = np.concatenate([moves.share, np.ones(len(others))])
    order = np.argsort(source, kind="stable")
    return cells, Moves(source[order], target[order], share[order], cells.size)
