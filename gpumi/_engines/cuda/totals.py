"""What counting adds to on the device, and the `Sums` that follow from it. sums.cu describes the arrays."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import cupy as cp
import numpy as np

from gpumi._arrays import Array
from gpumi._columns.coders import Coder
from gpumi._engines.cuda import tiling
from gpumi._engines.cuda.groups import RowGroups
from gpumi._engines.cuda.kernel import Kernel, hardware
from gpumi._engines.cuda.matrix import Shape, bytes_of, zeroed
from gpumi._statistics.sums import Sums, Wanted
from gpumi._statistics.target import Target

SUM_TABLES = Kernel("sums.cu", "sum_tables", (("u64", "double"),))


class Totals(NamedTuple):
    """`count` needs only the first two fields."""

    n_levels: int
    tables: Array
    stratum_of: Array | None = None  # each class
    zeros: Array | None = None  # that stay so, for `DeviceCoding`
    owners: Array | None = None
    reduced: Array | None = None
    all_tables: Array | None = None
    margins: Array = None
    squares: Array | None = None
    class_counts: Array | None = None
    levels: Array | None = None
    level_squares: Array | None = None
    lone_counts: Array | None = None
    lone_squares: Array | None = None
    n_cells: Array | None = None
    sums: Array = None

    def finish(self, coder: Coder, target: Target, groups: RowGroups | None) -> Sums:
        """Turn the totals into sums, in one launch. `groups` are those that classes were reduced by, if any were."""
        n_levels, n_strata, n_columns = self.margins.shape
        n_tables = self.tables.shape[1]
        levels = self.margins[:, 0, :] if self.levels is None else self.levels
        squares = self.squares[:, 0, :] if self.squares is not None and self.levels is None else self.level_squares
        plan = tiling.teams(n_columns, n_levels * max(n_tables, n_strata), hardware())
        SUM_TABLES.launch(
            plan.grid, plan.threads, n_columns, plan.tile,
            *((None, None) if groups is None else (groups.summary, groups.table_labels)),
            self.stratum_of, n_strata, n_levels, n_tables,
            self.tables, self.margins, self.squares, self.class_counts, self.owners,
            self.reduced, levels, squares, self.lone_counts, self.lone_squares, self.n_cells, self.sums,
            variant=["u64" if target.weights is None else "double"], shared_bytes=plan.shared_bytes,
        )  # fmt: skip

        def by_column(array: Array | None) -> Array:
            return None if array is None else array.reshape(-1, n_columns).T

        sums = Sums(
            target,
            self.sums[0],
            self.sums[1],
            by_column(levels),
            levels[-1] if coder.has_missing and self.class_counts is None else None,
            squares=by_column(squares),
            class_counts=by_column(self.class_counts),
            n_cells=self.n_cells,
            lone_counts=by_column(self.lone_counts),
            lone_squares=by_column(self.lone_squares),
        )
        if target.stratum_of is None:
            return sums
        inner = replace(
            sums, level_sum=self.sums[2], level_counts=by_column(self.margins), squares=by_column(self.squares)
        )
        return replace(sums, by_stratum=inner)


class TotalsLayout(NamedTuple):
    """The shapes of one column's `Totals`."""

    n_levels: int
    scratch: list[Shape]
    kept: list[Shape]

    @classmethod
    def of(cls, coder: Coder, target: Target, wanted: Wanted, n_tables: int | None) -> TotalsLayout:
        """The shapes for this count. With `n_tables`, only so many classes get a full table; any kept are compact."""
        drops = wanted.drops_missing and coder.has_missing
        has_strata = target.stratum_of is not None
        n_levels = coder.n_codes - drops
        n_strata = 1 if target.stratum_of is None else int(target.stratum_of[-1]) + 1
        total = np.int64 if target.weights is None else np.float64
        is_squared = target.has_importances

        def shape(is_wanted: bool, *sizes: int, dtype: type = total) -> Shape:
            return (sizes, dtype) if is_wanted else None

        scratch = [
            shape(True, coder.n_codes, n_tables or target.n_classes),
            shape(True),
            shape(bool(n_tables) and wanted.pools_lone, n_levels),
            shape(bool(n_tables), 3, dtype=np.int64),
            shape(bool(n_tables) and wanted.keeps_tables, coder.n_codes, target.n_classes, dtype=np.uint32),
        ]
        kept = [
            shape(True, n_levels, n_strata),
            shape(is_squared, n_levels, n_strata),
            shape(drops, target.n_classes),
            shape(has_strata, n_levels),
            shape(has_strata and is_squared, n_levels),
            shape(wanted.pools_lone, target.n_classes),
            shape(wanted.pools_lone and is_squared, n_strata),
            shape(wanted.counts_cells, dtype=np.int64),
            shape(True, 3, dtype=np.float64),
        ]
        return cls(n_levels, scratch, kept)

    @property
    def cells(self) -> int:
        return sum(map(bytes_of, self.scratch + self.kept)) // 8

    def allocate(self, n_columns: int, target: Target, *, at_once: bool) -> Totals:
        """Zeroed totals for so many columns. Unless they are made `at_once`, the sums do not keep the tables alive."""
        scratch, kept = ([each and ((*each[0], n_columns), each[1]) for each in part] for part in self[1:])
        arrays = zeroed(*scratch, *kept) if at_once else zeroed(*scratch) + zeroed(*kept)
        stratum_of = None if target.stratum_of is None else cp.asarray(target.stratum_of.astype(np.int32))
        return Totals(self.n_levels, arrays[0], stratum_of, *arrays[1:])
