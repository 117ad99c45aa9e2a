"""Scores against many labels at once: each column is counted against all of them, and keeps 2-D results."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gpumi._arrays import Array, HostArray, Space, slices, to_host
from gpumi._columns.coders import Coder, Window
from gpumi._columns.reading import Reading
from gpumi._counting.plan import Entry
from gpumi._counting.sweep import Counted, in_column_order, with_coders
from gpumi._engines.array_api import Engine
from gpumi._engines.finisher import Finisher
from gpumi._inputs.block import Block, Origin
from gpumi._scoring.scored import CLEARLY_CATEGORIES, Scored, may_be_categories
from gpumi._statistics.labels import Field, LabelScores, LabelSizes, LabelTables
from gpumi._statistics.target import Target
from gpumi._statistics.three_tests import Scores

LabelCounter = Callable[[Engine, Block, Coder], Array]  # gives (columns, codes, labels) rows that have the label


class Piece(NamedTuple):
    """Some columns against every label."""

    origin: Origin
    is_binned: bool
    n_levels: Array
    scores: LabelScores
    categories: Piece | None = None  # the same whole numbers read the other way, if any label prefers that
    are_categories: Array = None  # (columns, labels): which do

    def field(self, name: Field, labels: slice) -> Array:
        found = self.scores(name, labels)
        if self.categories is None:
            return found
        space = Space.of(found)
        other = self.categories.scores(name, labels)
        other = space.clip(2 * other, high=1) if name == "p_values" else other  # for the second try
        return space.xp.where(self.are_categories[:, labels], other, found)

    def against(self, label: int, finisher: Finisher) -> list[Scored]:
        def column(name: Field) -> Array:
            return self.scores(name, slice(label, label + 1))[:, 0]

        p_values = partial(column, "p_values")
        scores = Scores(column("mutual_info"), column("excess"), self.n_levels, column("trend"), None, None, p_values)
        scored = Scored(self.origin, self.is_binned, scores, finisher)
        if self.categories is None or not (wins := to_host(self.are_categories[:, label])).any():
            return [scored]
        (other,) = self.categories.against(label, finisher)
        return [*scored.where(~wins), *map(Scored.doubled, other.where(wins))]


@dataclass(frozen=True)
class Sheet:
    """All columns against some labels. It stays in the finisher's space until a field is asked for."""

    positions: HostArray  # of the labels among the targets
    sizes: LabelSizes
    pieces: Sequence[Piece]
    finisher: Finisher

    def field(self, name: Field) -> Array:
        """One field for all columns and labels, in that shape."""
        found = [each.field(name, slice(None)) for each in self.pieces]
        return found[0] if len(found) == 1 else in_column_order([each.origin for each in self.pieces], found)[0]

    def against(self, label: int) -> list[Scored]:
        return [scored for each in self.pieces for scored in each.against(label, self.finisher)]


@dataclass(frozen=True)
class LabelScorer:
    """Makes the pieces of a sheet, from the columns that a sweep has counted without a target."""

    reading: Reading
    sizes: LabelSizes
    counter: LabelCounter

    def pieces(self, engine: Engine, *readings: Counted) -> Iterator[Piece]:
        *doubtful, (entry, _) = readings
        if doubtful:
            for places, categories in with_coders(engine, doubtful[0].entry):
                binned = self._piece(engine, entry.take(places), is_ordered=True)
                yield self._with_rival(binned, self._piece(engine, categories, is_ordered=False))
            return
        for _, coded in with_coders(engine, entry):
            are_ordered = ~self.reading.are_declared(coded.block) & self.reading.features.are_ordered(coded.block)
            for is_ordered in np.unique(are_ordered).tolist():
                part = coded if len(are_ordered) == 1 else coded.take(np.flatnonzero(are_ordered == is_ordered))
                yield self._piece(engine, part, is_ordered=is_ordered)

    def _piece(self, engine: Engine, entry: Entry, *, is_ordered: bool) -> Piece:
        block = entry.block
        coder = entry.coder
        assert coder is not None
        if isinstance(coder, Window) and coder.width > 1:  # it has no strays, so their code can hold its last value
            coder = replace(coder, width=coder.width - 1)
        levels = engine.count(block, coder, Target(None))[:, :, 0]
        n_batches = len(list(engine.batches(block.shape[1], coder.n_codes * len(self.sizes.n_positive))))
        batches = slices(block.shape[1], -(-block.shape[1] // n_batches))
        positives = (self.counter(engine, block.take_columns(each), coder.take(each)) for each in batches)
        tables = LabelTables(self.sizes, levels, positives, coder.has_missing, is_ordered, not entry.is_binned)
        n_levels = engine.finisher.space.put(engine.space.xp.count_nonzero(levels, axis=1))
        return Piece(block.origin, entry.is_binned, n_levels, engine.finisher.label_scores(tables, engine.reduce))

    def _with_rival(self, binned: Piece, categories: Piece) -> Piece:
        """The binned columns, with their categories for each label that `better_reading` would give them to."""
        every = slice(None)
        excess = categories.scores("excess", every)
        xp = Space.of(excess).xp
        as_bins = binned.scores("excess", every)
        wins = may_be_categories(excess, as_bins, categories.n_levels[:, None], self.sizes.n_rows)
        wins = wins & (categories.scores("p_values", every) < CLEARLY_CATEGORIES) if xp.any(wins) else wins
        return binned._replace(categories=categories, are_categories=wins) if xp.any(wins) else binned
