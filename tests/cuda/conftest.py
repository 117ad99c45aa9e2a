import os

import pytest

from gpumi._arrays import Space
from tests.cuda.card import allocate_apart
from tests.cuda.emulator import emulated_gpu
from tests.cuda.needs import may_have_gpu, need_gpu


@pytest.fixture
def emulated():
    """The stand-in for CuPy, for tests that set up or inspect its `machine`."""
    with emulated_gpu() as cupy:
        yield cupy


@pytest.fixture(params=["cuda-emulated", "gpu-cupy"] if may_have_gpu() else ["cuda-emulated"])
def cp(request):
    """CuPy: the stand-in, and the real one too where there is a GPU."""
    if request.param == "cuda-emulated":
        return request.getfixturevalue("emulated")
    cupy = need_gpu()
    if os.environ.get("GPUMI_EXACT_ALLOCATIONS") == "1":  # the pool would hide an overrun from compute-sanitizer
        cupy.cuda.set_allocator(None)
        allocate_apart(cupy)
    return cupy


@pytest.fixture
def engine(cp):
    from gpumi._engines.cuda.engine import CudaEngine

    return CudaEngine(Space.of(cp.zeros(1)), threads=1)
