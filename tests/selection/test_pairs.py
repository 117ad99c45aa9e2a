"""top_pairs: its scores, its search and its p-values."""

import itertools
import signal
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special

import gpumi
from gpumi._pairs import fitting, screen, synergy
from gpumi._statistics import interaction, significance
from gpumi._statistics.null import Null, NullShape
from tests import reference
from tests.selection.test_selection import MIXED


def slow_score(x, w, y):
    """G left by the model without a three-way term, less its null mean; for columns that share no block structure."""
    table = np.zeros([len(np.unique(each)) for each in (x, w, y)])
    np.add.at(table, tuple(reference.labels(each) for each in (x, w, y)), 1)
    fitted = np.ones_like(table)
    for axis in [0, 1, 2] * 100:
        fitted *= table.sum(axis, keepdims=True) / (fitted.sum(axis, keepdims=True) + 1e-300)
    pair, *alone = (reference.expected_mutual_info(each, y) for each in (reference.labels(x, w), x, w))
    return special.rel_entr(table, fitted).sum() - len(y) * max(pair - sum(alone), 0)


def coin(rng, logits):
    return rng.random(len(logits)) < special.expit(logits)


def all_pairs(X, y, **keywords):
    return gpumi.top_pairs(X, y, X.shape[1] * (X.shape[1] - 1) // 2, **keywords)


def assert_same(got, want):
    assert got.indices.tolist() == want.indices[: len(got)].tolist()
    assert_allclose(got.scores, want.scores[: len(got)], rtol=0, atol=1e-9)
    assert_allclose(got.p_values, want.p_values[: len(got)], rtol=1e-6)


@pytest.mark.parametrize("case", ["plain", "given", "drop"])
def test_scores_are_what_the_additive_model_leaves(backend, rng, case):
    X, strata = rng.integers(0, [2, 3, 3, 4, 7], (900, 5)).astype(float), rng.integers(0, 1 + (case == "given"), 900)
    y = coin(rng, X[:, 0] * X[:, 1] - 1) + 1 * coin(rng, X[:, 2] - 1)
    X[:, 1:3][rng.random((900, 2)) < 0.2 * (case == "drop")] = np.nan
    keywords = {"plain": {}, "given": {"given": backend.array(strata)}, "drop": {"missing": "drop"}}[case]
    got = backend(all_pairs, X, y, **keywords)
    for pair, score in zip(got.indices, got.scores, strict=True):
        has_both = ~np.isnan(X[:, pair]).any(axis=1)
        parts = (has_both & (strata == each) for each in np.unique(strata))
        want = sum(slow_score(*X[rows][:, pair].T, y[rows]) for rows in parts)
        assert score * has_both.sum() == pytest.approx(want, abs=0.1)
    assert got.indices[0].tolist() == [0, 1]


def searched(rng, kind, n=400, width=48):
    X = rng.integers(0, 3, (n, width)).astype(float)
    match kind:
        case "noise":
            return X, rng.integers(0, 2, n)
        case "planted":
            return X, coin(rng, 4 * (X[:, 0] == X[:, 1]) + 3 * (X[:, 2] == X[:, 40]) + X[:, 4] - 3)
        case "ties":
            X[:, 20:40], X[:, 40:] = X[:, :20] * (np.arange(20) < 6), 0
            X[:, 6:20] = X[:, [0]]
            return X, coin(rng, 3 * (X[:, 0] == X[:, 1]) - 1)
    X = rng.normal(size=(n, 1)) + 0.6 * rng.normal(size=(n, width))
    X[:, 44:] = rng.integers(0, [2, 2, 9, 60], (n, 4))
    return X, X[:, 0] + X[:, 1] * X[:, 2] + rng.normal(size=n)


@pytest.fixture
def fitted(monkeypatch):
    """The unadjusted p-values of each batch of pairs that is fitted."""
    batches = []

    def record(cells, n_pairs, outcome, needs):
        scores, p_values = interaction.measure_interactions(cells, n_pairs, outcome, needs._replace(ceiling=1))
        batches.append(p_values)
        return scores, p_values

    monkeypatch.setattr(fitting, "measure_interactions", record)
    return batches


@pytest.fixture
def eager_screen(monkeypatch):
    """So that a small table is searched as a large one is."""
    monkeypatch.setattr(screen, "_FEWEST_PAIRS", 1)
    monkeypatch.setattr(synergy, "_FEWEST_FITS", 8)


@pytest.mark.usefixtures("eager_screen")
@pytest.mark.parametrize("kind", ["noise", "planted", "ties", "correlated"])
@pytest.mark.parametrize("case", ["plain", "given", "drop", "sample_weight", "frequency_weight", "sparse", "all"])
@pytest.mark.slow
def test_screening_gives_the_result_of_fitting_all(rng, fitted, kind, case):
    X, y = searched(rng, kind)
    keywords = {
        "given": {"given": np.arange(400) % 3},
        "drop": {"missing": "drop"},
        "sample_weight": {"sample_weight": rng.random(400)},
        "frequency_weight": {"frequency_weight": rng.integers(1, 3, 400)},
        "all": {"given": np.arange(400) % 2, "missing": "drop", "frequency_weight": 1 + (np.arange(400) < 9)},
    }.get(case, {})
    if "missing" in keywords:
        X[:, ::5][rng.random(X[:, ::5].shape) < 0.1] = np.nan
    want = all_pairs(X, y, **keywords)
    for k in (30, 2):
        fitted.clear()
        assert_same(gpumi.top_pairs(sparse.csr_array(X) if case == "sparse" else X, y, k, **keywords), want)
    assert kind == "correlated" or sum(map(len, fitted)) < len(want) / 2


@pytest.mark.usefixtures("eager_screen")
@pytest.mark.parametrize("given", [None, np.arange(400) % 2], ids=["plain", "given"])
def test_every_engine_screens_alike(backend, rng, given):
    X, y = searched(rng, "correlated")
    X = X[:, 36:].copy()
    X[:40, 1] = np.nan
    want = all_pairs(X, y, given=given, missing="drop")
    assert_same(backend(gpumi.top_pairs, X, y, 3, given=given, missing="drop"), want)


def test_ties_are_not_all_fitted(fitted):
    got = gpumi.top_pairs(np.zeros((50, 300), np.uint8), np.arange(50) % 2, 3)
    assert got.indices.tolist() == [[0, 1], [0, 2], [0, 3]]
    assert sum(map(len, fitted)) < 1000


def test_the_screen_passes_all_that_is_barely_significant():
    means = np.geomspace(1e-3, 1e7, 200)
    for level, scale in itertools.product([0.05, 0.01, 1e-4, 1e-8, 1e-16], [1, 1.1, 3, 100]):
        shapes = np.maximum(means / scale, 0.5)
        barely = means + scale * (special.gammainccinv(shapes, level) - shapes)
        assert interaction.prospects(barely, means, np.ones(1), level)[1].all()


@pytest.mark.parametrize("level", [0.05, 1e-4, 1e-16])
def test_the_ceiling_on_p_values_makes_nothing_below_the_screen_significant(level):
    """Thin tables have a null mean of more than half their degrees of freedom, and any variance."""
    mean = np.geomspace(1e-3, 1e7, 200)
    floor = np.maximum(mean + interaction.least_excess(np.sqrt(mean), level), 0)
    ones = np.ones(200)
    for scale, share in itertools.product([1, 3, 100], [0.3, 2, 10]):
        shape = NullShape(mean, scale * mean, share * mean, ones, 0 * ones, ones, np.zeros((200, 3), int))
        assert (significance.p_values(floor, shape, Null(np.ones(2))) >= level).all()


@pytest.mark.parametrize("given", [False, True])
def test_frequency_weights_are_repeated_rows(backend, rng, given):
    X, y = searched(rng, "correlated")
    X, strata, counts = X[:, [0, 1, 2, 44, 46]], np.arange(400) % 2 * given, rng.integers(0, 4, 400)
    X[:50, 0] = np.nan
    rows = np.repeat(np.arange(400), counts)
    want = all_pairs(X[rows], y[rows], given=strata[rows] if given else None, missing="drop")
    got = backend(all_pairs, X, y, given=strata if given else None, missing="drop", frequency_weight=counts)
    assert want.p_values[0] < 0.05
    assert_same(got, want)


@pytest.mark.parametrize("case", ["classes", "quantity", "levels", "given", "weights", "gaps", "sparse", "blocks"])
def test_p_values_hold_to_shuffles(rng, fitted, case):
    X, y, keywords = rng.integers(0, 3, (2000, 16)).astype(float), rng.integers(0, 2, 2000), {}
    match case:
        case "quantity":
            X, y = rng.normal(size=X.shape), rng.exponential(size=2000)
        case "levels":
            X, keywords = rng.integers(0, 25, X.shape), {"discrete": True}
        case "blocks":
            X, keywords = X + 3 * rng.integers(0, 30, (2000, 1)), {"discrete": True}
        case "given":
            keywords = {"given": rng.integers(0, 10, 2000)}
        case "weights":
            keywords = {"sample_weight": rng.lognormal(0, 0.5, 2000)}
        case "gaps":
            X[rng.random(X.shape) < np.linspace(0, 0.7, 16)], keywords = np.nan, {"missing": "drop"}
        case "sparse":
            X = sparse.csc_array(X * (rng.random(X.shape) < 0.2))
    for _ in range(8):
        all_pairs(X, rng.permutation(y), **keywords)
    p_values = np.concatenate(fitted)
    assert 0.004 < np.mean(p_values < 0.05) < 0.075
    assert np.mean(p_values < 0.002) < 0.008


@pytest.mark.parametrize("case", ["classes", "quantity", "given", "weights", "gaps", "sparse"])
def test_effects_that_add_up_do_not_interact(rng, case):
    X, strata = rng.binomial(2, 0.3, (20_000, 5)).astype(float), rng.integers(0, 3, 20_000)
    X[:, 1] = np.where(rng.random(20_000) < 0.7, X[:, 0], X[:, 1])
    total = X[:, 0] + X[:, 1] + 1.5 * X[:, 2] - 2
    y = total + rng.laplace(size=20_000) if case == "quantity" else coin(rng, total + (case == "given") * strata)
    if case == "gaps":  # they come together, and more often in one class
        X[(rng.random((20_000, 1)) < 0.4 * y[:, None]) & (rng.random(X.shape) < 0.5)] = np.nan
    keywords = {"given": {"given": strata}, "weights": {"sample_weight": 1 + 3 * y}, "gaps": {"missing": "drop"}}
    got = gpumi.top_pairs(sparse.csr_array(X) if case == "sparse" else X, y, 1, **keywords.get(case, {}))
    assert got.p_values[0] > 0.01


@pytest.mark.parametrize("is_binned", [False, True])
@pytest.mark.parametrize("is_continuous", [False, True])
def test_a_pair_must_interact_within_the_strata(rng, is_binned, is_continuous):
    z = rng.normal(size=8000) if is_continuous else rng.choice([-1, 1], 8000)
    X = rng.normal(size=(8000, 6))
    X[:, :2] += 2 * z[:, None]  # these stand in for the covariate, with which column 2 interacts
    signal = 1.5 * z * X[:, 2] + z + X[:, 3] * X[:, 4]
    y = signal + rng.normal(size=8000) if is_binned else coin(rng, signal)

    def hits(**keywords):
        got = all_pairs(X, y, **keywords)
        return {tuple(pair) for pair in got.indices[got.p_values < 0.01].tolist()}

    assert hits() >= {(0, 2), (1, 2), (3, 4)}
    assert hits(given=z) == {(3, 4)}


@pytest.mark.parametrize("kind", ["sum", "skewed", "threshold", "whole numbers", "classes", "given"])
def test_an_exact_sum_is_no_interaction(rng, kind):
    X = rng.normal(size=(30_000, 3))
    X = {"skewed": np.exp(X), "whole numbers": np.floor(X % 0.1 * 100), "classes": np.floor(X % 0.1 * 100)}.get(kind, X)
    total = X[:, 0] + X[:, 1]
    y = {"threshold": total > 0, "whole numbers": total > 9, "given": total + X[:, 2]}.get(kind, total)
    got = gpumi.top_pairs(X[:, :2], y, 1, given=X[:, 2] if kind == "given" else None, engine="array_api")
    assert got.p_values[0] > 0.05


@pytest.mark.parametrize("kind", ["xor", "three classes", "twelve classes", "rare and large", "outliers"])
def test_the_additive_fit_leaves_real_interactions_their_p_values(rng, monkeypatch, kind):
    X = rng.integers(0, 12, (6000, 2))
    y = X.sum(axis=1) % {"xor": 2, "three classes": 3}.get(kind, 12)
    if kind == "rare and large":
        X = X // 11
        y = 20 * X.prod(axis=1) + rng.normal(size=6000)
    elif kind == "outliers":
        y = 2 * (y % 2) + rng.normal(size=6000) + 300 * (np.arange(6000) == 0)
    got = gpumi.top_pairs(X, y, 1, discrete=True, engine="array_api")
    monkeypatch.setattr(synergy, "additive_p_value", lambda *_: 0.0)
    assert got.p_values[0] == gpumi.top_pairs(X, y, 1, discrete=True, engine="array_api").p_values[0]
    assert got.p_values[0] < 0.01


def test_a_pair_that_only_adds_up_goes_behind_one_that_interacts(rng, monkeypatch):
    X = rng.normal(size=(30_000, 4))
    confirmed = all_pairs(X, y := X[:, 0] + X[:, 1] + X[:, 2] * X[:, 3], engine="array_api")
    monkeypatch.setattr(synergy, "additive_p_value", lambda *_: 0.0)
    assert_same(all_pairs(X, y, engine="array_api"), confirmed)

    y = X[:, 0] * X[:, 1] + 0.5 * X[:, 2] * X[:, 3]
    monkeypatch.setattr(synergy, "additive_p_value", lambda _, __, pair: 0.1 * (pair[0] != 2))
    got = gpumi.top_pairs(X, y, 2, engine="array_api")
    assert got.indices.tolist() == [[2, 3], [0, 1]]
    assert got.p_values[1] == pytest.approx(0.1 * 6)
    assert gpumi.top_pairs(X, y, 1, engine="array_api").indices.tolist() == [[2, 3]]


@pytest.mark.parametrize("is_binned", [False, True])
def test_proxies_of_many_covariates_do_not_interact(rng, is_binned):
    Z = rng.normal(size=(6000, 4))
    X = np.c_[Z + 0.5 * rng.normal(size=Z.shape), rng.normal(size=(6000, 4))]
    signal = Z[:, 0] * Z[:, 1] + Z[:, 2] ** 2 + Z[:, 3] + X[:, 4] * X[:, 5] - 1
    y = signal + rng.normal(size=6000) if is_binned else coin(rng, signal)
    assert (gpumi.top_pairs(X, y, 2, engine="array_api").p_values < 0.01).all()
    got = gpumi.top_pairs(X, y, 2, given=Z, engine="array_api")
    assert got.indices[0].tolist() == [4, 5]
    assert (got.p_values < 0.01).tolist() == [True, False]


def test_rare_variants_that_each_cause_a_rare_class_do_not_interact(rng):
    X, strata = rng.binomial(2, 0.05, (30_000, 3)), rng.normal(size=30_000)
    assert gpumi.top_pairs(X, coin(rng, 2 * X.sum(axis=1) - 4), 1, given=strata).p_values[0] > 0.01


def test_importances_in_thin_strata(rng):
    X, strata, weights = rng.integers(0, 2, (6000, 5)), rng.normal(size=6000), rng.uniform(1, 3, 6000)
    y = coin(rng, 2 * (X[:, 0] ^ X[:, 1]) + X[:, 2] + X[:, 3] + strata - 2)
    got = gpumi.top_pairs(X, y, 2, given=strata, sample_weight=weights * np.exp(strata / 2))
    assert got.indices[0].tolist() == [0, 1]
    assert (got.p_values < 0.01).tolist() == [True, False]


def test_ids_constants_and_columns_that_never_meet_score_nothing(rng):
    X, y = rng.integers(0, 2, (3000, 5)).astype(float), rng.normal(size=3000)
    X[:, 0], X[:, 1], X[:, 2], X[:1500, 3], X[1500:, 4] = rng.permutation(3000), np.arange(3000), 7, np.nan, np.nan
    y[:2] = np.inf, -np.inf
    got = all_pairs(X, y, discrete=True, missing="drop")
    assert_allclose(got.scores, 0, atol=1e-9)
    assert (got.p_values == 1).all()


def test_a_pair_among_many_tiles_and_ties(rng):
    X = rng.normal(size=(1500, 600))
    X[:, 590] = X[:, 17]
    y = (X[:, 17] > 0) ^ (X[:, 412] > 0) ^ (rng.random(1500) < 0.2)
    got = gpumi.top_pairs(X, y, 3, n_jobs=3)
    assert got.names[:2] == [("x17", "x412"), ("x412", "x590")]
    assert (got.p_values < 0.05).tolist() == [True, True, False]


def mixed_noise(rng, n):
    return rng.integers(0, rng.choice([2, 3, 6, 20, 60, 400], 150), (n, 150))


def test_many_levelled_noise_does_not_crowd_out_a_weak_pair(rng):
    X = mixed_noise(rng, 4000)[:, :60]
    X[:, [3, 59]] = rng.integers(0, 2, (4000, 2))
    y = X[:, 3] ^ X[:, 59] ^ (rng.random(4000) < 0.43)
    got = gpumi.top_pairs(X, y, 3, discrete=True)
    assert got.indices[0].tolist() == [3, 59]
    assert got.scores[0] < got.scores[1]
    assert (got.p_values < 0.05).tolist() == [True, False, False]


@pytest.mark.parametrize("share", [0.5, 0.03])
def test_the_best_of_many_noise_pairs_is_no_hit(rng, share):
    smallest = []
    for _ in range(8):
        X, y = mixed_noise(rng, 500)[:, :24], rng.random(500) < share
        X[:, 0] = y ^ (rng.random(500) < 0.2)  # a main effect is no interaction
        smallest.append(gpumi.top_pairs(X, y, 5, discrete=True).p_values.min())
    assert np.sum(np.array(smallest) < 0.05) <= 1


def test_k_must_be_a_number_of_pairs():
    with pytest.raises(ValueError, match="from 1 to 45"):
        gpumi.top_pairs(*MIXED, 46)
    with pytest.raises(ValueError, match="two columns"):
        gpumi.top_pairs(MIXED[1], MIXED[1], 1)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.slow
def test_ctrl_c_stops_a_search_that_would_take_hours():
    code = "import gpumi, signal, numpy as np; signal.signal(signal.SIGINT, signal.default_int_handler); "
    code += "X = np.random.default_rng(0).integers(0, 2, (64, 2_000_000), 'u1'); "
    code += "gpumi.top_pairs(X, X[:, 0], 1, n_jobs=2, progress=True)"
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.PIPE, text=True) as search:
        try:
            assert any(line.startswith("pairs") for line in search.stderr)
            search.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in search.communicate(timeout=60)[1]
        finally:
            search.kill()
