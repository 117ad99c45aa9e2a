"""Launches the pair kernels. Pairs with very many levels go to the histogram kernels, as columns of joint codes."""

from __future__ import annotations

import functools
import math
import time
from typing import Any

import cupy as cp
import numpy as np

from gpumi._arrays import Array, HostArray, to_host
from gpumi._engines.cuda.kernel import Kernel, hardware
from gpumi._engines.cuda.planes import BAND, MOST_LEVELS, STEP, Planes, Steps, pack
from gpumi._engines.cuda.pool import free_bytes
from gpumi._engines.cuda.tiling import WARP, ceil_div
from gpumi._engines.pair_kernels import Lookups, MatrixTile, PairKernels, PairSums, Passed, Screening
from gpumi._lazy import lazy
from gpumi._statistics.entropy import NORMALIZERS
from gpumi._statistics.target import Target

SUM_PAIRS = Kernel("pairs.cu", "sum_pairs", (("false", "true"),))
SUM_LISTED = Kernel("pairs.cu", "sum_listed")
FINISH_PAIRS = Kernel("pairs.cu", "finish_pairs")

_THREADS = 128
_BANDS_TOGETHER = 16
_MOST_PAIRS = 8192**2
_BYTES_PER_PAIR = 512  # a tile's callers make several float64 temporaries, and should keep to a third of the memory
_PLANES_SHARE = 16  # one side of a tile may take one in so many of the free bytes
_MOST_PASSING = 1 << 20
_MOST_ROUGH_ROWS = 1 << 17  # with more, the allowance for float32 would let too many pairs pass
_ROUGH_ERROR = 2e-6  # as a share of n log n
_TIMED_STEPS = 8
_NO_SCREENING = None, None, None, 0, 0.0, 0, None, None


