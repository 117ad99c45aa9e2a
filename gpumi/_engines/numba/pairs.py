"""Launches the pair kernels."""

from __future__ import annotations

import numpy as np

from gpumi._arrays import HostArray, slices
from gpumi._engines.numba import bitmaps, pair_counting, pick_counting, row_lists
from gpumi._engines.numba.bitmaps import BitForm
from gpumi._engines.numba.codes import Codes, FormOf, Packed
from gpumi._engines.numba.layout import FlatMatrix, tabulated, unsigned
from gpumi._engines.numba.vectors import LANES
from gpumi._engines.pair_kernels import Lookups, PairKernels, PairSums, PickSums, TileCurves
from gpumi._engines.threads import is_worker, run_all
from gpumi._lazy import lazy
from gpumi._machine import usable_memory
from gpumi._statistics.target import Target

_MOST_CELLS = 1 << 22  # in a table that is scattered into, or in those of a strip
_MOST_SLICED_CELLS = 1 << 19  # of a strip, since a sliced block counts many strips at once
_CELLS_PER_SCATTERED_ROW = 4  # tables with more cost more than scattering their rows
_CELLS_PER_SORTED_ROW = 8  # or than sorting them
_TASK_ROWS = 1 << 21  # pairs x rows at the speed of scattering: less is not worth a thread
_MOST_PARTNERS = 32  # that meet a bitmap while it is in cache
_LISTED_ROWS = 1 << 23  # by one thread at a time
_PICKS_SHARE = 8  # a selection keeps its bitmaps if they take one in so many bytes of memory; else it remakes them
_SLICED_SHARE = 0.7  # of the plain bitmaps' bytes: below it, reading less repays the decoding


