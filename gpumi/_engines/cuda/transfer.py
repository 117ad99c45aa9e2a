"""Host memory to the device. What is not pinned goes through two buffers: one is filled while the other is sent."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import cupy as cp
import numpy as np

from gpumi._arrays import Array, HostArray, slices
from gpumi._engines.cuda.matrix import is_by_columns
from gpumi._engines.threads import run_all

PIECE_BYTES = 1 << 26
_NO_MORE = None, None
_THREAD_BYTES = 1 << 22  # the least that is worth another thread


def is_pinned(values: HostArray) -> bool:
    """Whether the GPU can read them where they are, as it can a pinned tensor or `cupyx.empty_pinned`."""
    return bool(cp.cuda.runtime.pointerGetAttributes(values.ctypes.data).type == cp.cuda.runtime.memoryTypeHost)


def uploads(arrays: Iterable[HostArray], threads: int) -> Iterator[Array]:
    """Each 2-D array on the device, in its own memory order, and ready for whatever the current stream does next."""
    # Each copy starts before the one before it is handed out, so that it runs beside that one's kernels.
    for (copy, sent), _ in itertools.pairwise(itertools.chain(_copies(arrays, threads), [_NO_MORE])):
        cp.cuda.get_current_stream().wait_event(sent)
        yield copy


def _copies(arrays: Iterable[HostArray], threads: int) -> Iterator[tuple[Array, Any]]:
    """Each array's copy, and the event of its arrival."""
    current = cp.cuda.get_current_stream()
    copying = cp.cuda.Stream(non_blocking=True)
    buffers: list[tuple[HostArray, Any]] = [(np.empty(0, np.uint8), copying.record())] * 2  # with their last copy's end
    try:
        for values in arrays:
            by_columns = is_by_columns(values)
            source = values.T if by_columns else values
            copy = cp.empty(source.shape, source.dtype)
            copying.wait_event(current.record())  # the pool may hand out memory that queued kernels still use
            for place in _pieces(source):
                piece = source[place]
                buffer, sent = buffers.pop(0)
                if not (is_pinned(piece) and piece.flags.c_contiguous):
                    sent.synchronize()
                    if len(buffer) < piece.nbytes:
                        buffer = np.frombuffer(cp.cuda.alloc_pinned_memory(piece.nbytes), np.uint8, piece.nbytes)
                    piece = _filled(buffer, piece, threads)
                copy[place].data.copy_from_host_async(piece.ctypes.data, piece.nbytes, copying)
                buffers.append((buffer, copying.record()))
            yield copy.T if by_columns else copy, copying.record()
    finally:
        copying.synchronize()  # the buffers go back to CuPy's pool, and the user's memory to its owner


def _pieces(values: HostArray) -> Iterator[tuple[slice, slice]]:
    """Runs of rows; or parts of one row, if that alone exceeds a piece."""
    n_rows, n_columns = values.shape
    size = PIECE_BYTES // values.itemsize
    return itertools.product(slices(n_rows, size // n_columns), slices(n_columns, size))


def _filled(buffer: HostArray, source: HostArray, threads: int) -> HostArray:
    """A copy at the start of the buffer. One thread copies at a fraction of the bus's rate."""
    copy = buffer[: source.nbytes].view(source.dtype).reshape(source.shape)
    threads = max(min(threads, source.nbytes // _THREAD_BYTES), 1)
    into, source = (copy.T, source.T) if len(source) < threads else (copy, source)
    parts = list(slices(len(source), -(-len(source) // threads)))
    run_all(lambda part: np.copyto(into[part], source[part]), parts, threads)
    return copy
