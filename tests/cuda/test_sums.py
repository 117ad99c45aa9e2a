"""`Sums` from the device against the reference engine's, by every route, and what they cost."""

from dataclasses import fields, replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpumi
from gpumi._arrays import Space, to_host
from gpumi._columns.coders import Edges, Window
from gpumi._engines.array_api import PLAIN
from gpumi._inputs.block import Block
from gpumi._inputs.weights import Weights
from gpumi._statistics.sums import Sums, Wanted
from gpumi._statistics.target import Target
from tests.cuda.emulator import machine
from tests.cuda.test_kernels import REFERENCE, target_in

EVERYTHING = Wanted(drops_missing=True, counts_cells=True, pools_lone=True)


def uneven_target(rng, n_rows, n_classes, weights=None, n_strata=0):
    """Half of the rows are in one class, so that it has a table where others are reduced; the last has none."""
    codes = np.where(rng.random(n_rows) < 0.5, 1, rng.integers(0, n_classes - 1, n_rows))
    target = Target(codes.astype(np.uint8 if n_classes < 256 else np.int32), n_classes)
    if weights == "counts":
        target = replace(target, weights=rng.geometric(0.8, n_rows).astype(float), are_counts=True)
    elif weights:
        target = replace(target, weights=Weights.of(rng.lognormal(0, 5, n_rows), n_rows).values)
    if not n_strata:
        return target
    stratum_of = np.arange(n_classes) * n_strata // n_classes
    return replace(target, stratum_of=stratum_of, strata=Target(stratum_of[codes], n_strata))


def columns_with_lone_levels(rng, n_rows, n_columns, order="C"):
    X = rng.integers(0, 3, (n_rows, n_columns)).astype(np.float32)
    X[rng.random(X.shape) < 0.1] = np.nan
    for value in (3, 4, 4, 5):
        X[rng.integers(0, n_rows, n_columns), np.arange(n_columns)] = value
    return np.asarray(X, order=order), Window(np.zeros(1, np.float32), 6)


def assert_same(got, want):
    for field in fields(Sums)[1:]:
        ours, theirs = getattr(got, field.name), getattr(want, field.name)
        assert (ours is None) == (theirs is None), field.name
        if isinstance(ours, Sums):
            assert_same(ours, theirs)
        elif ours is not None:
            assert ours.shape == theirs.shape, field.name
            assert ours.dtype == theirs.dtype or field.name == "tables", field.name  # which stay as they were counted
            if field.name.endswith(("_sum", "squares")):
                assert_allclose(to_host(ours), theirs, rtol=1e-13, atol=1e-12 * field.name.endswith("_sum"))
            else:  # normalized weights add up exactly
                assert_array_equal(to_host(ours), theirs, field.name)


def check_sums(engine, X, block, coder, target, wanted):
    ((_, want),) = REFERENCE.sums(Block.of(X), coder, target, wanted)
    places = []
    for columns, got in engine.sums(block, coder, target_in(engine.space, target), wanted):
        places.append(np.arange(X.shape[1])[columns])
        assert_same(got, want.take(places[-1]))
    assert_array_equal(np.concatenate(places), np.arange(X.shape[1]))
    return len(places)


@pytest.mark.parametrize("weights", [None, "importances", "counts"])
@pytest.mark.parametrize(("n_classes", "n_strata"), [(3, 0), (40, 0), (6, 2), (300, 70)])
def test_everything_that_can_be_wanted(cp, engine, rng, n_classes, n_strata, weights):
    X, window = columns_with_lone_levels(rng, 2300, 35 if n_classes == 40 else 5)
    target = uneven_target(rng, len(X), n_classes, weights, n_strata)
    for wanted in (
        Wanted(drops_missing=True, counts_cells=True),
        Wanted(pools_lone=True, keeps_tables=True),
        EVERYTHING,
    ):
        check_sums(engine, X, Block.of(cp.asarray(X)), window, target, wanted)


