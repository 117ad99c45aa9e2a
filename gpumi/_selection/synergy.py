"""Exhaustive search for pairs of columns that say more together than apart."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpumi._arrays import HostArray, call_scope, slices, to_host
from gpumi._counting.codes import bin_codes
from gpumi._counting.job import Job
from gpumi._counting.variable import as_variable
from gpumi._encoding.bin_edges import BinsArgument
from gpumi._encoding.quantiles import Bins
from gpumi._engines.full_gpu import shares_gpu
from gpumi._inputs.features import column_names
from gpumi._inputs.options import Auto, Discrete, EngineName, Missing, Placement, nats_per_unit
from gpumi._inputs.read import read_features_and_target
from gpumi._measures import significance
from gpumi._measures.entropy import TIE, snap
from gpumi._measures.margins import Margins
from gpumi._memory import check_fits
from gpumi._pairs.context import PairContext
from gpumi._pairs.encode import encode_groups
from gpumi._pairs.group import Group, margin_arrays
from gpumi._pairs.sparse_group import as_group
from gpumi._pairs.tiles import Tile, visit_tiles
from gpumi._scoring.score import prepare_job
from gpumi._scoring.scores import rank_order
from gpumi._selection.prepare import check_k, settle_reading
from gpumi._selection.results import Pairs

SIGNIFICANT = 0.05


@shares_gpu
def top_pairs(
    X: Any,
    y: Any,
    k: int,
    *,
    base: float = math.e,
    discrete: Discrete = "auto",
    discrete_y: Auto | bool = "auto",
    bins: BinsArgument = "auto",
    missing: Missing = "category",
    sample_weight: Any = None,
    device: str | None = None,
    engine: EngineName = "auto",
    n_jobs: int | None = None,
    progress: bool | Auto = "auto",
) -> Pairs:
    """The `k` pairs of columns of `X` with the most synergy about `y`, out of all pairs.

    Synergy is I(X, W; Y) - I(X; Y) - I(W; Y), with each term chance-corrected. Pairs whose adjusted p-value is
    below 0.05 come first, so that noise with many levels cannot displace them. Columns are read as
    `score_features` reads them, but automatic bins number about n ** (1/5). docs/api.md describes the keywords.

    >>> X = [[0, 0, 0], [0, 0, 1], [1, 0, 0], [1, 0, 1]] * 5
    >>> top_pairs(X, [0, 1, 1, 0] * 5, 1).names
    [('x0', 'x2')]
    """
    unit, placement = nats_per_unit(base), Placement(device, engine, n_jobs, progress)
    features, target = read_features_and_target(X, y)
    n_pairs = math.comb(features.n_columns, 2)
    if not n_pairs:
        raise ValueError("X needs at least two columns to have a pair")
    check_k(k, n_pairs, "pairs of columns")
    check_fits(400 * k, f"{k} pairs", "ask for fewer")
    with call_scope():
        job, reading, against = prepare_job(
            features, target, placement, discrete, discrete_y, bins, missing, sample_weight, features.n_rows * n_pairs
        )
        reading = settle_reading(job, reading, against)
        if reading.bins.n_rows is not None:
            reading = replace(reading, bins=Bins.for_pairs(job.n_effective))
            if against.source is not None and against.is_binned:
                coarse = replace(job.reading(target, False, "discrete_y"), bins=reading.bins)
                against = as_variable(job, bin_codes(job, coarse, against.source.block))
        context = PairContext(job, against, "chance")
        pools = _search(job, [as_group(context, each) for each in encode_groups(job, reading)], k)
        indices = np.concatenate([pool.indices for pool in pools])
        scores = np.concatenate([pool.best.scores for pool in pools])
        p_values = np.minimum(np.concatenate([pool.p_values() for pool in pools]) * n_pairs, 1)
    order = _ranked(indices, scores)
    order = order[np.argsort(p_values[order] >= SIGNIFICANT, kind="stable")[:k]]
    first, second = (column_names(features.names, each) for each in indices[order].T)
    names = list(zip(first, second, strict=True))
    return Pairs(indices[order], names, snap(scores[order]) / unit, p_values[order], n_pairs, base)


class _Found(NamedTuple):
    places: HostArray  # among a pool's partners
    columns: HostArray
    scores: HostArray


class _Pool:
    """The best pairs between two groups. Their tables are of like size, so chance treats them alike."""

    def __init__(self, partners: Group, group: Group, k: int) -> None:
        self._partners, self._group, self._k = partners, group, k
        self.best = _Found(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))
        self._waiting: list[_Found] = []
        self._floor = -np.inf  # the k-th best score so far

    @property
    def indices(self) -> HostArray:
        return np.sort(np.c_[self._partners.positions[self.best.places], self._group.positions[self.best.columns]])

    def contenders(self, tile: Tile) -> _Found:
        """A tile's pairs that may be among the best; only these leave the device."""
        space, xp = self._group.context.space, self._group.context.space.xp
        synergy = self._group.tile(tile.columns, self._partners, tile.places).information
        synergy = synergy - self._partners.singles.joint.information[tile.rows][:, None]
        synergy = synergy - self._group.singles.joint.information[tile.columns]
        if tile.meets_diagonal:
            is_above = space.put(tile.places)[:, None] < space.arange(tile.columns.start, tile.columns.stop)
            synergy = xp.where(is_above, synergy, -xp.inf)
        synergy = xp.reshape(synergy, (-1,))
        floor = self._floor
        if floor == -np.inf and tile.size > self._k:
            floor = float(xp.sort(synergy, stable=False)[-self._k])
        (found,) = xp.nonzero(synergy > floor - TIE)
        places, columns = np.divmod(to_host(found), tile.columns.stop - tile.columns.start)
        return _Found(places + tile.rows.start, columns + tile.columns.start, to_host(xp.take(synergy, found)))

    def add(self, found: _Found) -> None:
        self._waiting.append(found)
        if sum(len(each.scores) for each in self._waiting) >= self._k or len(self._waiting) > 256:
            self.settle()

    def settle(self) -> None:
        self.best, self._waiting = _Found(*map(np.concatenate, zip(self.best, *self._waiting, strict=True))), []
        order = _ranked(self.indices, self.best.scores)[: self._k]
        self.best = _Found(*(each[order] for each in self.best))
        if len(order) == self._k:
            self._floor = self.best.scores[-1]

    def p_values(self) -> HostArray:
        """Unadjusted: the chance that the pair's own information exceeds its mean by as much as its synergy."""
        context, null = self._group.context, self._group.context.against.null
        p_values = np.empty(len(self.best.scores))
        for part in slices(len(p_values), 4096):
            information, sizes, repeats = map(
                to_host,
                self._group.per_pair(
                    self.best.columns[part],
                    self._partners,
                    self.best.places[part],
                    lambda tally: [context.joint(context.sums_of(tally)).information, *margin_arrays(tally)],
                ),
            )
            shape = null.shape(Margins(sizes, repeats))
            # Single scores below chance add to synergy, but are no evidence.
            excess = null.n_rows * np.minimum(self.best.scores[part], information)
            p_values[part] = significance.p_values(np.maximum(shape.mean + excess, 0), shape, null)
        return p_values


def _search(job: Job, groups: Sequence[Group], k: int) -> list[_Pool]:
    pools = {(partners, group): _Pool(partners, group, k) for partners in groups for group in groups}
    for tile, found in visit_tiles(job, groups, None, lambda tile: pools[tile.partners, tile.group].contenders(tile)):
        pools[tile.partners, tile.group].add(found)
    for pool in pools.values():
        pool.settle()
    return list(pools.values())


def _ranked(indices: HostArray, scores: HostArray) -> HostArray:
    by_index = np.lexsort(indices.T[::-1])
    return np.asarray(by_index[rank_order(scores[by_index])])
