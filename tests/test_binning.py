"""How numbers are cut into bins."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpumi
from gpumi._arrays import to_host
from gpumi._encoding.quantiles import SAMPLE_ROWS
from tests import reference


@pytest.mark.parametrize(("rows", "bins"), [(8, 2), (9, 3), (27, 3), (1000, 10), (1001, 11), (40_000, 32)])
def test_automatic_bins_are_the_cube_root(rng, rows, bins):
    assert len(gpumi.bin_edges(rng.normal(size=rows))[0]) == bins - 1


@pytest.mark.parametrize("bins", [2, 7, 32, 100])
def test_bins_are_quantiles(backend, rng, bins):
    X = rng.normal(size=(701, 33))
    want = np.column_stack([reference.equal_frequency_codes(x, bins) for x in X.T])
    backend.check(backend(gpumi.discretize, X, bins=bins), want)


def test_a_heavy_value_has_its_own_bin_and_the_rest_share_the_others(backend, rng):
    x = rng.permutation(np.r_[np.zeros(300), 1 + rng.random(700)])
    edges = backend(gpumi.bin_edges, x, bins=8)
    assert edges[0][:2].tolist() == [0, 0]
    assert np.bincount(to_host(backend(gpumi.discretize, x, bins=edges))).tolist() == [0, 300, *[100] * 7]
    assert gpumi.discretize([-1e-300, 0, 1e-300, np.nan], bins=edges).tolist() == [0, 1, 2, -1]


@pytest.mark.parametrize("filler", [0, np.nan])
def test_a_thin_remainder_gets_few_bins(rng, filler):
    x = np.r_[np.full(3988, filler), rng.random(12)]
    assert len(np.unique(gpumi.discretize(x))) == 1 + 2
    assert len(np.unique(gpumi.discretize(x, bins=16))) == 1 + 12


def test_few_repeated_values_keep_their_own_bins(backend, rng):
    x = rng.permutation(np.repeat(np.arange(10) + 0.5, [910, *[10] * 9]))
    assert_array_equal(reference.labels(to_host(backend(gpumi.discretize, x))), reference.labels(x))


def test_sampled_edges_are_even_and_the_same_on_every_engine(backend):
    x = np.arange(4 * SAMPLE_ROWS) % 4096 + 0.5  # a period that a fixed stride would alias
    edges = backend(gpumi.bin_edges, x, bins=8)
    assert_array_equal(edges[0], gpumi.bin_edges(x, bins=8)[0])
    assert_allclose(np.bincount(gpumi.discretize(x, bins=edges)), len(x) / 8, rtol=0.05)


@pytest.mark.parametrize("made_from", ["f8", "i2"])
@pytest.mark.parametrize("dtype", ["u1", "i1", "f4"])
def test_edges_split_other_types_exactly(backend, rng, made_from, dtype):
    edges = gpumi.bin_edges(np.r_[rng.normal(0, 300, 500), np.zeros(200)].astype(made_from), bins=20)
    nearby = edges[0].astype("f4") if dtype == "f4" else np.arange(256).astype(dtype)
    want = gpumi.discretize(nearby.astype("f8"), bins=edges)
    backend.check(backend(gpumi.discretize, nearby, bins=edges), want)


def test_edges_carry_categories_and_survive_pickling():
    old, new = [["b", 1.0, 5], ["a", 2.0, 7], ["b", 3.0, 5]], [["c", 9.0, 7], ["a", None, 6], [None, 0.0, 5]]
    edges = pickle.loads(pickle.dumps(gpumi.bin_edges(old, bins=2, discrete=[2])))
    assert edges.categories[0].tolist() == ["a", "b"]
    assert gpumi.discretize(new, bins=edges).tolist() == [[2, 1, 1], [0, -1, 2], [-1, 0, 0]]


def test_edges_for_other_data_are_refused(rng):
    edges = gpumi.bin_edges(rng.normal(size=(50, 2)))
    with pytest.raises(ValueError, match="bins has edges for 2 columns"):
        gpumi.discretize(np.ones((5, 3)), bins=edges)
    with pytest.raises(ValueError, match="column 0 of X, which holds labels"):
        gpumi.discretize([["a", 1.0]], bins=edges)
