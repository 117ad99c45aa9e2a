"""Features against targets as coloured cells."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gpumi._arrays import HostArray
from gpumi._display.table import printable

_INCHES_PER_CELL = 0.28
_TALLEST = 100  # inches


class HeatMap(NamedTuple):
    scores: HostArray  # (features, targets)
    direction: HostArray
    features: HostArray
    targets: HostArray
    n_targets: int  # in the whole result
    unit: str

    @property
    def size(self) -> tuple[float, float]:
        height, width = (_INCHES_PER_CELL * each for each in self.scores.shape)
        return max(4 + width, 6), min(max(2 + height, 3.5), _TALLEST)

    def draw(self, ax: Any) -> None:
        """Scores that go neither up nor down are grey."""
        end, style = self.scores.max(initial=0) or 1, {"aspect": "auto", "interpolation": "nearest"}
        if self.scores.size:
            image = ax.imshow(self.scores * self.direction, cmap="RdBu_r", vmin=-end, vmax=end, **style)
            ax.imshow(np.ma.masked_where(self.direction != 0, self.scores), cmap="Greys", vmin=0, vmax=end, **style)
            bar = ax.figure.colorbar(image, ax=ax, label=f"down \u2190  score ({self.unit})  \u2192 up")
            bar.ax.yaxis.set_major_formatter(lambda value, _: f"{abs(value):.3g}")
        for axis, names in ((ax.yaxis, self.features), (ax.xaxis, self.targets)):
            axis.set_ticks(range(len(names)), [printable(each, 40) for each in names], parse_math=False, usetex=False)
        if self.n_targets > len(self.targets):
            ax.set_xlabel(f"best {len(self.targets):,} of {self.n_targets:,} targets")
        ax.tick_params(length=0)
        ax.tick_params(axis="x", labelrotation=90)
        ax.spines[:].set_visible(False)
