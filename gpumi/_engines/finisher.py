"""From sums to what a caller gets. This one evaluates the null on the host; an engine may supply its own."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from gpumi._arrays import HOST, Array, HostArray, Space
from gpumi._statistics import significance
from gpumi._statistics.curves import CurveTests, Order, in_effective_rows, label_tests_of_sums, ordered_tests
from gpumi._statistics.entropy import Correction, Entropies, Normalize
from gpumi._statistics.labels import LabelScores, LabelTables, score_labels
from gpumi._statistics.sums import Sums
from gpumi._statistics.three_tests import Scores, Test, all_three, already

_MOST_KEPT_MARGINS = 80  # for each column; with more, p-values take less room than what they come from


class Finisher:
    """Turns sums into results. It holds no data of a call, so a result may keep it for what is worked out later."""

    space: Space = HOST  # where the arrays of all columns are joined, and wait

    def entropies(self, sums: Sums, correction: Correction = None) -> Entropies:
        return sums.entropies(correction)

    def information(self, sums: Sums, normalize: Normalize, correction: Correction) -> Array:
        return sums.information(normalize, correction)

    def scores(self, sums: Sums, order: Order) -> Scores:
        """The three tests of columns that have no covariates. Unless `order` is None, `sums` must hold tables."""
        curves = self.curve_tests(sums, order)
        return Scores.of(all_three(curves, self.table_test(sums)), curves, sums.mutual_info, sums)

    def label_scores(self, tables: LabelTables, reduce: Callable[[Array, int], tuple[Array, Array]]) -> LabelScores:
        """The three tests against many labels at once. `reduce` is the engine's."""
        ordered_tests = partial(self.ordered_tests, is_binned=False)
        return score_labels(tables, lambda pairs: reduce(pairs, tables.sizes.n_rows)[0], ordered_tests)

    def table_test(self, sums: Sums) -> Test:
        information, margins = sums.pooled()
        null = sums.null
        p_values = partial(significance.table_p_values, information, margins.narrowed(null.n_keys), null)
        is_bulky = not null.is_shared or (null.n_strata > 1 and margins.sizes.shape[1] > _MOST_KEPT_MARGINS)
        mean = null.expected(margins) * sums.total
        return Test.of_table(information * sums.total, mean, already(p_values()) if is_bulky else p_values)

    def curve_tests(self, sums: Sums, order: Order) -> CurveTests | None:
        if order != "ordered":
            return None if order is None else label_tests_of_sums(sums)
        present = slice(None) if sums.missing is None else slice(0, sums.level_counts.shape[1] - 1)
        is_binned = sums.target.is_binned
        tests = self.ordered_tests(sums.tables[:, present, :], is_binned=is_binned)
        if sums.squares is None:
            return tests
        scaled = self.ordered_tests(in_effective_rows(sums)[:, present, :], is_binned=is_binned)
        return scaled._replace(correlation=tests.correlation)

    def ordered_tests(self, tables: Array, *, is_binned: bool) -> CurveTests:
        return ordered_tests(tables, is_binned=is_binned)

    # These take arrays of all columns, in `space`.

    def reported(self, mutual_info: Array, excess: Array, unit: float) -> tuple[HostArray, HostArray]:
        """The scores and the plug-in estimates in the user's unit, as new arrays."""
        return np.maximum(excess, 0) / unit, mutual_info / unit

    def order(self, excess: Array) -> HostArray:
        return significance.rank_order(excess)

    def q_values(self, p_values: Array) -> HostArray:
        return significance.q_values(p_values)


HOST_FINISHER = Finisher()
