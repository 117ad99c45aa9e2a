"""`missing_values` gives the result of the same data with NaN or None there."""

import datetime
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from gpumi import score_features, select_features
from gpumi._inputs import block

N = 600


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def y(rng):
    return rng.integers(0, 2, N)


@pytest.fixture
def calls(rng, y):
    """Genotypes that fail more often in one class, with -127 there."""
    X = rng.integers(0, 3, (N, 40))
    X[:, 0] = y + rng.integers(0, 2, N)
    X[rng.random(X.shape) < 0.05 + 0.2 * y[:, None]] = -127
    return X


def with_nan(X, *markers):
    return np.where(np.isin(X, markers), np.nan, X)


def assert_same(got, expected, tolerance=1e-10):
    for field in ("scores", "mutual_info", "p_values", "levels"):
        assert_allclose(getattr(got, field), getattr(expected, field), rtol=100 * tolerance, atol=tolerance)


@pytest.mark.parametrize("dtype", ["int8", "int64", "float32"])
def test_arrays_of_every_library(backend, calls, y, dtype):
    X = backend.convert(calls.astype(dtype))
    for missing in ("category", "drop"):
        got = score_features(X, y, missing=missing, missing_values=-127, **backend.keywords)
        assert_same(got, score_features(with_nan(calls, -127), y, missing=missing), backend.tolerance)


@pytest.mark.parametrize("markers", [[-127, 9], [1], [-127, 2, 5, 6, 7], [-127, 1000, 0.5, "?", None]])
@pytest.mark.slow
def test_strays_are_told_from_markers(rng, markers):
    X = rng.choice(np.array([0, 1, 2, -127], np.int8), (20_000, 64))
    X[7001, 3], X[7002, 4], X[:, 5], X[:, 6] = 9, 50, -127, rng.integers(-128, 128, len(X))
    y, before = rng.integers(20, 23, len(X)), X.copy()
    gaps = with_nan(X, *(each for each in markers if isinstance(each, int)))
    assert_same(score_features(X, y, missing="drop", missing_values=markers), score_features(gaps, y, missing="drop"))
    assert_array_equal(X, before)


def as_polars(X):
    return pytest.importorskip("polars").DataFrame(X)


def as_dask(X):
    return pytest.importorskip("dask.array").from_array(X, chunks=(250, 25))


CONTAINERS = [
    pd.DataFrame,
    lambda X: pd.DataFrame(X).astype("Int16"),
    as_polars,
    lambda X: pa.table(list(X.T), names=list(map(str, range(X.shape[1])))),
    np.ndarray.tolist,
    lambda X: X.astype(object),
    lambda X: X.astype(np.float16),
    sparse.csr_array,
    lambda X: sparse.csc_array(X.astype(np.float32)),
    as_dask,
]


@pytest.mark.parametrize("convert", CONTAINERS)
def test_containers(calls, y, convert):
    got = score_features(convert(calls), y, missing="drop", missing_values=-127)
    assert_same(got, score_features(with_nan(calls, -127), y, missing="drop"))


def test_categoricals(calls, y):
    got = score_features(pd.DataFrame(calls).astype("category"), y, missing="drop", missing_values=-127)
    assert_same(got, score_features(with_nan(calls, -127), y, missing="drop", discrete=True))


@pytest.mark.parametrize("convert", [np.asarray, as_dask])
def test_target_and_covariates_but_not_weights(calls, y, rng, convert):
    calls, weights = np.where(calls < 0, 9, calls), rng.choice([1, 9], N)
    target, given = np.where(calls[:, 1] == 9, 9, y), calls[:, 2]
    keywords = {"missing": "drop", "frequency_weight": weights}
    got = score_features(convert(calls[:, 3:]), target, given=given, missing_values=9, **keywords)
    assert_same(
        got, score_features(with_nan(calls[:, 3:], 9), with_nan(target, 9), given=with_nan(given, 9), **keywords)
    )


@pytest.mark.parametrize("missing", ["category", "drop"])
def test_selection(backend, calls, y, missing):
    got = backend(select_features, calls.astype(np.int8), y, 3, missing=missing, missing_values=-127)
    expected = select_features(with_nan(calls, -127), y, 3, missing=missing)
    assert_array_equal(got.indices, expected.indices)
    assert_allclose(got.scores, expected.scores, atol=1e-9)


