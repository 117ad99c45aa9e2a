"""The p-values of picks, and the rule that stops on them: held to shuffles, to noise and to planted columns."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import gpumi
from gpumi._selection.shortcuts import Sketch
from gpumi._selection.stopping import PickTests
from tests.selection.test_selection import MIXED

FORMS = ["plain", "weights", "repeats", "gaps", "sparse", "given"]


def in_form(form, X, rng):
    """The table and keywords of one way to pass whole numbers."""
    n = len(X)
    return {
        "plain": (X, {}),
        "weights": (X, {"sample_weight": rng.uniform(0.2, 2, n)}),
        "repeats": (X, {"frequency_weight": rng.integers(0, 2, n)}),
        "gaps": (np.where(rng.random(X.shape) < 0.15, np.nan, X), {"missing": "drop"}),
        "sparse": (sparse.csr_array(X), {}),
        "given": (X, {"given": rng.integers(0, 3, n)}),
    }[form]


def blurred(rng, source, share, columns):
    """Three-level columns that copy the source in a share of the rows."""
    shape = (len(source), columns)
    return np.where(rng.random(shape) < share, source[:, None], rng.integers(0, 3, shape))


@pytest.mark.parametrize("form", FORMS)
def test_the_second_p_value_is_the_share_of_shuffles_within_the_first_pick_that_score_higher(rng, form):
    n = 400
    w = rng.integers(0, 3, n)
    x, y = blurred(rng, w, 0.4, 2).T
    table, keywords = in_form(form, np.c_[w, np.where(rng.random(n) < 0.06, y, x)], rng)
    got = gpumi.select_features(table, y, 2, keep=[0], discrete=True, **keywords).p_values[1]

    w, x = (table.toarray() if form == "sparse" else table).T
    w = np.nan_to_num(w, nan=3)  # a pick's gaps are a level of it
    weights = keywords.get("sample_weight", keywords.get("frequency_weight", np.ones(n))) * ~np.isnan(x)
    rows = np.flatnonzero(weights)
    strata, x = ((3 * w + keywords.get("given", 0))[rows].astype(int), x[rows].astype(int))
    by_stratum, shuffled = np.argsort(strata), np.empty((2001, len(rows)), int)
    shuffled[:, by_stratum] = y[rows][np.argsort(strata + rng.random(shuffled.shape), axis=1)]
    shuffled[0] = y[rows]
    tables = np.array([np.bincount(9 * strata + 3 * x + each, weights[rows], 108) for each in shuffled])
    tables = tables.reshape(-1, 12, 3, 3)
    cells, classes = (
        (each * np.log(each + (each == 0))).sum(axis=(1, 2, 3)) for each in (tables, tables.sum(2)[..., None])
    )
    share = np.mean((cells - classes)[1:] >= (cells - classes)[0] - 1e-9)
    assert 0.002 < share < 0.99
    assert 0.9 * share - 0.01 < got < (1.4 if form == "weights" else 1.1) * share + 0.02  # weights err on the safe side


@pytest.mark.parametrize("form", FORMS)
def test_it_stops_after_the_true_columns_though_others_follow_them(rng, form):
    n_extra = 0
    for _ in range(15):
        a, b = rng.integers(0, 3, (2, 1500))
        X = np.c_[a, b, blurred(rng, a, 0.6, 8), blurred(rng, b, 0.6, 8), rng.integers(0, 3, (1500, 12))]
        table, keywords = in_form(form, X, rng)
        if form == "gaps":  # where a pick has a gap, its followers do add to it
            table[:, :2] = X[:, :2]
        picks = gpumi.select_features(table, a + b + rng.normal(size=1500) > 2, **keywords)
        assert set(picks.indices[:2]) == {0, 1}
        assert (picks.p_values < 0.05).all()
        n_extra += len(picks) > 2
    assert n_extra <= 3


@pytest.mark.parametrize("form", FORMS)
def test_noise_gives_no_pick(rng, form):
    runs = (in_form(form, rng.integers(0, 3, (300, 20)), rng) for _ in range(60))
    assert sum(len(gpumi.select_features(X, rng.integers(0, 2, 300), **keywords)) > 0 for X, keywords in runs) <= 8


@pytest.mark.parametrize("missing", ["category", "drop"])
def test_p_values_are_those_of_scoring_given_the_earlier_picks_times_the_rivals(backend, rng, missing):
    X = np.tile(np.indices((3, 3, 3, 3)).reshape(4, -1).T, (6, 1)).astype(float)  # no column tells of another
    y = X @ [1, 0.7, 0.6, 0] + rng.normal(size=len(X)) > 2.3
    X[:81, 0] = X[81:162, 1] = np.nan
    got = backend(gpumi.select_features, X, y, 4, missing=missing)

    def scored(step):
        earlier = np.nan_to_num(X[:, got.indices[:step]], nan=3).astype(str) if step else None  # gaps are a level
        return gpumi.score_features(X, y, given=earlier, missing=missing, engine="array_api").p_values[
            got.indices[step]
        ]

    assert got.indices[-1] == 3
    n_rivals = np.count_nonzero(gpumi.score_features(X, y, missing=missing, engine="array_api").q_values < 0.05)
    assert_allclose(got.p_values[:3], [(n_rivals - step) * scored(step) for step in range(3)], 1e-6)


def test_a_partner_of_one_pick_is_found_after_others_and_is_significant(backend, rng):
    X = rng.integers(0, 2, (1000, 12))
    y = (X[:, 7] ^ X[:, 9]) + 2 * X[:, 3] + 4 * X[:, 5]
    picks = backend(gpumi.select_features, X, y, keep=[7, 3, 5])
    assert picks.indices.tolist() == [7, 3, 5, 9]
    assert picks.p_values[0] > 0.05 > 1e-50 > picks.p_values[3]


def test_a_fixed_count_gives_the_same_picks_and_p_values(rng):
    X = rng.integers(0, 2, (4000, 30))
    y = X[:, :7].sum(axis=1) + rng.normal(size=4000) > 3.5
    stopped, fixed = gpumi.select_features(X, y), gpumi.select_features(X, y, 25)
    assert sorted(stopped.indices) == list(range(7))
    assert stopped.indices.tolist() == fixed.indices[:7].tolist()
    assert_allclose(stopped.p_values, fixed.p_values[:7])
    assert fixed.p_values[7] >= 0.05
    assert f"{fixed.p_values[0]:.1e}" in repr(fixed)
    assert_allclose(fixed.to_pandas()["p_value"], fixed.p_values)


def test_mim_stops_at_the_false_discovery_rate(rng):
    y = rng.integers(0, 3, 500)
    X = np.c_[rng.integers(0, 3, (500, 30)), blurred(rng, y, 0.3, 5)]
    got, scores = gpumi.select_features(X, y, method="mim"), gpumi.score_features(X, y)
    assert got.indices.tolist() == scores.order[: np.count_nonzero(scores.q_values < 0.05)].tolist()
    assert len(got) >= 5
    assert_allclose(got.p_values, scores.q_values[got.indices])


@pytest.mark.parametrize("method", ["auto", "mim"])
def test_p_values_outlive_the_data_and_a_pickle(method):
    X, y, counts = MIXED[0][:, :4].astype(np.uint8), MIXED[1].astype(np.uint8), 1.0 + np.arange(240) % 2
    want = gpumi.select_features(X, y, 3, method=method, frequency_weight=counts).p_values
    got = gpumi.select_features(X, y, 3, method=method, frequency_weight=counts)
    X[:], y[:], counts[:] = 0, 0, 1
    assert_allclose(pickle.loads(pickle.dumps(got)).p_values, want)


@pytest.mark.parametrize("method", ["auto", "mim"])
def test_an_empty_selection_prints_converts_and_plots(method):
    from matplotlib.figure import Figure

    empty = gpumi.select_features([[0, 1], [0, 0], [1, 1], [1, 0]] * 6, [0] * 12 + [1] * 12, method=method)
    assert (len(empty), empty.names, empty.indices.dtype.kind, len(empty.p_values)) == (0, [], "i", 0)
    assert "than chance" in repr(empty)
    assert "0 picked" in empty._repr_html_()
    assert empty.to_pandas().shape == empty.to_polars().shape == (0, 4)
    assert not empty.plot(ax=Figure().subplots()).patches


def test_what_a_pick_determines_comes_after_noise_and_before_constants(backend, rng):
    a = rng.integers(0, 4, 300)
    X = np.c_[np.zeros(300, int), a // 2, a, rng.integers(0, 3, (300, 5))]
    order = backend(gpumi.select_features, X, a + (rng.random(300) < 0.1), 8).indices
    assert order[[0, -2, -1]].tolist() == [2, 1, 0]


def test_an_id_that_only_one_class_has_is_found(rng):
    y, other = rng.integers(0, 2, (2, 600))
    X = np.c_[np.where(y * other, np.arange(1, 601), 0), np.where(rng.random(600) < 0.2, 1 - y, y), other]
    for table in (X, sparse.csc_array(X)):
        picks = gpumi.select_features(table, y, 2, keep=[1], discrete=True)
        assert picks.indices.tolist() == [1, 0]
        assert picks.p_values[1] < 1e-10


def test_a_picks_gaps_cost_later_picks_no_rows(rng):
    y = rng.integers(0, 2, 200)
    X = np.c_[
        np.where(np.arange(200) < 100, y, np.nan), np.where(np.arange(200) < 100, np.nan, y), np.full(200, np.nan)
    ]
    picks = gpumi.select_features(X, y, 3, missing="drop", keep=[0, 2])
    assert (picks.scores[1], picks.p_values[1]) == (0, 1)
    assert picks.p_values[2] < 1e-10
    assert sorted(gpumi.select_features(X, y, missing="drop").indices) == [0, 1]


@pytest.mark.parametrize("method", ["auto", "mim"])
def test_with_too_few_groups_it_warns_and_still_picks(rng, method):
    X = rng.normal(size=(400, 10))
    with pytest.warns(UserWarning, match="with 4 groups.*as if the rows were independent"):
        picks = gpumi.select_features(X, X[:, 3] + rng.normal(size=400), method=method, groups=np.arange(400) % 4)
    assert picks.indices[0] == 3
    assert "4 groups" in repr(picks)


def test_shortcuts_change_no_pick_and_no_p_value(rng, monkeypatch):
    X = rng.normal(size=(1500, 700))
    y = X[:, :7].sum(axis=1) + X[:, 0] * X[:, 1] + 0.05 * X[:, 7] + 0.1 * rng.normal(size=1500)
    X[:, 8] = X[:, 2] + 0.3 * rng.normal(size=1500)
    quick = gpumi.select_features(X, y, keep=[0, 1, 2])
    assert len(quick._test.known) < len(quick) - 3  # beside those that were kept, some needed no fit
    assert set(quick.indices) >= set(range(7))
    monkeypatch.setattr(Sketch, "plainly_passes", lambda *_: False)
    monkeypatch.setattr(PickTests, "worth_testing", lambda _, ranked, problem: ranked)
    full = gpumi.select_features(X, y, keep=[0, 1, 2])
    assert quick.indices.tolist() == full.indices.tolist()
    assert_allclose(quick.p_values, full.p_values, rtol=1e-6)


def test_a_weak_column_that_only_the_picks_reveal_is_found_among_many(rng):
    X = rng.normal(size=(1000, 1500))
    picks = gpumi.select_features(X, X[:, 0] + X[:, 1] + 0.03 * X[:, 700] + 0.05 * rng.normal(size=1000))
    assert sorted(picks.indices[:3]) == [0, 1, 700]


@pytest.mark.parametrize("combine", [np.add, np.multiply, lambda a, b: 10 * a - 10 * b])
def test_what_follows_from_two_picks_gets_no_shortcut(rng, combine):
    X = rng.normal(size=(4000, 4))
    X[:, 1] = X[:, 0] + 0.5 * X[:, 1]
    X[:, 3] = combine(X[:, 0], X[:, 1])
    y = X[:, 2] + X[:, 3] / X[:, 3].std() + rng.normal(size=4000)
    picks = gpumi.select_features(X, y, keep=[0, 1, 2])
    assert (picks.p_values[3:] < 0.05).all()
    assert len(picks) == 3 or combine is np.multiply  # which splines hold only roughly


def test_with_groups_no_pick_scores_more_than_carries_over(backend, rng):
    person = np.repeat(np.arange(100), 10)
    X = np.c_[rng.normal(size=(100, 2))[person], rng.normal(size=1000)]
    y = X @ [1, 0.6, 0.6] + rng.normal(size=100)[person]
    picks = backend(gpumi.select_features, X, y, 3, groups=person)
    alone = gpumi.score_features(X, y, groups=person, engine="array_api").scores
    assert (picks.scores <= alone[picks.indices] + 1e-9).all()
