"""Scores every column against many targets."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from gpumi._api.each_target import EachTarget
from gpumi._api.scores import FeatureScores
from gpumi._api.scoring import scores_of
from gpumi._arrays import HostArray, call_scope
from gpumi._columns.bin_edges import BinsArgument
from gpumi._counting.call import Keywords
from gpumi._display.plot import HeatMap
from gpumi._display.ranked import Ranked, checked_count, optional
from gpumi._display.table import Table, plural, unit_name
from gpumi._engines.full_gpu import shares_gpu
from gpumi._inputs.features import class_names, nearest_name_hint
from gpumi._inputs.job import JobInput
from gpumi._inputs.options import Auto, Discrete, EngineName, Missing, check_choice
from gpumi._progress import Progress
from gpumi._statistics.significance import q_values, rank_order
from gpumi._targets.shared import ManyJobs

Direction = Literal["up", "down"] | None

_SIGNS = {None: None, "up": 1, "down": -1}
_FIELDS = {"score": "scores", "mutual_info": "mutual_info", "p_value": "p_values", "q_value": "q_values"}
PLOTTED = 3  # features for each target
_MOST_PLOTTED_TARGETS = 40
_NO_TREND = 1e-9  # what rounding can leave of none


@dataclass(frozen=True, eq=False, repr=False)
class TargetScores(Ranked):
    """How much each column says about each target. Arrays are NumPy, and (features, targets).

    `result[target]` is that target's `FeatureScores`, which explains `scores`, `mutual_info`, `p_values` and
    `q_values`. The last are adjusted within each target. It prints the best few features of each target;
    `to_pandas` and `to_polars` have a row for every pair, target by target and best first.
    """

    target_names: HostArray
    _each: EachTarget
    _heading: Sequence[str] = ()  # what the title says of covariates and groups

    def __setstate__(self, state: dict[str, Any]) -> None:
        """At 0fe7021, a pickle held a plain list of the targets' results."""
        each = state["_each"]
        vars(self).update(state, _each=each if isinstance(each, EachTarget) else EachTarget.of(each))

    def __len__(self) -> int:
        return len(self.target_names)

    def __iter__(self) -> Iterator[str]:
        return iter(self.target_names)

    def __getitem__(self, target: object) -> FeatureScores:
        """One target's scores. Give its name, a class's value, or the number of an array's column."""
        names: list[str] = self.target_names.tolist()
        for name in (*class_names([target]), f"y{target}"):
            if name in names:
                return self._each[names.index(name)]
        raise KeyError(f"no target is named {target!r}; {nearest_name_hint(str(target), names)}")

    @property
    def names(self) -> HostArray:
        """The feature names; x0, x1, ... where there are none."""
        return self._each[0].names

    @cached_property
    def scores(self) -> HostArray:
        """Mutual information minus what chance alone would give, and at least 0."""
        return self._each.stacked("scores")

    @cached_property
    def mutual_info(self) -> HostArray:
        """The plug-in estimate, which favours columns with many levels."""
        return self._each.stacked("mutual_info")

    @cached_property
    def p_values(self) -> HostArray:
        """The chance of so high a score if the target were shuffled."""
        return self._each.stacked("p_values")

    @cached_property
    def q_values(self) -> HostArray:
        """The false discovery rate at which each column is kept, within each target."""
        return np.stack([q_values(each) for each in self.p_values.T], axis=1)

    @cached_property
    def trend(self) -> HostArray:
        """The signed rank correlation of each column with each target; NaN where either has no order."""
        return self._each.stacked("trend")

    @cached_property
    def direction(self) -> HostArray:
        """The sign of `trend`: 1 if the column is higher where the target is, -1 if lower, and otherwise 0."""
        return np.asarray((self.trend > _NO_TREND).astype(np.int8) - (self.trend < -_NO_TREND))

    def top(self, k: int = 10, direction: Direction = None) -> dict[str, list[str]]:
        """For each target, the names of its `k` best columns; or of the best that go "up" or "down" with it."""
        best = self._best(checked_count(k), direction)
        return {target: self.names[columns].tolist() for target, columns in zip(self.target_names, best, strict=True)}

    def plot(self, k: int | None = None, *, ax: Any = None) -> Any:
        """A heat map of the `k` best features of each target (3 by default), on `ax` or a new figure. Returns the axes.

        Red is up, and blue is down. Of more than 40 targets, it shows those with the highest scores.
        """
        heat_map = self._heat_map(PLOTTED if k is None else checked_count(k))
        if ax is None:
            _, ax = optional("matplotlib.pyplot", "plot").subplots(figsize=heat_map.size, layout="constrained")
        heat_map.draw(ax)
        return ax

    def _best(self, k: int | None, direction: Direction = None) -> list[HostArray]:
        check_choice("direction", direction, tuple(_SIGNS))
        orders = zip(map(rank_order, self._each.stacked("excess").T), self.direction.T, strict=True)
        return [(order[signs[order] == _SIGNS[direction]] if direction else order)[:k] for order, signs in orders]

    def _heat_map(self, k: int, direction: Direction = None) -> HeatMap:
        targets = np.sort(np.argsort(-self.scores.max(axis=0), kind="stable")[:_MOST_PLOTTED_TARGETS])
        best = self._best(max(k, 1), direction)
        columns = np.array(list(dict.fromkeys(np.concatenate([best[place] for place in targets]).tolist())), np.int64)
        cells = np.ix_(columns, targets)
        unit = unit_name(self._each.base)
        names = self.names[columns], self.target_names[targets]
        return HeatMap(self.scores[cells], self.direction[cells], *names, len(self), unit)

    def _table(self, k: int | None) -> Table:
        """A table of about `k` rows, shared out among the targets."""
        return self._long_table(self._best(k and max(k // len(self), 1))[: None if k is None else max(k, 1)])

    def _long_table(self, best: Sequence[HostArray]) -> Table:
        """A row for each of the columns in `best`, which lists them for each of the first targets."""
        features = np.concatenate(best)
        targets = np.repeat(np.arange(len(best)), list(map(len, best)))
        columns = {"target": self.target_names[targets], "feature": self.names[features]}
        for name, field in _FIELDS.items():
            if len(best) == len(self):
                columns[name] = getattr(self, field)[features, targets]
            else:  # which spares the other targets their p-values
                columns[name] = np.concatenate([getattr(self._each[place], field)[at] for place, at in enumerate(best)])
        columns["trend"] = self.trend[features, targets]
        columns["direction"] = self.direction[features, targets]
        n_features = len(self.direction)
        unit = unit_name(self._each.base)
        title = f"{plural(n_features, 'feature')} against {plural(len(self), 'target')}; scores in {unit}"
        title = "; ".join([title, *self._heading])
        is_capped = any(each.capped or each.target_capped for each in self._each.made.values())
        note = "some had too many levels to keep apart; see each target's own result" if is_capped else ""
        return Table(title, columns, self.direction.size, unit, raw="mutual_info", note=note)


@shares_gpu
def score_targets(
    X: Any,
    Y: Any,
    *,
    given: Any = None,
    groups: Any = None,
    time: Any = None,
    names: Any = None,
    base: float = math.e,
    discrete: Discrete = "auto",
    discrete_y: Auto | bool = "auto",
    bins: BinsArgument = "auto",
    missing: Missing | Auto = "auto",
    missing_values: Any = None,
    sample_weight: Any = None,
    frequency_weight: Any = None,
    device: str | None = None,
    engine: EngineName = "auto",
    n_jobs: int | None = None,
    progress: bool | Auto = "auto",
) -> TargetScores:
    """Score each column of `X` against each column of `Y`, or against each class of a 1-D `Y`.

    `Y` is a table or a list of names of columns of `X`. A 1-D `Y`, or one name, stands for each of its classes against
    the rest, in sorted order. Each target scores as in `score_features`, whose keywords these are, except that rare
    labels share the bins of the rarest. A missing label leaves its row out for that target only. See docs/targets.md.

    Examples
    --------
    >>> X = [[9, 0], [8, 0], [0, 0], [0, 0], [0, 7], [0, 7]]
    >>> score_targets(X, ["a", "a", "b", "b", "c", "c"]).top(1, direction="up")
    {'a': ['x0'], 'b': [], 'c': ['x1']}
    """
    keywords = Keywords.of(locals())
    data = JobInput.read(locals())
    with call_scope():
        jobs = ManyJobs.start(data, keywords)
        names = jobs.targets.names
        sheets = []
        alone = {}
        is_left = np.ones(len(names), bool)
        with Progress("targets", len(names), progress) as bar:
            for sheet in jobs.sheets():
                sheets.append(sheet)
                is_left[sheet.positions] = False
                bar.advance(len(sheet.positions))
            for position, scored, job in jobs.score_each(np.flatnonzero(is_left).tolist()):
                alone[position] = scores_of(scored, job, data.X)
                bar.advance(1)
        return TargetScores(np.array(names, object), EachTarget(alone, sheets, data.X.names, base), jobs.heading())
