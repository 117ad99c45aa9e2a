"""Offsets and counts that do not fit in 32 bits."""

import mmap

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpumi
from gpumi._arrays import HOST, Space
from gpumi._columns.coders import Window
from gpumi._engines.array_api import Engine
from gpumi._inputs.block import Block
from gpumi._statistics.target import Target
from tests.cuda.needs import need_gpu


@pytest.mark.parametrize(("order", "width"), [("C", 3), ("C", 9), ("F", 9)])
def test_offsets_past_32_bits(emulated, rng, order, width):
    """A small matrix spread over 8 GB of address space, of which only its own pages are ever touched."""
    from gpumi._engines.cuda.engine import CudaEngine

    pitch = 2**25 + 16
    X = np.frombuffer(mmap.mmap(-1, 256 * pitch, mmap.MAP_PRIVATE), np.uint8).reshape(256, pitch)[:, :256]
    X = X if order == "C" else X.T
    X[:] = rng.integers(0, width, X.shape)
    X[-1, -1] = 200
    host, device, window = Block.of(X.copy()), Block.of(emulated.ndarray(X)), Window(np.zeros(256, np.uint8), width)
    engine, reference = CudaEngine(Space.of(device.values), 1), Engine(HOST)
    assert_array_equal(engine.count(device, window, Target(None)).get(), reference.count(host, window, Target(None)))
    assert_array_equal(engine.encode(device, window).get(), reference.encode(host, window))
    assert_array_equal(engine.sort(device).get(), reference.sort(host))
    assert_array_equal(engine.extent(device), reference.extent(host))


@pytest.mark.parametrize("levels", [3, 32], ids="gpu-{}-levels".format)
@pytest.mark.parametrize("order", "CF")
def test_a_matrix_of_more_than_2_to_the_31_elements(rng, order, levels):
    """Repeating every row equally often changes no score."""
    cp = need_gpu()
    X, y = rng.integers(0, levels, (1000, 1024), dtype=np.uint8), rng.integers(0, 2, 1000, dtype=np.uint8)
    large = cp.asarray(cp.repeat(cp.asarray(X), 2200, axis=0), order=order)
    assert large.size > 2**31
    got = gpumi.mutual_info(large, np.repeat(y, 2200))
    np.testing.assert_allclose(got.get(), gpumi.mutual_info(X, y, engine="array_api"), rtol=0, atol=1e-12)


@pytest.mark.parametrize("n_rows", [2**32 + 5], ids=["gpu-cupy"])
def test_a_count_of_more_than_2_to_the_32(n_rows):
    x = need_gpu().zeros(n_rows, np.uint8)
    x[-2:] = 1
    assert gpumi.contingency(x, x).counts.tolist() == [[n_rows - 2, 0], [0, 2]]
