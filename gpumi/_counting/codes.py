"""Columns as dense codes, for work that needs more than their tables."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpumi._arrays import Array, HostArray, slices, to_host
from gpumi._columns.coders import Coder, Extent, Target, Window, code_dtype
from gpumi._columns.quantiles import SAMPLE_ROWS, edges_around, sample_rows
from gpumi._counting.edges import edges_for
from gpumi._counting.job import Job, Reading, missing_error
from gpumi._counting.sparse_codes import SparseLevels, binned_columns, sparse_levels
from gpumi._engines.array_api import Engine
from gpumi._engines.chunked import ChunkedEngine
from gpumi._inputs.block import Block
from gpumi._inputs.sparse import SparseBlock

_WIDEST_CHUNKED_WINDOW = 1 << 16  # each chunk sends back a table of this width

_FIRST_ROWS = 64


class Codes(NamedTuple):
    """Each column's levels are numbered from 0, ascending and without gaps. Missing comes last."""

    block: Block
    is_binned: bool
    codes: Array  # (rows, columns)
    counts: Array  # (columns, levels): rows, padded with zeros
    values: HostArray  # (columns, levels): the value or bin number of each level but the missing one
    has_missing: HostArray

    @property
    def n_levels(self) -> HostArray:
        return np.asarray(np.count_nonzero(to_host(self.counts), axis=1))


def encode_columns(job: Job, reading: Reading) -> Iterator[Codes]:
    """Every column as the measures read it, in groups of bounded size. Sparse columns give dense codes too."""
    for block in reading.features.blocks:
        yield from _encode_block(job, reading, block)


def find_levels(job: Job, reading: Reading) -> Iterator[Codes]:
    """As `encode_columns`, for work that needs no code for each row: use `count_levels` rather than `codes`."""
    for block in reading.features.blocks:
        if not isinstance(block, SparseBlock):
            yield from _encode_block(job, reading, block)
            continue
        for part in map(block.take_columns, block.steps()):
            for levels in sparse_levels(job, reading, part, binned_columns(job.engine, reading, part), job.engine):
                group = levels.coded
                yield Codes(group.block, group.is_binned, levels, levels.counts, levels.values, levels.has_missing)


def count_levels(engine: Engine, codes: Codes, target: Target) -> Array:
    """Tables (columns, levels, classes)."""
    if not isinstance(codes.codes, SparseLevels):
        return count_codes(engine, codes.codes, codes.counts.shape[1], target)
    block, _, edges = codes.codes.coded
    return np.take_along_axis(engine.sparse.count(block.stored, edges, target), codes.codes.codes[:, :, None], axis=1)


