"""Covariates, groups and time give the same scores however the data is stored, ordered or counted."""

import functools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gpumi
from tests.api.test_three_tests import columns_of_every_kind
from tests.backends import open_backend

N_ROWS = 240

# What is held, and the kind of target.
CASES = {
    "a few strata": (["site"], "classes"),
    "a few strata, a quantity": (["site"], "quantity"),
    "thin strata, dropped gaps": (["family", "drop"], "two classes"),
    "continuous": (["continuous"], "two classes"),
    "mixed, a quantity, dropped gaps": (["mixed", "drop"], "quantity"),
    "mixed, importances": (["mixed", "weights"], "classes"),
    "groups": (["groups"], "two classes"),
    "groups, mixed, a quantity": (["groups", "mixed"], "quantity"),
    "time, strata, importances, dropped gaps": (["time", "site", "weights", "drop"], "classes"),
}
every_case = pytest.mark.parametrize("name", CASES)


@functools.cache
def case(name):
    """X, y and the keywords."""
    rng = np.random.default_rng(2)
    own, first, second, noise = rng.normal(size=(4, N_ROWS))
    site = rng.integers(0, 3, N_ROWS)
    cause = (own + first + site - 1) / 1.6
    options = {
        "site": {"given": site},
        "family": {"given": np.arange(N_ROWS) // 4 * 1.0},
        "continuous": {"given": np.c_[first, second]},
        "mixed": {"given": np.c_[first, site]},
        "groups": {"groups": rng.integers(0, 30, N_ROWS)},
        "time": {"time": np.arange(N_ROWS) // 2 + 0.5},
        "weights": {"sample_weight": rng.uniform(0.5, 2, N_ROWS)},
        "drop": {"missing": "drop"},
    }
    held, target = CASES[name]
    y = cause + 0.7 * noise
    y = {"quantity": y, "two classes": y > 0.3, "classes": np.searchsorted([-0.5, 0.8], y)}[target]
    return columns_of_every_kind(rng, cause), y, {key: value for each in held for key, value in options[each].items()}


@functools.cache
def expected(name):
    X, y, keywords = case(name)
    return gpumi.score_features(X, y, engine="array_api", **keywords)


def for_rows(keywords, convert):
    return {key: convert(value) if isinstance(value, np.ndarray) else value for key, value in keywords.items()}


def assert_same(got, want):
    assert (list(got.kinds), got.n_rows, got.target_kind) == (list(want.kinds), want.n_rows, want.target_kind)
    assert_array_equal(got.levels, want.levels)
    for field in ("scores", "mutual_info", "trend", "target_entropy"):
        assert_allclose(getattr(got, field), getattr(want, field), atol=1e-8, err_msg=field)
    assert_allclose(got.p_values, want.p_values, rtol=1e-5)


@every_case
def test_every_back_end(backend, name):
    X, y, keywords = case(name)
    got = backend(gpumi.score_features, X, y, **for_rows(keywords, backend.array))
    stored = pickle.dumps(got)
    assert not any(library in stored for library in (b"torch", b"cupy", b"emulator", b"array_api_strict"))
    assert_same(got, expected(name))
    assert_same(pickle.loads(stored), expected(name))


@pytest.mark.parametrize("engine", ["array_api", "numba"])
@every_case
def test_sparse_columns(name, engine):
    X, y, keywords = case(name)
    for form in (sparse.csr_array, sparse.csc_array):
        assert_same(gpumi.score_features(form(X), y, engine=engine, **keywords), expected(name))


@pytest.mark.slow
@every_case
def test_sparse_columns_on_the_emulated_gpu(name):
    X, y, keywords = case(name)
    with open_backend("cuda-emulated"):
        assert_same(gpumi.score_features(sparse.csc_array(X), y, device="cuda", **keywords), expected(name))


@every_case
def test_dask_arrays(name):
    dask = pytest.importorskip("dask")
    da = pytest.importorskip("dask.array")
    X, y, keywords = case(name)
    with dask.config.set(scheduler="synchronous"):
        got = gpumi.score_features(da.from_array(X, (150, 9)), da.from_array(y, 100), engine="array_api", **keywords)
    assert_same(got, expected(name))


@every_case
def test_the_order_of_the_rows_means_nothing(rng, name):
    X, y, keywords = case(name)
    order = rng.permutation(N_ROWS)
    got = gpumi.score_features(X[order], y[order], **for_rows(keywords, lambda each: each[order]))
    assert_same(got, expected(name))


@every_case
def test_counted_rows_equal_repeated_rows(rng, name):
    X, y, keywords = case(name)
    keywords = {key: value for key, value in keywords.items() if key != "sample_weight"}
    counts = rng.integers(0, 4, N_ROWS)
    repeated = functools.partial(np.repeat, repeats=counts, axis=0)
    want = gpumi.score_features(repeated(X), repeated(y), **for_rows(keywords, repeated))
    assert_same(gpumi.score_features(X, y, frequency_weight=counts, **keywords), want)


@every_case
def test_a_column_scores_the_same_alone(name):
    X, y, keywords = case(name)
    want = expected(name)
    for place in (1, 6, 9, 12):
        alone = gpumi.score_features(X[:, place], y, **keywords)
        assert_allclose([alone.scores[0], alone.p_values[0]], [want.scores[place], want.p_values[place]], rtol=1e-6)


@pytest.mark.slow
@pytest.mark.long
def test_jax():
    """It compiles every operation for every shape, so it gets a few columns of one case that takes every step."""
    X, y, keywords = case("groups, mixed, a quantity")
    with open_backend("jax") as jax:
        got = jax(gpumi.score_features, X[:, :4], y, **for_rows(keywords, jax.array))
    assert_same(got, gpumi.score_features(X[:, :4], y, **keywords))
