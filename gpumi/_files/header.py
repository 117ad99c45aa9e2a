"""Finds the names among the first rows of a text file or a sheet."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import pandas as pd

from gpumi._files.options import ReadOptions, distinct_names, folded

SEPARATORS = ",;\t|"
SEARCHED_ROWS = 200  # for a header that is not where it was expected
_SAMPLED_ROWS = 9
_FEWEST_IN_A_RUN = 8
_DATUM = re.compile(r"-?\d*[.,]\d+|[01]")
_ORANGE_TYPE = re.compile(r"|[cdst]|continuous|discrete|string|text|time|\S+( \S+)+")
_ORANGE_ROLE = re.compile(r"(\b([cmiw]|class|meta|ignore|weight|\S+=\S*)( |$))*")


class Head(NamedTuple):
    header: list[str]
    n_rows: int  # above the data
    rows: list[list[str]]  # the first few of the data
    has_row_names: bool = False  # for which R writes no name in the header
    categories: Sequence[str] = ()  # as Orange declares them
    unused: Sequence[str] = ()


def is_filled(row: list[str]) -> bool:
    return len(row) > 1 or any(map(str.strip, row))


def read_head(all_rows: Iterable[list[str]], options: ReadOptions) -> Head:
    numbered = itertools.islice(enumerate(all_rows), options.skip_rows, options.skip_rows + SEARCHED_ROWS)
    n_above, header = next((each for each in numbered if is_filled(each[1])), (0, []))
    if not header:
        raise ValueError(f"{options.file} is empty{' below --skip-rows' * bool(options.skip_rows)}")
    n_header_rows = options.header_rows or 1
    below = list(itertools.islice(numbered, n_header_rows - 1 + _SAMPLED_ROWS))
    rows = [row for _, row in below[n_header_rows - 1 :]]
    if options.no_header:
        return Head([""] * len(header), n_above, [header, *rows])
    if options.target is None or options.transpose or options.labels:
        _refuse_numbers_as_names(header, options)
    elif (target := folded(options.target)) not in map(folded, distinct_names(header)):
        _explain_absent_target(target, itertools.chain([(n_above, header)], below, numbered), header, options)
    if len(rows) > 1 and (".tab" in options.file.suffixes or "class" in rows[1]) and not options.header_rows:
        types, roles, *data = rows
        if any(types) and all(map(_ORANGE_TYPE.fullmatch, types)) and all(map(_ORANGE_ROLE.fullmatch, roles)):
            kinds, uses = (zip(distinct_names(header), each, strict=False) for each in (types, roles))
            labels = [name for name, kind in kinds if kind not in ("", "c", "continuous", "t", "time")]
            unused = [name for name, use in uses if {"m", "meta", "i", "ignore", "w", "weight"} & set(use.split())]
            return Head(header, n_above + 3, data, categories=labels, unused=unused)
    whole = [row for row in rows if len(row) > 1]
    has_row_names = bool(whole) and len(whole[0]) == len(header) + 1 and any(row[-1].strip() for row in whole)
    return Head([""] * has_row_names + header, n_above + n_header_rows, rows, has_row_names)


def _explain_absent_target(
    target: str, rows: Iterable[tuple[int, list[str]]], header: list[str], options: ReadOptions
) -> None:
    """Raises if the header is elsewhere, or is split another way."""
    for place, (number, row) in enumerate(rows):
        for separator in SEPARATORS + " " * (len(header) == 1 and not place) if target in folded(" ".join(row)) else "":
            fields = [folded(each.strip("\"' ")) for each in separator.join(row).split(separator)]
            if target in fields and place and len(fields) > 1:
                raise ValueError(f"the header of {options.file} is on line {number + 1}; pass --skip-rows {number}")
            if target in fields and len(fields) > len(header):
                mark = "tab" if separator == "\t" else repr(separator)
                raise ValueError(f"the columns of {options.file} seem to be split by {mark}; pass --sep {mark}")
    _refuse_numbers_as_names(header, options)


def are_data(names: list[str]) -> bool:
    """Numbers can also be names: after a blank corner, as 0, 1, 2, or as a long run of wavelengths."""
    if not (names and names[0]) or 2 * sum(map(bool, map(_DATUM.fullmatch, names))) <= len(names):
        return False
    numbers = pd.to_numeric(pd.Series(names), errors="coerce").dropna()
    is_run = len(numbers) > _FEWEST_IN_A_RUN and (numbers.is_monotonic_increasing or numbers.is_monotonic_decreasing)
    return not (numbers.is_unique and (is_run or all(each.isdecimal() or not each for each in names)))


def _refuse_numbers_as_names(header: list[str], options: ReadOptions) -> None:
    if are_data(header):
        raise ValueError(f"{options.file} starts with numbers, not names; pass --no-header, and names such as x0")
