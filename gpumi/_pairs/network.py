"""The pairs of columns that share significant information, and ARACNe's pruning of them."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from gpumi._arrays import Array, HostArray, slices, to_host
from gpumi._columns.reading import Reading
from gpumi._counting.call import Call
from gpumi._counting.targets import constant_target
from gpumi._memory import check_fits
from gpumi._pairs.context import PairContext
from gpumi._pairs.dependence import dependent_pairs
from gpumi._pairs.encode import encode_columns
from gpumi._pairs.group import Group
from gpumi._pairs.tiles import Tile, visit_tiles
from gpumi._statistics.entropy import TIE
from gpumi._statistics.margins import Margins
from gpumi._statistics.null import Null, NullShape
from gpumi._statistics.reach import Reach
from gpumi._statistics.significance import p_values, rank_order

_EDGE_BYTES = 400  # while it is ranked and pruned
_FEW_CELLS = 8  # degrees of freedom up to which one floor serves all pairs nearly as well as their own would
_LEVELS_AT_ONCE = 1 << 15


class Edges(NamedTuple):
    indices: HostArray  # (edges, 2), the lower first
    scores: HostArray  # in nats
    p_values: HostArray  # adjusted

    def take(self, places: HostArray) -> Edges:
        return Edges(*(each[places] for each in self))


def significant_edges(call: Call, reading: Reading, alpha: float) -> Edges:
    """Best first."""
    n_pairs = math.comb(reading.features.n_columns, 2)
    context, reach = PairContext(call, constant_target(call)), Reach(alpha / n_pairs)
    groups = [Group(context, each) for each in encode_columns(call, reading)]

    def visit(tile: Tile) -> Edges:
        found, statistic = dependent_pairs(tile, _floors(tile, reach))
        (places, columns), statistic = tile.in_groups(found), to_host(statistic)
        mean, p = _tested(tile.partners, places, tile.group, columns, statistic)
        indices = np.sort(np.c_[tile.partners.positions[places], tile.group.positions[columns]]).astype(np.int64)
        edges = Edges(indices, (statistic - mean) / call.n_rows, p * n_pairs)
        return edges.take((edges.p_values < alpha) & (edges.scores > 0))

    found, n_found, next_check = [Edges(np.empty((0, 2), np.int64), np.empty(0), np.empty(0))], 0, 0.0
    for _, edges in visit_tiles(call, groups, None, visit):
        found += [edges] * bool(len(edges.scores))
        if (n_found := n_found + len(edges.scores)) > next_check:
            check_fits(_EDGE_BYTES * n_found, f"the first {n_found:,} edges", "lower alpha, or pass fewer columns")
            next_check = 1.1 * n_found
    edges = Edges(*map(np.concatenate, zip(*found, strict=True)))
    order = np.lexsort(edges.indices.T[::-1])
    return edges.take(order[rank_order(edges.scores[order])])


def pruned(edges: Edges) -> Edges:
    """Without each edge whose ends have a neighbour to which both are more strongly tied. `edges` are best first."""
    (first, second), scores = edges.indices.T.tolist(), edges.scores.tolist()
    neighbours: defaultdict[int, set[int]] = defaultdict(set)  # along the edges that are stronger than the present one
    is_direct, n_stronger = np.empty(len(scores), bool), 0
    for place, score in enumerate(scores):
        while scores[n_stronger] > score + TIE:
            neighbours[first[n_stronger]].add(second[n_stronger])
            neighbours[second[n_stronger]].add(first[n_stronger])
            n_stronger += 1
        is_direct[place] = neighbours[first[place]].isdisjoint(neighbours[second[place]])
    return edges.take(is_direct)


def _floors(tile: Tile, reach: Reach) -> Array | float:
    """No pair whose G is at or below these is significant."""
    partners, rows, group, columns = tile
    if not reach.is_bounded or (partners.n_levels - 1) * (group.n_levels - 1) <= _FEW_CELLS:
        return reach.floor
    space, n, null = group.context.space, group.context.call.n_rows, group.null(columns)
    margins = partners.singles.margins.take(rows)
    least_variance = n * null.expected(margins, lambda cells: cells.curved**2)
    freedom = space.put(partners.singles.n_levels[rows, None] - 1.0) * space.put(group.singles.n_levels[columns] - 1.0)
    return reach.floors(n * null.expected(margins), least_variance, freedom)


def _tested(
    partners: Group, places: HostArray, group: Group, columns: HostArray, statistic: HostArray
) -> tuple[HostArray, HostArray]:
    """Each pair's null mean of G, and its p-value. A null is worked out once for each pair of margins."""
    if not len(statistic):
        return statistic, statistic
    (classes, class_kinds), (levels, level_kinds) = _kinds(partners, places), _kinds(group, columns)
    pairs, kinds = np.unique(class_kinds * len(levels) + level_kinds, return_inverse=True)
    shapes = []
    for part in slices(len(pairs), _LEVELS_AT_ONCE // max(classes.shape[1], levels.shape[1])):
        null = Null(classes[pairs[part] // len(levels)])
        shapes.append(null.shape(Margins.of(levels[pairs[part] % len(levels)])))
    shape = NullShape(*(np.concatenate(each)[kinds] for each in zip(*shapes, strict=True)))
    return shape.mean, p_values(statistic, shape, null)


def _kinds(group: Group, places: HostArray) -> tuple[HostArray, HostArray]:
    """The distinct rows of level sizes among some columns, and the row of each."""
    distinct, inverse = np.unique(places, return_inverse=True)
    sizes, repeats = group.singles.margins.take(distinct).stackable()
    repeats = np.where(sizes > 0, repeats, 0).astype(np.int64)
    counts = np.zeros((len(distinct), group.n_levels), np.int64)
    counts[np.arange(group.n_levels) < repeats.sum(axis=1)[:, None]] = np.repeat(sizes.ravel(), repeats.ravel())
    kinds, kind_of = np.unique(np.sort(counts, axis=1), axis=0, return_inverse=True)
    return kinds, kind_of.reshape(-1)[inverse]
