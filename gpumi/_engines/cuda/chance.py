"""The permutation null on the device, without weights. chance.cuh describes the table. Nothing here waits."""

from __future__ import annotations

from typing import Any, NamedTuple

import cupy as cp

from gpumi._arrays import Array
from gpumi._engines.cuda.kernel import THREADS, Kernel
from gpumi._engines.cuda.tiling import WARP, ceil_div, power_of_two

_EXACT = 256
_OCTAVE = _EXACT // 2 + 5

CHANCE_TABLE = Kernel("chance.cu", "chance_table")


class ChanceTable(NamedTuple):
    values: Array  # (strata, pitch)
    side: int
    sizes: Array
    repeats: Array | None

    @classmethod
    def of(cls, sizes: Array, most_rows: int, repeats: Array | None = None, *, tests: bool = False) -> ChanceTable:
        """For (strata, classes) counts in C-ordered int64, of which no stratum has over `most_rows` in all.

        `repeats` says how many classes each count stands for. Only a table that `tests` can give variances.
        """
        n_strata, n_sizes = sizes.shape
        side = _side(most_rows)
        values = cp.empty((n_strata, cls.pitch(n_sizes, most_rows, tests)))
        team = min(power_of_two(n_sizes), WARP)
        grid = ceil_div(2 * side * team, THREADS), n_strata
        CHANCE_TABLE.launch(grid, THREADS, sizes, repeats, n_sizes, team, values, values.shape[1], side)
        return cls(values, side, sizes, repeats)

    @staticmethod
    def pitch(n_sizes: int, most_rows: int, tests: bool) -> int:
        """How many numbers a stratum takes."""
        return 1 + 2 * _side(most_rows) * (4 + 2 * n_sizes if tests else 1)

    @property
    def arguments(self) -> tuple[Any, ...]:
        """The table, its pitch, and the length of a side."""
        return self.values, self.values.shape[1], self.side


def _side(n_rows: int) -> int:
    return _EXACT + _OCTAVE * (n_rows // 2 // _EXACT).bit_length()
