"""Finds the numbers and times that a parser left as text. Scored as categories, they would look like noise."""

from __future__ import annotations

import re
import shlex
import unicodedata
import warnings
from collections import Counter
from collections.abc import Sequence
from itertools import filterfalse

import numpy as np
import pandas as pd

from gpumi._arrays import HostArray
from gpumi._files.options import ReadOptions

FEW_VALUES = 10  # so few may be codes, whatever they look like
_MANY_VALUES = 32  # more than a quantity has bins
_SAMPLE = 200
_LONGEST = 64  # characters in a number or a time

# A unit is whatever words follow the digits. Spreadsheets mark a number that is stored as text with ' or ="".
_NUMBER = re.compile(
    r"""(?:'|(?P<formula>="))?(?P<open>\()?(?P<sign>[-+])?"""
    r"(?P<before>[A-Z]{0,3}[$\u00a2-\u00a5\u20a0-\u20bf]|[A-Z]{3} |[A-Za-z][a-z]\.? |) ?(?P<inner>-)?"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?|(?i:inf(?:inity)?)\b)(?P<power>[eE][-+]?\d+)?"
    r'(?P<after>(?:[^-+.,\d]\D*?(?:(?<=[mtn^])[23])?)??)(?(open)\))(?P<trailing>-)?(?(formula)")'
)
_BOUND = re.compile(r"[<>~\u2248\u2264\u2265]=? ?-?[.\d]")
_SCALES = {"k", "m", "b", "mn", "bn", "%", "thousand", "million", "billion"}
_WRITTEN_WITH = {
    mark: re.compile(rf"(?:\d*|[a-zA-Z]+|[1-9]\d{{0,2}}(?:[{other}' ]\d{{2,3}})*[{other}' ]\d{{3}})(?:[{mark}]\d*)?")
    for mark, other in (".,", ",.")
}
_MONTH = "(?<![a-z])(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
# pandas would also find dates in ranges, versions and seats (5-10, 1.2.3, 12A), and a day in Jan-15.
_WORTH_TRYING_AS_DATE = re.compile(
    r"(?i)\d:\d\d|\d{8}T\d|\d[-/]\d+[-/]\d|\d\d\.\d\d\.\d\d|\b[12]\d{3}(?:[-/ ]\d\d?\b|\.\d+\.\d)"
    rf"|\d(?:/|\.\d+\.)[12]\d{{3}}\b|^(?=.*\d(?:\d{{3}}|\D+\d)).*{_MONTH}"
)
_THREE_PARTS = re.compile(r"(?<![\d:])(\d\d?)[-/.](\d\d?|[A-Za-z]{3})[-/.](\d{4}|\d\d)(?!\d)")
# Signs of a quantity that was not read: a year or month, a fraction, or parts as in 5 ft 11 in.
_UNREAD = re.compile(
    rf"(?i)^(?:19|20)\d\d|\D(?:19|20)\d\d\W*$|{_MONTH}\b|^(?:\D\D+)?\d+[.,]\d+(?![.,]?\d)|^\d+ ?(?:[^\W\d]+|')\W*\d"
)
_MONTH_FIRST = {"dmy": r"\2/\1/\3", "mdy": r"\1/\2/\3", "ymd": r"\2/\3/\1"}


