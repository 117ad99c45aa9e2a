"""Copies of batches, waiting where they live until there are enough to count."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from gpumi._arrays import HostArray, Space, is_on_host, to_host
from gpumi._inputs.block import Block
from gpumi._inputs.sparse import SparseBlock
from gpumi._streaming.rows import Rows, copied

_BYTES = 1 << 27
_MOST_ROWS = 1 << 16
_FEWEST_ROWS = 256
_LEAST_GROWTH = 1.25
_MOST_BATCHES = 2048  # more are joined, since each costs a few objects


class Buffer:
    """Nothing here waits for a device, and a call that fails leaves the rows as they were."""

    def __init__(self, most_rows: int | None, store: HostArray | None = None, room: float = 0) -> None:
        self._most_rows = most_rows
        self._room = room  # bytes of rows that may be kept, whatever their number
        self._batches: list[Rows] = []
        # Host arrays are written side by side into one that is used again and again, which saves a second copy.
        self._store, self._n_stored = store, 0
        self.n_rows = 0

    def emptied(self) -> Buffer:
        """Appending to it overwrites this one."""
        return Buffer(self._most_rows, self._store, self._room)

    def capacity(self, rows: Rows) -> int:
        """In rows like these."""
        return self._most_rows or max(_usual_rows(rows), int(self._room / rows.bytes_per_row))

    def make_room(self, rows: Rows, table_bytes: Callable[[Rows], float]) -> None:
        """Grow, if these rows are too many and yet smaller than the tables that they would be counted in."""
        if self._most_rows or rows.ranked or self.takes(rows):
            return
        needed = (self.n_rows + len(rows)) * rows.bytes_per_row
        tables = max(table_bytes(each) for each in (self.rows(), rows) if each is not None)
        if tables > needed:
            self._room = max(tables, _LEAST_GROWTH * needed)

    def takes(self, rows: Rows) -> bool:
        is_alike = not self._batches or self._batches[0].is_sparse == rows.is_sparse
        return is_alike and not rows.ranked and self.n_rows + len(rows) <= self.capacity(rows)

    def append(self, rows: Rows) -> None:
        if len(self._batches) >= _MOST_BATCHES:
            self._batches = [self._joined()]
        stored = self._stored(rows)
        blocks = [copied(block) for block in rows.blocks] if stored is None else [stored]
        self._batches.append(Rows(blocks, copied(rows.target), rows.weights))
        self.n_rows += len(rows)
        self._n_stored += 0 if stored is None else len(rows)

    def rows(self) -> Rows | None:
        """All of them, valid until the buffer is emptied and filled again."""
        if len(self._batches) > 1:
            self._batches = [self._joined()]
        return self._batches[0] if self._batches else None

    def _stored(self, rows: Rows) -> Block | None:
        block = rows.blocks[0]
        if len(rows.blocks) > 1 or rows.is_sparse or self._n_stored < self.n_rows or not is_on_host(block.values):
            return None
        shape = (self._most_rows or _usual_rows(rows), block.shape[1])
        if self.n_rows + len(rows) > shape[0]:
            return None
        values = to_host(block.read())
        if self._store is None or (self._store.dtype, self._store.shape) != (values.dtype, shape):
            if self.n_rows:
                return None
            self._store = np.empty(shape, values.dtype)
        view = self._store[self.n_rows : self.n_rows + len(rows)]
        view[...] = values
        return Block(view, self._batches[0].blocks[0].positions if self._batches else block.positions)

    def _joined(self) -> Rows:
        is_stored = self._store is not None and self._n_stored == self.n_rows
        return joined(self._batches, [Block.of(self._store[: self.n_rows])] if is_stored else None)  # type: ignore[index]


def _usual_rows(rows: Rows) -> int:
    return min(max(int(_BYTES / rows.bytes_per_row), _FEWEST_ROWS), _MOST_ROWS)


def joined(batches: Sequence[Rows], blocks: Sequence[Block] | None = None) -> Rows:
    """Copied batches as one, whose `blocks` may be known already."""
    if blocks is None and all(len(each.blocks) == 1 for each in batches):
        blocks = [_stacked([each.blocks[0] for each in batches])]
    weights = None
    if any(each.weights is not None for each in batches):
        weights = np.concatenate([np.ones(len(each)) if each.weights is None else each.weights for each in batches])
    return Rows(blocks or _regrouped(batches), _stacked([each.target for each in batches]), weights)


def _stacked(blocks: Sequence[Block]) -> Block:
    """Blocks of the same columns, where the last one lives."""
    if isinstance(blocks[0], SparseBlock):
        from scipy import sparse

        return SparseBlock.of(sparse.vstack([block.values for block in blocks], format="csr"))
    space = Space.of(blocks[-1].values)
    dtype = np.result_type(*{block.dtype for block in blocks})
    with space.current():
        return Block.of(space.xp.concat([space.cast(space.put(block.values), dtype.name) for block in blocks], axis=0))


def _regrouped(batches: Sequence[Rows]) -> list[Block]:
    """One block for each dtype. A column's dtype can change from batch to batch, as when a gap turns up."""
    n_rows, n_columns = sum(map(len, batches)), sum(block.shape[1] for block in batches[0].blocks)
    all_blocks = [block for batch in batches for block in batch.blocks]
    dtypes = list({block.dtype for block in all_blocks})
    seen = np.zeros(n_columns, np.int64)  # a bit for each dtype
    for block in all_blocks:
        seen[block.positions] |= 1 << dtypes.index(block.dtype)
    mixes, mix = np.unique(seen, return_inverse=True)
    promoted = [np.result_type(*(dtype for bit, dtype in enumerate(dtypes) if each >> bit & 1)).char for each in mixes]
    chars = np.array(promoted)[mix]

    blocks = []
    for char in np.unique(chars):
        is_member = chars == char
        places = np.cumsum(is_member) - 1
        columns, start = np.empty((places[-1] + 1, n_rows), str(char)), 0
        for batch in batches:
            for block in batch.blocks:
                own = np.flatnonzero(is_member[block.positions])
                if len(own):
                    part = block.take_columns(own)
                    columns[places[part.positions], start : start + len(batch)] = to_host(part.read()).T
            start += len(batch)
        blocks.append(Block(columns.T, np.flatnonzero(is_member)))
    return blocks
