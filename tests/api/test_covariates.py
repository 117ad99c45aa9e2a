"""Holding covariates fixed, against shuffles within strata and against planted truths."""

import itertools
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit

import gpumi
from gpumi._arrays import to_host


def following(rng, z, levels, share, columns):
    """Columns that copy z in a share of the rows, and are otherwise random."""
    shape = (len(z), columns)
    return np.where(rng.random(shape) < share, z[:, None] % levels, rng.integers(0, levels, shape))


def stratum_by_stratum(X, y, z, **keywords):
    parts = [(np.mean(z == each), z == each) for each in np.unique(z)]
    return sum(share * gpumi.mutual_info(X[rows], y[rows], discrete=True, **keywords) for share, rows in parts)


def assert_valid(p_values, least=0.005):
    n = len(p_values)
    for level in (0.05, 0.005):
        assert np.mean(p_values < level) < 1.2 * level + 3 * np.sqrt(level / n)
    assert np.mean(p_values < 0.05) > least


@pytest.mark.parametrize("correction", [None, "chance", "miller_madow"])
@pytest.mark.parametrize("n_strata", [3, 70])
def test_conditional_information_is_the_mean_over_strata(backend, rng, correction, n_strata):
    z = rng.integers(0, n_strata, 300)
    X = np.c_[following(rng, z, 3, 0.5, 33), rng.integers(0, 40, 300) * 10**9]
    y = following(rng, z, 4, 0.6, 1)[:, 0]
    got = backend(gpumi.mutual_info, X, y, given=backend.array(z), correction=correction, discrete=True)
    backend.check(got, stratum_by_stratum(X, y, z, correction=correction), 1e-9)


@pytest.mark.parametrize("keywords", [{}, {"missing": "drop"}, {"sample_weight": np.linspace(1, 3, 400)}])
def test_a_table_as_the_condition_equals_its_columns_one_by_one(rng, keywords):
    Z, (x, y) = rng.integers(0, [2, 5, 6], (400, 3)).astype(float), rng.integers(0, 3, (2, 400))
    Z[::7, 1] = np.nan
    keywords = {"correction": "chance", "normalize": "max", **keywords}
    want = [gpumi.mutual_info(x, y, given=z, **keywords) for z in Z.T]
    assert_allclose(gpumi.mutual_info(x, y, given=Z, **keywords), want, atol=1e-4 if len(keywords) > 2 else 1e-12)


def test_scores_within_strata_on_every_back_end(backend, rng):
    z = rng.integers(0, 4, 600)
    X, y = np.c_[following(rng, z, 3, 0.5, 32), rng.normal(size=(600, 2))], following(rng, z, 3, 0.6, 1)[:, 0]
    X[:, 0] = (y + z) % 3
    keywords = {"discrete": list(range(32))}
    got = backend(gpumi.score_features, X, y, given=backend.array(z), **keywords)
    assert_allclose(got.scores[:32], np.maximum(stratum_by_stratum(X[:, :32], y, z, correction="chance"), 0), atol=1e-9)
    assert got.order[0] == 0
    assert got.target_entropy == pytest.approx(to_host(gpumi.conditional_entropy(y, z)))
    want = gpumi.score_features(X, y, given=z, engine="array_api", **keywords)
    assert_allclose(got.p_values, want.p_values, rtol=1e-6)


