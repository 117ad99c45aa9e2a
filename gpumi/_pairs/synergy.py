"""Exhaustive search for pairs of columns that interact. A bound screens all, and the contenders are fitted."""

from __future__ import annotations

import itertools
import math
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gpumi._arrays import Array, HostArray, Space, slices, to_host
from gpumi._columns.quantiles import BinRule
from gpumi._counting.make_targets import read_target
from gpumi._pairs.additive import additive_p_value
from gpumi._pairs.context import PairContext
from gpumi._pairs.encode import encode_columns
from gpumi._pairs.fitting import Fitter
from gpumi._pairs.group import ColumnGroup
from gpumi._pairs.scored_pairs import ScoredPairs, pair_indices, tie_order
from gpumi._pairs.screen import Screen
from gpumi._pairs.tiles import Tile, visit_tiles
from gpumi._scoring.job import Job, TermJob
from gpumi._scoring.scoring import score_job
from gpumi._statistics.entropy import TIE
from gpumi._statistics.interaction import Needs, least_excess

SIGNIFICANT = 0.05
_MOST_RIVALS = 50  # that a confirming p-value is adjusted for; the first test has paid for the search
_SLACK = 1e-9  # nats by which a bound may be too low, since its null is interpolated
_FEWEST_FITS = 256  # at a time
_MOST_WAITING = 1 << 16
_CORNER = 1024  # columns


class _Contenders(NamedTuple):
    places: HostArray  # (pairs, 2): among a tile's partners, and in its group
    bounds: HostArray
    may_be_significant: HostArray


