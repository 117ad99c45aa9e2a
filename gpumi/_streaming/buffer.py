"""Batches as rows of numbers, and copies of them that wait where they live until there are enough to count."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from gpumi._arrays import HostArray, call_scope, slices, to_host
from gpumi._inputs.arrays import as_array, plain_form
from gpumi._inputs.block import Block
from gpumi._inputs.features import Features
from gpumi._lazy import lazy
from gpumi._streaming.schema import with_label_codes

_BYTES = 1 << 27
_MOST_ROWS = 1 << 16
_FEWEST_ROWS = 256
_LEAST_GROWTH = 1.25
_MOST_BATCHES = 2048  # more are joined, since each costs a few objects
_SAMPLE_ROWS = 4096
_TARGET_BYTES = 8
_NO_STORE = np.empty((0, 0))


@dataclass(frozen=True)
class Rows:
    """Some rows of a stream. Labels are given by `label_code`, and only the schema knows each column's kind."""

    blocks: Sequence[Block]
    target: Block
    weights: HostArray | None = None
    are_counts: bool = False  # the weights are whole numbers of rows
    # Integers that no float holds, beside missing values, are given as ranks: these are the integers, by column.
    ranked: Mapping[int, HostArray] = field(default_factory=dict)

    @classmethod
    def of(cls, features: Features, y: Features, weights: HostArray | None, are_counts: bool) -> Self:
        blocks = [with_label_codes(block, features.labels) for block in features.blocks]
        if len(blocks) > 1 or blocks[0].columns is not None:  # a frame's columns stay sparse only if they are all of it
            blocks = [block.densified() for block in blocks]
        if y.argument == "Y":
            return cls(blocks, _as_one_block(y), weights, are_counts, _ranked(features))
        target = with_label_codes(y.blocks[0], y.labels)
        rows = cls(blocks, target, weights, are_counts, _ranked(features))
        integers = _ranked(y)
        if not integers:
            return rows
        ranks = target.read()[:, 0]
        rows = rows.take(np.flatnonzero(ranks == ranks))
        return replace(rows, target=Block.of(integers[0][rows.target.read().astype(np.int64)]))

    def __len__(self) -> int:
        return self.target.shape[0]

    @property
    def repeats(self) -> HostArray | None:
        return self.weights if self.are_counts else None

    @property
    def n_observations(self) -> int:
        """The rows, counting repeats."""
        return len(self) if self.repeats is None else int(self.repeats.sum())

    @lazy
    def bytes_per_row(self) -> float:
        targets = [self.target] * (self.target.shape[1] > 1)
        return max(sum(block.n_bytes for block in (*self.blocks, *targets)) / len(self), _TARGET_BYTES)

    def stacks_with(self, other: Rows) -> bool:
        return type(self.blocks[0]) is type(other.blocks[0]) and not other.ranked

    def take(self, index: HostArray) -> Self:
        return self if len(index) == len(self) else self._part(index, lambda block: block.take_rows(index))

    def drawn(self, count: int, random: np.random.Generator) -> Self:
        """A copy, on the host, of so many of its observations."""
        index = np.sort(random.choice(self.n_observations, count, replace=False))
        rows = self
        if self.repeats is not None:
            holders = np.searchsorted(np.cumsum(self.repeats), index, side="right")
            index = np.unique(holders)
            rows = replace(self, weights=np.bincount(holders).astype(np.float64))
        return rows._part(index, lambda block: block.take_rows(index).copied(to_the_host=True))

    def column(self, position: int) -> Block:
        block = next(block for block in self.blocks if position in block.positions)
        return block.take_columns(np.flatnonzero(block.positions == position))

    def stretches(self, most_rows: int) -> Iterator[Self]:
        """About equally long parts, as views. Rows of which a few cost as much as all are taken at once."""
        if len(self) <= most_rows or not self.blocks[0].is_worth_sampling:
            yield self
            return
        for rows in slices(len(self), math.ceil(len(self) / math.ceil(len(self) / most_rows))):
            yield self._part(rows, functools.partial(_stretch, rows))

    def _part(self, index: HostArray | slice, of_block: Callable[[Block], Block]) -> Self:
        weights = None if self.weights is None else self.weights[index]
        return replace(self, blocks=list(map(of_block, self.blocks)), target=of_block(self.target), weights=weights)


