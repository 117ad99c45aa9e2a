import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gpumi
from gpumi import Accumulator, TargetAccumulator
from gpumi._streaming import many_targets

N = 900


@pytest.fixture(autouse=True)
def _small_label_groups(monkeypatch):
    monkeypatch.setattr(many_targets, "LABELS_PER_GROUP", 2)


@pytest.fixture
def data(rng):
    """Categories, which a stream counts exactly. Two targets stop being labels of 0 and 1 only in the last rows."""
    X = rng.binomial(3, 0.3, (N, 5))
    Y = np.c_[X + rng.normal(size=X.shape) * [1, 1, 1, 1, 9] > 1.5, 3 - X[:, 0], np.zeros(N)].astype(float)
    Y[:, 2] = 1 - Y[:, 2]
    Y[-50:-30, 1], Y[-30:, 3] = np.nan, 2
    return X, Y


def fed(X, Y, accumulator=None, step=150, **weights):
    accumulator = accumulator or TargetAccumulator(buffer_rows=200)
    for rows in (slice(start, start + step) for start in range(0, X.shape[0], step)):
        accumulator.update(X[rows], Y[rows], **{name: each[rows] for name, each in weights.items()})
    return accumulator


def assert_same(got, want):
    assert (list(got.names), list(got.target_names)) == (list(want.names), list(want.target_names))
    assert_allclose(got.mutual_info, want.mutual_info, atol=1e-9)
    assert_allclose(got.scores, want.scores, atol=1e-8)
    assert_allclose(got.p_values, want.p_values, rtol=1e-5)
    assert_array_equal(got.direction, want.direction)
    assert [got[name].n_rows for name in got] == [want[name].n_rows for name in want]