def search_pairs(job: Job, k: int) -> ScoredPairs:
    """The `k` pairs that interact most, with p-values that are adjusted for all pairs."""
    scored, job = score_job(job)
    terms = job.for_terms(scored)
    call, reading, _, labels, strata = terms
    if reading.bins.is_automatic:
        bins = BinRule.for_pairs(call.n_effective // (1 if strata is None else strata.n_classes))
        reading = replace(reading, bins=bins)
        if labels.is_binned:
            labels = read_target(call, replace(terms.y, bins=bins))
    terms = terms._replace(reading=reading, labels=labels)
    context = PairContext(call, labels, "chance")
    groups = [ColumnGroup(context, each) for each in encode_columns(call, reading)]
    search = _Search(terms, context, k, partial(additive_p_value, job, terms))
    tiles = visit_tiles(call, groups, None, search.contenders)
    for (partners, group), visited in itertools.groupby(tiles, lambda each: (each[0].partners, each[0].group)):
        waiting: list[_Contenders] = []
        for _, contenders in visited:
            waiting.append(contenders)
            if len(waiting) > 256 or sum(len(each.bounds) for each in waiting) > _MOST_WAITING:
                search.settle(partners, group, waiting)
                waiting = []
        search.settle(partners, group, waiting)
    return search.best


class _Search:
    """The best pairs so far: those that are significant by score, and then the rest."""

    def __init__(self, job: TermJob, context: PairContext, k: int, confirm: Callable[[HostArray], float]) -> None:
        self._confirm = confirm
        self._confirming: dict[tuple[int, ...], float] = {}
        self._k = k
        self._n_pairs = math.comb(job.reading.features.n_columns, 2)
        self._level = SIGNIFICANT / self._n_pairs
        self._screen = Screen(context, job.strata, self._level)
        self._fitter = Fitter(job)
        self._round = max(2 * k, _FEWEST_FITS)  # pairs that are fitted before the others are looked at again
        self._lock = threading.Lock()
        self.best = ScoredPairs.joined()

    def contenders(self, tile: Tile) -> _Contenders:
        """A tile's pairs that may be among the best; only these leave the device."""
        if screened := self._screened(tile):
            found, bounds, may_be_significant = screened
            is_wanted = self._may_enter(bounds, may_be_significant)
        else:
            found = None
            bounds, may_be_significant = self._screen.bounds(tile)
            is_wanted = tile.once(self._may_enter(bounds, may_be_significant))
        xp = Space.of(bounds).xp
        (wanted,) = xp.nonzero(xp.reshape(is_wanted, (-1,)))
        bounds, may_be_significant = (xp.reshape(each, (-1,)) for each in (bounds, may_be_significant))

        def fetched(wanted: Array) -> _Contenders:
            places = np.c_[tile.in_groups(wanted if found is None else xp.take(found, wanted))]
            return _Contenders(places, *(to_host(xp.take(each, wanted)) for each in (bounds, may_be_significant)))

        if (len(self.best.scores) < self._k or screened) and self._round < wanted.shape[0]:
            # Little can be ruled out until the most promising are fitted.
            wanted = xp.take(wanted, xp.argsort(-xp.take(bounds, wanted), stable=False))
            self._fit(tile.partners, tile.group, fetched(wanted[: self._round]).places)
            wanted = wanted[self._round :]
            wanted = wanted[self._may_enter(xp.take(bounds, wanted), xp.take(may_be_significant, wanted))]
        return fetched(wanted)

    def _screened(self, tile: Tile) -> tuple[Array, Array, Array] | None:
        """The pairs above a floor, if a kernel keeps only those. A corner of the first large tile gives that floor."""
        if tile.size <= _CORNER**2 or not self._screen.suits_floor(tile):
            return None
        if len(self.best.scores) < self._k:
            self.settle(tile.partners, tile.group, [self.contenders(tile.corner(_CORNER))])
        if len((best := self.best).scores) < self._k:
            return None
        floor = tile.group.context.call.n_rows * (float(best.scores[-1]) - _SLACK)
        significant = least_excess(0.0, self._level)
        return self._screen.bounds_above(tile, (max if best.p_values[-1] < SIGNIFICANT else min)(floor, significant))

    def settle(self, partners: ColumnGroup, group: ColumnGroup, waiting: list[_Contenders]) -> None:
        """Fit the most promising first, since they rule out others."""
        if not waiting:
            return
        places, bounds, may_be_significant = map(np.concatenate, zip(*waiting, strict=True))
        keys = tie_order(_indices(partners, group, places))
        left = np.lexsort((keys, -bounds))
        size = self._round
        while True:
            left = left[self._may_enter(bounds[left], may_be_significant[left], keys[left])]
            if not len(left):
                return
            self._fit(partners, group, places[left[:size]])
            left = left[size:]
            size = 2 * size

    def _may_enter(self, bounds: Array, may_be_significant: Array, keys: HostArray | None = None) -> Array:
        """Which pairs may be among the best. With their `keys`, those that could only lose a tie are ruled out too."""
        best = self.best
        if len(best.scores) < self._k:
            return bounds > -math.inf
        floor = float(best.scores[-1])
        may_pass = bounds > floor - _SLACK
        if keys is not None:
            may_pass &= (bounds > floor + TIE) | (keys < tie_order(best.indices[-1:]))
        return may_pass & may_be_significant if best.p_values[-1] < SIGNIFICANT else may_pass | may_be_significant

    def _fit(self, partners: ColumnGroup, group: ColumnGroup, places: HostArray) -> None:
        parts = [places[part] for part in slices(len(places), self._fitter.batch(partners, group))]
        needs = Needs(self._level, 1 / self._n_pairs, self._may_enter)  # not kept: a cycle would hold device memory
        fits = group.context.call.engine.map(
            lambda engine, part: self._fitter.fit(engine, partners, group, part, needs), parts
        )
        scores, p_values = map(np.concatenate, zip(*fits, strict=True))
        new = ScoredPairs(_indices(partners, group, places), scores, np.minimum(p_values * self._n_pairs, 1))
        with self._lock:
            found = ScoredPairs.joined(self.best, new).ranked()  # a corner's pairs come twice
            self._confirm_leaders(found)
            self.best = found.take(np.argsort(found.p_values >= SIGNIFICANT, kind="stable")[: self._k])

    def _confirm_leaders(self, found: ScoredPairs) -> None:
        """Raises the p-values of significant pairs whose effects add up after all, until `k` have held."""
        n_held = 0
        n_rivals = min(self._n_pairs, _MOST_RIVALS)
        for place in np.flatnonzero(found.p_values < SIGNIFICANT):
            pair = tuple(found.indices[place].tolist())
            if pair not in self._confirming:
                self._confirming[pair] = min(n_rivals * self._confirm(found.indices[place]), 1)
            if self._confirming[pair] >= SIGNIFICANT:
                found.p_values[place] = self._confirming[pair]
            elif (n_held := n_held + 1) == self._k:
                return


def _indices(partners: ColumnGroup, group: ColumnGroup, places: HostArray) -> HostArray:
    return pair_indices(partners.positions[places[:, 0]], group.positions[places[:, 1]])
