"""Why a column scored as it did."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from gpumi._arrays import HostArray, call_scope, to_host
from gpumi._columns.bin_edges import BinsArgument
from gpumi._counting.breakdown import Column, information_by_level
from gpumi._counting.call import Keywords
from gpumi._counting.job import Job
from gpumi._counting.scoring import are_binned, score_job
from gpumi._display.plot import draw_levels
from gpumi._display.ranked import Ranked
from gpumi._display.table import Table, unit_name
from gpumi._engines.full_gpu import shares_gpu
from gpumi._inputs.features import column_names
from gpumi._inputs.job import JobInput
from gpumi._inputs.options import Auto, Discrete, EngineName, Missing, find_columns
from gpumi._memory import check_fits
from gpumi._statistics.entropy import snap

_SHOWN_CLASSES = 8


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(Ranked):
    """A column's levels, in order, with missing last. Arrays are NumPy. It prints, converts and plots as a table.

    Attributes
    ----------
    level
        Its label, or its range as text.
    low, high
        Its least and greatest value; NaN for labels and for missing, and text for dates.
    rows
        How many it has, counting repeats.
    target
        "share of ..." for each class; or "mean", for a binned target.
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
        """Where it is cut short, it is for people, and shows only the largest classes."""
        largest = sorted(self.target, key=lambda name: -np.nansum(self.target[name] * self.rows))[:_SHOWN_CLASSES]
        target = {name: each[:k] for name, each in self.target.items() if k is None or name in largest}
        columns = {"level": self.level[:k]} | ({"low": self.low, "high": self.high} if k is None else {})
        columns |= {"rows": self.rows[:k], **target, "information": self.information[:k]}
        unit = unit_name(self.base)
        title = f"{self.name}: {len(self):,} levels, {self.rows.sum():,} rows, {self.information.sum():.4f} {unit}"
        note = f"the {len(target)} largest of {len(self.target):,} classes" * (len(target) < len(self.target))
        return Table(title, columns, len(self), unit, note=note, bar="information", draw=partial(draw_levels, target))


@shares_gpu
def explain(
    X: Any,
    y: Any,
    column: str | int,
    *,
    given: Any = None,
    names: Any = None,
    base: float = math.e,
    discrete: Discrete = "auto",
    discrete_y: Auto | bool = "auto",
    bins: BinsArgument = "auto",
    missing: Missing | Auto = "auto",
    missing_values: Any = None,
    sample_weight: Any = None,
    frequency_weight: Any = None,
    device: str | None = None,
    engine: EngineName = "auto",
    n_jobs: int | None = None,
    progress: bool | Auto = "auto",
) -> Explanation:
    """The ranges, counts and target rates behind the score of one `column` of `X`, by name or index.

    The column is read as `score_features` reads it, given the same keywords.

    >>> explain([["a"], ["a"], ["b"], ["b"]], [0, 0, 1, 1], 0, base=2).information.round(6).tolist()
    [0.5, 0.5]
    """
    keywords, data = Keywords.of(locals()), JobInput.read(locals())
    (position,) = find_columns([column], data.X, "column")
    with call_scope():
        job = scored = Job.start(data, keywords)
        if len(job.labels) == 1:  # or the other columns have a say in how the target is read
            own = [part for block in job.reading.features.blocks for part in block.where(block.positions == position)]
            scored = replace(job, reading=replace(job.reading, features=replace(job.reading.features, blocks=own)))
        groups, place = score_job(scored)
        is_binned = are_binned(groups)[0 if scored is not job else position]
        return Explainer(job, job.labels[place].is_binned).explain(Column.of(job, job.reading, position, is_binned))


class Explainer:
    """For columns of one job, whose target is read in a known way."""

    def __init__(self, job: Job, is_target_binned: bool) -> None:
        self._job = job = job.plug_in or job
        self._labels = next((each for each in job.labels if each.is_binned == is_target_binned), job.labels[0])
        self._y = Column.of(job, job.y, 0, self._labels.is_binned)
        self._weights = np.ones(job.call.n_rows) if job.call.weights is None else to_host(job.call.weights)

    def explain(self, column: Column) -> Explanation:
        call, codes, n_levels = self._job.call, column.codes, column.n_levels
        is_kept = ~column.is_missing | (call.keywords.missing != "drop")
        kept = slice(n_levels if is_kept.all() else n_levels - 1)
        low, high = column.ranges()
        ends = _texts(np.concatenate([low, high]))
        level = [a if a == b else f"{a} to {b}" for a, b in zip(ends[: len(low)], ends[len(low) :], strict=True)]
        rows = np.bincount(codes, self._weights if call.are_counts else None).astype(np.int64)
        return Explanation(
            column_names(column.features.names, column.levels.block.positions)[0],
            np.array([*level, "(missing)"][:n_levels], object)[kept],
            _ends(low, column)[kept],
            _ends(high, column)[kept],
            rows[kept],
            {name: each[kept] for name, each in self._target(codes, n_levels).items()},
            self._information(codes, is_kept)[kept],
            call.keywords.base,
        )

    def missingness(self, column: Column) -> float:
        """The information in whether the column has a value; 0 if its gaps are dropped."""
        is_dropped = self._job.call.keywords.missing == "drop"
        return 0.0 if is_dropped else float(self._information(column.is_missing.astype(int), True).sum())

    def _information(self, codes: HostArray, is_kept: HostArray | bool) -> HostArray:
        nats = information_by_level(codes, self._labels, self._job.strata, self._weights * is_kept)
        return np.asarray(snap(nats) / self._job.call.keywords.unit)

    def _target(self, codes: HostArray, n_levels: int) -> dict[str, HostArray]:
        y, totals = self._y, np.bincount(codes, self._weights)
        if y.levels.is_binned:
            is_time = y.values.dtype.kind in "mM"
            numbers = y.values.view(np.int64) / 86_400e6 if is_time else y.values.astype(np.float64)
            with np.errstate(invalid="ignore"):
                return {"mean in days" if is_time else "mean": np.bincount(codes, self._weights * numbers) / totals}
        size = n_levels * y.n_levels
        check_fits(24 * size, f"the shares of {y.n_levels} classes in {n_levels} levels", "pass discrete_y=False")
        shares = np.bincount(y.codes * n_levels + codes, self._weights, size).reshape(-1, n_levels) / totals
        return {f"share of {name}": each for name, each in zip(_texts(y.ranges()[0]), shares, strict=True)}


def _texts(values: HostArray) -> list[str]:
    """As short as they can be while different values stay different."""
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


def _ends(values: HostArray, column: Column) -> HostArray:
    """With an entry for the missing level."""
    if values.dtype.kind in "mM":
        return np.array([*_texts(values), ""][: column.n_levels], object)
    numbers = np.full(len(values), np.nan) if column.levels.block.kind == "labels" else values.astype(np.float64)
    return np.append(numbers, np.nan)[: column.n_levels]
