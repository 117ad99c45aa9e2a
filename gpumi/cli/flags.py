"""The flags that every job on a file shares."""

from __future__ import annotations

import math
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import Any


def add_job_flags(parser: ArgumentParser) -> Any:
    """Returns the group of output flags, for a command to add its own."""
    names: dict[str, Any] = {"nargs": "+", "action": "extend", "default": [], "metavar": "NAME"}
    texts: dict[str, Any] = {**names, "metavar": "TEXT"}
    flag = parser.add_argument
    flag("file", type=Path, metavar="FILE", help="CSV or TSV (also .gz, .bz2, .xz), Parquet or .npz")
    flag("--target", required=True, metavar="NAME", help="the column to predict")
    flag("--ignore", **names, help="columns to leave out")
    flag("--categories", **names, help="columns to read as categories, whatever they hold")
    flag("--bins", type=positive_integer, metavar="N", help="bins for each quantity (default: by the number of rows)")
    flag("--device", default="auto", help="cpu, cuda or cuda:N (default: a GPU where one works and is worth starting)")

    output = parser.add_argument_group("output")
    flag = output.add_argument
    flag("--bits", action="store_true", help="bits rather than nats")
    flag("--format", choices=["table", "csv", "json"], help="default: by the ending of --output, else table")
    flag("--output", type=Path, metavar="PATH", help="write here rather than to standard output")
    flag("--plot", type=Path, metavar="PATH", help="also draw a chart: .png, .svg or .pdf")

    flag = parser.add_argument_group("reading text").add_argument
    flag("--sep", type=_separator, metavar="CHAR", help="the separator; 'tab' for a tab (default: detected)")
    flag("--decimal", choices=[".", ","], metavar="CHAR", help="the decimal mark, '.' or ',' (default: '.')")
    flag("--encoding", default="utf-8-sig", metavar="NAME", help="such as cp1252 or utf-16 (default: UTF-8)")
    flag("--skip-rows", type=positive_integer, default=0, metavar="N", help="lines above the header")
    flag("--skip-footer", type=positive_integer, default=0, metavar="N", help="rows below the data, such as totals")
    flag("--no-header", action="store_true", help="the first line is data, and columns are named x0, x1, ...")
    flag("--na", **texts, help="more spellings of a missing value")
    flag("--not-na", **texts, help="spellings that are values here, such as NA for Namibia")
    flag("--date-order", choices=["dmy", "mdy", "ymd"], help="how to read a date such as 01/02/03")
    flag("--date-format", **texts, help="other spellings of dates, as for strptime: %%d/%%b/%%Y:%%H:%%M")
    flag("--spelling", choices=["exact", "loose"], help="whether Yes, yes and yes. are three labels or one")
    flag("--quotes", choices=["csv", "text"], help="whether quotes enclose cells or are ordinary characters")
    return output


def job_keywords(options: Namespace) -> dict[str, Any]:
    return {"base": 2 if options.bits else math.e, "bins": options.bins or "auto", "device": options.device}


def positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"must be a whole number, 1 or more, not {text!r}")
    return int(text)


def _separator(text: str) -> str:
    text = "\t" if text in ("tab", r"\t") else text
    if len(text) != 1 or not text.isascii() or text in '"\r\n':
        raise ArgumentTypeError(f"must be one character or 'tab', not {text!r}")
    return text
