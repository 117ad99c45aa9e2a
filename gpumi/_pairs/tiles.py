"""Walks all pairs of columns in tiles, of which only a few exist at any time."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from gpumi._arrays import Array, HostArray, slices, to_host
from gpumi._counting.call import Call
from gpumi._engines.pair_kernels import WORD
from gpumi._pairs.group import ColumnGroup
from gpumi._progress import Progress

Result = TypeVar("Result")
_TILE_WORK = 1 << 11  # chunks of pair-rows at the speed of scattering: a fraction of a second, so that Ctrl-C works


class Tile(NamedTuple):
    partners: ColumnGroup
    rows: slice  # of `partners`
    group: ColumnGroup
    columns: slice

    @property
    def places(self) -> HostArray:
        return np.arange(self.rows.start, self.rows.stop)

    @property
    def size(self) -> int:
        return (self.rows.stop - self.rows.start) * (self.columns.stop - self.columns.start)  # type: ignore[no-any-return]

    @property
    def meets_diagonal(self) -> bool:
        return self.partners is self.group and self.columns.start < self.rows.stop

    def in_groups(self, found: Array) -> tuple[HostArray, HostArray]:
        """The places among `partners` and in `group` of the pairs at these flat places."""
        rows, columns = np.divmod(to_host(found), self.columns.stop - self.columns.start)
        return rows + self.rows.start, columns + self.columns.start

    def corner(self, side: int) -> Tile:
        rows, columns = (slice(each.start, min(each.start + side, each.stop)) for each in (self.rows, self.columns))
        return self._replace(rows=rows, columns=columns)

    def once(self, is_wanted: Array) -> Array:
        """A mask of the tile's pairs, without a column's pair with itself or with one before it."""
        if not self.meets_diagonal:
            return is_wanted
        space = self.group.context.space
        return is_wanted & (space.put(self.places)[:, None] < space.arange(self.columns.start, self.columns.stop))


def visit_tiles(
    call: Call, first: Sequence[ColumnGroup], second: Sequence[ColumnGroup] | None, visit: Callable[[Tile], Result]
) -> Iterator[tuple[Tile, Result]]:
    """`visit` for tiles of `first` x `second`; without `second`, for the upper triangle of `first` x `first`."""
    n_first = sum(map(len, first))
    n_pairs = n_first * (n_first + 1) / 2 if second is None else n_first * sum(map(len, second))
    group_pairs = (
        itertools.combinations_with_replacement(first, 2) if second is None else itertools.product(first, second)
    )
    tiles = (tile for partners, group in group_pairs for tile in _tiles(call, partners, group))

    def task(_: object, tile: Tile) -> Result:
        result = visit(tile)
        progress.advance(tile.size)
        return result

    with Progress("pairs", n_pairs, call.keywords.placement.progress) as progress:
        while batch := list(itertools.islice(tiles, 16 * call.engine.threads)):
            yield from zip(batch, call.engine.map(task, batch), strict=True)


def _tiles(call: Call, partners: ColumnGroup, group: ColumnGroup) -> Iterator[Tile]:
    chunk = call.engine.chunk_size
    cost = max(group.kernels.tile_cost, partners.kernels.tile_cost) * call.n_rows
    most_pairs = min(each.kernels.most_pairs or chunk // 4 for each in (partners, group))
    n_pairs = min(most_pairs, max(int(_TILE_WORK * chunk / cost), 1))
    width = min(math.isqrt(n_pairs * group.kernels.aspect), min(group.kernels.widest_tile, len(group)) + WORD - 1)
    width = max(width // WORD, 1) * WORD
    height = min(n_pairs // width, partners.kernels.widest_tile)
    if partners is group and height > max(width - WORD, width // 2):
        height = width  # so that a tile on the diagonal is a square, of which a kernel can skip half
    for columns in slices(len(group), width):
        n_rows = columns.stop if partners is group else len(partners)
        for rows in slices(n_rows, height):
            start = max(columns.start, rows.start // WORD * WORD) if partners is group else columns.start
            yield Tile(partners, rows, group, slice(start, columns.stop))
