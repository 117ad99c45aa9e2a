"""mutual_info_classif and mutual_info_regression: equal to scikit-learn's where those are right."""

import inspect
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import digamma
from sklearn import feature_selection
from sklearn.feature_extraction.text import TfidfTransformer

import gpumi
from gpumi.sklearn import _estimators, mutual_info_classif, mutual_info_regression

BOTH = pytest.mark.parametrize("function", [mutual_info_classif, mutual_info_regression])


@pytest.fixture(params=["plain", "compiled"])
def search(request, monkeypatch):
    if request.param == "compiled":
        monkeypatch.setattr(_estimators, "_WORTH_COMPILING", 0)


def theirs(function):
    return getattr(feature_selection, function.__name__)


def target_for(function, signal):
    return np.digitize(signal, np.quantile(signal, [0.3, 0.6])) if function is mutual_info_classif else signal


@BOTH
def test_signature(function):
    def described(each):
        return [(p.name, p.kind, p.default) for p in inspect.signature(each).parameters.values()]

    assert described(function) == described(theirs(function))


@BOTH
@pytest.mark.parametrize("k", [1, 3, 10])
@pytest.mark.usefixtures("search")
def test_untied_data_matches(function, rng, k):
    n = 600
    columns = [rng.normal(size=n), rng.standard_cauchy(n), rng.lognormal(size=n), rng.integers(-2, 3, n), rng.random(n)]
    X = np.stack(columns, axis=1) + np.array([0, 0, 0, 0, 100])
    y = target_for(function, np.tanh(X[:, :4]).sum(axis=1) + 0.3 * rng.normal(size=n))
    keywords = {"discrete_features": [3], "n_neighbors": k, "random_state": 0}
    want = theirs(function)(X, y, **keywords)
    assert (want[[0, 1, 3]] > 0).all()
    assert_allclose(function(X, y, **keywords), want, rtol=0, atol=1e-9)


@pytest.mark.usefixtures("search")
def test_small_classes_follow_the_formula(rng):
    y = np.repeat(np.arange(60), np.tile([1, 2, 3, 5], 15))
    x = y + 3 * rng.normal(size=len(y))
    kept = np.bincount(y)[y] > 1
    gaps, same = np.abs(x[kept, None] - x[kept]), y[kept, None] == y[kept]
    sizes = same.sum(axis=1)
    k = np.minimum(3, sizes - 1)
    radii = np.sort(np.where(same, gaps, np.inf), axis=1)[np.arange(len(k)), k]
    want = digamma(len(k)) + np.mean(digamma(k) - digamma(sizes) - digamma((gaps < radii[:, None]).sum(axis=1)))
    assert_allclose(mutual_info_classif(x[:, None], y), [want], atol=1e-12)
    assert_allclose(mutual_info_regression(y[:, None], x, discrete_features=True), [want], atol=1e-12)


@BOTH
@pytest.mark.parametrize("tie", [np.round, np.sign, lambda x: np.maximum(x, 0), lambda x: x.argsort(0).argsort(0)])
def test_tied_data_matches_to_within_noise(function, rng, tie):
    signal = rng.normal(size=3000)
    X, y = tie(signal[:, None] + rng.normal(size=(3000, 6))), target_for(function, signal.round(1))
    got = np.mean([function(X, y, random_state=seed) for seed in range(8)])
    assert got == pytest.approx(theirs(function)(X, y, random_state=0).mean(), abs=0.02)


@pytest.mark.parametrize("y", [np.repeat(np.arange(200), 5), np.arange(50_000) < 20])
def test_constant_column_scores_zero(y):
    X = np.full((len(y), 3), [0, 1, -1e300])
    assert_array_equal(mutual_info_classif(X, y), 0)
    assert_array_equal(mutual_info_regression(X, y), 0)
    assert_array_equal(mutual_info_regression(np.arange(len(y))[:, None], X[:, 1]), 0)


@BOTH
@pytest.mark.parametrize("y", [np.repeat(np.arange(200), 5), np.arange(20_000) < 20, np.arange(100) % 2])
def test_tied_columns_stay_under_the_target_entropy(function, rng, y):
    X = np.stack([y, rng.integers(0, 2, len(y)), np.arange(len(y)) < 1], axis=1).astype(float)
    scores, entropy = function(X, y), gpumi.entropy(y)
    assert (scores <= entropy + 1e-12).all()
    assert scores[0] > 0.5 * entropy
    assert scores[1:].max() < 0.2 * entropy


