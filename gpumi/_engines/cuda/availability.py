"""Whether a GPU can be used, and if not, what is missing."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterator

from gpumi._arrays import Space

_INSTALL = "pip install 'cupy-cuda13x[ctk]', or 'cupy-cuda12x[ctk]' if nvidia-smi shows CUDA 12"


def obstacle(index: int | None = None) -> str | None:
    """Why GPU `index`, or the current one, cannot be used; None if it can."""
    return _obstacle(index, os.getpid())  # CUDA does not survive a fork


def gpu_space(index: int | None) -> Space:
    import array_api_compat.cupy as xp
    import cupy as cp

    return Space(xp, cp.cuda.Device(index))


@contextlib.contextmanager
def explaining_exhaustion() -> Iterator[None]:
    import cupy as cp

    try:
        yield
    except cp.cuda.memory.OutOfMemoryError as error:
        raise MemoryError(
            "the GPU is out of memory; free some (PyTorch keeps what it has used until torch.cuda.empty_cache(), "
            "and JAX takes most of it unless XLA_PYTHON_CLIENT_PREALLOCATE=false), or pass device='cpu'"
        ) from error


@functools.cache
def _obstacle(index: int | None, process: int) -> str | None:
    try:
        import cupy as cp
    except ImportError as error:
        return f"CuPy cannot be imported ({_gist(error)}); {_INSTALL}"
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
    except MemoryError:
        return None  # which may pass, and is reported by the work that meets it
    except Exception as error:  # the loader, the compiler and the driver each have exceptions of their own
        return f"CuPy cannot run a kernel, for which it needs NVRTC and the CUDA headers ({_gist(error)}); {_INSTALL}"
    return None


def _gist(error: Exception) -> str:
    return next((line.strip() for line in str(error).splitlines() if line.strip("= ")), type(error).__name__)
