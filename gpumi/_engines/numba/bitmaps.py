"""Codes as bitmaps and groups of rows as lists, in the forms that bitmap_counting.py describes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpumi._arrays import HostArray, slices
from gpumi._engines.numba import bitmap_counting
from gpumi._engines.numba.adders import BATCH
from gpumi._engines.numba.bitmap_counting import BITS, RUN_ROWS
from gpumi._engines.numba.layout import Matrix, aligned_zeros
from gpumi._engines.numba.vectors import LANES
from gpumi._engines.threads import run_all
from gpumi._statistics.target import Target

TILE_BYTES = 1 << 26  # of bitmaps
_MOST_ROWS = 1 << 26  # their offsets have 32 bits
_STEP_CELLS = 1 << 18  # counted at once, and reduced while they are in cache
_TASK_WORDS = 1 << 17  # rows of bitmaps: fewer are not worth a thread


class Lists(NamedTuple):
    rows: HostArray  # group by group, as offsets in a bitmap
    sizes: HostArray  # of the groups
    runs: HostArray  # (runs, 4): the group, the start and stop in `rows`, and whether it is the group's first

    @classmethod
    def of_groups(cls, groups: Sequence[HostArray], n_rows: int) -> Lists:
        sizes = np.array([len(each) for each in groups])
        rows, starts = _room(sizes, n_rows)
        for start, group in zip(starts.tolist(), groups, strict=True):
            rows[start : start + len(group)] = group * LANES
        return cls(rows, sizes, _runs(rows, starts, sizes))

    @classmethod
    def of_partners(cls, codes: Matrix, places: HostArray, n_levels: int, target: Target) -> tuple[Lists, HostArray]:
        """Groups by (partner, level, class); and each partner's commonest level, which is left to the margins."""
        arguments = codes.data, codes.strides[0], places * codes.strides[1], target.codes
        counts = np.zeros((len(places), n_levels, target.n_classes), np.uint32)
        bitmap_counting.list_rows(*arguments, counts, np.empty(0, np.uint32))
        sizes = counts.astype(np.int64)
        rows, starts = _room(sizes.ravel(), codes.shape[0])
        bitmap_counting.list_rows(*arguments, starts.astype(np.uint32).reshape(sizes.shape), rows)
        commonest = sizes.sum(axis=2).argmax(axis=1)
        is_listed = np.arange(n_levels)[:, None] != commonest[:, None, None]
        return cls(rows, sizes, _runs(rows, starts, (sizes * is_listed).ravel())), commonest


def _room(sizes: HostArray, n_rows: int) -> tuple[HostArray, HostArray]:
    """Lists of nothing but padding for groups of these sizes, and where each starts."""
    starts = np.cumulative_sum(sizes + -sizes % BATCH, include_initial=True)
    return np.full(starts[-1] + 1, n_rows * LANES, np.uint32), starts[:-1]


