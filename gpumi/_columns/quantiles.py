"""How many bins a column gets, and their edges from its sorted values. docs/columns.md states the rules."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpumi._arrays import Array, HostArray, Space, host_dtype
from gpumi._columns.coders import Edges, largest_value

WEIGHT_ROUNDING = 1e-10  # of the total weight: sums closer than this count as equal
FEWEST_SCORING_BINS = 8
FEWEST_TAIL_ROWS = 5
MANY_VALUES = 32  # as many as automatic bins can be


@dataclass(frozen=True)
class BinRule:
    """How finely a column is cut into bins."""

    count: int
    n_rows: int | None = None  # that automatic bins are for; a thin remainder beside heavy values gets fewer
    extra: tuple[float, ...] = ()  # the shares of the rows at which there are further edges

    @property
    def is_automatic(self) -> bool:
        """Whether the number of bins follows the number of rows, and was not set by the user."""
        return self.n_rows is not None

    @property
    def most(self) -> int:
        return self.count + len(self.extra)

    @classmethod
    def automatic(cls, n_rows: int) -> BinRule:
        return cls(next((count for count in range(2, 32) if count**3 >= n_rows), 32), n_rows)

    def for_scoring(self) -> BinRule:
        """These bins, made finer for few rows: a trend needs more ranks than a table. Each bin keeps two rows."""
        if self.n_rows is None:
            return self
        return replace(self, count=max(self.count, min(FEWEST_SCORING_BINS, self.n_rows // 2)))

    @classmethod
    def for_pairs(cls, n_rows: int) -> BinRule:
        """Bins for the sparse table of two columns and a target. The fifth root suits three dimensions."""
        return cls(min(max(round(n_rows**0.2), 2), 9), n_rows)

    def within(self, n_strata: int) -> BinRule:
        """The bins to use within strata: automatic ones are sized for the rows of an average stratum."""
        if self.n_rows is None:
            return self
        return replace(self, count=max(BinRule.automatic(math.ceil(self.n_rows / n_strata)).count, 3))

    def with_tails(self, class_counts: HostArray, rarest: float = 1) -> BinRule:
        """Automatic bins, with further edges near both ends so that an end bin can isolate the rarest class.

        Among many labels, `rarest` is the smallest share of any class. Using it lets the labels share their edges.
        """
        own = class_counts.min() / class_counts.sum()
        if self.n_rows is None or not 2 <= len(class_counts) <= MANY_VALUES or not self.needs_tails(own):
            return self
        finest = max(float(min(own, rarest)), FEWEST_TAIL_ROWS / self.n_rows)
        candidates = (finest * 4**power for power in range(32))
        shares = [share for share in candidates if self.needs_tails(share)]
        return replace(self, extra=(*shares, *(1 - share for share in shares)))

    def needs_tails(self, shares: Any) -> Any:
        """Whether a class with each of these shares of the rows would fill at most half a bin."""
        least = math.inf if self.n_rows is None else FEWEST_TAIL_ROWS / self.n_rows
        return np.maximum(shares, least) <= 0.5 / self.count


class _Sorted:
    """Columns as ascending rows, NaN last. A rank is an amount of weight from the left."""

    def __init__(self, values: Array, weights: Array | None) -> None:
        self.values = values
        self.space = space = Space.of(values)
        xp = space.xp
        n_columns, length = values.shape
        self.has_gaps = xp.isdtype(values.dtype, "real floating") and bool(xp.any(xp.isnan(values[:, -1])))
        self.present = space.full((n_columns, 1), length, "int64")  # the places before the first NaN
        if self.has_gaps:
            self.present = space.search_rows(values, space.full((n_columns, 1), np.inf, values.dtype), inclusive=True)
        # The weight before each place and in all; None if every value weighs 1.
        self.running = None if weights is None else xp.cumulative_sum(weights, axis=1, include_initial=True)
        self.total = self.rank(self.present)

    def rank(self, place: Array) -> Array:
        return self.space.cast(place, "float64") if self.running is None else self.space.pick(self.running, place)

    def value_at(self, rank: Array) -> Array:
        """The first value at which the running weight reaches `rank`."""
        space = self.space
        xp = space.xp
        rank = rank - WEIGHT_ROUNDING * self.total
        reached = space.cast(xp.ceil(rank), "int64") if self.running is None else space.search_rows(self.running, rank)
        return space.pick(self.values, space.clip(xp.minimum(reached, self.present) - 1, 0))


def quantile_edges(values: Array, weights: Array | None, bins: BinRule) -> Edges:
    """Edges for each row of `values`, which is ascending with NaN last; `weights` goes with it."""
    edges = _even_edges(_Sorted(values, weights), bins)
    return with_edges_at(edges, values, weights, bins.extra) if bins.extra else edges


def with_edges_at(edges: Edges, values: Array, weights: Array | None, shares: tuple[float, ...]) -> Edges:
    """Add edges at these shares of each sorted row. A value that two edges fall on gets a bin to itself."""
    columns = _Sorted(values, weights)
    xp = columns.space.xp
    added = columns.value_at(columns.total * columns.space.put(np.array(shares)))
    is_used = xp.concat([edges.are_used, added == added], axis=1)
    return _edges_from_list(xp.concat([edges.values, added], axis=1), is_used)


def _even_edges(columns: _Sorted, bins: BinRule) -> Edges:
    space = columns.space
    # A value that fills a bin covers two neighbouring points of this grid; usually none does.
    grid = columns.value_at(columns.total * (space.arange(1, 2 * bins.count + 1, "float64") / (2 * bins.count)))
    if columns.has_gaps or bool(space.xp.any(grid[:, 1:] == grid[:, :-1])):
        return _edges_around_heavy_values(columns, grid[:, 1::2], bins)
    edges = grid[:, 1:-1:2]
    return Edges(edges, space.full(edges.shape, False, "bool"))


def _edges_around_heavy_values(columns: _Sorted, candidates: Array, bins: BinRule) -> Edges:
    space = columns.space
    xp = space.xp
    total = columns.total
    slack = WEIGHT_ROUNDING * total
    everything = columns.rank(space.full(total.shape, columns.values.shape[1], "int64"))

    def rows_in(weight: Array) -> Array:
        return weight + np.inf if bins.n_rows is None else weight / everything * bins.n_rows + 1e-6

    def thinned(n_bins: Array, weight: Array, where: Array) -> Array:
        return xp.where(where, xp.minimum(n_bins, space.clip(xp.floor(rows_in(weight) ** (1 / 3)), 1)), n_bins)

    # Missing is a heavy value too, if it would fill a bin.
    n_bins = thinned(xp.full_like(total, bins.count), total, everything - total >= everything / bins.count - slack)
    start = columns.rank(space.search_rows(columns.values, candidates))
    stop = columns.rank(space.search_rows(columns.values, candidates, inclusive=True))
    is_new = xp.concat([total > 0, candidates[:, 1:] != candidates[:, :-1]], axis=1)
    heavy = is_new & (total > 0) & (stop - start >= total / n_bins - slack)
    n_heavy = xp.sum(space.cast(heavy, "float64"), axis=1, keepdims=True)
    skipped = xp.cumulative_sum(space.cast(heavy, "float64") * (stop - start), axis=1, include_initial=True)
    rest = total - skipped[:, -1:]
    rest_bins = thinned(space.clip(n_bins - n_heavy, 1), rest, n_heavy > 0)

    # Cut the rest evenly, then shift each rank past the heavy values before it.
    steps = space.arange(1, bins.count + 1, "float64")
    ranks = rest * (steps / rest_bins)
    passed = space.search_rows(stop - skipped[:, 1:], ranks - slack)
    light = columns.value_at(ranks + space.pick(skipped, passed))
    is_light = (steps < rest_bins) & (rest > slack)

    n_distinct = space.cast(count_distinct(columns.values)[:, None], "float64")
    n_distinct = xp.where(columns.present > 0, n_distinct, 0.0)
    n_light = n_distinct - n_heavy
    keeps_own = (n_distinct <= bins.count) & ((n_light <= rest_bins) | (2 * n_light <= rows_in(rest)))
    if bool(xp.any(keeps_own)):
        light = xp.where(keeps_own, first_distinct(columns.values, bins.count), light)
        is_light = xp.where(keeps_own, steps <= n_distinct, is_light)
    return _edges_from_list(
        xp.concat([candidates, candidates, light], axis=1), xp.concat([heavy, heavy, is_light], axis=1)
    )


def count_distinct(values: Array) -> Array:
    """How many values each sorted row has beside NaN; 1 for a row of nothing else."""
    return Space.of(values).xp.count_nonzero(values[:, 1:] > values[:, :-1], axis=1) + 1


def first_distinct(values: Array, count: int) -> Array:
    """The first `count` distinct values of each sorted row; rows with fewer are filled with their last."""
    space = Space.of(values)
    n_columns, length = values.shape
    wanted = space.xp.broadcast_to(space.arange(0, count), (n_columns, count))
    return space.pick(values, space.clip(space.search_rows(space.run_numbers(values), wanted), high=length - 1))


def distinct_edges(values: Array) -> Edges:
    """An edge at each distinct value of each sorted row but NaN."""
    space = Space.of(values)
    xp = space.xp
    padding = space.full((), largest_value(np.dtype(host_dtype(values))), values.dtype)
    is_new = xp.concat([values[:, :1] == values[:, :1], values[:, 1:] > values[:, :-1]], axis=1)
    listed = xp.sort(xp.where(is_new, values, padding), axis=1, stable=False)[:, : int(xp.max(count_distinct(values)))]
    return Edges(listed, space.full(listed.shape, False, "bool"))


def edges_around(values: Array) -> Edges:
    """Edges that give each listed value its own bin, with an odd code. Other values are strays, with even codes."""
    xp = Space.of(values).xp
    twice = xp.concat([values, values], axis=1)
    return _edges_from_list(twice, twice == twice)


def _edges_from_list(listed: Array, is_used: Array) -> Edges:
    """Edges from unsorted values. A value listed once closes a bin; one listed more often has a bin to itself."""
    space = Space.of(listed)
    xp = space.xp
    padding = space.full((), largest_value(np.dtype(host_dtype(listed))), listed.dtype)
    places = space.arange(0, listed.shape[1])

    def compact(values: Array, keep: Array) -> tuple[Array, Array]:
        kept = places < xp.count_nonzero(keep, axis=1)[:, None]
        return xp.sort(xp.where(keep, values, padding), axis=1, stable=False), kept

    values, is_used = compact(listed, is_used)
    is_needed = xp.concat([is_used[:, :2], is_used[:, 2:] & (values[:, 2:] != values[:, :-2])], axis=1)
    values, is_used = compact(values, is_needed)
    never = space.full((values.shape[0], 1), False, "bool")
    opens = xp.concat([is_used[:, 1:] & (values[:, 1:] == values[:, :-1]), never], axis=1)
    width = max(int(xp.max(xp.count_nonzero(is_used, axis=1))), 1)
    return Edges(values[:, :width], opens[:, :width])
