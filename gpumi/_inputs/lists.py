"""Lists, flat or nested, as arrays.

Left to itself, NumPy makes every cell as wide as the longest string, and rounds big integers beside a float.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np

from gpumi._arrays import HostArray
from gpumi._inputs.objects import is_rounded

_NUMBERS = {bool, int, float, *(np.dtype(code).type for code in "?bBhHiIlLqQefd")}


def list_as_array(data: Sequence[Any], argument: str) -> HostArray:
    shape = [len(data)]
    try:
        if data and isinstance(data[0], list | tuple):
            (width,) = set(map(len, data))
            shape.append(width)
        array = _without_text(lambda: chain.from_iterable(data) if len(shape) > 1 else data, data, shape)
        if array is None or array.dtype.kind in "US" or is_rounded(array):
            array = np.asarray(data, dtype=object)
        if array.ndim >= len(shape):
            return array
    except (TypeError, ValueError):
        pass
    raise ValueError(f"{argument} is ragged; give every row the same length")


def _without_text(cells: Callable[[], Iterable[Any]], data: Sequence[Any], shape: list[int]) -> HostArray | None:
    """The array, or None if there is text. Knowing the type spares NumPy a search that is slower than this one."""
    total = None
    if type(next(iter(cells()), None)) in (int, float):
        with contextlib.suppress(TypeError, OverflowError), np.errstate(all="ignore"):
            total = sum(cells())  # by far the quickest proof that all are Python's numbers
    types = {type(total)} if type(total) in (int, float) else set(map(type, cells()))
    if len(types) == 1 and types <= _NUMBERS:
        with contextlib.suppress(OverflowError):
            return np.fromiter(cells(), next(iter(types)), int(np.prod(shape))).reshape(shape)
    if types == {np.ndarray}:
        types = {dtype.type for dtype in set(map(attrgetter("dtype"), cells()))}
    return None if any(issubclass(each, str | bytes) for each in types) else np.asarray(data)
