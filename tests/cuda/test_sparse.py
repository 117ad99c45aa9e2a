"""Sparse matrices on a GPU, against the CPU."""

import inspect
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gpumi
from gpumi._arrays import to_host
from tests.cuda.emulator import machine
from tests.cuda.emulator import sparse as stand_in
from tests.cuda.needs import need_cupy, need_gpu

N = 300


def on_gpu(matrix):
    if "cupyx.scipy.sparse" not in sys.modules:
        import cupyx.scipy.sparse  # noqa: F401
    return getattr(sys.modules["cupyx.scipy.sparse"], f"{matrix.format}_matrix")(matrix)


@pytest.fixture
def y(rng):
    return rng.integers(0, 4, N)


@pytest.fixture
def X(rng, y):
    """Counts, tf-idf values, labels, gaps and subnormals, from an empty column to one without zeros."""
    kinds = [
        rng.integers(1, 4, N) + (y == 1),
        rng.integers(1, 20, N) + 3 * y,
        rng.choice([-7e15, -2, 3], N),
        rng.random(N) + y / 4,
        np.where(rng.random(N) < 0.1 * y, np.nan, rng.normal(size=N)),
        rng.choice([np.nan, np.inf, 1, 2], N),
        rng.normal(size=N) * 1e-41,
    ]
    columns = [np.where(rng.random(N) < density, kind, 0) for kind in kinds for density in (0, 0.03, 0.6, 1)]
    return sparse.csr_array(np.column_stack(columns).astype(np.float32))


def check_scores(there, here, y, where=(), **keywords):
    got, want = gpumi.score_features(there, y, **dict(where), **keywords), gpumi.score_features(here, y, **keywords)
    assert_array_equal(got.levels, want.levels)
    assert_array_equal(got.kinds, want.kinds)
    assert_allclose(got.scores, want.scores, rtol=0, atol=1e-12)
    assert_allclose(got.p_values, want.p_values, rtol=1e-6)


KEYWORDS = {
    "plain": lambda rng: {},
    "bins": lambda rng: {"bins": 3, "discrete": [5]},
    "markers": lambda rng: {"missing_values": [2]},
    "categories": lambda rng: {"discrete": True},
    "importances": lambda rng: {"sample_weight": rng.random(N) ** 3 * (rng.random(N) < 0.9)},
    "repeats": lambda rng: {"frequency_weight": rng.integers(0, 4, N)},
    "covariate": lambda rng: {"given": rng.integers(0, 3, N), "missing": "drop"},
}


@pytest.mark.parametrize("name", KEYWORDS)
def test_scores_equal_the_cpus(cp, X, y, rng, name):
    check_scores(on_gpu(X), X, np.where(rng.random(N) < 0.05, np.nan, y), **KEYWORDS[name](rng))


def test_a_quantity_and_a_rare_class(cp, X, y, rng):
    for target in (y + rng.normal(size=N), np.arange(N) < 8):
        check_scores(on_gpu(X), X, target)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_many_classes_take_no_tables(cp, X, rng, monkeypatch, is_weighted):
    monkeypatch.setattr("gpumi._engines.cuda.entries._FEW_CELLS", -(10**9))
    check_scores(on_gpu(X), X, np.arange(N) % 60, sample_weight=rng.random(N) if is_weighted else None)


def test_measures_equal_the_cpus_and_stay_on_the_gpu(cp, X, y):
    edges = gpumi.bin_edges(X[:150], discrete=[1])
    for call in (
        lambda X: gpumi.mutual_info(X, y, correction="chance", normalize="joint", bins=edges),
        lambda X: gpumi.mutual_info(X, np.arange(N) % 97, correction="miller_madow", discrete=True, missing="drop"),
        lambda X: gpumi.entropy(X, bins=5),
        lambda X: gpumi.contingency(X, y).counts,
        lambda X: gpumi.discretize(X, bins=edges),
        lambda X: gpumi.information_content(X, bins=4),
        lambda X: gpumi.joint(X, discrete=True),
    ):
        got = call(on_gpu(X))
        assert isinstance(got, cp.ndarray)
        assert_allclose(got.get(), call(X), rtol=0, atol=1e-12)
    assert_array_equal(gpumi.bin_edges(on_gpu(X))[14], gpumi.bin_edges(X)[14])
    with pytest.raises(ValueError, match=r"column 1\d of . has missing"):
        gpumi.entropy(on_gpu(X[:, :20]), bins=2, missing="raise")


def test_selection_and_pairs_equal_the_cpus(cp, X, y):
    X = X[:, :16]
    for call in (gpumi.select_features, gpumi.top_pairs):
        assert_allclose(call(on_gpu(X), y, 3).scores, call(X, y, 3).scores, rtol=0, atol=1e-12)
    assert_allclose(gpumi.mutual_info_matrix(on_gpu(X), bins=4).get(), gpumi.mutual_info_matrix(X, bins=4), atol=1e-12)


