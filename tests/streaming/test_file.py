"""The saved file. The files in tests/data were written by earlier releases, and must stay readable as they are."""

import io
import json
import pickle
import stat
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gpumi
from tests.streaming.feeding import assert_near, assert_same, streamed

DATA = Path(__file__).parents[1] / "data"
V1_CAPPED = [8.382101804560449e-05, 0.9374872302229873]


def table(start, stop):
    """Arithmetic rather than random, so that it is the same for every version of NumPy."""
    row = np.arange(start, stop)
    y, scatter = row % 3, row * 7919 % 101
    return pd.DataFrame(
        {
            "count": y + scatter % 4,
            "word": np.array(["tea", "thé", "茶", None], object)[(y + scatter % 2) % 4],
            "flag": scatter < 30 * y,
            "huge": 2**60 + y * (scatter % 2),
            "real": np.where(scatter == 5, np.nan, y + row * 7919 % 10_007 / 4000),
            "y": np.array(["a", "b", "c"])[y],
        }
    )


@pytest.fixture
def saved(tmp_path):
    streamed(table(0, 600), "y", buffer_rows=200).save(tmp_path / "saved.npz")
    return tmp_path / "saved.npz"


def test_version_1_counts():
    """From streamed(table(0, 3000), "y", base=2, bins=8, buffer_rows=1000)."""
    accumulator = gpumi.Accumulator.load(DATA / "accumulator-v1-counts.npz")
    for stop in (3000, 4000):
        got, want = accumulator.scores(), gpumi.score_features(table(0, stop), "y", base=2, bins=8)
        np.testing.assert_allclose(got.scores[:4], want.scores[:4], rtol=0, atol=1e-12)
        assert got.names.tolist() == want.names.tolist()
        assert_near(got, want)
        accumulator.update(table(3000, 4000), "y")


def test_version_1_rows():
    """From streamed(table(0, 60), "y", sample_weight=1 + np.arange(60) % 2, bins=edges), with the edges below."""
    edges = gpumi.bin_edges(table(0, 60).drop(columns="y"), discrete=["huge"])
    accumulator = gpumi.Accumulator.load(DATA / "accumulator-v1-rows.npz").update(table(60, 90), "y")
    weights = np.append(1 + np.arange(60) % 2, np.ones(30))
    assert_same(accumulator.scores(), gpumi.score_features(table(0, 90), "y", bins=edges, sample_weight=weights))


def saved_kind(kind, start, stop):
    """The X, y and weights that the file of this kind was fed, from row 0 to row 1200."""
    frame, row = table(start, stop), np.arange(start, stop)
    X, y = frame.drop(columns=["y", "real"]), frame["y"].to_numpy()
    if kind.startswith("sparse"):
        X = sparse.csr_array(X[["count", "flag"]].to_numpy(float))
    if kind == "capped":
        X = X.assign(number=row, text=[f"t{each}" for each in row])
    return X, y, row % 4 + 0.5 if kind == "weighted" else np.ones(len(row))


@pytest.mark.parametrize("kind", ["labels-rows", "weighted", "sparse", "sparse-rows", "capped"])
def test_version_1_loads_whole_takes_rows_and_merges(kind, tmp_path):
    """Each has the default keywords, and was counted with buffer_rows=500 unless it is named for its rows."""
    path = DATA / f"accumulator-v1-{kind}.npz"
    old, (X, y, weights) = gpumi.Accumulator.load(path), saved_kind(kind, 1200, 1500)
    if kind == "capped":  # as version 1 scored them
        np.testing.assert_allclose(old.scores().mutual_info[4:], V1_CAPPED, rtol=1e-9)
    old.save(tmp_path / "again.npz")
    assert_same(gpumi.Accumulator.load(tmp_path / "again.npz").scores(), old.scores())
    for blank in (gpumi.Accumulator(), gpumi.Accumulator(max_levels=1024)):
        assert_same(blank.merge(old).scores(), old.merge(blank).scores())

    new = gpumi.Accumulator(buffer_rows=100).update(X, y, sample_weight=weights)
    results = [old.merge(new), new.merge(old), old.update(X, y, sample_weight=weights)]
    X, y, weights = saved_kind(kind, 0, 1500)
    want = gpumi.score_features(X, y, sample_weight=weights)
    for got in (each.scores() for each in results):
        np.testing.assert_allclose(got.scores[:4], want.scores[:4], rtol=0, atol=1e-10)
        assert (got.n_rows, got.capped) == (1500, ("number", "text") if kind == "capped" else ())


def test_version_2():
    """From streamed(*quantity(0, 900), bins=4, max_levels=40, buffer_rows=300), and compressed."""
    accumulator = gpumi.Accumulator.load(DATA / "accumulator-v2.npz").update(*quantity(900, 1200))
    got, want = accumulator.scores(), streamed(*quantity(0, 1200), bins=4, max_levels=40, buffer_rows=300).scores()
    assert_near(got, want)
    assert (got.levels.tolist(), got.capped) == (want.levels.tolist(), ("text",))


def quantity(start, stop):
    row = np.arange(start, stop)
    y = row * 7919 % 10_007 / 4000
    return pd.DataFrame({"copy": -y, "word": np.where(y > 1, "tea", "茶"), "text": (y * 25).astype(int).astype(str)}), y


