"""What the keywords, and the purpose of a call, say about reading one argument's columns."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from gpumi._arrays import Array, HostArray
from gpumi._columns.bin_edges import BinEdges, BinsArgument, requested_bins
from gpumi._columns.coders import Edges
from gpumi._columns.quantiles import MANY_VALUES, BinRule
from gpumi._inputs.block import Block
from gpumi._inputs.features import Features
from gpumi._inputs.options import AUTO, BINNED, CATEGORIES, Discrete, read_discrete

# What a column is needed for decides what "auto" may assume of it.
Use: TypeAlias = Literal["table", "entropy", "shared information", "feature", "target"]

ID_RANGE = 16  # distinct whole numbers that span no more than this many times the rows only number them
FEW_VALUES = 10  # so few whole numbers are categories, however few the bins
MOSTLY_DISTINCT = 2 / 3  # whole numbers with so many values for each row are a quantity
_ROWS_PER_CLASS = 4


@dataclass(frozen=True)
class Reading:
    """One argument's columns, and the settings that decide whether each is categories or is binned."""

    features: Features
    use: Use
    keyword: str  # the one that overrules the automatic reading, for messages
    modes: HostArray  # AUTO, CATEGORIES or BINNED for each column
    bins: BinRule
    is_declared: HostArray  # for each column, whether the user called it categories
    edges: BinEdges | None = None
    weights: Array | None = None  # which the bins share out evenly
    sample: HostArray | None = None  # the rows that edges come from, if not the usual ones
    n_rows: int = 0  # counting repeats
    known_edges: dict[tuple[BinRule, bytes], list[tuple[Any, Edges]]] | None = None  # for later sweeps of these rows

    @classmethod
    def of(
        cls, features: Features, use: Use, keyword: str, discrete: Discrete, bins: BinsArgument, n_rows: int
    ) -> Reading:
        modes, is_declared = read_discrete(discrete, features, keyword)
        count = requested_bins(bins)
        edges = bins if isinstance(bins, BinEdges) else None
        if edges is not None:
            _check_edges_fit(edges, features)
            modes = np.where(modes == AUTO, np.int8(BINNED), modes)
            modes[list(edges.categories)] = CATEGORIES
            edges = edges.for_ranks(features.labels)
        chosen = BinRule.automatic(n_rows) if count == "auto" else BinRule(count)
        return cls(features, use, keyword, modes, chosen, is_declared, edges)

    def narrowed(self, positions: HostArray) -> Reading:
        """This reading for only some of the columns, which keep their positions."""
        blocks = [part for block in self.features.blocks for part in block.where(np.isin(block.positions, positions))]
        return replace(self, features=replace(self.features, blocks=blocks))

    def settled(self, is_binned: HostArray) -> Reading:
        """This reading with each column fixed as bins or as categories. A single boolean stands for every column."""
        modes = np.where(is_binned, BINNED, CATEGORIES).astype(np.int8)
        return replace(self, modes=np.broadcast_to(modes, self.modes.shape))

    def is_automatic(self, block: Block) -> HostArray:
        """Which of the block's columns are read as their values suggest, or one answer for all."""
        return np.asarray(_of_block(self.modes, block) == AUTO)

    def must_bin(self, block: Block) -> HostArray:
        """The columns that are binned whatever values they hold."""
        modes = _of_block(self.modes, block)
        return np.asarray(modes != CATEGORIES if block.kind == "times" else modes == BINNED)

    def are_declared(self, block: Block) -> HostArray:
        """Which columns the user called categories, or one answer for all."""
        return _of_block(self.is_declared, block)

    @property
    def is_for_job(self) -> bool:
        """Whether scores can choose between categories and bins."""
        return self.use in ("feature", "target")

    @property
    def few_values(self) -> int:
        """The most distinct whole numbers that are taken as categories without a second look."""
        return max(FEW_VALUES, self.bins.count)

    @property
    def bins_only_if_asked(self) -> bool:
        """Whether automatic bins are refused, as they are for entropy, which would only be log(bins)."""
        return self.use == "entropy" and self.bins.is_automatic

    def target_ways(self, n_values: int) -> list[bool]:
        """For each way in which a target of so many whole numbers is to be read, whether that is as bins."""
        if n_values <= self.few_values or (n_values <= MANY_VALUES and self.n_rows >= _ROWS_PER_CLASS * n_values):
            return [False]
        return [True] if n_values >= MOSTLY_DISTINCT * self.n_rows else [False, True]

    def binned_entropy_error(self, position: int) -> ValueError:
        return ValueError(
            f"{self.features.describe(position)} would be cut into equal-frequency bins, so its entropy would "
            f"only be log(bins); pass bins= to accept that, or {self.keyword}=True to count each value"
        )

    def mostly_unique_error(self, position: int) -> ValueError:
        return ValueError(
            f"{self.features.describe(position)} holds whole numbers that mostly occur once (an ID or a "
            f"quantity); bin it ({self.keyword}=False, or gpumi.discretize), count each value "
            f"({self.keyword}=True), or use score_features, which decides for itself"
        )


def _of_block(by_column: HostArray, block: Block) -> HostArray:
    """The block's part of a setting for each column. A value that all columns share is given once."""
    return by_column[:1] if by_column.strides == (0,) else by_column[block.positions]


def _check_edges_fit(edges: BinEdges, features: Features) -> None:
    if len(edges) != features.n_columns:
        raise ValueError(f"bins has edges for {len(edges)} columns but {features.argument} has {features.n_columns}")
    if edges.names and features.names and list(edges.names) != list(features.names):
        raise ValueError(f"bins was made for other columns than {features.argument} has, or for another order")
    for block in features.blocks:
        if block.kind != "labels":
            continue
        for position in block.positions:
            if position not in edges.categories:
                raise ValueError(f"bins has edges for {features.describe(position)}, which holds labels")


def check_not_id(argument: str, n_classes: int, n_rows: int) -> None:
    """Refuse a target with so many classes that it looks like an ID, before each is scored against the rest."""
    if n_classes > max(MANY_VALUES, n_rows / 2):
        raise ValueError(
            f"a 1-D {argument} stands for each of its classes against the rest, but this one has {n_classes:,} values "
            f"in {n_rows:,} rows, as an ID does; pass the column that holds the classes"
        )
