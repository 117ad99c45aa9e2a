"""Parts of kernels that turn a batch of vectors into codes, as gpumi._columns.coders defines them.

A coder is `(limits, bases, depth)`, with LANES entries side by side. For a window these are its low ends, None and
its width. For bins they are `depth` ascending thresholds, padded to a multiple of GROUP, and the code of a value that
exceeds none of them. Call `begin_code` for each vector of a batch, and then `finish_codes`.
"""

from __future__ import annotations

from typing import Any

from numba import types
from numba.extending import overload

from gpumi._engines.numba.compiling import OPTIONS, inline
from gpumi._engines.numba.vectors import LANES, floor, load, store, to_uint32, where

GROUP = 8  # thresholds that stay in registers while a batch passes them


def begin_code(values: Any, held: Any, place: int, limits: Any, bases: Any, strip: int, depth: int) -> Any:
    """The codes of a window; or, for bins, where they start, with `values` put by as vector `place` of `held`."""


def _whole_window(values: Any, held: Any, place: int, limits: Any, bases: Any, strip: int, depth: int) -> Any:
    offsets = values - load(limits, strip * LANES)  # unsigned, so that values below the window wrap past it
    return to_uint32(where(offsets <= depth - 1, offsets, depth))


def _float_window(values: Any, held: Any, place: int, limits: Any, bases: Any, strip: int, depth: int) -> Any:
    offsets = values - load(limits, strip * LANES)
    inside = (offsets >= 0) & (offsets < depth) & (floor(values) == values)
    return where(values == values, to_uint32(where(inside, offsets, depth)), depth + 1)


def _bins(values: Any, held: Any, place: int, limits: Any, bases: Any, strip: int, depth: int) -> Any:
    store(held, place * LANES, values)
    return where(values == values, load(bases, strip * LANES), depth + 1)  # NaN passes no threshold


def _choose(values: Any, held: Any, place: int, limits: Any, bases: Any, strip: int, depth: int) -> Any:
    if not isinstance(bases, types.NoneType):
        return _bins
    return _float_window if isinstance(values.dtype, types.Float) else _whole_window


overload(begin_code, jit_options={**OPTIONS, "forceinline": True})(_choose)


@inline
def finish_codes(held: Any, count: int, limits: Any, bases: Any, strip: int, depth: int, codes: Any, at: int) -> None:
    """Add to `count` vectors of `codes`, from `at`, the thresholds that those of `held` exceed."""
    if bases is None:
        return
    n_groups = (depth + GROUP - 1) // GROUP
    for start in range(strip * n_groups * GROUP * LANES, (strip + 1) * n_groups * GROUP * LANES, GROUP * LANES):
        t0, t1 = load(limits, start), load(limits, start + LANES)
        t2, t3 = load(limits, start + 2 * LANES), load(limits, start + 3 * LANES)
        t4, t5 = load(limits, start + 4 * LANES), load(limits, start + 5 * LANES)
        t6, t7 = load(limits, start + 6 * LANES), load(limits, start + 7 * LANES)
        for place in range(0, count * LANES, LANES):
            # A binary search in which blending the candidates stands in for a gather.
            values = load(held, place)
            found = load(codes, at + place)
            four = values > t3
            two = values > where(four, t5, t1)
            one = values > where(two, where(four, t6, t2), where(four, t4, t0))
            found = where(four, found + 4, found)
            found = where(two, found + 2, found)
            found = where(one, found + 1, found)
            store(codes, at + place, where(values > t7, found + 1, found))
