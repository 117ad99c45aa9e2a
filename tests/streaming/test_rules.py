"""Counted streams follow the rules of docs/statistics.md, and take repeats and markers, as the call in memory does."""

import datetime
import decimal
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import gpumi
from tests.streaming.feeding import assert_near, assert_same, sharded, streamed

FEEDS = pytest.mark.parametrize("feed", [streamed, sharded])
BUFFERS = pytest.mark.parametrize("buffer_rows", [None, 150])


@FEEDS
@pytest.mark.parametrize("order", ["shuffled", "rare last", "rare first", "by the column"])
def test_a_threshold_for_a_rare_class(rng, few_cells, feed, order):
    z = rng.normal(size=100_000)
    y = z > np.quantile(z, 0.999)
    keys = {"shuffled": 0 * z, "rare last": y, "rare first": ~y, "by the column": z}[order]
    rows = np.argsort(keys, kind="stable")
    X, y = np.c_[z, -np.exp(z), np.maximum(z, 0)][rows], y[rows]
    got = feed(X, y, size=5000, buffer_rows=20_000).scores()
    assert got.scores.min() > 0.85 * got.target_entropy  # equal bins give 0.42


@FEEDS
@pytest.mark.parametrize("target", ["rare class", "age", "ID", "quantity"])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_cells_of_one_value_give_the_result_in_memory(rng, feed, target, is_weighted):
    y = {"rare class": rng.random(3000) < 0.005, "quantity": rng.integers(0, 40, 3000) / 7}.get(target)
    y = rng.integers(0, 80, 3000) if y is None else y
    signal = rng.permutation(80)[y] / 20 if target == "ID" else y / y.std()
    halves = np.clip(np.round(4 * (signal[:, None] * [0, 0.1, 1] + rng.normal(size=(3000, 3)))), -15, 25) + 0.5
    X = np.c_[halves, np.where(rng.random(3000) < 0.2, np.nan, halves[:, 1]), halves[:, 2] * 2, np.round(signal)]
    weights = rng.random(3000) + 0.5 if is_weighted else None
    got = feed(X, y, size=500, sample_weight=weights, buffer_rows=500).scores()
    assert_same(got, gpumi.score_features(X, y, sample_weight=weights), 1e-10)
    assert got.target_kind == ("binned" if target in ("age", "quantity") else "categories")


@pytest.mark.parametrize("target", ["rare class", "age", "quantity"])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_p_values_of_noise(rng, few_cells, target, is_sorted):
    y = {"rare class": rng.random(4000) < 0.01, "age": rng.integers(0, 60, 4000), "quantity": rng.normal(size=4000)}
    X, y = rng.lognormal(size=(4000, 300)).astype(np.float32), np.sort(y[target]) if is_sorted else y[target]
    p_values = sharded(X, y, 2, 1000, buffer_rows=1000).scores().p_values
    assert np.mean(p_values < 0.05) < 0.09
    assert np.mean(p_values < 0.5) > 0.1
    assert p_values.min() > 1e-4


@FEEDS
@pytest.mark.parametrize("max_levels", [None, 1024, 16])
def test_an_id_of_one_class_is_a_leak(rng, feed, max_levels):
    y, ids = rng.random(6000) < 0.3, np.char.add("t", np.arange(6000).astype(str))
    table = pd.DataFrame({"gaps": np.where(y, ids, None), "filled": np.where(y, ids, "none"), "everyone": ids})
    for buffer_rows in (None, 1000):
        got = feed(table, y, size=1000, max_levels=max_levels, buffer_rows=buffer_rows).scores()
        assert_allclose(got.scores[:2], got.target_entropy, rtol=0.25 if max_levels == 16 else 0.02)
        assert got.scores[2] < 0.002
        assert got.p_values[2] > 0.01
        assert len(got.capped) == (3 if max_levels else 0)


@pytest.fixture
def tallied(rng):
    y = np.sort(rng.integers(0, 3, 600))
    X = np.c_[
        y + rng.integers(0, 3, 600), np.arange(600), y * 9 + rng.integers(0, 30, 600), rng.integers(0, 9, 600) / 4
    ]
    return X, y, rng.integers(0, 4, 600) * (np.arange(600) % 300 >= 100)


@FEEDS
@BUFFERS
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_repeats_equal_the_repeated_rows(tallied, feed, buffer_rows, layout):
    X, y, repeats = tallied
    accumulator = feed(layout(X), y, frequency_weight=repeats, buffer_rows=buffer_rows).update(layout(X[:50]), y[:50])
    rows = np.append(np.repeat(np.arange(600), repeats), np.arange(50))
    assert repr(accumulator) == f"Accumulator({len(rows):,} rows, 4 columns)"
    assert_same(pickle.loads(pickle.dumps(accumulator)).scores(), gpumi.score_features(X[rows], y[rows]))


