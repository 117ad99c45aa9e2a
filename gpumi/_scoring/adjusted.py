"""Scores some columns beside covariates or groups, from the sums of row values over their levels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from gpumi._arrays import Array, HostArray, to_host
from gpumi._columns.coders import Coder
from gpumi._counting.sweep import Counted
from gpumi._engines.array_api import Engine, LevelSummer
from gpumi._lazy import lazy
from gpumi._scoring.adjustment import Adjustment
from gpumi._statistics.adjusted import LevelSums, Residuals, adjusted_curve_tests, gaps_mislead, regression_table_test
from gpumi._statistics.curves import CurveTests, Order, label_tests
from gpumi._statistics.fold_sums import FoldValues
from gpumi._statistics.margins import is_lone
from gpumi._statistics.outcome import RowValues
from gpumi._statistics.target import Target
from gpumi._statistics.three_tests import Scores, Test, all_three, combined_excess

_ARRAYS_PER_GRAM = 4
_FEW_STRATA = 32  # up to so many, a matrix product parts the classes fastest
_ALL_ROWS = Target(None)

Summers = dict[tuple[bytes, bool], LevelSummer]  # that several jobs share, by the columns' positions and reading


def cells_per_column(adjustment: Adjustment, n_codes: int, order: Order) -> int:
    """About how many numbers `AdjustedColumns` holds for each column."""
    outcome = adjustment.outcome
    n_curves = len(outcome.curves.shares)
    n_strata = outcome.by_stratum.n_classes if order == "ordered" else 1
    cells = n_codes * (n_strata * (n_curves + 1) * (outcome.basis.shape[1] + 1) + 4 * adjustment.labels.n_classes)
    for each in adjustment.folds:
        cells += _ARRAYS_PER_GRAM * (len(each.folds) ** 2 + each.by_part.n_classes * n_codes * (n_curves + 1))
    return int(cells)


@dataclass(frozen=True)
class AdjustedColumns:
    """Columns that have a coder, and were counted against the adjustment's target."""

    engine: Engine
    adjustment: Adjustment
    counted: Counted
    order: Order
    summers: Summers | None = None

    def scores(self) -> Scores:
        entry, sums = self.counted
        table = self.engine.finisher.table_test(sums)
        mutual_info = sums.mutual_info
        if self.adjustment.is_by_regression:
            outcome = self.adjustment.outcome
            are_curves_classes = self.order is not None and not outcome.is_binned
            class_sums = self._curve_sums if are_curves_classes else self._sums(outcome.class_values, _ALL_ROWS)
            tables = self.engine.count(entry.block, self._coder, sums.target) if sums.tables is None else sums.tables
            table, statistic = regression_table_test(outcome, self._levels, class_sums, tables, table.deviation**2)
            mutual_info = statistic / self.engine.space.clip(sums.total, 1e-300)
        curves = self._curve_tests()
        tests = all_three(curves, table)
        if not self.adjustment.folds:
            return Scores.of(tests, curves, mutual_info, sums)
        ungrouped = combined_excess(tests, mutual_info, sums.total)
        return Scores.of(self._carried_over(tests), curves, mutual_info, sums)._replace(ungrouped_excess=ungrouped)

    def need_own_fit(self) -> HostArray:
        """Which columns have dropped gaps that make the fit on all rows wrong for their own; or one False."""
        if self.counted.sums.class_counts is None or self.adjustment.outcome.fit.regression.design is None:
            return np.zeros(1, bool)
        residuals = self._residuals if self.order == "ordered" else None
        return to_host(gaps_mislead(residuals, self._basis_sums, self._curve_sums))

    def _curve_tests(self) -> CurveTests | None:
        if self.order is None or not self.adjustment.covariates:
            return self.engine.finisher.curve_tests(self.counted.sums, self.order)
        if self.order == "labels":
            return label_tests(*self._levels.of_curves(self._curve_sums))
        return adjusted_curve_tests(self.adjustment.outcome, self._residuals, self._basis_sums, self._curve_sums)

    def _carried_over(self, tests: Sequence[Test]) -> list[Test]:
        """The tests as far as they carry over between folds. With both groups and time, the stricter holds."""
        xp = self.engine.space.xp
        strictest = list(tests)
        for values in self.adjustment.folds:
            grams, is_clock = self._grams(values)
            for place, gram in enumerate(grams):
                so_far = strictest[place]
                found = values.folds.carried_over(tests[place]._replace(p_values=so_far.p_values), gram, is_clock)
                strictest[place] = found._replace(excess=xp.minimum(found.excess, so_far.excess))
        return strictest

    def _grams(self, values: FoldValues) -> tuple[list[Array], Array | None]:
        """For each test, the products of its sums between folds; and which columns only tell the time."""
        xp = self.engine.space.xp
        is_ordered = self.order == "ordered"
        sums = self._sums(values.curve_values, values.by_part if is_ordered else values.by_fold)[..., 0]
        by_fold = values.by_folds(sums) if is_ordered else sums
        weights = by_fold[..., :1]
        lone = self._levels.is_lone if self.adjustment.covariates else self._lone_levels(xp.sum(weights, axis=(1, 3)))
        if self.adjustment.labels.is_binned:
            batches = self.engine.batches(values.class_values.shape[1], _ARRAYS_PER_GRAM * math.prod(weights.shape))
            n_at_once = next(batches).stop
            parts = (self._summer(values.by_fold, each) for each in values.class_values.parts(n_at_once))
            table = sum(values.level_gram(weights, each, lone) for each in parts)
        else:
            table = values.level_gram(weights, by_fold[..., 1:], lone)

        if self.order is None:
            return [table], None
        if not is_ordered:
            return [*(values.level_gram(weights, by_fold[..., 1:stop], lone) for stop in (2, 3)), table], None
        if self.adjustment.covariates:
            residuals = self._residuals
        else:
            residuals = Residuals.of(xp.sum(weights, axis=1)[:, None, :, :, None], has_missing=self._has_missing)
        trend, curve, is_clock = values.curve_grams(residuals, sums)
        return [trend, curve, table], is_clock

    def _lone_levels(self, weights: Array) -> Array:
        """Which levels hold one row, from (columns, codes) weights. With importances, none is said to.

        Such levels never agree between folds, so nothing is lost by leaving them apart.
        """
        return is_lone(weights[:, : self._n_levels], None) & (not self.adjustment.outcome.rows.are_importances)

    @lazy
    def _residuals(self) -> Residuals:
        return Residuals.of(self._basis_sums, has_missing=self._has_missing)

    @lazy
    def _levels(self) -> LevelSums:
        return LevelSums.of(self._basis_sums, self._n_levels)

    @lazy
    def _basis_sums(self) -> Array:
        return self._sums(self.adjustment.outcome.basis_values, self._strata)

    @lazy
    def _curve_sums(self) -> Array:
        return self._sums(self.adjustment.outcome.curve_values, self._strata)

    @property
    def _strata(self) -> Target:
        """The groups that sums are kept apart for. Only curves are centred within strata."""
        return self.adjustment.outcome.by_stratum if self.order == "ordered" else _ALL_ROWS

    @property
    def _is_from_tables(self) -> bool:
        return self.adjustment.row_of_each_class is not None and self.counted.sums.tables is not None

    @property
    def _coder(self) -> Coder:
        assert self.counted.entry.coder is not None
        return self.counted.entry.coder

    @property
    def _has_missing(self) -> bool:
        """Whether the last code of the sums stands for gaps. Counted tables have left out those that are dropped."""
        return self._coder.has_missing and not (self._is_from_tables and self.counted.sums.class_counts is not None)

    @property
    def _n_levels(self) -> int:
        """The number of codes that count, which leaves out that of dropped gaps."""
        return self._coder.n_codes - (self._coder.has_missing and self.adjustment.call.keywords.missing == "drop")

    @lazy
    def _summer(self) -> LevelSummer:
        entry = self.counted.entry
        known = {} if self.summers is None else self.summers
        key = entry.block.positions.tobytes(), entry.is_binned
        if key not in known:
            known[key] = self.engine.level_summer(entry.block, self._coder)
        return known[key]

    def _sums(self, values: RowValues, groups: Target) -> Array:
        """The sums of the row values, shaped (columns, groups, codes, curves, any)."""
        xp = self.engine.space.xp
        add_up = self._from_tables if self._is_from_tables else partial(self._summer, groups)
        parts = [add_up(each) for each in values.parts()]
        sums = parts[0] if len(parts) == 1 else xp.concat(parts, axis=3)
        return xp.reshape(sums, (*sums.shape[:3], *values.shape[1:]))

    def _from_tables(self, values: Array) -> Array:
        """The sums by stratum, from the counted tables, with no second look at the rows."""
        space = self.engine.space
        xp = space.xp
        sums = self.counted.sums
        of_classes = space.lookup(values, space.put(self.adjustment.row_of_each_class))
        tables = space.cast(sums.tables, "float64")
        strata = sums.target.stratum_of
        assert strata is not None
        if strata[-1] < _FEW_STRATA:
            is_in_stratum = space.put((strata[:, None] == np.arange(strata[-1] + 1)).astype(np.float64))
            by_stratum = xp.reshape(is_in_stratum[:, :, None] * of_classes[:, None, :], (len(strata), -1))
            return xp.moveaxis(xp.reshape(tables @ by_stratum, (*tables.shape[:2], -1, values.shape[1])), 2, 1)
        by_stratum = sums.target.by_stratum(tables[:, :, None, :] * xp.matrix_transpose(of_classes))
        return xp.moveaxis(by_stratum, 3, 1)
