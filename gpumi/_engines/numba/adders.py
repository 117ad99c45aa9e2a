"""Parts of kernels that count few codes without scattering.

A code becomes one set bit of an 8- or 32-bit word, and words are added by carry-save adders into *planes*, where
plane i holds bit i of all the counters.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gpumi._engines.numba.compiling import inline
from gpumi._engines.numba.vectors import LANES, load, one_hot, splat, store, to_uint32

BATCH = 16  # vectors added at once
PLANE_PITCH = 17  # an odd number keeps the strips out of each other's cache sets
MOST_ROWS = 2**16 - BATCH  # before the counters, of 16 planes, must be emptied
NO_CODE = 255  # pads a batch; it sets no bit


@inline
def _carry_save(plane: Any, first: Any, second: Any) -> Any:
    """Add three words bit by bit: (sum, carry)."""
    differ = plane ^ first
    return differ ^ second, (plane & first) | (differ & second)


def _adder(word: Callable[[Any, int, Any], Any]) -> Callable[..., None]:
    """What adds the BATCH words from `word(source, index, key)` on into the planes from `at`."""

    @inline
    def add_four(source: Any, index: int, key: Any, ones: Any, twos: Any) -> Any:
        ones, first = _carry_save(ones, word(source, index, key), word(source, index + 1, key))
        ones, second = _carry_save(ones, word(source, index + 2, key), word(source, index + 3, key))
        twos, carry = _carry_save(twos, first, second)
        return ones, twos, carry

    @inline
    def add(source: Any, index: int, key: Any, planes: Any, at: int, n_planes: int) -> None:
        ones = load(planes, at)
        twos = load(planes, at + LANES)
        fours = load(planes, at + 2 * LANES)
        ones, twos, first = add_four(source, index, key, ones, twos)
        ones, twos, second = add_four(source, index + 4, key, ones, twos)
        fours, earlier = _carry_save(fours, first, second)
        ones, twos, first = add_four(source, index + 8, key, ones, twos)
        ones, twos, second = add_four(source, index + 12, key, ones, twos)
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

    return add


@inline
def _one_hot(codes: Any, index: int, lowest: int) -> Any:
    return one_hot(load(codes, index * LANES) - lowest)


@inline
def _listed(bitmap: Any, index: int, rows: Any) -> Any:
    return load(bitmap, rows[np.uint64(index)])


@inline
def _in_both(first: Any, index: int, second: Any) -> Any:
    return load(first, index * LANES) & load(second, index * LANES)


add_batch = _adder(_one_hot)  # counts codes from `key` to `key + 31`
add_listed = _adder(_listed)  # counts the bits of the vectors whose offsets `key` lists
add_in_both = _adder(_in_both)  # counts the bits that two batches of vectors share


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
