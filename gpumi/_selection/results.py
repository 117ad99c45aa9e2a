"""The results of select_features and top_pairs."""

from __future__ import annotations

from dataclasses import dataclass

from gpumi._arrays import HostArray


@dataclass(frozen=True, eq=False)
class Selection:
    """Columns in the order in which they were picked. Arrays are NumPy.

    `scores` holds the criterion's value for each pick at its step; the first is the column's own relevance.
    """

    indices: HostArray
    names: list[str]
    scores: HostArray
    method: str
    base: float

    def __len__(self) -> int:
        return len(self.indices)


@dataclass(frozen=True, eq=False)
class Pairs:
    """Pairs of columns, best first. Arrays are NumPy.

    `indices` is (k, 2), with the lower index first. `scores` is each pair's synergy. `p_values` are already
    adjusted for all `n_pairs` pairs that were searched.
    """

    indices: HostArray
    names: list[tuple[str, str]]
    scores: HostArray
    p_values: HostArray
    n_pairs: int
    base: float

    def __len__(self) -> int:
        return len(self.indices)
