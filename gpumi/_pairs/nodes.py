"""A network's columns: their codes, and their curves less what covariates explain."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from gpumi._arrays import Array, HostArray, slices, to_host
from gpumi._columns.reading import Reading
from gpumi._counting.call import Call
from gpumi._counting.make_targets import constant_target
from gpumi._engines.choose import engine_for
from gpumi._inputs.block import Block
from gpumi._pairs.context import PairContext
from gpumi._pairs.encode import Encoded, encode_columns
from gpumi._pairs.group import ColumnGroup
from gpumi._statistics.covariates import quantity_to_fit
from gpumi._statistics.curves import rank_curves
from gpumi._statistics.entropy import ratio
from gpumi._statistics.projection import Projection, sum_of_products
from gpumi._statistics.three_tests import chi_square_tail

_EXPLAINED = 1e-9  # a share of a variance that is only rounding
_CLEARLY_RELATED = 0.001  # the p-value below which a curve follows the covariates
_ROWS_PER_PARAMETER = 8  # with fewer, residuals depend on each other too much for a table
_HEAVY_LEVEL = 1.5  # times an even share of the rows


class Nodes(ColumnGroup):
    def __init__(self, context: PairContext, encoded: Encoded, reading: Reading, projection: Projection | None) -> None:
        super().__init__(context, encoded)
        self.projection = projection
        self.has_gaps = encoded.missing_codes >= 0
        self.is_ordered = _are_ordered(reading)[self.positions]
        parts = (context.space.cast(self.columns(part), "int64") for part in self._batches())
        counts = np.concatenate([to_host(context.space.bincount_rows(each, self.n_levels)) for each in parts])
        self.counts = np.where(np.arange(self.n_levels) == encoded.missing_codes[:, None], 0, counts)  # without gaps
        self.n_values = np.count_nonzero(self.counts, axis=1)
        self.takes_table = np.ones(len(self), bool) if projection is None else self._are_unrelated(projection)

    def presence(self, places: HostArray, dtype: str = "float64") -> Array:
        """A (places, rows) array with 1 for a value, and 0 for a gap."""
        return self.context.space.cast(~self.are_missing(places), dtype)

    def curves(self, places: HostArray, dtype: str = "float64") -> Array:
        """A row for each line, and then one for each parabola. Each is 0 in gaps, with a mean square of 1 or 0."""
        xp = self.context.space.xp
        if self.projection is None:
            return xp.concat(self._plain_curves(places, dtype))
        n_rows = self.context.space.put(self.counts[places].sum(axis=1, keepdims=True).astype(np.float64))

        def standardized(values: Array) -> Array:
            size = sum_of_products(values, values)
            return values * xp.sqrt(ratio(n_rows, xp.where(size > _EXPLAINED * n_rows, size, 0.0)))

        def without(values: Array, others: list[Array]) -> Array:
            for each in others:
                values = values - each * ratio(sum_of_products(each, values), n_rows)
            return standardized(values)

        # Effects that add up on another scale, as those on a count do, leave powers of the line's own fit behind.
        is_present = self.presence_if_needed(places)
        plain = self._plain_curves(places, "float64")
        line, parabola = (self.projection.residuals(each, is_present) for each in plain)
        fitted = plain[0] - line
        found: list[Array] = []
        for power in (fitted * fitted, fitted * fitted * fitted) if self.projection.has_columns else ():
            found.append(without(self.projection.residuals(power, is_present), found))
        line = without(line, found)
        return self.context.space.cast(xp.concat([line, without(parabola, [*found, line])]), dtype)

    def level_curves(self, places: HostArray | slice) -> HostArray:
        """The line and the parabola at each level, shaped (places, 2, levels), without regard to covariates."""
        codes = np.arange(self.n_levels)
        n_below = self.encoded.codes_below_zero[places, None]
        order = np.argsort(np.where(codes == 0, n_below + 0.5, codes), axis=1)
        curves = rank_curves(np.take_along_axis(self.counts[places], order, axis=1))
        return np.take_along_axis(curves, np.argsort(order, axis=1)[:, None, :], axis=2)

    @cached_property
    def ordered_curves(self) -> HostArray:
        """The `level_curves` of all columns; 0 for those without an order."""
        return np.asarray(self.level_curves(slice(None)) * self.is_ordered[:, None, None])

    def _plain_curves(self, places: HostArray, dtype: str) -> list[Array]:
        space = self.context.space
        curves = self.level_curves(places).astype(dtype)
        cells = space.cast(self.columns(places), "int64") + space.arange(0, len(places))[:, None] * self.n_levels
        return [space.lookup(space.put(curves[:, each].ravel()), cells) for each in range(2)]

    def presence_if_needed(self, places: HostArray, dtype: str = "float64") -> Array | None:
        return self.presence(places, dtype) if self.has_gaps[places].any() else None

    def _batches(self) -> Iterator[slice]:
        return self.context.call.engine.batches(len(self), self.context.call.n_rows)

    def _are_unrelated(self, projection: Projection) -> HostArray:
        """The ordered columns whose curves and levels do not follow the covariates. Their tables need no adjustment."""
        space = self.context.space
        n_rows = self.counts.sum(axis=1)
        n_fitted = projection.n_parameters - 1.0
        is_unrelated = self.is_ordered & (n_rows >= _ROWS_PER_PARAMETER * projection.n_parameters)
        if not is_unrelated.any():
            return np.asarray(is_unrelated)

        def pass_for_noise(places: HostArray, values: Iterable[Array], sizes: HostArray, count: HostArray) -> HostArray:
            """Whether the fit explains no more than chance would of `values`, which hold `count` contrasts."""
            is_present = self.presence_if_needed(places)
            residuals = (projection.residuals(each, is_present) for each in values)
            left = np.hstack([to_host(sum_of_products(each, each)) for each in residuals])
            explained = count * n_rows[places] - ratio(left, sizes).sum(axis=1)
            return chi_square_tail(explained, count * n_fitted) > _CLEARLY_RELATED

        for part in self._batches():
            places = np.arange(part.start, part.stop)
            for degree, curve in enumerate(self._plain_curves(places, "float64"), 1):
                is_unrelated[places] &= pass_for_noise(places, [curve], np.ones(1), self.n_values[places] > degree)
            if len(places := places[is_unrelated[places]]):
                codes = space.cast(self.columns(places), "int64")
                members = (space.cast(codes == level, "float64") for level in range(self.n_levels))
                shares = self.counts[places] / n_rows[places, None]
                is_unrelated[places] = pass_for_noise(places, members, shares, self.n_values[places] - 1)
        return np.asarray(is_unrelated)


def read_nodes(call: Call, reading: Reading, projection: Projection | None) -> list[Nodes]:
    """A quantity that follows the covariates is binned from its residual, unless it has a heavy value such as 0."""

    def encoded(reading: Reading) -> list[Nodes]:
        groups = encode_columns(call, reading) if reading.features.blocks else []
        return [Nodes(context, each, replace(reading, features=features), projection) for each in groups]

    context = PairContext(replace(call, keywords=replace(call.keywords, missing="drop")), constant_target(call))
    reading = replace(reading, bins=reading.bins.for_scoring())
    features = reading.features
    groups = encoded(reading)
    if projection is None:
        return groups
    is_rebinned = np.zeros(features.n_columns, bool)
    for each in groups:
        is_even = each.counts.max(axis=1) <= _HEAVY_LEVEL * each.counts.sum(axis=1) / reading.bins.count
        is_rebinned[each.positions] = each.encoded.is_binned & is_even & ~each.takes_table
    if not is_rebinned.any():
        return groups
    blocks = [
        _residuals(context, each, projection) for each in reading.narrowed(np.flatnonzero(is_rebinned)).features.blocks
    ]
    residuals = replace(reading.settled(np.array(True)), features=replace(features, blocks=blocks), edges=None)
    return [*encoded(reading.narrowed(np.flatnonzero(~is_rebinned))), *encoded(residuals)]


def _residuals(context: PairContext, block: Block, projection: Projection) -> Block:
    """What the fit leaves of the values; or of their normal scores if it explains more, as where effects multiply."""
    from scipy.special import ndtri

    space = context.space
    residuals = np.empty(block.shape, np.float32)
    for part in slices(block.shape[1], context.call.engine.chunk_size // block.shape[0]):
        columns = block.take_columns(part).loaded().densified().copied(to_the_host=True).read().T
        is_present = columns == columns
        scales = np.zeros((2, *columns.shape))
        for place, rows in enumerate(is_present):
            values = columns[place, rows].astype(np.float64)
            _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
            scores = ndtri((np.cumsum(counts) - counts / 2) / len(values))[codes]
            both = np.stack([quantity_to_fit(values, np.ones(len(values)))[:, 0], scores])
            scales[:, place, rows] = ratio(both - both.mean(axis=1, keepdims=True), both.std(axis=1, keepdims=True))
        mask = None if is_present.all() else space.put(is_present.astype(np.float64))
        left = np.stack([to_host(projection.residuals(space.put(each), mask)) for each in scales])
        shares = np.mean(left**2, axis=2, keepdims=True)
        best = np.where(shares[0] <= shares[1], *left) * (shares.min(axis=0) > _EXPLAINED)
        residuals[:, part] = np.where(is_present, best, np.nan).T
    found = Block(space.put(residuals), block.origin)
    return engine_for(found, context.call.engine).prepared(found)


def _are_ordered(reading: Reading) -> HostArray:
    is_ordered = np.zeros(len(reading.modes), bool)
    for block in reading.features.blocks:
        is_ordered[block.positions] = reading.features.are_ordered(block) & ~reading.are_declared(block)
    return is_ordered
