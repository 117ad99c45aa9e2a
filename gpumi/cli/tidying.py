"""Separates a file's data from what people write around it, once a reader has made it a pandas frame."""

from __future__ import annotations

import re
from argparse import Namespace
from typing import Any

import numpy as np

from gpumi.cli.cells import read_cells
from gpumi.cli.names import Roles, as_typed

_TOTAL = re.compile(r"(?i)\s*(grand |sub-?)?totals?:?\s*")


def data_only(frame: Any, header: list[str], target: str, options: Namespace) -> Any:
    """Without blank rows, notes, repeats of the header, and the column that a separator at each line's end makes."""
    if options.skip_footer:
        frame = frame.iloc[: -options.skip_footer]
    names = frame.columns.tolist()
    nameless = [] if options.no_header else [name for name, given in zip(names, header, strict=True) if not given]
    blank = [name for name in nameless if name != target and frame[name].isna().all()]
    frame = frame.drop(columns=blank) if blank else frame
    first, leading = frame.iloc[:, 0], frame.iloc[:, :3]
    is_extra = np.logical_and.reduce([column.eq(name).to_numpy() for name, column in leading.items()])

    # A note fills only the first cell of its row. As a class, it would change every score.
    doubtful = leading.iloc[:, 1:].isna().to_numpy().all(axis=1)
    if names[0] == target and doubtful.any():
        may_be_note = (
            ~first.duplicated(keep=False) & first.astype(str).str.contains(r"[^\d\s.,eE+-]") & (len(names) > 2)
        )
        doubtful &= (first.isna() | may_be_note).to_numpy()
    else:
        doubtful &= frame[target].isna().to_numpy()
    if doubtful.any():
        is_extra[doubtful] |= frame.iloc[doubtful, 1:].isna().to_numpy().all(axis=1)
    frame = frame[~is_extra] if is_extra.any() else frame

    last = str(frame.iloc[-1, 0]) if len(frame) else ""
    if _TOTAL.fullmatch(last) and frame[target].notna().iloc[-1] and first.eq(last).sum() == 1:
        n_below = len(first) - frame.index[-1] + options.skip_footer
        raise ValueError(
            f"the last row of {options.file} starts with {last!r}; pass --skip-footer {n_below} to drop it"
        )
    return frame


def read_text(frame: Any, roles: Roles, markers: set[str], options: Namespace) -> Any:
    """Text loses its padding, and becomes numbers or dates where that is what it spells."""
    import pandas as pd

    is_text = np.array([dtype.kind in "OU" and _holds_text(dtype) for dtype in frame.dtypes.tolist()])
    changed = {}
    for name, series in frame.loc[:, is_text].items() if is_text.any() else ():
        codes, distinct = series.array.factorize()
        written = distinct.tolist()
        cells = [as_typed(str(each)) for each in written]
        is_present = np.array([cell not in markers for cell in cells], bool)
        present = [cell for cell in cells if cell not in markers]
        values = None if name in roles.categories else read_cells(present, name, options, name == roles.target)
        if values is not None or present != written:
            places = np.append(np.where(is_present, is_present.cumsum() - 1, -1), -1)[codes]
            values = np.array(present, object) if values is None else values
            changed[name] = pd.api.extensions.take(values, places, allow_fill=True)
    if not changed:
        return frame
    parts = [frame.drop(columns=list(changed)), pd.DataFrame(changed, index=frame.index)]
    return pd.concat(parts, axis=1)[frame.columns]


def _holds_text(dtype: Any) -> bool:
    return not hasattr(dtype, "pyarrow_dtype") or str(dtype.pyarrow_dtype) in ("string", "large_string")
