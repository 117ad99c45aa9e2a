"""Columns of strings and Python objects, as numbers."""

from __future__ import annotations

import datetime
import decimal
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpumi._arrays import HostArray
from gpumi._inputs.block import Block, Kind

EXACT_IN_FLOAT64 = 2**53


class Column(NamedTuple):
    values: HostArray  # 1-D
    kind: Kind
    labels: HostArray | None = None  # if the values are codes: what they stand for, in order


def label_codes(codes: HostArray, n_labels: int) -> HostArray:
    """Codes in their narrowest type, with NaN for the negative ones, which mark missing values."""
    missing = codes < 0
    if missing.any():
        return np.where(missing, np.nan, codes).astype(np.float32 if n_labels <= 2**24 else np.float64)
    return codes.astype(np.min_scalar_type(max(n_labels - 1, 0)))


def read_ranks(values: HostArray, missing: HostArray, kind: Kind) -> Column:
    """Each value's rank among the distinct values: exact for what no float can hold."""
    labels, ranks = np.unique(values[~missing], return_inverse=True)
    codes = np.full(len(values), -1)
    codes[~missing] = ranks
    return Column(label_codes(codes, len(labels)), kind, labels)


def read_objects(values: HostArray, subject: str) -> Column:
    """One column of Python objects or strings. `subject` names it in messages."""
    items = values.tolist()
    try:
        distinct = dict.fromkeys(items)
    except TypeError as error:
        raise TypeError(
            f"{subject} holds nested values ({error}); give rows of equal length, with one value in each cell"
        ) from None
    present = [item for item in distinct if not _is_missing(item)]
    labels, kind = _ordered(present, subject)
    places = {item: place for place, item in enumerate(labels)}
    codes = np.fromiter((places.get(item, -1) for item in items), np.int64, len(items))
    levels = np.fromiter(labels, object, len(labels))
    plain = _as_plain(levels, kind)
    if plain is None:
        return Column(label_codes(codes, len(labels)), kind, levels)
    gap = np.array(["NaT" if kind == "times" else np.nan], plain.dtype)
    return Column(np.concatenate([plain, gap])[codes], kind)


def stack_columns(columns: Sequence[Column], positions: Sequence[int]) -> list[Block]:
    """Gather columns of the same kind and dtype into blocks."""
    groups: dict[tuple[Kind, np.dtype[Any]], list[int]] = {}
    for place, column in enumerate(columns):
        groups.setdefault((column.kind, column.values.dtype), []).append(place)
    return [
        Block(np.stack([columns[place].values for place in places]).T, np.asarray(positions)[places], kind)
        for (kind, _), places in groups.items()
    ]


def _is_missing(item: Any) -> bool:
    try:
        return item is None or bool(item != item)
    except TypeError:  # pandas.NA has no truth value
        return True


def _ordered(items: list[Any], subject: str) -> tuple[list[Any], Kind]:
    types = set(map(type, items))

    def all_are(*bases: type) -> bool:
        return all(issubclass(each, bases) for each in types)

    if any(issubclass(each, complex | np.complexfloating) for each in types):
        raise TypeError(f"{subject} is complex; pass its magnitude, or its two parts as columns")
    kind: Kind = "labels"
    if types and (all_are(datetime.date, np.datetime64) or all_are(datetime.timedelta, np.timedelta64)):
        kind = "times"
    elif all_are(numbers.Real, decimal.Decimal) and not all_are(bool):
        kind = "numbers"
    try:
        return sorted(items), kind
    except TypeError:
        return sorted(items, key=lambda item: (type(item).__name__, str(item))), kind


def _as_plain(levels: HostArray, kind: Kind) -> HostArray | None:
    """Numbers and times in a NumPy dtype; None for labels and for integers that a float would round."""
    if kind == "times":
        if isinstance(levels[0], datetime.timedelta | np.timedelta64):
            return levels.astype("m8[us]")
        return np.array([_in_utc(item) for item in levels], "M8[us]")
    if kind == "labels" or any(
        isinstance(item, numbers.Integral) and abs(int(item)) > EXACT_IN_FLOAT64 for item in levels
    ):
        return None
    return levels.astype(np.float64)


def _in_utc(moment: Any) -> Any:
    return moment.astimezone(datetime.UTC).replace(tzinfo=None) if getattr(moment, "tzinfo", None) else moment
