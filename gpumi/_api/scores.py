"""The result of scoring features."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from gpumi._arrays import Array, HostArray, to_host
from gpumi._display.ranked import checked_count
from gpumi._display.table import Table, plural, unit_name
from gpumi._inputs.features import column_names, nearest_name_hint
from gpumi._report.review import Reported
from gpumi._scoring.scored import Scored, are_binned, gathered, on_host
from gpumi._statistics.target import Target
from gpumi._statistics.three_tests import Scores, already

_KINDS = np.array(["categories", "binned"], object)


@dataclass(frozen=True, eq=False, repr=False)
class FeatureScores(Reported):
    """How much each column says about the target. Arrays are NumPy, in column order.

    It prints as a ranked table. `to_pandas`, `to_polars` and `plot` are ranked too.

    Attributes
    ----------
    scores
        Mutual information minus what chance alone would give, and at least 0.
    mutual_info
        The plug-in estimate, which favours columns with many levels.
    n_rows
        The rows that had a target, every covariate and a weight above 0.
    target_entropy
        The most that any column could score: what the covariates, if any, leave of the target's entropy.
    target_kind
        "categories" or "binned".
    base
        The base of the logarithm: e for nats, 2 for bits.
    capped, target_capped
        The names of the columns that had too many levels for a stream to keep apart, and whether the target had.
        Their levels were pooled or binned, so their scores may be too low.
    """

    scores: HostArray
    mutual_info: HostArray
    n_rows: int
    target_entropy: float
    target_kind: str
    base: float
    _names: Sequence[str] | None
    _groups: Sequence[Scored]  # what is made on first use comes from these
    capped: tuple[str, ...] = ()
    target_capped: bool = False
    _heading: tuple[str, ...] = ()  # what the title says of covariates and groups

    @classmethod
    def of(
        cls, groups: Sequence[Scored], target: Target, names: Sequence[str] | None, n_rows: int, base: float
    ) -> Self:
        unit = math.log(base)
        kind = _KINDS[int(target.is_binned)]
        mutual_info, excess = gathered(groups, lambda each: (each.mutual_info, each.excess))
        scores, mutual_info = groups[0].finisher.reported(mutual_info, excess, unit)
        kept = [each._replace(scores=each.scores._replace(mutual_info=None, table_excess=None)) for each in groups]
        return cls(scores, mutual_info, n_rows, target.host_entropy / unit, kind, base, names, kept)

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, name: str) -> dict[str, Any]:
        """One column's row of the table, with its `rank` from 1."""
        if not isinstance(name, str):
            raise KeyError(f"index the scores by a column's name, not {name!r}; the arrays take positions")
        found = np.flatnonzero(self.names == name)
        if not len(found):
            raise KeyError(f"{name!r} was not scored; {nearest_name_hint(name, self.names.tolist())}")
        row = {key: values.tolist()[0] for key, values in self._columns(found).items()}
        return row | {"rank": 1 + int(np.argmax(self.order == found[0]))}

    def __contains__(self, name: object) -> bool:
        return bool((self.names == name).any())

    def __getstate__(self) -> dict[str, object]:
        """The state to pickle, with nothing left on a device."""
        state = {name: value for name, value in vars(self).items() if name != "_tested"}
        return state | {"_groups": [each.on_host() for each in self._groups]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _groups=list(map(_migrated, state["_groups"])))

    @cached_property
    def levels(self) -> HostArray:
        """How many categories or bins each column was read as, counting missing as one."""
        return on_host(self._groups, lambda each: each.levels).astype(np.int64)

    @cached_property
    def trend(self) -> HostArray:
        """The signed rank correlation with the target, beyond any covariates; NaN where either has no order.

        Of two classes, the later in sorted order counts as the higher.
        """
        return on_host(
            self._groups, lambda each: np.full(each.excess.shape, np.nan) if each.trend is None else each.trend
        )

    @cached_property
    def names(self) -> HostArray:
        """The column names; x0, x1, ... where there are none."""
        return np.array(column_names(self._names, range(len(self))), object)

    @cached_property
    def kinds(self) -> HostArray:
        """How each column was read: as "categories" or "binned"."""
        return _KINDS.take(are_binned(self._groups))

    @cached_property
    def order(self) -> HostArray:
        """Column indices, best first, by the score before it was clipped at 0."""
        finisher = self._groups[0].finisher
        with finisher.space.current():
            return finisher.order(*gathered(self._groups, lambda each: [each.excess]))

    @cached_property
    def p_values(self) -> HostArray:
        """The chance of so high a score under shuffled labels. docs/statistics.md says how exact it is."""
        return to_host(self._tested)

    @cached_property
    def q_values(self) -> HostArray:
        """The false discovery rate at which each column is kept (Benjamini and Hochberg)."""
        finisher = self._groups[0].finisher
        with finisher.space.current():
            return finisher.q_values(self._tested)

    @property
    def _excess(self) -> HostArray:
        """The scores in nats, before they were clipped at 0."""
        return on_host(self._groups, lambda each: each.excess)

    @cached_property
    def _tested(self) -> Array:
        """The p-values, in the finisher's space."""
        with self._groups[0].finisher.space.current():
            return gathered(self._groups, lambda each: [each.p_values()])[0]

    def top(self, k: int = 10) -> list[str]:
        """The names of the `k` best columns, or of all if there are fewer."""
        return column_names(self._names, self.order[: checked_count(k)])

    def _column_scores(self, passed: dict[str, Any]) -> Self:
        return self

    def _columns(self, best: HostArray) -> dict[str, HostArray]:
        return {
            "feature": np.array(column_names(self._names, best.tolist()), object),
            "score": self.scores[best],
            "mutual_info": self.mutual_info[best],
            "p_value": self.p_values[best],
            "q_value": self.q_values[best],
            "trend": self.trend[best],
            "levels": self.levels[best],
            "kind": self.kinds[best],
        }

    def _table(self, k: int | None) -> Table:
        columns = self._columns(self.order[:k])
        unit = unit_name(self.base)
        title = (
            f"{plural(len(self), 'feature')}, {plural(self.n_rows, 'row')}; "
            f"the target ({self.target_kind}) holds {self.target_entropy:.4f} {unit}"
        )
        title = "; ".join([title, *self._heading])
        capped = ["the target"] if self.target_capped else []
        capped += [repr(name) for name in self.capped]
        more = f" and {len(capped) - 3:,} more" if len(capped) > 3 else ""
        note = f"too many levels to keep apart: {', '.join(capped[:3])}{more}" if capped else ""
        return Table(title, columns, len(self), unit, raw="mutual_info", note=note)


def _migrated(group: Any) -> Scored:
    """A pickled group of columns in today's form. Those of 0fe7021 have no trend."""
    if isinstance(group, Scored):
        return group
    scores = Scores(None, group.excess, group.levels, None, None, None, already(group.test().p_values))
    return Scored(group.origin, group.is_binned, scores)
