"""What one call settles before any counting: its engine, rows, weights and reading of each column."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpumi._arrays import Array, HostArray, Space, slices, to_host
from gpumi._columns.bin_edges import BinEdges, BinsArgument, requested_bins
from gpumi._columns.coders import Extent
from gpumi._columns.quantiles import Bins
from gpumi._counting.chunked_rows import rows_that_count
from gpumi._engines.array_api import Engine
from gpumi._engines.choose import choose_engine
from gpumi._engines.chunked import ChunkedEngine
from gpumi._inputs.block import Block
from gpumi._inputs.chunked import ChunkedBlock
from gpumi._inputs.features import Features
from gpumi._inputs.options import (
    AUTO,
    BINNED,
    CATEGORIES,
    Discrete,
    Missing,
    Placement,
    check_choice,
    read_discrete,
)
from gpumi._inputs.read import check_same_index, row_labels
from gpumi._inputs.sparse import COLUMN_COST, SparseBlock
from gpumi._inputs.weights import normalize_weights, read_weights

FEW_VALUES = 10  # so few whole numbers are categories, however few the bins


@dataclass(frozen=True)
class Reading:
    """One argument, cut down to the job's rows, and how its columns are to be read."""

    features: Features
    keyword: str  # the one that overrules the automatic reading, for messages
    modes: HostArray  # AUTO, CATEGORIES or BINNED for each column
    bins: Bins
    edges: BinEdges | None = None

    def only(self, blocks: Sequence[Block]) -> Reading:
        """The same reading of some of the columns."""
        return replace(self, features=replace(self.features, blocks=blocks))

    def is_automatic(self, block: Block) -> HostArray:
        return np.asarray(self.modes[block.positions] == AUTO)

    def must_bin(self, block: Block) -> HostArray:
        """The columns that are binned whatever values they hold."""
        modes = self.modes[block.positions]
        return np.asarray(modes != CATEGORIES if block.kind == "times" else modes == BINNED)

    def is_binned(self, block: Block, extent: Extent) -> HostArray:
        """The columns that the measures bin."""
        return np.asarray(self.must_bin(block) | (self.is_automatic(block) & ~extent.whole))

    @property
    def few_values(self) -> int:
        """Up to so many whole numbers are categories without a second look."""
        return max(FEW_VALUES, self.bins.count)


