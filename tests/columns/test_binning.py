"""How numbers are cut into bins."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpumi
from gpumi._arrays import to_host
from gpumi._inputs.block import SAMPLE_ROWS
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


LARGE = [
    ("i8", 2**53 - 200),
    ("i8", 2**62),
    ("i8", 2**63 - 400),
    ("i8", -(2**63)),
    ("u8", 2**63 - 200),
    ("u8", 2**64 - 400),
]


@pytest.mark.parametrize("engine", ["array_api", "numba"])
@pytest.mark.parametrize(("dtype", "first"), LARGE)
def test_edges_of_large_integers_are_exact(rng, engine, dtype, first):
    ranks = rng.permutation(400)
    x = np.array(first, dtype) + ranks.astype(dtype)
    edges = gpumi.bin_edges(x, bins=4, engine=engine)
    assert edges[0].tolist() == [first + 99, first + 199, first + 299]
    assert_array_equal(gpumi.discretize(x, bins=edges, engine=engine), ranks // 100)
    assert_allclose(gpumi.mutual_info(x, ranks // 100, bins=edges, engine=engine), np.log(4))
    for other in (x.astype("f8"), x.astype("f4"), x.astype("i8"), x.astype("u8"), ranks.astype("i1")):
        want = [sum(value > edge for edge in edges[0].tolist()) for value in other.tolist()]
        assert gpumi.discretize(other, bins=edges, engine=engine).tolist() == want


@pytest.fixture
def large_with_gaps(rng):
    """A table, and the bin of each cell. The last column has a heavy value."""
    ranks = rng.permutation(400)
    heavy = np.maximum(ranks, 99)
    table = pd.DataFrame({"float": ranks + 0.5, "plain": 2**62 + ranks, "gaps": pd.array(2**62 + heavy, "UInt64") * 2})
    table = pd.concat([table, table[:1].assign(gaps=table["gaps"].shift()[:1])], ignore_index=True)
    want = np.c_[ranks // 100, ranks // 100, ranks // 100 + 1]
    return table, np.r_[want, [[*want[0, :2], -1]]]


def test_edges_of_large_integers_beside_floats_and_gaps(large_with_gaps):
    table, want = large_with_gaps
    edges = gpumi.bin_edges(table, bins=4, sample_weight=np.arange(401) < 400)
    assert edges["gaps"].tolist() == [2**63 + 2 * rank for rank in (99, 99, 199, 299)]
    assert_array_equal(gpumi.discretize(table, bins=edges), want)
    assert_array_equal(gpumi.discretize(table[-9:], bins=edges), want[-9:])
    assert_array_equal(gpumi.discretize(table[:9].astype({"gaps": "u8"}), bins=edges), want[:9])
    assert gpumi.discretize([2**62, None, 1], bins=gpumi.bin_edges([0.5, 2.5, 3.5], bins=2)).tolist() == [1, -1, 0]
    with pytest.raises(ValueError, match="beyond 64 bits"):
        gpumi.bin_edges([2**80 + each for each in range(9)])


def test_measures_apply_edges_to_large_integers_beside_gaps(large_with_gaps):
    table, want = large_with_gaps
    edges = gpumi.bin_edges(table[:400], bins=4)
    assert_allclose(gpumi.entropy(table, bins=edges), gpumi.entropy(want))


def test_a_stream_applies_saves_and_loads_edges_of_large_integers(large_with_gaps, tmp_path):
    table, want = large_with_gaps
    edges, y = gpumi.bin_edges(table[:400], bins=4), want[:, 0]
    gpumi.Accumulator(bins=edges).update(table[:200], y[:200]).save(tmp_path / "half.npz")
    whole = gpumi.Accumulator.load(tmp_path / "half.npz").update(table[200:], y[200:])
    assert_allclose(whole.scores().mutual_info, gpumi.mutual_info(want, y))
    shifted = gpumi.bin_edges(table[:400].assign(plain=table["plain"] + 1), bins=4)
    with pytest.raises(ValueError, match="differ in bins"):
        whole.merge(gpumi.Accumulator(bins=shifted))
