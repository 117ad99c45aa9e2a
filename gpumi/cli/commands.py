"""Runs a job on a file."""

from __future__ import annotations

import gc
import math
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

import gpumi
from gpumi import Dataset
from gpumi._display.ranked import Ranked
from gpumi._engines.choose import WORTH_A_GPU
from gpumi._files.options import ReadOptions, find_names
from gpumi._files.parquet import accumulate, files_to_stream
from gpumi.cli.flags import DEFAULT_COUNT
from gpumi.cli.output import check_outputs, write_result


def run(options: Namespace) -> None:
    options.more_targets = []
    if options.command == "markers":
        options.target, *options.more_targets = options.target
    flags = {flag: getattr(options, flag) for flag in ReadOptions.flags()}
    keywords: dict[str, Any] = {"base": options.base, "bins": options.bins or "auto", "device": options.device}
    files = files_to_stream([options.file, *options.more_files]) if options.command == "score" else {}
    whole = [f"--{flag}" for flag in ("given", "groups", "time", "labels", "transpose", "layer") if flags[flag]]
    if files and (whole := whole + ["--missing drop"] * (options.missing == "drop")):
        if list(files) != [options.file]:
            raise ValueError(
                f"{whole[0]} needs all rows at once, but a folder or a list "
                "of files is read in batches; save the rows as one Parquet file"
            )
        files = {}
    check_outputs(options, [*(files or [options.file]), *options.labels])
    if not files:
        data = _load(options.file, flags)
        keywords |= {"missing": options.missing} | ({"given": ()} if options.no_given else {})
        result = _in_memory(data, options, dict(keywords))
        return write_result(result, options, data.notes, (data, data.y, keywords))
    start = partial(gpumi.Accumulator, max_levels=options.max_levels, **keywords)
    accumulator, notes = accumulate(files, ReadOptions.of(options.file, flags), start)
    return write_result(accumulator.scores(), options, notes)


def _load(path: Path, flags: dict[str, Any]) -> Dataset:
    gc.disable()  # the collector would walk a wide frame's objects again and again, for a quarter of the time
    try:
        return gpumi.read(path, **flags)
    finally:
        gc.freeze()
        gc.enable()


def _in_memory(data: Dataset, options: Namespace, keywords: dict[str, Any]) -> Ranked:
    def engine(passes: int) -> Any:
        # This little work is done before Numba is loaded, let alone has compiled anything.
        is_small = passes * data.shape[0] * n_columns < WORTH_A_GPU and options.device in ("auto", "cpu")
        return "array_api" if is_small else "auto"

    n_columns = len(data.names)
    if options.command == "explain":
        (column,) = find_names([options.column], data.names, "--column")
        return gpumi.explain(data, data.y, column, engine=engine(1), **keywords)
    if options.command == "score":
        return gpumi.score_features(data, data.y, engine=engine(1), **keywords)
    if options.command == "markers":
        Y = [data.y, *data.more_targets] if data.more_targets else data.y
        return gpumi.score_targets(data, Y, engine=engine(2 + len(data.more_targets)), **keywords)
    if options.command == "network":
        keywords |= {"alpha": options.alpha, "prune": not options.no_prune}
        return gpumi.mutual_info_network(data, engine=engine(n_columns // 2), **keywords)
    if options.command == "pairs":
        k = options.k or min(DEFAULT_COUNT, math.comb(n_columns, 2))
        return gpumi.top_pairs(data, data.y, k, engine=engine(n_columns // 2), **keywords)
    keep = find_names(options.keep, [*data.names, *data.given], "--keep")
    for name in filter(data.given.__contains__, keep):
        raise ValueError(f"--keep lists a column of --given, {name!r}, which is held fixed and not picked")
    keywords |= {"method": options.method, "correction": None if options.no_correction else "chance", "keep": keep}
    passes = min(DEFAULT_COUNT, n_columns) if options.k == "auto" else options.k
    return gpumi.select_features(data, data.y, options.k, alpha=options.alpha, engine=engine(passes), **keywords)
