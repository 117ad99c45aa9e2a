"""Compiles a kernel on first use, and launches it."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Any, NamedTuple

import cupy as cp
import numpy as np

OPTIONS = ("--std=c++17",)
THREADS = 128  # in a block of `launch_threads`
_NULL = np.uintp(0)


class Hardware(NamedTuple):
    multiprocessors: int
    shared_bytes: int  # the most that one block can have


def hardware() -> Hardware:
    """The limits of the current device."""
    return _hardware(cp.cuda.runtime.getDevice())


@dataclass(frozen=True, eq=False)
class Kernel:
    """A `__global__` function in a .cu file of this package, with the choices for each template parameter.

    Declare it at the top level of a module: the tests compile every variant of every kernel that they find there.
    """

    file: str
    name: str
    choices: Sequence[Sequence[str]] = ()

    @property
    def variants(self) -> list[str]:
        return [self.expression(variant) for variant in itertools.product(*self.choices)]

    def launch(
        self, grid: tuple[int, ...], threads: int, *arguments: Any, variant: Sequence[str] = (), shared_bytes: int = 0
    ) -> None:
        """Launch on the current stream. An int is passed as i64, a float as double, and None as a null pointer."""
        function = _compiled(self, tuple(variant), cp.cuda.runtime.getDevice())
        passed = tuple([_NULL if argument is None else argument for argument in arguments])
        function(grid, (threads,), passed, shared_mem=shared_bytes)

    def launch_threads(self, n_threads: int, *arguments: Any, variant: Sequence[str] = ()) -> None:
        """Launch at least so many threads, for a kernel that goes by `thread_number` and shares no memory."""
        self.launch((max(-(-n_threads // THREADS), 1),), THREADS, *arguments, variant=variant)

    def expression(self, variant: Sequence[str]) -> str:
        return f"{self.name}<{', '.join(variant)}>" if variant else self.name


def source(file: str) -> str:
    """A file's text with each header pasted in once, since CuPy's disk cache does not notice a change to a header."""
    seen = set()

    def paste(name: str) -> str:
        if name in seen:
            return ""
        seen.add(name)
        text = resources.files(__package__).joinpath(name).read_text(encoding="utf-8")
        lines = [f'#line 1 "{name}"']
        for number, line in enumerate(text.splitlines(), 1):
            included = re.fullmatch(r'#include "(.+)"', line)
            lines.append(f'{paste(included[1])}\n#line {number + 1} "{name}"' if included else line)
        return "\n".join(lines)

    return paste(file) + "\n"


@functools.cache
def _hardware(device: int) -> Hardware:
    attributes = cp.cuda.Device(device).attributes
    return Hardware(attributes["MultiProcessorCount"], attributes["MaxSharedMemoryPerBlockOptin"])


@functools.cache
def _compiled(kernel: Kernel, variant: tuple[str, ...], device: int) -> Any:
    expression = kernel.expression(variant)
    assert expression in kernel.variants, expression
    module = cp.RawModule(code=source(kernel.file), options=OPTIONS, name_expressions=[expression])
    function = module.get_function(expression)
    # Once and for all, since threads that each set their own size could undo one another.
    function.max_dynamic_shared_size_bytes = _hardware(device).shared_bytes - function.shared_size_bytes
    return function
