"""Finds the numbers and dates that a reader left as text. Scored as categories, they would look like noise."""

from __future__ import annotations

import re
import shlex
import warnings
from argparse import Namespace
from collections.abc import Sequence

import numpy as np

from gpumi._arrays import HostArray
from gpumi._counting.job import FEW_VALUES

# Missing among numbers and dates, in any case; among words they could be answers.
_GAP = re.compile(r"(?i)none|nil|null|na[nt]?|n[./]a\.?|missing|unknown|[-\u2013\u2014.?*]*|#[a-z/0]+[!?]")
_MONEY = "[$\u00a2-\u00a5\u20a0-\u20bf]"
_WORD = r"[^\W\d]{1,8}"
_UNIT = rf"\s?(?:%|{_MONEY}|\u00b0[CF]?|{_WORD}/{_WORD}2?)|\s(?:{_WORD}|[ck]?m[23])|[a-z\u00b5]{{1,3}}|[KMB]|[KMGT]i?B"
_SCALES = {"k", "m", "b", "mn", "bn", "%", "thousand", "million", "billion"}
# Spreadsheets mark a number that is stored as text with ' or ="".
_NUMBER = re.compile(
    r"""(?:'|(?P<formula>="))?"""
    rf"(?P<open>\()?(?P<sign>[-+\u2212])?(?P<before>(?:[A-Z]{{0,2}}{_MONEY}|[A-Z]{{3}}\s)?)\s?(?P<inner>[-\u2212])?"
    r"(?P<digits>[.,]?\d(?:[\d.,'\u2019\s]*\d)?\.?)(?P<power>[eE][-+]?\d+)?"
    rf'(?P<after>{_UNIT}|)(?(open)\))(?P<trailing>-)?(?(formula)")'
)
_PLAIN = re.compile(r"(?i)[-+]?(?:inf|infinity)")
_BOUND = re.compile(r"[<>~\u2248\u2264\u2265]=?\s?-?[.\d]")
_GROUPED = {
    mark: re.compile(
        rf"(?:\d*|[1-9]\d{{0,2}}(?:[{other}'\u2019\s]\d{{2,3}})*[{other}'\u2019\s]\d{{3}})(?:[{mark}]\d*)?"
    )
    for mark, other in (".,", ",.")
}
_CLOCK = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?(?:\s?[ap]m)?(?:\s?(?:z|utc|gmt|[-+]\d\d(?::?\d\d)?))?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_DATE = re.compile(
    rf"(?i)(?:[a-z]{{3,9}},\s)?(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|[12]\d{{3}}[-/][01]\d|[01]?\d/\d{{4}}"
    r"|(?P<first>\d\d?)(?:[-/]|\.(?=\d\d?\.\d{4}|(?<=\d\d\.)\d\d\.))(?P<second>\d\d?)[-/.](?:\d{4}|\d\d)"
    rf"|(?:{_DAY}[-\s.]*{_MONTH}|{_MONTH}\s{_DAY}(?=[,\s])|{_MONTH}(?=[-\s]\d{{4}}))[-\s,]*(?:\d{{4}}|\d\d))"
    rf"(?:[t,\s]+{_CLOCK})?|{_CLOCK}"
    rf"|[a-z]{{3}}\s{_MONTH}\s+\d\d?\s{_CLOCK}\s\d{{4}}"
)
_LONGEST = 48  # characters in a number or a date
_SAMPLE = 200


