"""Compiled neighbour searches: window scans on a line, and a tree of boxes in the plane."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpumi._arrays import HostArray
from gpumi._engines.neighbours import NeighbourSearch
from gpumi._engines.numba.compiling import inline, kernel
from gpumi._engines.numba.vectors import LANES, load, splat, store, total, where

_BATCH = 64  # binary searches that advance together, so that none waits for its own last load
_MOST_NEIGHBOURS = 64  # the plane search costs k squared for each point; beyond this, SciPy's heap wins
_X, _Y, _ROW = 0, 1, 2  # the fields of a point
_START, _STOP, _CHILD, _PARENT = 0, 1, 2, 3  # of a node; its children are _CHILD and _CHILD + 1, and 0 in a leaf
_ROOT = 1  # so that siblings differ in their last bit

at = np.uint64  # an unsigned index spares Numba's test for a negative one


class CompiledNeighbourSearch(NeighbourSearch):
    def class_radii(self, ordered: HostArray, classes: HostArray, sizes: HostArray, k: int) -> HostArray:
        radii = np.empty_like(ordered)
        members = np.empty(len(ordered), np.uint64)
        stops = np.cumsum(sizes) - sizes
        _class_radii(ordered, classes.astype(np.int64), stops, k, members, np.empty_like(ordered), radii)
        return radii

    def plane_radii(self, x: HostArray, y: HostArray, k: int) -> HostArray:
        if k > _MOST_NEIGHBOURS:
            return super().plane_radii(x, y, k)
        radii = np.empty_like(x)
        points = np.zeros((3, len(x) + LANES))  # the last load may overhang
        points[_X, :-LANES] = x
        points[_Y, :-LANES] = y
        points[_ROW, :-LANES] = np.arange(len(x))
        most_nodes = 2 * len(x) + 2  # a tenth is usual, and the rest is never touched
        nodes, boxes = np.empty((most_nodes, 4), np.int64), np.empty((most_nodes, 4))
        waiting = np.empty(most_nodes, np.int64)
        n_nodes = _build_tree(points, nodes, boxes, waiting)
        _search_tree(points, nodes[:n_nodes], boxes, waiting, np.empty((k + 1, LANES)), radii)
        return radii

    def count_within(self, ordered: HostArray, radii: HostArray) -> HostArray:
        counts = np.empty(len(ordered), np.int64)
        _count_within(np.concatenate([[-np.inf], ordered, [np.inf]]), radii, np.empty((2, _BATCH), np.int64), counts)
        return counts


@kernel
def _class_radii(ordered: Any, classes: Any, stops: Any, k: int, members: Any, values: Any, radii: Any) -> None:
    """`stops` starts as each class's first place in `members` and `values`, which are scratch."""
    for place in range(len(ordered)):
        label = at(classes[place])
        members[at(stops[label])] = place
        values[at(stops[label])] = ordered[place]
        stops[label] += 1
    first = 0
    for stop in stops:
        # A point and its k nearest are consecutive, and that window only ever moves right.
        span = min(k, stop - first - 1)
        start = first
        for place in range(first, stop):
            value = values[at(place)]
            while start + span + 1 < stop and values[at(start + span + 1)] - value <= value - values[at(start)]:
                start += 1
            radii[members[at(place)]] = max(value - values[at(start)], values[at(start + span)] - value)
        first = stop


@kernel
def _count_within(fenced: Any, radii: Any, ends: Any, counts: Any) -> None:
    """`fenced` is the ascending values between two infinities."""
    fence = len(fenced) - 1
    for first in range(1, fence, _BATCH):
        size = min(_BATCH, fence - first)
        stride = 2
        for lane in range(size):
            place = first + lane
            value = fenced[at(place)]
            radius = radii[at(place - 1)]
            while (
                min(value - fenced[at(max(place - stride, 0))], fenced[at(min(place + stride, fence))] - value) < radius
            ):
                stride *= 2
            ends[0, lane] = ends[1, lane] = place
        while stride > 1:
            stride //= 2
            for lane in range(size):
                value = fenced[at(first + lane)]
                radius = radii[at(first + lane - 1)]
                low, high = ends[0, lane], ends[1, lane]
                ends[0, lane] = low - (stride & _is_less(value - fenced[at(max(low - stride, 0))], radius))
                ends[1, lane] = high + (stride & _is_less(fenced[at(min(high + stride, fence))] - value, radius))
        for lane in range(size):
            counts[at(first + lane - 1)] = ends[1, lane] - ends[0, lane] + 1


