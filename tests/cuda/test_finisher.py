"""Each of the device's twins of `_statistics`, against the host code."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpumi
from gpumi._statistics.null import Null


def split(rng, total, n_parts, n_ways):
    """(ways, parts) sizes that add up to `total`, from even to very uneven."""
    shares = rng.random((n_ways, n_parts)) ** rng.choice([0, 1, 4, 30], (n_ways, 1))
    return rng.multinomial(total, shares / shares.sum(axis=1, keepdims=True))


@pytest.mark.parametrize(
    "classes",
    [[[1]], [[1, 2]], [[1] * 520], [[300, 213]], [[5, 0, 9000]], [[10**7, 10**9, 3]], [[0, 0], [4, 0], [700, 2000]]],
    ids=lambda classes: f"{np.sum(classes)} rows",
)
def test_the_chance_table_gives_the_expected_information(cp, rng, classes):
    from gpumi._engines.cuda.chance import ChanceTable

    classes = np.array(classes)
    totals = classes.sum(axis=1)
    margins = np.stack([split(rng, total, 3, 200) for total in totals], axis=2).reshape(200, -1)
    null = Null(classes.ravel(), None, np.arange(len(classes)).repeat(classes.shape[1]))
    got = ChanceTable.of(cp.asarray(classes), int(totals.max())).expected(cp.asarray(margins))
    assert_allclose(got.get(), null.expected(null.margins(margins)), rtol=1e-8, atol=0)
    assert_allclose(got.get(), null.expected(null.margins(margins)), rtol=0, atol=2e-13)


def features(rng, y):
    """Noise and signals of every kind that is finished on the device."""
    n, signal = len(y), np.argsort(np.argsort(y, kind="stable")) / len(y)
    floats = rng.normal(size=(n, 6)) + signal[:, None] * [0, 0, 0.3, 1, 3, 30]
    floats[:, 1] = np.maximum(floats[:, 1], 0)
    floats[rng.random(n) < 0.2, 2] = np.nan
    fine = np.sin(40 * signal) + 0.1 * rng.normal(size=n)
    flags = rng.random((n, 5)) < [0.5, 0.01, 1 / n, 0, 0.1] + signal[:, None] * [0.1, 0.02, 0, 0, 0.8]
    lone = np.where(rng.random(n) < 8 / n, rng.integers(3, 9, n), rng.integers(0, 3, n))
    return np.column_stack([floats, fine, flags, lone, rng.integers(0, 50, n), (60 * signal).astype(int), np.arange(n)])


TARGETS = {
    "two classes": lambda rng, n: rng.integers(0, 2, n),
    "a rare class": lambda rng, n: np.searchsorted([0.008, 0.3, 0.6], rng.random(n)) + 1,
    "a quantity": lambda rng, n: rng.normal(size=n),
    "many classes": lambda rng, n: rng.integers(0, 40, n),
    "one class": lambda rng, n: np.zeros(n, int),
}


def check_scores(got, want):
    assert_allclose(got.scores, want.scores, rtol=0, atol=1e-12)
    assert_allclose(got.mutual_info, want.mutual_info, rtol=0, atol=1e-12)
    assert_allclose(got.p_values, want.p_values, rtol=1e-6, atol=1e-300)
    assert_allclose(got.q_values, want.q_values, rtol=1e-6, atol=1e-300)
    for name in ("order", "levels", "kinds", "target_kind"):
        assert_array_equal(getattr(got, name), getattr(want, name))


@pytest.mark.parametrize("n_strata", [0, 3])
@pytest.mark.parametrize("target", TARGETS)
def test_scores_and_p_values(cp, rng, target, n_strata):
    y = TARGETS[target](rng, 900)
    X, given = features(rng, y), np.minimum(rng.geometric(0.7, len(y)), n_strata) if n_strata else None
    want = gpumi.score_features(X, y, given=given, base=2, engine="array_api")
    check_scores(gpumi.score_features(cp.asarray(X), cp.asarray(y), given=given, base=2), want)
