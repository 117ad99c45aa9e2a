"""Launches the pair kernels."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpumi._arrays import HostArray, slices
from gpumi._columns.coders import Window
from gpumi._engines.numba import bitmaps, launch, pair_counting, pick_counting, reducing, row_lists
from gpumi._engines.numba.bitmaps import Bitmaps, Form
from gpumi._engines.numba.layout import Matrix, tabulated, unsigned
from gpumi._engines.numba.vectors import LANES
from gpumi._engines.pair_kernels import Curves, Lookups, PairKernels, PairSums, PickSums
from gpumi._engines.threads import is_worker, run_all
from gpumi._lazy import lazy
from gpumi._machine import usable_memory
from gpumi._statistics.target import Target

_MOST_CELLS = 1 << 22  # in a table that is scattered into, or in those of a strip
_CELLS_PER_SCATTERED_ROW = 4  # tables with more cost more than scattering their rows
_CELLS_PER_SORTED_ROW = 8  # or than sorting them
_TASK_ROWS = 1 << 21  # pairs x rows at the speed of scattering: less is not worth a thread
_MOST_PARTNERS = 32  # that meet a bitmap while it is in cache
_LISTED_ROWS = 1 << 23  # by one thread at a time
_PICKS_SHARE = 8  # a selection keeps its bitmaps if they take one in so many bytes of memory; else it remakes them


class _Packed(NamedTuple):
    columns: slice
    bitmaps: Bitmaps
    margins: HostArray  # (strips, classes, levels, LANES)


class NumbaPairKernels(PairKernels):
    """Each form of the codes is made when first needed: a lazy selection may touch few columns."""

    aspect = 64  # since each tile lists its partners' rows anew

    def __init__(self, codes: HostArray, n_levels: int, target: Target, threads: int) -> None:
        self._codes, self._n_levels, self._threads = Matrix.of(unsigned(codes)), max(n_levels, 2), threads
        self._values = unsigned(codes)
        n_rows, n_columns = codes.shape
        self._classes = np.zeros(n_rows, np.uint32) if target.codes is None else target.codes.astype(np.uint32)
        self._n_classes = target.n_classes
        self._target = target
        if self._n_levels**2 * target.n_classes <= _MOST_CELLS:
            self.listed_cost = self.tile_cost = 1.0
        if self._suits_bitmaps(self._n_levels):
            self.tile_cost = self._n_levels * (0.004 + self._n_levels * target.n_classes / n_rows)
            self.widest_tile = bitmaps.widest(n_rows, self._n_levels)
        self._lock = threading.Lock()
        self._packed: _Packed | None = None
        self._alone: PairSums | None = None
        self._by_column = np.empty((n_columns, n_rows), self._codes.data.dtype)
        self._is_gathered = np.zeros(n_columns, bool)

    def tile(self, columns: slice, partners: PairKernels, places: HostArray, lookups: Lookups) -> PairSums | None:
        return self.tile_with_curves(columns, partners, places, lookups, None)

    def tile_with_curves(
        self, columns: slice, partners: PairKernels, places: HostArray, lookups: Lookups, curves: Curves | None
    ) -> PairSums | None:
        width, n_rows = columns.stop - columns.start, len(self._classes)
        if not (isinstance(partners, NumbaPairKernels) and self._suits_bitmaps(partners._n_levels)):
            return None
        own = self._bitmaps(columns, Form.plain)
        first = (columns.start - own.columns.start) // LANES
        n_strips = -(-width // LANES)
        pair, triple, extra = np.zeros((3, len(places), n_strips * LANES))
        if curves is not None:
            extra = extra.astype(np.float32)
            own_curves = _padded(curves.columns, n_strips * LANES, self._n_levels)
            own_curves = np.ascontiguousarray(np.moveaxis(own_curves.reshape(n_strips, LANES, -1, 2), 1, -1))
            partner_curves = _padded(curves.partners, len(places), partners._n_levels)

        sizes = partners._level_sizes[places]

        def run(some: slice) -> None:
            lists, unlisted = row_lists.of_partners(partners._codes, places[some], self._classes, sizes[some], LANES)
            for strips, tables in own.bitmaps.counted(slice(first, first + n_strips), lists):
                at = strips.start - first
                pair_counting.sum_tile(
                    tables, lists.sizes, unlisted, own.margins[strips], *_terms(lookups), at * LANES,
                    pair[some], triple[some], (extra if curves is None else triple)[some],
                )  # fmt: skip
                if curves is not None:
                    pair_counting.sum_curves(tables, own_curves[at:], partner_curves[some], at * LANES, extra[some])

        n_cells = partners._n_levels * self._n_classes * self._n_levels
        step = min(_MOST_PARTNERS, _LISTED_ROWS // n_rows, _MOST_CELLS // (n_cells * LANES))
        run_all(run, list(slices(len(places), step)), self._threads_for(width * len(places) * self.tile_cost))
        return PairSums(pair[:, :width], (triple if self._n_classes > 1 else pair)[:, :width], extra[:, :width])

    def listed(self, columns: HostArray, partners: PairKernels, places: HostArray, lookups: Lookups) -> PairSums | None:
        if not isinstance(partners, NumbaPairKernels):
            return None
        cells = self._n_levels * partners._n_levels
        if cells * self._n_classes > _MOST_CELLS:
            return None
        codes, partner_codes = self._gathered(columns), partners._gathered(places)
        sums = np.empty((3, len(columns)))

        def run(part: slice) -> None:
            scratch = tuple(np.zeros(size, np.uint32) for size in (cells * self._n_classes, cells, len(self._classes)))
            pair_counting.sum_listed(
                codes, columns[part], self._n_levels, partner_codes, places[part], self._classes, self._n_classes,
                *_terms(lookups), scratch, *sums[:, part],
            )  # fmt: skip

        threads = self._threads_for(len(columns))
        step = min(-(-len(columns) // threads), 128 * _TASK_ROWS // len(self._classes))
        run_all(run, list(slices(len(columns), step)), threads)
        return PairSums(*sums)

    def with_pick(self, codes: HostArray, n_levels: int, n_strata: int, *, is_corrected: bool) -> PickSums | None:
        keys = codes.astype(np.int64) * self._n_classes + self._classes
        sizes = np.bincount(keys, minlength=n_levels * self._n_classes).reshape(n_levels, n_strata, -1)
        if not self._suits_bitmaps(n_levels):
            if not is_corrected and n_strata == 1:
                return self._scattered_with_pick(codes, sizes)
            if not self._suits_bitmaps(n_levels, _CELLS_PER_SORTED_ROW * LANES):
                return None
        n_rows, n_columns = self._codes.shape
        form, pitch, width = self._plan_for_picks
        pick = Matrix.of(unsigned(codes)[:, None])
        lists, (unlisted,) = row_lists.of_partners(
            pick, np.zeros(1, np.int64), self._classes, sizes.reshape(1, n_levels, -1), pitch
        )
        pick_sizes = np.ascontiguousarray(sizes.sum(axis=2).T)
        means = np.full((2 * is_corrected, n_rows + sizes.size), np.nan)  # threads that race write the same
        sums, terms = np.zeros((5, -(-n_columns // LANES) * LANES)), tabulated(n_rows.bit_length())

        def run(task: tuple[_Packed, slice]) -> None:
            own, share = task
            scratch = np.empty(LANES)
            for strips, tables in own.bitmaps.counted(share, lists):
                found = tuple(sums[:, own.columns.start + strips.start * LANES :])
                pick_counting.sum_pick(
                    tables, unlisted, own.margins[strips], sizes, pick_sizes, terms, means, scratch, found
                )

        for columns in slices(n_columns, width):
            own = self._bitmaps(columns, form)
            run_all(run, [(own, strips) for strips in own.bitmaps.shares(lists, self._threads)], self._threads)
        return PickSums(sizes, *sums[:, :n_columns])

    @lazy
    def _level_sizes(self) -> HostArray:
        """(columns, levels, classes) counts."""
        window = Window.of_codes(self._values.dtype, self._n_levels)
        return launch.count(self._values, window, self._target, self._threads)[:, : self._n_levels]

    @lazy
    def _plan_for_picks(self) -> tuple[Callable[[int, int], Form], int, int]:
        """The form of the bitmaps, its pitch, and the columns at a time. Each pick reads them all, so size is time."""
        n_rows, n_columns = self._codes.shape
        room = usable_memory() / _PICKS_SHARE / n_rows
        plain, sliced = (form(n_columns, self._n_levels) for form in (Form.plain, Form.sliced))
        if sliced.row_bytes < min(0.7 * plain.row_bytes, room) and n_rows * sliced.pitch <= bitmaps.MOST_OFFSETS:
            return Form.sliced, sliced.pitch, n_columns
        return Form.plain, plain.pitch, n_columns if plain.row_bytes <= room else self.widest_tile

    def _scattered_with_pick(self, codes: HostArray, sizes: HostArray) -> PickSums | None:
        """Without strata or chance, the sums are those of listed pairs."""
        columns = np.arange(self._codes.shape[1])
        lookups = Lookups(tabulated(len(codes).bit_length()), None)

        def with_partner(codes: HostArray, n_levels: int) -> PairSums | None:
            partner = NumbaPairKernels(codes[:, None], n_levels, Target(None), 1)
            return self.listed(columns, partner, np.zeros_like(columns), lookups)

        self._alone = self._alone or with_partner(np.zeros(len(codes), np.uint8), 1)
        if self._alone is None or (sums := with_partner(codes, len(sizes))) is None:
            return None
        return PickSums(sizes, sums.triple, sums.pair, self._alone.pair, sums.extra, sums.extra)

    def _suits_bitmaps(self, n_others: int, cells_per_row: int | None = None) -> bool:
        """With a partner of so many levels. `cells_per_row` is of a strip, and by default where scattering wins."""
        n_rows, n_columns = self._codes.shape
        strip_cells = LANES * self._n_levels * n_others * self._n_classes
        cells_per_row = cells_per_row or _CELLS_PER_SCATTERED_ROW * min(n_columns, LANES)
        is_dense = strip_cells <= min(cells_per_row * max(n_rows, 256), _MOST_CELLS)
        return is_dense and self._values.itemsize == 1 and bitmaps.suits(n_rows, n_columns, self._n_levels)

    def _transposed(self, columns: HostArray) -> HostArray:
        matrix = self._codes
        gathered = np.empty((len(columns), matrix.shape[0]), matrix.data.dtype)
        reducing.gather_columns(matrix.data, matrix.strides, np.arange(matrix.shape[0]), columns, gathered)
        return gathered

    def _bitmaps(self, columns: slice, form_for: Callable[[int, int], Form]) -> _Packed:
        """Of at least these columns. The latest are kept, since one tile after another has the same columns."""
        with self._lock:
            kept = self._packed
            if kept is None or not kept.columns.start <= columns.start < columns.stop <= kept.columns.stop:
                self._packed = kept = None
                form = form_for(columns.stop - columns.start, self._n_levels)
                packed = Bitmaps.of(self._values[:, columns], self._n_levels, form, self._threads)
                order = np.argsort(self._classes, kind="stable")
                ends = np.cumsum(np.bincount(self._classes, minlength=self._n_classes))
                lists = row_lists.of_groups(np.split(order, ends[:-1]), len(order), form.pitch)
                self._packed = kept = _Packed(columns, packed, packed.count_groups(lists, self._threads))
            return kept

    def _threads_for(self, pairs: float) -> int:
        if is_worker():
            return 1
        return max(min(self._threads, round(pairs * len(self._classes) / _TASK_ROWS)), 1)

    def _gathered(self, columns: HostArray) -> HostArray:
        """(columns, rows) codes, of which at least `columns` are filled in."""
        with self._lock:
            wanted = np.unique(columns[~self._is_gathered[columns]])

            def run(part: slice) -> None:
                self._by_column[wanted[part]] = self._transposed(wanted[part])

            run_all(run, list(slices(len(wanted), 128)), self._threads_for(len(wanted)))
            self._is_gathered[wanted] = True
        return self._by_column


def _terms(lookups: Lookups) -> tuple[HostArray, HostArray]:
    return lookups.n_log_n, np.empty(0) if lookups.extra is None else lookups.extra


def _padded(curves: HostArray, n_columns: int, n_levels: int) -> HostArray:
    """(columns, 2, levels) curves as (so many columns, so many levels, 2)."""
    padded = np.zeros((n_columns, n_levels, 2), np.float32)
    padded[: len(curves), : curves.shape[2]] = curves.transpose(0, 2, 1)
    return padded
