import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gpumi
from gpumi._inputs import sparse as sparse_inputs
from gpumi._inputs.read import read_features

N = 400


@pytest.fixture(params=["array_api", "numba"])
def engine(request):
    return request.param


@pytest.fixture
def y(rng):
    return rng.integers(0, 5, N)


@pytest.fixture
def X(rng, y):
    """Each kind of value at each density, from an empty column to one without zeros."""
    kinds = [
        np.ones(N),
        rng.integers(1, 4, N) + (y == 1),
        rng.choice([-7e15, -2, 3, 1e9], N),
        rng.integers(1, 20, N) + 3 * y,
        (rng.integers(0, 2, N) + 2 * y) * 7 % 13 + 1,
        rng.choice([0.25, 0.5, -0.75], N),
        rng.random(N) + y / 4,
        rng.normal(size=N),
        np.where(rng.random(N) < 0.5, 0.5, rng.normal(size=N).round(1)),
        rng.choice([np.nan, 1, 2], N),
        np.where(rng.random(N) < 0.1 * y, np.nan, rng.normal(size=N)),
        rng.choice([np.inf, -np.inf, 0.5, 1.5], N),
        np.full(N, np.nan),
    ]
    densities = [0, 0.004, 0.03, 0.2, 0.6, 0.97, 1]
    return np.column_stack([np.where(rng.random(N) < density, kind, 0) for kind in kinds for density in densities])


def weights(rng):
    return rng.random(N) ** 3 * (rng.random(N) < 0.9)


def check(function, X, *arguments, engine, **keywords):
    got = function(sparse.csr_array(X), *arguments, engine=engine, **keywords)
    assert_allclose(got, function(X, *arguments, **keywords), rtol=0, atol=1e-12)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("keywords", [{}, {"bins": 3}, {"bins": 40}, {"discrete": True}, {"discrete": False}])
def test_scores_equal_the_dense_ones(X, y, rng, engine, keywords, is_weighted):
    y = np.where(rng.random(N) < 0.05, np.nan, y)
    keywords = {**keywords, "sample_weight": weights(rng) if is_weighted else None}
    got = gpumi.score_features(sparse.csr_array(X), y, engine=engine, **keywords)
    want = gpumi.score_features(X, y, **keywords)
    assert_array_equal(got.levels, want.levels)
    assert_array_equal(got.kinds, want.kinds)
    assert_allclose(got.scores, want.scores, rtol=0, atol=1e-12)
    assert_allclose(got.p_values, want.p_values, rtol=1e-6)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("missing", ["category", "drop"])
@pytest.mark.parametrize("correction", [None, "chance", "miller_madow"])
def test_measures_equal_the_dense_ones(X, y, rng, engine, correction, missing, is_weighted):
    keywords = {"engine": engine, "missing": missing, "sample_weight": weights(rng) if is_weighted else None}
    check(gpumi.mutual_info, X, y, correction=correction, normalize="joint", **keywords)
    check(gpumi.mutual_info, X, y, correction=correction, given=rng.integers(0, 2, N), **keywords)
    check(gpumi.mutual_info, X, np.arange(N) % 97, correction=correction, discrete=True, **keywords)
    check(gpumi.entropy, X, bins=5, **keywords)
    check(gpumi.conditional_entropy, X, y, bins=5, **keywords)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("bins", ["auto", 2, 7, 50])
def test_edges_equal_the_dense_ones(X, rng, engine, bins, is_weighted):
    keywords = {"bins": bins, "discrete": [8, 18, 67], "sample_weight": weights(rng) if is_weighted else None}
    got, want = gpumi.bin_edges(sparse.csc_array(X), engine=engine, **keywords), gpumi.bin_edges(X, **keywords)
    for column in range(X.shape[1]):
        assert_array_equal(got[column], want[column], f"column {column}")
    assert {at: list(each) for at, each in got.categories.items()} == {
        at: list(each) for at, each in want.categories.items()
    }


def test_edges_from_other_rows(X, y, engine):
    edges = gpumi.bin_edges(X[:150], discrete=[8, 18])
    check(gpumi.mutual_info, X, y, bins=edges, engine=engine)
    check(gpumi.discretize, X, bins=edges, engine="array_api")


@pytest.mark.parametrize("missing", ["category", "drop"])
def test_tables_equal_the_dense_ones(X, y, engine, missing):
    got = gpumi.contingency(sparse.csr_array(X), y, engine=engine, missing=missing)
    want = gpumi.contingency(X, y, missing=missing)
    assert_array_equal(got.counts, want.counts)
    for ours, theirs in zip(got.x_levels, want.x_levels, strict=True):
        assert_array_equal(ours, theirs)


def test_results_for_each_row_equal_the_dense_ones(X):
    check(gpumi.information_content, X, bins=4, engine="auto")
    check(gpumi.discretize, X, engine="auto")


@pytest.mark.parametrize("columns", [slice(1, None, 7), slice(2, 40, 7), slice(14, 21), slice(0, 8, 7), slice(None)])
@pytest.mark.parametrize("discrete", [True, False])
def test_joint_equals_the_dense_one(X, engine, columns, discrete):
    check(gpumi.joint, X[:, columns], discrete=discrete, bins=7, engine=engine)


