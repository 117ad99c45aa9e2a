"""Rare classes, whole-number targets, weak trends, levels seen once, dropped gaps and counted rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

import gpumi
from tests.api.test_covariates import assert_valid

FORMS = {"dense": np.asarray, "sparse": sparse.csc_array}


def assert_same(got, want, tolerance=1e-10):
    assert_allclose([got.scores, got.mutual_info], [want.scores, want.mutual_info], atol=tolerance)
    assert_allclose(got.p_values, want.p_values, rtol=1e-5)
    assert_array_equal(got.levels, want.levels)
    assert (list(got.kinds), got.n_rows, got.target_kind) == (list(want.kinds), want.n_rows, want.target_kind)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("engine", ["array_api", "numba"])
def test_a_threshold_for_a_rare_class_is_found_in_either_tail(rng, form, engine):
    x = rng.normal(size=12_000)
    y = x > np.quantile(x, 0.999)
    result = gpumi.score_features(FORMS[form](np.c_[x, -x, np.maximum(x, 0)]), y, engine=engine)
    assert (result.mutual_info > 0.95 * result.target_entropy).all()
    assert (result.scores > 0.75 * result.target_entropy).all()
    assert gpumi.score_features(x, y, bins=23).scores[0] < 0.5 * result.target_entropy


def test_declared_categories_are_scored_by_the_table_alone(rng):
    X, y = rng.normal(size=(3000, 20)), rng.integers(0, 10, 3000)
    want = gpumi.mutual_info(X, y, correction="chance")
    assert_allclose(gpumi.score_features(gpumi.discretize(X), y, discrete=True).scores, np.maximum(want, 0), atol=1e-12)


def test_the_trend_finds_a_weak_signal_and_the_table_a_fine_pattern(rng):
    X = rng.random((4000, 2))
    y = 0.12 * X[:, 0] + 0.3 * np.sin(16 * np.pi * X[:, 1]) + 0.3 * rng.normal(size=4000)
    got = gpumi.score_features(X, y)
    table = gpumi.score_features(gpumi.discretize(X), y, discrete=True)
    assert got.p_values[0] < 2 * stats.spearmanr(X[:, 0], y).pvalue ** 0.9 < table.p_values[0] / 1000
    assert 0.9 * table.scores[1] < got.scores[1] < table.scores[1]
    assert_allclose(got.mutual_info, table.mutual_info, atol=1e-9)


def test_an_age_is_binned_and_class_numbers_are_not(rng):
    X, classes = rng.normal(size=(2000, 100)), rng.permutation(2000) % 80
    age = np.round(45 + 12 * (0.22 * X[:, :5].sum(axis=1) + rng.normal(size=2000)))
    result = gpumi.score_features(X, age)
    assert (result.target_kind, set(result.order[:5])) == ("binned", set(range(5)))
    assert_allclose(result.p_values, gpumi.score_features(X, age, discrete_y=False).p_values)
    assert gpumi.score_features(X, age, discrete_y=True).target_kind == "categories"
    assert gpumi.score_features(X, age, given=classes % 2).target_kind == "binned"
    X[:, 0] += rng.normal(size=80)[classes]
    assert gpumi.score_features(X, classes).target_kind == "categories"


TARGETS = {
    "rare class": lambda rng: rng.permutation(1500) < 12,
    "quantity": lambda rng: rng.normal(size=1500),
    "age": lambda rng: rng.integers(20, 80, 1500),
    "many labels": lambda rng: rng.integers(0, 60, 1500).astype(str),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("case", ["plain", "weights", "gaps", "sparse", "lone levels", "weighted lone levels"])
@pytest.mark.slow
def test_p_values_hold_on_noise(rng, target, case):
    X, y = rng.standard_normal((1500, 1000), np.float32), TARGETS[target](rng)
    keywords = {"sample_weight": rng.uniform(0.3, 2, 1500)} if "weight" in case else {}
    if case == "gaps":
        X[
            rng.random(X.shape)
            < 0.1 + 0.3 * (y == y.max(where=True, initial=0) if y.dtype.kind != "U" else y < "3")[:, None]
        ] = np.nan
        keywords["missing"] = "drop"
    if case == "sparse":
        X = sparse.csr_array(X * (rng.random(X.shape) < 0.05))
    if "lone" in case:
        X, keywords["discrete"] = np.where(X > 1.5, rng.integers(2, 300, X.shape), X > 0), True
    assert_valid(gpumi.score_features(X, y, **keywords).p_values, least=0.0005)


@pytest.mark.parametrize("scale", [1, 10**9], ids=["tables", "sorted"])
@pytest.mark.parametrize("is_held", [False, True])
def test_levels_seen_once_score_as_one_level(backend, rng, scale, is_held):
    y, z = rng.integers(0, 2, (2, 400))
    is_lone = rng.random((400, 33)) < 0.05 + 0.3 * y[:, None]
    common = rng.integers(0, 3, is_lone.shape)
    X, pooled = np.where(is_lone, 3 + np.arange(400)[:, None], common) * scale, np.where(is_lone, 3, common)
    got = backend(gpumi.score_features, X, y, discrete=True, given=backend.array(z) if is_held else None)
    want = gpumi.score_features(pooled, y, discrete=True, given=z if is_held else None)
    assert_allclose(got.scores, want.scores, atol=1e-10)
    assert_allclose(got.p_values, want.p_values, rtol=1e-5)
    assert_allclose(got.mutual_info, gpumi.mutual_info(X, y, discrete=True, given=z if is_held else None), atol=1e-10)


@pytest.mark.parametrize("engine", ["array_api", "numba"])
@pytest.mark.parametrize("weights", [None, np.linspace(1, 2, 600)])
def test_an_id_that_only_one_class_has_is_a_leak(rng, engine, weights):
    y = rng.integers(0, 2, 600)
    ids = np.c_[y * (1 + rng.permutation(600)), 1 + rng.permutation(600)]
    texts = pd.DataFrame(np.where(ids > 0, ids.astype(str), None))
    for X in (ids, sparse.csr_array(ids), texts):
        result = gpumi.score_features(X, y, discrete=True, sample_weight=weights, engine=engine)
        assert result.scores[0] > 0.99 * result.target_entropy
        assert (result.scores[1], result.p_values[1]) == (0, 1)


@pytest.mark.parametrize("form", FORMS)
def test_dropped_gaps_leave_each_column_its_own_rows(rng, form):
    y = rng.integers(0, 2, 900)
    X = np.c_[rng.integers(0, [2, 3, 30], (900, 3)), np.full(900, np.nan), y].astype(float)
    X[rng.random(X.shape) < 0.4 * y[:, None]] = np.nan
    got = gpumi.score_features(FORMS[form](X), y, missing="drop", discrete=True)
    assert gpumi.score_features(X, y).p_values[1] < 1e-30
    for column in (0, 1, 2, 4):
        rows = ~np.isnan(X[:, column])
        alone = gpumi.score_features(X[rows, column], y[rows], discrete=True)
        assert_allclose([got.scores[column], got.levels[column]], [alone.scores[0], alone.levels[0]], atol=1e-12)
        assert_allclose(got.p_values[column], alone.p_values[0], rtol=1e-6)
    assert (got.scores[3], got.p_values[3], got.levels[3]) == (0, 1, 0)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("most", [4, 150], ids=["all rows", "sampled"])
@pytest.mark.parametrize("target", ["classes", "quantity", "held"])
def test_counted_rows_equal_repeated_rows(rng, form, most, target):
    counts = rng.integers(0, most, 300)
    X = np.c_[rng.integers(0, [2, 5, 200, 10**9], (300, 4)), np.maximum(rng.normal(size=(300, 2)), 0)]
    y = rng.normal(size=300) + X[:, 5] if target == "quantity" else rng.random(300) < 0.03 + 0.1 * X[:, 0]
    z = rng.normal(size=300) if target == "held" else None
    got = gpumi.score_features(FORMS[form](X), y, given=z, frequency_weight=counts)
    repeated = FORMS[form](X.repeat(counts, axis=0))
    assert_same(got, gpumi.score_features(repeated, y.repeat(counts), given=None if z is None else z.repeat(counts)))


def test_counts_on_every_back_end(backend, rng):
    X, y, counts = (
        np.c_[rng.integers(0, 3, (200, 2)), rng.random(200)],
        rng.integers(0, 2, 200),
        rng.integers(0, 9, 200),
    )
    got = backend(gpumi.score_features, X, y, frequency_weight=backend.array(counts))
    assert_same(got, gpumi.score_features(X.repeat(counts, axis=0), y.repeat(counts)))


def test_counts_are_never_written_out():
    X, y = [[0], [0], [1], [1]], [0, 1, 0, 1]
    result = gpumi.score_features(X, y, frequency_weight=[10**11, 10**11, 10**11, 10**11 + 3 * 10**6])
    assert result.n_rows == 4 * 10**11 + 3 * 10**6
    assert result.p_values[0] == pytest.approx(2.1e-6, rel=0.1)  # chi-square is 22.5


def test_counts_beside_a_dask_array(rng):
    da = pytest.importorskip("dask.array")
    X, y, counts = rng.normal(size=(500, 2)), rng.integers(0, 2, 500), rng.integers(0, 90, 500)
    got = gpumi.score_features(da.from_array(X, 200), y, frequency_weight=counts)
    assert_same(got, gpumi.score_features(X, y, frequency_weight=counts))


def test_bad_counts():
    for keywords, message in [
        ({"frequency_weight": [1, 0.5]}, "whole numbers"),
        ({"frequency_weight": [1, -1]}, "frequency_weight must be finite and non-negative"),
        ({"frequency_weight": [1]}, "frequency_weight must hold one number"),
        ({"frequency_weight": [1, 1], "sample_weight": [1, 1]}, "not both"),
    ]:
        with pytest.raises(ValueError, match=message):
            gpumi.score_features([0, 1], [0, 1], **keywords)


def test_a_pickled_result_needs_no_device(backend, rng):
    result = backend(gpumi.score_features, rng.integers(0, 3, (200, 4)), rng.integers(0, 2, 200))
    stored = pickle.dumps(result)
    assert not any(name in stored for name in (b"torch", b"cupy", b"emulator", b"array_api_strict"))
    assert_same(pickle.loads(stored), result)
