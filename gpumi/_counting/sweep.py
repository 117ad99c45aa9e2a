"""One pass over all columns of an argument: plan, count, and plan again for those that the plan did not fit."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from gpumi._arrays import Array, HostArray, Space, to_host
from gpumi._columns.coders import Window
from gpumi._columns.quantiles import MANY_VALUES
from gpumi._columns.reading import Reading
from gpumi._counting.call import Call
from gpumi._counting.plan import Entry, Plan
from gpumi._engines.array_api import PLAIN, Engine
from gpumi._engines.choose import engine_for
from gpumi._inputs.block import Block, Origin, as_positions
from gpumi._progress import Progress
from gpumi._statistics.sums import Sums, Wanted
from gpumi._statistics.target import Target

Piece = TypeVar("Piece")


class Counted(NamedTuple):
    """Some columns, and the sums that counting them gave."""

    entry: Entry
    sums: Sums

    def take(self, columns: HostArray | slice) -> Counted:
        return Counted(self.entry.take(columns), self.sums.take(columns))

    def where(self, is_wanted: HostArray) -> list[Counted]:
        """The wanted columns as one group, or as none. A single boolean stands for every column."""
        if is_wanted.all():
            return [self]
        return [self.take(np.flatnonzero(is_wanted))] if is_wanted.any() else []


def sweep(
    call: Call,
    reading: Reading,
    target: Target,
    finish: Callable[..., Iterable[Piece]],
    wanted: Wanted = PLAIN,
) -> list[Piece]:
    """Count all columns, and gather what `finish(engine, *readings)` gives for each group of them.

    `finish` runs on the thread that counted the group, so that no sums pile up.
    """

    def run(worker: Engine, block: Block) -> list[Piece]:
        engine = engine_for(block, worker)
        pieces: list[Piece] = []
        for readings in count_block(call, engine, reading, block.loaded(), target, wanted):
            pieces += finish(engine, *readings)
            progress.advance(len(readings[0].sums))
        return pieces

    with Progress("counting", reading.features.n_columns, call.keywords.placement.progress) as progress:
        found = call.engine.map(run, steps(call, reading.features.blocks, target.n_classes))
    return [piece for pieces in found for piece in pieces]


def per_column(
    call: Call, reading: Reading, target: Target, measure: Callable[[Sums], Sequence[Array]], wanted: Wanted = PLAIN
) -> list[Array]:
    """Each of the arrays that `measure` gives, for all columns. A single row stands for every column."""

    def finish(engine: Engine, counted: Counted) -> list[tuple[Origin | Array, ...]]:
        rows = (
            engine.space.xp.broadcast_to(each, (len(counted.sums), *each.shape[1:])) for each in measure(counted.sums)
        )
        return [(counted.entry.block.origin, *rows)]

    return in_column_order(*zip(*sweep(call, reading, target, finish, wanted), strict=True))


def steps(call: Call, blocks: Iterable[Block], n_classes: int = 1, *, keeps_codes: bool = False) -> list[Block]:
    """The blocks, cut into the parts that their engines count at once."""
    return [
        step
        for block in blocks
        for step in engine_for(block, call.engine).steps(block, n_classes, keeps_codes=keeps_codes)
    ]


def count_block(
    call: Call, engine: Engine, reading: Reading, block: Block, target: Target, wanted: Wanted = PLAIN
) -> Iterator[tuple[Counted, ...]]:
    """Count a block, and yield its columns in groups, in no particular order.

    A group comes as the plan reads it, and then binned too if it holds whole numbers that may be a quantity.
    """
    plan = Plan(engine, reading, target.n_classes)
    for counted in _count_planned(plan, plan.entries(block), target, wanted):
        _refuse_misleading(call, reading, counted)
        has_second = _has_many_values(reading, counted)
        for settled in counted.where(~has_second):
            yield (settled,)
        for doubtful in counted.where(has_second):
            for binned in _count_planned(plan, plan.binned(doubtful.entry.block), target, wanted):
                places = np.searchsorted(doubtful.entry.block.positions, binned.entry.block.positions)
                yield doubtful.take(places), binned


def _count_planned(plan: Plan, entries: Iterable[Entry], target: Target, wanted: Wanted) -> Iterator[Counted]:
    """Count the entries, and count again those columns in which that finds strays."""
    for entry in entries:
        misfits = []
        for counted in count_entry(plan.engine, entry, target, wanted):
            has_strays = _find_strays(entry, counted.sums)
            if has_strays is None:
                yield counted
                continue
            misfits.append(counted.entry.block.positions[has_strays])
            yield from counted.where(~has_strays)
        if misfits:
            places = np.searchsorted(entry.block.positions, np.sort(np.concatenate(misfits)))
            yield from _count_planned(plan, plan.again(entry.take(places)), target, wanted)


def count_entry(engine: Engine, entry: Entry, target: Target, wanted: Wanted) -> Iterator[Counted]:
    """Count an entry, and yield its columns in groups. Bins are never pooled, however few rows they hold."""
    wanted = wanted._replace(pools_lone=wanted.pools_lone and not entry.is_binned)
    for columns, sums in engine.sums(entry.block, entry.coder, target, wanted):
        yield Counted(entry.take(columns)._replace(is_guess=False), sums)


def with_coders(engine: Engine, entry: Entry) -> Iterator[tuple[HostArray, Entry]]:
    """The entry's columns in groups, each with its places and a coder. One without a coder lists its values."""
    places = np.arange(entry.block.shape[1])
    if entry.coder is not None:
        yield places, entry
        return
    for columns, coder in engine.distinct(entry.block):
        if len(places[columns]):
            yield places[columns], entry._replace(block=entry.block.take_columns(columns), coder=coder)