@BOTH
@pytest.mark.usefixtures("search")
def test_tied_noise_says_nothing_of_a_rare_class(function, rng):
    y, noise = rng.permutation(20_000) < 8, rng.normal(size=(20_000, 2))
    X = np.c_[y + 7.0, np.where(np.abs(noise) < 1.6, -999, noise), 7 + (noise > 0), noise.round(2)]
    scores = function(X, y + 7) / gpumi.entropy(y)
    assert scores[0] > 0.9
    assert scores[1:].mean() < 0.04
    if function is mutual_info_regression:
        assert function(y[:, None], X[:, 3], discrete_features=True) < 0.08 * gpumi.entropy(y)


def test_repeated_points_keep_their_information(rng):
    """Half of the rows lie on two points; in the other half the correlation is 0.6."""
    x, is_point, side = rng.normal(size=6000), rng.random(6000) < 0.5, rng.choice([-9, 9], 6000)
    y = 0.6 * x + 0.8 * rng.normal(size=6000)
    got = mutual_info_regression(np.where(is_point, side, x)[:, None], np.where(is_point, side, y))
    assert_allclose(got, np.log(2) + (np.log(2) - np.log(0.8)) / 2, atol=0.02)


@BOTH
@pytest.mark.usefixtures("search")
def test_a_score_depends_on_its_column_alone(function, rng):
    X = rng.integers(0, 4, (500, 20)).astype(float)
    X[:, 17] = X[:, 2]
    y = target_for(function, X[:, 2] + rng.normal(size=500))
    before = X.copy()
    scores = function(X, y, copy=False, n_jobs=3)
    assert scores[17] == scores[2] == function(X[:, [2]], y, n_jobs=1)[0] > 0.1
    assert_array_equal(X, before)


def test_random_state_seeds_the_jitter(rng):
    X = rng.integers(0, 4, (500, 1))
    y = X[:, 0] + rng.integers(0, 3, 500)
    first, again, other = (mutual_info_classif(X, y, random_state=seed)[0] for seed in (1, np.random.RandomState(1), 2))
    assert first == again != other


def test_jitter_is_unrelated_to_labels_from_the_same_seed():
    X = (np.arange(4000) % 2)[:, None]
    for generator in (np.random.RandomState(0), np.random.default_rng(0)):
        assert mutual_info_classif(X, generator.random(4000) < 0.5, random_state=0)[0] < 0.03


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "u8"])
@pytest.mark.parametrize("discrete", [True, False])
def test_tied_target_of_any_dtype(dtype, discrete):
    x = np.repeat([0, 1], 50)
    score = mutual_info_regression(x[:, None], (x + 1).astype(dtype), discrete_features=discrete)[0]
    assert score == pytest.approx(np.log(2), abs=0.03)


def with_first(value):
    return lambda x: np.r_[value, x[1:]]


@BOTH
@pytest.mark.parametrize("decimals", [15, 0])
@pytest.mark.parametrize(
    "change",
    [
        lambda x: x + 1e12,
        lambda x: x * 1e-20,
        lambda x: x * 1e-300,
        lambda x: x * 1e300,
        lambda x: (x * 1000).astype(np.int64) + 2**62,
        lambda x: with_first(0)(x + 1e12),
        with_first(-99_999),
        with_first(1e9),
        with_first(1e15),
        with_first(-np.finfo(float).max),
    ],
)
def test_offset_scale_and_outliers_change_little(function, rng, change, decimals):
    signal = rng.normal(size=2000)
    x, y = (2 * signal + rng.normal(size=2000)).round(decimals), target_for(function, signal)
    want = function(x[:, None], y)
    assert want > 0.3
    assert_allclose(function(change(x)[:, None], y), want, atol=0.025)
    if function is mutual_info_regression:
        assert_allclose(function(y[:, None], change(x)), want, atol=0.025)


def test_a_sentinel_in_many_rows_leaves_the_rest_readable(rng):
    y = rng.integers(0, 2, 4000)
    x, is_gap = rng.normal(size=4000) + 2 * y, rng.random(4000) < 0.6
    X = np.stack([np.where(is_gap, -99, x), np.where(is_gap, 1e15, x), np.where(is_gap, 0, x + 1e12)], axis=1)
    assert_allclose(mutual_info_classif(X, y), 0.4 * 0.337, atol=0.02)


@BOTH
@pytest.mark.parametrize("sentinel", [-99_999, 1e15, 9.97e36, np.finfo(float).max])
def test_a_repeated_sentinel_keeps_its_own_information(function, rng, sentinel):
    signal = rng.normal(size=3000)
    x, y = signal + rng.normal(size=3000), target_for(function, signal)
    near, far = (function(np.where(signal > 0, value, x)[:, None], y) for value in (9, sentinel))
    assert near > 0.5
    assert_allclose(far, near, atol=0.03)


