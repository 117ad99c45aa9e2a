"""The Numba engine's work on sparse columns."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from gpumi._arrays import HostArray
from gpumi._columns.coders import Edges, largest_value
from gpumi._columns.quantiles import WEIGHT_ROUNDING, BinRule
from gpumi._engines.entries import PlacedEdges, SparseEngine, class_totals, like_lengths
from gpumi._engines.numba import entry_edges, entry_kernels
from gpumi._engines.numba.layout import tabulated
from gpumi._engines.threads import run_all
from gpumi._inputs.block import readable_dtype
from gpumi._inputs.stored import Stored
from gpumi._statistics.target import Target

_BANDS = 512  # few enough that the place being written in each stays in cache
_LISTED_VALUES = 256  # beyond this, sorting beats inserting
_SCRATCH_CELLS = 1 << 22
_MOST_TABULATED_ROWS = 1 << 24


class NumbaSparseEngine(SparseEngine):
    def by_columns(self, matrix: Any) -> Any:
        """Turn CSR into CSC in two steps: entries sent straight to a million columns would each miss the cache."""
        n_rows, n_columns = matrix.shape
        values = matrix.data.view(np.uint8) if matrix.dtype == bool else matrix.data
        if values.dtype != readable_dtype(values):
            return super().by_columns(matrix)
        csr = (values.view(f"u{values.itemsize}"), matrix.indices, matrix.indptr)
        shift = min((n_columns // _BANDS).bit_length(), 16)
        parts = _even_parts(matrix.indptr, self.threads)
        counts = np.zeros((len(parts), (n_columns >> shift) + 1), np.int64)
        index_type = np.int32 if max(n_rows, n_columns, matrix.nnz) < 2**31 else np.int64
        entries = (np.empty(matrix.nnz, csr[0].dtype), np.empty(matrix.nnz, index_type))
        offsets = np.empty(matrix.nnz, np.uint16)

        def count(part: int) -> None:
            first, last = matrix.indptr[list(parts[part])].tolist()
            entry_kernels.count_bands(matrix.indices, first, last, shift, counts[part])

        def deal(part: int) -> None:
            entry_kernels.deal_into_bands(csr, *parts[part], shift, cursors[part].copy(), entries, offsets)

        def sort(bands: tuple[int, int]) -> None:
            longest = np.diff(band_starts[bands[0] : bands[1] + 1]).max()
            scratch = tuple(np.empty(longest, each.dtype) for each in entries)
            for band in range(*bands):
                ends = indptr[1:][band << shift : (band + 1) << shift]
                entry_kernels.sort_band(entries, offsets, band_starts[band], band_starts[band + 1], scratch, ends)

        run_all(count, range(len(parts)), self.threads)
        band_starts = np.cumulative_sum(counts.sum(axis=0), include_initial=True)
        cursors = band_starts[:-1] + counts.cumsum(axis=0) - counts
        run_all(deal, range(len(parts)), self.threads)
        indptr = np.zeros(n_columns + 1, index_type)
        run_all(sort, _even_parts(band_starts, 4 * self.threads), self.threads)
        from scipy import sparse

        return sparse.csc_array((entries[0].view(matrix.dtype), entries[1], indptr), shape=matrix.shape)

    def has_fractions(self, stored: Stored) -> HostArray:
        found = np.zeros(len(stored.starts), bool)
        entry_kernels.find_fractions(stored.values, stored.starts, stored.stops, found)
        return found

    def distinct(self, block: Any) -> PlacedEdges:
        stored = block.stored
        listed = np.empty(np.minimum(stored.lengths + 1, _LISTED_VALUES).sum(), stored.values.dtype)
        firsts, counts = np.empty((2, len(stored.starts)), np.int64)
        entry_kernels.list_values(stored.values, stored.starts, stored.stops, _LISTED_VALUES, listed, firsts, counts)
        few, many = np.flatnonzero(counts), np.flatnonzero(counts == 0)
        for members, width in like_lengths(counts[few], 2):
            places = few[members]
            values = np.full((len(places), width), largest_value(listed.dtype), listed.dtype)
            entry_kernels.copy_ranges(listed, firsts[places], counts[places], values)
            yield places, Edges(values, np.zeros(values.shape, bool))
        for members, edges in super().distinct(block.take_columns(many)):
            yield many[members], edges

    def padded_values(self, stored: Stored, width: int) -> HostArray:
        rectangle = np.zeros((len(stored.starts), width), stored.values.dtype)
        entry_kernels.copy_ranges(stored.values, stored.starts, stored.lengths, rectangle)
        return rectangle

    def cut(self, ordered: HostArray, weights: HostArray | None, zero_weights: HostArray, bins: BinRule) -> Edges:
        n_columns, width = ordered.shape
        shape = (n_columns, 2 * min(width, bins.count) + 1)
        edges = np.full(shape, largest_value(ordered.dtype), ordered.dtype)
        opens = np.zeros(shape, bool)
        scratch = np.empty(width, ordered.dtype), np.empty(width)
        most = entry_edges.cut_columns(
            ordered, weights, zero_weights, bins.count, bins.n_rows or 0, WEIGHT_ROUNDING, scratch, (edges, opens)
        )
        return Edges(edges[:, :most].copy(), opens[:, :most].copy())

    def entry_codes(self, stored: Stored, edges: Edges) -> HostArray:
        codes = np.empty(stored.lengths.sum(), np.int64)
        entry_kernels.encode(stored.values, stored.starts, stored.stops, *_contiguous(edges), codes)
        return codes

    def count(self, block: Any, coder: Any, target: Target) -> Any:
        stored = block.stored
        if target.weights is not None or stored.n_rows >= 2**31:
            return super().count(block, coder, target)
        coder = self._as_edges(block, coder)
        tables = np.zeros((block.shape[1], target.n_classes, coder.n_codes), np.int32)
        sizes = class_totals(target, stored.n_rows)[0] if target.counts is None else target.counts
        entry_kernels.count_columns(tuple(stored), *_contiguous(coder), _classes(target, stored), sizes, tables)
        return tables.transpose(0, 2, 1)

    def count_reduced(self, block: Any, coder: Any, target: Any) -> tuple[HostArray, HostArray]:
        stored = block.stored
        shift = (target.n_classes - 1).bit_length()
        n_columns = len(stored.starts)
        n_cells = coder.n_codes << shift
        if target.weights is not None or n_cells > _SCRATCH_CELLS or stored.n_rows >= _MOST_TABULATED_ROWS:
            return super().count_reduced(block, coder, target)
        classes = _classes(target, stored)
        scratch = tuple(np.zeros(size + 1, np.int32) for size in (n_cells, n_cells, target.n_classes, target.n_classes))
        sums = np.empty(n_columns)
        level_counts = np.zeros((n_columns, coder.n_codes), np.int32)
        terms = tabulated(stored.n_rows.bit_length())
        entry_kernels.reduce_columns(
            tuple(stored), *_contiguous(coder), classes, target.counts, terms, shift, scratch, (sums, level_counts)
        )
        return sums + terms[target.counts].sum(), level_counts


def _even_parts(starts: HostArray, n_parts: int) -> list[tuple[int, int]]:
    """Ranges of the units that begin at `starts`, with about as many entries in each."""
    cuts = np.searchsorted(starts, np.arange(1, n_parts) * (int(starts[-1]) // n_parts)).tolist()
    return list(itertools.pairwise(sorted({0, *cuts, len(starts) - 1})))


def _classes(target: Target, stored: Stored) -> HostArray:
    return np.zeros(stored.n_rows, np.uint8) if target.codes is None else np.ascontiguousarray(target.codes)


def _contiguous(edges: Edges) -> tuple[HostArray, HostArray]:
    return np.ascontiguousarray(edges.values), np.ascontiguousarray(edges.opens)
