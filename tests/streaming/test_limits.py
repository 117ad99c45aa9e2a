"""Streams with many levels, with tables larger than their rows, and with columns that give the target away."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import gpumi
from gpumi._streaming import buffer, limits
from tests.streaming.feeding import assert_same, sharded, streamed

FEEDS = pytest.mark.parametrize("feed", [streamed, sharded])


def spelled(codes):
    return np.char.add("P", codes.astype(str))


@FEEDS
def test_thousands_of_levels_are_exact(rng, feed):
    code, group = rng.integers(0, 3000, 15_000), rng.integers(0, 1500, 15_000)
    table = pd.DataFrame({"number": code * 7, "text": spelled(code), "few": group % 3})
    table["flag"] = rng.random(len(code)) < rng.choice([0.1, 0.9], 3000)[code]
    got = feed(table, "flag", size=2500, buffer_rows=5000).scores()
    assert_same(got, gpumi.score_features(table, "flag"))
    assert got.scores[:2].min() > 0.2
    assert got.capped == ()
    for y in (group, spelled(group)):
        got = feed(table[["few", "flag"]], y, size=2500, buffer_rows=5000).scores()
        assert_same(got, gpumi.score_features(table[["few", "flag"]], y))
        assert (got.target_kind, got.target_capped) == ("categories", False)


@pytest.mark.parametrize(("width", "is_capped"), [(10**7, False), (2048, True)])
def test_a_whole_target_is_capped_only_if_it_could_be_classes(rng, monkeypatch, width, is_capped):
    monkeypatch.setattr(limits, "_LEVEL_COUNTS", 1 << 10)
    y = rng.integers(0, width, 10_000)
    got = streamed(y % 2, y, 5000, buffer_rows=5000).scores()
    assert (got.target_kind, got.target_capped) == ("binned", is_capped)


@pytest.mark.parametrize("max_levels", [None, 600])
def test_pools_do_not_depend_on_order(rng, monkeypatch, max_levels):
    monkeypatch.setattr(limits, "_LEVEL_COUNTS", 1 << 18)  # room for 6,500 levels against these classes
    y = np.sort(rng.integers(0, 5, 8000))
    table = pd.DataFrame(
        {
            "id": spelled(np.arange(8000)),
            "row": np.arange(8000),
            "mostly one": np.where(rng.random(8000) < y / 5, "none", spelled(np.arange(8000))),
            "gappy": np.where(y == 0, None, spelled(rng.integers(0, 3000, 8000))),
            "few": spelled(y * 100 + rng.integers(0, 100, 8000)),
        }
    )
    keywords = {"max_levels": max_levels, "discrete": True, "size": 1000}
    want = streamed(table, y, buffer_rows=1000, **keywords).scores()
    assert want.capped == ("id", "row", "mostly one", "gappy")
    assert want.p_values[:2].min() > 0.01
    assert want.scores[2:].min() > 0.1
    shuffled = rng.permutation(8000)
    for other in (
        streamed(table.iloc[shuffled], y[shuffled], buffer_rows=4000, **keywords),
        sharded(table[::-1], y[::-1], 4, buffer_rows=1500, **keywords),
        streamed(table, y, buffer_rows=8000 if max_levels else 7000, **keywords),
    ):
        assert_same(pickle.loads(pickle.dumps(other)).scores(), want)
        assert other.scores().capped == want.capped


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_a_pooled_target_and_sparse_pools_do_not_depend_on_order(rng, layout):
    y = np.sort(rng.integers(0, 90, 900))
    X, keywords = layout(np.c_[y // 2, np.arange(900), y % 3]), {"max_levels": 20, "discrete": True}
    want = streamed(X, spelled(y), **keywords).scores()
    assert (want.capped, want.target_capped) == (("x0", "x1"), True)
    assert_same(sharded(X[::-1], spelled(y)[::-1], buffer_rows=100, **keywords).scores(), want)


def test_a_cap_on_one_side_of_a_merge_holds_for_both():
    X, y = spelled(np.arange(400) % 50), np.arange(400) % 2
    capped, free = (streamed(X, y, max_levels=each, buffer_rows=100) for each in (10, None))
    want = capped.merge(capped).scores()
    assert_same(capped.merge(free).scores(), want)
    assert_same(free.merge(capped).scores(), want)
    with pytest.raises(ValueError, match="differ in max_levels"):
        capped.merge(gpumi.Accumulator(max_levels=20))


@FEEDS
@pytest.mark.parametrize("order", ["shuffled", "sorted", "weighted"])
def test_copies_of_a_quantity(rng, few_cells, feed, order):
    y, noise = rng.normal(size=(2, 45_000))
    y = np.sort(y) if order == "sorted" else y
    X = np.c_[y, -np.exp(y), y + 0.001 * noise, y + 0.05 * noise, np.round(y * 50), y**2]
    weights = rng.random(len(y)) + 0.5 if order == "weighted" else None
    got = pickle.loads(pickle.dumps(feed(X, y, size=5000, sample_weight=weights, buffer_rows=10_000))).scores()
    want = gpumi.score_features(X, y, sample_weight=weights)
    assert_allclose(got.scores[:5], want.scores[:5], rtol=0.02)
    assert_allclose(got.scores[5], want.scores[5], rtol=0.05)


def test_classes_that_change_within_a_cell_survive_a_merge(rng, few_cells):
    """Against the bins of the exact quantiles: those in memory come from a sample, which moves such scores by 7%."""
    x = rng.normal(size=90_000)
    exact_bins = np.argsort(np.argsort(x)) * 32 // len(x)
    y = np.floor(x * 4) % 2
    want = gpumi.score_features(exact_bins, y).scores
    for feed in (streamed, sharded):
        assert_allclose(feed(x, y, size=5000, buffer_rows=25_000).scores().scores, want, rtol=0.03)


@pytest.mark.parametrize("feed", [streamed, sharded, lambda X, y, size: gpumi.Accumulator().update(X, y)])
@pytest.mark.parametrize("kind", ["quantity", "many classes", "sparse"])
def test_rows_are_kept_while_they_are_smaller_than_their_tables(rng, monkeypatch, feed, kind):
    monkeypatch.setattr(buffer, "_BYTES", 1 << 20)  # as if there were 128 times the columns
    X = rng.standard_normal((1000, 1000), np.float32)
    y = rng.integers(0, 200, 1000) if kind == "many classes" else X[:, 3] + rng.normal(size=1000)
    X = sparse.csr_array(X * (X > 0.5)) if kind == "sparse" else X
    tracemalloc.start()
    accumulator = feed(X, y, size=100)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 15e6  # the rows take 4 MB, and their tables over 25
    assert_same(accumulator.scores(), gpumi.score_features(X, y))


def test_rows_are_counted_once_they_outgrow_their_tables(rng, monkeypatch):
    monkeypatch.setattr(buffer, "_MOST_ROWS", 500)
    y = rng.integers(0, 100, 50_000)
    X = np.c_[y % 7, rng.integers(0, 9, len(y))]
    accumulator = streamed(X, y, 400)
    assert len(pickle.dumps(accumulator)) < X.nbytes / 5
    assert_same(accumulator.scores(), gpumi.score_features(X, y))


def test_the_sample_does_not_undo_pools(rng):
    y = rng.normal(size=5000)
    text = spelled(np.floor(y * 8))
    got = streamed(text, y, 1000, max_levels=32, bins=4, buffer_rows=2000).scores()
    assert_allclose(got.scores, streamed(text, y, 1000, max_levels=32, bins=4).scores().scores, rtol=0.02)
