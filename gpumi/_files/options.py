"""How a user asks for a file to be read, and how the names in that are matched to the file's."""

from __future__ import annotations

import contextlib
import datetime
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from gpumi._inputs.features import nearest_name_hint


@dataclass(frozen=True)
class ReadOptions:
    """docs/cli.md describes each under the flag of the same name."""

    file: Path
    target: str | None  # a network has none
    given: Sequence[str] = ()
    frequency_weight: str | None = None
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

    def matched(self, header: Sequence[str]) -> Self:
        """With each column spelt as `distinct_names` spells it."""
        names = distinct_names(header)
        target = None if self.target is None else _find_name(self.target, names, "--target")
        ignore = find_names(self.ignore, names, "--ignore")
        covariates = list(dict.fromkeys(find_names(self.given, names, "--given")))
        weight = self.frequency_weight and _find_name(self.frequency_weight, names, "--frequency-weight")
        others = find_names(self.more_targets, names, "--target")
        flags = {"--given": covariates, "--frequency-weight": [weight] if weight else [], "--ignore": ignore}
        _refuse_two_roles(target, {"--target": others} | flags)
        for name, given in zip(names, header, strict=True):
            if given.strip() == target != name and name not in ignore:
                raise ValueError(f"several columns are named {target!r}; pass --ignore {name!r} to use the first")
        labels = find_names(self.categories, names, "--categories")
        return replace(
            self,
            target=target,
            given=covariates,
            frequency_weight=weight,
            ignore=ignore,
            categories=labels,
            more_targets=others,
        )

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
        raise ValueError(f"{flag} {wanted!r} names no column; {nearest_name_hint(wanted, names)}")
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