@pytest.mark.parametrize("buffer_rows", [None, 200])
@pytest.mark.parametrize("kind", ["frame", "sparse", "weighted"])
def test_a_reload_changes_nothing(tmp_path, kind, buffer_rows):
    X, y, weights = table(0, 700), "y", np.arange(700) % 5 + 0.5 if kind == "weighted" else None
    if kind == "sparse":
        X, y = sparse.csr_array(X[["count", "real"]].to_numpy()), X["y"].to_numpy()
    accumulator = streamed(X, y, sample_weight=weights, buffer_rows=buffer_rows, base=2, bins=np.int64(5), max_levels=4)
    accumulator.save(tmp_path / "no suffix")
    loaded = gpumi.Accumulator.load(tmp_path / "no suffix")
    assert_same(loaded.scores(), accumulator.scores())
    assert loaded.scores().capped == accumulator.scores().capped != ()
    assert loaded.merge(accumulator).scores().n_rows == 1400


def test_one_without_rows_keeps_its_keywords(tmp_path):
    gpumi.Accumulator(base=2).save(tmp_path / "empty.npz")
    assert gpumi.Accumulator.load(tmp_path / "empty.npz").update([0, 1], [0, 1]).scores().target_entropy == 1


def test_labels_of_any_type_need_no_pickle(tmp_path):
    labels = np.array([(1, 2), b"x", "x", "1", 1, 2.5, "\0", "", None], object)
    gpumi.Accumulator(buffer_rows=1).update(labels, np.arange(9)).save(tmp_path / "labels.npz")
    with np.load(tmp_path / "labels.npz", allow_pickle=False) as file:
        assert all(file[key].dtype != object for key in file)
    assert gpumi.Accumulator.load(tmp_path / "labels.npz").update(labels, np.arange(9)).scores().levels.tolist() == [9]


def test_truncated_and_damaged_files(saved):
    whole = saved.read_bytes()
    flipped = whole[: len(whole) // 2] + bytes([whole[len(whole) // 2] ^ 1]) + whole[len(whole) // 2 + 1 :]
    for content in (b"", whole[:3], whole[: len(whole) // 2], whole[:-1], flipped, b"feature,score\n"):
        saved.write_bytes(content)
        with pytest.raises(ValueError, match=r"saved\.npz is truncated, damaged or not a saved Accumulator"):
            gpumi.Accumulator.load(saved)


def test_a_flipped_bit_in_the_directory_is_refused_or_harmless(tmp_path):
    """Weights and rows are members that a file may lack, so their loss would not show."""
    path, damaged = DATA / "accumulator-v1-rows.npz", tmp_path / "damaged.npz"
    whole, want, refusals = path.read_bytes(), pickle.dumps(gpumi.Accumulator.load(path)), []
    for place in range(whole.rindex(b"y.kind"), whole.rindex(b"rows.weights") + 12):
        damaged.write_bytes(whole[:place] + bytes([whole[place] ^ (2, 128)[place % 3 == 0]]) + whole[place + 1 :])
        try:
            loaded = gpumi.Accumulator.load(damaged)
        except ValueError as error:
            refusals.append(str(error))
        else:
            assert pickle.dumps(loaded) == want
    assert refusals
    assert all("damaged.npz" in each for each in refusals)


@pytest.mark.parametrize(("dtype", "shape"), [("<f8", (2**50,)), ("<U0", (2**50,)), ("<f8", (2**40, 2**40))])
@pytest.mark.parametrize("member", ["format.npy", "X.counts.npy"])
def test_an_array_header_larger_than_the_file(saved, tmp_path, member, dtype, shape):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": dtype, "fortran_order": False, "shape": shape})
    with zipfile.ZipFile(saved) as whole, zipfile.ZipFile(tmp_path / "false.npz", "w") as false:
        for name in whole.namelist():
            false.writestr(name, header.getvalue() if name == member else whole.read(name))
    with pytest.raises(ValueError, match=r"false\.npz is truncated, damaged"):
        gpumi.Accumulator.load(tmp_path / "false.npz")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda arrays: {"format": arrays["format"], "version": 3}, "format version 3.*upgrade gpumi"),
        (lambda arrays: {"X": np.ones(3)}, "is not a saved Accumulator"),
        (lambda arrays: {**arrays, "X.counts": arrays["X.counts"] + 1}, "damaged.*totals"),
        (lambda arrays: {**arrays, "X.low": arrays["X.low"][1:]}, "damaged.*cells of X"),
        (lambda arrays: {**arrays, "X.low": arrays["X.low"].astype(object)}, "damaged"),
        (lambda arrays: {key: each for key, each in arrays.items() if key != "y.counts"}, "damaged.*list of members"),
    ],
)
def test_other_files(saved, change, message):
    with np.load(saved) as file:
        arrays = change(dict(file))
    np.savez(saved, **arrays)
    with pytest.raises(ValueError, match=message):
        gpumi.Accumulator.load(saved)


def test_unknown_members_are_passed_over(saved):
    with np.load(saved) as file:
        arrays = dict(file)
    header = json.dumps({**json.loads(arrays["header"].item()), "later": 1}).encode()
    np.savez(saved, **{**arrays, "header": header, "later": np.ones(2)})
    assert gpumi.Accumulator.load(saved).scores().n_rows == 600


def test_a_failed_save_leaves_the_old_file(saved, monkeypatch):
    saved.chmod(0o600)
    gpumi.Accumulator.load(saved).save(saved)
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600
    before = saved.read_bytes()

    def run_out_of_space(file, **_):
        file.write(b"PK")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np, "savez", run_out_of_space)
    with pytest.raises(OSError, match=r"saved\.npz: No space"):
        gpumi.Accumulator().save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_saving_leaves_no_second_copy_of_sparse_rows(rng, tmp_path):
    X = sparse.csr_array(rng.random((2000, 500)) * (rng.random((2000, 500)) < 0.2))
    accumulator = gpumi.Accumulator().update(X, np.arange(2000) % 2)
    tracemalloc.start()
    try:
        accumulator.save(tmp_path / "rows.npz")
        kept = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert kept < X.data.nbytes / 2
