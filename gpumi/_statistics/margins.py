"""The sizes of each column's levels: all that the permutation null depends on."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpumi._arrays import Array, HostArray, Space, to_host

_WIDE = 80  # more levels than this are stored as (size, repeats), of which there are at most sqrt(2n)
_FEW_ROWS = 32


class Margins(NamedTuple):
    sizes: Array  # (columns, entries) integers, padded with zeros
    repeats: Array | None = None  # how many levels have that size (float64); None for one each

    @classmethod
    def of(cls, counts: Array, squares: Array | None = None, starts: Array | None = None) -> Margins:
        """The margins of (columns, levels) counts; or of total weights and, if known, total squared weights.

        `starts` are added to the sizes, to make the keys that a `Null` with strata reads.
        """
        space = Space.of(counts)
        is_weighted = space.xp.isdtype(counts.dtype, "real floating")
        margins = _in_whole_rows(counts, squares) if is_weighted else cls(counts)
        if starts is not None:
            starts = space.xp.concat([starts, starts], axis=1) if is_weighted else starts
            return cls(space.cast(margins.sizes, "int64") + starts, margins.repeats)
        return margins.packed() if margins.sizes.shape[1] > _WIDE else margins

    def packed(self) -> Margins:
        """The same margins, with each size listed once beside its repeats."""
        space = Space.of(self.sizes)
        xp = space.xp
        if self.repeats is None:
            sizes = xp.sort(self.sizes, axis=1, stable=False)
            repeats = None
        else:
            order = xp.argsort(self.sizes, axis=1, stable=False)
            sizes = space.pick(self.sizes, order)
            repeats = space.pick(self.repeats, order)
        runs = space.run_numbers(sizes)
        width = int(xp.max(runs[:, -1])) + 1
        repeats = space.cast(space.bincount_rows(runs, width, repeats), "float64")
        starts = space.search_rows(runs, xp.broadcast_to(space.arange(0, width), repeats.shape))
        return Margins(space.pick(sizes, space.clip(starts, high=sizes.shape[1] - 1)), repeats)

    def take(self, columns: HostArray | slice) -> Margins:
        """The margins of some columns. They must be on the host."""
        return Margins(self.sizes[columns], None if self.repeats is None else self.repeats[columns])

    def narrowed(self, largest: int) -> Margins:
        """The same margins in the narrowest integer type, for a result to keep."""
        return Margins(Space.of(self.sizes).cast(self.sizes, np.min_scalar_type(-largest - 2).name), self.repeats)

    def stackable(self) -> tuple[Array, Array]:
        """The sizes as int64 and their repeats spelt out, so that they can be joined to those of any margins."""
        space = Space.of(self.sizes)
        repeats = space.full(self.sizes.shape, 1, "float64") if self.repeats is None else self.repeats
        return space.cast(self.sizes, "int64"), repeats

    def to_host(self) -> Margins:
        return Margins(to_host(self.sizes), None if self.repeats is None else to_host(self.repeats))


def distinct_sizes(margins: Margins) -> tuple[HostArray, HostArray]:
    """The sizes that occur in each row of host margins, ascending, and their repeats. Both are padded with zeros."""
    sizes, repeats = margins.stackable()
    span = int(sizes.max()) + 1
    is_there = (sizes > 0) & (repeats > 0)
    keys, places = np.unique((np.arange(len(sizes))[:, None] * span + sizes)[is_there], return_inverse=True)
    rows, found = np.divmod(keys, span)
    ranks = np.arange(len(rows)) - np.searchsorted(rows, rows)
    shape = len(sizes), ranks.max(initial=0) + 1
    packed = np.zeros(shape, np.int64), np.zeros(shape)
    packed[0][rows, ranks] = found
    packed[1][rows, ranks] = np.bincount(places, repeats[is_there])
    return packed


def effective_rows(weights: Array, squares: Array) -> Array:
    """Kish's effective number of rows in each level; 1 for a level of one row, whatever it weighs."""
    space = Space.of(weights)
    return weights**2 / (squares + space.cast(squares == 0, "float64"))


def is_lone(counts: Array, squares: Array | None) -> Array:
    """Which levels hold a single row."""
    return counts == 1 if squares is None else (counts > 0) & (effective_rows(counts, squares) < 1 + 1e-9)


def _in_whole_rows(weights: Array, squares: Array | None) -> Margins:
    """Weighted levels as margins of whole rows.

    A level of weight w that behaves like m rows is w / m levels of size m, shared between the two nearest whole sizes.
    """
    space = Space.of(weights)
    xp = space.xp
    rows = weights
    if squares is not None:  # or one heavy row would pass for several that happen to agree
        own = effective_rows(weights, squares)
        rows = xp.where(own < _FEW_ROWS, xp.minimum(own, weights), weights)
    rows = space.clip(rows, 1)
    below = xp.floor(rows)
    copies = weights / rows
    share_above = rows - below
    return Margins(
        space.cast(xp.concat([below, below + 1], axis=1), "int64"),
        xp.concat([copies * (1 - share_above), copies * share_above], axis=1),
    )


def equal_rows(values: HostArray) -> Iterator[tuple[HostArray, HostArray]]:
    """Each distinct row, and where it occurs."""
    order = np.lexsort(values.T)
    changes = np.flatnonzero((values[order[1:]] != values[order[:-1]]).any(axis=1)) + 1
    return ((values[group[0]], group) for group in np.split(order, changes) if len(group))
