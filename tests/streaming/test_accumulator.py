"""The accumulator against score_features. A small `buffer_rows` makes small data take the path of large data."""

import pickle
import threading
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gpumi
from gpumi._streaming import limits
from gpumi._streaming.stream import Stream
from tests.backends import open_backend
from tests.streaming.feeding import assert_near, assert_same, sharded, streamed

FEEDS = pytest.mark.parametrize("feed", [streamed, sharded])
BUFFERS = pytest.mark.parametrize("buffer_rows", [None, 150])


@pytest.fixture
def categories(rng):
    """Sorted by class, so that classes and levels arrive late."""
    y = np.sort(rng.integers(0, 5, 900))
    noise = rng.integers(0, 3, (900, 4))
    postcode = rng.permutation(40)[y * 8 + rng.integers(0, 8, 900)]
    quantity = y * 20 + rng.integers(0, 60, 900)
    return np.c_[noise[:, 0], noise[:, 1] - y, (noise[:, 2] + y) * 10_007, postcode, quantity, np.arange(900), 0 * y], y


@pytest.fixture
def frame(rng):
    n, y = 900, np.sort(rng.integers(0, 3, 900))
    late = np.arange(n) > 400
    return pd.DataFrame(
        {
            "word": np.array(["a", "b", "c", "d", None], object)[y + rng.integers(0, 3, n)],
            "late word": np.where(late, rng.choice(["u", "v"], n), None),
            "kind": pd.Categorical(y * rng.integers(0, 2, n)),
            "flag": rng.random(n) < y / 3,
            "late gaps": pd.array(np.where(late & (y == 2), None, rng.integers(0, 4, n)), "Int64"),
            "huge": pd.array([None if each == 3 else 2**60 + int(each) for each in y + rng.integers(0, 2, n)], "Int64"),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(y * 9 + rng.integers(0, 20, n), "D"),
            "halves": np.array([0.5, 1.5, np.inf, -np.inf, np.nan])[y + rng.integers(0, 3, n)],
            "label": np.where(rng.random(n) < 0.1, None, np.array(["x", "y", "z"], object)[y]),
        }
    )


@FEEDS
@BUFFERS
def test_categories_are_exact(categories, feed, buffer_rows):
    assert_same(feed(*categories, buffer_rows=buffer_rows).scores(), gpumi.score_features(*categories))


def test_every_backend(backend, categories, rng):
    X, y = categories
    X = np.c_[X, rng.normal(size=len(y)) + y].astype(np.float32)
    edges = gpumi.bin_edges(X, discrete=range(7))
    got = sharded(backend.array(X), backend.array(y), 2, buffer_rows=200, bins=edges, **backend.keywords)
    assert_same(got.scores(), gpumi.score_features(X, y, bins=edges))
    X, y = rng.normal(size=(900, 3)) + y[:, None], y
    got = streamed(backend.array(X), y, buffer_rows=300, **backend.keywords)
    assert_near(got.scores(), gpumi.score_features(X, y))


@FEEDS
@BUFFERS
def test_frames(frame, feed, buffer_rows):
    assert_same(feed(frame, "label", buffer_rows=buffer_rows).scores(), gpumi.score_features(frame, "label"))


@pytest.mark.parametrize("target", ["huge", "day", "word", "halves"])
def test_kinds_of_target(frame, target):
    assert_same(sharded(frame, target, buffer_rows=150).scores(), gpumi.score_features(frame, target))


@BUFFERS
def test_types_that_change_between_batches(frame, buffer_rows):
    """As they do when each batch is parsed by itself."""
    frame = frame[["late word", "late gaps", "flag", "label"]]
    accumulator = gpumi.Accumulator(buffer_rows=buffer_rows)
    for start in range(0, len(frame), 50):
        batch = frame[start : start + 50].astype(object)
        accumulator.update(pd.DataFrame(batch.where(batch.notna(), np.nan).to_dict("list")), "label")
    assert_same(accumulator.scores(), gpumi.score_features(frame, "label"))


