"""Exhaustive search for pairs of columns that say more together than apart."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpumi._arrays import HostArray, slices, to_host
from gpumi._columns.quantiles import Bins
from gpumi._counting.call import Call
from gpumi._counting.job import Job
from gpumi._counting.scoring import settle
from gpumi._counting.targets import read_target
from gpumi._selection.context import PairContext
from gpumi._selection.encode import encode_columns
from gpumi._selection.group import Group
from gpumi._selection.tiles import Tile, visit_tiles
from gpumi._statistics import significance
from gpumi._statistics.entropy import TIE, snap
from gpumi._statistics.margins import Margins

SIGNIFICANT = 0.05


def search_pairs(job: Job, k: int) -> tuple[HostArray, ...]:
    """The best pairs' positions, scores in nats, and adjusted p-values."""
    call, (_, reading, target) = job.call, settle(job)
    if reading.bins.n_rows is not None:
        reading = replace(reading, bins=Bins.for_pairs(call.n_effective))
        if target.is_binned:
            target = read_target(call, replace(job.y.settled(np.array(True)), bins=reading.bins))
    context = PairContext(call, target, "chance")
    pools = _search(call, [Group(context, each) for each in encode_columns(call, reading)], k)
    indices = np.concatenate([pool.indices for pool in pools])
    scores = np.concatenate([pool.best.scores for pool in pools])
    n_pairs = math.comb(reading.features.n_columns, 2)
    p_values = np.minimum(np.concatenate([pool.p_values() for pool in pools]) * n_pairs, 1)
    order = _ranked(indices, scores)
    order = order[np.argsort(p_values[order] >= SIGNIFICANT, kind="stable")[:k]]
    return indices[order], snap(scores[order]), p_values[order]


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
        context, null = self._group.context, self._group.context.target.null
        p_values = np.empty(len(self.best.scores))
        for part in slices(len(p_values), 4096):
            information, sizes, repeats = map(
                to_host,
                self._group.per_pair(
                    self.best.columns[part],
                    self._partners,
                    self.best.places[part],
                    lambda sums: [context.joint(context.pair_sums(sums)).information, *sums.margins.stackable()],
                ),
            )
            shape = null.shape(Margins(sizes, repeats))
            # Single scores below chance add to synergy, but are no evidence.
            excess = null.n_rows * np.minimum(self.best.scores[part], information)
            p_values[part] = significance.p_values(np.maximum(shape.mean + excess, 0), shape, null)
        return p_values


def _search(call: Call, groups: Sequence[Group], k: int) -> list[_Pool]:
    pools = {(partners, group): _Pool(partners, group, k) for partners in groups for group in groups}
    for tile, found in visit_tiles(call, groups, None, lambda tile: pools[tile.partners, tile.group].contenders(tile)):
        pools[tile.partners, tile.group].add(found)
    for pool in pools.values():
        pool.settle()
    return list(pools.values())


def _ranked(indices: HostArray, scores: HostArray) -> HostArray:
    by_index = np.lexsort(indices.T[::-1])
    return np.asarray(by_index[significance.rank_order(scores[by_index])])
