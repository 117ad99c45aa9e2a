import io
import runpy
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_array_equal

import gpumi

ODD_NAMES = ["<script>alert(1)</script>", "red\x1b[31m\u202e", r"$\oops$", "two\nlines", "名前", "x" * 500]


@pytest.fixture
def scores(rng):
    y = rng.integers(0, 2, 200)
    X = pd.DataFrame(rng.integers(0, 3, (200, 28))).add_prefix("noise")
    return gpumi.score_features(X.assign(id=np.arange(200).astype(str), signal=y ^ (rng.random(200) < 0.1)), y)


@pytest.fixture
def oddly_named():
    return gpumi.score_features(pd.DataFrame(np.eye(6), columns=ODD_NAMES), np.arange(6) % 2)


def test_text_is_ranked_and_cut_short(scores):
    title, header, *rows, footer = repr(scores).splitlines()
    assert "30 features, 200 rows" in title
    assert header.split() == ["feature", "score", "mutual_info", "p_value", "q_value", "trend", "levels", "kind"]
    assert [row.split()[1] for row in rows] == scores.top(20)
    assert float(rows[0].split()[2]) == pytest.approx(scores.scores.max(), abs=5e-5)
    assert footer == "... and 10 more"


def test_text_suits_a_terminal_without_unicode(scores, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert repr(scores).isascii()


def test_names_stay_text_in_a_terminal(oddly_named):
    lines = repr(oddly_named).split("\n")
    assert len(lines) == 8
    assert all(line.isprintable() and len(line) < 140 for line in lines)
    assert len({len(line.replace("名前", "wide")) for line in lines[2:]}) == 1


def test_names_stay_text_in_html(oddly_named):
    page = ElementTree.fromstring(oddly_named._repr_html_())
    assert not list(page.iter("script"))
    assert ODD_NAMES[0] in [cell.text for cell in page.iter("td")]


@pytest.mark.parametrize("convert", ["to_pandas", "to_polars"])
def test_frames_hold_every_row_best_first(scores, convert):
    frame = getattr(scores, convert)()
    assert list(frame["feature"]) == scores.top(30)
    assert list(frame["kind"]) == list(scores.kinds[scores.order])
    assert_array_equal(frame["q_value"], scores.q_values[scores.order])


def test_plot_shows_corrected_against_raw(scores):
    ax = scores.plot(5, ax=Figure().subplots())
    corrected, raw = ([bar.get_width() for bar in bars] for bars in ax.containers)
    assert_array_equal(corrected, scores.scores[scores.order[:5]])
    assert_array_equal(raw, scores.mutual_info[scores.order[:5]])
    assert [label.get_text() for label in ax.get_yticklabels()] == scores.top(5)
    assert ax.yaxis_inverted()


def test_an_id_does_not_dwarf_the_scores():
    y = np.arange(400) % 2
    scores = gpumi.score_features(
        pd.DataFrame({"weak": y ^ (np.arange(400) < 120), "id": np.arange(400).astype(str)}), y
    )
    ax = scores.plot(ax=Figure().subplots())
    assert ax.get_xlim()[1] < 2 * ax.containers[0][0].get_width()
    assert [text.get_text()[:5] for text in ax.texts] == ["0.693"]


@pytest.mark.filterwarnings("ignore:Glyph")
def test_names_stay_text_in_a_plot(oddly_named):
    import matplotlib.pyplot as plt

    ax = oddly_named.plot()
    ax.figure.canvas.draw()  # as mathematics, one name would not parse
    plt.close(ax.figure)
    assert r"$\oops$" in [label.get_text() for label in ax.get_yticklabels()]


def test_the_example_ranks_the_planted_columns_first(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["plot_scores.py", str(tmp_path / "scores.png")])
    scores = runpy.run_path(str(Path(__file__).parents[2] / "examples/plot_scores.py"))["scores"]
    assert set(scores.top(4)) == {"contract", "signed_up", "support_calls", "monthly_fee"}
    assert scores.names[scores.mutual_info.argmax()] == "customer_id"
    assert (tmp_path / "scores.png").stat().st_size
