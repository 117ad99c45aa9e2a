"""Finds the names of two files' rows, and pairs the rows by them."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpumi._arrays import HostArray
from gpumi._files.contents import Contents
from gpumi._files.options import as_typed, folded

_ABOUT_NAMES = re.compile(r"(.* )?id|(sample|subject|patient|individual|cell|row|name|barcode)s? ?(id|name)?s?")
_LEADING_COLUMNS = 5  # names that no header announces are looked for among so many


class _Names(NamedTuple):
    cells: Any  # a frame of one column, or of FID and IID
    is_sure: bool  # that they are meant as names, even if the other file has none of them

    def keys(self, other: _Names) -> list[str]:
        """Empty for no name. A spreadsheet makes 7 of 007, and a gap among whole numbers makes it 7.0."""
        cells = self.cells.iloc[:, -other.cells.shape[1] :]
        rows = cells.astype(object).where(cells.notna(), "").to_numpy().tolist()
        return [
            " ".join(re.sub(r"^0*(\d+)(\.0)?$", r"\1", as_typed(str(each))) for each in row).strip() for row in rows
        ]

    @property
    def is_numbering(self) -> bool:
        """Rows that are only counted from 0 or 1, as any library does when it has no names."""
        numbers = pd.to_numeric(self.cells.iloc[:, -1].astype(object), errors="coerce").astype(float)
        return bool(numbers.iloc[:1].isin([0, 1]).all() and numbers.diff().iloc[1:].eq(1).all())


def paired_rows(main: Contents, labels: Contents) -> tuple[HostArray, list[str], list[str], list[str]]:
    """Each row's place among the labels, or -1; the columns of each file that paired them; and notes."""
    files, n_rows, n_labels = (main.options.file, labels.options.file), len(main.frame), len(labels.frame)
    pairs = list(itertools.product(_candidates(main, labels), _candidates(labels, main)))
    if (best := max(pairs, key=_fit, default=None)) is None or not _fit(best)[0]:
        if n_rows != n_labels:
            raise ValueError(
                f"{files[0]} has {n_rows:,} samples and {files[1]} has {n_labels:,}; they are matched by position "
                "unless both files name their samples, in a column such as 'sample'"
            )
        return np.arange(n_rows), [], [], [f"{files[1].name} matched by position"]
    ours, theirs = best[0].keys(best[1]), best[1].keys(best[0])
    for path, keys in zip(files, (ours, theirs), strict=True):
        if len(repeated := (named := pd.Index(list(filter(None, keys))))[named.duplicated()]):
            raise ValueError(f"{path} has the sample {repeated[0]!r} more than once; keep one row for each")
    known = {key: place for place, key in enumerate(theirs) if key}
    places = np.array([known.get(key, -1) for key in ours], int)
    if not (n_matched := int(np.sum(places >= 0))):
        raise ValueError(
            f"no sample of {files[0]}, such as {ours[0]!r}, is in {files[1]}, which has names such as {theirs[0]!r}; "
            "spell them alike, or remove the names to match rows by position"
        )
    notes = [f"{n_rows - n_matched:,} not in {files[1].name} left out"] * (n_matched < n_rows)
    notes += [f"{n_labels - n_matched:,} in {files[1].name} without a match"] * (n_matched < n_labels)
    first, second = (
        [] if each.samples is not None else list(own.cells) for each, own in zip((main, labels), best, strict=True)
    )
    return places, first, second, notes


def _fit(pair: tuple[_Names, _Names]) -> tuple[int, int]:
    """Higher for the pair to go by: shared names, then names that should be shared, then row numbers; 0 for no pair."""
    ours, theirs = (set(one.keys(other)) - {""} for one, other in (pair, pair[::-1]))
    n_shared, are_sure = len(ours & theirs), all(each.is_sure for each in pair)
    are_shared = n_shared > (0 if are_sure else min(len(ours), len(theirs)) / 2)
    if any(each.is_numbering for each in pair):
        are_announced = all(
            each.is_sure and any(_ABOUT_NAMES.fullmatch(folded(name)) for name in each.cells) for each in pair
        )
        return (3 if are_announced else int(are_sure)) * are_shared, n_shared
    return 4 if are_shared else 2 * (are_sure and bool(ours and theirs)), n_shared


def _candidates(contents: Contents, other: Contents) -> Iterator[_Names]:
    frame = contents.frame
    free = {folded(name).lstrip("#"): name for name in frame if name not in contents.options.roles}
    if contents.samples is not None:
        yield _Names(contents.samples, True)
    elif "iid" in free:
        yield _Names(frame[[free[each] for each in ("fid", "iid") if each in free]], True)
    else:
        shared = set(map(folded, other.frame))
        for place, (key, name) in enumerate(free.items()):
            is_announced = bool(_ABOUT_NAMES.fullmatch(key)) or name in contents.unused
            if not (is_announced or key in shared or place < _LEADING_COLUMNS):
                continue
            column, is_first = frame[name].dropna(), name == frame.columns[0]
            numbers = pd.to_numeric(column.astype(object), errors="coerce").astype(float)
            is_varied = 2 * column.nunique() > len(column)
            is_sure = (is_announced and (is_varied or is_first)) or (is_first and is_varied and _are_words(column))
            is_possible = numbers.isna().all() or ((is_first or key in shared) and numbers.mod(1).eq(0).all())
            if is_sure or (is_possible and (column.is_unique if numbers.notna().any() else is_varied)):
                yield _Names(frame[[name]], is_sure)


def _are_words(column: Any) -> bool:
    return bool(column.astype(str).str.match(r"[^\W\d]").all())
