"""The Numba kernels for pairs, picks and labels, against the reference engine."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import xlogy

import gpumi
from gpumi._arrays import HOST
from gpumi._columns.coders import Window
from gpumi._engines.array_api import Engine
from gpumi._engines.numba import bitmaps, pairs, row_lists
from gpumi._engines.numba.engine import NumbaEngine
from gpumi._engines.pair_kernels import Lookups
from gpumi._inputs.block import Block
from gpumi._statistics.labels import LabelMatrix
from gpumi._statistics.target import Target


def uneven(rng, n_rows, n_columns, n_levels):
    """Columns of up to so many levels, of very different sizes, any of which may be the commonest."""
    own_levels = np.r_[n_levels, rng.integers(1, n_levels + 1, n_columns - 1)]
    skewed = (rng.random((n_rows, n_columns)) ** rng.choice([1, 8], n_columns) * own_levels).astype(int)
    return ((skewed + rng.integers(0, n_levels, n_columns)) % own_levels).astype(np.uint8)


def check_tile(X, n_levels, partners, n_others, target, columns):
    counts = np.arange(len(X) + 1.0)
    lookups = Lookups(xlogy(counts, counts), np.sqrt(counts))
    own = pairs.NumbaPairKernels(X, n_levels, target, 2)
    other = pairs.NumbaPairKernels(partners, n_others, target, 2)
    own.tile(slice(0, X.shape[1]), other, np.arange(1), lookups)  # so that the next starts within kept bitmaps
    found = own.tile(columns, other, np.arange(partners.shape[1]), lookups)
    block, window = Block.of(X[:, columns]), Window.of_codes(X.dtype, n_levels)
    for place, partner in enumerate(partners.T):
        joint = Target(partner.astype(np.int32) * target.n_classes + target.codes, n_others * target.n_classes)
        tables = Engine(HOST).count(block, window, joint)
        totals = tables.reshape(len(tables), -1, target.n_classes).sum(axis=2)
        assert_allclose(found.triple[place], lookups.n_log_n[tables].sum(axis=(1, 2)), rtol=1e-13)
        assert_allclose(found.pair[place], lookups.n_log_n[totals].sum(axis=1), rtol=1e-13)
        assert_allclose(found.extra[place], lookups.extra[totals].sum(axis=1), rtol=1e-13)


@pytest.mark.parametrize("n_levels", range(2, 65))
def test_tiles_equal_the_reference(rng, n_levels):
    n_classes, n_others = 1 + n_levels % 3, 2 + n_levels % 7
    X = np.asarray(uneven(rng, 600, 100 + n_levels, n_levels), order="CF"[n_levels % 2])
    target = Target(rng.integers(0, n_classes, 600), n_classes)
    check_tile(X, n_levels, uneven(rng, 600, 3, n_others), n_others, target, slice(32 * (n_levels % 4), X.shape[1]))


@pytest.mark.parametrize(("n_rows", "n_columns"), [(15, 600), (16, 1), (7000, 33), (65_535, 3), (140_000, 3)])
def test_tiles_of_any_shape(rng, n_rows, n_columns):
    X = uneven(rng, n_rows, n_columns, 3)
    X[:, -1] = 2
    partners = np.c_[np.arange(n_rows) % 2, np.arange(n_rows) * 2 // n_rows, np.ones(n_rows)].astype(np.uint8)
    check_tile(X, 3, partners, 2, Target(np.zeros(n_rows, int), 1), slice(0, n_columns))


@pytest.mark.parametrize("tile_bytes", [1 << 14, 1 << 26])
def test_a_matrix_of_many_tiles_equals_the_reference(rng, tile_bytes, monkeypatch):
    monkeypatch.setattr(bitmaps, "TILE_BYTES", tile_bytes)
    X = uneven(rng, 400, 100, 12)
    found = gpumi.mutual_info_matrix(X, discrete=True, engine="numba")
    wanted = gpumi.mutual_info_matrix(X, X[:, ::9], discrete=True, discrete_y=True, engine="array_api")
    assert_allclose(found[:, ::9], wanted, rtol=0, atol=1e-12)


@pytest.mark.parametrize("n_levels", [2, 7, 15, 16, 17, 18, 32, 33, 64, 100, 255])
def test_sliced_bitmaps_count_as_the_reference_does(rng, n_levels):
    X = np.asarray(uneven(rng, 700, 1000 + n_levels, n_levels), order="CF"[n_levels % 2])
    classes = Target(np.minimum(rng.integers(0, 5, 700), 2), 4)  # one has several runs, and one no rows
    form = bitmaps.BitForm.sliced(X.shape[1], n_levels)
    lists = row_lists.of_groups([np.flatnonzero(classes.codes == each) for each in range(4)], len(X), form.pitch)
    found = bitmaps.Bitmaps.of(X, n_levels, form, 2).count_groups(lists, 2)
    wanted = Engine(HOST).count(Block.of(X), Window.of_codes(X.dtype, n_levels), classes)[:, :n_levels]
    assert_array_equal(found.transpose(0, 3, 2, 1).reshape(-1, n_levels, 4)[: X.shape[1]], wanted)


@pytest.mark.parametrize(("n_levels", "n_strips"), [(8, 12), (10, 9), (11, 5), (25, 4), (32, 18)])
def test_the_spare_lanes_of_a_last_strip_are_all_of_level_0(rng, n_levels, n_strips):
    """Their tables are summed too, and a count beyond the rows would be looked up outside the table of terms."""
    X = rng.integers(0, n_levels, (100, 32 * n_strips - 28), np.uint8)
    form = bitmaps.BitForm.plain(X.shape[1], n_levels)
    lists = row_lists.of_groups([np.arange(100)], 100, form.pitch)
    spare = bitmaps.Bitmaps.of(X, n_levels, form, 1).count_groups(lists, 1)[-1, 0, :, 4:]
    assert (spare[0] == 100).all()
    assert not spare[1:].any()


def test_a_wide_selection_keeps_fewer_bytes_than_its_codes(rng, monkeypatch):
    X = rng.integers(0, 18, (1000, 1500), np.uint8)
    y = (X[:, 0] + X[:, 1400] + rng.integers(0, 9, 1000)) > 21
    sizes, pack = [], bitmaps.Bitmaps.of
    monkeypatch.setattr(bitmaps, "_TASK_WORDS", 1)  # so that both threads take a share
    monkeypatch.setattr(bitmaps.Bitmaps, "of", lambda *given: sizes.append(given[2].row_bytes) or pack(*given))
    found, wanted = (gpumi.select_features(X, y, 4, discrete=True, engine=each) for each in ("numba", "array_api"))
    assert sizes == [960]
    assert_array_equal(found.indices, wanted.indices)
    assert_allclose(found.scores, wanted.scores, rtol=0, atol=1e-10)


def test_picks_with_large_tables_go_back_to_plain_bitmaps(rng, monkeypatch):
    X, y = rng.integers(0, 18, (3000, 1000), np.uint8), rng.integers(0, 2, 3000)
    forms, pack = [], bitmaps.Bitmaps.of
    monkeypatch.setattr(pairs, "_MOST_SLICED_CELLS", 1 << 15)
    monkeypatch.setattr(bitmaps.Bitmaps, "of", lambda *given: forms.append(given[2].is_sliced) or pack(*given))
    keywords = {"method": "cmi", "discrete": True}  # whose second table is with both picks at once
    found, wanted = (gpumi.select_features(X, y, 3, engine=each, **keywords) for each in ("numba", "array_api"))
    assert forms == [True, False]
    assert_array_equal(found.indices, wanted.indices)
    assert_allclose(found.scores, wanted.scores, rtol=0, atol=1e-10)


@pytest.mark.parametrize("gaps", [0, 0.02])
def test_a_network_takes_its_curves_from_the_tables(rng, gaps, monkeypatch):
    factor = rng.normal(size=(600, 1))
    X = (
        rng.normal(size=(600, 110))
        + np.c_[0.5 * factor.repeat(40, 1), 0.35 * factor.repeat(30, 1) ** 2, np.zeros((600, 40))]
    )
    X[:, ::5] = np.round(X[:, ::5] / 2)  # fewer levels, and uneven ones
    X[rng.random(X.shape) < gaps] = np.nan
    wanted = gpumi.mutual_info_network(X, engine="array_api")
    monkeypatch.delattr("gpumi._pairs.network.screened_pairs")
    found = gpumi.mutual_info_network(X, engine="numba")
    assert 100 < len(wanted.scores) < 2000  # many are near the threshold
    assert_array_equal(found.indices, wanted.indices)
    assert_allclose(found.scores, wanted.scores, rtol=0, atol=1e-12)


@pytest.mark.parametrize("method", ["auto", "jmi", "mrmr"])
@pytest.mark.parametrize("memory", [1000, 1 << 30])
def test_picks_equal_the_reference_whether_bitmaps_are_kept_or_not(rng, method, memory, monkeypatch):
    monkeypatch.setattr(pairs, "usable_memory", lambda: memory)
    monkeypatch.setattr(bitmaps, "TILE_BYTES", 1 << 15)
    X, given = uneven(rng, 900, 200, 12), rng.integers(0, 2, 900)
    y = (X[:, 0] + X[:, 150] + rng.integers(0, 3, 900)) // 2 % 3
    found, wanted = (
        gpumi.select_features(X, y, 5, method=method, given=given, discrete=True, engine=each)
        for each in ("numba", "array_api")
    )
    assert_array_equal(found.indices, wanted.indices)
    assert_allclose(found.scores, wanted.scores, rtol=0, atol=1e-10)


@pytest.mark.parametrize("method", ["cmi", "mrmr", "disr"])
def test_picks_with_more_cells_than_rows_are_scattered(rng, method, monkeypatch):
    X, y = rng.integers(0, 40, (300, 40), np.uint8), rng.integers(0, 3, 300)
    keywords = {"method": method, "correction": None, "discrete": True}
    wanted = gpumi.select_features(X, y, 3, engine="array_api", **keywords)
    monkeypatch.delattr("gpumi._selection.terms.GroupTerms._by_sums")
    found = gpumi.select_features(X, y, 3, engine="numba", **keywords)
    assert_array_equal(found.indices, wanted.indices)
    assert_allclose(found.scores, wanted.scores, rtol=0, atol=1e-10)


@pytest.mark.parametrize(("n_rows", "n_columns", "n_levels"), [(500, 150, 24), (500, 5, 200), (70_000, 3, 2)])
def test_labels_equal_the_reference(rng, n_rows, n_columns, n_levels, monkeypatch):
    monkeypatch.setattr(bitmaps, "TILE_BYTES", 1 << 16 if n_columns > 32 else 1 << 26)
    X = uneven(rng, n_rows, n_columns, n_levels)
    has_label = LabelMatrix(rng.random((n_rows, 4)) < [0.3, 0, 0.01, 1])
    arguments = Block.of(X), Window.of_codes(X.dtype, n_levels), has_label, None
    wanted = Engine(HOST).count_labels(*arguments)
    monkeypatch.delattr(Engine, "count_labels")
    assert_array_equal(NumbaEngine(2, always_compile=True).count_labels(*arguments), wanted)
