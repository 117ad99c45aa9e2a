"""Names, one column's row, explanations and the report."""

import html
import io
import json
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import gpumi
from gpumi.cli import main

MARKUP = "<script>alert('$x$')</script>"


@pytest.fixture
def table(rng):
    y, days = rng.integers(0, 2, 400), rng.integers(0, 900, 400)
    return pd.DataFrame(
        {
            "dose": np.where(rng.random(400) < 0.1, np.nan, rng.normal(size=400) + y),
            "colour": np.where(rng.random(400) < 0.3 + 0.4 * y, "red", MARKUP),
            "income": np.round(rng.lognormal(10 + y / 2, 1)),
            "seen": pd.Timestamp("2020-01-01") + pd.to_timedelta(days + 400 * y, "D"),
            "is_new": rng.random(400) < 0.5,
            "account": pd.array(2**62 + rng.integers(0, 3, 400), "Int64").take([-1, *range(399)], allow_fill=True),
            "y": np.array(["no", MARKUP])[y],
        }
    )


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_names_for_columns_that_have_none(rng, form):
    X = rng.integers(0, 2, (200, 4))
    X[:, 3] = X[:, 0] ^ X[:, 1]
    X, names = form(X), pd.Index(["a", "b", "noise", "y"])
    scores = gpumi.score_features(X, "y", given="a", names=names)
    assert scores.top(1) == ["b"]
    assert scores["b"] == {"rank": 1, **scores.to_pandas().iloc[0]}
    assert ("noise" in scores, "a" in scores) == (True, False)
    assert gpumi.select_features(X, "y", 2, keep="a", names=names).names == ["a", "b"]
    assert gpumi.top_pairs(X, "y", 1, names=names).names == [("a", "b")]
    with pytest.raises(KeyError, match="did you mean 'noise'"):
        scores["nois"]
    for bad, message in ((names[:3], "3 names but X has 4"), (list("aabc"), "'a' 2 times"), ("abcd", "must list")):
        with pytest.raises((ValueError, TypeError), match=message):
            gpumi.score_features(X, np.arange(200) % 2, names=bad)


@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"missing": "drop", "base": 2},
        {"given": np.arange(400) % 3},
        {"given": (np.arange(400) % 50).astype(str)},
        {"sample_weight": np.linspace(1, 4, 400), "given": np.arange(400) % 3},
        {"frequency_weight": np.arange(400) % 4},
    ],
    ids="-".join,
)
@pytest.mark.parametrize("target", ["y", "dose"])
def test_levels_add_up_to_the_score(table, target, keywords):
    scores = gpumi.score_features(table, target, **keywords)
    for name in scores.names:
        found = gpumi.explain(table, target, name, **keywords)
        assert len(found) == scores[name]["levels"] or scores[name]["levels"] > 40
        assert found.information.sum() == pytest.approx(scores[name]["mutual_info"], abs=1e-12)
        assert found.rows.sum() == scores.n_rows or "missing" in keywords


def test_ranges_rows_and_rates_are_those_of_the_data(table):
    *bins, gaps = gpumi.explain(table, "y", "dose").to_pandas().to_dict("records")
    assert (gaps["level"], gaps["rows"]) == ("(missing)", table["dose"].isna().sum())
    for level in bins:
        rows = table[table["dose"].between(level["low"], level["high"])]
        assert (level["rows"], level["low"]) == (len(rows), rows["dose"].min())
        assert level["share of no"] == pytest.approx((rows["y"] == "no").mean())
    colours = gpumi.explain(table, "dose", "colour")
    assert list(colours.level) == [MARKUP, "red"]
    assert_allclose(colours.target["mean"], table.groupby("colour")["dose"].mean())
    assert gpumi.explain(table, "y", "seen").level[0].startswith(f"{table['seen'].min():%Y-%m-%d} to 202")
    assert list(gpumi.explain(table, "y", "is_new").level) == ["False", "True"]
    assert list(gpumi.explain(table, "y", "account").level) == [*map(str, range(2**62, 2**62 + 3)), "(missing)"]
    assert len(set(gpumi.explain(1e9 + np.arange(400) / 7, table["y"], 0).level)) == 8
    with pytest.raises(ValueError, match="did you mean 'dose'"):
        gpumi.explain(table, "y", "Dose")


