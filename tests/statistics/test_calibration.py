"""How often columns that say nothing reach each p-value. Each column is a fresh draw, and so a shuffle of the others.

The quick form goes down to 1e-3, and `pytest -m slow` to 1e-4.
"""

import numpy as np
import pytest
from scipy import signal, sparse, stats
from scipy.special import expit

import gpumi

TARGETS = {
    "two classes": lambda rng, cause: rng.random(len(cause)) < expit(2 * cause),
    "a rare class": lambda rng, cause: stats.rankdata(-cause - rng.normal(size=len(cause))) <= max(len(cause) / 40, 4),
    "five classes": lambda rng, cause: np.searchsorted([-1.5, -0.5, 0, 2], cause + rng.normal(size=len(cause))),
    "many classes": lambda rng, cause: (stats.rankdata(cause + rng.normal(size=len(cause))) // 6).astype(str),
    "a quantity": lambda rng, cause: cause + rng.normal(size=len(cause)),
}
CASES = {}


def case(function):
    """A case takes a generator, a maker of targets and a number of columns, and gives X, y and keywords."""
    CASES[function.__name__] = function
    return function


def noise(rng, n_rows, n_columns):
    return rng.standard_normal((n_rows, n_columns), np.float32)


def genotypes(rng, shares, n_rows, n_columns):
    return sum((rng.random((n_rows, n_columns), np.float32) < shares).astype(np.int8) for _ in range(2))


def with_gaps(rng, X, y):
    """They follow the target, and say nothing once they are dropped."""
    shares = 0.1 + 0.3 * (stats.rankdata(y) > len(y) / 2 + 1)
    return np.where(rng.random(X.shape, np.float32) < shares[:, None], np.nan, X)


@case
def plain(rng, target, n_columns):
    return noise(rng, 200, n_columns), target(rng, np.zeros(200)), {}


@case
def few_rows(rng, target, n_columns):
    return noise(rng, 24, n_columns), target(rng, np.zeros(24)), {}


@case
def rare_variants(rng, target, n_columns):
    return genotypes(rng, rng.uniform(0.005, 0.1, n_columns), 400, n_columns), target(rng, np.zeros(400)), {}


@case
def sparse_values(rng, target, n_columns):
    X = sparse.random_array((600, n_columns), density=0.03, format="csc", dtype=np.float32, rng=rng)
    return X, target(rng, np.zeros(600)), {}


@case
def thin_labels(rng, target, n_columns):
    return rng.integers(0, 60, (160, n_columns), np.int8), target(rng, np.zeros(160)), {"discrete": True}


@case
def importances(rng, target, n_columns):
    return noise(rng, 300, n_columns), target(rng, np.zeros(300)), {"sample_weight": rng.lognormal(0, 0.7, 300)}


@case
def kept_gaps(rng, target, n_columns):
    return with_gaps(rng, noise(rng, 200, n_columns), np.zeros(200)), target(rng, np.zeros(200)), {}


@case
def dropped_gaps(rng, target, n_columns):
    y = target(rng, np.zeros(200))
    return with_gaps(rng, noise(rng, 200, n_columns), y), y, {"missing": "drop"}


def _within_strata(rng, target, n_columns, n_strata):
    strata = np.arange(300) % n_strata
    cause = rng.normal(size=n_strata)[strata]
    X = genotypes(rng, expit(cause - 1)[:, None], 300, n_columns)
    return X, target(rng, cause), {"given": strata.astype(str)}


@case
def sites(rng, target, n_columns):
    return _within_strata(rng, target, n_columns, 4)


@case
def families(rng, target, n_columns):
    return _within_strata(rng, target, n_columns, 100)


@case
def families_with_importances(rng, target, n_columns):
    X, y, keywords = families(rng, target, n_columns)
    return X, y, keywords | {"sample_weight": rng.lognormal(0, 0.7, len(y))}


@case
def proxies(rng, target, n_columns):
    covariates = rng.normal(size=(400, 3))
    cause = covariates.sum(axis=1) / 1.7
    return noise(rng, 400, n_columns) + np.float32(cause[:, None]), target(rng, cause), {"given": covariates}


@case
def rare_variants_beside_covariates(rng, target, n_columns):
    covariates = rng.normal(size=(400, 3))
    cause = covariates[:, 0]
    return genotypes(rng, expit(cause / 2 - 3.5)[:, None], 400, n_columns), target(rng, cause), {"given": covariates}


@case
def proxies_with_importances(rng, target, n_columns):
    X, y, keywords = proxies(rng, target, n_columns)
    return X, y, keywords | {"sample_weight": rng.lognormal(0, 0.7, len(y))}


@case
def text_labels(rng, target, n_columns):
    """Most are rare, and against a quantity they take all three tests."""
    X = np.array(list("abcdefghijklmnopqrst"))[np.minimum(rng.geometric(0.25, (150, n_columns)), 19)]
    return X, target(rng, np.zeros(150)), {}


@case
def thin_labels_beside_covariates(rng, target, n_columns):
    cause = rng.normal(size=200)
    X = np.clip(np.round(4 * (noise(rng, 200, n_columns) + cause[:, None])), -20, 20).astype(np.int8)
    return X, target(rng, cause), {"given": cause, "discrete": list(range(n_columns))}


@case
def balanced_classes_beside_covariates(rng, target, n_columns):
    X, y, keywords = proxies(rng, target, n_columns)
    return X, y, keywords | {"sample_weight": np.where(stats.rankdata(y) > 0.85 * len(y), 8, 1)}


@case
def dropped_gaps_beside_covariates(rng, target, n_columns):
    X, y, keywords = proxies(rng, target, n_columns)
    return with_gaps(rng, X, np.zeros(len(y))), y, keywords | {"missing": "drop"}


def _in_groups(rng, target, n_columns, sizes):
    """Both sides are mostly their group's, so a fresh column is a shuffle of whole groups."""
    groups = np.arange(len(sizes)).repeat(sizes)
    X = noise(rng, len(sizes), n_columns)[groups] + noise(rng, len(groups), n_columns) / 3
    return X, target(rng, 2 * rng.normal(size=len(sizes))[groups]), {"groups": groups}


@case
def equal_groups(rng, target, n_columns):
    return _in_groups(rng, target, n_columns, [12] * 30)


@case
def unequal_groups(rng, target, n_columns):
    return _in_groups(rng, target, n_columns, np.ceil(200 / np.arange(1, 31) ** 1.3).astype(int))


@case
def rare_variants_of_groups(rng, target, n_columns):
    _, y, keywords = _in_groups(rng, target, 1, rng.geometric(0.2, 80))
    return genotypes(rng, 0.04, 80, n_columns)[keywords["groups"]], y, keywords


@case
def drifting_series(rng, target, n_columns):
    series = signal.lfilter([0.44], [1, -0.9], noise(rng, 700, n_columns + 1), axis=0)[60:]
    return series[:, 1:], target(rng, 2 * series[:, 0]), {"time": np.arange(640)}


def null_p_values(name, target, n_columns, n_targets):
    rng = np.random.default_rng(5)
    found = []
    for _ in range(n_targets):
        X, y, keywords = CASES[name](rng, TARGETS[target], n_columns)
        found.append(gpumi.score_features(X, y, **keywords).p_values)
    return np.concatenate(found)


def assert_not_liberal(p_values, levels, factor=1.3):
    """Up to `factor` times each level, and what chance adds to that once in 10,000 runs."""
    for level in levels:
        assert np.sum(p_values < level) <= stats.poisson.isf(1e-4, factor * level * len(p_values)), level


@pytest.mark.parametrize("target", ["two classes", "a quantity"])
@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow
def test_noise_is_significant_about_as_often_as_it_should_be(name, target):
    p_values = null_p_values(name, target, 1000, 2)
    assert_not_liberal(p_values, [0.05, 0.01, 0.001])
    assert np.mean(p_values < 0.05) > 0.01 or name == "thin_labels_beside_covariates"  # which errs on the safe side


@pytest.mark.parametrize("target", ["claims", "a rare class", "many classes"])
def test_thin_labels_against_a_skewed_curve(rng, target):
    """Most cells hold no row of the class, or none with a claim, and nearly all the others hold one."""
    z, own = rng.normal(size=(2, 4000))
    X = rng.integers(0, 800, (4000, 60)).astype("U3")
    if target == "claims":
        result = gpumi.score_features(X, np.maximum(own - 1.65, 0))
    elif target == "a rare class":
        result = gpumi.score_features(X, z + own > 2.3, given=z)
    else:
        X = rng.integers(0, 25, (600, 60)).astype(str)
        result = gpumi.score_features(X, (np.arange(600) % 100).astype(str), given=z[:600])
    assert 0.3 < np.median(result.p_values) < 0.9


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", CASES)
def test_the_far_tail(name, target):
    is_costly = target == "many classes" or name.startswith("families") or name.endswith(("groups", "series"))
    p_values = null_p_values(name, target, 5000, 3 if is_costly else 20)
    assert_not_liberal(p_values, [0.05, 0.01])
    assert_not_liberal(p_values, [0.001, 0.0001], 2.5 if name == "drifting_series" else 1.3)


@pytest.mark.parametrize("target", ["two classes", "a quantity"])
@pytest.mark.parametrize("name", CASES)
def test_a_real_effect_is_found(rng, name, target):
    _, y, keywords = CASES[name](rng, TARGETS[target], 1)
    x = (y > np.mean(y)) ^ (np.arange(len(y)) % 25 == 0)
    assert gpumi.score_features(x, y, **keywords).p_values[0] < 0.001
