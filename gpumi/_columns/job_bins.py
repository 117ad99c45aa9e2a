"""What a job's target and strata mean for automatic bins."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from gpumi._arrays import HostArray
from gpumi._columns.quantiles import Bins
from gpumi._columns.reading import MANY_VALUES

FEWEST_TAIL_ROWS = 5


def with_tails(bins: Bins, class_counts: HostArray, rarest: float = 1) -> Bins:
    """Automatic bins, with further edges near both ends so that an end bin can isolate the rarest class.

    Among many labels, `rarest` is the smallest share of any class. Using it lets the labels share their edges.
    """
    own = class_counts.min() / class_counts.sum()
    if bins.n_rows is None or not 2 <= len(class_counts) <= MANY_VALUES or not needs_tails(bins, own):
        return bins
    finest = max(float(min(own, rarest)), FEWEST_TAIL_ROWS / bins.n_rows)
    candidates = (finest * 4**power for power in range(32))
    shares = [share for share in candidates if needs_tails(bins, share)]
    return replace(bins, extra=(*shares, *(1 - share for share in shares)))


def needs_tails(bins: Bins, shares: Any) -> Any:
    """Whether a class with each of these shares of the rows would fill at most half a bin."""
    least = math.inf if bins.n_rows is None else FEWEST_TAIL_ROWS / bins.n_rows
    return np.maximum(shares, least) <= 0.5 / bins.count


def bins_within(bins: Bins, n_strata: int) -> Bins:
    """The bins to use within strata: automatic ones are sized for the rows of an average stratum."""
    if bins.n_rows is None:
        return bins
    return replace(bins, count=max(Bins.automatic(math.ceil(bins.n_rows / n_strata)).count, 3))
