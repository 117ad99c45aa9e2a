"""Pairs the rows of two files by their key: a column that both have, and whose values name the rows."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pandas as pd

from gpumi._arrays import HostArray
from gpumi._files.contents import Contents
from gpumi._files.options import as_typed, find_names, folded

_ABOUT_NAMES = re.compile(r"(.* |[fi])?id|(sample|subject|patient|individual|cell|row|name|barcode)s? ?(id|name)?s?")
_LEFTOVER = re.compile(r"|[xy]0|index|(index )?level \d+|unnamed: 0.*")  # headings that a library chose
_FORMATTING = re.compile(r"(?<!\S)0+(?=\d+\b)|(?<=\d)[,.' ](\d{3})(?=(?:[,.' ]\d{3})*$)")  # as in 007 and 1,234
_LEADING_COLUMNS = 5  # a key whose heading the other file lacks is looked for among so many
_SETTLE = "pass --key and the columns that name the rows, or --key none to match rows by position"
_NO_KEY, _ROW_NUMBERS, _FLAWED, _SOUND = range(4)  # from the weakest key to the strongest


class Names:
    """Holds one or more columns as a name for each row, spelt alike however the file stores them."""

    def __init__(self, cells: Any, *, is_sure: bool = False) -> None:
        self.columns = list(cells)
        self.heading = _heading(self.columns[-1])
        rows = cells.astype(object).where(cells.notna(), "").to_numpy().tolist()
        texts = (" ".join(str(each).removesuffix(".0").removesuffix(" 00:00:00") for each in row) for row in rows)
        self.exact = pd.Index(list(map(as_typed, texts)), dtype=object)
        self.bare = self.exact.str.replace(_FORMATTING, r"\1", regex=True)
        self.repeats = self.exact[self.exact.duplicated() & (self.exact != "")]
        self.counts_rows = any(list(self.bare) == [str(at + first) for at in range(len(rows))] for first in (0, 1))
        self.is_leftover = bool(_LEFTOVER.fullmatch(self.heading) and self.exact.str.isdecimal().all())
        self.is_sure = is_sure and not self.counts_rows  # that these are names, even if the other file has none of them

    def places_in(self, other: Names) -> HostArray:
        """Leading zeros and marks between thousands count only if they tell two rows apart."""
        is_exact = any(each.bare.nunique() < each.exact.nunique() for each in (self, other))
        ours, theirs = (each.exact if is_exact else each.bare for each in (self, other))
        known = {name: place for place, name in enumerate(theirs) if name}
        return np.array([known.get(name, -1) for name in ours], int)


def paired_rows(main: Contents, labels: Contents, all_rows: Any) -> tuple[HostArray, list[str], list[str], list[str]]:
    """Returns each row's place among the labels, or -1; the key's columns in each file; and notes.

    `all_rows` is the index of the first file, before other labels left any of its rows out.
    """
    first = main.options.file
    second = labels.options.file
    for each in filter(lambda each: not len(each.frame), (main, labels)):
        raise ValueError(f"{each.options.file} has no row")
    key = None if main.options.key == ["none"] else _key(main, labels)
    if key is None:
        if len(all_rows) != len(labels.frame):
            raise ValueError(
                f"{first} has {len(all_rows):,} samples and {second} has {len(labels.frame):,}; they are matched by "
                "position unless both files name their samples, in a column such as 'sample' or that of --key"
            )
        return all_rows.get_indexer(main.frame.index), [], [], [f"{second.name} matched by position"]
    ours, theirs = key
    for path, repeats in ((first, ours.repeats), (second, theirs.repeats)):
        if len(repeats):
            raise ValueError(f"{path} has the sample {repeats[0]!r} more than once; keep one row of each, or {_SETTLE}")
    places = ours.places_in(theirs)
    n_matched = int(np.sum(places >= 0))
    if 2 * n_matched <= (0 if main.options.key else min(len(ours.exact), len(theirs.exact))):
        raise ValueError(
            f"{f'only {n_matched:,} of the samples' if n_matched else 'no sample'} of {first} can be found in "
            f"{second}, which has {np.delete(theirs.exact, places[places >= 0])[0]!r} "
            f"but not {ours.exact[places < 0][0]!r}; spell them alike, or {_SETTLE}"
        )
    n_absent, n_spare = (len(each.exact) - n_matched for each in key)
    renumbered = sum(each.is_leftover and each.counts_rows for each in key)
    if (n_absent or n_spare) and renumbered + (n_absent == n_spare) > 1 and not main.options.key:
        raise ValueError(f"the row numbers of {first} and {second} differ, as if one was numbered anew; {_SETTLE}")
    notes = [f"{n_absent:,} not in {second.name} left out"] * bool(n_absent)
    notes += [f"{n_spare:,} in {second.name} without a match"] * bool(n_spare)
    # A part of a key, such as the number of a visit, may be a feature too.
    own, other = (each.columns if len(each.columns) == 1 else list(filter(_is_id, each.columns)) for each in key)
    return places, own, other, notes


def _key(main: Contents, labels: Contents) -> tuple[Names, Names] | None:
    """Chooses the strongest key. Raises if another as strong disagrees, or if there is none but the order differs."""
    files = f"{main.options.file} and {labels.options.file}"
    ours, theirs = map(_free_columns, (main, labels))
    if main.options.key:
        return _asked_for(main, ours), _asked_for(labels, theirs)
    headings = {_heading(name): name for name in theirs if not _LEFTOVER.fullmatch(_heading(name))}
    shared = {name: headings[_heading(name)] for name in ours if _heading(name) in headings}
    pairs = list(itertools.product(_candidates(main, ours, shared), _candidates(labels, theirs, shared.values())))
    whole = [name for name in shared if not _has_fractions(ours[name])]
    if whole[1:] and not any(ours[name].is_unique and theirs[shared[name]].is_unique for name in whole):
        pairs += [
            (Names(ours[each]), Names(theirs[[shared[name] for name in each]])) for each in (whole[:2], whole[:3])
        ]
    if "fid" in map(_heading, ours.columns[:1]):  # PLINK's files start with FID and IID, with or without a header
        pairs.insert(0, (Names(ours.iloc[:, :2]), Names(theirs.iloc[:, :2])))
    fits = {pair: _fit(*pair) for pair in pairs}
    best = max(fits, key=fits.__getitem__, default=None)
    if best is not None and fits[best][0] != _NO_KEY:
        for rival in pairs if fits[best][0] == _SOUND or fits[best][:2] == (_ROW_NUMBERS, True) else ():
            one, other = (Names.places_in(*pair) for pair in (best, rival))
            if fits[rival][:2] == fits[best][:2] and np.any((one != other) & (one >= 0) & (other >= 0)):
                raise ValueError(f"{files} pair one way by {best[0].columns}, another by {rival[0].columns}; {_SETTLE}")
        return best
    for name in shared if len(ours) == len(theirs) else ():
        if not Names(ours[[name]]).bare.equals(Names(theirs[[shared[name]]]).bare):
            raise ValueError(f"{files} differ row by row in {name!r}, which does not name the rows; {_SETTLE}")
    return None


def _fit(ours: Names, theirs: Names) -> tuple[int, bool, int]:
    """Returns the strength of a key, whether it has the same heading in both files, and how many rows it pairs."""
    n_matched = int(np.sum(ours.places_in(theirs) >= 0))
    has_one_heading = ours.heading == theirs.heading
    n_repeating = bool(len(ours.repeats)) + bool(len(theirs.repeats))
    is_sound = 2 * n_matched > min(len(ours.exact), len(theirs.exact)) and not n_repeating
    is_meant = (ours.is_sure and theirs.is_sure) or (has_one_heading and len(ours.columns) == 1 and n_repeating < 2)
    strength = _SOUND if is_sound else _FLAWED if is_meant else _NO_KEY
    if ours.is_leftover or theirs.is_leftover or (ours.counts_rows and theirs.counts_rows):
        strength = min(strength, _ROW_NUMBERS)
    return strength, has_one_heading, n_matched


def _candidates(contents: Contents, frame: Any, shared: Collection[str]) -> Iterator[Names]:
    """Yields each column that may name the rows. A file's only column is no key."""
    n_own = 0 if contents.samples is None else contents.samples.shape[1]
    for place, name in enumerate(frame if n_own or contents.table or contents.frame.shape[1] > 1 else ()):
        is_announced = place < n_own or name in contents.unused or _is_id(name)
        if is_announced or name in shared or place < _LEADING_COLUMNS:
            column = frame[name].dropna()
            is_varied = 2 * column.nunique() > len(column)
            is_sure = is_announced or (not place and is_varied and column.astype(str).str.match(r"[^\W\d]").all())
            is_possible = is_sure or name in shared or not place or column.dtype.kind not in "iuf"
            if is_possible and (is_varied or (is_sure and not place)) and not _has_fractions(column):
                yield Names(frame[[name]], is_sure=is_sure)


