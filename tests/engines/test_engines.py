"""Storage, shape, threads and chunking change nothing, on any engine."""

import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpumi
from gpumi._arrays import to_host
from gpumi._engines.array_api import Engine
from gpumi._engines.numba import sorting
from tests import reference
from tests.reference import per_column

LAYOUTS = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "strided": lambda X: X.repeat(2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1].copy()[::-1],
}


@pytest.mark.parametrize("dtype", ["i1", "u2", "i8", "f2", "f4", "f8"])
def test_storage_changes_nothing(backend, rng, dtype):
    X, y = rng.integers(0, 100, (400, 37)) % rng.integers(1, 100, 37), rng.integers(0, 5, 400)
    if dtype == "f2" and backend.array(y).__class__.__module__.startswith("array_api_strict"):
        pytest.skip("the standard has no float16")
    categories, binned = per_column(reference.mutual_info, X, y), gpumi.mutual_info(X, y, discrete=False)
    for layout in LAYOUTS.values():
        stored = layout(X.astype(dtype))
        backend.check(backend(gpumi.mutual_info, stored, y), categories)
        backend.check(backend(gpumi.mutual_info, stored, y, discrete=False), binned)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("rows", "columns", "levels", "classes"),
    [
        (1, 1, 1, 1),
        (3, 70, 2, 3),
        (9000, 3, 3, 2),
        (9000, 2, 20, 3),
        (700, 33, 32, 10),
        (900, 64, 70, 2),
        (900, 40, 256, 3),
        (900, 45, 4, 300),
    ],
)
def test_shapes(backend, rng, order, rows, columns, levels, classes):
    X = np.asarray(rng.integers(0, levels, (rows, columns), dtype=np.uint8), order=order)
    y = rng.integers(0, classes, rows)
    got = backend(gpumi.mutual_info, X, y, discrete=True, discrete_y=True)
    backend.check(got, per_column(reference.mutual_info, X, y))


@pytest.mark.parametrize("dtype", ["i1", "i8", "u8"])
def test_integers_at_the_ends_of_their_type(backend, rng, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    X = np.array([[low, high, low], [low + 1, high - 1, high]], dtype)[rng.integers(0, 2, 60)]
    y = rng.integers(0, 3, 60)
    want = per_column(reference.mutual_info, X, y)
    backend.check(backend(gpumi.mutual_info, X, y), want)
    backend.check(backend(gpumi.mutual_info, X, y, discrete=False), want)


def test_subnormals_and_infinities_are_values(backend, rng):
    if backend.flushes_subnormals:
        pytest.skip("this library takes float32 subnormals for zeros")
    tiny = np.finfo(np.float32).smallest_subnormal
    x = np.array([-np.inf, -tiny, 0, -0.0, tiny, 1.5, np.inf, np.nan], np.float32)[rng.integers(0, 8, 400)]
    y = reference.labels(x + 0)
    backend.check(backend(gpumi.mutual_info, np.tile(x[:, None], 32), y, bins=8), np.full(32, reference.entropy(y)))


@pytest.mark.parametrize("surprise", [7, -1, 10**9, 0.5, np.nan])
def test_a_value_that_the_probe_missed(backend, rng, surprise):
    X, y = rng.integers(0, 3, (2000, 160)).astype(float), rng.integers(0, 2, 2000)
    X[1000, [5, 150]] = surprise
    backend.check(backend(gpumi.mutual_info, X, y, bins=8), per_column(reference.mutual_info, X, y))


def test_few_values_far_apart(backend, rng):
    X, y = rng.choice([-999, 0, 1, 10**12], (20_000, 3)), rng.integers(0, 2, 20_000)
    X[:, 1] += rng.integers(0, 60, 20_000)
    X[[77, 78], 2] = 5, 6
    backend.check(backend(gpumi.mutual_info, X, y), per_column(reference.mutual_info, X, y))


@pytest.fixture
def mixed(rng):
    n = 3000
    y = rng.integers(0, 5, n).astype(float)
    ids = np.where(rng.random(n) < 0.1, np.nan, rng.integers(0, 2000, n) * 1000)
    X = np.column_stack([rng.integers(0, 4, (n, 50)), rng.normal(size=(n, 50)), rng.integers(0, 90, (n, 9)), ids])
    y[:30] = np.nan
    return X[:, rng.permutation(X.shape[1])], y


@pytest.mark.parametrize("engine", ["array_api", "numba"])
def test_chunks_and_threads_change_nothing(mixed, monkeypatch, engine):
    want = gpumi.score_features(*mixed, engine="array_api")
    plain = Engine.__init__

    def cramped(self, *arguments, **keywords):
        plain(self, *arguments, **keywords)
        self.chunk_size, self.table_cells, self.block_columns = 4000, 2000, 45

    monkeypatch.setattr(Engine, "__init__", cramped)
    for n_jobs in (1, 5):
        got = gpumi.score_features(*mixed, engine=engine, n_jobs=n_jobs)
        assert_allclose(got.scores, want.scores, rtol=0, atol=1e-12)
        assert_allclose(got.p_values, want.p_values, rtol=1e-6)
        assert_array_equal(got.levels, want.levels)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(70_000, 40), (300, 9000)])
