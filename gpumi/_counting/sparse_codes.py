"""Sparse columns as codes for their stored entries."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpumi._arrays import HostArray, slices
from gpumi._columns.coders import Edges, Target, code_dtype
from gpumi._counting.job import Job, Reading, missing_error
from gpumi._engines.array_api import Engine
from gpumi._engines.entries import zero_codes
from gpumi._inputs.sparse import SparseBlock, concatenated_ranges


class Coded(NamedTuple):
    """Columns with about as many levels each. Categories have an edge at each of their values."""

    block: SparseBlock
    is_binned: bool
    edges: Edges

    def take(self, columns: HostArray | slice) -> Coded:
        return Coded(self.block.take_columns(columns), self.is_binned, self.edges.take(columns))


class SparseLevels(NamedTuple):
    """The levels of a `Coded` group that hold a row: numbered from 0, ascending, missing last."""

    coded: Coded
    numbers: HostArray  # (columns, codes): the level of each code, or of the one before if it holds no row
    codes: HostArray  # (columns, levels): the code of each level; padded with codes that hold no row
    counts: HostArray  # (columns, levels)
    values: HostArray  # (columns, levels): the value or bin number of each level but the missing one
    has_missing: HostArray


class SparseCodes(NamedTuple):
    """Columns of codes in CSC form. Code 0 is zero's level and is never stored; the others ascend, missing last."""

    indptr: HostArray  # int64
    rows: HostArray  # ascending within a column
    codes: HostArray  # of type code_dtype(n_levels.max())
    n_levels: HostArray  # counting zero's, which holds no row in a column that has no zeros
    n_below: HostArray  # how many of a column's levels lie below zero's
    has_missing: HostArray


def sparse_codes(job: Job, reading: Reading, block: SparseBlock, binned: HostArray | None = None) -> SparseCodes:
    """A block of `reading` as codes. `binned` marks the columns to bin; by default, those that a measure would."""
    engine = job.engine
    binned = binned_columns(engine, reading, block) if binned is None else binned
    stored, lengths = block.stored, block.stored.lengths
    indptr = np.cumulative_sum(lengths, include_initial=True)
    rows = np.empty(indptr[-1], np.int32 if stored.n_rows < 2**31 else np.int64)
    codes = np.empty(indptr[-1], np.int32)
    n_levels, n_below = np.empty((2, block.shape[1]), np.int64)
    has_missing = np.empty(block.shape[1], bool)

    def fill(worker: Engine, columns: slice) -> None:
        part = block.take_columns(columns)
        for levels in sparse_levels(job, reading, part, binned[columns], worker):
            group, edges = levels.coded.block, levels.coded.edges
            places = columns.start + np.searchsorted(part.positions, group.positions)
            zero, every_code = zero_codes(edges)[:, None], np.arange(edges.n_codes)
            is_apart = (np.diff(levels.numbers, prepend=-1) > 0) & (every_code != zero)
            renumbered = (is_apart.cumsum(axis=1) * is_apart).astype(np.int32)
            owners, own_rows, _ = group.stored.entries()
            destinations = concatenated_ranges(indptr[places], lengths[places])
            rows[destinations] = own_rows
            codes[destinations] = renumbered.ravel()[owners * edges.n_codes + worker.sparse.encode(group.stored, edges)]
            n_levels[places], n_below[places] = is_apart.sum(axis=1) + 1, (is_apart & (every_code < zero)).sum(axis=1)
            has_missing[places] = levels.has_missing

    engine.map(fill, block.steps())
    if not codes.all():  # some values share zero's bin
        indptr -= np.searchsorted(np.flatnonzero(codes == 0), indptr)
        rows, codes = rows[codes != 0], codes[codes != 0]
    return SparseCodes(indptr, rows, codes.astype(code_dtype(int(n_levels.max()))), n_levels, n_below, has_missing)


def binned_columns(engine: Engine, reading: Reading, block: SparseBlock) -> HostArray:
    """Those that the measures bin."""
    binned = reading.must_bin(block)
    if block.dtype.kind == "f":
        binned |= reading.is_automatic(block) & engine.sparse.has_fractions(block.stored)
    return binned


def coded_groups(
    engine: Engine, reading: Reading, block: SparseBlock, binned: HostArray, weights: HostArray | None
) -> Iterator[Coded]:
    """Every column once, in no particular order."""
    if not binned.all():
        part = block.take_columns(np.flatnonzero(~binned))
        for places, edges in engine.sparse.distinct_values(part.stored):
            yield Coded(part.take_columns(places), False, edges)
    part = block.take_columns(np.flatnonzero(binned))
    if reading.edges is None:
        for places, edges in engine.sparse.find_edges(part.stored, reading.bins, weights):
            yield Coded(part.take_columns(places), True, edges)
        return
    for columns in slices(part.shape[1], engine.table_cells // reading.edges.values.shape[1]):
        yield Coded(part.take_columns(columns), True, reading.edges.coder(part.positions[columns], block.dtype))


def sparse_levels(
    job: Job, reading: Reading, block: SparseBlock, binned: HostArray, engine: Engine
) -> Iterator[SparseLevels]:
    for coded in coded_groups(engine, reading, block, binned, job.weights):
        counts = engine.sparse.count(coded.block.stored, coded.edges, Target(None))[:, :, 0]
        occupied = counts > 0
        has_missing = occupied[:, -1] & coded.edges.has_missing
        if job.missing == "raise" and has_missing.any():
            raise missing_error(reading.features, coded.block.positions[has_missing.argmax()])
        codes = np.argsort(~occupied, axis=1, kind="stable")[:, : occupied.sum(axis=1).max()]
        values = codes
        if not coded.is_binned:
            values = np.take_along_axis(coded.edges.values, np.minimum(codes, coded.edges.values.shape[1] - 1), axis=1)
        counts = np.take_along_axis(counts, codes, axis=1)
        yield SparseLevels(coded, occupied.cumsum(axis=1) - 1, codes, counts, values, has_missing)


def dense_codes(engine: Engine, coded: Coded) -> HostArray:
    """(rows, columns) of what `coded.edges` gives."""
    stored = coded.block.stored
    columns, rows, _ = stored.entries()
    dense = np.empty(coded.block.shape, code_dtype(coded.edges.n_codes), order="F")
    dense[:] = zero_codes(coded.edges)
    dense[rows, columns] = engine.sparse.encode(stored, coded.edges)
    return dense
