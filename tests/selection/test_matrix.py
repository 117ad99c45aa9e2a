"""mutual_info_matrix."""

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


def test_miller_and_madow_with_weights(rng):
    X = rng.integers(0, 4, (200, 5))
    keywords = {"correction": "miller_madow", "sample_weight": rng.random(200)}
    assert_allclose(gpumi.mutual_info_matrix(X, **keywords), by_column(X, X, **keywords), atol=1e-12)