def _encode_block(job: Job, reading: Reading, whole_block: Block) -> Iterator[Codes]:
    engine = job.engine
    for columns in slices(whole_block.shape[1], engine.table_cells // job.n_rows):
        block = whole_block.take_columns(columns)
        dense = block.densified()
        extent = deciding_extent(engine, reading, dense)
        binned = reading.is_binned(block, extent)
        if binned.any():
            yield _checked(job, reading, bin_codes(job, reading, block.take_columns(np.flatnonzero(binned))))
        if not binned.all():
            rest = np.flatnonzero(~binned)
            yield _checked(job, reading, category_codes(engine, dense.take_columns(rest), extent.take(rest)))


def deciding_extent(engine: Engine, reading: Reading, block: Block) -> Extent:
    """The block's extent; or that of its first rows, if they already show that every column is to be binned."""
    if block.shape[0] > 4 * _FIRST_ROWS and (block.dtype.kind == "f" or reading.must_bin(block).all()):
        extent = engine.extent(block.take_rows(np.arange(_FIRST_ROWS)))
        if reading.is_binned(block, extent).all():
            return extent
    return engine.extent(block)


def bin_codes(job: Job, reading: Reading, block: Block) -> Codes:
    edges = edges_for(job.engine, block, reading, job.weights)
    return _without_gaps(job.engine, block.densified(), edges, np.zeros(block.shape[1], np.int64))


def category_codes(engine: Engine, block: Block, extent: Extent) -> Codes:
    width = extent.widths.max()
    if isinstance(engine, ChunkedEngine) and width > min(block.shape[0], _WIDEST_CHUNKED_WINDOW):
        listed = edges_around(engine.distinct(block)[None, :])  # `values` is then of no use; nothing on Dask reads it
        return _without_gaps(engine, block, listed, np.zeros(1, np.int64))._replace(is_binned=False)
    if width > max(block.shape[0], 32):
        is_tall = engine.space.is_host and block.shape[1] == 1 and block.shape[0] > engine.table_cells
        repeats = is_tall and (sampled_values(engine, block) or 0) < 0.9 * SAMPLE_ROWS
        return _looked_up(engine, block) if repeats else _ranked(engine, block)
    window = extent.window(int(width))
    return _without_gaps(engine, block, window, window.low)


def sampled_values(engine: Engine, column: Block) -> int | None:
    """How many distinct values a sample of a column's rows holds; None if it is short, or in chunks."""
    rows = sample_rows(column.shape[0])
    if rows is None or isinstance(engine, ChunkedEngine):
        return None
    values = to_host(column.take_rows(rows).read())
    return len(np.unique(values[values == values]))


def count_codes(engine: Engine, codes: Array, n_codes: int, target: Target) -> Array:
    """Tables for (rows, columns) codes below `n_codes`."""
    block = Block.of(codes)
    window = Window.covering(np.zeros(codes.shape[1], block.dtype), n_codes)
    return engine.count(block, window, target)[:, :n_codes, :]


def level_values(reading: Reading, codes: Codes) -> list[HostArray]:
    """Each column's levels as the user knows them; the missing one is NaN, or None among labels."""
    found = []
    for position, values, n_levels, has_missing in zip(
        codes.block.positions, codes.values, codes.n_levels, codes.has_missing, strict=True
    ):
        values = values[: n_levels - has_missing]
        labels = reading.features.labels.get(position)
        if labels is not None and not codes.is_binned:
            values = labels[values.astype(np.int64)]
        elif codes.block.kind == "labels":
            values = values.astype(bool)
        if has_missing:
            values = np.append(values, np.array([np.nan if values.dtype.kind == "f" or codes.is_binned else None]))
        found.append(values)
    return found


def _checked(job: Job, reading: Reading, codes: Codes) -> Codes:
    if job.missing == "raise" and codes.has_missing.any():
        raise missing_error(reading.features, codes.block.positions[codes.has_missing.argmax()])
    return codes


def _without_gaps(engine: Engine, block: Block, coder: Coder, first_values: HostArray) -> Codes:
    space, xp = engine.space, engine.space.xp
    codes = engine.encode(block, coder)
    counts = to_host(count_codes(engine, codes, coder.n_codes, Target(None)))[:, :, 0]
    occupied = counts > 0
    has_missing = occupied[:, -1] & coder.has_missing
    n_levels = int(occupied.sum(axis=1).max())
    order = np.argsort(~occupied, axis=1, kind="stable")[:, :n_levels]
    if (occupied[:, 1:] & ~occupied[:, :-1]).any():
        renumbered = space.put(np.maximum(occupied.cumsum(axis=1) - 1, 0).astype(code_dtype(n_levels)).ravel())
        offsets = space.arange(0, block.shape[1]) * coder.n_codes
        chunks = slices(block.shape[0], engine.chunk_size // block.shape[1])
        codes = xp.concat([space.lookup(renumbered, space.cast(codes[rows, :], "int64") + offsets) for rows in chunks])
    values = first_values[:, None] + order.astype(first_values.dtype)
    counts = space.put(np.take_along_axis(counts, order, axis=1).astype(np.int64))
    return Codes(block, not isinstance(coder, Window), codes, counts, values, has_missing)


def _looked_up(engine: Engine, column: Block) -> Codes:
    """As `_ranked`, for one column on the host, in memory that follows its distinct values."""
    values = np.unique(np.concatenate([np.unique(chunk) for _, chunk in engine.chunks(column)]))
    codes = np.empty(column.shape, code_dtype(len(values)))
    for rows, chunk in engine.chunks(column):
        codes[rows] = np.searchsorted(values, chunk)
    counts = count_codes(engine, codes, len(values), Target(None))[:, :, 0].astype(np.int64)
    return Codes(column, False, codes, counts, values[None, :], values[-1:] != values[-1:])


def _ranked(engine: Engine, block: Block) -> Codes:
    space, xp = engine.space, engine.space.xp
    values, order = engine.sort_with_order(block)
    counts = engine.run_totals(values)
    ranks = space.cast(space.run_numbers(values), code_dtype(counts.shape[1]))
    if space.is_host:
        codes = np.empty_like(ranks)
        np.put_along_axis(codes, order, ranks, axis=1)
    else:
        codes = space.pick(ranks, xp.argsort(order, axis=1, stable=False))
    starts = space.clip(xp.cumulative_sum(counts, axis=1) - counts, high=block.shape[0] - 1)
    last = values[:, -1]
    return Codes(
        block,
        False,
        xp.matrix_transpose(codes),
        counts,
        to_host(space.pick(values, starts)),
        to_host(last != last),
    )
