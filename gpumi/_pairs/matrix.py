"""The entropies of a tile of the matrix."""

from __future__ import annotations

import numpy as np

from gpumi._arrays import Array, HostArray
from gpumi._engines.pair_kernels import MatrixTile
from gpumi._inputs.block import Block
from gpumi._pairs.context import Joint
from gpumi._pairs.group import ColumnGroup, measure_codes
from gpumi._pairs.tiles import Tile
from gpumi._statistics.entropy import Correction, Entropies, Normalize
from gpumi._statistics.sums import Sums, Wanted


def measure_tile(tile: Tile, correction: Correction) -> tuple[Entropies, Array | float]:
    """The entropies of a tile's partners, columns and pairs, and the expected mutual information."""
    partners, rows, group, columns = tile
    if _drops_gaps(tile):
        return _without_gaps(tile, correction)
    joints = (
        Joint(*(each[rows][:, None] for each in partners.singles.joint)),
        Joint(*(each[columns][None, :] for each in group.singles.joint)),
        group.tile(columns, partners, tile.places),
    )
    entropies = Entropies(*(each.entropy for each in joints))
    if correction == "miller_madow":
        entropies = entropies.unbiased([each.extra for each in joints], group.context.total)
    return entropies, _expected(tile) if correction == "chance" else 0.0


def filled_by_kernel(tile: Tile, result: Array, normalize: Normalize, correction: Correction, *, mirrors: bool) -> bool:
    """Whether a kernel has written the tile's entries straight from its sums. `result` is in the engine's space."""
    partners, rows, group, columns = tile
    lookups = group.context.lookups
    if lookups is None or not group.kernels.screens or _drops_gaps(tile):
        return False
    first, second = (
        (side.positions[part].astype(np.int64), side.singles.joint.entropy[part], side.singles.joint.extra[part])
        for side, part in ((partners, rows), (group, columns))
    )
    expected = _expected(tile) if correction == "chance" else None
    entries = MatrixTile(first, second, expected, normalize, float(group.context.call.keywords.unit), mirrors)
    return group.kernels.fill(columns, *partners.kernels.dense(tile.places), lookups, entries, result)


def _expected(tile: Tile) -> Array:
    return tile.group.null(tile.columns).expected(tile.partners.singles.margins.take(tile.rows))


def _drops_gaps(tile: Tile) -> bool:
    partners, rows, group, columns = tile
    has_gaps = max(partners.encoded.missing_codes[rows].max(), group.encoded.missing_codes[columns].max()) >= 0
    return group.context.call.keywords.missing == "drop" and has_gaps


def _without_gaps(tile: Tile, correction: Correction) -> tuple[Entropies, Array | float]:
    """Each pair has its own rows, and so its own margins."""
    partners, _, group, columns = tile
    call = group.context.call
    space = group.context.space
    xp = space.xp
    wanted = Wanted(drops_missing=True, counts_cells=correction == "miller_madow")

    def with_gaps(side: ColumnGroup, places: HostArray) -> Array:
        return xp.where(side.are_missing(places), xp.nan, space.cast(side.columns(places), "float64"))

    def measure(sums: Sums) -> list[Array]:
        own, partner, joint = sums.entropies(correction)
        return [partner, own, joint, sums.expected if correction == "chance" else 0 * own]

    own = np.arange(columns.start, columns.stop)
    rows = []
    for place in tile.places:
        target = partners.as_target(place)
        gaps = 0 * with_gaps(partners, np.array([place]))
        parts = []
        for some in call.engine.batches(len(own), call.n_rows):
            codes = Block.of(xp.matrix_transpose(with_gaps(group, own[some]) + gaps))
            parts.append(xp.stack(measure_codes(call, codes, group.n_levels, target, measure, wanted)))
        rows.append(xp.concat(parts, axis=1))
    *entropies, expected = (xp.stack([row[each, :] for row in rows]) for each in range(4))
    return Entropies(*entropies), expected
