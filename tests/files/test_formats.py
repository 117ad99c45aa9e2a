"""Compressed text, one Parquet file and .npz."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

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
