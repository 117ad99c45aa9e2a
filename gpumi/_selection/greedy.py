"""The one greedy loop, with a running value for each candidate."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpumi._arrays import Array, HostArray
from gpumi._counting.job import Job
from gpumi._counting.scoring import settle
from gpumi._counting.targets import constant_target
from gpumi._progress import Progress
from gpumi._selection.context import Joint, PairContext
from gpumi._selection.criteria import Criterion, Terms
from gpumi._selection.encode import encode_columns
from gpumi._selection.group import Group
from gpumi._statistics.entropy import TIE, snap

_GROWTH = 8  # a lazy step refreshes one stale candidate at first, and then this many times more each round
_GATHER_WORK = 16  # pairs that could be counted in the time it takes to gather a column
_ROUND_WORK = 1 << 21  # pair-rows; a full step that costs less is no dearer than one lazy round


def pick_columns(
    job: Job, k: int, keep: HostArray, criterion: Criterion, correction: Any
) -> tuple[HostArray, HostArray]:
    """The picks' positions, and their scores."""
    call, (_, reading, target) = job.call, settle(job)
    context = PairContext(call, target, correction)
    groups = [Group(context, each) for each in encode_columns(call, reading)]
    relevance = call.engine.space.xp.concat([group.singles.joint.information for group in groups])
    n_levels = np.concatenate([group.singles.n_levels for group in groups])
    is_binned = np.concatenate([group.encoded.is_binned for group in groups])
    is_last = (n_levels == 1) | ((n_levels == call.n_rows) & ~is_binned)
    if criterion.is_redundancy:
        context = PairContext(call, constant_target(call))
        groups = [group.under(context) for group in groups]
    picks = []
    with Progress("selecting", k, call.keywords.placement.progress) as bar:
        for pick in _Greedy(groups, relevance, criterion, is_corrected=bool(correction)).run(k, keep, is_last):
            picks.append(pick)
            bar.advance(1)
    positions, scores = map(np.array, zip(*picks, strict=True))
    return positions, scores


class _Partner(NamedTuple):
    """A selected column, or the joint of several."""

    group: Group
    place: int
    relevance: Array