def _stretch(rows: slice, block: Block) -> Block:
    return replace(block, values=block.values[rows, :]) if block.rows is None else replace(block, rows=block.rows[rows])


def _as_one_block(Y: Features) -> Block:
    """Many targets, dense. Beside others, an integer that no float holds is rounded."""
    blocks = [with_label_codes(block, Y.labels).densified() for block in Y.blocks]
    integers = _ranked(Y)
    if len(blocks) == 1 and not integers:
        return blocks[0]
    values = np.empty(
        (Y.n_rows, Y.n_columns), np.result_type(*(each.dtype for each in blocks), *[float] * bool(integers))
    )
    for block in blocks:
        values[:, block.positions] = to_host(block.read())
    for position, listed in integers.items():
        values[:, position] = np.append(listed, np.nan)[np.nan_to_num(values[:, position], nan=-1).astype(np.int64)]
    return Block.of(values)


def _ranked(features: Features) -> dict[int, HostArray]:
    found = {}
    for block in features.blocks if features.labels else ():
        for position in features.labels.keys() & block.positions.tolist() if block.kind == "numbers" else ():
            integers = np.array(features.labels[position].tolist())
            found[position] = integers if integers.dtype.kind in "iu" else integers.astype(np.float64)
    return found


class Buffer:
    """Rows that wait to be counted. Nothing here waits for a device, and a call that fails changes no row."""

    def __init__(self, most_rows: int | None, store: HostArray = _NO_STORE, room: float = 0) -> None:
        self.most_rows = most_rows
        self._room = room  # bytes of rows that may be kept, whatever their number
        self._batches: list[Rows] = []
        # Host arrays are written side by side into one that is used again and again, which saves a second copy.
        self._store = store
        self._is_all_stored = True
        self._expected: tuple[Any, int] = None, 0  # the form of a batch that needs no reading, and the capacity
        self.n_rows = self.n_observations = 0

    def emptied(self) -> Buffer:
        """An empty buffer in the same memory: appending to it overwrites this one."""
        return Buffer(self.most_rows, self._store, self._room)

    def capacity(self, rows: Rows) -> int:
        """How many rows like these it may hold."""
        return self.most_rows or max(_usual_rows(rows), int(self._room / rows.bytes_per_row))

    def make_room(self, rows: Rows, count_bytes: Callable[[Rows], float]) -> bool:
        """Whether it takes these rows, after growing if they are smaller than the counts that they would make."""
        if not (self.most_rows or rows.ranked or self.takes(rows)):
            needed = (self.n_rows + len(rows)) * rows.bytes_per_row
            counts = max(count_bytes(each) for each in (self.rows(), rows) if each is not None)
            self._room = max(counts, _LEAST_GROWTH * needed) if counts > needed else self._room
        return self.takes(rows)

    def takes(self, rows: Rows) -> bool:
        return (self._batches or [rows])[0].stacks_with(rows) and self.n_rows + len(rows) <= self.capacity(rows)

    def expect(self, form: Any, rows: Rows) -> None:
        """Note a batch that has become `rows`: any other of that `form` would pass the same checks."""
        is_ready = self._batches and self._batches[0].stacks_with(rows)
        self._expected = form if is_ready else None, self.capacity(rows)

    def append_alike(self, X: Any, y: Any) -> bool:
        """Whether this was another such batch and had room, as most of a long stream are."""
        form, capacity = self._expected
        if form is None or form_of(X, y) != form or not 0 < X.shape[0] == y.shape[0] <= capacity - self.n_rows:
            return False
        with call_scope():
            y = as_array(y, "y")
            self.append(Rows([Block.of(as_array(X, "X"))], Block.of(y[:, None] if y.ndim == 1 else y)))
        return True

    def append(self, rows: Rows) -> None:
        if len(self._batches) >= _MOST_BATCHES:
            self.rows()
        stored = self._stored(rows)
        blocks = [block.copied() for block in rows.blocks] if stored is None else [stored]
        self._batches.append(Rows(blocks, rows.target.copied(), rows.weights, rows.are_counts))
        self.n_rows += len(rows)
        self.n_observations += rows.n_observations
        self._is_all_stored = stored is not None

    def rows(self) -> Rows | None:
        """All the rows, which are valid until the buffer is emptied and filled again."""
        if len(self._batches) > 1:
            blocks = [Block.of(self._store[: self.n_rows])] if self._is_all_stored else None
            self._batches = [_joined(self._batches, blocks)]
        return self._batches[0] if self._batches else None

    def _stored(self, rows: Rows) -> Block | None:
        """Write the rows into the store, if they and all before them suit it."""
        values = rows.blocks[0].in_numpy() if self._is_all_stored and len(rows.blocks) == 1 else None
        if values is None:
            return None
        if not self.n_rows:
            shape = (self.most_rows or _usual_rows(rows), values.shape[1])
            if (self._store.dtype, self._store.shape) != (values.dtype, shape) and len(rows) <= shape[0]:
                self._store = np.empty(shape, values.dtype)
        view = self._store[self.n_rows : self.n_rows + len(rows)]
        if (view.dtype, view.shape) != (values.dtype, values.shape):
            return None
        view[...] = values
        return Block.of(view)


