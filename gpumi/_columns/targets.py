"""How a job reads its target and its covariates, and what that means for the other columns."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from gpumi._arrays import Array, HostArray, Space
from gpumi._columns.coders import Edges, largest_value
from gpumi._columns.quantiles import Bins
from gpumi._columns.reading import MANY_VALUES

MERGED_LEVELS = 4
MOST_CONTINUOUS = 2  # covariates: the bins of more are too wide to hold them fixed
COVARIATE_SAMPLE = 1 << 20  # rows: their outermost bins are far thinner than the usual sample can place
_FEWEST_TAIL_ROWS = 5
_ROWS_PER_STRATUM = 4
_FEWEST_ROWS_PER_STRATUM = 1.5
_LEAK = 300  # what a covariate leaks through B bins, in null standard deviations, follows sqrt(n) / B**4


def with_tails(bins: Bins, class_counts: HostArray) -> Bins:
    """Automatic bins, with edges near both ends that are fine enough to hold the rarest of a few classes."""
    if bins.n_rows is None or not 2 <= len(class_counts) <= MANY_VALUES:
        return bins
    rarest = max(class_counts.min() / class_counts.sum(), _FEWEST_TAIL_ROWS / bins.n_rows)
    shares = [share for power in range(32) if (share := float(rarest) * 4**power) <= 0.5 / bins.count]
    return replace(bins, extra=(*shares, *(1 - share for share in shares)))


def needs_merging(bins: Bins, n_classes: int, is_binned: bool) -> bool:
    """Whether tables against such a target are so fine that a weak signal also deserves a coarse look."""
    return bins.n_rows is not None and (is_binned or n_classes > MANY_VALUES or bool(bins.extra))


def merged_levels(counts: Array) -> Array:
    """For (columns, bins) counts, the quarter of its column in which each bin's middle row lies."""
    space = Space.of(counts)
    counts = space.cast(counts, "float64")
    running = space.xp.cumulative_sum(counts, axis=1)
    middles = (running - counts / 2) / space.clip(running[:, -1:], 1e-300)
    return space.clip(space.cast(MERGED_LEVELS * middles + 1e-9, "int64"), high=MERGED_LEVELS - 1)


def merged_edges(edges: Edges, counts: Array) -> Edges:
    """Those of the edges that part the `merged_levels`. `counts` are by code."""
    space, n_edges = Space.of(counts), edges.values.shape[1]
    xp, edges, quarters = space.xp, edges.to(space), merged_levels(counts[:, : n_edges + 1])
    bounds = xp.maximum(space.arange(1, MERGED_LEVELS)[None, :], quarters[:, :1] + 1)
    places = space.search_rows(quarters, bounds) - 1
    is_edge, places = places < n_edges, space.clip(places, high=n_edges - 1)
    padding = space.full((), largest_value(edges.dtype), edges.values.dtype)
    return Edges(
        xp.where(is_edge, space.pick(edges.values, places), padding), is_edge & space.pick(edges.opens, places)
    )


def covariate_bins(n_rows: int, n_categories: int, n_continuous: int) -> Bins | None:
    """For each continuous covariate, beside so many joint categories; None if the rows allow none that is fine enough.

    Equal bins would leak in the tails, so the edges crowd towards both ends. Some move to where the columns have
    theirs: a copy of the covariate would otherwise split a stratum, and seem to explain any jump of the target there.
    """

    def most(rows_each: float) -> float:
        return min((n_rows / rows_each / n_categories) ** (1 / n_continuous), math.sqrt(n_rows)) + 1e-9

    needed = int(min((_LEAK * math.sqrt(n_rows)) ** 0.25, math.sqrt(n_rows)))
    if n_continuous > MOST_CONTINUOUS or needed > most(_FEWEST_ROWS_PER_STRATUM):
        return None
    count = max(int(most(_ROWS_PER_STRATUM)), needed, 2)
    shares = np.sin(np.pi * np.arange(1, count) / (2 * count)) ** 2
    n_bins = bins_within(Bins.automatic(n_rows), n_categories * count**n_continuous).count
    for share in np.arange(1, n_bins) / n_bins:
        shares[np.argmin(np.abs(shares - share))] = share
    return Bins(1, extra=tuple(shares))


def bins_within(bins: Bins, n_strata: int) -> Bins:
    """Automatic bins follow the rows of a stratum."""
    if bins.n_rows is None:
        return bins
    return replace(bins, count=max(Bins.automatic(math.ceil(bins.n_rows / n_strata)).count, 3))
