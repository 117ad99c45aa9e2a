"""Encodes every column once, and gathers columns with like numbers of levels."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpumi._arrays import Array, HostArray, slices
from gpumi._columns.coders import code_dtype
from gpumi._counting.codes import encode_columns
from gpumi._counting.job import Job, Reading
from gpumi._counting.sparse_codes import binned_columns, sparse_codes
from gpumi._engines.pair_kernels import MOST_PLANE_LEVELS
from gpumi._inputs.block import Block
from gpumi._inputs.options import BINNED
from gpumi._inputs.sparse import SparseBlock

# Work on a pair grows with both columns' levels, so a few wide columns must not share a group with the rest.
_GROUP_LEVELS = np.array([2, 3, 5, 9, MOST_PLANE_LEVELS, 36, 80, 255, *(4**power for power in range(5, 20))])
_STEP_ELEMENTS = 1 << 23


class Encoded(NamedTuple):
    codes: Any  # (rows, columns), below `n_levels`; an array, or a SciPy CSC matrix
    n_levels: int
    positions: HostArray
    is_binned: HostArray
    missing_codes: HostArray  # -1 where nothing is missing


def encode_groups(job: Job, reading: Reading) -> list[Encoded]:
    groups: dict[int, list[Encoded]] = {}
    sparse: list[Encoded] = []
    for block in reading.features.blocks:
        if isinstance(block, SparseBlock):
            sparse += _sparse_groups(job, reading, block)
            continue
        for piece, levels in _pieces(job, reading, block):
            for kind, columns in _by_levels(levels):
                groups.setdefault(kind, []).append(_take(job, piece, columns, int(levels[columns].max())))
    return [_join(job, groups.pop(kind)) for kind in sorted(groups)] + sparse


def _by_levels(levels: HostArray) -> Iterator[tuple[int, HostArray]]:
    kinds = np.searchsorted(_GROUP_LEVELS, levels)
    return ((kind, np.flatnonzero(kinds == kind)) for kind in np.flatnonzero(np.bincount(kinds)).tolist())


def _sparse_groups(job: Job, reading: Reading, block: SparseBlock) -> Iterator[Encoded]:
    from scipy.sparse import csc_array

    binned = binned_columns(job.engine, reading, block)
    found = sparse_codes(job, reading, block, binned)
    matrix = csc_array((found.codes, found.rows, found.indptr), shape=block.shape)
    missing = np.where(found.has_missing, found.n_levels - 1, -1)
    for _, columns in _by_levels(found.n_levels):
        n_levels = int(found.n_levels[columns].max())
        codes = matrix[:, columns].astype(code_dtype(n_levels), copy=False)
        yield Encoded(codes, n_levels, block.positions[columns], binned[columns], missing[columns])


def _pieces(job: Job, reading: Reading, block: Block) -> Iterator[tuple[Encoded, HostArray]]:
    """Codes, and how many each column uses."""
    n_columns = block.shape[1]
    if block.dtype == np.uint8 and not (reading.modes[block.positions] == BINNED).any():
        levels = job.engine.extent(block).high.astype(np.int64) + 1
        if levels.max() <= MOST_PLANE_LEVELS:  # small bytes are codes as they stand
            yield (
                Encoded(job.engine.load(block), 0, block.positions, np.zeros(n_columns, bool), np.full(n_columns, -1)),
                levels,
            )
            return

    def encode(engine: Any, part: Block) -> list[tuple[Encoded, HostArray]]:
        pieces = []
        for codes in encode_columns(replace(job, engine=engine), reading.only([part])):
            levels, positions = codes.n_levels, codes.block.positions
            missing = np.where(codes.has_missing, levels - 1, -1)
            pieces.append((Encoded(codes.codes, 0, positions, np.full(len(levels), codes.is_binned), missing), levels))
        return pieces

    step = max(_STEP_ELEMENTS, job.engine.table_cells) // job.n_rows
    for pieces in job.engine.map(encode, [block.take_columns(part) for part in slices(n_columns, step)]):
        yield from pieces


def _take(job: Job, piece: Encoded, columns: HostArray, n_levels: int) -> Encoded:
    codes: Array = Block.of(piece.codes).take_columns(columns).gather()
    details = (each[columns] for each in piece[2:])
    return Encoded(job.engine.space.cast(codes, code_dtype(n_levels)), n_levels, *details)


def _join(job: Job, pieces: list[Encoded]) -> Encoded:
    if len(pieces) == 1:
        return pieces[0]
    codes, levels, *details = zip(*pieces, strict=True)
    return Encoded(job.engine.space.xp.concat(codes, axis=1), max(levels), *map(np.concatenate, details))
