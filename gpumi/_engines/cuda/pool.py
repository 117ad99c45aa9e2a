"""CuPy's memory pool."""

from __future__ import annotations

import cupy as cp

_KEPT_BYTES = 1 << 28  # so that a loop of small calls does not wait for the driver's allocator each time


def free_bytes() -> int:
    """What CuPy could allocate now on the current device, within its pool's limit if it has one."""
    pool = cp.get_default_memory_pool()
    free = cp.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
    return int(min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free)


def give_back(device: int) -> None:
    """The pool keeps what it has freed, which PyTorch and JAX then cannot use."""
    with cp.cuda.Device(device):
        pool = cp.get_default_memory_pool()
        if pool.free_bytes() > _KEPT_BYTES:
            pool.free_all_blocks()
