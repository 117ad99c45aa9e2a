"""The engine as users meet it: where data lives, what crosses the bus, and what happens when something is missing."""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpumi
from gpumi._arrays import to_host
from gpumi._engines import choose
from tests.cuda.emulator import machine
from tests.test_package import run_python


@pytest.fixture
def mixed(rng):
    """Columns that take every route: proven at once, counted again, binned, read both ways, and sorted."""
    n = 2000
    X = np.column_stack([rng.integers(0, 4, (n, 130)), rng.normal(size=(n, 4)), rng.integers(0, 90, (n, 3))])
    X = np.column_stack([X, rng.integers(0, n, n) * 1000])
    X[1000, [3, 50]] = 9, np.nan
    return X.astype(np.float32)[:, rng.permutation(X.shape[1])].copy(), rng.integers(0, 3, n)


def check_scores(X, y, on_host, **keywords):
    got, want = gpumi.score_features(X, y, **keywords), gpumi.score_features(on_host, y, engine="array_api")
    assert_allclose(got.scores, want.scores, rtol=0, atol=1e-12)
    assert_array_equal(got.levels, want.levels)


@pytest.mark.parametrize("engine", ["auto", "array_api"])
def test_a_host_target_beside_device_features(cp, mixed, engine):
    X, y = mixed
    check_scores(cp.asarray(X), np.array(["a", "b", None])[y], X, engine=engine)
    weights = np.linspace(0, 1, len(y))
    for keywords in ({"correction": "chance"}, {"sample_weight": weights, "missing": "drop"}, {"given": y[::-1]}):
        got = gpumi.mutual_info(cp.asarray(X), y, discrete=True, engine=engine, **keywords)
        assert isinstance(got, cp.ndarray)
        assert_allclose(got.get(), gpumi.mutual_info(X, y, discrete=True, engine="array_api", **keywords), atol=1e-12)


@pytest.mark.parametrize("scale", [1e-44, 1e-39])
def test_subnormals_get_the_bins_that_the_cpu_gives(cp, rng, scale):
    X = (rng.normal(size=(600, 5)) * scale).astype(np.float32)
    want, got = gpumi.bin_edges(X), gpumi.bin_edges(cp.asarray(X))
    assert_array_equal(got.values, want.values)
    assert_array_equal(gpumi.discretize(cp.asarray(X), bins=want).get(), gpumi.discretize(X, bins=want))
    assert_allclose(gpumi.entropy(cp.asarray(X), discrete=True).get(), gpumi.entropy(X, discrete=True), atol=1e-12)
    check_scores(cp.asarray(X), X[:, 0] > 0, X)


@pytest.mark.parametrize("order", "CF")
def test_host_data_gives_host_results(cp, mixed, order):
    X, y = np.asarray(mixed[0], order=order), mixed[1]
    check_scores(X, y, X, device="cuda")
    assert isinstance(gpumi.mutual_info(X[:99], y[:99], discrete=False, device="cuda"), np.ndarray)


def test_data_that_must_be_converted_first(cp, rng):
    X, y = rng.integers(0, 40, (500, 6)), rng.integers(0, 3, 500)
    for stored in (np.ma.masked_equal(X, 3), X.astype("M8[D]"), X.astype(">i4"), X.astype(str), X > 9, X[::-1, ::2]):
        check_scores(stored, y, stored, device="cuda")


def test_host_data_may_change_between_calls(cp, rng):
    X, y = rng.integers(0, 3, (200, 4)), rng.integers(0, 3, 200)
    gpumi.mutual_info(X, y, device="cuda")
    X[:] = 0
    assert not gpumi.mutual_info(X, y, device="cuda").any()


def test_calls_from_threads(cp, rng):
    X, y = rng.integers(0, 9, (500, 20), dtype=np.uint8), rng.integers(0, 3, 500)
    want = gpumi.mutual_info(X, y, device="cuda")
    with ThreadPoolExecutor(3) as pool:
        for got in pool.map(lambda _: gpumi.mutual_info(X, y, device="cuda"), range(6)):
            assert_array_equal(got, want)


@pytest.mark.parametrize("order", "CF")
def test_host_data_crosses_the_bus_once(emulated, mixed, order, monkeypatch):
    monkeypatch.setattr("gpumi._engines.cuda.transfer.PIECE_BYTES", 6000, raising=True)  # less than a column
    X, y = np.asarray(mixed[0], order=order), mixed[1]
    check_scores(X, y, X, device="cuda")
    assert X.nbytes < machine.uploaded_bytes < 1.2 * X.nbytes


