"""The result of scoring features."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpumi._arrays import HostArray
from gpumi._display.ranked import Ranked, checked_count
from gpumi._display.table import Table, unit_name
from gpumi._inputs.features import column_names
from gpumi._measures import significance
from gpumi._measures.entropy import TIE
from gpumi._measures.margins import Margins
from gpumi._measures.null import Null, NullShape


class ScoredColumns(NamedTuple):
    """A group of columns, on the host and in nats."""

    positions: HostArray
    mutual_info: HostArray
    excess: HostArray  # over chance; can be negative
    levels: HostArray
    is_binned: HostArray
    margins: Margins

    def take(self, columns: HostArray) -> ScoredColumns:
        positions, mutual_info, excess, levels, is_binned = (each[columns] for each in self[:-1])
        return ScoredColumns(positions, mutual_info, excess, levels, is_binned, self.margins.take(columns))


def rank_order(scores: HostArray) -> HostArray:
    """Best first. Ties, to within rounding, go to the lowest index."""
    order = np.argsort(-scores, kind="stable")
    tie_groups = np.cumsum(np.diff(scores[order], prepend=np.inf) < -TIE)
    return np.asarray(order[np.lexsort((order, tie_groups))])


def _alike(margins: Margins) -> tuple[HostArray, HostArray]:
    """One column for each set of level sizes, and which is like each column. Rare words share a few such sets."""
    everyone = np.arange(len(margins.sizes))
    if margins.repeats is not None:
        return everyone, everyone
    multipliers = np.random.default_rng(0).integers(0, 2**64, margins.sizes.shape[1], np.uint64)
    _, examples, kinds = np.unique(margins.sizes @ multipliers, return_index=True, return_inverse=True)
    return (examples, kinds) if np.array_equal(margins.sizes[examples[kinds]], margins.sizes) else (everyone, everyone)


def kind_name(is_binned: bool) -> str:
    return "binned" if is_binned else "categories"


@dataclass(frozen=True, eq=False, repr=False)
class FeatureScores(Ranked):
    """How much each column says about the target. Arrays are NumPy, in column order.

    It prints as a ranked table. `to_pandas`, `to_polars` and `plot` are ranked too.

    Attributes
    ----------
    scores
        Mutual information minus what chance alone would give, and at least 0.
    mutual_info
        The plug-in estimate, which favours columns with many levels.
    levels
        How many categories or bins each column was read as, counting missing as one.
    n_rows
        The rows that had a target and a weight above 0.
    target_entropy
        The most that any column could score.
    target_kind
        "categories" or "binned".
    base
        Of the logarithm: e for nats, 2 for bits.
    capped, target_capped
        The names of the columns that had too many levels for a stream to keep apart, and whether the target had.
        Their levels were pooled or binned, so their scores may be too low.
    """

    scores: HostArray
    mutual_info: HostArray
    levels: HostArray
    n_rows: int
    target_entropy: float
    target_kind: str
    base: float
    _excess: HostArray
    _is_binned: HostArray
    _names: Sequence[str] | None
    _null: Null
    _margins: Sequence[tuple[HostArray, Margins]]  # by groups of positions
    capped: tuple[str, ...] = ()
    target_capped: bool = False

    def __len__(self) -> int:
        return len(self.scores)

    @cached_property
    def names(self) -> HostArray:
        """The column names; x0, x1, ... where there are none."""
        return np.array(column_names(self._names, range(len(self))), object)

    @cached_property
    def kinds(self) -> HostArray:
        """How each column was read: as "categories" or "binned"."""
        return np.array([kind_name(False), kind_name(True)], object)[self._is_binned.astype(np.uint8)]

    @cached_property
    def order(self) -> HostArray:
        """Column indices, best first, by the score before it was clipped at 0."""
        return rank_order(self._excess)

    @cached_property
    def p_values(self) -> HostArray:
        """The chance of so high a score under shuffled labels. docs/statistics.md says how exact it is."""
        statistic = self.mutual_info * (np.log(self.base) * self._null.n_rows)
        p_values = np.empty(len(self))
        for positions, margins in self._margins:
            examples, kinds = _alike(margins)
            shape = NullShape(*(each[kinds] for each in self._null.shape(margins.take(examples))))
            p_values[positions] = significance.p_values(statistic[positions], shape, self._null)
        return p_values

    @cached_property
    def q_values(self) -> HostArray:
        """The false discovery rate at which each column is kept (Benjamini and Hochberg)."""
        return significance.q_values(self.p_values)

    def top(self, k: int = 10) -> list[str]:
        """The names of the `k` best columns, or of all if there are fewer."""
        return column_names(self._names, self.order[: checked_count(k)])

    def _table(self, k: int | None) -> Table:
        best, unit = self.order[:k], unit_name(self.base)
        columns = {
            "feature": np.array(column_names(self._names, best.tolist()), object),
            "score": self.scores[best],
            "mutual_info": self.mutual_info[best],
            "p_value": self.p_values[best],
            "q_value": self.q_values[best],
            "levels": self.levels[best],
            "kind": self.kinds[best],
        }
        title = (
            f"{len(self):,} feature{'s' * (len(self) != 1)}, {self.n_rows:,} row{'s' * (self.n_rows != 1)}; "
            f"the target ({self.target_kind}) holds {self.target_entropy:.4f} {unit}"
        )
        capped = ["the target"] * self.target_capped + [repr(name) for name in self.capped]
        more = f" and {len(capped) - 3:,} more" * (len(capped) > 3)
        note = f"too many levels to keep apart: {', '.join(capped[:3])}{more}" if capped else ""
        return Table(title, columns, len(self), unit, raw="mutual_info", note=note)
