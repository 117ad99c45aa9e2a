"""What `gpumi score` writes, and what it refuses."""

import csv
import gzip
import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpumi
from gpumi.cli import output
from tests.command import LENSES, saved


def test_csv_is_ranked_and_exact(run):
    assert run(LENSES, "--bits", "--output", "out.csv", "--top", "3", target="lens") == (0, "", "")
    want = gpumi.score_features(pd.read_csv(LENSES), "lens", base=2).to_pandas()[:3]
    header, *rows = csv.reader(Path("out.csv").read_text().splitlines())
    assert header == ["feature", "score", "mutual_info", "p_value", "q_value", "trend", "levels", "kind"]
    assert rows == [["" if pd.isna(each) else str(each) for each in row] for row in want.itertuples(index=False)]


def test_only_an_undefined_number_is_an_empty_cell(run):
    data = "word,nan,plan\n" + "tea,1,1\nmilk,2,2\n" * 10
    trends = {row["feature"]: row["trend"] for row in csv.DictReader(io.StringIO(run(data, "--format", "csv")[1]))}
    assert trends["word"] == ""
    assert float(trends["nan"]) == pytest.approx(1)


def test_names_stay_text(run):
    names = ["=1+1", "@SUM(A1)", "-2+3", "a;=1", "\x1b[2Jgone", r"$\oops$"]
    data = saved(pd.DataFrame(np.eye(7, dtype=int), columns=[*names, "plan"]))
    cells = [row[0] for row in csv.reader(io.StringIO(run(data, "--format", "csv")[1]))]
    assert cells[1:5] == ["'=1+1", "'@SUM(A1)", "'-2+3", "a;'=1"]
    assert cells[5] == r"\x1b[2Jgone"
    assert [row["feature"] for row in json.loads(run(data, "--format", "json")[1])] == names
    status, out, _ = run(data, "--plot", "out.png")
    assert status == 0
    assert r"\x1b[2Jgone" in out
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("data", "flags", "cause"),
    [
        ("a,plam\n1,2\n", "", "did you mean 'plam'"),
        ("age,plan\n1,2\n", "--ignore agw", "did you mean 'age'"),
        ("a,plan\n1,2\n", "--ignore a", "no column to score"),
        ("a,plan\n1,2\n", "--ignore plan", "lists the target"),
        ("a,plan\n1,2\n", "--top 0", "--top"),
        ("a,plan\n1,2\n", "--device tpu", "device"),
        ("a,plan\n1,2\n", "--encoding klingon", "--encoding"),
        ("a,plan\n1,2\n", "--output data.csv", "overwrite an input"),
        ("a,plan\n1,2\n", "--output nowhere/out.csv", "no folder"),
        ("a,plan\n1,2\n", "--plot out.txt", ".png"),
        ("", "", "empty"),
        ("a,plan\n", "", "no row"),
        ("a plan\n1 2\n", "", "--sep ' '"),
        ("0.5,1\n0.2,0\n", "", "--no-header"),
        ("a,plan\n1,2\n1,2,3\n", "", "line 3"),
        ("a,plan\n1,2,3\n1,2,3\n", "", "more fields"),
        ('a,plan\n"1,2\n1,2\n', "", "a quote on line 2"),
        ("a,plan\n1.5 s,0\n2.5 ms,1\n", "", "mixes units"),
        ("a,plan\n1.5 kg,0\n2.5 lb,1\n", "", "mixes units"),
        ("a,plan\n" + "".join(f"{'<' * (each % 3 == 0)}{each},0\n" for each in range(30)), "", "but also '<0'"),
        (Path("absent.csv"), "", "absent.csv: No such file"),
        (Path(), "", "holds no Parquet file"),
    ],
)
def test_bad_input(refusal, data, flags, cause):
    assert cause in refusal(data, *flags.split())


@pytest.mark.parametrize("name", ["data.npz", "data.parquet", "data.csv.gz"])
def test_damaged_files(refusal, name):
    Path(name).write_bytes(gzip.compress(b"a,plan\n" * 99)[:-9])
    assert name in refusal(Path(name))


def test_a_failed_write_changes_nothing(refusal, monkeypatch):
    def fill_the_disk(_, file):
        file.write("feature,")
        raise OSError(28, "No space left on device")

    monkeypatch.setitem(output.WRITERS, "csv", fill_the_disk)
    Path("out.csv").write_text("earlier")
    assert "No space" in refusal(LENSES, "--output", "out.csv", "--plot", "out.svg", target="lens")
    assert {each.name: each.read_text() for each in Path().iterdir()} == {"out.csv": "earlier"}


def test_as_a_program():
    command = [sys.executable, "-m", "gpumi", "score", LENSES, "--target", "lens"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=LENSES.parents[1])
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines()[2].split()[:3] == ["1", "tear_rate", "0.3311"]
