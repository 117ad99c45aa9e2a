"""The pairs of a tile whose two columns depend on each other: G = n x I(X; W | Y) is above a floor."""

from __future__ import annotations

from gpumi._arrays import Array
from gpumi._engines.pair_kernels import Passed, Screening
from gpumi._pairs.context import Joint
from gpumi._pairs.tiles import Tile


def dependent_pairs(tile: Tile, floors: Array | float, counted: Joint | None = None) -> Array:
    """Their flat places in the tile, which may have been `counted` already."""
    if passed := screened_by_kernel(tile, floors):
        return passed.found
    context = tile.group.context
    xp = context.space.xp
    counted = counted or tile.group.tile(tile.columns, tile.partners, tile.places)
    partners = tile.partners.singles.joint.with_target[tile.rows] - context.target.host_entropy
    columns = tile.group.singles.joint.with_target[tile.columns]
    statistic = context.call.n_rows * (partners[:, None] + columns - counted.with_target)
    (found,) = xp.nonzero(xp.reshape(tile.once(statistic > floors), (-1,)))
    return found


def screened_by_kernel(tile: Tile, floors: Array | float) -> Passed | None:
    """The pairs above their floors, with no array of all pairs, if a kernel offers that."""
    context = tile.group.context
    kernels = tile.group.kernels
    if context.lookups is None or not kernels.screens or (tile.meets_diagonal and tile.rows != tile.columns):
        return None
    floors = context.space.full((), floors, "float64") if isinstance(floors, float) else floors
    screening = Screening(tile.partners.screening[tile.rows], tile.group.screening[tile.columns], floors)
    return kernels.passing(tile.columns, *tile.partners.kernels.dense(tile.places), context.lookups, screening)
