"""Groups and time in the command and in `read`, and the report's flags that ask for them."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpumi
from gpumi.cli import main
from tests.cli.test_roles import as_dict

PLAIN = {"engine": "array_api"}


@pytest.fixture
def visits(rng):
    person = np.repeat(np.arange(60), 6)
    day = rng.integers(0, 200, 360)
    school = rng.normal(size=60)[person]
    hours = rng.normal(size=360)
    return pd.DataFrame(
        {
            "person": [f"p{each}" for each in person],
            "seen": pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D"),
            "school": school.round(3),
            "hours": hours.round(3),
            "plan": (school + hours + day / 40 + rng.normal(size=60)[person]).round(3),
        }
    )


def save_cells(path, table, obs):
    anndata = pytest.importorskip("anndata")
    with anndata.settings.override(allow_write_nullable_strings=True):
        anndata.AnnData(table.rename(index=str), obs.rename(index=str)).write_h5ad(path)


def flags_of(result, *data, **keywords):
    result.to_html("page.html", *data, **keywords, **PLAIN)
    return set(re.findall("<b>(Key|Time)</b> <code>(.*?)<", Path("page.html").read_text()))


@pytest.mark.parametrize("form", ["csv", "parquet", "labels", "h5ad"])
def test_the_flags_are_the_keywords(visits, scores, form):
    beside = visits[["person", "seen", "plan"]]
    path = Path(f"visits.{'csv' if form == 'labels' else form}")
    flags = ["--groups", "Person", "--time", "seen"]
    if form == "h5ad":
        obs = beside.assign(seen=visits["seen"].dt.day_of_year)
        save_cells(path, visits[["school", "hours"]], obs)
    elif form == "labels":
        visits.drop(columns=list(beside)).to_csv(path, index=False)
        beside.to_csv("labels.csv", index=False)
        flags += ["--labels", "labels.csv", "--key", "none"]
    else:
        getattr(visits, f"to_{form}")(path, index=False)
    assert scores(path, *flags) == as_dict(gpumi.score_features(visits, "plan", groups="person", time="seen", **PLAIN))


def test_a_date_may_be_both_the_key_of_labels_and_the_time(visits, scores):
    days = visits.drop(columns="person").drop_duplicates("seen")
    days.drop(columns="plan").to_csv("days.csv", index=False)
    days[["seen", "plan"]][::-1].to_csv("labels.csv", index=False)
    got = scores(Path("days.csv"), "--labels", "labels.csv", "--key", "seen", "--time", "seen")
    assert got == as_dict(gpumi.score_features(days, "plan", time="seen", **PLAIN))


@pytest.mark.parametrize("command", [["select"], ["explain", "--column", "hours"], ["markers"]])
def test_other_commands_leave_out_the_column_of_groups(visits, run, capsys, command):
    visits.assign(plan=visits["plan"] > 2.5).to_csv("visits.csv", index=False)
    assert main([command[0], "visits.csv", *command[1:], "--target", "plan", "--groups", "person"]) == 0
    out = capsys.readouterr().out
    assert "hours" in out
    assert "person" not in out
    assert "60 groups" in out or command != ["select"]


def test_alpha(visits, run, capsys):
    visits.to_csv("visits.csv", index=False)
    for alpha, is_empty in (("0.05", False), ("1e-200", True)):
        assert main(["select", "visits.csv", "--target", "plan", "--alpha", alpha, "--format", "json"]) == 0
        assert (json.loads(capsys.readouterr().out) == []) is is_empty


def test_the_default_covariates_can_be_turned_off(rng, run):
    counts = rng.poisson(rng.uniform(0.2, 2, (80, 1)), (80, 120))
    save_cells("cells.h5ad", pd.DataFrame(counts).add_prefix("g"), pd.DataFrame({"plan": rng.integers(0, 2, 80)}))
    assert "held fixed: detected genes" in run(Path("cells.h5ad"))[1]
    status, out, _ = run(Path("cells.h5ad"), "--no-given")
    assert (status, "held fixed" in out) == (0, False)


def test_refusals(visits, refusal):
    text = visits.to_csv(index=False)
    assert "--groups lists the target" in refusal(text, "--groups", "plan")
    assert "--time lists a column of --groups" in refusal(text, "--groups", "seen", "--time", "seen")
    assert "--groups 'persons' names no column" in refusal(text, "--groups", "persons")
    assert "dates or numbers" in refusal(text, "--time", "person")
    assert "not allowed with" in refusal(text, "--given", "school", "--no-given")
    Path("folder").mkdir()
    visits.to_parquet("folder/a.parquet")
    assert "--groups needs all rows" in refusal(Path("folder"), "--groups", "person")


def test_calls_that_cannot_apply_the_groups_of_a_file_refuse_it(visits, tmp_path):
    visits.to_csv(tmp_path / "visits.csv", index=False)
    data = gpumi.read(tmp_path / "visits.csv", groups="person")
    for call in (lambda *data: gpumi.top_pairs(*data, 1), gpumi.Accumulator().update, gpumi.score_set):
        with pytest.raises(ValueError, match="groups"):
            call(data, "plan")
    with pytest.raises(ValueError, match="groups"):
        gpumi.mutual_info_network(data)


@pytest.mark.parametrize("is_numbered", [False, True])
def test_a_report_asks_for_what_it_was_not_given(visits, run, is_numbered):
    if is_numbered:
        visits["person"] = pd.factorize(visits["person"])[0]
    asked = {"groups": ("Key", "person"), "time": ("Time", "seen")}
    for given in ([], ["groups"], ["time"]):
        keywords = {each: asked[each][1] for each in given}
        scores = gpumi.score_features(visits, "plan", **keywords, **PLAIN)
        assert flags_of(scores, visits, "plan", **keywords) == {asked[each] for each in asked.keys() - given}
    keywords = {"k": 1, "keep": "hours", "alpha": 0.01}
    picks = gpumi.select_features(visits, "plan", **keywords, **PLAIN)
    assert flags_of(picks, visits, "plan", **keywords) == set(asked.values())


def test_a_report_on_independent_rows_never_speaks_of_groups(rng, run):
    age = rng.integers(18, 90, 2000)
    country = rng.integers(0, 40, 2000)
    columns = {"age": age, "band": pd.cut(age, 6).astype(str), "log": np.log(age), "copy": age, "one": 1}
    columns |= {"country": country.astype(str), "code": rng.permutation(40)[country], "rare": np.arange(2000) < 3}
    columns |= {"born": pd.Timestamp("2000-01-01") + pd.to_timedelta(rng.integers(0, 999, 2000), "D")}
    table = pd.DataFrame(columns | {"plan": age + rng.normal(0, 20, 2000) > 50})
    assert not flags_of(gpumi.score_features(table, "plan", **PLAIN), table, "plan")
    page = Path("page.html").read_text()
    assert "<b>Copy</b>" in page
    assert "groups" not in page
