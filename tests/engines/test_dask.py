"""Dask collections against the same data in memory."""

import contextlib
import os
import signal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gpumi
from tests.backends import open_backend
from tests.streaming.feeding import assert_near, assert_same

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")


@pytest.fixture(autouse=True)
def returned():
    """The bytes of every result that a computation hands to the caller."""
    sizes = []

    def get(graph, keys, **keywords):
        results = dask.get(graph, keys, **keywords)
        sizes.append(len(pytest.importorskip("cloudpickle").dumps(results)))
        return results

    with dask.config.set(scheduler=get):
        yield sizes


def mixed(rng, n):
    y = np.sort(rng.integers(0, 4, n))
    real = rng.normal(size=n) + y
    columns = [
        real,
        np.where(rng.random(n) < 0.2, np.nan, np.maximum(real - 1, 0)),
        rng.integers(0, 3, n) + y,
        np.where(np.arange(n) == n // 2 + 7, 50, y % 2),  # a level that no probe sees
        (y + rng.integers(0, 2, n)) * 1e9,
        np.round(real * 40),
        np.where(rng.random(n) < 0.1, np.nan, rng.integers(0, n // 8, n) * 1e6),
        np.zeros(n),
    ]
    return np.stack(columns, axis=1), y


def chunked(array, rows=700, columns=3):
    return da.from_array(array, (rows, columns)[: array.ndim])


@pytest.mark.parametrize("n", [2000, 20_000])
@pytest.mark.parametrize("target", ["classes", "quantity with gaps", "far apart", "prices", "words"])
def test_scores(rng, n, target):
    X, y = mixed(rng, n)
    y = {
        "classes": y,
        "quantity with gaps": np.where(np.arange(n) < n // 2, np.nan, X[:, 0] + rng.normal(size=n)),
        "far apart": y * 2**60,
        "prices": np.round(np.exp(X[:, 0]) * 1e4),
        "words": np.array(["a", "b", None, "c"], object)[y],
    }[target]
    assert_same(gpumi.score_features(chunked(X, n // 3), chunked(y, n // 2)), gpumi.score_features(X, y))


@pytest.mark.parametrize("n", [2000, 20_000])
def test_weights(rng, n):
    X, y = mixed(rng, n)
    weights = rng.exponential(size=n) * (np.arange(n) > n // 2) * 1e200
    got = gpumi.score_features(chunked(X, n // 3, 8), y, sample_weight=chunked(weights, n))
    assert_same(got, gpumi.score_features(X, y, sample_weight=weights), 1e-10)


@pytest.mark.parametrize(
    "measure",
    [
        lambda X, y, z: gpumi.mutual_info(X, y, normalize="x", correction="chance"),
        lambda X, y, z: gpumi.mutual_info(z, X, correction="miller_madow", missing="drop"),
        lambda X, y, z: gpumi.mutual_info(X, y, given=z, correction="chance", base=2),
        lambda X, y, z: gpumi.mutual_info(y, z, sample_weight=y + 1),
        lambda X, y, z: gpumi.entropy(X, discrete=True, missing="drop"),
        lambda X, y, z: gpumi.entropy(X[:, 2] / 4),
        lambda X, y, z: gpumi.joint_entropy(X, z, bins=5),
        lambda X, y, z: gpumi.conditional_entropy(y, given=X, bins=gpumi.bin_edges(np.arange(80).reshape(10, 8) / 20)),
    ],
)
def test_measures(rng, measure):
    X, y = mixed(rng, 2000)
    z = np.where(rng.random(2000) < 0.1, np.nan, rng.integers(0, 3, 2000) * 5)
    got, want = measure(chunked(X, 1000, 5), chunked(y), chunked(z)), measure(X, y, z)
    assert type(got) is type(want)
    assert_allclose(got, want, rtol=0, atol=1e-12)


def test_dtypes_and_arguments_in_memory(rng):
    y = rng.integers(0, 3, 900)
    codes = y[:, None] + rng.integers(0, 2, (900, 2))
    for X in (codes > 1, codes.astype("f2"), codes.astype("M8[D]"), codes.astype(str), np.ma.masked_equal(codes, 2)):
        assert_same(gpumi.score_features(chunked(X, 400, 1), pd.Series(y).astype(str)), gpumi.score_features(X, y))
    frame = pd.DataFrame({"a": codes[:, 0], "b": codes[:, 1].astype(str)})
    assert_same(gpumi.score_features(frame, chunked(y)), gpumi.score_features(frame, y))


def test_cupy_chunks(rng):
    X, y = mixed(rng, 600)
    with open_backend("cuda-emulated") as gpu:
        graph = {("X", i, 0): (gpu.array, X[300 * i : 300 * i + 300].astype("f4")) for i in range(2)}
        on_gpu = da.Array(graph, "X", ((300, 300), (8,)), dtype="f4")
        got = gpumi.score_features(on_gpu, y)
    assert_same(got, gpumi.score_features(X.astype("f4"), y))


def test_no_chunk_comes_to_the_caller(rng, returned):
    X, y = mixed(rng, 120_000)
    weights = (rng.random(len(y)) < 0.9) * 1.0
    gpumi.score_features(chunked(X, 40_000, 8), chunked(y + 0.5, 40_000), sample_weight=chunked(weights, 40_000))
    assert 0 < max(returned) < 40_000 * 8 * 8 / 4


def test_floats_are_read_twice_however_many_columns():
    reads = []

    def make(block_id):
        reads.append(block_id)
        return np.random.default_rng(block_id).random((2000, 600), np.float32)

    X = da.map_blocks(make, chunks=((2000,) * 9, (600,)), meta=np.empty((0, 0), np.float32))
    gpumi.score_features(X, np.arange(18_000) % 2, engine="array_api")
    assert 2 * 9 <= len(reads) < 3 * 9  # for edges and for counts, after a look at a few chunks


def test_tasks_start_no_threads(rng, monkeypatch):
    monkeypatch.setattr("gpumi._engines.threads.ThreadPoolExecutor", None)
    X, y = rng.integers(0, 3, (8000, 300), np.uint8), rng.integers(0, 2, 8000)
    gpumi.score_features(chunked(X, 4000, 300), y, engine="numba")
    gpumi.score_features(dd.from_pandas(pd.DataFrame(X).assign(y=y), 2), "y", engine="numba")


@pytest.mark.parametrize(
    "call",
    [
        lambda X, y: gpumi.select_features(X, y, 2),
        lambda X, y: gpumi.top_pairs(X, y, 2),
        lambda X, y: gpumi.mutual_info_matrix(X),
        lambda X, y: gpumi.contingency(X, y),
        lambda X, y: gpumi.bin_edges(X),
        lambda X, y: gpumi.discretize(X),
        lambda X, y: gpumi.joint(X),
        lambda X, y: gpumi.information_content(y),
        lambda X, y: gpumi.mutual_info_from_counts(X),
        lambda X, y: gpumi.Accumulator().update(X, y),
        lambda X, y: pytest.importorskip("gpumi.sklearn").MutualInfoSelector(k=1).fit(X, y),
        lambda X, y: gpumi.mutual_info(dd.from_dask_array(X), np.zeros(40)),
        lambda X, y: gpumi.score_features(X, dd.from_dask_array(y)),
        lambda X, y: gpumi.score_features(dd.from_dask_array(X), y),
        lambda X, y: gpumi.score_features(X.astype(object), y),
    ],
)
def test_what_is_not_supported_says_so(call, returned):
    with pytest.raises(TypeError, match="Dask"):
        call(da.ones((40, 3), chunks=10), da.ones(40, chunks=10))
    assert not returned


def test_bad_input():
    X, y = da.ones((40, 3), chunks=10), da.arange(40.0, chunks=10)
    gaps = da.where(y < 5, np.nan, y)
    for arguments, keywords, message in [
        ((X[y > 3], y[y > 3]), {}, "compute_chunk_sizes"),
        ((X, y[1:]), {}, "40 rows but y has 39"),
        ((X, gaps), {"missing": "raise"}, "y has missing values"),
        ((X * gaps[:, None], y), {"missing": "raise"}, "column 0 of X has missing values"),
        ((X, y * np.nan), {}, "y is missing in every row"),
        ((X, y), {"sample_weight": y - 1}, "non-negative"),
        ((X, y), {"sample_weight": gaps}, "finite"),
        ((dd.from_dask_array(X), dd.from_dask_array(y.rechunk(20))), {}, "4 partitions but y has 2"),
    ]:
        with pytest.raises(ValueError, match=message):
            gpumi.score_features(*arguments, **keywords)


def test_a_dataframe_keeps_thousands_of_levels(rng):
    code = rng.integers(0, 3000, 80_000)
    frame = pd.DataFrame({"number": code, "text": code.astype(str), "y": rng.random(len(code)) < code % 7 / 7})
    assert_same(gpumi.score_features(dd.from_pandas(frame, 4), "y"), gpumi.score_features(frame, "y"))


def test_dataframes(rng):
    X, y = mixed(rng, 2000)
    frame = pd.DataFrame(X).add_prefix("c").assign(word=y.astype(str), y=y).drop(columns="c6")
    lazy = dd.from_pandas(frame, 6)
    assert_same(gpumi.score_features(lazy, "y", base=2), gpumi.score_features(frame, "y", base=2))
    lazy, frame = (each[each["y"] > 0] for each in (lazy, frame))  # some partitions are now empty
    got, want = (
        gpumi.score_features(each.drop(columns="y"), each["y"], sample_weight=each["y"] - 1) for each in (lazy, frame)
    )
    assert_same(got, want, 1e-10)


def _die_once(chunk, flag):
    with contextlib.suppress(FileNotFoundError):
        os.remove(flag)
        os.kill(os.getpid(), signal.SIGKILL)
    return chunk


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker(rng, tmp_path):
    distributed = pytest.importorskip("distributed")
    X, y = mixed(rng, 80_000)
    X, flag = X[:, :6], tmp_path / "flag"
    fragile = da.concatenate(
        [chunked(X[:50_000], 10_000), chunked(X[50_000:], 10_000).map_blocks(_die_once, str(flag), meta=X[:0])]
    )
    frame = pd.DataFrame(X).add_prefix("c").assign(y=y)
    patience = {"distributed.comm.timeouts.connect": "5s"}  # how long the survivor keeps calling the dead
    with (
        dask.config.set({"scheduler": None, "temporary-directory": str(tmp_path), **patience}),
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        workers = set(client.run(os.getpid).values())
        flag.touch()
        got = gpumi.score_features(fragile, chunked(y, 30_000), engine="array_api")
        from_frame = gpumi.score_features(dd.from_pandas(frame, 5), "y", engine="array_api")
        assert not flag.exists()
        assert set(client.run(os.getpid).values()) != workers
    assert_same(got, gpumi.score_features(X, y))
    assert_near(from_frame, got)


def test_balancing_weights_leave_a_constant_column_no_entropy(rng):
    y = (rng.random(400_000) < 0.03).astype(int)
    constant = da.ones((len(y), 1), dtype=int, chunks=(150_000, 1))
    assert gpumi.entropy(constant, sample_weight=1 / np.bincount(y)[y]).tolist() == [0]