def _free_columns(contents: Contents) -> Any:
    """Returns the format's own names of the rows, and then the columns that have no role."""
    taken = contents.options.roles - {contents.options.time}  # a date may name the rows too
    frame = contents.frame.loc[:, ~contents.frame.columns.isin(taken)]
    if contents.samples is None:
        return frame
    own = contents.samples.loc[frame.index]
    own = own.mask(own.isin(contents.options.na))  # as in a text file, where --na 0 also blanks a family ID of 0
    return own.join(frame.drop(columns=list(own), errors="ignore"))


def _asked_for(contents: Contents, frame: Any) -> Names:
    """A file that has none of the columns of --key goes by its format's names of the rows."""
    names = [name for name in find_names(contents.options.key, list(frame), "--key", is_strict=False) if name in frame]
    own = [] if contents.samples is None else list(contents.samples)
    if not (names or own):
        raise ValueError(f"--key names no column of {contents.options.file}, other than the target and covariates")
    return Names(frame[list(dict.fromkeys(names or own))])


def _heading(name: str) -> str:
    return folded(name).lstrip("#")


def _is_id(name: str) -> bool:
    return bool(_ABOUT_NAMES.fullmatch(_heading(name)))


def _has_fractions(column: Any) -> bool:
    return column.dtype.kind == "f" and bool(np.any(column.dropna().to_numpy(float) % 1 > 0))
