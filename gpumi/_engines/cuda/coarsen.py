"""The merged tables, and those against a binned target, from one count. Nothing here waits."""

from __future__ import annotations

from dataclasses import replace

import cupy as cp
import numpy as np

from gpumi._arrays import Array, HostArray
from gpumi._columns.coders import Coder
from gpumi._columns.targets import MERGED_LEVELS
from gpumi._engines.array_api import Wanted
from gpumi._engines.cuda import tiling
from gpumi._engines.cuda.kernel import Kernel, hardware
from gpumi._engines.cuda.matrix import element_strides
from gpumi._statistics.sums import Sums
from gpumi._statistics.target import Target

_MOST_LAUNCHES = 8

COARSEN_TABLES = Kernel("coarsen.cu", "coarsen_tables", (("u32", "u64"),))


def can_coarsen(coder: Coder, target: Target, wanted: Wanted, most_cells: int) -> bool:
    """Whether coarser tables are wanted, and whole tables of up to `most_cells` can give them."""
    is_wanted = wanted.binned is not None or _is_merged(target, wanted)
    is_plain = target.weights is None and not (wanted.drops_missing and coder.has_missing)
    return is_wanted and is_plain and coder.n_codes * target.n_classes <= most_cells


def with_coarser(sums: Sums, tables: Array, coder: Coder, wanted: Wanted) -> Sums:
    """The `sums` of these `tables`, with their `merged` and `binned`."""
    n_columns, fine = len(sums), np.cumsum(sums.target.host_counts)
    n_bins = coder.n_codes - coder.has_missing if wanted.merges_bins else 0
    spare = iter(cp.empty((_MOST_LAUNCHES, n_columns)))

    def coarsen(counts: Array, bounds: HostArray, n_bins: int, *, keeps: bool = False) -> tuple[Array, Array]:
        """Each coarse table's sum of n log n, and its cells if it `keeps` them."""
        n_cells = (MERGED_LEVELS + 1 if n_bins else counts.shape[1]) * (len(bounds) - 1)
        cell_sum, cells = next(spare), cp.empty((n_cells, n_columns), np.int64) if keeps else None
        plan = tiling.teams(n_columns, n_cells, hardware())
        COARSEN_TABLES.launch(
            plan.grid,
            plan.threads,
            *(counts, *counts.shape[:2], *(stride // counts.itemsize for stride in counts.strides)),
            *(cp.asarray(bounds), len(bounds) - 1, n_bins, sums.level_counts, *element_strides(sums.level_counts)),
            *(plan.tile, cell_sum, cells),
            variant=[f"u{8 * counts.itemsize}"],
            shared_bytes=plan.shared_bytes,
        )
        return cell_sum, None if cells is None else cells.T

    def with_merged_levels(each: Sums) -> Sums:
        counts = each.level_counts.reshape(n_columns, tables.shape[1], -1)
        level_sum, counts = coarsen(counts, np.arange(counts.shape[2] + 1), n_bins, keeps=True)
        return Sums(each.target, each.cell_sum, level_sum, counts)

    def against(target: Target, levels: Sums, n_bins: int) -> Sums:
        # A coarse class is a run of fine ones, which their running sizes show.
        bounds = np.append(0, np.searchsorted(fine, np.cumsum(target.host_counts), side="right"))
        lone = levels.lone_counts
        lone = None if lone is None else coarsen(lone[:, None, :], bounds, 0, keeps=True)[1]
        return replace(levels, target=target, cell_sum=coarsen(tables, bounds, n_bins)[0], lone_counts=lone)

    merged_levels = sums
    if n_bins:
        inner = None if sums.by_stratum is None else with_merged_levels(sums.by_stratum)
        merged_levels = replace(with_merged_levels(sums), by_stratum=inner)

    def with_merged(each: Sums) -> Sums:
        merged = each.target.merged if _is_merged(each.target, wanted) else None
        return each if merged is None else replace(each, merged=against(merged, merged_levels, n_bins))

    binned = None if wanted.binned is None else with_merged(against(wanted.binned, sums, 0))
    return replace(with_merged(sums), binned=binned)


def _is_merged(target: Target, wanted: Wanted) -> bool:
    return target.merged is not None and (wanted.merges_bins or target.merged.is_binned)
