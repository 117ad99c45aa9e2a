"""Scores, p-values and measures, on the device. Only the arrays that are handed to the user make the host wait."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import cupy as cp
import numpy as np

from gpumi._arrays import Array, HostArray, Space, to_host
from gpumi._engines.cuda.chance import ChanceTable
from gpumi._engines.cuda.kernel import Kernel, hardware
from gpumi._engines.cuda.matrix import element_strides
from gpumi._engines.cuda.tiling import WARP, block_threads, ceil_div, power_of_two
from gpumi._engines.finisher import Finisher
from gpumi._statistics.curves import Order
from gpumi._statistics.entropy import TIE, Correction, Entropies, Normalize, entropy_of_counts
from gpumi._statistics.labels import EXACT_IN_FLOAT32, Field, LabelScores, LabelSizes, LabelTables
from gpumi._statistics.null import padded_strata
from gpumi._statistics.sums import Sums
from gpumi._statistics.target import Target
from gpumi._statistics.three_tests import CAUTION, SHARES, Scores, Test

# The rows that finish.cu fills.
_MUTUAL_INFO, _TABLE_EXCESS, _MEAN, _LEVELS, _EXCESS, _TREND = range(6)
_N_ROWS = 14
_LABEL_FIELDS = {"mutual_info": _MUTUAL_INFO, "excess": _EXCESS, "trend": _TREND, "p_values": _N_ROWS}
_MOST_CODES = 4096  # one thread walks a column's levels
_MOST_LABEL_CODES = 256  # the tables against labels are kept
_MOST_STRATA = 4096
_MOST_TABLE_CELLS = 1 << 23
_BUSY_THREADS = 1024  # for each multiprocessor

SCORE_COLUMNS = Kernel("finish.cu", "score_columns")
CURVE_COLUMNS = Kernel("curves.cu", "curve_columns", (("u32", "u64"),))
SCORE_LABELS = Kernel("labels.cu", "score_labels", (("float", "double"),))
TEST_COLUMNS = Kernel("finish.cu", "test_columns")
MEASURE_COLUMNS = Kernel("finish.cu", "measure_columns")
ADJUST_P_VALUES = Kernel("finish.cu", "adjust_p_values")


class CudaFinisher(Finisher):
    """Finishes on the device, but for importances, class counts for each column, and very many levels or strata."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self._tables: weakref.WeakKeyDictionary[Target, ChanceTable | None] = weakref.WeakKeyDictionary()

    def release(self) -> None:
        """A result that keeps this finisher needs no table."""
        self._tables.clear()

    def entropies(self, sums: Sums, correction: Correction = None) -> Entropies:
        if sums.class_counts is not None or correction == "miller_madow":
            return super().entropies(sums, correction)
        return Entropies(*_measured(sums)[:3])

    def information(self, sums: Sums, normalize: Normalize, correction: Correction) -> Array:
        if sums.class_counts is None and normalize is None and correction is None:
            return _measured(sums)[3]
        expected = 0.0
        if correction == "chance":
            found = self._table_scores(replace(sums, lone_counts=None))
            expected = sums.expected if found is None else found[_MEAN] / float(sums.target.host_counts.sum())
        return self.entropies(sums, correction).normalized(normalize, expected)

    def scores(self, sums: Sums, order: Order) -> Scores:
        if order == "labels" or sums.target.weights is not None or (found := self._table_scores(sums)) is None:
            return super().scores(sums, order)
        p_values = partial(_p_values, found, has_curves=order is not None)
        mutual_info, table_excess = found[_MUTUAL_INFO], found[_TABLE_EXCESS]
        levels = found[_LEVELS].view(np.int64)
        if order is None:
            return Scores(mutual_info, table_excess, levels, None, table_excess, None, p_values)
        _add_curves(sums, found)
        return Scores(mutual_info, found[_EXCESS], levels, found[_TREND], table_excess, None, p_values)

    def label_scores(self, tables: LabelTables, reduce: Callable[[Array, int], tuple[Array, Array]]) -> LabelScores:
        """Narrow tables take about the room of what follows from them, so they are kept, and a field is one launch."""
        if tables.level_counts.shape[1] > _MOST_LABEL_CODES:
            return partial(_uploaded, super().label_scores(tables, reduce))
        dtype = np.float32 if tables.sizes.n_rows <= EXACT_IN_FLOAT32 else np.float64
        positives = [each.astype(dtype, copy=False) for each in tables.positives]
        return partial(_label_field, tables._replace(positives=positives))

    def table_test(self, sums: Sums) -> Test:
        if (found := self._table_scores(sums)) is None:
            return super().table_test(sums)
        statistic = found[_TABLE_EXCESS] * sums.total + found[_MEAN]
        return Test.of_table(statistic, found[_MEAN], partial(_p_values, found, has_curves=False))

    def reported(self, mutual_info: Array, excess: Array, unit: float) -> tuple[HostArray, HostArray]:
        both = cp.stack([cp.maximum(excess, 0.0), mutual_info])
        scores, mutual_info = to_host(both if unit == 1 else both / unit)
        return scores, mutual_info

    def order(self, excess: Array) -> HostArray:
        order = cp.argsort(-excess)
        ranked = cp.take(excess, order)
        ties = cp.cumsum(cp.diff(cp.concatenate([ranked[:1], ranked])) < -TIE)
        return to_host(cp.sort(ties * len(order) + order) % len(order))

    def q_values(self, p_values: Array) -> HostArray:
        n = len(p_values)
        threads = block_threads(n, 1024)
        order = cp.argsort(p_values)
        minima = cp.empty(ceil_div(n, threads))
        adjusted = cp.empty(n)
        for out in (None, adjusted):
            ADJUST_P_VALUES.launch((len(minima),), threads, p_values, order, n, minima, out, shared_bytes=8 * threads)
        return to_host(adjusted)

    def _table(self, sums: Sums) -> ChanceTable | None:
        """One for each target, for as long as that lives. None where the host must take over."""
        target = sums.target
        inner = sums.by_stratum or sums
        is_plain = (target.weights is None or target.are_counts) and sums.class_counts is sums.level_repeats is None
        if not is_plain or inner.level_strata is not None or sums.level_counts.shape[1] > _MOST_CODES:
            return None
        if target not in self._tables:
            self._tables[target] = _table_of(target)
        return self._tables[target]

    def _table_scores(self, sums: Sums) -> Array | None:
        """The rows of finish.cu, as far as the table test fills them."""
        if (table := self._table(sums)) is None:
            return None
        target = sums.target
        inner = sums.by_stratum or sums
        found = cp.empty((_N_ROWS, len(sums)))
        firsts = None
        if sums.lone_counts is not None:
            strata = np.zeros(target.n_classes) if target.stratum_of is None else target.stratum_of
            firsts = cp.asarray(np.searchsorted(strata, np.arange(len(table.sizes) + 1)))
        team = _team(len(sums), table.sizes.size)
        SCORE_COLUMNS.launch_threads(
            len(sums) * team,
            *(*_log_sums(sums), *sums.level_counts.shape, target.host_entropy, float(target.host_counts.sum())),
            *(*_strided(sums.level_counts), *_strided(inner.level_counts), *_strided(sums.lone_counts), firsts),
            *(*table.arguments, len(table.sizes), table.sizes, table.repeats, table.sizes.shape[1]),
            *(team, found),
        )
        return found