@pytest.mark.parametrize("view", [np.s_[:, :], np.s_[::-1, ::2], np.s_[:, 3:4], np.s_[:, :3], np.s_[:1, :]])
@pytest.mark.parametrize("order", "CF")
def test_many_classes_in_any_layout(cp, engine, rng, order, view):
    X = np.asarray(rng.normal(size=(9000, 9)).astype(np.float32), order=order)
    edges = Edges(np.sort(X[:20], axis=0).T[view[1]], np.zeros((9, 20), bool)[view[1]])
    target = uneven_target(rng, len(X[view]), 1100)
    check_sums(engine, X[view], Block.of(cp.asarray(X)[view]), edges, target, PLAIN)


@pytest.mark.parametrize("weights", [None, "importances"])
@pytest.mark.parametrize("n_classes", [4, 50])
@pytest.mark.parametrize("order", "CF")
def test_host_data_larger_than_an_old_card(emulated, rng, order, n_classes, weights):
    from gpumi._engines.cuda.engine import CudaEngine

    X, window = columns_with_lone_levels(rng, 4000, 60, order)
    space = Space.of(emulated.zeros(1))
    machine.become_oldest()
    machine.leave_free(X.nbytes + (1 << 18))
    target = uneven_target(rng, len(X), n_classes, weights, 2)
    check_sums(CudaEngine(space, 1), X, Block.of(X), window, target, Wanted(True, True))


def test_weights_on_more_codes_than_a_thread_can_count(cp, engine, rng):
    X = rng.integers(0, 400, (500, 3)).astype(np.float32)
    target = uneven_target(rng, len(X), 4, "importances", 2)
    check_sums(engine, X, Block.of(cp.asarray(X)), Window(np.zeros(1, np.float32), 400), target, EVERYTHING)


def test_scores_against_many_uneven_classes(cp, rng):
    y = np.where(rng.random(2600) < 0.5, 7, rng.integers(0, 60, 2600))
    X = np.maximum(rng.normal(size=(len(y), 5)) + y[:, None] / 40, 0).astype(np.float32)
    got, want = gpumi.score_features(cp.asarray(X), y), gpumi.score_features(X, y, engine="array_api")
    assert_allclose(got.scores, want.scores, rtol=0, atol=1e-12)


def test_sums_are_the_same_on_every_run(cp, engine, rng):
    X, window = columns_with_lone_levels(rng, 3000, 5)
    block, target = Block.of(cp.asarray(X)), uneven_target(rng, len(X), 200)
    runs = [next(engine.sums(block, window, target_in(engine.space, target)))[1] for _ in range(3)]
    assert len({to_host(each.cell_sum).tobytes() for each in runs}) == 1


@pytest.mark.parametrize(("n_classes", "weights", "most"), [(3, None, 3), (200, None, 6), (3, "importances", 6)])
def test_few_operations_and_no_wait(emulated, rng, n_classes, weights, most):
    """Listing a target's rows takes three of them, and is done once."""
    from gpumi._engines.cuda.engine import CudaEngine

    X, window = columns_with_lone_levels(rng, 600, 40)
    block = Block.of(emulated.asarray(X))
    engine = CudaEngine(Space.of(block.values), 1)
    target = target_in(engine.space, uneven_target(rng, len(X), n_classes, weights, 2))
    for allowed in (most, 3):
        machine.reset()
        list(engine.sums(block, window, target, EVERYTHING))
        assert len(machine.launches) + machine.operations <= allowed
        assert machine.downloads == 0


def test_whole_jobs_on_the_oldest_card(emulated, rng):
    machine.become_oldest()
    y = rng.integers(0, 70, 600)
    X = np.maximum(rng.normal(size=(len(y), 20)) + y[:, None] / 30, 0).astype(np.float32)
    for keywords in ({}, {"sample_weight": rng.random(len(y))}, {"given": rng.integers(0, 3, len(y))}):
        got, want = (gpumi.score_features(each, y, **keywords) for each in (emulated.asarray(X), X))
        assert_allclose(got.scores, want.scores, rtol=0, atol=1e-12)
        assert_allclose(got.q_values, want.q_values, rtol=1e-6)
    got, want = (gpumi.select_features(each, y > 30, 3) for each in (emulated.asarray(X), X))
    assert_array_equal(got.indices, want.indices)
