"""The command line's grammar."""

from __future__ import annotations

import math
from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path
from typing import Any, NoReturn

import gpumi
from gpumi._selection.criteria import CRITERIA

DEFAULT_COUNT = 10


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}; see {self.prog} --help")


def make_parser() -> ArgumentParser:
    parser = _Parser(prog="gpumi", description=gpumi.__doc__)
    parser.add_argument("--version", action="version", version=f"gpumi {gpumi.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    flag = _add_job(commands, "score", "rank the columns of a file by what they say about one of them").add_argument
    flag("more_files", nargs="*", type=Path, metavar="MORE", help="Parquet may be several files, a folder or a glob")
    flag("--top", type=_positive, metavar="K", help="only the best K (default: 20 on screen and in a plot, else all)")
    about = "where Parquet is read in batches, the most values a column keeps apart (default: what fits in memory)"
    flag("--max-levels", type=_positive, metavar="N", help=about)

    flag = _add_job(commands, "markers", "rank the columns for each class of a target, or for several").add_argument
    about = "the best K of each (default: 5 on screen, 3 in a plot, else all)"
    flag("--top", type=_positive, metavar="K", help=about)
    flag("--direction", choices=["up", "down"], help="only columns that are higher, or lower, where the target is")

    flag = _add_job(commands, "select", "pick columns that together say the most about one of them").add_argument
    about = "how many columns (default: auto, for as long as each adds more than chance would)"
    flag("-k", "--k", "--top", dest="k", type=_positive_or_auto, default="auto", help=about)
    flag("--alpha", type=float, default=0.05, help="the chance of a false pick that auto allows (default: 0.05)")
    flag("--method", choices=list(CRITERIA), default="auto", help="the criterion (default: auto)")
    flag("--keep", nargs="+", action="extend", default=[], metavar="NAME", help="columns to pick first")
    flag("--no-correction", action="store_true", help="the criterion as published, chance and all")

    flag = _add_job(commands, "pairs", "find pairs of columns that say more together than apart").add_argument
    flag("-k", "--k", "--top", dest="k", type=_positive, help=f"how many pairs (default: {DEFAULT_COUNT})")

    flag = _add_job(
        commands, "explain", "show the ranges, counts and target rates behind a column's score"
    ).add_argument
    flag("--column", required=True, metavar="NAME", help="the column to explain")

    about = "find the pairs of columns that share information"
    flag = _add_job(commands, "network", about, has_target=False).add_argument
    flag("--alpha", type=float, default=0.05, help="the chance of any false edge (default: 0.05)")
    flag("--no-prune", action="store_true", help="keep the weakest edge of each triangle")
    flag("--top", type=_positive, metavar="K", help="only the best K (default: 20 on screen and in a plot, else all)")

    about = "say which engines and GPUs work here"
    commands.add_parser("check", help=about, description=about)
    return parser


def _add_job(commands: Any, name: str, about: str, *, has_target: bool = True) -> ArgumentParser:
    """Add a command, with the flags that every job on a file shares."""
    parser: ArgumentParser = commands.add_parser(name, help=about, description=about)
    names: dict[str, Any] = {"nargs": "+", "action": "extend", "default": [], "metavar": "NAME"}
    texts: dict[str, Any] = {**names, "metavar": "TEXT"}
    parser.set_defaults(groups=None, time=None, no_given=False)
    flag = parser.add_argument
    flag("file", type=Path, metavar="FILE", help="CSV, Excel, Parquet, .bed, .h5ad, .arff, .svm, .mat, .npz, ...")
    if has_target:
        several: dict[str, Any] = {"nargs": "+", "action": "extend"} if name == "markers" else {}
        flag("--target", required=True, metavar="NAME", help="the column to predict", **several)
        flag("--frequency-weight", metavar="NAME", help="a column that says how many times each row occurs")
        about = "a gap is a level of its own, or its row is left out for that column (default: drop only for PLINK)"
        flag("--missing", choices=["category", "drop"], default="auto", help=about)
    else:
        parser.set_defaults(target=None, frequency_weight=None, missing="category")
    if name in ("score", "markers", "select", "explain"):
        flag("--groups", metavar="NAME", help="who each row belongs to; only what carries over to others then counts")
        flag("--time", metavar="NAME", help="when each row was seen; only what carries over to other periods counts")
    either = parser.add_mutually_exclusive_group().add_argument
    either("--given", **names, help="covariates to hold fixed, all together")
    either("--no-given", action="store_true", help="hold nothing fixed: not cells' depth, nor a PLINK set's sex")
    about = "another file, with targets or covariates for each sample; may be given several times"
    flag("--labels", type=Path, action="append", default=[], metavar="FILE", help=about)
    flag("--key", **names, help="the columns that name the rows for --labels, or 'none' to match them by position")
    flag("--transpose", action="store_true", help="the file has a row for each feature and a column for each sample")
    flag("--layer", "--sheet", metavar="NAME", help="which of several tables: an AnnData layer, a sheet or an array")
    flag("--ignore", **names, help="columns to leave out")
    flag("--categories", **names, help="columns to read as categories, whatever they hold")
    flag("--na", **texts, help="more values that mean missing, such as -999 or unknown")
    flag("--bins", type=_positive, metavar="N", help="bins for each quantity (default: by the number of rows)")
    flag("--device", default="auto", help="cpu, cuda or cuda:N (default: a GPU where one works and is worth starting)")

    flag = parser.add_argument_group("output").add_argument
    flag("--bits", dest="base", action="store_const", const=2, default=math.e, help="bits rather than nats")
    flag("--format", choices=["table", "csv", "json", "html"], help="default: by the ending of --output, else table")
    flag("--output", type=Path, metavar="PATH", help="write here: .txt, .csv, .json, or .html for a report")
    flag("--plot", type=Path, metavar="PATH", help="also draw a chart: .png, .svg or .pdf")

    flag = parser.add_argument_group("reading text").add_argument
    flag("--sep", type=_separator, metavar="CHAR", help="the separator; 'tab' for a tab (default: detected)")
    flag("--decimal", choices=[".", ","], metavar="CHAR", help="the decimal mark, '.' or ',' (default: '.')")
    flag("--encoding", default="utf-8-sig", metavar="NAME", help="such as cp1252 or utf-16 (default: UTF-8)")
    flag("--skip-rows", type=_positive, default=0, metavar="N", help="lines above the header")
    flag("--skip-footer", type=_positive, default=0, metavar="N", help="rows below the data, such as totals")
    flag("--no-header", action="store_true", help="the first line is data, and columns are named x0, x1, ...")
    flag("--header-rows", type=_positive, metavar="N", help="rows in the header, of which the first has the names")
    flag("--not-na", **texts, help="spellings that are values here, such as NA for Namibia")
    flag("--date-order", choices=["dmy", "mdy", "ymd"], help="how to read a date such as 01/02/03")
    flag("--date-format", **texts, help="other spellings of dates, as for strptime: %%d/%%b/%%Y:%%H:%%M")
    flag("--spelling", choices=["exact", "loose"], help="whether Yes, yes and yes. are three labels or one")
    flag("--quotes", choices=["csv", "text"], help="whether quotes enclose cells or are ordinary characters")
    return parser


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"must be a whole number, 1 or more, not {text!r}")
    return int(text)


def _positive_or_auto(text: str) -> int | str:
    return text if text == "auto" else _positive(text)


def _separator(text: str) -> str:
    text = "\t" if text in ("tab", r"\t") else text
    if len(text) != 1 or not text.isascii() or text in '"\r\n':
        raise ArgumentTypeError(f"must be one character or 'tab', not {text!r}")
    return text
