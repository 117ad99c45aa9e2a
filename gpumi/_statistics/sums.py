"""What is kept of some columns' tables, and what follows from it."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace

import numpy as np

from gpumi._arrays import Array, HostArray, Space, to_host
from gpumi._lazy import lazy
from gpumi._statistics.entropy import (
    Correction,
    Entropies,
    Normalize,
    entropy_from_sum,
    entropy_of_counts,
    ratio,
    snap,
)
from gpumi._statistics.margins import Margins, effective_rows
from gpumi._statistics.null import expected_for_each
from gpumi._statistics.target import Target


@dataclass(frozen=True, eq=False)
class Sums:
    """Arrays stay in the engine's space. They have a row for each column, padded with zeros."""

    target: Target
    cell_sum: Array  # of n log n
    level_sum: Array
    level_counts: Array  # (columns, levels); by code, if there was a coder
    missing: Array | None = None  # the weight of the missing level
    level_repeats: Array | None = None  # how many levels have each of `level_counts`; None for one each
    squares: Array | None = None  # each level's total squared weight, if there are weights
    class_counts: Array | None = None  # (columns, classes), if missing values were dropped
    n_cells: Array | None = None  # that hold a row, if asked for
    summary: Array | None = None  # (columns, 2): `n_levels` and `lone_weight`, if `level_counts` no longer tell
    by_stratum: Sums | None = None  # if the target has strata: with a level for each pair of a level and a stratum

    def __len__(self) -> int:
        return int(self.level_sum.shape[0])

    @property
    def space(self) -> Space:
        return Space.of(self.level_sum)

    def take(self, columns: HostArray) -> Sums:
        """At ascending places."""
        if len(columns) == len(self):
            return self
        index = self.space.put(columns)
        return self.mapped(lambda array: self.space.lookup(array, index), self.target)

    def mapped(self, convert: Array, target: Target) -> Sums:
        """With `convert` applied to each array, and another target."""
        arrays = {field.name: getattr(self, field.name) for field in fields(self)[1:-1]}
        converted = {name: convert(array) for name, array in arrays.items() if array is not None}
        by_stratum = None if self.by_stratum is None else self.by_stratum.mapped(convert, target)
        return replace(self, target=target, by_stratum=by_stratum, **converted)

    def over_levels(self, values: Array) -> Array:
        """Each column's sum of a float64 that is given for each of `level_counts`."""
        return self.space.xp.sum(values if self.level_repeats is None else values * self.level_repeats, axis=1)

    @lazy
    def n_levels(self) -> Array:
        space = self.space
        if self.summary is not None:
            return space.cast(self.summary[:, 0], "int64")
        if self.level_repeats is None:
            return space.xp.count_nonzero(self.level_counts, axis=1)
        return space.cast(self.over_levels(space.cast(self.level_counts > 0, "float64")), "int64")

    @lazy
    def has_missing(self) -> HostArray:
        return np.zeros(len(self), bool) if self.missing is None else to_host(self.missing > 0)

    @lazy
    def n_values(self) -> HostArray:
        """The number of levels but the missing one."""
        return np.asarray(to_host(self.n_levels) - self.has_missing)

    @property
    def classes(self) -> Array:
        """The class counts of each column, or one row of them for all."""
        assert self.target.counts is not None
        return self.target.counts[None, :] if self.class_counts is None else self.class_counts

    @lazy
    def total(self) -> Array:
        return self.space.cast(self.space.xp.sum(self.classes, axis=1), "float64")

    @property
    def target_entropy(self) -> Array:
        return self.target.entropy if self.class_counts is None else entropy_of_counts(self.class_counts)

    @lazy
    def mutual_info(self) -> Array:
        """As `entropies` gives it, in fewer steps."""
        return snap(ratio(self.cell_sum - self.level_sum, self.total) + self.target_entropy)

    def entropies(self, correction: Correction = None) -> Entropies:
        """Whatever the strata. Miller and Madow's correction needs `n_cells`."""
        x, joint = (entropy_from_sum(each, self.total) for each in (self.level_sum, self.cell_sum))
        plain = Entropies(x, self.target_entropy, joint)
        if correction != "miller_madow":
            return plain
        return plain.unbiased(
            (self.n_levels, self.space.xp.count_nonzero(self.classes, axis=1), self.n_cells), self.total
        )

    @lazy
    def margins(self) -> Margins:
        if self.level_repeats is not None:
            return Margins(self.level_counts, self.level_repeats)
        return Margins.of(self.level_counts, self.squares)

    @lazy
    def expected(self) -> Array:
        """The mutual information that shuffled labels would give on average."""
        if self.class_counts is None:
            return self.target.null.expected(self.margins)
        return expected_for_each(self.margins, self.class_counts)

    def information(self, normalize: Normalize, correction: Correction) -> Array:
        if normalize is None and correction is None:
            return self.mutual_info
        return self.entropies(correction).normalized(normalize, self.expected if correction == "chance" else 0.0)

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
