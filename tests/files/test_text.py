"""Delimited text, as people save it."""

import csv
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpumi
from tests.command import expected, saved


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
    "padded with NUL": lambda table: saved(table).replace("Zürich", "Zürich\0\0", 3),
    "a very long cell": lambda table: saved(table).replace("it's", '"' + "x" * 140_000 + '\nx"'),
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
    **{
        f"in {unit}": lambda table, unit=unit: spelt(table, "balance", "{}" + unit)
        for unit in (" sq ft", "mL", " kilograms", "\u33a1")
    },
    "rupees": lambda table: spelt(table, "income", "Rs. {}"),
    "units": lambda table: spelt(table, "income", "{} kg"),
    **{
        f"dates as {form}": lambda table, form=form: saved(table, date_format=form)
        for form in (
            "%d/%m/%Y",
            "%m/%d/%y",
            "%d.%m.%Y %H:%M",
            "%d-%b-%y",
            "%B %d, %Y",
            "%Y-%m-%dT%H:%M:%S+02:00",
            "%Y %b %d",
            "%Y%m%dT%H%M%SZ",
            "%d/%m/%y",
        )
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
    table["diagnosis"] = [f"{'EIJ'[each % 3]}{each / 10}" for each in rng.integers(100, 999, n)]
    table["postcode"] = [f"SW{each % 20} {each % 9}AB" for each in rng.integers(0, 999, n)]
    table["genotype"] = rng.choice(["AA", "Aa", "aa"], n)
    table["seats"] = rng.choice(["4", "5", "5more"], n)
    table["version"] = [f"1.{each % 7}.{each}" for each in rng.integers(1, 20, n)]
    table["order"] = [f"CA-2016-{each}" for each in rng.integers(0, 9999, n)]
    table["street"] = [f"{each} {'ABCDE'[each % 5]}ll Road" for each in rng.integers(1, 999, n)]
    table["host"] = [f"10.0.{each}.1" for each in rng.integers(0, 30, n)]
    assert scores(saved(table)) == expected(table)
    table["chromosome"] = rng.choice([*map(str, range(1, 23)), "X"], n)
    assert "--categories chromosome" in refusal(saved(table))
    assert scores(saved(table), "--categories", "chromosome", "income") == expected(table, discrete=["income"])


def test_rows_are_never_dropped_unannounced(table, run, scores, refusal):
    assert "'none'" in refusal(saved(table.replace({"None": "none", "basic": "1", "gold": "2"})))
    data = saved(table.replace({"None": "NA"}))
    assert "--not-na NA" in refusal(data)
    assert scores(data, "--not-na", "NA") == expected(table)
    assert scores(data, "--na", "NA") == expected(table[table["plan"] != "None"])
    note = f"{(table['plan'] == 'None').sum()} without 'plan' left out"
    assert note in run(data, "--na", "NA")[1].splitlines()[0]
    assert note in run(data, "--na", "NA", "--format", "csv")[2]


def test_a_rare_na_is_a_gap_unless_it_looks_like_the_classes(table, scores, refusal):
    table.loc[:2, "plan"] = "NA"
    assert scores(saved(table)) == expected(table[3:])
    assert "--not-na NA" in refusal(saved(table.replace({"None": "EU", "basic": "SA", "gold": "APAC"})))


def test_a_target_left_with_one_value(table, refusal):
    table["plan"] = np.where(table["plan"] == "gold", "EU", "")
    assert "only one value" in refusal(saved(table))


@pytest.mark.parametrize("codes", [("007", "7", "7.0"), ("1.1", "1.10", "1e3"), ("TRUE", "true", "false")])
def test_categories_keep_their_spelling(table, scores, codes):
    table["code"] = table["plan"].map(dict(zip(("None", "basic", "gold"), codes, strict=True)))
    assert scores(saved(table), "--categories", "code") == expected(table)
    assert scores(saved(table), "--categories", "code", target="code") == expected(table, "code")


@pytest.mark.parametrize("first", [4 * 10**18, -(2**53) - 9, 10**19, 10**25])
@pytest.mark.parametrize("gap", ["", "NA", "-"])
def test_long_ids_beside_a_gap(table, scores, first, gap):
    table["account"] = pd.Series([None, *(first + len(each) for each in table["plan"][1:])], dtype=object)
    assert scores(saved(table, na_rep=gap), "--categories", "city") == expected(table)
    assert scores(saved(table, na_rep=gap), target="account") == expected(table, "account")


@pytest.mark.parametrize("column", ["plan", "city"])
@pytest.mark.parametrize("respell", [str.upper, "{}.".format])
def test_one_label_in_two_spellings(table, scores, refusal, column, respell):
    written = table.assign(**{column: [*table[column][:10].map(respell), *table[column][10:]]})
    assert "--spelling loose" in refusal(saved(written))
    assert scores(saved(written), "--spelling", "loose") == expected(table)
    assert scores(saved(written), "--spelling", "exact") == expected(written)


@pytest.mark.parametrize("closing", ['"urgent', '5"'])
def test_stray_quotes_swallow_no_rows(table, scores, refusal, closing):
    table["city"] = [{10: '"urgent', 70: closing}.get(row, "seen") for row in range(len(table))]
    data = saved(table, quoting=csv.QUOTE_NONE, quotechar="~")
    assert "a quote on line 12" in refusal(data)
    assert scores(data, "--quotes", "text") == expected(table)


def test_a_quoted_cell_may_span_lines(table, scores, refusal):
    table.loc[::9, "city"] = 'seen,\n\nthen "sent" home'
    assert scores(saved(table)) == expected(table)
    narrow = table[["city", "plan"]]
    assert "--quotes csv" in refusal(saved(narrow))
    assert scores(saved(narrow), "--quotes", "csv") == expected(narrow)


@pytest.mark.parametrize("separator", ",;\t")
def test_points_that_may_mark_thousands(table, scores, refusal, separator):
    table = table[["plan", "income"]].assign(income=table["income"] // 5)
    data = saved(table.assign(income=[f"{each:,}".replace(",", ".") for each in table["income"]]), sep=separator)
    assert "--decimal ," in refusal(data)
    assert scores(data, "--decimal", ",") == expected(table)
    assert scores(data, "--decimal", ".") == expected(pd.read_csv(io.StringIO(data), sep=separator, na_filter=False))


@pytest.mark.parametrize(
    "form", ["%Y\u5e74%m\u6708%d\u65e5", "%d/%b/%Y:%H:%M:%S", "%Y, day %j", "%d. %m. %Y", "%Y%m%d-%H%M"]
)
def test_dates_that_need_their_format(table, scores, refusal, form):
    assert "--date-format" in refusal(saved(table, date_format=form))
    assert scores(saved(table, date_format=form), "--date-format", form) == expected(table)


def test_measures_in_parts(table, scores, refusal):
    assert "'income'" in refusal(saved(table.assign(income=[f"{x // 12} ft {x % 12} in" for x in table["income"]])))
    assert "'balance'" in refusal(spelt(table, "balance", "pH {}"))
    table["joined"] -= table["joined"].min()
    assert scores(saved(table)) == expected(table)


@pytest.mark.parametrize("form", ["%y/%m/%d", "%y-%b-%d"])
def test_years_first_are_not_taken_for_days(table, scores, refusal, form):
    assert "--date-order dmy or ymd" in refusal(data := saved(table, date_format=form))
    assert scores(data, "--date-order", "ymd") == expected(table)


def test_orange_declares_types_and_roles(table, scores):
    header, rows = saved(table, sep="\t").split("\n", 1)
    Path("data.tab").write_text(f"{header}\nNone basic gold\td\tc\td\tcontinuous\tt\td\nclass\t\tmeta\t\t\t\t\n{rows}")
    assert scores(Path("data.tab")) == expected(table.drop(columns="balance"), discrete=["income"])


def test_row_labels_are_no_feature(table, run, scores):
    table = table.sort_values("plan", ignore_index=True)
    saved_twice = pd.read_csv(io.StringIO(table.to_csv()), keep_default_na=False).to_csv()
    for data in (table.to_csv(), table.to_csv(index_label=False), saved_twice):
        assert scores(data) == expected(table)
        assert "'x0'" in run(data)[1].splitlines()[0]


def test_no_header(table, scores):
    renamed = table.set_axis([f"x{place}" for place in range(7)], axis=1)
    assert scores(saved(table, header=False), "--no-header", target="x0") == expected(renamed, "x0")


SURVEYS = {
    "answers": lambda rng: pd.DataFrame(rng.integers(1, 6, (60, 70))),
    "one answer": lambda rng: pd.DataFrame(rng.integers(1, 6, (60, 1))),
    "words": lambda rng: pd.DataFrame(rng.choice(["agree", "neutral", "disagree"], (60, 70))),
    "one word": lambda rng: pd.DataFrame(rng.choice(["agree", "neutral", "disagree"], (60, 1))),
    "measures": lambda rng: pd.DataFrame(rng.normal(size=(60, 3)).round(2)),
}


@pytest.mark.parametrize("survey", SURVEYS)
@pytest.mark.parametrize("n_rows", [1, 2, 3])
def test_rows_of_text_under_the_header(rng, scores, refusal, survey, n_rows):
    clean = SURVEYS[survey](rng).add_prefix("q").assign(plan=rng.choice(["a", "b"], 60))
    forms = ["1. How is {}?\nPick one", '{{"ImportId":"{}"}}', "about {}"][:n_rows]
    text = pd.DataFrame([map(form.format, clean) for form in forms], columns=clean.columns)
    data = saved(pd.concat([text, clean]))
    assert f"--header-rows {n_rows + 1} " in refusal(data, "--quotes", "csv")
    assert scores(data, "--header-rows", str(n_rows + 1)) == expected(clean)


def test_units_under_some_names(table, scores, refusal):
    header, rows = saved(table).split("\n", 1)
    assert scores(data := f"{header}\n\n,,EUR,EUR,%,,\n{rows}") == expected(table)
    with pytest.raises(ValueError, match="--header-rows 3 "):
        gpumi.read("data.csv")
    assert scores(data, "--header-rows", "3") == expected(table)


def test_a_first_row_of_rare_labels_may_be_data(table, scores, refusal):
    table = table[["city", "plan"]].copy()
    table.loc[0, "city"] = "Lima"
    assert scores(saved(table)) == expected(table)
    table.loc[0, "plan"] = "trial"
    assert "--header-rows 1 " in refusal(saved(table))
    assert scores(saved(table), "--header-rows", "1") == expected(table)


@pytest.mark.parametrize("flags", [(), ("--transpose",)])
@pytest.mark.parametrize("gap", [None, "9"])
def test_codes_that_differ_in_their_leading_zeros(table, scores, refusal, flags, gap):
    table["code"] = table["plan"].map({"None": "007", "basic": "7", "gold": gap})
    data = table.T.to_csv() if flags else saved(table)
    assert "'007' and '7'" in refusal(data, *flags) or "'7' and '007'" in refusal(data, *flags)
    assert scores(data, *flags, "--categories", "code") == expected(table)
    assert scores(data, *flags, "--spelling", "exact") == expected(table)
    assert scores(data, *flags, "--spelling", "loose") == expected(table.astype({"code": float}))


def test_numbers_padded_alike_are_numbers(table, scores):
    assert scores(spelt(table, "income", "{:06}")) == expected(table)


@pytest.mark.parametrize("form", ["%d%m%Y", "%m%d%y", "%Y%m%d", "%d%m%Y%H%M"])
@pytest.mark.parametrize("stored", [str, float])
def test_dates_of_digits_alone(table, scores, form, stored):
    table["joined"] = table["joined"].mask(table.index == 3)
    written = table["joined"].dt.strftime(form).map(stored, na_action="ignore")
    assert scores(saved(table.assign(joined=written), float_format="%.15g"), "--date-format", form) == expected(table)


def test_three_decimals_are_not_read_cell_by_cell(rng, scores, monkeypatch):
    table = pd.DataFrame(rng.integers(1000, 9999, (200, 3)) / 10).add_prefix("m").assign(plan=np.arange(200) % 2)
    monkeypatch.delattr("gpumi._files.text_columns.read_cells")
    assert scores(saved(table, float_format="%.3f")) == expected(table)