@FEEDS
@BUFFERS
@pytest.mark.parametrize("layout", [sparse.csr_array, sparse.csc_matrix])
def test_sparse(rng, feed, buffer_rows, layout):
    y = np.sort(rng.integers(0, 4, 600))
    X = (rng.random((600, 20)) < 0.05 * (1 + y[:, None])) * rng.integers(1, 30, (600, 20)) * np.tile([1, 0.37], 10)
    X[:, 3], X[::7, 4] = 0, np.nan
    for bins in ("auto", gpumi.bin_edges(X, discrete=[0])):
        got = feed(layout(X), y, buffer_rows=buffer_rows, bins=bins)
        assert_same(got.scores(), gpumi.score_features(X, y, bins=bins))


@BUFFERS
@pytest.mark.parametrize("columns", ["abdy", "dyab", "abfgy", "aby", "ayb"])
def test_frames_with_sparse_columns(rng, buffer_rows, columns):
    y = rng.integers(0, 2, 400)
    table = pd.DataFrame(rng.integers(0, 3, (400, 5)) * y[:, None], columns=list("abdfg")).assign(y=y)[list(columns)]
    dtypes = {name: pd.SparseDtype(float if name in "fg" else int, 0) for name in columns if name != "d"}
    assert_same(streamed(table.astype(dtypes), "y", buffer_rows=buffer_rows).scores(), gpumi.score_features(table, "y"))


@FEEDS
@BUFFERS
def test_weights(categories, rng, feed, buffer_rows):
    X, y = categories
    weights = rng.exponential(size=len(y)) * (rng.random(len(y)) < 0.9) * 1e-20
    want = gpumi.score_features(X, y, sample_weight=weights)
    for data in (X, sparse.csr_array(X)):
        assert_same(feed(data, y, sample_weight=weights, buffer_rows=buffer_rows).scores(), want, 1e-10)


def test_a_batch_whose_weights_are_all_zero_is_passed_over(categories):
    X, y = categories
    weights = (y != 0) * 1.0
    accumulator = streamed(X, y, sample_weight=weights)
    assert_same(accumulator.scores(), gpumi.score_features(X, y, sample_weight=weights))
    for bad in (np.zeros(3), -weights, weights * np.nan):
        with pytest.raises(ValueError, match="sample_weight"):
            accumulator.update(X, y, sample_weight=bad)


def test_a_batch_without_weights_weighs_one_a_row(categories):
    X, y = categories
    accumulator = streamed(X[:450], y[:450], buffer_rows=150).update(X[450:], y[450:], sample_weight=np.full(450, 3))
    assert_same(accumulator.scores(), gpumi.score_features(X, y, sample_weight=np.repeat([1, 3], 450)), 1e-10)


@BUFFERS
@pytest.mark.parametrize(
    "keywords",
    [
        {"base": 2},
        {"bins": 4},
        {"discrete": True},
        {"discrete": [False, False, False, False, True]},
        {"discrete": [4]},
        {"discrete_y": False, "bins": 2},
    ],
)
def test_keywords(categories, keywords, buffer_rows):
    X, y = categories[0][:, :5], categories[1]
    assert_same(streamed(X, y, buffer_rows=buffer_rows, **keywords).scores(), gpumi.score_features(X, y, **keywords))


def test_rows_that_fit_the_buffer_are_scored_as_in_memory(rng):
    X = rng.normal(size=(2500, 3))
    y = X[:, 0] + rng.normal(size=2500)
    assert_same(pickle.loads(pickle.dumps(sharded(X, y, 2, 1))).scores(), gpumi.score_features(X, y))


