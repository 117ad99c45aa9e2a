"""score_features against its slow twin in tests/reference.py."""

import functools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import gpumi
from gpumi._arrays import slices
from gpumi._statistics.curves import ordered_tests
from tests import reference

TARGETS = {
    "two classes": lambda rng, cause: cause + rng.normal(size=len(cause)) > 0.5,
    "a rare class": lambda rng, cause: np.searchsorted([-2.4, 0], cause + 0.3 * rng.normal(size=len(cause))),
    "a quantity": lambda rng, cause: cause + rng.normal(size=len(cause)),
    "an age": lambda rng, cause: np.round(50 + 8 * (cause + rng.normal(size=len(cause)))),
    "class numbers": lambda rng, cause: rng.permutation(40)[np.argsort(np.argsort(cause)) * 40 // len(cause)],
}


def columns_of_every_kind(rng, cause):
    n = len(cause)
    noise = rng.normal(size=(12, n))
    ranks = np.argsort(np.argsort(cause))
    return np.column_stack(
        [
            noise[0],
            noise[1] + 0.3 * cause,  # a trend
            noise[2] - np.abs(cause),  # a curve
            noise[3] * np.exp(cause / 2),  # a spread
            np.sin(6 * cause) + 0.3 * noise[4],  # a pattern that only the table sees
            np.maximum(noise[5] + cause - 1, 0),  # a heavy value
            np.where(noise[6] + cause > 1, np.nan, noise[7] + cause),  # gaps that follow the target
            np.where(np.arange(n) % 30, noise[8], np.nan),
            noise[9] + cause > 2,
            np.where(np.arange(n) % 9, np.clip(np.round(noise[10] + cause / 2), -1, 1), np.nan),
            np.where(np.arange(n) < 3, 5 + np.arange(n), rng.poisson(0.05, n)),  # levels of one row
            np.round(10 * (noise[11] + cause)),  # a quantity in whole numbers
            rng.permutation(40)[ranks * 40 // n],  # postcodes
            np.zeros(n),
        ]
    )


@functools.cache
def case(target, n_rows, missing):
    rng = np.random.default_rng(n_rows)
    cause = rng.normal(size=n_rows)
    X = columns_of_every_kind(rng, cause)
    y = TARGETS[target](rng, cause)
    return X, y, reference.score_features(X.T, y, missing=missing)


def assert_equals_reference(got, want, tolerance=1e-9):
    scores, target_kind = want
    excess, mutual_info, p_values, trend, levels, kinds = zip(*scores, strict=True)
    assert (got.target_kind, got.kinds.tolist(), got.levels.tolist()) == (target_kind, list(kinds), list(levels))
    assert_allclose(got.mutual_info, mutual_info, atol=tolerance)
    assert_allclose(got.scores, np.maximum(excess, 0), atol=tolerance)
    assert_allclose(got.trend, trend, atol=tolerance)
    assert_allclose(got.p_values, p_values, rtol=1e-5, atol=1e-290)
    assert (np.diff(np.array(excess)[got.order]) < tolerance).all()


@pytest.mark.parametrize("missing", ["category", "drop"])
@pytest.mark.parametrize("target", TARGETS)
def test_every_back_end(backend, target, missing):
    X, y, want = case(target, 300, missing)
    assert_equals_reference(backend(gpumi.score_features, X, y, missing=missing), want)


@pytest.mark.parametrize("n_rows", [13, 60, 1100])
@pytest.mark.parametrize("target", TARGETS)
def test_few_rows_and_many(target, n_rows):
    X, y, want = case(target, n_rows, "category")
    assert_equals_reference(gpumi.score_features(X, y, engine="array_api"), want)


@pytest.mark.parametrize("engine", ["array_api", "numba"])
@pytest.mark.parametrize("missing", ["category", "drop"])
@pytest.mark.parametrize("target", TARGETS)
def test_sparse_columns(engine, target, missing):
    X, y, want = case(target, 300, missing)
    for form in (sparse.csr_array, sparse.csc_array):
        assert_equals_reference(gpumi.score_features(form(X), y, missing=missing, engine=engine), want)


@pytest.mark.parametrize("target", TARGETS)
def test_labels(rng, target):
    cause = rng.normal(size=300)
    noisy = cause + rng.normal(size=(3, 300))
    columns = [np.round(noisy[0]), np.round(4 * noisy[1]), np.abs(noisy[2]) > 1, rng.integers(0, 200, 300)]
    columns = [np.char.add("is ", each.astype(str)) for each in columns]
    y = TARGETS[target](rng, cause)
    got = gpumi.score_features(pd.DataFrame(dict(zip("abcd", columns, strict=True))), y, engine="array_api")
    assert_equals_reference(got, reference.score_features(columns, y))


@pytest.mark.parametrize("target", TARGETS)
def test_counted_rows(backend, target):
    X, y, want = counted_case(target)
    assert_equals_reference(backend(gpumi.score_features, X, y, frequency_weight=backend.array(COUNTS)), want)


COUNTS = np.arange(150) % 4


@functools.cache
def counted_case(target):
    X, y, _ = case(target, len(COUNTS), "category")
    return X, y, reference.score_features(X.repeat(COUNTS, axis=0).T, y.repeat(COUNTS))


@pytest.mark.parametrize("is_binned", [False, True])
@pytest.mark.parametrize(("n_levels", "n_classes"), [(1, 2), (2, 2), (3, 1), (9, 2), (12, 7)])
def test_the_compiled_twin_of_the_ordered_tests(rng, monkeypatch, n_levels, n_classes, is_binned):
    finisher = pytest.importorskip("gpumi._engines.numba.finisher")
    monkeypatch.setattr(finisher, "_FEW_CELLS", 0)
    means = rng.choice([0, 0.05, 1, 30, 10**6], (333, 1, 1)) * rng.random((333, n_levels, 1)) ** 4
    tables = rng.poisson(means * rng.random((333, 1, n_classes)) ** 4).astype(np.int32)
    got = finisher.NumbaFinisher().ordered_tests(tables, is_binned=is_binned)
    want = ordered_tests(tables, is_binned=is_binned)
    assert_allclose([*got.trend, *got.curve], [*want.trend, *want.curve], rtol=1e-6, atol=1e-8)
    assert_allclose(got.correlation, want.correlation, atol=1e-9)


@pytest.mark.parametrize("stored_as", [np.asarray, sparse.csr_array])
def test_a_wide_call_takes_the_compiled_tests_however_small_its_batches(rng, monkeypatch, stored_as):
    X = stored_as(rng.integers(1, 4, (60, 20_000)) * (rng.random((60, 20_000)) < 0.6))
    y = np.arange(60) % 3
    plain = gpumi.score_features(X, y, engine="array_api")
    monkeypatch.delattr("gpumi._engines.finisher.ordered_tests")
    monkeypatch.setattr("gpumi._engines.array_api.Engine.batches", lambda _, length, each: slices(length, 5000))
    compiled = gpumi.score_features(X, y, engine="numba")
    assert_allclose(compiled.scores, plain.scores, atol=1e-12)
    assert_allclose(compiled.p_values, plain.p_values, rtol=1e-8)
