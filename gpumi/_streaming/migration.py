"""Brings the arrays of an older file up to date."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpumi._arrays import HostArray
from gpumi._streaming.schema import label_code

_OLD_DEFAULT_MAX_LEVELS = 1024
_FIRST_LISTED_CODE = 3


def from_version_1(header: dict[str, Any], arrays: dict[str, HostArray]) -> None:
    """Update the header and the arrays in place. Version 1 numbered labels as they arrived, and listed them."""
    if header["settings"]["max_levels"] == _OLD_DEFAULT_MAX_LEVELS:
        header["settings"]["max_levels"] = None
    header["settings"]["missing_values"] = []
    header["has_unlabelled"] = False
    has_weights = "rows.weights" in arrays or ("y.counts" in arrays and arrays["y.counts"].dtype.kind == "f")
    header["weighing"] = "sample_weight" if has_weights else None
    for argument, columns in (header["columns"] or {}).items():
        codes = {
            int(position): np.array([*range(_FIRST_LISTED_CODE), *map(label_code, keys)], np.float64)
            for position, keys in columns["labels"].items()
        }
        if codes and header["counted_rows"]:
            _recode_cells(arrays, argument, codes)
        if codes and "rows.y" in arrays:
            _recode_rows(arrays, argument, codes)


def _recode_cells(arrays: dict[str, HostArray], argument: str, codes: Mapping[int, HostArray]) -> None:
    column, low, high = (arrays[f"{argument}.{name}"].copy() for name in ("column", "low", "high"))
    for position, table in codes.items():
        own = slice(*np.searchsorted(column, [position, position + 1]))
        low[own] = high[own] = _looked_up(low[own], table)
    arrays |= {f"{argument}.low": low, f"{argument}.high": high}
    order = np.lexsort((low, column))
    for name in ("low", "high", "residue", "counts", "squares"):
        arrays[f"{argument}.{name}"] = arrays[f"{argument}.{name}"][order]
    if argument == "y":
        arrays["X.counts"] = arrays["X.counts"][:, order]


def _recode_rows(arrays: dict[str, HostArray], argument: str, codes: Mapping[int, HostArray]) -> None:
    if argument == "y":
        arrays["rows.y"] = _looked_up(arrays["rows.y"], codes[0])
        return
    for name in [name for name in arrays if name.startswith("rows.values.")]:
        for place, position in enumerate(arrays[name.replace("values", "columns")].tolist()):
            if position in codes:
                arrays[name] = values = arrays[name].astype(np.float64)
                values[:, place] = _looked_up(values[:, place], codes[position])


def _looked_up(values: HostArray, table: HostArray) -> HostArray:
    return np.where(values == values, table[np.nan_to_num(values).astype(np.int64)], np.nan)