def read_cells(cells: Sequence[str], name: str, options: Namespace, is_target: bool) -> HostArray | None:
    """A column's distinct cells as numbers or dates; None if they are words. Raises where that is in doubt."""
    is_value = np.array([each in options.not_na or not _GAP.fullmatch(each) for each in cells], bool)
    texts = [each for each, kept in zip(cells, is_value, strict=True) if kept]
    sample = texts[:: max(len(texts) // _SAMPLE, 1)]
    values = None
    if 2 * sum(_date_parts(each) is not None for each in sample) > len(sample):
        values = _dates(texts, name, options)
    elif 2 * sum(bool(_number_parts(each) or _BOUND.match(each)) for each in sample) > len(sample):
        values = _numbers(texts, name, options)
    if values is None:
        return None
    if (
        values.dtype == float
        and len(values) <= FEW_VALUES
        and not is_value.all()
        and (np.floor(values) == values).all()
    ):
        # Among a few codes, "none" may be one more. Only a target's rows would be lost by a wrong guess.
        if is_target:
            raise _stray_error(name, "numbers", [each for each, kept in zip(cells, is_value, strict=True) if not kept])
        return None
    spread = np.full(len(cells), "NaT" if values.dtype.kind == "M" else np.nan, values.dtype)
    spread[is_value] = values
    return spread


def _number_parts(text: str) -> re.Match[str] | None:
    return None if len(text) > _LONGEST else _NUMBER.fullmatch(text) or _PLAIN.fullmatch(text)


def _date_parts(text: str) -> re.Match[str] | None:
    return None if len(text) > _LONGEST else _DATE.fullmatch(text)


def _numbers(texts: list[str], name: str, options: Namespace) -> HostArray | None:
    parts = list(map(_number_parts, texts))
    finite = [each for each in parts if each and each.re is _NUMBER]
    mark = options.decimal or "."
    fits = {each: all(_GROUPED[each].fullmatch(part["digits"]) for part in finite) for each in ".,"}
    odd = [text for text, part in zip(texts, parts, strict=True) if not part]
    unreadable = [each[0] for each in finite if not any(form.fullmatch(each["digits"]) for form in _GROUPED.values())]
    if 2 * len(unreadable) > len(texts):  # such as addresses of computers, and telephone numbers
        return None
    units = _units(finite)
    if odd or unreadable or len(units) > 1:
        n_words = sum(not _BOUND.match(each) for each in odd)
        are_codes = len(texts) <= FEW_VALUES or max(n_words, len(units)) > max(3, len(texts) / 10)
        if are_codes and sum(not each["digits"].isdecimal() for each in finite) <= len(finite) / 100:
            return None
        if odd or unreadable:
            raise _stray_error(name, "numbers", odd + unreadable)
        first, second, *_ = units.values()
        raise _doubt(name, f"mixes units, as in {first!r} and {second!r}; convert them to one")
    with_comma = next((each[0] for each in finite if "," in each["digits"]), None)
    if not (fits["."] or fits[","]):
        raise _doubt(name, f"mixes decimal points and commas, as in {with_comma!r}; convert them to one")
    if not fits[mark]:
        example = next(each[0] for each in finite if not _GROUPED[mark].fullmatch(each["digits"]))
        raise _doubt(name, f"holds numbers such as {example!r}; pass --decimal '{',' if mark == '.' else '.'}'")
    if with_comma and fits[","] and options.decimal is None:
        raise _doubt(
            name, f"holds {with_comma!r}; pass --decimal '.' if that comma marks thousands, else --decimal ','"
        )
    numbers = [_number(part, mark) for part in parts if part]
    is_exact = all(isinstance(each, float) or abs(each) < 2**53 for each in numbers)
    return np.array(numbers, float if is_exact else object)


def _units(parts: list[re.Match[str]]) -> dict[tuple[str, str], str]:
    """An example of each unit. A bare number shares the others' unit, unless that may scale it, as in 900 and 1.2k."""
    units = {(part["before"].strip(), part["after"].strip().removesuffix("s")): part[0] for part in parts}
    is_scaled = any(after.lower() in _SCALES for _, after in units)
    if not (is_scaled and any(not part["after"] and part["digits"].strip("0.,") for part in parts)):
        units.pop(("", ""), None)
    return units


def _number(part: re.Match[str], mark: str) -> float:
    if part.re is _PLAIN:
        return float(part[0])
    digits = re.sub(rf"[^\d{mark}]", "", part["digits"]).replace(mark, ".") + (part["power"] or "")
    is_negative = part["open"] or part["inner"] or part["trailing"] or part["sign"] in ("-", "\u2212")
    return (int(digits) if digits.isdecimal() else float(digits)) * (-1 if is_negative else 1)


def _dates(texts: list[str], name: str, options: Namespace) -> HostArray:
    import pandas as pd

    parts = list(map(_date_parts, texts))
    if not all(parts):
        raise _stray_error(name, "dates", [text for text, part in zip(texts, parts, strict=True) if not part])
    order = options.date_order or _date_order([each for each in parts if each and each["first"]], name)
    is_unclear = np.array([bool(each and each["first"]) for each in parts])
    dates = np.empty(len(texts), "M8[us]")
    for chosen, day_first in ((is_unclear, order == "dmy"), (~is_unclear, False)):
        with warnings.catch_warnings(action="ignore"):
            found = pd.to_datetime(
                np.array(texts, object)[chosen],
                format="mixed",
                dayfirst=day_first,
                yearfirst=order == "ymd",
                utc=True,
                errors="coerce",
            )
        dates[chosen] = found.to_numpy("M8[us]")
    if np.isnat(dates).any():
        raise _stray_error(name, "dates", [texts[place] for place in np.flatnonzero(np.isnat(dates))])
    return dates


def _date_order(dates: list[re.Match[str]], name: str) -> str:
    orders = [
        order for order, month in (("dmy", "second"), ("mdy", "first")) if all(int(each[month]) <= 12 for each in dates)
    ]
    if dates and len(orders) != 1:
        raise _doubt(name, f"holds dates such as {dates[0][0]!r}; pass --date-order dmy or mdy")
    return orders[0]


def _stray_error(name: str, kind: str, strays: list[str]) -> ValueError:
    shown = [each[:_LONGEST] for each in strays[:3]]
    flags = " ".join(f"--na={shlex.quote(each)}" for each in shown)
    more = f" and {len(strays) - 3:,} more" if len(strays) > 3 else ""
    return _doubt(
        name, f"holds {kind} but also {', '.join(map(repr, shown))}{more}; pass {flags} if that means missing"
    )


def _doubt(name: str, problem: str) -> ValueError:
    return ValueError(f"column {name!r} {problem}, or pass --categories {shlex.quote(name)} to score it as labels")
