"""What the CUDA checks need from the machine. Without it they skip, or fail if GPUMI_REQUIRE_ALL=1."""

import functools
import os
import shutil
import sys

import pytest

IS_THOROUGH = os.environ.get("GPUMI_THOROUGH") == "1"


def need_compiler():
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip("g++ for Linux, which the CUDA emulator needs, is not installed")


def need_cupy():
    try:
        import cupy
    except ImportError:
        pytest.skip("CuPy is not installed (pip install cupy-cuda13x; it needs no GPU for this)")
    return cupy


def need_nvrtc():
    cupy = need_cupy()
    try:
        cupy.cuda.nvrtc.getVersion()
    except (OSError, RuntimeError):
        pytest.skip("NVRTC is not installed (pip install nvidia-cuda-nvrtc; it needs no GPU)")
    return cupy.cuda.nvrtc


def need_gpu(library="cupy"):
    """A missing GPU is no fault of the set-up, except under ci/gpu, which sets GPUMI_REQUIRE_GPU=1."""
    if not _has_gpu(library):
        if os.environ.get("GPUMI_REQUIRE_GPU") == "1":
            pytest.fail(f"{library} has no GPU, and GPUMI_REQUIRE_GPU=1 forbids skipping", pytrace=False)
        pytest.skip("there is no GPU")
    return pytest.importorskip(library)


def may_have_gpu():
    return os.environ.get("GPUMI_REQUIRE_GPU") == "1" or shutil.which("nvidia-smi") is not None


@functools.cache
def _has_gpu(library):
    if not may_have_gpu():
        return False
    try:
        module = __import__(library)
    except ImportError:
        return False
    return module.default_backend() == "gpu" if library == "jax" else module.cuda.is_available()
