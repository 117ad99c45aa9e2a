"""How finely the columns of one argument are counted."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from gpumi._arrays import HostArray
from gpumi._columns.bin_edges import BinEdges
from gpumi._inputs.options import AUTO, CATEGORIES

# A column's status only ever rises.
EXACT = 0  # every value has its own cell
CAPPED = 1  # it could have been categories, but has too many values, and is binned
CUT = 2  # it would be binned in any case
POOLED = 3  # it is categories, but has too many, so they share cells

MOST_LEVELS = 1 << 20
_FEW_LEVELS = 1024  # of a column, or of the target: memory never bounds them lower while both have no more
_FEWEST_LEVELS = 64
_MOST_CLASSES = 1 << 15
_LEVEL_COUNTS = 1 << 26  # what all columns' categories may take

CELL_COST = 32  # what working on a cell takes beside its counts, in counts
_FEWEST_CELLS_PER_BIN = 2  # counting costs about as much again for each 31 cells
_FEWEST_QUANTILES_PER_BIN = 3
_MOST_CELLS = 768
_MOST_QUANTILES = 2048
_CHEAP_COUNTS = 1 << 24
_DRIFT_COUNTS = 1 << 25
_PAIR_CELLS = 1 << 22  # what all tables may hold against a binned target, before they drop to the fewest cells


def limits_for(
    x_modes: HostArray, y_modes: HostArray, edges: BinEdges | None, n_bins: int, max_levels: int | None
) -> tuple[CellLimits, CellLimits]:
    """Cells and quantiles are multiples of the bins, so that a steady stream's bins end where cells do."""
    per_bin = min(math.isqrt(_PAIR_CELLS // len(x_modes)), _MOST_CELLS) // n_bins
    n_cells = n_bins * max(per_bin, _FEWEST_CELLS_PER_BIN)
    n_quantiles = n_bins * max(per_bin, _FEWEST_QUANTILES_PER_BIN)
    x = CellLimits(x_modes, max_levels or MOST_LEVELS, max_levels is None, n_bins, n_cells, 2 * n_quantiles, edges)
    # The target's cells multiply the size of every table, so it gets fewer, unless the columns have only their bins.
    all_bins = len(x_modes) * n_bins
    if x.has_edges.all():
        n_quantiles = max(n_quantiles, n_bins * (min(_PAIR_CELLS // all_bins, 2 * _MOST_QUANTILES) // n_bins))
    n_classes = 1 << min(max(_LEVEL_COUNTS // all_bins, _FEW_LEVELS), _MOST_CLASSES).bit_length() - 1
    return x, replace(x, modes=y_modes, max_levels=max_levels or n_classes, n_quantiles=n_quantiles, edges=None)


def is_capped(status: HostArray) -> HostArray:
    return np.asarray((status == CAPPED) | (status == POOLED))


@dataclass(frozen=True)
class CellLimits:
    modes: HostArray  # AUTO, CATEGORIES or BINNED for each column
    max_levels: int
    is_bound_by_memory: bool  # which may lower max_levels
    n_bins: int
    n_cells: int  # that a buffer is counted into
    n_quantiles: int  # of the counts on the host
    edges: BinEdges | None = None
    n_classes: int = 1  # that memory is reckoned with
    n_labels: int = 0  # that each cell has a count for, beside its classes

    @property
    def has_edges(self) -> HostArray:
        """The columns whose values are replaced by the numbers of the user's bins."""
        return np.asarray((self.modes != CATEGORIES) & (self.edges is not None))

    def with_classes(self, n_classes: int) -> CellLimits:
        """These limits, with fewer cells against thousands of classes."""
        n_classes = 1 << (n_classes - 1).bit_length()
        divisor = self.n_bins * max(n_classes // (2 * _FEW_LEVELS), 1)
        n_cells = self.n_bins * max(self.n_cells // divisor, _FEWEST_CELLS_PER_BIN)
        n_quantiles = self.n_bins * max(self.n_quantiles // divisor, 2 * _FEWEST_QUANTILES_PER_BIN)
        return replace(self, n_classes=n_classes, n_cells=n_cells, n_quantiles=min(n_quantiles, self.n_quantiles))

    def with_labels(self, n_labels: int) -> CellLimits:
        """These limits, with fewer cells against many labels, down to one for each bin."""
        if not n_labels:
            return self
        per_bin = max(_LEVEL_COUNTS // (len(self.modes) * n_labels * self.n_bins), 1)
        n_cells = min(self.n_cells, self.n_bins * per_bin)
        n_quantiles = min(self.n_quantiles, _FEWEST_QUANTILES_PER_BIN * self.n_bins * per_bin)
        return replace(self, n_classes=n_labels + 1, n_labels=n_labels, n_cells=n_cells, n_quantiles=n_quantiles)

    def for_target(self, values: HostArray) -> CellLimits:
        """Over 1,024 whole numbers are classes only if they fill their range, so that range has to fit."""
        is_wide = len(values) and values.max() >= values.min() + self.max_levels
        is_quantity = self.is_bound_by_memory and self.modes[0] == AUTO and is_wide
        return replace(self, max_levels=_FEW_LEVELS) if is_quantity else self

    def expected_classes(self, target: HostArray) -> int:
        """About how many cells a target with these values gets."""
        values = np.unique(target[target == target]).astype(np.float64)
        limits = self.for_target(values)
        is_whole = np.all(np.floor(values) == values, keepdims=True)
        (status,) = limits.status(np.zeros(1, int), np.array([len(values)]), is_whole, 0)
        return max(min(len(values), self.n_quantiles if status in (CAPPED, CUT) else limits.max_levels), 1)

    def affording(self, n_levels: HostArray) -> CellLimits:
        """Set one bound for columns of so many categories. More columns or levels can only lower it."""
        most = self.max_levels
        fewest = min(max(_FEW_LEVELS**2 // self.n_classes, _FEWEST_LEVELS), _FEW_LEVELS)
        affordable = _LEVEL_COUNTS / (self.n_classes + CELL_COST)
        while self.is_bound_by_memory and most > fewest and np.minimum(n_levels, most).sum() > affordable:
            most //= 2
        return replace(self, max_levels=most)

    def against(self, n_classes: int, sizes: HostArray) -> CellLimits:
        """Set the quantiles that columns of `sizes` cells can afford: more against few classes, half against many."""
        cheap = min(_CHEAP_COUNTS // (len(self.modes) * (n_classes + CELL_COST)), _MOST_QUANTILES)
        half = self.n_quantiles // 2
        is_dear = int(np.minimum(sizes, half).sum()) * n_classes > _DRIFT_COUNTS
        return replace(self, n_quantiles=half if is_dear else half * max(cheap // half, 2))

    def after_drift(self, n_classes: int) -> CellLimits:
        """Cells that no longer fit will be split, so their successors are finer, where that is affordable."""
        affordable = _DRIFT_COUNTS // (len(self.modes) * (n_classes + self.n_labels))
        return replace(self, n_cells=max(self.n_cells, min(affordable, self.n_quantiles, _MOST_CELLS)))

    @property
    def n_sharp_cells(self) -> int:
        """The cells of the few columns whose classes change within a cell."""
        affordable = _DRIFT_COUNTS // (len(self.modes) * self.n_classes) // self.n_bins * self.n_bins
        return min(affordable, 2 * self.n_quantiles, _MOST_CELLS)

    def may_be_categories(self, columns: HostArray, is_whole: HostArray) -> HostArray:
        modes = self.modes[columns]
        return np.asarray((modes == CATEGORIES) | ((modes == AUTO) & is_whole))

    def status(self, columns: HostArray, n_values: HostArray, is_whole: HostArray, few: int) -> HostArray:
        """The status of columns with so many values. Up to `few` are kept apart even where they will be binned."""
        capped = np.where(self.modes[columns] == CATEGORIES, POOLED, CAPPED) * (n_values > self.max_levels)
        beyond = np.where(self.may_be_categories(columns, is_whole), capped, CUT * (n_values > few))
        return np.where(self.has_edges[columns], EXACT, beyond).astype(np.int8)