@pytest.mark.parametrize("order", ["shuffled", "by target", "by a column"])
@pytest.mark.parametrize("target", ["classes", "quantity", "whole quantity"])
@FEEDS
@pytest.mark.slow
def test_order_hardly_matters(rng, few_cells, order, target, feed):
    n = 120_000
    z, noise = rng.normal(size=n), rng.normal(size=(9, n))
    y = {"classes": np.floor(z * 1.5), "quantity": z, "whole quantity": np.round(np.exp(z) * 1e4)}[target]
    X = np.c_[
        z + noise[0],
        z + 0.2 * noise[1],
        1e9 + 0.2 * z + noise[2],
        np.maximum(z + noise[3] - 2, 0),
        np.exp(5 * (z + noise[4])),
        np.where(noise[5] > z, np.nan, noise[6]),
        np.where(z > 2, np.inf, np.round(z + noise[7], 1)),
        1 / noise[8],
    ]
    rows = {"shuffled": np.arange(n), "by target": np.argsort(y, kind="stable"), "by a column": np.argsort(-X[:, 0])}
    X, y = X[rows[order]], y[rows[order]]
    assert_near(feed(X, y, size=5000, buffer_rows=20_000).scores(), gpumi.score_features(X, y))


@FEEDS
def test_a_class_that_fills_the_gaps_of_another(rng, few_cells, feed):
    """The first class's cells span its gaps. Spreading their rows evenly there took over 10% off the score."""
    x = rng.permutation(np.linspace(0, 8, 16_000, endpoint=False))
    x = x[np.argsort(np.floor(x) % 2, kind="stable"), None]
    y = np.floor(x[:, 0]) % 2
    assert_near(feed(x, y, size=1000, buffer_rows=4000).scores(), gpumi.score_features(x, y))


def saved_cells(accumulator, folder):
    """How many each column has in the file."""
    accumulator.save(folder / "cells.npz")
    with np.load(folder / "cells.npz") as file:
        return np.bincount(file["X.column"])


def test_only_an_unshuffled_target_gets_finer_cells_at_once(rng, tmp_path):
    X, y = rng.normal(size=(2001, 1024)).astype(np.float32), rng.integers(0, 10, 2001)
    streams = [streamed(X, each, 1000, buffer_rows=2000) for each in (y, 0 * y, np.sort(y))]
    shuffled, constant, ordered = (saved_cells(each, tmp_path).max() for each in streams)
    assert shuffled == constant <= 81 < 192 <= ordered


@FEEDS
def test_edges_leave_room_for_a_fine_target(rng, feed):
    y = np.sort(rng.normal(size=16_000))
    X = np.c_[y, y + rng.normal(size=len(y))]
    edges = gpumi.bin_edges(X)
    got = feed(X, y, size=1000, bins=edges, buffer_rows=2000)
    want = gpumi.score_features(X, y, bins=edges)
    np.testing.assert_allclose(got.scores().scores, want.scores, rtol=0.004)
    classes = gpumi.discretize(y, bins=gpumi.bin_edges(y))
    got = feed(X, classes, size=1000, bins=edges, buffer_rows=2000)
    want = gpumi.score_features(X, classes, bins=edges)
    np.testing.assert_allclose(got.scores().scores, want.scores, rtol=0, atol=1e-12)


def test_many_drifting_classes_get_fewer_cells(rng, tmp_path, few_cells, monkeypatch):
    monkeypatch.setattr(limits, "_DRIFT_COUNTS", 1 << 13)  # as if there were a thousand columns
    y = np.repeat(np.arange(200), 200)
    X = rng.normal(size=(len(y), 2)) + y[:, None] / 60
    accumulator = streamed(X, y, 1000, buffer_rows=4000)
    assert saved_cells(accumulator, tmp_path).max() <= 200
    assert_near(accumulator.scores(), gpumi.score_features(X, y))


def test_errors_do_not_pile_up_over_a_long_drift(rng):
    n = 100_000
    time, y = np.linspace(0, 1, n), rng.integers(0, 2, n)
    X = np.c_[rng.normal(size=n) + y + 3 * time, (rng.normal(size=n) + y) * np.exp(-8 * time), time, rng.random(n)]
    accumulator = gpumi.Accumulator(buffer_rows=1000).update(X[:1], y[:1])
    for start in range(1, n, 1000):
        accumulator.update(X[start : start + 1000], y[start : start + 1000])
    assert_near(accumulator.scores(), gpumi.score_features(X, y))


