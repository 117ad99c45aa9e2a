"""Encodes every column once, and gathers columns with like numbers of levels."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from gpumi._arrays import Array, HostArray, to_host
from gpumi._columns.coders import Coder, Window
from gpumi._columns.reading import Reading
from gpumi._counting.call import Call
from gpumi._counting.levels import Levels
from gpumi._counting.make_targets import constant_target
from gpumi._counting.plan import Entry, Plan
from gpumi._counting.sweep import Counted, in_column_order, sweep
from gpumi._engines.array_api import Engine
from gpumi._engines.choose import engine_for
from gpumi._engines.pair_kernels import MOST_PLANE_LEVELS
from gpumi._inputs.block import Block
from gpumi._machine import check_fits
from gpumi._scoring.job import Job, TermJob
from gpumi._scoring.scored import Scored, are_binned
from gpumi._scoring.scoring import score_job

# Work on a pair grows with both columns' levels, so a few wide columns must not share a group with the rest.
_GROUP_LEVELS = np.array([2, 3, 5, 9, MOST_PLANE_LEVELS, 36, 80, 255, *(4**power for power in range(5, 20))])


class Encoded(NamedTuple):
    codes: Block  # below `n_levels`
    n_levels: int
    is_binned: HostArray
    missing_codes: HostArray  # -1 where nothing is missing
    codes_below_zero: HostArray  # codes ascend with the values, but a sparse column's 0 belongs after so many others

    @property
    def has_gaps(self) -> bool:
        """Whether missing values are NaN, so that counting can drop them, instead of having a code."""
        return self.codes.dtype.kind == "f"


def encode_columns(call: Call, reading: Reading) -> list[Encoded]:
    """A column that the reading leaves in doubt is binned."""

    def finish(engine: Engine, *readings: Counted) -> Iterator[Encoded]:
        for levels in Levels.of(engine, readings[-1].entry, readings[-1].sums.level_counts):
            yield from _encode(levels)

    _check_room(reading, drops=False)
    return _grouped(sweep(call, reading, constant_target(call), finish))


def score_and_encode(job: Job, *, pools_lone: bool) -> tuple[list[Scored], Job, TermJob, list[Encoded]]:
    """The scores, the job as they settled it and as terms see it, and the columns as the terms read them."""
    call = job.call
    drops = job.call.keywords.missing == "drop"
    seen = []

    def look(counted: Counted) -> None:
        entry, sums = counted
        has_codes = entry.coder is not None and engine_for(entry.block, call.engine).counts_by_code
        has_rows_by_code = has_codes and not drops and call.weights is None
        seen.append((entry, sums.level_counts if has_rows_by_code else None))

    _check_room(job.reading, drops=drops)
    scored, job = score_job(job, look)
    is_binned = are_binned(scored)
    terms = job.for_terms(scored)
    if terms.reading.bins != job.scoring_reading.bins:
        rebinned = (
            part for entry, _ in seen if entry.is_binned for part in entry.block.where(is_binned[entry.block.positions])
        )
        entries = [
            each for part in rebinned for each in Plan(engine_for(part, call.engine), terms.reading).binned(part)
        ]
        seen = [item for item in seen if not item[0].is_binned] + [(each, None) for each in entries]

    def encode(worker: Engine, item: tuple[Entry, Array | None]) -> list[Encoded]:
        entry, counts = item
        pieces: list[Encoded] = []
        chosen = np.flatnonzero(is_binned[entry.block.positions] == entry.is_binned)
        if counts is not None and worker.unexamined_levels and len(chosen) == entry.block.shape[1]:
            pieces = _as_they_are(worker, entry, counts, pools_lone=pools_lone and not entry.is_binned)
        if len(chosen) and not pieces:
            counts = None if counts is None else to_host(counts)[chosen]
            for levels in Levels.of(engine_for(entry.block, worker), entry.take(chosen), counts):
                is_lone = _lone_levels(call, levels) if pools_lone and not levels.is_binned else None
                pieces += _encode(levels, is_lone, drops=drops)
        return pieces

    seen.sort(key=lambda item: item[0].block.origin[0])
    return scored, job, terms, _grouped(piece for each in call.engine.map(encode, seen) for piece in each)


def _check_room(reading: Reading, *, drops: bool) -> None:
    """A file can be far larger than memory. Codes are held twice as they are joined, and are float32 beside gaps."""
    if blocks := [block for block in reading.features.blocks if block.is_on_disk]:
        n_values = sum(block.n_elements for block in blocks)
        has_gaps = drops and bool(blocks[0].loaded().markers)
        advice = "score the columns first, and ignore all but the best"
        check_fits((9 if has_gaps else 3) * n_values, f"holding the file's {n_values:,} values", advice)


def _as_they_are(engine: Engine, entry: Entry, counts: Array, *, pools_lone: bool) -> list[Encoded]:
    """The coder's own codes, if they are few and none is pooled. That spares the host a look at each column."""
    xp = engine.space.xp
    block = entry.block
    coder = entry.coder
    assert coder is not None
    used = np.flatnonzero(to_host(xp.max(counts, axis=0)))
    has_missing = bool(coder.has_missing and used[-1] == coder.n_codes - 1)
    n_levels = int(used[: len(used) - has_missing].max(initial=-1)) + 1 + has_missing
    if coder.n_codes > 255 or (not entry.is_binned and n_levels > engine.unexamined_levels):
        return []
    if pools_lone and bool(xp.any(counts == 1)):
        return []
    codes = engine.load(block) if _are_codes(block, coder) else engine.encode(block, coder)
    codes = engine.space.clip(codes, high=n_levels - 1) if has_missing else codes
    details = np.full(block.shape[1], entry.is_binned), np.full(block.shape[1], n_levels - 1 if has_missing else -1)
    return [Encoded(Block(codes, block.origin), n_levels, *details, np.zeros(block.shape[1], np.int64))]


