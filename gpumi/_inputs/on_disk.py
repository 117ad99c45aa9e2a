"""Columns that stay in their file until a step counts them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpumi._arrays import HostArray, slices
from gpumi._inputs.block import Block

_BLOCK_ELEMENTS = 1 << 25


class FileTable(NamedTuple):
    """A file of bytes that are never negative, unless missing."""

    read: Callable[[HostArray, HostArray], HostArray]  # these rows of those columns, as int8
    shape: tuple[int, int]


@dataclass(frozen=True)
class FileBlock(Block):
    """`values` is a `FileTable`, of which few enough columns are selected to be loaded whole."""

    is_on_disk = True
    specimen = np.empty((0, 0), np.int8)
    _has_views = False

    @classmethod
    def split(cls, table: FileTable, marker: int) -> list[Block]:
        n_rows, n_columns = table.shape
        whole = cls(table, range(n_columns), columns=np.arange(n_columns), markers=(marker,))
        return [whole.take_columns(columns) for columns in slices(n_columns, _BLOCK_ELEMENTS // n_rows)]

    def gather(self, rows: slice | None = None) -> HostArray:
        all_rows = np.arange(self.shape[0]) if self.rows is None else self.rows
        return np.asarray(self.values.read(all_rows[rows or slice(None)], self.columns))

    def loaded(self) -> Block:
        values = self.gather()
        if max(self.markers) < 0 <= values.min():  # unsigned bytes with no gaps are the quickest to count
            return Block(values.view(np.uint8), self.origin, self.kind)
        return Block(values, self.origin, self.kind, markers=self.markers)

    def copied(self, *, to_the_host: bool = False) -> Block:
        return self.densified().copied()

    def densified(self) -> Block:
        return Block(self.gather(), self.origin, self.kind, markers=self.markers)