@BOTH
@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
def test_sparse_counts_match(function, rng, form):
    X = rng.binomial(2, 0.4, (400, 5))
    y = target_for(function, X[:, 0] + rng.normal(size=400))
    assert_allclose(function(form(X), y), theirs(function)(form(X), y, random_state=0), rtol=0, atol=1e-9)


@BOTH
def test_frequent_words_do_not_win_on_tfidf(function, rng):
    y = rng.integers(0, 4, 1500)
    counts = rng.poisson(np.geomspace(3, 0.02, 60), (1500, 60))
    counts[:, -1] = (y == 0) & (rng.random(1500) < 0.4)
    X = TfidfTransformer().fit_transform(counts)
    assert function(X, y).argmax() == 59
    assert function(X, rng.permutation(y)).max() < (0.01 if function is mutual_info_classif else 0.05)


def test_all_distinct_labels_score_zero(rng):
    ids, x = np.arange(50), rng.normal(size=50)
    assert mutual_info_regression(ids[:, None], x, discrete_features=True)[0] == 0
    assert mutual_info_classif(x[:, None], ids)[0] == 0


@BOTH
def test_frame_with_labels(function, rng):
    group, x = rng.integers(0, 3, 300), rng.normal(size=300)
    y = target_for(function, group + x + rng.normal(size=300))
    frame = pd.DataFrame({"text": np.array(list("abc"))[group], "x": x, "code": group, "flag": group > 0})
    want = theirs(function)(np.c_[group, x, group, group > 0], y, discrete_features=[0, 2, 3], random_state=0)
    assert_allclose(
        function(frame, pd.Series(y, index=frame.index[::-1]), discrete_features=["code"]), want, rtol=0, atol=1e-9
    )


@BOTH
def test_other_array_libraries(function, backend, rng):
    X = np.c_[rng.normal(size=200), rng.integers(0, 3, 200)]
    y = target_for(function, X.sum(axis=1))
    scores = function(backend.array(X), backend.array(y), discrete_features=[1])
    assert isinstance(scores, np.ndarray)
    assert_allclose(scores, function(X, y, discrete_features=[1]), atol=1e-12)


X = np.arange(12.0).reshape(6, 2)
Y = np.arange(6) % 2


@BOTH
@pytest.mark.parametrize(
    ("X", "y", "keywords", "message"),
    [
        (X, Y, {"discrete_features": [True]}, "discrete_features has 1 entries"),
        (X, Y, {"discrete_features": [True, False, True]}, "discrete_features has 3 entries"),
        (X, Y, {"discrete_features": [2]}, "discrete_features lists 2"),
        (X, Y, {"discrete_features": "all"}, "discrete_features must be"),
        (X, Y, {"n_neighbors": 0}, "n_neighbors"),
        (X, Y, {"n_neighbors": 2.5}, "n_neighbors"),
        (X[:, 0], Y, {}, "must be 2-D"),
        (X, Y[1:], {}, "6 rows but y has 5"),
        (X, None, {}, "y"),
        (np.where(X == 3, np.nan, X), Y, {}, "column 1 of X contains NaN"),
        (np.where(X == 3, np.inf, X), Y, {}, "column 1 of X contains NaN, infinity"),
        (np.where(X == 3, np.nan, X), Y, {"discrete_features": True}, "column 1 of X contains NaN"),
        (X, np.where(Y, np.nan, 1), {}, "y contains NaN"),
        (sparse.csr_array(X), Y, {"discrete_features": False}, "sparse X cannot have continuous"),
    ],
)
def test_bad_input(function, X, y, keywords, message):
    with pytest.raises(ValueError, match=message):
        function(X, y, **keywords)


def test_wrong_kind_of_target():
    with pytest.raises(ValueError, match="use mutual_info_regression"):
        mutual_info_classif(X, Y / 3)
    with pytest.raises(ValueError, match="use mutual_info_classif"):
        mutual_info_regression(X, list("ababab"))
    with pytest.raises(ValueError, match="less than the 6 rows"):
        mutual_info_regression(X, Y, n_neighbors=6)


def test_without_numba():
    script = """
import sys; sys.modules["numba"] = None
import numpy as np
from gpumi.sklearn import mutual_info_classif, mutual_info_regression
X = np.random.default_rng(0).normal(size=(20_000, 4))
print(mutual_info_classif(X, X[:, 0] > 0)[0], mutual_info_regression(X, X[:, 0] + X[:, 1])[0])
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert_allclose(list(map(float, printed.split())), [np.log(2), np.log(2) / 2], atol=0.02)