@pytest.mark.parametrize("order", "CF")
def test_a_memory_map_larger_than_the_gpu(emulated, rng, tmp_path, order):
    X, y = np.asarray(rng.integers(0, 5, (30_000, 100), dtype=np.uint8), order=order), rng.integers(0, 2, 30_000)
    np.save(tmp_path / "X.npy", X)
    machine.leave_free(X.nbytes // 3)
    check_scores(np.load(tmp_path / "X.npy", mmap_mode="r"), y, X, device="cuda")
    assert X.nbytes < machine.uploaded_bytes < 1.2 * X.nbytes


def test_staging_on_several_threads(emulated, rng, monkeypatch):
    from gpumi._engines.cuda import transfer

    monkeypatch.setattr(transfer, "_THREAD_BYTES", 16)
    monkeypatch.setattr(transfer, "PIECE_BYTES", 500)
    arrays = [rng.random((50, 7)), rng.random((1, 90)), rng.random((9, 40))[::-1, ::2].T]
    for copy, X in zip(transfer.uploads(arrays, threads=4), arrays, strict=True):
        assert_array_equal(copy.get(), X)


def test_memory_that_runs_out_shrinks_the_pieces(emulated, rng):
    X, y = rng.integers(0, 5, (20_000, 100), dtype=np.uint8), rng.integers(0, 2, 20_000)
    machine.leave_free(X.nbytes // 2, admit=False)
    check_scores(X, y, X, device="cuda")


def test_too_little_memory_is_a_clear_error(emulated, mixed):
    gpumi.entropy([0, 1], device="cuda")
    machine.leave_free(3000)
    with pytest.raises(MemoryError, match=r"GPU is out of memory.*device='cpu'"):
        gpumi.score_features(*mixed, device="cuda")
    machine.reset()
    check_scores(*mixed, mixed[0], device="cuda")


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_launches_and_waits_do_not_grow_with_the_columns(emulated, rng, dtype):
    def cost(n_columns):
        X, y = emulated.asarray((3 * rng.random((64, n_columns))).astype(dtype)), rng.integers(0, 2, 64)
        machine.reset()
        gpumi.mutual_info(X, y)
        return len(machine.launches), machine.operations, machine.downloads

    cost(300)  # the first call also finds out whether the GPU works
    launches, operations, waits = cost(300)
    assert cost(3000) == (launches, operations, waits)
    assert launches + operations <= 120
    assert waits <= 5


def test_data_on_the_second_gpu(emulated, rng):
    X, y = rng.normal(size=(300, 4)), rng.integers(0, 3, 300)
    with emulated.cuda.Device(1):
        there = emulated.asarray(X)
    want = gpumi.mutual_info(X, y, base=2)
    for target, keywords in ((y, {}), (emulated.asarray(y > 0), {}), (y, {"device": "cpu"})):
        got = gpumi.mutual_info(there, target, base=2, **keywords)
        assert (got.device.id, machine.current) == (1, 0)
        assert_allclose(got.get(), gpumi.mutual_info(X, to_host(target), base=2), atol=1e-12)
    assert_allclose(gpumi.mutual_info(X, y, base=2, device="cuda:1"), want, atol=1e-12)
    assert_allclose(gpumi.contingency(there, y).joint.get(), gpumi.contingency(X, y).joint)
    assert gpumi.mutual_info_from_counts(gpumi.contingency(there, y).counts).device.id == 1
    check_scores(X, there[:, 0], X)
    streamed = gpumi.Accumulator(missing="raise", buffer_rows=200).update(there, y).update(there[:50], y[:50])
    assert streamed.merge(streamed).scores().n_rows == 700
    with pytest.raises(ValueError, match="x is on GPU 1"):
        gpumi.mutual_info(there, y, device="cuda:0")
    with pytest.raises(RuntimeError, match="there is no GPU 2"):
        gpumi.mutual_info(X, y, device="cuda:2")


def _without_cupy(monkeypatch, cupy):
    gpumi.entropy([0, 1])  # array-api-compat fails on a None in sys.modules, for types that it has not yet met
    monkeypatch.setitem(sys.modules, "cupy", None)


def _without_driver(monkeypatch, cupy):
    machine.n_devices = 0


def _without_compiler(monkeypatch, cupy):
    def fail(*_):
        raise RuntimeError("Failure finding libnvrtc.so")

    monkeypatch.setattr(cupy, "arange", fail)


def _with_an_old_cupy(monkeypatch, cupy):
    monkeypatch.setattr(cupy, "__version__", "14.1.1")


def test_an_old_cupy_does_not_count_its_own_arrays_either(emulated, monkeypatch):
    _with_an_old_cupy(monkeypatch, emulated)
    with pytest.raises(RuntimeError, match="too old"):
        gpumi.entropy(emulated.arange(4))


@pytest.mark.parametrize(
    ("remove", "message"),
    [
        (_without_cupy, "CuPy cannot be imported.*pip install"),
        (_without_driver, "no NVIDIA driver.*nvidia-smi"),
        (_without_compiler, "needs NVRTC.*libnvrtc.*pip install"),
        (_with_an_old_cupy, "CuPy 14.1.1 is too old; upgrade it to 14.2"),
    ],
)
def test_what_is_missing_is_named_or_passed_over(emulated, monkeypatch, remove, message):
    monkeypatch.setattr(choose, "WORTH_A_GPU", 0)
    monkeypatch.setattr(choose, "_STAGED_NS", 0)
    remove(monkeypatch, emulated)
    for keywords in ({"device": "cuda"}, {"engine": "cuda"}):
        with pytest.raises(RuntimeError, match=message):
            gpumi.entropy([0, 1], **keywords)
    assert gpumi.entropy([0, 1], base=2, device="auto") == 1


def test_auto_takes_the_gpu_only_for_large_input(emulated, monkeypatch):
    monkeypatch.setattr(choose, "WORTH_A_GPU", 100)
    gpumi.entropy(np.arange(99) % 2, device="auto", n_jobs=1)
    gpumi.entropy(np.arange(100) % 2)
    assert not machine.launches
    gpumi.entropy(np.arange(100) % 2, device="auto", n_jobs=1)
    assert machine.launches


def pinned(cp, values):
    """As `cupyx.empty_pinned` makes them."""
    memory = np.frombuffer(cp.cuda.alloc_pinned_memory(values.nbytes), values.dtype, values.size)
    copy = memory.reshape(values.shape, order="F" if np.isfortran(values) else "C")
    copy[...] = values
    return copy


@pytest.mark.parametrize(
    ("job", "dtype", "is_pinned", "cores", "takes_gpu"),
    [
        (gpumi.score_features, "uint8", False, 16, False),
        (gpumi.score_features, "float32", False, 16, False),
        (gpumi.score_features, "uint8", True, 16, False),
        (gpumi.score_features, "float32", True, 16, True),
        (gpumi.score_features, "float16", False, 16, True),
        (gpumi.score_features, "uint8", False, 2, True),
        (gpumi.score_features, "float32", False, 8, True),
        (partial(gpumi.select_features, k=2), "uint8", False, 16, True),
        (partial(gpumi.top_pairs, k=1), "uint8", False, 64, True),
        (gpumi.mutual_info_matrix, "uint8", False, 64, True),
    ],
)
def test_auto_weighs_the_cores_against_the_bus(emulated, rng, monkeypatch, job, dtype, is_pinned, cores, takes_gpu):
    monkeypatch.setattr(choose, "WORTH_A_GPU", 0)
    X = rng.integers(0, 3, (64, 12)).astype(dtype)
    y = X if job is gpumi.mutual_info_matrix else np.arange(64) % 2
    job(pinned(emulated, X) if is_pinned else X, y, device="auto", n_jobs=cores)
    assert bool(machine.launches) == takes_gpu


def test_auto_takes_one_pass_over_dask_chunks_for_one_pass(emulated, rng, monkeypatch):
    monkeypatch.setattr(choose, "WORTH_A_GPU", 0)
    X = pytest.importorskip("dask.array").from_array(rng.integers(0, 3, (400, 4)), (100, 4))
    for cores in (16, 1):
        gpumi.mutual_info(X, np.arange(400) % 2, device="auto", n_jobs=cores)
        assert bool(machine.launches) == (cores == 1)


@pytest.mark.parametrize("order", "CF")
def test_pinned_data_is_not_staged(cp, mixed, order, monkeypatch):
    from gpumi._engines.cuda import transfer

    X, y, staged, fill = pinned(cp, np.asarray(mixed[0], order=order)), mixed[1], [], transfer._filled
    monkeypatch.setattr(transfer, "_filled", lambda to, source, n: staged.append(source.nbytes) or fill(to, source, n))
    check_scores(X, y, X, device="cuda")
    assert sum(staged) < 0.2 * X.nbytes  # the probe's rows
    check_scores(X[::2, ::2], y[::2], X[::2, ::2], device="cuda")
    assert sum(staged) >= X.nbytes / 4


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16"])
def test_packed_data_is_neither_widened_nor_gathered(emulated, rng, monkeypatch, dtype):
    from gpumi._engines.cuda import transfer

    X, y = rng.integers(0, 3, (600, 400)).astype(dtype), np.where(np.arange(600) % 9, np.arange(600) % 2, np.nan)
    in_place, fill = [], transfer._filled

    def note(buffer, source, threads):
        in_place.append(source.nbytes * np.may_share_memory(source, X))
        return fill(buffer, source, threads)

    monkeypatch.setattr(transfer, "_filled", note)
    check_scores(X, y, X, device="cuda")
    assert sum(in_place) == X.nbytes
    assert machine.uploaded_bytes < 1.4 * X.nbytes


def test_auto_on_a_small_input_waits_for_nothing():
    code = "import gpumi, sys; gpumi.entropy([0, 1], device='auto'); print(*sys.modules)"
    assert not {"cupy", "numba"} & set(run_python("-c", code).split())


@pytest.mark.parametrize(("engine", "device"), [("cuda", "cpu"), ("numba", "cuda"), ("numba", "cuda:1")])
def test_an_engine_on_the_wrong_device(engine, device):
    with pytest.raises(ValueError, match="cannot run on"):
        gpumi.entropy([0, 1], engine=engine, device=device)
