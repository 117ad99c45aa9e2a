"""Packs codes into the bit planes that planes.cuh describes."""

from __future__ import annotations

from typing import NamedTuple

import cupy as cp
import numpy as np

from gpumi._arrays import Array, HostArray, to_host
from gpumi._engines.cuda.kernel import Kernel
from gpumi._engines.cuda.matrix import element_strides
from gpumi._engines.cuda.tiling import WARP, ceil_div
from gpumi._engines.pair_kernels import rows_by_word
from gpumi._statistics.target import Target

PACK_PLANES = Kernel("planes.cu", "pack_planes")

STEP = 256  # rows
BAND = 64  # couples, of two levels each
MOST_LEVELS = 64


class Steps(NamedTuple):
    """The rows, class by class. A class without rows is left out."""

    rows: Array  # padded with -1 to whole steps
    step_classes: Array
    classes: Array  # (classes + 1, 3): the first step, the stop and the rows of each class, and then of all

    @classmethod
    def of(cls, target: Target, n_rows: int) -> Steps:
        codes = None if target.codes is None or target.n_classes == 1 else to_host(target.codes)
        rows, stops = rows_by_word(codes, n_rows, target.n_classes, STEP)
        stops = np.unique(stops[stops > 0])
        firsts = np.r_[0, stops[:-1]]
        sizes = np.add.reduceat(np.count_nonzero(rows.reshape(-1, STEP) >= 0, axis=1), firsts)
        classes = np.r_[np.c_[firsts, stops, sizes], [[0, stops[-1], n_rows]]].astype(np.uint32)
        step_classes = np.repeat(np.arange(len(stops), dtype=np.int32), stops - firsts)
        return cls(*map(cp.asarray, (rows, step_classes, classes)))

    @property
    def n_classes(self) -> int:
        return len(self.classes) - 1


class Planes(NamedTuple):
    """The bit planes of some columns. The fields are in the order in which the kernels take them."""

    bits: Array
    margins: Array | None
    half: int  # couples for each column
    n_columns: int

    @classmethod
    def empty(cls, n_columns: int, half: int, n_steps: int) -> Planes:
        shape = ceil_div(n_columns, BAND // half), BAND, n_steps, 2 * STEP // 32
        return cls(cp.zeros(shape, np.uint32), None, half, n_columns)

    @property
    def n_steps(self) -> int:
        return int(self.bits.shape[2])


def pack(codes: Array, places: HostArray, n_levels: int, steps: Steps, *, derives_third: bool) -> Planes:
    """Pack some columns of bytes. If it `derives_third`, two planes and their margins stand for three levels."""
    planes = Planes.empty(len(places), 1 if derives_third else ceil_div(n_levels, 2), len(steps.step_classes))
    pitch = len(planes.bits) * BAND
    if derives_third:
        planes = planes._replace(margins=cp.zeros((steps.n_classes + 1, pitch, 2), np.uint32))
    PACK_PLANES.launch(
        (ceil_div(len(places), WARP) * planes.n_steps,), 4 * WARP,
        codes, *element_strides(codes), cp.asarray(places, np.int64), len(places), planes.half,
        steps.rows, steps.step_classes, planes.n_steps, steps.n_classes, planes.bits, planes.margins, pitch,
    )  # fmt: skip
    return planes
