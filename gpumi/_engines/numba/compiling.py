"""How kernels are compiled."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Without the runtime (`_nrt`), a kernel cannot allocate, and passing an array costs no reference count.
OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """An entry point: compiled on first use, and cached on disk if any cache directory is writable."""
    try:
        return cast(Function, numba.njit(cache=True, **OPTIONS)(function))
    except RuntimeError:
        return cast(Function, numba.njit(**OPTIONS)(function))


def inline(function: Function) -> Function:
    """A part of kernels. A cached kernel notices changes to its own file only."""
    return cast(Function, numba.njit(forceinline=True, no_cpython_wrapper=True, **OPTIONS)(function))
