"""`cupy.RawModule` on the CPU: g++ builds each kernel against cuda.h, and every launch is checked first."""

import ctypes
import functools
import hashlib
import math
import os
import re
import subprocess
import threading
from pathlib import Path

import numpy as np

from tests.cuda.emulator.arrays import buffer_of, ndarray
from tests.cuda.emulator.runtime import machine

HERE = Path(__file__).parent
CACHE = HERE.parents[2] / "build" / "emulator"
SANITIZE = os.environ.get("GPUMI_SANITIZE", "")  # the value of -fsanitize=
_FLAGS = ["-std=c++17", "-shared", "-fPIC", "-pipe", "-fno-exceptions", "-U_FORTIFY_SOURCE", f"-I{HERE}"]
_KERNEL_FLAGS = ["-O1", "-fno-strict-aliasing", "-fno-extern-tls-init", "-fno-gnu-unique", "-Wl,-Bsymbolic"]
# Building takes longer than running, so checks are calls, and the sanitizers' runtimes are preloaded, not linked.
_CHEAP_FLAGS = ["-g1", "-Og", "--param=asan-instrumentation-with-call-threshold=0"]
_SANITIZER_FLAGS = [f"-fsanitize={SANITIZE}", "-fno-sanitize-recover=all", *_CHEAP_FLAGS] if SANITIZE else []
_LIBRARIES = ["-nodefaultlibs", "-lm", "-lc", "-lgcc"]
_LIMITS = (2**31 - 1, 65_535, 65_535, 1024, 1024, 64)  # of the grid, then of a block
_DEFAULT_SHARED = 48 * 1024
_ONE_AT_A_TIME = threading.Lock()


class RawModule:
    def __init__(self, code, *, options=(), name_expressions=None):
        self._code, self._names = code, name_expressions or []

    def get_function(self, name):
        if name not in self._names:
            raise LookupError(f"{name} is not among the name expressions")
        return RawKernel(self._code, name)


class RawKernel:
    shared_size_bytes = 0

    def __init__(self, code, name):
        self.name, self._device = name, machine.current
        self._library = _load(code, name, machine.architecture)
        self.signature = signature(code, name)
        self._most_threads = _launch_bound(code, name)
        self.max_dynamic_shared_size_bytes = _DEFAULT_SHARED

    def __call__(self, grid, block, args, *, shared_mem=0):
        sizes = (*grid, 1, 1)[:3] + (*block, 1, 1)[:3]
        if not all(1 <= size <= limit for size, limit in zip(sizes, _LIMITS, strict=True)):
            raise RuntimeError(f"invalid launch of {self.name}: grid {grid}, block {block}")
        if math.prod(block) > self._most_threads:
            raise RuntimeError(f"invalid launch of {self.name}: {block} exceeds its launch bounds")
        if not shared_mem <= self.max_dynamic_shared_size_bytes <= max(machine.shared_bytes, _DEFAULT_SHARED):
            raise RuntimeError(f"invalid launch of {self.name}: {shared_mem} bytes of shared memory")
        if self._device != machine.current:
            raise RuntimeError(f"{self.name} was loaded on another device")
        if len(args) != len(self.signature):
            raise TypeError(f"{self.name} takes {len(self.signature)} arguments, not {len(args)}")
        values = [self._packed(place, argument) for place, argument in enumerate(args)]
        pointers = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
        with _ONE_AT_A_TIME:
            machine.launches.append(self.name)
            settings = (ctypes.c_uint * 8)(*sizes, shared_mem, len(machine.launches))
            error = self._library.emu_launch(pointers, settings)
        if error:
            raise RuntimeError(f"{self.name}: {error.decode()}")

    def _packed(self, place, argument):
        """As CuPy would pass it, which checks nothing."""
        wanted = self.signature[place]
        if isinstance(argument, ndarray):
            value = np.array(buffer_of(argument).ctypes.data, np.uintp)
            given = "*" + _describe(argument.dtype)
            fits = given == wanted or wanted.startswith("*?")
        elif isinstance(argument, int | float | np.generic):
            value = np.array(argument)
            given = " " + _describe(value.dtype)
            fits = given == wanted or (wanted[0] == "*" and value.dtype == np.uintp and value == 0)
        else:
            given, fits = type(argument).__name__, False
        if not fits:
            raise TypeError(f"argument {place} of {self.name} must be {wanted.strip()}, not {given.strip()}")
        return value


@functools.cache
def signature(code, name):
    """Each parameter as '*f8' (a pointer to doubles), ' i4' (a 32-bit integer) and so on."""
    text = ctypes.create_string_buffer(1024)
    _load(code, name, machine.architecture).emu_signature(text)
    return re.findall("...", text.value.decode())


def _describe(dtype):
    return f"{'f' if dtype.kind == 'f' else 'i'}{dtype.itemsize}"


def _launch_bound(code, name):
    found = re.search(rf"__launch_bounds__\((\d+).*\)\s+{name.partition('<')[0]}\(", code)
    return int(found[1]) if found else 1024


@functools.cache
def _load(code, name, architecture):
    _scheduler()
    flags = [*_KERNEL_FLAGS, *_SANITIZER_FLAGS, f"-D__CUDA_ARCH__={10 * architecture}"]
    library = ctypes.CDLL(_build(f'#include "cuda.h"\n{code}\nEMU_EXPORT({name})', flags))
    library.emu_launch.restype = ctypes.c_char_p
    return library


@functools.cache
def _scheduler():
    flags = ["-O2", "-fcf-protection=none", *(f"-DEMU_{name.upper()}" for name in SANITIZE.split(",") if name)]
    return ctypes.CDLL(_build('#include "scheduler.cpp"', flags), ctypes.RTLD_GLOBAL)


def _build(code, flags):
    emulator = [(HERE / name).read_text() for name in ("cuda.h", "scheduler.h", "scheduler.cpp")]
    path = CACHE / f"{hashlib.sha256(repr([code, _FLAGS, flags, emulator]).encode()).hexdigest()[:32]}.so"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}.{threading.get_ident()}")
        built = subprocess.run(
            ["g++", *_FLAGS, *flags, "-xc++", "-", *_LIBRARIES, "-o", partial],
            input=code,
            capture_output=True,
            text=True,
            env={name: value for name, value in os.environ.items() if name != "LD_PRELOAD"},
        )
        if built.returncode:
            raise RuntimeError(f"g++ failed:\n{built.stderr}")
        partial.replace(path)
    return str(path)
