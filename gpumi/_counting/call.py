"""What one call settles before any counting: its keywords, engine, rows and weights."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from gpumi._arrays import Array, HostArray
from gpumi._columns.bin_edges import BinsArgument, requested_bins
from gpumi._columns.reading import Reading, Use
from gpumi._engines.array_api import Engine
from gpumi._engines.choose import choose_engine, engine_for, host_engine
from gpumi._inputs.block import SAMPLE_ROWS, sample_rows
from gpumi._inputs.containers import Dataset
from gpumi._inputs.features import Features
from gpumi._inputs.options import Discrete, Missing, Placement, check_choice, nats_per_unit
from gpumi._inputs.rows import rows_that_count
from gpumi._inputs.weights import Weights
from gpumi._lazy import lazy


@dataclass(frozen=True)
class Keywords:
    """The keywords that the public functions share, validated."""

    base: float = math.e
    discrete: Discrete = "auto"
    discrete_y: Discrete = "auto"
    bins: BinsArgument = "auto"
    missing: Missing = "category"
    sample_weight: Any = None
    frequency_weight: Any = None
    placement: Placement = field(default_factory=Placement)

    @classmethod
    def of(cls, arguments: Mapping[str, Any], *, may_drop: bool = True) -> Keywords:
        """Pick the shared keywords out of a public function's `locals()`, and validate them."""

        def among(kind: Any) -> dict[str, Any]:
            return {each.name: arguments[each.name] for each in fields(kind) if each.name in arguments}

        keywords = cls(**among(cls), placement=Placement(**among(Placement)))
        missing = arguments.get("missing")
        if isinstance(missing, str) and missing == "auto":
            X = arguments.get("X")
            keywords = replace(keywords, missing=X.missing if isinstance(X, Dataset) else "category")
        for data in arguments.values():
            if isinstance(data, Dataset) and keywords.frequency_weight is None:
                keywords = replace(keywords, frequency_weight=data.frequency_weight)
        nats_per_unit(keywords.base)
        requested_bins(keywords.bins)
        choices = ("category", "raise", "drop") if may_drop else ("category", "raise")
        check_choice("missing", keywords.missing, choices)
        if keywords.sample_weight is not None and keywords.frequency_weight is not None:
            raise ValueError("pass sample_weight or frequency_weight, not both; repeat the rows to weigh their repeats")
        return keywords

    @property
    def unit(self) -> float:
        """The nats in one unit of the result."""
        return nats_per_unit(self.base)


@dataclass(frozen=True)
class Call:
    """The keywords, engine, rows and weights of one call of a public function."""

    keywords: Keywords
    engine: Engine
    rows: Any  # those that count; None for all
    n_rows: int
    n_effective: int  # the total of `weights`
    weights: Array | None  # in the engine's space
    weight_unit: float  # what a weight of 1 is on the user's scale

    @classmethod
    def start(
        cls,
        main: Features,
        keywords: Keywords,
        required: Sequence[Features] = (),
        *,
        keep_weightless: bool = False,
        work: int | None = None,
    ) -> Call:
        """Choose the engine and the rows. Rows that weigh nothing, or lack a `required` value, are left out."""
        engine = choose_engine(main, keywords.placement, work)
        are_counts = keywords.frequency_weight is not None
        rows, n_rows, (weights, n_effective, unit) = rows_that_count(
            main,
            required,
            keywords.frequency_weight if are_counts else keywords.sample_weight,
            keywords.missing,
            are_counts=are_counts,
            keep_weightless=keep_weightless,
        )
        weights = None if weights is None else engine.space.put(weights)
        return cls(keywords, engine, rows, n_rows, n_effective, weights, unit)

    def reading(self, features: Features, use: Use, role: str = "x", *, is_main: bool = True) -> Reading:
        """How to read an argument, whose role is "x", "y" or the condition "z". Only the main one uses `BinEdges`."""
        blocks = [engine_for(block, self.engine).prepared(block) for block in features.take_rows(self.rows).blocks]
        keyword = "discrete_y" if role == "y" else "discrete"
        discrete = getattr(self.keywords, keyword)
        if role == "z" and discrete is not True:
            discrete = "auto"
        bins = self.keywords.bins if is_main else requested_bins(self.keywords.bins)
        reading = Reading.of(replace(features, blocks=blocks), use, keyword, discrete, bins, self.n_effective)
        return self.with_weights(reading)

    @property
    def are_counts(self) -> bool:
        """Whether the weights are whole numbers of rows."""
        return self.keywords.frequency_weight is not None and self.weights is not None

    @property
    def n_observations(self) -> int:
        """The number of rows, counting repeats."""
        return self.n_effective if self.are_counts else self.n_rows

    def sample(self, size: int) -> HostArray:
        """The rows that the table would give for edges if it were written out with its repeats."""
        rows = sample_rows(self.n_observations, size)
        rows = np.arange(self.n_observations) if rows is None else rows
        if not self.are_counts:
            return rows
        return np.searchsorted(np.cumsum(self.host_weights), rows, side="right")

    @lazy
    def host_weights(self) -> Array:
        """The weights as a NumPy array; None if the rows have none."""
        return None if self.weights is None else self.engine.space.fetch(self.weights)

    def on_host(self, work: int = 0) -> Call:
        """The same call for columns that were copied to the host. `work` is the number of values to count."""
        placement = Placement(n_jobs=self.keywords.placement.n_jobs, progress=False)
        keywords = replace(self.keywords, placement=placement)
        return replace(self, keywords=keywords, engine=host_engine(placement, work), weights=self.host_weights)

    def unbound(self) -> Call:
        """The same call without what its engine has cached, so that a result can keep it."""
        return replace(self, engine=Engine(self.engine.space))

    def on_rows(self, rows: HostArray) -> Call:
        """The same call on some of its rows. Readings that it has made already must take these rows themselves."""
        weights: Array = None if self.weights is None else self.host_weights[rows]
        found = Weights.of(weights, len(rows), are_counts=self.are_counts)
        weights = None if found.values is None else self.engine.space.put(found.values)
        return replace(self, rows=None, n_rows=len(rows), n_effective=found.n_effective, weights=weights)

    def part(self, rows: Array) -> Call:
        """The call on rows that are listed in the engine's space. Unlike in `on_rows`, weights keep their scale."""
        space = self.engine.space
        weights = None if self.weights is None else space.lookup(self.weights, rows)
        total = rows.shape[0] if weights is None else max(round(float(space.xp.sum(weights))), 1)
        return replace(self, n_rows=rows.shape[0], n_effective=total, weights=weights)

    def with_weights(self, reading: Reading) -> Reading:
        """A reading whose bins share out this call's rows."""
        sample = self.sample(SAMPLE_ROWS) if self.are_counts else None
        return replace(reading, weights=self.weights, sample=sample, n_rows=self.n_observations, known_edges=None)
