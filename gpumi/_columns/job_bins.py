"""What a job's target and strata mean for automatic bins."""

from __future__ import annotations

import math
from dataclasses import replace

from gpumi._arrays import HostArray
from gpumi._columns.quantiles import Bins
from gpumi._columns.reading import MANY_VALUES

FEWEST_TAIL_ROWS = 5


def with_tails(bins: Bins, class_counts: HostArray) -> Bins:
    """Automatic bins, with edges near both ends that are fine enough to hold the rarest of a few classes."""
    if bins.n_rows is None or not 2 <= len(class_counts) <= MANY_VALUES:
        return bins
    rarest = max(class_counts.min() / class_counts.sum(), FEWEST_TAIL_ROWS / bins.n_rows)
    shares = [share for power in range(32) if (share := float(rarest) * 4**power) <= 0.5 / bins.count]
    return replace(bins, extra=(*shares, *(1 - share for share in shares)))


def bins_within(bins: Bins, n_strata: int) -> Bins:
    """Automatic bins follow the rows of a stratum."""
    if bins.n_rows is None:
        return bins
    return replace(bins, count=max(Bins.automatic(math.ceil(bins.n_rows / n_strata)).count, 3))
