"""Adds up numbers for each row by the codes of columns: the primitive behind covariates and groups."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpumi._arrays import HostArray, slices
from gpumi._engines.numba.compiling import kernel
from gpumi._engines.numba.layout import FlatMatrix, aligned_zeros, unsigned
from gpumi._engines.numba.vectors import LANES, load, store
from gpumi._engines.threads import run_all
from gpumi._statistics.target import Target

_ROWS_AT_ONCE = 256  # that every column goes through while their values are in the cache
_FEW_VALUES = 4  # for each row: so few are added one by one
_MOST_JOINT_CODES = 36  # the sums of more leave the nearest cache
_ROWS_PER_JOINT_CELL = 16


def sum_by_code(codes: HostArray, n_codes: int, groups: Target, values: HostArray, threads: int) -> HostArray:
    """The sums of `Engine.sum_by_code`. Columns of few levels are joined, so that one addition serves several."""
    n_rows, n_columns = codes.shape
    n_used = max(int(codes.max()) + 1, 2)
    most_codes = min(_MOST_JOINT_CODES, n_rows // (_ROWS_PER_JOINT_CELL * groups.n_classes))
    n_joined = min(max(count for count in range(1, 7) if count == 1 or n_used**count <= most_codes), n_columns)
    if n_joined == 1:
        return _sums(codes, n_codes, groups, values, threads)

    length = -(-n_columns // n_joined)
    parts = [slice(start, start + length) for start in np.minimum(length * np.arange(n_joined), n_columns - length)]
    joint = np.zeros_like(codes[:, :length])
    for part in parts:
        joint *= n_used
        joint += codes[:, part]
    found = _sums(joint, n_used**n_joined, groups, values, threads)
    sums = np.zeros((n_columns, groups.n_classes, n_codes, values.shape[1]))
    for place, part in enumerate(parts):
        own_codes = np.arange(found.shape[2]) // n_used ** (n_joined - 1 - place) % n_used
        sums[part] = (np.arange(n_codes)[:, None] == own_codes).astype(np.float64) @ found
    return sums


def _sums(codes: HostArray, n_codes: int, groups: Target, values: HostArray, threads: int) -> HostArray:
    n_rows, n_columns = codes.shape
    width = values.shape[1]
    pitch = width if width <= _FEW_VALUES else -(-width // LANES) * LANES
    of_rows = np.zeros(n_rows, np.int64) if groups.codes is None else groups.codes.astype(np.int64)
    order = np.argsort(of_rows, kind="stable")  # group by group, so that few sums are in use at a time
    ordered = aligned_zeros(n_rows * pitch, np.float64)
    ordered.reshape(n_rows, pitch)[:, :width] = values[order]
    sums = aligned_zeros(n_columns * groups.n_classes * n_codes * pitch, np.float64).reshape(n_columns, -1)
    matrix = FlatMatrix.of(unsigned(codes))
    places = (order * matrix.strides[0], of_rows[order] * n_codes)

    def add(columns: slice) -> None:
        _add_rows(matrix.data, matrix.strides[1], *places, ordered, pitch, columns.start, columns.stop, sums)

    run_all(add, list(slices(n_columns, -(-n_columns // threads))), threads)
    return sums.reshape(n_columns, groups.n_classes, n_codes, pitch)[..., :width]


@kernel
def _add_rows(
    codes: Any, stride: int, offsets: Any, first_cells: Any, values: Any, pitch: int, first: int, last: int, sums: Any
) -> None:
    """Each row has its offset among the `codes`, the first cell of its group, and `pitch` of the `values`."""
    for start in range(0, len(offsets), _ROWS_AT_ONCE):
        for column in range(first, last):
            own = sums[column]
            for row in range(start, min(start + _ROWS_AT_ONCE, len(offsets))):
                code = codes[np.uint64(offsets[np.uint64(row)] + column * stride)]
                cell = (first_cells[np.uint64(row)] + code) * pitch
                if pitch > _FEW_VALUES:
                    for at in range(0, pitch, LANES):
                        store(own, cell + at, load(own, cell + at) + load(values, row * pitch + at))
                    continue
                for at in range(_FEW_VALUES):
                    if at < pitch:
                        own[np.uint64(cell + at)] += values[np.uint64(row * pitch + at)]
