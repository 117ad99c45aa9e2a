"""Makes a `Target` from a column, from all rows as one class, or from one target within another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from gpumi._arrays import Array, HostArray
from gpumi._columns.coders import Window, code_dtype
from gpumi._columns.reading import Reading
from gpumi._counting.call import Call
from gpumi._counting.levels import Levels, count_rows
from gpumi._counting.plan import Entry, Plan
from gpumi._inputs.block import Block
from gpumi._statistics.target import Target


def constant_target(call: Call) -> Target:
    counts = np.array([call.n_effective])
    return Target(None, 1, call.weights, call.engine.space.put(counts), are_counts=call.are_counts, known_counts=counts)


def read_job_levels(call: Call, reading: Reading) -> list[Levels]:
    """The levels of one column. A job's target gives both categories and bins if only scores can choose."""
    (block,) = reading.features.blocks
    labels = _small_labels(call, reading, block)
    if labels is not None:
        if not reading.is_for_job or not reading.is_automatic(block)[0]:
            return [labels]
        binned = (next(Levels.of(call.engine, entry)) for entry in Plan(call.engine, reading).binned(block))
        ways = reading.target_ways(labels.n_values[0])
        return [next(binned) if is_binned else labels for is_binned in ways]
    (readings,) = count_rows(call, reading, block)
    if len(readings) > 1:
        ways = reading.target_ways(readings[0].sums.n_values[0])
        readings = tuple(readings[is_binned] for is_binned in ways)
    return [next(Levels.of(call.engine, entry, sums.level_counts)) for entry, sums in readings]


def _small_labels(call: Call, reading: Reading, block: Block) -> Levels | None:
    """The column's levels if it holds small integers, as labels mostly do, and the engine would rather not probe."""
    if not call.engine.unprobed_width or block.dtype.kind == "f" or reading.must_bin(block)[0]:
        return None
    window = Window.of_codes(block.dtype, call.engine.unprobed_width)
    levels = next(Levels.of(call.engine, Entry(block, window, "categories")))
    may_mislead = reading.use == "shared information" and 2 * np.count_nonzero(levels.counts == 1) > call.n_rows
    return None if levels.counts[0, window.width] or may_mislead else levels


def read_levels(call: Call, reading: Reading) -> Levels:
    return read_job_levels(call, reading)[0]


def read_target(call: Call, reading: Reading) -> Target:
    return target_of(call, read_levels(call, reading))


def target_of(call: Call, levels: Levels) -> Target:
    target = _weighed(call, levels.numbered().values[:, 0], levels.counts[levels.counts > 0])
    return replace(target, is_binned=levels.is_binned)


def target_of_keys(call: Call, keys: Array, n_keys: int) -> Target:
    """A target with a class for each key that occurs. The keys are integers below `n_keys`, one for each row."""
    return target_of(call, Levels.of_keys(call.engine, keys, n_keys))


def target_on_rows(part: Call, target: Target, rows: Array) -> Target:
    """The classes that occur in some rows. `part` is the call's `part` for the same rows."""
    return target_of_keys(part, part.engine.space.lookup(target.codes, rows), target.n_classes)


def reweighed(call: Call, target: Target) -> Target:
    """The same classes, with the weights of another call."""
    if call.weights is target.weights:
        return target
    return replace(_weighed(call, target.codes, np.zeros(target.n_classes)), is_binned=target.is_binned)


def target_of_codes(call: Call, codes: HostArray, *, is_binned: bool = False) -> Target:
    """A target from classes that were worked out on the host, numbered from 0 without gaps."""
    space = call.engine.space
    weights = call.host_weights
    counts = np.bincount(codes, weights)
    squares = None if weights is None or call.are_counts else space.put(np.bincount(codes, weights**2))
    codes = space.put(codes.astype(code_dtype(len(counts))))
    target = Target(codes, len(counts), call.weights, space.put(counts), squares, is_binned, are_counts=call.are_counts)
    return replace(target, known_counts=counts)


def host_codes(call: Call, target: Target) -> HostArray:
    """Each row's class, as a NumPy array."""
    return call.engine.space.fetch(target.codes).astype(np.int64)


def joined(call: Call, targets: Sequence[Target]) -> Target:
    """A target with a class for each combination of the targets' classes that occurs."""
    if not targets:
        return constant_target(call)
    return reduce(lambda first, second: target_of(call, _pairs(call, second, first)), targets)


def within(call: Call, target: Target, strata: Target) -> Target:
    """A target with a class for each class of `target` in each stratum."""
    levels = _pairs(call, target, strata)
    n_keys = strata.n_classes * target.n_classes
    if isinstance(levels.coder, Window) and n_keys <= 2 * levels.n_levels[0]:  # equal strata add up fastest
        both = _weighed(call, levels.block.values[:, 0], levels.counts[0, :n_keys])
        kept = np.arange(n_keys)
    else:
        both = target_of(call, levels)
        kept = levels.coder.values_at(levels.codes)[0].astype(np.int64)
    return replace(both, is_binned=target.is_binned, strata=strata, stratum_of=kept // target.n_classes)


def _pairs(call: Call, minor: Target, major: Target) -> Levels:
    n_keys = major.n_classes * minor.n_classes
    keys = major.codes
    if minor.codes is not None:
        cast = call.engine.space.cast
        dtype = code_dtype(n_keys)
        keys = cast(keys, dtype) * minor.n_classes + cast(minor.codes, dtype)
    return Levels.of_keys(call.engine, keys, n_keys)


def _weighed(call: Call, codes: Array, sizes: Array) -> Target:
    if call.weights is None:
        sizes = sizes.astype(np.int64)
        return Target(codes, len(sizes), None, call.engine.space.put(sizes), known_counts=sizes)
    block = Block.of(codes[:, None])
    counts, squares = (
        call.engine.count(block, Window.of_codes(block.dtype, len(sizes)), Target(None, 1, each))[0, : len(sizes), 0]
        for each in (call.weights, call.weights**2)
    )
    squares = None if call.are_counts else squares
    return Target(codes, len(sizes), call.weights, counts, squares, are_counts=call.are_counts)
