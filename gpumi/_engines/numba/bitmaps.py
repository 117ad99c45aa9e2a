"""Codes as bitmaps, in the forms that bitmap_counting.py describes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpumi._arrays import HostArray, slices
from gpumi._engines.numba import bitmap_counting, row_lists
from gpumi._engines.numba.adders import BATCH
from gpumi._engines.numba.bitmap_counting import BITS, PACKED_ROWS, PLANES
from gpumi._engines.numba.layout import FlatMatrix, aligned_empty, aligned_zeros
from gpumi._engines.numba.row_lists import Lists
from gpumi._engines.numba.vectors import LANES
from gpumi._engines.threads import run_all

TILE_BYTES = 1 << 26  # of bitmaps
MOST_OFFSETS = 1 << 31  # within a block
_STEP_CELLS = 1 << 18  # counted at once, and reduced while they are in cache
_TASK_WORDS = 1 << 17  # rows of bitmaps: fewer are not worth a thread


class BitForm(NamedTuple):
    """What the bits of some strips stand for."""

    tests: HostArray  # as in `pack`
    is_sliced: bool
    strips: HostArray  # (blocks, bitmaps, BITS): of each indicator
    levels: HostArray

    @classmethod
    def plain(cls, n_columns: int, n_levels: int) -> BitForm:
        n_indicators = -(-n_columns // LANES) * (n_levels - 1)
        strips, earlier = np.divmod(np.arange(n_indicators + -n_indicators % BITS).reshape(-1, 1, BITS), n_levels - 1)
        return cls(_tests(strips, 255, earlier + 1), False, strips, earlier + 1)

    @classmethod
    def sliced(cls, n_columns: int, n_levels: int) -> BitForm:
        """The form that stores binary digits. It is smaller for many levels, given enough columns to fill a block."""
        strips = np.arange(-(-n_columns // (BITS * LANES)) * BITS).reshape(-1, 1, BITS)
        digits = 1 << np.arange(max((n_levels - 1).bit_length(), 4))[:, None]
        return cls(_tests(strips, digits, digits), True, *np.broadcast_arrays(strips, np.arange(1, n_levels)[:, None]))

    @property
    def pitch(self) -> int:
        """The words from one row of a block to the next."""
        return int(self.tests.shape[1] * LANES)

    @property
    def row_bytes(self) -> int:
        return 2 * len(self.tests) * self.pitch


def _tests(strips: HostArray, masks: HostArray | int, values: HostArray) -> HostArray:
    return np.stack(np.broadcast_arrays(strips, masks, values), axis=-1)


class Bitmaps(NamedTuple):
    form: BitForm
    bits: HostArray  # (blocks, rows + 1, vectors, LANES)
    n_strips: int
    n_levels: int

    @classmethod
    def of(cls, codes: HostArray, n_levels: int, form: BitForm, threads: int) -> Bitmaps:
        """Pack (rows, columns) bytes into bitmaps."""
        matrix = FlatMatrix.of(codes)
        n_rows, n_columns = codes.shape
        bits = aligned_zeros(form.row_bytes // 2 * (n_rows + 1), np.uint16)
        bits = bits.reshape(len(form.tests), n_rows + 1, -1, LANES)

        def run(rows: slice) -> None:
            strips = aligned_zeros(BITS * PACKED_ROWS * LANES, np.uint16).reshape(BITS, -1)
            bitmap_counting.pack(
                matrix.data, matrix.strides, n_columns, form.tests, (rows.start, rows.stop), strips, bits
            )

        step = max(-(-n_rows // threads), _TASK_WORDS * 2 * LANES // form.row_bytes)
        run_all(run, list(slices(n_rows, step)), threads)
        return cls(form, bits, -(-n_columns // LANES), n_levels)

    @property
    def count_dtype(self) -> type:
        return np.uint16 if self.bits.shape[1] <= 2**16 else np.uint32

    def shares(self, lists: Lists, threads: int) -> list[slice]:
        """Strips for each thread."""
        n_words = self.form.strips.size // BITS * (len(lists.rows) + 256 * lists.sizes.size)
        step = -(-self.n_strips // min(threads, 1 + n_words // (8 * _TASK_WORDS)))
        return list(slices(self.n_strips, step + -step % BITS if self.form.is_sliced else step))

    def counted(self, strips: slice, lists: Lists) -> Iterator[tuple[slice, HostArray]]:
        """A few strips at a time, and their (strips, groups x levels, LANES) cells. Level 0 is not filled in.

        They last until the next step is asked for. The last block of a step may also have strips of the next, so two
        steps take turns in the same memory, where each indicator has its *home*.
        """
        form = self.form
        n_strips = strips.stop - strips.start
        firsts, lasts = form.strips[:, 0, 0], form.strips[:, 0, -1]
        strip_cells = lists.sizes.size * self.n_levels * LANES
        step = max(int(np.max(lasts - firsts)) + 1, min(_STEP_CELLS // strip_cells, n_strips))
        cells = aligned_empty(2 * step * strip_cells, self.count_dtype).reshape(2 * step, -1, self.n_levels, LANES)
        homes = (form.strips - strips.start) % len(cells) * strip_cells + form.levels * LANES
        planes = aligned_zeros(homes.shape[1] * PLANES * LANES, np.uint16)
        n_halves = 4 + 4 * -(-self.n_levels // 16)
        halves = aligned_zeros(n_halves * BATCH * LANES, np.uint16).reshape(n_halves, -1) if form.is_sliced else None
        done = int(np.searchsorted(lasts, strips.start))
        for some in slices(n_strips, step):
            blocks = slice(done, int(firsts.searchsorted(strips.start + some.stop)))
            bitmap_counting.count(self.bits[blocks], halves, lists.rows, lists.runs, homes[blocks], planes, cells[0])
            done = blocks.stop
            filled = cells[some.start % len(cells) :][: some.stop - some.start]
            yield slice(strips.start + some.start, strips.start + some.stop), filled.reshape(len(filled), -1, LANES)

    def count_groups(self, lists: Lists, threads: int) -> HostArray:
        """(strips, groups, levels, LANES) counts."""
        tables: HostArray = np.empty((self.n_strips, len(lists.sizes), self.n_levels, LANES), self.count_dtype)

        def run(strips: slice) -> None:
            for some, cells in self.counted(strips, lists):
                tables[some] = cells.reshape(tables[some].shape)
                tables[some, :, 0] = lists.sizes[:, None] - tables[some, :, 1:].sum(axis=2, dtype=np.int32)

        run_all(run, self.shares(lists, threads), threads)
        return tables


def suits(n_rows: int, n_columns: int, n_levels: int) -> bool:
    """Whether the codes are bytes, and the bitmaps of a single strip would not dwarf them."""
    strip_bytes = -(-(n_levels - 1) // BITS) * LANES * 2 * n_rows
    is_small = strip_bytes <= max(2 * TILE_BYTES, 4 * n_rows * n_columns)
    return n_levels < 256 and n_rows * LANES <= MOST_OFFSETS and is_small


def widest(n_rows: int, n_levels: int) -> int:
    """The columns of a tile, in whole strips."""
    return max(8 * TILE_BYTES // (n_rows * (n_levels - 1) * LANES), 1) * LANES


def count_labels(codes: HostArray, n_levels: int, labels: Sequence[HostArray], threads: int) -> HostArray:
    """The tables of `Engine.count_labels`, from the row numbers of each label."""
    n_rows, n_columns = codes.shape
    n_labels = len(labels)
    depth = max(n_levels, 2)
    lists = row_lists.of_groups(labels, n_rows, LANES)
    tables = np.empty((n_labels, n_levels, -(-n_columns // LANES), LANES), np.int32)
    for columns in slices(n_columns, widest(n_rows, depth)):
        form = BitForm.plain(columns.stop - columns.start, depth)
        found = Bitmaps.of(codes[:, columns], depth, form, threads).count_groups(lists, threads)
        tables[:, :, columns.start // LANES :][:, :, : len(found)] = found[:, :, :n_levels].transpose(1, 2, 0, 3)
    return tables.reshape(n_labels, n_levels, -1).T[:n_columns]
