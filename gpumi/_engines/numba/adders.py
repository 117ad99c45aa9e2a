"""Parts of kernels that count few codes without scattering.

A code becomes one set bit of an 8- or 32-bit word, and words are added by carry-save adders into *planes*, where
plane i holds bit i of all the counters.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gpumi._engines.numba.compiling import inline
from gpumi._engines.numba.vectors import LANES, load, one_hot, splat, store, to_uint32

BATCH = 16  # vectors added at once
PLANE_SLOTS = 17  # an odd number keeps the strips out of each other's cache sets
MOST_ROWS = 2**16 - BATCH  # before the counters, of 16 planes, must be emptied
NO_CODE = 255  # pads a batch; it sets no bit


@inline
def _carry_save(plane: Any, first: Any, second: Any) -> Any:
    """Add three words bit by bit: (sum, carry)."""
    differ = plane ^ first
    return differ ^ second, (plane & first) | (differ & second)


@inline
def _one_hot(codes: Any, index: int, lowest: int) -> Any:
    return one_hot(load(codes, index * LANES) - lowest)


@inline
def _add_four(codes: Any, index: int, lowest: int, ones: Any, twos: Any) -> Any:
    ones, first = _carry_save(ones, _one_hot(codes, index, lowest), _one_hot(codes, index + 1, lowest))
    ones, second = _carry_save(ones, _one_hot(codes, index + 2, lowest), _one_hot(codes, index + 3, lowest))
    twos, carry = _carry_save(twos, first, second)
    return ones, twos, carry


@inline
def add_batch(codes: Any, index: int, lowest: int, planes: Any, at: int, n_planes: int) -> None:
    """Count BATCH vectors of codes from `lowest` to `lowest + 31` into the planes from `at`."""
    ones, twos, fours = load(planes, at), load(planes, at + LANES), load(planes, at + 2 * LANES)
    ones, twos, first = _add_four(codes, index, lowest, ones, twos)
    ones, twos, second = _add_four(codes, index + 4, lowest, ones, twos)
    fours, earlier = _carry_save(fours, first, second)
    ones, twos, first = _add_four(codes, index + 8, lowest, ones, twos)
    ones, twos, second = _add_four(codes, index + 12, lowest, ones, twos)
    fours, later = _carry_save(fours, first, second)
    eights, carry = _carry_save(load(planes, at + 3 * LANES), earlier, later)
    store(planes, at, ones)
    store(planes, at + LANES, twos)
    store(planes, at + 2 * LANES, fours)
    store(planes, at + 3 * LANES, eights)
    for place in range(at + 4 * LANES, at + n_planes * LANES, LANES):
        plane = load(planes, place)
        store(planes, place, plane ^ carry)
        carry = plane & carry


@inline
def read_counter(planes: Any, at: int, n_planes: int, bit: int) -> Any:
    count = splat(np.uint32(0))
    for place in range(at + (n_planes - 1) * LANES, at - 1, -LANES):
        count = count + count + ((to_uint32(load(planes, place)) >> bit) & 1)
    return count


@inline
def clear(planes: Any, at: int, n_planes: int) -> None:
    for place in range(at, at + n_planes * LANES, LANES):
        store(planes, place, 0)


@inline
def planes_for(n_batches: int) -> int:
    n_planes = 4
    while n_batches >> (n_planes - 4):
        n_planes += 1
    return n_planes
