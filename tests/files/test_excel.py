"""Workbooks, as people lay them out."""

import datetime
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpumi
from tests.command import expected

openpyxl = pytest.importorskip("openpyxl")
BOOK = Path("data.xlsx")


def save(table, *, above=(), below=(), merged=()):
    book = openpyxl.Workbook()
    for row in [*above, list(table), *table.astype(object).where(table.notna(), None).to_numpy().tolist(), *below]:
        book.active.append(row)
    for area in merged:
        book.active.merge_cells(area)
    book.save(BOOK)
    return BOOK


def rewrite(old, new):
    with zipfile.ZipFile(BOOK) as file:
        parts = {name: file.read(name) for name in file.namelist()}
    assert any(old in part for part in parts.values())
    with zipfile.ZipFile(BOOK, "w") as file:
        for name, part in parts.items():
            file.writestr(name, part.replace(old, new))


def test_a_cell_is_a_cell_whatever_it_holds(table, scores):
    table["city"] = table["city"].replace({"it's": 'a,b\n"c\n1,2,3,4,5,6,7', "Zürich": '"open'})
    table["hour"] = [datetime.time(each % 24, 30) for each in table["income"]]
    table["wait"] = table["joined"] - table["joined"].min()
    want = expected(table.assign(hour=pd.to_datetime(table["income"] % 24, unit="h")))
    assert scores(save(table)) == want
    table.T.to_excel(BOOK)
    assert scores(BOOK, "--transpose") == want


@pytest.mark.parametrize("mark", ".,")
def test_numbers_beside_numbers_stored_as_text(table, scores, mark):
    table["income"] = np.where(table.index % 3, table["income"] / 1000, table["income"] // 1000)
    cells = table.astype({"income": object, "balance": object})
    cells.loc[0, "income"] = f"{table['income'][0]:.0f}"
    cells.loc[:50, "balance"] = [str(each).replace(".", mark) for each in table["balance"][:51]]
    assert scores(save(cells), *["--decimal", ","] * (mark == ",")) == expected(table)


def test_error_cells_are_gaps(table, scores):
    table["city"] = table["city"].mask(table.index < 9)
    cells = table.astype(object).fillna({"rate": "#DIV/0!"}).fillna({"city": "#REF!"}, limit=4)
    assert scores(save(cells)) == expected(table)


def test_a_merged_cell_fills_what_it_covers(table, scores):
    table = table.sort_values(["plan", "city"])
    table.set_index(["plan", "city", "income"]).to_excel(BOOK)
    assert openpyxl.load_workbook(BOOK).active.merged_cells.ranges
    assert scores(BOOK) == expected(table)


def test_a_merged_title_and_note_are_no_data(table, scores, refusal):
    save(table, above=[["Plans"]], below=[["Source: the ledger"]], merged=["A1:G1", "A123:G123"])
    assert "--skip-rows 1" in refusal(BOOK)
    with pytest.raises(ValueError, match="--skip-rows 1"):
        gpumi.read(BOOK)
    assert scores(BOOK, "--skip-rows", "1") == expected(table)


def test_a_header_of_two_rows(table, scores, refusal):
    save(table, above=[["plan", "city", "money", None, "other"]], merged=["A1:A2", "B1:B2", "C1:D1", "E1:G1"])
    assert "--skip-rows 1" in refusal(BOOK)
    assert scores(BOOK, "--skip-rows", "1") == expected(table)


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_the_first_visible_sheet_is_read(table, scores, refusal, state):
    with pd.ExcelWriter(BOOK, engine="openpyxl") as book:
        table[:50].to_excel(book, sheet_name="old", index=False)
        table.to_excel(book, sheet_name="data", index=False)
        book.sheets["old"].sheet_state = state
        book.book.active = 1
    assert scores(BOOK) == expected(table)
    assert scores(BOOK, "--sheet", "old") == expected(table[:50])
    assert "--sheet" in refusal(BOOK, target="outcome")


def test_formulas_need_their_results(table, scores, refusal):
    save(table.assign(twice=["=D2*2", *range(1, len(table))]))
    empty = b"<f>D2*2</f><v></v>" if openpyxl.LXML else b"<f>D2*2</f><v />"
    assert "'twice' of data.xlsx has formulas" in refusal(BOOK)
    assert scores(BOOK, "--ignore", "twice") == expected(table)
    rewrite(empty, b"<f>D2*2</f><v>0</v>")  # as XlsxWriter leaves them
    assert "formulas" in refusal(BOOK)
    rewrite(b"<f>D2*2</f><v>0</v>", b"<f>D2*2</f><v>77</v>")
    assert scores(BOOK) == expected(table.assign(twice=[77, *range(1, len(table))]))
    rewrite(b"><f>D2*2</f><v>77</v>", b' t="str"><f>D2*2</f><v></v>')  # a result of ""
    assert scores(BOOK) == expected(table.assign(twice=[np.nan, *range(1, len(table))]))


def test_the_old_format(scores, refusal):
    """The file has a hidden sheet, merged sites, an error among the doses, and formulas without results."""
    pytest.importorskip("xlrd")
    path = Path(__file__).parents[1] / "data/sheets.xls"
    rows = np.arange(12)
    columns = {"site": rows < 6, "note": rows % 2, "seen": pd.date_range("2024", periods=12, freq="MS"), "ok": rows < 4}
    table = pd.DataFrame(columns | {"dose": np.where(rows == 3, np.nan, rows / 8), "y": rows > 4})
    assert "'twice'" in refusal(path, target="y")
    assert scores(path, "--ignore", "twice", target="y") == expected(table, "y")
