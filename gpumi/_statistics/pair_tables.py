"""The three-way tables of many pairs of columns X and W with a target Y, on the host."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpumi._arrays import HOST, HostArray
from gpumi._lazy import lazy
from gpumi._statistics.entropy import n_log_n
from gpumi._statistics.margins import Margins
from gpumi._statistics.null import Null


class PairCells(NamedTuple):
    """The combinations of a pair, a stratum, a level of X and a level of W that hold a row, in that order."""

    pair: HostArray
    stratum: HostArray
    x: HostArray
    w: HostArray
    counts: HostArray  # (classes, cells)
    squares: HostArray | None  # each cell's total squared weight, if there are importances

    def take(self, is_wanted: HostArray) -> PairCells:
        squares = None if self.squares is None else self.squares[is_wanted]
        return PairCells(*(each.compress(is_wanted, axis=-1) for each in self[:5]), squares)  # type: ignore[call-arg]


@dataclass(frozen=True)
class Partition:
    """Items in numbered groups. Arrays have them on the last axis."""

    of: HostArray
    size: int

    def sum(self, values: HostArray) -> HostArray:
        return np.bincount(self.of, values, self.size) if values.ndim == 1 else np.stack([*map(self.sum, values)])

    def totals(self, values: HostArray) -> HostArray:
        """For each item, the sum of its group."""
        return self.sum(values).take(self.of, axis=-1)

    def shared(self, values: HostArray) -> HostArray:
        """For each group, the value that all its items have."""
        found = np.zeros(self.size, values.dtype)
        found[self.of] = values
        return found

    def inside(self, outer: Partition) -> Partition:
        """These groups as the items of larger ones."""
        return Partition(self.shared(outer.of), outer.size)


def _numbered(major: HostArray, minor: HostArray) -> Partition:
    """A group for each combination that occurs, in order."""
    keys, places = HOST.distinct(major * (int(minor.max()) + 1) + minor)
    numbers = np.cumsum(np.bincount(places, minlength=len(keys)) > 0) - 1
    return Partition(numbers[places], int(numbers[-1]) + 1)


@dataclass(frozen=True)
class Tables:
    """Many tables as one list of cells, so that the work follows the cells that hold a row."""

    counts: HostArray  # (classes, cells), in effective rows
    squares: HostArray | None
    table: Partition
    axes: tuple[Partition, ...]  # the levels of X and those of W, numbered through all tables
    pair: Partition  # of the tables
    scales: HostArray  # what an effective row of each table weighs

    @classmethod
    def of(cls, cells: PairCells, n_pairs: int, scales: HostArray) -> Tables:
        """A table for each pair and stratum. `scales` are those of the strata."""
        table = _numbered(cells.pair, cells.stratum)
        scales = scales[cells.stratum]
        squares = None if cells.squares is None else cells.squares / scales**2
        axes = tuple(_numbered(table.of, each) for each in (cells.x, cells.w))
        pair = Partition(table.shared(cells.pair), n_pairs)
        return cls(cells.counts / scales, squares, table, axes, pair, table.shared(scales))

    def take(self, cells: HostArray) -> Tables:
        """The tables with only some cells, for a fit to go on with. Tables and levels keep their numbers."""
        table, *axes = (Partition(each.of[cells], each.size) for each in (self.table, *self.axes))
        return replace(self, counts=self.counts.take(cells, axis=1), squares=None, table=table, axes=tuple(axes))

    def by_pair(self, values: HostArray) -> HostArray:
        """Each pair's total of an amount that is given for each table in effective rows."""
        return self.pair.sum(self.scales * values)

    def null(self, within: Partition) -> Null:
        """The null of shuffles within each of these groups of cells. It treats each group as a column."""
        return Null(within.sum(self.counts).T)

    def margins(self, groups: Partition, within: Partition) -> Margins:
        """The sizes of the `groups` inside each of `within`."""
        owner = groups.inside(within).of
        order = np.argsort(owner, kind="stable")
        owner = owner[order]
        places = np.arange(len(owner)) - np.searchsorted(owner, owner)
        sizes, squares = np.zeros((2, within.size, places.max() + 1))
        sizes[owner, places] = groups.sum(self.sizes)[order]
        if self.squares is None:
            return Margins.of(sizes.astype(np.int64))
        squares[owner, places] = groups.sum(self.squares)[order]
        return Margins.of(sizes, squares)

    @lazy
    def cells(self) -> Partition:
        return Partition(np.arange(len(self.sizes)), len(self.sizes))

    @lazy
    def sizes(self) -> HostArray:
        return np.asarray(self.counts.sum(axis=0))

    @lazy
    def level_counts(self) -> list[HostArray]:
        """For each axis and cell, the class counts of its level."""
        return [axis.totals(self.counts) for axis in self.axes]

    @lazy
    def entropies(self) -> list[tuple[HostArray, HostArray]]:
        """The entropies of X, W, the pair and nothing, each alone and with Y: n x H - n log n for each table."""
        parts = [(axis.sum(self.counts), axis.inside(self.table)) for axis in self.axes]
        parts += [(self.counts, self.table), (self.table.sum(self.counts), self.table.inside(self.table))]
        return [(-of.sum(n_log_n(counts.sum(axis=0))), -of.sum(n_log_n(counts).sum(axis=0))) for counts, of in parts]

    @property
    def information(self) -> HostArray:
        """Each table's G(X, W; Y), which is n times what the pair says about Y."""
        *_, pair, nothing = self.entropies
        return np.asarray(pair[0] - pair[1] + nothing[1] - nothing[0])

    @lazy
    def oriented(self) -> Tables:
        """The tables with the more telling column first, so that a fit does not depend on the columns' order."""
        (x, with_x), (w, with_w) = self.entropies[:2]
        is_swapped = (with_w - w < with_x - x)[self.table.of]
        first, second = self.axes
        size = first.size + second.size
        both = first.of, second.of + first.size
        return replace(self, axes=tuple(Partition(np.where(is_swapped, *each), size) for each in (both[::-1], both)))

    @lazy
    def blocks(self) -> Partition:
        """The parts of each table that share no level. They tell what X and W both determine."""
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        x, w = self.axes
        links = coo_array((np.ones(len(x.of)), (x.of, w.of + x.size)), (x.size + w.size,) * 2)
        n_blocks, block_of = connected_components(links, directed=False)
        return Partition(block_of[x.of].astype(np.int64), n_blocks)

    @property
    def terms(self) -> list[tuple[int, Partition]]:
        """Signed groupings, whose degrees of freedom or null moments add up to those of the interaction."""
        return [(1, self.cells), (-1, self.axes[0]), (-1, self.axes[1]), (1, self.blocks)]
