"""Refuses a result that cannot fit, before the work starts."""

from __future__ import annotations

import os


def check_fits(n_bytes: float, result: str, alternative: str) -> None:
    if not hasattr(os, "sysconf"):  # Windows does not overcommit: its allocation fails by itself
        return
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if n_bytes > memory:
        raise MemoryError(
            f"{result} would need {n_bytes / 1e9:,.0f} GB, and this machine has {memory / 1e9:,.0f} GB; {alternative}"
        )
