"""Reads Weka's ARFF, dense or sparse."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from gpumi._files.contents import Contents, library, read_as
from gpumi._files.delimited import open_text
from gpumi._files.options import ReadOptions, distinct_names
from gpumi._inputs.read import read_features

_INTEGER = re.compile(r"(?i)^(\s*@attribute\s.*\s)integer\s*$")


def read_arff(options: ReadOptions) -> Contents:
    arff = library("arff", "arff", options.file)
    with read_as("ARFF", options.file), open_text(options) as file:
        last = next((line for line in _below_header(file) if line.strip() and not line.startswith("%")), "")
        is_sparse = last.lstrip().startswith("{")
        file.seek(0)
        lines = (_INTEGER.sub(r"\1numeric", line) for line in file)  # as in Weka; the library would cut off fractions
        loaded = arff.load(lines, encode_nominal=True, return_type=arff.LOD if is_sparse else arff.DENSE)
    header, kinds = map(list, zip(*loaded["attributes"], strict=True))
    options = options.matched(header)
    names = distinct_names(header)
    rows = loaded["data"]
    # A sparse file may declare each of 50,000 words as {0, 1}, whose codes are its values.
    is_numeric = [is_sparse and kind != "STRING" and (isinstance(kind, str) or kind == ["0", "1"]) for kind in kinds]
    inside = [at for at, name in enumerate(names) if is_numeric[at] and name not in options.roles]
    others = sorted(set(range(len(names))) - set(inside))
    cells = ([row.get(at, 0) for row in rows] for at in others) if is_sparse else zip(*rows, strict=True)
    frame = pd.DataFrame({names[at]: _column(each, kinds[at]) for at, each in zip(others, cells, strict=False)})
    if not (inside and rows):
        return Contents(options, frame)
    table = replace(read_features(_matrix(rows, inside), "X"), names=[names[at] for at in inside], is_vector=False)
    return Contents(options, frame.reindex(range(len(rows))), table)


def _below_header(file: Any) -> Any:
    any(line.strip().lower().startswith("@data") for line in iter(file.readline, ""))
    return iter(file.readline, "")


def _column(cells: Any, kind: str | list[str]) -> Any:
    if kind == "STRING":
        return np.array(cells, object)
    numbers = np.array(cells, float)
    if isinstance(kind, str):
        return numbers
    return pd.Categorical(np.array([*kind, None], object)[np.nan_to_num(numbers, nan=-1).astype(int)])


def _matrix(rows: list[dict[int, Any]], columns: list[int]) -> Any:
    places = {at: place for place, at in enumerate(columns)}
    entries = [
        (number, places[at], value) for number, row in enumerate(rows) for at, value in row.items() if at in places
    ]
    row, column, values = np.array(entries, float).reshape(-1, 3).T
    return sparse.csc_array((values, (row.astype(int), column.astype(int))), shape=(len(rows), len(columns)))
