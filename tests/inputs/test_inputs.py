"""What counts as a value, and what counts as a mistake."""

import datetime
import decimal
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gpumi
from gpumi._inputs.arrays import as_array
from tests import reference

ONES = np.ones((6, 3))
Y = np.arange(6) % 2


@pytest.mark.parametrize(
    "x",
    [
        ["a", "a", "b", None],
        ["a", "a", "nan", float("nan")],
        [1, 1.0, "1", None],
        [True, True, False, None],
        [2**63, 2**63, 2**63 + 1, None],
        [2**60, 2**60, 2**60 + 1, float("nan")],
        [decimal.Decimal(1), decimal.Decimal("1.0"), decimal.Decimal(2), None],
        [datetime.date(2020, 1, 1), datetime.date(2020, 1, 1), datetime.date(2021, 1, 1), None],
        np.array([b"a", b"a", b"b", b""]),
        np.array(["a", "a", "b", None], np.dtypes.StringDType(na_object=None)),
        np.array([1, 1, 2, "NaT"], "m8[s]"),
        np.array([1, 1, 2, 3], ">i4"),
        np.array([1, 1, 2, 3], np.longdouble),
        np.ma.array([1, 1, 2, 2], mask=[0, 0, 0, 1]),
        np.ma.array([2**60, 2**60, 2**60 + 1, 2**60], mask=[0, 0, 0, 1]),
        np.ma.array(["a", "a", "b", "b"], mask=[0, 0, 0, 1]),
        np.ma.array([True, True, False, False], mask=[0, 0, 0, 1]),
    ],
    ids=str,
)
def test_three_levels_however_they_are_spelt(x):
    assert_allclose(gpumi.entropy(x, base=2), 1.5)
    assert_allclose(gpumi.mutual_info([0, 0, 1, 2], x, base=2, discrete_y=True), 1.5)


def test_numbers_beside_strings_stay_numbers(rng):
    x, y = rng.normal(size=300), rng.integers(0, 2, 300)
    result = gpumi.score_features([[value, str(label)] for value, label in zip(x, y, strict=True)], y)
    assert result.kinds.tolist() == ["binned", "categories"]
    assert_allclose(result.mutual_info, [gpumi.mutual_info(x, y, bins=8), reference.entropy(y)], atol=1e-12)


QUANTITIES = {
    "floats": [row / 7 for row in range(200)],
    "rounded": [row % 12 / 2 for row in range(400)],
    "incomes": [1000 + 37 * row for row in range(200)],
    "decimals": [decimal.Decimal(row) / 100 for row in range(200)],
    "infinite": [np.inf, *range(199)],
    "dates": [datetime.date(2020, 1, 1) + datetime.timedelta(row) for row in range(200)],
    "durations": [datetime.timedelta(row) for row in range(200)],
}


@pytest.mark.parametrize("markers", [["?"], ["", "n/a", None], [b"-"], ["1.5"]], ids=str)
@pytest.mark.parametrize("kind", QUANTITIES)
def test_a_marker_among_quantities_is_named(kind, markers):
    x = [*QUANTITIES[kind], *markers]
    y = np.arange(len(x)) // 100
    for X, subject in (
        (x, "X"),
        ([[0, each] for each in x], "column 1 of X"),
        (np.array(x, object)[:, None], "column 0 of X"),
        (pd.DataFrame({"dose": pd.Series(x, dtype=object)}), "column 'dose' of X"),
    ):
        with pytest.raises(ValueError, match=f"^{subject} holds .* among .*None"):
            gpumi.score_features(X, y)


def test_a_marker_is_named_in_streams_and_on_dask():
    da = pytest.importorskip("dask.array")
    x, y = np.array([*QUANTITIES["floats"], *["?"] * 50], object), np.arange(250) % 2
    for first, second in ((slice(200), slice(200, None)), (slice(200, None), slice(200)), (slice(99), slice(99, None))):
        accumulator = gpumi.Accumulator().update(x[first, None], y[first])
        with pytest.raises(ValueError, match="column 0 of X holds"):
            accumulator.update(x[second, None], y[second])
        assert accumulator.scores().n_rows == len(y[first])
    with pytest.raises(ValueError, match=r"X holds '\?' among numbers"):
        gpumi.score_features(da.from_array(x, 50), y)


@pytest.mark.parametrize(
    "levels",
    [[1, 2, "a"], [0.5, 0.8, "sqrt"], [*range(30), "other"], [*range(50), *"abcdefghijkl"], [*range(50)] * 20 + ["X"]],
)
def test_mixed_labels_are_categories(levels):
    assert_allclose(gpumi.entropy(levels), reference.entropy(np.array(levels, str)))


@pytest.mark.parametrize("long", ["z" * 5000, b"z" * 5000], ids=["str", "bytes"])
@pytest.mark.parametrize("others", [["a", "b"], [b"a", b"b"], [1, 2], [np.float32(1), np.float32(2)]], ids=str)
@pytest.mark.parametrize("form", [list, tuple, lambda x: [[each] for each in x], lambda x: [np.array([e]) for e in x]])
def test_one_long_string_does_not_widen_the_others(long, others, form):
    x = form([*others * 2000, long])
    gpumi.entropy(x[-3:])
    tracemalloc.start()
    try:
        got, peak = gpumi.entropy(x), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert_allclose(got, reference.entropy(np.repeat([0, 1, 2], [2000, 2000, 1])))
    assert peak < 2e6