@dataclass(frozen=True)
class Job:
    engine: Engine
    placement: Placement
    missing: Missing
    bins: BinsArgument
    rows: HostArray | None  # those that count; None for all
    n_rows: int
    n_effective: int  # the total of `weights`
    weights: Array | None  # in the engine's space
    weight_unit: float  # what a weight of 1 is on the user's scale

    @classmethod
    def prepare(
        cls,
        main: Features,
        placement: Placement,
        *,
        bins: BinsArgument,
        missing: Missing,
        sample_weight: Any,
        required: Sequence[Features] = (),
        keep_weightless: bool = False,
        work: int | None = None,
    ) -> Job:
        """Rows that weigh nothing, or lack a value in a `required` column, are left out."""
        check_choice("missing", missing, ("category", "raise", "drop"))
        requested_bins(bins)
        if isinstance(main.blocks[0], ChunkedBlock):
            return cls._of_chunks(main, placement, bins, missing, sample_weight, required)
        engine = engine_for(main, placement, work)
        weights = read_weights(sample_weight, main.n_rows)
        for features in (main, *required):
            check_same_index(features, row_labels(sample_weight), "sample_weight")
        left_out = None if weights is None or keep_weightless else weights == 0
        for column in required:
            gaps = _missing_rows(column.blocks[0])
            if gaps is not None:
                if missing == "raise":
                    raise missing_error(column, 0)
                left_out = gaps if left_out is None else left_out | gaps
                if left_out.all():
                    raise ValueError(f"{column.argument} is missing in every row that counts")
        rows = None
        if left_out is not None and left_out.any():
            rows = np.arange(main.n_rows, dtype=np.int32 if main.n_rows < 2**31 else np.int64)[~left_out]
            weights = None if weights is None else weights[rows]
        n_rows = main.n_rows if rows is None else len(rows)
        weights, n_effective, unit = normalize_weights(weights, n_rows)
        placed = None if weights is None else engine.space.put(weights)
        return cls(engine, placement, missing, bins, rows, n_rows, n_effective, placed, unit)

    @classmethod
    def _of_chunks(
        cls,
        main: Features,
        placement: Placement,
        bins: BinsArgument,
        missing: Missing,
        sample_weight: Features | None,
        required: Sequence[Features],
    ) -> Job:
        def on_gap(column: Features) -> None:
            if missing == "raise":
                raise missing_error(column, 0)

        rows, n_rows, (weights, n_effective, unit) = rows_that_count(main.n_rows, required, sample_weight, on_gap)
        engine = ChunkedEngine(placement, main.n_rows * main.n_columns)
        return cls(engine, placement, missing, bins, rows, n_rows, n_effective, weights, unit)

    def reading(
        self, features: Features, discrete: Discrete, keyword: str = "discrete", *, takes_edges: bool = False
    ) -> Reading:
        """Edges passed as `bins` belong to one argument, the one that `takes_edges`."""
        modes = read_discrete(discrete, features, keyword)
        count = requested_bins(self.bins)
        bins = Bins.automatic(self.n_effective) if count == "auto" else Bins(count)
        edges = self.bins if isinstance(self.bins, BinEdges) and takes_edges else None
        if edges is not None:
            _check_edges_fit(edges, features)
            modes[modes == AUTO] = BINNED
            modes[list(edges.categories)] = CATEGORIES
        blocks = [
            block.tidied(self.engine.sparse.by_columns) if isinstance(block, SparseBlock) else block
            for block in features.take_rows(self.rows).blocks
        ]
        return Reading(replace(features, blocks=blocks), keyword, modes, bins, edges)


def engine_for(features: Features, placement: Placement, work: int | None = None) -> Engine:
    """As `choose_engine`, but sparse input is counted on the CPU, and its size is that of its entries."""
    sparse = [block for block in features.blocks if isinstance(block, SparseBlock)]
    if not sparse:
        return choose_engine(features, placement, work)
    if placement.engine == "cuda" or str(placement.device).startswith("cuda"):
        raise ValueError(f"{features.argument} is sparse, which only the CPU counts; leave out device= and engine=")
    size = sum(block.values.nnz + COLUMN_COST * block.shape[1] for block in sparse)
    size += features.n_rows * (features.n_columns - sum(block.shape[1] for block in sparse))
    on_host = Features(features.argument, [Block.of(np.zeros((1, 1)))])
    return choose_engine(on_host, replace(placement, device="cpu"), work or size)


def missing_error(features: Features, position: int) -> ValueError:
    return ValueError(f"{features.describe(position)} has missing values; fill them, or pass missing='category'")


def _missing_rows(block: Block) -> HostArray | None:
    if block.dtype.kind != "f":
        return None
    chunks = (block.read(rows)[:, 0] for rows in slices(block.shape[0], 1 << 22))
    space = Space.of(block.values)
    with space.current():
        gaps = np.concatenate([to_host(space.xp.isnan(chunk)) for chunk in chunks])
    return gaps if gaps.any() else None


def _check_edges_fit(edges: BinEdges, features: Features) -> None:
    if len(edges) != features.n_columns:
        raise ValueError(f"bins has edges for {len(edges)} columns but {features.argument} has {features.n_columns}")
    if edges.names and features.names and list(edges.names) != list(features.names):
        raise ValueError(f"bins was made for other columns than {features.argument} has, or for another order")
    for block in features.blocks:
        for position in block.positions if block.kind == "labels" else ():
            if position not in edges.categories:
                raise ValueError(f"bins has edges for {features.describe(position)}, which holds labels")
