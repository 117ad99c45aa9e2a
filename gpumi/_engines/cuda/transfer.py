"""Host memory to the device. What is not pinned goes through two buffers: one is filled while the other is sent."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import cupy as cp
import numpy as np

from gpumi._arrays import Array, HostArray, slices
from gpumi._engines.cuda.matrix import is_by_columns
from gpumi._engines.threads import run_all

_THREAD_BYTES = 1 << 22  # the least that is worth another thread


class _Bus:
    """Copies on a stream of their own, each ordered before whatever the current stream is given next."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._stream = cp.cuda.Stream(non_blocking=True)
        self._buffers: list[tuple[HostArray, Any]] = [(np.empty(0, np.uint8), None)] * 2  # with their last copy's end

    def send(self, source: HostArray, destination: Array, free_after: Any) -> None:
        """To a C-contiguous array, which the device may be using until the event `free_after`."""
        buffer, sent = self._buffers.pop(0)
        if not is_pinned(source) or not source.flags.c_contiguous:
            if sent is not None:
                sent.synchronize()
            if len(buffer) < source.nbytes:
                buffer = np.frombuffer(cp.cuda.alloc_pinned_memory(source.nbytes), np.uint8, source.nbytes)
            _fill(buffer[: source.nbytes].view(source.dtype).reshape(source.shape), source, self._threads)
            source = buffer[: source.nbytes]
        self._stream.wait_event(free_after)
        destination.data.copy_from_host_async(source.ctypes.data, source.nbytes, self._stream)
        sent = self._stream.record()
        self._buffers.append((buffer, sent))
        cp.cuda.get_current_stream().wait_event(sent)

    def close(self) -> None:
        """The buffers go back to CuPy's pool, and the user's memory to its owner: no copy may still read them."""
        self._stream.synchronize()


def is_pinned(values: HostArray) -> bool:
    """Whether the GPU can read them where they are, as it can a pinned tensor or `cupyx.empty_pinned`."""
    return bool(cp.cuda.runtime.pointerGetAttributes(values.ctypes.data).type == cp.cuda.runtime.memoryTypeHost)


def upload(values: HostArray, piece_bytes: int, threads: int) -> Array:
    """The whole of a 2-D array, in its own memory order."""
    by_columns = is_by_columns(values)
    values = values.T if by_columns else values
    n_rows, n_columns = values.shape
    copy = cp.empty(values.shape, values.dtype)
    allocated = cp.cuda.get_current_stream().record()
    per_piece = piece_bytes // values.itemsize
    with contextlib.closing(_Bus(threads)) as bus:
        for rows in slices(n_rows, per_piece // n_columns):
            for columns in slices(n_columns, per_piece):  # several only if one row exceeds a piece
                bus.send(values[rows, columns], copy[rows, columns], allocated)
    return copy.T if by_columns else copy


def stream(pieces: Iterable[HostArray], threads: int) -> Iterator[Array]:
    """Each 2-D piece on the device, until the next is asked for. The next is copied while kernels read this one."""
    current = cp.cuda.get_current_stream()
    buffers: list[tuple[Array, Any]] = [(None, None)] * 2  # with the end of their last use
    with contextlib.closing(_Bus(threads)) as bus:
        for piece in pieces:
            memory, used = buffers.pop(0)
            if memory is None or memory.size < piece.size:
                memory = cp.empty(piece.size, piece.dtype)
                used = current.record()  # the pool may hand out memory that queued kernels still use
            by_columns = is_by_columns(piece)
            source = piece.T if by_columns else piece
            copy = memory[: piece.size].reshape(source.shape)
            bus.send(source, copy, used)
            yield copy.T if by_columns else copy
            buffers.append((memory, current.record()))


def _fill(pinned: HostArray, source: HostArray, threads: int) -> None:
    """One thread copies at a fraction of the bus's rate."""
    threads = max(min(threads, source.nbytes // _THREAD_BYTES), 1)
    if len(source) < threads:
        pinned, source = pinned.T, source.T
    parts = list(slices(len(source), -(-len(source) // threads)))
    run_all(lambda part: np.copyto(pinned[part], source[part]), parts, threads)
