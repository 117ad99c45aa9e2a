"""Reads a sheet as the text that it would export, since people lay out both alike."""

from __future__ import annotations

import io
import warnings
from dataclasses import replace

import pandas as pd

from gpumi._files.contents import Contents, library, read_as
from gpumi._files.delimited import read_delimited
from gpumi._files.options import ReadOptions


def read_excel(options: ReadOptions) -> Contents:
    path = options.file
    library("xlrd" if path.suffix.lower() == ".xls" else "openpyxl", "excel", path)
    with read_as("an Excel workbook", path), warnings.catch_warnings(action="ignore"), pd.ExcelFile(path) as book:
        sheets = book.sheet_names
        sheet = options.layer or sheets[0]
        if sheet not in sheets:
            raise ValueError(f"it has no sheet {sheet!r}, only {sheets}")
        cells = book.parse(sheet, header=None, dtype=object, na_filter=False)
    is_filled = cells.ne("")
    lines = cells.loc[:, is_filled.any()].to_csv(header=False, index=False, lineterminator="\0").split("\0")
    text = "".join(f"{line * filled}\n" for line, filled in zip(lines, is_filled.any(axis=1).tolist(), strict=False))
    contents = read_delimited(replace(options, sep=",", decimal=".", quotes="csv"), io.StringIO(text))
    return replace(contents, notes=[f"sheet {sheet!r} of {len(sheets)}"] * (len(sheets) > 1))
