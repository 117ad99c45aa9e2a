import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

import gpumi
from gpumi._arrays import slices
from gpumi._engines.array_api import Engine
from gpumi._engines.numba import bitmaps
from gpumi._targets import shared

N = 600


@pytest.fixture
def X(rng):
    """Quantities, few categories, counts with levels of one row, whole numbers that are read both ways, and an ID."""
    columns = [
        rng.normal(size=N),
        np.maximum(rng.normal(size=N), 0),
        rng.integers(0, 3, N),
        np.r_[[7, 8, 9], rng.integers(0, 2, N - 3)],
        rng.integers(0, 40, N),
        rng.integers(0, 40, N),
        rng.permutation(N),
        np.zeros(N),
    ]
    return np.column_stack(columns)


@pytest.fixture
def Y(rng, X):
    noise = rng.normal(size=(3, N))
    labels = [X[:, 0] + noise[0] > 0.5, X[:, 4] % 2, X[:, 5] // 14, np.ones(N), noise[1] - X[:, 2], X[:, 4]]
    return np.column_stack(labels)


def assert_as_alone(result, X, targets, **keywords):
    assert len(result) == len(targets)
    for place, y in enumerate(targets):
        alone, own = gpumi.score_features(X, y, **keywords), result[result.target_names[place]]
        assert_allclose(result.mutual_info[:, place], alone.mutual_info, atol=1e-12)
        assert_allclose(result.scores[:, place], alone.scores, atol=1e-8)
        assert_allclose(result.p_values[:, place], alone.p_values, rtol=1e-6)
        assert_allclose(result.q_values[:, place], alone.q_values, rtol=1e-6)
        assert_allclose(result.trend[:, place], alone.trend, atol=1e-9)
        for field in ("scores", "mutual_info", "p_values", "trend"):
            assert_allclose(getattr(own, field), getattr(result, field)[:, place], rtol=1e-12)
        assert_array_equal(own.levels, alone.levels)
        assert_array_equal(own.kinds, alone.kinds)
        assert (own.n_rows, own.target_kind) == (alone.n_rows, alone.target_kind)
        assert own.target_entropy == pytest.approx(alone.target_entropy)


def test_each_target_scores_as_it_does_alone(backend, X, Y):
    X, Y = X[:, :4], Y[:, [0, 2, 4]]
    result = backend(gpumi.score_targets, X, Y)
    assert_as_alone(result, X, Y.T)
    assert (result.direction[0, 0], result.direction[2, 2]) == (1, -1)


def test_labels_meet_every_kind_of_column_on_each_back_end(backend, rng, X):
    X[::9, 0] = X[::11, 2] = np.nan
    X = np.c_[X, X[:, 4] > 19, np.r_[rng.integers(0, 300, N - 1), 300]]
    Y = np.c_[X[:, 0] > 0.5, X[:, 4] % 2, X[:, 5] > 30, np.arange(N) < 9, np.arange(N) % 2] * 3 - 1
    result = backend(gpumi.score_targets, X, Y)
    assert_as_alone(result, X, Y.T)
    assert [result[label].kinds[4] for label in range(3)] == ["binned", "categories", "binned"]


def test_labels_meet_text_and_declared_categories(rng, X, Y):
    table = pd.DataFrame({"text": np.array(["a", "b", "c"])[X[:, 2].astype(int)], "flag": X[:, 0] > 0, "code": X[:, 2]})
    labels = pd.DataFrame({"sick": np.where(Y[:, 0], "yes", "no"), "half": Y[:, 1] / 2, "odd": Y[:, 1]})
    result = gpumi.score_targets(table, labels, discrete=["code"])
    assert_as_alone(result, table, [labels[name] for name in labels], discrete=["code"])


def test_columns_and_labels_may_come_in_batches(rng, monkeypatch):
    X = rng.normal(size=(N, 9))
    Y = X[:, :5] + rng.normal(size=(N, 5)) > 0.5
    monkeypatch.setattr(Engine, "labels_at_once", 2)
    monkeypatch.setattr(Engine, "batches", lambda self, length, _: slices(length, 4))
    assert_as_alone(gpumi.score_targets(X, Y), X, Y.T)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, pd.DataFrame])
