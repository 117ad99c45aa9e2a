"""The permutation null and its p-values, against enumeration and simulation."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import gammaln

import gpumi
from gpumi._statistics.hypergeometric import cell_moments
from gpumi._statistics.margins import Margins
from gpumi._statistics.null import Null
from gpumi._statistics.significance import p_values, q_values


@pytest.mark.parametrize("n", [7, 130, 5000, 200_000])
def test_cell_moments_are_exact(n):
    sizes = np.unique(np.clip([1, 2, 50, n // 30, n // 2, n - 70, n - 1], 1, n - 1))
    got = cell_moments(sizes, sizes, n)
    for (i, a), (j, b) in itertools.product(enumerate(sizes), repeat=2):
        mean, spread = a * b / n, stats.hypergeom.std(n, a, b)
        shared = np.arange(max(0, a + b - n, int(mean - 12 * spread - 20)), min(a, b, int(mean + 12 * spread + 20)) + 1)
        ways = -sum(gammaln(cell + 1) for cell in (shared, a - shared, b - shared, n - a - b + shared))
        chance = np.exp(ways - ways.max()) / np.exp(ways - ways.max()).sum()
        f = shared * np.log(np.maximum(shared, 1) / mean) - shared + mean
        assert_allclose(got.mean[i, j], chance @ f, atol=1e-8)
        assert_allclose(got.linear[i, j] ** 2 + got.curved[i, j] ** 2, chance @ (f - chance @ f) ** 2, atol=1e-6)


def shuffled_statistics(levels, classes, count):
    tables = stats.random_table(levels, classes, seed=0).rvs(count)
    return sum(levels) * gpumi.mutual_info_from_counts(tables)


def null_of(levels, classes, repeats=1):
    null = Null(np.array(classes))
    return null.shape(Margins.of(np.array([levels] * repeats))), null


MARGINS = {
    "thick": ([500] * 4, [1000, 600, 400]),
    "few rows": ([20] * 3, [7] * 6 + [6] * 3),
    "rare class": ([154] * 13, [1987, 15]),
    "rare word": ([1994, 6], [100] * 20),
    "rare word, rare class": ([1970, 30], [1980, 20]),
    "rare counts": ([1985, 10, 3, 1, 1], [1400, 400, 200]),
    "lone values, rare class": ([1970] + [1] * 30, [1980, 20]),
    "postcodes": ([3] * 100, [150, 150]),
    "postcodes, rare class": ([4] * 100, [380, 20]),
    "nearly an ID": ([2] * 5 + [1] * 50, [6] * 10),
}


@pytest.mark.parametrize("case", MARGINS)
def test_null_matches_simulation(case):
    levels, classes = MARGINS[case]
    statistics = shuffled_statistics(levels, classes, 40_000)
    shape, null = null_of(levels, classes, len(statistics))
    assert abs(shape.mean[0] - statistics.mean()) < 4 * statistics.std() / 200
    assert_allclose(np.sqrt(shape.variance[0]), statistics.std(), rtol=0.05)
    p = p_values(statistics, shape, null)
    for level in (0.05, 0.005, 0.0005):
        assert np.mean(p <= level) <= 1.15 * level + 3 * np.sqrt(level / len(p))
    assert np.mean(p <= 0.05) > 0.001


@pytest.mark.parametrize("n", [40, 2000, 100_000])
@pytest.mark.parametrize("share", [0.5, 0.1, 0.01])
@pytest.mark.parametrize("word", [1, 3, 10, 20, 39])
def test_two_by_two_tails_are_exact(n, share, word):
    positives = max(round(n * share), 1)
    hits = np.arange(max(0, word + positives - n), min(word, positives) + 1)
    tables = np.stack([hits, word - hits, positives - hits, n - word - positives + hits], axis=1).reshape(-1, 2, 2)
    statistics, chance = n * gpumi.mutual_info_from_counts(tables), stats.hypergeom.pmf(hits, n, word, positives)
    exact = (statistics >= statistics[:, None] - 1e-7) @ chance
    got = p_values(statistics, *null_of([word, n - word], [positives, n - positives], len(hits)))
    assert_allclose(got, exact, rtol=1e-6)


def test_a_word_seen_twice_in_one_of_twenty_classes():
    y = np.arange(2000) % 20
    assert 0.05 <= gpumi.score_features(np.isin(np.arange(2000), [0, 20])[:, None], y).p_values[0] < 0.06


def test_thick_tables_follow_chi_square_far_into_the_tail():
    statistics = np.array([3.0, 10, 20, 40])
    got = p_values(statistics, *null_of([50_000] * 4, [100_000, 60_000, 40_000], 4))
    assert_allclose(got, stats.chi2.sf(2 * statistics, 6), rtol=0.01)


@pytest.mark.parametrize("class_weights", [[1, 5, 16], [1, 1, 10], [9, 1, 1]])
def test_weights_that_follow_the_classes_make_no_discoveries(rng, class_weights):
    y = rng.choice(3, 2000, p=[0.8, 0.15, 0.05])
    X = rng.integers(0, 3, (2000, 4000))
    X[:, 0] = np.where(rng.random(2000) < 0.5, y, X[:, 0])
    p = gpumi.score_features(X, y, sample_weight=np.array(class_weights)[y]).p_values
    assert p[0] < 1e-4
    assert np.mean(p < 0.05) < 0.06
    assert np.mean(p < 0.002) < 0.004


def test_q_values(rng):
    p = rng.random(200).round(2) ** 3
    assert_allclose(q_values(p), stats.false_discovery_control(p))
