"""--transpose and --labels."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpumi
from tests.command import expected


@pytest.fixture
def genes(rng, run):
    y = rng.choice(["ill", "well"], 40)
    levels = (rng.normal(size=(40, 3)) + (y == "ill")[:, None] * [0, 3, 1]).round(2)
    return pd.DataFrame(levels, index=[f"{each:03}" for each in range(7, 47)]).add_prefix("g").assign(y=y)


def test_features_in_rows(genes, scores, monkeypatch):
    monkeypatch.setattr("gpumi._files.transposing._CELLS_AT_ONCE", 50)
    genes["note"] = np.where(genes["g2"] > 0, 'a, "b"', "c")
    for text in (genes.T.to_csv(index_label="gene"), genes.T.to_csv(index_label=False, sep="\t") + "\nthe end\n"):
        assert scores(text, "--transpose", target="y") == expected(genes, "y")
    described = genes.T.assign(symbol="TP53").to_csv()
    assert scores(described, "--transpose", "--ignore", "symbol,g0", target="y") == expected(genes.iloc[:, 1:], "y")


def test_numbers_as_names_or_no_names(genes, scores, refusal):
    genes[["y"]].to_csv("l.csv", index=False)
    masses, flags = genes.set_axis(["80.5", "12.25", "33.5", "y"], axis=1), ("--transpose", "--labels", "l.csv")
    rows = masses.drop(columns="y").T
    assert scores(rows.to_csv(), *flags, target="y") == expected(masses, "y")
    bare = scores(rows.to_csv(header=False, index=False), *flags, "--no-header", target="y")
    assert bare == expected(genes.set_axis(["x0", "x1", "x2", "y"], axis=1), "y")
    assert "'Total'" in refusal(rows.rename(index={"33.5": "Total"}).to_csv(), *flags, target="y")


def test_stored_types_in_rows(genes, scores):
    genes["y"][::-1].to_csv("l.csv", index_label="sample")
    genes.drop(columns="y").T.to_parquet("t.parquet")
    assert scores(Path("t.parquet"), "--transpose", "--labels", "l.csv", target="y") == expected(genes, "y")


@pytest.mark.parametrize(
    ("ours", "theirs", "rename"),
    [
        ("sample", "sample", str),
        ("", "Patient ID", int),
        ("code", "code", int),
        ("run", "accession", "SRR{}".format),
        ("id", "", " s{} ".format),
    ],
)
def test_rows_are_matched_by_name(genes, run, scores, ours, theirs, rename):
    main = genes.drop(columns="y").rename(index=str if rename is int else lambda each: rename(each).strip())
    labels = pd.concat([genes[["y"]].iloc[3:], genes[["y"]].iloc[:1].set_axis(["999"])]).rename(index=rename)
    labels.assign(age=range(38))[::-1].to_csv("l.csv", index_label=theirs, sep=";")
    assert scores(main.to_csv(index_label=ours), "--labels", "l.csv", target="y") == expected(genes[3:], "y")
    heading = run(Path("data.csv"), "--labels", "l.csv", target="y")[1]
    assert "3 not in l.csv left out; 1 in l.csv without a match" in " ".join(heading.split())


def test_row_numbers_give_way_to_names(genes, scores):
    named = genes.rename(index="s{}".format).reset_index(names="sample")
    named[["sample", "y"]][::-1].reset_index(drop=True).to_csv("l.csv")
    assert scores(named.drop(columns="y").to_csv(), "--labels", "l.csv", target="y") == expected(genes, "y")


def test_rows_without_names_are_matched_by_position(genes, scores, refusal):
    np.save("t.npy", genes.drop(columns="y").to_numpy().T)
    genes[["y"]].to_csv("l.csv", index=False)
    want = expected(genes.set_axis(["x0", "x1", "x2", "y"], axis=1), "y")
    assert scores(Path("t.npy"), "--transpose", "--labels", "l.csv", target="y") == want
    assert "has 3 samples" in refusal(Path("t.npy"), "--labels", "l.csv", target="y")


def test_labels_that_do_not_fit(genes, refusal):
    main, labels = genes.drop(columns="y").to_csv(index_label="sample"), genes[["y"]]
    for frame, cause in [(labels.iloc[[0, 1, 1]], "'8' more than once"), (labels.rename(index="s{}".format), "'s007'")]:
        frame.to_csv("l.csv", index_label="sample")
        assert cause in refusal(main, "--labels", "l.csv", target="y")
    assert "l.csv names 'sample', 'y'" in refusal(main, "--labels", "l.csv", target="outcome")
    assert "overwrite" in refusal(main, "--labels", "l.csv", "--output", "l.csv", target="y")


def test_flags_reach_the_call(genes):
    table = genes.assign(code=np.arange(40) % 13 / 2, n=np.arange(40) % 3, site=np.arange(40) // 20)
    table.assign(g0=table["g0"].mask(table["g1"] > 2, -999)).to_csv("t.csv", index=False)
    data = gpumi.read("t.csv", na=-999, categories="code", given="site", frequency_weight="n")
    clean = table.assign(g0=table["g0"].mask(table["g1"] > 2)).drop(columns="n")
    want = gpumi.score_features(clean, "y", given="site", frequency_weight=table["n"], discrete=["code"])
    assert gpumi.score_features(data, "y").scores == pytest.approx(want.scores)
    with pytest.raises(TypeError, match="no flag 'header'"):
        gpumi.read("t.csv", header=None)
