"""From sums to what a caller gets. This one evaluates the null on the host; an engine may supply its own."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gpumi._arrays import HOST, Array, HostArray, Space, to_host
from gpumi._statistics import significance
from gpumi._statistics.entropy import Correction, Entropies, Normalize, snap
from gpumi._statistics.significance import Significance, significance_of
from gpumi._statistics.sums import Sums

FINER = 3  # null standard deviations by which a full table must beat its merged one
_MOST_KEPT_MARGINS = 80  # for each column; with more, p-values take less room than what they come from


class Scores(NamedTuple):
    mutual_info: Array
    excess: Array
    levels: Array
    test: Callable[[], Significance]


class Finisher:
    """It holds nothing of a call, so a result may keep it for what is worked out on first use."""

    space: Space = HOST  # where the arrays of all columns are joined, and wait

    def entropies(self, sums: Sums, correction: Correction = None) -> Entropies:
        return sums.entropies(correction)

    def information(self, sums: Sums, normalize: Normalize, correction: Correction) -> Array:
        return sums.information(normalize, correction)

    def scores(self, sums: Sums) -> Scores:
        information, margins = sums.pooled()
        null = sums.null
        test = partial(significance_of, information, margins.narrowed(null.n_keys), null)
        scores = Scores(sums.mutual_info, snap(information - null.expected(margins)), sums.n_levels, test)
        if sums.merged is not None:
            has_fewer_classes = sums.merged.target.n_classes < sums.target.n_classes
            return with_merged(scores, HOST_FINISHER.scores(sums.merged), has_fewer_classes=has_fewer_classes)
        is_bulky = not null.is_shared or (null.n_strata > 1 and margins.sizes.shape[1] > _MOST_KEPT_MARGINS)
        return scores._replace(test=partial(Significance, *test())) if is_bulky else scores

    # These take arrays of all columns, in `space`.

    def reported(self, mutual_info: Array, excess: Array, unit: float) -> tuple[HostArray, HostArray]:
        """The scores and the plug-in estimates, in the user's unit. It may overwrite `excess`."""
        scores = np.maximum(excess, 0, out=excess)
        return (scores, mutual_info) if unit == 1 else (scores / unit, mutual_info / unit)

    def order(self, excess: Array) -> HostArray:
        return significance.rank_order(excess)

    def q_values(self, p_values: Array) -> HostArray:
        return significance.q_values(p_values)


HOST_FINISHER = Finisher()


def with_merged(scores: Scores, merged: Scores, *, has_fewer_classes: bool = False) -> Scores:
    """A weak, smooth signal shows best in the coarse table, and a fine pattern only in the full one."""
    space, full, coarse = Space.of(scores.excess), scores.test(), merged.test()
    is_finer = to_host(scores.excess - merged.excess) > FINER * full.spread
    differs = to_host(merged.levels < scores.levels) | has_fewer_classes
    p_values = np.minimum(np.minimum(full.p_values, coarse.p_values) * (1 + differs), 1)
    tested = p_values, np.maximum(full.z, coarse.z), np.where(is_finer, full.spread, coarse.spread)
    excess = space.xp.where(space.put(is_finer), scores.excess, merged.excess)
    return scores._replace(excess=excess, test=partial(Significance, *tested))
