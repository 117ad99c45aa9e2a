"""The subcommands. Each is a function of the parsed options."""

from __future__ import annotations

import math
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gpumi
from gpumi._engines.choose import WORTH_A_GPU
from gpumi._selection.criteria import CRITERIA
from gpumi.cli.dataset import Dataset, load_dataset
from gpumi.cli.flags import add_job_flags, job_keywords, positive_integer
from gpumi.cli.names import find_names
from gpumi.cli.output import check_outputs, write_result
from gpumi.cli.parquet_files import files_to_stream, score_files

_DEFAULT_COUNT = 10


def add_all(commands: Any) -> None:
    parser, output = _add_job(commands, score, "rank the columns of a file by what they say about one of them")
    parser.add_argument(
        "more_files", nargs="*", type=Path, metavar="MORE", help="Parquet may be several files, a folder or a glob"
    )
    parser.add_argument(
        "--max-levels",
        type=positive_integer,
        metavar="N",
        help="where Parquet is read in batches, the most values a column keeps apart (default: what fits in memory)",
    )
    output.add_argument(
        "--top",
        type=positive_integer,
        metavar="K",
        help="only the best K (default: 20 on screen and in a plot, else all)",
    )

    parser, _ = _add_job(commands, select, "pick columns that together say the most about one of them")
    _add_count(parser, "columns")
    parser.add_argument("--method", choices=list(CRITERIA), default="cmim", help="the criterion (default: cmim)")
    parser.add_argument("--keep", nargs="+", action="extend", default=[], metavar="NAME", help="columns to pick first")
    parser.add_argument("--no-correction", action="store_true", help="the criterion as published, chance and all")

    parser, _ = _add_job(commands, pairs, "find pairs of columns that say more together than apart")
    _add_count(parser, "pairs")

    about = "say which engines and GPUs work here"
    commands.add_parser("check", help=about, description=about).set_defaults(run=check)


def _add_job(commands: Any, run: Callable[[Namespace], None], about: str) -> tuple[ArgumentParser, Any]:
    """The command's parser, and its group of output flags."""
    parser = commands.add_parser(run.__name__, help=about, description=about)
    parser.set_defaults(run=run)
    return parser, add_job_flags(parser)


def _add_count(parser: ArgumentParser, things: str) -> None:
    parser.add_argument(
        "-k", "--k", "--top", dest="k", type=positive_integer, help=f"how many {things} (default: {_DEFAULT_COUNT})"
    )


def score(options: Namespace) -> None:
    check_outputs(options)
    if files := files_to_stream([options.file, *options.more_files]):
        scores, note = score_files(files, options)
    else:
        data = load_dataset(options)
        scores, note = gpumi.score_features(data.features, data.target, **_keywords(data, options)), data.note
    write_result(scores, options, options.top, note)


def select(options: Namespace) -> None:
    check_outputs(options)
    data = load_dataset(options)
    keep = find_names(options.keep, data.features.names or (), "--keep")
    k = options.k or min(max(_DEFAULT_COUNT, len(keep)), data.features.n_columns)
    correction: Any = None if options.no_correction else "chance"
    keywords = _keywords(data, options, passes=k)
    picks = gpumi.select_features(
        data.features, data.target, k, method=options.method, correction=correction, keep=keep, **keywords
    )
    write_result(picks, options, k, data.note)


def pairs(options: Namespace) -> None:
    check_outputs(options)
    data = load_dataset(options)
    k = options.k or min(_DEFAULT_COUNT, math.comb(data.features.n_columns, 2))
    keywords = _keywords(data, options, passes=data.features.n_columns // 2)
    write_result(gpumi.top_pairs(data.features, data.target, k, **keywords), options, k, data.note)


def _keywords(data: Dataset, options: Namespace, passes: int = 1) -> dict[str, Any]:
    # This little work is done before Numba is loaded, let alone has compiled anything.
    work = passes * data.features.n_rows * data.features.n_columns
    is_small = work < WORTH_A_GPU and options.device in ("auto", "cpu")
    return {**data.keywords, **job_keywords(options), "engine": "array_api" if is_small else "auto"}


def check(_: Namespace) -> int:
    from gpumi._check import main

    return main()
