"""What one call settles before any counting: its keywords, engine, rows and weights."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

from gpumi._arrays import Array
from gpumi._columns.bin_edges import BinsArgument, requested_bins
from gpumi._columns.reading import Reading, Use
from gpumi._engines.array_api import Engine
from gpumi._engines.choose import choose_engine, engine_for
from gpumi._inputs.features import Features
from gpumi._inputs.options import Discrete, Missing, Placement, check_choice, nats_per_unit
from gpumi._inputs.rows import rows_that_count


@dataclass(frozen=True)
class Keywords:
    """Those that the public functions share, validated."""

    base: float = math.e
    discrete: Discrete = "auto"
    discrete_y: Discrete = "auto"
    bins: BinsArgument = "auto"
    missing: Missing = "category"
    sample_weight: Any = None
    placement: Placement = field(default_factory=Placement)

    @classmethod
    def of(cls, arguments: Mapping[str, Any], *, may_drop: bool = True) -> Keywords:
        """From a public function's `locals()`."""

        def among(kind: Any) -> dict[str, Any]:
            return {each.name: arguments[each.name] for each in fields(kind) if each.name in arguments}

        keywords = cls(**among(cls), placement=Placement(**among(Placement)))
        nats_per_unit(keywords.base)
        requested_bins(keywords.bins)
        check_choice("missing", keywords.missing, ("category", "raise", *["drop"] * may_drop))
        return keywords

    @property
    def unit(self) -> float:
        """In nats."""
        return nats_per_unit(self.base)


@dataclass(frozen=True)
class Call:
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
        """Rows that weigh nothing, or lack a value in a `required` column, are left out."""
        engine = choose_engine(main, keywords.placement, work)
        rows, n_rows, (weights, n_effective, unit) = rows_that_count(
            main, required, keywords.sample_weight, keywords.missing, keep_weightless=keep_weightless
        )
        return cls(
            keywords, engine, rows, n_rows, n_effective, None if weights is None else engine.space.put(weights), unit
        )

    def reading(self, features: Features, use: Use, role: str = "x", *, is_main: bool = True) -> Reading:
        """Of the rows that count, as the "x", the "y" or a condition "z". Stored edges belong to the main argument."""
        blocks = [engine_for(block, self.engine).prepared(block) for block in features.take_rows(self.rows).blocks]
        keyword = "discrete_y" if role == "y" else "discrete"
        discrete: Any = self.keywords.discrete is True or "auto" if role == "z" else getattr(self.keywords, keyword)
        bins = self.keywords.bins if is_main else requested_bins(self.keywords.bins)
        reading = Reading.of(replace(features, blocks=blocks), use, keyword, discrete, bins, self.n_effective)
        return replace(reading, weights=self.weights)
