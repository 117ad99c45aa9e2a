"""The keywords of an accumulator that decide its result."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from gpumi._arrays import to_host
from gpumi._columns.bin_edges import BinEdges, BinsArgument, requested_bins
from gpumi._columns.reading import Reading
from gpumi._inputs.arrays import as_array
from gpumi._inputs.markers import Markers
from gpumi._inputs.options import AUTO, BINNED, Missing, check_choice, is_integer, nats_per_unit
from gpumi._streaming.limits import MOST_LEVELS, CellLimits, limits_for
from gpumi._streaming.schema import TIMES, Schema

_MOST_AUTOMATIC_BINS = 32


@dataclass(frozen=True)
class Settings:
    base: float
    discrete: Any  # as JSON holds it
    discrete_y: Any
    bins: BinsArgument
    missing: Missing
    max_levels: int | None
    missing_values: Markers

    def __post_init__(self) -> None:
        nats_per_unit(self.base)
        requested_bins(self.bins)
        check_choice("missing", self.missing, ("category", "raise"))
        if self.max_levels is not None:
            if not is_integer(self.max_levels) or not 2 <= self.max_levels <= MOST_LEVELS:
                raise ValueError(
                    f"max_levels must be None or a whole number from 2 to {MOST_LEVELS}, not {self.max_levels!r}"
                )
            object.__setattr__(self, "max_levels", int(self.max_levels))
        for name in ("base", "discrete", "discrete_y"):
            object.__setattr__(self, name, _as_json(getattr(self, name), name))
        check_choice("discrete_y", self.discrete_y, ("auto", True, False))

    def merged(self, other: Settings) -> Settings:
        """The settings of both, which must agree. A `max_levels` that only one of them has holds for both."""
        both = replace(self, max_levels=self.max_levels or other.max_levels)
        other = replace(other, max_levels=other.max_levels or self.max_levels)
        for field in fields(self):
            mine, theirs = getattr(both, field.name), getattr(other, field.name)
            are_edges = isinstance(mine, BinEdges) and isinstance(theirs, BinEdges)
            if field.name != "base" and not (_same_edges(mine, theirs) if are_edges else mine == theirs):
                raise ValueError(
                    f"the accumulators differ in {field.name} ({mine!r} and {theirs!r}); make both with the same"
                )
        return both

    def readings(self, features: Schema, target: Schema, n_effective: int) -> tuple[Reading, Reading]:
        """How a job on so many rows would read X and y, with what the kinds of column imply already in the modes."""
        count = requested_bins(self.bins)
        x = Reading.of(features.outline(), "feature", "discrete", self.discrete, self.bins, n_effective)
        y = Reading.of(target.outline(), "target", "discrete_y", self.discrete_y, count, n_effective)
        x, y = (
            replace(reading, modes=np.where((schema.kinds == TIMES) & (reading.modes == AUTO), BINNED, reading.modes))
            for reading, schema in ((x, features), (y, target))
        )
        return x, y

    def limits(self, features: Schema, target: Schema) -> tuple[CellLimits, CellLimits]:
        """The limits of X and of y. Raises if the keywords do not suit these columns."""
        x, y = self.readings(features, target, 1)
        count = requested_bins(self.bins)
        n_bins = _MOST_AUTOMATIC_BINS if count == "auto" else count
        return limits_for(x.modes, y.modes, x.edges, n_bins, self.max_levels)


def _as_json(value: Any, keyword: str) -> Any:
    if not isinstance(value, Mapping):
        return to_host(as_array(value, keyword)).tolist()
    if not all(isinstance(name, str) for name in value):
        raise ValueError(f"an accumulator's {keyword} must name its columns; those of an array are 'x0', 'x1', ...")
    return dict(value)


def _same_edges(first: BinEdges, second: BinEdges) -> bool:
    return (
        np.array_equal(first.values, second.values)
        and np.array_equal(first.opens, second.opens)
        and np.array_equal(np.asarray(first.residues), np.asarray(second.residues))
        and first.categories.keys() == second.categories.keys()
        and first.bins == second.bins
    )