def form_of(X: Any, y: Any) -> tuple[Any, Any] | None:
    forms = plain_form(X), plain_form(y)
    return forms if all(forms) and X.ndim == 2 else None


def _usual_rows(rows: Rows) -> int:
    return min(max(int(_BYTES / rows.bytes_per_row), _FEWEST_ROWS), _MOST_ROWS)


def sample_of_both(first: Rows, n_first: int, second: Rows, n_second: int) -> Rows | None:
    """A uniform sample, on the host, from two that each stand for so many rows."""
    if not first.stacks_with(second):
        return None
    random = np.random.default_rng([n_first, n_second])
    chosen = random.choice(n_first + n_second, min(_SAMPLE_ROWS, n_first + n_second), replace=False)
    n_of_first = int(np.count_nonzero(chosen < n_first))
    shares = ((first, n_of_first), (second, len(chosen) - n_of_first))
    return _joined([rows.drawn(count, random) for rows, count in shares if count])


def _joined(batches: Sequence[Rows], blocks: Sequence[Block] | None = None) -> Rows:
    """Copied batches as one, whose `blocks` may be known already."""
    if blocks is None and all(len(each.blocks) == 1 for each in batches):
        blocks = [batches[0].blocks[0].stack([each.blocks[0] for each in batches])]
    weights = None
    if any(each.weights is not None for each in batches):
        weights = np.concatenate([np.ones(len(each)) if each.weights is None else each.weights for each in batches])
    target = Block.stack([each.target for each in batches])
    return Rows(blocks or _regrouped(batches), target, weights, any(each.are_counts for each in batches))


def _regrouped(batches: Sequence[Rows]) -> list[Block]:
    """One block for each dtype. A column's dtype can change from batch to batch, as when a gap turns up."""
    chars = np.full(sum(block.shape[1] for block in batches[0].blocks), "?")
    for block in (block for batch in batches for block in batch.blocks):
        earlier, kind = np.unique(chars[block.positions], return_inverse=True)
        chars[block.positions] = np.array([np.promote_types(each, block.dtype).char for each in earlier.tolist()])[kind]

    blocks = []
    for char in np.unique(chars):
        positions = np.flatnonzero(chars == char)
        start = 0
        values = np.empty((sum(map(len, batches)), len(positions)), str(char), order="F")
        for batch in batches:
            for part in (part for block in batch.blocks for part in block.where(chars[block.positions] == char)):
                values[start : start + len(batch), np.searchsorted(positions, part.positions)] = to_host(part.read())
            start += len(batch)
        blocks.append(Block(values, positions))
    return blocks
