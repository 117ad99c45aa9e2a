"""What every way of counting a block needs to know."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from gpumi._arrays import Array, slices
from gpumi._columns.coders import Coder
from gpumi._counting.job import Reading
from gpumi._counting.tally import Tally, squared_weights, sum_n_log_n
from gpumi._counting.variable import Variable
from gpumi._engines.array_api import Engine
from gpumi._inputs.block import Block
from gpumi._statistics.entropy import n_log_n


@dataclass(frozen=True)
class Counter:
    engine: Engine
    reading: Reading
    against: Variable
    drops_missing: bool = False
    keeps_cells: bool = False

    def tally_coded(self, block: Block, coder: Coder, *, is_binned: bool) -> Iterator[Tally]:
        """Count with a coder, as many columns at a time as the engine has room for."""
        engine, target = self.engine, self.against.target
        needs_tables = self.keeps_cells or (self.drops_missing and coder.has_missing)
        for columns in slices(block.shape[1], engine.table_cells // coder.n_codes):
            part, part_coder = block.take_columns(columns), coder.take(columns)
            if not needs_tables and (reduced := engine.count_reduced(part, part_coder, target, n_log_n)):
                yield self._tally(part, *reduced, has_missing=coder.has_missing, is_binned=is_binned)
            else:
                yield from self._tally_by_tables(part, part_coder, is_binned=is_binned)

    def tally_tables(
        self, block: Block, tables: Array, squares: Array | None, *, has_missing: bool, is_binned: bool
    ) -> Tally:
        """From (columns, levels, classes) tables. With `has_missing`, their last level is the missing one."""
        xp, n_rows = self.engine.space.xp, block.shape[0]
        class_counts = None
        if has_missing and self.drops_missing:
            tables, squares = tables[:, :-1, :], None if squares is None else squares[:, :-1]
            class_counts, has_missing = xp.sum(tables, axis=1), False
        reduced = self.engine.reduce(tables, n_log_n, n_rows)
        return self._tally(
            block,
            *reduced,
            has_missing=has_missing,
            is_binned=is_binned,
            squares=squares,
            class_counts=class_counts,
            cells=xp.reshape(tables, (block.shape[1], -1)) if self.keeps_cells else None,
        )

    def _tally_by_tables(self, block: Block, coder: Coder, *, is_binned: bool) -> Iterator[Tally]:
        engine, target = self.engine, self.against.target
        squared = squared_weights(target)
        for columns in slices(block.shape[1], engine.table_cells // (coder.n_codes * target.n_classes)):
            part, part_coder = block.take_columns(columns), coder.take(columns)
            squares = None if squared is None else engine.count(part, part_coder, squared)[:, :, 0]
            tables = engine.count(part, part_coder, target)
            yield self.tally_tables(part, tables, squares, has_missing=coder.has_missing, is_binned=is_binned)

    def _tally(
        self, block: Block, cell_sum: Array, levels: Array, *, has_missing: bool, is_binned: bool, **details: Array
    ) -> Tally:
        level_sum = sum_n_log_n(self.engine, levels, block.shape[0])
        missing = levels[:, -1] if has_missing else None
        return Tally(block, is_binned, self.against, cell_sum, level_sum, levels, missing, **details)
