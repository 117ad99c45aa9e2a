"""A random sample of the rows of a stream, in bounded memory."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch


class RowSample:
    """Keeps the `size` rows that draw the lowest random numbers, in their order, and NumPy arrays beside them."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._random = np.random.default_rng(0)
        self._batches: list[tuple[Any, ...]] = []
        self._n_held = 0

    def add(self, rows: torch.Tensor, *beside: Any) -> None:
        self._batches.append((rows.clone(), self._random.random(len(rows)), *beside))
        self._n_held += len(rows)
        if self._n_held > 1.5 * self._size:
            self.rows()

    def rows(self) -> tuple[Any, ...]:
        """The rows, followed by what was added beside them."""
        if not self._n_held:
            raise ValueError("the loader gave no rows")
        tensors, *arrays = zip(*self._batches, strict=True)
        draws, *beside = map(np.concatenate, arrays)
        kept = np.sort(np.argsort(draws)[: self._size])
        rows, draws, *beside = (each[kept] for each in (torch.cat(tensors), draws, *beside))
        self._batches = [(rows, draws, *beside)]
        self._n_held = len(kept)
        return rows, *beside