class _Greedy:
    """Candidates are numbered group after group. Their values stay on the engine's device."""

    def __init__(self, groups: Sequence[Group], relevance: Array, criterion: Criterion, *, is_corrected: bool) -> None:
        self._groups, self._relevance, self._criterion = groups, relevance, criterion
        self._space = space = groups[0].context.space
        self._starts = np.cumsum([0, *map(len, groups)])
        self._host_positions = np.concatenate([group.positions for group in groups])
        self._candidate_at = np.argsort(self._host_positions)
        self._positions = space.put(self._host_positions)
        self._nulls = (
            [group.null(slice(None)) for group in groups] if is_corrected and criterion.is_redundancy else None
        )
        self._values = space.full(relevance.shape, np.inf if criterion.fold == "min" else 0, "float64")
        self._selected: list[_Partner] = []
        self._n_folded = 0  # of `_selected`, into every candidate's value
        # A minimum only falls, so a stale one is an upper bound, and most need never be refreshed. A GPU does better
        # to refresh all than to wait for the host.
        self._is_lazy = criterion.fold == "min" and space.is_host
        self._seen = np.zeros(len(self._host_positions), np.int64)
        self._lazy_work = 0.0

    def run(self, k: int, keep: HostArray, is_last: HostArray) -> Iterator[tuple[int, float]]:
        """Each pick's position and score. `keep` lists positions; `is_last` marks candidates to put off."""
        n_preferred = len(keep) + np.count_nonzero(~is_last & ~np.isin(self._host_positions, keep))
        is_free, is_preferred = self._space.full(is_last.shape, True, "bool"), self._space.put(~is_last)
        for step in range(k):
            if step < len(keep):
                eligible = self._positions == int(keep[step])
            else:
                eligible = is_free & is_preferred if step < n_preferred else is_free
            candidate, score = self._best(eligible)
            position = int(self._host_positions[candidate])
            yield position, score
            is_free = is_free & (self._positions != position)
            if step + 1 < k and self._criterion.term is not None:
                self._add(candidate)

    def _add(self, candidate: int) -> None:
        number = int(np.searchsorted(self._starts, candidate, side="right")) - 1
        partner = _Partner(self._groups[number], int(candidate - self._starts[number]), self._relevance[candidate])
        if self._criterion.fold == "set" and self._selected:
            group = partner.group.joined(partner.place, *self._selected[-1][:2])
            partner, self._selected, self._n_folded = _Partner(group, 0, group.singles.joint.information[0]), [], 0
        self._selected.append(partner)
        if not self._is_lazy:
            self._catch_up()

    def _best(self, eligible: Array) -> tuple[int, float]:
        xp, batch = self._space.xp, 1
        while True:
            scores = self._relevance
            if self._selected:
                scores = self._criterion.score(scores, self._values, len(self._selected))
            scores = xp.where(eligible, scores, -xp.inf)
            is_best = scores >= xp.max(scores) - TIE
            candidate = int(self._candidate_at[int(xp.min(xp.where(is_best, self._positions, len(self._seen))))])
            if self._seen[candidate] == len(self._selected) or not self._is_lazy:
                return candidate, float(snap(scores[candidate]))
            self._refresh_best(scores, candidate, batch)
            batch *= _GROWTH

    def _terms(self, joint: Joint, relevance: Array, selected: Array, redundancy: Array = None) -> Array:
        assert self._criterion.term is not None
        return self._criterion.term(Terms(relevance, selected, joint.information, joint.with_target, redundancy))

    def _catch_up(self) -> None:
        """Fold every selected column into every candidate's value."""
        xp = self._space.xp
        for partner in self._selected[self._n_folded :]:
            terms = xp.concat([self._group_terms(number, partner) for number in range(len(self._groups))])
            match self._criterion.fold:
                case "sum":
                    self._values = self._values + terms
                case "min":
                    self._values = xp.minimum(self._values, terms)
                case "set":
                    self._values = terms
        self._n_folded, self._lazy_work = len(self._selected), 0.0
        self._seen[:] = self._n_folded

    def _group_terms(self, number: int, partner: _Partner) -> Array:
        group, places = self._groups[number], np.array([partner.place])
        joint, redundancy = group.tile(slice(0, len(group)), partner.group, places), None
        if self._criterion.is_redundancy:
            own = partner.group.singles
            redundancy = group.singles.joint.entropy + own.joint.entropy[partner.place] - joint.entropy
            if self._nulls is not None:
                redundancy = redundancy - self._nulls[number].expected(own.margins.take(places))
            redundancy = self._space.clip(snap(redundancy), 0)
        relevance = self._relevance[int(self._starts[number]) : int(self._starts[number + 1])]
        return self._terms(joint, relevance, partner.relevance, redundancy)[0, :]

    def _refresh_best(self, bounds: HostArray, favourite: int, count: int) -> None:
        """Bring the most promising stale candidates up to date; or all, once that would have been cheaper."""
        n_selected = len(self._selected)
        is_stale = self._seen < n_selected
        stale = np.flatnonzero(is_stale & (bounds > np.max(bounds, where=~is_stale, initial=-np.inf)))
        if len(stale) > count:
            stale = stale[np.argpartition(-bounds[stale], count)[:count]]
        stale = np.union1d(stale, [favourite])
        steps, places = np.nonzero(np.arange(n_selected)[:, None] >= self._seen[stale])
        n_new = np.count_nonzero(self._seen[stale] == self._n_folded)
        self._lazy_work += len(steps) * self._groups[0].kernels.listed_cost + _GATHER_WORK * n_new
        step_work = sum(len(group) * group.kernels.tile_cost for group in self._groups)
        if bounds[favourite] == np.inf or self._lazy_work > (n_selected - self._n_folded) * step_work:
            self._is_lazy = step_work * self._groups[0].context.call.n_rows > _ROUND_WORK
            self._catch_up()
            return

        candidates = stale[places]
        homes, partner_places, partner_relevance = (np.array(each) for each in self._partner_table())
        pair_kinds = (np.searchsorted(self._starts, candidates, side="right") - 1) * len(self._groups) + homes[steps]
        for kind in np.unique(pair_kinds):
            number, home = divmod(int(kind), len(self._groups))
            own, step = candidates[pair_kinds == kind], steps[pair_kinds == kind]
            joint = self._groups[number].listed(own - self._starts[number], self._groups[home], partner_places[step])
            np.minimum.at(self._values, own, self._terms(joint, self._relevance[own], partner_relevance[step]))
        self._seen[stale] = n_selected

    def _partner_table(self) -> Iterator[tuple[float, ...]]:
        return zip(
            *((self._groups.index(each.group), each.place, each.relevance) for each in self._selected), strict=True
        )
