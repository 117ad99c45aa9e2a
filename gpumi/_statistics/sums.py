"""What is kept of some columns' tables, and what follows from it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np

from gpumi._arrays import Array, HostArray, Space, to_host
from gpumi._lazy import lazy
from gpumi._statistics.entropy import (
    Correction,
    Entropies,
    Normalize,
    entropy_from_sum,
    entropy_of_counts,
    miller_madow_bias,
    n_log_n,
    ratio,
    snap,
)
from gpumi._statistics.margins import Margins, is_lone
from gpumi._statistics.null import Null
from gpumi._statistics.target import Target


class Wanted(NamedTuple):
    """What `Sums` holds only on request."""

    drops_missing: bool = False
    counts_cells: bool = False
    pools_lone: bool = False
    keeps_tables: bool = False  # which an engine may decline for columns that come without a coder


@dataclass(frozen=True, eq=False)
class Sums:
    """What counting keeps of some columns' tables. Each array has a zero-padded row for each column, on the device."""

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
    lone_counts: Array | None = None  # (columns, classes) in levels of one row, if asked for and if it matters
    lone_squares: Array | None = None  # (columns, strata): their squared weights
    level_strata: Array | None = None  # in `by_stratum`: the stratum of each level, unless they take them in turn
    tables: Array = None  # (columns, codes, classes), if asked for and if the engine made them
    by_stratum: Sums | None = None  # if the target has strata: with a level for each pair of a level and a stratum

    def __len__(self) -> int:
        return int(self.level_sum.shape[0])

    @property
    def space(self) -> Space:
        return Space.of(self.level_sum)

    def take(self, columns: HostArray | slice) -> Sums:
        """The sums of some columns, which are given in ascending order."""
        if isinstance(columns, slice):
            return self.mapped(lambda array: array[columns, ...])
        if len(columns) == len(self):
            return self
        index = self.space.put(columns)
        return self.mapped(lambda array: self.space.lookup(array, index))

    def mapped(self, convert: Callable[[Array], Array], target: Target | None = None) -> Sums:
        """The sums with `convert` applied to each array, and with another target if one is given."""
        parts = ((field.name, getattr(self, field.name)) for field in fields(self)[1:])
        converted = {
            name: part.mapped(convert, target) if isinstance(part, Sums) else convert(part)
            for name, part in parts
            if part is not None
        }
        return replace(self, target=target or self.target, **converted)

    def over_levels(self, values: Array) -> Array:
        """Each column's sum of a float64 that is given for each of `level_counts`."""
        return self.space.xp.sum(values if self.level_repeats is None else values * self.level_repeats, axis=1)

    @lazy
    def n_levels(self) -> Array:
        space = self.space
        if self.summary is not None:
            return space.cast(self.summary[:, 0], "int64")
        if self.level_repeats is None:
            if space.is_host and self.level_counts.shape[1] < 128:  # bytes add up four times as fast
                return (self.level_counts != 0).sum(axis=1, dtype=np.int8).astype(np.int32)
            return space.xp.count_nonzero(self.level_counts, axis=1)
        return space.cast(self.over_levels(space.cast(self.level_counts > 0, "float64")), "int64")

    @lazy
    def has_missing(self) -> HostArray:
        return np.zeros(len(self), bool) if self.missing is None else to_host(self.missing > 0)

    @lazy
    def n_values(self) -> HostArray:
        """Each column's number of levels, not counting the missing one."""
        return np.asarray(to_host(self.n_levels).astype(np.int64) - self.has_missing)

    @property
    def classes(self) -> Array:
        """The class counts of each column, or one row of them for all."""
        return self.target.counts[None, :] if self.class_counts is None else self.class_counts

    @lazy
    def total(self) -> Array:
        return self.space.cast(self.space.xp.sum(self.classes, axis=1), "float64")

    @lazy
    def mutual_info(self) -> Array:
        """Each column's mutual information given the strata. `entropies` gives the same in more steps."""
        entropy = self.target.entropy if self.class_counts is None else self.target.entropy_of(self.class_counts)
        return snap(ratio(self.cell_sum - (self.by_stratum or self).level_sum, self.total) + entropy)

    def entropies(self, correction: Correction = None) -> Entropies:
        """Each column's entropies given the strata. Miller and Madow's correction needs `n_cells`."""
        xp = self.space.xp
        inner = self.by_stratum or self
        x, joint = (entropy_from_sum(each, self.total) for each in (inner.level_sum, self.cell_sum))
        entropies = Entropies(x, entropy_of_counts(self.classes), joint)
        if correction == "miller_madow":
            n_levels = (inner.n_levels, xp.count_nonzero(self.classes, axis=1), self.n_cells)
            entropies = entropies.unbiased(n_levels, self.total)
        if self.by_stratum is None:
            return entropies
        strata = self.target.by_stratum(self.classes)
        given = entropy_of_counts(strata)
        if correction == "miller_madow":
            given = given + miller_madow_bias(xp.count_nonzero(strata, axis=1), self.total)
        return Entropies(*(snap(each - given) for each in entropies))

    @lazy
    def margins(self) -> Margins:
        """The sizes of each column's levels over all rows, ignoring any strata."""
        if self.level_repeats is not None:
            return Margins(self.level_counts, self.level_repeats)
        return Margins.of(self.level_counts, self.squares)

    @lazy
    def null(self) -> Null:
        target = self.target
        if self.class_counts is None:
            return target.null
        squares = None if target.squares is None else self.class_counts * ratio(target.squares, target.counts)
        return Null(self.class_counts, squares, target.stratum_of)

    @lazy
    def null_margins(self) -> Margins:
        """The margins as `null` reads them: within the strata, if there are any."""
        inner = self.by_stratum
        if inner is None:
            return self.margins
        return self.null.margins(inner.level_counts, inner.squares, inner.level_strata)

    @property
    def expected(self) -> Array:
        """The mutual information that shuffling labels within the strata would give on average."""
        return self.null.expected(self.null_margins)

    def pooled(self) -> tuple[Array, Margins]:
        """`mutual_info` and `null_margins` when each column's levels of one row are made one level."""
        if self.lone_counts is None:
            return self.mutual_info, self.null_margins
        xp = self.space.xp
        weights = self.target.by_stratum(self.lone_counts)
        gain = xp.sum(n_log_n(self.lone_counts), axis=1) - xp.sum(n_log_n(weights), axis=1)
        parts = (self.null_margins, self.null.margins(weights, self.lone_squares), self.null.lone_margins(-weights))
        margins = (xp.concat(each, axis=1) for each in zip(*map(Margins.stackable, parts), strict=True))
        return snap(self.mutual_info + ratio(gain, self.total)), Margins(*margins)

    def information(self, normalize: Normalize, correction: Correction) -> Array:
        if normalize is None and correction is None:
            return self.mutual_info
        return self.entropies(correction).normalized(normalize, self.expected if correction == "chance" else 0.0)

    def lone_weight(self) -> Array:
        """The total weight of each column's levels of one row."""
        if self.summary is not None:
            return self.summary[:, 1]
        counts = self.space.cast(self.level_counts, "float64")
        return self.over_levels(counts * self.space.cast(is_lone(counts, self.squares), "float64"))

    def is_mostly_unique(self) -> HostArray:
        """Whether most of a column's rows that have a value hold one that is seen once."""
        gaps = 0.0 if self.missing is None else self.space.cast(self.missing, "float64")
        return to_host(2 * self.lone_weight() > self.total - gaps)
