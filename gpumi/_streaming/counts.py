"""Counts on the host, in cells that can be re-cut. Each column has only as many cells as it needs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from gpumi._arrays import HOST, HostArray, slices
from gpumi._lazy import lazy
from gpumi._statistics.target import Target
from gpumi._streaming.cells import Cells, Moves, add_rows, adder
from gpumi._streaming.limits import CELL_COST, EXACT, POOLED, CellLimits, is_capped
from gpumi._streaming.recut import recut
from gpumi._streaming.schema import Schema

_PART_COUNTS = 1 << 22  # worked on at once
_TRANSPOSED_COUNTS = 1 << 18  # few enough for the cache


@dataclass(frozen=True, eq=False)
class TargetWithLabels(Target):
    """A target with labels of 0 and 1, to be counted beside its classes."""

    has_label: Any = None  # a SciPy CSC array of booleans, (rows, labels)


def labels_of(target: Target) -> Any:
    return target.has_label if isinstance(target, TargetWithLabels) else None


@dataclass(frozen=True)
class Counts:
    """Cells are in order of column. No array is ever changed, so counts share them freely."""

    cells: Cells
    table: HostArray  # (cells, classes): integers, or float64 total weights
    squares: HostArray  # each cell's total squared weight; a repeat weighs 1
    label_counts: HostArray | None = None  # (cells, labels): as much of a table of one class as has each label

    @classmethod
    def of_rows(cls, cells: Cells, target: Target, dtype: Any) -> Self:
        """From one cell of a single value for each row of `target`."""
        return cls._of_places(*cells.distinct(), target, dtype)

    @classmethod
    def of_column(cls, values: HostArray, target: Target, dtype: Any) -> tuple[Self, HostArray]:
        """From one value for each row. Also gives the cell of each row."""
        distinct, places = np.unique(values, return_inverse=True)
        cells = Cells.of_values(np.zeros(len(distinct), np.int64), distinct)
        return cls._of_places(cells, places, target, dtype), places

    @classmethod
    def _of_places(cls, cells: Cells, places: HostArray, target: Target, dtype: Any) -> Self:
        keys = places if target.codes is None else places * target.n_classes + target.codes
        counts = np.bincount(keys, target.weights, cells.size * target.n_classes).astype(dtype)
        squares = np.bincount(places, (target.squared() or target).weights, cells.size)
        label_counts = None
        if (has_label := labels_of(target)) is not None:
            weights = np.ones(len(places), dtype) if target.weights is None else target.weights.astype(dtype)
            label_counts = (adder(places, cells.size, weights) @ has_label).toarray()
        return cls(cells, counts.reshape(cells.size, target.n_classes), squares.astype(np.float64), label_counts)

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        table, squares = (np.concatenate([getattr(part, name) for part in parts]) for name in ("table", "squares"))
        return cls(
            Cells.concat([part.cells for part in parts]), table, squares, _joined([each.label_counts for each in parts])
        )

    @classmethod
    def collect(cls, parts: Iterable[Self]) -> Self:
        """As `concat`, of parts that are made one at a time, so that their counts are not all held twice."""
        cells, squares, label_counts = [], [], []
        counts: HostArray = np.zeros(0)
        for part in parts:
            start = len(counts)
            counts = counts if start else np.zeros(0, part.table.dtype)
            counts.resize((start + part.cells.size, part.table.shape[1]), refcheck=False)
            counts[start:] = part.table
            cells.append(part.cells)
            squares.append(part.squares)
            label_counts.append(part.label_counts)
        return cls(Cells.concat(cells), counts, np.concatenate(squares), _joined(label_counts))

    @classmethod
    def of_parts(cls, parts: Sequence[Self]) -> Self:
        """From parts that share no column."""
        whole = cls.concat(parts)
        column = whole.cells.column
        return whole.take(np.argsort(column, kind="stable")) if (column[1:] < column[:-1]).any() else whole

    @property
    def weights(self) -> HostArray:
        return np.asarray(np.einsum("ij->i", self.table, dtype=np.float64))

    def take(self, index: HostArray | slice) -> Self:
        label_counts = None if self.label_counts is None else self.label_counts[index]
        return type(self)(self.cells.take(index), self.table[index], self.squares[index], label_counts)

    def columns(self, columns: slice) -> Self:
        return self.take(slice(*np.searchsorted(self.cells.column, [columns.start, columns.stop])))

    def sizes(self, n_columns: int) -> HostArray:
        return np.bincount(self.cells.column, minlength=n_columns)

    def in_dtype(self, dtype: Any) -> Self:
        label_counts = None if self.label_counts is None else self.label_counts.astype(dtype, copy=False)
        return replace(self, table=self.table.astype(dtype, copy=False), label_counts=label_counts)

    def moved(self, cells: Cells, moves: Moves) -> Self:
        label_counts = None if self.label_counts is None else moves.apply_within(self.label_counts, self.table)
        return type(self)(cells, moves.apply(self.table), moves.apply(self.squares[:, None])[:, 0], label_counts)


def _joined(label_counts: Sequence[HostArray | None]) -> HostArray | None:
    """Beside counts that have labels, only empty ones have none."""
    found = [each for each in label_counts if each is not None]
    return np.concatenate(found) if found else None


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
        counts = Counts(cells, np.zeros((0, n_classes), np.int32), np.zeros(0))
        return cls(schema, limits, counts, np.full(len(schema.kinds), EXACT, np.int8))

    @lazy
    def limits(self) -> CellLimits:
        return self.finest.with_classes(self.n_classes).with_labels(self.n_labels)

    @lazy
    def is_discrete(self) -> HostArray:
        """The columns that can be read as categories."""
        cells, n_columns = self.counts.cells, len(self.status)
        is_whole = np.bincount(cells.column, np.floor(cells.low) < cells.low, n_columns) == 0
        return np.isin(self.status, (EXACT, POOLED)) & self.limits.may_be_categories(np.arange(n_columns), is_whole)

    @lazy
    def n_levels(self) -> HostArray:
        """Of those columns, beside the missing one; 0 for the others."""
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
        """After the target's cells have changed."""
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
    """Their sum, and the columns' status after it."""
    n_classes = new.table.shape[1] + limits.n_labels
    sizes = settled.sizes(len(status)) + new.sizes(len(status))
    status, limits = status.copy(), limits.against(n_classes, sizes)

    def added(columns: slice) -> Counts:
        old, more = settled.columns(columns), new.columns(columns)
        if not more.cells.size:
            return old
        both = Counts.concat([old, more])
        return both.moved(*arrange(both, old.cells.size, status, limits))

    return Counts.collect(map(added, column_ranges(sizes * (n_classes + CELL_COST)))), status


