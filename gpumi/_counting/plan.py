"""Gives each column of a block the cheapest coder that may fit it.

Most columns are read once: a few rows suggest a window of whole numbers, and the count itself proves it, since any
other value is a stray. Only the columns that fail get a closer look.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from gpumi._arrays import HostArray, to_host
from gpumi._columns.coders import SHARED_WIDTH, Coder, EdgeGroups, Extent, Window
from gpumi._columns.quantiles import count_distinct, edges_around, first_distinct
from gpumi._columns.reading import Reading
from gpumi._engines.array_api import Engine
from gpumi._inputs.block import Block

# "fractions" would be binned if anyone had asked for that. They are counted value by value, and refused if many.
Form: TypeAlias = Literal["categories", "fractions", "bins"]

_WIDEST_GUESS = 256  # a probe seldom sees both ends of a wider range
_LISTED_VALUES = 48
_LISTING_STEP = 8  # of the sample's rows
_SCREENED_ROWS = 16  # times the root of the rows
_FEW_REPEATS = 3 / 16  # times the sample's rows squared, over all rows; categories would show 1 / 3 or more


class Entry(NamedTuple):
    """Some columns, and how to count them."""

    block: Block
    coder: Coder | None  # None: by sorting
    form: Form
    is_guess: bool = False  # the count must show that there are no strays

    @property
    def is_binned(self) -> bool:
        return self.form == "bins"

    def take(self, columns: HostArray | slice) -> Entry:
        block = self.block.take_columns(columns)
        if block is self.block:
            return self
        return self._replace(block=block, coder=self.coder and self.coder.take(columns))


@dataclass(frozen=True)
class Plan:
    engine: Engine
    reading: Reading
    n_classes: int = 1

    def entries(self, block: Block) -> Iterator[Entry]:
        """Entries that hold each column of the block once, in no particular order."""
        must_bin = self.reading.must_bin(block)
        for part in block.where(must_bin):
            yield from self._quantities(part)
        for part in block.where(~must_bin):
            yield from self._surveyed(part, "categories", part.probe())

    def again(self, misfit: Entry) -> Iterator[Entry]:
        """New entries for columns in which the count found strays."""
        if isinstance(misfit.coder, Window):
            return self._surveyed(misfit.block, misfit.form, None)
        return iter([Entry(misfit.block, None, misfit.form)])

    def binned(self, block: Block) -> Iterator[Entry]:
        reading = self.reading
        if reading.edges is None:
            for columns, edges in self._edges(block):
                yield Entry(block.take_columns(columns), edges, "bins")
            return
        for part in map(block.take_columns, self.engine.batches(block.shape[1], reading.edges.values.shape[1])):
            yield Entry(part, reading.edges.coder(part.positions, block.dtype).to(self.engine.space), "bins")

    def _edges(self, block: Block) -> EdgeGroups:
        reading = self.reading
        find = partial(self.engine.edges, block, reading.bins, reading.weights, reading.sample)
        if reading.known_edges is None:
            return find()
        key = reading.bins, block.positions.tobytes()
        if key not in reading.known_edges:
            reading.known_edges[key] = list(find())
        return iter(reading.known_edges[key])

    def _quantities(self, block: Block) -> Iterator[Entry]:
        is_unasked = self.reading.is_automatic(block) & self.reading.bins_only_if_asked
        for part in block.where(is_unasked):
            yield from self._surveyed(part, "fractions", part.probe())
        for part in block.where(~is_unasked):
            yield from self.binned(part)

    def _surveyed(self, block: Block, form: Form, probe: Block | None, *, is_screened: bool = False) -> Iterator[Entry]:
        """Entries that fit the range of values in the probe's rows, or in all rows if there is no probe."""
        covering, places = (probe or block).covering()
        widest = self.engine.widest_window(block.shape[0], self.n_classes)
        widest = min(widest, _WIDEST_GUESS) if probe else widest
        extent = self.engine.shared_extent(covering, widest)
        extent = extent if places is None else extent.take(places)
        if form == "categories" and not extent.whole.all():
            is_quantity = self.reading.is_automatic(block) & ~extent.whole
            for part in block.where(is_quantity):
                yield from self._quantities(part)
            if is_quantity.all():
                return
            if is_quantity.any():
                rest = np.flatnonzero(~is_quantity)
                block = block.take_columns(rest)
                extent = extent.take(rest)

        pooled = extent.pooled()
        widest_shared = widest if len(extent.low) == 1 else min(SHARED_WIDTH, widest)
        if pooled.widths[0] <= widest_shared:
            yield Entry(block, pooled.window(int(pooled.widths[0])), form, bool(probe))
            return
        for columns, window in _windows(extent, widest):
            yield Entry(block.take_columns(columns), window, form, bool(probe))
        is_wide = extent.widths > widest
        for wide in block.where(is_wide):
            is_quantity = np.zeros(1, bool) if is_screened else self._seldom_recur(wide)
            for part in wide.where(is_quantity):
                yield from self.binned(part)
            for part in wide.where(~is_quantity):
                yield from self._surveyed(part, form, None, is_screened=True) if probe else self._scattered(part, form)

    def _seldom_recur(self, block: Block) -> HostArray:
        """Which columns of whole numbers repeat too seldom to be categories. Binning them spares a full sort."""
        reading = self.reading
        if not reading.is_for_job or not block.is_worth_sampling or reading.sample is not None:
            return np.zeros(1, bool)
        n_rows = block.shape[0]
        size = min(int(_SCREENED_ROWS * math.sqrt(n_rows)), n_rows)
        # At random, since evenly spaced rows would miss equal values that stand together.
        sample = block.take_rows(np.sort(np.random.default_rng(0).choice(n_rows, size, replace=False)))
        batches = map(sample.take_columns, self.engine.batches(block.shape[1], 4 * size))
        n_values = np.concatenate([to_host(count_distinct(self.engine.sort(each))) for each in batches])
        has_few_repeats = size - n_values < _FEW_REPEATS * size**2 / n_rows
        return np.asarray(reading.is_automatic(block) & has_few_repeats & (n_values > reading.few_values))

    def _scattered(self, block: Block, form: Form) -> Iterator[Entry]:
        """Entries for values that no window holds. If a sample has few, they are listed for the count to prove."""
        sample = block.sample(_LISTING_STEP)
        if sample is None:
            yield Entry(block, None, form)
            return
        for columns in self.engine.batches(block.shape[1], 4 * sample.shape[0]):
            part = block.take_columns(columns)
            values = self.engine.sort(sample.take_columns(columns))
            n_values = to_host(count_distinct(values))
            few = np.flatnonzero(n_values <= _LISTED_VALUES)
            if len(few):
                listed = edges_around(first_distinct(values, int(n_values[few].max())))
                yield Entry(part, listed, form, is_guess=True).take(few)
            for rest in part.where(n_values > _LISTED_VALUES):
                yield Entry(rest, None, form)


def _windows(extent: Extent, widest: int) -> Iterator[tuple[HostArray, Window]]:
    """Groups of columns whose windows are about as wide: a few wide columns must not widen the rest."""
    widths = extent.widths
    waiting = widths <= widest
    while waiting.any():
        limit = np.max(widths, where=waiting, initial=0)
        if np.count_nonzero(waiting & (2 * widths < limit)) > 0.9 * np.count_nonzero(waiting):
            limit = 2 * np.quantile(widths[waiting], 0.9, method="lower")
        group = np.flatnonzero(waiting & (widths <= limit))
        waiting &= widths > limit
        members = extent.take(group)
        width = widths[group].max()
        # Alike columns pool what their probes saw, so that a value rare in one is still expected.
        pooled = members.pooled()
        is_alike = pooled.widths[0] <= min(2 * width, widest)
        yield group, pooled.window(int(pooled.widths[0])) if is_alike else members.window(int(width))
