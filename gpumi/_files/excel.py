"""Reads a sheet of a workbook, cell by cell."""

from __future__ import annotations

import io
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gpumi._files.contents import Contents, library, read_as
from gpumi._files.options import ReadOptions, UnknownName
from gpumi._files.rows import THOUSANDS, read_rows

_SheetValues = dict[tuple[int, int], Any]  # by row and column, counted from 0
_Merged = list[tuple[int, int, int, int]]  # top, bottom, left and right, as in a slice
_NO_RESULT = "\0formula"


def read_excel(options: ReadOptions) -> Contents:
    path = options.file
    is_old = path.suffix.lower() == ".xls"
    module = library("xlrd" if is_old else "openpyxl", "excel", path)
    with read_as("an Excel workbook", path), warnings.catch_warnings(action="ignore"):
        sheets, sheet, cells, merged = (_read_xls if is_old else _read_xlsx)(module, options)
    try:
        contents = read_rows(iter(_rows(cells, merged, options)), options)
    except UnknownName as error:
        raise UnknownName(f"{error} (in {sheet!r} of {sheets}; see --sheet)" if sheets[1:] else error) from None
    for name, column in contents.frame.items():
        if _NO_RESULT in name or (name not in contents.options.ignore and column.eq(_NO_RESULT).any()):
            raise ValueError(
                f"column {name!r} of {path} has formulas that were never worked out; "
                "open and save the file in a spreadsheet program, or leave the column out with --ignore"
            )
    return replace(contents, notes=[f"sheet {sheet!r} of {len(sheets)}"] * (len(sheets) > 1))


def _chosen(is_visible: dict[str, bool], wanted: str | None) -> str:
    if wanted is not None and wanted not in is_visible:
        raise ValueError(f"it has no sheet {wanted!r}, only {list(is_visible)}")
    return wanted or max(is_visible, key=is_visible.__getitem__)


def _read_xlsx(openpyxl: Any, options: ReadOptions) -> tuple[list[str], str, _SheetValues, _Merged]:
    """Calls openpyxl's parser itself, since a loaded sheet shows either the formulas or their results."""
    book = openpyxl.load_workbook(io.BytesIO(options.file.read_bytes()), read_only=True)
    sheet = book[_chosen({each.title: each.sheet_state == "visible" for each in book.worksheets}, options.layer)]
    reader = openpyxl.worksheet._reader
    cells: _SheetValues = {}
    results = {}

    class CellParser(reader.WorkSheetParser):  # type: ignore[name-defined,misc]
        def parse_cell(self, element: Any) -> None:
            cell = super().parse_cell(element)
            place = (cell["row"] - 1, cell["column"] - 1)
            cells[place] = "#N/A" if cell["data_type"] == "e" else cell["value"]
            if element.find(reader.FORMULA_TAG) is not None:
                results[place] = "" if cell["data_type"] == "str" else cells[place]

    formats = (book.epoch, book._date_formats, book._timedelta_formats)
    parser = CellParser(sheet._get_source(), sheet._shared_strings, True, *formats)
    list(parser.parse())
    is_never_run = set(results.values()) == {0}  # XlsxWriter stores 0 for each formula, where others store nothing
    cells |= {place: _NO_RESULT for place, result in results.items() if result is None or is_never_run}
    areas = parser.merged_cells.mergeCell if parser.merged_cells else []
    merged = [(each.min_row - 1, each.max_row, each.min_col - 1, each.max_col) for each in areas]
    return book.sheetnames, sheet.title, cells, merged


def _read_xls(xlrd: Any, options: ReadOptions) -> tuple[list[str], str, _SheetValues, _Merged]:
    book = xlrd.open_workbook(options.file, formatting_info=True, logfile=io.StringIO())
    sheet = book.sheet_by_name(_chosen({each.name: not each.visibility for each in book.sheets()}, options.layer))
    values = pd.read_excel(book, sheet.name, engine="xlrd", header=None, dtype=object, na_filter=False)
    cells: _SheetValues = dict(np.ndenumerate(values.fillna("#N/A").to_numpy()))
    for at in np.flatnonzero(values.ne("").sum() <= 1):  # a formula without a result is stored as empty text
        rows = [row for row, cell in enumerate(sheet.col(at)) if (cell.ctype, cell.value) == (xlrd.XL_CELL_TEXT, "")]
        cells |= {(row, int(at)): _NO_RESULT for row in rows}
    return book.sheet_names(), sheet.name, cells, sheet.merged_cells


def _rows(cells: _SheetValues, merged: _Merged, options: ReadOptions) -> list[list[str]]:
    """Leaves out the empty columns, and gives a merged cell's value to all that it covers."""
    for top, bottom, left, _ in merged:
        if top < options.skip_rows < bottom:
            cells[options.skip_rows, left] = cells.get((top, left))
    cells = {place: each for place, each in cells.items() if each not in (None, "") and place[0] >= options.skip_rows}
    columns = {column: at for at, column in enumerate(sorted({column for _, column in cells}))}
    rows = {row: [""] * len(columns) for row in {row for row, _ in cells}}
    for (row, column), value in cells.items():
        rows[row][columns[column]] = _as_text(value, options.decimal or ".")
    for top, bottom, left, right in merged:
        if (top, left) in cells and (right - left == 1 or sum(map(bool, rows[top])) > 1):  # not a title or a note
            covered = [columns[column] for column in range(left, right) if column in columns]
            for row in filter(rows.__contains__, range(top, bottom)):
                rows[row][covered[0] : covered[-1] + 1] = [rows[top][covered[0]]] * len(covered)
    return [rows.get(row, []) for row in range(max(rows, default=0) + 1)]


def _as_text(value: Any, mark: str) -> str:
    """Spells a number so that it has one reading, even in a column where others are stored as text."""
    if not isinstance(value, float):
        return str(value)
    text = str(value).removesuffix(".0")
    return (f"{text}0" if THOUSANDS.fullmatch(text) else text).replace(".", mark)
