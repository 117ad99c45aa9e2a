"""Each of the device's twins of `_statistics`, against the host code."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpumi
from gpumi._arrays import HOST, Space
from gpumi._engines.array_api import Engine
from gpumi._engines.finisher import Finisher
from gpumi._inputs.block import Block
from gpumi._statistics.null import Null
from gpumi._statistics.sums import Sums, Wanted
from gpumi._statistics.target import Target
from tests.cuda.emulator import machine


def split(rng, total, n_parts, n_ways):
    """(ways, parts) sizes that add up to `total`, from even to very uneven."""
    shares = rng.random((n_ways, n_parts)) ** rng.choice([0, 1, 4, 30], (n_ways, 1))
    return rng.multinomial(total, shares / shares.sum(axis=1, keepdims=True))


@pytest.mark.parametrize(
    "classes",
    [[[1]], [[1, 2]], [[1] * 520], [[300, 213]], [[5, 0, 9000]], [[10**7, 10**9, 3]], [[0, 0], [4, 0], [700, 2000]]],
    ids=lambda classes: f"{np.sum(classes)} rows",
)
def test_the_chance_table_gives_the_expected_information(cp, rng, classes):
    from gpumi._engines.cuda import finisher

    classes = np.array(classes)
    n_strata, n_labels = classes.shape
    margins = np.stack([split(rng, total, 3, 200) for total in classes.sum(axis=1)], axis=2).reshape(200, -1)
    stratum_of = np.arange(n_strata).repeat(n_labels)
    target = Target(None, classes.size, None, classes.ravel(), stratum_of=stratum_of if n_strata > 1 else None)
    nothing = cp.zeros(200)
    by_stratum = Sums(target, nothing, nothing, cp.asarray(margins))
    sums = replace(
        by_stratum, level_counts=by_stratum.level_counts.reshape(200, 3, -1).sum(axis=2), by_stratum=by_stratum
    )
    found = finisher.CudaFinisher(Space.of(nothing))._table_scores(sums)
    got = found[finisher._MEAN].get() / classes.sum()
    null = Null(classes.ravel(), None, stratum_of)
    assert_allclose(got, null.expected(null.margins(margins)), rtol=1e-8, atol=0)
    assert_allclose(got, null.expected(null.margins(margins)), rtol=0, atol=2e-13)


def features(rng, y):
    """Noise and signals of every kind that is finished on the device."""
    n, signal = len(y), np.argsort(np.argsort(y, kind="stable")) / len(y)
    floats = rng.normal(size=(n, 6)) + signal[:, None] * [0, 0, 0.3, 1, 3, 30]
    floats[:, 1] = np.maximum(floats[:, 1], 0)
    floats[rng.random(n) < 0.2, 2] = np.nan
    fine = np.sin(40 * signal) + 0.1 * rng.normal(size=n)
    flags = rng.random((n, 5)) < [0.5, 0.01, 1 / n, 0, 0.1] + signal[:, None] * [0.1, 0.02, 0, 0, 0.8]
    lone = np.where(rng.random(n) < 8 / n, rng.integers(3, 9, n), rng.integers(0, 3, n))
    return np.column_stack([floats, fine, flags, lone, rng.integers(0, 50, n), (60 * signal).astype(int), np.arange(n)])


TARGETS = {
    "two classes": lambda rng, n: rng.integers(0, 2, n),
    "a rare class": lambda rng, n: np.searchsorted([0.008, 0.3, 0.6], rng.random(n)) + 1,
    "a quantity": lambda rng, n: rng.normal(size=n),
    "many classes": lambda rng, n: rng.integers(0, 40, n),
    "one class": lambda rng, n: np.zeros(n, int),
}


def check_scores(got, want):
    assert_allclose(got.scores, want.scores, rtol=0, atol=1e-12)
    assert_allclose(got.mutual_info, want.mutual_info, rtol=0, atol=1e-12)
    assert_allclose(got.p_values, want.p_values, rtol=1e-6, atol=1e-300)
    assert_allclose(got.q_values, want.q_values, rtol=1e-6, atol=1e-300)
    assert_allclose(got.trend, want.trend, rtol=0, atol=1e-12)
    for name in ("order", "levels", "kinds", "target_kind"):
        assert_array_equal(getattr(got, name), getattr(want, name))


@pytest.mark.parametrize("n_strata", [0, 3])
@pytest.mark.parametrize("target", TARGETS)
def test_scores_and_p_values(cp, rng, target, n_strata):
    y = TARGETS[target](rng, 900)
    X, given = features(rng, y), np.minimum(rng.geometric(0.7, len(y)), n_strata) if n_strata else None
    want = gpumi.score_features(X, y, given=given, base=2, engine="array_api")
    check_scores(gpumi.score_features(cp.asarray(X), cp.asarray(y), given=given, base=2), want)


@pytest.mark.parametrize(
    "keywords",
    [{"sample_weight": np.linspace(1, 3, 300)}, {"frequency_weight": np.arange(300) % 4}, {"missing": "drop"}, {}],
)
def test_what_the_host_finishes_joins_the_rest(cp, rng, monkeypatch, keywords):
    monkeypatch.setattr("gpumi._engines.cuda.finisher._MOST_CODES", 20)
    y = rng.normal(size=300)
    X = features(rng, y)
    want = gpumi.score_features(X, y, engine="array_api", **keywords)
    check_scores(gpumi.score_features(X, y, device="cuda", **keywords), want)


def test_all_three_tests_come_from_the_one_count(emulated, rng):
    y = rng.integers(0, 40, 500).astype(str)
    gpumi.score_features(rng.normal(size=(500, 40)).astype(np.float32), y, device="cuda")
    assert sum(name.startswith("count_") and "Float32" in name for name in machine.launches) == 1


@pytest.mark.parametrize("n_rows", [40, 3000, 10**8])
@pytest.mark.parametrize(("n_levels", "n_classes"), [(2, 2), (3, 2), (30, 40)])
@pytest.mark.parametrize(("order", "is_binned"), [(None, False), ("ordered", False), ("ordered", True)])
def test_p_values_far_into_the_tail(cp, rng, n_rows, n_levels, n_classes, order, is_binned):
    from gpumi._engines.cuda.finisher import CudaFinisher

    classes = split(rng, n_rows, n_classes, 1)[0] + 1
    shares = rng.random((150, n_levels, 1)) ** rng.choice([1, 12], (150, 1, 1))
    effects = np.geomspace(0.01, 60, 150)[:, None, None] / np.sqrt(n_rows)
    shares = (shares * np.exp(effects * rng.normal(size=(150, n_levels, n_classes)))).transpose(0, 2, 1)
    tables = rng.multinomial(classes, shares / shares.sum(axis=2, keepdims=True)).transpose(0, 2, 1)
    target = Target(None, n_classes, None, classes, is_binned=is_binned)
    sums = Engine(HOST).sums_of_tables(tables, None, target, n_rows, False, Wanted(pools_lone=True, keeps_tables=True))
    want = Finisher().scores(sums, order)
    got = CudaFinisher(Space.of(cp.zeros(1))).scores(sums.mapped(cp.asarray), order)
    assert_allclose(got.excess.get(), want.excess, rtol=0, atol=1e-12)
    assert_allclose(got.p_values().get(), want.p_values(), rtol=1e-4 if n_rows > 10**6 else 1e-6, atol=1e-290)


@pytest.mark.parametrize("n", [1, 33, 3100])
def test_q_values_and_order(cp, rng, n):
    from gpumi._engines.cuda.finisher import CudaFinisher

    finisher, p_values = CudaFinisher(Space.of(cp.zeros(1))), np.round(rng.random(n) ** 2, 3)
    assert_array_equal(finisher.q_values(cp.asarray(p_values)), Finisher().q_values(p_values))
    excess = p_values - 0.1 + 1e-13 * rng.random(n)
    assert_array_equal(finisher.order(cp.asarray(excess)), Finisher().order(excess))


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64", "float16", "float64"])
@pytest.mark.parametrize("order", "CF")
def test_columns_share_an_extent_only_if_they_are_alike(cp, rng, dtype, order):
    from gpumi._engines.cuda.engine import CudaEngine

    def extents(X, widest=100):
        X = np.asarray(X.astype(dtype), order=order)
        got = CudaEngine(Space.of(cp.zeros(1)), 1).shared_extent(Block.of(cp.asarray(X)), widest)
        return got, Engine(HOST).extent(Block.of(X))

    X = rng.integers(0, 20, (30, 70)) + (-5 if dtype != "uint16" else 5)
    for alike in (X, X % 3 * (np.arange(70) > 1), X / 8):
        got, want = extents(alike)
        assert_array_equal(got, want.pooled())
    assert_array_equal(*extents(X, widest=19))
    assert_array_equal(*extents(X + 50 * (np.arange(70) == 69)))
    if dtype.startswith("float"):
        assert_array_equal(*extents(X + 0.5 * (np.arange(70) > 0)))