def test_every_kind_of_column_target_and_container(container, X, Y):
    result = gpumi.score_targets(container(X), container(Y), base=2)
    assert_as_alone(result, X, Y.T, base=2)
    assert_array_equal(result.direction, gpumi.score_targets(X, Y).direction)


@pytest.mark.parametrize("container", [np.asarray, sparse.csc_array])
def test_each_class_stands_against_the_rest(container, rng, X):
    kind = np.where(rng.random(N) < 0.1, np.nan, X[:, 2] + 5)
    result, has_kind = gpumi.score_targets(container(X), kind), ~np.isnan(kind)
    assert list(result) == ["5", "6", "7"]
    assert result[6] is result[6.0] is result["6"]
    assert_as_alone(result, X[has_kind], [kind[has_kind] == each for each in (5, 6, 7)])


def test_classes_on_each_back_end(backend, X):
    result = backend(gpumi.score_targets, X[:, :3], X[:, 2].astype(int))
    assert_as_alone(result, X[:, :3], [X[:, 2] == each for each in range(3)])
    assert_array_equal(result.direction[2, [0, 2]], [-1, 1])


@pytest.mark.parametrize(
    "keyword", ["given", "groups", "time", "sample_weight", "frequency_weight", "missing", "missing_values", "bins"]
)
def test_the_keywords_mean_what_they_do_alone(keyword, rng, X, Y):
    X[::7, 2], Y = -9 if keyword == "missing_values" else np.nan, Y[:, [0, 2, 4]]
    values = {
        "given": rng.integers(0, 3, N),
        "groups": rng.integers(0, 60, N),
        "time": np.arange(N),
        "sample_weight": rng.random(N) * (np.arange(N) > 9),
        "frequency_weight": rng.integers(0, 3, N),
        "missing": "drop",
        "missing_values": -9,
        "bins": 5,
    }
    keywords = {keyword: values[keyword]}
    assert_as_alone(gpumi.score_targets(X, Y, **keywords), X, Y.T, **keywords)


def test_a_missing_label_costs_only_its_own_target_the_row(X, Y):
    X, Y = X[:, 2:4], Y[:, :3]
    Y[::3, 1] = np.nan
    assert_as_alone(gpumi.score_targets(X, Y), X, Y.T)
    with pytest.raises(ValueError, match="column 1 of Y has missing"):
        gpumi.score_targets(X, Y, missing="raise")


@pytest.mark.parametrize("keyword", [None, "given", "sample_weight"])
def test_common_labels_have_no_tails_and_rare_ones_share_the_rarest(keyword, rng, monkeypatch):
    X = rng.normal(size=(4000, 3))
    ranks = stats.rankdata(X, axis=0)
    Y = np.c_[ranks[:, 0] > 3990, X[:, 1] > 0, X[:, 2] > 1, X[:, 2], ranks[:, 1] > 3940]
    keywords = {keyword: 1 + rng.random(4000)} if keyword else {}
    found, edges = [], Engine.edges
    monkeypatch.setattr(Engine, "edges", lambda self, block, *rest: found.append(block) or edges(self, block, *rest))
    result = gpumi.score_targets(X, Y, **keywords)
    assert sum(block.shape[1] == 3 for block in found) == 2
    for place in range(4):
        alone = gpumi.score_features(X, Y[:, place], **keywords)
        assert_allclose(result.scores[:, place], alone.scores, atol=1e-8)
        assert_allclose(result.p_values[:, place], alone.p_values, rtol=1e-6)
    assert_array_equal(result[4].levels, result[0].levels)
    assert (result[4].levels > gpumi.score_features(X, Y[:, 4], **keywords).levels).all()
    assert_array_equal(result.scores.argmax(axis=0), [0, 1, 2, 2, 1])


def test_a_label_that_only_a_subgroup_has_gets_its_own_edges(rng):
    X = rng.normal(size=(2000, 2))
    Y = np.c_[np.where(X[:, 0] > 1.5, X[:, 0] > 1.9, np.nan), X[:, 1] > 0]
    result = gpumi.score_targets(X, Y)
    assert_as_alone(result, X, Y.T)
    assert result.scores[0, 0] > 0.4