@pytest.mark.parametrize("n_strata", [3, 40, 400])
@pytest.mark.parametrize(
    "case", ["plain", "weights", "weights by stratum", "balancing", "uneven", "gaps", "sparse", "counts"]
)
@pytest.mark.slow
def test_p_values_hold_under_shuffles_within_strata(rng, n_strata, case):
    z = rng.integers(0, n_strata, 1000)
    X, y = following(rng, z, 3, 0.5, 1500).astype(np.float32), following(rng, z, 3, 0.6, 1)[:, 0]
    keywords = {
        "weights": {"sample_weight": rng.uniform(0.3, 2, 1000)},
        "weights by stratum": {"sample_weight": 1 + 9 * (z % 3 == 0)},
        "balancing": {"sample_weight": 1 + 4 * (y == 0)},
        "uneven": {"sample_weight": rng.lognormal(size=1000)},
        "gaps": {"missing": "drop"},
        "counts": {"frequency_weight": rng.integers(0, 2, 1000)},
    }.get(case, {})
    if case == "gaps":
        X[rng.random(X.shape) < 0.1 + 0.4 * (y == 0)[:, None]] = np.nan
    if case == "sparse":
        X = sparse.csr_array(X * (rng.random(X.shape) < 0.04))
    assert_valid(gpumi.score_features(X, y, given=z, **keywords).p_values, least=0.0005)


@pytest.mark.parametrize("n_strata", [100, 300])
def test_uneven_weights_in_thin_strata_leave_the_plug_in_value_and_no_bias(rng, n_strata):
    z, y, weights = rng.integers(0, n_strata, 900), rng.integers(0, 2, 900), rng.integers(1, 9, 900)
    X = np.c_[y ^ (rng.random(900) < 0.1), rng.integers(0, 3, (900, 200))]
    repeated = gpumi.mutual_info(X.repeat(weights, axis=0), y.repeat(weights), given=z.repeat(weights))
    assert_allclose(gpumi.mutual_info(X, y, given=z, sample_weight=weights), repeated, atol=1e-12)
    corrected = gpumi.mutual_info(X, y, given=z, sample_weight=weights, correction="chance")
    assert abs(corrected[1:].mean()) < 0.004
    result = gpumi.score_features(X, y, given=z.astype(str), sample_weight=weights)
    assert result.p_values[0] < 1e-10
    assert result.scores[1:].mean() < 0.004


@pytest.mark.parametrize("engine", ["array_api", "numba"])
@pytest.mark.parametrize("keywords", [{}, {"missing": "drop"}, {"sample_weight": np.linspace(1, 3, 500)}])
def test_sparse_equals_dense(rng, engine, keywords):
    z, y = rng.integers(0, 5, 500), rng.normal(size=500)
    X = np.c_[rng.poisson(0.5, (500, 4)), rng.random((500, 4)), rng.integers(0, 400, 500)] * (
        rng.random((500, 9)) < 0.4
    )
    X[::9, [0, 5]] = np.nan
    got, want = (gpumi.score_features(each, y, given=z, engine=engine, **keywords) for each in (sparse.csc_array(X), X))
    assert_allclose([got.mutual_info, got.scores], [want.mutual_info, want.scores], atol=1e-10)
    assert_allclose(got.p_values, want.p_values, rtol=1e-5)


@pytest.mark.parametrize(("n", "n_continuous", "n_sites"), [(150, 1, 1), (300, 2, 1), (1500, 1, 30), (6000, 2, 2)])
@pytest.mark.parametrize("is_quantity", [False, True])
def test_continuous_covariates_explain_away_their_proxies(rng, n, n_continuous, n_sites, is_quantity):
    Z, own = rng.normal(size=(n, n_continuous)), rng.normal(size=n)
    cause = Z.sum(axis=1)
    X = np.c_[cause + 2 * own, cause[:, None] + rng.normal(size=(n, 300))]
    y = cause + own if is_quantity else rng.random(n) < expit(2 * cause + 2 * own)
    assert np.mean(gpumi.score_features(X, y).q_values < 0.05) > 0.9
    result = gpumi.score_features(X, y, given=np.c_[Z, rng.integers(0, n_sites, n)])
    assert np.mean(result.p_values[1:] < 0.05) < 0.11
    assert result.p_values[0] < 0.01


def test_whole_numbers_are_labels_where_the_rows_allow_and_else_a_quantity(rng):
    site, income = rng.integers(0, 300, 3000), np.round(rng.lognormal(10, 1, 3000))
    for z, cause in ((site, rng.normal(size=300)[site]), (income, np.log(income) - 10)):
        X, y = cause[:, None] + rng.normal(size=(3000, 300)), rng.random(3000) < expit(2 * cause)
        X[:, 0] += y
        p_values = gpumi.score_features(X, y, given=z).p_values
        assert p_values[0] < 1e-6
        assert_valid(p_values[1:])


