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
from gpumi.cli.binary import PARQUET_SUFFIXES, arrow_as_frame, open_parquet, refuse_text_flags
from gpumi.cli.dataset import from_frame, labelled_rows, left_out_note
from gpumi.cli.flags import job_keywords
from gpumi.cli.names import Roles, find_roles
from gpumi.cli.text_columns import MISSING_OR_CLASS, read_text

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
    refuse_text_flags(options)
    header, n_rows = _survey(files)
    roles, accumulator = find_roles(header, options), None
    keywords = job_keywords(options) | ({"max_levels": options.max_levels} if options.max_levels else {})
    with Progress("reading", n_rows, "auto") as progress:
        for path, table in _batches(files, header, _folder_columns(files, roles, options)):
            with _blaming(path):
                frame = labelled_rows(arrow_as_frame(table, options.na)[0], roles)
                if len(frame):
                    data = from_frame(frame, roles, "", options)
                    accumulator = accumulator or gpumi.Accumulator(**data.keywords, **keywords)
                    accumulator.update(data.features, data.target)
            progress.advance(len(table))
    if accumulator is None:
        raise ValueError(f"{options.file} has no row with a value for {roles.target!r}")
    scores = accumulator.scores()
    return scores, left_out_note(n_rows - scores.n_rows, roles)


def _folder_columns(files: list[File], roles: Roles, options: Namespace) -> Any:
    """A row for each file. Folders' names are text, and are read together so that all files get one type."""
    pandas, pyarrow = (optional(each, "reading Parquet") for each in ("pandas", "pyarrow"))
    spelt = pandas.DataFrame([columns for _, columns in files], dtype=object).replace(_HIVE_NULL, None)
    rules = Namespace(**vars(options) | {"spelling": "exact", "not_na": [*options.not_na, *MISSING_OR_CLASS]})
    typed = read_text(spelt, roles._replace(categories=roles.categories | roles.ignored), rules)
    return pyarrow.Table.from_pandas(typed, preserve_index=False)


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


def _batches(files: list[File], header: list[str], spelt: Any) -> Iterator[tuple[Path, Any]]:
    pyarrow = optional("pyarrow", "reading Parquet")
    for place, (path, _) in enumerate(files):
        # With a buffer, pages are read as they are needed; a whole row group might not fit.
        with open_parquet(path, buffer_size=1 << 16, pre_buffer=False) as file:
            for batch in file.iter_batches(max(_BATCH_CELLS // len(header), 256)):
                table = pyarrow.Table.from_batches([batch])
                for name in set(spelt.column_names) - set(table.column_names):
                    table = table.append_column(name, pyarrow.repeat(spelt[name][place], len(table)))
                yield path, table.select(header)


@contextlib.contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
