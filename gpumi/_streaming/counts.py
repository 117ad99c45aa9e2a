"""Counts on the host, in cells that can be re-cut. Each column has only as many cells as it needs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from gpumi._arrays import HOST, HostArray, slices
from gpumi._inputs.stored import Stored
from gpumi._lazy import lazy
from gpumi._statistics.target import Target
from gpumi._streaming.cells import Cells, Moves
from gpumi._streaming.limits import CELL_COST, EXACT, POOLED, CellLimits, is_capped
from gpumi._streaming.recut import recut
from gpumi._streaming.schema import Schema

_PART_COUNTS = 1 << 22  # worked on at once
_TRANSPOSED_COUNTS = 1 << 18  # few enough for the cache


@dataclass(frozen=True, eq=False)
class BufferTarget(Target):
    """What one buffer is counted against."""

    dtype: str = "float64"  # of the counts
    has_label: Any = None  # any labels of 0 and 1 that are counted too, as a SciPy array of (rows, labels)

    def at(self, rows: HostArray) -> Self:
        """The target of the listed rows, which may repeat."""
        codes, weights, has_label = (
            None if each is None else each[rows] for each in (self.codes, self.weights, self.has_label)
        )
        return replace(self, codes=codes, weights=weights, has_label=has_label)


@dataclass(frozen=True)
class Counts:
    """Cells are in order of column. No array is ever changed, so counts share them freely."""

    cells: Cells
    table: HostArray  # (cells, classes): integers, or float64 total weights
    squares: HostArray  # each cell's total squared weight; a repeat weighs 1
    label_counts: HostArray  # (cells, labels): as much of a table of one class as has each label. Most have no label

    @classmethod
    def without_labels(cls, cells: Cells, table: HostArray, squares: HostArray) -> Self:
        return cls(cells, table, squares, table[:, :0])

    @classmethod
    def of_rows(cls, cells: Cells, places: HostArray, target: BufferTarget) -> Self:
        """Count the rows of `target`, each of which is at one of the `places` among `cells`."""
        keys = places if target.codes is None else places * target.n_classes + target.codes
        table = np.bincount(keys, target.weights, cells.size * target.n_classes).astype(target.dtype)
        squares = np.bincount(places, (target.squared() or target).weights, cells.size).astype(np.float64)
        counts = cls.without_labels(cells, table.reshape(cells.size, target.n_classes), squares)
        if target.has_label is None:
            return counts
        weighted = target.has_label if target.weights is None else target.has_label.multiply(target.weights[:, None])
        return replace(counts, label_counts=HOST.add_rows(weighted.astype(table.dtype), places, cells.size).toarray())

    @classmethod
    def concat(cls, parts: Iterable[Self]) -> Self:
        """Join parts, which may be made one at a time so that their tables are not all held twice."""
        cells = []
        squares = []
        label_counts = []
        table: HostArray = np.zeros(0)
        for part in parts:
            start = len(table)
            table = table if start else np.zeros(0, part.table.dtype)
            table.resize((start + part.cells.size, part.table.shape[1]), refcheck=False)
            table[start:] = part.table
            cells.append(part.cells)
            squares.append(part.squares)
            label_counts.append(part.label_counts)
        label_counts = [each for each in label_counts if len(each)] or label_counts[:1]  # empty counts know no labels
        return cls(Cells.concat(cells), table, np.concatenate(squares), np.concatenate(label_counts))

    @classmethod
    def of_parts(cls, parts: Sequence[Self]) -> Self:
        """Join parts that share no column."""
        whole = parts[0] if len(parts) == 1 else cls.concat(parts)
        column = whole.cells.column
        return whole.take(np.argsort(column, kind="stable")) if (column[1:] < column[:-1]).any() else whole

    @property
    def weights(self) -> HostArray:
        return np.asarray(np.einsum("ij->i", self.table, dtype=np.float64))

    def take(self, index: HostArray | slice) -> Self:
        return type(self)(self.cells.take(index), self.table[index], self.squares[index], self.label_counts[index])

    def columns(self, columns: slice) -> Self:
        return self.take(slice(*np.searchsorted(self.cells.column, [columns.start, columns.stop])))

    def sizes(self, n_columns: int) -> HostArray:
        return np.bincount(self.cells.column, minlength=n_columns)

    def in_dtype(self, dtype: Any) -> Self:
        table, label_counts = (each.astype(dtype, copy=False) for each in (self.table, self.label_counts))
        return replace(self, table=table, label_counts=label_counts)

    def moved(self, cells: Cells, moves: Moves) -> Self:
        squares = moves.apply(self.squares[:, None])[:, 0]
        return type(self)(cells, moves.apply(self.table), squares, moves.apply_within(self.label_counts, self.table))


@dataclass(frozen=True)
class Argument:
    """What the host knows of X, or of y."""

    schema: Schema
    finest: CellLimits
    counts: Counts
    status: HostArray  # of each column
    n_classes: int = 1  # that its limits reckon with
    n_labels: int = 0  # likewise: the labels of all streams that share its memory

    @classmethod
    def empty(cls, schema: Schema, limits: CellLimits, n_classes: int) -> Self:
        cells = Cells.of_values(np.zeros(0, np.int64), np.zeros(0))
        counts = Counts.without_labels(cells, np.zeros((0, n_classes), np.int32), np.zeros(0))
        return cls(schema, limits, counts, np.full(len(schema.kinds), EXACT, np.int8))

    @lazy
    def limits(self) -> CellLimits:
        return self.finest.with_classes(self.n_classes).with_labels(self.n_labels)

    @lazy
    def is_discrete(self) -> HostArray:
        """The columns that can be read as categories."""
        cells = self.counts.cells
        n_columns = len(self.status)
        is_whole = np.bincount(cells.column, np.floor(cells.low) < cells.low, n_columns) == 0
        return np.isin(self.status, (EXACT, POOLED)) & self.limits.may_be_categories(np.arange(n_columns), is_whole)

    @lazy
    def n_levels(self) -> HostArray:
        """How many levels each such column has, beside the missing one; 0 for the others."""
        cells = self.counts.cells
        return np.asarray(np.bincount(cells.column, cells.low == cells.low, len(self.status)) * self.is_discrete)

    def bounded_limits(self) -> CellLimits:
        """A capped column counts in full, so that the bound is the same whenever it was reached."""
        return self.limits.affording(np.where(is_capped(self.status), np.inf, self.n_levels))

    def within_bound(self) -> Self:
        limits = self.bounded_limits()
        if self.n_levels.max() <= limits.max_levels:
            return self
        counts, status = add_counts(self.counts.take(slice(0)), self.counts, self.status, limits)
        return replace(self, counts=counts, status=status)

    def plus(self, new: Counts) -> Self:
        counts, status = add_counts(self.counts, new, self.status, self.limits)
        return replace(self, counts=counts, status=status).within_bound()

    def at_least(self, status: HostArray) -> Self:
        return replace(self, status=np.maximum(self.status, status))

    def in_dtype(self, dtype: Any) -> Self:
        return self if self.counts.table.dtype == dtype else replace(self, counts=self.counts.in_dtype(dtype))

    def with_classes_moved(self, moves: Moves) -> Self:
        """The same counts, after the target's cells have changed."""
        old = self.counts.table
        table = np.empty((len(old), moves.n_targets), old.dtype)
        for rows in slices(len(old), _TRANSPOSED_COUNTS // max(len(moves.source), 1)):
            table[rows] = moves.apply(old[rows].T).T
        return replace(self, counts=replace(self.counts, table=table))


def column_ranges(costs: HostArray) -> Iterator[slice]:
    """Consecutive columns whose costs add up to about _PART_COUNTS."""
    starts = np.flatnonzero(np.diff((np.cumsum(costs) - costs) // _PART_COUNTS, prepend=-1))
    return (slice(start, stop) for start, stop in zip(starts, [*starts[1:], len(costs)], strict=True))


def add_counts(settled: Counts, new: Counts, status: HostArray, limits: CellLimits) -> tuple[Counts, HostArray]:
    """The sum of both counts, and the columns' status after it."""
    n_classes = new.table.shape[1] + limits.n_labels
    sizes = settled.sizes(len(status)) + new.sizes(len(status))
    status = status.copy()
    limits = limits.against(n_classes, sizes)

    def added(columns: slice) -> Counts:
        old = settled.columns(columns)
        more = new.columns(columns)
        if not more.cells.size:
            return old
        both = Counts.concat([old, more])
        return both.moved(*arrange(both, old.cells.size, status, limits))

    return Counts.concat(map(added, column_ranges(sizes * (n_classes + CELL_COST)))), status


def arrange(counts: Counts, n_settled: int, status: HostArray, limits: CellLimits) -> tuple[Cells, Moves]:
    """Disjoint, ascending cells for counts whose first `n_settled` are settled. Raises `status` in place."""
    cells = counts.cells
    is_pooled = status[counts.cells.column] == POOLED
    if is_pooled.any():
        pools = cells.pooled(limits.max_levels)
        cells = Cells(*(np.where(is_pooled, *pair) for pair in zip(pools, cells, strict=True)))
    cells, places = cells.distinct()
    columns, column = np.unique(cells.column, return_inverse=True)
    has_value = cells.low == cells.low
    n_values = np.bincount(column, has_value)
    is_whole = np.bincount(column, has_value & (np.floor(cells.low) != cells.low)) == 0
    most_cells = 2 * limits.n_quantiles
    found = limits.status(columns, n_values, is_whole, most_cells)
    was_exact = status[columns] == EXACT
    status[columns[was_exact]] = found[was_exact]
    if (found[was_exact] == POOLED).any():
        return arrange(counts, n_settled, status, limits)

    overlaps = np.bincount(column[1:], (column[1:] == column[:-1]) & (cells.low[1:] <= cells.high[:-1]), len(columns))
    is_untidy = np.isin(status[columns], (EXACT, POOLED), invert=True) & ((n_values > most_cells) | (overlaps > 0))
    is_recut = (is_untidy[column] & has_value)[places]
    if not is_recut.any():
        return cells, Moves.whole(places, cells.size)

    chosen, others = np.flatnonzero(is_recut), np.flatnonzero(~is_recut)
    new, moves = recut(counts.cells.take(chosen), counts.weights[chosen], chosen < n_settled, limits.n_quantiles)
    cells, places = Cells.concat([new, cells.take(places[others])]).distinct()
    source = np.concatenate([chosen[moves.source], others])
    target = np.concatenate([places[moves.target], places[new.size :]])
    share = np.concatenate([moves.share, np.ones(len(others))])
    order = np.argsort(source, kind="stable")
    return cells, Moves(source[order], target[order], share[order], cells.size)


def count_entries(
    positions: HostArray, stored: Stored, fill: float, target: BufferTarget, limits: CellLimits
) -> Counts:
    """Count columns that list some of their values, and hold `fill` in all other rows."""
    places, rows, values = stored.entries()
    listed = Counts.of_rows(*_value_cells(positions, places, values, limits).distinct(), target.at(rows))
    everything = Counts.of_rows(*Cells.of_column(np.zeros(stored.n_rows)), target)

    unlisted = np.flatnonzero(stored.lengths < stored.n_rows)
    column = np.searchsorted(positions, listed.cells.column)

    def left(whole: HostArray, part: HostArray) -> HostArray:
        return np.asarray(np.maximum(whole - HOST.add_rows(part, column, len(positions))[unlisted], 0))

    rest = Counts(
        _value_cells(positions, unlisted, np.full(len(unlisted), fill), limits),
        left(everything.table, listed.table),
        left(everything.squares, listed.squares[:, None])[:, 0],
        left(everything.label_counts, listed.label_counts),
    )
    return Counts.of_parts([listed, rest])


def _value_cells(positions: HostArray, places: HostArray, values: HostArray, limits: CellLimits) -> Cells:
    """A cell for each value, or for the number of its bin in the columns that have the user's edges."""
    cells = Cells.of_values(positions[places], values)
    if limits.edges is None:
        return cells
    is_binned = limits.has_edges[cells.column] & (values == values)
    numbers = np.where(is_binned, limits.edges.coder(positions, values.dtype).searched(values, places), cells.low)
    return Cells(cells.column, numbers, numbers, cells.residue * ~is_binned)
