"""What a `TargetScores` holds: a result for each target, or a sheet for many labels from which those are made."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from gpumi._api.scores import FeatureScores
from gpumi._arrays import HostArray, to_host
from gpumi._statistics.labels import Field
from gpumi._targets.labels import Sheet

Stacked = Field | Literal["scores"]


@dataclass(frozen=True)
class EachTarget:
    made: dict[int, FeatureScores]  # by position; those of the sheets join them on first use
    sheets: Sequence[Sheet]
    names: Sequence[str] | None  # of the features
    base: float

    @classmethod
    def of(cls, results: Sequence[FeatureScores]) -> EachTarget:
        return cls(dict(enumerate(results)), (), results[0]._names, results[0].base)

    def __getitem__(self, position: int) -> FeatureScores:
        if position in self.made:
            return self.made[position]
        for sheet in self.sheets:
            for label in np.flatnonzero(sheet.positions == position).tolist():
                with sheet.finisher.space.current():
                    arguments = sheet.against(label), sheet.sizes.targets[label], self.names, sheet.sizes.n_rows
                    self.made[position] = FeatureScores.of(*arguments, self.base)
        return self.made[position]

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle each target's own result, so that nothing is left on a device."""
        positions = set(self.made).union(*(sheet.positions.tolist() for sheet in self.sheets))
        return EachTarget.of, ([self[position] for position in sorted(positions)],)

    def stacked(self, field: Stacked) -> HostArray:
        """A field of `FeatureScores`, shaped (features, targets). "excess" is the score in nats before clipping."""
        parts = [(sheet.positions, self._of_sheet(sheet, field)) for sheet in self.sheets]
        alone = set(self.made).difference(*(sheet.positions.tolist() for sheet in self.sheets))
        name = "_excess" if field == "excess" else field
        parts += [(np.array([position]), getattr(self.made[position], name)[:, None]) for position in alone]
        if len(parts) == 1:
            return parts[0][1]
        stacked = np.empty((len(parts[0][1]), sum(len(positions) for positions, _ in parts)))
        for positions, values in parts:
            stacked[:, positions] = values
        return stacked

    def _of_sheet(self, sheet: Sheet, field: Stacked) -> HostArray:
        space = sheet.finisher.space
        with space.current():
            values = sheet.field("excess" if field == "scores" else field)
            if field == "scores":
                values = space.xp.maximum(values, 0.0)
            if field in ("scores", "mutual_info") and self.base != math.e:
                values = values / math.log(self.base)
            return to_host(values)
