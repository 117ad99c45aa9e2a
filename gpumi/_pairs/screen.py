"""Bounds the interaction of every pair in a tile, from the sums that the pair kernels give."""

from __future__ import annotations

import threading

import numpy as np

from gpumi._arrays import Array, HostArray, to_host
from gpumi._counting.call import Call
from gpumi._counting.make_targets import target_on_rows
from gpumi._pairs.context import Joint, PairContext
from gpumi._pairs.dependence import screened_by_kernel
from gpumi._pairs.group import ColumnGroup
from gpumi._pairs.tiles import Tile
from gpumi._statistics.interaction import leftover_bound, prospects
from gpumi._statistics.margins import equal_rows
from gpumi._statistics.target import Target

_FEWEST_PAIRS = 512  # a smaller tile is fitted as quickly as it is screened
_FEW_FREEDOMS = 12  # of I(X; W | Y); with more, chance alone takes too many pairs over a floor


class Screen:
    def __init__(self, context: PairContext, strata: Target | None, level: float) -> None:
        """`level` is the p-value below which a pair is significant."""
        self._context = context
        self._strata = strata
        self._level = level
        self._lock = threading.Lock()
        self._contexts: list[tuple[HostArray, PairContext]] | None = None
        self._parts: dict[ColumnGroup, list[ColumnGroup]] = {}
        self._gaps: dict[ColumnGroup, Array] = {}

    def bounds(self, tile: Tile) -> tuple[Array, Array]:
        """For each pair of the tile, a score that it cannot exceed, and whether it may be significant."""
        call = self._context.call
        space = self._context.space
        shape = (len(tile.places), tile.columns.stop - tile.columns.start)
        # With importances, each stratum has its own effective size, which the kernels' null knows nothing of.
        if tile.size < _FEWEST_PAIRS or (self._strata is not None and self._strata.squares is not None):
            return space.full(shape, np.inf, "float64"), space.full(shape, True, "bool")
        leftover = mean = space.full(shape, 0, "float64")
        for partners, group in zip(self._by_stratum(tile.partners), self._by_stratum(tile.group), strict=True):
            x = Joint(*(each[tile.rows][:, None] for each in partners.singles.joint))
            w = Joint(*(each[tile.columns] for each in group.singles.joint))
            own = _leftover_and_mean(group.context, x, w, group.tile(tile.columns, partners, tile.places))
            leftover = leftover + own[0]
            mean = mean + own[1]
        n_rows = self._context.total
        if call.keywords.missing == "drop":
            # Part of a table leaves no more than all of it, but of its null mean nothing is known.
            gaps = self._gaps_of(tile.partners)[tile.rows][:, None] + self._gaps_of(tile.group)[tile.columns]
            mean = space.xp.where(gaps > 0, 0.0, mean)
            n_rows = space.clip(n_rows - gaps, 1e-9)
        return prospects(space.clip(leftover, 0), mean, n_rows, self._level)

    def suits_floor(self, tile: Tile) -> bool:
        freedom = (tile.partners.n_levels - 1) * (tile.group.n_levels - 1) * self._context.target.n_classes
        is_plain = self._strata is None and self._context.call.keywords.missing != "drop"
        return is_plain and tile.group.kernels.screens and freedom <= _FEW_FREEDOMS

    def bounds_above(self, tile: Tile, floor: float) -> tuple[HostArray, HostArray, HostArray] | None:
        """The flat places and `bounds` of pairs whose leftover may exceed its mean by `floor`, if a kernel can tell."""
        if not (passed := screened_by_kernel(tile, floor)):
            return None
        n_rows = np.array(float(self._context.call.n_rows))
        return passed.found, *prospects(passed.statistic, passed.mean, n_rows, self._level)

    def _by_stratum(self, group: ColumnGroup) -> list[ColumnGroup]:
        """The same columns, on the rows of each stratum in which y varies."""
        if self._strata is None:
            return [group]
        with self._lock:
            if self._contexts is None:
                strata = (rows for _, rows in equal_rows(to_host(self._strata.codes)[:, None]))
                contexts = ((rows, self._context_of(rows)) for rows in strata)
                self._contexts = [(rows, each) for rows, each in contexts if each.target.n_classes > 1]
            if group not in self._parts:
                self._parts[group] = [
                    ColumnGroup(context, group.encoded._replace(codes=group.codes.join([group.codes.take_rows(rows)])))
                    for rows, context in self._contexts
                ]
            return self._parts[group]

    def _context_of(self, rows: HostArray) -> PairContext:
        index = self._context.space.put(rows)
        call = self._context.call.part(index)
        return PairContext(call, target_on_rows(call, self._context.target, index), "chance")

    def _gaps_of(self, group: ColumnGroup) -> Array:
        with self._lock:
            if group not in self._gaps:
                self._gaps[group] = _missing_weights(self._context.call, group)
            return self._gaps[group]


def _leftover_and_mean(context: PairContext, x: Joint, w: Joint, pair: Joint) -> tuple[Array, Array]:
    leftover = context.total * leftover_bound(x, w, pair, context.target.entropy)
    return leftover, context.space.clip(pair.extra - x.extra - w.extra, 0)


def _missing_weights(call: Call, group: ColumnGroup) -> Array:
    space = call.engine.space
    parts = []
    for columns in call.engine.batches(len(group), call.n_rows):
        weights = space.cast(group.are_missing(columns), "float64")
        parts.append(space.xp.sum(weights if call.weights is None else weights * call.weights, axis=1))
    return space.xp.concat(parts)
