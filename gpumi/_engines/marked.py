"""Counts integers that have markers for their gaps as they are stored, with no conversion to floats."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpumi._arrays import Array, Space
from gpumi._columns.coders import Coder, Window
from gpumi._inputs.block import Block
from gpumi._statistics.target import Target

_MOST_MARKERS = 4  # each takes a pass


def window_as_stored(block: Block, coder: Coder, target: Target) -> Window | None:
    """The coder for the stored integers, if all markers are strays to it."""
    if not (0 < len(block.markers) <= _MOST_MARKERS and isinstance(coder, Window) and target.weights is None):
        return None  # with weights, strays less markers would not come to exactly 0
    lows = coder.low.astype(np.float64)
    dtype = replace(block, markers=()).dtype
    is_inside = any(((lows <= marker) & (marker < lows + coder.width)).any() for marker in block.markers)
    if dtype.kind == "f" or is_inside or lows.max() + coder.width - 1 > np.iinfo(dtype).max:
        return None
    return Window(coder.low.astype(dtype), coder.width)


def count_as_stored(
    count: Callable[[Block, Coder, Target], Array], block: Block, coder: Coder, target: Target
) -> Array:
    """What `count` gives. A count of the markers alone tells them from the other strays."""
    if (window := window_as_stored(block, coder, target)) is None:
        return count(block, coder, target)
    stored = replace(block, markers=())
    dtype = window.low.dtype
    tables = count(stored, window, target)
    gaps = sum(count(stored, Window(np.array([marker], dtype), 1), target)[:, :1, :] for marker in block.markers)
    xp = Space.of(tables).xp
    # The engines lay tables out with the columns innermost, which the next steps are quickest on.
    parts = [xp.permute_dims(each, (1, 2, 0)) for each in (tables[:, :-1, :], tables[:, -1:, :] - gaps, gaps)]
    return xp.permute_dims(xp.concat(parts, axis=0), (2, 0, 1))
