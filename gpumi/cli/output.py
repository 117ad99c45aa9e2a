"""Writes a ranked result. A file is replaced whole or not at all."""

from __future__ import annotations

import contextlib
import io
import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import TextIO

import numpy as np

from gpumi import FeatureScores
from gpumi._display.files import write_csv, write_json
from gpumi._display.plot import draw_bars, figure_size
from gpumi._display.ranked import SHOWN_ROWS, Ranked, optional
from gpumi._display.table import Table, printable
from gpumi._display.text import as_text
from gpumi._files import draft_of

_PICTURES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
_MOST_BARS = 300


def check_outputs(options: Namespace) -> None:
    """Refuses, before the work, what could not be written after it."""
    for flag, path in (("--output", options.output), ("--plot", options.plot)):
        if path is None:
            continue
        if path.is_dir():
            raise ValueError(f"{flag} {path} is a folder; name a file")
        if not path.parent.is_dir():
            raise ValueError(f"{flag} {path}: there is no folder {path.parent}")
        if path.exists() and options.file.exists() and path.samefile(options.file):
            raise ValueError(f"{flag} {path} would overwrite the input; name another file")
    if options.plot:
        if options.plot.suffix.lower() not in _PICTURES:
            raise ValueError(f"--plot {options.plot} must end in one of {', '.join(_PICTURES)}")
        if options.output and options.output.resolve() == options.plot.resolve():
            raise ValueError("--output and --plot name the same file")
        optional("matplotlib", "--plot")


def write_result(result: Ranked, options: Namespace, top: int | None = None, note: str = "") -> None:
    """`note` says what was left out. CSV and JSON have no place for it, so there it goes to standard error."""
    suffix = options.output.suffix.lower() if options.output else ""
    form = options.format or {".csv": "csv", ".json": "json"}.get(suffix, "table")
    table = result._table(top or (SHOWN_ROWS if form == "table" and not options.output else None))
    pooling = table.note and f"{table.note} (pooled; see --max-levels)"
    note = "; ".join(filter(None, (note, pooling)))
    table = replace(table, note=note)
    if pooling and form == "json" and isinstance(result, FeatureScores):
        pooled = np.isin(table.columns["feature"], result.capped) | result.target_capped
        table = replace(table, columns={**table.columns, "pooled": pooled})
    with contextlib.ExitStack() as drafts:
        if options.plot:
            bars = replace(result._table(min(top or SHOWN_ROWS, _MOST_BARS)), note=note)
            _save_plot(bars, drafts.enter_context(draft_of(options.plot)), options.plot.suffix[1:].lower())
        if options.output:
            with drafts.enter_context(draft_of(options.output)).open("w", encoding="utf-8", newline="") as file:
                _write(table, form, file)
    if not options.output:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding=None if form == "table" else "utf-8", errors="backslashreplace")
        _write(table, form, sys.stdout)
    if note and form != "table":
        print(f"gpumi: {printable(note)}", file=sys.stderr)


def _write(table: Table, form: str, file: TextIO) -> None:
    if form == "table":
        print(as_text(table), file=file)
    else:
        (write_csv if form == "csv" else write_json)(table, file)


def _save_plot(table: Table, path: Path, form: str) -> None:
    from matplotlib.figure import Figure  # not pyplot, which would look for a screen

    figure = Figure(figsize=figure_size(table), layout="constrained")
    draw_bars(table, figure.subplots())
    figure.savefig(path, format=form, dpi=150)
