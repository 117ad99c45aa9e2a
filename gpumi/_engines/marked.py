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


def count_as_stored(
    count: Callable[[Block, Coder, Target], Array], block: Block, coder: Coder, target: Target
) -> Array:
    """What `count` gives. Markers outside the window are strays, and a count of their own tells them from the rest."""
    if not (0 < len(block.markers) <= _MOST_MARKERS and isinstance(coder, Window) and target.weights is None):
        return count(block, coder, target)  # with weights, the difference below would not be exactly 0
    stored = replace(block, markers=())
    lows, dtype = coder.low.astype(np.float64), stored.dtype
    is_inside = any(((lows <= marker) & (marker < lows + coder.width)).any() for marker in block.markers)
    if dtype.kind == "f" or is_inside or lows.max() + coder.width - 1 > np.iinfo(dtype).max:
        return count(block, coder, target)
    tables = count(stored, Window(coder.low.astype(dtype), coder.width), target)
    gaps = sum(count(stored, Window(np.array([marker], dtype), 1), target)[:, :1, :] for marker in block.markers)
    xp = Space.of(tables).xp
    # The engines lay tables out with the columns innermost, which the next steps are quickest on.
    parts = [xp.permute_dims(each, (1, 2, 0)) for each in (tables[:, :-1, :], tables[:, -1:, :] - gaps, gaps)]
    return xp.permute_dims(xp.concat(parts, axis=0), (2, 0, 1))
