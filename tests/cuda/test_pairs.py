"""The pair kernels against the reference engine, by tensor cores and by population counts."""

import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpumi
from gpumi._api import matrix
from gpumi._arrays import HOST, to_host
from gpumi._columns.coders import Window
from gpumi._engines.array_api import Engine
from gpumi._engines.pair_kernels import Lookups, Screening
from gpumi._inputs.block import Block
from gpumi._pairs import synergy
from gpumi._statistics.entropy import CORRECTIONS, NORMALIZERS, n_log_n
from gpumi._statistics.target import Target
from tests.cuda.emulator import machine


@pytest.fixture
def pairs(cp):
    from gpumi._engines.cuda import pairs

    return pairs


@pytest.fixture(params=[True, False], ids=["tensor cores", "population counts"])
def either_way(request, pairs, monkeypatch):
    monkeypatch.setattr(pairs, "_prefers_tensor_cores", lambda device: request.param)


def reference_sums(W, X, levels, y, extra):
    """(3, partners, columns), as `PairSums` has them."""
    n_classes, found = y.max() + 1, []
    for partner in W.T:
        target = Target(partner.astype(np.int64) * n_classes + y, (int(partner.max()) + 1) * n_classes)
        tables = Engine(HOST).count(Block.of(X), Window.of_codes(X.dtype, levels), target)
        pair = tables.reshape(len(tables), -1, n_classes).sum(axis=2)
        found.append([n_log_n(pair).sum(axis=1), n_log_n(tables).sum(axis=(1, 2)), extra[pair].sum(axis=1)])
    return np.transpose(found, (1, 0, 2))


# Levels and columns of the partners, which may be the columns themselves, and of the columns; rows; and classes.
CASES = [
    (None, None, 3, 67, 300, [0, 2]),
    (None, None, 32, 5, 700, [0]),
    (2, 5, 3, 9, 100, [0, 1, 2]),
    (2, 66, 48, 3, 200, [0]),
    (64, 18, 3, 3, 100, [0]),
    (5, 3, 17, 9, 1000, [0, 0, 0, 0, 1]),
    (2, 3, 2, 4, 2100, [0]),
]


@pytest.mark.parametrize(("partner_levels", "n_partners", "levels", "width", "n_rows", "classes"), CASES)
def test_sums_equal_the_references(
    cp, pairs, either_way, rng, partner_levels, n_partners, levels, width, n_rows, classes
):
    X, y = rng.integers(0, levels, (n_rows, 32 + width), np.uint8), rng.choice(classes, n_rows)
    target, columns = Target(cp.asarray(y), max(classes) + 1), slice(32, 32 + width)
    kernels = partners = pairs.CudaPairKernels(cp.asarray(X), levels, target)
    W, places = X, np.arange(32, 32 + width)
    if partner_levels:
        W = np.asfortranarray(rng.integers(0, partner_levels, (n_rows, 70), np.uint8))
        partners, places = (
            pairs.CudaPairKernels(cp.asarray(W), partner_levels, target),
            rng.permutation(70)[:n_partners],
        )
    counts = np.arange(n_rows + 1)
    want = reference_sums(W[:, places], X[:, columns], levels, y, np.sqrt(counts))
    lookups = Lookups(cp.asarray(n_log_n(counts)), cp.asarray(np.sqrt(counts)))
    assert_allclose([to_host(each) for each in kernels.tile(columns, partners, places, lookups)], want, rtol=1e-13)

    own = rng.normal(size=(len(places), 3)), rng.normal(size=(width, 3))
    (offset, left, extra), (other_offset, other_left, other_extra) = own[0].T[:, :, None], own[1].T
    dependence = want[1] - offset - other_offset
    leftover = np.minimum(dependence, want[1] - want[0] + np.minimum(left, other_left)).clip(0)
    for asked, statistic, mean in [
        (Lookups(lookups.n_log_n, None), dependence, 0 * dependence),
        (lookups, leftover, (want[2] - extra - other_extra).clip(0)),
    ]:
        is_wanted = rng.random(want[1].shape) < 0.4
        floors = statistic - mean + np.where(is_wanted, -1e-8, 1e-8)
        passed = kernels.passing(columns, partners, places, asked, Screening(*map(cp.asarray, (*own, floors))))
        is_wanted = is_wanted if partner_levels else np.triu(is_wanted, 1)
        assert_array_equal(np.sort(passed.found), np.flatnonzero(is_wanted))
        assert_allclose(passed[1:], [statistic.flat[passed.found], mean.flat[passed.found]], atol=1e-9)


