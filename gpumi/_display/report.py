"""A result as one page that needs nothing else. Every name and label passes through `_text`."""

from __future__ import annotations

import html
from collections.abc import Sequence
from importlib import resources
from typing import NamedTuple

import numpy as np

from gpumi._display.plot import CLASS_COLOURS
from gpumi._display.table import Table, format_cell, plural, printable
from gpumi._display.text import as_html

_CHARTED = 20
_FLAGS_OF_A_KIND = 8


class Flag(NamedTuple):
    kind: str
    column: str
    about: str


class Review(NamedTuple):
    flags: Sequence[Flag] | None  # None if nothing was checked
    explanations: Sequence[Table]
    has_data: bool


def as_page(table: Table, review: Review) -> str:
    style = resources.files(__package__).joinpath("report.css").read_text(encoding="utf-8")
    sections = [
        f"<h1>Mutual information report</h1><p>{_text(table.heading)}</p>",
        "" if review.flags is None else f"<h2>To check</h2>{_flags(review.flags, review.has_data)}",
        f"<h2>The best</h2>{_chart(table)}" if len(table) else "",
        "<h2>Behind the scores</h2>" * bool(review.explanations) + "".join(map(_explanation, review.explanations)),
        f'<h2>Ranking</h2><div class="scrolls">{as_html(table, has_heading=False)}</div>' if len(table) else "",
    ]
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width,initial-scale=1">'
        f"<title>gpumi report</title><style>{style}</style></head>\n<body>\n"
        + "\n".join(sections)
        + "\n</body></html>\n"
    )


def _text(text: str, longest: int | None = None) -> str:
    return html.escape(printable(text, longest))


def _flags(raised: Sequence[Flag], has_data: bool) -> str:
    items = []
    for kind in dict.fromkeys(flag.kind for flag in raised):
        flags = [flag for flag in raised if flag.kind == kind]
        for flag in flags[:_FLAGS_OF_A_KIND]:
            items.append(f"<li><b>{kind}</b> <code>{_text(flag.column, 80)}</code> {_text(flag.about, 200)}</li>")
        if len(flags) > _FLAGS_OF_A_KIND:
            items.append(f"<li><b>{kind}</b> and {len(flags) - _FLAGS_OF_A_KIND:,} more columns.</li>")
    found = f'<ul class="flags">{"".join(items)}</ul>' if items else "<p>Nothing stood out.</p>"
    return found + "<p>The data was not at hand, so only the scores were checked.</p>" * (not has_data)


def _bar(parts: Sequence[tuple[float, float, str]]) -> str:
    """A bar, from the start, length and colour of each part."""
    boxes = (f'<rect x="{x:.2%}" width="{size:.2%}" height="100%" fill="{colour}"/>' for x, size, colour in parts)
    return f'<svg aria-hidden="true">{"".join(boxes)}</svg>'


def _rows(labels: Sequence[str], bars: Sequence[str], figures: Sequence[str]) -> str:
    cells = (
        f"<span>{_text(label, 60)}</span>{bar}<span>{figure}</span>"
        for label, bar, figure in zip(labels, bars, figures, strict=False)
    )
    return f'<div class="chart">{"".join(cells)}</div>'


def _key(names: Sequence[str], colours: Sequence[str]) -> str:
    keys = (
        f'<span><i style="background:{colour}"></i>{_text(name, 60)}</span>'
        for name, colour in zip(names, colours, strict=False)
    )
    return f'<p class="key">{"".join(keys)}</p>'


def _chart(table: Table) -> str:
    colours = CLASS_COLOURS[0], "#2166ac44"
    bars = [
        _bar([(0, raw, colours[1]), (0, score, colours[0])]) for score, raw in zip(*table.bar_lengths(), strict=True)
    ]
    figures = [format_cell("score", each) for each in table.columns[table.bar].tolist()]
    names = [f"score, in {table.unit}", *["before the correction for chance"] * bool(table.raw)]
    return _key(names, colours) + _rows(table.labels[:_CHARTED], bars, figures)


def _explanation(table: Table) -> str:
    target = {name: each for name, each in table.columns.items() if name.startswith(("share of", "mean"))}
    values = np.nan_to_num(np.array(list(target.values())), posinf=0, neginf=0)
    if next(iter(target)).startswith("mean"):
        means = values[0] - values.min(initial=np.inf)
        places = 0.98 * means / (means.max(initial=0) or 1)
        bars = [_bar([(0, 1, "#8882"), (place, 0.02, CLASS_COLOURS[0])]) for place in places]
        figures = [f"{each:.4g}" for each in values[0]]
    else:
        bars = [_bar(list(zip(np.cumsum(each) - each, each, CLASS_COLOURS, strict=False))) for each in values.T]
        figures = [plural(each, "row") for each in table.columns["rows"].tolist()]
    chart = _rows(table.labels, bars, figures) + f"<p>{table.footer}</p>" * bool(table.footer)
    numbers = as_html(table, has_heading=False)
    return (
        f"<section><h3>{_text(table.heading, 200)}</h3>{_key(list(target), CLASS_COLOURS)}{chart}"
        f'<details><summary>The numbers</summary><div class="scrolls">{numbers}</div></details></section>'
    )
