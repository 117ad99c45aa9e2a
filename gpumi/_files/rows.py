"""Makes columns of rows of cells: those of a sheet, or of a file whose features are its rows."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gpumi._arrays import HostArray
from gpumi._files.cells import example_date
from gpumi._files.contents import Contents
from gpumi._files.header import SEARCHED_ROWS, Head, are_data, read_head
from gpumi._files.options import ReadOptions, distinct_names, folded
from gpumi._files.text_columns import MISSING_OR_CLASS, missing_markers
from gpumi._files.tidying import RAGGED, TOTAL, tidied

THOUSANDS = re.compile(r"\s*[-+]?[1-9]\d{0,2}\.\d{3}\s*")
_PADDED = re.compile(r"\s*0\d+\s*")


def read_rows(rows: Iterator[list[str]], options: ReadOptions) -> Contents:
    first = list(itertools.islice(rows, options.skip_rows + SEARCHED_ROWS))
    head = read_head(first, options)
    body = filter(any, itertools.islice(itertools.chain(first, rows), head.n_rows, None))
    lines: Iterable[Sequence[str]]
    if options.transpose:
        ignored, options = options.ignored_among(head.header[1:])
        lines = _features(head, body, ignored, options)
        options = replace(options, skip_footer=0, no_header=False)
    else:
        lines = zip(head.header, *body, strict=True)
    markers = missing_markers(options)
    spelt = {folded(name) for each in options.categories for name in (each, *each.split(","))}
    header = []
    columns = []
    for name, *cells in lines:
        column = np.array(cells, object) if folded(name) in spelt else _typed(cells, markers, options)
        if column.dtype == object:  # whether NA is a gap or a class is decided later
            column[pd.Index(column).isin(markers - MISSING_OR_CLASS)] = None
        header.append(name)
        columns.append(column)
    if options.transpose and not options.header_rows and are_data([head.header[0], *header[1:]]):
        raise ValueError(f"{options.file} starts its rows with numbers; pass --header-rows 1 if they name the features")
    frame = pd.DataFrame(dict(zip(distinct_names(header), columns, strict=True)))
    return tidied(frame, head._replace(header=header), options.matched(header))


def _features(head: Head, rows: Iterable[list[str]], ignored: set[str], options: ReadOptions) -> Iterator[list[str]]:
    """Yields the samples' names, and then each row but for notes and repeats of the header."""
    header = head.header
    rows = list(rows)[: -options.skip_footer] if options.skip_footer else rows
    if options.no_header and re.fullmatch(r"[-+.,\deE]+", head.rows[0][0]):  # no names on either side
        header = ["", *header]
        rows = ([f"x{at}", *row] for at, row in enumerate(rows))
    is_kept = [not place or name not in ignored for place, name in enumerate(header)]
    yield list(itertools.compress(["(sample)", *header[1:]], is_kept))
    last = ""
    for row in rows:
        if row == header or not any(map(str.strip, row[1:])):
            continue
        if any(map(str.strip, row[len(header) :])) or len(row) < len(header) - (not header[-1]):
            raise ValueError(
                f"the row {row[0]!r} of {options.file} has {len(row)} fields and its header {len(header)}; {RAGGED}"
            )
        yield list(itertools.compress([*row, ""], is_kept))
        last = row[0]
    if TOTAL.fullmatch(last) and folded(last) not in map(folded, [*filter(None, options.roles), *options.ignore]):
        raise ValueError(f"the last row of {options.file} starts with {last!r}; pass --ignore {last!r} to drop it")


def _typed(texts: Sequence[str], markers: set[str], options: ReadOptions) -> HostArray:
    """Makes numbers or booleans of the cells, as pandas' parser would, unless that loses their spelling."""
    cells = np.array([None if each in markers else each for each in texts], object)
    if all(each.lower() in ("true", "false") for each in texts):
        return np.array([each.lower() == "true" for each in texts])
    swap = str.maketrans(",.", ".,")
    try:
        numbers = pd.to_numeric([each and each.translate(swap) for each in cells] if options.decimal == "," else cells)
    except ValueError:
        return np.array(texts, object)
    return np.array(texts, object) if numbers.dtype == object or loses_spelling(cells, numbers, options) else numbers


def loses_spelling(cells: HostArray, numbers: HostArray, options: ReadOptions) -> bool:
    """The spelling matters in 007, in 1.234 beside 987, in 19 digits beside a gap, and in a date such as 31032024."""
    floors = np.floor(numbers)
    whole = set(cells[numbers == floors])
    if is_too_large(numbers, options) or any(map(_PADDED.fullmatch, whole)):
        return True
    may_be_thousands = (numbers > floors).any() and any("." not in each for each in whole)
    return bool(may_be_thousands) and options.decimal is None and not any(map(has_decimal_point, cells))


def is_too_large(numbers: HostArray, options: ReadOptions) -> Any:
    """Which columns a float may have rounded, or may be dates in a --date-format of digits."""
    dates = [float(each) / 10 for each in map(example_date, options.date_format) if re.fullmatch(r"\d+\.?\d*", each)]
    return (np.abs(numbers) >= min([2**53 if numbers.dtype.kind == "f" else np.inf, *dates])).any(axis=0)


def has_decimal_point(cell: Any) -> bool:
    return isinstance(cell, str) and "." in cell and not THOUSANDS.fullmatch(cell)
