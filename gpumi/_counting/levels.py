"""Which codes of a column hold a row, for work that needs more than its sums."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from gpumi._arrays import Array, HostArray, to_host
from gpumi._columns.coders import Coder, Window, code_dtype
from gpumi._columns.reading import Reading
from gpumi._counting.call import Call
from gpumi._counting.plan import Entry
from gpumi._counting.sweep import Counted, count_block, steps
from gpumi._engines.array_api import Engine
from gpumi._engines.choose import engine_for
from gpumi._inputs.block import Block
from gpumi._inputs.features import Features
from gpumi._lazy import lazy
from gpumi._statistics.target import Target


@dataclass(frozen=True)
class Levels:
    """The levels of some columns: the codes that hold a row, numbered from 0 in order. Missing comes last."""

    engine: Engine
    block: Block
    coder: Coder
    is_binned: bool
    counts: HostArray  # (columns, codes)

    @classmethod
    def of(cls, engine: Engine, entry: Entry, counts: Array | None = None) -> Iterator[Levels]:
        """The levels of an entry, in groups of columns. `counts` are those of its codes, if they are known."""
        groups = engine.distinct(entry.block) if entry.coder is None else [(slice(None), entry.coder)]
        for columns, coder in groups:
            block = entry.block.take_columns(columns)
            is_known = counts is not None and entry.coder is not None
            found = counts if is_known else engine.count(block, coder, Target(None))[:, :, 0]
            yield cls(engine, block, coder, entry.is_binned, to_host(found))

    @classmethod
    def of_keys(cls, engine: Engine, keys: Array, n_keys: int) -> Levels:
        """The levels of one column of integers below `n_keys`."""
        block = Block.of(keys[:, None])
        fits = n_keys <= engine.widest_window(block.shape[0], 1)
        return next(cls.of(engine, Entry(block, Window.of_codes(block.dtype, n_keys) if fits else None, "categories")))

    def take(self, columns: HostArray | slice) -> Levels:
        return replace(
            self, block=self.block.take_columns(columns), coder=self.coder.take(columns), counts=self.counts[columns]
        )

    @lazy
    def n_levels(self) -> HostArray:
        return np.asarray(np.count_nonzero(self.counts, axis=1))

    @lazy
    def has_missing(self) -> HostArray:
        return np.asarray((self.counts[:, -1] > 0) & self.coder.has_missing)

    @property
    def n_values(self) -> HostArray:
        return np.asarray(self.n_levels - self.has_missing)

    @lazy
    def codes(self) -> HostArray:
        """The code of each level, shaped (columns, levels) and padded with codes that hold no row."""
        return np.argsort(self.counts == 0, axis=1, kind="stable")[:, : self.n_levels.max()]

    def values(self, features: Features) -> Iterator[HostArray]:
        """Each column's levels as the user knows them, or its bin numbers. The missing one is NaN, or None."""
        table = self.codes if self.is_binned else self.coder.values_at(self.codes)
        for position, values, n_values, has_missing in zip(
            self.block.positions, table, self.n_values, self.has_missing, strict=True
        ):
            values = values[:n_values]
            if position in features.labels and not self.is_binned:
                values = features.labels[position][values.astype(np.int64)]
            elif self.block.kind == "labels":
                values = values.astype(bool)
            gap = np.nan if values.dtype.kind == "f" or self.is_binned else None
            yield np.append(values, np.array([gap])) if has_missing else values

    def numbered(self, numbers: HostArray | None = None) -> Block:
        """A block in which each value is replaced by its level, or by `numbers[column, code]`."""
        is_occupied = self.counts > 0
        if numbers is None:
            numbers = is_occupied.cumsum(axis=1) - 1
        is_narrowest = code_dtype(self.coder.n_codes) == code_dtype(int(numbers.max()) + 1)
        is_same = is_narrowest and (numbers == np.arange(self.coder.n_codes))[is_occupied].all()
        return self.engine.recode(self.block, self.coder, numbers, is_same=bool(is_same))

    def tables(self, target: Target) -> Array:
        """The contingency tables against a target, shaped (columns, levels, classes)."""
        space = self.engine.space
        n_codes = self.coder.n_codes
        parts = []
        for columns in self.engine.batches(len(self.counts), n_codes * target.n_classes):
            tables = self.engine.count(self.block.take_columns(columns), self.coder.take(columns), target)
            rows = self.codes[columns] + n_codes * np.arange(tables.shape[0])[:, None]
            parts.append(space.lookup(space.xp.reshape(tables, (-1, target.n_classes)), space.put(rows)))
        return space.stack_padded(parts)

    def looked_up(self, table: HostArray) -> Array:
        """Each value replaced by `table[column, code]`, shaped (columns, rows)."""
        space = self.engine.space
        parts = []
        for columns in self.engine.batches(len(table), self.block.shape[0] // 4 + 1):
            codes = self.engine.encode(self.block.take_columns(columns), self.coder.take(columns))
            parts.append(space.pick(space.put(table[columns]), space.cast(space.xp.matrix_transpose(codes), "int64")))
        return space.stack_padded(parts)


def count_rows(call: Call, reading: Reading, block: Block) -> Iterator[tuple[Counted, ...]]:
    """`count_block` with no target and no weights, so that a row that weighs nothing still has a level."""
    everyone = Target(None, counts=call.engine.space.put(np.array([call.n_rows])))
    return count_block(call, engine_for(block, call.engine), reading, block, everyone)


def find_levels(call: Call, reading: Reading, blocks: Iterable[Block] | None = None) -> Iterator[Levels]:
    """The levels of all columns, or of those in `blocks`, in no particular order."""
    for block in steps(call, reading.features.blocks if blocks is None else blocks):
        for ((entry, sums),) in count_rows(call, reading, block.loaded()):
            yield from Levels.of(engine_for(block, call.engine), entry, sums.level_counts)
