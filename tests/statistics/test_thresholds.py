"""Each documented threshold of scoring, from both sides."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

import gpumi
from gpumi._columns.quantiles import BinRule
from gpumi._scoring.scored import Scored, better_reading, better_target
from gpumi._statistics.covariates import Covariate, RowWeights, fit_covariates
from gpumi._statistics.folds import Folds, _less_memory, _time_inflation
from gpumi._statistics.target import Target
from gpumi._statistics.three_tests import Scores, already
from gpumi._statistics.three_tests import Test as OneTest


def scored(excess, p_value, *, is_binned=False, levels=50):
    """One column."""
    excess = np.array([excess], float)
    scores = Scores(excess, excess, np.array([levels]), None, excess, None, already(np.array([p_value])))
    return [Scored(np.arange(1), is_binned, scores)]


@pytest.mark.parametrize(
    ("multiple", "p_value", "levels", "wins"),
    [(3.05, 0.9e-5, 199, True), (2.95, 0.9e-5, 199, False), (3.05, 1.1e-5, 199, False), (3.05, 0.9e-5, 201, False)],
)
def test_when_whole_numbers_are_categories(multiple, p_value, levels, wins):
    (got,) = better_reading(scored(0.1 * multiple, p_value, levels=levels), scored(0.1, 0.01, is_binned=True), 300)
    assert got.is_binned != wins
    assert got.scores.p_values() == (2 * p_value if wins else 0.01)


@pytest.mark.parametrize(("multiple", "p_value", "wins"), [(1.55, 9e-4, True), (1.45, 9e-4, False), (9, 11e-4, False)])
def test_when_a_target_is_classes(multiple, p_value, wins):
    found = [scored(0.1 * multiple, p_value), scored(0.1, 0.01)]
    assert better_target(found, Target(None, 8, counts=np.full(8, 40)))[1] == (0 if wins else 1)


@pytest.mark.parametrize(
    ("n_values", "n_rows", "kind"),
    [(10, 15, "categories"), (11, 20, "binned"), (32, 128, "categories"), (32, 127, "binned"), (33, 400, "binned")],
)
def test_a_target_that_no_column_predicts(n_values, n_rows, kind):
    assert gpumi.score_features(np.zeros(n_rows), np.arange(n_rows) % n_values).target_kind == kind


@pytest.mark.parametrize(("n_values", "kind"), [(399, "categories"), (400, "binned")])
def test_a_target_of_mostly_distinct_numbers_is_a_quantity(n_values, kind):
    y = np.arange(600) % n_values
    assert gpumi.score_features(y % 2, y).target_kind == kind


def test_distinct_whole_numbers_in_a_narrow_range_are_an_id(rng):
    x, y = rng.normal(size=(2, 100))
    assert gpumi.score_features(x, y, given=np.r_[:99, 1601]).n_rows == 100
    with pytest.raises(ValueError, match="uses up the 100 rows"):
        gpumi.score_features(x, y, given=np.r_[:99, 1600])


def fit(covariates, outcomes):
    weights = np.ones(len(outcomes))
    return fit_covariates(covariates, outcomes, RowWeights(weights, weights, *2 * [len(weights)]), are_classes=False)


@pytest.mark.parametrize(("n_rows", "n_covariates", "n_knots"), [(8000, 1, 16), (400, 10, 4), (399, 10, 3)])
def test_splines_take_a_tenth_of_the_rows_and_at_most_16_knots(rng, n_rows, n_covariates, n_knots):
    covariates = [Covariate("z", values, None) for values in rng.normal(size=(n_covariates, n_rows))]
    assert fit(covariates, np.empty((n_rows, 0))).regression.n_parameters == 1 + n_covariates * (n_knots - 1)


@pytest.mark.parametrize(("n_rows", "n_parameters"), [(145, 3 * 4), (144, 3 + 4 - 1)])
def test_joint_categories_must_number_under_the_root_of_the_rows(n_rows, n_parameters):
    covariates = [Covariate("z", None, np.arange(n_rows) % count) for count in (3, 4)]
    assert fit(covariates, np.empty((n_rows, 0))).regression.n_parameters == n_parameters


@pytest.mark.parametrize(
    ("below", "are_categories"), [(0.0009, True), (0.0011, False), (0.9989, False), (0.9991, True)]
)
def test_recurring_numbers_are_categories_by_an_f_test(rng, below, are_categories):
    """Sites 0 to 39 have ten rows each. A spline of six knots leaves 34 degrees of freedom between them."""
    sites = np.arange(400) // 10
    knots = np.quantile(sites, np.sin(np.linspace(0, np.pi / 2, 6)) ** 2, method="inverted_cdf")
    hats = np.stack([np.interp(sites, knots, each) for each in np.eye(6)], axis=1)
    between = rng.normal(size=40)[sites]
    between -= hats @ np.linalg.lstsq(hats, between)[0]
    within = (-1.0) ** np.arange(400)
    y = within + between * np.sqrt(stats.f.ppf(below, 34, 360) * 34 * (400 / 360) / (between @ between))
    assert bool(fit([Covariate("site", sites * 1.0, sites)], y[:, None]).categories) == are_categories


def test_groups_are_dealt_into_64_folds_largest_first():
    groups = np.arange(100).repeat(np.arange(1, 101))
    assert_array_equal(Folds.of(groups, np.ones(len(groups)), is_time=False).of_rows, (99 - groups) % 64)


def test_time_is_cut_into_64_stretches():
    assert_array_equal(Folds.of(np.arange(640), np.ones(640), is_time=True).of_rows, np.arange(640) // 10)


def test_one_time_that_holds_nearly_all_rows_proves_nothing(rng):
    y = rng.normal(size=400)
    with pytest.warns(UserWarning, match="no p-value can be below 0.5"):
        assert gpumi.score_features(y, y, time=np.minimum(np.arange(400), 3)).p_values[0] >= 0.5


def test_it_takes_four_groups(rng):
    x, y = rng.normal(size=(2, 100))
    with pytest.warns(UserWarning, match="no p-value can be below 0.12"):
        assert gpumi.score_features(y, y, groups=np.arange(100) % 4).p_values[0] >= 1 / 8
    with pytest.raises(ValueError, match="3 distinct values"):
        gpumi.score_features(x, y, groups=np.arange(100) % 3)


@pytest.mark.parametrize(("n_stretches", "counts"), [(9, False), (10, True)])
def test_only_stretches_over_an_eighth_apart_can_agree(n_stretches, counts):
    folds = Folds.of(np.arange(64), np.ones(64), is_time=True)
    sums = 1.0 * (np.arange(64) < n_stretches)
    test = OneTest(np.ones(1), np.ones(1), already(np.zeros(1)))
    assert (folds.carried_over(test, np.outer(sums, sums)[None], None).excess[0] > 0) == counts


def test_the_memory_of_stretches_is_capped():
    wave = np.sin(2 * np.pi * np.arange(64) / 63)
    assert _time_inflation(np.outer(wave, wave)[None])[0] == pytest.approx(1.95 / 0.05)


def test_a_column_that_only_tells_the_time_scores_nothing(rng):
    time = np.arange(8000)
    y = rng.normal(size=8000)
    X = time[:, None] + y[:, None] * [430, 510]
    closer, looser = stats.spearmanr(X, time).statistic[2, :2]
    assert 0.975 < looser < 0.98 < closer < 0.985
    assert (gpumi.score_features(X, y, time=time).scores > 0).tolist() == [False, True]


@pytest.mark.parametrize(("n_classes", "n_levels"), [(32, 15), (33, 13)])
def test_a_rare_class_among_at_most_32_adds_edges(rng, n_classes, n_levels):
    y = (np.arange(2000) % n_classes).astype(str)
    assert gpumi.score_features(rng.normal(size=2000), y).levels[0] == n_levels


@pytest.mark.parametrize(("n_classes", "has_trend"), [(1024, True), (1025, False)])
def test_against_very_many_classes_the_table_is_tested_alone(rng, n_classes, has_trend):
    y = np.arange(4100) % n_classes
    x = np.clip(np.round(y / 500 + rng.normal(size=4100)), -2, 4)
    ordered, table = (gpumi.score_features(x, y, discrete=each, discrete_y=True) for each in ("auto", True))
    assert (ordered.p_values[0] != table.p_values[0]) == has_trend


@pytest.mark.parametrize(("n_values", "has_trend"), [(65_536, True), (65_537, False)])
def test_very_many_labels_take_the_table_test_alone(n_values, has_trend):
    x = (np.arange(140_000) % n_values).astype(str)
    y = np.sin(np.arange(140_000) % n_values) + np.cos(np.arange(140_000) ** 2)
    ordered, table = (gpumi.score_features(x, y, discrete=each) for each in ("auto", True))
    assert (ordered.scores[0] != table.scores[0]) == has_trend


@pytest.mark.parametrize(
    ("n_covariates", "n_rows", "n_products"), [(4, 480, 6), (4, 479, 0), (8, 3000, 28), (9, 3000, 0)]
)
def test_products_take_a_twentieth_of_the_rows_and_at_most_128_columns(rng, n_covariates, n_rows, n_products):
    """Those of two splines with two knots each are four columns, of which one is new."""
    covariates = [Covariate("z", values, None) for values in rng.normal(size=(n_covariates, n_rows))]
    n_splines = 1 + n_covariates * (int(n_rows ** (1 / 3)) - 1)
    assert fit(covariates, np.empty((n_rows, 0))).regression.n_parameters == n_splines + n_products


def test_covariates_must_leave_five_rows(rng):
    x, y = rng.normal(size=(2, 40))
    assert gpumi.score_features(x, y, given=(np.arange(40) % 35).astype(str)).n_rows == 40
    with pytest.raises(ValueError, match="uses up the 40 rows"):
        gpumi.score_features(x, y, given=(np.arange(40) % 36).astype(str))


def test_the_far_tail_in_time_is_tempered():
    assert _less_memory(np.array([-1.0, 20]), np.zeros((2, 64, 64))) == pytest.approx([-1, 20 * np.log(2)])


@pytest.mark.parametrize(("n_rarest", "rows"), [(1, [5, 20]), (12, [12, 48]), (13, [13]), (51, [])])
def test_tail_edges_start_at_five_rows_and_end_at_half_a_bin(n_rarest, rows):
    edges = BinRule.automatic(1000).with_tails(np.array([1000 - n_rarest, n_rarest])).extra
    assert 1000 * np.array(edges) == pytest.approx([*rows, *(1000 - each for each in rows)])


@pytest.mark.parametrize(("n_rows", "n_strata", "n_bins"), [(10**6, 1, 32), (4000, 4, 10), (4000, 2000, 3)])
def test_bins_follow_the_rows_of_a_stratum(n_rows, n_strata, n_bins):
    assert BinRule.automatic(n_rows).within(n_strata).count == n_bins


def test_a_table_varies_at_least_as_one_degree_of_freedom_does():
    assert OneTest.of_table(np.ones(2), np.array([0.1, 4]), already(np.ones(2))).deviation == pytest.approx(
        [0.5**0.5, 2]
    )
