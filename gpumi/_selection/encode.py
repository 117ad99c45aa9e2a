"""Encodes every column once, and gathers columns with like numbers of levels."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpumi._arrays import HostArray
from gpumi._columns.coders import Window
from gpumi._columns.reading import Reading
from gpumi._counting.call import Call
from gpumi._counting.levels import Levels
from gpumi._counting.sweep import Counted, in_column_order, sweep
from gpumi._counting.targets import constant_target
from gpumi._engines.array_api import Engine
from gpumi._engines.pair_kernels import MOST_PLANE_LEVELS
from gpumi._inputs.block import Block

# Work on a pair grows with both columns' levels, so a few wide columns must not share a group with the rest.
_GROUP_LEVELS = np.array([2, 3, 5, 9, MOST_PLANE_LEVELS, 36, 80, 255, *(4**power for power in range(5, 20))])


class Encoded(NamedTuple):
    codes: Block  # below `n_levels`, in no meaningful order
    n_levels: int
    is_binned: HostArray
    missing_codes: HostArray  # -1 where nothing is missing


def encode_columns(call: Call, reading: Reading) -> list[Encoded]:
    """For a reading that leaves no column in doubt."""

    def finish(engine: Engine, counted: Counted) -> Iterator[Encoded]:
        for levels in Levels.of(engine, counted.entry, counted.sums.level_counts):
            yield from _encode(levels)

    groups: dict[tuple[str, int], list[Encoded]] = {}
    for piece in sweep(call, reading, [constant_target(call)], finish):
        size = int(np.searchsorted(_GROUP_LEVELS, piece.n_levels))
        groups.setdefault((type(piece.codes).__name__, size), []).append(piece)
    return [_join(groups.pop(key)) for key in sorted(groups)]


def _encode(levels: Levels) -> Iterator[Encoded]:
    engine, coder = levels.engine, levels.coder
    is_narrow = isinstance(coder, Window) and coder.width <= MOST_PLANE_LEVELS and not coder.low.any()
    are_codes = is_narrow and levels.block.dtype == np.uint8  # small bytes are codes as they stand
    is_used, unstored = levels.counts > 0, engine.unstored_codes(coder)
    if are_codes:
        is_used = np.logical_or.accumulate(is_used[:, ::-1], axis=1)[:, ::-1]
    elif unstored is not None:  # it stays 0, and so unstored
        is_used &= np.arange(coder.n_codes) != unstored[:, None]
    numbers = (is_used.cumsum(axis=1) - (unstored is None)) * is_used
    n_levels = numbers.max(axis=1) + 1
    sizes = np.searchsorted(_GROUP_LEVELS, n_levels)
    for size in np.flatnonzero(np.bincount(sizes)):
        columns = np.flatnonzero(sizes == size)
        part = levels.take(columns)
        codes = Block(engine.load(part.block), part.block.origin) if are_codes else part.numbered(numbers[columns])
        missing = np.where(part.has_missing, n_levels[columns] - 1, -1)
        yield Encoded(codes, int(n_levels[columns].max()), np.full(len(columns), levels.is_binned), missing)


def _join(pieces: list[Encoded]) -> Encoded:
    blocks, n_levels, *details = zip(*pieces, strict=True)
    return Encoded(blocks[0].join(blocks), max(n_levels), *in_column_order([each.origin for each in blocks], *details))
