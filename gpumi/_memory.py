"""Refuses a result that cannot fit, before the work starts."""

from __future__ import annotations

from gpumi._machine import usable_memory


def check_fits(n_bytes: float, result: str, alternative: str) -> None:
    if n_bytes > (memory := usable_memory()):
        sizes = f"{n_bytes / 1e9:,.1f} GB, and this process may use {memory / 1e9:,.1f} GB"
        raise MemoryError(f"{result} would need {sizes}; {alternative}")
