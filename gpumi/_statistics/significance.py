"""P-values that hold in the far tail, and q-values. docs/internals/scoring.md gives the reasons."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpumi._arrays import Array, HostArray, to_host
from gpumi._statistics.entropy import TIE, n_log_n
from gpumi._statistics.margins import Margins, equal_rows
from gpumi._statistics.null import Null, NullShape

_EXACT_TABLES = 2048  # a 2 x 2 table with no more possibilities than this gets its exact p-value


class Significance(NamedTuple):
    """How results that were pickled at 0fe7021 hold their p-values."""

    p_values: HostArray
    z: HostArray
    spread: HostArray


def table_p_values(information: Array, margins: Margins, null: Null) -> HostArray:
    """The p-values of columns' plug-in information in nats."""
    margins = margins.to_host()
    examples, kinds = _alike(margins) if null.is_shared else (slice(None), slice(None))
    shape = NullShape(*(each[kinds] for each in null.shape(margins.take(examples))))
    return p_values(to_host(information) * null.totals, shape, null)


def p_values(statistic: HostArray, shape: NullShape, null: Null) -> HostArray:
    """The chance, under shuffled labels, of G = n x MI at least as large as `statistic`."""
    p = _approximate(_deflated(statistic, shape, null), shape)
    smallest = shape.fourfold[:, :2].min(axis=1)
    exact = np.flatnonzero((smallest > 0) & (smallest <= _EXACT_TABLES))
    for margins, group in equal_rows(shape.fourfold[exact]):
        p[exact[group]] = _exact(statistic[exact[group]], *margins.tolist())
    return p


def _deflated(statistic: HostArray, shape: NullShape, null: Null) -> HostArray:
    """The statistic as it would be if the weights did not follow the classes."""
    mean_factor, largest_factor = null.inflation
    return np.asarray(np.maximum(shape.mean + (statistic - mean_factor * shape.mean) / largest_factor, 0))


def _alike(margins: Margins) -> tuple[HostArray, HostArray]:
    """One example column for each set of level sizes, and each column's example. Rare words share a few sets."""
    everyone = np.arange(len(margins.sizes))
    if margins.repeats is not None:
        return everyone, everyone
    multipliers = np.random.default_rng(0).integers(0, 2**64, margins.sizes.shape[1], np.uint64)
    _, examples, kinds = np.unique(
        margins.sizes.astype(np.uint64) @ multipliers, return_index=True, return_inverse=True
    )
    return (examples, kinds) if np.array_equal(margins.sizes[examples[kinds]], margins.sizes) else (everyone, everyone)


def _exact(statistic: HostArray, a: int, b: int, n: int) -> HostArray:
    """Exact p-values, from listing all 2 x 2 tables whose smaller margins are a and b."""
    from scipy.special import gammaln

    shared = np.arange(min(a, b) + 1)
    cells = np.stack([shared, a - shared, b - shared, n - a - b + shared])
    possible = n_log_n(cells).sum(axis=0) - n_log_n(np.array([a, n - a, b, n - b])).sum() + n * np.log(n)
    ways = -gammaln(cells + 1).sum(axis=0)
    order = np.argsort(possible)
    tail = np.cumsum(np.exp(ways - ways.max())[order[::-1]])[::-1]
    places = np.searchsorted(possible[order], statistic - n * TIE)
    return np.asarray(tail[np.minimum(places, len(tail) - 1)] / tail[0])


def _approximate(statistic: HostArray, null: NullShape) -> HostArray:
    from scipy.special import gammaincc

    # A shifted gamma with the null's mean and variance, and a tail no lighter than chi-square's.
    scale = np.maximum(null.variance / np.maximum(null.mean, 1e-300), 1)
    shape = np.maximum(null.variance / scale**2, 0.5)
    smooth = gammaincc(shape, np.maximum(shape + (statistic - null.mean) / scale, 0))

    statistic = statistic / null.scale  # the two bounds below are for G in rows

    # Where a cell can be empty, single tables of probability about exp(-G) carry the tail.
    lumpy = null.widest * np.exp(-statistic) * (statistic >= null.smallest_cell)

    # Chernoff's bound for a gamma with twice chi-square's shape caps a tail that `scale` made too heavy. In thin
    # strata the mean of G is above half the degrees of freedom, and then sets that shape.
    freedom = np.maximum(np.maximum(null.freedom, 2 * null.mean / null.scale), 1)
    excess = np.maximum(statistic / freedom, 1)
    bound = np.exp(freedom * (1 - excess + np.log(excess)))

    is_fixed = null.variance < 1e-12  # every shuffle gives the same score
    return np.where(is_fixed, 1.0, np.minimum(np.maximum(smooth, lumpy), bound))


def q_values(p: HostArray) -> HostArray:
    """The p-values after Benjamini and Hochberg's adjustment."""
    order = np.argsort(p)[::-1]
    adjusted = np.empty_like(p)
    adjusted[order] = np.minimum.accumulate(p[order] * len(p) / np.arange(len(p), 0, -1))
    return adjusted


def rank_order(scores: HostArray) -> HostArray:
    """The indices of the scores, best first. Ties, to within rounding, go to the lowest index."""
    order = np.argsort(-scores, kind="stable")
    tie_groups = np.cumsum(np.diff(scores[order], prepend=np.inf) < -TIE)
    return np.asarray(order[np.lexsort((order, tie_groups))])