@pytest.fixture
def table(rng):
    table = pd.DataFrame(rng.integers(0, 2, (800, 4)), columns=["x", "a", "b", "noise"])
    return table.assign(y=table["x"] ^ table["a"] ^ table["b"], b=table["b"].map({0: "no", 1: "yes"}))


def test_named_covariates_are_held_together_and_not_scored(table):
    named = gpumi.score_features(table, "y", given=["a", "b"])
    assert list(named.names) == ["x", "noise"]
    assert named.scores[0] > 0.68
    apart = gpumi.score_features(table[["x", "noise"]], table["y"], given=table[["b", "a"]])
    assert_allclose(named.scores, apart.scores, atol=1e-12)
    assert_allclose(gpumi.mutual_info(table, "y", given=["a", "b"]), named.mutual_info, atol=1e-12)
    assert_allclose(gpumi.mutual_info(table[["x", "a", "b", "y"]], "y", given=("a", "b")), named.mutual_info[:1])
    assert gpumi.score_features(table, "y", given=["a"]).scores.max() < 0.01
    assert_array_equal(gpumi.score_features(table, "y", given=table["b"].tolist()).names, table.columns[:4])


def test_rows_without_a_covariate_are_left_out_and_counted(table):
    z = table["a"].where(table.index % 5 > 0)
    result = gpumi.score_features(table, "y", given=z)
    assert result.n_rows == 640
    assert "160 left out" in str(result)
    assert gpumi.score_features(table, "y", given=z, missing="drop").n_rows == 640
    with pytest.raises(ValueError, match="given has missing"):
        gpumi.score_features(table, "y", given=z, missing="raise")


@pytest.mark.parametrize("is_weighted", [False, True])
def test_dask_arrays(rng, is_weighted):
    da = pytest.importorskip("dask.array")
    Z, y = np.c_[rng.normal(size=900), rng.integers(0, 2, 900)], rng.normal(size=900)
    X = np.c_[rng.normal(size=(900, 2)) + y[:, None], rng.integers(0, 700, 900) * 10**6]
    keywords = {"given": Z, "sample_weight": rng.random(900) if is_weighted else None}
    got, want = gpumi.score_features(da.from_array(X, 250), y, **keywords), gpumi.score_features(X, y, **keywords)
    assert_allclose([got.scores, got.p_values], [want.scores, want.p_values], atol=1e-9)


