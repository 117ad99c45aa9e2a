"""Separates a file's data from what people write around it, once a reader has made it a pandas frame."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from gpumi._files.options import ReadOptions

TOTAL = re.compile(r"(?i)\s*(grand |sub-?)?totals?:?\s*")


def data_only(frame: Any, header: list[str], options: ReadOptions) -> Any:
    """Without blank rows, notes, repeats of the header, and the column that a separator at each line's end makes."""
    if options.skip_footer:
        frame = frame.iloc[: -options.skip_footer]
    names, target = frame.columns.tolist(), options.target
    nameless = [] if options.no_header else [name for name, given in zip(names, header, strict=True) if not given]
    blank = [name for name in nameless if name != target and frame[name].isna().all()]
    frame = frame.drop(columns=blank) if blank else frame
    first, leading = frame.iloc[:, 0], frame.iloc[:, :3]
    is_extra = np.logical_and.reduce([column.eq(name).to_numpy() for name, column in leading.items()])

    # A note fills only the first cell of its row. As a class, it would change every score.
    is_bare = leading.iloc[:, 1:].isna().to_numpy().all(axis=1)
    if is_bare.any():
        if target in (names[0], None):
            is_lone_text = ~first.duplicated(keep=False) & first.astype(str).str.contains(r"[^\d\s.,eE+-]")
            is_bare &= (first.isna() | (is_lone_text & (len(names) > 2))).to_numpy()
        is_extra[is_bare] |= frame.iloc[is_bare, 1:].isna().to_numpy().all(axis=1)
    frame = frame[~is_extra] if is_extra.any() else frame

    last = str(frame.iloc[-1, 0]) if len(frame) else ""
    if TOTAL.fullmatch(last) and (target is None or frame[target].notna().iloc[-1]) and first.eq(last).sum() == 1:
        n_below = len(first) - frame.index[-1] + options.skip_footer
        raise ValueError(
            f"the last row of {options.file} starts with {last!r}; pass --skip-footer {n_below} to drop it"
        )
    return frame


def row_labels(frame: Any, header: list[str]) -> set[str]:
    """The columns in which pandas or R numbered or named the rows. In a sorted file they would beat every feature."""
    nameless = [name for name in frame.columns.tolist() if re.fullmatch(r"Unnamed: 0(\.\d+)*", name)]
    nameless += [frame.columns[0]] * (not header[0].strip() and any(header))
    distinct = (frame[name] for name in nameless if frame[name].is_unique)
    return {each.name for each in distinct if each.dtype.kind != "f" or each.mod(1).eq(0).all()}
