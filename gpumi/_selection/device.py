"""The greedy loop where the engine picks by itself, so that the host waits only for the result."""

from __future__ import annotations

from gpumi._arrays import to_host
from gpumi._engines.pair_kernels import Candidates, Picker
from gpumi._selection.criteria import Terms
from gpumi._selection.greedy import Greedy, Problem
from gpumi._selection.terms import PARTNER_DEVIATIONS, kernel_classes


class DeviceGreedy(Greedy):
    stride = 32

    def __init__(self, problem: Problem, picker: Picker) -> None:
        super().__init__(problem)
        self._picker = picker

    @classmethod
    def of(cls, problem: Problem) -> DeviceGreedy | None:
        """The loop for this problem; None if the engine has no picker for it."""
        setting, groups, criterion = problem[:3]
        classes = kernel_classes(setting, criterion.needs)
        if classes is None or criterion.is_one("set"):
            return None
        codes = [group.codes for group in groups]
        n_levels = [group.n_levels for group in groups]
        picker = setting.call.engine.picker(Candidates(codes, n_levels, problem.positions, classes, setting.n_strata))
        return None if picker is None else cls(problem, picker)

    def pick(self, count: int) -> None:
        problem = self.problem
        start = len(self.picks)
        for step in range(start, start + count):
            self._take_in_picks(step)
            kept = int(self._candidate_at[problem.keep[step]]) if step < len(problem.keep) else -1
            self._picker.pick(step, self._current(step), self._tier, kept)
        picks, scores = to_host(self._picker.found[start : start + count]).T
        self.picks += picks.astype(int).tolist()
        self.scores += scores.tolist()

    def _prepare(self) -> None:
        self._take_in_picks(len(self.picks))

    def _take_in_picks(self, count: int) -> None:
        problem = self.problem
        deviations = PARTNER_DEVIATIONS if "partnership" in problem.criterion.needs else None
        for step in range(self._n_taken_in, count):
            terms = self._picker.terms(
                step, problem.relevance, self._tier, deviations, is_corrected=problem.is_corrected
            )
            self._take_in([Terms(problem.relevance, *(terms[row] for row in range(len(terms))))])
