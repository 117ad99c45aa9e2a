"""From sums to scores."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gpumi._arrays import Array, HostArray, Space, to_host
from gpumi._columns.reading import Reading
from gpumi._counting.call import Call, Keywords
from gpumi._counting.sweep import Counted, sweep
from gpumi._counting.targets import read_target
from gpumi._inputs.block import Origin, as_positions
from gpumi._inputs.features import Features
from gpumi._statistics.entropy import snap
from gpumi._statistics.margins import Margins
from gpumi._statistics.null import Null
from gpumi._statistics.sums import Sums
from gpumi._statistics.target import Target

_CONVINCING = 4  # null standard deviations by which categories must beat bins


class Scored(NamedTuple):
    """A group of columns, in nats, and still in the engine's space."""

    origin: Origin
    is_binned: bool
    mutual_info: Array
    excess: Array  # over chance; can be negative
    levels: Array
    margins: Margins

    @classmethod
    def of(cls, origin: Origin, is_binned: bool, sums: Sums) -> Scored:
        excess, margins = snap(sums.mutual_info - sums.expected), sums.margins.narrowed(sums.target.null.n_rows)
        return cls(origin, is_binned, sums.mutual_info, excess, sums.n_levels, margins)

    def where(self, is_wanted: HostArray) -> list[Scored]:
        space, columns = Space.of(self.excess), np.flatnonzero(is_wanted)
        mutual_info, excess, levels = (space.lookup(each, space.put(columns)) for each in self[2:5])
        origin, margins = as_positions(self.origin)[columns], self.margins.to_host().take(columns)
        return [Scored(origin, self.is_binned, mutual_info, excess, levels, margins)] if len(columns) else []


def start_job(X: Features, y: Features, keywords: Keywords, work: int | None = None) -> tuple[Call, Reading, Target]:
    """What every job starts from: the rows that have a target, and that target encoded."""
    call = Call.start(X, keywords, [y], work=work)
    return call, call.reading(X, "feature"), read_target(call, call.reading(y, "target", "y", is_main=False))


def score_columns(call: Call, reading: Reading, target: Target) -> list[Scored]:
    return sweep(call, reading, target, lambda _, *readings: better_of(*map(_scored, readings), null=target.null))


def better_of(first: Scored, binned: Scored | None = None, *, null: Null) -> list[Scored]:
    if binned is None:
        return [first]
    wins = _categories_win(first, binned, null)
    return first.where(wins) + binned.where(~wins)


def better_counted(first: Counted, binned: Counted | None = None) -> Iterable[Counted]:
    """As `better_of`, for work that goes on to encode the columns."""
    if binned is None:
        return [first]
    wins = _categories_win(_scored(first), _scored(binned), first.sums.target.null)
    return first.where(wins) + binned.where(~wins)


def _scored(counted: Counted) -> Scored:
    return Scored.of(counted.entry.block.origin, counted.entry.is_binned, counted.sums)


def _categories_win(categories: Scored, binned: Scored, null: Null) -> HostArray:
    """Whole numbers are a quantity, unless reading them as categories wins by far more than chance."""
    variance = np.maximum(*(null.shape(each.margins.to_host()).variance for each in (categories, binned)))
    return np.asarray(to_host(snap(categories.excess - binned.excess)) > _CONVINCING * np.sqrt(variance) / null.n_rows)
