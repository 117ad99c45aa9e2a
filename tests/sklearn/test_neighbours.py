"""The neighbour searches, against every pairwise distance."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpumi._engines.neighbours import NeighbourSearch
from gpumi._engines.numba.neighbours import CompiledNeighbourSearch

SHAPES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "tied": lambda rng, n: rng.integers(0, 3, n).astype(float),
    "constant": lambda rng, n: np.ones(n),
    "clustered": lambda rng, n: rng.integers(0, 4, n) + 1e-9 * rng.normal(size=n),
    "Cauchy": lambda rng, n: rng.standard_cauchy(n),
    "every magnitude": lambda rng, n: 10 ** rng.uniform(-150, 150, n),
    "adjacent floats": lambda rng, n: 1 + np.finfo(float).eps * rng.integers(0, 2, n),
}


@pytest.fixture(params=[NeighbourSearch, CompiledNeighbourSearch])
def search(request):
    return request.param()


@pytest.fixture(params=SHAPES)
def draw(request, rng):
    return lambda n: SHAPES[request.param](rng, n)


def distances(values):
    return np.abs(values[:, None] - values)


@pytest.mark.parametrize(("n", "k"), [(2, 1), (33, 32), (400, 1), (400, 3), (400, 40), (400, 100)])
def test_plane_radii(search, draw, rng, n, k):
    x = draw(n)
    for y in (draw(n), rng.normal(size=n), x):
        want = np.sort(np.maximum(distances(x), distances(y)), axis=1)[:, k]
        assert_array_equal(search.plane_radii(x, y, k), want)


@pytest.mark.parametrize("k", [1, 3, 50])
def test_class_radii(search, draw, rng, k):
    sizes = np.array([2, 0, 3, 4, 200, 0, 60])
    classes = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    ordered = np.sort(draw(len(classes)))
    within = np.sort(np.where(classes[:, None] == classes, distances(ordered), np.inf), axis=1)
    want = within[np.arange(len(classes)), np.minimum(k, sizes[classes] - 1)]
    assert_array_equal(search.class_radii(ordered, classes, sizes, k), want)


@pytest.mark.parametrize("n", [2, 64, 65, 300])
def test_count_within_is_strict(search, draw, rng, n):
    ordered = np.sort(draw(n))
    to_another_point = np.abs(ordered - rng.permutation(ordered))
    for radii in (to_another_point, np.nextafter(to_another_point, np.inf), np.full(n, 1e200)):
        want = np.maximum((distances(ordered) < radii[:, None]).sum(axis=1), 1)
        assert_array_equal(search.count_within(ordered, radii), want)
