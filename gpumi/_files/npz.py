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

from gpumi._files.dataset import Dataset, as_dataset
from gpumi._files.options import ReadOptions, distinct_names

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
        return as_dataset(frame, options.target, names, options, [])
    table = table.tocsc()
    y = rest.pop(options.target) if options.target in rest else table[:, [kept.pop(names.index(options.target))]]
    # A sparse matrix holds one type of number, so other columns join it as ranks, which lose no digit.
    labels = [name for name, values in rest.items() if values.dtype.kind in "US"]
    numbers = (each if each.dtype.kind == "f" else pd.factorize(each, sort=True)[0] for each in rest.values())
    X = sparse.hstack([table[:, kept], *(sparse.csc_array(each[:, None]) for each in numbers)])
    return as_dataset(X, y, names, replace(options, categories=[*options.categories, *labels]), [])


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
