"""What is kept of a group of columns' tables."""

from __future__ import annotations

from dataclasses import dataclass, replace

from gpumi._arrays import Array, HostArray, Space, to_host
from gpumi._columns.coders import Target
from gpumi._counting.variable import Variable
from gpumi._engines.array_api import Engine
from gpumi._inputs.block import Block
from gpumi._lazy import lazy
from gpumi._statistics.entropy import Entropies, entropy_from_sum, entropy_of_counts, miller_madow_bias, n_log_n
from gpumi._statistics.margins import Margins, effective_rows
from gpumi._statistics.null import expected_for_each

_PER_COLUMN = (
    "cell_sum",
    "level_sum",
    "level_counts",
    "missing",
    "level_repeats",
    "squares",
    "class_counts",
    "cells",
    "summary",
)


@dataclass(frozen=True)
class Tally:
    """Arrays are in the engine's space, with one row for each column of `block`, and padded with zeros."""

    block: Block
    is_binned: bool
    against: Variable
    cell_sum: Array  # of n log n
    level_sum: Array
    level_counts: Array  # (columns, levels)
    missing: Array | None = None  # the weight of the missing level
    level_repeats: Array | None = None  # how many levels have each of `level_counts`; None for one each
    squares: Array | None = None  # each level's total squared weight, if there are weights
    class_counts: Array | None = None  # (columns, classes), if missing values were dropped
    cells: Array | None = None  # (columns, cells) in any order, if asked for
    summary: Array | None = None  # (columns, 2): `n_levels` and `lone_weight`, if `level_counts` no longer tell

    @property
    def space(self) -> Space:
        return Space.of(self.cell_sum)

    def take(self, columns: HostArray) -> Tally:
        if len(columns) == self.block.shape[1]:
            return self
        index = self.space.put(columns)
        arrays = {name: getattr(self, name) for name in _PER_COLUMN}
        taken = {name: self.space.lookup(array, index) for name, array in arrays.items() if array is not None}
        return replace(self, block=self.block.take_columns(columns), **taken)

    def over_levels(self, values: Array) -> Array:
        """Each column's sum of a float64 that is given for each of `level_counts`."""
        return self.space.xp.sum(values if self.level_repeats is None else values * self.level_repeats, axis=1)

    @lazy
    def n_levels(self) -> Array:
        if self.summary is not None:
            return self.space.cast(self.summary[:, 0], "int64")
        if self.level_repeats is None:
            return self.space.xp.count_nonzero(self.level_counts, axis=1)
        return self.space.cast(self.over_levels(self.space.cast(self.level_counts > 0, "float64")), "int64")

    @lazy
    def n_values(self) -> HostArray:
        """The number of levels but the missing one."""
        n_levels = to_host(self.n_levels)
        return n_levels if self.missing is None else n_levels - to_host(self.missing > 0)

    @property
    def classes(self) -> Array:
        """The class counts of each column, or one row of them for all."""
        return self.against.counts[None, :] if self.class_counts is None else self.class_counts

    @lazy
    def total(self) -> Array:
        return self.space.cast(self.space.xp.sum(self.classes, axis=1), "float64")

    @lazy
    def entropies(self) -> Entropies:
        x, joint = (entropy_from_sum(each, self.total) for each in (self.level_sum, self.cell_sum))
        y = self.against.entropy if self.class_counts is None else entropy_of_counts(self.class_counts)
        return Entropies(x, y, joint)

    @lazy
    def unbiased_entropies(self) -> Entropies:
        """With Miller and Madow's correction. Needs `cells`."""
        counts = (self.level_counts, self.classes, self.cells)
        return Entropies(*(plain + miller_madow_bias(each) for plain, each in zip(self.entropies, counts, strict=True)))

    @lazy
    def margins(self) -> Margins:
        if self.level_repeats is not None:
            return Margins(self.level_counts, self.level_repeats)
        return Margins.of(self.level_counts, self.squares)

    @lazy
    def expected(self) -> Array:
        """The mutual information that shuffled labels would give on average."""
        return expected_information(self.margins, self.against, self.class_counts)

    def lone_weight(self) -> Array:
        """The total weight of each column's levels of one row."""
        if self.summary is not None:
            return self.summary[:, 1]
        counts = self.space.cast(self.level_counts, "float64")
        rows = counts if self.squares is None else effective_rows(counts, self.squares)
        return self.over_levels(counts * self.space.cast(rows < 1 + 1e-9, "float64"))

    def is_mostly_unique(self) -> HostArray:
        """Whether most of a column's rows that have a value hold one that is seen once."""
        gaps = 0.0 if self.missing is None else self.space.cast(self.missing, "float64")
        return to_host(2 * self.lone_weight() > self.total - gaps)


def expected_information(margins: Margins, against: Variable, class_counts: Array | None) -> Array:
    """Against one variable, or against class counts that differ from column to column."""
    if class_counts is None:
        return against.null.expected(margins)
    return expected_for_each(margins, class_counts)


def sum_n_log_n(engine: Engine, counts: Array, largest: int) -> Array:
    """For each row of (columns, entries) counts."""
    return engine.reduce(counts[:, :, None], n_log_n, largest)[0]


def squared_weights(target: Target) -> Target | None:
    """The target whose one-class table holds each level's total squared weight."""
    return None if target.weights is None else Target(None, 1, target.weights**2)
