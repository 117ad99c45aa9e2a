"""Reads files of arrays: single columns, and one table, dense or sparse."""

from __future__ import annotations

import zipfile
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from gpumi._files.contents import Contents, library, read_as
from gpumi._files.options import ReadOptions, distinct_names
from gpumi._inputs.read import read_features

_NAME_KEYS = ("feature_names", "names", "columns")
_SPARSE_KEYS = ("format", "shape", "data", "indices", "indptr", "row", "col", "coords", "offsets", "_is_array")


def read_npz(options: ReadOptions) -> Contents:
    path = options.file
    with read_as(".npz", path), zipfile.ZipFile(path), np.load(path, allow_pickle=False) as file:
        is_sparse = {"format", "shape", "data"} <= set(file.files)
        arrays = {key: np.asarray(file[key]) for key in file.files if not (is_sparse and key in _SPARSE_KEYS)}
        arrays |= {"sparse": sparse.load_npz(path)} if is_sparse else {}
    return _of_arrays(arrays, options)


def read_npy(options: ReadOptions) -> Contents:
    with read_as(".npy", options.file):
        array = np.asarray(np.lib.format.open_memmap(options.file, "r"))
    if array.dtype.names:
        return _of_arrays({name: array[name] for name in array.dtype.names}, options)
    return _of_arrays({options.file.stem: array}, options)


def read_safetensors(options: ReadOptions) -> Contents:
    library("ml_dtypes", "safetensors", options.file)  # which teaches NumPy bfloat16
    load_file = library("safetensors.numpy", "safetensors", options.file).load_file
    with read_as("safetensors", options.file):
        arrays = load_file(options.file)
    plain = {key: each.astype(np.float32) if each.dtype.kind == "V" else each for key, each in sorted(arrays.items())}
    return _of_arrays(plain, options)


def read_mat(options: ReadOptions) -> Contents:
    from scipy.io.matlab import loadmat, matfile_version

    with read_as("MATLAB data", options.file):
        if matfile_version(options.file)[0] == 2:
            raise ValueError("it is of version 7.3; save it with -v7")
        variables = loadmat(options.file, squeeze_me=True)
    arrays = {key: each for key, each in variables.items() if hasattr(each, "dtype") and not each.dtype.names}
    for key, cells in list(arrays.items()):
        if cells.dtype.kind in "OU":  # a cell array, or rows of characters padded to one length
            items = [each.rstrip() if isinstance(each, str) else each if np.size(each) else None for each in cells.flat]
            arrays[key] = np.fromiter(items, object, cells.size).reshape(cells.shape)
    return _of_arrays(arrays, options)


def read_libsvm(options: ReadOptions) -> Contents:
    load = library("sklearn.datasets", "sklearn", options.file).load_svmlight_file
    with read_as("LIBSVM data", options.file):
        matrix, y = load(options.file, zero_based=True)
    first = int(matrix.indices.min(initial=1) > 0)  # a column keeps the number that the file gives it
    names = np.array([f"x{number}" for number in range(first, matrix.shape[1])])
    return _of_arrays({"X": matrix[:, first:], "y": y, "feature_names": names}, options)


def _is_vector(array: Any) -> bool:
    return not sparse.issparse(array) and array.size == max(array.shape)


def _of_arrays(arrays: dict[str, Any], options: ReadOptions) -> Contents:
    path = options.file
    arrays = {key: each for key, each in arrays.items() if each.ndim}
    columns = {key: each.ravel() for key, each in arrays.items() if _is_vector(each)}
    tables = [key for key in arrays if key not in columns]
    if options.layer not in (None, *tables) or (options.layer is None and len(tables) > 1):
        raise ValueError(f"{path} holds the tables {tables}; pass --layer and the name of one")
    if not arrays:
        raise ValueError(f"{path} holds no array")
    matrix = arrays[options.layer or tables[0]] if tables else None
    header: list[str] = []
    if matrix is not None:
        if matrix.ndim > 2:
            raise ValueError(f"{path} holds an array of shape {matrix.shape}; save a table of rows x columns")
        matrix = matrix.T if options.transpose else matrix
        texts = (key for key in _NAME_KEYS if key in columns and columns[key].dtype.kind in "USO")
        key = next((key for key in texts if len(columns[key]) == matrix.shape[1]), None)
        header = [""] * matrix.shape[1] if key is None else columns.pop(key).astype(str).tolist()
    elif options.transpose:
        raise ValueError(f"{path} holds no table to --transpose")
    options = options.matched([*header, *columns])
    names = distinct_names([*header, *columns])
    rest = dict(zip(names[len(header) :], columns.values(), strict=True))
    rest = {name: values for name, values in rest.items() if name not in options.ignore}
    n_rows = len(next(iter(rest.values()), ())) if matrix is None else matrix.shape[0]
    for name, values in rest.items():
        if len(values) != n_rows:
            mend = "pass --transpose" if len(values) == len(header) else "leave it out with --ignore"
            raise ValueError(f"{name!r} in {path} has {len(values)} rows, not {n_rows}; {mend}")
    table = None if matrix is None else replace(read_features(matrix, "X"), names=names[: len(header)], is_vector=False)
    return Contents(options, pd.DataFrame(rest, index=range(n_rows)), table)
