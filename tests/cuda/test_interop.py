"""PyTorch's and JAX's arrays on the CUDA engine: in place, in order, and back in their own type."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpumi
from gpumi._arrays import Space, to_host
from tests.cuda.emulator import machine
from tests.cuda.needs import need_gpu


@pytest.fixture
def data(rng):
    """Values that every float type holds exactly, their target, and their scores."""
    X, y = (rng.integers(-100, 100, (400, 12)) / 8).astype(np.float32), rng.integers(0, 3, 400)
    return X, y, gpumi.mutual_info(X, y)


@pytest.fixture
def pretend(emulated, monkeypatch):
    """Makes a tensor in host memory claim to be on the second emulated GPU, and notes each stream it is asked about."""
    torch = pytest.importorskip("torch")

    class OnGpu(torch.Tensor):
        streams = []  # noqa: RUF012

        def __dlpack_device__(self):
            return 2, 1

        def __dlpack__(self, *, stream):
            self.streams.append((machine.current, stream))
            return torch.utils.dlpack.to_dlpack(self)

    monkeypatch.setattr("array_api_compat.torch.from_dlpack", lambda array: torch.asarray(array.get()))
    return lambda X, dtype: torch.asarray(X).to(getattr(torch, dtype)).as_subclass(OnGpu)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_a_tensor_is_read_in_place_on_its_own_device(pretend, data, dtype):
    X, y, want = data
    tensor = pretend(X, dtype)
    got = gpumi.mutual_info(tensor.T.contiguous().T.requires_grad_(), y, engine="cuda")
    assert Space.of(got) == Space.of(tensor)
    assert_allclose(got, want, rtol=0, atol=1e-12)
    assert set(tensor.streams) == {(1, 1)}
    assert f"count_along<{dtype.title().replace('Bf', 'BF')}, Edges>" in machine.launches
    assert machine.uploaded_bytes < 2 * y.nbytes


def test_a_tensor_of_a_rare_type_is_converted_by_pytorch(pretend, rng):
    X, y = rng.integers(0, 5, (300, 4)), rng.integers(0, 3, 300)
    for dtype in ("uint16", "float8_e4m3fn"):
        assert_allclose(gpumi.mutual_info(pretend(X, dtype), y, engine="cuda"), gpumi.mutual_info(X, y), atol=1e-12)


def test_the_emulator_notices_a_tensor_that_is_let_go_too_early(emulated, pretend, data):
    with emulated.cuda.Device(1):
        emulated.from_dlpack(pretend(data[0], "float32")).sum()
    with pytest.raises(RuntimeError, match="let go while queued work still used it"):
        machine.raise_faults()


CALLS = {
    "scores": lambda X, y, **where: gpumi.score_features(X, y, **where).q_values,
    "weights": lambda X, y, **where: gpumi.mutual_info(X, y, sample_weight=X[:, 0].abs() + 1, **where),
    "selection": lambda X, y, **where: gpumi.select_features(X, y, 3, **where).p_values,
    "matrix": lambda X, y, **where: gpumi.mutual_info_matrix(X, **where),
    "codes": lambda X, y, **where: gpumi.discretize(X, **where),
    "tables": lambda X, y, **where: gpumi.contingency(X, y, **where),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_tensor_is_held_until_its_readers_end(pretend, data, name):
    X, y, _ = data
    CALLS[name](pretend(X[:, :4], "float32"), pretend(y, "uint8"), engine="cuda")
    assert machine.launches
    machine.raise_faults()


def test_a_result_does_not_stay_in_cupys_memory(emulated, monkeypatch):
    """Its pool would take that back without waiting for PyTorch's side streams."""
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(torch.Tensor, "__dlpack_device__", lambda _: (2, 0))
    monkeypatch.setattr("array_api_compat.torch.from_dlpack", lambda array: torch.from_numpy(array._buffer))
    ours = emulated.arange(5)
    theirs = Space.of(torch.zeros(1)).result(ours)
    ours[...] = 0
    assert theirs.tolist() == [0, 1, 2, 3, 4]


