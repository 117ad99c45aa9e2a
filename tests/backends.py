"""Every way of running gpumi: an array library, a device of it, and an engine."""

import contextlib
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpumi._arrays import Space, to_host
from tests.cuda.emulator import emulated_gpu
from tests.cuda.needs import may_have_gpu, need_gpu


@dataclass(frozen=True)
class Backend:
    convert: Callable  # from a NumPy array
    keywords: dict = field(default_factory=dict)
    tolerance: float = 1e-12  # of results in the library's widest float
    flushes_subnormals: bool = False  # as CuPy's own kernels do

    def __call__(self, function, *arguments, **keywords):
        """`function` with its NumPy arguments converted, on this back end."""
        return function(*map(self.array, arguments), **self.keywords, **keywords)

    def array(self, value):
        return self.convert(value) if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" else value

    def check(self, got, want, tolerance=0.0):
        """Equal values, and in this library and on this device."""
        assert Space.of(got) == Space.of(self.convert(np.zeros(1, np.float32)))
        assert tuple(got.shape) == np.shape(want)
        assert_allclose(to_host(got), want, rtol=0, atol=max(tolerance, self.tolerance))


def _read_only(array):
    view = array.view()
    view.flags.writeable = False
    return view


def _numpy(engine):
    yield Backend(_read_only, {"engine": engine})


def _strict():
    xp = pytest.importorskip("array_api_strict")
    yield Backend(lambda array: xp.asarray(array, device=xp.Device("device1")), {"engine": "array_api"})


def _torch(engine, device="cpu"):
    torch = pytest.importorskip("torch") if device == "cpu" else need_gpu("torch")
    yield Backend(lambda array: torch.asarray(array.copy(order="K")).to(device), {"engine": engine})


def _jax(engine, device="cpu"):
    jax = pytest.importorskip("jax") if device == "cpu" else need_gpu("jax")

    def convert(array):
        with jax.enable_x64(True):  # the data keeps its precision; gpumi is called in JAX's default mode
            return jax.device_put(array, jax.devices(device)[0])

    yield Backend(convert, {"engine": engine}, tolerance=2e-6)


def _cupy(engine):
    yield Backend(need_gpu().asarray, {"engine": engine}, flushes_subnormals=engine == "array_api")


def _streamed():
    need_gpu()
    yield Backend(_read_only, {"device": "cuda"})


def _emulated():
    with emulated_gpu() as cupy:
        yield Backend(cupy.asarray, {"engine": "cuda"})


BACKENDS = {
    "numpy": lambda: _numpy("array_api"),
    "numba": lambda: _numpy("numba"),
    "strict": _strict,
    "torch": lambda: _torch("array_api"),
    "torch-numba": lambda: _torch("numba"),
    "jax": lambda: _jax("array_api"),
    "cuda-emulated": _emulated,
}
# These run under ci/gpu, and wherever else there is a GPU.
GPU_BACKENDS = {
    "gpu-cupy": lambda: _cupy("cuda"),
    "gpu-cupy-array-api": lambda: _cupy("array_api"),
    "gpu-torch": lambda: _torch("cuda", "cuda"),
    "gpu-jax": lambda: _jax("cuda", "gpu"),
    "gpu-streamed": _streamed,
}
if may_have_gpu():
    BACKENDS |= GPU_BACKENDS
FURTHER_BACKENDS = {"strict", "torch", "torch-numba", "jax", "cuda-emulated"}
# JAX compiles every operation for every shape, so it runs only the tests that take `any_backend`.
SLOW_BACKENDS = {"jax", "gpu-jax"}


def open_backend(name):
    return contextlib.contextmanager(BACKENDS[name])()


def files_using_backends():
    """The test files that ci/gpu and the sanitizers collect from; the rest may need packages that they lack."""
    files = sorted(Path(__file__).parent.rglob("test_*.py"))
    return [
        path for path in files if re.search(r"def test\w+\([^)]*\b((any_)?backend|cp)\b|need_gpu", path.read_text())
    ]