@pytest.mark.slow
def test_steps_of_few_entries_change_nothing(X, engine, monkeypatch):
    monkeypatch.setattr("gpumi._engines.entries._GROUP_ELEMENTS", 2000)
    check(gpumi.joint, X, discrete=True, engine=engine)
    check(gpumi.mutual_info_matrix, X, discrete=True, missing="drop", engine=engine)


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "bsr"])
@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64, np.float32, np.longdouble])
def test_storage_changes_nothing(rng, form, dtype):
    X, y = (rng.integers(0, 4, (60, 9)) * (rng.random((60, 9)) < 0.3)).astype(dtype), rng.integers(0, 3, 60)
    got = gpumi.score_features(sparse.csr_matrix(X).asformat(form), y)
    assert_allclose(got.scores, gpumi.score_features(X, y).scores, atol=1e-12)


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_array])
def test_duplicates_add_up_and_the_input_is_left_alone(rng, engine, form):
    parts = rng.integers(-1, 2, 900).astype(float), rng.integers(0, 30, 900), np.arange(31) * 30
    for each in parts:
        each.flags.writeable = False
    X, y = form(parts, shape=(30, 30)), np.arange(30) % 3
    assert_allclose(gpumi.mutual_info(X, y, engine=engine), gpumi.mutual_info(X.toarray(), y), atol=1e-12)
    assert X.nnz == 900


@pytest.mark.parametrize("shape", [(300, 2), (50, 1024), (7, 70_001)])
def test_threads_transpose_as_scipy_does(rng, shape):
    from gpumi._engines.numba.engine import NumbaEngine
    from gpumi._engines.numba.entries import NumbaSparseEngine

    X = sparse.random_array(shape, density=0.1, format="csr", rng=rng)
    got, want = NumbaSparseEngine(NumbaEngine(3)).by_columns(X), X.tocsc()
    for part in ("indptr", "indices", "data"):
        assert_array_equal(getattr(got, part), getattr(want, part))


def test_cost_follows_the_entries(rng, engine):
    """Dense, these would be 10^10 cells; padded to the widest column or to the classes, over 10^8."""
    n = 100_000
    rows, columns = np.r_[np.arange(n), rng.integers(0, n, n)], np.r_[np.zeros(n, int), 1 + np.arange(n)]
    X, y = sparse.csr_array((np.r_[np.arange(n) % 20_000, np.ones(n)], (rows, columns))), np.arange(n) % 1000
    keywords = {"discrete": True, "discrete_y": True, "engine": engine}
    gpumi.score_features(X[:, :50], y, **keywords)  # the compiler's memory is not the job's
    tracemalloc.start()
    scores = gpumi.score_features(X, y, **keywords)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert scores.mutual_info[0] == pytest.approx(np.log(1000))
    assert peak < 100e6


def test_guesses_are_refused_as_for_dense_columns(rng):
    X = sparse.csr_array(np.column_stack([np.arange(N) % 2, rng.permutation(N), rng.random(N)]))
    with pytest.raises(ValueError, match=r"column 2 of x would be cut"):
        gpumi.entropy(X)
    with pytest.raises(ValueError, match=r"column 1 of x holds whole numbers"):
        gpumi.mutual_info(X, np.arange(N) % 3)


def test_bad_input():
    X = sparse.csr_array([[0, np.nan], [1, 0]])
    for function in (gpumi.entropy, gpumi.joint):
        with pytest.raises(ValueError, match=r"column 1 of . has missing"):
            function(X, missing="raise")
    with pytest.raises(ValueError, match="outside its shape"):
        gpumi.entropy(sparse.csr_array(([1], [9], [0, 1, 1]), shape=(2, 2)))
    with pytest.raises(MemoryError, match="dense result"):
        gpumi.discretize(sparse.csr_array((10**6, 10**8)))


def test_a_sparse_target_and_an_empty_matrix(engine):
    assert gpumi.mutual_info([0, 0, 1, 1], sparse.csr_array([[0], [0], [3], [3]]), base=2) == pytest.approx(1)
    assert_array_equal(gpumi.score_features(sparse.csr_array((4, 3)), [0, 0, 1, 1], engine=engine).scores, 0)


def test_sparse_tensors(rng):
    torch = pytest.importorskip("torch")
    X, y = rng.integers(0, 2, (40, 5)), rng.integers(0, 2, 40)
    got = gpumi.mutual_info(torch.asarray(X).to_sparse(), y)
    assert isinstance(got, torch.Tensor)
    assert_allclose(got, gpumi.mutual_info(X, y), atol=1e-12)


def test_sparse_columns_of_a_dataframe_stay_sparse(rng):
    frame = pd.DataFrame({"size": rng.random(N), "word": rng.choice(list("abcdefgh"), N), "y": rng.integers(0, 2, N)})
    thin, full = (pd.get_dummies(frame, sparse=each) for each in (True, False))
    assert any(isinstance(block, sparse_inputs.SparseBlock) for block in read_features(thin, "X").blocks)
    for target in ("y", "word_c"):
        assert_allclose(gpumi.mutual_info(thin, target), gpumi.mutual_info(full, target), atol=1e-12)
