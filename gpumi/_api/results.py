"""The result of select_features."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from gpumi._api.rescored import Rescored
from gpumi._arrays import HostArray
from gpumi._display.table import Table, unit_name
from gpumi._selection.criteria import CRITERIA
from gpumi._selection.picking import first


@dataclass(frozen=True, eq=False, repr=False)
class Selection(Rescored):
    """Columns in the order in which they were picked. Arrays are NumPy.

    `scores` holds the criterion's value for each pick at its step; the first is the column's own relevance.
    With `k="auto"` there may be no pick at all.
    """

    indices: HostArray
    names: list[str]
    scores: HostArray
    method: str
    base: float
    n_columns: int  # that `indices` count through: those of X, less any that other arguments named
    _test: Callable[[int], HostArray]  # the p-values of so many of the first picks
    _heading: tuple[str, ...] = ()  # what the title says of covariates and groups

    @cached_property
    def p_values(self) -> HostArray:
        """For each pick, the chance that the best of the columns left would add as much if none added anything.

        They are worked out on first use. For "mim" they are the q-values of `score_features`.
        """
        return self._test(len(self))

    def __getstate__(self) -> dict[str, object]:
        """The state to pickle, with nothing left on a device."""
        return vars(self) | {"_test": partial(first, self.p_values)}

    def __len__(self) -> int:
        return len(self.indices)

    def _table(self, k: int | None) -> Table:
        unit = unit_name(self.base)
        if CRITERIA[self.method].is_ratio:
            unit = f"{unit} for the first, then a ratio"
        names = np.array(self.names[:k], object)
        p_values = self.p_values if len(names) == len(self) else self._test(len(names))
        columns = {"feature": names, "score": self.scores[:k], "index": self.indices[:k], "p_value": p_values}
        note = "" if len(self) else "no column says more about the target than chance would"
        title = f"{len(self):,} picked by {self.method}, in order; scores in {unit}"
        return Table("; ".join([title, *self._heading]), columns, len(self), unit, note=note)
