"""One pass over all columns of an argument."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from gpumi._arrays import Array, HostArray, Space, slices, to_host
from gpumi._counting.counter import Counter
from gpumi._counting.dense import tally_dense
from gpumi._counting.job import Job, Reading, missing_error
from gpumi._counting.tally import Tally
from gpumi._counting.variable import MANY_VALUES, Use, Variable, binned_entropy_error, mostly_unique_error
from gpumi._engines.array_api import Engine
from gpumi._engines.chunked import ChunkedEngine
from gpumi._inputs.block import Block
from gpumi._inputs.sparse import SparseBlock
from gpumi._progress import Progress

Piece = TypeVar("Piece")
_STEP_ELEMENTS = 1 << 31  # a second or so of work: how often a sweep reports, and can be interrupted
_FEWEST_COLUMNS = 256  # narrower steps would read C-ordered rows in slivers


def sweep(
    job: Job,
    reading: Reading,
    against: Variable,
    finish: Callable[[Counter, Tally], Piece],
    *,
    use: Use,
    keeps_cells: bool = False,
) -> list[Piece]:
    """`finish` for each group of columns, on the thread that counted it, so that tables never pile up."""
    step = job.engine.block_columns
    if job.engine.space.is_host and not isinstance(job.engine, ChunkedEngine):  # there, each step reads every chunk
        step = min(step, max(_STEP_ELEMENTS // job.n_rows, _FEWEST_COLUMNS))
        # With many classes the tables are most of the work, and whole steps share it out best.
        step = min(step, max(job.engine.table_cells // against.target.n_classes // 2, 4 * _FEWEST_COLUMNS))
    blocks = [part for block in reading.features.blocks for part in split_evenly(block, step)]
    counter = Counter(job.engine, reading, against, job.missing == "drop", keeps_cells)

    def count(engine: Engine, block: Block) -> list[Piece]:
        worker, pieces = replace(counter, engine=engine), []
        for tally in _tallies(worker, block, use):
            if job.missing == "raise" and tally.missing is not None:
                _refuse(
                    tally,
                    to_host(tally.missing > 0),
                    lambda position: missing_error(reading.features, position),
                )
            pieces.append(finish(worker, tally))
            progress.advance(tally.block.shape[1])
        return pieces

    with Progress("counting", reading.features.n_columns, job.placement.progress) as progress:
        return [piece for pieces in job.engine.map(count, blocks) for piece in pieces]


def split_evenly(block: Block, most_columns: int) -> list[Block]:
    if isinstance(block, SparseBlock):  # its columns cost what they store, not what a dense one would
        return [block.take_columns(columns) for columns in block.steps()]
    n_columns = block.shape[1]
    n_parts = -(-n_columns // most_columns)
    return [block.take_columns(columns) for columns in slices(n_columns, -(-n_columns // n_parts))]


def in_column_order(positions: Sequence[HostArray], *fields: Iterable[Array]) -> list[Array]:
    """Join each field's pieces, whose rows belong to the columns at `positions`."""
    joined = np.concatenate(positions)
    order = None if (joined[1:] > joined[:-1]).all() else np.argsort(joined, kind="stable")
    arrays = []
    for pieces in map(list, fields):
        space = Space.of(pieces[0])
        array = space.stack_padded(pieces) if pieces[0].ndim > 1 else space.xp.concat(pieces)
        arrays.append(array if order is None else space.lookup(array, space.put(order)))
    return arrays


def _tallies(counter: Counter, block: Block, use: Use) -> Iterator[Tally]:
    """The block's tallies, refusing those whose number would mislead."""
    reading = counter.reading
    for tally in tally_dense(counter, block):
        automatic = reading.is_automatic(tally.block)
        if use == "entropy" and tally.is_binned and reading.bins.n_rows is not None and automatic.any():
            yield from _few_fractions(counter, tally.block.take_columns(np.flatnonzero(automatic)))
            if not automatic.all():
                yield tally.take(np.flatnonzero(~automatic))
            continue
        is_wide = tally.level_repeats is not None or tally.level_counts.shape[1] > MANY_VALUES
        if use == "shared information" and is_wide and not tally.is_binned:
            suspect = automatic & (tally.n_values > MANY_VALUES)
            if suspect.any():
                unique = suspect & tally.is_mostly_unique()
                _refuse(tally, unique, lambda position: mostly_unique_error(reading, position))
        yield tally


def _few_fractions(counter: Counter, block: Block) -> Iterator[Tally]:
    """Columns that would be binned have a meaningful entropy only if each value keeps its own bin."""
    for tally in tally_dense(counter, block, as_categories=True):
        too_many = tally.n_values > counter.reading.bins.count
        _refuse(tally, too_many, lambda position: binned_entropy_error(counter.reading, position))
        yield tally


def _refuse(tally: Tally, is_bad: HostArray, error: Callable[[int], Exception]) -> None:
    if is_bad.any():
        raise error(int(tally.block.positions[is_bad.argmax()]))
