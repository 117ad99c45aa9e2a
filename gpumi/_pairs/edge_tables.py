"""The table test of pairs of columns, on the rows in which both have a value."""

from __future__ import annotations

import numpy as np

from gpumi._arrays import Array, HostArray, slices, to_host
from gpumi._pairs.context import Joint
from gpumi._pairs.dependence import dependent_pairs
from gpumi._pairs.fitting import count_cells
from gpumi._pairs.nodes import Nodes
from gpumi._pairs.tiles import Tile
from gpumi._statistics.entropy import n_log_n
from gpumi._statistics.margins import Margins
from gpumi._statistics.null import Null, NullShape
from gpumi._statistics.significance import p_values
from gpumi._statistics.significance_floor import SignificanceFloor

_FEW_CELLS = 8  # degrees of freedom up to which one floor serves all pairs nearly as well as their own would
_FEW_KINDS = 256  # of level sizes in a group; bins of floats have only a few
_LIKE_FLOORS = 2  # in G
_LEVELS_AT_ONCE = 1 << 15


def take_table(first: Nodes, places: HostArray, second: Nodes, columns: HostArray) -> HostArray:
    """Which pairs get this test. Labels beside an ordered column, or beside covariates, are scored as a target."""
    are_alike = first.is_ordered[places] == second.is_ordered[columns]
    return np.asarray(first.takes_table[places] & second.takes_table[columns] & are_alike)


def tables_above_floor(
    tile: Tile, significance: SignificanceFloor, shared: float | None, counted: Joint | None
) -> HostArray:
    """The (pairs, 2) places of those whose table may be significant. `shared` is their groups' `shared_floor`."""
    first, rows, second, columns = tile
    assert isinstance(first, Nodes) and isinstance(second, Nodes)  # noqa: PT018
    space = second.context.space
    own = np.arange(columns.start, columns.stop)
    sides = [(first, tile.places), (second, own)]
    is_uniform = all(each.takes_table[at].all() and not np.ptp(each.is_ordered[at] * 1) for each, at in sides)
    corner = slice(1 if is_uniform else None)
    is_taken = take_table(first, tile.places[corner, None], second, own[corner])
    if not is_taken.any():
        return np.empty((0, 2), np.int64)
    floors = _floors(first, rows, second, columns, significance) if shared is None else shared
    if not is_taken.all():
        floors = floors + space.put(np.where(is_taken, 0, np.inf))
    if first.has_gaps[rows].any() and second.has_gaps[columns].any():
        floors = floors + _shared_by_gaps(first, tile.places, second, own)
    return np.stack(tile.in_groups(dependent_pairs(tile, floors, counted)), axis=1)


def table_tests(first: Nodes, second: Nodes, pairs: HostArray) -> HostArray:
    """Each pair's number of rows, G, its mean under shuffles, and its p-value, shaped (4, pairs)."""
    found = np.empty((4, len(pairs)))
    engine = first.context.call.engine
    for part in slices(len(pairs), _LEVELS_AT_ONCE // max(first.n_levels, second.n_levels)):
        some = pairs[part]
        classes = np.zeros((len(some), first.n_levels), np.int64)
        levels = np.zeros((len(some), second.n_levels), np.int64)
        cell_sum = np.zeros(len(some))
        for batch in engine.batches(len(some), first.context.call.n_rows // 4 + 1):
            pair, _, x, w, (counts,), _ = count_cells(engine, first, second, some[batch])
            np.add.at(classes[batch], (pair, x), counts.astype(np.int64))
            np.add.at(levels[batch], (pair, w), counts.astype(np.int64))
            np.add.at(cell_sum[batch], pair, n_log_n(counts))
        n_rows = classes.sum(axis=1)
        statistic = cell_sum - n_log_n(np.c_[classes, levels]).sum(axis=1) + n_log_n(n_rows)

        # A null is worked out once for each pair of margins.
        kinds, kind_of = np.unique(np.c_[np.sort(classes), np.sort(levels)], axis=0, return_inverse=True)
        null = Null(kinds[:, : first.n_levels])
        shape = NullShape(*(each[kind_of.ravel()] for each in null.shape(Margins.of(kinds[:, first.n_levels :]))))
        found[:, part] = n_rows, statistic, shape.mean, p_values(statistic, shape, null)
    return found


def _shared_by_gaps(first: Nodes, places: HostArray, second: Nodes, columns: HostArray) -> Array:
    """The part of a tile's G that comes from which rows have a value."""
    space = first.context.space
    n = space.full((), first.context.call.n_rows, "float64")
    dtype = "float32" if first.context.call.n_rows < 2**24 else "float64"
    others = space.xp.matrix_transpose(second.presence(columns, dtype))
    both = space.cast(first.presence(places, dtype) @ others, "float64")
    a = space.put(first.counts[places].sum(axis=1, keepdims=True, dtype=np.float64))
    b = space.put(second.counts[columns].sum(axis=1, dtype=np.float64))
    cells = sum(map(n_log_n, (both, a - both, b - both, n - a - b + both)))
    return cells - sum(map(n_log_n, (a, n - a, b, n - b))) + n_log_n(n)


def shared_floor(first: Nodes, second: Nodes, significance: SignificanceFloor) -> float | None:
    """One floor for all pairs of two groups, if that is nearly as high as their own."""
    if not significance.is_bounded or (first.n_levels - 1) * (second.n_levels - 1) <= _FEW_CELLS:
        return significance.floor
    margins = (np.hstack(each.singles.margins.stackable()) for each in (first, second))
    rows, columns = (np.unique(each, axis=0, return_index=True)[1] for each in margins)
    if max(len(rows), len(columns)) > _FEW_KINDS:
        return None
    floors = to_host(_floors(first, rows, second, columns, significance))
    return float(floors.min()) if np.ptp(floors) < _LIKE_FLOORS else None


def _floors(
    partners: Nodes, rows: HostArray | slice, group: Nodes, columns: HostArray | slice, significance: SignificanceFloor
) -> Array:
    """No pair whose G is at or below these is significant."""
    space = group.context.space
    n = group.context.call.n_rows
    null = group.null(columns)
    margins = partners.singles.margins.take(rows)
    least_variance = n * null.expected(margins, lambda cells: cells.curved**2)
    freedom = space.put(partners.singles.n_levels[rows, None] - 1.0) * space.put(group.singles.n_levels[columns] - 1.0)
    return significance.floors(n * null.expected(margins), least_variance, freedom)
