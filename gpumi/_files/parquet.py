"""Reads Parquet and Feather: one file whole, or any number of Parquet files a batch at a time."""

from __future__ import annotations

import contextlib
import glob
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
from pyarrow import dataset, ipc, parquet

from gpumi._files.contents import Contents, read_as
from gpumi._files.dataset import unlabelled_notes, used_part
from gpumi._files.options import ReadOptions, distinct_names
from gpumi._files.text_columns import MISSING_OR_CLASS, read_text
from gpumi._progress import Progress

PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")
_MOST_LOADED_CELLS = 1 << 26  # a single file with more is streamed too
_BATCH_CELLS = 1 << 23


def read_parquet(options: ReadOptions) -> Contents:
    with _opened(options.file) as file:
        table = file.read()
    return _of_arrow(table, options)


def read_feather(options: ReadOptions) -> Contents:
    with read_as("Feather", options.file), pa.OSFile(str(options.file)) as file:
        is_stream = file.read(4) == b"\xff" * 4
        file.seek(0)
        table = (ipc.open_stream if is_stream else ipc.open_file)(file).read_all()
        table.validate(full=True)
    return _of_arrow(table, options)


def _of_arrow(table: Any, options: ReadOptions) -> Contents:
    if options.transpose:
        ignored, rest = options.ignored_among(table.column_names)
        frame, samples = _transposed(_as_frame(table.drop_columns(list(ignored)), rest))
        return Contents(rest.matched(list(frame)), frame, samples=samples)
    index = [name for name in table.column_names if _is_row_index(name)]
    samples = table.select(index[-1:]).to_pandas(ignore_metadata=True) if index else None
    table = table.drop_columns(index)
    options = options.matched(table.column_names)
    return Contents(options, _as_frame(table, options), samples=samples)


def _transposed(frame: Any) -> tuple[Any, Any]:
    """Returns the turned frame, and the samples' names. One column of text may name the features."""
    texts = [name for name, dtype in frame.dtypes.items() if dtype.kind not in "biuf"]
    if len(texts) > 1:
        raise ValueError(f"--transpose needs numbers, and one column of names, not {texts[:3]}; pass --ignore")
    header = frame.pop(texts[0]).astype("string").fillna("").tolist() if texts else [""] * len(frame)
    turned = pd.DataFrame(frame.to_numpy(float, na_value=float("nan")).T, columns=distinct_names(header))
    return turned, pd.DataFrame({"": frame.columns})


def files_to_stream(paths: list[Path]) -> dict[Path, Path]:
    """Each file, and the part of its path that may spell out columns. Empty for one file that is best read whole."""
    if len(paths) == 1 and not paths[0].is_dir() and (paths[0].exists() or not glob.has_magic(str(paths[0]))):
        if paths[0].suffix.lower() not in PARQUET_SUFFIXES or not paths[0].is_file():
            return {}
        with _opened(paths[0]) as file:
            return {paths[0]: Path()} if file.metadata.num_rows * file.metadata.num_columns > _MOST_LOADED_CELLS else {}
    files = {}
    for given in paths:
        matches = [given] if given.exists() else sorted(map(Path, glob.glob(str(given), recursive=True)))
        if not matches:
            raise ValueError(f"{given} matches no Parquet file")
        for match in matches:
            if len(paths) == 1 == len(matches) or not _is_bookkeeping(match.name):
                # A folder's name is a column only below the path that was given, but a shell hides where a glob began.
                for path in _parquet_below(match) if match.is_dir() else [match]:
                    files[path.resolve()] = path, path.relative_to(given) if given.is_dir() else path
    if not files:
        raise ValueError(f"{paths[0]}{', like the other paths,' * (len(paths) > 1)} holds no Parquet file")
    return dict(files.values())