def _table_of(target: Target) -> ChanceTable | None:
    if target.stratum_of is None:
        sizes, repeats = (each[None, :] for each in np.unique(target.host_counts, return_counts=True))
    else:
        sizes = padded_strata(target.host_counts, target.stratum_of)[0]
        repeats = np.ones(sizes.shape)
    most_rows = int((sizes * repeats).sum(axis=1).max())
    if len(sizes) > min(_MOST_STRATA, _MOST_TABLE_CELLS // ChanceTable.pitch(sizes.shape[1], most_rows, True)):
        return None
    both = cp.asarray(np.array([sizes, repeats], np.int64))
    return ChanceTable.of(both[0], most_rows, both[1], tests=True)


def _add_curves(sums: Sums, found: Array) -> None:
    """Fills the rest of the rows, from the tables."""
    tables = sums.tables
    target = sums.target
    n_present = tables.shape[1] - (sums.missing is not None)
    team = _team(len(sums), target.n_classes)
    CURVE_COLUMNS.launch_threads(
        len(sums) * team,
        *(tables, *tables.shape, n_present, *element_strides(tables)),
        *(*_strided(sums.level_counts), cp.asarray(target.counts, np.int64), int(target.is_binned)),
        *(float(target.host_counts.sum()), float(CAUTION), team, found),
        variant=[f"u{8 * tables.itemsize}"],
    )


def _label_field(tables: LabelTables, field: Field, labels: slice) -> Array:
    n_rows = tables.sizes.n_rows
    n_columns, n_codes = tables.level_counts.shape
    n_positive, kinds = np.unique(tables.sizes.n_positive[labels], return_inverse=True)
    with Space.of(tables.level_counts).current():
        sizes = cp.asarray(LabelSizes(n_positive, n_rows).class_counts)
        table = ChanceTable.of(sizes, n_rows, tests=field == "p_values")
        kinds = cp.asarray(kinds.astype(np.int64))
        found = cp.empty((n_columns, len(kinds)))
        columns = slice(0, 0)
        for positives in (each[:, :, labels] for each in tables.positives):
            columns = slice(columns.stop, columns.stop + len(positives))
            SCORE_LABELS.launch_threads(
                len(positives) * len(kinds),
                *(positives, *positives.shape, *element_strides(positives)),
                *(*_strided(tables.level_counts[columns]), kinds, sizes, *table.arguments),
                *(n_codes - tables.has_missing, int(tables.is_ordered), int(tables.pools_lone)),
                *(float(CAUTION), *SHARES, _LABEL_FIELDS[field], found[columns]),
                variant=["float" if positives.itemsize == 4 else "double"],
            )
    return found


def _uploaded(scores: LabelScores, field: Field, labels: slice) -> Array:
    return cp.asarray(scores(field, labels))


def _p_values(found: Array, *, has_curves: bool) -> Array:
    n_columns = found.shape[1]
    with Space.of(found).current():
        p_values = cp.empty(n_columns)
        TEST_COLUMNS.launch_threads(n_columns, found, n_columns, int(has_curves), *SHARES, p_values)
    return p_values


def _measured(sums: Sums) -> list[Array]:
    target = sums.target
    found = cp.empty((4, len(sums)))
    counts = target.host_counts
    given = 0.0 if target.stratum_of is None else float(entropy_of_counts(target.by_stratum(counts)))
    arguments = (*_log_sums(sums), len(sums), target.host_entropy, given, float(counts.sum()), found)
    MEASURE_COLUMNS.launch_threads(len(sums), *arguments)
    return [found[row] for row in range(4)]


def _team(n_columns: int, n_tasks: int) -> int:
    """How many lanes share each column's tasks: one, if the columns alone fill the device."""
    wanted = ceil_div(hardware().multiprocessors * _BUSY_THREADS, n_columns)
    return min(power_of_two(min(wanted, n_tasks)), WARP)


def _log_sums(sums: Sums) -> tuple[Array, Array]:
    return cp.ascontiguousarray(sums.cell_sum), cp.ascontiguousarray((sums.by_stratum or sums).level_sum)


def _strided(counts: Array | None) -> tuple[Any, ...]:
    if counts is None:
        return None, 0, 0
    counts = counts.astype(np.int64, copy=False)
    return counts, *element_strides(counts)
