"""The trend and curve tests of all pairs of columns. docs/internals/pairs.md has the method."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpumi._arrays import Array, HostArray, Space, slices, to_host
from gpumi._engines.pair_kernels import TileCurves
from gpumi._pairs.context import Joint
from gpumi._pairs.nodes import Nodes
from gpumi._pairs.tiles import Tile
from gpumi._statistics.curves import ChiSquare, CurveTests, squared_score
from gpumi._statistics.entropy import ratio
from gpumi._statistics.three_tests import SHARES

_CHUNKS_PER_STRIP = 16
_FEWEST_COLUMNS = 16
_MOST_COLUMNS = 4096
_HELD_STRIPS = 8  # the others' curves are worked out again for each such set
_LEAST_SHARED = 0.8  # of the rows: with more gaps, a floor that allows for the worst pair would let too many pass
_SLACK = 0.98  # for float32, and for a GPU's shorter products


class Strip(NamedTuple):
    """Some columns of a group, with their curves; and where they have a value, if any has a gap."""

    places: HostArray
    curves: Array
    presence: Array | None

    @classmethod
    def of(cls, nodes: Nodes, places: HostArray, dtype: str = "float32") -> Strip:
        return cls(places, nodes.curves(places, dtype), nodes.presence_if_needed(places, dtype))


def strip_width(nodes: Nodes) -> int:
    """How many columns' curves are worked on at once."""
    call = nodes.context.call
    most = min(2 * math.isqrt(call.engine.chunk_size), _MOST_COLUMNS)
    return min(max(_CHUNKS_PER_STRIP * call.engine.chunk_size // call.n_rows, _FEWEST_COLUMNS), most)


def screened_while_counted(tile: Tile, level: float) -> tuple[Joint, HostArray] | None:
    """A tile's entropies and what `screened_pairs` would give for it, if a kernel gets the products from tables."""
    first, rows, second, columns = tile
    assert isinstance(first, Nodes) and isinstance(second, Nodes)  # noqa: PT018
    context = second.context
    n_rows = context.call.n_rows
    fewest_shared = first.counts[rows].sum(axis=1).min() + second.counts[columns].sum(axis=1).min() - n_rows
    is_plain = first.projection is None and fewest_shared >= _LEAST_SHARED * n_rows
    if context.lookups is None or not (is_plain and second.kernels.multiplies_curves):
        return None
    curves = TileCurves(first.ordered_curves[rows], second.ordered_curves[columns])
    counted = second.kernels.tile_with_curves(columns, first.kernels, tile.places, context.lookups, curves)
    if counted is None:
        return None
    sums, squares = counted
    found = np.flatnonzero(tile.once(squares > _floor(level) * fewest_shared))
    return context.joint(sums), np.stack(tile.in_groups(found), axis=1)


def _floor(level: float) -> float:
    """No pair is significant whose squared products add up to less, for each row."""
    from scipy.special import chdtri

    return _SLACK * float(chdtri(1, -math.expm1(SHARES[0] * math.log1p(-level))))


def screened_pairs(first: Nodes, second: Nodes, level: float) -> Iterator[tuple[int, HostArray]]:
    """Tile by tile, its size and the (pairs, 2) places of the ordered pairs whose trend or curve may be significant."""
    xp = first.context.space.xp
    floor = _floor(level)
    own, others = (np.flatnonzero(each.is_ordered) for each in (first, second))
    own_parts, other_parts = (list(slices(len(each), strip_width(first))) for each in (own, others))
    for band in slices(len(own_parts), _HELD_STRIPS):
        held = {place: Strip.of(first, own[own_parts[place]]) for place in range(band.start, band.stop)}
        for at in range(band.start if first is second else 0, len(other_parts)):
            other = held[at] if first is second and at in held else Strip.of(second, others[other_parts[at]])
            for strip in (each for place, each in held.items() if first is not second or place <= at):
                squares = _products(strip.curves, other.curves)
                squares *= squares
                squares = squares[0, ...] + squares[1, ...]
                squares = squares[:, 0, :] + squares[:, 1, :]
                (found,) = xp.nonzero(xp.reshape(squares > floor * shared_rows(strip, other), (-1,)))
                rows, columns = np.divmod(to_host(found), len(other.places))
                pairs = np.c_[strip.places[rows], other.places[columns]]
                yield math.prod(squares.shape), pairs[rows < columns] if strip is other else pairs


def curve_tests(first: Nodes, second: Nodes, pairs: HostArray) -> CurveTests:
    """The tests, on the host, of pairs at (pairs, 2) places that lie within a strip on each side."""
    space = first.context.space
    xp = space.xp
    (own, rows), (others, columns) = (np.unique(each, return_inverse=True) for each in pairs.T)
    strip, other = Strip.of(first, own, "float64"), Strip.of(second, others, "float64")
    flat = space.put(rows * len(others) + columns)

    def listed(products: Array) -> HostArray:
        """The four products of each listed pair, with that of the two lines first."""
        return to_host(xp.take(xp.reshape(xp.permute_dims(products, (0, 2, 1, 3)), (4, -1)), flat, axis=1))

    sums = listed(_products(strip.curves, other.curves))
    squares = listed(_products(strip.curves**2, other.curves**2))
    n_rows = np.broadcast_to(to_host(shared_rows(strip, other)), (len(own), len(others)))[rows, columns]
    n_fitted = 0 if first.projection is None else first.projection.n_parameters - 1 + 2 * first.projection.has_columns
    scores = squared_score(sums, n_rows, squares) * ratio(np.maximum(n_rows - n_fitted, 0), n_rows)
    freedom = ((squares > 0) & (n_rows > n_fitted)).astype(np.float64)
    trend = ChiSquare(scores[0], freedom[0])
    return CurveTests(trend, ChiSquare(scores.sum(axis=0), freedom.sum(axis=0)), ratio(sums[0], n_rows))


def shared_rows(strip: Strip, other: Strip) -> Array:
    """How many rows have a value in both columns, in a shape that broadcasts to (places, other places)."""
    space = Space.of(strip.curves)
    xp = space.xp
    if strip.presence is not None and other.presence is not None:
        return strip.presence @ xp.matrix_transpose(other.presence)
    if strip.presence is not None:
        return xp.sum(strip.presence, axis=1)[:, None]
    if other.presence is not None:
        return xp.sum(other.presence, axis=1)
    return space.full((), strip.curves.shape[1], strip.curves.dtype)


def _products(curves: Array, others: Array) -> Array:
    """The products of all curves with all others, shaped (2, places, 2, other places)."""
    xp = Space.of(curves).xp
    return xp.reshape(curves @ xp.matrix_transpose(others), (2, curves.shape[0] // 2, 2, -1))
