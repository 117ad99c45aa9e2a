"""The pairs of a tile whose two columns depend on each other: G = n x I(X; W | Y) is above a floor."""

from __future__ import annotations

import math

import numpy as np

from gpumi._arrays import Array, to_host
from gpumi._engines.pair_kernels import Passed, Screening
from gpumi._selection.tiles import Tile


def dependent_pairs(tile: Tile, floors: Array | float) -> Passed:
    """Each pair once, by its places in the two groups, with its G."""
    if (passed := screened_by_kernel(tile, floors)) is not None:
        return passed
    context, xp = tile.group.context, tile.group.context.space.xp
    partners, columns = _entropies(tile)
    pairs = tile.group.tile(tile.columns, tile.partners, tile.places).with_target
    statistic = context.call.n_rows * (partners[:, None] + columns - pairs)
    (found,) = xp.nonzero(xp.reshape(tile.once(statistic > floors), (-1,)))
    places = np.divmod(to_host(found), tile.columns.stop - tile.columns.start)
    return _in_groups(tile, Passed(*places, to_host(xp.take(xp.reshape(statistic, (-1,)), found))))


def screened_by_kernel(tile: Tile, floors: Array | float, *, may_be_rough: bool = False) -> Passed | None:
    """The same with no array of all pairs, if a kernel offers that. A rough G may be a little too high."""
    context, n = tile.group.context, tile.group.context.call.n_rows
    if context.lookups is None or not tile.group.kernels.screens:
        return None
    partners, columns = _entropies(tile)
    is_triangle = tile.meets_diagonal and tile.rows == tile.columns
    floors = context.space.full((), floors, "float64") if isinstance(floors, float) else floors
    screening = Screening(n * (math.log(n) - partners), -n * columns, floors, is_triangle, may_be_rough)
    passed = tile.group.kernels.passing(
        tile.columns, *tile.partners.kernels.dense(tile.places), context.lookups, screening
    )
    if passed is None:
        return None
    passed = _in_groups(tile, passed)
    return Passed(*(each[passed.places < passed.columns] for each in passed)) if tile.meets_diagonal else passed


def _entropies(tile: Tile) -> tuple[Array, Array]:
    """H(X | Y) of the partners, and H(W, Y) of the columns."""
    partners = tile.partners.singles.joint.with_target[tile.rows] - tile.group.context.target.host_entropy
    return partners, tile.group.singles.joint.with_target[tile.columns]


def _in_groups(tile: Tile, passed: Passed) -> Passed:
    return Passed(passed.places + tile.rows.start, passed.columns + tile.columns.start, passed.values)
