"""What a stream asks of a GPU, on the emulator. Each operation costs the host 10 to 20 us, and each wait far more."""

import pickle
from typing import NamedTuple

import numpy as np
import pytest

import gpumi
from tests.cuda.conftest import emulated  # noqa: F401
from tests.cuda.emulator import arrays, machine
from tests.cuda.test_interop import pretend  # noqa: F401
from tests.streaming.feeding import assert_near, assert_same, streamed

# ruff: noqa: F811
COLUMNS, BATCH, BATCHES = 16, 1000, 4


class Cost(NamedTuple):
    operations: int
    waits: int
    bytes_down: int
    bytes_up: int


@pytest.fixture
def cost(emulated, monkeypatch):
    sizes, get = [], arrays.ndarray.get
    monkeypatch.setattr(arrays.ndarray, "get", lambda self, **out: (sizes.append(self.nbytes), get(self, **out))[1])

    def spent():
        return np.array([len(machine.launches) + machine.operations, len(sizes), sum(sizes), machine.uploaded_bytes])

    def measure(call, *arguments):
        before = spent()
        call(*arguments)
        return Cost(*(spent() - before).tolist())

    return measure


@pytest.fixture
def data(rng):
    y = rng.integers(0, 10, 3 * BATCHES * BATCH + BATCH)
    return (rng.normal(size=(len(y), COLUMNS)) + y[:, None] * np.linspace(0, 0.5, COLUMNS)).astype(np.float16), y


@pytest.mark.parametrize("is_y_there", [False, True])
def test_operations_and_waits(emulated, cost, data, few_cells, is_y_there):
    X, y = data
    accumulator, there = gpumi.Accumulator(buffer_rows=BATCHES * BATCH), emulated.asarray(X)
    labels = emulated.asarray(y) if is_y_there else y
    costs = [
        cost(accumulator.update, there[at : at + BATCH], labels[at : at + BATCH]) for at in range(0, len(y), BATCH)
    ]

    assert {each for at, each in enumerate(costs) if at % BATCHES} == {Cost(1 + is_y_there, 0, 0, 0)}
    for flush in costs[2 * BATCHES :: BATCHES]:  # the first also finds edges
        assert flush.operations <= 32
        assert flush.waits == 1 + is_y_there
        assert flush.bytes_down == COLUMNS + is_y_there * BATCHES * BATCH * y.itemsize
        assert flush.bytes_up <= BATCHES * BATCH + 256  # the classes
    scoring = cost(accumulator.scores)
    assert scoring.operations <= 350
    assert scoring.waits <= 12
    assert scoring.bytes_down - is_y_there * BATCH * y.itemsize <= 300 * COLUMNS  # the counts take over 3,000
    assert_same(accumulator.scores(), pickle.loads(pickle.dumps(accumulator)).scores())
    assert_near(accumulator.scores(), gpumi.score_features(X, y))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_waits_as_it_is_and_is_copied(pretend, cost, data, dtype):
    X, y = pretend(data[0][:600], dtype), data[1][:600]
    accumulator, batch = gpumi.Accumulator(buffer_rows=300, engine="cuda"), X[:100].clone()
    for start in range(0, 600, 100):
        batch[:] = X[start : start + 100]
        waits = cost(accumulator.update, batch, y[start : start + 100]).waits
        assert bool(waits) == (start == 300)
    counted = [name for name in machine.launches if name.startswith("count_")]
    assert counted
    assert all("Float16" in name for name in counted)
    assert accumulator._buffer.rows().bytes_per_row == 2 * COLUMNS
    assert_same(accumulator.scores(), streamed(X.float().numpy(), y, 100, buffer_rows=300).scores())


@pytest.mark.parametrize("buffer_rows", [100, 300])
@pytest.mark.parametrize("kind", ["levels", "floats", "labels"])
def test_no_kernel_reads_a_batch_once_update_has_returned(pretend, rng, kind, buffer_rows):
    """PyTorch could give its memory to the next batch. A first count is not followed by a download."""
    X = (
        pretend(rng.normal(size=(200, 5)), "float32")
        if kind == "floats"
        else pretend(rng.random((200, 5)) * 3, "uint8")
    )
    y = rng.integers(0, 2, (200, 3) if kind == "labels" else 200)
    accumulate = gpumi.TargetAccumulator if kind == "labels" else gpumi.Accumulator
    accumulator = accumulate(buffer_rows=buffer_rows, engine="cuda")
    for _ in range(3):
        accumulator.update(X, y)
        machine.raise_faults()
    assert any(name.startswith("count_") for name in machine.launches)


@pytest.mark.parametrize("kind", ["rare class", "quantity", "weights"])
def test_cells_are_joined_alike_on_a_device_and_on_the_host(backend, rng, kind):
    z, noise = rng.normal(size=(2, 1000))
    X = np.c_[z + noise, np.maximum(noise, 0), np.where(z > 1, np.nan, noise), np.round(noise * 20) / 8 + 0.1]
    y, weights = z > 2.2 if kind == "rare class" else np.round(z * 2) / 2, rng.random(1000) + 0.5
    accumulator = gpumi.Accumulator(buffer_rows=999, **backend.keywords)
    for _ in range(2):
        accumulator.update(backend.array(X), y, sample_weight=weights if kind == "weights" else None)
    assert_same(accumulator.scores(), pickle.loads(pickle.dumps(accumulator)).scores())


def test_scores_are_made_on_the_host_if_the_gpu_is_full(emulated, data):
    accumulator = gpumi.Accumulator(buffer_rows=600).update(emulated.asarray(data[0][:1200]), data[1][:1200])
    want = accumulator.scores()
    machine.leave_free(0, admit=False)
    assert_same(accumulator.scores(), want)


def test_batches_of_another_form_are_read_in_full(emulated, data):
    X, y = data[0][:300].astype(np.float32), data[1][:300]
    accumulator = gpumi.Accumulator()
    for start, convert in zip(range(0, 300, 50), [emulated.asarray] * 2 + [np.float64, np.asarray] * 2, strict=True):
        accumulator.update(convert(X[start : start + 50]), y[start : start + 50])
    for bad in ((X[:50], y[:49]), (X[:50, 1:], y[:50]), (X[:50] > 0, y[:50]), (X[:50], np.c_[y, y][:50])):
        with pytest.raises(ValueError, match=r"rows|column"):
            accumulator.update(*bad)
    assert_same(accumulator.scores(), gpumi.score_features(X, y))
