import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import gpumi
from gpumi._inputs.read import read_features

LIBRARIES = {
    "pandas": lambda table: table.to_pandas(integer_object_nulls=True),
    "pandas-nullable": lambda table: table.to_pandas(
        types_mapper={
            pa.int64(): pd.Int64Dtype(),
            pa.int8(): pd.Int8Dtype(),
            pa.float32(): pd.Float32Dtype(),
            pa.bool_(): pd.BooleanDtype(),
            pa.string(): pd.StringDtype("python"),
        }.get
    ),
    "pandas-arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_arrow,
    "pyarrow": lambda table: pa.concat_tables([table[:7], table[7:]]),
}


@pytest.fixture(params=LIBRARIES)
def convert(request):
    return LIBRARIES[request.param]


def columns_of_every_type(rng, n=300):
    """name: (an Arrow column, the plain numbers that it should be read as, its kind)."""
    few, many, gaps = rng.integers(0, 4, n), rng.permutation(n), rng.random(n) < 0.2
    words = np.array(["ant", "bee", "cat", ""])[few]
    columns = {
        "int": (few, pa.int64(), few, "categories"),
        "byte": (few, pa.int8(), few, "categories"),
        "huge": (few + 2**60, pa.int64(), few, "categories"),
        "float": (many / 8, pa.float32(), many / 8, "binned"),
        "flag": (few > 1, pa.bool_(), few > 1, "categories"),
        "text": (words, pa.string(), few, "categories"),
        "category": (words, pa.dictionary(pa.int32(), pa.string()), few, "categories"),
        "price": ([Decimal(int(each)) / 100 for each in many], pa.decimal128(9, 2), many / 8, "binned"),
        "dozens": ([Decimal(int(each)) * 7 for each in few], pa.decimal128(9, 2), few, "categories"),
        "moment": (many * 10**9, pa.timestamp("us"), many / 8, "binned"),
        "zoned": (many * 10**9, pa.timestamp("ns", "Asia/Tokyo"), many / 8, "binned"),
        "day": (many, pa.date32(), many / 8, "binned"),
        "wait": (many, pa.duration("ms"), many / 8, "binned"),
        "clock": ([datetime.time(each // 60, each % 60) for each in many], pa.time64("us"), many / 8, "binned"),
    }
    found = {"nothing": (pa.nulls(n), np.full(n, np.nan), "categories")}
    for name, (values, dtype, plain, kind) in columns.items():
        values = np.asarray(values).tolist()
        found[name] = pa.array(values, dtype), plain, kind
        with_gaps = [None if gap else value for value, gap in zip(values, gaps, strict=True)]
        found[f"{name}?"] = pa.array(with_gaps, dtype), np.where(gaps, np.nan, plain), kind
    return found, (few + many // 100 + gaps) % 3


def test_every_type_scores_as_its_plain_numbers(rng, convert):
    columns, y = columns_of_every_type(rng)
    arrays, plain, kinds = zip(*columns.values(), strict=True)
    got = gpumi.score_features(convert(pa.table(arrays, list(columns))), y)
    assert list(got.names) == list(columns)
    assert dict(zip(columns, got.kinds, strict=True)) == dict(zip(columns, kinds, strict=True))
    labels = [place for place, name in enumerate(columns) if name.startswith(("text", "category"))]
    assert_allclose(got.scores, gpumi.score_features(np.column_stack(plain), y, discrete=labels).scores, atol=1e-12)


def test_series_give_scalars_and_keep_their_labels(convert):
    frame = convert(pa.table({"x": ["b", None, "a", "b"], "y": [True, False, True, True]}))
    assert gpumi.entropy(frame["x"], base=2) == pytest.approx(1.5)
    table = gpumi.contingency(frame["x"], frame["y"])
    assert table.x_levels.tolist() == ["a", "b", None]
    assert table.counts.tolist() == [[0, 1], [0, 2], [1, 0]]


@pytest.mark.parametrize("make", [pd.Categorical, pd.Index, pd.array, pa.array, pl.Series])
def test_bare_columns_have_no_index_to_disagree_with(make):
    X = pd.DataFrame({"x": [0, 0, 1, 1]}, index=[9, 8, 7, 6])
    assert_allclose(gpumi.mutual_info(X, make(["a", "a", "b", "b"]), base=2), [1])


@pytest.mark.parametrize(
    "column", [pd.Series(np.arange(50) / 2, dtype="category"), pa.array(np.arange(50) / 2).dictionary_encode()]
)
def test_categoricals_of_numbers_are_categories(column):
    assert gpumi.entropy(column) == pytest.approx(np.log(50))


def test_periods_are_ordered():
    months = pd.Series(pd.period_range("2001-01", periods=64, freq="M"))
    assert gpumi.mutual_info(months, np.arange(64) < 32, base=2) == pytest.approx(1)
    assert gpumi.score_features(months, np.arange(64) < 32).kinds[0] == "binned"


@pytest.mark.parametrize("target", ["a", "b", "c", "d"])
def test_a_named_target_is_left_out(rng, convert, target):
    numbers = dict(zip("abcde", rng.integers(0, 3, (5, 60)), strict=True))
    table = pa.table({**numbers, "c": numbers["c"].astype(str), "e": numbers["e"].astype(str)})
    rest = table.drop_columns(target)
    got, want = gpumi.score_features(convert(table), target), gpumi.score_features(rest, numbers[target])
    assert list(got.names) == rest.column_names
    assert_allclose(got.mutual_info, want.mutual_info, atol=1e-12)
    assert gpumi.contingency(convert(table), target).x_levels[-1].tolist() == ["0", "1", "2"]


def test_a_condition_may_be_named_too():
    frame = pd.DataFrame({"x": [0, 0, 1, 1], "y": [0, 1, 1, 0], "z": [0, 1, 0, 1]})
    assert_allclose(gpumi.mutual_info(frame, "y", given="z", base=2), [1])


def test_a_misspelt_target_gets_a_suggestion():
    with pytest.raises(ValueError, match="did you mean 'Species'"):
        gpumi.score_features(pd.DataFrame({"mass": [1, 2], "Species": [0, 1]}), "speceis")
    with pytest.raises(ValueError, match="no dataframe"):
        gpumi.score_features(np.eye(2), "species")


def test_rows_are_never_paired_across_different_indexes():
    X = pd.DataFrame({"x": [0, 0, 1, 1]})
    shuffled = X["x"].iloc[[0, 2, 1, 3]]
    for call in (
        lambda: gpumi.score_features(X, shuffled),
        lambda: gpumi.mutual_info(X.to_numpy(), X["x"], given=shuffled),
        lambda: gpumi.entropy(X, sample_weight=shuffled + 1),
        lambda: gpumi.score_features(X.to_numpy(), X["x"], sample_weight=shuffled + 1),
    ):
        with pytest.raises(ValueError, match="index"):
            call()
    assert_allclose(gpumi.mutual_info(X, shuffled.loc[X.index], base=2), [1])


@pytest.mark.parametrize("cells", [[[1], [2, 3]], [{"a": 1}, {"a": 2}]])
def test_a_nested_column_is_named(convert, cells):
    with pytest.raises(TypeError, match="column 'tags' of X holds nested"):
        gpumi.score_features(convert(pa.table({"n": [1, 2], "tags": cells})), [0, 1])


@pytest.mark.parametrize(
    ("frame", "error", "message"),
    [
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), ValueError, "2 columns named 'a'"),
        (pa.table([[1], [2]], ["a", "a"]), ValueError, "2 columns named 'a'"),
        (pd.DataFrame({"a": []}), ValueError, "empty"),
        (pd.DataFrame({"a": [1j]}), TypeError, "'a' of x is complex"),
        (pl.LazyFrame({"a": [1]}), TypeError, "collect"),
    ],
)
def test_unreadable_frames(frame, error, message):
    with pytest.raises(error, match=message):
        gpumi.entropy(frame)


def test_like_columns_move_as_one_block(rng, convert):
    table = pa.table({f"c{j}": rng.random(20, np.float32) for j in range(50)})
    assert len(read_features(convert(table), "X").blocks) == 1


def test_a_numeric_pandas_frame_is_not_copied(rng):
    values = rng.random((20, 50))
    (block,) = read_features(pd.DataFrame(values, copy=False), "X").blocks
    assert np.shares_memory(block.values, values)


def test_a_record_batch_is_a_table():
    batch = pa.record_batch({"x": ["a", "a", "b", "b"], "y": [0, 0, 1, 1]})
    assert_allclose(gpumi.score_features(batch, "y", base=2).mutual_info, [1])
