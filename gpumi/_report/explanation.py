"""A column's score, level by level."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from gpumi._arrays import HostArray, to_host
from gpumi._columns.reading import Reading
from gpumi._counting.levels import Levels, find_levels
from gpumi._display.plot import draw_levels
from gpumi._display.ranked import Ranked
from gpumi._display.table import Table, unit_name
from gpumi._inputs.block import Block
from gpumi._inputs.features import Features, column_names
from gpumi._machine import check_fits
from gpumi._scoring.adjustment import row_weights
from gpumi._scoring.job import Job
from gpumi._statistics.covariates import joint_codes
from gpumi._statistics.entropy import snap
from gpumi._statistics.target import Target

FEWEST_ROWS = 20  # for a pattern to be no accident
_SHOWN_CLASSES = 8
_MOST_RANGES = 40


@dataclass(frozen=True)
class ShownColumn:
    """One column as a job reads it, on the host, for the rows that count."""

    levels: Levels
    features: Features
    codes: HostArray  # each row's level
    values: HostArray  # as the user knows them; anything where they are missing

    @classmethod
    def of(cls, job: Job, reading: Reading, position: int, is_binned: bool) -> ShownColumn:
        (block,) = (part for each in reading.features.blocks for part in each.where(each.positions == position))
        (levels,) = find_levels(job.call, reading.settled(np.array(is_binned)), [block])
        codes = to_host(levels.looked_up((levels.counts > 0).cumsum(axis=1) - 1))[0]
        return cls(levels, reading.features, codes, _values(block, reading.features))

    @property
    def n_levels(self) -> int:
        return int(self.levels.n_levels[0])

    @property
    def is_labels(self) -> bool:
        return self.levels.block.kind == "labels"

    @property
    def is_missing(self) -> HostArray:
        return np.asarray(self.codes >= self.levels.n_values[0])

    def ranges(self) -> tuple[HostArray, HostArray]:
        """The lowest and the highest value of each level but the missing one."""
        rows = np.flatnonzero(~self.is_missing)
        rows = rows[np.argsort(self.values[rows] if self.levels.is_binned else self.codes[rows], kind="stable")]
        stops = np.cumsum(np.bincount(self.codes[rows]))
        return self.values[rows[np.append(0, stops)[:-1]]], self.values[rows[stops - 1]]


def _information_by_level(codes: HostArray, labels: Target, strata: HostArray | None, weights: HostArray) -> HostArray:
    """Each level's part of the plug-in information: the mean over its rows of log p(x, y | z) / p(x | z) p(y | z)."""

    def log_sizes(*variables: HostArray) -> HostArray:
        groups = joint_codes(variables, len(codes))
        sizes = np.bincount(groups, weights)[groups]
        return np.asarray(np.log(np.where(sizes > 0, sizes, 1)))

    y = to_host(labels.codes).astype(np.int64)
    z = np.zeros(len(codes), int) if strata is None else strata
    surprises = log_sizes(z, codes, y) + log_sizes(z) - log_sizes(z, codes) - log_sizes(z, y)
    return np.asarray(np.bincount(codes, weights * surprises) / (weights.sum() or 1))


def _values(column: Block, features: Features) -> HostArray:
    numbers = to_host(column.densified().read())[:, 0]
    position = int(column.positions[0])
    if position in features.labels:
        return np.asarray(features.labels[position][np.nan_to_num(numbers).astype(np.int64)])
    if column.kind == "times":
        return np.asarray(np.nan_to_num(numbers).round().astype(np.int64).view(f"{column.values.dtype.kind}8[us]"))
    return numbers.astype(bool) if column.kind == "labels" else numbers


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(Ranked):
    """A column's levels, in order, with missing last. Arrays are NumPy. It prints, converts and plots as a table.

    Numbers or dates with over 40 levels are joined into ranges.

    Attributes
    ----------
    level
        Its label, or its range as text.
    low, high
        Its least and greatest value; NaN for labels and for missing, and text for dates.
    rows
        How many it has, counting repeats.
    target
        "share of ..." for each class; or "mean", for a target that is a quantity.
    information
        Its part of the column's `mutual_info`.
    """

    _shown_rows: ClassVar[int] = 64

    name: str
    level: HostArray
    low: HostArray
    high: HostArray
    rows: HostArray
    target: Mapping[str, HostArray]
    information: HostArray
    base: float

    def __len__(self) -> int:
        return len(self.level)

    def _table(self, k: int | None) -> Table:
        """Where it is cut short, it is for people, and shows the most telling levels and the largest classes."""
        shown = np.sort(np.argsort(-self.information, kind="stable")[:k])
        largest = sorted(self.target, key=lambda name: -np.nansum(self.target[name] * self.rows))[:_SHOWN_CLASSES]
        target = {name: each[shown] for name, each in self.target.items() if k is None or name in largest}
        columns = {"level": self.level[shown]} | ({"low": self.low, "high": self.high} if k is None else {})
        columns |= {"rows": self.rows[shown], **target, "information": self.information[shown]}
        unit = unit_name(self.base)
        title = f"{self.name}: {len(self):,} levels, {self.rows.sum():,} rows, {self.information.sum():.4f} {unit}"
        notes = [f"the {k} levels with the most information"] * (len(shown) < len(self))
        notes += [f"the {len(target)} largest of {len(self.target):,} classes"] * (len(target) < len(self.target))
        note = "; ".join(notes)
        return Table(title, columns, len(self), unit, note=note, bar="information", draw=partial(draw_levels, target))


