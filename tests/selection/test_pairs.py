"""mutual_info_matrix and top_pairs."""

import itertools
import signal
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpumi
from gpumi._statistics.null import Null
from gpumi._statistics.tabulated import level_mean_table
from tests import reference
from tests.selection.test_selection import MIXED, planted


def by_column(X, Y, **keywords):
    return np.column_stack([gpumi.mutual_info(X, column, **keywords) for column in Y.T])


def test_matrix(any_backend):
    X = MIXED[0][:, 1:3]
    want = [[reference.mutual_info(a, b) for b in X.T] for a in X.T]
    any_backend.check(any_backend(gpumi.mutual_info_matrix, X), want)


@pytest.mark.parametrize(
    "keywords",
    [
        {"base": 2},
        {"normalize": "x"},
        {"correction": "miller_madow", "normalize": "joint"},
        {"correction": "chance", "normalize": "arithmetic"},
        {"missing": "drop", "correction": "chance"},
        {"missing": "drop", "correction": "miller_madow", "normalize": "y"},
        {"sample_weight": np.arange(240) % 3},
    ],
    ids=lambda keywords: "-".join(keywords),
)
def test_matrix_takes_the_keywords_of_mutual_info(backend, rng, keywords):
    X = MIXED[0][:, [9, 0, 5, 1, 2]].astype(float)
    X[rng.random(240) < 0.2, 1:3] = np.nan
    want = by_column(X, X, **keywords)
    backend.check(backend(gpumi.mutual_info_matrix, X, **keywords), want, 1e-9)
    backend.check(backend(gpumi.mutual_info_matrix, X[:, :2], X, **keywords), want[:2], 1e-9)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("levels", [[2], [3], [4, 5], [17], [2, 9, 30]], ids=str)
def test_matrix_over_several_strips(backend, order, levels):
    X = np.asarray(planted(levels * (70 // len(levels)), n=150)[0], np.uint8, order)
    backend.check(backend(gpumi.mutual_info_matrix, X), by_column(X, X))


def test_matrix_over_several_tiles_into_a_memory_map(rng, tmp_path):
    X = rng.integers(0, rng.choice([2, 3, 3, 3], 700), (600, 700))
    out = np.lib.format.open_memmap(tmp_path / "matrix.npy", "w+", np.float64, (700, 700))
    assert gpumi.mutual_info_matrix(X, out=out, correction="chance", engine="numba", n_jobs=3) is out
    assert_allclose(out, out.T, rtol=0, atol=1e-12)
    assert_allclose(out[:, ::41], by_column(X, X[:, ::41], correction="chance"), rtol=0, atol=1e-9)


def test_matrix_refuses_what_would_mislead_or_not_fit(rng):
    with pytest.raises(ValueError, match="column 1 of X holds whole numbers"):
        gpumi.mutual_info_matrix(np.column_stack([np.arange(99) % 2, np.arange(99)]))
    with pytest.raises(MemoryError, match="top_pairs"):
        gpumi.mutual_info_matrix(np.zeros((2, 3_000_000), np.int8))
    X = rng.random((3, 3))
    for out in (np.empty((3, 2)), np.empty((3, 3), int), X):
        with pytest.raises(ValueError, match="out must"):
            gpumi.mutual_info_matrix(X, out=out)


def test_interpolated_null_equals_the_exact_one():
    null, sizes = Null(np.array([30_000, 19_000, 990, 10])), np.arange(0, 50_001, 37)
    assert_allclose(level_mean_table(null)[sizes], null.level_means(sizes), rtol=0, atol=1e-8)


def slow_synergies(X, y):
    shared = reference.corrected_mutual_info
    alone = reference.per_column(shared, X, y)
    pairs = itertools.combinations(range(X.shape[1]), 2)
    return {(i, j): shared(reference.labels(X[:, i], X[:, j]), y) - alone[i] - alone[j] for i, j in pairs}


@pytest.mark.parametrize("k", [7, 45])
def test_pairs_are_ranked_by_synergy(backend, rng, k):
    X, y = MIXED[0], rng.permutation(MIXED[1])
    want = slow_synergies(X, y)
    got = backend(gpumi.top_pairs, X, y, k, discrete=True)
    assert list(map(tuple, got.indices)) == sorted(want, key=want.get, reverse=True)[:k]
    assert_allclose(got.scores, sorted(want.values(), reverse=True)[:k], atol=1e-9)


def test_a_pair_among_many_tiles_and_ties(rng):
    X = rng.normal(size=(1500, 600))
    X[:, 590] = X[:, 17]
    y = (X[:, 17] > 0) ^ (X[:, 412] > 0) ^ (rng.random(1500) < 0.2)
    got = gpumi.top_pairs(X, y, 3, n_jobs=3)
    assert got.names[:2] == [("x17", "x412"), ("x412", "x590")]
    assert (got.p_values < 0.05).tolist() == [True, True, False]


def mixed_noise(rng, n):
    return rng.integers(0, rng.choice([2, 3, 6, 20, 60, 400], 150), (n, 150))


def test_many_levelled_noise_does_not_crowd_out_a_weak_pair(rng):
    X = mixed_noise(rng, 4000)
    X[:, [3, 99]] = rng.integers(0, 2, (4000, 2))
    y = X[:, 3] ^ X[:, 99] ^ (rng.random(4000) < 0.43)
    got = gpumi.top_pairs(X, y, 3, discrete=True)
    assert got.indices[0].tolist() == [3, 99]
    assert got.scores[0] < got.scores[1]
    assert (got.p_values < 0.05).tolist() == [True, False, False]


@pytest.mark.parametrize("share", [0.5, 0.03])
def test_the_best_of_many_noise_pairs_is_no_hit(rng, share):
    smallest = []
    for _ in range(8):
        X, y = mixed_noise(rng, 500), rng.random(500) < share
        X[:, 0] = y ^ (rng.random(500) < 0.2)  # a main effect is no interaction
        smallest.append(gpumi.top_pairs(X, y, 5, discrete=True).p_values.min())
    assert np.sum(np.array(smallest) < 0.05) <= 1


def test_k_must_be_a_number_of_pairs():
    with pytest.raises(ValueError, match="from 1 to 45"):
        gpumi.top_pairs(*MIXED, 46)
    with pytest.raises(ValueError, match="two columns"):
        gpumi.top_pairs(MIXED[1], MIXED[1], 1)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_stops_a_search_that_would_take_hours():
    code = "import gpumi, signal, numpy as np; signal.signal(signal.SIGINT, signal.default_int_handler); "
    code += "X = np.random.default_rng(0).integers(0, 2, (64, 2_000_000), 'u1'); "
    code += "gpumi.top_pairs(X, X[:, 0], 1, n_jobs=2, progress=True)"
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.PIPE, text=True) as search:
        try:
            assert any(line.startswith("pairs") for line in search.stderr)
            search.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in search.communicate(timeout=60)[1]
        finally:
            search.kill()
