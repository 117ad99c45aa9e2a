"""The default criterion and the twelve published ones. docs/internals/selection.md gives their sources."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

from gpumi._arrays import Array, Space
from gpumi._statistics.entropy import ratio

Method: TypeAlias = Literal[
    "auto", "mim", "mrmr", "miq", "mifs", "cife", "icap", "cmim", "jmi", "jmim", "njmim", "disr", "cmi"
]  # fmt: skip

_QUOTIENT_FLOOR = 1e-4 * math.log(2)


class Terms(NamedTuple):
    """The terms of candidates X, a pick W and the target Y: within any strata, and corrected if the selection is.

    Those that the criterion has no use for may be None.
    """

    relevance: Array  # I(X; Y)
    conditional: Array = None  # I(X; Y | W)
    together: Array = None  # I(X, W; Y)
    entropy: Array = None  # H(X, W, Y)
    redundancy: Array = None  # I(X; W), at least 0
    partnership: Array = None  # what chance cannot explain of `conditional`, plus `redundancy`
    is_determined: Array = None  # X, by W

    @property
    def overlap(self) -> Array:
        """I(X; W) - I(X; W | Y)."""
        return self.relevance - self.conditional

    @property
    def symmetrical(self) -> Array:
        return ratio(self.together, self.entropy)


class Running(NamedTuple):
    """A running value of each candidate, which takes in one term for each pick."""

    how: Literal["add", "minimum", "maximum", "set"]  # "set": W is all picks at once, and only the last term counts
    term: Callable[[Terms], Array]

    def into(self, value: Array | None, terms: Terms) -> Array:
        term = self.term(terms)
        return term if value is None or self.how == "set" else getattr(Space.of(term).xp, self.how)(value, term)


@dataclass(frozen=True)
class Criterion:
    running: tuple[Running, ...]
    score: Callable[..., Array] = lambda relevance, count, value: value  # with each running value
    needs: tuple[str, ...] = ("conditional",)  # of `Terms`
    is_ratio: bool = False  # the score has no unit

    def is_one(self, how: str) -> bool:
        """Whether it has a single running value, of this kind."""
        return [each.how for each in self.running] == [how]


def _minus(relevance: Array, count: int, value: Array) -> Array:
    return relevance - value


def _auto(relevance: Array, count: int, least: Array, partnership: Array, redundancy: Array) -> Array:
    """What a column adds to every pick; or to one, beyond chance and what it shares with the others.

    It adds at least its score less all that it shares, and that shows a weak trend long before a table of three does.
    """
    xp = Space.of(least).xp
    return xp.maximum(least, xp.maximum(partnership, relevance) - redundancy)


_LEAST = Running("minimum", lambda t: t.conditional)
_REDUNDANCY = Running("add", lambda t: t.redundancy)

CRITERIA: dict[str, Criterion] = {
    "auto": Criterion(
        (_LEAST, Running("maximum", lambda t: t.partnership), _REDUNDANCY),
        _auto,
        ("conditional", "redundancy", "partnership"),
    ),
    "mim": Criterion(()),
    "mrmr": Criterion((_REDUNDANCY,), lambda r, count, total: r - total / count, ("redundancy",)),
    "miq": Criterion(
        (_REDUNDANCY,), lambda r, count, total: r / (total / count + _QUOTIENT_FLOOR), ("redundancy",), is_ratio=True
    ),
    "mifs": Criterion((_REDUNDANCY,), _minus, ("redundancy",)),
    "cife": Criterion((Running("add", lambda t: t.overlap),), _minus),
    "icap": Criterion((Running("add", lambda t: Space.of(t.relevance).clip(t.overlap, 0)),), _minus),
    "cmim": Criterion((_LEAST,), lambda r, count, least: Space.of(r).xp.minimum(r, least)),
    "jmi": Criterion((Running("add", lambda t: t.together),)),
    "jmim": Criterion((Running("minimum", lambda t: t.together),)),
    "njmim": Criterion((Running("minimum", lambda t: t.symmetrical),), needs=("conditional", "entropy"), is_ratio=True),
    "disr": Criterion((Running("add", lambda t: t.symmetrical),), needs=("conditional", "entropy"), is_ratio=True),
    "cmi": Criterion((Running("set", lambda t: t.conditional),)),
}


# Terms take rows to be independent, so they overrate whatever tells the group or the time. Only relevance does not.
AUTO_FOR_GROUPS = replace(CRITERIA["auto"], score=lambda r, *rest: Space.of(r).xp.minimum(r, _auto(r, *rest)))
