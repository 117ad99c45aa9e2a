"""Scores against many labels at once: columns are encoded once, and meet the labels in tiles."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from gpumi._arrays import HOST, HostArray, to_host
from gpumi._columns.coders import Edges, Window
from gpumi._columns.quantiles import Bins
from gpumi._columns.targets import merged_edges, with_tails
from gpumi._counting.levels import Levels
from gpumi._counting.scoring import Scored, better_of
from gpumi._counting.sweep import in_column_order
from gpumi._engines.choose import engine_for
from gpumi._engines.finisher import Scores, with_merged
from gpumi._pairs.context import PairContext
from gpumi._pairs.encode import encode_levels
from gpumi._pairs.group import Group
from gpumi._pairs.tiles import Tile, visit_tiles
from gpumi._statistics.entropy import entropy_from_sum, n_log_n, snap
from gpumi._statistics.margins import Margins
from gpumi._statistics.significance import Significance, significance_of
from gpumi._statistics.target import Target


class _Measured(NamedTuple):
    """Some columns against every label, on the host."""

    information: HostArray  # (columns, labels)
    excess: HostArray
    n_levels: HostArray
    margins: Margins

    def against(self, place: int, label: Target) -> Scores:
        information = self.information[:, place]
        test = partial(_test, information, self.margins, label)
        return Scores(information, self.excess[:, place], self.n_levels, test)


def _test(information: HostArray, margins: Margins, label: Target) -> Significance:
    """Even the label's null waits until it is needed."""
    return significance_of(information, margins, label.null)


@dataclass(frozen=True)
class Labels:
    """Columns of few classes, with no gaps, weights or strata."""

    context: PairContext
    groups: Sequence[Group]
    classes: Target | None  # if each label is one of these against the rest

    @cached_property
    def positions(self) -> HostArray:
        """Among the targets, in the order of everything here."""
        return np.concatenate([group.positions for group in self.groups])

    @cached_property
    def targets(self) -> list[Target]:
        """With their counts only."""
        counts = (sizes[sizes > 0] for sizes in self._margins.sizes)
        return [Target(None, len(each), counts=each, known_counts=each) for each in counts]

    def score(self, readings: Sequence[Sequence[Levels]], bins: Bins) -> Iterator[list[Scored]]:
        """For each label, some columns: as the plan reads them, and then binned if that is in doubt."""
        are_rare = [bool(with_tails(bins, each.host_counts).extra) for each in self.targets]
        for scored in zip(*(self._score(each, are_rare) for each in readings), strict=True):
            yield better_of(*scored)

    def _score(self, found: Sequence[Levels], are_rare: Sequence[bool]) -> Iterator[Scored]:
        is_binned, origin = found[0].is_binned, np.sort(np.concatenate([each.block.positions for each in found]))
        full = pooled = self._measure(found)
        if not is_binned and any((np.count_nonzero(each.counts == 1, axis=1) > 1).any() for each in found):
            pooled = self._measure(found, pools_lone=True)
        merged = self._measure(list(map(_merged, found))) if is_binned and any(are_rare) else None
        for place, label in enumerate(self.targets):
            scores = pooled.against(place, label)._replace(mutual_info=full.information[:, place], levels=full.n_levels)
            if merged is not None and are_rare[place]:
                scores = with_merged(scores, merged.against(place, label))
            yield Scored(origin, is_binned, *scores)

    def _measure(self, found: Sequence[Levels], *, pools_lone: bool = False) -> _Measured:
        pieces, label_entropy = [], np.array([each.host_entropy for each in self.targets])
        for encoded in encode_levels(found, pools_lone=pools_lone):
            group = Group(self.context, encoded)
            singles, entropy = group.singles, self._by_tiles(group) if self.classes is None else self._by_classes(group)
            information = snap(to_host(singles.joint.entropy)[:, None] + label_entropy - entropy)
            excess = snap(information - to_host(group.null(slice(None)).expected(self._margins)).T)
            pieces.append((group.positions, information, excess, singles.n_levels, *singles.margins.stackable()))
        information, excess, n_levels, sizes, repeats = in_column_order(*zip(*pieces, strict=True))
        margins = Margins(sizes, None if (repeats[sizes > 0] == 1).all() else repeats)
        return _Measured(information, excess, n_levels, margins)

    def _by_tiles(self, group: Group) -> HostArray:
        """(columns, labels) joint entropies."""

        def measure(tile: Tile) -> HostArray:
            return to_host(group.tile(tile.columns, tile.partners, tile.places).entropy)

        entropies = {id(each): np.empty((len(each), len(group))) for each in self.groups}
        for tile, found in visit_tiles(self.context.call, self.groups, [group], measure):
            entropies[id(tile.partners)][tile.rows, tile.columns] = found
        return np.concatenate(list(entropies.values())).T

    def _by_classes(self, group: Group) -> HostArray:
        """The same from one count, since a class and its rest follow from the table of all classes."""
        assert self.classes is not None
        engine, xp, sums = engine_for(group.codes, self.context.call.engine), self.context.space.xp, []
        window = Window.of_codes(group.codes.dtype, group.n_levels)
        for columns in engine.batches(len(group), window.n_codes * self.classes.n_classes):
            tables = engine.count(group.codes.take_columns(columns), window, self.classes)
            rests = xp.sum(tables, axis=2, keepdims=True) - tables
            sums.append(xp.sum(n_log_n(tables) + n_log_n(rests), axis=1))
        return to_host(entropy_from_sum(xp.concat(sums), self.context.total))[:, self.positions]

    @cached_property
    def _margins(self) -> Margins:
        return Margins(HOST.stack_padded([group.singles.margins.sizes for group in self.groups]))


def _merged(levels: Levels) -> Levels:
    assert isinstance(levels.coder, Edges)
    engine, block = levels.engine, levels.block
    edges = merged_edges(levels.coder, engine.space.put(levels.counts))
    return Levels(engine, block, edges, True, to_host(engine.count(block, edges, Target(None))[:, :, 0]))
