"""The pairs of columns that share significant information, and ARACNe's pruning of them."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from gpumi._arrays import HostArray, to_host
from gpumi._columns.reading import Reading
from gpumi._counting.call import Call
from gpumi._inputs.block import as_positions
from gpumi._machine import check_fits
from gpumi._pairs.edge_curves import curve_tests, screened_pairs, screened_while_counted, strip_width
from gpumi._pairs.edge_tables import shared_floor, table_tests, tables_above_floor, take_table
from gpumi._pairs.group import ColumnGroup
from gpumi._pairs.nodes import Nodes, read_nodes
from gpumi._pairs.scored_pairs import ScoredPairs, pair_indices
from gpumi._pairs.tiles import Tile, visit_tiles
from gpumi._progress import Progress
from gpumi._scoring.adjustment import row_weights
from gpumi._scoring.held import host_values
from gpumi._scoring.job import Job
from gpumi._scoring.scoring import score_job
from gpumi._statistics.covariates import Covariate, NothingLeft, fit_covariates
from gpumi._statistics.curves import ChiSquare
from gpumi._statistics.entropy import TIE, ratio
from gpumi._statistics.margins import equal_rows
from gpumi._statistics.projection import Projection
from gpumi._statistics.significance_floor import SignificanceFloor
from gpumi._statistics.three_tests import Test, all_three, already, combined_excess, combined_p_values

_EDGE_BYTES = 400  # while it is ranked and pruned


def significant_edges(call: Call, reading: Reading, covariates: Sequence[Covariate], alpha: float) -> ScoredPairs:
    """The significant pairs, best first, with p-values that are adjusted for all pairs."""
    n_pairs = math.comb(reading.features.n_columns, 2)
    projection = None
    if covariates:
        fit = fit_covariates(covariates, np.empty((call.n_rows, 0)), row_weights(call), are_classes=False)
        projection = Projection(fit.regression, call.engine.space)
    groups = read_nodes(call, reading, projection)
    call = groups[0].context.call

    found = []
    room = _Room()
    for edges in itertools.chain(_tested(call, groups, alpha / n_pairs), _of_labels(call, reading, covariates, groups)):
        found.append(edges.take((edges.p_values * n_pairs < alpha) & (edges.scores > 0)))
        room.add(len(found[-1].scores))
    edges = ScoredPairs.joined(*found).ranked()
    return edges._replace(p_values=edges.p_values * n_pairs)


class _Room:
    """Stops a search as soon as the edges so far cannot fit."""

    def __init__(self) -> None:
        self._count = self._checked = 0

    def add(self, count: int) -> None:
        self._count += count
        if self._count > 1.1 * self._checked:
            self._checked = self._count
            what = f"the first {self._count:,} edges"
            check_fits(_EDGE_BYTES * self._count, what, "lower alpha, or pass fewer columns")


def _tested(call: Call, groups: Sequence[Nodes], level: float) -> Iterator[ScoredPairs]:
    """The pairs that pass the screen of their table, or that of their curves."""
    significance = SignificanceFloor(level)
    room = _Room()
    by_table: defaultdict[tuple[ColumnGroup, ColumnGroup], list[HostArray]] = defaultdict(list)
    group_pairs = list(itertools.combinations_with_replacement(groups, 2))
    floors: dict[tuple[ColumnGroup, ColumnGroup], float | None] = {
        each: shared_floor(*each, significance) for each in group_pairs
    }

    declined = set()  # pairs of groups whose curves were not screened along with their tables

    def screen(tile: Tile) -> HostArray:
        sides = tile.partners, tile.group
        if (screened := screened_while_counted(tile, level)) is None:
            declined.add(sides)
            return tables_above_floor(tile, significance, floors[sides], None)
        counted, by_curves = screened
        return np.unique(np.r_[tables_above_floor(tile, significance, floors[sides], counted), by_curves], axis=0)

    for tile, pairs in visit_tiles(call, groups, None, screen):
        by_table[tile.partners, tile.group] += [pairs] * bool(len(pairs))
        room.add(len(pairs))
    unscreened = [each for each in group_pairs if each in declined and _have_curves(*each)]
    sizes = (first.is_ordered.sum() * second.is_ordered.sum() / (1 + (first is second)) for first, second in unscreened)
    with Progress("curves", sum(sizes), call.keywords.placement.progress) as progress:
        for first, second in group_pairs:
            passed = np.concatenate([np.empty((0, 2), np.int64), *by_table.pop((first, second), ())])
            for _, rows in equal_rows(passed // strip_width(first)):
                yield _measured(first, second, passed[rows])
            if (first, second) not in unscreened:
                continue
            known = np.append(np.sort(passed @ [len(second), 1]), len(first) * len(second))
            for size, pairs in screened_pairs(first, second, level):
                keys = pairs @ [len(second), 1]
                if (is_new := known[np.searchsorted(known, keys)] != keys).any():
                    yield _measured(first, second, pairs[is_new])
                progress.advance(size)


def _have_curves(first: Nodes, second: Nodes) -> bool:
    """Whether curves can add to the table. Without covariates, those of two levels against two cannot."""
    return first.projection is not None or max(first.n_levels, second.n_levels) > 2


def _measured(first: Nodes, second: Nodes, pairs: HostArray) -> ScoredPairs:
    """The three tests of (pairs, 2) places, which lie within a strip on each side."""
    places, columns = pairs.T
    tables = np.tile([[first.context.call.n_rows], [0.0], [0.0], [1.0]], len(pairs))
    has_table = take_table(first, places, second, columns)
    tables[:, has_table] = table_tests(first, second, pairs[has_table])
    n_rows, statistic, mean, p_values = tables

    curves = None
    has_curves = first.is_ordered[places]
    if first.projection is None:  # the trend of two levels against two is their table
        has_curves &= np.maximum(first.n_values[places], second.n_values[columns]) > 2
    if has_curves.any():
        curves = curve_tests(first, second, pairs)
        curves = curves._replace(trend=ChiSquare(curves.trend.statistic, curves.trend.freedom * has_curves))
    tests = all_three(curves, Test.of_table(statistic, mean, already(p_values)))
    scores = combined_excess(tests, np.where(has_table, ratio(statistic, n_rows), np.inf), n_rows)
    indices = pair_indices(first.positions[places], second.positions[columns])
    return ScoredPairs(indices, scores, combined_p_values(tests)())


def _of_labels(
    call: Call, reading: Reading, covariates: Sequence[Covariate], groups: Sequence[Nodes]
) -> Iterator[ScoredPairs]:
    """Each column of labels is the target of the ordered columns; beside covariates, of the later labels too."""
    is_ordered, is_binned = np.zeros((2, reading.features.n_columns), bool)
    for each in groups:
        is_ordered[each.positions] = each.is_ordered
        is_binned[each.positions] = each.encoded.is_binned
    reading = reading.settled(is_binned)
    for position in np.flatnonzero(~is_ordered).tolist():
        is_scored = is_ordered.copy()
        is_scored[position + 1 :] |= bool(covariates)
        if not is_scored.any():
            return
        column = reading.features.column(position)
        y = call.with_weights(Reading.of(column, "target", "discrete", True, "auto", call.n_rows))
        job = Job(call, reading.narrowed(np.flatnonzero(is_scored)), y, [], covariates)
        values = host_values(column.blocks[0])
        rows = np.flatnonzero(values == values)
        try:
            scored = score_job(job.on_rows(rows))[0] if len(rows) else []
        except NothingLeft:
            continue
        for origin, _, scores, _ in scored:
            indices = pair_indices(np.full(len(origin), position), as_positions(origin))
            yield ScoredPairs(indices, to_host(scores.excess), to_host(scores.p_values()))


def pruned(edges: ScoredPairs) -> ScoredPairs:
    """The edges, which come best first, less each whose ends have a neighbour that both are more strongly tied to."""
    first, second = edges.indices.T.tolist()
    scores = edges.scores.tolist()
    neighbours: defaultdict[int, set[int]] = defaultdict(set)  # along the edges that are stronger than the present one
    is_direct = np.empty(len(scores), bool)
    n_stronger = 0
    for place, score in enumerate(scores):
        while scores[n_stronger] > score + TIE:
            neighbours[first[n_stronger]].add(second[n_stronger])
            neighbours[second[n_stronger]].add(first[n_stronger])
            n_stronger += 1
        is_direct[place] = neighbours[first[place]].isdisjoint(neighbours[second[place]])
    return edges.take(is_direct)
