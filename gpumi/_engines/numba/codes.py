"""An array of codes, in each form that the pair kernels take."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpumi._arrays import HostArray, slices
from gpumi._columns.coders import Window
from gpumi._engines.numba import launch, reducing, row_lists
from gpumi._engines.numba.bitmaps import BitForm, Bitmaps
from gpumi._engines.numba.layout import FlatMatrix, unsigned
from gpumi._engines.threads import run_all
from gpumi._lazy import lazy
from gpumi._statistics.target import Target

FormOf = Callable[[int, int], BitForm]

_GATHERED_COLUMNS = 128  # by one thread at a time


class Packed(NamedTuple):
    columns: slice
    form_of: FormOf
    bitmaps: Bitmaps
    margins: HostArray  # (strips, classes, levels, LANES)

    def serves(self, columns: slice, form_of: FormOf) -> bool:
        return form_of == self.form_of and self.columns.start <= columns.start < columns.stop <= self.columns.stop


class Codes:
    """Each form is made when first needed: a lazy selection may touch few columns."""

    def __init__(self, values: HostArray, n_levels: int, target: Target, threads: int) -> None:
        self.n_rows, self.n_columns = values.shape
        self.n_levels = max(n_levels, 2)
        self.n_classes = target.n_classes
        self.classes = np.zeros(self.n_rows, np.uint32) if target.codes is None else target.codes.astype(np.uint32)
        self.values = unsigned(values)
        self.matrix = FlatMatrix.of(self.values)
        self._target = target
        self._threads = threads
        self._lock = threading.Lock()
        self._packed: Packed | None = None
        self._by_column = np.empty((self.n_columns, self.n_rows), self.values.dtype)
        self._is_gathered = np.zeros(self.n_columns, bool)

    @lazy
    def sizes(self) -> HostArray:
        """(columns, levels, classes) counts."""
        window = Window.of_codes(self.values.dtype, self.n_levels)
        return launch.count(self.values, window, self._target, self._threads)[:, : self.n_levels]

    def packed(self, columns: slice, form_of: FormOf) -> Packed:
        """Bitmaps of at least these columns. The latest are kept, since tile after tile has the same columns."""
        with self._lock:
            if self._packed is None or not self._packed.serves(columns, form_of):
                self._packed = None  # so that both are never held
                form = form_of(columns.stop - columns.start, self.n_levels)
                bitmaps = Bitmaps.of(self.values[:, columns], self.n_levels, form, self._threads)
                order = np.argsort(self.classes, kind="stable")
                ends = np.cumsum(np.bincount(self.classes, minlength=self.n_classes))
                lists = row_lists.of_groups(np.split(order, ends[:-1]), self.n_rows, form.pitch)
                self._packed = Packed(columns, form_of, bitmaps, bitmaps.count_groups(lists, self._threads))
            return self._packed

    def by_column(self, columns: HostArray, threads_for: Callable[[int], int]) -> HostArray:
        """(columns, rows) codes, of which at least `columns` are filled in."""

        def gather(part: slice) -> None:
            found = np.empty((part.stop - part.start, self.n_rows), self.values.dtype)
            reducing.gather_columns(self.matrix.data, self.matrix.strides, np.arange(self.n_rows), wanted[part], found)
            self._by_column[wanted[part]] = found

        with self._lock:
            wanted = np.unique(columns[~self._is_gathered[columns]])
            run_all(gather, list(slices(len(wanted), _GATHERED_COLUMNS)), threads_for(len(wanted)))
            self._is_gathered[wanted] = True
        return self._by_column
