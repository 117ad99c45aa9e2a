"""Results drawn by matplotlib: a table as horizontal bars, and many targets as coloured cells."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from gpumi._arrays import HostArray
from gpumi._display.table import Table, printable

_INK = "#2166ac"
_FAINT = "#c9d7e6"
_VERBATIM = {"parse_math": False, "usetex": False}  # users' text is no formula
CLASS_COLOURS = (_INK, "#e08214", "#5aae61", "#9970ab", "#d6604d", "#80cdc1", "#bf812d", "#878787")
_INCHES_PER_ROW = 0.28
_TALLEST = 100  # inches


def figure_size(table: Table) -> tuple[float, float]:
    return 7.5, min(1.5 + _INCHES_PER_ROW * len(table), _TALLEST)


def draw_bars(table: Table, ax: Any) -> None:
    if table.draw:
        table.draw(table, ax)
        return
    places = range(len(table))
    scores = table.columns["score"]
    end = 1.05 * table.longest_bar
    bars = ax.barh(places, scores, height=0.7, color=_INK, zorder=3, label="score, corrected for chance")
    if table.raw:
        raw = ax.barh(places, table.columns[table.raw], height=0.7, color=_FAINT, zorder=2, label="raw estimate")
        ax.legend(
            handles=[bars, raw], loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False, borderaxespad=0.2
        )
        for place in np.flatnonzero(table.columns[table.raw] > end):
            beyond = f"{table.columns[table.raw][place]:#.3g} \u2192 "
            ax.text(end, place, beyond, ha="right", va="center_baseline", size="small", color="0.2")
    _name_rows(ax, [printable(label, 40) for label in table.labels])
    ax.set_xlim(1.05 * scores.min(initial=0), end)
    quantity = f"{'mutual information' if table.raw else 'score'} ({table.unit})"
    ax.set_xlabel("\n".join([quantity, *textwrap.wrap(printable(table.note), 70)]), parse_math=False)
    if not table.n_rows:
        ax.set_xticks([])
    if table.n_rows > len(table):
        ax.set_ylabel(f"best {len(table):,} of {table.n_rows:,}")
    ax.grid(axis="x", color="0.9", zorder=0)


def draw_levels(target: Mapping[str, HostArray], table: Table, ax: Any) -> None:
    """The target's mean in each level as a dot, or its classes' shares as a stack."""
    places = range(len(table))
    first = next(iter(target))
    if first.startswith("mean"):
        ax.plot(target[first], places, "o", color=_INK, zorder=3)
        ax.grid(color="0.9", zorder=0)
        ax.set_xlabel(f"the target's {first}")
    else:
        start = np.zeros(len(table))
        for (name, shares), colour in zip(target.items(), CLASS_COLOURS, strict=False):
            ax.barh(places, shares, left=start, height=0.7, color=colour, label=printable(name, 30))
            start = start + shares
        ax.set_xlim(0, 1)
        for text in ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False).get_texts():
            text.set(**_VERBATIM)
    levels = zip(table.labels, table.columns["rows"], strict=True)
    _name_rows(ax, [f"{printable(label, 40)} ({rows:,})" for label, rows in levels])
    ax.set_title(printable(table.title, 70), loc="left", size="medium", **_VERBATIM)


def _name_rows(ax: Any, names: list[str]) -> None:
    """Lists the names from the top down, with no frame beside them."""
    ax.set_yticks(range(len(names)), names, **_VERBATIM)
    ax.set_ylim(max(len(names), 1) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.spines[["top", "right", "left"]].set_visible(False)


class HeatMap(NamedTuple):
    scores: HostArray  # (features, targets)
    direction: HostArray
    features: HostArray
    targets: HostArray
    n_targets: int  # in the whole result
    unit: str

    @property
    def size(self) -> tuple[float, float]:
        height, width = (_INCHES_PER_ROW * each for each in self.scores.shape)
        return max(4 + width, 6), min(max(2 + height, 3.5), _TALLEST)

    def draw(self, ax: Any) -> None:
        """Scores that go neither up nor down are grey."""
        end = self.scores.max(initial=0) or 1
        style = {"aspect": "auto", "interpolation": "nearest"}
        if self.scores.size:
            image = ax.imshow(self.scores * self.direction, cmap="RdBu_r", vmin=-end, vmax=end, **style)
            ax.imshow(np.ma.masked_where(self.direction != 0, self.scores), cmap="Greys", vmin=0, vmax=end, **style)
            bar = ax.figure.colorbar(image, ax=ax, label=f"down \u2190  score ({self.unit})  \u2192 up")
            bar.ax.yaxis.set_major_formatter(lambda value, _: f"{abs(value):.3g}")
        for axis, names in ((ax.yaxis, self.features), (ax.xaxis, self.targets)):
            axis.set_ticks(range(len(names)), [printable(each, 40) for each in names], **_VERBATIM)
        if self.n_targets > len(self.targets):
            ax.set_xlabel(f"best {len(self.targets):,} of {self.n_targets:,} targets")
        ax.tick_params(length=0)
        ax.tick_params(axis="x", labelrotation=90)
        ax.spines[:].set_visible(False)
