"""Compiled twins of `ordered_tests` and `combined_excess`. On short, wide tables those cost more than the count.

Each step takes a tile of columns, which are the last axis of every array, so that it becomes vector instructions.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gpumi._arrays import Array
from gpumi._engines.finisher import Finisher
from gpumi._engines.numba.compiling import inline, kernel
from gpumi._engines.numba.layout import FlatMatrix
from gpumi._statistics.curves import ChiSquare, CurveTests, Order
from gpumi._statistics.entropy import ROUNDING
from gpumi._statistics.sums import Sums
from gpumi._statistics.three_tests import CAUTION, Scores, Test, all_three, combined_p_values

_FEW_COLUMNS = 1 << 14  # not worth compiling a kernel for, unless their tables are large
_FEW_CELLS = 1 << 20
_TILE = 128
_LINE, _PARABOLA, _SIZE = range(3)  # what is known of each level, and of each class
_ROWS, _USED, _BEFORE, _SECOND, _THIRD, _FOURTH = range(6)  # and of all together


class NumbaFinisher(Finisher):
    def __init__(self, n_columns: int = 0) -> None:
        """`n_columns` are those of the whole call, since its batches shrink with sparse input and with more threads."""
        self._is_wide = n_columns >= _FEW_COLUMNS

    def scores(self, sums: Sums, order: Order) -> Scores:
        if order != "ordered" or not self._is_wide or sums.class_counts is not None:
            return super().scores(sums, order)
        curves = self.curve_tests(sums, order)
        assert curves is not None
        table = self.table_test(sums)
        n_rows = float(sums.total[0])
        excess = np.empty(len(sums))
        tests = (*curves.trend, *curves.curve, table.excess, table.deviation)
        _combine(*tests, sums.mutual_info, n_rows, CAUTION, ROUNDING, excess)
        p_values = partial(_p_values, curves, table.p_values)
        return Scores(
            sums.mutual_info, excess, sums.n_levels, curves.correlation, table.excess / n_rows, None, p_values
        )

    def ordered_tests(self, tables: Array, *, is_binned: bool) -> CurveTests:
        is_worth_compiling = self._is_wide or len(tables) >= _FEW_COLUMNS or tables.size >= _FEW_CELLS
        if not is_worth_compiling or tables.dtype != np.int32:
            return super().ordered_tests(tables, is_binned=is_binned)
        n_columns, n_levels, n_classes = tables.shape
        found = np.empty((5, n_columns))
        shapes = [(3, n_levels), (3, n_classes), (6,), (6,), (4,), (8,)]
        by_cell = tables.T.reshape(-1, n_columns)  # the counting kernels mostly lay them out so
        cells = FlatMatrix.of(by_cell if by_cell.strides[1] == by_cell.itemsize else np.ascontiguousarray(by_cell))
        _test_tiles(cells.data, cells.strides[0], is_binned, found, *(np.empty((*each, _TILE)) for each in shapes))
        correlation = found[4] if is_binned or n_classes == 2 else np.full(n_columns, np.nan)
        return CurveTests(ChiSquare(*found[:2]), ChiSquare(*found[2:4]), correlation)


def _p_values(curves: CurveTests, of_table: Callable[[], Array]) -> Array:
    return combined_p_values(all_three(curves, Test(None, None, of_table)))()


@kernel
def _combine(
    trend: Any, trend_freedom: Any, curve: Any, curve_freedom: Any, table_excess: Any, table_deviation: Any,
    mutual_info: Any, n_rows: float, caution: int, rounding: float, excess: Any,
) -> None:  # fmt: skip
    """The twin of `combined_excess`."""
    for at in range(len(excess)):
        deviation = np.sqrt(trend_freedom[at] / 2)
        by_curve = (curve[at] - curve_freedom[at]) / 2 - caution * (np.sqrt(curve_freedom[at] / 2) - deviation)
        by_table = table_excess[at] - caution * max(table_deviation[at] - deviation, 0)
        best = min(max((trend[at] - trend_freedom[at]) / 2, by_curve, by_table), mutual_info[at] * n_rows)
        nats = (best if deviation > 0 else table_excess[at]) / n_rows
        excess[at] = nats if abs(nats) >= rounding else 0.0


@inline
def _clear(rows: Any) -> None:
    for row in range(rows.shape[0]):
        for at in range(_TILE):
            rows[row, at] = 0


@kernel
def _rank_curves(levels: Any, moments: Any) -> None:
    """Fills in each level's line and parabola, from its size."""
    _clear(moments)
    for level in range(levels.shape[1]):
        for at in range(_TILE):
            moments[_ROWS, at] += levels[_SIZE, level, at]
    for level in range(levels.shape[1]):
        for at in range(_TILE):
            size = levels[_SIZE, level, at]
            rank = moments[_BEFORE, at] + (size - moments[_ROWS, at]) / 2
            levels[_LINE, level, at] = rank
            moments[_BEFORE, at] += size
            moments[_USED, at] += size > 0
            moments[_SECOND, at] += size * rank * rank
            moments[_THIRD, at] += size * rank * rank * rank
            moments[_FOURTH, at] += size * rank * rank * rank * rank
    for at in range(_TILE):  # the line's scale, its skew and the parabola's scale take the places of the moments
        inverse = 1 / moments[_SECOND, at] if moments[_USED, at] > 1 else 0.0
        scale = np.sqrt(moments[_ROWS, at] * inverse)
        skew = moments[_THIRD, at] * inverse * scale
        variance = moments[_FOURTH, at] * moments[_ROWS, at] * inverse * inverse - skew * skew - 1
        moments[_SECOND, at] = scale
        moments[_THIRD, at] = skew
        moments[_FOURTH, at] = 1 / np.sqrt(variance) if moments[_USED, at] > 2 else 0.0
    for level in range(levels.shape[1]):
        for at in range(_TILE):
            line = levels[_LINE, level, at] * moments[_SECOND, at]
            levels[_LINE, level, at] = line
            levels[_PARABOLA, level, at] = (line * (line - moments[_THIRD, at]) - 1) * moments[_FOURTH, at]


