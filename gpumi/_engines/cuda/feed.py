"""Turns a block, wherever it lives, into matrices on the device."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import cupy as cp
import numpy as np

from gpumi._arrays import Array, HostArray, Space, is_on_host, slices, to_host
from gpumi._engines.cuda import transfer
from gpumi._engines.cuda.matrix import Format, Matrix, element_strides, is_by_columns, stored_bits
from gpumi._inputs.block import Block

_PINNED_BYTES = 1 << 26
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


class Feed:
    """Device arrays are read in place.

    A host array that fits in `budget` is copied whole and kept until the next one comes, so that it crosses the bus
    once however often it is read. A larger one streams through in pieces.
    """

    def __init__(self, space: Space, budget: int, threads: int) -> None:
        self.budget = budget  # bytes
        self._space, self._threads = space, threads
        self._mirror: _Mirror | None = None

    def release(self) -> None:
        self._mirror = None

    def pieces(self, block: Block) -> Iterator[tuple[slice, Matrix]]:
        """Runs of rows, each with contiguous rows or columns, and valid until the next is asked for."""
        located = self._located(block)
        if located is None:
            return self._converted(block)
        block, format = located
        if isinstance(block.values, np.ndarray):
            parts = self._parts(block, format, _PINNED_BYTES)
            copies = transfer.stream((block.gather(rows) for rows in parts), self._threads)
            return ((rows, Matrix(copy, format)) for copy, rows in zip(copies, parts, strict=True))
        if block.rows is None and block.columns is None and _is_dense(block.values):
            return iter([(slice(0, block.shape[0]), Matrix(block.values, format))])
        parts = self._parts(block, format, _GATHERED_BYTES)
        return ((rows, Matrix(_dense(block.gather(rows)), format)) for rows in parts)

    def whole(self, block: Block, rows: slice | None = None) -> Matrix:
        """Some of the rows, or all, as one matrix with any strides."""
        is_all = rows is None and block.rows is None and block.columns is None
        if is_all and isinstance(block.values, cp.ndarray) and (stored := stored_bits(block)):
            return Matrix(*stored)
        located = self._located(block)
        if located is None:
            return Matrix.of(self._read(block, rows))
        block, format = located
        bits = block.gather(rows)
        return Matrix(self._upload(bits) if isinstance(bits, np.ndarray) else bits, format)

    def _located(self, block: Block) -> tuple[Block, Format] | None:
        """The block over its stored bits, on the device if they are there or worth putting there."""
        stored = stored_bits(block)
        if stored is None:
            return None
        bits, format = stored
        columns = block.columns
        if columns is not None and columns[-1] - columns[0] == len(columns) - 1:  # JAX put off this slice
            bits, columns = bits[:, int(columns[0]) : int(columns[-1]) + 1], None
        if isinstance(bits, np.ndarray):
            bits = self._mirrored(bits, block.shape[0] * block.shape[1])
        return replace(block, values=bits, columns=columns), format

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
        return transfer.upload(values, _PINNED_BYTES, self._threads)

    def _converted(self, block: Block) -> Iterator[tuple[slice, Matrix]]:
        """Dates, masks and rare dtypes are converted by their own library, a piece at a time."""
        format = Format.of(block.dtype)
        parts = self._parts(block, format, _PINNED_BYTES)
        if is_on_host(block.values):
            copies = transfer.stream((to_host(block.read(rows)) for rows in parts), self._threads)
        else:
            copies = (_dense(self._read(block, rows)) for rows in parts)
        return ((rows, Matrix.of(copy)) for copy, rows in zip(copies, parts, strict=True))

    def _read(self, block: Block, rows: slice | None) -> Array:
        with Space.of(block.values).current():  # which may be another GPU
            values = block.read(rows)
        return self._space.put(values)

    def _parts(self, block: Block, format: Format, most_bytes: int) -> list[slice]:
        n_rows, n_columns = block.shape
        step = min(most_bytes, self.budget // 4) // (n_columns * format.stored.itemsize)
        return list(slices(n_rows, step - step % 16 if step > 16 else step))  # so that each part's classes are aligned


def _is_dense(array: Array) -> bool:
    """Whether its rows or its columns are contiguous, and follow one another in memory."""
    inner = 0 if is_by_columns(array) else 1
    strides = element_strides(array)
    return bool(strides[inner] == 1 and (array.shape[1 - inner] == 1 or strides[1 - inner] >= 0))


def _dense(array: Array) -> Array:
    return array if _is_dense(array) else cp.ascontiguousarray(array)
