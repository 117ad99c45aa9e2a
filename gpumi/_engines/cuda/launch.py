"""One function for each job that the kernels do on a matrix in device memory. None waits for the device."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import cupy as cp
import numpy as np

from gpumi._arrays import Array, HostArray, Space
from gpumi._columns.coders import Coder, Edges, Window
from gpumi._engines.cuda import tiling
from gpumi._engines.cuda.kernel import Kernel, hardware
from gpumi._engines.cuda.matrix import FORMATS, INTEGERS, PLAIN_FORMATS, DeviceMatrix, Format, element_strides, unsigned
from gpumi._engines.cuda.tiling import WARP, block_threads, ceil_div, power_of_two

CODERS = ("Window", "Edges")
_LEAST_SPAN = 16  # as in grouped.cu
_SORT_GROUP = 16
_THREADS = 256
_TRANSPOSED_ROWS = 128

ENCODE = Kernel("walk.cu", "encode", (FORMATS, CODERS))
WIDEN = Kernel("walk.cu", "widen", (("Float16", "BFloat16", "Float32"),))
TRANSPOSE = Kernel("transpose.cu", "transpose", (INTEGERS,))
SORT_COLUMNS = Kernel("sort.cu", "sort_columns", (FORMATS,))
EDGE_LIMITS = Kernel("edges.cu", "edge_limits", (PLAIN_FORMATS,))


@dataclass(frozen=True)
class EdgesWithLimits(Edges):
    """Edges that keep the form in which the device found them, which spares each count two operations."""

    words: Array | None = None

    def take(self, columns: HostArray | slice) -> Self:
        part = super().take(columns)
        is_all = isinstance(columns, slice) and len(part.values) == len(self.values)
        return self if is_all else replace(part, words=None)


class DeviceCoding(NamedTuple):
    """A coder on the device, as coders.cuh describes it."""

    coder: str
    words: Array  # (n_limits, columns)
    depth: int
    sign: int

    @classmethod
    def of(
        cls, coder: Coder, dtype: np.dtype[Any], n_columns: int, space: Space, zeros: Array | None = None
    ) -> DeviceCoding:
        """`zeros`, 8 bytes for each column, save an operation on windows that start at 0."""
        format = Format.of(dtype)
        if isinstance(coder, Window):
            if zeros is not None and not coder.low.any():
                return cls("Window", zeros.view(format.word)[None, :n_columns], coder.width, format.sign)
            lows = coder.low.astype(dtype, copy=False).view(unsigned(dtype)).astype(format.word)
            words = cp.full((1, n_columns), lows[0], format.word) if len(lows) == 1 else space.put(lows[None, :])
            return cls("Window", words, coder.width, format.sign)
        depth = coder.values.shape[1]
        if isinstance(coder, EdgesWithLimits) and coder.words is not None:
            return cls("Edges", coder.words, depth, format.sign)
        edges = space.put(coder.values)
        edges = cp.ascontiguousarray(widen(DeviceMatrix.of(edges)) if dtype.kind == "f" else edges)
        opens = cp.ascontiguousarray(space.put(coder.opens))
        words = cp.empty((power_of_two(depth + 1), n_columns), format.word)
        arguments = (edges, opens, n_columns, depth, format.sign, len(words), words)
        EDGE_LIMITS.launch_threads(n_columns, *arguments, variant=[format.name])
        return cls("Edges", words, depth, format.sign)

    @property
    def arguments(self) -> tuple[Any, ...]:
        return self.words, len(self.words), self.depth, self.sign

    @property
    def cut_bytes(self) -> int:
        """What a column's edges may take of shared memory in `count_grouped`."""
        return 0 if self.coder == "Window" else (max(self.depth, _LEAST_SPAN) + 1) * int(self.words.itemsize)


def encode(matrix: DeviceMatrix, coding: DeviceCoding, codes: Array) -> None:
    outputs = (codes, None) if codes.dtype == np.uint8 else (None, codes)
    walk(ENCODE, matrix, *coding.arguments, *outputs, *element_strides(codes), coder=coding.coder)


def widen(matrix: DeviceMatrix) -> Array:
    """The values in a type that CuPy computes with exactly: it would take float32 subnormals for zeros."""
    format = matrix.format
    if format.wide == format.plain:
        return matrix.bits.view(format.plain)
    wide = cp.empty(matrix.shape, format.wide, order="F" if matrix.is_by_columns else "C")
    walk(WIDEN, matrix, wide, *element_strides(wide))
    return wide


def transpose(matrix: DeviceMatrix, rows: Array | None = None, copy: Array | None = None) -> Array:
    """The bits of all rows, or of those listed as int64, in a C-ordered (columns, rows) array."""
    n_rows = matrix.shape[0] if rows is None else len(rows)
    n_columns = matrix.shape[1]
    stored = matrix.format.stored
    copy = cp.empty((n_columns, n_rows), stored) if copy is None else copy
    TRANSPOSE.launch(
        (ceil_div(n_columns, WARP) * ceil_div(n_rows, _TRANSPOSED_ROWS),),
        _THREADS,
        *(matrix.bits, rows, n_rows, n_columns, *matrix.strides, copy),
        variant=[Format.of(stored).name],
        shared_bytes=_TRANSPOSED_ROWS * (WARP + 1) * matrix.format.word.itemsize,
    )
    return copy


def can_sort(n_rows: int, format: Format) -> bool:
    return power_of_two(n_rows) * format.word.itemsize <= hardware().shared_bytes


def sort(matrix: DeviceMatrix) -> Array:
    """Each column as an ascending row, in the type that `widen` gives."""
    n_rows, n_columns = matrix.shape
    format = matrix.format
    size = max(power_of_two(n_rows), _SORT_GROUP)
    ordered = cp.empty((n_columns, n_rows), format.wide)
    SORT_COLUMNS.launch(
        (n_columns,),
        block_threads(size // (2 * _SORT_GROUP), 512),
        *(matrix.bits, n_rows, *matrix.strides, format.sign, size, ordered),
        variant=[format.name],
        shared_bytes=size * format.word.itemsize,
    )
    return ordered


def walk(kernel: Kernel, matrix: DeviceMatrix, *arguments: Any, coder: str = "", shared_per_column: int = 0) -> None:
    plan = tiling.walk(*matrix.shape, matrix.strides[0], hardware())
    kernel.launch(
        plan.grid,
        plan.threads,
        *(matrix.bits, *matrix.shape, *matrix.strides, plan.tile, *arguments),
        variant=[matrix.format.name, coder] if coder else [matrix.format.name],
        shared_bytes=shared_per_column * plan.tile,
    )
