"""Reads CSV and TSV files: one sniff for the separator, one call of pandas' parser, and flags for the rest."""

from __future__ import annotations

import bz2
import csv
import gzip
import itertools
import lzma
import re
import warnings
import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpumi._files.contents import Contents
from gpumi._files.options import ReadOptions, distinct_names, folded
from gpumi._files.text_columns import MISSING_OR_CLASS, missing_markers
from gpumi._files.tidying import data_only, row_labels
from gpumi._files.transposing import CORNER, transposed_text

OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_SEPARATORS = ",;\t|"
_SNIFFED_LINES = 10
_SEARCHED_LINES = 200  # for a header that is not where it was expected
_FEWEST_IN_A_RUN = 8
_RAGGED = "quote each field that holds the separator, or pass --sep or --skip-rows"
_THOUSANDS = re.compile(r"\s*[-+]?[1-9]\d{0,2}\.\d{3}\s*")
_PLINK_HEADER = re.compile(r"\s*#?[FI]ID ")
_ORANGE_TYPE = re.compile(r"|[cdst]|continuous|discrete|string|text|time|\S+( \S+)+")
_ORANGE_ROLE = re.compile(r"(\b([cmiw]|class|meta|ignore|weight|\S+=\S*)( |$))*")


class _Head(NamedTuple):
    separator: str
    header: list[str]
    n_lines: int  # above the data
    rows: list[list[str]]  # the first few
    has_row_names: bool = False  # for which R writes no name in the header
    categories: Sequence[str] = ()  # as Orange declares them
    unused: Sequence[str] = ()


def open_text(options: ReadOptions) -> Any:
    return OPENERS.get(options.file.suffix.lower(), open)(options.file, "rt", encoding=options.encoding)


def read_delimited(options: ReadOptions, text: Any = None) -> Contents:
    """Of the file, or of an open `text` that stands for it."""
    path = options.file
    csv.field_size_limit(2**31 - 1)  # pandas has no limit either
    try:
        with text or open_text(options) as opened:
            file, options = _transposed(opened, options) if options.transpose else (opened, options)
            head = _read_head(file, options)
            options = options.matched(head.header)
            options = replace(options, categories=[*options.categories, *head.categories])
            if options.quotes is None:
                _refuse_stray_quotes(file, head, options)
            frame = _parse(file, head, options, na_values=missing_markers(options))
            lossy = _lossy_columns(frame, options)
            if again := list((lossy | _pointed_columns(frame, head)) - set(options.ignore)):
                markers = missing_markers(options) - MISSING_OR_CLASS
                texts = _parse(file, head, options, na_values=markers, dtype=dict.fromkeys(again, object))
                again = [name for name in again if name in lossy or not any(map(_has_decimal_point, texts[name]))]
                frame[again] = texts[again]
        frame = data_only(frame, head.header, options)
        labels = row_labels(frame, head.header)
        if head.has_row_names and frame.columns[0] not in labels:
            raise pd.errors.ParserWarning
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {options.encoding.removesuffix('-sig')} text ({error}); "
            "pass --encoding, such as cp1252 or utf-16, or save it as UTF-8 CSV"
        ) from None
    except pd.errors.ParserWarning:
        raise ValueError(f"{path} has rows with more fields than its header has names; {_RAGGED}") from None
    except (pd.errors.ParserError, csv.Error) as error:
        cause = str(error).rpartition("C error: ")[2].strip()
        raise ValueError(f"{path} is not a regular table ({cause}); {_RAGGED}") from None
    except LookupError:
        raise ValueError(f"--encoding {options.encoding!r} is not a text encoding") from None
    except (EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error) as error:
        raise ValueError(f"{path} is cut short or is not what its name says ({error})") from None
    if options.transpose:  # the first column is the file's header
        samples = frame.iloc[:, :1] if frame.iloc[:, 0].notna().any() else None
        return Contents(options, frame.iloc[:, 1:], samples=samples, is_text=True)
    return Contents(options, frame, unused=sorted({*head.unused, *labels} - options.roles), is_text=True)