@inline
def _squared_score(products: float, usual: float, observed: float) -> float:
    return products * products / max(usual, observed) if usual > 0 else 0.0


@kernel
def _test_tiles(
    tables: Any, pitch: int, is_binned: bool, found: Any,
    levels: Any, classes: Any, own: Any, target: Any, sums: Any, totals: Any,
) -> None:  # fmt: skip
    """Fill `found` with `CurveTests.arrays`, for tables that are laid out by class, level and column."""
    n_classes = classes.shape[1]
    n_levels = levels.shape[1]
    n_columns = found.shape[1]
    for start in range(0, n_columns, _TILE):
        width = min(_TILE, n_columns - start)
        _clear(levels[_SIZE])
        _clear(classes[_SIZE])
        for label in range(n_classes):
            for level in range(n_levels):
                first = (label * n_levels + level) * pitch + start
                for at in range(width):
                    count = tables[np.uint64(first + at)]
                    levels[_SIZE, level, at] += count
                    classes[_SIZE, label, at] += count
        _rank_curves(levels, own)
        if is_binned:
            _rank_curves(classes, target)
        _clear(totals)
        for label in range(n_classes):
            _clear(sums)
            for level in range(n_levels):
                first = (label * n_levels + level) * pitch + start
                for curve in range(2):
                    for at in range(width):
                        weighted = tables[np.uint64(first + at)] * levels[curve, level, at]
                        sums[curve, at] += weighted
                        sums[2 + curve, at] += weighted * levels[curve, level, at]
            if is_binned:
                _add_bin(sums, classes, label, totals)
            else:
                _add_class(sums, classes, label, own, totals)
        if is_binned:
            _finish_bins(own, target, totals, sums)
        else:
            _finish_classes(own, totals, sums)
        for row in range(4):
            for at in range(width):
                found[row, np.uint64(start + at)] = sums[row, at]
        for at in range(width):
            found[4, np.uint64(start + at)] = totals[0, at]


@inline
def _add_bin(sums: Any, classes: Any, label: int, totals: Any) -> None:
    """`totals` has the four sums of a x b, and then those of their squares."""
    for pair in range(4):
        for at in range(_TILE):
            curve = classes[pair % 2, label, at]
            totals[pair, at] += sums[pair // 2, at] * curve
            totals[4 + pair, at] += sums[2 + pair // 2, at] * curve * curve


@inline
def _finish_bins(own: Any, target: Any, totals: Any, tests: Any) -> None:
    """Leaves the correlation in the first row of `totals`."""
    for at in range(_TILE):
        n_rows = own[_ROWS, at]
        tests[0, at] = _squared_score(totals[0, at], n_rows, totals[4, at])
        tests[2, at] = tests[0, at]
        for pair in range(1, 4):
            tests[2, at] += _squared_score(totals[pair, at], n_rows, totals[4 + pair, at])
        tests[3, at] = max(min(own[_USED, at] - 1, 2), 0) * min(target[_USED, at] - 1, 2)
        tests[1, at] = min(tests[3, at], 1)
        totals[0, at] /= max(n_rows, 1)


@inline
def _add_class(sums: Any, classes: Any, label: int, own: Any, totals: Any) -> None:
    """`totals` has the correlation with the second class, the statistic of each curve, and the classes."""
    for at in range(_TILE):
        size = classes[_SIZE, label, at]
        share = size / max(own[_ROWS, at], 1)
        usual = size * (1 - share)
        for curve in range(2):
            observed = (1 - 2 * share) * sums[2 + curve, at] + share * size
            totals[1 + curve, at] += (1 - share) * _squared_score(sums[curve, at], usual, observed)
        totals[3, at] += size > 0
    if label == 1:
        for at in range(_TILE):
            spread = np.sqrt(classes[_SIZE, 0, at] * classes[_SIZE, 1, at])
            totals[0, at] = sums[_LINE, at] / spread if spread > 0 else 0.0


@inline
def _finish_classes(own: Any, totals: Any, tests: Any) -> None:
    for at in range(_TILE):
        tests[0, at] = totals[1, at]
        tests[1, at] = totals[3, at] - 1 if own[_USED, at] > 2 else 0.0
        tests[2, at] = totals[1, at] + totals[2, at]
        tests[3, at] = 2 * tests[1, at]
