"""Contingency tables: making them, and measuring those that the user made."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpumi._arrays import HOST, Array, HostArray, Space, call_scope, host_dtype, to_host
from gpumi._counting.codes import count_levels, find_levels, level_values
from gpumi._counting.question import Argument, Question
from gpumi._counting.sweep import in_column_order
from gpumi._encoding.bin_edges import BinsArgument
from gpumi._engines.full_gpu import shares_gpu
from gpumi._inputs.arrays import as_array
from gpumi._inputs.options import Auto, Discrete, EngineName, Missing, Placement, check_choice, nats_per_unit
from gpumi._measures.entropy import (
    CORRECTIONS,
    NORMALIZERS,
    Correction,
    Entropies,
    Normalize,
    entropy_of_counts,
    miller_madow_bias,
    ratio,
)
from gpumi._measures.margins import Margins
from gpumi._measures.null import expected_for_each
from gpumi._memory import check_fits


@dataclass(frozen=True, eq=False)
class Contingency:
    """How often each level of x meets each level of y. For a table x, a first axis runs over its columns."""

    counts: Array  # (x levels, y levels), padded with zeros; total weights if there are weights
    x_levels: HostArray | list[HostArray]  # ascending, missing last; bin numbers for a binned column
    y_levels: HostArray

    @property
    def joint(self) -> Array:
        """P(x, y)."""
        return self._shares(axis=(-2, -1))

    @property
    def conditional(self) -> Array:
        """P(y | x); zeros in the rows that are padding."""
        return self._shares(axis=(-1,))

    def _shares(self, axis: tuple[int, ...]) -> Array:
        space = Space.of(self.counts)
        with space.current():
            counts = space.cast(self.counts, "float64" if space.has("float64") else "float32")
            return ratio(counts, space.xp.sum(counts, axis=axis, keepdims=True))


@shares_gpu
def contingency(
    x: Any,
    y: Any,
    *,
    discrete: Discrete = "auto",
    discrete_y: Auto | bool = "auto",
    bins: BinsArgument = "auto",
    missing: Missing = "category",
    sample_weight: Any = None,
    device: str | None = None,
    engine: EngineName = "auto",
    n_jobs: int | None = None,
) -> Contingency:
    """Count how often each level of `x` meets each level of `y`.

    A table `x` gives one zero-padded table for each column, on its device. Counts are exact integers, or total
    weights. Columns are read as `mutual_info` reads them.

    >>> contingency(["a", "a", "b"], [0, 1, 1]).counts.tolist()
    [[1, 1], [0, 1]]
    """
    arguments = [Argument("x", x, "table", discrete), Argument("y", y, "table", discrete_y, "discrete_y")]
    with call_scope():
        question = Question.prepare(arguments, Placement(device, engine, n_jobs), bins, missing, sample_weight)
        if question.wide_place:
            raise ValueError("y must be one column; pass the table as x")
        counts, x_levels = _count_tables(question)
        (against,), (y_reading,) = question.others, question.other_readings
        assert against.source is not None
        (y_levels,) = level_values(y_reading, against.source)
    features = question.wide.features
    counts = features.home.result(counts)
    if features.is_vector:
        return Contingency(counts[0, : len(x_levels[0]), :], x_levels[0], y_levels)
    return Contingency(counts, x_levels, y_levels)


def _count_tables(question: Question) -> tuple[Array, list[HostArray]]:
    job, reading, target = question.job, question.wide, question.others[0].target
    space = job.engine.space
    positions, tables = [], []
    levels: dict[int, HostArray] = {}
    for codes in find_levels(job, reading):
        n_codes = codes.counts.shape[1]
        check_fits(
            16 * reading.features.n_columns * n_codes * target.n_classes,
            f"{reading.features.n_columns} tables of {n_codes} x {target.n_classes} counts",
            "mutual_info needs no tables",
        )
        table = count_levels(job.engine, codes, target)
        values = level_values(reading, codes)
        if job.missing == "drop":
            n_values = codes.n_levels - codes.has_missing
            table = table * space.xp.astype(space.put(np.arange(n_codes) < n_values[:, None]), table.dtype)[:, :, None]
            values = [each[:length] for each, length in zip(values, n_values, strict=True)]
        is_plain = job.weights is None and job.weight_unit == 1
        tables.append(space.cast(table, "int64") if is_plain else space.cast(table, "float64") * job.weight_unit)
        positions.append(codes.block.positions)
        levels.update(zip(codes.block.positions.tolist(), values, strict=True))
    return in_column_order(positions, tables)[0], [levels[position] for position in sorted(levels)]


def mutual_info_from_counts(
    counts: Any, *, normalize: Normalize = None, correction: Correction = None, base: float = math.e
) -> Array:
    """The mutual information of each table on the last two axes, which hold counts or probabilities.

    `normalize` and `correction` are as in `mutual_info`; a correction needs whole counts. An empty table gives 0.

    >>> float(mutual_info_from_counts([[5, 0], [0, 5]], base=2))
    1.0
    """
    check_choice("normalize", normalize, NORMALIZERS)
    check_choice("correction", correction, CORRECTIONS)
    unit = nats_per_unit(base)
    counts = as_array(counts, "counts")
    home = Space.of(counts)
    with call_scope(), home.current():
        tables = _read_tables(counts, home if home.has("float64") else HOST, needs_whole=correction is not None)
        xp = Space.of(tables).xp
        parts = (xp.sum(tables, axis=2), xp.sum(tables, axis=1), xp.reshape(tables, (tables.shape[0], -1)))
        entropies = Entropies(
            *(
                entropy_of_counts(each) + (miller_madow_bias(each) if correction == "miller_madow" else 0)
                for each in parts
            )
        )
        expected = expected_for_each(Margins.of(parts[0]), parts[1]) if correction == "chance" else 0.0
        values = xp.reshape(entropies.normalized(normalize, expected) / (1 if normalize else unit), counts.shape[:-2])
    values = home.result(values)
    return values if values.ndim else values[()]


def _read_tables(counts: Array, space: Space, *, needs_whole: bool) -> Array:
    """As (tables, rows, columns) float64."""
    if counts.ndim < 2 or 0 in counts.shape:
        raise ValueError(f"counts needs non-empty tables on its last two axes, not shape {tuple(counts.shape)}")
    if "float" not in str(counts.dtype) and host_dtype(counts) is None:
        raise TypeError(f"counts must hold real numbers, not {counts.dtype}")
    xp = space.xp
    tables = xp.reshape(space.cast(space.put(counts), "float64"), (-1, *counts.shape[-2:]))
    if not to_host(xp.all(xp.isfinite(tables) & (tables >= 0))):
        raise ValueError("counts must be finite and non-negative")
    if needs_whole:
        if not to_host(xp.all(xp.floor(tables) == tables)):
            raise ValueError("a correction needs whole counts, and counts holds fractions; pass correction=None")
        return tables
    return ratio(tables, xp.max(tables, axis=(1, 2), keepdims=True))  # so that no scale overflows
