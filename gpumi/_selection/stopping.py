"""The p-values of picks, and where a selection stops. docs/internals/selection.md gives the rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gpumi._arrays import HostArray
from gpumi._pairs.synergy import search_pairs
from gpumi._scoring.job import Job, copied
from gpumi._scoring.scored import p_values_of
from gpumi._scoring.scoring import score_job
from gpumi._selection.greedy import Problem
from gpumi._selection.shortcuts import Sketch, promise
from gpumi._statistics.covariates import NothingLeft
from gpumi._statistics.significance import q_values

SHORTLIST = 8  # the criterion's favourites, which are tested before the other columns are
_FEWEST_SCREENED = 128  # of more columns, so many are kept by each of two rankings
_SCREENED_SHARE = 1 / 32
_MOST_SCREENED_CLASSES = 8


class Rivals(NamedTuple):
    """How many columns a pick was the best of."""

    is_significant: HostArray  # each column, by itself

    @classmethod
    def of(cls, p_values: HostArray, alpha: float) -> Rivals:
        return cls(q_values(p_values) < alpha)

    def adjusted(self, p_values: HostArray, positions: HostArray, picks: Sequence[int]) -> HostArray:
        """A column that is significant by itself competes only with the others that are."""
        n_significant = np.count_nonzero(self.is_significant) - np.count_nonzero(self.is_significant[list(picks)])
        counts = np.where(self.is_significant[positions], n_significant, len(self.is_significant) - len(picks))
        return np.asarray(np.minimum(p_values * counts, 1))


class PickTests:
    """Tests columns with the picks so far held fixed."""

    def __init__(self, job: Job, alone: HostArray, alpha: float) -> None:
        """`alone` has the p-value of each column by itself."""
        self.picks: list[int] = []
        self.as_covariates = lru_cache(1)(job.as_covariates)
        self._start = self._job = job
        self._alone = alone
        self._rivals = Rivals.of(alone, alpha)

    def add(self, position: int) -> None:
        self.picks.append(position)
        self._job = replace(
            self._job, covariates=[*self._job.covariates, *self.as_covariates(position)], has_picks=True
        )

    def worth_testing(self, ranked: HostArray, problem: Problem) -> HostArray:
        """The columns to test: those significant alone, and the best by the criterion or against what picks leave."""
        count = max(_FEWEST_SCREENED, int(_SCREENED_SHARE * len(ranked)))
        labels = self._job.labels[0]
        has_few_curves = labels.is_binned or labels.n_classes <= _MOST_SCREENED_CLASSES
        if len(ranked) <= 4 * count or not self.picks or self._job.groupings or not has_few_curves:
            return ranked
        try:
            adjustment = self._job.adjustment
        except NothingLeft:
            return ranked
        assert adjustment is not None
        is_kept = self._rivals.is_significant[ranked] | (np.arange(len(ranked)) < count)
        others = np.flatnonzero(~is_kept)
        scores = promise(problem, adjustment.outcome.residuals(adjustment.outcome.curves))[ranked[others]]
        is_kept[others[np.argsort(-scores, kind="stable")[: 2 * count]]] = True
        return ranked[is_kept]

    def p_values(self, positions: HostArray) -> HostArray:
        """Adjusted for their rivals. They are 1 once the picks determine the target, or use up the rows."""
        p_values = self._alone[positions]
        if self.picks:
            ascending, places = np.unique(positions, return_inverse=True)
            try:
                p_values = p_values_of(score_job(self._job.narrowed(ascending))[0])[places]
            except NothingLeft:
                p_values = np.ones(len(positions))
        return self._rivals.adjusted(p_values, positions, self.picks)

    def interaction_p_value(self, position: int) -> float:
        """The p-value of the column's strongest interaction with a pick, adjusted for all picks and columns."""
        if not self.picks or self._start.groupings:  # the test of pairs takes rows to be independent
            return 1.0
        pairs = (self._start.narrowed(np.array([pick, position])).on_host() for pick in self.picks)
        least = min(float(search_pairs(each, 1).p_values[0]) for each in pairs)
        return min(least * len(self.picks) * len(self._alone), 1)


class Stopping:
    """Finds the criterion's favourite among the columns that pass."""

    def __init__(self, job: Job, alone: HostArray, alpha: float, problem: Problem) -> None:
        self.p_values: dict[int, float] = {}  # by position, of the picks that were tested
        self._tests = PickTests(job, alone, alpha)
        self._sketch = Sketch(job)
        self._problem = problem
        self._alone = alone
        self._alpha = alpha
        self._n_rows = job.call.n_effective
        self._passed = np.empty(0, np.int64)  # at the last test

    def next_pick(self, ranked: HostArray, best_score: float) -> int | None:
        """`ranked` lists the open columns, the criterion's favourite first; it scores that one in nats."""
        level = self._alpha / len(self._alone)
        favourite = int(ranked[0])
        column = self._tests.as_covariates(favourite)
        if is_notable(best_score, self._n_rows, level) and self._sketch.plainly_passes(column, level):
            return self.accept(favourite)
        shortlist = ranked[(np.arange(len(ranked)) < SHORTLIST) | np.isin(ranked, self._passed)]
        p_values = self._tests.p_values(shortlist)
        if p_values[0] >= self._alpha and is_notable(best_score, self._n_rows, self._alpha):
            p_values[0] = min(p_values[0], self._tests.interaction_p_value(favourite))
        if p_values.min() >= self._alpha and len(shortlist) < len(ranked):
            shortlist = self._tests.worth_testing(ranked, self._problem)
            p_values = self._tests.p_values(shortlist)
        passing = np.flatnonzero(p_values < self._alpha)
        if not len(passing):
            return None
        self._passed = shortlist[passing]
        self.p_values[int(self._passed[0])] = float(p_values[passing[0]])
        return self.accept(int(self._passed[0]))

    def accept(self, position: int) -> int:
        self._sketch.add(self._tests.as_covariates(position))
        self._tests.add(position)
        return position


def is_notable(score: float, n_rows: int, alpha: float) -> bool:
    """A column that adds less than this to a table cannot reach that level, so slow tests can be spared."""
    return bool(score * n_rows > -np.log(alpha))


class PickEvidence:
    """The p-values of picks, for when they are wanted. It keeps copies of their columns alone."""

    def __init__(self, job: Job, picks: HostArray, scores: HostArray, alone: Callable[[], HostArray], alpha: float):
        reading = copied(job.reading.narrowed(picks))
        self._job = Job(job.call.unbound(), reading, copied(job.y), [], job.covariates, job.groupings)
        self._picks = picks
        self._scores = scores
        self._alone = alone
        self._alpha = alpha
        self.known: dict[int, float] = {}  # by position

    def __call__(self, count: int) -> HostArray:
        """The p-values of so many of the first picks."""
        picks = self._picks[:count].tolist()
        p_values = np.array([self.known.get(position, np.nan) for position in picks])
        if not np.isnan(p_values).any():
            return p_values
        job = self._job.on_host()
        tests = PickTests(job, self._alone(), self._alpha)
        for step, position in enumerate(picks):
            if position in self.known:
                tests.add(position)
                continue
            p_values[step] = tests.p_values(np.array([position]))[0]
            if p_values[step] >= self._alpha and is_notable(self._scores[step], job.call.n_effective, self._alpha):
                p_values[step] = min(p_values[step], tests.interaction_p_value(position))
            tests.add(position)
        return p_values
