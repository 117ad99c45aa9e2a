"""Reads Parquet and .npz files."""

from __future__ import annotations

import contextlib
import re
import zipfile
import zlib
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gpumi._arrays import HostArray
from gpumi._display.ranked import optional
from gpumi._inputs.features import column_names
from gpumi.cli.names import distinct_names

PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")
_NAME_KEYS = ("feature_names", "names", "columns")
_SPARSE_KEYS = ("format", "shape", "data", "indices", "indptr", "row", "col", "coords", "offsets", "_is_array")


@contextlib.contextmanager
def open_parquet(path: Path, **keywords: Any) -> Iterator[Any]:
    pyarrow, parquet = (optional(each, "reading Parquet") for each in ("pyarrow", "pyarrow.parquet"))
    try:
        with parquet.ParquetFile(path, **keywords) as file:
            yield file
    except (pyarrow.ArrowException, OSError) as error:
        raise ValueError(f"{path} cannot be read as Parquet ({error})") from None


def refuse_text_flags(options: Namespace) -> None:
    for flag in ("decimal", "date_order", "date_format", "spelling"):
        if getattr(options, flag):
            raise ValueError(f"--{flag.replace('_', '-')} is for text files; {options.file} keeps the types it stores")


def read_parquet(path: Path, options: Namespace) -> tuple[Any, list[str]]:
    refuse_text_flags(options)
    with open_parquet(path) as file:
        table = file.read()
    return arrow_as_frame(table, options.na)


def arrow_as_frame(table: Any, markers: list[str]) -> tuple[Any, list[str]]:
    """A pandas frame that shares Arrow's memory, and the names as they were written."""
    import pandas as pd

    table = table.select([at for at, name in enumerate(table.column_names) if not name.startswith("__index_level_")])
    renamed = table.rename_columns(distinct_names(table.column_names))
    frame = renamed.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
    for field in renamed.schema if markers else ():
        if "string" in str(field.type) and not field.type.num_fields:
            text = frame[field.name].astype(pd.ArrowDtype(optional("pyarrow", "reading Parquet").large_string()))
            frame[field.name] = text.mask(text.isin(markers))
    return frame, table.column_names


def read_npz(path: Path) -> tuple[dict[str, HostArray], Any, list[str]]:
    """Its single columns by name, its one table if it has one (dense or sparse), and that table's column names."""
    try:
        with zipfile.ZipFile(path), np.load(path, allow_pickle=False) as file:
            is_sparse = {"format", "shape", "data"} <= set(file.files)
            arrays = {key: np.asarray(file[key]) for key in file.files if not (is_sparse and key in _SPARSE_KEYS)}
    except (zipfile.BadZipFile, ValueError, EOFError, zlib.error) as error:
        cause = "it holds Python objects, which are not safe to load" if re.search("pickle", str(error)) else error
        raise ValueError(f"{path} cannot be read as .npz ({cause})") from None
    tables = {key: each for key, each in arrays.items() if each.ndim > 1 and each.size != len(each)}
    columns = {key: each.ravel() for key, each in arrays.items() if each.ndim and key not in tables}
    if is_sparse:
        from scipy.sparse import load_npz

        tables["its sparse matrix"] = load_npz(path)
    if len(tables) > 1:
        raise ValueError(f"{path} holds several tables ({', '.join(tables)}); save one, with its target")
    if not tables:
        return columns, None, []
    ((key, table),) = tables.items()
    if table.ndim > 2:
        raise ValueError(f"{key} in {path} has {table.ndim} dimensions; save it as rows x columns")
    for each in _NAME_KEYS:
        if each in columns and len(columns[each]) == table.shape[1] and columns[each].dtype.kind in "US":
            return columns, table, columns.pop(each).astype(str).tolist()
    return columns, table, column_names(None, range(table.shape[1]))
