"""Everything that has been counted. Each step gives a new stream, so one that fails loses nothing."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from gpumi._arrays import HostArray, Space, call_scope, to_host
from gpumi._columns.coders import code_dtype
from gpumi._engines.array_api import Engine
from gpumi._engines.choose import choose_engine
from gpumi._engines.full_gpu import shares_gpu
from gpumi._inputs.block import Block
from gpumi._inputs.features import Features
from gpumi._inputs.options import CATEGORIES, Placement
from gpumi._inputs.stored import Stored
from gpumi._machine import check_fits
from gpumi._streaming.buffer import Rows, sample_of_both
from gpumi._streaming.cells import Cells, Moves
from gpumi._streaming.counts import Argument, BufferTarget, Counts, add_counts, arrange, column_ranges, count_entries
from gpumi._streaming.grids import Grid, fitting_columns
from gpumi._streaming.limits import CAPPED, CELL_COST, CUT
from gpumi._streaming.planning import count_levels, edge_sample, plan_grids, sharpened
from gpumi._streaming.schema import Schema
from gpumi._streaming.settings import Settings

_MOST_GRIDS = 24  # for one block; drift splits grids, and each costs a call
_MOST_COLUMNS_ON_SUSPICION = 512
_SAMPLED_ENTRIES = 1 << 16


@dataclass(frozen=True)
class Stream:
    """The classes of `x` and `grids` are the cells of `y`, which has one column and one class."""

    name: ClassVar[str] = "Accumulator"  # of the public class that holds it, in messages and files
    settings: Settings
    placement: Placement
    x: Argument
    y: Argument
    n_rows: int = 0  # counting repeats
    weighing: str | None = None  # the keyword of the weights that it has been given, counted yet or not
    has_unlabelled: bool = False  # rows were left out for lack of a target
    grids: Sequence[Grid] = ()
    sample: Rows | None = None  # of all its rows, if the target has always looked like a quantity

    @classmethod
    def empty(cls, settings: Settings, placement: Placement, x: Schema, y: Schema) -> Self:
        x_limits, y_limits = settings.limits(x, y)
        return cls(settings, placement, Argument.empty(x, x_limits, 0), Argument.empty(y, y_limits, 1))

    @property
    def is_weighted(self) -> bool:
        return self.weighing == "sample_weight"

    @property
    def dtype(self) -> str:
        return "float64" if self.is_weighted else "int32" if self.n_rows < 2**31 else "int64"

    def keywords(self, rows: Rows) -> dict[str, Any]:
        """The keywords with which a call in memory scores these rows."""
        keywords = {name: getattr(self.settings, name) for name in ("base", "discrete", "discrete_y", "bins")}
        return keywords | vars(self.placement) | ({self.weighing: rows.weights} if self.weighing else {})

    def with_schemas(self, x: Schema, y: Schema) -> Self:
        if x is self.x.schema and y is self.y.schema:
            return self
        x_limits, y_limits = self.settings.limits(x, y)
        return replace(self, x=replace(self.x, schema=x, finest=x_limits), y=replace(self.y, schema=y, finest=y_limits))

    def admitting(self, features: Features, target: Features, weighing: str | None) -> Self:
        """The stream, ready for a batch. Raises if that does not agree with the earlier ones."""
        schemas = self.x.schema.with_batch(features), self.y.schema.with_batch(target)
        return self.with_schemas(*schemas).weighed_by(weighing)

    def weighed_by(self, weighing: str | None) -> Self:
        weighing = one_weighing(self.weighing, weighing)
        return self if weighing == self.weighing else replace(self, weighing=weighing)._grown(0)

    def with_y(self, y: Argument) -> Self:
        """How many cells a binned target has depends on the order of rows, and no limit should."""
        n_classes = y.limits.n_quantiles if y.status[0] in (CAPPED, CUT) else y.counts.cells.size
        return replace(self, x=replace(self.x, n_classes=n_classes), y=y)

    @shares_gpu
    def bytes_after(self, rows: Rows) -> float:
        """About how large the counts would be. Once there are any, their size stands for that."""
        if self.n_rows:
            n_cells = self.x.counts.cells.size + sum(grid.cells.low.size for grid in self.grids)
            return n_cells * (self.y.counts.cells.size + CELL_COST) * np.dtype(self.dtype).itemsize
        n_classes = self.y.limits.expected_classes(to_host(rows.target.read()))
        limits = self.x.finest.with_classes(n_classes)
        if (stored := rows.blocks[0].stored) is not None:
            n_values = len(np.unique(to_host(rows.blocks[0].specimen[:_SAMPLED_ENTRIES])))
            sizes = np.minimum(stored.lengths, min(n_values, limits.n_quantiles)) + 1
        else:
            with call_scope():
                engine = self._engine(rows.blocks)
                sizes = np.concatenate([count_levels(engine, block, limits) for block in rows.blocks])
            sizes = np.where(sizes > 0, np.minimum(sizes, limits.affording(sizes).max_levels), limits.n_cells)
        return float(sizes.sum()) * (n_classes + CELL_COST) * np.dtype(self.dtype).itemsize

    @shares_gpu
    def with_rows(self, rows: Rows, has_label: Any = None) -> Self:
        """Count the rows. `has_label` is as in `BufferTarget`, for a stream whose target is constant."""
        y = to_host(rows.target.read())[:, 0]
        kept = np.flatnonzero((y == y) if rows.weights is None else (y == y) & (rows.weights > 0))
        stream = replace(self, has_unlabelled=self.has_unlabelled or bool((y != y).any()))
        if not len(kept):
            return stream
        rows = rows.take(kept)
        stream = stream._grown(rows.n_observations)
        target = BufferTarget(None, 1, rows.weights, are_counts=rows.are_counts, dtype=stream.dtype)
        classes, class_of_row = Cells.of_column(y[kept])
        stream, moves = stream._with_classes(Counts.of_rows(classes, class_of_row, target))
        stream = stream._with_sample(self, rows, rows.n_observations)
        codes = moves.target[class_of_row].astype(code_dtype(moves.n_targets))
        has_label = has_label if has_label is None or len(kept) == len(y) else has_label[kept]
        target = replace(target, codes=codes, n_classes=moves.n_targets, has_label=has_label)

        if (stored := rows.blocks[0].stored) is not None:
            return stream._with_entries(stored, target)
        for position, integers in rows.ranked.items():
            stream = stream._with_ranked(rows.column(position), integers, target)
        blocks = [part for block in rows.blocks for part in block.where(~np.isin(block.positions, list(rows.ranked)))]
        with call_scope():  # its end lets go of the engine, and of any copy that it made on a GPU
            has_drifted = bool(self.grids) or _drifts(codes, len(self.x.status))
            return stream._with_dense(blocks, target, has_drifted) if blocks else stream

    def on_host(self, *, but_steady: bool = False) -> Self:
        """Empty the grids, which keep their coders. Steady ones have all the counts of binned columns."""

        def stays(grid: Grid) -> bool:
            return but_steady and not self.x.counts.cells.size and bool((self.x.status[grid.positions] == CUT).all())

        grids = [
            grid if stays(grid) else replace(grid, tables=None, squares=None, label_counts=None) for grid in self.grids
        ]
        return replace(self, x=self._x_with(grid for grid in self.grids if not stays(grid)), grids=grids)

    def merged(self, other: Self) -> Self:
        """The counts of both, under the settings of this one."""
        schemas = self.x.schema.merged(other.x.schema), self.y.schema.merged(other.y.schema)
        stream = self.with_schemas(*schemas).weighed_by(other.weighing)
        stream = replace(stream, has_unlabelled=self.has_unlabelled or other.has_unlabelled)
        if not other.n_rows:
            return stream
        if not self.n_rows and self.settings.max_levels == other.settings.max_levels:
            counted = {name: getattr(other, name) for name in ("x", "y", "n_rows", "grids", "sample")}
            return replace(stream, **counted).with_schemas(*schemas)._grown(0)
        other = other.on_host()
        stream = stream._grown(other.n_rows).on_host()
        stream = replace(stream, x=stream.x.at_least(other.x.status), y=stream.y.at_least(other.y.status))
        stream, moves = stream._with_classes(other.y.counts.in_dtype(stream.dtype))
        theirs = replace(stream.x, counts=other.x.counts).within_bound()
        theirs = theirs.in_dtype(stream.dtype).with_classes_moved(moves)
        larger = stream.x.at_least(theirs.status)
        smaller = theirs
        if self.n_rows and other.n_rows > self.n_rows:  # the guess is made about the fewer rows
            larger, smaller = smaller, larger
        return replace(stream, x=larger.plus(smaller.counts))._with_sample(self, other.sample, other.n_rows)

    def _grown(self, n_rows: int) -> Self:
        stream = replace(self, n_rows=self.n_rows + n_rows)
        return replace(stream, x=self.x.in_dtype(stream.dtype), y=self.y.in_dtype(stream.dtype))

    def _with_sample(self, before: Self, more: Rows | None, n_more: int) -> Self:
        first = before.sample if before.n_rows else more
        limits = self.y.limits
        is_quantity = limits.modes[0] != CATEGORIES and self.y.counts.cells.size > limits.n_bins
        if first is None or more is None or not is_quantity or self.x.limits.edges is not None:
            return replace(self, sample=None)
        return replace(self, sample=sample_of_both(first, before.n_rows, more, n_more))

    def _with_classes(self, new: Counts) -> tuple[Self, Moves]:
        """Make room for more of the target, and say where its cells went."""
        old = self.y.counts
        status = self.y.status.copy()
        n_old = self.y.counts.cells.size
        both = Counts.concat([old, new])
        cells, moves = arrange(both, n_old, status, self.y.limits.for_target(both.cells.low))
        y = replace(self.y, counts=both.moved(cells, moves), status=status)
        old_moves, new_moves = moves.split_at(n_old)
        if old_moves.changes_nothing:
            return self.with_y(y), new_moves
        stream = self.on_host().with_y(y)
        x = stream.x.within_bound()
        stream._check_fits(x.counts.cells.size)
        return replace(stream, x=x.with_classes_moved(old_moves)), new_moves

    def _with_dense(self, blocks: Sequence[Block], target: BufferTarget, has_drifted: bool) -> Self:
        engine = self._engine(blocks)
        mean_weight = 1.0 if target.weights is None else float(np.sum(target.weights**2) / np.sum(target.weights))
        host_weights = target.weights
        weights = None if target.weights is None else engine.space.put(target.weights)
        target = replace(target, codes=engine.space.put(target.codes), weights=weights)

        tried = [(block, grid) for block in blocks for grid in self._grids_for(block)]
        counted = [grid.counted(engine, block, target) for block, grid in tried]
        retired = [grid for grid in self.grids if not any(grid is each for _, each in tried)]
        grids: list[Grid] = []
        is_counted = np.zeros(len(self.x.status), bool)
        for (_, old), new, fits in zip(tried, counted, fitting_columns(counted, mean_weight), strict=True):
            is_counted[old.positions[fits]] = True
            grids += map(Grid.plus, new.where(fits), old.where(fits))
            retired += old.where(~fits)

        x = self._x_with(retired)
        if is_counted.all():
            return replace(self, x=x, grids=grids)
        sample = edge_sample(blocks[0].shape[0], host_weights)
        status = x.status.copy()
        limits = x.bounded_limits()
        limits = limits.after_drift(target.n_classes) if has_drifted else limits
        for block in [part for each in blocks for part in each.where(~is_counted[each.positions])]:
            planned = plan_grids(engine, block, sample, status, limits)
            self._check_fits(sum(grid.cells.low.size for grid in planned))
            for grid in planned:
                grids += sharpened(engine, block, sample, target, grid, limits)
        return replace(self, x=replace(x, status=status), grids=grids)

    def _with_entries(self, stored: Stored, target: BufferTarget) -> Self:
        """Count all columns from their entries that are not 0, on the host."""
        status = self.x.status
        limits = self.x.bounded_limits()
        self._check_fits(int(np.minimum(stored.lengths + 1, limits.n_quantiles).sum()))
        parts = []
        for columns in column_ranges((stored.lengths + 1) * (target.n_classes + limits.n_labels + CELL_COST)):
            new = count_entries(np.arange(columns.start, columns.stop), stored.take(columns), 0.0, target, limits)
            part, status = add_counts(self.x.counts.columns(columns), new, status, limits)
            parts.append(part)
        return replace(self, x=replace(self.x, counts=Counts.of_parts(parts), status=status).within_bound())

    def _with_ranked(self, column: Block, integers: HostArray, target: BufferTarget) -> Self:
        ranks = column.read()[:, 0]
        rows = np.flatnonzero(ranks == ranks)
        stored = Stored.of_entries(0 * rows, rows, integers[ranks[rows].astype(np.int64)], column.shape)
        new = count_entries(column.positions, stored, np.nan, target, self.x.limits)
        return replace(self, x=self.x.plus(new))

    def _x_with(self, grids: Iterable[Grid]) -> Argument:
        parts = [grid.to_counts().in_dtype(self.dtype) for grid in grids if grid.tables is not None]
        if not parts:
            return self.x
        new = Counts.of_parts(parts)
        # Planning has seen to it that a grid's cells are in order.
        return self.x.plus(new) if self.x.counts.cells.size else replace(self.x, counts=new).within_bound()

    def _grids_for(self, block: Block) -> list[Grid]:
        is_held = np.zeros(len(self.x.status), bool)
        is_held[block.positions] = True
        grids = [grid for grid in self.grids if grid.dtype == block.dtype and is_held[grid.positions].all()]
        return grids if len(grids) <= _MOST_GRIDS else []

    def _engine(self, blocks: Sequence[Block]) -> Engine:
        return choose_engine(Features("X", blocks, home=Space.of(blocks[0].values)), self.placement)

    def _check_fits(self, n_cells: int) -> None:
        n_classes = self.y.counts.cells.size + self.x.n_labels
        check_fits(
            3 * n_cells * n_classes * np.dtype(self.dtype).itemsize,
            f"the counts of {len(self.x.status)} columns against {n_classes} levels of y",
            "accumulate fewer columns at a time, or lower max_levels",
        )


def one_weighing(first: str | None, second: str | None) -> str | None:
    if first and second and first != second:
        raise ValueError(
            "the rows of one accumulator may have sample_weight or frequency_weight, not both; "
            "repeat the rows to weigh their repeats"
        )
    return first or second


def _drifts(codes: HostArray, n_columns: int) -> bool:
    """Whether the target of one buffer already shows that the stream is not shuffled."""
    if codes.min() == codes.max():  # sorted, or shuffled with a very rare class, which a wide table cannot pay for
        return n_columns <= _MOST_COLUMNS_ON_SUSPICION
    half = len(codes) // 2
    n_classes = int(codes.max()) + 1
    early, late = (np.bincount(part, minlength=n_classes) for part in (codes[:half], codes[half : 2 * half]))
    # Kolmogorov and Smirnov's distance, which a shuffled stream takes this far less than once in a million times.
    is_far = np.abs(np.cumsum(early - late)).max() > 4 * np.sqrt(half)
    return bool(is_far or (np.abs(early - late) > 6 * np.sqrt(early + late)).any())  # which misses a rare class
