"""Mutual information from nearest neighbours, in nats.

Kraskov, Stögbauer and Grassberger, "Estimating mutual information", Phys. Rev. E 69 (2004), their first estimator.
Ross, "Mutual information between discrete and continuous data sets", PLoS ONE 9 (2014).
"""

from __future__ import annotations

import contextlib

import numpy as np
from scipy.special import digamma

from gpumi._arrays import HostArray
from gpumi._engines.neighbours import NeighbourSearch
from gpumi._statistics.entropy import entropy_of_counts, snap
from gpumi.sklearn._quantity import Quantity

_WORTH_COMPILING = 1 << 16  # elements


class Estimators:
    def __init__(self, k: int, n_rows: int, n_columns: int) -> None:
        self._search = NeighbourSearch()
        self._k = int(k)
        self._psi = digamma(np.maximum(np.arange(n_rows + 1), 1))
        if n_rows * n_columns >= _WORTH_COMPILING:
            with contextlib.suppress(ImportError):
                from gpumi._engines.numba.neighbours import CompiledNeighbourSearch

                self._search = CompiledNeighbourSearch()

    def kraskov(self, x: Quantity, y: Quantity) -> float:
        """psi(n) + psi(k) - mean psi(nx) - mean psi(ny), counting inside the distance to the k-th neighbour."""
        k = self._k
        psi = self._psi
        if len(x.values) <= k:
            raise ValueError(f"n_neighbors is {k}, and must be less than the {len(x.values)} rows of X")
        ceiling = min(x.entropy, y.entropy) if x.has_ties or y.has_ties else np.inf
        if ceiling == 0:
            return 0.0
        radii = self._search.plane_radii(x.values, y.values, k)
        terms = np.full(len(radii), psi[k])
        for each in (x, y):
            terms[each.order] -= self._psi_within(each.ordered, radii.take(each.order), k)
        if x.has_ties and y.has_ties:
            self._count_repeated_points(terms, x.codes, y.codes)
        return _clipped(psi[-1] + terms.mean(), ceiling)

    def _count_repeated_points(self, terms: HostArray, x: HostArray, y: HostArray) -> None:
        """Where all k neighbours are copies of a point, the search measures only jitter: count the ties instead."""
        _, point, sizes = np.unique(x * len(y) + y, return_inverse=True, return_counts=True)
        counted = self._psi[sizes][point] - sum(self._psi[np.bincount(each)][each] for each in (x, y))
        np.copyto(terms, counted, where=sizes[point] > self._k)

    def ross(self, quantity: Quantity, classes: HostArray, sizes: HostArray) -> float:
        """psi(n) + mean psi(k) - mean psi(class size) - mean psi(m), with the k-th neighbour taken in the class.

        `classes` holds a code for each row, and `sizes` counts them. Rows alone in their class are left out.
        """
        psi = self._psi
        ceiling = min(quantity.entropy, float(entropy_of_counts(sizes))) if quantity.has_ties else np.inf
        if ceiling == 0 or np.count_nonzero(sizes > 1) < 2:
            return 0.0
        ordered = quantity.ordered
        classes = classes.take(quantity.order)
        if (sizes == 1).any():
            has_company = (sizes > 1)[classes]
            ordered = ordered[has_company]
            classes = classes[has_company]
            sizes = np.where(sizes > 1, sizes, 0)
        k = min(self._k, len(ordered))
        radii = self._search.class_radii(ordered, classes, sizes, k)
        ks = np.minimum(k, sizes - 1)
        within_classes = np.sum(sizes * (psi[ks] - psi[sizes])) / len(ordered)
        crowding = self._psi_within(ordered, radii, ks.take(classes)).mean()
        return _clipped(psi[len(ordered)] + within_classes - crowding, ceiling)

    def _psi_within(self, ordered: HostArray, radii: HostArray, k: HostArray | int) -> HostArray:
        """A point and its k - 1 nearest always count, though rounding may leave one as far away as the k-th."""
        return np.asarray(self._psi.take(np.maximum(self._search.count_within(ordered, radii), k)))


def _clipped(estimate: float, ceiling: float) -> float:
    """Jitter adds no information, so tied values can share no more than either holds: that is the `ceiling`."""
    return float(np.clip(snap(np.float64(estimate)), 0, ceiling))
