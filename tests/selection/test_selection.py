"""Every criterion, on every back end, against a slow and obvious greedy loop."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpumi
from gpumi._selection.criteria import CRITERIA
from tests import reference


def slow_selection(X, y, k, method, correction, keep=()):
    columns = [*X.T, y]
    Y = len(columns) - 1
    shared = reference.corrected_mutual_info if correction else reference.mutual_info

    @functools.cache
    def information(group, other=Y):
        return shared(reference.labels(*(columns[each] for each in group)), columns[other])

    def score(x, chosen):
        relevance = information((x,))
        if not chosen or method == "mim":
            return relevance
        if method == "cmi":
            return information((x, *chosen)) - information(tuple(chosen))
        redundancy = np.array([max(information((x,), w), 0) for w in chosen])
        together = np.array([information((x, w)) for w in chosen])
        conditional = together - [information((w,)) for w in chosen]
        symmetrical = together / [reference.entropy(columns[x], columns[w], y) for w in chosen]
        return {
            "mrmr": relevance - redundancy.mean(),
            "miq": relevance / (redundancy.mean() + 1e-4 * np.log(2)),
            "mifs": relevance - redundancy.sum(),
            "cife": relevance - (relevance - conditional).sum(),
            "icap": relevance - np.maximum(relevance - conditional, 0).sum(),
            "cmim": min(relevance, conditional.min()),
            "jmi": together.sum(),
            "jmim": together.min(),
            "njmim": symmetrical.min(),
            "disr": symmetrical.sum(),
        }[method]

    chosen, scores = [], []
    for step in range(k):
        free = keep[step : step + 1] or [x for x in range(Y) if x not in chosen]
        values = np.array([score(x, chosen) for x in free])
        best = np.argmax(values >= values.max() - 1e-10)
        chosen.append(free[best])
        scores.append(values[best])
    return chosen, scores


def planted(levels, n=240, seed=3):
    """Columns that follow the target, or each other, to varying degrees."""
    rng = np.random.default_rng(seed)
    y = rng.integers(0, 3, n)
    columns = [y]
    for count in levels:
        source = columns[rng.integers(len(columns))] + columns[rng.integers(len(columns))]
        columns.append(np.where(rng.random(n) < 0.5, source % count, rng.integers(0, count, n)))
    return np.column_stack(columns[1:]), y


MIXED = planted([2, 3, 3, 5, 2, 12, 4, 25, 3, 90])


@functools.cache
def expected(method, correction):
    return slow_selection(*MIXED, 4, method, correction)


@pytest.mark.parametrize("correction", [None, "chance"])
@pytest.mark.parametrize("method", CRITERIA)
def test_criteria(backend, method, correction):
    got = backend(gpumi.select_features, *MIXED, 4, method=method, correction=correction, discrete=True)
    indices, scores = expected(method, correction)
    assert got.indices.tolist() == indices
    assert_allclose(got.scores, scores, atol=1e-9, rtol=1e-6 if method == "miq" else 0)


@pytest.mark.parametrize("engine", ["array_api", "numba"])
@pytest.mark.parametrize("method", ["cmim", "jmim", "njmim"])
def test_lazy_evaluation_changes_nothing(engine, method, monkeypatch):
    X, y = planted([2, 3, 7, 30] * 60)
    lazy = gpumi.select_features(X, y, 15, method=method, engine=engine, discrete=True)
    monkeypatch.setattr("gpumi._selection.greedy._Greedy._refresh_best", lambda self, *_: self._catch_up())
    eager = gpumi.select_features(X, y, 15, method=method, engine=engine, discrete=True)
    assert lazy.indices.tolist() == eager.indices.tolist()
    assert_allclose(lazy.scores, eager.scores, rtol=0, atol=1e-12)


def test_defaults_in_every_library(any_backend):
    X, y = MIXED[0][:, 1:3], MIXED[1]
    assert_allclose(any_backend(gpumi.select_features, X, y, 2).scores, slow_selection(X, y, 2, "cmim", "chance")[1])


def test_kept_columns_come_first_and_shape_the_rest():
    got = gpumi.select_features(*MIXED, 4, keep=["x9", 2], method="jmi", discrete=True, base=2)
    indices, scores = slow_selection(*MIXED, 4, "jmi", "chance", keep=[9, 2])
    assert (got.indices.tolist(), got.names[:2]) == (indices, ["x9", "x2"])
    assert_allclose(got.scores * np.log(2), scores, atol=1e-9)


@pytest.mark.parametrize("method", CRITERIA)
def test_constants_and_identifiers_come_last(rng, method):
    a, b = rng.integers(0, 2, (2, 400))
    X = np.column_stack([np.arange(400), np.zeros(400, int), a, a, b, rng.integers(0, 150, 400)]).astype(str)
    for correction in ("chance", None):
        order = gpumi.select_features(X, 2 * a + b, 6, method=method, correction=correction).indices
        assert (sorted(order[:4]), sorted(order[4:])) == ([2, 3, 4, 5], [0, 1])
    assert gpumi.select_features(X, 2 * a + b, 2, method=method).indices[1] != 5


def test_columns_are_read_as_score_features_reads_them(backend, rng):
    y = rng.integers(0, 2, 600).astype(float)
    postcode = 2 * rng.integers(0, 30, 600) + (y + (rng.random(600) < 0.2)) % 2
    X = np.column_stack([np.round(1000 * (y + rng.normal(size=600))), postcode, np.where(y, np.nan, rng.random(600))])
    y[:9] = np.nan
    got, want = backend(gpumi.select_features, X, y, 3, method="mim"), gpumi.score_features(X, y)
    assert got.indices.tolist() == want.order.tolist()
    assert_allclose(got.scores, want.scores[want.order], atol=1e-10)


@pytest.mark.parametrize("method", ["cmim", "mrmr", "cmi"])
def test_whole_weights_equal_repeated_rows(backend, rng, method):
    (X, y), weights = MIXED, rng.integers(0, 3, len(MIXED[1]))
    keywords = {"method": method, "correction": None, "discrete": True}
    want = gpumi.select_features(X.repeat(weights, axis=0), y.repeat(weights), 3, **keywords)
    got = backend(gpumi.select_features, X, y, 3, sample_weight=weights, **keywords)
    assert got.indices.tolist() == want.indices.tolist()
    assert_allclose(got.scores, want.scores, atol=1e-12)


@pytest.mark.parametrize("method", ["jmi", "mrmr"])
def test_uneven_weights_do_not_favour_many_levels(rng, method):
    a, b = rng.integers(0, 2, (2, 2000))
    X = np.column_stack([rng.integers(0, 900, 2000), a, np.where(rng.random(2000) < 0.4, b, 0)])
    got = gpumi.select_features(X, 2 * a + b, 2, method=method, discrete=True, sample_weight=rng.random(2000))
    assert got.indices.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("k", "keywords", "message"),
    [
        (0, {}, "from 1 to 10"),
        (11, {}, "from 1 to 10"),
        (2.0, {}, "from 1 to 10"),
        (2, {"method": "best"}, "'mrmr'.*'cmi'"),
        (2, {"correction": "miller_madow"}, "'chance', None"),
        (2, {"keep": [1, 1]}, "twice"),
        (1, {"keep": [1, 2]}, "towards k"),
        (2, {"keep": ["age"]}, "keep lists 'age'"),
        (2, {"missing": "drop"}, "'category', 'raise'"),
    ],
)
def test_bad_arguments_list_what_is_valid(k, keywords, message):
    with pytest.raises(ValueError, match=message):
        gpumi.select_features(*MIXED, k, **keywords)
