"""The select and pairs commands, and how their results are shown."""

import io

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
    assert run(capsys, "select")[1].startswith("4 picked by cmim")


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
