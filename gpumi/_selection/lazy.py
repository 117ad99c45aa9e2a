"""The greedy loop for a minimum of uncorrected terms. It only falls, so most candidates need never be refreshed."""

from __future__ import annotations

import numpy as np

from gpumi._arrays import Array, HostArray
from gpumi._pairs.context import PairContext
from gpumi._pairs.group import ColumnGroup
from gpumi._selection.criteria import Terms
from gpumi._selection.greedy import Greedy, Problem

_GROWTH = 8  # a lazy step refreshes one stale candidate at first, and then this many times more each round
_GATHER_WORK = 16  # pairs that could be counted in the time it takes to gather a column
_ROUND_WORK = 1 << 21  # pair-rows; a full step that costs less is no dearer than one lazy round


class LazyGreedy(Greedy):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        context = PairContext(problem.setting.call, problem.setting.labels)
        self._groups = [ColumnGroup(context, each) for each in problem.groups]
        self._is_lazy = True  # until full steps prove as cheap
        self._values = [np.full(len(self.positions), np.inf)]
        self._seen = np.zeros(len(self.positions), np.int64)  # how many picks each value has taken in
        self._lazy_work = 0.0

    @staticmethod
    def suits(problem: Problem) -> bool:
        has_gaps = any(group.has_gaps for group in problem.groups)
        is_plain = problem.setting.strata is None and not (has_gaps or problem.is_corrected)
        return is_plain and problem.criterion.is_one("minimum") and problem.setting.call.engine.may_wait_often

    def _prepare(self) -> None:
        if not self._is_lazy:
            super()._prepare()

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
        self._seen[:] = self._n_taken_in
        self._lazy_work = 0.0

    def _refresh_best(self, bounds: HostArray, favourite: int, count: int) -> None:
        """Bring the most promising stale candidates up to date; or all, once that would have been cheaper."""
        n_picks = len(self.picks)
        groups = self._groups
        relevance = self.problem.relevance
        is_stale = self._seen < n_picks
        stale = np.flatnonzero(is_stale & (bounds > np.max(bounds, where=~is_stale, initial=-np.inf)))
        if len(stale) > count:
            stale = stale[np.argpartition(-bounds[stale], count)[:count]]
        stale = np.union1d(stale, [favourite])
        steps, places = np.nonzero(np.arange(n_picks)[:, None] >= self._seen[stale])
        n_new = np.count_nonzero(self._seen[stale] == self._n_taken_in)
        self._lazy_work += len(steps) * groups[0].kernels.listed_cost + _GATHER_WORK * n_new
        step_work = sum(len(group) * group.kernels.tile_cost for group in groups)
        if bounds[favourite] == np.inf or self._lazy_work > (n_picks - self._n_taken_in) * step_work:
            self._is_lazy = step_work * self.problem.setting.call.n_rows > _ROUND_WORK
            self._catch_up()
            return

        pairs = np.stack([stale[places], np.array(self.picks)[steps]])
        numbers, homes = np.searchsorted(self._starts, pairs, side="right") - 1
        kinds = numbers * len(groups) + homes
        (running,) = self.problem.criterion.running
        (values,) = self._values
        assert values is not None
        for kind in np.unique(kinds):
            number, home = divmod(int(kind), len(groups))
            own, picks = pairs[:, kinds == kind]
            joint = groups[number].listed(own - self._starts[number], groups[home], picks - self._starts[home])
            terms = Terms(relevance[own], joint.information - relevance[picks], joint.information, joint.with_target)
            np.minimum.at(values, own, running.term(terms))
        self._seen[stale] = n_picks
