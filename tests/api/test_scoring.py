"""score_features under default settings."""

import gc
import pickle
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import gpumi
from gpumi._statistics.outcome import Outcome
from tests import reference


def test_scores_are_information_beyond_chance(any_backend, rng):
    y = rng.integers(0, 3, 500)
    X = np.column_stack([rng.integers(0, 5, 500), (y + (rng.random(500) < 0.3)) % 3, np.ones(500, int)])
    result = any_backend(gpumi.score_features, X, y, base=2, discrete=True)
    corrected = reference.per_column(reference.corrected_mutual_info, X, y)
    assert_allclose(result.scores, np.maximum(corrected, 0) / np.log(2), atol=1e-10)
    assert_allclose(result.mutual_info, reference.per_column(reference.mutual_info, X, y) / np.log(2), atol=1e-12)
    assert_allclose(result.target_entropy, reference.entropy(y) / np.log(2))
    assert_allclose(result.p_values, gpumi.score_features(X, y, discrete=True).p_values, rtol=1e-8)
    assert (result.scores[2], result.p_values[2]) == (0, 1)
    assert (result.levels.tolist(), result.top(1), result.n_rows) == ([5, 3, 1], ["x1"], 500)


def test_whole_numbers_are_read_the_way_that_keeps_their_signal(backend, rng):
    income, postcode = np.round(rng.lognormal(10, 1, 6000)), rng.integers(0, 100, 6000)
    y = rng.random(6000) < expit(np.log(income) - 10 + rng.normal(size=100)[postcode])
    result = backend(gpumi.score_features, np.column_stack([income, postcode, rng.integers(0, 100, 6000)]), y)
    assert result.kinds.tolist() == ["binned", "categories", "binned"]
    assert (result.scores > 0.04).tolist() == [True, True, False]


def test_whole_numbers_that_never_repeat_are_a_quantity(rng):
    X = rng.permuted(np.tile(np.arange(500)[:, None], 30), axis=0)
    assert set(gpumi.score_features(X, rng.integers(0, 2, 500)).kinds) == {"binned"}


@pytest.mark.parametrize("weighting", ["none", "random", "balanced"])
def test_labels_that_identify_rows_score_nothing(rng, weighting):
    y = rng.random(4000) < 0.1
    weights = {"none": None, "random": rng.exponential(size=4000), "balanced": np.where(y, 9, 1)}[weighting]
    weak = rng.random(4000) < np.where(y, 0.7, 0.3)
    X = np.column_stack([np.arange(4000), np.arange(4000) // 2, np.arange(4000) % 500, weak]).astype(str)
    result = gpumi.score_features(X, y, sample_weight=weights)
    assert result.top(1) == ["x3"]
    assert result.scores[0] < 1e-4
    assert (result.q_values < 0.05).tolist() == [False, False, False, True]


@pytest.mark.parametrize(
    ("y", "kind"),
    [
        (np.arange(1000) % 10 * 1000, "categories"),
        (np.arange(1000) // 4 * 7, "categories"),
        (np.arange(1000) // 3, "categories"),
        (np.arange(8000) // 4, "categories"),
        (np.arange(8000) // 4 * 7, "categories"),
        (np.arange(1000) * 7, "binned"),
        (np.arange(1000) + 0.5, "binned"),
    ],
)
def test_a_target_is_classes_or_a_quantity(y, kind):
    telling = np.unique(y, return_inverse=True)[1] % 2  # it predicts the classes, and not their bins
    assert gpumi.score_features(telling, y).target_kind == kind


def test_rows_without_a_target_or_a_weight_leave_no_trace(backend, rng):
    X, y = rng.normal(size=(900, 40)), rng.integers(0, 3, 900).astype(float)
    X[:, :20] = np.where(np.arange(900)[:, None] < 300, X[:, :20], rng.integers(0, 9, (900, 20)))
    want = gpumi.score_features(X[300:], y[300:])
    y[:200] = np.nan
    got = backend(gpumi.score_features, X, y, sample_weight=np.arange(900) // 100 != 2)
    assert_allclose(got.scores, want.scores, atol=1e-12)
    assert (got.n_rows, got.kinds.tolist()) == (600, want.kinds.tolist())


def test_ties_go_to_the_lowest_index(backend, rng):
    y = rng.integers(0, 7, 500)
    x = (y + rng.integers(0, 4, 500)) % 9
    X = np.column_stack([rng.permutation(9)[x] for _ in range(40)])
    assert_array_equal(backend(gpumi.score_features, X, y, discrete=True).order, np.arange(40))


def test_a_result_survives_pickling(rng):
    result = gpumi.score_features(rng.normal(size=(99, 4)), rng.integers(0, 2, 99))
    assert_array_equal(pickle.loads(pickle.dumps(result)).q_values, result.q_values)


def test_progress_is_shown_only_when_wanted(rng, capsys):
    X, y = rng.normal(size=(99, 4)), rng.integers(0, 2, 99)
    gpumi.score_features(X, y)
    assert capsys.readouterr() == ("", "")
    gpumi.score_features(X, y, progress=True)
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize("held", [(), ("given",), ("given", "groups")])
def test_a_call_holds_on_to_no_memory(rng, held):
    X, y = rng.normal(size=(200, 4)), rng.integers(0, 2, 200)
    options = {"given": rng.normal(size=200), "groups": np.arange(200) // 4}
    is_alive = weakref.ref(X)
    gc.collect()
    gc.disable()
    try:
        gpumi.score_features(X, y, **{name: options[name] for name in held})
        del X
        assert is_alive() is None
        assert not any(type(each) is Outcome for each in gc.get_objects())
    finally:
        gc.enable()


def test_changing_a_results_arrays_spoils_nothing_that_is_worked_out_later(rng):
    X = rng.integers(0, 3, (200, 4))
    y = X[:, 0] > 0
    changed = gpumi.score_features(X, y)
    changed.scores[:] = changed.mutual_info[:] = 0
    assert_allclose(changed.p_values, gpumi.score_features(X, y).p_values)
    assert changed.top(1) == ["x0"]


@pytest.mark.parametrize("n_rows", [200, 3000])  # counted again, and added up from the tables against its classes
def test_a_target_that_may_be_classes_scores_as_one_that_was_called_a_quantity(backend, rng, n_rows):
    X = rng.integers(0, 3, (n_rows, 3))
    y = 10 * X[:, 0] + rng.binomial(120, 0.5, n_rows)
    got = backend(gpumi.score_features, X, y)
    want = gpumi.score_features(X, y, discrete_y=False)
    assert got.target_kind == "binned"
    assert_allclose([got.scores, got.p_values], [want.scores, want.p_values], atol=1e-9)