def _are_codes(block: Block, coder: Coder) -> bool:
    """Small bytes are codes as they stand."""
    is_narrow = isinstance(coder, Window) and coder.width <= MOST_PLANE_LEVELS and not coder.low.any()
    return is_narrow and block.dtype == np.uint8


def _lone_levels(call: Call, levels: Levels) -> HostArray:
    if not call.are_counts:
        return np.asarray(levels.counts == 1)
    return np.asarray(to_host(levels.engine.count(levels.block, levels.coder, constant_target(call)))[:, :, 0] == 1)


def _encode(levels: Levels, is_lone: HostArray | None = None, *, drops: bool = False) -> Iterator[Encoded]:
    """The codes that are marked as lone share a number."""
    engine = levels.engine
    coder = levels.coder
    is_used = levels.counts > 0
    unstored = engine.unstored_codes(coder)
    has_gaps = levels.has_missing & drops
    is_used[has_gaps, -1] = False
    is_lone = np.zeros_like(is_used) if is_lone is None else is_lone & is_used
    pools = np.count_nonzero(is_lone, axis=1) > 1 if is_lone.any() else np.zeros(len(is_used), bool)
    are_codes = _are_codes(levels.block, coder) and not pools.any()
    if are_codes:
        is_used = np.logical_or.accumulate(is_used[:, ::-1], axis=1)[:, ::-1]
    # Numbers that count from 1 leave 0 to the values that are not stored, if there are such.
    is_zero = np.zeros_like(is_used) if unstored is None else np.arange(coder.n_codes) == unstored[:, None]
    shared = np.where(is_lone & is_zero, 2, is_lone).argmax(axis=1)[:, None] if pools.any() else None
    if shared is not None:
        is_used &= ~is_lone | (np.arange(coder.n_codes) == shared)
    is_used &= ~is_zero
    numbers = (is_used.cumsum(axis=1) - (unstored is None)) * is_used
    if shared is not None:
        numbers = np.where(is_lone, np.take_along_axis(numbers, shared, axis=1), numbers)
    n_levels = numbers.max(axis=1) + 1
    n_below = np.zeros_like(n_levels) if unstored is None else (is_used.cumsum(axis=1) * is_zero).sum(axis=1)
    kinds = 2 * np.searchsorted(_GROUP_LEVELS, n_levels) + has_gaps
    for kind in np.flatnonzero(np.bincount(kinds)):
        columns = np.flatnonzero(kinds == kind)
        part = levels.take(columns)
        most = int(n_levels[columns].max())
        if are_codes:
            codes = Block(engine.load(part.block), part.block.origin)
        elif kind % 2:
            with_gaps = numbers[columns].astype(np.float32 if most < 2**24 else np.float64)
            with_gaps[:, -1] = np.nan
            codes = engine.recode(part.block, part.coder, with_gaps, is_same=False)
        else:
            codes = part.numbered(numbers[columns])
        missing = np.where(part.has_missing, n_levels[columns] - 1, -1)
        yield Encoded(codes, most, np.full(len(columns), levels.is_binned), missing, n_below[columns])


def _grouped(pieces: Iterable[Encoded]) -> list[Encoded]:
    groups: dict[tuple[str, bool, int], list[Encoded]] = {}
    for piece in pieces:
        size = int(np.searchsorted(_GROUP_LEVELS, piece.n_levels))
        groups.setdefault((type(piece.codes).__name__, piece.has_gaps, size), []).append(piece)
    return [_join(groups.pop(key)) for key in sorted(groups)]


def _join(pieces: list[Encoded]) -> Encoded:
    blocks, n_levels, *details = zip(*pieces, strict=True)
    return Encoded(blocks[0].join(blocks), max(n_levels), *in_column_order([each.origin for each in blocks], *details))
