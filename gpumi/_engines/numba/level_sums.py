"""Adds up numbers for each row by the codes of columns: the primitive behind covariates and groups."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpumi._arrays import HostArray, slices
from gpumi._engines.numba.compiling import kernel
from gpumi._engines.numba.layout import Matrix, unsigned
from gpumi._engines.threads import run_all
from gpumi._statistics.target import Target

_VALUES_IN_CACHE = 1 << 15  # of the rows that every column goes through before the next are read
_FEWEST_ROWS = 64


def sum_by_code(codes: HostArray, n_codes: int, groups: Target, values: HostArray, threads: int) -> HostArray:
    """As `Engine.sum_by_code`."""
    n_rows, n_columns = codes.shape
    width = values.shape[1]
    of_rows = np.zeros(n_rows, np.int64) if groups.codes is None else groups.codes.astype(np.int64)
    order = np.argsort(of_rows, kind="stable")  # group by group, so that few sums are in use at a time
    sums = np.zeros((n_columns, groups.n_classes, n_codes, width))
    matrix = Matrix.of(unsigned(codes))
    arrays = (matrix.data, matrix.strides, order, of_rows[order] * n_codes, np.ascontiguousarray(values).ravel())
    step = max(min(_VALUES_IN_CACHE // width, 256), _FEWEST_ROWS)

    def add(columns: slice) -> None:
        _add_rows(*arrays, width, step, columns.start, columns.stop, sums.reshape(n_columns, -1))

    run_all(add, list(slices(n_columns, -(-n_columns // threads))), threads)
    return sums


@kernel
def _add_rows(
    codes: Any,
    strides: Any,
    order: Any,
    starts: Any,
    values: Any,
    width: int,
    step: int,
    first: int,
    last: int,
    sums: Any,
) -> None:
    """`starts` holds the first cell of each row's group, in the `order` of the rows."""
    for start in range(0, len(order), step):
        for column in range(first, last):
            own = sums[column]
            for place in range(start, min(start + step, len(order))):
                row = order[np.uint64(place)]
                code = codes[np.uint64(row * strides[0] + column * strides[1])]
                cell = np.uint64((starts[np.uint64(place)] + code) * width)
                source = np.uint64(row * width)
                for at in range(np.uint64(width)):
                    own[cell + at] += values[source + at]
