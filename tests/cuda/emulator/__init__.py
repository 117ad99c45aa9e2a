"""A GPU for machines that have none: gpumi's real launch code and kernels, on a stand-in for CuPy.

Inside `emulated_gpu()`, `import cupy` gives the stand-in, and array-api-compat's real wrappers sit on top of it.
Import `gpumi._engines.cuda` modules inside it too, since they keep the CuPy that they first saw.
"""

import contextlib
import sys
import types

import array_api_compat

from gpumi import _engines
from tests.cuda.card import allocate_apart
from tests.cuda.emulator import sparse
from tests.cuda.emulator.kernels import SANITIZE
from tests.cuda.emulator.namespace import cupy
from tests.cuda.emulator.runtime import machine
from tests.cuda.needs import need_compiler

_PACKAGES = ("cupy.", "cupyx.", "array_api_compat.cupy.", "gpumi._engines.cuda.")
# array-api-compat imports its linalg and fft wrappers with the rest; gpumi uses neither.
_UNUSED = [f"array_api_compat.cupy.{name}" for name in ("linalg", "fft")]
_emulated_modules = {"cupy": cupy, "cupy.cuda.device": cupy.cuda, "cupyx.scipy.sparse": sparse}
_emulated_modules |= {name: types.ModuleType(name) for name in _UNUSED}

__all__ = ["emulated_gpu", "machine"]


@contextlib.contextmanager
def emulated_gpu():
    """Yields the stand-in for `cupy`. `machine` holds its settings and counters, which start afresh."""
    need_compiler()
    machine.reset()
    real_modules = _swap(_emulated_modules)
    try:
        if "address" in SANITIZE:
            allocate_apart(cupy)
        yield cupy
        machine.raise_faults()
    finally:
        machine.faults.clear()
        _forget_the_machine()
        _emulated_modules.update(_swap(real_modules))


def _swap(modules):
    ours = [name for name in list(sys.modules) if f"{name}.".startswith(_PACKAGES)]
    removed = {name: sys.modules.pop(name) for name in ours}
    sys.modules.update(modules)
    for parent, name in ((array_api_compat, "cupy"), (_engines, "cuda")):  # a package is also its parent's attribute
        vars(parent).pop(name, None)
        if package := modules.get(f"{parent.__name__}.{name}"):
            setattr(parent, name, package)
    return removed


def _forget_the_machine():
    """gpumi remembers what a device is like, and the next test may set up another."""
    for name, module in list(sys.modules.items()):
        if name.startswith("gpumi._engines.cuda."):
            for value in vars(module).values():
                getattr(value, "cache_clear", lambda: None)()