@pytest.mark.parametrize("correction", CORRECTIONS)
def test_a_kernel_writes_the_matrix_in_every_form(cp, pairs, rng, monkeypatch, correction):
    X = rng.integers(0, [3, 7, 1] * 14, (150, 42), np.uint8)  # two groups, whose columns alternate
    X[:, 3] = X[:, 1] % 3
    monkeypatch.setattr(pairs, "_MOST_PAIRS", 32 * 10)  # so that tiles cross the diagonal
    monkeypatch.setattr(matrix, "measure_tile", None)
    forms = [((X,), normalize) for normalize in NORMALIZERS] + [((X[:, :5], X), "x")]
    keywords = {"correction": correction, "base": 2}
    got = [gpumi.mutual_info_matrix(*map(cp.asarray, sides), normalize=form, **keywords) for sides, form in forms]
    monkeypatch.undo()
    for found, (sides, form) in zip(got, forms, strict=True):
        assert_allclose(to_host(found), gpumi.mutual_info_matrix(*sides, normalize=form, **keywords), atol=1e-9)
    assert_array_equal(to_host(got[0]), to_host(got[0]).T)


def test_planes_that_would_not_fit_are_not_made_for_one_partner(emulated):
    from gpumi._engines.cuda import pairs

    codes = emulated.zeros((1000, 100), np.uint8)
    machine.leave_free(10**6)
    kernels = pairs.CudaPairKernels(codes, 64, Target(None))
    assert kernels.tile(slice(0, 100), kernels, np.array([5]), Lookups(emulated.zeros(1001), None)) is None
    assert "pack_planes" not in machine.launches


def test_a_tile_where_too_many_pass_is_counted_whole(cp, pairs, rng, monkeypatch):
    monkeypatch.setattr(pairs, "_MOST_PASSING", 3)
    X = np.tile(rng.integers(0, 3, (100, 1), np.uint8), 5)
    assert len(gpumi.mutual_info_network(cp.asarray(X))) == 10


@pytest.mark.parametrize("n_planted", [0, 3])
def test_the_search_that_a_kernel_screens_finds_the_same_pairs(cp, pairs, rng, monkeypatch, n_planted):
    monkeypatch.setattr(synergy, "_CORNER", 24)
    X, y = rng.integers(0, 3, (400, 60), np.uint8), rng.integers(0, 2, 400)
    for first, second, share in [(50, 58, 0.7), (2, 9, 0.5), (3, 7, 0.5)][:n_planted]:
        X[:, second] = np.where(rng.random(400) < share, (X[:, first] + y) % 3, X[:, second])
    screened, passing = [], pairs.CudaPairKernels.passing
    monkeypatch.setattr(pairs.CudaPairKernels, "passing", lambda *each: screened.append(passing(*each)) or screened[-1])
    got, want = gpumi.top_pairs(cp.asarray(X), y, 2), gpumi.top_pairs(X, y, 2, engine="array_api")
    assert_array_equal(got.indices, want.indices)
    assert_allclose([got.scores, got.p_values], [want.scores, want.p_values], rtol=1e-9)
    assert 0 < len(screened[0].found) < 100  # of 1,770


def test_a_tile_is_8192_columns_wide_and_takes_a_few_launches_and_waits(emulated, monkeypatch):
    from gpumi._engines.cuda import pairs
    from gpumi._pairs import edge_tables

    machine.memory_bytes = 80 << 30
    monkeypatch.setattr(pairs, "_prefers_tensor_cores", lambda device: True)
    # So many blocks would take the emulator an hour. With none run, no pair passes.
    monkeypatch.setattr(pairs, "_sum_pairs", lambda *_: machine.launches.append("sum_pairs"))
    monkeypatch.setattr(pairs, "pack", lambda _, places, *__, **___: packed(len(places)))
    costs, original = [], edge_tables.dependent_pairs

    def packed(n_columns):
        machine.launches.append("pack_planes")
        return pairs.Planes.empty(n_columns, 1, 1)

    def counted(tile, *others):
        before = np.array([len(machine.launches), machine.operations, machine.downloads])
        found = original(tile, *others)
        costs.append((tile.size, *np.array([len(machine.launches), machine.operations, machine.downloads]) - before))
        return found

    monkeypatch.setattr(edge_tables, "dependent_pairs", counted)
    gpumi.mutual_info_network(emulated.asarray(np.tile(np.uint8([[0], [1], [2]]), (2, 2 * 8192))), discrete=True)
    sizes, launches, operations, waits = np.transpose(costs[1:])  # the first also counts each column alone
    assert sizes.tolist() == [8192**2] * 2
    assert launches.tolist() == [3, 2]  # each range of columns is packed once
    assert operations.max() < 10
    assert waits.tolist() == [3, 3]


@pytest.mark.parametrize(
    ("architecture", "slower", "is_chosen"), [(90, "false", True), (120, "true", False), (75, "", False)]
)
def test_the_faster_way_is_chosen_once(emulated, monkeypatch, architecture, slower, is_chosen):
    from gpumi._engines.cuda import pairs

    machine.architecture, launched = architecture, []
    monkeypatch.setattr(pairs, "_sum_pairs", lambda *_, tensor_cores: launched.append(str(tensor_cores).lower()))
    monkeypatch.setattr(time, "perf_counter", lambda: len(launched) + launched.count(slower))
    assert [pairs._prefers_tensor_cores(0) for _ in range(2)] == [is_chosen] * 2
    assert len(launched) == (6 if slower else 0)
