"""The select and pairs commands, and how their results are shown."""

import io
import json

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gpumi
from gpumi.cli import main


@pytest.fixture
def frame(rng, tmp_path, monkeypatch):
    frame = pd.DataFrame(rng.integers(0, 2, (400, 4)), columns=["=a", "<b>", "c", "d"])
    frame["y"] = 2 * frame["d"] + (frame["=a"] ^ frame["<b>"])
    monkeypatch.chdir(tmp_path)
    frame.to_csv("data.csv", index=False)
    return frame


def run(capsys, command, *flags):
    status = main([command, "data.csv", "--target", "y", *flags])
    return status, *capsys.readouterr()


def test_select(frame, capsys):
    want = gpumi.select_features(frame, "y", 3, method="jmi", correction=None, keep=["c"], base=2)
    flags = ["-k", "3", "--method", "jmi", "--no-correction", "--keep", "C", "--bits", "--format", "json"]
    got = pd.read_json(io.StringIO(run(capsys, "select", *flags)[1]))
    assert got["feature"].tolist() == want.names
    assert_allclose(got["score"], want.scores)
    assert_allclose(got["p_value"], want.p_values)


def test_select_stops_by_itself(frame, capsys):
    frame.assign(y=2 * frame["d"] + frame["c"]).to_csv("data.csv", index=False)
    assert run(capsys, "select")[1].startswith("2 picked by auto")
    assert run(capsys, "select", "-k", "auto", "--method", "cmim")[1].startswith("2 picked by cmim")


def test_a_selection_of_nothing(frame, capsys, tmp_path):
    pd.DataFrame({"a": [0, 1] * 50, "b": [0, 1, 1, 0, 0] * 20, "y": [0] * 50 + [1] * 50}).to_csv(
        "data.csv", index=False
    )
    status, printed, _ = run(capsys, "select", "--plot", "none.svg")
    assert (status, printed.count("\n"), printed.startswith("0 picked")) == (0, 1, True)
    assert "no column says more" in (tmp_path / "none.svg").read_text()
    status, printed, note = run(capsys, "select", "--format", "csv")
    assert (status, printed) == (0, "feature,score,index,p_value\n")
    assert "no column says more" in note
    assert "pooled" not in note
    assert json.loads(run(capsys, "select", "--format", "json")[1]) == []


@pytest.mark.parametrize(("command", "job"), [("select", gpumi.select_features), ("pairs", gpumi.top_pairs)])
def test_covariates_gaps_and_counts(frame, capsys, rng, command, job):
    frame = frame.assign(c=frame["c"].mask(rng.random(400) < 0.2, -9), n=rng.integers(1, 4, 400))
    frame.to_csv("data.csv", index=False)
    flags = ["-k", "3", "--given", "D", "--na", "-9", "--missing", "drop", "--frequency-weight", "n", "--format", "csv"]
    got = pd.read_csv(io.StringIO(run(capsys, command, *flags)[1]))
    want = job(frame, "y", 3, given="d", missing="drop", missing_values=-9, frequency_weight=frame.pop("n"))
    assert_allclose(got["score"], want.scores, atol=1e-12)


def test_pairs(frame, capsys, tmp_path):
    status, printed, _ = run(capsys, "pairs", "--format", "csv", "--plot", "pairs.png")
    got = pd.read_csv(io.StringIO(printed))
    assert (status, len(got), got.loc[0, "first"], got.loc[0, "second"]) == (0, 6, "'=a", "<b>")
    assert_allclose(got["p_value"], gpumi.top_pairs(frame, "y", 6).p_values)
    assert (tmp_path / "pairs.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("command", "flags", "message"),
    [
        ("select", ["-k", "5"], "from 1 to 4"),
        ("select", ["--method", "best"], "mrmr"),
        ("select", ["--keep", "e"], "--keep 'e' names no column"),
        ("select", ["--keep", "c", "--given", "c"], "--keep lists a column of --given"),
        ("pairs", ["-k", "auto"], "whole number"),
        ("pairs", ["-k", "7"], "from 1 to 6"),
    ],
)
def test_bad_flags(frame, capsys, command, flags, message):
    status, printed, complaint = run(capsys, command, *flags)
    assert (status, printed) == (2, "")
    assert message in complaint


def test_results_show_names_as_text(frame):
    from matplotlib.figure import Figure

    for result, label in ((gpumi.select_features(frame, "y", 4), "d"), (gpumi.top_pairs(frame, "y", 2), "=a + <b>")):
        assert "<b>" in repr(result)
        assert "&lt;b&gt;" in result._repr_html_()
        assert result.to_polars()["score"].to_list() == result.scores.tolist()
        assert result.plot(ax=Figure().subplots()).get_yticklabels()[0].get_text() == label
