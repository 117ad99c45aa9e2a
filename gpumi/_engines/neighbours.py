"""Neighbour searches on the host, in NumPy and SciPy. The compiled search overrides every method."""

from __future__ import annotations

import numpy as np

from gpumi._arrays import HOST, HostArray


class NeighbourSearch:
    """Values are finite float64. A distance is always the rounded difference of two of them."""

    def class_radii(self, ordered: HostArray, classes: HostArray, sizes: HostArray, k: int) -> HostArray:
        """The distance from each ascending value to the k-th nearest of its class, or to the furthest.

        `sizes` counts each class, and none is 1.
        """
        members = np.argsort(classes, kind="stable")
        values = ordered[members]
        own = classes[members]
        span = np.minimum(k, sizes - 1)[own]
        stop = np.cumsum(sizes)[own]
        places = np.arange(len(values))
        first = np.maximum(places - span, stop - sizes[own])
        last = np.minimum(places, stop - 1 - span)

        def should_slide(steps: HostArray) -> HostArray:
            start = first + steps
            ahead = values.take(start + span + 1, mode="clip") - values
            return np.asarray((start < last) & (ahead < values - values.take(start, mode="clip")))

        start = first + HOST.bisect(should_slide, int(span.max()), values.shape)
        radii = np.empty_like(values)
        radii[members] = np.maximum(values - values[start], values[start + span] - values)
        return radii

    def plane_radii(self, x: HostArray, y: HostArray, k: int) -> HostArray:
        """The Chebyshev distance from each point to its k-th nearest."""
        from scipy.spatial import KDTree

        points = np.stack([x, y], axis=1)
        return np.asarray(KDTree(points, balanced_tree=False).query(points, [k + 1], p=np.inf)[0][:, 0])

    def count_within(self, ordered: HostArray, radii: HostArray) -> HostArray:
        """How many of the ascending values are strictly within each one's radius, itself included."""
        length = len(ordered)
        shape = ordered.shape
        stop = HOST.bisect(lambda place: ordered[place] - ordered < radii, length, shape)
        start = HOST.bisect(lambda place: ordered - ordered[place] >= radii, length, shape)
        return np.asarray(np.maximum(stop - start, 1))
