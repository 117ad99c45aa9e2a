"""A one-line progress bar on standard error."""

from __future__ import annotations

import sys
import threading
import time
from typing import Literal, Self

_PATIENCE = 1.0  # seconds of work before an unasked-for bar appears
_REDRAW = 0.1
_WIDTH = 24


def _someone_is_watching() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class Progress:
    """Use as a context manager, and `advance` it from any thread."""

    def __init__(self, label: str, total: float, show: bool | Literal["auto"]) -> None:
        self._label = label
        self._total = total
        self._done = 0.0
        self._enabled = _someone_is_watching() if show == "auto" else show
        self._started = time.monotonic()
        self._next_draw = self._started + (_PATIENCE if show == "auto" else 0)
        self._drawn = 0
        self._lock = threading.Lock()

    def advance(self, amount: float) -> None:
        if not self._enabled:
            return
        with self._lock:
            self._done += amount
            now = time.monotonic()
            if now < self._next_draw or not self._done:
                return
            self._next_draw = now + _REDRAW
            share = min(self._done / self._total, 1)
            left = (now - self._started) * (1 - share) / share
            line = f"{self._label} [{'#' * round(share * _WIDTH):<{_WIDTH}}] {share:4.0%}, {left:.0f} s left"
            print(f"\r{line:<{self._drawn}}", end="", file=sys.stderr, flush=True)
            self._drawn = max(self._drawn, len(line))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._drawn:
            print(f"\r{'':<{self._drawn}}\r", end="", file=sys.stderr, flush=True)
