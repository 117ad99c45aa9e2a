"""What a call does when the GPU has no memory left for it, and how it leaves some for others."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import NamedTuple, ParamSpec, TypeVar

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_ADVICE = (
    "the GPU is out of memory; free some (PyTorch keeps what it has used until torch.cuda.empty_cache(), "
    "and JAX takes most of it unless XLA_PYTHON_CLIENT_PREALLOCATE=false), or pass device='cpu'"
)


class _Attempt(NamedTuple):
    is_gpu_full: bool
    afterwards: contextlib.ExitStack | None


class _TryTheCpu(MemoryError):
    pass


_ATTEMPT = ContextVar("gpumi_attempt", default=_Attempt(False, None))  # noqa: B039


def shares_gpu(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Decorate a function that opens a `call_scope`, and that can be run again after an error.

    If the GPU of `device="auto"` fills up, the function starts over on the CPU.
    """

    @functools.wraps(function)
    def call(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        with _attempt(is_gpu_full()), contextlib.suppress(_TryTheCpu):
            return function(*arguments, **keywords)
        with _attempt(True):
            return function(*arguments, **keywords)

    return call


def is_gpu_full() -> bool:
    """Whether this call has already failed on the GPU."""
    return _ATTEMPT.get().is_gpu_full


def after_call(action: Callable[[], None]) -> None:
    """Act once the function that `shares_gpu` has returned. When its `call_scope` ends, it still holds its arrays."""
    if (afterwards := _ATTEMPT.get().afterwards) is not None:
        afterwards.callback(action)


def is_exhaustion(error: Exception) -> bool:
    """CuPy's pool, its sort, the driver, cuBLAS, PyTorch and JAX each have their own exception for this."""
    pattern = "out of memory|bad.alloc|alloc_failed"
    return isinstance(error, MemoryError | RuntimeError) and bool(re.search(pattern, str(error), re.IGNORECASE))


@contextlib.contextmanager
def explaining_exhaustion(*, may_use_cpu: bool) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_exhaustion(error):
            raise
        raise (_TryTheCpu if may_use_cpu else MemoryError)(_ADVICE) from error


@contextlib.contextmanager
def _attempt(is_full: bool) -> Iterator[None]:
    with contextlib.ExitStack() as afterwards:
        afterwards.callback(_ATTEMPT.reset, _ATTEMPT.set(_Attempt(is_full, afterwards)))
        yield
