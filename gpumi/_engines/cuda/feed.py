"""Turns a block, wherever it lives, into matrices on the device."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import cupy as cp
import numpy as np

from gpumi._arrays import Array, HostArray, Space, is_on_host, slices, to_host
from gpumi._engines.cuda import transfer
from gpumi._engines.cuda.matrix import DeviceMatrix, Format, element_strides, is_by_columns, stored_bits, unsigned
from gpumi._inputs.block import Block

_GATHERED_BYTES = 1 << 29
_WORTH_MIRRORING = 16  # a block that selects less than one in so many elements is a probe or a sample


class _Mirror(NamedTuple):
    host: HostArray
    device: Array

    def find(self, values: HostArray) -> Array | None:
        """The copy of `values`, if they are a run of the mirrored columns."""
        host = self.host
        if (values.dtype, len(values), values.strides[0]) != (host.dtype, len(host), host.strides[0]):
            return None
        first, rest = divmod(values.ctypes.data - host.ctypes.data, host.strides[1] or 1)
        stop = first + values.shape[1]
        is_run = values.shape[1] == 1 or values.strides[1] == host.strides[1]
        return self.device[:, first:stop] if is_run and not rest and first >= 0 and stop <= host.shape[1] else None


class _Source(NamedTuple):
    read: Callable[[slice | None], Array]  # the bits of some rows, or of all
    format: Format
    is_on_host: bool
    piece_bytes: int | None  # the most to read at once; None if reading copies nothing


class Feed:
    """Device arrays are read in place.

    A host array that fits in `budget` is copied whole and kept until the next one comes, so that it crosses the bus
    once however often it is read. A larger one streams through in pieces.
    """

    def __init__(self, space: Space, budget: int, threads: int) -> None:
        self.budget = budget  # bytes
        self._space = space
        self._threads = threads
        self._mirror: _Mirror | None = None

    def release(self) -> None:
        self._mirror = None

    def pieces(self, block: Block) -> Iterator[tuple[slice, DeviceMatrix]]:
        """Runs of rows, each with contiguous rows or columns."""
        source = self._source(block)
        runs = self._runs(block, source)
        parts = map(source.read, runs)
        copies = transfer.uploads(parts, self._threads) if source.is_on_host else map(_dense, parts)
        return ((rows, DeviceMatrix(copy, source.format)) for copy, rows in zip(copies, runs, strict=True))

    def whole(self, block: Block, rows: slice | None = None) -> DeviceMatrix:
        """Some of the rows, or all, as one matrix with any strides."""
        is_all = rows is None and block.rows is None and block.columns is None
        if is_all and isinstance(block.values, cp.ndarray) and (stored := stored_bits(block)):
            return DeviceMatrix(*stored)
        source = self._source(block)
        bits = source.read(rows)
        return DeviceMatrix(self._upload(bits) if source.is_on_host else bits, source.format)

    def _source(self, block: Block) -> _Source:
        """The block's stored bits, on the device if they are there or worth putting there."""
        stored = stored_bits(block)
        if stored is None:
            read = partial(self._converted, block)
            return _Source(read, Format.of(block.dtype), is_on_host(block.values), transfer.PIECE_BYTES)
        bits, format = stored
        columns = block.columns
        if columns is not None and columns[-1] - columns[0] == len(columns) - 1:  # JAX put off this slice
            bits = bits[:, int(columns[0]) : int(columns[-1]) + 1]
            columns = None
        if isinstance(bits, np.ndarray):
            bits = self._mirrored(bits, block.shape[0] * block.shape[1])
        gather = replace(block, values=bits, columns=columns).gather
        if isinstance(bits, np.ndarray):
            return _Source(gather, format, True, transfer.PIECE_BYTES)
        is_in_place = block.rows is None and columns is None and _is_dense(bits)
        return _Source(gather, format, False, None if is_in_place else _GATHERED_BYTES)

    def _runs(self, block: Block, source: _Source) -> list[slice]:
        n_rows, n_columns = block.shape
        if source.piece_bytes is None:
            return [slice(0, n_rows)]
        step = min(source.piece_bytes, self.budget // 4) // (n_columns * source.format.stored.itemsize)
        return list(slices(n_rows, step - step % 16 if step > 16 else step))  # so that each run's classes are aligned

    def _mirrored(self, values: HostArray, n_selected: int) -> Array:
        found = None if self._mirror is None else self._mirror.find(values)
        if found is not None:
            return found
        if values.nbytes > self.budget or _WORTH_MIRRORING * n_selected < values.size:
            return values
        self.release()  # first, so that the two are never held together
        self._mirror = _Mirror(values, self._upload(values))
        return self._mirror.device

    def _upload(self, values: HostArray) -> Array:
        (copy,) = transfer.uploads([values], self._threads)
        return copy

    def _converted(self, block: Block, rows: slice | None) -> Array:
        """Dates, masks and rare dtypes are converted by their own library."""
        with Space.of(block.values).current():  # which may be another GPU
            values = block.read(rows)
        values = to_host(values) if is_on_host(block.values) else self._space.put(values)
        return values.view(unsigned(values.dtype))


def _is_dense(array: Array) -> bool:
    """Whether its rows or its columns are contiguous, and follow one another in memory."""
    inner = 0 if is_by_columns(array) else 1
    strides = element_strides(array)
    return bool(strides[inner] == 1 and (array.shape[1 - inner] == 1 or strides[1 - inner] >= 0))


def _dense(array: Array) -> Array:
    return array if _is_dense(array) else cp.ascontiguousarray(array)