def _transposed(file: Any, options: ReadOptions) -> tuple[Any, ReadOptions]:
    """The text with a row for each column, and the options that suit it."""
    head = _read_head(file, replace(options, target=None))
    file.seek(0)
    quoting: Any = csv.QUOTE_NONE if options.quotes == "text" else csv.QUOTE_MINIMAL
    lines = itertools.islice(file, head.n_lines, None)
    rows: Any = csv.reader(lines, delimiter=head.separator, quoting=quoting, skipinitialspace=True, strict=True)
    options = replace(options, sep=head.separator, elsewhere=[*options.elsewhere, *head.header])
    if options.no_header and re.fullmatch(r"[-+.,\deE]+", head.rows[0][0]):  # no names on either side
        head, rows = (
            head._replace(header=["", *head.header]),
            ([f"x{at}", *row] for at, row in enumerate(filter(any, rows))),
        )
    turned = transposed_text(head.header, rows, options)
    return turned, replace(options, skip_rows=0, skip_footer=0, no_header=False, quotes="csv")


def _parse(file: Any, head: _Head, options: ReadOptions, **keywords: Any) -> Any:
    file.seek(0)
    with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
        return pd.read_csv(
            file,
            sep=head.separator,
            decimal=options.decimal or ".",
            quoting=csv.QUOTE_NONE if options.quotes == "text" else csv.QUOTE_MINIMAL,
            skiprows=head.n_lines,
            names=distinct_names(head.header),
            index_col=False,
            skipinitialspace=True,
            keep_default_na=False,
            low_memory=False,  # or a column's type would be guessed anew every few rows
            **keywords,
        )


def _lossy_columns(frame: Any, options: ReadOptions) -> set[str]:
    """Those whose spelling matters, and that pandas may have changed: 007, NA, 19 digits beside a gap."""
    targets, floats = filter(None, [options.target]), frame.select_dtypes(float)
    is_long = (np.abs(floats.to_numpy()) >= 2**53).any(axis=0)
    with_lost_words = (name for name in targets if frame[name].dtype.kind == "O" and frame[name].hasnans)
    return {*options.categories, *floats.columns[is_long], *with_lost_words}


def _pointed_columns(frame: Any, head: _Head) -> set[str]:
    """Those that may hold 1.234 beside 987."""
    is_open = np.ones(frame.shape[1], bool)
    for row in head.rows:
        is_open[: len(row)] &= [not _has_decimal_point(cell) for cell in row[: len(is_open)]]
    floats = frame.loc[:, is_open].select_dtypes(float)
    sizes = floats.to_numpy()
    return set(floats.columns[(sizes == np.floor(sizes)).any(axis=0) & (sizes > np.floor(sizes)).any(axis=0)])


def _has_decimal_point(cell: Any) -> bool:
    return isinstance(cell, str) and "." in cell and not _THOUSANDS.fullmatch(cell)


def _refuse_stray_quotes(file: Any, head: _Head, options: ReadOptions) -> None:
    """A quoted cell may span lines, but not lines that are whole rows themselves."""
    file.seek(0)
    n_fields, is_open = {}, False
    for number, line in itertools.islice(enumerate(file, 1), head.n_lines, None):
        was_open = is_open
        if '"' in line and (is_open or line.count('"') % 2):
            is_open = _split(['"' * is_open + line], head.separator)[0][-1].endswith("\n")
        if (was_open or is_open) and line.strip():
            n_fields[number] = re.sub('"[^"]*"', "", line).count(head.separator) + 1
    whole = [number for number, count in n_fields.items() if count == len(head.header)]
    if 3 * len(whole) > 2 * len(n_fields):
        raise ValueError(
            f"a quote on line {whole[0]} of {options.file} makes one cell of several rows; remove it, "
            "pass --quotes text if quotes are ordinary characters, or --quotes csv if it is one cell"
        )


def _split(lines: list[str], separator: str) -> list[list[str]]:
    return list(csv.reader(lines, delimiter=separator, skipinitialspace=True))