class CudaPairKernels(PairKernels):
    def __init__(self, codes: Array, n_levels: int, target: Target) -> None:
        self._codes = codes
        self._n_levels = max(n_levels, 2)
        self._target = target
        padding = target.n_classes * STEP  # at most, and it must not dwarf the rows
        self.screens = codes.itemsize == 1 and n_levels <= MOST_LEVELS and padding <= max(8 * len(codes), 8192)
        self._packed: dict[tuple[bytes, bool], Planes] = {}
        if self.screens:
            free = free_bytes()
            self._room = free // _PLANES_SHARE
            self.widest_tile = self._room // ((len(codes) + padding) * (self._n_levels + 1) // 6)
            self.most_pairs = max(min(free // _BYTES_PER_PAIR, _MOST_PAIRS), 1)

    @lazy
    def tile_cost(self) -> float:
        if not self.screens:
            return PairKernels.tile_cost
        return (5e-5 if _prefers_tensor_cores(cp.cuda.runtime.getDevice()) else 0.002) * self._n_levels**2

    def tile(self, columns: slice, partners: PairKernels, places: HostArray, lookups: Lookups) -> PairSums | None:
        if (sides := self._sides(columns, partners, places)) is None:
            return None
        n_classes = self._steps.n_classes
        has_extra = lookups.extra is not None
        shape = len(places), columns.stop - columns.start
        sums = cp.empty((1 + has_extra, *shape), np.float64)
        triple = cp.empty(shape, np.float64) if n_classes > 1 else sums[0]
        _sum_pairs(*sides, self._steps.classes, range(n_classes, n_classes + 1), lookups, sums)
        if n_classes > 1:
            _sum_pairs(*sides, self._steps.classes, range(n_classes), Lookups(lookups.n_log_n, None), triple)
        return PairSums(sums[0], triple, sums[1] if has_extra else cp.broadcast_to(cp.zeros(1), shape))

    def passing(
        self, columns: slice, partners: PairKernels, places: HostArray, lookups: Lookups, screening: Screening
    ) -> Passed | None:
        if (sides := self._sides(columns, partners, places)) is None:
            return None
        a, b = sides
        steps = self._steps
        n_rows = len(self._codes)
        is_rough = a.margins is not None and n_rows <= _MOST_ROUGH_ROWS
        allowance = (_ROUGH_ERROR if is_rough else 1e-12) * n_rows * math.log(n_rows)
        listed = cp.empty(min(a.n_columns * b.n_columns, _MOST_PASSING), np.int64)
        counts = cp.zeros(2, np.int64)  # of the pairs that are listed, and of those that pass
        screen = *map(cp.ascontiguousarray, screening), int(screening.floors.size > 1)
        _sum_pairs(
            a, b, steps.classes, range(steps.n_classes), Lookups(None if is_rough else lookups.n_log_n, None), None,
            (*screen, allowance, len(listed), listed, counts),
        )  # fmt: skip
        if (n_listed := int(counts[0])) > len(listed):
            return None
        passed = cp.empty((n_listed, 3))
        SUM_LISTED.launch_threads(
            n_listed * WARP,
            *a, *b, a.n_steps, steps.classes, steps.n_classes, *lookups, *screen, listed, n_listed, passed, counts[1:],
        )  # fmt: skip
        found, statistic, mean = to_host(passed[: int(counts[1])]).T
        return Passed(found.astype(np.int64), statistic, mean)

    def fill(
        self, columns: slice, partners: PairKernels, places: HostArray, lookups: Lookups, tile: MatrixTile, out: Array
    ) -> bool:
        if (sums := self.tile(columns, partners, places, lookups)) is None:
            return False
        n_rows = float(len(self._codes))
        height, width = sums.pair.shape
        a, b = ([cp.ascontiguousarray(cp.asarray(each)) for each in side] for side in (tile.partners, tile.columns))
        levels = None if lookups.extra is None else sums.extra
        expected = None if tile.expected is None else cp.ascontiguousarray(tile.expected)
        FINISH_PAIRS.launch(
            (ceil_div(height, 32) * ceil_div(width, 8),), 256,
            sums.pair, levels, expected, n_rows, n_rows * math.log(n_rows), *a, height, *b, width,
            NORMALIZERS.index(tile.normalize), tile.unit, int(tile.mirrors), int(partners is self), out, out.shape[1],
        )  # fmt: skip
        return True

    @lazy
    def _steps(self) -> Steps:
        return Steps.of(self._target, len(self._codes))

    def _sides(self, columns: slice, partners: PairKernels, places: HostArray) -> tuple[Planes, Planes] | None:
        """The partners' planes and the columns'; one object if they are the same columns."""
        if not (isinstance(partners, CudaPairKernels) and self.screens and partners.screens):
            return None
        if len(places) == 1 and columns.stop - columns.start > self.widest_tile:
            return None  # a selection asks for all columns at once, whose planes may be far larger than their codes
        derives_third = max(self._n_levels, partners._n_levels) == 3
        own = self._planes(np.arange(columns.start, columns.stop), self._steps, derives_third=derives_third)
        return partners._planes(places, self._steps, derives_third=derives_third), own

    def _planes(self, places: HostArray, steps: Steps, *, derives_third: bool) -> Planes:
        """The bit planes of some columns. They are kept for the next tile, while there is room."""
        key = places.astype(np.int64).tobytes(), derives_third
        if key not in self._packed:
            while sum(each.bits.nbytes for each in self._packed.values()) > self._room:
                del self._packed[next(iter(self._packed))]
            self._packed[key] = pack(self._codes, places, self._n_levels, steps, derives_third=derives_third)
        self._packed[key] = planes = self._packed.pop(key)  # the latest to be used goes last
        return planes


def _sum_pairs(
    a: Planes,
    b: Planes,
    classes: Array,
    chosen: range,
    lookups: Lookups,
    sums: Array | None,
    screening: tuple[Any, ...] = _NO_SCREENING,
    tensor_cores: bool | None = None,
) -> None:
    tensor_cores = _prefers_tensor_cores(cp.cuda.runtime.getDevice()) if tensor_cores is None else tensor_cores
    SUM_PAIRS.launch(
        (ceil_div(len(a.bits), _BANDS_TOGETHER) * _BANDS_TOGETHER * len(b.bits),), _THREADS,
        *a, *b, a.n_steps, classes, chosen.start, chosen.stop, int(a is b), *lookups, sums, *screening,
        variant=[str(tensor_cores).lower()], shared_bytes=8 * BAND**2 * (1 + (lookups.extra is not None)),
    )  # fmt: skip


@functools.cache
def _prefers_tensor_cores(device: int) -> bool:
    """Both ways give the same counts. The 1-bit product came with sm_80, and later cards need not do it quickly."""
    if cp.cuda.runtime.getDeviceProperties(device)["major"] < 8:
        return False
    a, b = (Planes.empty(8 * n_bands, BAND // 8, _TIMED_STEPS) for n_bands in (1, hardware().multiprocessors))
    classes = cp.asarray(np.array([0, _TIMED_STEPS, 0], np.uint32))
    sums = cp.empty((a.n_columns, b.n_columns))
    lookups = Lookups(cp.zeros(1), None)
    stream = cp.cuda.get_current_stream()

    def seconds(tensor_cores: bool) -> float:
        stream.synchronize()
        start = time.perf_counter()
        _sum_pairs(a, b, classes, range(1), lookups, sums, tensor_cores=tensor_cores)
        stream.synchronize()
        return time.perf_counter() - start

    return min(seconds(True) for _ in range(3)) < min(seconds(False) for _ in range(3))  # the first call compiles