@pytest.mark.parametrize(
    "x", [[1, 2], [1, 2.5], [True, False], [True, 2], [2, True], [[1, 2], (3, 4)], [2**63, 2**63], [1, np.float32(2)]]
)
def test_lists_of_numbers_get_the_type_that_numpy_gives(x):
    np.testing.assert_array_equal(as_array(x, "x"), np.array(x), strict=True)


def test_dates_are_binned_alike_in_any_unit(rng):
    days, y = rng.integers(0, 20_000, 500), rng.integers(0, 2, 500)
    edges = gpumi.bin_edges(days.astype("M8[D]"))
    for unit in ("D", "s", "ns"):
        dates = days.astype("M8[D]").astype(f"M8[{unit}]")
        assert_allclose(gpumi.mutual_info(dates, y), gpumi.mutual_info(days, y, discrete=False))
        assert_allclose(gpumi.mutual_info(dates, y, bins=edges), gpumi.mutual_info(days, y, discrete=False))


def test_discrete_takes_masks_indices_and_names(rng):
    X, y = np.column_stack([rng.normal(size=99), rng.integers(0, 8, 99)]), rng.integers(0, 2, 99)
    for discrete, kinds in (
        ([True, False], ["categories", "binned"]),
        ([0], ["categories", "categories"]),
        (["x0"], ["categories", "categories"]),
        ([], ["binned", "categories"]),
        (False, ["binned", "binned"]),
    ):
        assert gpumi.score_features(X, y, discrete=discrete).kinds.tolist() == kinds


def test_a_column_vector_is_a_target():
    assert gpumi.mutual_info(ONES, Y[:, None]).shape == (3,)
    assert gpumi.mutual_info(Y, Y[:, None]).shape == ()


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ([], [], "X is empty"),
        (np.ones((6, 0)), Y, "X is empty"),
        ([[1, 2], [3]], [0, 1], "X is ragged"),
        ([["a", "b"], ("c",)], [0, 1], "X is ragged"),
        ([["a", "b"], "cd"], [0, 1], "X is ragged"),
        ([[1, 2], 3], [0, 1], "X is ragged"),
        ([1, [2, 3]], [0, 1], "X is ragged"),
        (np.array([[1, 2], [3]], object), [0, 1], "X holds nested values"),
        (ONES * 1j, Y, "X is complex"),
        (ONES, [1j, None] * 3, "y is complex"),
        (np.ones((6, 2, 2)), Y, "X must be 1-D or 2-D"),
        (ONES, 0.5, "y must be 1-D or 2-D"),
        (np.zeros(6, [("a", int)]), Y, "X is a structured array"),
        (ONES, Y[:5], "X has 6 rows but y has 5"),
        (ONES, ONES, "y must be one column"),
        (ONES, Y * np.nan, "y is missing in every row"),
    ],
)
def test_bad_data_is_named(X, y, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gpumi.score_features(X, y)


@pytest.mark.parametrize(
    ("keyword", "values"),
    [
        ("base", [1, 0, -2, "2", np.nan]),
        ("bins", [1, 2.5, True, "many", 10**9, [1, 2]]),
        ("discrete", ["yes", [True], [3], ["nope"], [0.5], None]),
        ("missing", ["ignore", None]),
        ("sample_weight", [[1], [-1] * 6, [0] * 6, [np.nan] * 6, ["a"] * 6]),
        ("device", ["gpu", 0]),
        ("engine", ["fast"]),
        ("n_jobs", [0, 1.5]),
        ("progress", ["yes"]),
        ("normalize", ["mean", True]),
        ("correction", ["bonferroni"]),
    ],
)
def test_bad_keywords_are_named(keyword, values):
    for value in values:
        with pytest.raises((TypeError, ValueError), match=keyword):
            gpumi.mutual_info(ONES, Y, **{keyword: value})


def test_missing_values_can_be_refused():
    gaps = np.column_stack([Y, np.where(Y, np.nan, 0.5)])
    for call in (gpumi.entropy, gpumi.discretize, gpumi.joint, gpumi.information_content):
        with pytest.raises(ValueError, match=r"column 1 of [xX] has missing"):
            call(gaps, missing="raise")
    for call in (gpumi.mutual_info, gpumi.score_features):
        with pytest.raises(ValueError, match="y has missing"):
            call(ONES, gaps[:, 1], missing="raise")


def test_tables_too_large_for_memory_are_refused():
    ids = np.arange(1_000_000)
    with pytest.raises(MemoryError, match="mutual_info"):
        gpumi.contingency(ids, ids)


def test_a_mask_of_ones_and_zeros_is_not_taken_for_indices():
    with pytest.raises(ValueError, match="True and False"):
        gpumi.score_features(np.eye(4), [0, 1, 0, 1], discrete=[0, 0, 1, 1])


@pytest.mark.parametrize("y", [None, {"a": [0, 1]}, iter([0, 1])])
def test_what_is_no_array_is_named(y):
    with pytest.raises(ValueError, match=f"y must be an array.*{type(y).__name__}"):
        gpumi.score_features(np.eye(2), y)


def test_months_are_read_as_their_first_days():
    months = np.datetime64("2020-01") + np.arange(60)
    assert_allclose(gpumi.bin_edges(months)[0], gpumi.bin_edges(months.astype("M8[D]"))[0])


def test_the_gap_of_pandas_is_missing_among_objects():
    x = np.array(["a", pd.NA, None, "b"], object)
    assert gpumi.discretize(x).tolist() == [0, -1, -1, 1]
