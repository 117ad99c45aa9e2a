"""What a call asks of the device beside the counting. On a fast GPU, these numbers decide how long it takes."""

import gc
import pickle
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpumi
from tests.cuda.emulator import machine

ROWS, COLUMNS = 1200, 96

DATA = {
    "levels": lambda rng: rng.integers(0, 3, (ROWS, COLUMNS), dtype=np.uint8),
    "32 levels": lambda rng: rng.integers(0, 32, (ROWS, COLUMNS), dtype=np.uint8),
    "floats": lambda rng: rng.standard_normal((ROWS, COLUMNS), dtype=np.float32),
    "ReLU": lambda rng: np.maximum(DATA["floats"](rng), 0),
    "2 classes": lambda rng: rng.integers(0, 2, ROWS),
    "10 classes": lambda rng: rng.integers(1, 11, ROWS),
    "100 classes": lambda rng: rng.integers(0, 100, ROWS),
    "64 labels": lambda rng: rng.integers(0, 2, (ROWS, 64)),
    "quantity": lambda rng: rng.normal(size=ROWS),
}
GROUPS, WEIGHTS = np.arange(ROWS) % 4, np.linspace(1, 2, ROWS)


def scores(X, y, **keywords):
    return gpumi.score_features(X, y, **keywords).scores


def target_scores(X, Y):
    return gpumi.score_targets(X, Y).scores


def ranked(X, y):
    found = gpumi.score_features(X, y)
    return found.q_values, found.order


# The call, its X and y, and the most operations and waits.
BUDGETS = {
    "levels": (scores, "levels", "2 classes", 20, 4),
    "floats": (scores, "floats", "10 classes", 25, 3),
    "many classes": (scores, "ReLU", "100 classes", 50, 5),
    "a quantity": (scores, "floats", "quantity", 38, 5),
    "levels against a quantity": (scores, "levels", "quantity", 34, 5),
    "q-values and order": (ranked, "floats", "10 classes", 44, 5),
    "given": (partial(scores, given=GROUPS), "levels", "2 classes", 250, 6),
    "weights": (partial(scores, sample_weight=WEIGHTS), "levels", "2 classes", 380, 8),
    "entropy": (lambda X, y: gpumi.entropy(X), "levels", "2 classes", 12, 2),
    "joint_entropy": (gpumi.joint_entropy, "levels", "2 classes", 16, 3),
    "conditional_entropy": (lambda X, y: gpumi.conditional_entropy(y, X), "floats", "10 classes", 28, 2),
    "mutual_info": (gpumi.mutual_info, "32 levels", "10 classes", 22, 4),
    "corrected": (partial(gpumi.mutual_info, given=GROUPS, correction="chance"), "floats", "2 classes", 46, 4),
    "matrix": (lambda X, y: gpumi.mutual_info_matrix(X), "levels", "2 classes", 80, 6),
    "pairs": (partial(gpumi.top_pairs, k=5), "levels", "2 classes", 200, 19),
    "classes against the rest": (target_scores, "levels", "10 classes", 28, 5),
    "labels": (target_scores, "levels", "64 labels", 32, 6),
    "network": (lambda X, y: gpumi.mutual_info_network(X), "levels", "2 classes", 135, 16),
}


@pytest.mark.parametrize("name", BUDGETS)
def test_operations_and_waits(emulated, rng, name):
    call, X, y, most_operations, most_waits = BUDGETS[name]
    X, y = (emulated.asarray(DATA[each](rng)) for each in (X, y))
    gpumi.mutual_info_matrix(emulated.asarray(np.eye(2)))  # the first call also tries the GPU and times its kernels
    machine.reset()
    call(X, y)
    assert len(machine.launches) + machine.operations <= most_operations
    assert machine.downloads <= most_waits


@pytest.mark.parametrize(("X", "y"), [("levels", "2 classes"), ("floats", "quantity")])
def test_only_the_results_grow_with_the_columns(emulated, rng, monkeypatch, X, y):
    X, y = DATA[X](rng)[:64], emulated.asarray(DATA[y](rng)[:64])
    copies, get = [], emulated.ndarray.get
    monkeypatch.setattr(emulated.ndarray, "get", lambda array, out=None: copies.append((array, out)) or get(array, out))

    def cost(n_columns):
        wide = emulated.asarray(np.tile(X, n_columns // COLUMNS))
        copies.clear(), machine.reset(), gc.collect()
        before, found = machine.used_bytes, gpumi.score_features(wide, y)
        fetched, pinned = (sum(each.nbytes for each in side if each is not None) for side in zip(*copies, strict=True))
        copies.clear()
        return np.array([fetched, machine.uploaded_bytes, machine.used_bytes - before]), pinned, found

    cost(COLUMNS)
    (few, *_), (many, pinned, _) = cost(44 * COLUMNS), cost(45 * COLUMNS)
    assert_array_equal((many - few) / COLUMNS, [16, 0, 112])  # bytes fetched, sent and held
    assert pinned == 16 * 45 * COLUMNS


@pytest.mark.parametrize("as_classes", [False, True])
def test_more_labels_take_no_more_operations(emulated, rng, as_classes):
    X = emulated.asarray(DATA["levels"](rng)[:, :8])

    def cost(n_labels):
        Y = emulated.asarray(np.arange(ROWS) % n_labels if as_classes else rng.random((ROWS, n_labels)) < 0.3)
        machine.reset()
        found = gpumi.score_targets(X, Y)
        assert "score_labels<float>" not in machine.launches
        assert found.scores.shape == found.q_values.shape == found.direction.shape == (8, n_labels)
        assert len(found.to_pandas()) == 8 * n_labels
        return len(machine.launches) + machine.operations, machine.downloads

    cost(3)
    assert cost(4) == cost(10)


def test_the_scores_of_labels_are_made_on_their_own_gpu_and_pickle(emulated, rng):
    X, Y = DATA["floats"](rng)[:, :5], DATA["64 labels"](rng)[:, :3]
    got, want = gpumi.score_targets(X, Y, device="cuda:1"), gpumi.score_targets(X, Y)
    stored = pickle.dumps(got)
    assert b"cuda" not in stored
    for each in (got, pickle.loads(stored)):
        assert_allclose(each.q_values, want.q_values, rtol=1e-6)
        assert_allclose(each[1].scores, want.scores[:, 1], atol=1e-8)
        assert each.top(5) == want.top(5)


def test_a_result_works_out_the_rest_on_its_own_gpu_or_after_pickling(emulated, rng):
    X, y = DATA["floats"](rng)[:, :5], DATA["100 classes"](rng)
    for target in (y.astype(str), y % 2):
        want = gpumi.score_features(X, target)
        machine.reset()
        got = gpumi.score_features(X, target, device="cuda:1")
        assert "test_columns" not in machine.launches
        stored = pickle.dumps(got)
        assert b"cuda" not in stored
        for each in (got, pickle.loads(stored)):
            assert_allclose(each.q_values, want.q_values, rtol=1e-6)
            assert_array_equal(each.order, want.order)
            assert_array_equal(each.levels, want.levels)
