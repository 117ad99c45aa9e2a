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
from scipy import sparse

import gpumi
from gpumi.cli import main, output

LENSES = Path(__file__).parents[1] / "examples/lenses.csv"


@pytest.fixture
def table(rng):
    n = 120
    y = rng.integers(0, 3, n)
    return pd.DataFrame(
        {
            "plan": np.array(["None", "basic", "gold"])[y],
            "city": np.array(["Zürich", "São Paulo", "Oslo, Norway", "it's"])[y + rng.integers(0, 2, n)],
            "balance": (rng.normal(size=n) * 2000 + 1500 * y).round(2),
            "income": rng.integers(500, 9000, n) + 2000 * y,
            "rate": np.where(rng.random(n) < 0.2, np.nan, (rng.random(n) + y).round(2)),
            "joined": pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(0, 400, n) + 200 * y, "D"),
            "active": rng.random(n) < 0.2 + 0.3 * y,
        }
    )


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs `gpumi score` on a file, or on text or bytes saved as data.csv."""
    monkeypatch.chdir(tmp_path)

    def run(data, *flags, target="plan"):
        if not isinstance(data, Path):
            Path("data.csv").write_bytes(data.encode() if isinstance(data, str) else data)
        status = main(["score", str(data) if isinstance(data, Path) else "data.csv", "--target", target, *flags])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def scores(run):
    def scores(data, *flags, **keywords):
        status, out, err = run(data, "--format", "json", *flags, **keywords)
        assert (status, err) == (0, "")
        return {row["feature"].lower(): row["score"] for row in json.loads(out)}

    return scores


@pytest.fixture
def refusal(run):
    def refusal(*arguments, **keywords):
        status, out, err = run(*arguments, **keywords)
        assert (status, out, err.count("\n")) == (2, "", 1)
        return err

    return refusal


def expected(table, target="plan", **keywords):
    result = gpumi.score_features(table, target, **keywords)
    return pytest.approx(dict(zip(result.names, result.scores, strict=True)), abs=1e-12)


def saved(table, **keywords):
    return table.to_csv(index=False, **keywords)


def spelt(table, column, form):
    return saved(table.assign(**{column: table[column].map(form.format, na_action="ignore")}))


SAME = {
    "plain": saved,
    "tabs": lambda table: saved(table, sep="\t"),
    "semicolons": lambda table: saved(table, sep=";"),
    "bars": lambda table: saved(table, sep="|"),
    "all quoted": lambda table: saved(table, quoting=csv.QUOTE_ALL),
    "Windows": lambda table: "\ufeff" + saved(table, lineterminator="\r\n"),
    "old Mac": lambda table: saved(table, lineterminator="\r"),
    "blank rows": lambda table: "\n" + saved(table[:50]) + "\n,,,,,,\n" + saved(table[50:], header=False) + ",,,,,,\n",
    "two files joined": lambda table: saved(table[:50]) + saved(table[50:]),
    "a note below": lambda table: saved(table) + "\nSource: the ledger\n",
    "separator at each end": lambda table: saved(table, lineterminator="\n").replace("\n", ",\n"),
    "padded header": lambda table: saved(table.rename(columns=lambda name: f" {name.upper()} ")),
    "padded cells": lambda table: spelt(table[:50], "plan", " {} ") + saved(table[50:], header=False),
    "other spaces": lambda table: saved(table).replace("São Paulo", "Sa\u0303o\u00a0Paulo", 3),
    **{
        f"missing as {gap}": lambda table, gap=gap: saved(table, na_rep=gap)
        for gap in ("NA", "?", "None", "-", "#REF!")
    },
    "money": lambda table: spelt(table, "balance", "${:,.2f}"),
    "accounts": lambda table: saved(table.assign(balance=[f"({-x})" if x < 0 else x for x in table["balance"]])),
    "percent": lambda table: spelt(table, "rate", "{:.0%}"),
    "units without a space": lambda table: spelt(table, "balance", "{}cm"),
    "compound units": lambda table: spelt(table, "balance", "{} mg/dL"),
    "areas": lambda table: spelt(table, "balance", "{} m2"),
    "sizes": lambda table: spelt(table, "balance", "{}GB"),
    "stored as text": lambda table: spelt(table, "balance", "'{}"),
    "stored as a formula": lambda table: spelt(table, "balance", '="{}"'),
    "dates as in a log": lambda table: saved(table, date_format="%a %b %d %H:%M:%S %Y"),
    "units": lambda table: spelt(table, "income", "{} kg"),
    **{
        f"dates as {form}": lambda table, form=form: saved(table, date_format=form)
        for form in ("%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y %H:%M", "%d-%b-%y", "%B %d, %Y", "%Y-%m-%dT%H:%M:%S+02:00")
    },
}


@pytest.mark.parametrize("how", SAME)
def test_files_as_people_save_them(table, scores, how):
    assert scores(SAME[how](table)) == expected(table)


NEED_A_FLAG = {
    "--decimal ,": lambda table: saved(table, sep=";", decimal=","),
    "--decimal .": lambda table: spelt(table, "income", "{:,}"),
    "--skip-rows 2": lambda table: "Plans, 2024\n\n" + saved(table, sep=";"),
    "--skip-footer 2": lambda table: saved(table) + "Total,,1,2,3,,\n,,,,,,\n",
    "--encoding cp1252": lambda table: saved(table).encode("cp1252"),
    "--encoding utf-16": lambda table: saved(table).encode("utf-16"),
    "--na=pending": lambda table: saved(table, na_rep="pending"),
    "--ignore plan.1": lambda table: saved(pd.concat([table, table["plan"]], axis=1)),
}


@pytest.mark.parametrize("flags", NEED_A_FLAG)
def test_a_doubt_names_the_flag_that_settles_it(table, scores, refusal, flags):
    data = NEED_A_FLAG[flags](table)
    assert (flags.split()[0] if "encoding" in flags else flags) in refusal(data).replace("'", "")
    assert scores(data, *flags.split()) == expected(table)


@pytest.mark.parametrize("scale", ["k", "K"])
def test_thousands_are_not_read_as_ones(table, refusal, scale):
    table["income"] = [f"{each / 1000}{scale}" if each > 3000 else each for each in table["income"]]
    assert "mixes units" in refusal(saved(table))


def test_dates_that_read_both_ways(table, scores, refusal):
    table["joined"] = table["joined"].map(lambda date: date.replace(day=1 + date.day % 12))
    data = saved(table, date_format="%d/%m/%Y")
    assert "--date-order" in refusal(data)
    assert scores(data, "--date-order", "dmy") == expected(table)


def test_a_late_fraction_and_a_repeated_name(rng, scores):
    table = pd.DataFrame({"a": np.r_[rng.integers(0, 50, 11_999), 0.5], "a.1": rng.random(12_000)})
    table["plan"] = table["a"] > 20
    assert scores(saved(table).replace(".0,", ",").replace("a.1", "a")) == expected(table)


def test_codes_stay_labels(rng, table, scores, refusal):
    n = len(table)
    table["ticket"] = [f"PC {each}" if each % 4 == 0 else str(each) for each in rng.integers(0, 200, n)]
    table["doors"] = rng.choice(["2", "4", "5more", "none", "unknown"], n)
    table["range"] = rng.choice(["<5", "5-10", ">10"], n)
    table["host"] = [f"10.0.{each}.1" for each in rng.integers(0, 30, n)]
    assert scores(saved(table)) == expected(table)
    table["chromosome"] = rng.choice([*map(str, range(1, 23)), "X"], n)
    assert "--categories chromosome" in refusal(saved(table))
    assert scores(saved(table), "--categories", "chromosome", "income") == expected(table, discrete=["income"])


def test_rows_are_never_dropped_unannounced(table, run, scores, refusal):
    assert "'none'" in refusal(saved(table.replace({"None": "none", "basic": "1", "gold": "2"})))
    data = saved(table.replace({"None": "NA"}))
    assert f"{(table['plan'] == 'None').sum()} without 'plan' left out" in run(data)[1]
    assert scores(data, "--not-na", "NA") == expected(table)


def test_a_target_left_with_one_value(table, scores, refusal):
    table["plan"] = np.where(table["plan"] == "gold", "EU", "NA")
    assert "--not-na" in refusal(saved(table))
    assert scores(saved(table), "--not-na", "NA") == expected(table)


def test_no_header(table, scores):
    renamed = table.set_axis([f"x{place}" for place in range(7)], axis=1)
    assert scores(saved(table, header=False), "--no-header", target="x0") == expected(renamed, "x0")


def test_other_formats(table, scores, refusal):
    Path("data.tsv.gz").write_bytes(gzip.compress(saved(table, sep="\t").encode()))
    assert scores(Path("data.tsv.gz")) == expected(table)
    table.assign(balance=table["balance"].astype(str), tags=[[1]] * len(table))[::-1].to_parquet("data.parquet")
    assert "'tags'" in refusal(Path("data.parquet"))
    assert scores(Path("data.parquet"), "--ignore", "tags") == expected(table)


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


def test_csv_is_ranked_and_exact(run):
    assert run(LENSES, "--bits", "--output", "out.csv", "--top", "3", target="lens") == (0, "", "")
    want = gpumi.score_features(pd.read_csv(LENSES), "lens", base=2).to_pandas()[:3]
    header, *rows = csv.reader(Path("out.csv").read_text().splitlines())
    assert header == ["feature", "score", "mutual_info", "p_value", "q_value", "levels", "kind"]
    assert rows == [list(map(str, row)) for row in want.itertuples(index=False)]


def test_names_stay_text(run):
    names = ["=1+1", "@SUM(A1)", "-2+3", "a;=1", "\x1b[2Jgone", r"$\oops$"]
    data = saved(pd.DataFrame(np.eye(7, dtype=int), columns=[*names, "plan"]))
    cells = [row[0] for row in csv.reader(io.StringIO(run(data, "--format", "csv")[1]))]
    assert cells[1:5] == ["'=1+1", "'@SUM(A1)", "'-2+3", "a;'=1"]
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
        ("a,plan\n1,2\n", "--output data.csv", "overwrite the input"),
        ("a,plan\n1,2\n", "--output nowhere/out.csv", "no folder"),
        ("a,plan\n1,2\n", "--plot out.txt", ".png"),
        ("", "", "empty"),
        ("a,plan\n", "", "no row"),
        ("a plan\n1 2\n", "", "--sep ' '"),
        ("0.5,1\n0.2,0\n", "", "--no-header"),
        ("a,plan\n1,2\n1,2,3\n", "", "line 3"),
        ("a,plan\n1,2,3\n1,2,3\n", "", "more fields"),
        ('a,plan\n"1,2\n1,2\n', "", "not a regular table"),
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

    monkeypatch.setattr(output, "write_csv", fill_the_disk)
    Path("out.csv").write_text("earlier")
    assert "No space" in refusal(LENSES, "--output", "out.csv", "--plot", "out.svg", target="lens")
    assert {each.name: each.read_text() for each in Path().iterdir()} == {"out.csv": "earlier"}


def test_as_a_program():
    command = [sys.executable, "-m", "gpumi", "score", LENSES, "--target", "lens"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=LENSES.parents[1])
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines()[2].split()[:3] == ["1", "tear_rate", "0.3311"]
