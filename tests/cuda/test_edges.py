"""Edges from the device against the reference engine's. They must be equal but for padding."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpumi._arrays import HOST, Space, to_host
from gpumi._columns.coders import Edges
from gpumi._columns.quantiles import BinRule
from gpumi._inputs.block import Block
from gpumi._inputs.weights import Weights
from tests.cuda.emulator import machine
from tests.cuda.test_kernels import DTYPES, REFERENCE, awkward_values, check_count, random_target

TAILS = (0.001, 0.004, 0.016, 0.999, 0.996, 0.984)


def hard_columns(rng, n):
    """Each rule of docs/columns.md, with shares on both sides of where it starts to apply."""
    normal = rng.normal(size=n)
    columns = [normal, np.sort(normal), np.exp(9 * normal), 1e-42 * normal, 1e6 + normal, np.full(n, 2.5)]
    columns += [np.maximum(normal, cut) for cut in (-1.5, 0, 2, 3)] + [np.clip(normal, -1, 0.5), np.round(3 * normal)]
    columns += [rng.integers(0, k, n) / 2 for k in (2, 7, 13, 32, 33)] + [np.arange(n) % 32, rng.geometric(0.5, n)]
    for value in (np.nan, np.inf, -np.inf, 0.3):
        columns += [np.where(rng.random(n) < share, value, normal) for share in (0.01, 0.03, 0.08, 0.5, 0.99, 1)]
    columns += [np.where(rng.random(n) < 0.6, np.nan, each) for each in columns[6:19:2]]
    return np.column_stack(columns)


def listed(groups):
    edges = Edges.stack([each.to(HOST) for _, each in groups])
    rows = zip(edges.values, edges.opens, edges.are_used, strict=True)
    return [(values[used].tolist(), opens[used].tolist()) for values, opens, used in rows]


def check_edges(engine, X, block, bins, weights=None, sample=None):
    groups = list(engine.edges(block, bins, None if weights is None else engine.space.put(weights), sample))
    assert listed(groups) == listed(REFERENCE.edges(Block.of(X), bins, weights, sample))
    return groups


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    ("n_rows", "bins"),
    [
        (1, BinRule(2, 1)),
        (20, BinRule(32)),
        (640, BinRule(32, 10**5)),
        (2000, BinRule(13, 2000, TAILS)),
        (300, BinRule(1, None, TAILS)),
    ],
)
def test_every_rule(cp, engine, rng, n_rows, bins, is_weighted):
    X = hard_columns(rng, n_rows).astype(np.float32)
    weights = rng.lognormal(0, 2, n_rows) * (np.arange(n_rows) % 7 < 6) if is_weighted else None
    check_edges(engine, X, Block.of(cp.asarray(X)), bins, Weights.of(weights, n_rows).values)


def test_weights_that_tie_but_for_rounding(cp, engine, rng):
    X = np.column_stack([np.arange(600.0), np.arange(600) // 60, np.maximum(np.arange(600), 299)])
    check_edges(engine, X, Block.of(cp.asarray(X)), BinRule(10, 500), Weights.of(1.0 + np.arange(600) % 3, 600).values)


def test_values_that_weigh_nothing_keep_their_own_bins(cp, engine):
    X = np.array([[0.5], [1.5], [2.5]])
    check_edges(engine, X, Block.of(cp.asarray(X)), BinRule(10, None, TAILS), np.array([1.0, 0, 0]))


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_format_and_layout(cp, engine, rng, dtype):
    """The ends of the type are heavy, light or rare; and counts use the limits that came with the edges."""
    values = awkward_values(dtype)
    X = np.column_stack([rng.choice(values, 150, p=rng.dirichlet(np.full(len(values), 0.5))) for _ in range(20)])
    noise = rng.integers(0, 256, (150, 4 * X.itemsize), dtype=np.uint8).view(X.dtype)
    X = np.column_stack([X, np.where(noise == noise, noise, values[:1])])
    for order, view, bins in (("C", np.s_[:, :], BinRule(5, 150, TAILS)), ("F", np.s_[1:, ::2], BinRule(16))):
        laid_out = np.asarray(X, order=order)
        block = Block.of(cp.asarray(laid_out)[view])
        ((_, edges),) = check_edges(engine, laid_out[view], block, bins)
        ((_, want),) = REFERENCE.edges(Block.of(laid_out[view]), bins, None)
        codes, wanted = to_host(engine.encode(block, edges)), REFERENCE.encode(Block.of(laid_out[view]), want)
        assert_array_equal(codes, np.where((laid_out != laid_out)[view], edges.n_codes - 1, wanted))
        for n_classes in (2, 257):
            target = random_target(rng, block.shape[0], n_classes)
            check_count(engine, Block.of(laid_out[view]), block, edges, target)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_a_full_sample_of_doubles_on_the_oldest_card(emulated, rng, is_weighted):
    from gpumi._engines.cuda.engine import CudaEngine

    machine.become_oldest()
    X = hard_columns(rng, 40_000)[:, [0, 2, 7, 15, 22]]
    block, weights = Block.of(emulated.asarray(X)), rng.random(len(X)) if is_weighted else None
    engine = CudaEngine(Space.of(block.values), 1)
    ((_, edges),) = check_edges(engine, X, block, BinRule(32, len(X), TAILS), weights)
    check_count(engine, Block.of(X), block, edges, random_target(rng, len(X), 300, weights))
    assert not [name for name in machine.launches if name.startswith(("sort", "count_scattered"))]


def test_a_given_sample_of_chosen_rows(cp, engine, rng):
    X, rows = hard_columns(rng, 900)[:, :9].astype(np.float32), np.arange(0, 900, 2)
    for stored in (cp.asarray(X), X):
        sample = np.sort(rng.integers(0, len(rows), 700))
        check_edges(engine, X[rows], Block.of(stored).take_rows(rows), BinRule(9, 700), rng.random(len(rows)), sample)


@pytest.mark.parametrize("bins", [BinRule(128), BinRule(129), BinRule(1, None, tuple(np.arange(1, 70) / 70))])
def test_the_most_bins_and_more(cp, engine, rng, bins):
    X = np.column_stack([rng.normal(size=1280), np.arange(1280) % 128]).astype(np.float32)
    check_edges(engine, X, Block.of(cp.asarray(X)), bins)


@pytest.mark.parametrize(("n_rows", "order", "most"), [(500, "C", 4), (500, "F", 2), (17_000, "C", 4)])
def test_few_operations_and_no_wait(emulated, rng, n_rows, order, most):
    from gpumi._engines.cuda.engine import CudaEngine

    block = Block.of(emulated.asarray(np.asarray(hard_columns(rng, n_rows)[:, 5:9], np.float32, order=order)))
    engine = CudaEngine(Space.of(block.values), 1)
    machine.reset()
    list(engine.edges(block, BinRule(8, n_rows, TAILS), None))
    assert len(machine.launches) + machine.operations <= most
    assert machine.downloads == 0
