"""How a user asks for a file to be read, and how the names in that are matched to the file's."""

from __future__ import annotations

import contextlib
import datetime
import os
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from gpumi._inputs.features import nearest_name_hint
from gpumi._inputs.options import check_choice, is_integer

_CHOICES = {
    "decimal": (".", ","),
    "date_order": ("dmy", "mdy", "ymd"),
    "spelling": ("exact", "loose"),
    "quotes": ("csv", "text"),
}
_SINGLE_COLUMNS = ("target", "groups", "time", "frequency_weight")
_LEAST = {"skip_rows": 0, "skip_footer": 0, "header_rows": 1}


class UnknownName(ValueError):
    """A flag names no column."""


@dataclass(frozen=True)
class ReadOptions:
    """docs/cli.md describes each under the flag of the same name."""

    file: Path
    target: str | None = None
    given: Sequence[str] = ()
    groups: str | None = None
    time: str | None = None
    frequency_weight: str | None = None
    labels: Sequence[Path] = ()
    key: Sequence[str] = ()
    transpose: bool = False
    layer: str | None = None
    ignore: Sequence[str] = ()
    categories: Sequence[str] = ()
    na: Sequence[str] = ()
    not_na: Sequence[str] = ()
    sep: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8-sig"
    skip_rows: int = 0
    skip_footer: int = 0
    no_header: bool = False
    header_rows: int | None = None
    date_order: str | None = None
    date_format: Sequence[str] = ()
    spelling: str | None = None
    quotes: str | None = None
    more_targets: Sequence[str] = ()  # with any, a row without one target still serves the others

    @classmethod
    def flags(cls) -> list[str]:
        return [each.name for each in fields(cls) if each.name != "file"]

    @classmethod
    def of(cls, path: str | os.PathLike[str], flags: dict[str, Any]) -> Self:
        """The options of a call from Python, where one value may stand for a list, and a number for its text."""
        for flag in flags.keys() - set(cls.flags()):
            raise TypeError(f"read has no flag {flag!r}; it takes {', '.join(cls.flags()[:-1])}")
        flags = {flag: value for flag, value in flags.items() if value is not None}
        for flag, value in flags.items():
            if getattr(cls, flag) == ():
                is_several = isinstance(value, Iterable) and not isinstance(value, str)
                flags[flag] = list(map(Path if flag == "labels" else str, value if is_several else [value]))
            elif flag in _CHOICES:
                check_choice(flag, value, _CHOICES[flag])
            elif flag in _SINGLE_COLUMNS:
                flags[flag] = str(value)
            elif flag in _LEAST and not (is_integer(value) and value >= _LEAST[flag]):
                raise ValueError(f"{flag} must be a whole number, {_LEAST[flag]} or more, not {value!r}")
        flags |= {"sep": "\t"} if flags.get("sep") == "tab" else {}
        return cls(Path(path), **flags)

    def matched(self, header: Sequence[str]) -> Self:
        """Spells each column as `distinct_names` does. With --labels, a name may be left for another file to match."""
        names = distinct_names(header)
        find = partial(find_names, names=names, is_strict=not self.labels)
        singles: dict[str, Any] = {
            flag: _find_name(name, names, _spelt(flag), is_strict=not self.labels)
            for flag in _SINGLE_COLUMNS
            if (name := getattr(self, flag))
        }
        target = singles.pop("target", self.target)
        ignore = find(self.ignore, flag="--ignore")
        others = find(self.more_targets, flag="--target")
        covariates = list(dict.fromkeys(find(self.given, flag="--given")))
        flags = {"--target": others, "--given": covariates} | {_spelt(flag): [name] for flag, name in singles.items()}
        _refuse_two_roles(target, flags | {"--ignore": ignore})
        for name, given in zip(names, header, strict=True):
            if given.strip() == target != name and name not in ignore:
                raise ValueError(f"several columns are named {target!r}; pass --ignore {name!r} to use the first")
        found = replace(self, target=target, more_targets=others, given=covariates, **singles)
        return replace(found, ignore=ignore, categories=find(self.categories, flag="--categories"))

    def ignored_among(self, header: Sequence[str]) -> tuple[set[str], Self]:
        """Takes out of --ignore the samples of a file that is to be transposed."""
        names = find_names(self.ignore, header, "--ignore", is_strict=False)
        samples = set(header).intersection(names)
        return samples, replace(self, ignore=[name for name in names if name not in samples])

    @property
    def roles(self) -> set[str | None]:
        """The columns that are read but not scored."""
        return {self.target, *self.more_targets, *self.given, self.frequency_weight, *self.groupings.values()}

    @property
    def groupings(self) -> dict[str, str]:
        """The columns of --groups and --time, by keyword."""
        return {flag: name for flag in ("groups", "time") if (name := getattr(self, flag))}

    @property
    def missing_values(self) -> list[Any]:
        """Each --na as text, and as the number or the ISO date that it spells."""
        texts = [text for text in self.na if text not in self.not_na]
        return [*texts, *map(_as_value, texts)]

    def refuse_text_flags(self) -> None:
        for flag in ("decimal", "date_order", "date_format", "spelling"):
            if getattr(self, flag):
                raise ValueError(f"{_spelt(flag)} is for text files; {self.file} keeps the types it stores")


