"""Whether a GPU can be used, and if not, what is missing."""

from __future__ import annotations

import functools
import os

from gpumi._arrays import Space
from gpumi._engines.full_gpu import is_exhaustion

_INSTALL = "pip install 'cupy-cuda13x[ctk]', or 'cupy-cuda12x[ctk]' if nvidia-smi shows CUDA 12"
_OLDEST_CUPY = (14, 2)  # before it, `bincount` can write out of bounds
_ROOM = 1 << 28  # bytes; in less, a GPU would count in pieces so small that the CPU is faster


def obstacle(index: int | None = None) -> str | None:
    """Why GPU `index`, or the current one, cannot be used; None if it can."""
    try:
        return _obstacle(index, os.getpid())  # CUDA does not survive a fork
    except MemoryError:
        return None  # which may pass, so it is not cached; the work that meets it reports it


def has_room(index: int | None) -> bool:
    """Whether a GPU that works has enough free memory to be worth choosing."""
    from gpumi._engines.cuda.pool import free_bytes

    try:
        with gpu_space(index).current():
            return free_bytes() >= _ROOM
    except RuntimeError:  # a full GPU cannot even start this process's context
        return False


def gpu_space(index: int | None) -> Space:
    import array_api_compat.cupy as xp
    import cupy as cp

    return Space(xp, cp.cuda.Device(index))


@functools.cache
def _obstacle(index: int | None, process: int) -> str | None:
    try:
        import cupy as cp
    except ImportError as error:
        return f"CuPy cannot be imported ({_gist(error)}); {_INSTALL}"
    if tuple(map(int, cp.__version__.split(".")[:2])) < _OLDEST_CUPY:
        return f"CuPy {cp.__version__} is too old; upgrade it to {'.'.join(map(str, _OLDEST_CUPY))} or later"
    try:
        n_devices = cp.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        return (
            f"no NVIDIA driver with a GPU answers ({_gist(error)}); check that nvidia-smi lists one, "
            "that its CUDA version is not older than CuPy's, and that this process was not forked after using CUDA"
        )
    if (index or 0) >= n_devices:
        return f"there is no GPU {index or 0}: this process sees {n_devices}, numbered from 0"
    try:
        with cp.cuda.Device(index):
            cp.arange(2).sum().get()  # CuPy's own kernels need the CUDA headers as well as the compiler
    except Exception as error:  # the loader, the compiler and the driver each have exceptions of their own
        if is_exhaustion(error):
            raise MemoryError from error
        return f"CuPy cannot run a kernel, for which it needs NVRTC and the CUDA headers ({_gist(error)}); {_INSTALL}"
    return None


def _gist(error: Exception) -> str:
    return next((line.strip() for line in str(error).splitlines() if line.strip("= ")), type(error).__name__)