class NumbaPairKernels(PairKernels):
    aspect = 64  # since each tile lists its partners' rows anew
    multiplies_curves = True

    def __init__(self, codes: HostArray, n_levels: int, target: Target, threads: int) -> None:
        self.codes = own = Codes(codes, n_levels, target, threads)
        self._threads = threads
        self._alone: PairSums | None = None
        if own.n_levels**2 * own.n_classes <= _MOST_CELLS:
            self.listed_cost = self.tile_cost = 1.0
        if self._suits_bitmaps(own.n_levels):
            self.tile_cost = own.n_levels * (0.004 + own.n_levels * own.n_classes / own.n_rows)
            self.widest_tile = bitmaps.widest(own.n_rows, own.n_levels)

    def tile(self, columns: slice, partners: PairKernels, places: HostArray, lookups: Lookups) -> PairSums | None:
        found = self.tile_with_curves(columns, partners, places, lookups, None)
        return None if found is None else found[0]

    def tile_with_curves(
        self, columns: slice, partners: PairKernels, places: HostArray, lookups: Lookups, curves: TileCurves | None
    ) -> tuple[PairSums, HostArray] | None:
        if not (isinstance(partners, NumbaPairKernels) and self._suits_bitmaps(partners.codes.n_levels)):
            return None
        own = self.codes
        others = partners.codes
        packed = own.packed(columns, BitForm.plain)
        width = columns.stop - columns.start
        first = (columns.start - packed.columns.start) // LANES
        n_strips = -(-width // LANES)
        sizes = others.sizes[places]
        pair, triple, extra = np.zeros((3, len(places), n_strips * LANES))
        squares = np.empty(extra.shape, np.float32)
        if curves is not None:
            own_curves = _padded(curves.columns, n_strips * LANES, own.n_levels)
            own_curves = np.ascontiguousarray(np.moveaxis(own_curves.reshape(n_strips, LANES, -1, 2), 1, -1))
            partner_curves = _padded(curves.partners, len(places), others.n_levels)

        def run(some: slice) -> None:
            lists, unlisted = row_lists.of_partners(others.matrix, places[some], others.classes, sizes[some], LANES)
            for strips, tables in packed.bitmaps.counted(slice(first, first + n_strips), lists):
                at = strips.start - first
                pair_counting.sum_tile(
                    tables, lists.sizes, unlisted, packed.margins[strips], *_terms(lookups), at * LANES,
                    pair[some], triple[some], extra[some],
                )  # fmt: skip
                if curves is not None:
                    pair_counting.sum_curves(tables, own_curves[at:], partner_curves[some], at * LANES, squares[some])

        step = min(_MOST_PARTNERS, _LISTED_ROWS // own.n_rows, _MOST_CELLS // self._strip_cells(others.n_levels))
        run_all(run, list(slices(len(places), step)), self._threads_for(width * len(places) * self.tile_cost))
        sums = pair, triple if own.n_classes > 1 else pair, extra
        return PairSums(*(each[:, :width] for each in sums)), squares[:, :width]

    def listed(self, columns: HostArray, partners: PairKernels, places: HostArray, lookups: Lookups) -> PairSums | None:
        if not isinstance(partners, NumbaPairKernels):
            return None
        own = self.codes
        cells = own.n_levels * partners.codes.n_levels
        if cells * own.n_classes > _MOST_CELLS:
            return None
        codes = own.by_column(columns, self._threads_for)
        partner_codes = partners.codes.by_column(places, self._threads_for)
        sums = np.empty((3, len(columns)))

        def run(part: slice) -> None:
            scratch = tuple(np.zeros(size, np.uint32) for size in (cells * own.n_classes, cells, own.n_rows))
            pair_counting.sum_listed(
                codes, columns[part], own.n_levels, partner_codes, places[part], own.classes, own.n_classes,
                *_terms(lookups), scratch, *sums[:, part],
            )  # fmt: skip

        threads = self._threads_for(len(columns))
        step = min(-(-len(columns) // threads), 128 * _TASK_ROWS // own.n_rows)
        run_all(run, list(slices(len(columns), step)), threads)
        return PairSums(*sums)

    def with_pick(self, codes: HostArray, n_levels: int, n_strata: int, *, is_corrected: bool) -> PickSums | None:
        own = self.codes
        keys = codes.astype(np.int64) * own.n_classes + own.classes
        sizes = np.bincount(keys, minlength=n_levels * own.n_classes).reshape(n_levels, n_strata, -1)
        if not self._suits_bitmaps(n_levels):
            if not is_corrected and n_strata == 1:
                return self._scattered_with_pick(codes, sizes)
            if not self._suits_bitmaps(n_levels, _CELLS_PER_SORTED_ROW * LANES):
                return None
        form_of, pitch, width = self._plan_for_pick(n_levels)
        pick = FlatMatrix.of(unsigned(codes)[:, None])
        by_class = sizes.reshape(1, n_levels, -1)
        lists, (unlisted,) = row_lists.of_partners(pick, np.zeros(1, np.int64), own.classes, by_class, pitch)
        pick_sizes = np.ascontiguousarray(sizes.sum(axis=2).T)
        means = np.full((2 * is_corrected, own.n_rows + sizes.size), np.nan)  # threads that race write the same
        terms = tabulated(own.n_rows.bit_length())
        sums = np.zeros((5, -(-own.n_columns // LANES) * LANES))

        def run(task: tuple[Packed, slice]) -> None:
            packed, share = task
            scratch = np.empty(LANES)
            for strips, tables in packed.bitmaps.counted(share, lists):
                found = tuple(sums[:, packed.columns.start + strips.start * LANES :])
                pick_counting.sum_pick(
                    tables, unlisted, packed.margins[strips], sizes, pick_sizes, terms, means, scratch, found
                )

        for columns in slices(own.n_columns, width):
            packed = own.packed(columns, form_of)
            run_all(run, [(packed, each) for each in packed.bitmaps.shares(lists, self._threads)], self._threads)
        return PickSums(sizes, *sums[:, : own.n_columns])

    def _plan_for_pick(self, n_others: int) -> tuple[FormOf, int, int]:
        """The form of the bitmaps, its pitch, and the columns at a time. Each pick reads them all, so size is time."""
        own = self.codes
        plain, sliced = self._forms
        is_small = sliced.row_bytes < min(_SLICED_SHARE * plain.row_bytes, self._room_per_row)
        fits = own.n_rows * sliced.pitch <= bitmaps.MOST_OFFSETS and self._strip_cells(n_others) <= _MOST_SLICED_CELLS
        if is_small and fits:
            return BitForm.sliced, sliced.pitch, own.n_columns
        if plain.row_bytes <= self._room_per_row:
            return BitForm.plain, plain.pitch, own.n_columns
        return BitForm.plain, plain.pitch, bitmaps.widest(own.n_rows, own.n_levels)

    @lazy
    def _forms(self) -> list[BitForm]:
        return [form_of(self.codes.n_columns, self.codes.n_levels) for form_of in (BitForm.plain, BitForm.sliced)]

    @lazy
    def _room_per_row(self) -> float:
        return float(usable_memory() / _PICKS_SHARE / self.codes.n_rows)

    def _scattered_with_pick(self, codes: HostArray, sizes: HostArray) -> PickSums | None:
        """The sums with a pick as those of listed pairs, which serves if there are no strata and no chance."""
        columns = np.arange(self.codes.n_columns)
        lookups = Lookups(tabulated(len(codes).bit_length()), None)

        def with_partner(codes: HostArray, n_levels: int) -> PairSums | None:
            partner = NumbaPairKernels(codes[:, None], n_levels, Target(None), 1)
            return self.listed(columns, partner, np.zeros_like(columns), lookups)

        self._alone = self._alone or with_partner(np.zeros(len(codes), np.uint8), 1)
        if self._alone is None or (sums := with_partner(codes, len(sizes))) is None:
            return None
        return PickSums(sizes, sums.triple, sums.pair, self._alone.pair, sums.extra, sums.extra)

    def _strip_cells(self, n_others: int) -> int:
        """The cells in a strip's tables with a partner of so many levels."""
        return LANES * self.codes.n_levels * n_others * self.codes.n_classes

    def _suits_bitmaps(self, n_others: int, cells_per_row: int | None = None) -> bool:
        """Whether bitmaps suit a partner of so many levels.

        `cells_per_row` is the most that a strip may have; by default, that at which scattering wins.
        """
        own = self.codes
        cells_per_row = cells_per_row or _CELLS_PER_SCATTERED_ROW * min(own.n_columns, LANES)
        is_dense = self._strip_cells(n_others) <= min(cells_per_row * max(own.n_rows, 256), _MOST_CELLS)
        return is_dense and own.values.itemsize == 1 and bitmaps.suits(own.n_rows, own.n_columns, own.n_levels)

    def _threads_for(self, pairs: float) -> int:
        if is_worker():
            return 1
        return max(min(self._threads, round(pairs * self.codes.n_rows / _TASK_ROWS)), 1)


def _terms(lookups: Lookups) -> tuple[HostArray, HostArray]:
    return lookups.n_log_n, np.empty(0) if lookups.extra is None else lookups.extra


def _padded(curves: HostArray, n_columns: int, n_levels: int) -> HostArray:
    """(columns, 2, levels) curves as (so many columns, so many levels, 2)."""
    padded = np.zeros((n_columns, n_levels, 2), np.float32)
    padded[: len(curves), : curves.shape[2]] = curves.transpose(0, 2, 1)
    return padded