def test_large_input_on_many_threads(rng, order, shape):
    X, y = np.asarray(rng.integers(0, 3, shape, dtype=np.uint8), order=order), rng.random(shape[0]) < 0.01
    want = gpumi.mutual_info(X, y, engine="array_api")
    for n_jobs in (1, 7):
        assert_allclose(gpumi.mutual_info(X, y, engine="numba", n_jobs=n_jobs), want, rtol=0, atol=1e-12)


@pytest.mark.parametrize("engine", ["array_api", "numba"])
def test_counts_are_exact_past_float32(engine):
    x = np.zeros(2**24 + 3, np.uint8)
    x[-2:] = 1
    assert to_host(gpumi.contingency(x, x, engine=engine).counts).tolist() == [[2**24 + 1, 0], [0, 2]]


def _scores(X, y):
    return gpumi.score_features(X, y, engine="numba", n_jobs=2).scores


def test_calls_from_threads(mixed):
    with ThreadPoolExecutor(4) as pool:
        for scores in pool.map(lambda _: _scores(*mixed), range(8)):
            assert_array_equal(scores, _scores(*mixed))


@pytest.mark.skipif(sys.platform != "linux", reason="fork is unsafe or absent here")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_calls_after_a_fork(mixed):
    want = _scores(*mixed)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(_scores, mixed).get(timeout=120), want)


@pytest.mark.parametrize("device", ["no_float64", "no_x64"])
def test_a_device_without_float64_gets_its_widest_float(rng, device):
    xp = pytest.importorskip("array_api_strict")
    X, y = rng.normal(size=(200, 3)).astype("f4"), rng.integers(0, 3, 200, dtype="i4")
    got = gpumi.mutual_info(xp.asarray(X, device=xp.Device(device)), y, engine="array_api")
    assert (got.dtype, got.device) == (xp.float32, xp.Device(device))
    assert_allclose(to_host(got), gpumi.mutual_info(X, y), rtol=1e-6)


@pytest.mark.parametrize("engine", ["auto", "array_api", "numba"])
def test_training_tensors(rng, engine):
    torch = pytest.importorskip("torch")
    X, y = torch.asarray(rng.normal(size=(200, 40))).bfloat16().requires_grad_(), rng.integers(0, 3, 200)
    want = gpumi.mutual_info(X.detach().float().numpy(), y)
    assert_allclose(gpumi.mutual_info(X, torch.asarray(y), engine=engine), want, rtol=0, atol=1e-12)


def test_columns_sorted_side_by_side_equal_numpys(rng):
    for n_rows in [*range(1, 70), 255, 256, 257, 5000, sorting.MOST_ROWS]:
        X = rng.normal(size=(n_rows, rng.integers(8, 30))).astype(np.float32)
        for special in (np.nan, -np.nan, np.inf, -np.inf, 0, -0.0, 1e-45):
            X[rng.random(X.shape) < rng.random(X.shape[1]) / 4] = special
        X[:, 3] = np.nan
        X.flags.writeable = False
        assert_array_equal(sorting.sorted_columns(X), np.sort(X, axis=0).T)
