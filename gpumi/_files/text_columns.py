"""Decides what each column of text holds: labels, numbers or times, and which of its cells are missing."""

from __future__ import annotations

import re
import shlex
import unicodedata
from collections.abc import Container
from typing import Any

import numpy as np
import pandas as pd

from gpumi._files.cells import FEW_VALUES, doubt, read_cells, stray_error
from gpumi._files.options import ReadOptions, as_typed

# pandas would also take "None" for missing, which is a common answer in a survey.
_MISSING = {"", "NaN", "nan", "#N/A", "<NA>", "?", r"\N"}
MISSING_OR_CLASS = {"NA", "N/A", "n/a", "NULL", "null"}
# Missing among numbers and dates, in any case; among words they could be answers.
GAP = re.compile(r"(?i)none|nil|null|na[nt]?|n[./]a\.?|missing|unknown|[-\u2013\u2014.?*]*|#[a-z/0]+[!?]")
_RARE = 0.05  # of the rows


def missing_markers(options: ReadOptions) -> set[str]:
    return {*_MISSING, *MISSING_OR_CLASS, *options.na} - {*options.not_na}


def read_text(frame: Any, options: ReadOptions, skipped: Container[str | None] = ()) -> Any:
    """Text loses its padding, and becomes numbers or times where that is what it spells."""
    is_text = np.array([dtype.kind in "OU" and name not in skipped for name, dtype in frame.dtypes.items()], bool)
    if not is_text.any():
        return frame
    read = {name: _read_column(series, name, options) for name, series in frame.loc[:, is_text].items()}
    return pd.concat([frame.loc[:, ~is_text], pd.DataFrame(read, index=frame.index)], axis=1)[frame.columns]


def _read_column(series: Any, name: str, options: ReadOptions) -> Any:
    codes, written = series.array.factorize()
    places, distinct = pd.factorize(np.array([as_typed(str(each)) for each in written.tolist()], object))
    codes = np.append(places, -1)[codes]
    cells = distinct.tolist()
    markers = missing_markers(options)
    present = [each for each in cells if each not in markers]
    values = None if name in options.categories else _quantities(present, name, name == options.target, options)
    if values is None:
        if name == options.target:
            shares = np.bincount(codes + 1)[1:] / len(codes)
            _refuse_missing_class(dict(zip(cells, shares, strict=True)), name, present, options)
        if options.spelling is None and name not in options.categories:
            _refuse_respellings(present, name, name == options.target, len(series))
        values = pd.Series(list(map(_loosely, present)) if options.spelling == "loose" else present, present, object)
    places = np.append(values.index.get_indexer(cells), -1)
    return pd.api.extensions.take(values.to_numpy(), places[codes], allow_fill=True)


def _quantities(cells: list[str], name: str, is_target: bool, options: ReadOptions) -> Any:
    """A series of numbers or times, indexed by the cells that are no gaps; None for labels."""
    gaps = dict.fromkeys(each for each in cells if GAP.fullmatch(each) and each not in options.not_na)
    texts = [each for each in cells if each not in gaps]
    values = read_cells(texts, name, options)
    if values is None:
        return None
    if values.dtype.kind not in "mM" and options.spelling != "loose" and (twins := _padded_twins(texts)):
        if options.spelling == "exact":
            return None
        raise doubt(name, "holds both {!r} and {!r}; pass --spelling loose if they are one number".format(*twins))
    if gaps and values.dtype == float and len(values) <= FEW_VALUES and (np.floor(values) == values).all():
        # Among a few codes, "none" may be one more. Only a target's rows would be lost by a wrong guess.
        if is_target:
            raise stray_error(name, "numbers", list(gaps))
        return None
    return pd.Series(values, texts)


def _padded_twins(texts: list[str]) -> tuple[str, str] | None:
    """Finds two cells that differ only in their leading zeros."""
    first: dict[str, str] = {}
    pairs = ((first.setdefault(each.lstrip("0"), each), each) for each in texts if each.isdecimal())
    return next((pair for pair in pairs if pair[0] != pair[1]), None)


def _refuse_missing_class(shares: dict[str, float], name: str, labels: list[str], options: ReadOptions) -> None:
    """NA is surely a gap only where it is rare, and unlike the classes."""
    for marker in sorted(MISSING_OR_CLASS.intersection(shares) - {*options.na, *options.not_na}):
        if shares[marker] > _RARE or all(each.isupper() == marker.isupper() for each in labels):
            raise ValueError(
                f"the target {name!r} holds {marker!r}; pass --not-na {marker} if that is a class, "
                f"or --na {marker} to leave those rows out"
            )


def _loosely(label: str) -> str:
    return unicodedata.normalize("NFKC", label).casefold().rstrip(".") or label


def _refuse_respellings(labels: list[str], name: str, is_target: bool, n_rows: int) -> None:
    """Free text is passed over, and so are a feature's short codes, such as the genotypes Aa and AA."""
    first: dict[str, str] = {}
    for label in labels if is_target or 2 * len(labels) <= n_rows else ():
        if (other := first.setdefault(_loosely(label), label)) != label and (is_target or len(label) > 2):
            raise ValueError(
                f"column {name!r} holds both {other!r} and {label!r}; pass --spelling loose if they are one label, "
                f"or else --spelling exact or --categories {shlex.quote(name)}"
            )
