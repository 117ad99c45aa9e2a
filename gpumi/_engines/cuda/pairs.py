"""Launches the pair kernels. Pairs with many levels go to the histogram kernels, as columns of joint codes."""

from __future__ import annotations

from typing import NamedTuple

import cupy as cp
import numpy as np

from gpumi._arrays import Array, HostArray, to_host
from gpumi._engines.cuda.kernel import Kernel
from gpumi._engines.cuda.matrix import element_strides
from gpumi._engines.cuda.tiling import WARP, ceil_div
from gpumi._engines.pair_kernels import WORD, Lookups, PairKernels, PairSums, rows_by_word, suits_bit_planes
from gpumi._lazy import lazy
from gpumi._statistics.target import Target

PACK_PLANES = Kernel("pairs.cu", "pack_planes")
SUM_TILE = Kernel("pairs.cu", "sum_tile", (("false", "true"),))

_PARTNERS = 4
_THREADS = 256


class _Packed(NamedTuple):
    """As pairs.cu describes them."""

    planes: Array
    margins: Array
    class_ends: Array
    class_rows: Array


class CudaPairKernels(PairKernels):
    def __init__(self, codes: Array, n_levels: int, target: Target) -> None:
        self._codes, self._n_levels, self._target = codes, n_levels, target
        self._has_planes = codes.itemsize == 1 and suits_bit_planes(len(codes), n_levels, target.n_classes)
        if self._has_planes:
            self.tile_cost = 0.002 * n_levels**2

    def tile(self, columns: slice, partners: PairKernels, places: HostArray, lookups: Lookups) -> PairSums | None:
        if not (isinstance(partners, CudaPairKernels) and self._has_planes and partners._has_planes):
            return None
        own, other, width = self._packed, partners._packed, columns.stop - columns.start
        padded = cp.asarray(np.pad(places, (0, -len(places) % _PARTNERS), mode="edge"))
        other_planes, other_margins = (cp.ascontiguousarray(cp.take(each, padded, axis=2)) for each in other[:2])
        sums = cp.empty((3, len(padded), ceil_div(width, WARP) * WARP), np.float64)
        warps = min(_THREADS // WARP, len(padded) // _PARTNERS)
        SUM_TILE.launch(
            (ceil_div(width, WARP), ceil_div(len(padded), warps * _PARTNERS)), warps * WARP,
            own.planes, own.margins, *own.planes.shape[1:], columns.start, sums.shape[2],
            other_planes, other_margins, *other_planes.shape[1:],
            own.class_ends, own.class_rows, len(own.class_ends), *lookups, sums,
            variant=["true" if max(self._n_levels, partners._n_levels) <= 3 else "false"],
        )  # fmt: skip
        return PairSums(*(sums[each, : len(places), :width] for each in range(3)))

    @lazy
    def _packed(self) -> _Packed:
        (n_rows, n_columns), classes, n_classes = self._codes.shape, self._target.codes, self._target.n_classes
        rows, ends = rows_by_word(None if classes is None else to_host(classes), n_rows, n_classes)
        word_classes = np.repeat(np.arange(n_classes, dtype=np.int32), np.diff(ends, prepend=0))
        class_rows = np.bincount(np.repeat(word_classes, WORD)[rows >= 0], minlength=n_classes)
        shape = (ceil_div(self._n_levels, 2) * 2, ceil_div(n_columns, WARP) * WARP)
        planes, margins = (cp.zeros((depth, *shape), np.uint32) for depth in (len(word_classes), n_classes + 1))
        PACK_PLANES.launch(
            (ceil_div(len(word_classes) * shape[1], _THREADS),), _THREADS,
            self._codes, *element_strides(self._codes), n_columns, cp.asarray(rows), cp.asarray(word_classes),
            len(word_classes), n_classes, *shape, planes, margins,
        )  # fmt: skip
        return _Packed(planes, margins, cp.asarray(ends), cp.asarray(np.append(class_rows, n_rows).astype(np.uint32)))
