"""Joins several columns into one variable."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from gpumi._arrays import Array, to_host
from gpumi._columns.quantiles import BinRule, count_distinct
from gpumi._columns.reading import Reading
from gpumi._counting.call import Call
from gpumi._counting.levels import Levels, find_levels
from gpumi._counting.sweep import steps
from gpumi._inputs.block import sample_rows

_ROWS_PER_JOINT_CELL = 20  # in the table of two such joints: chance then adds at most 1 / 40 nats
_FEWEST_JOINT_BINS = 8  # fewer lose much of what a continuous column shares
_MOST_JOINED = 6  # no table has the rows for so many continuous columns


def joint_levels(call: Call, reading: Reading) -> Levels:
    """The columns joined into one, whose levels are their distinct rows in ascending order."""
    engine = call.engine
    space = engine.space
    keys = space.full((call.n_rows,), 0, "int64")
    n_keys = 1
    for block in steps(call, reading.features.blocks, keeps_codes=True):
        numbered = block.loaded().join([levels.numbered() for levels in find_levels(call, reading, [block])])
        for column in numbered.row_keys():
            width = int(space.xp.max(column)) + 1
            if n_keys * width >= 2**62:
                levels = Levels.of_keys(engine, keys, n_keys)
                keys = space.cast(levels.numbered().values[:, 0], "int64")
                n_keys = int(levels.n_levels[0])
            keys = keys * width + space.cast(column, "int64")
            n_keys *= width
    return Levels.of_keys(engine, keys, n_keys)


def in_order_of_appearance(levels: Levels) -> Array:
    """Each row's level as int64, numbered as they first occur, so that the order of the joined columns is lost."""
    space = levels.engine.space
    xp = space.xp
    codes = space.cast(levels.numbered().values[:, 0], "int64")
    sizes = levels.counts[levels.counts > 0]
    first_rows = xp.take(xp.argsort(codes, stable=True), space.put(np.cumsum(sizes) - sizes))
    return space.cast(xp.take(xp.argsort(xp.argsort(first_rows)), codes), "int64")


def joint_bins(call: Call, reading: Reading) -> BinRule:
    """Bins so few that the rows fill the table of this joint against another like it."""
    cut = list(islice(_continuous_columns(call, reading), _MOST_JOINED))
    if len(cut) < 2:
        return reading.bins
    count = int((call.n_effective / _ROWS_PER_JOINT_CELL) ** (0.5 / len(cut)) + 1e-9)
    if count < _FEWEST_JOINT_BINS:
        raise ValueError(
            f"{call.n_effective} rows are too few for the joint bins of several continuous columns, such as "
            f"{reading.features.describe(min(cut))}: chance would pass for information. gpumi.score_set(X, y) says "
            "what they hold together. Or join fewer, or pass bins= (2 or 3, say) and measure with correction='chance'"
        )
    return replace(reading.bins, count=min(count, reading.bins.count))


def _continuous_columns(call: Call, reading: Reading) -> Iterator[int]:
    """The positions of binned columns that have more values than bins."""
    for levels in find_levels(call, reading):
        if not levels.is_binned:
            continue
        for columns in call.engine.batches(len(levels.counts), call.n_rows):
            sample = levels.block.take_columns(columns).densified().take_rows(sample_rows(call.n_rows))
            yield from sample.positions[to_host(count_distinct(call.engine.sort(sample))) > reading.bins.count].tolist()
