"""The three tests of some columns against many labels at once. A label is a target of two classes, with no gaps."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from gpumi._arrays import HOST, Array, HostArray, Space, to_host
from gpumi._lazy import lazy
from gpumi._statistics.curves import CurveTests, with_lone_levels_pooled
from gpumi._statistics.entropy import entropy_of_counts, n_log_n, snap
from gpumi._statistics.margins import Margins, is_lone
from gpumi._statistics.significance import table_p_values
from gpumi._statistics.tabulated import ColumnsNull
from gpumi._statistics.target import Target
from gpumi._statistics.three_tests import Test, all_three, combined_excess, combined_p_values

EXACT_IN_FLOAT32 = 1 << 24  # counts up to this

Field: TypeAlias = Literal["mutual_info", "excess", "trend", "p_values"]  # as in `Scores`
# Gives a field of some columns, against a run of the labels: (columns, labels) in the finisher's space.
LabelScores: TypeAlias = Callable[[Field, slice], Array]


@dataclass(frozen=True, eq=False)
class LabelMatrix:
    """Which rows have each label."""

    values: Array  # (rows, labels) booleans

    @lazy
    def rows(self) -> list[HostArray]:
        """The row numbers that have each label. The values must be on the host."""
        return [np.flatnonzero(each).astype(np.int32) for each in np.ascontiguousarray(self.values.T)]


@dataclass(frozen=True, eq=False)
class LabelSizes:
    n_positive: HostArray  # the rows that have each label
    n_rows: int

    @lazy
    def class_counts(self) -> HostArray:
        """For each label, the number of rows without it and with it: (labels, 2)."""
        return np.stack([self.n_rows - self.n_positive, self.n_positive], axis=1).astype(np.int64)

    @lazy
    def targets(self) -> list[Target]:
        """A target for each label, with counts but no codes. Labels of one size share a target, and so its null."""
        counts, kinds = np.unique(self.class_counts, axis=0, return_inverse=True)
        distinct = [Target(None, 2, counts=each, known_counts=each) for each in counts]
        return [distinct[kind] for kind in kinds.ravel()]


class LabelTables(NamedTuple):
    """Some columns that were read alike, counted against every label."""

    sizes: LabelSizes
    level_counts: Array  # (columns, codes)
    positives: Iterable[Array]  # for runs of the columns in turn: (columns, codes, labels) rows that have the label
    has_missing: bool  # the last code stands for gaps
    is_ordered: bool
    pools_lone: bool


@dataclass(frozen=True, eq=False)
class ScoredLabels:
    """`LabelScores` on the host. Only the p-values are left to work out."""

    sizes: LabelSizes
    margins: Margins
    mutual_info: HostArray
    excess: HostArray
    information: HostArray  # with the levels of one row pooled
    curves: CurveTests | None

    def __call__(self, field: Field, labels: slice) -> HostArray:
        if field == "p_values":
            return np.stack([self._p_values(label) for label in range(len(self.sizes.n_positive))[labels]], axis=1)
        if field == "trend":
            return np.nan * self.excess[:, labels] if self.curves is None else self.curves.correlation[:, labels]
        return np.asarray(getattr(self, field)[:, labels])

    def _p_values(self, label: int) -> Array:
        information = self.information[:, label]
        p_values = partial(table_p_values, information, self.margins, self.sizes.targets[label].null)
        curves = self.curves and CurveTests.of_arrays([each[:, label] for each in self.curves.arrays()])
        return combined_p_values(all_three(curves, Test(None, None, p_values)))()


def score_labels(
    tables: LabelTables, cell_sums: Callable[[Array], Array], ordered_tests: Callable[[Array], CurveTests]
) -> ScoredLabels:
    """Score columns against all labels.

    Both functions take (pairs, codes, 2) tables: `cell_sums` sums n log n over each, and the other tests its curves.
    """
    sizes = tables.sizes
    levels = tables.level_counts
    lone = is_lone(levels, None)
    pools = tables.pools_lone and bool((to_host(lone).sum(axis=1) > 1).any())
    pooled_levels = with_lone_levels_pooled(levels[:, :, None], lone)[:, :, 0] if pools else levels

    def by_column(parts: Iterable[Array]) -> HostArray:
        return np.concatenate(list(map(to_host, parts))).reshape(-1, len(sizes.n_positive))

    plain = []
    pooled = []
    tested = []
    columns = slice(0, 0)
    for positives in tables.positives:
        columns = slice(columns.stop, columns.stop + positives.shape[0])
        pairs = _pair_tables(positives, levels[columns, :], sizes.n_rows)
        plain.append(cell_sums(pairs))
        if pools:
            positives = with_lone_levels_pooled(positives, lone[columns, :])
            pooled.append(cell_sums(_pair_tables(positives, pooled_levels[columns, :], sizes.n_rows)))
        if tables.is_ordered:
            tested.append(ordered_tests(pairs[:, : pairs.shape[1] - tables.has_missing, :]).arrays())

    def information_of(sums: list[Array], level_counts: Array) -> HostArray:
        level_sums = n_log_n(to_host(level_counts)).sum(axis=1, keepdims=True)
        nats = (by_column(sums) - level_sums) / sizes.n_rows + entropy_of_counts(sizes.class_counts)
        return np.asarray(snap(nats))

    mutual_info = information_of(plain, levels)
    information = information_of(pooled, pooled_levels) if pools else mutual_info
    margins = Margins.of(to_host(pooled_levels))
    expected = ColumnsNull(margins, sizes.n_rows, HOST).expected(Margins(sizes.class_counts)).T
    table = Test.of_table(information * sizes.n_rows, expected * sizes.n_rows, None)  # type: ignore[arg-type]
    curves = None
    if tested:
        curves = CurveTests.of_arrays([by_column(parts) for parts in zip(*tested, strict=True)])
    excess = combined_excess(all_three(curves, table), mutual_info, np.array(float(sizes.n_rows)))
    return ScoredLabels(sizes, margins, mutual_info, excess, information, curves)


def _pair_tables(positives: Array, levels: Array, n_rows: int) -> Array:
    """The table of each column with each label: (pairs, codes, 2), with pairs innermost in memory for the kernels."""
    space = Space.of(positives)
    xp = space.xp
    dtype = "int32" if n_rows < 2**31 else "int64"
    inside = space.cast(xp.permute_dims(positives, (1, 0, 2)), dtype)
    outside = space.cast(xp.matrix_transpose(levels), dtype)[:, :, None] - inside
    return xp.permute_dims(xp.reshape(xp.stack([outside, inside]), (2, inside.shape[0], -1)), (2, 1, 0))
