"""Makes targets: of a column, of nothing, and of one target within another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from gpumi._arrays import Array, HostArray
from gpumi._columns.coders import Window, code_dtype
from gpumi._columns.reading import MANY_VALUES, Reading
from gpumi._counting.call import Call
from gpumi._counting.levels import Levels, count_rows
from gpumi._inputs.block import Block
from gpumi._statistics.target import Target


def constant_target(call: Call) -> Target:
    counts = call.engine.space.full((1,), call.n_effective, "int64")
    return Target(None, 1, call.weights, counts, are_counts=call.are_counts)


def read_job_levels(call: Call, reading: Reading) -> list[Levels]:
    """Of a single column: one reading, or both if it is a job's target and only the scores can tell which is right."""
    (block,) = reading.features.blocks
    (readings,) = count_rows(call, reading, block)
    if len(readings) > 1:
        n_values = readings[0].sums.n_values[0]
        is_classes = reading.reads_as_classes(n_values, call.engine.extent(block).widths[0])
        readings = readings[1:] if not is_classes else readings if n_values > MANY_VALUES else readings[:1]
    return [next(Levels.of(call.engine, entry, sums.level_counts)) for entry, sums in readings]


def read_levels(call: Call, reading: Reading) -> Levels:
    return read_job_levels(call, reading)[0]


def read_target(call: Call, reading: Reading) -> Target:
    return target_of(call, read_levels(call, reading))


def target_of(call: Call, levels: Levels) -> Target:
    target = _weighed(call, levels.numbered().values[:, 0], levels.counts[levels.counts > 0])
    return replace(target, is_binned=levels.is_binned)


def reweighed(call: Call, target: Target) -> Target:
    """With the weights of another call."""
    if call.weights is target.weights:
        return target
    return replace(_weighed(call, target.codes, np.zeros(target.n_classes)), is_binned=target.is_binned)


def regrouped(call: Call, target: Target, groups: HostArray) -> Target:
    """With each class in one of fewer `groups`, which ascend."""
    space, numbers = call.engine.space, np.cumsum(np.diff(groups, prepend=groups[0]) > 0)
    codes = space.lookup(space.put(numbers.astype(code_dtype(numbers[-1] + 1))), space.cast(target.codes, "int64"))
    counts, squares = (
        None if each is None else space.sum_runs(each, numbers) for each in (target.counts, target.squares)
    )
    return replace(target, codes=codes, n_classes=int(numbers[-1]) + 1, counts=counts, squares=squares)


def joined(call: Call, targets: Sequence[Target]) -> Target:
    """A class for each combination that occurs."""
    if not targets:
        return constant_target(call)
    return reduce(lambda first, second: target_of(call, _pairs(call, second, first)), targets)


def within(call: Call, target: Target, strata: Target) -> Target:
    """The classes of `target` in each of those of `strata`."""
    levels, n_keys = _pairs(call, target, strata), strata.n_classes * target.n_classes
    if isinstance(levels.coder, Window) and n_keys <= 2 * levels.n_levels[0]:  # equal strata add up fastest
        both, kept = _weighed(call, levels.block.values[:, 0], levels.counts[0, :n_keys]), np.arange(n_keys)
    else:
        both, kept = target_of(call, levels), levels.coder.values_at(levels.codes)[0].astype(np.int64)
    return replace(both, is_binned=target.is_binned, strata=strata, stratum_of=kept // target.n_classes)


def _pairs(call: Call, minor: Target, major: Target) -> Levels:
    n_keys, keys = major.n_classes * minor.n_classes, major.codes
    if minor.codes is not None:
        cast, dtype = call.engine.space.cast, code_dtype(n_keys)
        keys = cast(keys, dtype) * minor.n_classes + cast(minor.codes, dtype)
    return Levels.of_keys(call.engine, keys, n_keys)


def _weighed(call: Call, codes: Array, sizes: Array) -> Target:
    if call.weights is None:
        return Target(codes, len(sizes), None, call.engine.space.put(sizes.astype(np.int64)))
    block = Block.of(codes[:, None])
    counts, squares = (
        call.engine.count(block, Window.of_codes(block.dtype, len(sizes)), Target(None, 1, each))[0, : len(sizes), 0]
        for each in (call.weights, call.weights**2)
    )
    return Target(
        codes, len(sizes), call.weights, counts, None if call.are_counts else squares, are_counts=call.are_counts
    )