def arrange(counts: Counts, n_settled: int, status: HostArray, limits: CellLimits) -> tuple[Cells, Moves]:
    """Disjoint, ascending cells for counts whose first `n_settled` are settled. Raises `status` in place."""
    cells, is_pooled = counts.cells, status[counts.cells.column] == POOLED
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
    positions: HostArray, entries: Sequence[HostArray], elsewhere: float, target: Target, dtype: str, limits: CellLimits
) -> Counts:
    """Of columns given by the place, row and value of some entries, with one value in all other rows."""
    assert target.codes is not None
    (places, rows, values), n_rows = entries, len(target.codes)
    weights = None if target.weights is None else target.weights[rows]
    has_label = labels_of(target)
    has_label = None if has_label is None else has_label.tocsr()[rows]
    at_entries = TargetWithLabels(
        target.codes[rows], target.n_classes, weights, are_counts=target.are_counts, has_label=has_label
    )
    listed = Counts.of_rows(_value_cells(positions[places], values, limits), at_entries, dtype)
    everything, _ = Counts.of_column(np.zeros(n_rows), target, dtype)

    unlisted = np.flatnonzero(np.bincount(places, minlength=len(positions)) < n_rows)
    column = np.searchsorted(positions, listed.cells.column)

    def left(whole: Any, part: HostArray) -> HostArray:
        return np.asarray(np.maximum(whole - add_rows(part, column, len(positions))[unlisted], 0))

    rest = Counts(
        _value_cells(positions[unlisted], np.full(len(unlisted), elsewhere), limits),
        left(everything.table, listed.table),
        left(everything.squares, listed.squares[:, None])[:, 0],
        None if listed.label_counts is None else left(everything.label_counts, listed.label_counts),
    )
    return Counts.of_parts([listed, rest])


def _value_cells(columns: HostArray, values: HostArray, limits: CellLimits) -> Cells:
    """A cell for each value, or for the number of its bin in the columns that have the user's edges."""
    cells = Cells.of_values(columns, values)
    if limits.edges is None:
        return cells
    edges, opens, residues, values = limits.edges.values, limits.edges.opens, limits.edges.residues, cells.low

    def passed(place: HostArray) -> HostArray:
        edge = edges[cells.column, place]
        ahead = cells.residue - (0 if residues is None else residues[cells.column, place])
        return np.asarray((values > edge) | ((values == edge) & (ahead + opens[cells.column, place] > 0)))

    is_binned = limits.has_edges[cells.column] & (values == values)
    numbers = np.where(is_binned, HOST.bisect(passed, edges.shape[1], values.shape), values)
    return Cells(cells.column, numbers, numbers, cells.residue * ~is_binned)
