"""The twelve criteria. docs/selection.md gives their sources, and says which to use when."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from gpumi._arrays import Array, Space
from gpumi._statistics.entropy import ratio

Method: TypeAlias = Literal[
    "mim", "mrmr", "miq", "mifs", "cife", "icap", "cmim", "jmi", "jmim", "njmim", "disr", "cmi"
]  # fmt: skip

_QUOTIENT_FLOOR = 1e-4 * math.log(2)


class Terms(NamedTuple):
    """For candidates X, a selected W and the target Y. Each is chance-corrected if the selection is."""

    relevance: Array  # I(X; Y)
    selected: Array  # I(W; Y)
    together: Array  # I(X, W; Y)
    entropy: Array  # H(X, W, Y)
    redundancy: Array  # I(X; W), at least 0; only where a criterion asks for it

    @property
    def conditional(self) -> Array:
        """I(X; Y | W)."""
        return self.together - self.selected

    @property
    def overlap(self) -> Array:
        """I(X; W) - I(X; W | Y)."""
        return self.relevance - self.conditional

    @property
    def symmetrical(self) -> Array:
        return ratio(self.together, self.entropy)


@dataclass(frozen=True)
class Criterion:
    """A candidate's running value folds in one `term` for each selected column."""

    term: Callable[[Terms], Array] | None
    fold: Literal["sum", "min", "set"] = "sum"  # "set": W is the whole selected set, and only the last term counts
    score: Callable[[Array, Array, int], Array] = lambda relevance, value, count: value
    is_redundancy: bool = False  # the terms do not involve the target
    is_ratio: bool = False  # the score has no unit


def _minus(relevance: Array, value: Array, count: int) -> Array:
    return relevance - value


CRITERIA: dict[str, Criterion] = {
    "mim": Criterion(None, score=_minus),
    "mrmr": Criterion(lambda t: t.redundancy, score=lambda r, total, count: r - total / count, is_redundancy=True),
    "miq": Criterion(
        lambda t: t.redundancy,
        score=lambda r, total, count: r / (total / count + _QUOTIENT_FLOOR),
        is_redundancy=True,
        is_ratio=True,
    ),
    "mifs": Criterion(lambda t: t.redundancy, score=_minus, is_redundancy=True),
    "cife": Criterion(lambda t: t.overlap, score=_minus),
    "icap": Criterion(lambda t: Space.of(t.together).clip(t.overlap, 0), score=_minus),
    "cmim": Criterion(lambda t: t.conditional, "min", lambda r, least, count: Space.of(r).xp.minimum(r, least)),
    "jmi": Criterion(lambda t: t.together),
    "jmim": Criterion(lambda t: t.together, "min"),
    "njmim": Criterion(lambda t: t.symmetrical, "min", is_ratio=True),
    "disr": Criterion(lambda t: t.symmetrical, is_ratio=True),
    "cmi": Criterion(lambda t: t.conditional, "set"),
}
