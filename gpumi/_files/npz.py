"""Reads .npz files: single columns, and at most one table, dense or sparse."""

from __future__ import annotations

import zipfile
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from gpumi._files.dataset import Dataset, as_dataset, read_columns
from gpumi._files.options import ReadOptions, distinct_names
from gpumi._inputs.features import Features
from gpumi._inputs.read import read_features

_NAME_KEYS = ("feature_names", "names", "columns")
_SPARSE_KEYS = ("format", "shape", "data", "indices", "indptr", "row", "col", "coords", "offsets", "_is_array")


def read_npz(options: ReadOptions) -> Dataset:
    table, header, columns = _load(options.file)
    options, names = options.matched([*header, *columns]), distinct_names([*header, *columns])
    ignored, rest = set(options.ignore), dict(zip(names[len(header) :], columns.values(), strict=True))
    rest = {name: values for name, values in rest.items() if name not in ignored}
    n_rows = table.shape[0] if header else len(next(iter(rest.values())))
    for name, values in rest.items():
        if len(values) != n_rows:
            raise ValueError(
                f"{name!r} in {options.file} has {len(values)} rows, not {n_rows}; leave it out with --ignore"
            )
    kept = [place for place in range(len(header)) if names[place] not in ignored]
    names = [*(names[place] for place in kept), *rest]
    if not sparse.issparse(table):
        dense = pd.DataFrame(table if len(kept) == len(header) else table[:, kept], copy=False)
        frame = pd.concat([dense, pd.DataFrame(rest)], axis=1).set_axis(names, axis=1)
        return as_dataset(read_columns(frame, options), options, [])
    parts = [read_features(table.tocsc()[:, kept], "X")] if kept else []
    parts += [read_columns(pd.DataFrame(rest), options)] if rest else []
    return as_dataset(replace(Features.side_by_side(parts), names=names), options, [])


def _load(path: Path) -> tuple[Any, list[str], dict[str, Any]]:
    """The table or None, its column names, and the single columns."""
    try:
        with zipfile.ZipFile(path), np.load(path, allow_pickle=False) as file:
            is_sparse = {"format", "shape", "data"} <= set(file.files)
            arrays = {key: np.asarray(file[key]) for key in file.files if not (is_sparse and key in _SPARSE_KEYS)}
    except (zipfile.BadZipFile, ValueError, EOFError, zlib.error) as error:
        cause = "it holds Python objects, which are not safe to load" if "pickle" in str(error) else error
        raise ValueError(f"{path} cannot be read as .npz ({cause})") from None
    tables = {key: each for key, each in arrays.items() if each.ndim > 1 and each.size != len(each)}
    columns = {key: each.ravel() for key, each in arrays.items() if each.ndim and key not in tables}
    if is_sparse:
        tables["its sparse matrix"] = sparse.load_npz(path)
    if not tables:
        return None, [], columns
    table, *others = tables.values()
    if others or table.ndim > 2:
        raise ValueError(f"{path} holds {', '.join(tables)}; save one table of rows x columns, with its target")
    for each in _NAME_KEYS:
        if each in columns and len(columns[each]) == table.shape[1] and columns[each].dtype.kind in "US":
            return table, columns.pop(each).astype(str).tolist(), columns
    return table, [""] * table.shape[1], columns
