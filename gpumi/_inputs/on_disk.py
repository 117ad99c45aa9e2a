"""Columns that stay in their file until a step counts them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from gpumi._arrays import HostArray, slices
from gpumi._inputs.block import Block

_BLOCK_ELEMENTS = 1 << 25


@dataclass(frozen=True)
class Stretch:
    """Some columns of a file of bytes that are never negative, unless missing."""

    read: Callable[[HostArray, HostArray], HostArray]  # these rows of those columns of the file, as int8
    n_rows: int
    columns: range

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_rows, len(self.columns)

    @property
    def _meta(self) -> HostArray:
        """As Dask names an empty array of the same type."""
        return np.empty((0, 0), np.int8)


@dataclass(frozen=True)
class FileBlock(Block):
    """`values` is a `Stretch`, small enough to be loaded whole."""

    is_on_disk: ClassVar[bool] = True

    @classmethod
    def split(cls, whole: Stretch, marker: int) -> list[Block]:
        parts = (whole.columns[each] for each in slices(len(whole.columns), _BLOCK_ELEMENTS // whole.n_rows))
        return [cls(Stretch(whole.read, whole.n_rows, each), each, markers=(marker,)) for each in parts]

    @property
    def dtype(self) -> np.dtype[Any]:
        return Block(self.specimen, range(0), markers=self.markers).dtype

    @property
    def specimen(self) -> Any:
        return self.values._meta

    @property
    def _has_views(self) -> bool:
        return False

    def gather(self, rows: slice | None = None) -> Any:
        all_rows = np.arange(self.values.n_rows) if self.rows is None else self.rows
        columns = np.asarray(self.values.columns)
        return self.values.read(
            all_rows[rows or slice(None)], columns if self.columns is None else columns[self.columns]
        )

    def loaded(self) -> Block:
        values = self.gather()
        if max(self.markers) < 0 <= values.min():  # unsigned bytes with no gaps are the quickest to count
            return Block(values.view(np.uint8), self.origin, self.kind)
        return Block(values, self.origin, self.kind, markers=self.markers)

    def copied(self, *, to_the_host: bool = False) -> Block:
        return self.densified().copied()

    def densified(self) -> Block:
        return Block(self.gather(), self.origin, self.kind, markers=self.markers)