@kernel
def _build_tree(points: Any, nodes: Any, boxes: Any, waiting: Any) -> int:
    """Halve each tight box across its longer side, reordering `points`; returns the number of nodes.

    Median cuts would slice ties and dense cores into slivers, all of which a search must visit. Halving keeps
    boxes fat whatever the data, and the range of a float bounds the depth.
    """
    nodes[_ROOT, _START] = 0
    nodes[_ROOT, _STOP] = points.shape[1] - LANES
    waiting[0] = _ROOT
    n_waiting = 1
    n_nodes = _ROOT + 1
    while n_waiting:
        n_waiting -= 1
        node = waiting[n_waiting]
        start, stop = nodes[node, _START], nodes[node, _STOP]
        _fit_box(points, start, stop, boxes[node])
        axis = _X if boxes[node, 2 + _X] - boxes[node, _X] >= boxes[node, 2 + _Y] - boxes[node, _Y] else _Y
        low, high = boxes[node, axis], boxes[node, 2 + axis]
        if stop - start <= LANES or low == high:
            nodes[node, _CHILD] = 0
            continue
        middle = (low + high) / 2
        cut = _partition(points, start, stop, axis, middle if middle > low else high)
        nodes[node, _CHILD] = n_nodes
        for first, last in ((start, cut), (cut, stop)):
            nodes[n_nodes, _START] = first
            nodes[n_nodes, _STOP] = last
            nodes[n_nodes, _PARENT] = node
            waiting[n_waiting] = n_nodes
            n_waiting += 1
            n_nodes += 1
    return n_nodes


@inline
def _fit_box(points: Any, start: int, stop: int, box: Any) -> None:
    left = bottom = np.inf
    right = top = -np.inf
    for place in range(start, stop):
        x, y = points[_X, at(place)], points[_Y, at(place)]
        left = _least(left, x)
        bottom = _least(bottom, y)
        right = _most(right, x)
        top = _most(top, y)
    box[_X] = left
    box[_Y] = bottom
    box[2 + _X] = right
    box[2 + _Y] = top


@inline
def _partition(points: Any, start: int, stop: int, axis: int, bound: float) -> int:
    """Move the points below `bound` to the front. Swapping always is cheaper than guessing when to."""
    cut = start
    for place in range(start, stop):
        is_below = points[at(axis), at(place)] < bound
        for field in range(3):
            points[field, at(cut)], points[field, at(place)] = points[field, at(place)], points[field, at(cut)]
        cut += is_below
    return cut


@kernel
def _search_tree(points: Any, nodes: Any, boxes: Any, waiting: Any, nearest: Any, radii: Any) -> None:
    """The points of a leaf search together, one in each lane: their own leaf first, then outwards up the tree.

    `nearest[:, lane]` is ascending: the k + 1 least distances so far, the point's own among them.
    """
    for leaf in range(_ROOT, len(nodes)):
        if nodes[leaf, _CHILD]:
            continue
        for first in range(nodes[leaf, _START], nodes[leaf, _STOP], LANES):
            size = min(LANES, nodes[leaf, _STOP] - first)
            for rank in range(len(nearest)):
                for lane in range(LANES):
                    nearest[rank, lane] = np.inf if lane < size else -np.inf
            branch = top = leaf
            while True:
                _descend(points, nodes, boxes, waiting, top, first, nearest)
                if branch == _ROOT:
                    break
                top = branch ^ 1
                branch = nodes[branch, _PARENT]
            for lane in range(size):
                radii[at(points[_ROW, first + lane])] = nearest[-1, lane]


@inline
def _descend(points: Any, nodes: Any, boxes: Any, waiting: Any, top: int, first: int, nearest: Any) -> None:
    """Visit every box under `top` that could hold a nearer point for some lane, the nearer of two first."""
    xs, ys = load(points[_X], first), load(points[_Y], first)
    waiting[0] = top
    n_waiting = 1
    while n_waiting:
        n_waiting -= 1
        node = waiting[n_waiting]
        if not _any(_gaps(boxes[node], xs, ys) < load(nearest, nearest.size - LANES)):
            continue
        child = nodes[node, _CHILD]
        if child:
            x, y = points[_X, first], points[_Y, first]
            nearer = child + (_gap(boxes[child + 1], x, y) < _gap(boxes[child], x, y))
            waiting[n_waiting] = nearer ^ 1
            waiting[n_waiting + 1] = nearer
            n_waiting += 2
            continue
        for place in range(nodes[node, _START], nodes[node, _STOP]):
            x, y = points[_X, at(place)], points[_Y, at(place)]
            distances = _gaps((x, y, x, y), xs, ys)
            for rank in range(0, nearest.size, LANES):  # insertion with no branch
                held = load(nearest, rank)
                store(nearest, rank, where(distances < held, distances, held))
                distances = _greater(distances, held)


@inline
def _gap(box: Any, x: float, y: float) -> Any:
    """The least distance to a box; negative inside it."""
    return _most(_most(box[_X] - x, x - box[2 + _X]), _most(box[_Y] - y, y - box[2 + _Y]))


@inline
def _gaps(box: Any, xs: Any, ys: Any) -> Any:
    """`_gap` for each lane."""
    return _greater(_greater(splat(box[_X]) - xs, xs - box[2 + _X]), _greater(splat(box[_Y]) - ys, ys - box[2 + _Y]))


@inline
def _greater(first: Any, second: Any) -> Any:
    return where(first > second, first, second)


@inline
def _any(mask: Any) -> Any:
    return total(where(mask, splat(np.uint8(1)), 0)) != 0


@inline
def _is_less(first: float, second: float) -> Any:
    """All ones or all zeros. LLVM would turn a comparison into a branch, which here is a coin toss."""
    return np.float64(first - second).view(np.int64) >> 63


# These compile to one instruction each; min and max spend several more on NaN.
@inline
def _least(first: float, second: float) -> float:
    return first if first < second else second


@inline
def _most(first: float, second: float) -> float:
    return first if first > second else second
