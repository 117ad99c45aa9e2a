"""Launches the steps of a selection. picker.cu describes the arrays."""

from __future__ import annotations

import cupy as cp
import numpy as np

from gpumi._arrays import Array
from gpumi._engines.cuda import launch
from gpumi._engines.cuda.chance import ChanceTable
from gpumi._engines.cuda.kernel import Kernel, hardware
from gpumi._engines.cuda.matrix import DeviceMatrix, zeroed
from gpumi._engines.cuda.pool import free_bytes
from gpumi._engines.cuda.tiling import PACK_BYTES, WARP, block_threads, ceil_div, power_of_two
from gpumi._engines.pair_kernels import Candidates, Picker
from gpumi._statistics.entropy import n_log_n

PICK_BEST = Kernel("picker.cu", "pick_best")
WEIGH_CANDIDATES = Kernel("picker.cu", "weigh_candidates")

_SCRATCH_BYTES = 8 * WARP
_SPAN = 128  # rows
_MOST_PACKED_LEVELS = 4
_MOST_PACKED_CELLS = 32  # each takes a population count for 32 rows; with more, an atomic for each row is cheaper
_MOST_KEYS = (1 << 16) - 1
_BLOCK_ROWS = 1 << 15  # that a block gives keys to: each must first find the pick for itself
_THREAD_ROWS = 512  # enough to repay a thread's part in the sums
_THREAD_BYTES = 64  # of shared memory: with more, too few threads would fit on a multiprocessor
_COPIED_WORDS = 2048  # the most in a table with its copies


class CudaPicker(Picker):
    def __init__(self, candidates: Candidates) -> None:
        self._candidates = candidates
        classes = candidates.classes
        self._n_rows = candidates.codes[0].shape[0]
        self._n_candidates = len(candidates.positions)
        self._n_levels = max(candidates.n_levels)
        self._n_strata = candidates.n_strata
        n_labels = classes.n_classes // self._n_strata
        self._shape = self._n_levels, self._n_strata, n_labels, max(self._n_levels, n_labels)
        self._classes = None if classes.codes is None else cp.ascontiguousarray(classes.codes, dtype=np.int32)
        self._pitch = ceil_div(self._n_rows, _SPAN) * _SPAN
        self._n_keys = self._n_levels * classes.n_classes
        self._packed_levels = min(_MOST_PACKED_LEVELS, _MOST_PACKED_CELLS // self._n_keys)  # the most that count packed
        self._starts = np.cumsum([0, *(each.shape[1] for each in candidates.codes)]).tolist()
        self._codes = cp.empty((self._n_candidates, self._pitch), np.uint8)
        counts = cp.arange(self._pitch + 1)
        rows = counts[: self._pitch] % self._n_rows
        self._n_log_n = n_log_n(counts)
        for codes, start, stop in zip(candidates.codes, self._starts, self._starts[1:], strict=False):
            launch.transpose(DeviceMatrix.of(codes.values), rows, self._codes[start:stop])
        self._keys, self._masks, self._sizes, self._terms, self.found = zeroed(
            ((self._pitch,), np.uint16),
            ((self._n_keys, self._pitch // 32), np.uint32) if min(candidates.n_levels) <= self._packed_levels else None,
            ((2, (self._n_levels + 1) * self._n_strata, self._shape[3]), np.int64),
            ((2, 5, self._n_candidates), np.float64),
            ((self._n_candidates, 2), np.float64),
        )

    @staticmethod
    def suits(candidates: Candidates) -> bool:
        """Whether a table fits in shared memory, and a copy of the codes in the rest."""
        widest = max(candidates.n_levels)
        n_bytes = len(candidates.positions) * (candidates.codes[0].shape[0] + _SPAN)
        n_keys = widest * candidates.classes.n_classes
        fits = _shared_bytes(widest, candidates.n_strata, n_keys, 1) <= hardware().shared_bytes
        are_bytes = all(each.dtype == np.uint8 and not each.is_sparse for each in candidates.codes)
        return are_bytes and fits and n_keys + candidates.n_strata <= _MOST_KEYS and 2 * n_bytes < free_bytes()

    def pick(self, step: int, scores: Array, tier: Array, kept: int) -> None:
        threads = block_threads(max(self._n_candidates, self._n_rows) // 16, 1024)
        PICK_BEST.launch(
            (min(ceil_div(self._n_rows, _BLOCK_ROWS), hardware().multiprocessors),), threads,
            cp.ascontiguousarray(scores), tier, self._candidates.positions, self._n_candidates, kept,
            self._codes, self._pitch, self._n_rows, self._classes, *self._shape,
            self.found[step], self._keys, self._masks, self._sizes[step % 2], self._sizes[1 - step % 2],
            shared_bytes=_SCRATCH_BYTES + 4 * (self._n_keys + 1),
        )  # fmt: skip

    def terms(self, step: int, relevance: Array, tier: Array, deviations: float | None, *, is_corrected: bool) -> Array:
        sizes = self._sizes[step % 2]
        terms = self._terms[min(step, 1)]
        chance = ChanceTable.of(sizes, self._n_rows).arguments if is_corrected else (None, 0, 0)
        for n_levels, start, stop in zip(self._candidates.n_levels, self._starts, self._starts[1:], strict=False):
            room = min(_COPIED_WORDS, self._n_rows // 4) // ((self._n_keys + 1) * n_levels)
            copies = min(power_of_two(room + 1) // 2 or 1, WARP)
            shared_bytes = _shared_bytes(n_levels, self._n_strata, self._n_keys, copies)
            WEIGH_CANDIDATES.launch(
                (stop - start,), self._threads(stop - start, shared_bytes),
                self._codes, self._pitch, self._n_rows, start, n_levels, copies, self._keys,
                self._masks if n_levels <= self._packed_levels else None,
                *self._shape, sizes, self._n_log_n, *chance, self.found[step], relevance,
                float(deviations or 0), int(deviations is not None), self._n_candidates, terms, tier,
                shared_bytes=shared_bytes,
            )  # fmt: skip
        return terms

    def _threads(self, n_columns: int, shared_bytes: int) -> int:
        filling = 2048 * hardware().multiprocessors // n_columns
        wanted = max(self._n_rows // _THREAD_ROWS, shared_bytes // _THREAD_BYTES, filling)
        return block_threads(min(wanted, self._n_rows // (4 * PACK_BYTES)), 512)


def _shared_bytes(n_levels: int, n_strata: int, n_keys: int, copies: int) -> int:
    return _SCRATCH_BYTES + 4 * n_levels * (n_strata + (n_keys + 1) * copies)