def test_other_columns_decide_how_a_whole_number_target_is_read(backend, rng):
    y = rng.permutation(400) % 40
    X = np.c_[rng.normal(size=400), y % 2]
    found = backend(gpumi.explain, X, y, 0)
    assert found.information.sum() == pytest.approx(gpumi.score_features(X, y).mutual_info[0])
    assert (len(found.target), len(repr(found).splitlines()[1].split("share of"))) == (40, 9)


@pytest.mark.parametrize("keywords", [{}, {"discrete": True}, {"bins": 200}, {"discrete": True, "missing": "drop"}])
def test_a_number_with_many_values_is_shown_in_ranges(rng, keywords):
    delay = np.where(rng.random(9000) < 0.05, np.nan, rng.integers(-70, 400, 9000))
    late = delay > 15
    found = gpumi.explain(delay, late, 0, **keywords)
    assert found.information.sum() == pytest.approx(gpumi.score_features(delay, late, **keywords).mutual_info[0])
    assert (found.level[-1] == "(missing)") == ("missing" not in keywords)
    ranges = found.to_pandas().dropna()
    assert 8 <= len(ranges) <= 40
    assert (ranges["low"].min(), ranges["high"].max()) == (-70, 399)
    assert ranges["rows"].sum() == np.isfinite(delay).sum()
    for each in ranges.to_dict("records"):
        is_inside = (each["low"] <= delay) & (delay <= each["high"])
        assert (each["rows"], each["share of True"]) == (is_inside.sum(), pytest.approx(late[is_inside].mean()))


def test_rare_values_beside_a_common_one_get_ranges_too(rng):
    fee = rng.integers(1, 300, 20000) * (rng.random(20000) < 0.05)
    found = gpumi.explain(fee, fee % 2, 0, discrete=True)
    assert found.level[0] == "0"
    assert 15 <= len(found) <= 40


def test_a_target_of_many_whole_numbers_is_shown_by_its_mean(rng):
    age = rng.integers(18, 90, 5000)
    assert_allclose(gpumi.explain(age % 2, age, 0).target["mean"], pd.Series(age).groupby(age % 2).mean())
    assert len(gpumi.explain(age % 2, age, 0, discrete_y=True).target) == 72


def test_many_labels_are_cut_short_to_the_most_telling(rng):
    shop = rng.integers(100, 300, 9000)
    found = gpumi.explain(shop.astype(str), (shop == 299) | (rng.random(9000) < 0.2), 0)
    assert len(found) == 200
    assert re.search(r"^\s*(\d+\s+)?299\s", repr(found), re.MULTILINE)


def flags_of(path):
    found = re.findall(r"<li><b>(.*?)</b> <code>(.*?)</code>", path.read_text(encoding="utf-8"))
    return {(kind, html.unescape(name)) for kind, name in found}


def test_a_report_flags_what_a_person_would_check_and_nothing_else(table, rng, tmp_path):
    gpumi.score_features(table, "y").to_html(page := tmp_path / "r.html", table, "y")
    assert flags_of(page) == {("Time", "seen")}
    is_no = table["y"] == "no"
    table = table.assign(
        refund=np.where(is_no, "R" + table.index.astype(str), None),
        row=np.argsort(np.argsort(is_no + rng.normal(size=400))),
        person="P" + table.index.astype(str),
        test=np.where(rng.random(400) < 0.1 + 0.6 * is_no, np.nan, rng.normal(size=400)),
        tint=table["colour"].str.upper(),
        opened=table["seen"].astype(str),
        price=[f"${each:,.2f}" for each in rng.integers(1, 99, 400) * 12.5],
    )
    scores = gpumi.score_features(table, "y")
    scores.to_html(page)
    assert flags_of(page) == {("Likely leak", "refund"), ("ID", "person")}
    scores.to_html(page, table, "y")
    assert flags_of(page) == {
        *[("Likely leak", "refund"), ("ID", "person"), ("ID", "row"), ("Copy", "tint"), ("Time", "seen")],
        *[
            ("Missingness", "test"),
            ("Missingness", "refund"),
            ("Dates as text", "opened"),
            ("Numbers as text", "price"),
        ],
    }
    with pytest.raises(ValueError, match="other columns"):
        scores.to_html(page, table[["dose", "y"]], "y")