def _runs(rows: HostArray, starts: HostArray, sizes: HostArray) -> HostArray:
    """In the order of their first rows, so that one run after another finds its part of a bitmap in cache."""
    n_runs = np.maximum(-(-sizes // RUN_ROWS), 1)
    groups = np.repeat(np.arange(len(sizes)), n_runs)
    done = RUN_ROWS * (np.arange(len(groups)) - (np.cumsum(n_runs) - n_runs)[groups])
    firsts = starts[groups] + done
    runs = np.stack([groups, firsts, firsts + np.minimum(sizes[groups] - done, RUN_ROWS), done == 0], axis=1)
    return np.asarray(runs[np.argsort(rows[firsts])])


def suits(n_rows: int, n_columns: int, n_levels: int) -> bool:
    """Whether the codes are bytes, and the bitmaps of a single strip would not dwarf them."""
    strip_bytes = -(-(n_levels - 1) // BITS) * LANES * 2 * n_rows
    return n_levels < 256 and n_rows <= _MOST_ROWS and strip_bytes <= max(2 * TILE_BYTES, 4 * n_rows * n_columns)


def widest(n_bytes: float, n_rows: int, n_levels: int) -> int:
    """The columns, in whole strips, whose bitmaps take so many bytes."""
    return max(int(8 * n_bytes / (n_rows * (n_levels - 1) * LANES)), 1) * LANES


def packed(codes: HostArray, n_levels: int, threads: int) -> HostArray:
    """(bitmaps, rows + 1, LANES) for (rows, columns) bytes."""
    matrix = Matrix.of(codes)
    n_rows, n_columns = codes.shape
    n_strips = -(-n_columns // LANES)
    n_bitmaps = -(-n_strips * (n_levels - 1) // BITS)
    bits = aligned_zeros(n_bitmaps * (n_rows + 1) * LANES, np.uint16).reshape(n_bitmaps, -1, LANES)

    def run(rows: slice) -> None:
        block = aligned_zeros(bitmap_counting.PACKED_ROWS * LANES, np.uint8)
        bitmap_counting.pack(matrix.data, matrix.strides, n_columns, n_levels - 1, (rows.start, rows.stop), block, bits)

    run_all(run, list(slices(n_rows, max(-(-n_rows // threads), _TASK_WORDS // n_bitmaps))), threads)
    return bits


def shares(n_strips: int, n_words: float, threads: int) -> list[slice]:
    """Strips for each thread, where counting them all adds so many rows of bitmaps."""
    return list(slices(n_strips, -(-n_strips // min(threads, 1 + int(n_words / (8 * _TASK_WORDS))))))


def counted(bits: HostArray, strips: slice, n_levels: int, lists: Lists) -> Iterator[tuple[slice, HostArray]]:
    """A few strips at a time, and their (strips, groups x levels, LANES) cells, of which level 0 is not filled in.

    The last bitmap of each step also has indicators of the next, so two steps take turns in the same memory.
    """
    n_groups = lists.sizes.size
    n_indicators = n_levels - 1
    n_strips = strips.stop - strips.start
    strip_cells = n_groups * n_levels * LANES
    step = max((BITS - 2) // n_indicators + 1, min(_STEP_CELLS // strip_cells, n_strips))
    cells = aligned_zeros(2 * step * strip_cells, _count_dtype(bits)).reshape(2 * step, n_groups, n_levels, LANES)
    n_rows = bits.shape[1]
    pace = -(-n_rows * BATCH // max(int(np.sum(lists.runs[:, 2] - lists.runs[:, 1])), BATCH))
    ahead = min(RUN_ROWS * n_rows // max(int(lists.sizes.mean()), 1), n_rows)  # what a run spans
    first = strips.start * n_indicators // BITS
    last = -(-strips.stop * n_indicators // BITS)
    strip, level = np.divmod(np.arange(first * BITS, last * BITS).reshape(-1, BITS), n_indicators)
    homes = (strip - strips.start) % len(cells) * strip_cells + (level + 1) * LANES
    done = 0
    for some in slices(n_strips, step):
        needed = -(-(strips.start + some.stop) * n_indicators // BITS) - first
        bitmap_counting.count(bits[first:][done:needed], lists.rows, lists.runs, ahead, pace, homes[done:], cells[0])
        done = needed
        filled = cells[some.start % len(cells) :][: some.stop - some.start]
        yield slice(strips.start + some.start, strips.start + some.stop), filled.reshape(len(filled), -1, LANES)


def count_groups(bits: HostArray, n_columns: int, n_levels: int, lists: Lists, threads: int) -> HostArray:
    """(strips, groups, levels, LANES) counts."""
    tables: HostArray = np.empty((-(-n_columns // LANES), len(lists.sizes), n_levels, LANES), _count_dtype(bits))

    def run(strips: slice) -> None:
        for some, cells in counted(bits, strips, n_levels, lists):
            tables[some] = cells.reshape(tables[some].shape)
            tables[some, :, 0] = lists.sizes[:, None] - tables[some, :, 1:].sum(axis=2, dtype=np.int32)

    run_all(run, shares(len(tables), len(bits) * len(lists.rows), threads), threads)
    return tables


def count_labels(codes: HostArray, n_levels: int, labels: Sequence[HostArray], threads: int) -> HostArray:
    """As `Engine.count_labels`, for the rows of each label."""
    n_rows, n_columns = codes.shape
    n_labels = len(labels)
    depth = max(n_levels, 2)
    lists = Lists.of_groups(labels, n_rows)
    tables = np.empty((n_labels, n_levels, -(-n_columns // LANES), LANES), np.int32)
    for columns in slices(n_columns, widest(TILE_BYTES, n_rows, depth)):
        bits = packed(codes[:, columns], depth, threads)
        found = count_groups(bits, columns.stop - columns.start, depth, lists, threads)
        tables[:, :, columns.start // LANES :][:, :, : len(found)] = found[:, :, :n_levels].transpose(1, 2, 0, 3)
    return tables.reshape(n_labels, n_levels, -1).T[:n_columns]


def _count_dtype(bits: HostArray) -> type:
    return np.uint16 if bits.shape[1] <= 2**16 else np.uint32
