"""Columns of strings and Python objects, as numbers."""

from __future__ import annotations

import datetime
import decimal
import numbers
import reprlib
from collections.abc import Container, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from gpumi._arrays import HostArray
from gpumi._inputs.block import Block, Kind
from gpumi._inputs.features import Features

EXACT_IN_FLOAT64 = 2**53

_FAMILIES: dict[str, tuple[type, ...]] = {
    "numbers": (numbers.Real, decimal.Decimal),
    "dates": (datetime.date, np.datetime64),
    "durations": (datetime.timedelta, np.timedelta64),
    "times of day": (datetime.time,),
}
_FEW_LABELS = 10
_FEW_CODES = 32
_ROWS_PER_CODE = 20  # with so many, whole numbers lose little as categories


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


def read_ranks(values: HostArray, missing: HostArray) -> Column:
    """Each value's rank among the distinct values: exact for what no float can hold."""
    labels, ranks = np.unique(values[~missing], return_inverse=True)
    codes = np.full(len(values), -1)
    codes[~missing] = ranks
    return Column(label_codes(codes, len(labels)), "numbers", labels)


def is_rounded(integers: HostArray) -> bool:
    """Whether integers, which gaps may have turned into floats, may have lost digits on the way."""
    ends = (abs(extreme.reduce(integers, axis=None, initial=0)) for extreme in (np.fmin, np.fmax))
    return integers.dtype == np.float64 and bool(max(ends) >= EXACT_IN_FLOAT64)


def nested_error(subject: str, evidence: str) -> TypeError:
    return TypeError(
        f"{subject} holds nested values ({evidence}); leave it out, or give rows of equal length "
        "with one value in each cell (an argument must be made of strings, numbers or dates)"
    )


def read_objects(values: HostArray, subject: str, markers: Container[Any]) -> Column:
    """One column of Python objects or strings. `subject` names it in messages."""
    items = values.tolist()
    try:
        places = {item: place for place, item in enumerate(dict.fromkeys(items))}
    except TypeError as error:
        raise nested_error(subject, str(error)) from None
    codes = np.fromiter(map(places.get, items), np.min_scalar_type(len(places)), len(items))
    return read_factorized(codes, list(places), subject, markers)


def read_factorized(
    codes: HostArray, items: list[Any], subject: str, markers: Container[Any], *, as_labels: bool = False
) -> Column:
    """One column given as places in `items`, or -1 for missing."""
    present = [item for item in dict.fromkeys(items) if not (is_missing(item) or item in markers)]
    labels, kind = _ordered(present, subject)
    places = {item: place for place, item in enumerate(labels)}
    codes = np.array([*(places.get(item, -1) for item in items), -1], np.min_scalar_type(-len(items) - 1))[codes]
    levels = np.fromiter(labels, object, len(labels))
    if kind == "labels" and not as_labels:
        _refuse_markers(labels, codes, subject)
    kind = "labels" if as_labels else kind
    if kind == "times":
        is_duration = isinstance(labels[0], _FAMILIES["durations"])
        plain = np.array([*map(in_utc, labels), "NaT"], "m8[us]" if is_duration else "M8[us]")
    elif kind == "labels" or any(abs(int(n)) > EXACT_IN_FLOAT64 for n in labels if isinstance(n, numbers.Integral)):
        return Column(label_codes(codes, len(labels)), kind, levels)
    else:
        plain = np.append(levels.astype(np.float64), np.nan)
    return Column(plain[codes], kind)


def with_columns(features: Features, columns: Sequence[Column], positions: Sequence[int]) -> Features:
    """Add columns, those of the same kind and dtype as one block."""
    groups: dict[tuple[Kind, np.dtype[Any]], list[int]] = {}
    for place, column in enumerate(columns):
        groups.setdefault((column.kind, column.values.dtype), []).append(place)
    where = np.array(positions, np.int64)
    blocks = [
        Block(side_by_side([columns[place].values for place in places]), where[places], kind)
        for (kind, _), places in groups.items()
    ]
    labels = {at: each.labels for at, each in zip(positions, columns, strict=True) if each.labels is not None}
    return replace(features, blocks=[*features.blocks, *blocks], labels={**features.labels, **labels})


def side_by_side(columns: list[HostArray]) -> HostArray:
    return columns[0][:, None] if len(columns) == 1 else np.concatenate(columns).reshape(len(columns), -1).T


def is_missing(item: Any) -> bool:
    try:
        return item is None or bool(item != item)
    except TypeError:  # pandas.NA has no truth value
        return True


def _ordered(items: list[Any], subject: str) -> tuple[list[Any], Kind]:
    types = set(map(type, items))
    if any(issubclass(each, complex | np.complexfloating) for each in types):
        raise TypeError(f"{subject} is complex; pass its magnitude, or its two parts as columns")
    families = [name for name, bases in _FAMILIES.items() if all(issubclass(each, bases) for each in types)]
    kind: Kind = "labels" if not families or types <= {bool} else "numbers" if families == ["numbers"] else "times"
    try:
        return sorted(items), kind
    except TypeError:
        return sorted(items, key=lambda item: (type(item).__name__, str(item))), kind


def _refuse_markers(labels: list[Any], codes: HostArray, subject: str) -> None:
    """A "?" among quantities would make a category of each. Only the user knows whether it stands for a gap."""
    types = set(map(type, labels))
    for name, bases in _FAMILIES.items():
        if not any(issubclass(each, bases) for each in types):
            continue
        is_member = np.array([isinstance(label, bases) for label in labels])
        n_members = np.count_nonzero(is_member)
        if n_members <= _FEW_LABELS:
            continue
        if name == "numbers" and all(
            abs(label) < np.inf and label == int(label) for label in compress(labels, is_member)
        ):
            is_repeated = np.count_nonzero(is_member[codes[codes >= 0]]) >= _ROWS_PER_CODE * n_members
            if n_members <= _FEW_CODES or is_repeated or len(labels) - n_members > _FEW_LABELS:
                continue
        marker = reprlib.repr(labels[is_member.argmin()])
        raise ValueError(
            f"{subject} holds {marker} among {name}; if it marks a gap, pass missing_values={marker} or replace it "
            "with None; or convert the column to strings if its values are labels"
        )


def in_utc(moment: Any) -> Any:
    if isinstance(moment, datetime.time):
        moment = datetime.datetime.combine(datetime.date(1970, 1, 1), moment)
    return moment.astimezone(datetime.UTC).replace(tzinfo=None) if getattr(moment, "tzinfo", None) else moment