@pytest.mark.parametrize("n_rows", [100, 3000])
@pytest.mark.parametrize("target", ["price", "whole", "class"])
def test_a_near_copy_of_the_target_is_a_leak_whatever_the_bins(rng, tmp_path, n_rows, target):
    price = np.sort(rng.lognormal(4, 0.4, n_rows))
    y = {"price": price, "whole": price.round().astype(int), "class": price > 60}[target]
    fee = 0.03 * price * (1 + 0.003 * rng.normal(size=n_rows))
    X = pd.DataFrame({"fee": fee, "rebate": np.where(rng.random(n_rows) < 0.2, np.nan, -fee)})
    X["area"] = np.log(price) + 0.2 * rng.normal(size=n_rows)
    X["floor"] = np.digitize(X["area"], [3.8, 4.2])
    X["noise"] = rng.normal(size=n_rows)
    gpumi.score_features(X, y, bins=4).to_html(page := tmp_path / "r.html", X, y, bins=4)
    assert flags_of(page) == {("Likely leak", "fee"), ("Likely leak", "rebate")}


@pytest.mark.parametrize("base", [2, np.e])
def test_the_scores_alone_show_a_near_copy_of_a_quantity(rng, tmp_path, base):
    y = rng.normal(size=3000)
    X = y[:, None] + rng.normal(size=(3000, 2)) * [0.05, 0.4]
    gpumi.score_features(X, y, base=base).to_html(page := tmp_path / "r.html")
    assert flags_of(page) == {("Likely leak", "x0")}
    gpumi.score_features(X, y, base=base).to_html(page, X, y)
    assert page.read_text(encoding="utf-8").count("Likely leak") == 1


def test_names_and_labels_stay_text(table, tmp_path):
    table = table.rename(columns={"dose": MARKUP})
    for result in (
        gpumi.score_features(table, "y"),
        gpumi.select_features(table, "y"),
        gpumi.top_pairs(table, "y", 15),
    ):
        result.to_html(tmp_path / "r.html", table, "y")
        page = (tmp_path / "r.html").read_text(encoding="utf-8")
        assert "<script" not in page
        assert f"share of {html.escape(MARKUP)}" in page
        assert not re.search(r"src=|href=|url\(|@import", page)
    found = gpumi.explain(table, "y", "colour")
    assert "<script" not in found._repr_html_()
    pytest.importorskip("matplotlib").use("agg")
    axes = found.plot()
    axes.figure.savefig(io.BytesIO())
    assert [round(bar.get_width(), 9) for bar in axes.patches[:2]] == found.target[f"share of {MARKUP}"].round(
        9
    ).tolist()


def test_the_command(table, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table.assign(leak=table["y"]).to_csv("t.csv", index=False)
    job = ["t.csv", "--target", "y"]
    assert main(["explain", *job, "--column", "dose", "--format", "json", "--plot", "dose.png"]) == 0
    levels = json.loads(capsys.readouterr().out)
    assert (levels[-1]["low"], sum(each["rows"] for each in levels)) == (None, 400)
    assert (tmp_path / "dose.png").stat().st_size > 5000
    for command in (["score"], ["select"], ["explain", "--column", "dose"]):
        assert main([*command, *job, "--output", "r.html"]) == 0
        assert "share of no" in (tmp_path / "r.html").read_text(encoding="utf-8")
        assert (("Likely leak", "leak") in flags_of(tmp_path / "r.html")) == (len(command) == 1)
    assert main(["score", *job, "--output", "r.docx"]) == 2
    assert ".txt, .csv, .json, .html" in capsys.readouterr().err
    assert main(["score", *job, "--output", "r.docx", "--format", "csv"]) == 0


def test_a_quantity_is_plotted_as_its_mean_in_each_level(rng):
    figure = pytest.importorskip("matplotlib.figure").Figure()
    x = rng.integers(0, 3, 300)
    y = x + rng.normal(size=300)
    (dots,) = gpumi.explain(x[:, None], y, 0).plot(ax=figure.subplots()).lines
    assert_allclose(dots.get_xdata(), [y[x == level].mean() for level in range(3)])
