"""Turns a table whose features are its rows."""

from __future__ import annotations

import csv
import io
import itertools
from collections.abc import Iterable, Iterator
from types import SimpleNamespace
from typing import Any

import pandas as pd

from gpumi._files.options import ReadOptions, distinct_names, folded
from gpumi._files.tidying import TOTAL

CORNER = "(sample)"
_CELLS_AT_ONCE = 1 << 20


def transposed_text(header: list[str], rows: Iterable[list[str]], options: ReadOptions) -> Any:
    """As a file of text again, so that every rule for cells applies. Samples that are ignored are left out."""
    ignored = set(map(folded, options.within(header).ignore))
    is_kept = [not place or folded(name) not in ignored for place, name in enumerate(header)]
    pieces: list[str] = []
    writer = csv.writer(SimpleNamespace(write=pieces.append), delimiter=options.sep or ",")
    if options.skip_footer:
        rows = [row for row in rows if row][: -options.skip_footer]
    lines = itertools.chain([[CORNER, *header[1:]]], _filled(header, rows, options))
    while some := list(itertools.islice(lines, _CELLS_AT_ONCE // len(header) + 1)):
        writer.writerows(itertools.compress(zip(*some, strict=True), is_kept))
    n_lines, text = sum(is_kept), io.BytesIO()
    for number in range(n_lines):
        text.write(f"{(options.sep or ',').join(each[:-2] for each in pieces[number::n_lines])}\n".encode())
    text.seek(0)
    return io.TextIOWrapper(text, "utf-8")


def _filled(header: list[str], rows: Iterable[list[str]], options: ReadOptions) -> Iterator[list[str]]:
    """Without blank rows, notes and repeats of the header."""
    last = ""
    for row in rows:
        if row == header or not any(map(str.strip, row[1:])):
            continue
        if any(map(str.strip, row[len(header) :])) or len(row) < len(header) - (not header[-1]):
            raise ValueError(
                f"the row {row[0]!r} of {options.file} has {len(row)} fields and its header {len(header)}; "
                "quote each field that holds the separator, or pass --sep or --skip-rows"
            )
        yield [*row, ""][: len(header)]
        last = row[0]
    if TOTAL.fullmatch(last) and folded(last) not in map(folded, [*filter(None, options.roles), *options.ignore]):
        raise ValueError(f"the last row of {options.file} starts with {last!r}; pass --ignore {last!r} to drop it")


def transposed_frame(frame: Any) -> tuple[Any, Any]:
    """Of stored types, and the samples' names. One column of text may name the features."""
    texts = [name for name, dtype in frame.dtypes.items() if dtype.kind not in "biuf"]
    if len(texts) > 1:
        raise ValueError(f"--transpose needs numbers, and one column of names, not {texts[:3]}; pass --ignore")
    header = frame.pop(texts[0]).astype("string").fillna("").tolist() if texts else [""] * len(frame)
    turned = pd.DataFrame(frame.to_numpy(float, na_value=float("nan")).T, columns=distinct_names(header))
    return turned, pd.DataFrame({"": frame.columns})
