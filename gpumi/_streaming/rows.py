"""A batch in the form that is buffered and counted."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gpumi._arrays import HostArray, slices
from gpumi._inputs.block import Block
from gpumi._inputs.features import Features
from gpumi._inputs.sparse import SparseBlock
from gpumi._lazy import lazy
from gpumi._streaming.schema import translated


@dataclass(frozen=True)
class Rows:
    """Labels are in the schema's codes, and the schema, not the blocks, knows each column's kind."""

    blocks: Sequence[Block]
    target: Block
    weights: HostArray | None = None
    # Integers that no float holds, beside missing values, are given as ranks: these are the integers, by column.
    ranked: Mapping[int, HostArray] | None = None

    @classmethod
    def of(
        cls, blocks: Sequence[Block], features: Features, target: Block, y: Features, weights: HostArray | None
    ) -> Self:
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
            return float(self.blocks[0].values.nnz * (self.blocks[0].dtype.itemsize + 4) / len(self))
        return sum(block.shape[1] * block.dtype.itemsize for block in self.blocks)

    def take(self, index: HostArray) -> Self:
        if len(index) == len(self):
            return self
        return replace(
            self,
            blocks=[block.take_rows(index) for block in self.blocks],
            target=self.target.take_rows(index),
            weights=None if self.weights is None else self.weights[index],
        )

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

    def translated(self, codes: Mapping[int, HostArray], target_codes: Mapping[int, HostArray]) -> Self:
        blocks = [translated(block, codes) for block in self.blocks]
        return replace(self, blocks=blocks, target=translated(self.target, target_codes))


def _ranked(features: Features) -> dict[int, HostArray]:
    found = {}
    for block in features.blocks if features.labels else ():
        for position in features.labels.keys() & block.positions.tolist() if block.kind == "numbers" else ():
            integers = np.array(features.labels[position].tolist())
            found[position] = integers if integers.dtype.kind in "iu" else integers.astype(np.float64)
    return found