def _read_head(file: Any, options: ReadOptions) -> _Head:
    numbered = itertools.islice(enumerate(file), options.skip_rows, None)
    lines = itertools.dropwhile(lambda each: not each[1].strip(), numbered)
    first = list(itertools.islice(lines, _SNIFFED_LINES))
    if not first:
        raise ValueError(f"{options.file} is empty{' below --skip-rows' * bool(options.skip_rows)}")
    if "\0" in first[0][1]:
        raise UnicodeError("it holds NUL bytes")
    n_above, texts = first[0][0], [line for _, line in first]
    usual = " " if _PLINK_HEADER.match(texts[0]) else "\t" if ".tsv" in options.file.suffixes else ","
    separator = options.sep or _sniff(texts) or usual
    header, *rows = _split(texts, separator)
    if options.no_header:
        return _Head(separator, [""] * len(header), n_above, [header, *rows])
    if options.target is None:
        if not _may_be_names(header):
            _refuse_numbers_as_names(header, options)
    elif (target := folded(options.target)) not in map(folded, distinct_names(header)):
        _explain_absent_target(
            target, itertools.islice(itertools.chain(first, lines), _SEARCHED_LINES), header, options
        )
    if len(rows) > 1 and (".tab" in options.file.suffixes or "class" in rows[1]):
        types, roles, *data = rows
        if any(types) and all(map(_ORANGE_TYPE.fullmatch, types)) and all(map(_ORANGE_ROLE.fullmatch, roles)):
            kinds, uses = (zip(distinct_names(header), each, strict=False) for each in (types, roles))
            labels = [name for name, kind in kinds if kind not in ("", "c", "continuous", "t", "time")]
            unused = [name for name, use in uses if {"m", "meta", "i", "ignore", "w", "weight"} & set(use.split())]
            return _Head(separator, header, n_above + 3, data, categories=labels, unused=unused)
    rows = [row for row in rows if len(row) > 1]
    has_row_names = bool(rows) and len(rows[0]) == len(header) + 1 and any(row[-1].strip() for row in rows)
    return _Head(separator, [""] * has_row_names + header, n_above + 1, rows, has_row_names)


def _sniff(lines: list[str]) -> str | None:
    # Only separators outside quotes are shown to the sniffer, which is slow on long lines and misled by apostrophes.
    outline = re.sub(f'"[^"]*"|[^{_SEPARATORS}\n"]+', "", "".join(filter(str.strip, lines)))
    in_header = "".join(each for each in _SEPARATORS if each in outline.partition("\n")[0])
    if len(in_header) < 2:
        return in_header
    try:
        return csv.Sniffer().sniff(outline, in_header).delimiter
    except csv.Error:
        return None


def _explain_absent_target(target: str, lines: Any, header: list[str], options: ReadOptions) -> None:
    """Raises if the header is elsewhere, or is split another way."""
    for place, (number, line) in enumerate(lines):
        for separator in _SEPARATORS + " " * (len(header) == 1 and not place) if target in folded(line) else "":
            fields = [folded(each.strip("\"' \n")) for each in line.split(separator)]
            if target in fields and place and len(fields) > 1:
                raise ValueError(f"the header of {options.file} is on line {number + 1}; pass --skip-rows {number}")
            if target in fields and len(fields) > len(header):
                mark = "tab" if separator == "\t" else repr(separator)
                raise ValueError(f"the columns of {options.file} seem to be split by {mark}; pass --sep {mark}")
    _refuse_numbers_as_names(header, options)


def _may_be_names(header: list[str]) -> bool:
    """Numbers can be names: after a blank corner, as 0, 1, 2, or as a long run of wavelengths."""
    numbers = pd.to_numeric(pd.Series(header), errors="coerce").dropna()
    is_run = len(numbers) > _FEWEST_IN_A_RUN and (numbers.is_monotonic_increasing or numbers.is_monotonic_decreasing)
    return header[0] in ("", CORNER) or (
        numbers.is_unique and (is_run or all(each.isdecimal() or not each for each in header))
    )


def _refuse_numbers_as_names(header: list[str], options: ReadOptions) -> None:
    if 2 * sum(bool(re.fullmatch(r"-?\d*[.,]\d+|[01]", each)) for each in header) > len(header):
        raise ValueError(f"{options.file} starts with numbers, not names; pass --no-header, and names such as x0")
