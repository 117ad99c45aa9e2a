"""Contingency tables: making them, and measuring those that the user made."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpumi._api.arguments import Arguments
from gpumi._arrays import HOST, Array, HostArray, Space, call_scope, host_dtype, to_host
from gpumi._columns.bin_edges import BinsArgument
from gpumi._counting.levels import find_levels
from gpumi._counting.make_targets import read_levels, target_of
from gpumi._counting.sweep import in_column_order
from gpumi._engines.array_api import Engine
from gpumi._engines.full_gpu import shares_gpu
from gpumi._inputs.arrays import as_array
from gpumi._inputs.options import Auto, Discrete, EngineName, Missing, check_choice, nats_per_unit
from gpumi._machine import check_fits
from gpumi._statistics.entropy import CORRECTIONS, NORMALIZERS, Correction, Normalize, ratio
from gpumi._statistics.sums import Wanted
from gpumi._statistics.target import Target


@dataclass(frozen=True, eq=False)
class Contingency:
    """How often each level of x meets each level of y. For a table x, a first axis runs over its columns."""

    counts: Array  # (x levels, y levels), padded with zeros; total weights if there are weights
    x_levels: HostArray | list[HostArray]  # ascending, missing last; bin numbers for a binned column
    y_levels: HostArray

    @property
    def joint(self) -> Array:
        """The joint probabilities P(x, y), in the shape of `counts`."""
        return self._shares(axis=(-2, -1))

    @property
    def conditional(self) -> Array:
        """The conditional probabilities P(y | x), with zeros in the rows that are padding."""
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

    Examples
    --------
    >>> contingency(["a", "a", "b"], [0, 1, 1]).counts.tolist()
    [[1, 1], [0, 1]]
    """
    with call_scope():
        arguments = Arguments.read(locals(), x="table", y="table")
        if arguments.wide_place:
            raise ValueError("y must be one column; pass the table as x")
        classes = read_levels(arguments.call, arguments.narrow[0][0])
        counts, x_levels = _count_tables(arguments, target_of(arguments.call, classes))
        (y_levels,) = classes.values(arguments.narrow[0][0].features)
    features = arguments.wide.features
    counts = features.home.result(counts)
    if features.is_vector:
        return Contingency(counts[0, : len(x_levels[0]), :], x_levels[0], y_levels)
    return Contingency(counts, x_levels, y_levels)


def _count_tables(arguments: Arguments, target: Target) -> tuple[Array, list[HostArray]]:
    call = arguments.call
    features = arguments.wide.features
    space = call.engine.space
    is_plain = call.weights is None and call.weight_unit == 1
    pieces = []
    values: dict[int, HostArray] = {}
    for levels in find_levels(call, arguments.wide):
        width = levels.codes.shape[1]
        size = f"{features.n_columns} tables of {width} x {target.n_classes} counts"
        check_fits(16 * features.n_columns * width * target.n_classes, size, "mutual_info needs no tables")
        lengths = levels.n_values if call.keywords.missing == "drop" else levels.n_levels
        tables = levels.tables(target)
        tables = space.cast(tables, "int64") if is_plain else space.cast(tables, "float64") * call.weight_unit
        is_kept = space.xp.astype(space.put(np.arange(width) < lengths[:, None]), tables.dtype)
        pieces.append((levels.block.origin, tables * is_kept[:, :, None]))
        found = (each[:length] for each, length in zip(levels.values(features), lengths, strict=True))
        values.update(zip(levels.block.positions.tolist(), found, strict=True))
    return in_column_order(*zip(*pieces, strict=True))[0], [values[position] for position in sorted(values)]


def mutual_info_from_counts(
    counts: Any, *, normalize: Normalize = None, correction: Correction = None, base: float = math.e
) -> Array:
    """The mutual information of each table on the last two axes, which hold counts or probabilities.

    `normalize` and `correction` are as in `mutual_info`; a correction needs whole counts. An empty table gives 0.

    Examples
    --------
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
        engine = Engine(Space.of(tables))
        xp = engine.space.xp
        sums = engine.sums_of_tables(tables, None, Target(None), 0, False, Wanted(counts_cells=correction is not None))
        nats = replace(sums, class_counts=xp.sum(tables, axis=1)).information(normalize, correction)
        values = xp.reshape(nats / (1 if normalize else unit), counts.shape[:-2])
    values = home.result(values)
    return values if values.ndim else values[()]


def _read_tables(counts: Array, space: Space, *, needs_whole: bool) -> Array:
    """The user's counts, validated, as float64 shaped (tables, rows, columns)."""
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
