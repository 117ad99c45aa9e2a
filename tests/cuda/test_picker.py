"""Selection that picks on the device equals the reference engine's, and does not wait for each pick."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpumi
from tests.cuda.emulator import machine


def assert_as_on_the_host(cp, X, y, k, **keywords):
    got = gpumi.select_features(cp.asarray(X), cp.asarray(y), k, **keywords)
    want = gpumi.select_features(X, y, k, engine="array_api", **keywords)
    assert got.indices.tolist() == want.indices.tolist()
    assert_allclose(got.scores, want.scores, rtol=1e-7, atol=1e-10)
    assert_allclose(got.p_values, want.p_values, rtol=1e-5)


@pytest.fixture
def floats(rng):
    X = rng.normal(size=(1001, 9)).astype(np.float32)
    y = X[:, :3].sum(axis=1) + rng.normal(size=1001)
    X[:, 4], X[:, 5], X[:, 6], X[::7, 1] = X[:, 0], 1, X[:, 2] > 0, np.nan
    return X, y


@pytest.mark.parametrize("method", ["auto", "jmi", "miq", "disr"])
@pytest.mark.parametrize("has_strata", [False, True])
def test_floats_with_a_gap_a_copy_and_a_constant(emulated, floats, method, has_strata):
    given = np.arange(1001) % 3 if has_strata else None
    assert_as_on_the_host(emulated, *floats, 9, method=method, given=given, keep=[3])
    assert any("pick_best" in name for name in machine.launches)


@pytest.mark.parametrize("k", [5, "auto"])
def test_floats_against_classes(cp, floats, k):
    assert_as_on_the_host(cp, floats[0], floats[1] > 0, k, given=np.arange(1001) % 2)


@pytest.mark.parametrize("shape", [(33_000, 3), (40, 1100)])
def test_more_rows_or_columns_than_one_block_takes_at_once(cp, rng, shape):
    X = rng.integers(0, 3, shape, dtype=np.uint8)
    assert_as_on_the_host(cp, X, X[:, -1] + X[:, 1] + rng.integers(0, 3, len(X)) > 2, 3)


@pytest.mark.parametrize(
    ("levels", "n_classes", "are_packed"),
    [([4], 2, [True]), ([3], 3, [True]), ([2, 7], 2, [True, False]), ([3], 4, [False]), ([5], 2, [False])],
)
def test_few_levels_are_counted_packed(cp, rng, monkeypatch, levels, n_classes, are_packed):
    from gpumi._engines.cuda.kernel import Kernel

    X = rng.integers(0, levels * 5, (4300, 5 * len(levels)), np.uint8)
    y = (X[:, 1] + X[:, 2] + (rng.random(4300) < 0.2)) % n_classes
    if len(levels) > 1:  # binned columns form a group of their own
        X = X + np.float32([0, 1] * 5) * rng.random(X.shape, np.float32)
    have_masks, launch = [], Kernel.launch

    def watched(kernel, grid, threads, *arguments, **keywords):
        if kernel.name == "weigh_candidates":
            have_masks.append(arguments[7] is not None)
        launch(kernel, grid, threads, *arguments, **keywords)

    monkeypatch.setattr(Kernel, "launch", watched)
    assert_as_on_the_host(cp, X, y, 4, method="jmi", bins=7)
    assert have_masks == 3 * are_packed


def test_tables_that_shared_memory_cannot_hold_take_the_plain_route(emulated, rng):
    machine.shared_bytes = 64 * 1024
    X = rng.integers(0, 30, (3000, 3), dtype=np.uint8)
    assert_as_on_the_host(emulated, X, (X[:, 1] + rng.integers(0, 3, 3000)) % 20, 2, discrete=True)
    assert not any("pick_best" in name for name in machine.launches)


@pytest.mark.parametrize(("method", "dtype"), [("auto", "float32"), ("jmi", "uint8")])
def test_a_pick_takes_few_operations_and_no_wait(emulated, rng, method, dtype):
    X, y = (emulated.asarray(each) for each in ((3 * rng.random((300, 16))).astype(dtype), np.arange(300) % 2))

    def cost(k):
        before = len(machine.launches) + machine.operations, machine.downloads
        gpumi.select_features(X, y, k, method=method)
        return len(machine.launches) + machine.operations - before[0], machine.downloads - before[1]

    (operations, waits), (more_operations, more_waits) = cost(2), cost(12)
    assert operations <= 80
    assert more_operations - operations <= 10 * 10
    assert more_waits <= waits <= 8
