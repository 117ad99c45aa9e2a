"""Separates a file's data from what people write around it, once a reader has made it a pandas frame."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from gpumi._files.contents import Contents
from gpumi._files.header import Head, is_filled
from gpumi._files.options import ReadOptions
from gpumi._files.text_columns import GAP

RAGGED = "quote each field that holds the separator, or pass --sep or --skip-rows"
TOTAL = re.compile(r"(?i)\s*(grand |sub-?)?totals?:?\s*")
_NUMERAL = re.compile(r"\W*\d[\W\d]*([eE][-+]?\d+)?")  # also money and dates
_MOST_TEXT_ROWS = 5
_SAMPLED_ROWS = 1000
_SAMPLED_COLUMNS = 50


def tidied(frame: Any, head: Head, options: ReadOptions) -> Contents:
    frame = _data_only(frame, head.header, options)
    if options.header_rows is None and not options.no_header:
        _refuse_text_rows(frame, head, options)
    if options.transpose:  # the first column is the file's header
        samples = frame.iloc[:, :1] if frame.iloc[:, 0].notna().any() else None
        return Contents(options, frame.iloc[:, 1:], samples=samples, is_text=True)
    labels = _row_labels(frame, head.header)
    if head.has_row_names and frame.columns[0] not in labels:
        raise ValueError(f"{options.file} has rows with more fields than its header has names; {RAGGED}")
    return Contents(options, frame, unused=sorted({*head.unused, *labels} - options.roles), is_text=True)


def _data_only(frame: Any, header: list[str], options: ReadOptions) -> Any:
    """The table without blank rows, notes, repeats of the header, and the column that trailing separators make."""
    if options.skip_footer:
        frame = frame.iloc[: -options.skip_footer]
    names = frame.columns.tolist()
    target = options.target if options.target in frame else None
    nameless = (
        names[1:][-1:] if options.no_header else [name for name, given in zip(names, header, strict=True) if not given]
    )
    blank = [name for name in nameless if name != target and frame[name].isna().all()]
    frame = frame.drop(columns=blank) if blank else frame
    first = frame.iloc[:, 0]
    leading = frame.iloc[:, :3]
    is_extra = np.logical_and.reduce([column.eq(name).to_numpy() for name, column in leading.items()])

    # A note fills only the first cell of its row. As a class, it would change every score.
    is_bare = leading.iloc[:, 1:].isna().to_numpy().all(axis=1)
    if is_bare.any() and len(names) > 1:
        if target in (names[0], None):
            is_lone_text = ~first.duplicated(keep=False) & first.astype(str).str.contains(r"[^\d\s.,eE+-]")
            is_bare &= (first.isna() | (is_lone_text & (len(names) > 2))).to_numpy()
        is_extra[is_bare] |= frame.iloc[is_bare, 1:].isna().to_numpy().all(axis=1)
    frame = frame[~is_extra] if is_extra.any() else frame

    last = str(frame.iloc[-1, 0]) if len(frame) else ""
    if TOTAL.fullmatch(last) and (target is None or frame[target].notna().iloc[-1]) and first.eq(last).sum() == 1:
        n_below = len(first) - frame.index[-1] + options.skip_footer
        mend = f"--ignore {last!r}" if options.transpose else f"--skip-footer {n_below}"
        raise ValueError(f"the last row of {options.file} starts with {last!r}; pass {mend} to drop it")
    return frame


def _refuse_text_rows(frame: Any, head: Head, options: ReadOptions) -> None:
    """Questions or units under the names would be a rare level that all columns share, and so link them all."""
    sample = frame.iloc[:_SAMPLED_ROWS]
    found = []
    for place in range(min(_MOST_TEXT_ROWS, len(sample) // 2)):
        filled = np.flatnonzero(sample.iloc[place].notna())
        if options.target in sample and sample[options.target].isna().iloc[place]:  # the row will be left out
            continue
        votes = [_is_unlike(sample.iloc[:, at], place) for at in filled[:: len(filled) // _SAMPLED_COLUMNS + 1]]
        if sum(votes) < 1:
            break
        found.append(place)
    if found and options.transpose:
        names = " ".join(repr(sample.iloc[place, 0]) for place in found)
        raise ValueError(f"{options.file} has columns of text before its samples; pass --ignore {names}")
    if found:
        lines = [at for at, row in enumerate(head.rows) if is_filled(row)]
        n_rows = 2 + [*lines, *range(len(lines), _SAMPLED_ROWS)][sample.index[found[-1]]]
        raise ValueError(
            f"{options.file} has text under its header, such as {sample.iloc[found[0]].dropna().iloc[-1]!r:.60}, in "
            f"a row unlike the rest; pass --header-rows {n_rows} to leave such rows out, --skip-rows {head.n_rows} "
            "if the names are there, or --header-rows 1 if it is data"
        )


def _is_unlike(column: Any, place: int) -> float:
    """Votes for a word above numbers, less for a label that occurs once where others recur, and against the rest."""
    cell = column.iloc[place]
    if column.dtype.kind != "O" or _NUMERAL.fullmatch(str(cell)):
        return -1
    below = column.iloc[_MOST_TEXT_ROWS:].dropna().astype(str).value_counts()
    if GAP.fullmatch(str(cell)) or below.empty:
        return 0
    if all(_NUMERAL.fullmatch(each) or GAP.fullmatch(each) for each in below.index):
        return 1
    if column.eq(cell).sum() > 1:
        return -1
    return 0.5 if 10 * below.eq(1).sum() < below.sum() else 0


def _row_labels(frame: Any, header: list[str]) -> set[str]:
    """The columns in which pandas or R numbered or named the rows. In a sorted file they would beat every feature."""
    nameless = [name for name in frame.columns.tolist() if re.fullmatch(r"Unnamed: 0(\.\d+)*", name)]
    nameless += [frame.columns[0]] * (not header[0].strip() and any(header))
    distinct = (frame[name] for name in nameless if frame[name].is_unique)
    return {each.name for each in distinct if each.dtype.kind != "f" or each.mod(1).eq(0).all()}
