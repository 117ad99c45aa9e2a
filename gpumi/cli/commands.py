"""The subcommands. Each is a function of the parsed options."""

from __future__ import annotations

import importlib
from argparse import Namespace
from typing import Any

import gpumi
from gpumi._engines.choose import WORTH_A_GPU
from gpumi.cli.dataset import load_dataset
from gpumi.cli.flags import add_job_flags, job_keywords, positive_integer
from gpumi.cli.output import check_outputs, write_result


def add_all(commands: Any) -> None:
    about = "rank the columns of a file by what they say about one of them"
    parser = commands.add_parser("score", help=about, description=about)
    parser.set_defaults(run=score)
    add_job_flags(parser).add_argument(
        "--top",
        type=positive_integer,
        metavar="K",
        help="only the best K (default: 20 on screen and in a plot, else all)",
    )

    about = "say which engines and GPUs work here"
    commands.add_parser("check", help=about, description=about).set_defaults(run=check)


def score(options: Namespace) -> None:
    check_outputs(options)
    data = load_dataset(options)
    # One pass over this little is done before Numba is loaded, let alone has compiled anything.
    is_small = data.features.n_rows * data.features.n_columns < WORTH_A_GPU and options.device in ("auto", "cpu")
    keywords = {**data.keywords, **job_keywords(options), "engine": "array_api" if is_small else "auto"}
    scores = gpumi.score_features(data.features, data.target, **keywords)
    write_result(scores, options, options.top, data.note)


def check(_: Namespace) -> int | None:
    status: int | None = importlib.import_module("gpumi._check").main()
    return status