def in_column_order(origins: Sequence[Origin], *fields: Iterable[Array]) -> list[Array]:
    """Join each field's pieces, whose rows belong to the columns at `origins`."""
    order = None
    if not all(isinstance(each, range) for each in origins) or any(a[0] > b[0] for a, b in pairwise(origins)):
        order = np.argsort(np.concatenate([as_positions(each) for each in origins]), kind="stable")
    arrays = []
    for pieces in map(list, fields):
        space = Space.of(pieces[0])
        array = space.stack_padded(pieces)
        arrays.append(array if order is None else space.lookup(array, space.put(order)))
    return arrays


def _find_strays(entry: Entry, sums: Sums) -> HostArray | None:
    """Which columns have values that their coder did not expect; None if no column has."""
    if entry.coder is None or not entry.is_guess:
        return None
    xp = sums.space.xp
    is_stray = sums.level_counts[:, entry.coder.stray_codes] != 0
    return to_host(xp.any(is_stray, axis=1)) if xp.any(is_stray) else None


def _has_many_values(reading: Reading, counted: Counted) -> HostArray:
    """Which columns hold so many whole numbers that a job counts them both as labels and as bins; or one False."""
    entry, sums = counted
    is_narrow = isinstance(entry.coder, Window) and entry.coder.width <= reading.few_values
    if not reading.is_for_job or entry.is_binned or is_narrow or not _any_has_more(sums, reading.few_values):
        return np.zeros(1, bool)
    return np.asarray(reading.is_automatic(entry.block) & (sums.n_values > reading.few_values))


def _any_has_more(sums: Sums, n_levels: int) -> bool:
    """Whether any column has more than `n_levels` levels. Only that one answer leaves the device."""
    return bool(sums.space.xp.any(sums.n_levels > n_levels))


def _refuse_misleading(call: Call, reading: Reading, counted: Counted) -> None:
    """Raise for missing values that the user forbade, and for columns whose measure would mislead."""
    entry, sums = counted

    def refuse(is_bad: HostArray, error: Callable[[int], Exception]) -> None:
        if is_bad.any():
            raise error(int(entry.block.positions[is_bad.argmax()]))

    if call.keywords.missing == "raise" and sums.missing is not None and sums.space.xp.any(sums.missing > 0):
        refuse(sums.has_missing, reading.features.missing_error)
    if entry.form == "fractions":
        refuse(sums.n_values > reading.bins.count, reading.binned_entropy_error)
    is_wide = sums.level_repeats is not None or sums.level_counts.shape[1] > MANY_VALUES
    if reading.use == "shared information" and is_wide and not entry.is_binned and _any_has_more(sums, MANY_VALUES):
        is_suspect = reading.is_automatic(entry.block) & (sums.n_values > MANY_VALUES)
        if is_suspect.any():
            refuse(is_suspect & sums.is_mostly_unique(), reading.mostly_unique_error)
