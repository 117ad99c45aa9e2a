"""Merges accumulators across processes."""

from __future__ import annotations

import functools
from typing import Any, TypeVar

from torch import distributed

from gpumi._api.accumulator import Accumulating

Some = TypeVar("Some", bound=Accumulating)


def merge_ranks(accumulator: Some, group: Any = None) -> Some:
    """The accumulators of all ranks, merged in order of rank, so that every rank gets the same scores.

    Every rank of `group` must call it. Without `torch.distributed` running it gives a copy, so one script serves both.
    """
    shards: list[Any] = [accumulator]
    if distributed.is_available() and distributed.is_initialized():
        shards *= distributed.get_world_size(group)
        distributed.all_gather_object(shards, accumulator, group)
    # A pickled shard remembers the device of its own rank; the result takes this rank's.
    return functools.reduce(Accumulating.merge, shards, accumulator._blank())
