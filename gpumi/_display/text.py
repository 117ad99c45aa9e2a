"""A table as text: for a terminal, for a notebook, and in full precision as CSV or JSON."""

from __future__ import annotations

import csv
import html
import json
import math
import re
import sys
import unicodedata
from typing import TextIO

from gpumi._display.table import Table, format_cell, printable

_BAR_WIDTH = 12
# Where a spreadsheet would start a formula: in a cell, or after what another locale takes for a separator.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=\s*[=+\-@])")
# What would steer a terminal, now or when the file is printed later.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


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


def write_csv(table: Table, file: TextIO) -> None:
    """A number that is undefined is an empty cell."""

    def as_cell(value: object) -> object:
        if isinstance(value, str):
            return _FORMULA.sub(r"\1'", _CONTROL.sub(lambda found: printable(found[0]), value))
        return value if value == value else None

    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(as_cell, table.columns))
    writer.writerows(zip(*(map(as_cell, each.tolist()) for each in table.columns.values()), strict=True))


def write_json(table: Table, file: TextIO) -> None:
    """A list with one object on each line."""
    file.write("[")
    for place, row in enumerate(zip(*(each.tolist() for each in table.columns.values()), strict=True)):
        file.write(f"{',' * (place > 0)}\n{json.dumps(dict(zip(table.columns, map(_finite, row), strict=True)))}")
    file.write("\n]\n")


def _finite(value: object) -> object:
    """JSON has no NaN or infinity."""
    return None if isinstance(value, float) and not math.isfinite(value) else value
