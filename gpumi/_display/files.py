"""A table as CSV or JSON, in full precision."""

from __future__ import annotations

import csv
import json
import math
import re
from typing import TextIO

from gpumi._display.table import Table, printable

# Where a spreadsheet would start a formula: in a cell, or after what another locale takes for a separator.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=\s*[=+\-@])")
# What would steer a terminal, now or when the file is printed later.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def write_csv(table: Table, file: TextIO) -> None:
    def as_cell(text: str) -> str:
        return _FORMULA.sub(r"\1'", _CONTROL.sub(lambda found: printable(found[0]), text))

    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(as_cell, table.columns))
    columns = (map(as_cell, each) if each.dtype == object else each.tolist() for each in table.columns.values())
    writer.writerows(zip(*columns, strict=True))


def write_json(table: Table, file: TextIO) -> None:
    """A list with one object on each line."""
    file.write("[")
    for place, row in enumerate(zip(*(each.tolist() for each in table.columns.values()), strict=True)):
        file.write(f"{',' * (place > 0)}\n{json.dumps(dict(zip(table.columns, map(_finite, row), strict=True)))}")
    file.write("\n]\n")


def _finite(value: object) -> object:
    """JSON has no NaN or infinity."""
    return None if isinstance(value, float) and not math.isfinite(value) else value
