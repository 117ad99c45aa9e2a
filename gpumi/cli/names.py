"""Matches the names on a command line to those in a file."""

from __future__ import annotations

from collections.abc import Sequence

from gpumi._inputs.features import nearest_name_hint


def folded(name: str) -> str:
    return " ".join(name.replace("_", " ").replace("-", " ").casefold().split())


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
