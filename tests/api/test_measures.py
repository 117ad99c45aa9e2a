"""The measures on every back end, against scikit-learn and SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import metrics

import gpumi
from gpumi._arrays import to_host
from tests import reference
from tests.reference import per_column


@pytest.fixture
def table(rng):
    """Columns that take every route: windows narrow and wide, sorting, gaps and a constant."""
    n = 300
    y = rng.integers(0, 4, n)
    columns = [
        (y + rng.integers(0, 2, n)) % 3,
        rng.integers(1990, 2020, n),
        rng.integers(-40, 40, n),
        rng.integers(0, 9, n) * 10**6 + y,
        np.where(rng.random(n) < 0.2, np.nan, rng.integers(0, 5, n)),
        np.where(y == 1, np.nan, rng.integers(0, 5, n) * 10**6),
        np.full(n, 7),
    ]
    return np.column_stack(columns), y


def test_mutual_info_of_categories_and_bins(any_backend, rng):
    y = rng.integers(0, 3, 200)
    X = np.column_stack([rng.integers(0, 4, 200), rng.normal(size=200) + y])
    want = [reference.mutual_info(X[:, 0], y), reference.mutual_info(reference.equal_frequency_codes(X[:, 1], 6), y)]
    any_backend.check(any_backend(gpumi.mutual_info, X, y), want)


def test_entropies(backend, table):
    X, y = table
    alone, together = per_column(reference.entropy, X), per_column(reference.entropy, X, y)
    backend.check(backend(gpumi.entropy, X, base=2), alone / np.log(2))
    backend.check(backend(gpumi.joint_entropy, X, y), together)
    backend.check(backend(gpumi.conditional_entropy, y, X), together - alone)
    backend.check(backend(gpumi.conditional_entropy, X, y), together - reference.entropy(y))
    backend.check(backend(gpumi.mutual_info, y, X), per_column(reference.mutual_info, X, y))
    backend.check(backend(gpumi.entropy, y), reference.entropy(y))


@pytest.mark.parametrize("mean", ["arithmetic", "geometric", "min", "max"])
def test_normalized_and_adjusted(backend, table, mean):
    X, y = table[0][:, :4].astype(int), table[1]
    for score, correction in (
        (metrics.normalized_mutual_info_score, None),
        (metrics.adjusted_mutual_info_score, "chance"),
    ):
        want = [score(column, y, average_method=mean) for column in X.T]
        backend.check(backend(gpumi.mutual_info, X, y, normalize=mean, correction=correction), want, 1e-9)


def test_one_sided_normalizers_follow_the_argument_names(table):
    X, y = table
    shared = per_column(reference.mutual_info, X, y)
    assert_allclose(gpumi.mutual_info(X, y, normalize="y"), shared / reference.entropy(y), atol=1e-12)
    assert_allclose(gpumi.mutual_info(y, X, normalize="x"), shared / reference.entropy(y), atol=1e-12)
    assert_allclose(
        gpumi.mutual_info(X, y, normalize="joint"), shared / per_column(reference.entropy, X, y), atol=1e-12
    )
    assert gpumi.mutual_info(X, y, normalize="x")[-1] == 0


def test_miller_madow(backend, table):
    X, y = table

    def want(x, y):
        cells, levels, classes = (reference.labels(*each).max() + 1 for each in ((x, y), (x,), (y,)))
        return reference.mutual_info(x, y) - (cells - levels - classes + 1) / (2 * len(y))

    backend.check(backend(gpumi.mutual_info, X, y, correction="miller_madow"), per_column(want, X, y))


@pytest.mark.parametrize("correction", [None, "chance"])
@pytest.mark.parametrize("missing", ["category", "drop"])
def test_conditional_information_with_any_argument_wide(backend, table, rng, correction, missing):
    X, y = table
    z = rng.integers(0, 3, len(y))
    shared = reference.corrected_mutual_info if correction else reference.mutual_info

    def want(a, b, given):
        kept = ~np.isnan(a + b + given) if missing == "drop" else slice(None)
        a, b, strata = a[kept], b[kept], reference.labels(given[kept])
        return sum(np.mean(strata == each) * shared(a[strata == each], b[strata == each]) for each in set(strata))

    keywords = {"correction": correction, "missing": missing}
    got = backend(gpumi.mutual_info, X, y, given=backend.array(z), **keywords)
    backend.check(got, [want(column, y, z) for column in X.T], 1e-9)
    got = backend(gpumi.mutual_info, z, y, given=backend.array(X), **keywords)
    backend.check(got, [want(z, y, column) for column in X.T], 1e-9)
    got = backend(gpumi.mutual_info, y, X, given=backend.array(z), **keywords)
    backend.check(got, [want(column, y, z) for column in X.T], 1e-9)


@pytest.mark.parametrize("correction", [None, "chance"])
def test_dropping_missing_values_is_per_column(backend, table, correction):
    X, y = table
    y = np.where(np.arange(len(y)) < 20, np.nan, y)
    shared = reference.corrected_mutual_info if correction else reference.mutual_info
    want = [shared(x[~np.isnan(x + y)], y[~np.isnan(x + y)]) for x in X.T]
    backend.check(backend(gpumi.mutual_info, X, y, missing="drop", correction=correction), want, 1e-9)


def test_whole_weights_equal_repeated_rows(backend, table, rng):
    X, y = table
    X = np.column_stack([X, rng.normal(size=len(y)), np.maximum(rng.normal(size=len(y)), 0)])
    weights = rng.integers(0, 4, len(y))
    for missing in ("category", "drop"):
        want = gpumi.mutual_info(X.repeat(weights, axis=0), y.repeat(weights), bins=7, missing=missing)
        got = backend(gpumi.mutual_info, X, y, bins=7, missing=missing, sample_weight=backend.array(weights * 1e-7))
        backend.check(got, want)


def test_contingency(backend, table):
    X, y = table
    tables = backend(gpumi.contingency, X, y)
    assert_array_equal(tables.y_levels, np.arange(4))
    for x, counts, levels in zip(X.T, to_host(tables.counts), tables.x_levels, strict=True):
        assert_array_equal(levels, np.unique(x))
        assert_array_equal(counts[: len(levels)], metrics.cluster.contingency_matrix(np.nan_to_num(x, nan=1e9), y))
        assert not counts[len(levels) :].any()
    backend.check(gpumi.mutual_info_from_counts(tables.counts), per_column(reference.mutual_info, X, y))
    backend.check(gpumi.mutual_info_from_counts(tables.joint), per_column(reference.mutual_info, X, y))
    corrected = gpumi.mutual_info_from_counts(tables.counts, correction="chance")
    backend.check(corrected, per_column(reference.corrected_mutual_info, X, y), 1e-9)


def test_contingency_keeps_labels_weights_and_gaps():
    table = gpumi.contingency(["b", None, "a", "b"], [True, False, True, True], sample_weight=[1, 2, 3, 4])
    assert table.x_levels.tolist() == ["a", "b", None]
    assert table.y_levels.tolist() == [False, True]
    assert_allclose(table.counts, [[0, 3], [0, 5], [2, 0]])
    assert_allclose(table.conditional, [[0, 1], [0, 1], [1, 0]])
    assert gpumi.contingency(["b", None, "a"], [0, 1, 1], missing="drop").counts.tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize("scale", [1e-300, 1, 1e300])
def test_counts_of_any_scale(scale):
    assert_allclose(gpumi.mutual_info_from_counts(np.array([[3, 1], [1, 3]]) * scale), 0.13081203594113697)
    assert gpumi.mutual_info_from_counts(np.zeros((2, 2))) == 0


def test_information_content(backend, table):
    X, _ = table
    want = np.column_stack([-np.log(np.bincount(each)[each] / len(X)) for each in map(reference.labels, X.T)])
    backend.check(backend(gpumi.information_content, X), want)
    assert_allclose(gpumi.information_content([1, 1, np.nan], missing="drop"), [0, 0, np.nan])
    assert_allclose(gpumi.information_content([1, 2, 3], sample_weight=[1, 1, 0], base=2), [1, 1, np.inf])


def test_joint_numbers_distinct_rows(backend, table, rng):
    X = np.column_stack([table[0], rng.integers(0, 100, (300, 12))])[rng.integers(0, 100, 300)]
    codes = to_host(backend(gpumi.joint, X))
    assert_array_equal(reference.labels(codes), reference.labels(*X.T))
    assert_array_equal(np.unique(codes), np.arange(codes.max() + 1))


@pytest.mark.parametrize("shape", [(30, 2), (2000, 2), (2000, 3), (50_000, 2), (90_000, 3), (500, 40)])
def test_joint_refuses_more_bins_than_the_rows_support(rng, shape):
    A = rng.normal(size=shape)
    for table, discrete in ((A, "auto"), (sparse.csr_array(np.maximum(A, 0)), "auto"), ((1000 * A).astype(int), False)):
        with pytest.raises(ValueError, match=r"too few.*column 0 of X.*bins="):
            gpumi.joint(table, discrete=discrete)


@pytest.mark.parametrize("rho", [0, 0.6, 0.9])
def test_joint_of_continuous_columns_comes_close(rng, rho):
    A = rng.normal(size=(90_000, 2))
    B = rho * A + np.sqrt(1 - rho**2) * rng.normal(size=A.shape)
    each, joined = -np.log(1 - rho**2) / 2, gpumi.joint(A)
    assert_allclose(gpumi.mutual_info(joined, gpumi.joint(B)), 2 * each, rtol=0.16, atol=0.03)
    assert_allclose(gpumi.mutual_info(joined, B[:, 0]), each, rtol=0.16, atol=0.015)


def test_joint_accepts_given_bins_few_fractions_and_one_continuous_column(backend, rng):
    A, halves = rng.normal(size=(400, 2)), rng.integers(0, 3, (400, 3)) / 2
    assert to_host(backend(gpumi.joint, A, bins=3)).max() == 8
    codes = to_host(backend(gpumi.joint, np.c_[halves, A[:, 0]]))
    assert_array_equal(reference.labels(codes), reference.labels(*halves.T, gpumi.discretize(A[:, 0])))


def test_measures_refuse_to_mislead(backend, rng):
    floats, ids, y = rng.normal(size=300), rng.permutation(300), rng.integers(0, 2, 300)
    for call in (
        lambda: backend(gpumi.entropy, np.column_stack([y, floats])),
        lambda: backend(gpumi.information_content, floats),
        lambda: backend(gpumi.joint_entropy, y, floats),
        lambda: backend(gpumi.conditional_entropy, floats, y),
    ):
        with pytest.raises(ValueError, match=r"log\(bins\)"):
            call()
    with pytest.raises(ValueError, match=r"column 1 of x.*discrete=False"):
        backend(gpumi.mutual_info, np.column_stack([y, ids]), y)
    with pytest.raises(ValueError, match="discrete_y=False"):
        backend(gpumi.mutual_info, y, ids)
    with pytest.raises(ValueError, match="occur once"):
        backend(gpumi.mutual_info, ids, y, sample_weight=rng.random(300))
    backend.check(backend(gpumi.entropy, floats, bins=4), np.log(4))
    backend.check(backend(gpumi.entropy, y + 0.5), reference.entropy(y))
    backend.check(backend(gpumi.mutual_info, ids, y, discrete=True), reference.entropy(y))
