"""A table as horizontal bars."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np

from gpumi._arrays import HostArray
from gpumi._display.table import Table, printable

_INK, _FAINT = "#2166ac", "#c9d7e6"
CLASS_COLOURS = (_INK, "#e08214", "#5aae61", "#9970ab", "#d6604d", "#80cdc1", "#bf812d", "#878787")
_INCHES_PER_BAR = 0.28
_TALLEST = 100  # inches


def figure_size(table: Table) -> tuple[float, float]:
    return 7.5, min(1.5 + _INCHES_PER_BAR * len(table), _TALLEST)


def draw_bars(table: Table, ax: Any) -> None:
    if table.draw:
        table.draw(table, ax)
        return
    places, scores = range(len(table)), table.columns["score"]
    end = 1.05 * table.longest_bar
    bars = ax.barh(places, scores, height=0.7, color=_INK, zorder=3, label="score, corrected for chance")
    if table.raw:
        raw = ax.barh(places, table.columns[table.raw], height=0.7, color=_FAINT, zorder=2, label="raw estimate")
        ax.legend(
            handles=[bars, raw], loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False, borderaxespad=0.2
        )
        for place, value in enumerate(table.columns[table.raw]):
            if value > end:
                ax.text(
                    end, place, f"{value:#.3g} \u2192 ", ha="right", va="center_baseline", size="small", color="0.2"
                )
    ax.set_yticks(places, [printable(label, 40) for label in table.labels], parse_math=False, usetex=False)
    ax.set_ylim(max(len(table), 1) - 0.4, -0.6)
    ax.set_xlim(1.05 * scores.min(initial=0), end)
    quantity = f"{'mutual information' if table.raw else 'score'} ({table.unit})"
    ax.set_xlabel("\n".join([quantity, *textwrap.wrap(printable(table.note), 70)]), parse_math=False)
    if not table.n_rows:
        ax.set_xticks([])
    if table.n_rows > len(table):
        ax.set_ylabel(f"best {len(table):,} of {table.n_rows:,}")
    ax.tick_params(axis="y", length=0)
    ax.grid(axis="x", color="0.9", zorder=0)
    ax.spines[["top", "right", "left"]].set_visible(False)


def draw_levels(target: Mapping[str, HostArray], table: Table, ax: Any) -> None:
    """The target's mean in each level as a dot, or its classes' shares as a stack."""
    places, (first, *_), start = range(len(table)), target, np.zeros(len(table))
    if first.startswith("mean"):
        ax.plot(target[first], places, "o", color=_INK, zorder=3)
        ax.grid(color="0.9", zorder=0)
        ax.set_xlabel(f"the target's {first}")
    else:
        for (name, shares), colour in zip(target.items(), CLASS_COLOURS, strict=False):
            ax.barh(places, shares, left=start, height=0.7, color=colour, label=printable(name, 30))
            start = start + shares
        ax.set_xlim(0, 1)
        for text in ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False).get_texts():
            text.set(parse_math=False, usetex=False)
    labels = [
        f"{printable(label, 40)} ({rows:,})" for label, rows in zip(table.labels, table.columns["rows"], strict=True)
    ]
    ax.set_yticks(places, labels, parse_math=False, usetex=False)
    ax.set_ylim(max(len(table), 1) - 0.4, -0.6)
    ax.set_title(printable(table.title, 70), loc="left", size="medium", parse_math=False, usetex=False)
    ax.tick_params(axis="y", length=0)
    ax.spines[["top", "right", "left"]].set_visible(False)
