"""Bin edges that are kept, so that other data can be read with the same bins."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from gpumi._arrays import HostArray
from gpumi._columns.coders import Edges, largest_value
from gpumi._inputs.block import SAMPLE_ROWS
from gpumi._inputs.options import is_integer


@dataclass(frozen=True, eq=False, repr=False)
class BinEdges:
    """The result of `bin_edges`. Pass it as `bins=` to read other data the same way.

    `edges[j]` lists column j's edges, ascending. A bin includes its upper edge, and a value listed twice
    has a bin to itself. A column of categories has no edges; its values are in `categories[j]`.
    """

    values: HostArray  # (columns, edges) float64, padded with infinity
    opens: HostArray  # True on the first of two equal edges
    categories: Mapping[int, HostArray]
    bins: int | Literal["auto"]  # as it was asked for; a target is cut accordingly
    names: Sequence[str] | None = None
    residues: HostArray | None = None  # int16: what rounding took from edges beyond 2**53; None if nothing

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, column: int | str) -> HostArray:
        if isinstance(column, str):
            if self.names is None or column not in self.names:
                raise KeyError(column)
            column = self.names.index(column)
        values = self.values[column]
        n_edges = np.count_nonzero(values < np.inf) + 2 * np.count_nonzero(self.opens[column] & (values == np.inf))
        if self.residues is None or not self.residues[column].any():
            return np.asarray(values[:n_edges])
        exact = self._exact(column)[:n_edges]
        return np.array(exact, object if np.array(exact).dtype.kind == "f" else None)

    def __repr__(self) -> str:
        return f"BinEdges({len(self)} columns, {len(self.categories)} of them categories, bins={self.bins!r})"

    def coder(self, positions: HostArray, dtype: np.dtype[Any]) -> Edges:
        """Edges in `dtype` that split values of that type exactly as these do."""
        values = self.values[positions]
        opens = self.opens[positions]
        excess = np.zeros(1) if self.residues is None else self.residues[positions].astype(np.float64)
        rounded_up = excess < 0
        if rounded_up.any():  # start from the float below, which is in the edge's integer type
            excess[rounded_up] += values[rounded_up] - np.nextafter(values[rounded_up], -np.inf)
            values = np.where(rounded_up, np.nextafter(values, -np.inf), values)
        if dtype.kind == "f":
            with np.errstate(over="ignore"):
                nearest = values.astype(dtype)
                below = np.where(nearest > values, np.nextafter(nearest, dtype.type(-np.inf)), nearest)
            return Edges(below, opens & (below == values) & (excess == 0))
        top = largest_value(dtype)
        too_low = values < np.iinfo(dtype).min
        too_high = values >= float(top + 1)
        below = np.floor(np.where(too_low | too_high, 0, values)).astype(dtype)
        opens = too_low | (opens & (below == values) & ~too_high)
        below += excess.astype(dtype)
        below[too_low] = np.iinfo(dtype).min
        below[too_high] = top
        return Edges(below, opens)

    def for_ranks(self, labels: Mapping[int, HostArray]) -> BinEdges:
        """The same bins for a table in which some numeric columns hold places among their `labels`."""
        ranked = labels.keys() - self.categories.keys()
        if not ranked:
            return self
        values = self.values.copy()
        opens = self.opens.copy()
        residues = np.zeros(values.shape, np.int16) if self.residues is None else self.residues.copy()
        for position in ranked:
            numbers = labels[position].tolist()
            values[position] = [
                (bisect_left if is_opening else bisect_right)(numbers, edge) - 1
                for edge, is_opening in zip(self._exact(position), opens[position], strict=True)
            ]
            opens[position] = False
            residues[position] = 0
        return replace(self, values=values, opens=opens, residues=residues)

    def _exact(self, column: int) -> list[int | float]:
        """A column's edges as Python numbers, which compare without rounding."""
        values = self.values[column].tolist()
        residues = [0] * len(values) if self.residues is None else self.residues[column].tolist()
        return [int(each) + rest if each.is_integer() else each for each, rest in zip(values, residues, strict=True)]


BinsArgument: TypeAlias = int | Literal["auto"] | BinEdges


def requested_bins(bins: BinsArgument) -> int | Literal["auto"]:
    """Validate `bins`, and give the number it stands for."""
    if isinstance(bins, BinEdges):
        return bins.bins
    if isinstance(bins, str) and bins == "auto":
        return bins
    if not is_integer(bins) or not 2 <= int(bins) <= SAMPLE_ROWS:
        raise ValueError(
            f"bins must be 'auto', a whole number from 2 to {SAMPLE_ROWS} or the result of bin_edges, not {bins!r}"
        )
    return int(bins)
