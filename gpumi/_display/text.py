"""A table for a terminal, and one for a notebook."""

from __future__ import annotations

import html
import sys
import unicodedata

from gpumi._display.table import Table, format_cell, printable

_BAR_WIDTH = 12


def as_text(table: Table) -> str:
    columns = [_aligned(["", *map(str, range(1, len(table) + 1))], on_left=False)]
    for name, values in table.columns.items():
        cells = [printable(name, 48), *(format_cell(name, value) for value in values.tolist())]
        columns.append(_aligned(cells, on_left=values.dtype == object))
        if name == table.bar:
            columns.append(_aligned(["", *_bars(table)], on_left=True))
    lines = ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)] if table.n_rows else []
    return "\n".join(filter(None, [table.heading, *lines, table.footer]))


def _bars(table: Table) -> list[str]:
    solid, faint = "█░" if str(getattr(sys.stdout, "encoding", "")).lower().startswith("utf") else "#."
    lengths = zip(*(map(round, each * _BAR_WIDTH) for each in table.bar_lengths()), strict=True)
    return [(solid * score).ljust(raw, faint) for score, raw in lengths]


def _aligned(cells: list[str], *, on_left: bool) -> list[str]:
    widths = [sum(map(_width, cell)) for cell in cells]
    widest = max(widths)
    gaps = (" " * (widest - width) for width in widths)
    return [cell + gap if on_left else gap + cell for cell, gap in zip(cells, gaps, strict=True)]


def _width(character: str) -> int:
    return 0 if unicodedata.combining(character) else 2 if unicodedata.east_asian_width(character) in "WF" else 1


def as_html(table: Table, *, has_heading: bool = True) -> str:
    columns = [["<th></th>", *(f"<th>{rank}</th>" for rank in range(1, len(table) + 1))]]
    for name, values in table.columns.items():
        style = f'style="text-align:{"left" if values.dtype == object else "right"}"'
        cells = (f"<td {style}>{html.escape(format_cell(name, value))}</td>" for value in values.tolist())
        columns.append([f"<th {style}>{html.escape(printable(name, 48))}</th>", *cells])
        if name == table.bar:
            columns.append(["<th></th>", *map(_html_bar, *table.bar_lengths())])
    head, *body = (f"<tr>{''.join(cells)}</tr>" for cells in zip(*columns, strict=True))
    heading = f"<p>{html.escape(table.heading)}</p>" * has_heading
    # The classes keep a notebook from reading $...$ in a name as mathematics.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore">{heading}'
        f"<table><thead>{head}</thead><tbody>{''.join(body)}</tbody></table><p>{table.footer}</p></div>"
    )


def _html_bar(score: float, raw: float) -> str:
    parts = (
        f'<div style="width:{share:.1%};background:{colour}"></div>'
        for share, colour in ((score, "#2166ac"), (raw - score, "#2166ac44"))
    )
    return f'<td><div style="display:flex;width:10em;height:0.9em">{"".join(parts)}</div></td>'
