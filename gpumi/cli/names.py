"""Matches the names on a command line to those in a file."""

from __future__ import annotations

import unicodedata
from argparse import Namespace
from collections.abc import Sequence
from typing import NamedTuple

from gpumi._inputs.features import nearest_name_hint


class Roles(NamedTuple):
    target: str
    ignored: set[str]
    categories: set[str]


def find_roles(header: Sequence[str], options: Namespace) -> Roles:
    names = distinct_names(header)
    target = find_name(options.target, names, "--target")
    ignored = set(find_names(options.ignore, names, "--ignore"))
    if target in ignored:
        raise ValueError(f"--ignore lists the target, {target!r}")
    for name, given in zip(names, header, strict=True):
        if given.strip() == target != name and name not in ignored:
            raise ValueError(f"several columns are named {target!r}; pass --ignore {name!r} to use the first")
    return Roles(target, ignored, set(find_names(options.categories, names, "--categories")))


def as_typed(text: str) -> str:
    """Without what cannot be seen: padding, kinds of space, and the two ways of storing an accent."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\0", " ").split())


def folded(name: str) -> str:
    return as_typed(name.replace("_", " ").replace("-", " ").casefold())


def find_name(wanted: str, names: Sequence[str], flag: str) -> str:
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
    return [name if name in known else find_name(name, names, flag) for name in split]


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
