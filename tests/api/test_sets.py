"""score_set."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gpumi


def spread_out(rng, n_rows, n_classes):
    """The classes lie far apart, under a noise that all columns share and that hides them from each."""
    y = rng.integers(0, n_classes, n_rows)
    shared = 3 * rng.normal(size=(n_rows, 4)) @ rng.normal(size=(4, 40))
    return rng.normal(size=(n_rows, 40)) + rng.normal(size=(n_classes, 40))[y] + shared, y


@pytest.mark.parametrize("n_classes", [2, 5, 60])
def test_columns_that_say_little_alone_say_all_together(rng, n_classes):
    X, y = spread_out(rng, 3000, n_classes)
    found = gpumi.score_set(X, y)
    assert gpumi.score_features(X, y).scores.max() < 0.2 * np.log(n_classes)
    assert 0.75 * np.log(n_classes) < found.score <= found.target_entropy <= np.log(n_classes)
    assert found.p_value < 1e-20
    assert found.n_rows == 3000


def test_nearly_perfect_sets_are_still_told_apart(rng):
    y = rng.random(2000) < 0.3
    good, perfect = (gpumi.score_set(rng.normal(size=(2000, 3)) + gap * y[:, None], y) for gap in (3, 9))
    assert good.score < perfect.score - 0.01
    assert perfect.score == pytest.approx(perfect.target_entropy, abs=0.01)


def test_a_quantity_gets_a_close_lower_bound(rng):
    X = rng.normal(size=(5000, 20))
    y = X.sum(axis=1) / np.sqrt(20) + rng.normal(size=5000)
    assert 0.4 < gpumi.score_set(X, y, base=2).score < 0.53  # half a bit
    X[0, 0] = y[1] = 1e30
    assert 0.4 < gpumi.score_set(X * np.logspace(-8, 8, 20) + 1e3, y, base=2).score < 0.53


@pytest.mark.parametrize("shape", [(300, 5), (60, 400)])
@pytest.mark.parametrize("n_classes", [2, 4, None])
def test_noise_scores_nothing(rng, shape, n_classes):
    targets = rng.integers(0, n_classes, (30, shape[0])) if n_classes else rng.normal(size=(30, shape[0]))
    results = [gpumi.score_set(rng.normal(size=shape), y) for y in targets]
    assert np.mean([each.score for each in results]) < 1.5 / shape[0]
    assert sum(each.p_value < 0.05 for each in results) <= 4


def test_more_columns_than_rows(rng):
    y = rng.integers(0, 2, 150)
    assert gpumi.score_set(rng.normal(size=(150, 1000)) + 0.3 * y[:, None], y, base=2).score > 0.7


def test_groups_stop_a_fit_from_recognising_people(rng):
    person = np.repeat(np.arange(60), 20)
    table = pd.DataFrame(rng.normal(size=(60, 80))[person]).add_prefix("x").assign(person=person)
    y = rng.integers(0, 2, 60)[person]
    assert gpumi.score_set(table, y).score > 0.5
    found = gpumi.score_set(table, y, groups="person")
    assert found.score < 0.05
    assert found.p_value > 0.01
    assert gpumi.score_set(table + y[:, None], y, groups=person).p_value < 1e-3


def test_chance_agreement_among_few_groups_scores_little(rng):
    person = np.repeat(np.arange(20), 15)
    tables = rng.normal(size=(12, 20, 11))[:, person]
    assert np.mean([gpumi.score_set(each[:, 1:], each[:, 0], groups=person).score for each in tables]) < 0.08


def test_labels_and_gaps_count_and_rows_without_a_target_do_not(rng):
    city = rng.integers(0, 4, 1000)
    is_blank = rng.random(1000) < 0.5
    columns = {
        "id": [f"row {row}" for row in range(1000)],
        "city": np.array(["a", "b", "c", None])[city],
        "income": np.where(is_blank, np.nan, rng.normal(size=1000)),
        "y": [None] * 100 + [f"{odd} {blank}" for odd, blank in zip(city % 2, is_blank, strict=True)][100:],
    }
    found = gpumi.score_set(pd.DataFrame(columns), "y", base=2)
    assert found.n_rows == 900
    assert found.score == pytest.approx(2, abs=0.05)


def test_sparse_words(rng):
    y = rng.integers(0, 2, 1000)
    X = rng.random((1000, 300)) < np.where(np.arange(300) % 2 == y[:, None], 0.04, 0.005)
    assert gpumi.score_set(sparse.csr_array(X), y, base=2).score > 0.7


def test_every_library_agrees(rng, backend):
    X, y = spread_out(rng, 300, 3)
    X[::7, 0] = np.nan
    found = gpumi.score_set(backend.array(X), backend.array(y))
    assert found.score == pytest.approx(gpumi.score_set(X, y).score, abs=0.02)
    assert found.score > 0.8


def test_constants_score_nothing(rng):
    for X, y in (np.ones((50, 3)), np.arange(50) % 2), (rng.normal(size=(50, 3)), np.ones(50)), ([[1.5]], [0]):
        found = gpumi.score_set(X, y)
        assert (found.score, found.p_value) == (0, 1)


def test_mistakes_are_named(rng):
    X, y = spread_out(rng, 100, 2)
    for keywords, message in [
        ({"groups": np.arange(100) % 3}, "four groups"),
        ({"groups": np.arange(99)}, "groups has 99"),
        ({"groups": np.where(y, np.nan, np.arange(100))}, "groups has missing"),
        ({"base": 0}, "base"),
    ]:
        with pytest.raises(ValueError, match=message):
            gpumi.score_set(X, y, **keywords)
    with pytest.raises(ValueError, match="score_set"):
        gpumi.joint(X)


def test_a_sparse_matrix_with_few_zeros_scores_as_its_dense_copy(rng):
    X, y = spread_out(rng, 600, 2)
    assert gpumi.score_set(sparse.csr_array(X), y).score == pytest.approx(gpumi.score_set(X, y).score, rel=0.02)
