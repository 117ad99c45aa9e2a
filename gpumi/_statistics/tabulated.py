"""The permutation null for work that meets too many level sizes to evaluate each: millions of pairs.

A level's share is a smooth function of its size, so it is evaluated on a grid and interpolated by cubics.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from gpumi._arrays import HOST, Array, HostArray, Space, slices
from gpumi._statistics.hypergeometric import CellMoments, cell_moments
from gpumi._statistics.margins import Margins
from gpumi._statistics.null import Null

_CHUNK = 1 << 18


class _Interpolation:
    """Nodes that include every size near 0 and near n, and lie 1 / `density` of the distance apart elsewhere."""

    def __init__(self, sizes: HostArray, n: int, density: int) -> None:
        steps = np.arange(max(math.ceil(density * math.log(max(n / 2 / density, 1))), 0) + 1)
        half = np.concatenate([np.arange(density), np.round(density * np.exp(steps / density))]).astype(np.int64)
        half = half[half <= n // 2]
        self.nodes = np.union1d(half, n - half)
        self._weights = None
        # Only those that the cubics will use; 0, which pads margins, is no reason to keep all the small ones.
        first, last = np.searchsorted(self.nodes, [sizes.min(where=sizes > 0, initial=n), sizes.max()])
        self.nodes = np.union1d(0, self.nodes[max(first - 3, 0) : last + 4])
        if len(sizes) <= max(len(self.nodes), 4):
            self.nodes = sizes
            return
        self._first = np.clip(np.searchsorted(self.nodes, sizes) - 2, 0, len(self.nodes) - 4)
        around = [self.nodes[self._first + i].astype(float) for i in range(4)]
        self._weights = [
            math.prod((sizes - other) / (node - other) for other in around if other is not node) for node in around
        ]

    def spread(self, values: HostArray) -> HostArray:
        """Interpolate values at the nodes to the sizes, along the last axis."""
        if self._weights is None:
            return values
        return np.asarray(sum(values[..., self._first + i] * weight for i, weight in enumerate(self._weights)))


def level_mean_table(null: Null) -> HostArray:
    """What a level of each size from 0 to n adds to n x the expected mutual information."""
    sizes = np.arange(null.n_rows + 1)
    grids = (_Interpolation(sizes[part], null.n_rows, 128) for part in slices(len(sizes), _CHUNK))
    return np.concatenate([grid.spread(null.level_means(grid.nodes)) for grid in grids])


class ColumnsNull:
    """The expected mutual information of some columns with any others."""

    def __init__(self, margins: Margins, n: int, space: Space) -> None:
        """`margins` is on the host; results are in `space`."""
        self._n = n
        self._space = space
        sizes, places = HOST.distinct(margins.sizes.T)
        self._grid = _Interpolation(np.minimum(sizes, n), n, 48)
        self._places = space.put(places)
        self._repeats = None if margins.repeats is None else space.put(margins.repeats.T)

    def expected(self, partners: Margins, term: Callable[[CellMoments], HostArray] = lambda cells: cells.mean) -> Array:
        """The sum of `term` over each table, divided by n: (partners, columns). `partners` are on the host."""
        space = self._space
        xp = space.xp
        sizes, places = np.unique(np.minimum(partners.sizes.astype(np.int64), self._n), return_inverse=True)
        grid = _Interpolation(sizes, self._n, 48)
        means = grid.spread(term(cell_moments(self._grid.nodes, grid.nodes, self._n))).T
        repeats = np.ones(places.shape) if partners.repeats is None else partners.repeats
        by_node = sum(means[level] * share[:, None] for level, share in zip(places.T, repeats.T, strict=True))
        by_size = space.put(self._grid.spread(np.asarray(by_node) / self._n))
        total = 0.0
        for level in range(self._places.shape[0]):
            found = xp.take(by_size, self._places[level, :], axis=1)
            total = total + (found if self._repeats is None else found * self._repeats[level, :])
        return total
