"""Reads CSV and TSV files: one sniff for the separator, pandas' parser, and flags for the rest."""

from __future__ import annotations

import bz2
import csv
import gzip
import itertools
import lzma
import re
import warnings
import zlib
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gpumi._files.contents import Contents
from gpumi._files.header import SEARCHED_ROWS, SEPARATORS, Head, read_head
from gpumi._files.options import ReadOptions, distinct_names
from gpumi._files.rows import has_decimal_point, is_too_large, loses_spelling, read_rows
from gpumi._files.text_columns import MISSING_OR_CLASS, missing_markers
from gpumi._files.tidying import RAGGED, tidied

OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_SNIFFED_LINES = 10
_PLINK_HEADER = re.compile(r"\s*#?[FI]ID ")


def open_text(options: ReadOptions) -> Any:
    return OPENERS.get(options.file.suffix.lower(), open)(options.file, "rt", encoding=options.encoding)


def read_delimited(options: ReadOptions) -> Contents:
    path = options.file
    csv.field_size_limit(2**31 - 1)  # pandas has no limit either
    try:
        with open_text(options) as file:
            options = replace(options, sep=_separator(file, options))
            file.seek(0)
            lines = ("" if number < options.skip_rows else line for number, line in enumerate(file))
            if options.transpose:
                return read_rows(_split(lines, options, quoting=_quoting(options), strict=True), options)
            head = read_head(_split(itertools.islice(lines, options.skip_rows + SEARCHED_ROWS), options), options)
            options = replace(options, categories=[*options.categories, *head.categories]).matched(head.header)
            if options.quotes is None:
                _refuse_stray_quotes(file, head, options)
            return tidied(_columns(file, head, options), head, options)
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {options.encoding.removesuffix('-sig')} text ({error}); "
            "pass --encoding, such as cp1252 or utf-16, or save it as UTF-8 CSV"
        ) from None
    except pd.errors.ParserWarning:
        raise ValueError(f"{path} has rows with more fields than its header has names; {RAGGED}") from None
    except (pd.errors.ParserError, csv.Error) as error:
        cause = str(error).rpartition("C error: ")[2].strip()
        raise ValueError(f"{path} is not a regular table ({cause}); {RAGGED}") from None
    except LookupError:
        raise ValueError(f"--encoding {options.encoding!r} is not a text encoding") from None
    except (EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error) as error:
        raise ValueError(f"{path} is cut short or is not what its name says ({error})") from None


def _columns(file: Any, head: Head, options: ReadOptions) -> Any:
    """Parses the file, and again as text those columns whose spelling may matter."""
    frame = _parse(file, head, options, na_values=missing_markers(options))
    numbers = frame.select_dtypes("number")
    lossy: set[Any] = set(options.categories).intersection(frame)
    if options.target in frame and options.target not in numbers and frame[options.target].hasnans:
        lossy.add(options.target)  # NA may be a class
    if again := list((lossy | _doubtful_columns(numbers, file, head, options)) - set(options.ignore)):
        markers = missing_markers(options) - MISSING_OR_CLASS
        texts = _parse(file, head, options, na_values=markers, dtype=object, usecols=again)
        for name in again:
            if name in lossy or loses_spelling(texts[name].to_numpy(), numbers[name].to_numpy(), options):
                frame[name] = texts[name]
    return frame


def _parse(file: Any, head: Head, options: ReadOptions, **keywords: Any) -> Any:
    file.seek(0)
    with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
        return pd.read_csv(
            file,
            sep=options.sep,
            decimal=options.decimal or ".",
            quoting=_quoting(options),
            skiprows=head.n_rows,
            names=distinct_names(head.header),
            index_col=False,
            skipinitialspace=True,
            keep_default_na=False,
            low_memory=False,  # or a column's type would be guessed anew every few rows
            **keywords,
        )


def _doubtful_columns(numbers: Any, file: Any, head: Head, options: ReadOptions) -> set[str]:
    """Rules out most columns for `loses_spelling`, without their text."""
    values = numbers.to_numpy(float)
    floors = np.floor(values)
    has_whole = (values == floors).any(axis=0)
    has_fraction = (values > floors).any(axis=0)
    names = distinct_names(head.header)
    pointed = {name for row in head.rows for name, cell in zip(names, row, strict=False) if has_decimal_point(cell)}
    doubtful = set(numbers.columns[has_whole & has_fraction]) - pointed
    file.seek(0)
    padded = re.compile(rf'0(?<![^{re.escape(options.sep or "")}\s"]0)\d+(?![\d.:/-])')
    if (has_whole & ~has_fraction).any() and any(map(padded.search, file)):
        doubtful.update(numbers.columns[~has_fraction])
    return doubtful.union(numbers.columns[is_too_large(values, options)])


def _refuse_stray_quotes(file: Any, head: Head, options: ReadOptions) -> None:
    """A quoted cell may span lines, but not lines that are whole rows themselves."""
    file.seek(0)
    n_fields = {}
    is_open = False
    for number, line in itertools.islice(enumerate(file, 1), head.n_rows, None):
        was_open = is_open
        if '"' in line and (is_open or line.count('"') % 2):
            is_open = next(_split(['"' * is_open + line], options))[-1].endswith("\n")
        if (was_open or is_open) and line.strip():
            n_fields[number] = re.sub('"[^"]*"', "", line).count(options.sep or ",") + 1
    whole = [number for number, count in n_fields.items() if count == len(head.header)]
    if 3 * len(whole) > 2 * len(n_fields):
        raise ValueError(
            f"a quote on line {whole[0]} of {options.file} makes one cell of several rows; remove it, "
            "pass --quotes text if quotes are ordinary characters, or --quotes csv if it is one cell"
        )


def _quoting(options: ReadOptions) -> Any:
    return csv.QUOTE_NONE if options.quotes == "text" else csv.QUOTE_MINIMAL


def _split(lines: Any, options: ReadOptions, **keywords: Any) -> Any:
    return csv.reader(lines, delimiter=options.sep or ",", skipinitialspace=True, **keywords)


def _separator(file: Any, options: ReadOptions) -> str:
    lines = filter(str.strip, itertools.islice(file, options.skip_rows, None))
    text = "".join(itertools.islice(lines, _SNIFFED_LINES))
    if "\0" in text.partition("\n")[0]:
        raise UnicodeError("it holds NUL bytes")
    usual = " " if _PLINK_HEADER.match(text) else "\t" if ".tsv" in options.file.suffixes else ","
    # Only separators outside quotes are shown to the sniffer, which is slow on long lines and misled by apostrophes.
    outline = re.sub(f'"[^"]*"|[^{SEPARATORS}\n"]+', "", text)
    in_header = "".join(each for each in SEPARATORS if each in outline.partition("\n")[0])
    if options.sep or len(in_header) < 2:
        return options.sep or in_header or usual
    try:
        return csv.Sniffer().sniff(outline, in_header).delimiter
    except csv.Error:
        return usual