def test_a_tensor_on_a_gpu_needs_no_cupy(pretend, data):
    machine.n_devices = 0
    X, y, want = data
    assert_allclose(gpumi.mutual_info(pretend(X, "float32"), y, device="cuda"), want, rtol=0, atol=1e-12)


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize(("layout", "dtype"), [("coo", "bfloat16"), ("csr", "bool"), ("csc", "int64")])
def test_a_sparse_tensor_is_counted_on_its_own_device(emulated, rng, monkeypatch, layout, dtype):
    torch = pytest.importorskip("torch")
    X, y = rng.integers(0, 4, (200, 6)) * (rng.random((200, 6)) < 0.3), rng.integers(0, 3, 200)
    dense = torch.asarray(X).to(getattr(torch, dtype))
    tensor, want = dense.to_sparse(layout=getattr(torch, f"sparse_{layout}")), gpumi.score_features(dense, y).scores
    monkeypatch.setattr(torch.Tensor, "__dlpack_device__", lambda _: (2, 1))
    monkeypatch.setattr(torch.Tensor, "__dlpack__", lambda self, stream: torch.utils.dlpack.to_dlpack(self))
    monkeypatch.setattr(torch.Tensor, "numpy", lambda *_, **__: pytest.fail("a copy to the host"))
    assert_allclose(gpumi.score_features(tensor, y).scores, want, rtol=0, atol=1e-12)
    assert any(name.startswith("count_entries") for name in machine.launches)


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_host_tensors_in_bfloat16_are_sent_as_they_are(emulated, data, library):
    X, y, want = data
    module = pytest.importorskip(library)
    if library == "torch":
        stored = module.asarray(X).bfloat16()
    else:
        stored = module.device_put(X, module.devices("cpu")[0]).astype("bfloat16")
    got = gpumi.mutual_info(stored, y, device="cuda")
    assert Space.of(got) == Space.of(stored)
    assert_allclose(to_host(got), want, rtol=0, atol=1e-6)
    assert machine.uploaded_bytes < X.nbytes


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"], ids="gpu-{}".format)
def test_a_tensor_that_a_side_stream_is_still_writing(data, dtype):
    torch, (X, y, want) = need_gpu("torch"), data
    source = torch.asarray(X, device="cuda").to(getattr(torch, dtype))
    gpumi.mutual_info(source, y, engine="cuda")  # so that no compiler delays the call below
    tensor = torch.zeros_like(source)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(500_000_000)
        got = gpumi.mutual_info(tensor.copy_(source), y, engine="cuda")
        assert (got.device, got.dtype) == (source.device, torch.float64)
        assert_allclose(got.cpu(), want, rtol=0, atol=1e-12)


@pytest.mark.parametrize("buffer_rows", [200, 400], ids="gpu-{}".format)
def test_batches_that_a_side_stream_overwrites(rng, buffer_rows):
    torch = need_gpu("torch")
    X, y = rng.integers(0, 3, (1200, 8), dtype=np.uint8), rng.integers(0, 2, 1200)
    source, accumulator = torch.asarray(X, device="cuda"), gpumi.Accumulator(buffer_rows=buffer_rows, engine="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for start in range(0, 1200, 400):
            batch = source[start : start + 400].clone()
            accumulator.update(batch, y[start : start + 400])
            batch.zero_()
        got = accumulator.scores()
    assert_allclose(got.scores, gpumi.score_features(X, y).scores, rtol=0, atol=1e-12)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"], ids="gpu-{}".format)
def test_a_jax_array(data, dtype):
    jax, (X, y, want) = need_gpu("jax"), data
    array = jax.numpy.asarray(X, dtype)
    for is_wide in (False, True):
        with jax.enable_x64(is_wide):
            got = gpumi.mutual_info(array, y)
        assert (got.device, got.dtype.itemsize) == (array.device, 8 if is_wide else 4)
        assert_allclose(got, want, rtol=0, atol=1e-6)
