"""Each kernel against the reference engine, in every format and layout. Tables must be equal, not close."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpumi._arrays import HOST, Space, to_host
from gpumi._columns.coders import Edges, Window
from gpumi._columns.quantiles import edges_around
from gpumi._engines.array_api import Engine
from gpumi._inputs.block import Block
from gpumi._statistics.target import Target
from tests.cuda.emulator import machine

REFERENCE = Engine(HOST)
DTYPES = ["uint8", "int8", "int16", "uint32", "int64", "uint64", "float16", "bfloat16", "float32", "float64"]
VIEWS = {
    "aligned": np.s_[:, :],
    "skewed": np.s_[1:, 3:-2],
    "narrow": np.s_[:, 1:6],
    "one column": np.s_[:, 2:3],
    "one row": np.s_[4:5, :],
    "strided and reversed": np.s_[::-2, ::3],
}


def awkward_values(name):
    """Ascending but for NaN: small whole numbers among the ends of the type, subnormals and near misses."""
    if "float" not in name:
        low, high = np.iinfo(name).min, np.iinfo(name).max
        return np.array(sorted({low, low + 1, max(low, -1), 0, 1, 2, 3, 5, high - 1, high}), name)
    types = pytest.importorskip("ml_dtypes") if name == "bfloat16" else np
    info = types.finfo(getattr(types, name))
    tiny, normal, high, step = map(float, (info.smallest_subnormal, info.smallest_normal, info.max, info.eps))
    values = [-np.inf, -high, -1, -tiny, -0.0, 0, tiny, 3 * tiny, normal, 1, 1 + step, 2, 2.5, 3, high, np.inf]
    return np.array([*values, np.nan, -np.nan]).astype(getattr(types, name))


def coders_for(block, rng):
    """Windows and edges that differ from column to column, with an edge on each side of some values."""
    values = awkward_values(block.values.dtype.name).astype(block.dtype)
    values = values[values == values]
    lows = rng.choice(values[np.isfinite(values) & (np.floor(values) == values)], block.shape[1])
    listed = np.sort([rng.choice(np.unique(values), 5, replace=False) for _ in range(block.shape[1])])
    return [Window.covering(lows, 6), edges_around(listed), Edges(listed[:, :3], np.zeros((len(listed), 3), bool))]


def random_target(rng, n_rows, n_classes, weights=None):
    codes = rng.integers(0, n_classes, n_rows).astype(np.uint8 if n_classes < 256 else np.int32)
    return Target(codes if n_classes > 1 else None, n_classes, weights)


def target_in(space, target):
    codes, weights = (None if each is None else space.put(each) for each in (target.codes, target.weights))
    return replace(target, codes=codes, weights=weights, strata=target.strata and target_in(space, target.strata))


def check_count(engine, host, device, coder, target):
    got = to_host(engine.count(device, coder, target_in(engine.space, target)))
    assert_allclose(got, REFERENCE.count(host, coder, target), rtol=0 if target.weights is None else 1e-13)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_format_and_layout(cp, engine, rng, dtype, order):
    X = np.asarray(rng.choice(awkward_values(dtype), (208, 48)), order=order)
    on_device = cp.asarray(X)
    for view in VIEWS.values():
        host, device = Block.of(X[view]), Block.of(on_device[view])
        n_rows = host.shape[0]
        for got, want in zip(engine.extent(device), REFERENCE.extent(host), strict=True):
            assert got.dtype == want.dtype
            assert_array_equal(got, want)
        assert_array_equal(to_host(engine.load(device)), REFERENCE.load(host))
        assert_array_equal(to_host(engine.sort(device)), REFERENCE.sort(host))
        for coder in coders_for(host, rng):
            assert_array_equal(to_host(engine.encode(device, coder)), REFERENCE.encode(host, coder))
            for n_classes, weights in ((1, None), (3, None), (257, None), (3, rng.random(n_rows))):
                check_count(engine, host, device, coder, random_target(rng, n_rows, n_classes, weights))


def test_every_float16_is_read_exactly(cp, engine):
    X = np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(-1, 16)
    with np.errstate(invalid="ignore"):  # signalling NaNs
        assert_array_equal(to_host(engine.load(Block.of(cp.asarray(X)))), X.astype(np.float64))


@pytest.mark.parametrize(
    ("n_rows", "n_columns", "width", "n_classes"), [(5000, 256, 1, 1), (700, 531, 3, 2), (1100, 304, 4, 8)]
)
def test_packed_counters(cp, engine, rng, n_rows, n_columns, width, n_classes):
    """Windows on both sides of zero, strays, and more rows of one code than a byte can count."""
    lows = rng.choice(np.array([-128, -2, -1, 0, 124], np.int8), n_columns)
    X = lows + rng.integers(0, width, (n_rows, n_columns), dtype=np.int8)
    X[rng.integers(0, n_rows, 40), rng.integers(0, n_columns, 40)] += rng.choice(np.array([-1, 3, 4, 100], np.int8), 40)
    check_count(
        engine, Block.of(X), Block.of(cp.asarray(X)), Window(lows, width), random_target(rng, n_rows, n_classes)
    )


def test_no_packed_byte_overflows(cp, engine):
    X = np.ones((70_000, 256), np.uint8)
    tables = engine.count(Block.of(cp.asarray(X)), Window(np.zeros(256, np.uint8), 2), Target(None))
    assert_array_equal(to_host(tables)[:, :, 0], [[0, 70_000, 0]] * 256)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("n_rows", "n_columns", "width", "n_classes"),
    [(40_000, 2, 3, 2), (5, 700, 4, 2), (3000, 70, 32, 10), (900, 20, 100, 30), (900, 9, 250, 256), (900, 9, 5, 300)],
)
def test_tables_of_every_size(cp, engine, rng, order, n_rows, n_columns, width, n_classes):
    X = np.asarray(rng.integers(0, width + 2, (n_rows, n_columns), dtype=np.uint8), order=order)
    window, target = Window(np.ones(n_columns, np.uint8), width), random_target(rng, n_rows, n_classes)
    check_count(engine, Block.of(X), Block.of(cp.asarray(X)), window, target)


def test_more_codes_than_a_byte_holds(cp, engine, rng):
    X = rng.normal(size=(1500, 3))
    edges = Edges(np.sort(X, axis=0)[::2].T, np.zeros((3, 750), bool))
    host, device = Block.of(X), Block.of(cp.asarray(X))
    assert_array_equal(to_host(engine.encode(device, edges)), REFERENCE.encode(host, edges))
    check_count(engine, host, device, edges, random_target(rng, 1500, 2))


def test_chosen_rows_and_columns(cp, engine, rng):
    X = rng.integers(0, 5, (300, 40), dtype=np.uint8)
    for rows, columns in ((np.arange(1, 300, 2), slice(3, 30)), (None, np.arange(0, 40, 3))):
        host, device = (Block.of(each).take_rows(rows).take_columns(columns) for each in (X, cp.asarray(X)))
        window = Window(np.zeros(host.shape[1], np.uint8), 4)
        check_count(engine, host, device, window, random_target(rng, host.shape[0], 3))


@pytest.mark.parametrize(
    ("shared_kb", "order", "width", "kernel"),
    [
        (64, "C", 3, "count_packed"),
        (64, "C", 30, "count_across"),
        (64, "F", 200, "count_along"),
        (64, "C", 100, "count_grouped"),
        (16, "C", 200, "count_scattered"),
    ],
)
def test_each_case_gets_its_kernel(emulated, rng, shared_kb, order, width, kernel):
    from gpumi._engines.cuda.engine import CudaEngine

    machine.shared_bytes = shared_kb * 1024
    X = np.asarray(rng.integers(0, width, (300, 260), dtype=np.uint8), order=order)
    device, window = emulated.asarray(X), Window(np.zeros(260, np.uint8), width)
    check_count(CudaEngine(Space.of(device), 1), Block.of(X), Block.of(device), window, random_target(rng, 300, 2))
    assert [name.partition("<")[0] for name in machine.launches if name.startswith("count_")] == [kernel]


@pytest.mark.parametrize("n_rows", [17, 16_384, 70_000])  # the last is too long for shared memory
def test_sorting_columns_of_any_length(cp, engine, rng, n_rows):
    X = (rng.normal(size=(n_rows, 1)) * 1e-38).astype(np.float32)
    assert_array_equal(to_host(engine.sort(Block.of(cp.asarray(X)))), REFERENCE.sort(Block.of(X)))
