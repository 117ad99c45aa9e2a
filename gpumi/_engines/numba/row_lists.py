"""Groups of rows as the lists and runs that bitmap_counting.py describes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpumi._arrays import HostArray
from gpumi._engines.numba.adders import BATCH
from gpumi._engines.numba.bitmap_counting import RUN_ROWS, list_rows
from gpumi._engines.numba.layout import FlatMatrix


class Lists(NamedTuple):
    rows: HostArray  # group by group, as offsets in a block whose rows are a `pitch` apart
    sizes: HostArray  # of the groups
    runs: HostArray  # (runs, 4): the group, the start and stop in `rows`, and whether it is the group's first


def of_groups(groups: Sequence[HostArray], n_rows: int, pitch: int) -> Lists:
    """Make lists from the ascending rows of each group."""
    sizes = np.array([len(each) for each in groups])
    rows, starts = _room(sizes, n_rows * pitch)
    for start, group in zip(starts.tolist(), groups, strict=True):
        rows[start : start + len(group)] = group * pitch
    return Lists(rows, sizes, _runs(rows, starts, sizes))


def of_partners(
    codes: FlatMatrix, places: HostArray, classes: HostArray, sizes: HostArray, pitch: int
) -> tuple[Lists, HostArray]:
    """Groups of `sizes[partner, level, class]` rows; and each partner's commonest level, which is left to margins."""
    sizes = np.ascontiguousarray(sizes, np.int64)
    rows, starts = _room(sizes.ravel(), len(classes) * pitch)
    ends = starts.astype(np.uint32).reshape(sizes.shape)
    list_rows(codes.data, codes.strides[0], places * codes.strides[1], classes, pitch, ends, rows)
    commonest = sizes.sum(axis=2).argmax(axis=1)
    is_listed = np.arange(sizes.shape[1])[:, None] != commonest[:, None, None]
    return Lists(rows, sizes, _runs(rows, starts, (sizes * is_listed).ravel())), commonest


def _room(sizes: HostArray, padding: int) -> tuple[HostArray, HostArray]:
    """Lists of nothing but padding for groups of these sizes, with a batch to spare; and where each starts."""
    starts = np.cumulative_sum(sizes + -sizes % BATCH, include_initial=True)
    return np.full(starts[-1] + BATCH, padding, np.uint32), starts[:-1]


def _runs(rows: HostArray, starts: HostArray, sizes: HostArray) -> HostArray:
    """The runs in the order of their first rows, so that each finds its part of a bitmap in cache."""
    n_runs = np.maximum(-(-sizes // RUN_ROWS), 1)
    groups = np.repeat(np.arange(len(sizes)), n_runs)
    done = RUN_ROWS * (np.arange(len(groups)) - (np.cumsum(n_runs) - n_runs)[groups])
    firsts = starts[groups] + done
    runs = np.stack([groups, firsts, firsts + np.minimum(sizes[groups] - done, RUN_ROWS), done == 0], axis=1)
    return np.asarray(runs[np.argsort(rows[firsts], kind="stable")])
