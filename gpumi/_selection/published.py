"""Shortcuts for the criteria as published: with no correction, covariates or gaps, a term is a few sums of n log n."""

from __future__ import annotations

import numpy as np

from gpumi._arrays import Array, HostArray
from gpumi._counting.targets import constant_target
from gpumi._inputs.block import Block
from gpumi._pairs.context import Joint, PairContext
from gpumi._pairs.encode import Encoded
from gpumi._pairs.group import Group
from gpumi._selection.criteria import Terms
from gpumi._selection.greedy import Greedy, Problem
from gpumi._statistics.entropy import snap

_FEW_LEVELS = 9
_GROWTH = 8  # a lazy step refreshes one stale candidate at first, and then this many times more each round
_GATHER_WORK = 16  # pairs that could be counted in the time it takes to gather a column
_ROUND_WORK = 1 << 21  # pair-rows; a full step that costs less is no dearer than one lazy round


class PublishedGreedy(Greedy):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        call, criterion = problem.setting.call, problem.criterion
        self._is_redundancy = "conditional" not in criterion.needs
        self._context = PairContext(call, constant_target(call) if self._is_redundancy else problem.setting.labels)
        self._groups = [Group(self._context, each) for each in problem.groups]
        # Pair kernels are best with the fewest levels, and with tables that are mostly empty.
        widest = max(group.n_levels for group in problem.groups)
        is_middling = widest > _FEW_LEVELS and widest**2 * self._context.target.n_classes <= call.n_rows
        self._uses_pairs = criterion.is_one("set") or not is_middling
        # A minimum only falls, so a stale one is an upper bound, and most need never be refreshed.
        self._is_lazy = criterion.is_one("minimum") and self._space.is_host
        if self._is_lazy:
            self._values = [np.full(len(self.positions), np.inf)]
        self._seen = np.zeros(len(self.positions), np.int64)  # how many picks each value has taken in
        self._lazy_work = 0.0

    @staticmethod
    def suits(problem: Problem) -> bool:
        has_gaps = any(group.has_gaps for group in problem.groups)
        return problem.setting.strata is None and not (has_gaps or problem.is_corrected)

    def _prepare(self) -> None:
        if not self._is_lazy:
            super()._prepare()

    def _terms(self, pick: int) -> list[Terms]:
        if not self._uses_pairs:
            return super()._terms(pick)
        (home, place), parts = self.home(pick), []
        partners, picked = self._groups[home], self.problem.relevance[pick]
        if self.problem.criterion.is_one("set"):
            self._given = given = self._given.given(partners.encoded, place)
            codes = Encoded(
                Block.of(given.codes[:, None]), given.n_levels, np.array([False]), np.array([-1]), np.array([0])
            )
            partners, place = Group(self._context, codes), 0
            picked = partners.singles.joint.information[0]
        for number, group in enumerate(self._groups):
            joint = Joint(*(each[0, :] for each in group.tile(slice(0, len(group)), partners, np.array([place]))))
            terms = _terms_of(joint, self._relevance_in(number), picked)
            if self._is_redundancy:
                redundancy = group.singles.joint.entropy + partners.singles.joint.entropy[place] - joint.entropy
                terms = terms._replace(redundancy=self._space.clip(snap(redundancy), 0))
            parts.append(terms)
        return parts

    def _best(self, eligible: Array) -> tuple[int, float]:
        batch = 1
        while self._is_lazy:
            bounds = np.where(eligible, self._current(len(self.picks)), -np.inf)
            candidate, score = self._first_best(bounds)
            if self._seen[candidate] == len(self.picks):
                return candidate, score
            self._refresh_best(bounds, candidate, batch)
            batch *= _GROWTH
        return super()._best(eligible)

    def _catch_up(self) -> None:
        super()._prepare()
        self._seen[:], self._lazy_work = self._n_folded, 0.0

    def _refresh_best(self, bounds: HostArray, favourite: int, count: int) -> None:
        """Bring the most promising stale candidates up to date; or all, once that would have been cheaper."""
        n_picks, groups, relevance = len(self.picks), self._groups, self.problem.relevance
        is_stale = self._seen < n_picks
        stale = np.flatnonzero(is_stale & (bounds > np.max(bounds, where=~is_stale, initial=-np.inf)))
        if len(stale) > count:
            stale = stale[np.argpartition(-bounds[stale], count)[:count]]
        stale = np.union1d(stale, [favourite])
        steps, places = np.nonzero(np.arange(n_picks)[:, None] >= self._seen[stale])
        n_new = np.count_nonzero(self._seen[stale] == self._n_folded)
        self._lazy_work += len(steps) * groups[0].kernels.listed_cost + _GATHER_WORK * n_new
        step_work = sum(len(group) * group.kernels.tile_cost for group in groups)
        if bounds[favourite] == np.inf or self._lazy_work > (n_picks - self._n_folded) * step_work:
            self._is_lazy = step_work * self.problem.setting.call.n_rows > _ROUND_WORK
            self._catch_up()
            return

        pairs = np.stack([stale[places], np.array(self.picks)[steps]])
        numbers, homes = np.searchsorted(self._starts, pairs, side="right") - 1
        kinds, (fold,), (values,) = numbers * len(groups) + homes, self.problem.criterion.folds, self._values
        assert values is not None
        for kind in np.unique(kinds):
            (number, home), (own, picks) = divmod(int(kind), len(groups)), pairs[:, kinds == kind]
            joint = groups[number].listed(own - self._starts[number], groups[home], picks - self._starts[home])
            np.minimum.at(values, own, fold.term(_terms_of(joint, relevance[own], relevance[picks])))
        self._seen[stale] = n_picks


def _terms_of(joint: Joint, relevance: Array, picked: Array) -> Terms:
    return Terms(relevance, joint.information - picked, joint.information, joint.with_target)
