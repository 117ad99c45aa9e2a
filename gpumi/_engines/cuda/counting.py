"""Chooses and launches the kernel that counts a matrix in device memory. Nothing here waits for the device."""

from __future__ import annotations

from weakref import WeakKeyDictionary

import cupy as cp
import numpy as np

from gpumi._arrays import Array, slices
from gpumi._engines.cuda import launch, tiling
from gpumi._engines.cuda.groups import RowGroups
from gpumi._engines.cuda.kernel import Kernel, hardware
from gpumi._engines.cuda.launch import CODERS, DeviceCoding
from gpumi._engines.cuda.matrix import FORMATS, DeviceMatrix
from gpumi._engines.cuda.tiling import PACK_BYTES, STRIDE, WARP
from gpumi._engines.cuda.totals import Totals
from gpumi._statistics.target import Target

COUNT_ACROSS = Kernel("count.cu", "count_across", (FORMATS, CODERS))
COUNT_ALONG = Kernel("count.cu", "count_along", (FORMATS, CODERS))
COUNT_PACKED = Kernel("packed.cu", "count_packed")
COUNT_GROUPED = Kernel("grouped.cu", "count_grouped", (FORMATS, CODERS, ("Rows", "Weights")))
COUNT_SCATTERED = Kernel("walk.cu", "count_scattered", (FORMATS, CODERS))

_BYTE_CLASSES = 256
_FEW_CELLS = 64
_NARROW = 4  # fewer columns are not worth a transposed copy
_SUBSTANTIAL = 32  # tables whose cells number one in so many bytes of the data add much to the traffic


