"""Mutual information under shuffled labels, with both margins fixed. docs/statistics.md derives it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpumi._arrays import HOST, Array, HostArray, Space, slices, to_host
from gpumi._statistics.hypergeometric import CellMoments, cell_moments
from gpumi._statistics.margins import Margins

_CHUNK = 1 << 18
_MOST_CONTRASTS = 128  # with more classes, the largest class effect stands in as a bound


class NullShape(NamedTuple):
    """For each column, what a p-value needs to know of G = n x MI."""

    mean: HostArray
    variance: HostArray
    n_levels: HostArray
    smallest_level: HostArray


class Null:
    """The null against one target. A level's share depends only on its size, so one table serves all columns."""

    def __init__(self, class_counts: Array, class_squares: Array | None = None) -> None:
        """With weights, `class_squares` is each class's total squared weight."""
        counts = to_host(class_counts)
        self._class_weights = None if class_squares is None else (counts, to_host(class_squares))
        self.n_rows = max(round(float(counts.sum())), 1)
        self.n_classes = int(np.count_nonzero(counts))
        margins = Margins.of(counts[None, :])
        sizes, places = np.unique(margins.sizes[0], return_inverse=True)
        repeats = np.bincount(places, None if margins.repeats is None else margins.repeats[0])
        self._class_sizes, self._class_repeats = sizes[sizes * repeats > 0], repeats[sizes * repeats > 0]
        self.smallest_class = int(self._class_sizes[0])
        self.is_weighted = counts.dtype.kind == "f"
        self._known = np.zeros(1, np.int64), np.zeros(1)  # level sizes and their means, replaced as a pair

    def expected(self, margins: Margins) -> Array:
        """The expected mutual information of each column, where its margins are."""
        space = Space.of(margins.sizes)
        # Levels first: that is how tuned engines lay margins out, and short rows sum slowly.
        sizes, places = space.distinct(margins.sizes.T)
        means = space.lookup(space.put(self.level_means(sizes)), places)
        return space.xp.sum(means if margins.repeats is None else means * margins.repeats.T, axis=0) / self.n_rows

    def shape(self, margins: Margins) -> NullShape:
        """For margins on the host."""
        sizes, places = HOST.distinct(margins.sizes)
        cells = cell_moments(sizes, self._class_sizes, self.n_rows)
        repeats = (margins.sizes > 0) * (1.0 if margins.repeats is None else margins.repeats)
        mean = np.einsum("ij,ij->i", (cells.mean @ self._class_repeats)[places], repeats)
        smallest = np.where(repeats > 0, margins.sizes.astype(float), np.inf).min(axis=1)
        return NullShape(
            mean,
            np.maximum(self._variance(cells, sizes, places, repeats), 0),
            repeats.sum(axis=1),
            smallest,
        )

    def inflation(self) -> tuple[float, float]:
        """The mean and the largest factor by which weights that follow the classes widen G, if they do.

        These are Rao and Scott's design effects: each class's squared weight over its weight, along the contrasts
        between classes.
        """
        if self._class_weights is None or self.n_classes < 2:
            return 1.0, 1.0
        counts, squares = (each[self._class_weights[0] > 0] for each in self._class_weights)
        effects, shares = squares / counts, counts / counts.sum()
        mean, largest = effects @ (1 - shares) / (self.n_classes - 1), effects.max()
        if self.n_classes <= _MOST_CONTRASTS:
            contrasts = np.eye(self.n_classes) - np.sqrt(np.outer(shares, shares))
            largest = np.linalg.eigvalsh(contrasts * effects @ contrasts)[-1]
        return max(float(mean), 1.0), max(float(largest), 1.0)

    def level_means(self, sizes: HostArray) -> HostArray:
        """What a level of each of some distinct sizes adds to the mean of G."""
        known, means = self._known
        new = sizes[known[np.minimum(np.searchsorted(known, sizes), len(known) - 1)] != sizes]
        if len(new):
            parts = [
                cell_moments(new[part], self._class_sizes, self.n_rows).mean @ self._class_repeats
                for part in slices(len(new), _CHUNK // max(len(self._class_sizes), 1))
            ]
            known, means = np.concatenate([known, new]), np.concatenate([means, *parts])
            order = np.argsort(known)
            self._known = known, means = known[order], means[order]
        return np.asarray(means[np.searchsorted(known, sizes)])

    def _variance(self, cells: CellMoments, sizes: HostArray, places: HostArray, repeats: HostArray) -> HostArray:
        """Parts of degree d in two cells correlate by (-1)^d r r' for each of row and column that differ."""
        variance = np.zeros(len(places))
        for degree, amplitude in ((1, cells.linear), (2, cells.curved)):
            sign, coupling = (-1) ** degree, self._coupling(sizes, degree)
            alone = self._across_classes(amplitude, degree) * (1 - sign * coupling**2)
            variance += np.einsum("ij,ij->i", alone[places], repeats)
            coupled = amplitude * coupling[:, None]
            for part in slices(len(places), _CHUNK // (places.shape[1] * coupled.shape[1])):
                together = np.einsum("ijk,ij->ik", coupled[places[part]], repeats[part])
                variance[part] += sign * self._across_classes(together, degree)
        return variance

    def _across_classes(self, amplitude: HostArray, degree: int) -> HostArray:
        sign, coupling = (-1) ** degree, self._coupling(self._class_sizes, degree)
        alone = amplitude**2 @ (self._class_repeats * (1 - sign * coupling**2))
        return np.asarray(alone + sign * (amplitude @ (self._class_repeats * coupling)) ** 2)

    def _coupling(self, sizes: HostArray, degree: int) -> HostArray:
        """r: the root of the ways to draw `degree` rows from inside a group over those from outside."""
        inside = sizes.astype(float)
        outside = self.n_rows - inside
        if degree == 2:
            inside, outside = inside * (inside - 1), outside * (outside - 1)
        return np.asarray(np.sqrt(inside / np.where(outside > 0, outside, np.inf)))


def equal_rows(values: HostArray) -> Iterator[tuple[HostArray, HostArray]]:
    """Each distinct row, and where it occurs."""
    order = np.lexsort(values.T)
    changes = np.flatnonzero((values[order[1:]] != values[order[:-1]]).any(axis=1)) + 1
    return ((values[group[0]], group) for group in np.split(order, changes) if len(group))


def expected_for_each(margins: Margins, class_counts: Array) -> Array:
    """Expected mutual information where each column has class counts of its own."""
    space, margins = Space.of(class_counts), margins.to_host()
    expected = np.zeros(len(margins.sizes))
    for counts, columns in equal_rows(np.sort(to_host(class_counts), axis=1)):
        if counts.any():
            expected[columns] = Null(counts).expected(margins.take(columns))
    return space.put(expected)
