"""Makes targets: of a column, of nothing, and of one target within another."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from gpumi._arrays import Array
from gpumi._columns.coders import Window, code_dtype
from gpumi._columns.reading import Reading
from gpumi._counting.call import Call
from gpumi._counting.levels import Levels, count_rows
from gpumi._inputs.block import Block
from gpumi._statistics.target import Target


def constant_target(call: Call) -> Target:
    return Target(None, 1, call.weights, call.engine.space.full((1,), call.n_effective, "int64"))


def read_levels(call: Call, reading: Reading) -> Levels:
    """Of a single column."""
    (block,) = reading.features.blocks
    (((entry, sums), *binned),) = count_rows(call, reading, block)
    if binned and not reading.reads_as_classes(sums.n_values[0], call.n_rows, call.engine.extent(block).widths[0]):
        ((entry, sums),) = binned
    return next(Levels.of(call.engine, entry, sums.level_counts))


def read_target(call: Call, reading: Reading) -> Target:
    return target_of(call, read_levels(call, reading))


def target_of(call: Call, levels: Levels) -> Target:
    target = _weighed(call, levels.numbered().values[:, 0], levels.counts[levels.counts > 0])
    return replace(target, is_binned=levels.is_binned)


def within(call: Call, target: Target, strata: Target) -> Target:
    """The classes of `target` in each of those of `strata`."""
    n_keys = strata.n_classes * target.n_classes
    keys: Any = strata.codes
    if target.codes is not None:
        cast, dtype = call.engine.space.cast, code_dtype(n_keys)
        keys = cast(keys, dtype) * target.n_classes + cast(target.codes, dtype)
    levels = Levels.of_keys(call.engine, keys, n_keys)
    if isinstance(levels.coder, Window) and n_keys <= 2 * levels.n_levels[0]:  # equal strata add up fastest
        joined, kept = _weighed(call, keys, levels.counts[0, :n_keys]), np.arange(n_keys)
    else:
        joined, kept = target_of(call, levels), levels.coder.values_at(levels.codes)[0].astype(np.int64)
    return replace(joined, strata=strata, stratum_of=kept // target.n_classes)


def _weighed(call: Call, codes: Array, sizes: Array) -> Target:
    if call.weights is None:
        return Target(codes, len(sizes), None, call.engine.space.put(sizes.astype(np.int64)))
    block = Block.of(codes[:, None])
    counts, squares = (
        call.engine.count(block, Window.of_codes(block.dtype, len(sizes)), Target(None, 1, each))[0, : len(sizes), 0]
        for each in (call.weights, call.weights**2)
    )
    return Target(codes, len(sizes), call.weights, counts, squares)
