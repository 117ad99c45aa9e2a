"""How a user asks for a file to be read, and how the names in that are matched to the file's."""

from __future__ import annotations

import contextlib
import datetime
import os
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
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


class UnknownName(ValueError):
    """A flag names no column."""


@dataclass(frozen=True)
class ReadOptions:
    """docs/cli.md describes each under the flag of the same name."""

    file: Path
    target: str | None = None
    given: Sequence[str] = ()
    frequency_weight: str | None = None
    labels: Path | None = None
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
    date_order: str | None = None
    date_format: Sequence[str] = ()
    spelling: str | None = None
    quotes: str | None = None
    more_targets: Sequence[str] = ()  # with any, a row without one target still serves the others
    elsewhere: Sequence[str] = ()  # names that --ignore and --categories may list, though this file lacks them

    @classmethod
    def flags(cls) -> list[str]:
        return [each.name for each in fields(cls) if each.name not in ("file", "elsewhere")]

    @classmethod
    def of(cls, path: str | os.PathLike[str], flags: dict[str, Any]) -> Self:
        """From Python, where one value may stand for a list, and a number for its text."""
        for flag in flags.keys() - set(cls.flags()):
            raise TypeError(f"read has no flag {flag!r}; it takes {', '.join(cls.flags()[:-1])}")
        flags = {flag: value for flag, value in flags.items() if value is not None}
        for flag, value in flags.items():
            if getattr(cls, flag) == ():
                is_several = isinstance(value, Iterable) and not isinstance(value, str)
                flags[flag] = list(map(str, value if is_several else [value]))
            elif flag in _CHOICES:
                check_choice(flag, value, _CHOICES[flag])
            elif flag in ("labels", "target"):
                flags[flag] = Path(value) if flag == "labels" else str(value)
            elif flag.startswith("skip_") and not (is_integer(value) and value >= 0):
                raise ValueError(f"{flag} must be a whole number, 0 or more, not {value!r}")
        flags |= {"sep": "\t"} if flags.get("sep") == "tab" else {}
        return cls(Path(path), **flags)

    def matched(self, header: Sequence[str]) -> Self:
        """With each column spelt as `distinct_names` spells it."""
        names = distinct_names(header)
        absent = set(map(folded, self.elsewhere)) - set(map(folded, names)) if self.elsewhere else set()

        def find(wanted: Sequence[str], flag: str) -> list[str]:
            return find_names(_parts(wanted, absent, are_among=False) if absent else wanted, names, flag)

        target = None if self.target is None else _find_name(self.target, names, "--target")
        ignore, others = find(self.ignore, "--ignore"), find(self.more_targets, "--target")
        covariates = list(dict.fromkeys(find_names(self.given, names, "--given")))
        weight = self.frequency_weight and _find_name(self.frequency_weight, names, "--frequency-weight")
        flags = {"--target": others, "--given": covariates, "--frequency-weight": [weight] if weight else []}
        _refuse_two_roles(target, flags | {"--ignore": ignore})
        for name, given in zip(names, header, strict=True):
            if given.strip() == target != name and name not in ignore:
                raise ValueError(f"several columns are named {target!r}; pass --ignore {name!r} to use the first")
        found = replace(self, target=target, more_targets=others, given=covariates, frequency_weight=weight)
        return replace(found, ignore=ignore, categories=find(self.categories, "--categories"))

    def within(self, header: Sequence[str]) -> Self:
        """With only the names that are among these."""
        return self._keeping(("ignore", "categories"), header, are_among=True)

    def without(self, header: Sequence[str]) -> Self:
        """With no role for the names that are among these, which are another file's."""
        return replace(self._keeping((), header, are_among=False), elsewhere=header)

    def _keeping(self, also: Sequence[str], header: Sequence[str], *, are_among: bool) -> Self:
        keys = set(map(folded, header))
        kept: dict[str, Any] = {
            flag: _parts(getattr(self, flag), keys, are_among=are_among) for flag in ("given", "more_targets", *also)
        }
        for flag, name in (("target", self.target), ("frequency_weight", self.frequency_weight)):
            kept[flag] = name if name is not None and (folded(name) in keys) == are_among else None
        return replace(self, **kept)

    def joined(self, other: Self) -> Self:
        """With the roles and categories that another file has found."""
        lists = {
            flag: [*getattr(self, flag), *getattr(other, flag)] for flag in ("given", "more_targets", "categories")
        }
        names = {flag: getattr(self, flag) or getattr(other, flag) for flag in ("target", "frequency_weight")}
        return replace(self, **(lists | names))  # type: ignore[arg-type]

    @property
    def roles(self) -> set[str | None]:
        """The columns that are read but not scored."""
        return {self.target, *self.more_targets, *self.given, self.frequency_weight}

    @property
    def missing_values(self) -> list[Any]:
        """Each --na as text, and as the number or the ISO date that it spells."""
        texts = [text for text in self.na if text not in self.not_na]
        return [*texts, *map(_as_value, texts)]

    def refuse_text_flags(self) -> None:
        for flag in ("decimal", "date_order", "date_format", "spelling"):
            if getattr(self, flag):
                raise ValueError(f"--{flag.replace('_', '-')} is for text files; {self.file} keeps the types it stores")


def _parts(wanted: Sequence[str], keys: set[str], *, are_among: bool) -> list[str]:
    """The names that are, or are not, among some folded ones. A list with commas is split if any of it is."""
    lists = (each.split(",") if keys & set(map(folded, each.split(","))) else [each] for each in wanted)
    return [name for each in lists for name in each if (folded(name) in keys) == are_among]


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
    """Without what cannot be seen: padding, kinds of space, and the two ways of storing an accent."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\0", " ").split())


def folded(name: str) -> str:
    return as_typed(name.replace("_", " ").replace("-", " ").casefold())


def _find_name(wanted: str, names: Sequence[str], flag: str) -> str:
    """Case and padding matter only where they tell two columns apart."""
    if wanted in names:
        return wanted
    key = folded(wanted)
    matches = [name for name in names if folded(name) == key]
    if len(matches) > 1:
        raise ValueError(f"{flag} {wanted!r} could be {' or '.join(map(repr, matches))}; spell it as the file does")
    if not matches:
        raise UnknownName(f"{flag} {wanted!r} names no column; {nearest_name_hint(wanted, names)}")
    return matches[0]


def find_names(wanted: Sequence[str], names: Sequence[str], flag: str) -> list[str]:
    """Each may also be several names with commas between them."""
    known = set(names)
    split = [part for each in wanted for part in ([each] if each in known else each.split(","))]
    return [name if name in known else _find_name(name, names, flag) for name in split]


def distinct_names(header: Sequence[str]) -> list[str]:
    """Without padding. A blank becomes x0, x1, ... by its place, and a repeat of `a` becomes a.1, a.2, ..."""
    given = [name.strip() or f"x{place}" for place, name in enumerate(header)]
    taken, names = set(given), []
    repeats: dict[str, int] = {}
    for name in given:
        number = repeats[name] = repeats.get(name, -1) + 1
        while number and f"{name}.{number}" in taken:
            number = repeats[name] = number + 1
        names.append(f"{name}.{number}" if number else name)
    return names
