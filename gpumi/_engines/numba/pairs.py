"""Launches the pair kernels."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from llvmlite.binding import get_host_cpu_features

from gpumi._arrays import HostArray, slices
from gpumi._columns.coders import Window, code_dtype
from gpumi._engines.numba import launch, pair_counting, pick_counting, reducing
from gpumi._engines.numba.layout import Matrix, aligned_zeros, tabulated, unsigned
from gpumi._engines.numba.vectors import LANES
from gpumi._engines.pair_kernels import (
    MOST_PLANE_LEVELS,
    Lookups,
    PairKernels,
    PairSums,
    PickSums,
    rows_by_word,
    suits_bit_planes,
)
from gpumi._engines.threads import is_worker, run_all
from gpumi._statistics.target import Target

# An x86 processor without a vector population count takes several times as long for each pair of planes.
_PLANE_LEVELS = MOST_PLANE_LEVELS if get_host_cpu_features().get("avx512vpopcntdq", True) else 10
_MOST_CELLS = 1 << 22  # in a table that is scattered into
_MOST_POPCOUNTS = 64  # for each word; with more, counting the codes themselves is as fast
_MOST_ADDED_LEVELS = 128
_FEWEST_LEVEL_ROWS = 256  # with fewer, emptying the adders takes longer than scattering would
_CELLS_PER_ROW = 8  # tables with more cost more than sorting their rows
_TASK_ROWS = 1 << 21  # pairs x rows at the speed of scattering: less is not worth a thread
_STRIP_BYTES = 1 << 19  # of planes that each partner in turn is run against


class _Packed(NamedTuple):
    planes: HostArray
    counts: HostArray
    ends: HostArray
    rows: HostArray


class NumbaPairKernels(PairKernels):
    """Each form of the codes is made when first needed: a lazy selection may touch few columns."""

    def __init__(self, codes: HostArray, n_levels: int, target: Target, threads: int) -> None:
        self._codes, self._n_levels, self._threads = Matrix.of(unsigned(codes)), max(n_levels, 2), threads
        self._values, (n_rows, n_columns) = codes, codes.shape
        self._classes = np.zeros(n_rows, np.int32) if target.codes is None else target.codes.astype(np.int32)
        self._n_classes = target.n_classes
        is_narrow = codes.itemsize == 1 and n_levels <= _PLANE_LEVELS
        self._has_planes = is_narrow and suits_bit_planes(n_rows, n_levels, target.n_classes)
        if self._n_levels**2 * target.n_classes <= _MOST_CELLS:
            self.listed_cost = 1.0
        self.tile_cost = 0.002 * self._n_levels**2 if self._has_planes else self.listed_cost
        self._lock = threading.Lock()
        self._packed: _Packed | None = None
        self._by_column = np.empty((n_columns, n_rows), self._codes.data.dtype)
        self._rows: dict[int, list[HostArray]] = {}
        self._is_gathered = np.zeros(n_columns, bool)

    def tile(self, columns: slice, partners: PairKernels, places: HostArray, lookups: Lookups) -> PairSums | None:
        if not (isinstance(partners, NumbaPairKernels) and partners._has_planes):
            return None
        if not self._has_planes:
            return self._tile_by_rows(columns, partners, places, lookups)
        own, other = self._planes(), partners._planes()
        first, width = columns.start // LANES, columns.stop - columns.start
        n_strips = -(-width // LANES)
        pair, triple, extra = np.zeros((3, len(places), n_strips * LANES))
        shape = (self._n_levels, partners._n_levels, LANES)

        def run(strips: slice) -> None:
            cells, totals = aligned_zeros(2 * shape[0] * shape[1] * LANES, np.uint32).reshape(2, -1, LANES)
            scratch = np.empty(other.planes.shape[1:3], np.uint32), cells.reshape(shape), cells, totals
            pair_counting.sum_tile(
                own.planes, own.counts, (first + strips.start, first + strips.stop),
                other.planes, other.counts.ravel(), places, own.ends,
                *_terms(lookups), scratch, first, pair, triple, extra,
            )  # fmt: skip

        threads = self._threads_for(width * len(places) * self.tile_cost)
        step = -(-n_strips // threads)
        if len(places) > 1:
            step = min(step, _STRIP_BYTES // own.planes[0].nbytes)
        run_all(run, list(slices(n_strips, step)), threads)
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

    def with_pick(self, codes: HostArray, sizes: HostArray, *, is_corrected: bool) -> PickSums | None:
        (n_rows, n_columns), n_cells = self._codes.shape, self._n_levels * sizes.size
        if n_cells > min(max(_CELLS_PER_ROW * n_rows, 256), _MOST_CELLS // LANES):
            return None
        has_planes = self._has_planes and 0 < (self._n_levels - 1) * (len(sizes) - 1) <= _MOST_POPCOUNTS
        threads = self._threads_for(n_columns * (4 * self.tile_cost if has_planes else 1))
        step = min(-(-n_columns // (threads * LANES)), _MOST_CELLS // (n_cells * LANES)) * LANES
        share = max(threads * step // n_columns, 1)  # few columns leave threads to spare for their rows
        count = self._by_planes(codes, sizes) if has_planes else self._by_codes(codes, sizes, share)
        means = np.full((2 * is_corrected, n_rows + sizes.size), -1.0)  # threads that race write the same
        sums, terms = np.zeros((5, n_columns)), tabulated(n_rows.bit_length())
        pick_sizes = np.ascontiguousarray(sizes.sum(axis=2).T)

        def run(columns: slice) -> None:
            scratch, own = pick_counting.new_scratch(), tuple(sums[:, columns])
            pick_counting.sum_tables(count(columns), sizes, pick_sizes, terms, means, scratch, own)

        run_all(run, list(slices(n_columns, step)), threads)
        return PickSums(*sums)

    def _tile_by_rows(
        self, columns: slice, partners: NumbaPairKernels, places: HostArray, lookups: Lookups
    ) -> PairSums | None:
        """For too many levels for planes: adds up the rows of each partner's levels, but for its largest."""
        values, n_others = self._values[:, columns], partners._n_levels - 1
        is_worth_it = values.shape[1] >= LANES and len(values) >= _FEWEST_LEVEL_ROWS * n_others
        if self._n_classes > 1 or self._n_levels > _MOST_ADDED_LEVELS or not is_worth_it:
            return None
        values, window = np.ascontiguousarray(values), Window.of_codes(values.dtype, self._n_levels)
        threads, everyone = self._threads_for(values.shape[1] * len(places) / 8), np.arange(len(values), dtype=np.int32)
        totals = launch.count_groups(values, window, [everyone], threads).T
        partners._gathered(places)
        sums = np.zeros((2, len(places), values.shape[1]))
        for some in slices(len(places), _MOST_CELLS // max(len(values), n_others * totals.size)):
            groups = [rows for place in places[some] for rows in partners._minor_rows(place)]
            if not any(map(len, groups)):
                return None
            cells = launch.count_groups(values, window, groups, threads).T.reshape(-1, n_others, *totals.shape[1:])
            cells = np.concatenate([cells, (totals - cells.sum(axis=1))[:, None]], axis=1)
            for found, terms in zip(sums, lookups, strict=True):
                found[some] = 0 if terms is None else terms[cells].sum(axis=(1, 2))
        return PairSums(sums[0], *sums)

    def _minor_rows(self, place: int) -> list[HostArray]:
        """The rows of each of a gathered column's levels, but for the largest."""
        if place not in self._rows:
            marks = self._by_column[place] == np.arange(self._n_levels, dtype=np.uint8)[:, None]
            self._rows[place] = [
                np.flatnonzero(each).astype(np.int32) for each in sorted(marks, key=np.count_nonzero)[:-1]
            ]
        return self._rows[place]

    def _by_planes(self, codes: HostArray, sizes: HostArray) -> Callable[[slice], HostArray]:
        """What counts the tables of some columns."""
        own, n_others = self._planes(), len(sizes)
        levels = np.where(own.rows < 0, -1, codes[own.rows].astype(np.int8))
        words = np.packbits(levels == np.arange(n_others - 1, dtype=np.int8)[:, None], axis=1, bitorder="little")
        planes = np.ascontiguousarray(words.view("<u4").T)
        counts = np.repeat(sizes.reshape(n_others, -1).T.astype(np.uint32), LANES)

        def count(columns: slice) -> HostArray:
            tables = np.empty((n_others, self._n_classes, self._n_levels, columns.stop - columns.start), np.uint32)
            cells = aligned_zeros(self._n_levels * n_others * LANES, np.uint32).reshape(-1, n_others, LANES)
            first = columns.start // LANES
            pick_counting.count_tables(own.planes, own.counts, first, planes, counts, own.ends, cells, tables)
            return tables

        return count

    def _by_codes(self, codes: HostArray, sizes: HostArray, threads: int) -> Callable[[slice], HostArray]:
        classes = (codes.astype(np.int32) * self._n_classes + self._classes).astype(code_dtype(sizes.size))
        target, window = Target(classes, sizes.size), Window.of_codes(self._values.dtype, self._n_levels)

        def count(columns: slice) -> HostArray:
            tables = unsigned(launch.count(self._values[:, columns], window, target, threads).T)
            return tables.reshape(len(sizes), self._n_classes, *tables.shape[1:])[:, :, : self._n_levels]

        return count

    def _threads_for(self, pairs: float) -> int:
        if is_worker():
            return 1
        return max(min(self._threads, round(pairs * len(self._classes) / _TASK_ROWS)), 1)

    def _planes(self) -> _Packed:
        with self._lock:
            if self._packed is None:
                self._packed = self._pack()
            return self._packed

    def _pack(self) -> _Packed:
        matrix = self._codes
        rows, ends = rows_by_word(self._classes, matrix.shape[0], self._n_classes)
        n_strips = -(-matrix.shape[1] // LANES)
        planes, counts = (
            aligned_zeros(n_strips * depth * levels * LANES, np.uint32).reshape(n_strips, depth, levels, LANES)
            for depth, levels in ((len(rows) // LANES, self._n_levels - 1), (self._n_classes, self._n_levels))
        )

        def run(strips: slice) -> None:
            block = aligned_zeros(LANES * LANES, np.uint8)
            pair_counting.pack_planes(
                matrix.data, matrix.strides, matrix.shape[1], rows, ends, (strips.start, strips.stop),
                block, planes, counts,
            )  # fmt: skip

        threads = self._threads_for(matrix.shape[1] / 4)
        run_all(
            run, list(slices(n_strips, min(-(-n_strips // threads), 128 if matrix.strides[1] == 1 else 1))), threads
        )
        return _Packed(planes, counts, ends, rows)

    def _gathered(self, columns: HostArray) -> HostArray:
        """(columns, rows) codes, of which at least `columns` are filled in."""
        matrix = self._codes
        with self._lock:
            wanted = np.unique(columns[~self._is_gathered[columns]])
            rows = np.arange(matrix.shape[0] if len(wanted) else 0)

            def run(part: slice) -> None:
                gathered = np.empty((part.stop - part.start, len(rows)), matrix.data.dtype)
                reducing.gather_columns(matrix.data, matrix.strides, rows, wanted[part], gathered)
                self._by_column[wanted[part]] = gathered

            run_all(run, list(slices(len(wanted), 128)), self._threads_for(len(wanted)))
            self._is_gathered[wanted] = True
        return self._by_column


def _terms(lookups: Lookups) -> tuple[HostArray, HostArray]:
    return lookups.n_log_n, np.empty(0) if lookups.extra is None else lookups.extra