class Explainer:
    """Explains the columns of one job, in which the reading of the target is settled."""

    def __init__(self, job: Job) -> None:
        self._job = job
        adjustment = job.adjustment
        self._labels = job.labels[0] if adjustment is None else adjustment.labels
        self._strata = None if adjustment is None else adjustment.term_strata
        self._y = ShownColumn.of(job, job.y, 0, self._labels.is_binned)
        self._weights = row_weights(job.call).weights

    def explain(self, column: ShownColumn, mutual_info: float) -> Explanation:
        """Shares out the `mutual_info` that scoring found, which beside a regression is not that of any table."""
        call = self._job.call
        is_kept = ~column.is_missing | (call.keywords.missing != "drop")
        groups = self._ranges(column)
        codes = groups[column.codes]
        n_levels = int(groups[-1]) + 1
        kept = slice(n_levels if is_kept.all() else n_levels - 1)
        low, high = column.ranges()
        starts = np.flatnonzero(np.diff(groups[: len(low)], prepend=-1))
        low = low[starts]
        high = high[np.append(starts, len(high))[1:] - 1]
        ends = _texts(np.concatenate([low, high]))
        level = [a if a == b else f"{a} to {b}" for a, b in zip(ends[: len(low)], ends[len(low) :], strict=True)]
        rows = np.bincount(codes, self._weights if call.are_counts else None).astype(np.int64)
        parts = np.bincount(groups, self._information(column.codes, is_kept))[kept]
        return Explanation(
            column_names(column.features.names, column.levels.block.positions)[0],
            np.array([*level, "(missing)"][:n_levels], object)[kept],
            _ends(low, column)[kept],
            _ends(high, column)[kept],
            rows[kept],
            {name: each[kept] for name, each in self._target(codes, n_levels).items()},
            parts if self._job.adjustment is None else parts * mutual_info / (parts.sum() or 1),
            call.keywords.base,
        )

    def _ranges(self, column: ShownColumn) -> HostArray:
        """Numbers each level by its range. Ranges share out both the rows and the values, so rare ones still show."""
        n_values = int(column.levels.n_values[0])
        if column.is_labels or n_values <= _MOST_RANGES:
            return np.arange(column.n_levels)
        totals = np.bincount(column.codes, self._weights)[:n_values]
        sizes = (totals / totals.sum() + 1 / n_values) / 2
        places = np.floor(_MOST_RANGES * (np.cumsum(sizes) - sizes / 2))
        return np.unique(np.append(places, np.inf)[: column.n_levels], return_inverse=True)[1]

    def missingness(self, column: ShownColumn) -> float:
        """The information in whether the column has a value; 0 if its gaps are dropped."""
        is_dropped = self._job.call.keywords.missing == "drop"
        return 0.0 if is_dropped else float(self._information(column.is_missing.astype(int), True).sum())

    def predicted_share(self, column: ShownColumn) -> float:
        """How much less the target differs between rows that are neighbours in the column than between any two.

        It is 1 if the column decides the target and near 0 if it says nothing, and no bins blur it.
        """
        rows = np.random.default_rng(0).permutation(np.flatnonzero(~column.is_missing))  # the file may be sorted
        rows = rows[np.argsort((column.codes if column.is_labels else column.values)[rows], kind="stable")]
        y = self._y
        _, codes, sizes = np.unique((y.codes if y.is_labels else y.values)[rows], False, True, True)
        if len(rows) < FEWEST_ROWS or len(sizes) < 2:
            return 0.0
        as_classes = np.mean(np.diff(codes) != 0) / (1 - np.sum((sizes / len(rows)) ** 2))
        ranks = (np.cumsum(sizes) - sizes / 2)[codes]
        as_quantity = np.inf if y.is_labels else np.mean(np.diff(ranks) ** 2) / (2 * ranks.var())
        return float(1 - min(as_classes, as_quantity))

    def _information(self, codes: HostArray, is_kept: HostArray | bool) -> HostArray:
        nats = _information_by_level(codes, self._labels, self._strata, self._weights * is_kept)
        return np.asarray(snap(nats) / self._job.call.keywords.unit)

    def _target(self, codes: HostArray, n_levels: int) -> dict[str, HostArray]:
        y = self._y
        totals = np.bincount(codes, self._weights)
        may_be_quantity = not y.is_labels and self._job.call.keywords.discrete_y is not True
        if y.levels.is_binned or (may_be_quantity and y.n_levels > _MOST_RANGES):
            is_time = y.values.dtype.kind in "mM"
            numbers = y.values.view(np.int64) / 86_400e6 if is_time else y.values.astype(np.float64)
            with np.errstate(invalid="ignore"):
                return {"mean in days" if is_time else "mean": np.bincount(codes, self._weights * numbers) / totals}
        size = n_levels * y.n_levels
        check_fits(24 * size, f"the shares of {y.n_levels} classes in {n_levels} levels", "pass discrete_y=False")
        shares = np.bincount(y.codes * n_levels + codes, self._weights, size).reshape(-1, n_levels) / totals
        return {f"share of {name}": each for name, each in zip(_texts(y.ranges()[0]), shares, strict=True)}


def _texts(values: HostArray) -> list[str]:
    """The values as text, as short as it can be while different values stay different."""
    if values.dtype.kind == "M":
        return list(np.datetime_as_string(values, "auto").tolist())
    items = values.tolist()
    for digits in (6, 9, 12, 17):
        texts = [
            f"{each:.{max(digits, 15 * each.is_integer())}g}" if isinstance(each, float) else str(each)
            for each in items
        ]
        if len(set(texts)) == len(set(items)):
            return texts
    return list(map(repr, items))  # such as 1 and "1"


def _ends(values: HostArray, column: ShownColumn) -> HostArray:
    """The ends of the ranges as an `Explanation` has them, with an entry for the missing level."""
    if values.dtype.kind in "mM":
        return np.array([*_texts(values), ""], object)
    return np.append(np.full(len(values), np.nan) if column.is_labels else values.astype(np.float64), np.nan)