def accumulate(files: dict[Path, Path], options: ReadOptions, start: Callable[..., Any]) -> tuple[Any, list[str]]:
    """Feeds every batch to the accumulator that `start` makes. Returns that, and notes on what was left out."""
    options.refuse_text_flags()
    spelt = [_hive_columns(below) for below in files.values()]
    header, n_rows = _survey(list(files), spelt)
    options = options.matched(header)
    accumulator = None
    n_labelled = 0
    # Folders' names are text, and are read together so that all files get one type.
    rules = replace(options, categories=[*options.categories, *options.ignore], not_na=list(MISSING_OR_CLASS))
    typed = pa.Table.from_pandas(read_text(pd.DataFrame(spelt, dtype=object), replace(rules, spelling="exact")))
    with Progress("reading", n_rows, "auto") as progress:
        for place, path in enumerate(files):
            # With a buffer, pages are read as they are needed; a whole row group might not fit.
            with _opened(path, buffer_size=1 << 16, pre_buffer=False) as file:
                for batch in file.iter_batches(max(_BATCH_CELLS // len(header), 256)):
                    for name in spelt[place].keys() - set(batch.column_names):
                        batch = batch.append_column(name, pa.repeat(typed[name][place], len(batch)))
                    if len(frame := used_part(_as_frame(batch.select(header), options), options)):
                        weights = frame.pop(options.frequency_weight) if options.frequency_weight else None
                        accumulator = accumulator or start(**_keywords(options))
                        accumulator.update(frame, options.target, frequency_weight=weights)
                    n_labelled += len(frame)
                    progress.advance(len(batch))
    return accumulator, unlabelled_notes(n_rows, n_labelled, options)


def _keywords(options: ReadOptions) -> dict[str, Any]:
    """An accumulator has to know the categories and markers itself, to read all batches alike."""
    return {
        "discrete": [name for name in options.categories if name not in (*options.roles, *options.ignore)] or "auto",
        "discrete_y": options.target in options.categories or "auto",
        "missing_values": options.missing_values,
    }


@contextlib.contextmanager
def _opened(path: Path, **keywords: Any) -> Iterator[Any]:
    try:
        with parquet.ParquetFile(path, **keywords) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{path} cannot be read as Parquet ({error})") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _as_frame(table: Any, options: ReadOptions) -> Any:
    """A pandas frame that shares Arrow's memory."""
    table = table.rename_columns(distinct_names(table.column_names))
    frame = table.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
    for field in table.schema:
        if pa.types.is_nested(field.type) and field.name not in options.ignore:
            raise ValueError(f"column {field.name!r} holds {field.type}; leave it out with --ignore")
    return frame


def _is_row_index(name: str) -> bool:
    return name.startswith("__index_level_")


def _is_bookkeeping(name: str) -> bool:
    """Such as _SUCCESS, _metadata and checksums. pyarrow's own rule would also drop the rows below _c0=1."""
    return name.startswith((".", "_")) and "=" not in name


def _parquet_below(folder: Path) -> list[Path]:
    if (folder / "_delta_log").is_dir():
        raise ValueError(f"{folder} is a Delta table, whose files include deleted rows; export it as plain Parquet")
    found = (path for path in folder.rglob("*") if path.suffix.lower() in (*PARQUET_SUFFIXES, "") and not path.is_dir())
    return sorted(path for path in found if not any(map(_is_bookkeeping, path.relative_to(folder).parts)))


def _hive_columns(path: Path) -> dict[str, str | None]:
    """The columns that a path such as year=2024/part-0.parquet spells, as text.

    Left to infer their types, pyarrow refuses files that also store such a column.
    """
    names = [unquote(folder.partition("=")[0]) for folder in path.parent.parts if folder.find("=") > 0]
    found = dataset.HivePartitioning(pa.schema(dict.fromkeys(names, pa.string()))).parse(path.as_posix())
    return dict.fromkeys(names) | dict(dataset.get_partition_keys(found))


def _survey(paths: list[Path], spelt: list[dict[str, Any]]) -> tuple[list[str], int]:
    """The columns and the number of rows. A file that is damaged or unlike the first is found before the work."""
    header: list[str] = []
    n_rows = 0
    for path, folders in zip(paths, spelt, strict=True):
        with _opened(path) as file:
            names = [name for name in file.schema_arrow.names if not _is_row_index(name)]
            n_rows += file.metadata.num_rows
        names += [name for name in folders if name not in names]
        header = header or names
        if len(set(names)) < len(names):
            raise ValueError(f"{path} has several columns of one name; give each a name of its own")
        for name in sorted(set(names) ^ set(header))[:1]:
            has, lacks = (path, paths[0]) if name in names else (paths[0], path)
            raise ValueError(f"{has} has a column {name!r} and {lacks} has not; all files need the same columns")
    return header, n_rows
