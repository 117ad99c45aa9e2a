"""Merges accumulators across processes."""

from __future__ import annotations

import functools
from typing import Any

from torch import distributed

from gpumi._api.accumulator import Accumulator


def merge_ranks(accumulator: Accumulator, group: Any = None) -> Accumulator:
    """The accumulators of all ranks, merged in order of rank, so that every rank gets the same scores.

    Every rank of `group` must call it. Without `torch.distributed` running it gives a copy, so one script serves both.
    """
    shards: list[Any] = [accumulator]
    if distributed.is_available() and distributed.is_initialized():
        shards *= distributed.get_world_size(group)
        distributed.all_gather_object(shards, accumulator, group)
    # A pickled shard remembers the device of its own rank; the result takes this rank's.
    return functools.reduce(Accumulator.merge, shards, accumulator._blank())