def read_cells(cells: Sequence[str], name: str, options: ReadOptions) -> HostArray | None:
    """A column's distinct cells as numbers or times; None if they are labels. Raises where that is in doubt."""
    sample = _plain(cells[:: max(len(cells) // _SAMPLE, 1)])
    for form in (*options.date_format, "mixed"):
        if 2 * np.isnat(_as_dates(sample, form)).sum() < len(sample):
            return _dates(cells, form, name, options)
    if cells and all(each.isdecimal() and len(each) < 16 for each in cells):  # a short cut, for a million padded IDs
        return np.array(cells, float)
    is_numeric = 2 * sum(bool(_NUMBER.fullmatch(each) or _BOUND.match(each)) for each in sample) > len(sample)
    if is_numeric and (numbers := _numbers(cells, name, options)) is not None:
        return numbers
    shapes = Counter(re.sub(r"[^\W\d]+", "a", re.sub(r"\d+", "9", each)) for each in sample if _UNREAD.search(each))
    if len(cells) <= _MANY_VALUES or not any("9" in each and 2 * shapes[each] > len(sample) for each in shapes):
        return None
    durations: HostArray = pd.to_timedelta(cells, errors="coerce").to_numpy()
    if np.isnat(durations).any() or not re.search("[a-z]", sample[0]):  # bare digits would be nanoseconds
        raise doubt(name, f"holds {sample[0]!r}; write it as one number, pass --date-format if it is a date")
    return durations


def _plain(cells: Sequence[str]) -> list[str]:
    """The cells with the usual digits, minus and apostrophe."""
    plain = str.maketrans("\u2212\u2013\u2019", "--'")
    return [unicodedata.normalize("NFKC", each).translate(plain) if len(each) <= _LONGEST else "..." for each in cells]


def _numbers(texts: Sequence[str], name: str, options: ReadOptions) -> HostArray | None:
    matches = dict(zip(texts, map(_NUMBER.fullmatch, _plain(texts)), strict=True))
    forms = _WRITTEN_WITH.values()
    read = {text: each for text, each in matches.items() if each and any(f.fullmatch(each["digits"]) for f in forms)}
    if 2 * len(read) < sum(map(bool, matches.values())):  # addresses of computers, telephone numbers
        return None
    parts = list(read.values())
    strays = [each for each in texts if each not in read]
    units = _units(parts)
    if strays or len(units) > 1:
        n_words = max(len(units), sum(not _BOUND.match(each) for each in strays))
        has_names = sum(after.istitle() for _, after in units) > 3  # 12A, 7 Mill Road
        are_codes = len(texts) <= FEW_VALUES or n_words > max(3, len(texts) / 10) or has_names
        if are_codes and sum(not each["digits"].isdecimal() for each in parts) <= len(parts) / 100:
            return None
        if strays:
            raise stray_error(name, "numbers", strays)
        raise doubt(name, "mixes units, as in {!r} and {!r}; convert them to one".format(*units.values()))
    mark = _decimal_mark([each["digits"] for each in parts], name, options.decimal)
    numbers = [_number(each, mark) for each in parts]
    return np.array(numbers, float if all(isinstance(each, float) or abs(each) < 2**53 for each in numbers) else object)


def _units(parts: list[re.Match[str]]) -> dict[tuple[str, str], str]:
    """An example of each. A bare number shares the others' unit, but not in 900 and 1.2k, or in 4, 5 and 5more."""
    units = {(each["before"].strip(), re.sub(r"(?<=\w\w)s$", "", each["after"].strip())): each[0] for each in parts}
    words = [after.lower().split()[0] for _, after in units if after]
    may_differ = any(word in _SCALES or len(parts) <= FEW_VALUES for word in words)
    if not (may_differ and any(not each["after"] and each["digits"].strip("0.,") for each in parts)):
        units.pop(("", ""), None)
    return units


def _decimal_mark(digits: list[str], name: str, given: str | None) -> str:
    mark, other = ",." if given == "," else ".,"
    against, against_other = (next(filterfalse(_WRITTEN_WITH[each].fullmatch, digits), "") for each in (mark, other))
    if against and against_other:
        raise doubt(name, f"mixes decimal marks, as in {against!r} and {against_other!r}; convert them to one")
    if against:
        raise doubt(name, f"holds numbers such as {against!r}; pass --decimal '{other}'")
    # Where every number has three digits after a point, both readings put them in the same order.
    doubtful = "[.,]" if any(each.isdecimal() and int(each) for each in digits) else ","
    if not (given or against_other) and (example := next(filter(re.compile(doubtful).search, digits), None)):
        raise doubt(name, f"holds {example!r}, perhaps in thousands; pass its decimal mark, --decimal . or --decimal ,")
    return mark


def _number(part: re.Match[str], mark: str) -> float:
    digits = re.sub(rf"[^\w{mark}]", "", part["digits"]).replace(mark, ".") + (part["power"] or "")
    is_negative = part["open"] or part["inner"] or part["trailing"] or part["sign"] == "-"
    return (int(digits) if digits.isdecimal() else float(digits)) * (-1 if is_negative else 1)


def example_date(form: str) -> str:
    return "" if form == "mixed" else str(pd.Timestamp("2001-01-01").strftime(form))


def _as_dates(texts: list[str], form: str) -> HostArray:
    tried = [each if form != "mixed" or _WORTH_TRYING_AS_DATE.search(each) else "" for each in texts]
    width = len(example_date(form))
    tried = [each.zfill(width) if each.isdecimal() else each for each in tried]  # a spreadsheet drops the 0 of 01032024
    with warnings.catch_warnings(action="ignore"):
        return np.asarray(pd.to_datetime(tried, format=form, utc=True, errors="coerce").to_numpy("M8[us]"))


def _dates(cells: Sequence[str], form: str, name: str, options: ReadOptions) -> HostArray:
    texts = _plain(cells)
    if form == "mixed" and (unclear := list(filter(None, map(_THREE_PARTS.search, texts)))):
        order = _date_order(unclear, name, options.date_order)
        texts = [_THREE_PARTS.sub(_MONTH_FIRST[order], each, 1) for each in texts]
    dates = _as_dates(texts, form)
    if np.isnat(dates).any():
        raise stray_error(name, "dates", np.array(cells)[np.isnat(dates)].tolist())
    return dates


def _date_order(dates: list[re.Match[str]], name: str, given: str | None) -> str:
    first, second, third = ({int(each[at]) for each in dates if each[at].isdecimal()} for at in (1, 2, 3))
    fits = {
        "dmy": max(first) <= 31 and max(second, default=1) <= 12,
        "mdy": max(first) <= 12 and bool(second),
        "ymd": max(second, default=1) <= 12 and max(third) <= 31 and (given == "ymd" or len(third) > len(first)),
    }
    orders = [order for order in fits if fits[order]]
    if given not in orders and len(orders) != 1:
        mend = f"pass --date-order {' or '.join(orders)}" if orders else "write day and month in one order"
        raise doubt(name, f"holds dates such as {dates[0][0]!r}; {mend}")
    return given if given in orders else orders[0]


def stray_error(name: str, kind: str, strays: list[str]) -> ValueError:
    flags = " ".join(f"--na={shlex.quote(each)}" for each in strays[:3] if len(each) <= _LONGEST) or "--na"
    shown = ", ".join(repr(each[:_LONGEST]) for each in strays[:3])
    more = f" and {len(strays) - 3:,} more" * (len(strays) > 3)
    return doubt(name, f"holds {kind} but also {shown}{more}; pass {flags} if that means missing")


def doubt(name: str, problem: str) -> ValueError:
    return ValueError(f"column {name!r} {problem}, or pass --categories {shlex.quote(name)} to score it as labels")