@pytest.fixture
def untidy(rng):
    """The arrays of a compressed 30 x 30 matrix: out of order, with repeats that may cancel, and stored zeros."""
    return rng.integers(-1, 3, 600), rng.integers(0, 30, 600), np.arange(31) * 20


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_duplicates_add_up_and_the_input_is_left_alone(cp, untidy, form):
    here = (sparse.csc_array if form == "csc" else sparse.csr_array)((untidy[0] / 4, *untidy[1:]), shape=(30, 30))
    there = on_gpu(here.asformat(form))
    check_scores(there, here.toarray(), np.arange(30) % 3, discrete=True)
    assert_array_equal(there.data.get(), untidy[0] / 4)


@pytest.mark.parametrize("engine", ["cuda", "array_api"])
@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64])
def test_scipy_matrices_go_to_the_gpu(cp, untidy, dtype, engine):
    X = sparse.csr_array(((100 * untidy[0]).astype(dtype), *untidy[1:]), shape=(30, 30))
    check_scores(X, X.toarray(), np.arange(30) % 3, {"device": "cuda", "engine": engine}, discrete=True)


def test_no_entries_one_column_and_entries_out_of_bounds(cp, X, y):
    assert not gpumi.score_features(on_gpu(sparse.csr_array((N, 3))), y).scores.any()
    assert_allclose(gpumi.mutual_info(on_gpu(X[:, [2]]), y).get(), gpumi.mutual_info(X[:, [2]], y), atol=1e-12)
    there = on_gpu(X)
    there.indices[7] = X.shape[1]
    with pytest.raises(ValueError, match="outside its shape"):
        gpumi.score_features(there, y)


def test_the_cpu_takes_a_copy_where_it_must(cp, X, y):
    from gpumi.sklearn import mutual_info_classif

    check_scores(on_gpu(X), X, y, {"device": "cpu"})
    X = X[:, :8]
    streams = (gpumi.Accumulator(device="cuda").update(on_gpu(X), y), gpumi.Accumulator().update(X, y))
    assert_allclose(*(each.scores().scores for each in streams), rtol=0, atol=1e-12)
    assert_allclose(mutual_info_classif(on_gpu(X), y), mutual_info_classif(X, y), rtol=0, atol=1e-12)


@pytest.mark.parametrize("is_fraction", [False, True])
def test_no_entry_crosses_the_bus_and_memory_follows_the_entries(emulated, rng, monkeypatch, is_fraction):
    """Dense, this would take 6 MB."""
    X = sparse.random_array((5000, 300), density=0.02, format="csr", rng=rng, dtype=np.float32)
    X.data = X.data if is_fraction else np.ceil(3 * X.data)
    there, y, sizes, get = on_gpu(X), emulated.asarray(rng.integers(0, 2, 5000)), [], emulated.ndarray.get
    monkeypatch.setattr(emulated.ndarray, "get", lambda array, out=None: sizes.append(array.size) or get(array, out))
    machine.leave_free(150 * X.nnz)
    got = gpumi.score_features(there, y)
    assert sum(sizes) < X.shape[0] + 50 * X.shape[1] < X.nnz
    assert "count_entries<Float32>" in machine.launches
    assert_allclose(got.scores, gpumi.score_features(X, y.get()).scores, rtol=0, atol=1e-12)


def test_a_matrix_on_the_second_gpu(emulated, X, y):
    with emulated.cuda.Device(1):
        there = on_gpu(X)
    got = gpumi.mutual_info(there, y, bins=3)
    assert (got.device.id, machine.current) == (1, 0)
    assert_allclose(got.get(), gpumi.mutual_info(X, y, bins=3), rtol=0, atol=1e-12)


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", ["coo", "csr", "csc"], ids="gpu-{}".format)
def test_sparse_tensors(X, y, layout):
    torch = need_gpu("torch")
    X = X[:, :20]
    tensor = torch.asarray(X.toarray(), device="cuda").to_sparse(layout=getattr(torch, f"sparse_{layout}"))
    got = gpumi.mutual_info(tensor, y, bins=4)
    assert got.device == tensor.device
    assert_allclose(to_host(got), gpumi.mutual_info(X, y, bins=4), rtol=0, atol=1e-12)


def test_the_stand_in_offers_nothing_that_cupyx_lacks():
    need_cupy()
    import cupyx.scipy.sparse as real

    offered = {name for name, each in vars(stand_in).items() if getattr(each, "__module__", "") == stand_in.__name__}
    assert all(hasattr(real, name) for name in offered - {"_Matrix"})
    for ours in stand_in._Matrix.__subclasses__():
        theirs = getattr(real, ours.__name__)
        assert all(hasattr(theirs, member) for member in dir(ours) if not member.startswith("_")), ours
        source = "".join(inspect.getsource(each) for each in theirs.__mro__[:-1])
        assert all(f"self.{array} = " in source for array in ours._arrays), ours