def test_noise_keeps_its_null_when_cells_are_split(rng):
    """Each shard has one class and edges of its own, which must not pass for information."""
    X, y = rng.lognormal(size=(24_000, 300)).astype(np.float32), np.repeat(np.arange(4), 6000)
    p_values = sharded(X, y, 4, 3000, buffer_rows=3000).scores().p_values
    assert 0.4 < p_values.mean() < 0.6
    assert p_values.min() > 1e-5


@FEEDS
@BUFFERS
def test_max_levels(rng, feed, buffer_rows):
    level = rng.integers(0, 40, 900)
    table = pd.DataFrame(
        {"number": level, "word": [f"w{each}" for each in level], "few": level % 20, "real": level / 7}
    )
    scores = feed(table, level % 2, max_levels=20, buffer_rows=buffer_rows).scores()
    assert (scores.capped, scores.target_capped) == (("number", "word"), False)
    assert scores.kinds.tolist() == ["binned", "categories", "categories", "binned"]
    assert scores.levels[1] <= 20
    assert "too many levels to keep apart: 'number', 'word'" in repr(scores)
    assert scores.scores[2] == pytest.approx(gpumi.score_features(table, level % 2).scores[2], abs=1e-12)
    for target, kind in (("number", "binned"), ("word", "categories")):
        scores = feed(table, target, max_levels=20, buffer_rows=buffer_rows).scores()
        assert (scores.target_capped, scores.target_kind) == (True, kind)


def test_memory_does_not_grow_with_rows(rng):
    accumulator, used = gpumi.Accumulator(buffer_rows=2000, max_levels=100), []
    tracemalloc.start()
    for step in range(40):
        row = np.arange(2000) + 2000 * step
        batch = pd.DataFrame({"row": row, "drift": rng.normal(size=2000) + step, "id": (row // 20).astype(str)})
        accumulator.update(batch, rng.integers(0, 3, 2000))
        used.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert used[-1] - used[9] < 300_000  # the later rows alone would take 1.2 MB


def test_numbers_are_refused_in_a_column_of_labels_that_was_only_missing():
    accumulator = gpumi.Accumulator().update([["a"]], [0]).update(np.full((1, 1), np.nan), np.array([1]))
    with pytest.raises(ValueError, match="holds numbers but held labels"):
        accumulator.update(np.ones((1, 1)), np.array([1]))


def test_jax_keeps_64_bits():
    with open_backend("jax") as jax:
        X, y = 2**40 + np.arange(8)[:, None] % 2, 2**40 + np.arange(8) % 2
        accumulator = gpumi.Accumulator().update(jax.array(X), jax.array(y)).update(jax.array(X), jax.array(y))
    assert_same(accumulator.scores(), gpumi.score_features(np.r_[X, X], np.r_[y, y]))


@BUFFERS
def test_batches_are_copied_and_inputs_left_alone(categories, buffer_rows):
    X, y = categories
    accumulator, batch, labels = gpumi.Accumulator(buffer_rows=buffer_rows), X[:50].copy(), y[:50].copy()
    for start in range(0, 900, 50):
        batch[:], labels[:] = X[start : start + 50], y[start : start + 50]
        accumulator.update(batch, labels)
        accumulator.scores()
    assert_same(accumulator.scores(), gpumi.score_features(X, y))


@BUFFERS
def test_merging_changes_neither_side(frame, buffer_rows):
    first, second = (streamed(part, "label", buffer_rows=buffer_rows) for part in (frame[:400], frame[400:]))
    merged = first.merge(second).merge(gpumi.Accumulator())
    gpumi.Accumulator().merge(first).update(frame, "label")
    assert_same(first.scores(), gpumi.score_features(frame[:400], "label"))
    assert_same(second.scores(), gpumi.score_features(frame[400:], "label"))
    first.update(frame, "label")
    assert_same(merged.scores(), gpumi.score_features(frame, "label"))
    assert second.merge(second).scores().n_rows == 2 * second.scores().n_rows


@BUFFERS
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda batch: batch.drop(columns="flag"), "7 columns but earlier rows had 8"),
        (lambda batch: batch.rename(columns={"flag": "banner"}), "'banner' where earlier rows had 'flag'"),
        (lambda batch: batch.assign(word="new", halves="text"), "'halves' of X holds labels but held numbers"),
        (lambda batch: batch.assign(word="new", label=1.5), "y holds numbers but held labels"),
    ],
)
def test_a_rejected_batch_changes_nothing(frame, spoil, message, buffer_rows):
    accumulator = streamed(frame[:400], "label", buffer_rows=buffer_rows)
    before = pickle.dumps(accumulator)
    with pytest.raises(ValueError, match=message):
        accumulator.update(spoil(frame[400:]), "label")
    assert pickle.dumps(accumulator) == before
    assert_same(accumulator.update(frame[400:], "label").scores(), gpumi.score_features(frame, "label"))