def test_categories_score_as_in_memory(backend, data):
    (X, Y), accumulator = data, TargetAccumulator(buffer_rows=N // 2, **backend.keywords)
    for rows in (slice(0, N // 2), slice(N // 2, N)):
        accumulator.update(backend.array(X[rows]), backend.array(Y[rows, 2:5].copy()))
    assert_same(accumulator.scores(), gpumi.score_targets(X, Y[:, 2:5]))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, pd.DataFrame])
@pytest.mark.parametrize("buffer_rows", [200, None])
def test_a_label_may_turn_out_to_be_more(container, buffer_rows, data):
    X, Y = map(container, data)
    assert_same(fed(X, Y, TargetAccumulator(buffer_rows=buffer_rows)).scores(), gpumi.score_targets(X, Y))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("keyword", ["sample_weight", "frequency_weight"])
def test_weights(rng, container, keyword, data):
    (X, Y), weights = data, {keyword: rng.integers(0, 4, N)}
    assert_same(fed(container(X), Y, **weights).scores(), gpumi.score_targets(X, Y, **weights))


def test_many_columns_are_added_up_by_label(rng):
    X, Y = rng.integers(0, 3, (N, 40)), np.c_[rng.random((N, 3)) < [0.1, 0.5, 0.9], np.zeros(N, bool)]
    assert_same(fed(X, Y, TargetAccumulator(buffer_rows=300, engine="numba")).scores(), gpumi.score_targets(X, Y))


@pytest.mark.parametrize("buffer_rows", [200, None])
@pytest.mark.parametrize("labels", [["T", "B", "NK"], [10, 2, 33], [True, False, True]])
def test_each_class_stands_against_the_rest(tmp_path, data, buffer_rows, labels):
    X = pd.DataFrame(data[0]).assign(text=np.array(list("abcd"))[data[0][:, 0]], flag=data[0][:, 0] > 1)
    X["kind"] = np.array(labels)[np.where(np.arange(N) < 600, data[0][:, 0] > 1, 2)]
    accumulator = TargetAccumulator(buffer_rows=buffer_rows)
    for start in range(0, N, 150):
        accumulator.update(X[start : start + 150], "kind")
    accumulator.save(tmp_path / "saved")
    assert_same(TargetAccumulator.load(tmp_path / "saved").scores(), gpumi.score_targets(X, "kind"))


@pytest.mark.parametrize("cut", [100, 450, 800])
def test_shards_merge_save_and_go_on(tmp_path, data, cut):
    X, Y = data
    first, second = fed(X[:cut], Y[:cut]), pickle.loads(pickle.dumps(fed(X[cut:-10], Y[cut:-10])))
    for merged in (first.merge(second), second.merge(first)):
        merged.save(tmp_path / "saved")
        assert_same(
            TargetAccumulator.load(tmp_path / "saved").update(X[-10:], Y[-10:]).scores(), gpumi.score_targets(X, Y)
        )
    assert_same(first.scores(), gpumi.score_targets(X[:cut], Y[:cut]))


@pytest.mark.parametrize("is_sorted", [False, True])
def test_quantities_come_close_in_any_order(rng, is_sorted):
    X = rng.normal(size=(8000, 8)).astype(np.float32)
    X = X[np.argsort(X[:, 0])] if is_sorted else X
    Y = np.c_[
        X[:, 0] + rng.normal(size=8000) > 1, X[:, 1] < -2.5, rng.random(8000) < 0.3, X[:, 2] + rng.normal(size=8000)
    ]
    got, want = fed(X, Y, TargetAccumulator(buffer_rows=2000), 1000).scores(), gpumi.score_targets(X, Y)
    assert_allclose(got.scores, want.scores, rtol=0.1, atol=1.5e-3)
    assert got.direction[[0, 1, 2], [0, 1, 3]].tolist() == [1, -1, 1]
    assert got.p_values[3:].min() > 1e-4


def test_common_labels_have_no_tails_and_rare_ones_share_the_rarest(rng):
    X = rng.normal(size=(8000, 2))
    Y = np.c_[X[:, 0] > 0, X[:, 0] > 2.2, 1 + (X[:, 1] > 3), np.where(X[:, 1] > 0, X[:, 0] > 2.2, np.nan)]
    got, want = fed(X, Y, TargetAccumulator(buffer_rows=2000), 1000).scores(), gpumi.score_targets(X, Y)
    levels = np.array([[each[target].levels[0] for target in range(4)] for each in (got, want)])
    assert levels[0, 0] < levels[0, 1] == levels[0, 2]
    assert_array_equal(levels[0] - levels[1], [0, 2, 2, 2])  # a stream keeps apart the cell of each outermost edge


def test_an_id_is_refused(data):
    with pytest.raises(ValueError, match="as an ID does"):
        fed(data[0], np.arange(N).astype(str)).scores()


def test_names_are_given_to_an_array(data):
    X, names = data[0], list("abcde")
    assert list(Accumulator(names=names).update(X, "b").scores().names) == list("acde")
    result = TargetAccumulator(names=names).update(X, ["e", "a"]).scores()
    assert (list(result.names), list(result.target_names)) == (list("bcd"), ["e", "a"])


def test_what_does_not_fit_is_refused_and_changes_nothing(tmp_path, data):
    X, Y = data
    accumulator = fed(X, pd.DataFrame(Y))
    for batch, message in [(Y[:, :3], "has 3 columns"), (Y[:, 0], "1-D"), (pd.DataFrame(Y).add_prefix("y"), "'y0'")]:
        with pytest.raises(ValueError, match=message):
            accumulator.update(X, batch)
    assert repr(accumulator) == "TargetAccumulator(900 rows, 5 columns)"
    with pytest.raises(ValueError, match="quantity"):
        TargetAccumulator().update(X, Y[:, 0] / 3)
    with pytest.raises(TypeError, match="must be a TargetAccumulator"):
        accumulator.merge(Accumulator())
    accumulator.save(tmp_path / "saved")
    with pytest.raises(ValueError, match=r"use gpumi\.TargetAccumulator\.load"):
        Accumulator.load(tmp_path / "saved")


def test_labels_follow_the_cells_that_drift_splits(rng):
    x = np.concatenate([rng.normal(0, scale, 3000) for scale in (100, 1, 0.01)])
    Y = np.c_[x > 0, rng.random(len(x)) < 0.3]
    accumulator = TargetAccumulator(buffer_rows=1000)
    for rows in np.split(np.arange(len(x)), 9):
        accumulator.update(x[rows, None], Y[rows])
    scores = accumulator.scores()
    assert_allclose(scores.scores, gpumi.score_targets(x[:, None], Y).scores, rtol=0.06, atol=0.002)
    assert scores.p_values[0, 1] > 0.01


def test_thousands_of_single_rows_wait_in_one_buffer(rng):
    X = rng.integers(0, 3, (2100, 2))
    Y = X + rng.integers(0, 2, X.shape) > 1
    accumulator = TargetAccumulator()
    for row in range(len(X)):
        accumulator.update(X[row : row + 1], Y[row : row + 1])
    assert_allclose(accumulator.scores().scores, gpumi.score_targets(X, Y).scores)
