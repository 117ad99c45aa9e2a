"""`gpumi score` on several Parquet files, and memory maps."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpumi
from gpumi._files import parquet
from gpumi.cli import main
from tests.streaming.feeding import assert_near


@pytest.fixture
def table(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(parquet, "_BATCH_CELLS", 1)
    y = np.sort(rng.integers(0, 3, 900))
    return pd.DataFrame(
        {
            "real": rng.normal(size=900) + y,
            "word": np.where(y == 0, None, rng.choice(["NA", "b/c"], 900)),
            "digits": (y * 100 + rng.integers(0, 300, 900)).astype(str),
            "year": 2020 + (y + rng.integers(0, 2, 900)) % 3,
            "y": np.where(np.arange(900) < 310, None, np.array(["a", "b", "c"])[y]),
        }
    )


@pytest.fixture
def parts(table):
    Path("data/deeper").mkdir(parents=True)
    table[:300].assign(y=None).to_parquet("data/0.parquet")  # no row has a target
    table[300:600].iloc[:, ::-1].to_parquet("data/1.parquet", index=True)
    table[600:].astype({"year": float}).to_parquet("data/deeper/000002_0")
    table[:0].to_parquet("data/3.parquet")
    for name in ("_SUCCESS", ".0.parquet.crc"):
        Path("data", name).touch()


@pytest.fixture
def score(capsys):
    def score(*arguments, target="y"):
        status = main(["score", *arguments, "--target", target, "--format", "json"])
        out, error = capsys.readouterr()
        if status:
            assert (status, out, error.count("\n")) == (2, "", 1)
            return error
        return {row["feature"]: (round(row["score"], 11), row["levels"], row["kind"]) for row in json.loads(out)}

    return score


@pytest.mark.parametrize(
    "paths",
    [
        ["data"],
        ["data/*"],
        ["data/**"],
        ["data/0.parquet", "data/1.parquet", "data/_SUCCESS", "data/deeper", "data/../data/1.parquet"],
    ],
)
@pytest.mark.parametrize("flags", [[], ["--bits", "--bins", "4", "--ignore", "word", "--categories", "digits"]])
def test_parts_score_as_the_whole(table, parts, score, paths, flags):
    table.to_parquet("whole.parquet")
    assert score(*paths, *flags) == score("whole.parquet", *flags)


@pytest.mark.parametrize("path", ["hive", "hive/*/*/*.parquet"])
def test_columns_that_folders_spell_out(table, score, path):
    table.to_parquet("whole.parquet")
    table.to_parquet("hive", partition_cols=["year", "word"])
    for target in ("y", "year"):
        assert score(path, target=target) == score("whole.parquet", target=target)


def test_one_large_file_is_streamed(table, score, monkeypatch):
    table.to_parquet("[whole].parquet")
    loaded = score("[whole].parquet")
    monkeypatch.setattr(parquet, "_MOST_LOADED_CELLS", 100)
    monkeypatch.delattr(gpumi, "score_features")
    assert score("[whole].parquet") == loaded


def test_every_output_says_that_levels_were_pooled(parts, capsys):
    def run(*flags):
        assert main(["score", "data", "--target", "y", "--max-levels", "50", *flags]) == 0
        return capsys.readouterr()

    note = "310 without 'y' left out; too many levels to keep apart: 'digits'"
    assert note in run("--plot", "out.svg").out.splitlines()[0]
    assert note in Path("out.svg").read_text()
    assert note in run("--format", "csv").err
    assert [row["feature"] for row in json.loads(run("--format", "json").out) if row["pooled"]] == ["digits"]


def test_the_library_shows_it_too(table):
    from matplotlib.figure import Figure

    scores = gpumi.Accumulator(max_levels=50).update(table, "y").scores()
    for shown in (repr(scores), scores._repr_html_(), scores.plot(ax=Figure().subplots()).get_xlabel()):
        assert "too many levels to keep apart" in shown


def test_strings_stay_labels_in_every_file(table, parts, score):
    want = gpumi.score_features(table, "y")
    assert [score("data")[name][0] for name in want.names] == pytest.approx(want.scores, abs=1e-10)


def test_bad_input_names_the_file(table, parts, score):
    Path("empty").mkdir()
    assert "empty holds no Parquet file" in score("empty")
    assert "matches no Parquet file" in score("data/*.pq")
    assert "typo.parquet matches no Parquet file" in score("data/1.parquet", "typo.parquet")
    assert "did you mean 'year'" in score("data", target="yeer")
    assert "no row with a value for 'y'" in score("data/[03].parquet")
    assert "would overwrite an input" in score("data", "--output", "data/1.parquet")
    table.drop(columns="real").to_parquet("data/4.parquet")
    assert "has a column 'real' and data/4.parquet has not" in score("data")
    table.assign(real="text").to_parquet("data/4.parquet")
    assert "data/4.parquet: column 'real' of X holds labels but held numbers" in score("data")
    Path("data/4.parquet").write_bytes(Path("data/1.parquet").read_bytes()[:-9])
    assert "data/4.parquet cannot be read as Parquet" in score("data")


@pytest.mark.parametrize("order", "CF")
def test_a_memory_map_is_read_in_blocks(rng, tmp_path, order):
    shape = (1_000_000, 32)
    X = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", np.float32, shape, fortran_order=order == "F")
    y = np.arange(shape[0], dtype=np.uint8) % 2
    X[:] = (rng.random(shape[0], np.float32) + y / np.float32(2))[:, None]
    X, found = np.load(tmp_path / "X.npy", "r"), []
    for call in (gpumi.score_features, lambda X, y: gpumi.Accumulator().update(X, y).scores()):
        call(X[:70_000], y[:70_000])
        tracemalloc.start()
        found.append(call(X, y))
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak < X.nbytes / 4
    assert_near(*found)
