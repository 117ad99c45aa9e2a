"""One function for each job that the kernels do on a matrix in device memory. None waits for the device."""

from __future__ import annotations

from typing import Any, NamedTuple

import cupy as cp
import numpy as np

from gpumi._arrays import Array, Space
from gpumi._columns.coders import Coder, Window
from gpumi._engines.cuda import tiling
from gpumi._engines.cuda.kernel import Kernel, hardware
from gpumi._engines.cuda.matrix import FORMATS, INTEGERS, Format, Matrix, element_strides, unsigned
from gpumi._engines.cuda.tiling import PACK_BYTES, WARP, ceil_div, power_of_two
from gpumi._statistics.target import Target

_CODERS = ("Window", "Edges")
_PLAIN_FORMATS = (*INTEGERS, "Float32", "Float64")
_BYTE_CLASSES = 256
_SORT_GROUP = 16
_THREADS = 256

COUNT_ACROSS = Kernel("count.cu", "count_across", (FORMATS, _CODERS))
COUNT_ALONG = Kernel("count.cu", "count_along", (FORMATS, _CODERS))
COUNT_PACKED = Kernel("packed.cu", "count_packed")
COUNT_SCATTERED = Kernel("walk.cu", "count_scattered", (FORMATS, _CODERS))
ENCODE = Kernel("walk.cu", "encode", (FORMATS, _CODERS))
SURVEY = Kernel("walk.cu", "survey", (FORMATS,))
REPORT_SURVEY = Kernel("walk.cu", "report_survey", (_PLAIN_FORMATS,))
WIDEN = Kernel("walk.cu", "widen", (("Float16", "BFloat16", "Float32"),))
SORT_COLUMNS = Kernel("edges.cu", "sort_columns", (FORMATS,))
EDGE_LIMITS = Kernel("edges.cu", "edge_limits", (_PLAIN_FORMATS,))


class Limits(NamedTuple):
    """A coder on the device, as coders.cuh describes it."""

    coder: str
    words: Array  # (n_limits, columns)
    depth: int
    sign: int

    @classmethod
    def of(cls, coder: Coder, dtype: np.dtype[Any], n_columns: int, space: Space) -> Limits:
        format = Format.of(dtype)
        if isinstance(coder, Window):
            lows = coder.low.astype(dtype, copy=False).view(unsigned(dtype)).astype(format.word)
            words = cp.full((1, n_columns), lows[0], format.word) if len(lows) == 1 else space.put(lows[None, :])
            return cls("Window", words, coder.width, format.sign)
        depth = coder.values.shape[1]
        edges = space.put(coder.values)
        edges = cp.ascontiguousarray(widen(Matrix.of(edges)) if dtype.kind == "f" else edges)
        opens = cp.ascontiguousarray(space.put(coder.opens))
        words = cp.empty((power_of_two(depth + 1), n_columns), format.word)
        _for_columns(EDGE_LIMITS, n_columns, format, edges, opens, n_columns, depth, format.sign, len(words), words)
        return cls("Edges", words, depth, format.sign)

    @property
    def arguments(self) -> tuple[Any, ...]:
        return self.words, len(self.words), self.depth, self.sign


def count(matrix: Matrix, limits: Limits, target: Target, tables: Array) -> None:
    """Add to `tables`, (codes, classes, columns). The matrix has contiguous rows or contiguous columns."""
    if target.weights is None and target.n_classes <= _BYTE_CLASSES and _count_shared(matrix, limits, target, tables):
        return
    classes = None if target.codes is None else cp.ascontiguousarray(target.codes, dtype=np.int32)
    outputs = (None, tables, None) if target.weights is None else (cp.ascontiguousarray(target.weights), None, tables)
    _walk(COUNT_SCATTERED, matrix, *limits.arguments, classes, target.n_classes, *outputs, coder=limits.coder)


def encode(matrix: Matrix, limits: Limits, codes: Array) -> None:
    outputs = (codes, None) if codes.dtype == np.uint8 else (None, codes)
    _walk(ENCODE, matrix, *limits.arguments, *outputs, *element_strides(codes), coder=limits.coder)


def survey(matrix: Matrix, found: Array) -> None:
    """Raise `found`, (3, columns) words that start at zero, for `report_survey` to read."""
    _walk(SURVEY, matrix, matrix.format.sign, found, shared_per_column=3 * found.itemsize)


