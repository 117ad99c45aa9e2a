"""All that an accumulator knows, once it has seen a batch."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gpumi._arrays import HostArray
from gpumi._inputs.block import Block
from gpumi._inputs.features import column_names
from gpumi._inputs.options import Placement
from gpumi._lazy import lazy
from gpumi._scoring.score import collect_scores
from gpumi._scoring.scores import FeatureScores, kind_name
from gpumi._streaming.buffer import Buffer
from gpumi._streaming.buffered import score_rows
from gpumi._streaming.counts import Counts
from gpumi._streaming.finish import lost_classes, score_counts
from gpumi._streaming.rows import Rows
from gpumi._streaming.rules import is_capped
from gpumi._streaming.schema import NUMBERS, Schema
from gpumi._streaming.settings import Settings


@dataclass(frozen=True)
class State:
    """Only the buffer is ever changed in place, and that is the last thing that a step does."""

    settings: Settings
    placement: Placement
    features: Schema
    target: Schema
    counts: Counts
    buffer: Buffer

    @classmethod
    def start(cls, settings: Settings, placement: Placement, features: Schema, target: Schema, buffer: Buffer) -> Self:
        return cls(settings, placement, features, target, Counts.empty(*settings.rules(features, target)), buffer)

    def with_schemas(self, features: Schema, target: Schema) -> Self:
        if features is self.features and target is self.target:
            return self
        rules, target_rules = self.settings.rules(features, target)
        counts = replace(self.counts, finest_rules=rules, target_rules=target_rules)
        return replace(self, features=features, target=target, counts=counts)

    def flushed(self) -> Self:
        """With the buffer counted. Adding to the result overwrites the buffer of this state."""
        rows = self.buffer.rows()
        return self if rows is None else replace(self.counted(rows), buffer=self.buffer.emptied())

    def counted(self, rows: Rows) -> Self:
        """With rows that do not pass through the buffer."""
        counts = self.counts
        for stretch in rows.stretches(self.buffer.capacity(rows)):
            counts = counts.with_rows(stretch, self.placement)
        return replace(self, counts=counts)

    def makes_room_for(self, rows: Rows) -> bool:
        self.buffer.make_room(rows, lambda each: self.counts.bytes_after(each, self.placement))
        return self.buffer.takes(rows)

    def with_rows(self, rows: Rows) -> Self:
        """Rows that the buffer does not take are counted where they are."""
        if not self.makes_room_for(rows):
            return self.flushed().counted(rows)
        self.buffer.append(rows)
        return self

    def buffer_plain(self, X: object, y: object) -> bool:
        """Buffer NumPy numbers that need no more checks than these, which is most batches of a long stream."""
        if not (type(X) is np.ndarray and type(y) is np.ndarray and self._plain_positions is not None):
            return False
        is_regular = y.ndim == 1 and len(y) > 0 and X.shape == (len(y), len(self._plain_positions))
        if not (is_regular and X.dtype.kind in "iuf" and y.dtype.kind in "iuf"):
            return False
        rows = Rows([Block(X, self._plain_positions)], Block.of(y[:, None]))
        if fits := self.buffer.takes(rows):
            self.buffer.append(rows)
        return fits

    @lazy
    def _plain_positions(self) -> HostArray | None:
        is_numeric = (self.features.kinds == NUMBERS).all() and self.target.kinds[0] == NUMBERS
        return np.arange(len(self.features.kinds)) if is_numeric and self.settings.missing != "raise" else None

    def settled(self) -> Self:
        """For reading only: everything in the ledger, or else everything in the buffer."""
        if not self.counts.n_rows:
            return self
        state = self.flushed()
        return replace(state, counts=state.counts.on_host())

    def with_state(self, other: Self) -> Self:
        """Like `with_rows`, this may append to the buffer. The other is left as it is."""
        state = self.with_schemas(self.features.merged(other.features), self.target.merged(other.target))
        state = replace(state, counts=state.counts.merged(other.counts))
        rows = other.buffer.rows()
        return state if rows is None else state.with_rows(rows)

    def scores(self) -> FeatureScores:
        state, settings = self.settled(), self.settings
        counts, rows = state.counts, state.buffer.rows()
        if rows is not None:
            groups, against, n_rows, capped = score_rows(
                rows, settings, (counts.finest_rules, counts.target_rules), (self.features, self.target), self.placement
            )
            is_binned = against.is_binned
        elif counts.n_rows:
            readings = settings.readings(self.features, self.target, counts.n_effective)
            groups, against, is_binned = score_counts(counts, readings)
            n_rows, capped = counts.n_rows, [is_capped(counts.status), np.array([lost_classes(counts, readings[1])])]
        else:
            raise ValueError("y is missing in every row that counts")
        capped[0][list(self.features.overflowed)] = True
        return replace(
            collect_scores(groups, against, self.features.names, n_rows, settings.base),
            target_kind=kind_name(is_binned),
            capped=tuple(column_names(self.features.names, np.flatnonzero(capped[0]))),
            target_capped=bool(capped[1][0] or self.target.overflowed),
        )
