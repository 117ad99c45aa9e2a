"""The greedy loop, with running values for each candidate."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpumi._arrays import Array, HostArray, to_host
from gpumi._pairs.encode import Encoded
from gpumi._selection.criteria import Criterion, Terms
from gpumi._selection.terms import GroupTerms, Setting
from gpumi._statistics.entropy import TIE, snap
from gpumi._statistics.significance import rank_order

# The next pick is among the candidates of the lowest tier.
ORDINARY, DETERMINED, USELESS, TAKEN = range(4)


class Problem(NamedTuple):
    """Candidates are numbered group after group. Their arrays stay on the engine's device."""

    setting: Setting
    groups: Sequence[Encoded]
    criterion: Criterion
    is_corrected: bool
    positions: Array
    relevance: Array
    tier: Array
    keep: HostArray  # the positions of the first picks


class Greedy:
    stride = 1  # picks that are best made at once

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._space = problem.setting.call.engine.space
        self.picks: list[int] = []  # candidates
        self.scores: list[float] = []
        self.positions = np.concatenate([group.codes.positions for group in problem.groups])
        self._starts = np.cumsum([0, *(group.codes.shape[1] for group in problem.groups)])
        self._positions = problem.positions
        self._candidate_at = np.argsort(self.positions)
        self._tier = problem.tier
        self._values: list[Array | None] = [None] * len(problem.criterion.running)
        self._n_taken_in = 0  # of the picks, into every candidate's values
        self._given = problem.setting

    def pick(self, count: int) -> None:
        """Make so many more picks."""
        xp = self._space.xp
        keep = self.problem.keep
        for step in range(len(self.picks), len(self.picks) + count):
            self._prepare()
            is_kept = step < len(keep)
            eligible = self._positions == int(keep[step]) if is_kept else self._tier == xp.min(self._tier)
            candidate, score = self._best(eligible)
            self.picks.append(candidate)
            self.scores.append(score)
            self._demote(self._positions == int(self.positions[candidate]), TAKEN)

    def ranking(self) -> tuple[HostArray, float]:
        """The positions of the ordinary candidates, the next pick first, and that one's score."""
        self._prepare()
        scores = to_host(self._current(len(self.picks)))[self._candidate_at]
        ranked = rank_order(scores)
        ranked = ranked[to_host(self._tier)[self._candidate_at][ranked] == ORDINARY]
        return ranked, float(scores[ranked[:1]].sum())

    def take(self, position: int) -> None:
        """Pick this column next."""
        self.problem = self.problem._replace(keep=np.append(self.positions[self.picks], position))
        self.pick(1)

    def home(self, candidate: int) -> tuple[int, int]:
        """The number of its group, and its place there."""
        number = int(np.searchsorted(self._starts, candidate, side="right")) - 1
        return number, candidate - int(self._starts[number])

    def _prepare(self) -> None:
        """Take every pick into every candidate's values."""
        for pick in self.picks[self._n_taken_in :]:
            self._take_in(self._terms(pick))

    def _take_in(self, parts: Sequence[Terms]) -> None:
        criterion = self.problem.criterion
        fields = zip(*parts, strict=True)
        terms = parts[0] if len(parts) == 1 else Terms(*(_joined(self._space.xp, each) for each in fields))
        self._values = [each.into(value, terms) for each, value in zip(criterion.running, self._values, strict=True)]
        if terms.is_determined is not None:
            self._demote(terms.is_determined, DETERMINED)
        self._n_taken_in += 1

    def _demote(self, is_demoted: Array, to: int) -> None:
        self._tier = self._space.xp.maximum(self._tier, self._space.cast(is_demoted, "uint8") * to)

    def _current(self, n_picks: int) -> Array:
        relevance = self.problem.relevance
        return self.problem.criterion.score(relevance, n_picks, *self._values) if n_picks else relevance

    def _best(self, eligible: Array) -> tuple[int, float]:
        return self._first_best(self._space.xp.where(eligible, self._current(len(self.picks)), -np.inf))

    def _first_best(self, scores: Array) -> tuple[int, float]:
        xp = self._space.xp
        position = xp.min(xp.where(scores >= xp.max(scores) - TIE, self._positions, len(self.positions)))
        candidate = int(self._candidate_at[int(position)])
        return candidate, float(snap(scores[candidate]))

    def _relevance_in(self, number: int) -> Array:
        return self.problem.relevance[int(self._starts[number]) : int(self._starts[number + 1])]

    def _terms(self, pick: int) -> list[Terms]:
        """The terms of each group of candidates with this pick."""
        problem = self.problem
        number, place = self.home(pick)
        before = self._given if problem.criterion.is_one("set") else problem.setting
        self._given = before.given(problem.groups[number], place)
        return [
            source.of(self._given, self._relevance_in(at), problem.relevance[pick])
            for at, source in enumerate(self._sources)
        ]

    @cached_property
    def _sources(self) -> list[GroupTerms]:
        setting, groups, criterion, is_corrected, *_ = self.problem
        return [GroupTerms(setting, group, criterion.needs, is_corrected=is_corrected) for group in groups]


def _joined(xp: Array, parts: Sequence[Array]) -> Array:
    return None if any(part is None for part in parts) else xp.concat(parts)
