"""The results of select_features and top_pairs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpumi._arrays import HostArray
from gpumi._display.ranked import Ranked
from gpumi._display.table import Table, unit_name
from gpumi._selection.criteria import CRITERIA


@dataclass(frozen=True, eq=False, repr=False)
class Selection(Ranked):
    """Columns in the order in which they were picked. Arrays are NumPy.

    `scores` holds the criterion's value for each pick at its step; the first is the column's own relevance.
    """

    indices: HostArray
    names: list[str]
    scores: HostArray
    method: str
    base: float

    def __len__(self) -> int:
        return len(self.indices)

    def _table(self, k: int | None) -> Table:
        unit = unit_name(self.base)
        if CRITERIA[self.method].is_ratio:
            unit = f"{unit} for the first, then a ratio"
        columns = {"feature": np.array(self.names[:k], object), "score": self.scores[:k], "index": self.indices[:k]}
        return Table(f"{len(self):,} picked by {self.method}, in order; scores in {unit}", columns, len(self), unit)


@dataclass(frozen=True, eq=False, repr=False)
class Pairs(Ranked):
    """Pairs of columns, best first. Arrays are NumPy.

    `indices` is (k, 2), with the lower index first. `scores` is each pair's synergy. `p_values` are already
    adjusted for all `n_pairs` pairs that were searched.
    """

    indices: HostArray
    names: list[tuple[str, str]]
    scores: HostArray
    p_values: HostArray
    n_pairs: int
    base: float

    def __len__(self) -> int:
        return len(self.indices)

    def _table(self, k: int | None) -> Table:
        first, second = np.array(self.names[:k], object).reshape(-1, 2).T
        columns = {"first": first, "second": second, "score": self.scores[:k], "p_value": self.p_values[:k]}
        unit = unit_name(self.base)
        title = f"best {len(self):,} of {self.n_pairs:,} pairs; synergy in {unit}, p-values adjusted for the search"
        return Table(title, columns, len(self), unit)
