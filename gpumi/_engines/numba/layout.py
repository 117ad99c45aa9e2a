"""Arrays and coders in the form that the kernels take."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from gpumi._arrays import HostArray
from gpumi._columns.coders import Coder, Window, largest_value
from gpumi._engines.numba.encoding import GROUP
from gpumi._engines.numba.vectors import LANES
from gpumi._statistics.entropy import n_log_n


class FlatMatrix(NamedTuple):
    """A 2-D array as flat, read-only memory, so that one compiled kernel serves every layout."""

    data: HostArray
    strides: tuple[int, int]  # in elements
    shape: tuple[int, int]

    @classmethod
    def of(cls, values: HostArray) -> FlatMatrix:
        if not is_walkable(values):
            values = values.copy()
        n_rows, n_columns = values.shape
        size = values.itemsize
        strides = (
            values.strides[0] // size if n_rows > 1 else 1,
            values.strides[1] // size if n_columns > 1 else 1,
        )
        span = (n_rows - 1) * strides[0] + (n_columns - 1) * strides[1] + 1
        return cls(as_strided(values, (span,), (size,), writeable=False), strides, (n_rows, n_columns))

    @property
    def has_strips(self) -> bool:
        return self.strides[1] == 1 and self.shape[1] >= LANES

    @property
    def strip_starts(self) -> HostArray:
        return np.minimum(np.arange(0, self.shape[1], LANES), self.shape[1] - LANES)


def is_walkable(values: HostArray) -> bool:
    """Whether the kernels can read it in place, and at speed."""
    strides = [stride for stride, length in zip(values.strides, values.shape, strict=True) if length > 1]
    is_dense = values.itemsize in strides or values.shape[1] < LANES
    return values.flags.aligned and is_dense and all(each >= 0 and each % values.itemsize == 0 for each in strides)


class KernelCoding(NamedTuple):
    """A coder by column; gpumi._engines.numba.encoding describes the fields."""

    limits: HostArray  # (columns, 1 or padded depth)
    bases: HostArray | None
    depth: int

    @classmethod
    def of(cls, coder: Coder, n_columns: int) -> KernelCoding:
        if isinstance(coder, Window):
            return cls(
                np.array(np.broadcast_to(unsigned(coder.low)[:, None], (n_columns, 1)), order="C"), None, coder.width
            )
        values = coder.values
        opens = coder.opens
        dtype = coder.dtype
        if dtype.kind == "f":
            with np.errstate(over="ignore"):
                is_lowest = values == -np.inf
                below = np.nextafter(values, dtype.type(-np.inf))
        else:
            is_lowest = values == np.iinfo(dtype).min
            below = values - dtype.type(1)
        always = opens & is_lowest
        limits = np.where(always, dtype.type(largest_value(dtype)), np.where(opens, below, values))
        if always.any():
            limits.sort(axis=1)
        padded = np.full((len(limits), -(-limits.shape[1] // GROUP) * GROUP), largest_value(dtype), dtype)
        padded[:, : limits.shape[1]] = limits
        return cls(padded, always.sum(axis=1, dtype=np.uint32), values.shape[1])

    def by_strip(self, starts: HostArray) -> KernelCoding:
        def rearranged(values: HostArray) -> HostArray:
            return np.concatenate([values[: starts[-1] + LANES - 1 & -LANES], values[starts[-1] :]])

        limits = aligned_zeros(len(starts) * LANES * self.limits.shape[1], self.limits.dtype)
        by_column = rearranged(self.limits).reshape(len(starts), LANES, -1)
        limits.reshape(len(starts), -1, LANES)[:] = by_column.transpose(0, 2, 1)
        return KernelCoding(limits, None if self.bases is None else rearranged(self.bases), self.depth)


def unsigned(values: HostArray) -> HostArray:
    """Integers as their bits, which is all that a window needs."""
    return values if values.dtype.kind == "f" else values.view(f"u{values.itemsize}")


def aligned_zeros(length: int, dtype: type | np.dtype[np.generic]) -> HostArray:
    return aligned_empty(length, dtype, np.zeros)


def aligned_empty(
    length: int, dtype: type | np.dtype[np.generic], make: Callable[..., HostArray] = np.empty
) -> HostArray:
    """Scratch space whose vectors never straddle a cache line."""
    size = np.dtype(dtype).itemsize
    raw = make(length * size + 64, np.uint8)
    skip = -raw.ctypes.data % 64
    return raw[skip : skip + length * size].view(dtype)


@functools.lru_cache(maxsize=8)
def tabulated(bits: int) -> HostArray:
    """n log n of every count below 2**bits."""
    return np.asarray(n_log_n(np.arange(1 << bits)))
