"""The result of select_features."""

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
