"""Each format of one file, but for plain text and the containers."""

import gzip
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.io import savemat

import gpumi
from tests.command import expected, saved


def test_other_formats(table, scores, refusal):
    Path("data.tsv.gz").write_bytes(gzip.compress(saved(table, sep="\t").encode()))
    assert scores(Path("data.tsv.gz")) == expected(table)
    table = table.assign(balance=table["balance"].astype(str), city=table["city"].replace({"it's": " Zürich"}))
    table.assign(tags=[[1]] * len(table))[::-1].to_parquet("data.parquet")
    assert "'tags'" in refusal(Path("data.parquet"))
    assert scores(Path("data.parquet"), "--ignore", "tags") == expected(table)
    assert scores(Path("data.parquet"), "--ignore", "tags", "--na", "gold") == expected(table[table["plan"] != "gold"])
    assert "for text files" in refusal(Path("data.parquet"), "--decimal", ",")


def test_npz(rng, scores):
    X, y = rng.integers(0, 3, (50, 4)), rng.integers(0, 2, 50)
    X[:, 2] += y
    table = pd.DataFrame(X).add_prefix("x").assign(y=y)
    np.savez("dense.npz", X=X, y=y[:, None])
    assert scores(Path("dense.npz"), target="y") == expected(table, "y")
    np.savez("columns.npz", **table)
    assert scores(Path("columns.npz"), target="x2") == expected(table, "x2")
    sparse.save_npz("sparse.npz", sparse.coo_array(X))
    with np.load("sparse.npz") as parts:
        np.savez("named.npz", **parts, y=y, feature_names=list("abcd"))
    rest = table.set_axis(list("abcdy"), axis=1).drop(columns=["a", "b"])
    assert scores(Path("named.npz"), "--ignore", "a,b", target="y") == expected(rest, "y")


@pytest.mark.parametrize("target", ["y", "x1"])
def test_columns_beside_a_sparse_matrix(rng, scores, target):
    X, y = rng.integers(0, 3, (90, 3)), rng.integers(0, 2, 90)
    columns = {"y": y, "word": np.array(["a", "b", "c"])[y + X[:, 0] % 2], "id": 2**60 + y, "real": rng.random(90) + y}
    sparse.save_npz("sparse.npz", sparse.csr_array(X))
    with np.load("sparse.npz") as parts:
        np.savez("data.npz", **parts, **columns)
    table = pd.DataFrame(X).add_prefix("x").assign(**columns)
    assert scores(Path("data.npz"), target=target) == expected(table, target)


@pytest.mark.parametrize("dtype", ["category", "string", "object"])
def test_a_parquet_target_with_gaps(table, scores, dtype):
    table["plan"] = table["plan"].mask(table.index < 9).astype(dtype)
    table.to_parquet("data.parquet")
    assert scores(Path("data.parquet")) == expected(table)


def test_excel_and_feather(table, scores):
    pytest.importorskip("openpyxl")
    with pd.ExcelWriter("data.xlsx") as book:
        table[:9].to_excel(book, sheet_name="draft", index=False)
        table.to_excel(book, sheet_name="final", startrow=2, startcol=1)
    assert scores(Path("data.xlsx"), "--sheet", "final") == expected(table)
    table.to_feather("data.feather")
    assert scores(Path("data.feather")) == expected(table)


@pytest.fixture
def counts(rng):
    y = rng.integers(0, 2, 60)
    return rng.poisson(0.5 + y[:, None] * [0, 2, 1]), y


def test_arff(counts, scores):
    pytest.importorskip("arff")
    table = pd.DataFrame(np.c_[counts], columns=list("abcy")).assign(c=lambda each: np.where(each["c"], "u", "v"))
    table["a"] = table["a"].mask(table["b"] > 2)
    head = "@relation r\n@attribute a real\n@attribute b integer\n@attribute c {v,u}\n@attribute y {0,1}\n@data\n"
    Path("dense.arff").write_text(head + table.to_csv(header=False, index=False, na_rep="?"))
    rows = (",".join(f"{at} {each}" for at, each in enumerate(row) if each not in (0, "v")) for row in table.to_numpy())
    Path("sparse.arff").write_text(head + "".join(f"{{{row}}}\n" for row in rows).replace("nan", "?"))
    assert scores(Path("dense.arff"), target="y") == scores(Path("sparse.arff"), target="y") == expected(table, "y")
    assert gpumi.read("sparse.arff").X.blocks[0].is_sparse