def test_repeats_of_quantities_on_every_backend(backend, rng):
    y, noise = rng.normal(size=(2, 3000))
    X, repeats = np.c_[y, y + noise, noise], np.where(y > 0, rng.integers(1, 30, 3000), 1)
    got = sharded(backend.array(X), y, 2, 500, None, repeats, buffer_rows=1000, **backend.keywords)
    want = gpumi.score_features(np.repeat(X, repeats, axis=0), np.repeat(y, repeats))
    assert_allclose(got.scores().scores, want.scores, rtol=0.1)
    assert got.scores().n_rows == want.n_rows


def test_more_repeats_than_32_bits_hold(tallied):
    X, y, repeats = tallied
    got = sharded(X[:, :1], y, frequency_weight=repeats * 10**7, buffer_rows=100).scores()
    assert_same(got, gpumi.score_features(X[:, :1], y, frequency_weight=repeats * 10**7))


@BUFFERS
@pytest.mark.parametrize("order", [1, -1])
def test_the_two_kinds_of_weight_do_not_mix(tallied, buffer_rows, order):
    X, y, repeats = tallied
    first, second = ({name: repeats} for name in ("sample_weight", "frequency_weight")[::order])
    accumulator = pickle.loads(pickle.dumps(streamed(X, y, buffer_rows=buffer_rows, **first)))
    before = pickle.dumps(accumulator)
    for mix in (
        lambda: accumulator.update(X, y, **second),
        lambda: accumulator.merge(streamed(X, y, **second)),
        lambda: gpumi.Accumulator().merge(accumulator).update(X, y, **second),
        lambda: gpumi.Accumulator().update(X, y, **first, **second),
    ):
        with pytest.raises(ValueError, match="sample_weight or frequency_weight, not both"):
            mix()
    assert pickle.dumps(accumulator) == before


def test_repeats_are_whole_and_bounded():
    accumulator = gpumi.Accumulator().update([0, 1], [0, 1], frequency_weight=[2**52, 1])
    for bad in ([0.5, 1], [-1, 1], [2**52, 1], [1]):
        with pytest.raises(ValueError, match="frequency_weight"):
            accumulator.update([0, 1], [0, 1], frequency_weight=bad)


@FEEDS
@BUFFERS
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array, pd.DataFrame])
def test_missing_values(tallied, feed, buffer_rows, layout):
    X, y, repeats = tallied
    X, y = np.where(repeats[:, None] == 2, np.nan, X), np.where(np.arange(600) % 9, y, np.nan)
    got = feed(layout(np.nan_to_num(X, nan=-9)), np.nan_to_num(y, nan=-9), missing_values=-9, buffer_rows=buffer_rows)
    assert_same(got.scores(), gpumi.score_features(layout(X), y))


def test_missing_values_of_every_kind_are_saved(tmp_path):
    markers = [-9, 0.1, np.inf, "?", b"?", decimal.Decimal("0.3"), datetime.date(1900, 1, 1), pd.Timedelta(days=-1)]
    gpumi.Accumulator(missing_values=markers).save(tmp_path / "empty.npz")
    loaded = gpumi.Accumulator.load(tmp_path / "empty.npz").merge(gpumi.Accumulator(missing_values=markers[::-1]))
    table = pd.DataFrame({"whole": [-9, None, 1, 1], "word": ["?", None, "a", "a"], "real": [0.1, np.inf, 1, 1]})
    table["day"] = pd.to_datetime(["1900-01-01", None, "2020-01-01", "2020-01-01"])
    assert loaded.update(table, [0, 0, 1, 1]).scores().levels.tolist() == [2, 2, 2, 2]
    with pytest.raises(ValueError, match="differ in missing_values"):
        loaded.merge(gpumi.Accumulator())


@BUFFERS
def test_a_marker_that_is_a_class_is_refused(buffer_rows):
    X, y = np.arange(600) % 3, np.repeat([-1, 1], 300)
    with pytest.raises(ValueError, match="y has a single value left"):
        pickle.loads(pickle.dumps(sharded(X, y, 2, missing_values=-1, buffer_rows=buffer_rows))).scores()
    assert streamed(X, 0 * y, missing_values=-1, buffer_rows=buffer_rows).scores().n_rows == 600


def test_a_dask_dataframe(tallied):
    dd = pytest.importorskip("dask.dataframe")  # which ci/gpu does without
    X, y, repeats = tallied
    table = pd.DataFrame(X, columns=list("abcd")).assign(y=y, n=repeats)
    frame = dd.from_pandas(table, npartitions=6)
    got, want = (
        gpumi.score_features(each.drop(columns="n"), "y", frequency_weight=each["n"], missing_values=[3, 4])
        for each in (frame, table)
    )
    assert_near(got, want)
    assert got.levels.tolist() == want.levels.tolist()
    for keywords in ({"given": "a"}, {"missing": "drop"}):
        with pytest.raises(ValueError, match=f"{next(iter(keywords))}.* does not work on a Dask dataframe"):
            gpumi.score_features(frame, "y", **keywords)