def test_bad_covariates(table, rng):
    quantity = rng.normal(size=800)
    for y, given, message in [
        ("y", np.zeros(5), "800 rows but given has 5"),
        ("y", "y", "named twice"),
        ("y", ["a", "bb"], "did you mean 'b'"),
        ("y", table["y"].to_numpy(), "holds the target"),
        (quantity, np.c_[table["a"], np.exp(quantity)], "holds the target"),
        ("y", rng.permutation(800), "uses up the 800 rows"),
        ("y", [f"id{row}" for row in range(800)], "uses up the 800 rows"),
        ("y", rng.normal(size=(800, 800)), "uses up the 800 rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            gpumi.score_features(table, y, given=given)


@pytest.mark.parametrize("n", [2_000, 50_000])
def test_a_copy_of_a_covariate_explains_no_jump_of_the_target(rng, n):
    age = rng.uniform(18, 80, n)
    for edge in (21, 40, 65):
        y = (age > edge) | (rng.random(n) < 0.3)
        result = gpumi.score_features(np.c_[12 * age, np.log(age)], y, given=age)
        assert (result.scores < 1e-12).all()
        assert (result.p_values > 0.5).all()


@pytest.mark.parametrize("share", [0.002, 0.2])
def test_infinities_are_the_largest_values(rng, share):
    z, own, noise = rng.normal(size=(3, 1000))
    X = np.c_[own + noise, z + noise]

    def capped(values):
        return np.where(values > np.quantile(values, 1 - share), np.inf, values)

    for y, given in [(z + own, capped(z)), (capped(z + own), z)]:
        result = gpumi.score_features(X, y, given=given)
        assert result.p_values[0] < 1e-30
        assert result.scores[1] < 0.02


@pytest.mark.parametrize("n_rows", [1, 2, 5, 12])
@pytest.mark.filterwarnings("ignore:with .* no p-value can be below")
def test_a_handful_of_rows_get_scores_or_a_reason(rng, n_rows):
    rows = np.arange(n_rows)
    X = np.c_[rng.normal(size=n_rows), rows % 2, rows, np.ones(n_rows), np.full(n_rows, np.nan)]
    held = [{}, {"given": rng.normal(size=n_rows)}, {"given": rows // 2 % 2}, {"groups": rows}, {"time": rows}]
    for y, keywords in itertools.product([rows % 2, rng.normal(size=n_rows), np.ones(n_rows)], held):
        try:
            result = gpumi.score_features(X, y, missing="drop", **keywords)
        except ValueError as error:
            assert n_rows < 12
            assert re.search("uses up|holds the target|distinct value", str(error))  # noqa: PT017
        else:
            assert (result.scores <= result.mutual_info + 1e-12).all()
            assert (result.p_values > 1e-4).all()
            assert (result.scores[3:].tolist(), result.p_values[3:].tolist()) == ([0, 0], [1, 1])


@pytest.mark.parametrize("is_quantity", [False, True])
def test_dropped_gaps_that_follow_the_target_bring_no_proxy_back(rng, is_quantity):
    z, own = rng.normal(size=(2, 1500))
    y = z + own if is_quantity else z + own > 0
    X = z[:, None] + 0.5 * rng.normal(size=(1500, 40))
    X[:, 0] += 0.3 * own
    X[rng.random(X.shape) < 0.7 * (z + own > 0)[:, None]] = np.nan
    p_values = gpumi.score_features(X, y, given=z, missing="drop").p_values
    assert p_values[0] < 1e-6
    assert np.sum(p_values[1:] < 0.05) <= 6


def test_a_covariate_that_is_nearly_always_one_value_is_held_fixed(rng):
    z = np.where(np.arange(4000) < 30, rng.lognormal(size=4000), 0)
    y = rng.random(4000) < np.where(z > 0, 0.95, 0.05)
    X = np.c_[z > 0, y + rng.normal(size=4000)]
    assert gpumi.score_features(X, y).p_values[0] < 1e-10
    copy, real = gpumi.score_features(X, y, given=z).p_values
    assert copy > 0.05
    assert real < 1e-10


def test_row_values_too_large_to_keep_give_the_same_scores(rng, monkeypatch):
    z = rng.normal(size=600)
    y = np.digitize(z + rng.normal(size=600), [-1, 0, 1])
    X = np.c_[z + rng.normal(size=600), y + rng.normal(size=600)]
    kept = gpumi.score_features(X, y, given=z, groups=np.arange(600) // 5)
    monkeypatch.setattr("gpumi._statistics.outcome._KEPT_VALUES", 700)
    remade = gpumi.score_features(X, y, given=z, groups=np.arange(600) // 5)
    assert_allclose(remade.scores, kept.scores, atol=1e-12)
    assert_allclose(remade.p_values, kept.p_values, rtol=1e-8)


@pytest.mark.parametrize("groups", [None, np.arange(2000) // 10])
def test_a_column_that_is_present_in_only_one_class_scores_nothing(rng, groups):
    z = rng.normal(size=2000)
    y = z + rng.normal(size=2000) > 0
    X = np.where(y, z + 0.3 * rng.normal(size=2000), np.nan)
    scores = gpumi.score_features(X[:, None], y, given=z, groups=groups, missing="drop")
    assert scores.scores[0] == 0
    assert scores.p_values[0] == 1