def report_survey(found: Array, dtype: np.dtype[Any]) -> Array:
    """The bits of each column's lowest and highest value, and whether it has a fraction."""
    format, n_columns = Format.of(dtype), found.shape[1]
    report = cp.empty(found.shape, format.stored)
    _for_columns(REPORT_SURVEY, n_columns, format, found, n_columns, format.sign, report)
    return report


def widen(matrix: Matrix) -> Array:
    """The values in a type that CuPy computes with exactly: it would take float32 subnormals for zeros."""
    format = matrix.format
    if format.wide == format.plain:
        return matrix.bits.view(format.plain)
    wide = cp.empty(matrix.shape, format.wide, order="F" if matrix.is_by_columns else "C")
    _walk(WIDEN, matrix, wide, *element_strides(wide))
    return wide


def can_sort(n_rows: int, format: Format) -> bool:
    return power_of_two(n_rows) * format.word.itemsize <= hardware().shared_bytes


def sort(matrix: Matrix) -> Array:
    """Each column as an ascending row, in the type that `widen` gives."""
    (n_rows, n_columns), format = matrix.shape, matrix.format
    size = max(power_of_two(n_rows), _SORT_GROUP)
    ordered = cp.empty((n_columns, n_rows), format.wide)
    SORT_COLUMNS.launch(
        (n_columns,),
        min(max(size // (2 * _SORT_GROUP), WARP), 512),
        *(matrix.bits, n_rows, *matrix.strides, format.sign, size, ordered),
        variant=[format.name],
        shared_bytes=size * format.word.itemsize,
    )
    return ordered


def _count_shared(matrix: Matrix, limits: Limits, target: Target, tables: Array) -> bool:
    """False, with nothing done, if the tables are too large for shared memory."""
    (n_rows, n_columns), format, n_classes = matrix.shape, matrix.format, target.n_classes
    cells = len(tables) * n_classes
    slot_bytes = 4 * cells + len(limits.words) * format.word.itemsize
    work = tiling.Work(n_rows, n_columns, PACK_BYTES // format.stored.itemsize, cells, slot_bytes)
    by_columns, variant = matrix.is_by_columns, (format.name, limits.coder)
    source = (matrix.bits, n_rows, n_columns, matrix.strides[by_columns])

    if variant == ("Int8", "Window") and not by_columns:
        plan = tiling.packed(n_rows, n_columns, limits.depth, n_classes, hardware())
        if plan is not None:
            arguments = (*source, limits.words, limits.depth, _class_bytes(target), n_classes, plan.block_rows, tables)
            COUNT_PACKED.launch(plan.grid, plan.threads, *arguments, shared_bytes=plan.shared_bytes)
            return True
    plan = (tiling.along if by_columns else tiling.across)(work, hardware())
    if plan is not None:
        (COUNT_ALONG if by_columns else COUNT_ACROSS).launch(
            plan.grid,
            plan.threads,
            *(*source, *limits.arguments, _class_bytes(target), n_classes),
            *(plan.tile, plan.slots, plan.block_rows, tables),
            variant=variant,
            shared_bytes=plan.shared_bytes,
        )
    return plan is not None


def _class_bytes(target: Target) -> Array | None:
    if target.codes is None:
        return None
    classes = cp.ascontiguousarray(target.codes, dtype=np.uint8)
    return classes.copy() if classes.data.ptr % PACK_BYTES else classes


def _for_columns(kernel: Kernel, n_columns: int, format: Format, *arguments: Any) -> None:
    threads = min(ceil_div(n_columns, WARP) * WARP, _THREADS)
    kernel.launch((ceil_div(n_columns, _THREADS),), threads, *arguments, variant=[format.name])


def _walk(kernel: Kernel, matrix: Matrix, *arguments: Any, coder: str = "", shared_per_column: int = 0) -> None:
    plan = tiling.walk(*matrix.shape, matrix.strides[0], hardware())
    kernel.launch(
        plan.grid,
        plan.threads,
        *(matrix.bits, *matrix.shape, *matrix.strides, plan.tile, *arguments),
        variant=[matrix.format.name, coder] if coder else [matrix.format.name],
        shared_bytes=shared_per_column * plan.tile,
    )
