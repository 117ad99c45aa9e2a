"""Writes a ranked result. A file is replaced whole or not at all."""

from __future__ import annotations

import contextlib
import io
import sys
from argparse import Namespace
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from gpumi import FeatureScores, TargetScores
from gpumi._api.target_scores import PLOTTED
from gpumi._display.plot import draw_bars, figure_size
from gpumi._display.ranked import Ranked, optional
from gpumi._display.report import Review, as_page
from gpumi._display.table import Table, printable
from gpumi._display.text import as_text, write_csv, write_json
from gpumi._drafts import draft_of
from gpumi._report.review import REPORTED_ROWS, Reported

_PICTURES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
_MOST_BARS = 300
_SHOWN_MARKERS, _MOST_PLOTTED_MARKERS = 5, 20  # for each target
_ENDINGS = {"": "table", ".txt": "table", ".csv": "csv", ".json": "json", ".html": "html"}
WRITERS = {"table": lambda table, file: print(as_text(table), file=file), "csv": write_csv, "json": write_json}


def check_outputs(options: Namespace, inputs: Collection[Path]) -> None:
    """Refuses, before the work, what could not be written after it."""
    for flag, path in (("--output", options.output), ("--plot", options.plot)):
        if path is None:
            continue
        if path.is_dir():
            raise ValueError(f"{flag} {path} is a folder; name a file")
        if not path.parent.is_dir():
            raise ValueError(f"{flag} {path}: there is no folder {path.parent}")
        if path.exists() and any(each.exists() and path.samefile(each) for each in inputs):
            raise ValueError(f"{flag} {path} would overwrite an input; name another file")
    if options.output and not options.format and options.output.suffix.lower() not in _ENDINGS:
        raise ValueError(f"--output {options.output} must end in one of{', '.join(_ENDINGS)[1:]}; or pass --format")
    if options.plot:
        if options.plot.suffix.lower() not in _PICTURES:
            raise ValueError(f"--plot {options.plot} must end in one of {', '.join(_PICTURES)}")
        if options.output and options.output.resolve() == options.plot.resolve():
            raise ValueError("--output and --plot name the same file")
        optional("matplotlib", "--plot")


def write_result(result: Ranked, options: Namespace, notes: list[str], source: Any = (None, None, {})) -> None:
    """Write the table and the plot. With CSV and JSON, `notes` go to standard error. A report looks at `source`."""
    top = getattr(options, "top", None if options.command == "explain" else sys.maxsize)
    suffix = options.output.suffix.lower() if options.output else ""
    form = options.format or _ENDINGS[suffix]
    if direction := getattr(options, "direction", None):
        notes = [*notes, f"only those that go {direction}"]

    def noted(table: Table) -> Table:
        columns = dict(table.columns)
        note = table.note
        if isinstance(result, FeatureScores) and (len(result.capped) or result.target_capped):
            note += " (pooled; see --max-levels)"
            if form == "json":
                columns["pooled"] = np.isin(columns["feature"], result.capped) | result.target_capped
        is_in_title = form in ("table", "html") and "held fixed:" in table.title
        added = [each for each in notes if not (is_in_title and each.startswith("held fixed:"))]
        return replace(table, columns=columns, note="; ".join(filter(None, [*added, note])))

    def write(file: TextIO) -> None:
        if form != "html":
            WRITERS[form](table, file)
        elif isinstance(result, Reported):
            file.write(as_page(table, result._review(*source)))
        else:
            file.write(as_page(table, Review(None, [table] * (options.command == "explain"), has_data=True)))

    is_on_screen = form == "table" and not options.output
    if isinstance(result, TargetScores):  # the best of each target, where other results show the best of all
        markers = result._best(top or (_SHOWN_MARKERS if is_on_screen else None), direction)
        table = noted(result._long_table(markers))
    elif form == "html":
        table = noted(result._table(min(top or REPORTED_ROWS, 10 * REPORTED_ROWS)))
    else:
        table = noted(result._table(top or (result._shown_rows if is_on_screen else None)))
    with contextlib.ExitStack() as drafts:
        if options.plot:
            from matplotlib.figure import Figure  # not pyplot, which would look for a screen

            if isinstance(result, TargetScores):
                heat_map = result._heat_map(min(top or PLOTTED, _MOST_PLOTTED_MARKERS), direction)
                figure = Figure(figsize=heat_map.size, layout="constrained")
                heat_map.draw(figure.subplots())
            else:
                bars = noted(result._table(min(top or result._shown_rows, _MOST_BARS)))
                figure = Figure(figsize=figure_size(bars), layout="constrained")
                draw_bars(bars, figure.subplots())
            draft = drafts.enter_context(draft_of(options.plot))
            figure.savefig(draft, format=options.plot.suffix[1:].lower(), dpi=150)
        if options.output:
            with drafts.enter_context(draft_of(options.output)).open("w", encoding="utf-8", newline="") as file:
                write(file)
    if not options.output:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding=None if form == "table" else "utf-8", errors="backslashreplace")
        write(sys.stdout)
    if table.note and form in ("csv", "json"):
        print(f"gpumi: {printable(table.note)}", file=sys.stderr)