def test_a_target_left_with_one_value_is_refused(calls, y):
    with pytest.raises(ValueError, match=r"y has a single value .* missing_values"):
        score_features(calls, 2 * y - 1, missing_values=-1)


def test_text_among_numbers(rng, y):
    numbers, is_gap = y + rng.normal(size=N), rng.random(N) < 0.1
    frame = pd.DataFrame({"x": np.where(is_gap, "?", numbers.astype(object))})
    with pytest.raises(ValueError, match=r"missing_values='\?'"):
        score_features(frame, y)
    assert_same(score_features(frame, y, missing_values="?"), score_features(np.where(is_gap, np.nan, numbers), y))


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame, as_polars, as_dask])
def test_text_among_labels(calls, y, convert):
    text = calls.astype(str)
    got = score_features(convert(text), y + 1, missing="drop", missing_values=["-127", 0])
    assert_same(got, score_features(with_nan(calls, -127), y, missing="drop", discrete=True))


@pytest.mark.parametrize("unit", ["D", "ns"])
@pytest.mark.parametrize("marker", [np.datetime64("1900-01-01"), datetime.date(1900, 1, 1), pd.Timestamp("1900")])
def test_dates(rng, y, unit, marker):
    days, is_gap = np.datetime64("2020-01-01") + rng.integers(0, 300, N) + 100 * y, rng.random(N) < 0.2
    stored, gaps = (np.where(is_gap, np.datetime64(each, "D"), days).astype(f"M8[{unit}]") for each in ("1900", "NaT"))
    got = score_features(stored, y, missing="drop", missing_values=[marker, datetime.date(9999, 12, 31), -1])
    assert_same(got, score_features(gaps, y, missing="drop"))


@pytest.mark.parametrize("convert", [np.asarray, lambda X: pd.DataFrame(X).astype("Int64"), sparse.csr_array])
def test_large_integers_are_not_rounded(calls, y, convert):
    top, calls = 2**63 - 1, calls[:, :3]
    X = np.where(calls < 0, top, calls + np.array([top - 3, 0, 2**60]))
    X = np.column_stack([X, 2**60 + y])
    got = score_features(convert(X), y, missing="drop", missing_values=top)
    assert_same(got, score_features(np.column_stack([with_nan(calls, -127), y]), y, missing="drop"))


def test_a_float_is_rounded_as_the_data_was_but_not_to_zero_or_infinity(calls, y):
    X = np.where(calls < 0, -999.9, np.where(calls == 2, np.inf, calls)).astype(np.float32)
    got = score_features(X, y, missing="drop", missing_values=[-999.9, 1e300, 1e-300, 10**400])
    assert_same(got, score_features(with_nan(calls, -127), y, missing="drop"))


def test_booleans_are_not_numbers(calls, y):
    assert_same(score_features(calls > 0, y > 0, missing="raise", missing_values=0), score_features(calls > 0, y))


def test_refusals(calls, y):
    with pytest.raises(ValueError, match="sparse X does not store"):
        score_features(sparse.csr_array(calls), y, missing_values=0)
    with pytest.raises(ValueError, match="column 0 of X has missing values"):
        score_features(calls, y, missing="raise", missing_values=-127)
    for bad in ({"x0": -127}, [[1, 2]], True):
        with pytest.raises(TypeError, match="missing_values must be"):
            score_features(calls, y, missing_values=bad)


def test_bytes_are_counted_as_they_are_stored(backend, rng, monkeypatch):
    """Only the probe's rows become floats."""
    X, sizes, masked = rng.integers(-1, 3, (5000, 64), np.int8), [], block._masked
    monkeypatch.setattr(block, "_masked", lambda numbers, *rest: sizes.append(numbers.shape) or masked(numbers, *rest))
    backend(score_features, X, rng.random(5000) < 0.5, missing="drop", missing_values=-1)
    assert 0 < np.prod(sizes, axis=1).sum() < X.size / 2


def test_the_array_is_not_copied(rng):
    X, y = rng.integers(-1, 3, (40_000, 500), np.int8), rng.integers(0, 2, 40_000)
    tracemalloc.start()
    score_features(X, y, missing_values=-1, engine="array_api")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2


def test_markers_may_come_as_an_array(rng):
    X = rng.choice([-9, -8, 1, 2], (N, 2))
    y = rng.integers(0, 2, N)
    marked = score_features(X, y, missing_values=np.array([-9, -8]))
    assert_allclose(marked.mutual_info, score_features(np.where(X < 0, np.nan, X), y).mutual_info)