def _spelt(flag: str) -> str:
    return f"--{flag.replace('_', '-')}"


def _refuse_two_roles(target: str | None, flags: dict[str, list[str]]) -> None:
    roles = {target: "the target"}
    for flag, names in flags.items():
        for name in filter(roles.get, names):
            raise ValueError(f"{flag} lists {roles[name]}, {name!r}")
        roles |= dict.fromkeys(names, f"a column of {flag}")


def _as_value(text: str) -> Any:
    for parse in (int, float, datetime.datetime.fromisoformat):
        with contextlib.suppress(ValueError):
            return parse(text)
    return text


def as_typed(text: str) -> str:
    """The text without what cannot be seen: padding, kinds of space, and the two ways of storing an accent."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\0", " ").split())


def folded(name: str) -> str:
    return as_typed(name.replace("_", " ").replace("-", " ").casefold())


def _find_name(wanted: str, names: Sequence[str], flag: str, *, is_strict: bool) -> str:
    """Case and padding matter only where they tell two columns apart."""
    if wanted in names:
        return wanted
    key = folded(wanted)
    matches = [name for name in names if folded(name) == key]
    if len(matches) > 1:
        raise ValueError(f"{flag} {wanted!r} could be {' or '.join(map(repr, matches))}; spell it as the file does")
    if is_strict and not matches:
        raise UnknownName(f"{flag} {wanted!r} names no column; {nearest_name_hint(wanted, names)}")
    return matches[0] if matches else wanted


def find_names(wanted: Sequence[str], names: Sequence[str], flag: str, *, is_strict: bool = True) -> list[str]:
    """Each may also be several names with commas between them. Unless `is_strict`, an unknown one stays as it is."""
    known = set(names)
    found = []
    for each in wanted:
        parts = [each] if each in known else [_find_name(x, names, flag, is_strict=is_strict) for x in each.split(",")]
        found += [each] if known.isdisjoint(parts) else parts
    return found


def distinct_names(header: Sequence[str]) -> list[str]:
    """The names without padding. A blank becomes x0, x1, ... by its place, and a repeat of `a` becomes a.1, a.2, ..."""
    given = [name.strip() or f"x{place}" for place, name in enumerate(header)]
    taken = set(given)
    names = []
    repeats: dict[str, int] = {}
    for name in given:
        number = repeats[name] = repeats.get(name, -1) + 1
        while number and f"{name}.{number}" in taken:
            number = repeats[name] = number + 1
        names.append(f"{name}.{number}" if number else name)
    return names
