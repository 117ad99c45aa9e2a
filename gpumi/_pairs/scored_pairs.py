"""A list of pairs with their scores: the edges of a network, or the best interactions so far."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpumi._arrays import HostArray
from gpumi._statistics.significance import rank_order


class ScoredPairs(NamedTuple):
    indices: HostArray  # (pairs, 2) positions of columns, the lower first
    scores: HostArray  # in nats
    p_values: HostArray

    @classmethod
    def joined(cls, *parts: ScoredPairs) -> ScoredPairs:
        nothing = np.empty((0, 2), np.int64), np.empty(0), np.empty(0)
        return cls(*map(np.concatenate, zip(nothing, *parts, strict=True)))

    def take(self, places: HostArray | slice) -> ScoredPairs:
        return ScoredPairs(*(each[places] for each in self))

    def ranked(self) -> ScoredPairs:
        """Each pair once, and the best first."""
        _, order = np.unique(tie_order(self.indices), return_index=True)
        return self.take(order[rank_order(self.scores[order])])


def pair_indices(first: HostArray, second: HostArray) -> HostArray:
    """The `indices` of pairs of columns at these positions."""
    return np.sort(np.c_[first, second]).astype(np.int64)


def tie_order(indices: HostArray) -> HostArray:
    """A number for each pair. Of two with the same score, that with the lower number comes first."""
    return np.asarray(indices[:, 0] << 32 | indices[:, 1])