class Counter:
    """Remembers each target's `RowGroups`, for as long as it lives."""

    def __init__(self) -> None:
        self._groups: WeakKeyDictionary[Target, RowGroups] = WeakKeyDictionary()

    def release(self) -> None:
        self._groups.clear()

    def groups(self, target: Target, n_rows: int) -> RowGroups:
        if target.codes is None and target.weights is None:  # it may serve blocks of any height
            return RowGroups.of(target, n_rows)
        if target not in self._groups:
            self._groups[target] = RowGroups.of(target, n_rows)
        return self._groups[target]

    def add(
        self, matrix: DeviceMatrix, coding: DeviceCoding, target: Target, rows: slice, totals: Totals, room: int
    ) -> None:
        """Add to a table for each class. The matrix holds the target's `rows`, and has contiguous rows or columns.

        No temporary array has over `room` elements.
        """
        n_rows, n_columns = matrix.shape
        n_codes = len(totals.tables)
        is_all = rows.start == 0 and all(each is None or len(each) == n_rows for each in (target.codes, target.weights))
        part = target if is_all else target.take(rows)
        may_group = can_group(n_codes, target, 0, room // 2)
        is_awkward = matrix.is_by_columns or 2 * n_columns < WARP  # for `count_grouped`
        if (is_awkward or not may_group or _are_small(n_codes, target)) and _count_shared(matrix, coding, part, totals):
            return
        if not may_group:
            _count_scattered(matrix, coding, part, totals)
            return
        for run in slices(n_rows, room // 2):
            piece = matrix._replace(bits=matrix.bits[run, :])
            groups = self.groups(part if piece.shape[0] == n_rows else part.take(run), piece.shape[0])
            count_grouped(piece, coding, groups, totals, room)


def can_group(n_codes: int, target: Target, n_rows: int, room: int) -> bool:
    """Whether `count_grouped` can take so many rows at once."""
    fits = tiling.can_group(n_codes, 4 if target.weights is None else 16, hardware())
    return fits and n_rows + STRIDE * target.n_classes <= room


def is_worth_reducing(n_codes: int, target: Target, n_rows: int, itemsize: int) -> bool:
    """Whether it pays to give small classes no table."""
    cells = n_codes * target.n_classes
    are_slight = cells <= _FEW_CELLS or (_are_small(n_codes, target) and _SUBSTANTIAL * cells <= n_rows * itemsize)
    return not are_slight and n_rows < tiling.SEGMENT_ROWS * target.n_classes


def count_grouped(matrix: DeviceMatrix, coding: DeviceCoding, groups: RowGroups, totals: Totals, room: int) -> None:
    """The matrix may have any strides. It is read in place if its rows are contiguous."""
    n_rows, n_columns = matrix.shape
    format = matrix.format
    width = 4 * room // (n_rows * format.stored.itemsize)
    is_copied = matrix.is_by_columns and min(n_columns, width) >= _NARROW
    n_strata = 1 if totals.margins is None else totals.margins.shape[1]
    outputs = (totals.tables, totals.margins, totals.squares, totals.class_counts, totals.owners, totals.reduced)
    for columns in slices(n_columns, width if is_copied else n_columns):
        bits = matrix.bits[:, columns]
        bits = launch.transpose(DeviceMatrix(bits.T, format)) if is_copied else bits
        bits = bits if 0 <= bits.strides[0] < 2**32 else cp.ascontiguousarray(bits)
        cell_bytes = 4 if groups.amounts is None else 16
        plan = tiling.grouped(
            bits.shape[1], len(groups.segments), len(totals.tables), cell_bytes, coding.cut_bytes, hardware()
        )
        COUNT_GROUPED.launch(
            (*plan.grid, 1 if totals.squares is None else 2), plan.threads,
            bits, bits.shape[1], np.uint32(bits.strides[0]), bits.strides[1] // bits.itemsize,
            plan.tile, plan.shared_bytes,
            coding.words[:, columns], *coding.arguments[1:], n_columns,
            groups.summary, groups.segments, groups.order, groups.amounts, groups.squares,
            totals.stratum_of, n_strata, totals.n_levels, totals.tables.shape[1], groups.n_classes,
            *(None if each is None else each[..., columns] for each in (*outputs, totals.all_tables)),
            variant=[format.name, coding.coder, "Rows" if groups.amounts is None else "Weights"],
            shared_bytes=plan.shared_bytes,
        )  # fmt: skip


def _are_small(n_codes: int, target: Target) -> bool:
    """Whether two blocks with whole tables for two warps' worth of columns fit in shared memory."""
    return target.weights is None and 2 * 2 * WARP * 4 * n_codes * target.n_classes <= hardware().shared_bytes


def _count_shared(matrix: DeviceMatrix, coding: DeviceCoding, target: Target, totals: Totals) -> bool:
    """Count in shared memory. Returns False, with nothing done, if there are weights or the tables do not fit."""
    n_rows, n_columns = matrix.shape
    format = matrix.format
    n_classes = target.n_classes
    if target.weights is not None or n_classes > _BYTE_CLASSES:
        return False
    cells = len(totals.tables) * n_classes
    tally_bytes = 4 * cells + len(coding.words) * format.word.itemsize
    work = tiling.Workload(n_rows, n_columns, PACK_BYTES // format.stored.itemsize, cells, tally_bytes)
    by_columns = matrix.is_by_columns
    variant = (format.name, coding.coder)
    source = (matrix.bits, n_rows, n_columns, matrix.strides[by_columns])

    if variant == ("Int8", "Window") and not by_columns:
        plan = tiling.packed(n_rows, n_columns, coding.depth, n_classes, hardware())
        if plan is not None:
            arguments = (*source, coding.words, coding.depth, _class_bytes(target), n_classes, plan.block_rows)
            COUNT_PACKED.launch(plan.grid, plan.threads, *arguments, totals.tables, shared_bytes=plan.shared_bytes)
            return True
    plan = (tiling.along if by_columns else tiling.across)(work, hardware())
    if plan is not None:
        (COUNT_ALONG if by_columns else COUNT_ACROSS).launch(
            plan.grid,
            plan.threads,
            *(*source, *coding.arguments, _class_bytes(target), n_classes),
            *(plan.tile, plan.tallies, plan.block_rows, totals.tables),
            variant=variant,
            shared_bytes=plan.shared_bytes,
        )
    return plan is not None


def _count_scattered(matrix: DeviceMatrix, coding: DeviceCoding, target: Target, totals: Totals) -> None:
    classes = None if target.codes is None else cp.ascontiguousarray(target.codes, dtype=np.int32)
    weights = None if target.weights is None else cp.ascontiguousarray(target.weights)
    outputs = (totals.tables, None) if weights is None else (None, totals.tables)
    arguments = (*coding.arguments, classes, target.n_classes, weights, *outputs)
    launch.walk(COUNT_SCATTERED, matrix, *arguments, coder=coding.coder)


def _class_bytes(target: Target) -> Array | None:
    if target.codes is None:
        return None
    classes = cp.ascontiguousarray(target.codes, dtype=np.uint8)
    return classes.copy() if classes.data.ptr % PACK_BYTES else classes
