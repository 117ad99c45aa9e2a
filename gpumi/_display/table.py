"""The leading rows of a ranked result, and what every way of showing them shares."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np

from gpumi._arrays import HostArray

_LONGEST_RAW_BAR = 1.5  # times the best score


@dataclass(frozen=True)
class Table:
    """Columns of dtype object hold text. The first names each row."""

    title: str
    columns: Mapping[str, HostArray]
    n_rows: int  # in the whole result
    unit: str
    raw: str | None = None  # the column that holds the score before it was corrected
    note: str = ""  # what the reader must know of how it was made
    bar: str = "score"  # the column that is shown as a bar
    draw: Callable[[Table, Any], None] | None = None  # on matplotlib's axes, if those bars are not the best picture

    def __len__(self) -> int:
        return len(self.columns[self.bar])

    @property
    def names(self) -> list[tuple[str, ...]]:
        """Each row's leading text: a name, or the two of a pair."""
        return list(zip(*takewhile(lambda each: each.dtype == object, self.columns.values()), strict=True))

    @property
    def labels(self) -> list[str]:
        return list(map(" + ".join, self.names))

    @property
    def heading(self) -> str:
        return printable("; ".join(filter(None, (self.title, self.note))))

    @property
    def footer(self) -> str:
        return f"... and {self.n_rows - len(self):,} more" if self.n_rows > len(self) else ""

    @property
    def longest_bar(self) -> float:
        """Raw scores are cut off here, or an ID's would dwarf every score."""
        best = self.columns[self.bar].max(initial=0)
        raw = self.columns[self.raw].max(initial=best) if self.raw else best
        return float(min(raw, _LONGEST_RAW_BAR * best) or raw or 1)

    def bar_lengths(self) -> tuple[HostArray, HostArray]:
        """The lengths of the scores and of the raw scores, as shares of the longest bar."""
        scores = np.maximum(self.columns[self.bar] / self.longest_bar, 0)
        return scores, np.clip(self.columns[self.raw] / self.longest_bar, scores, 1) if self.raw else scores


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def unit_name(base: float) -> str:
    return "nats" if base == math.e else "bits" if base == 2 else f"base-{base:g} units"


def printable(text: str, longest: int | None = None) -> str:
    """The text with control characters spelt out, so that a name cannot move the cursor or reverse a line."""
    if not text.isprintable():
        text = "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)
    if longest is None or len(text) <= longest:
        return text
    return f"{text[: longest - 13]}...{text[-10:]}"  # long names often differ only at the end


def format_cell(column: str, value: Any) -> str:
    """A value as people read it. Files get full precision."""
    if isinstance(value, str):
        return printable(value, 48)
    if not isinstance(value, float):
        return f"{value:,}"
    if value != value:
        return ""
    if column in ("p_value", "q_value"):
        return "<1e-300" if value < 1e-300 else f"{value:.1e}" if value < 0.001 else f"{value:.3f}"
    return f"{value:.1e}" if 0 < abs(value) < 0.0001 else f"{value:.4f}"
