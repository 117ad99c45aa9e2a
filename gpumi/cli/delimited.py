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
from argparse import Namespace
from typing import Any

from gpumi.cli.names import distinct_names, folded

# pandas would also take "None" for missing, which is a common answer in a survey.
MISSING = ("", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>", "?", r"\N")
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_SEPARATORS = ",;\t|"
_SNIFFED_LINES = 10
_SEARCHED_LINES = 200  # for a header that is not where it was expected


def missing_markers(options: Namespace) -> set[str]:
    return {*MISSING, *options.na} - {*options.not_na}


def read_delimited(options: Namespace) -> tuple[Any, list[str]]:
    """A pandas frame, and the header as it was written."""
    import pandas as pd

    path = options.file
    try:
        with _OPENERS.get(path.suffix.lower(), open)(path, "rt", encoding=options.encoding) as file:
            separator, header = _read_header(file, options)
            file.seek(0)
            with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
                frame = pd.read_csv(
                    file,
                    sep=separator,
                    decimal=options.decimal or ".",
                    skiprows=options.skip_rows,
                    header=None if options.no_header else 0,
                    names=distinct_names(header),
                    index_col=False,
                    skipinitialspace=True,
                    keep_default_na=False,
                    na_values=missing_markers(options),
                    low_memory=False,  # or a column's type would be guessed anew every few rows
                )
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {options.encoding.removesuffix('-sig')} text ({error}); "
            "pass --encoding, such as cp1252 or utf-16, or save it as UTF-8 CSV"
        ) from None
    except pd.errors.ParserWarning:
        raise ValueError(f"{path} has rows with more fields than its header has names; {_ragged(separator)}") from None
    except (pd.errors.ParserError, csv.Error) as error:
        cause = str(error).rpartition("C error: ")[2].strip()
        raise ValueError(f"{path} is not a regular table ({cause}); {_ragged(separator)}") from None
    except LookupError:
        raise ValueError(f"--encoding {options.encoding!r} is not a text encoding") from None
    except (EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error) as error:
        raise ValueError(f"{path} is cut short or is not what its name says ({error})") from None
    return frame, header


def _ragged(separator: str) -> str:
    return f"quote each field that holds {separator!r}, or pass --sep or --skip-rows"


def _read_header(file: Any, options: Namespace) -> tuple[str, list[str]]:
    numbered = itertools.islice(enumerate(file), options.skip_rows, None)
    lines = ((number, line) for number, line in numbered if line.strip())
    first = list(itertools.islice(lines, _SNIFFED_LINES))
    if not first:
        raise ValueError(f"{options.file} is empty{' below --skip-rows' * bool(options.skip_rows)}")
    if "\0" in first[0][1]:
        raise UnicodeError("it holds NUL bytes")
    texts = [line for _, line in first]
    separator = options.sep or _sniff(texts) or ("\t" if ".tsv" in options.file.suffixes else ",")
    header = next(csv.reader(texts, delimiter=separator, skipinitialspace=True))
    if options.no_header:
        return separator, [""] * len(header)
    if folded(options.target) not in map(folded, distinct_names(header)):
        _explain_absent_target(itertools.islice(itertools.chain(first, lines), _SEARCHED_LINES), header, options)
    return separator, header


def _sniff(lines: list[str]) -> str | None:
    # Only separators outside quotes are shown to the sniffer, which is slow on long lines and misled by apostrophes.
    outline = re.sub(f'"[^"]*"|[^{_SEPARATORS}\n"]+', "", "".join(lines))
    in_header = "".join(each for each in _SEPARATORS if each in outline.partition("\n")[0])
    if len(in_header) < 2:
        return in_header
    try:
        return csv.Sniffer().sniff(outline, in_header).delimiter
    except csv.Error:
        return None


def _explain_absent_target(lines: Any, header: list[str], options: Namespace) -> None:
    """Raises if the header is elsewhere, or is split another way."""
    target = folded(options.target)
    for place, (number, line) in enumerate(lines):
        for separator in _SEPARATORS + " " * (len(header) == 1 and not place):
            fields = line.split(separator)
            if (
                len(fields) > 1
                and target in folded(line)
                and target in (folded(each.strip("\"' \n")) for each in fields)
            ):
                if place:
                    raise ValueError(f"the header of {options.file} is on line {number + 1}; pass --skip-rows {number}")
                if len(fields) > len(header):
                    mark = "tab" if separator == "\t" else repr(separator)
                    raise ValueError(f"the columns of {options.file} seem to be split by {mark}; pass --sep {mark}")
    if 2 * sum(bool(re.fullmatch(r"-?\d*[.,]\d+|[01]", each)) for each in header) > len(header):
        raise ValueError(f"{options.file} starts with numbers, not names; pass --no-header and a target such as x0")
