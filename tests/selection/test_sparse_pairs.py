"""Selection, the matrix and pairs give sparse input the results of its dense form."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import gpumi
from gpumi._selection.criteria import CRITERIA
from tests.selection.test_selection import planted

pytestmark = pytest.mark.parametrize("engine", ["array_api", "numba"])


@pytest.fixture
def table(rng):
    X, y = planted([2, 3, 5, 12, 40] * 8)
    X = X * (rng.random(X.shape) < np.where(y == 1, 0.5, 0.2)[:, None]) * 1.0
    X[:, :5] *= rng.normal(size=(len(y), 5))
    X[:20, 7], X[:, 8], X[:, 9] = np.nan, 0, X[:, 9] + 1
    return X, y


@pytest.mark.parametrize("method", CRITERIA)
def test_selection(table, engine, method):
    X, y = table
    weights = np.arange(len(y)) % 4 + 0.5 if method in ("cmim", "mrmr", "disr") else None
    want = gpumi.select_features(X, y, 6, method=method, sample_weight=weights)
    got = gpumi.select_features(sparse.csr_array(X), y, 6, method=method, sample_weight=weights, engine=engine)
    assert got.indices.tolist() == want.indices.tolist()
    assert_allclose(got.scores, want.scores, atol=1e-10)


@pytest.mark.parametrize("keywords", [{"missing": "drop", "keep": [7]}, {"given": np.arange(240) % 3}])
def test_selection_with_gaps_covariates_and_repeats(table, engine, keywords):
    (X, y), keywords = (
        table,
        keywords | {"frequency_weight": np.arange(240) % 4 // 2 + 1, "discrete": np.arange(40) >= 5},
    )
    want = gpumi.select_features(X, y, 5, **keywords)
    got = gpumi.select_features(sparse.csr_array(X), y, 5, engine=engine, **keywords)
    assert got.indices.tolist() == want.indices.tolist()
    assert_allclose([got.scores, got.p_values], [want.scores, want.p_values], atol=1e-9)


@pytest.mark.parametrize("keywords", [{"correction": "chance"}, {"correction": "miller_madow", "missing": "drop"}])
def test_matrix(table, engine, keywords):
    X, matrix = table[0], sparse.csc_array(table[0])
    want = gpumi.mutual_info_matrix(X, **keywords)
    assert_allclose(gpumi.mutual_info_matrix(matrix, engine=engine, **keywords), want, atol=1e-10)
    assert_allclose(gpumi.mutual_info_matrix(X[:, :1], matrix, engine=engine, **keywords), want[:1], atol=1e-10)
    assert_allclose(gpumi.mutual_info_matrix(matrix, X[:, :9], engine=engine, **keywords), want[:, :9], atol=1e-10)


def test_pairs(table, engine):
    X, y = table
    want, got = gpumi.top_pairs(X, y, 9), gpumi.top_pairs(sparse.coo_array(X), y, 9, engine=engine)
    assert got.names == want.names
    assert_allclose([got.scores, got.p_values], [want.scores, want.p_values], atol=1e-9)


@pytest.mark.parametrize("method", ["cmim", "mrmr"])
def test_selection_never_makes_the_matrix_dense(table, rng, engine, method):
    gpumi.select_features(sparse.csr_array(table[0]), table[1], 3, method=method, engine=engine)  # compile first
    X = sparse.random_array((40_000, 50_000), density=5e-5, format="csr", rng=rng)
    tracemalloc.start()
    picks = gpumi.select_features(X, np.arange(40_000) % 3, 3, method=method, engine=engine)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(set(picks.indices)) == 3
    assert peak < 40_000 * 50_000 / 16
