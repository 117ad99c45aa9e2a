"""Mutual information when labels are shuffled within strata. docs/internals/scoring.md derives it.

Write G = n x MI. What a level adds to G depends only on its size and on the class sizes of its stratum, so strata
with equal class sizes, of one *kind*, share one table. Margins name a size within a stratum by one integer, its *key*:
the size plus the stratum's start. Without strata, that is the size.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpumi._arrays import HOST, Array, HostArray, Space, slices, to_host
from gpumi._lazy import lazy
from gpumi._statistics.hypergeometric import CellMoments, cell_moments
from gpumi._statistics.margins import Margins, distinct_sizes

_CHUNK = 1 << 19
_MOST_CONTRASTS = 1 << 22  # with more, the largest class effect stands in as a bound


class NullShape(NamedTuple):
    """For each column, what a p-value needs to know of G."""

    mean: HostArray
    variance: HostArray
    freedom: HostArray
    widest: HostArray  # the most levels or classes in a stratum
    smallest_cell: HostArray  # its mean
    scale: HostArray  # the most that a stratum's G counts for; 1 without weights
    fourfold: HostArray  # (columns, 3): the smaller margins and the total, if G comes from one 2 x 2 table; else zeros


class Null:
    """The distribution of mutual information when a target's labels are shuffled within its strata."""

    def __init__(
        self, class_counts: Array, class_squares: Array | None = None, stratum_of: HostArray | None = None
    ) -> None:
        """`class_counts` has one row for all columns, or one for each. With weights, so has `class_squares`."""
        self._counts = padded_strata(class_counts, stratum_of)  # (rows, strata, classes)
        self._squares = None if class_squares is None else padded_strata(class_squares, stratum_of)
        totals = self._counts.sum(axis=2)
        self.is_weighted = self._squares is not None
        self.is_shared = len(totals) == 1
        self.n_strata = totals.shape[1]
        self.totals = np.maximum(totals.sum(axis=1), 1e-300)
        self.n_rows = max(round(float(self.totals.max())), 1)
        # A stratum whose rows weigh c each is an unweighted one whose G counts c times.
        self._scales = np.ones(totals.shape)
        if self._squares is not None and self.n_strata > 1:
            np.divide(self._squares.sum(axis=2), totals, out=self._scales, where=totals > 0)
        scaled = (self._counts / self._scales[:, :, None]).reshape(totals.size, -1)
        kinds = scaled
        self._kinds = np.zeros(1, np.int64)
        if len(scaled) > 1:
            kinds, self._kinds = np.unique(np.sort(scaled, axis=1), axis=0, return_inverse=True)
        self._n = np.maximum(np.rint(kinds.sum(axis=1)), 1)
        self._n_classes = np.count_nonzero(kinds, axis=1)
        self._sizes, self._repeats = distinct_sizes(Margins.of(kinds))
        self._kind_starts = np.cumulative_sum(self._n.astype(np.int64) + 1, include_initial=True)
        room = self._n[self._kinds].reshape(totals.shape).max(axis=0).astype(np.int64) + 3
        self._starts = np.cumulative_sum(room, include_initial=True)
        self._known = np.zeros(1, np.int64), np.zeros((3, 1, self._sizes.shape[1]))  # replaced as a pair

    @property
    def n_keys(self) -> int:
        return int(self._starts[-1])

    def margins(self, counts: Array, squares: Array | None = None, strata: Array | None = None) -> Margins:
        """The margins of levels with these (columns, entries) weights. Without `strata`, entries take them in turn."""
        if self.n_strata == 1:
            return Margins.of(counts, squares)
        space = Space.of(counts)
        if strata is None:
            strata = (space.arange(0, counts.shape[1]) % self.n_strata)[None, :]
        if squares is not None:
            scales = self._scales_at(strata, space)
            counts = counts / scales
            squares = squares / scales**2
        return Margins.of(counts, squares, space.lookup(space.put(self._starts), strata))

    def lone_margins(self, weights: Array) -> Margins:
        """The margins of levels of one row, which have these (columns, strata) total weights."""
        space = Space.of(weights)
        keys = space.xp.broadcast_to(space.put(self._starts[None, :-1] + 1), weights.shape)
        return Margins(keys, space.cast(weights, "float64") / space.put(self._scales))

    def expected(self, margins: Margins) -> Array:
        """The expected mutual information of each column, on the device of its margins."""
        space = Space.of(margins.sizes)
        # Levels first: that is how tuned engines lay margins out, and short rows sum slowly.
        keys, places = space.distinct(self._keys(margins.sizes, space).T)
        rows, sizes = self._decoded(keys)
        means = self._means(self._kinds[rows], sizes) * self._scales.ravel()[rows] / self.totals[rows // self.n_strata]
        found = space.lookup(space.put(means), places)
        return space.xp.sum(found if margins.repeats is None else found * margins.repeats.T, axis=0)

    def level_means(self, sizes: HostArray) -> HostArray:
        """What a level of each size adds to the mean of G, in the first stratum if there are several."""
        return self._means(np.broadcast_to(self._kinds[0], sizes.shape), sizes)

    def shape(self, margins: Margins) -> NullShape:
        """What a p-value needs to know of each column's null. The margins must be on the host."""
        n_columns, n_entries = margins.sizes.shape
        keys = self._keys(margins.sizes, HOST)
        repeats = np.broadcast_to(1.0 if margins.repeats is None else margins.repeats, keys.shape)
        parts = slices(n_columns, _CHUNK // max(n_entries, self.n_strata * self._sizes.shape[1]))
        shapes = [self._shape(keys[part], repeats[part], part.start) for part in parts]
        return NullShape(*map(np.concatenate, zip(*shapes, strict=True)))

    @lazy
    def inflation(self) -> tuple[float, float]:
        """The mean and the largest factor by which weights that follow the classes widen G, if they do.

        These are Rao and Scott's design effects: each class's squared weight over its weight, along the contrasts
        between classes. Strata and columns are averaged by their effective sizes.
        """
        is_open = (self._n_classes[self._kinds] > 1).reshape(self._scales.shape)
        if self._squares is None or not is_open.any():
            return 1.0, 1.0
        counts = self._counts[is_open]
        scales = self._scales[is_open][:, None]
        effects = self._squares[is_open] / np.where(counts > 0, counts, 1) / scales
        shares = counts / counts.sum(axis=1, keepdims=True)
        sizes = (counts / scales).sum(axis=1)
        mean = (effects * (1 - shares)).sum(axis=1) / (np.count_nonzero(counts, axis=1) - 1)
        largest = effects.max(axis=1)
        if counts.size * counts.shape[1] ** 2 <= _MOST_CONTRASTS:
            contrasts = np.eye(counts.shape[1]) - np.sqrt(shares[:, :, None] * shares[:, None, :])
            largest = np.linalg.eigvalsh(contrasts * effects[:, None, :] @ contrasts)[:, -1]
        return max(float(np.average(mean, weights=sizes)), 1.0), max(float(np.average(largest, weights=sizes)), 1.0)

    def _scales_at(self, strata: Array, space: Space) -> Array:
        scales = space.put(self._scales)
        if self.is_shared:
            return space.lookup(scales[0, :], strata)
        return space.pick(scales, space.xp.broadcast_to(strata, (scales.shape[0], strata.shape[1])))

    def _keys(self, keys: Array, space: Space) -> Array:
        """The keys, made distinct between columns if each column has class counts of its own."""
        if self.is_shared:
            return keys
        return space.cast(keys, "int64") + space.arange(0, keys.shape[0])[:, None] * self.n_keys

    def _decoded(self, keys: HostArray) -> tuple[HostArray, HostArray]:
        """The stratum of each key, numbered through all rows of class counts, and its size."""
        rows, keys = np.divmod(keys.astype(np.int64), self.n_keys)
        strata = np.searchsorted(self._starts, keys, side="right") - 1
        return rows * self.n_strata + strata, keys - self._starts[strata]

    def _means(self, kinds: HostArray, sizes: HostArray) -> HostArray:
        return np.asarray(np.einsum("ij,ij->i", self._moments(kinds, sizes).mean, self._repeats[kinds]))

    def _moments(self, kinds: HostArray, sizes: HostArray) -> CellMoments:
        """The cell moments, shaped (levels, class sizes). Each is worked out once and kept."""
        wanted = self._kind_starts[kinds] + np.minimum(sizes, self._n[kinds]).astype(np.int64)
        known, moments = self._known
        new = np.unique(wanted[known[np.minimum(np.searchsorted(known, wanted), len(known) - 1)] != wanted])
        if len(new):
            own = np.searchsorted(self._kind_starts, new, side="right") - 1
            found = [
                np.stack(cell_moments(new[at] - self._kind_starts[own[at]], self._sizes[own[at]], self._n[own[at]]))
                for at in slices(len(new), _CHUNK // 2 // self._sizes.shape[1])
            ]
            known = np.concatenate([known, new])
            order = np.argsort(known)
            known = known[order]
            moments = np.concatenate([moments, *found], axis=1)[:, order]
            self._known = known, moments
        return CellMoments(*moments[:, np.searchsorted(known, wanted)])

    def _shape(self, keys: HostArray, repeats: HostArray, first_column: int) -> NullShape:
        from scipy.sparse import csr_array

        n_columns = len(keys)
        n_strata = self.n_strata
        distinct, places = HOST.distinct(keys)
        rows, sizes = self._decoded(distinct)
        # How many levels of each key the table of each column and stratum has.
        tables = np.arange(n_columns)[:, None] * n_strata + (rows % n_strata)[places]
        levels = csr_array((repeats.ravel(), (tables.ravel(), places.ravel())), (n_columns * n_strata, len(distinct)))
        levels.data[(levels.data < 1e-9) | (sizes == 0)[levels.indices]] = 0
        levels.eliminate_zeros()
        own = np.arange(n_columns * n_strata)
        own = own % n_strata if self.is_shared else own + first_column * n_strata
        kinds = self._kinds[rows]
        table_kinds = self._kinds[own]
        scales = self._scales.ravel()[own]

        cells = self._moments(kinds, sizes)
        variance = np.zeros(len(own))
        # Parts of degree d in two cells correlate by (-1)^d r r' for each of row and column that differ.
        for degree, amplitude in ((1, cells.linear), (2, cells.curved)):
            sign = (-1) ** degree
            coupling = _coupling(sizes, self._n[kinds], degree)
            variance += levels @ (self._across_classes(amplitude, kinds, degree) * (1 - sign * coupling**2))
            variance += sign * self._across_classes(levels @ (amplitude * coupling[:, None]), table_kinds, degree)
        mean = levels @ self._means(kinds, sizes)
        n_levels = levels @ np.ones(len(distinct))
        n_classes = self._n_classes[table_kinds]
        n = self._n[table_kinds]
        is_open = (n_levels > 1.5) & (n_classes > 1)  # shuffles can change the table
        smallest = np.append(sizes[levels.indices], 0)[levels.indptr[:-1]], self._sizes[table_kinds, 0]

        def over_strata(reduce: np.ufunc, values: HostArray, otherwise: float = 0) -> HostArray:
            return np.asarray(reduce.reduce(np.where(is_open, values, otherwise).reshape(n_columns, n_strata), axis=1))

        freedom = over_strata(np.add, (n_levels - 1) * (n_classes - 1))
        widest = over_strata(np.maximum, np.maximum(n_levels, n_classes))
        is_fourfold = (freedom == 1) & (not self.is_weighted)
        return NullShape(
            (mean * scales).reshape(n_columns, n_strata).sum(axis=1),
            over_strata(np.add, np.maximum(variance, 0) * scales**2),
            freedom,
            widest,
            over_strata(np.minimum, smallest[0] * smallest[1] / n, np.inf),
            np.maximum(over_strata(np.maximum, scales), 1),
            np.stack([over_strata(np.add, each) * is_fourfold for each in (*smallest, n)], axis=1).astype(np.int64),
        )

    def _across_classes(self, amplitude: HostArray, kinds: HostArray, degree: int) -> HostArray:
        sign = (-1) ** degree
        coupling = _coupling(self._sizes, self._n[:, None], degree)
        alone = np.einsum("ij,ij,ij->i", amplitude, amplitude, (self._repeats * (1 - sign * coupling**2))[kinds])
        return np.asarray(alone + sign * np.einsum("ij,ij->i", amplitude, (self._repeats * coupling)[kinds]) ** 2)


def _coupling(sizes: HostArray, n: HostArray, degree: int) -> HostArray:
    """The coupling r: the root of the ways to draw `degree` rows from inside a group over those from outside."""
    inside = sizes.astype(float)
    outside = n - inside
    if degree == 2:
        inside = inside * (inside - 1)
        outside = outside * (outside - 1)
    return np.asarray(np.sqrt(inside / np.where(outside > 0, outside, np.inf)))


def padded_strata(counts: Array, stratum_of: HostArray | None) -> HostArray:
    """Class counts, (rows, classes) or (classes), as a zero-padded host array of (rows, strata, classes)."""
    counts = np.atleast_2d(to_host(counts)).astype(np.float64)
    if stratum_of is None:
        return np.asarray(counts[:, None, :])
    ranks = np.arange(len(stratum_of)) - np.searchsorted(stratum_of, stratum_of)
    padded = np.zeros((len(counts), stratum_of[-1] + 1, ranks.max() + 1))
    padded[:, stratum_of, ranks] = counts
    return padded
