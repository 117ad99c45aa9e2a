"""Splits a matrix into tasks for the counting kernels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpumi._arrays import HostArray, slices
from gpumi._columns.coders import Coder, Window, code_dtype
from gpumi._engines.array_api import SHORT_ROWS
from gpumi._engines.numba import counting
from gpumi._engines.numba.adders import BATCH, MOST_ROWS, PLANE_PITCH
from gpumi._engines.numba.layout import FlatMatrix, KernelCoding, aligned_zeros, tabulated, unsigned
from gpumi._engines.numba.vectors import LANES
from gpumi._engines.threads import run_all
from gpumi._statistics.target import Target

_MOST_PLANE_CODES = 129  # each 32 cost another pass over a batch; beyond this, scattering is faster
_FEWEST_CLASS_ROWS = 4
_TILE_BYTES = 4096  # of each row: long enough for DRAM to stream, short enough for the planes to stay in cache
_TABLE_BYTES = 1 << 19  # that one task scatters into
_COLUMN_ROWS = 16 * BATCH * LANES  # encoded at once
_TASK_ELEMENTS = 1 << 18  # less is not worth a thread


class Task(NamedTuple):
    columns: tuple[int, int]  # or strips
    rows: slice
    part: int  # tasks that share columns count into different copies of the tables


def count(values: HostArray, coder: Coder, target: Target, threads: int) -> HostArray:
    """The tables of `Engine.count`, for fewer than 2**31 rows."""
    matrix, coding = _prepared(values, coder)
    target = _plain_target(target, len(values))
    if not matrix.has_strips:
        return _count_columns(matrix, coding, coder.n_codes, target, threads)
    method = _count_strips if _suits_adders(matrix, coder, target) else _scatter_strips
    return _by_column(method(matrix, coding.by_strip(matrix.strip_starts), coder.n_codes, target, threads), matrix)


def count_reduced(values: HostArray, coder: Coder, target: Target, threads: int) -> tuple[HostArray, HostArray] | None:
    """The sums and totals of `Engine.count_reduced`; None where the adders cannot give them."""
    matrix = FlatMatrix.of(values)
    if not (target.codes is not None and matrix.has_strips and _suits_adders(matrix, coder, target)):
        return None
    largest = int(np.bincount(target.codes).max())
    if largest > MOST_ROWS:
        return None
    starts = matrix.strip_starts
    matrix, coding = _prepared(values, coder)
    fused = tabulated(largest.bit_length()), np.zeros(len(starts) * LANES)
    target = _plain_target(target, len(values))
    totals = _count_strips(matrix, coding.by_strip(starts), coder.n_codes, target, threads, *fused)
    return _by_column(fused[1], matrix), _by_column(totals[:, :, 0], matrix)


def _plain_target(target: Target, n_rows: int) -> Target:
    """The target with classes of one type, so that a kernel is compiled only once for them."""
    classes = np.zeros(n_rows, np.uint8) if target.codes is None else unsigned(np.ascontiguousarray(target.codes))
    classes.flags.writeable = False
    return Target(classes, target.n_classes, target.weights)


def _suits_adders(matrix: FlatMatrix, coder: Coder, target: Target) -> bool:
    has_rows = matrix.shape[0] >= _FEWEST_CLASS_ROWS * target.n_classes
    return coder.n_codes <= _MOST_PLANE_CODES and has_rows and target.weights is None


def _by_column(by_lane: HostArray, matrix: FlatMatrix) -> HostArray:
    """Results by lane, without the columns that the last strip repeats."""
    n_columns = matrix.shape[1]
    if overlap := -n_columns % LANES:
        by_lane[n_columns + overlap - LANES : n_columns] = by_lane[overlap - LANES :]
    return by_lane[:n_columns]


def encode(values: HostArray, coder: Coder, threads: int) -> HostArray:
    matrix, coding = _prepared(values, coder)
    n_rows, n_columns = matrix.shape
    dtype = code_dtype(coder.n_codes)
    if matrix.has_strips:
        starts = matrix.strip_starts
        codes = np.empty(matrix.shape, dtype)
        arguments = (matrix.data, matrix.strides[0], starts, *coding.by_strip(starts))

        def encode_rows(task: Task) -> None:
            scratch = _strip_scratch(matrix, 0, np.uint32)
            counting.encode_strips(*arguments, task.rows.start, task.rows.stop, scratch, codes)

        run_all(encode_rows, _tasks(matrix, 1, 1, 0, threads), threads)
        return codes
    codes = np.empty((n_columns, n_rows), dtype)

    def run(task: Task) -> None:
        rows = task.rows
        scratch = _column_scratch(matrix, coding, np.uint32)
        counting.encode_columns(
            matrix.data, matrix.strides, task.columns, *coding, rows.start, rows.stop, scratch, codes
        )

    run_all(run, _tasks(matrix, n_columns, n_columns, 0, threads), threads)
    return codes.T


def _prepared(values: HostArray, coder: Coder) -> tuple[FlatMatrix, KernelCoding]:
    matrix = FlatMatrix.of(unsigned(values) if isinstance(coder, Window) else values)
    return matrix, KernelCoding.of(coder, values.shape[1])


def _tasks(matrix: FlatMatrix, width: int, widest: int, cells: int, threads: int) -> list[Task]:
    """Tiles of at most `widest` of the `width` units, split by rows too if that leaves threads idle."""
    n_rows, n_columns = matrix.shape
    threads = max(min(threads, n_rows * n_columns // _TASK_ELEMENTS), 1)
    n_tiles = -(-width // max(widest, 1))
    n_parts = 1
    if n_tiles < 4 * threads and n_tiles % threads:
        n_parts = max(min(threads, n_rows // (8 * cells + 256)), 1)
        n_tiles += -n_tiles % -(-threads // n_parts)
    return [
        Task((tile.start, tile.stop), rows, part)
        for tile in slices(width, -(-width // n_tiles))
        for part, rows in enumerate(slices(n_rows, -(-n_rows // n_parts)))
    ]


def _run(
    fill: Callable[[Task, HostArray], None],
    tasks: list[Task],
    shape: tuple[int, ...],
    target: Target,
    threads: int,
) -> HostArray:
    dtype = np.uint32 if target.weights is None else np.float64
    size = shape[0] * shape[1] * shape[2]
    copies = aligned_zeros((tasks[-1].part + 1) * size, dtype).reshape(-1, *shape)
    run_all(lambda task: fill(task, copies[task.part]), tasks, threads)
    tables: HostArray = copies[0]
    for copy in copies[1:]:
        tables += copy
    return tables.view(np.int32) if target.weights is None else tables


def _count_strips(
    matrix: FlatMatrix,
    coding: KernelCoding,
    n_codes: int,
    target: Target,
    threads: int,
    terms: HostArray | None = None,
    sums: HostArray | None = None,
) -> HostArray:
    order, ends = np.zeros(matrix.shape[0] + BATCH, np.int32), np.zeros(target.n_classes, np.int64)
    counting.group_rows(target.codes, ends, order)
    starts = matrix.strip_starts
    word = _word(n_codes - 1)
    n_words = -(-(n_codes - 1) // 32)

    def fill(task: Task, tables: HostArray) -> None:
        n_strips = task.columns[1] - task.columns[0]
        planes = aligned_zeros(n_strips * n_words * PLANE_PITCH * LANES, word)
        counting.count_strips(
            matrix.data, matrix.strides[0], starts, task.columns, *coding,
            order, ends, task.rows.start, task.rows.stop,
            _strip_scratch(matrix, n_codes, word), planes, tables, terms, sums,
        )  # fmt: skip

    widest = _TILE_BYTES * (4 if matrix.shape[0] <= SHORT_ROWS else 1) // (LANES * min(matrix.data.itemsize, 4))
    # Sums need each class whole, so their tasks do not split the rows.
    tasks = _tasks(matrix, len(starts), widest, n_codes * len(ends) if terms is None else len(order), threads)
    return _run(fill, tasks, (len(ends) if terms is None else 1, n_codes, len(starts) * LANES), Target(None), threads).T


def _scatter_strips(matrix: FlatMatrix, coding: KernelCoding, n_codes: int, target: Target, threads: int) -> HostArray:
    starts = matrix.strip_starts
    cells = n_codes * target.n_classes

    def fill(task: Task, tables: HostArray) -> None:
        counting.scatter_strips(
            matrix.data, matrix.strides[0], starts, task.columns, *coding,
            target.codes, target.weights, task.rows.start, task.rows.stop,
            _strip_scratch(matrix, 0, np.uint32), tables,
        )  # fmt: skip

    tasks = _tasks(matrix, len(starts), min(_TABLE_BYTES // (8 * LANES * cells), 16), cells, threads)
    return _run(fill, tasks, (len(starts) * LANES, target.n_classes, n_codes), target, threads).transpose(0, 2, 1)


def _count_columns(matrix: FlatMatrix, coding: KernelCoding, n_codes: int, target: Target, threads: int) -> HostArray:
    n_columns = matrix.shape[1]
    cells = n_codes * target.n_classes
    word = _word(cells)

    def fill(task: Task, tables: HostArray) -> None:
        counting.count_columns(
            matrix.data, matrix.strides, task.columns, *coding, target.codes, target.weights,
            task.rows.start, task.rows.stop, _column_scratch(matrix, coding, word), aligned_zeros(_COLUMN_ROWS, word),
            aligned_zeros(PLANE_PITCH * LANES, word), tables.reshape(n_columns, cells), n_codes,
        )  # fmt: skip

    tasks = _tasks(matrix, n_columns, _TABLE_BYTES // (4 * cells), cells, threads)
    return _run(fill, tasks, (n_columns, target.n_classes, n_codes), target, threads).transpose(0, 2, 1)


def _word(n_bits: int) -> type:
    return np.uint8 if n_bits <= 8 else np.uint32


def _strip_scratch(matrix: FlatMatrix, n_codes: int, word: type) -> tuple[Any, ...]:
    cells = aligned_zeros(n_codes * LANES, np.uint32).reshape(n_codes, LANES)
    return aligned_zeros(BATCH * LANES, matrix.data.dtype), cells, aligned_zeros(BATCH * LANES, word)


def _column_scratch(matrix: FlatMatrix, coding: KernelCoding, word: type) -> tuple[Any, ...]:
    return (
        aligned_zeros(BATCH * LANES, matrix.data.dtype),
        aligned_zeros(_COLUMN_ROWS, matrix.data.dtype),
        aligned_zeros(coding.limits.shape[1] * LANES, matrix.data.dtype),
        None if coding.bases is None else aligned_zeros(LANES, np.uint32),
        aligned_zeros(_COLUMN_ROWS, word),
    )
