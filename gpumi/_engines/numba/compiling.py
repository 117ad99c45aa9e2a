"""How kernels are compiled, and kept on disk."""

from __future__ import annotations

import contextlib
import hashlib
import pickle
import sys
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import caching, codegen, compiler, serialize

Function = TypeVar("Function", bound=Callable[..., Any])

# Without the runtime (`_nrt`), a kernel cannot allocate, and passing an array costs no reference count.
OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

_SOURCES = sorted(each.read_bytes() for each in resources.files(__package__).iterdir() if each.name.endswith(".py"))
_BUILD = hashlib.sha256(repr([_SOURCES, numba.__version__]).encode())


class _SealedCache(caching.FunctionCache):  # type: ignore[misc]
    """One file for each signature, sealed with a hash of its name, its contents and every source in this folder.

    Numba's own cache watches only a kernel's own file, and its index can point at another signature's code.
    Here a file that is stale, torn or misplaced breaks its seal, and the kernel is compiled again.
    """

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        path = self._path(signature, context.codegen())
        with contextlib.suppress(OSError):
            seal, _, code = path.read_bytes().partition(b"\n")
            if seal == _seal(path, code):
                return self._impl.rebuild(context, pickle.loads(code))
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if self._impl.check_cachable(compiled):
            path = self._path(signature, compiled.codegen)
            code = serialize.dumps(self._impl.reduce(compiled))
            with contextlib.suppress(OSError):
                path.write_bytes(_seal(path, code) + b"\n" + code)

    def _path(self, signature: Any, codegen: Any) -> Path:
        variant = repr([self._py_func.__module__, signature, codegen.magic_tuple(), sys.implementation.cache_tag])
        digest = hashlib.sha256(variant.encode()).hexdigest()
        return Path(self.cache_path, f"{self._py_func.__name__}.{digest[:32]}.nbc")


def _seal(path: Path, code: bytes) -> bytes:
    seal = _BUILD.copy()
    seal.update(path.name.encode() + code)
    return seal.hexdigest().encode()


class _SmallLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            function.attributes.add("optsize")
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        """The passes over the whole module do all that these would."""


class _SmallCompiler(compiler.Compiler):  # type: ignore[misc]
    """LLVM's unrolling and vectorising are slow to compile, and gain nothing on explicit vectors."""

    def compile_extra(self, function: Any) -> Any:
        self.state.library = _SmallLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


def kernel(function: Function, **options: Any) -> Function:
    """An entry point: compiled on first use, and cached on disk if any cache directory is writable."""
    compiled = numba.njit(**OPTIONS, **options)(function)
    if _SOURCES:  # a frozen program has none to tell its versions apart by
        with contextlib.suppress(RuntimeError):
            compiled._cache = _SealedCache(function)
    return cast(Function, compiled)


def small_kernel(function: Function) -> Function:
    """A kernel whose loops are best left as they are written."""
    return kernel(function, pipeline_class=_SmallCompiler)


def inline(function: Function) -> Function:
    """A part of kernels. Like every constant that they use, it belongs in this folder, which the cache watches."""
    part = numba.njit(forceinline=True, no_cpython_wrapper=True, pipeline_class=_SmallCompiler, **OPTIONS)(function)
    template = part.get_call_template
    # Numba would compile it again for each constant that it is called with.
    part.get_call_template = lambda kinds, keywords: template(tuple(map(numba.types.unliteral, kinds)), keywords)
    return cast(Function, part)
