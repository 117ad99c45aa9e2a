"""The CUDA engine's walks over the entries of sparse columns."""

from __future__ import annotations

from typing import Any

import cupy as cp
import numpy as np

from gpumi._arrays import Array, HostArray, to_host
from gpumi._columns.coders import Edges
from gpumi._engines.cuda.kernel import Kernel
from gpumi._engines.cuda.launch import DeviceCoding
from gpumi._engines.cuda.matrix import PLAIN_FORMATS, Format
from gpumi._engines.entries import SparseEngine
from gpumi._inputs.stored import Stored
from gpumi._statistics.target import Target

_CELLS_PER_ENTRY = 16  # tables with more cost more than sorting the entries,
_FEW_CELLS = 1 << 20  # unless they are so small

FIND_FRACTIONS = Kernel("entries.cu", "find_fractions", (("Float32", "Float64"),))
ENCODE_ENTRIES = Kernel("entries.cu", "encode_entries", (PLAIN_FORMATS,))
COUNT_ENTRIES = Kernel("entries.cu", "count_entries", (PLAIN_FORMATS,))


class CudaSparseEngine(SparseEngine):
    def has_fractions(self, stored: Stored) -> HostArray:
        found = cp.zeros(len(stored.starts), np.uint32)
        _walk(FIND_FRACTIONS, stored, found)
        return np.asarray(to_host(found) > 0)

    def entry_codes(self, stored: Stored, edges: Edges) -> Array:
        codes = cp.empty(int(stored.lengths.sum()), np.int64)
        _walk(ENCODE_ENTRIES, stored, *self._limits(stored, edges), codes)
        return codes

    def count_entries(self, stored: Stored, edges: Edges, target: Target) -> tuple[Array, Array | None]:
        if stored.rows.dtype != np.int32:
            return super().count_entries(stored, edges, target)
        shape = (edges.n_codes, target.n_classes, len(stored.starts))
        classes = None if target.codes is None else cp.ascontiguousarray(target.codes, dtype=np.int32)
        weights = None if target.weights is None else cp.ascontiguousarray(target.weights)
        counts = cp.zeros(shape, np.int64)
        totals = None if weights is None else cp.zeros(shape, np.float64)
        rows = (stored.rows, classes, target.n_classes, weights)
        _walk(COUNT_ENTRIES, stored, *self._limits(stored, edges), *rows, counts, totals)
        return counts.transpose(2, 0, 1), None if totals is None else totals.transpose(2, 0, 1)

    def count_reduced(self, block: Any, coder: Any, target: Any) -> tuple[Array, Array]:
        most_cells = min(_CELLS_PER_ENTRY * int(block.stored.lengths.sum()) + _FEW_CELLS, self.table_cells)
        if block.shape[1] * coder.n_codes * target.n_classes > most_cells:
            return super().count_reduced(block, coder, target)
        return self.reduce(self.count(block, coder, target), block.shape[0])

    def _limits(self, stored: Stored, edges: Edges) -> tuple[Any, ...]:
        return DeviceCoding.of(edges, stored.values.dtype, len(stored.starts), self.space).arguments


def _walk(kernel: Kernel, stored: Stored, *arguments: Any) -> None:
    format = Format.of(stored.values.dtype)
    ends = np.cumsum(stored.lengths)
    if ends.any():
        source = (stored.values.view(format.stored), cp.asarray(np.stack([ends, stored.stops - ends])), len(ends))
        kernel.launch_threads(int(ends[-1]), *source, *arguments, variant=[format.name])
