"""Every criterion, on every back end, against a slow and obvious greedy loop."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpumi
from gpumi._selection.criteria import CRITERIA
from tests import reference


class Slow:
    """Columns are named by their places. NaN is dropped."""

    def __init__(self, X, y, correction="chance", given=None):
        self.Y, self.Z = X.shape[1], X.shape[1] + 1
        self.columns = [*X.T, y, np.zeros(len(y)) if given is None else given]
        for place, column in enumerate(X.T if correction else ()):
            is_lone = (column[:, None] == column).sum(axis=1) == 1
            self.columns[place] = np.where(is_lone, -1, column)
        self.correction, self.term, self.entropy = correction, functools.cache(self.term), functools.cache(self.entropy)

    def rows(self, *places):
        return ~np.isnan([self.columns[each] for each in places]).any(axis=0)

    def term(self, a, b, *held):
        """I(a; b | held, Z), its mean under shuffles within those, and the number of rows."""
        rows = self.rows(a, b, *held)
        a, b = self.columns[a][rows], self.columns[b][rows]
        strata = reference.labels(*(self.columns[each][rows] for each in (*held, self.Z)))
        parts = [strata == each for each in set(strata)]
        parts = [part for part in parts if len(set(a[part])) > 1 and len(set(b[part])) > 1]

        def mean(measure):
            return sum(part.mean() * measure(a[part], b[part]) for part in parts)

        return mean(reference.mutual_info), mean(reference.expected_mutual_info) if self.correction else 0, len(a)

    def information(self, *places):
        plain, expected, _ = self.term(*places)
        return plain - expected

    def entropy(self, *places):
        *columns, strata = (self.columns[each][self.rows(*places)] for each in (*places, self.Z))
        return reference.entropy(*columns, strata) - reference.entropy(strata)

    def score(self, x, chosen, method):
        Y, relevance = self.Y, self.information(x, self.Y)
        if not chosen or method == "mim":
            return relevance
        if method == "cmi":
            return self.information(x, Y, *chosen)
        redundancy = np.array([max(self.information(x, w), 0) for w in chosen])
        conditional = np.array([self.information(x, Y, w) for w in chosen])
        margin = np.array([4 * np.sqrt(self.term(x, Y, w)[1] / self.term(x, Y, w)[2]) for w in chosen])
        together = conditional + [self.information(w, Y) for w in chosen]
        symmetrical = together / [self.entropy(x, w, Y) for w in chosen]
        return {
            "auto": max(conditional.min(), max(relevance, *(conditional - margin + redundancy)) - redundancy.sum()),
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
        }["cmim" if method == "auto" and not self.correction else method]

    def select(self, k, method, keep=()):
        chosen, scores = [], []
        for step in range(k):
            free = keep[step : step + 1] or [x for x in range(self.Y) if x not in chosen]
            values = np.array([self.score(x, chosen, method) for x in free])
            best = np.argmax(values >= values.max() - 1e-10)
            chosen.append(free[best])
            scores.append(values[best])
        return chosen, scores


def assert_picks(got, indices, scores):
    assert got.indices.tolist() == list(indices)
    assert_allclose(got.scores, scores, atol=1e-9, rtol=1e-6 if got.method == "miq" else 0)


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
SLOW = {correction: Slow(*MIXED, correction) for correction in (None, "chance")}
STRATA = np.random.default_rng(0).integers(0, 2, 240) + (MIXED[0][:, 0] > 0)
WITH_GAPS = np.where(np.random.default_rng(1).random((240, 6)) < [0, 0.2, 0.1, 0.3, 0, 0.1], np.nan, MIXED[0][:, :6])
CASES = {
    "given": (MIXED[0][:, :6], {"given": STRATA}),
    "drop": (WITH_GAPS, {"missing": "drop"}),
    "both": (WITH_GAPS, {"given": STRATA, "missing": "drop"}),
}


@functools.cache
def slow_case(case, correction):
    X, keywords = CASES[case]
    return Slow(X, MIXED[1], correction, keywords.get("given"))


@pytest.mark.parametrize("correction", [None, "chance"])
@pytest.mark.parametrize("method", CRITERIA)
def test_criteria(backend, method, correction):
    got = backend(gpumi.select_features, *MIXED, 4, method=method, correction=correction, discrete=True)
    assert_picks(got, *SLOW[correction].select(4, method))


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(
    ("method", "correction"), [("auto", "chance"), ("mrmr", "chance"), ("disr", None), ("cmi", "chance")]
)
def test_terms_are_within_strata_and_on_rows_with_values(backend, case, method, correction):
    X, keywords = CASES[case]
    got = backend(
        gpumi.select_features, X, MIXED[1], 4, method=method, correction=correction, discrete=True, **keywords
    )
    assert_picks(got, *slow_case(case, correction).select(4, method))


@pytest.mark.parametrize("engine", ["array_api", "numba"])
@pytest.mark.parametrize("method", ["cmim", "jmim", "njmim"])
def test_lazy_evaluation_changes_nothing(engine, method, monkeypatch):
    X, y = planted([2, 3, 7, 30] * 60)
    keywords = {"method": method, "engine": engine, "correction": None, "discrete": True}
    lazy = gpumi.select_features(X, y, 15, **keywords)
    monkeypatch.setattr("gpumi._selection.lazy.LazyGreedy._refresh_best", lambda self, *_: self._catch_up())
    eager = gpumi.select_features(X, y, 15, **keywords)
    assert lazy.indices.tolist() == eager.indices.tolist()
    assert_allclose(lazy.scores, eager.scores, rtol=0, atol=1e-12)


@pytest.mark.parametrize("correction", [None, "chance"])
@pytest.mark.parametrize("method", ["auto", "mrmr", "disr"])
def test_tall_tables_equal_the_references(method, correction):
    """Their cells are large enough for the series in the chance, and they fill strips and tiles."""
    X, y = planted([2, 3] * 140 + [12] * 3, n=3000)
    given = np.arange(3000) % 2 if correction else None
    got, want = (
        gpumi.select_features(X, y, 4, method=method, correction=correction, given=given, engine=each, discrete=True)
        for each in ("numba", "array_api")
    )
    assert_picks(got, want.indices, want.scores)


def test_defaults_in_every_library(any_backend):
    X, y = MIXED[0][:, 1:3], MIXED[1]
    want = gpumi.select_features(X, y, 2, engine="array_api")
    assert_allclose(any_backend(gpumi.select_features, X, y, 2).scores, want.scores, rtol=1e-5)
    assert_allclose(want.scores[0], gpumi.score_features(X, y, engine="array_api").scores.max())


def test_kept_columns_come_first_and_shape_the_rest():
    got = gpumi.select_features(*MIXED, 4, keep=["x9", 2], method="jmi", discrete=True, base=2)
    indices, scores = SLOW["chance"].select(4, "jmi", keep=[9, 2])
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


@pytest.mark.parametrize(("method", "case"), [("auto", "plain"), ("auto", "both"), ("mim", "both"), ("mrmr", "drop")])
def test_frequency_weights_equal_repeated_rows(backend, rng, method, case):
    (X, keywords), y, counts = CASES.get(case, (MIXED[0], {})), MIXED[1], rng.integers(0, 4, 240)
    repeated = {name: np.repeat(value, counts) if name == "given" else value for name, value in keywords.items()}
    want = gpumi.select_features(X.repeat(counts, axis=0), y.repeat(counts), 4, method=method, **repeated)
    got = backend(gpumi.select_features, X, y, 4, method=method, frequency_weight=counts, **keywords)
    assert_picks(got, want.indices, want.scores)
    assert_allclose(got.p_values, want.p_values, rtol=1e-6)


@pytest.mark.parametrize("method", ["auto", "jmi", "mrmr"])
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
        ("most", {}, 'or "auto"'),
        (0.0, {}, "fraction"),
        (True, {}, "fraction"),
        (None, {}, 'or "auto"'),
    ],
)
def test_bad_arguments_list_what_is_valid(k, keywords, message):
    with pytest.raises(ValueError, match=message):
        gpumi.select_features(*MIXED, k, **keywords)


@pytest.mark.parametrize(("k", "same"), [("minimal", "auto"), (0.39, 3), (0.01, 1), (1.0, 10), ("all", 10)])
def test_k_takes_the_selectors_values(k, same):
    assert gpumi.select_features(*MIXED, k).names == gpumi.select_features(*MIXED, same).names


def test_uncorrected_relevance_is_the_mutual_information_of_the_measures(rng):
    X = rng.normal(size=(100, 6))  # so few rows are scored in more bins than the measures use
    y = X[:, 3] + rng.normal(size=100) > 0
    picked = gpumi.select_features(X, y, "all", method="mim", correction=None)
    assert_allclose(picked.scores, np.sort(gpumi.mutual_info(X, y))[::-1])
