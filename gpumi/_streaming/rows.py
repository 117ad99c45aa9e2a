"""A batch in the form that is buffered and counted."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gpumi._arrays import HostArray, Space, is_on_host, slices, to_host
from gpumi._inputs.block import Block
from gpumi._inputs.features import Features
from gpumi._inputs.sparse import SparseBlock
from gpumi._lazy import lazy
from gpumi._streaming.schema import with_label_codes

_TARGET_BYTES = 8


@dataclass(frozen=True)
class Rows:
    """Labels are given by `label_code`, and the schema, not the blocks, knows each column's kind."""

    blocks: Sequence[Block]
    target: Block
    weights: HostArray | None = None
    # Integers that no float holds, beside missing values, are given as ranks: these are the integers, by column.
    ranked: Mapping[int, HostArray] | None = None

    @classmethod
    def of(cls, features: Features, y: Features, weights: HostArray | None) -> Self:
        blocks = [with_label_codes(block, features.labels) for block in features.blocks]
        target = with_label_codes(y.blocks[0], y.labels)
        rows = cls(blocks, target, weights, _ranked(features))
        integers = _ranked(y)
        if not integers:
            return rows
        ranks = target.read()[:, 0]
        rows = rows.take(np.flatnonzero(ranks == ranks))
        return replace(rows, target=Block.of(integers[0][rows.target.read().astype(np.int64)]))

    def __len__(self) -> int:
        return self.target.shape[0]

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.blocks[0], SparseBlock)

    @lazy
    def bytes_per_row(self) -> float:
        if self.is_sparse:
            return float(self.blocks[0].values.nnz * (self.blocks[0].dtype.itemsize + 4) / len(self)) + _TARGET_BYTES
        return max(sum(block.shape[1] * block.dtype.itemsize for block in self.blocks), _TARGET_BYTES)

    def take(self, index: HostArray) -> Self:
        if len(index) == len(self):
            return self
        return replace(
            self,
            blocks=[block.take_rows(index) for block in self.blocks],
            target=self.target.take_rows(index),
            weights=None if self.weights is None else self.weights[index],
        )

    def column(self, position: int) -> Block:
        block = next(block for block in self.blocks if position in block.positions)
        return block.take_columns(np.flatnonzero(block.positions == position))

    def stretches(self, most_rows: int) -> Iterator[Self]:
        """About equally long parts, as views."""
        if len(self) <= most_rows or self.is_sparse:
            yield self
            return
        for rows in slices(len(self), -(-len(self) // -(-len(self) // most_rows))):
            target, *blocks = (
                replace(each, values=each.values[rows, :]) if each.rows is None else replace(each, rows=each.rows[rows])
                for each in (self.target, *self.blocks)
            )
            yield replace(
                self, blocks=blocks, target=target, weights=None if self.weights is None else self.weights[rows]
            )

    def on_host(self) -> Self:
        """A copy."""
        target, *blocks = (copied(block, to_the_host=True) for block in (self.target, *self.blocks))
        return replace(self, blocks=blocks, target=target)


def copied(block: Block, to_the_host: bool = False) -> Block:
    """Callers reuse their arrays."""
    if isinstance(block, SparseBlock):
        matrix = block.values if block.rows is None else block.values[block.rows, :]
        return SparseBlock.of(matrix.tocsr(copy=True).astype(block.dtype, copy=False))
    with (space := Space.of(block.values)).current():
        values = block.read()
        if to_the_host or is_on_host(values):
            return Block(np.array(to_host(values)), block.positions)
        return Block(space.xp.astype(values, values.dtype, copy=True), block.positions)


def _ranked(features: Features) -> dict[int, HostArray]:
    found = {}
    for block in features.blocks if features.labels else ():
        for position in features.labels.keys() & block.positions.tolist() if block.kind == "numbers" else ():
            integers = np.array(features.labels[position].tolist())
            found[position] = integers if integers.dtype.kind in "iu" else integers.astype(np.float64)
    return found