@pytest.mark.parametrize("failing_call", [1, 2, 3])
def test_an_interrupted_update_changes_nothing(categories, monkeypatch, failing_call):
    X, y = categories
    accumulator, calls, original = streamed(X[:400], y[:400], buffer_rows=150), [], Stream.with_rows

    def interrupted(*arguments):
        calls.append(None)
        if len(calls) == failing_call:
            raise KeyboardInterrupt
        return original(*arguments)

    monkeypatch.setattr(Stream, "with_rows", interrupted)
    with pytest.raises(KeyboardInterrupt):
        accumulator.update(X[400:], y[400:])
    assert_same(accumulator.update(X[400:], y[400:]).scores(), gpumi.score_features(X, y))


def test_missing_values_can_be_refused():
    accumulator = gpumi.Accumulator(missing="raise").update([[1.0, 2.0]], [0])
    for X, y, subject in (
        ([[1, np.nan]], [0], "column 1"),
        (sparse.csr_array([[np.nan, 0]]), [0], "column 0"),
        ([[1, 2]], [None], "y"),
    ):
        with pytest.raises(ValueError, match=f"{subject} .*has missing values"):
            accumulator.update(X, y)
    assert accumulator.scores().n_rows == 1


@BUFFERS
def test_nothing_to_score(buffer_rows):
    accumulator = gpumi.Accumulator(buffer_rows=buffer_rows).update(np.empty((0, 2)), [])
    with pytest.raises(ValueError, match="no rows"):
        accumulator.scores()
    with pytest.raises(ValueError, match="y is missing in every row"):
        accumulator.update(np.ones((200, 2)), np.full(200, np.nan)).scores()
    assert accumulator.update([[1, 2]], ["a"]).scores().n_rows == 1


def test_bad_arguments():
    for keywords in (
        {"max_levels": 1},
        {"buffer_rows": 0},
        {"bins": 1},
        {"missing": "drop"},
        {"base": 1},
        {"discrete_y": 3},
    ):
        with pytest.raises(ValueError, match=next(iter(keywords))):
            gpumi.Accumulator(**keywords)
    with pytest.raises(ValueError, match="differ in bins"):
        gpumi.Accumulator(bins=gpumi.bin_edges([1, 2, 3])).merge(gpumi.Accumulator(bins=gpumi.bin_edges([1, 5, 9])))
    with pytest.raises(ValueError, match="columns"):
        gpumi.Accumulator().update([[1, 2]], [0]).merge(gpumi.Accumulator().update([[1]], [0]))
    with pytest.raises(TypeError, match="Accumulator"):
        gpumi.Accumulator().merge("other.npz")


def test_threads_may_share_one(categories):
    X, y = categories
    accumulator = gpumi.Accumulator(buffer_rows=100)

    def feed(first):
        for start in range(first, 900, 90):
            accumulator.update(X[start : start + 30], y[start : start + 30])

    threads = [threading.Thread(target=feed, args=(first,)) for first in (0, 30, 60)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_same(accumulator.scores(), gpumi.score_features(X, y))
