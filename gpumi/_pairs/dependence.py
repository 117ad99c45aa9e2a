"""The pairs of a tile whose two columns depend on each other: G = n x I(X; W | Y) is above a floor."""

from __future__ import annotations

import math

from gpumi._arrays import Array
from gpumi._engines.pair_kernels import Screening
from gpumi._pairs.context import Joint
from gpumi._pairs.tiles import Tile


def dependent_pairs(tile: Tile, floors: Array | float) -> tuple[Array, Array]:
    """Their flat places in the tile, and their G. A few that fall just short may be among them."""
    xp, n = tile.group.context.space.xp, tile.group.context.call.n_rows
    partners, columns = _entropies(tile)
    if screened := screened_by_kernel(tile, floors):
        found, pairs = screened
        partners, columns = tile.at(found, partners, columns)
        return found, n * (partners + columns - pairs.with_target)
    statistic = n * (
        partners[:, None] + columns - tile.group.tile(tile.columns, tile.partners, tile.places).with_target
    )
    (found,) = xp.nonzero(xp.reshape(tile.once(statistic > floors), (-1,)))
    return found, xp.take(xp.reshape(statistic, (-1,)), found)


def screened_by_kernel(tile: Tile, floors: Array | float) -> tuple[Array, Joint] | None:
    """The same pairs and their entropies, with no array of all pairs, if a kernel offers that."""
    context, kernels, n = tile.group.context, tile.group.kernels, tile.group.context.call.n_rows
    if context.lookups is None or not kernels.screens or (tile.meets_diagonal and tile.rows != tile.columns):
        return None
    partners, columns = _entropies(tile)
    floors = context.space.full((), floors, "float64") if isinstance(floors, float) else floors
    screening = Screening(n * (math.log(n) - partners), -n * columns, floors)
    passed = kernels.passing(tile.columns, *tile.partners.kernels.dense(tile.places), context.lookups, screening)
    return passed and (passed.found, context.joint(passed.sums))


def _entropies(tile: Tile) -> tuple[Array, Array]:
    """H(X | Y) of the partners, and H(W, Y) of the columns."""
    partners = tile.partners.singles.joint.with_target[tile.rows] - tile.group.context.target.host_entropy
    return partners, tile.group.singles.joint.with_target[tile.columns]
