"""The network command, whose files have no target."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gpumi
from gpumi.cli import main


@pytest.fixture
def frame(rng, tmp_path, monkeypatch):
    frame = pd.DataFrame(np.cumsum(rng.normal(size=(500, 3)), axis=1).round(3), columns=["=a", "b", "c"])
    monkeypatch.chdir(tmp_path)
    return frame.assign(noise=rng.choice(["x", "y"], 500))


def edges(capsys, *arguments):
    assert main(["network", *arguments, "--format", "json"]) == 0, capsys.readouterr().err
    return {(row["first"], row["second"]): row["score"] for row in json.loads(capsys.readouterr().out)}


@pytest.mark.parametrize("name", ["data.csv", "data.parquet", "data.npz"])
def test_each_kind_of_file_gives_the_chain(frame, capsys, name):
    frame.to_csv("data.csv")
    frame.to_parquet("data.parquet")
    np.savez("data.npz", X=frame.iloc[:, :3].to_numpy(), names=["=a", "b", "c"])
    got, want = edges(capsys, name), gpumi.mutual_info_network(frame)
    assert list(got) == want.names == [("b", "c"), ("=a", "b")]
    assert_allclose(list(got.values()), want.scores)


def test_the_flags(frame, capsys):
    frame.to_csv("data.csv", index=False)
    assert len(edges(capsys, "data.csv", "--no-prune")) == 3
    assert list(edges(capsys, "data.csv", "--no-prune", "--top", "1")) == [("b", "c")]
    assert list(edges(capsys, "data.csv", "--ignore", "b")) == [("=a", "c")]
    assert not edges(capsys, "data.csv", "--given", "b", "--alpha", "0.001")
    assert not edges(capsys, "data.csv", "--alpha", "1e-200")
    assert main(["network", "data.csv", "--output", "edges.csv", "--plot", "edges.svg"]) == 0
    assert pd.read_csv("edges.csv")["first"].tolist() == ["b", "'=a"]
    assert "b + c" in Path("edges.svg").read_text()
    assert main(["network", "data.csv", "--output", "edges.html"]) == 0
    assert "2 edges among 4 columns" in Path("edges.html").read_text()


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("a,b\n1,2\n", ["--alpha", "2"], "alpha"),
        ("a,b\n1,2\n", ["--target", "a"], "--target"),
        ("a,b\n", [], "no row"),
        ("a\n1\n2\n", [], "two columns"),
        ("0.5,1.5\n1,2\n", [], "--no-header"),
        ("id,a,b\nx,1,2\nTotal,1,2\n", [], "--skip-footer"),
    ],
)
def test_what_is_refused(frame, capsys, text, flags, message):
    Path("data.csv").write_text(text)
    assert main(["network", "data.csv", *flags]) == 2
    assert message in capsys.readouterr().err


def test_a_row_with_only_its_first_number_is_data(frame, capsys):
    frame = frame[["b", "c"]].assign(c=frame["c"].where(frame["b"] < 0))
    frame.to_csv("data.csv", index=False)
    assert_allclose(list(edges(capsys, "data.csv").values()), gpumi.mutual_info_network(frame).scores)


def test_variants_on_x_are_not_linked_through_sex(rng, tmp_path, capsys):
    sex = rng.integers(1, 3, 800)
    genotypes = np.where(sex[:, None] == 1, 2 * rng.binomial(1, 0.5, (800, 8)), rng.binomial(2, 0.5, (800, 8)))
    genotypes[:, 1] = np.where(rng.random(800) < 0.5, genotypes[:, 0], genotypes[:, 1])
    genotypes[rng.random(genotypes.shape) < 0.02] = -127
    path = str(tmp_path / "set.bed")
    pytest.importorskip("bed_reader").to_bed(path, genotypes.astype(np.int8), {"chromosome": ["X"] * 8, "sex": sex})
    assert list(edges(capsys, path, "--no-prune", "--alpha", "0.005")) == [("sid1", "sid2")]
    assert len(edges(capsys, path, "--no-prune", "--no-given")) == 28
    assert "held fixed: sex" in repr(gpumi.mutual_info_network(gpumi.read(path)))