@pytest.mark.parametrize("first", [0, 1])
def test_libsvm(counts, scores, first):
    pytest.importorskip("sklearn.datasets").dump_svmlight_file(*counts, "data.svm", zero_based=not first)
    table = pd.DataFrame(counts[0], columns=range(first, first + 3)).add_prefix("x").assign(y=counts[1])
    assert scores(Path("data.svm"), target="y") == expected(table, "y")


def test_matlab(counts, scores, refusal):
    X, y = counts
    cells = {"Y": np.array(["no", "yes"], object)[y], "names": np.array(["a", "bb", "c"])}
    savemat("data.mat", {"X": sparse.csc_array(X.astype(float)), "test": X[:5], "n": 60, **cells})
    assert "--layer" in refusal(Path("data.mat"), target="Y")
    want = expected(pd.DataFrame(X, columns=cells["names"]).assign(y=y), "y")
    assert scores(Path("data.mat"), "--layer", "X", target="Y") == want


def test_safetensors(counts, scores):
    (X, y), bfloat16 = counts, pytest.importorskip("ml_dtypes").bfloat16
    pytest.importorskip("safetensors.numpy").save_file({"X": X.astype(bfloat16), "y": y}, "data.safetensors")
    assert scores(Path("data.safetensors"), target="y") == expected(pd.DataFrame(X).add_prefix("x").assign(y=y), "y")


@pytest.mark.parametrize("ending", ["csv", "dat", "npy", "npz", "mat", "feather", "bed", "h5ad", "xlsx", "arff", "svm"])
def test_other_bytes_are_named_and_not_taken_for_text(rng, refusal, ending):
    Path(f"data.{ending}").write_bytes(rng.bytes(500))
    message = refusal(Path(f"data.{ending}"), "--encoding", "latin1")
    assert f"data.{ending}" in message
    assert "--encoding" not in message
    assert "binary" in message or ending not in ("csv", "dat")


def test_nothing_is_unpickled(refusal):
    np.save("data.npy", np.array([[{}, 1]] * 2))
    np.savez("data.npz", y=np.array([{}, 1]))
    assert "Python objects" in refusal(Path("data.npy"))
    assert "Python objects" in refusal(Path("data.npz"))


def test_an_absent_library_names_its_extra(refusal, monkeypatch):
    monkeypatch.setitem(sys.modules, "bed_reader", None)
    Path("data.bed").touch()
    assert "gpumi[plink]" in refusal(Path("data.bed"))


def test_an_arff_integer_keeps_its_fraction(run):
    pytest.importorskip("arff")
    head = "@relation r\n@ATTRIBUTE 'an integer' Integer \n@attribute y {a,b}\n@data\n"
    Path("a.arff").write_text(head + "0.25,a\n0.75,b\n" * 9)
    assert gpumi.mutual_info(gpumi.read("a.arff"), "y") == pytest.approx([np.log(2)])


@pytest.mark.parametrize("name", ["heart_scale", "a1a.t", "train.txt", "rcv1.binary.gz"])
@pytest.mark.parametrize("comment", [None, "made up"])
def test_libsvm_under_any_name(counts, scores, name, comment):
    X, y = counts
    X[0] = 0
    with (gzip.open if name.endswith("gz") else open)(name, "wb") as file:
        pytest.importorskip("sklearn.datasets").dump_svmlight_file(X, y, file, comment=comment)
    assert scores(Path(name), target="y") == expected(pd.DataFrame(X).add_prefix("x").assign(y=y), "y")


def test_times_of_day_are_not_libsvm(run):
    Path("log").write_text("1 12:30 a\n0 14:45 b\n")
    assert gpumi.read("log", no_header=True, sep=" ").shape == (2, 3)


def test_a_structured_array_is_a_table_of_its_fields(tmp_path):
    rows = [(1.5, 7, 0), (1.5, 7, 0), (2.5, 7, 1), (2.5, 7, 1)]
    np.save(tmp_path / "rows.npy", np.array(rows, [("x", float), ("constant", int), ("y", int)]))
    opened = gpumi.read(tmp_path / "rows.npy", target="y")
    assert repr(opened) == "<Dataset of 4 rows and 2 columns>"
    assert gpumi.score_features(opened, "y", base=2).mutual_info == pytest.approx([1, 0])