def test_classes_are_scored_beside_what_is_held_fixed_which_is_read_once(rng, monkeypatch):
    kind = rng.integers(0, 3, N)
    depth = rng.normal(size=N) + kind
    X = pd.DataFrame({"idle": depth + rng.normal(size=N), "marker": rng.poisson(1 + 2 * (kind == 1)), "depth": depth})
    keywords = {"given": ["depth"], "groups": np.arange(N) // 10}
    calls, read = [], shared.read_covariates
    monkeypatch.setattr(shared, "read_covariates", lambda *arguments: calls.append(1) or read(*arguments))
    result = gpumi.score_targets(X, kind, **keywords)
    assert len(calls) == 1
    assert_as_alone(result, X, [kind == each for each in range(3)], **keywords)
    assert result.top(1, "up")["1"] == ["marker"]
    assert "60 groups; held fixed: depth" in " ".join(repr(result).split())


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kinds", [["quantity"], ["batch"], ["quantity", "batch"]], ids="+".join)
def test_targets_beside_covariates_share_the_codes_of_x(container, kinds, rng, X, Y):
    held = pd.DataFrame({"quantity": X[:, 0] + rng.normal(size=N), "batch": rng.integers(0, 3, N)})[kinds]
    assert_as_alone(gpumi.score_targets(container(X), Y, given=held), X, Y.T, given=held)


def test_classes_beside_a_covariate_encode_x_once(backend, rng, monkeypatch):
    X, kind, depth = rng.normal(size=(200, 5)), rng.integers(0, 3, 200), rng.normal(size=200)
    calls, level_summer = [], Engine.level_summer
    monkeypatch.setattr(Engine, "level_summer", lambda *arguments: calls.append(1) or level_summer(*arguments))
    result = backend(gpumi.score_targets, X, kind, given=depth)
    assert len(calls) == 1
    assert_as_alone(result, X, [kind == each for each in range(3)], given=depth)


def test_a_class_that_the_covariates_determine_is_named(X):
    kind = np.array(["B", "NK", "T"])[X[:, 2].astype(int)]
    with pytest.raises(ValueError, match="for the target 'NK': given holds the target"):
        gpumi.score_targets(X[:, :2], kind, given=kind == "NK")


def test_an_id_is_refused(X):
    with pytest.raises(ValueError, match="600 values in 600 rows, as an ID does"):
        gpumi.score_targets(X, np.arange(N).astype(str))
    assert len(gpumi.score_targets(X[:, 0], (np.arange(N) // 3).astype(str))) == N // 3


@pytest.mark.parametrize("order", "CF")
def test_labels_meet_many_bins_in_the_adders(rng, order, monkeypatch):
    X = np.asarray(rng.normal(size=(900, 70)), np.float32, order=order)
    Y = np.c_[X[:, :2] > 0.3, X[:, 2] > -1, np.digitize(X[:, 69], [-1, 1]), np.zeros(900)]
    calls, counted = [], bitmaps.Bitmaps.counted
    monkeypatch.setattr(bitmaps.Bitmaps, "counted", lambda *arguments: calls.append(1) or counted(*arguments))
    assert_as_alone(gpumi.score_targets(X, Y, bins=24, engine="numba"), X, Y.T, bins=24)
    assert calls


def test_noise_is_seldom_significant(rng):
    result = gpumi.score_targets(rng.normal(size=(1000, 100)), rng.random((1000, 20)) < np.linspace(0.01, 0.5, 20))
    assert 0.02 < (result.p_values < 0.05).mean() < 0.07
    assert (result.q_values < 0.05).any(axis=0).sum() <= 3


def test_direction_is_the_sign_of_the_rank_correlation(rng):
    X, Y = rng.poisson(1, (300, 9)), rng.integers(0, 2, (300, 5))
    assert_array_equal(gpumi.score_targets(X, Y).direction, np.sign(stats.spearmanr(X, Y).statistic[:9, 9:]))


def test_labels_without_an_order_have_no_direction(rng):
    level = rng.integers(0, 3, 300)
    table = pd.DataFrame({"number": level, "text": np.array(["a", "b", "c"])[level], "flag": level == 0})
    result = gpumi.score_targets(table.assign(flat=1), table)
    assert_array_equal(result.direction, [[0, 0, -1], [0, 0, 0], [0, 0, 1], [0, 0, 0]])


def test_direction_follows_covariates_weights_and_gaps(rng):
    batch = rng.integers(0, 2, 2000)
    x = rng.normal(size=2000) + 6 * batch
    Y = np.c_[rng.normal(size=2000) - x + 12 * batch]
    assert gpumi.score_targets(x, Y).direction == 1
    assert gpumi.score_targets(x, Y, given=batch).direction == -1
    assert gpumi.score_targets(x, Y, sample_weight=batch + 1e-3).direction == -1
    assert gpumi.score_targets(x, np.where(batch[:, None], Y, np.nan)).direction == -1


@pytest.fixture
def cells(rng):
    kind = rng.choice(["B", "NK", "T"], N)
    rates = {"up": 0.3 + 1.5 * (kind == "B"), "off": 4.0 * (kind != "B"), "flat": np.ones(N)}
    return pd.DataFrame({name: rng.poisson(rate) for name, rate in rates.items()}).assign(kind=kind)


def test_markers_say_which_way(cells):
    result = gpumi.score_targets(cells, "kind")
    assert list(result.names) == ["up", "off", "flat"]
    assert [result.top(1, way)["B"] for way in (None, "up", "down")] == [["off"], ["up"], ["off"]]
    with pytest.raises(ValueError, match="direction"):
        result.top(1, "sideways")
    with pytest.raises(KeyError, match="did you mean 'NK'"):
        result["nk"]


def test_names_pick_the_targets(cells):
    result = gpumi.score_targets(cells, ["kind", "up"])
    assert (list(result.names), list(result.target_names)) == (["off", "flat"], ["kind", "up"])
    assert list(gpumi.score_targets(cells, ["kind"]).target_names) == ["kind"]
    from_array = gpumi.score_targets(cells.iloc[:, :3].to_numpy(), ["b", "a"], names=["a", "b", "c"])
    assert (list(from_array.names), list(from_array.target_names)) == (["c"], ["b", "a"])


def test_the_result_prints_converts_plots_and_pickles(cells):
    from matplotlib.figure import Figure

    result = pickle.loads(pickle.dumps(gpumi.score_targets(cells.rename(columns={"up": "<b>$^$"}), "kind")))
    table = result.to_pandas()
    assert list(table) == ["target", "feature", "score", "mutual_info", "p_value", "q_value", "trend", "direction"]
    assert table.iloc[0].tolist()[:3] == ["B", "off", result.scores[1, 0]]
    assert table.direction[:2].tolist() == [-1, 1]
    assert result.to_polars().shape == table.shape == (9, 8)
    assert repr(result).startswith("3 features against 3 targets")
    assert "<b>" not in result._repr_html_()
    ax = result.plot(2, ax=Figure().subplots())
    ax.figure.draw_without_rendering()
    assert [label.get_text() for label in ax.get_yticklabels()] == ["off", "<b>$^$"]
    assert ax.images[0].get_array()[0, 0] == -result.scores[1, 0]


def test_the_wrong_shape_of_target_points_to_the_other_call(X, Y):
    with pytest.raises(ValueError, match="score_targets"):
        gpumi.score_features(X, Y)
    with pytest.raises(ValueError, match="quantity; use score_features"):
        gpumi.score_targets(X, Y[:, 4])


def test_the_order_of_joined_labels_changes_nothing(rng):
    X = rng.normal(size=(N, 6))
    Y = X + rng.normal(size=X.shape) > 0.5
    forward, backward = (gpumi.score_features(X[9:], gpumi.joint(each)[9:]) for each in (Y, Y[:, ::-1]))
    assert forward.target_kind == "categories"
    assert_allclose(forward.scores, backward.scores, atol=1e-12)
    assert gpumi.score_features(X, gpumi.joint(Y) / 7).target_kind == "binned"
