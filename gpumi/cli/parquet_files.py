"""Scores Parquet files a batch at a time: a folder, a glob, or one file that is too large to load."""

from __future__ import annotations

import contextlib
import glob
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import gpumi
from gpumi._display.ranked import optional
from gpumi._progress import Progress
from gpumi.cli.binary import PARQUET_SUFFIXES, arrow_as_frame, open_parquet
from gpumi.cli.dataset import from_frame, left_out_note
from gpumi.cli.flags import job_keywords
from gpumi.cli.names import find_roles

_MOST_LOADED_CELLS = 1 << 26  # a single file with more is streamed too
_BATCH_CELLS = 1 << 23
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"

File = tuple[Path, dict[str, str]]  # with the columns that its folders spell out, as in year=2024/part-0.parquet


def files_to_stream(paths: list[Path]) -> list[File]:
    """Empty for a single file that is best read whole."""
    if len(paths) == 1 and not paths[0].is_dir() and (paths[0].exists() or not glob.has_magic(str(paths[0]))):
        is_large = paths[0].suffix.lower() in PARQUET_SUFFIXES and paths[0].is_file() and _is_large(paths[0])
        return [(paths[0], {})] if is_large else []
    files: dict[Path, File] = {}
    for given in paths:
        matches = [given] if given.exists() else sorted(map(Path, glob.glob(str(given), recursive=True)))
        # A folder's name is a column only below the path that was given, but a shell hides where a glob began.
        found = [
            (path, _hive_columns(path.relative_to(given) if given.is_dir() else path))
            for match in matches
            for path in (_parquet_below(match) if match.is_dir() else [match])
            if len(paths) == 1 == len(matches) or not _is_bookkeeping(match.name)
        ]
        if not found and (len(paths) == 1 or not matches):
            raise ValueError(f"{given} {'holds' if given.is_dir() else 'matches'} no Parquet file")
        files |= {path.resolve(): (path, columns) for path, columns in found}
    if not files:
        raise ValueError(f"{paths[0]} and the other paths hold no Parquet file")
    return list(files.values())


def score_files(files: list[File], options: Namespace) -> tuple[gpumi.FeatureScores, str]:
    """The scores, and a note on what was left out."""
    for output in filter(None, (options.output, options.plot)):
        if output.exists() and any(output.samefile(path) for path, _ in files):
            raise ValueError(f"{output} would overwrite an input; name another file")
    header, n_rows = _survey(files)
    roles, accumulator = find_roles(header, options), None
    with Progress("reading", n_rows, "auto") as progress:
        for path, table in _batches(files, header):
            with _blaming(path):
                data = from_frame(arrow_as_frame(table)[0], roles, set(options.na), options)
                if data is not None:
                    keywords = {**data.keywords, **job_keywords(options), "max_levels": options.max_levels}
                    accumulator = accumulator or gpumi.Accumulator(**keywords)
                    accumulator.update(data.features, data.target)
            progress.advance(len(table))
    if accumulator is None:
        raise ValueError(f"{options.file} has no row with a value for {roles.target!r}")
    scores = accumulator.scores()
    is_capped = scores.capped or scores.target_capped
    capped = f"--max-levels keeps more than {options.max_levels:,} values of a column apart" if is_capped else ""
    return scores, "; ".join(filter(None, (left_out_note(n_rows - scores.n_rows, roles), capped)))


def _is_large(path: Path) -> bool:
    with open_parquet(path) as file:
        return bool(file.metadata.num_rows * file.metadata.num_columns > _MOST_LOADED_CELLS)


def _is_bookkeeping(name: str) -> bool:
    """Such as _SUCCESS, _metadata and checksums."""
    return name.startswith((".", "_")) and "=" not in name


def _parquet_below(folder: Path) -> list[Path]:
    if (folder / "_delta_log").is_dir():
        raise ValueError(f"{folder} is a Delta table, whose files include deleted rows; export it as plain Parquet")
    return [
        path
        for path in sorted(folder.rglob("*"))
        if path.suffix.lower() in (*PARQUET_SUFFIXES, "")
        and not path.is_dir()
        and not any(map(_is_bookkeeping, path.relative_to(folder).parts))
    ]


def _hive_columns(path: Path) -> dict[str, str]:
    parts = (folder.partition("=") for folder in path.parent.parts)
    return {unquote(name): unquote(value) for name, equals, value in parts if name and equals}


def _survey(files: list[File]) -> tuple[list[str], int]:
    """The columns and the number of rows. A file that is damaged or unlike the first is found before the work."""
    header: list[str] = []
    n_rows = 0
    for path, spelt in files:
        with open_parquet(path) as file:
            names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
            n_rows += file.metadata.num_rows
        names += [name for name in spelt if name not in names]
        header = header or names
        if len(set(names)) < len(names):
            raise ValueError(f"{path} has several columns of one name; give each a name of its own")
        for name in sorted(set(names) ^ set(header))[:1]:
            has, lacks = (path, files[0][0]) if name in names else (files[0][0], path)
            raise ValueError(f"{has} has a column {name!r} and {lacks} has not; all files need the same columns")
    return header, n_rows


def _batches(files: list[File], header: list[str]) -> Iterator[tuple[Path, Any]]:
    pyarrow = optional("pyarrow", "reading Parquet")
    for path, spelt in files:
        # With a buffer, pages are read as they are needed; a whole row group might not fit.
        with open_parquet(path, buffer_size=1 << 16, pre_buffer=False) as file:
            for batch in file.iter_batches(max(_BATCH_CELLS // len(header), 256)):
                table = pyarrow.Table.from_batches([batch])
                for name in spelt.keys() - set(table.column_names):
                    value = pyarrow.scalar(None if spelt[name] == _HIVE_NULL else spelt[name], pyarrow.string())
                    table = table.append_column(name, pyarrow.repeat(value, len(table)))
                yield path, table.select(header)


@contextlib.contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        mend = ", or, if it is text, list it in --categories" if str(error).endswith("one type in every batch") else ""
        raise ValueError(f"{path}: {error}{mend}") from None
