"""What an engine may offer for pairs of columns. Whatever it declines, the caller counts in the plain way."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from gpumi._arrays import Array, HostArray
from gpumi._inputs.block import Block
from gpumi._statistics.entropy import Normalize
from gpumi._statistics.target import Target

WORD = 32  # rows in a word of a bit plane, and columns in a strip of them
MOST_PLANE_LEVELS = 17  # the work grows with the square of the levels; beyond this, scattering wins


class Lookups(NamedTuple):
    """Functions of a count from 0 to n, as float64 tables in the engine's space."""

    n_log_n: Array
    extra: Array | None


class PairSums(NamedTuple):
    """Sums over the cells of tables, for columns X, partners W and the target Y."""

    pair: Array  # of n log n, over X x W
    triple: Array  # of n log n, over X x W x Y
    extra: Array  # of `Lookups.extra`, over X x W


class TileCurves(NamedTuple):
    """A line and a parabola in the levels of each side of a tile, shaped (columns, 2, levels)."""

    partners: HostArray
    columns: HostArray


class Screening(NamedTuple):
    """Picks the pairs whose `Passed.statistic` less its mean is above a floor."""

    partners: Array  # (places, 3), from `ColumnGroup.screening`
    columns: Array
    floors: Array  # 0-D, or (places, columns)


class Passed(NamedTuple):
    """The pairs that a `Screening` picks, in no particular order."""

    found: HostArray  # flat places in the (places, columns) tile
    statistic: HostArray  # n I(X; W | Y); or with `Lookups.extra`, n x the `leftover_bound`
    mean: HostArray  # of the leftover under shuffles; 0 without `Lookups.extra`


class MatrixTile(NamedTuple):
    """What turns a tile's sums into entries of the matrix."""

    partners: tuple[HostArray, Array, Array]  # their rows of the matrix, their entropies and their numbers of levels
    columns: tuple[HostArray, Array, Array]
    expected: Array | None  # (places, columns)
    normalize: Normalize
    unit: float
    mirrors: bool


class PickSums(NamedTuple):
    """Sums over the cells of tables, for columns X, one pick W, and the target Y within strata Z."""

    sizes: HostArray  # the rows of each (level of W, stratum, label)
    triple: Array  # of n log n, over X x W x Z x Y
    pair: Array  # over X x W x Z
    own: Array  # over X x Z
    expected: Array  # n I(X; Y | W, Z) under shuffles; 0 unless it is asked for
    expected_shared: Array  # n I(X; W | Z) likewise


class PairKernels:
    """Serves one array of unweighted (rows, columns) codes, and one target."""

    listed_cost = tile_cost = 16.0  # the time that a pair takes, where scattering its rows in a tuned kernel takes 1
    widest_tile = 1 << 62  # columns
    aspect = 1  # the columns that a tile should have for each partner
    most_pairs: int | None = None  # in a tile, if not as many as the engine's chunks allow
    multiplies_curves = False  # whether `tile_with_curves` is worth asking
    screens = False  # whether `passing` and `fill` are worth asking

    def dense(self, places: HostArray) -> tuple[PairKernels, HostArray]:
        """Kernels that can be the partners of others and have the columns at `places`, and their places there."""
        return self, places

    def tile(self, columns: slice, partners: PairKernels, places: HostArray, lookups: Lookups) -> PairSums | None:
        """(places, columns) sums for every pair. `columns` starts at a multiple of WORD."""
        return None

    def tile_with_curves(
        self, columns: slice, partners: PairKernels, places: HostArray, lookups: Lookups, curves: TileCurves
    ) -> tuple[PairSums, Array] | None:
        """The sums of `tile` for one class; and, roughly, each pair's sum of squares of its four products of curves."""
        return None

    def passing(
        self, columns: slice, partners: PairKernels, places: HostArray, lookups: Lookups, screening: Screening
    ) -> Passed | None:
        """The pairs that pass, of a tile that is never stored. It also declines if very many pass.

        If the partners are the columns themselves, only the pairs above the diagonal can pass.
        """
        return None

    def fill(
        self, columns: slice, partners: PairKernels, places: HostArray, lookups: Lookups, tile: MatrixTile, out: Array
    ) -> bool:
        """Write a tile's entries into the whole matrix, which is in the engine's space. False if it declines."""
        return False

    def listed(self, columns: HostArray, partners: PairKernels, places: HostArray, lookups: Lookups) -> PairSums | None:
        """The sums of `columns[i]` with the partner at `places[i]`."""
        return None

    def with_pick(self, codes: Array, n_levels: int, n_strata: int, *, is_corrected: bool) -> PickSums | None:
        """The sums of every column with a pick that has these codes. The classes are each label in each stratum."""
        return None


class Candidates(NamedTuple):
    """Groups of unweighted columns to select from, which are numbered group after group."""

    codes: Sequence[Block]
    n_levels: Sequence[int]
    positions: Array  # of which the lowest wins a tie
    classes: Target  # each label in each stratum
    n_strata: int


class Picker(Protocol):
    """Takes the steps of a selection on a device, without waiting for it."""

    found: Array  # (steps, 2): each pick's number and score

    def pick(self, step: int, scores: Array, tier: Array, kept: int) -> None:
        """The best candidate of the lowest tier; or `kept`, unless that is negative."""

    def terms(self, step: int, relevance: Array, tier: Array, deviations: float | None, *, is_corrected: bool) -> Array:
        """The terms with the latest pick: a row for each of `Terms`, from `conditional` to `partnership`.

        Those of the first step stay, and later ones are overwritten. The pick's tier rises; and with `deviations`, so
        does that of the candidates that it determines.
        """


def rows_by_word(
    classes: HostArray | None, n_rows: int, n_classes: int, word: int = WORD
) -> tuple[HostArray, HostArray]:
    """The rows class by class, each class padded with -1 to whole words; and the word at which each class ends."""
    classes = np.zeros(n_rows, np.uint8) if classes is None else classes
    sizes = np.bincount(classes, minlength=n_classes)
    padding = -sizes % word
    order = np.argsort(classes, kind="stable").astype(np.int32)
    ends = (np.cumsum(sizes + padding) // word).astype(np.int32)
    return np.insert(order, np.repeat(np.cumsum(sizes), padding), -1), ends
