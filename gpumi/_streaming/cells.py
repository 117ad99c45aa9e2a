"""Ranges of values, and how counts move from one set of ranges to another."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from gpumi._arrays import HOST, Array, HostArray

_POOL = 1 << 14  # as a residue, plus the logarithm of the number of pools: more than any integer loses


class Cells(NamedTuple):
    """Closed ranges, in one flat list for all columns. A range may be a single value; the missing level is NaN.

    A *pool* is a single value that stands for all values with one hash. Its `low` is its number.
    """

    column: HostArray
    low: HostArray
    high: HostArray
    residue: HostArray  # what float64 loses of a single value that is a 64-bit integer

    @classmethod
    def of_values(cls, column: HostArray, values: HostArray) -> Self:
        nearest = values.astype(np.float64) + 0.0  # -0.0 is 0.0
        residue = np.zeros(values.shape, np.int16)
        if values.dtype.kind in "iu" and values.itemsize == 8:
            last_bits = values & values.dtype.type(0xFFF)
            residue = ((values - last_bits).astype(np.float64) - nearest + last_bits).astype(np.int16)
        return cls(column, nearest, nearest, residue)

    @classmethod
    def of_column(cls, values: HostArray) -> tuple[Self, HostArray]:
        """The distinct values of one column, and the place of each row among them."""
        distinct, places = np.unique(values, return_inverse=True)
        return cls.of_values(np.zeros(len(distinct), np.int64), distinct), places

    @classmethod
    def ranges(cls, column: HostArray, low: HostArray, high: HostArray) -> Self:
        return cls(column, low, high, np.zeros(column.shape, np.int16))

    @classmethod
    def pools(cls, column: HostArray, numbers: HostArray, n_pools: int | HostArray) -> Self:
        return cls(column, numbers, numbers, np.where(numbers == numbers, _POOL + np.log2(n_pools), 0).astype(np.int16))

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def size(self) -> int:
        return len(self.column)

    def take(self, index: HostArray | slice) -> Self:
        return type(self)(*(each[index] for each in self))

    def pooled(self, most: int) -> Self:
        """A column's pools number a power of two, so that they can be joined into the fewest that it has ever had."""
        is_pool = self.residue >= _POOL
        bits = np.full(self.column.max(initial=0) + 1, most.bit_length() - 1)
        np.minimum.at(bits, self.column[is_pool], self.residue[is_pool] - _POOL)
        n_pools = 1 << bits[self.column]
        hashes = np.where(is_pool, self.low, _hashes(self.low.view(np.uint64) ^ self.residue.astype(np.uint64)))
        return self.pools(self.column, np.where(self.low == self.low, hashes % n_pools, np.nan), n_pools)

    def distinct(self) -> tuple[Self, HostArray]:
        """Each cell once, by column and then ascending with missing last, and the place of each cell among those."""
        firsts, places = distinct_keys(self)
        return self.take(firsts), places


def _hashes(bits: HostArray) -> HostArray:
    for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9):
        bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(multiplier)
    return bits >> np.uint64(32)


def distinct_keys(keys: Sequence[HostArray]) -> tuple[HostArray, HostArray]:
    """One item for each combination of keys, most significant first, and the place of each item among those."""
    order = np.lexsort(keys[::-1])
    is_first = run_starts(*(key[order] for key in keys))
    places = np.empty(len(order), np.int64)
    places[order] = np.cumsum(is_first) - 1
    return order[is_first], places


def run_starts(*keys: HostArray) -> HostArray:
    """Which items are the first of a run with equal keys. NaN comes last, and counts as equal."""
    is_first = np.arange(len(keys[0])) == 0
    for key in keys:
        is_first[1:] |= (key[1:] != key[:-1]) & (key[:-1] == key[:-1])
    return np.asarray(is_first)


class Moves(NamedTuple):
    """Where the counts of each old cell go. The pieces of a cell are neighbours, and their shares add up to 1."""

    source: HostArray  # ascending, without gaps
    target: HostArray
    share: HostArray
    n_targets: int

    @classmethod
    def whole(cls, target: HostArray, n_targets: int) -> Self:
        return cls(np.arange(len(target)), target, np.ones(len(target)), n_targets)

    @property
    def changes_nothing(self) -> bool:
        return np.array_equal(self.source, np.arange(self.n_targets)) and np.array_equal(self.source, self.target)

    def split_at(self, n_sources: int) -> tuple[Self, Self]:
        """The moves of the first `n_sources` cells, and those of the rest."""
        at = np.searchsorted(self.source, n_sources)
        return (
            type(self)(self.source[:at], self.target[:at], self.share[:at], self.n_targets),
            type(self)(self.source[at:] - n_sources, self.target[at:], self.share[at:], self.n_targets),
        )

    def apply(self, counts: HostArray) -> Array:
        """Move (old cells, classes) counts to (new cells, classes)."""
        if len(self.source) > len(counts):  # some cells are split
            counts = counts[self.source] * self.share[:, None] if counts.dtype.kind == "f" else self._dealt(counts)
        return HOST.add_rows(counts, self.target, self.n_targets)

    def apply_within(self, label_counts: HostArray, totals: HostArray) -> Array:
        """Move (old cells, labels) counts of some of the rows that `apply` moves as the (old cells, 1) `totals`."""
        if len(self.source) == len(label_counts) or label_counts.dtype.kind == "f" or not label_counts.size:
            return self.apply(label_counts)
        random = np.random.default_rng(zlib.crc32(label_counts.sum(axis=0).tobytes() + self.share.tobytes()))
        sizes = self._dealt(totals)
        pieces = label_counts[self.source]
        rows_left = totals[self.source]
        for active in self._rounds():
            left = pieces[active]
            taken = random.hypergeometric(left, rows_left[active] - left, sizes[active])
            pieces[active] = taken
            pieces[active + 1] = left - taken
            rows_left[active + 1] = rows_left[active] - sizes[active]
        return HOST.add_rows(pieces, self.target, self.n_targets)

    def _rounds(self) -> Iterator[HostArray]:
        """The first piece of each split cell, then the second, and so on, but never its last."""
        goes_on = np.diff(self.source, append=-1) == 0
        active = np.flatnonzero(goes_on & (np.diff(self.source, prepend=-1) != 0))
        while len(active):
            yield active
            active = active[goes_on[active + 1]] + 1

    def _dealt(self, counts: HostArray) -> HostArray:
        """Deal a split cell's rows out at random. Exact shares would be smoother than chance, and score too low."""
        # Seeded by the data: the result repeats, and yet no two splits share their noise.
        random = np.random.default_rng(zlib.crc32(counts.sum(axis=1).tobytes() + self.share.tobytes()))
        pieces = counts[self.source]
        share_left = np.ones(len(self.source))
        for active in self._rounds():
            left = pieces[active]
            share = self.share[active]
            chance = share / np.maximum(share_left[active], share + 1e-300)
            taken = np.zeros_like(left)
            is_used = left > 0
            taken[is_used] = random.binomial(left[is_used], np.broadcast_to(chance[:, None], left.shape)[is_used])
            pieces[active] = taken
            pieces[active + 1] = left - taken
            share_left[active + 1] = share_left[active] - share
        return np.asarray(pieces)
