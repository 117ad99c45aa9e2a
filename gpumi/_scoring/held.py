"""Reads what a job holds fixed or keeps together: covariates, groups and time. All of it comes to the host."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpumi._arrays import HostArray
from gpumi._columns.coders import Edges
from gpumi._columns.quantiles import BinRule
from gpumi._columns.reading import FEW_VALUES, ID_RANGE, MOSTLY_DISTINCT
from gpumi._counting.call import Call
from gpumi._display.table import plural
from gpumi._inputs.block import SAMPLE_ROWS, Block
from gpumi._inputs.features import Features
from gpumi._statistics.covariates import Covariate
from gpumi._statistics.folds import FEWEST_GROUPS

_NAMED_COVARIATES = 4


class Grouping(NamedTuple):
    """Which rows belong together, or when each was seen."""

    codes: HostArray  # from 0 without gaps, in the order of the values
    is_time: bool

    @classmethod
    def read(cls, call: Call, keyword: str, features: Features) -> Grouping:
        (block,) = features.take_rows(call.rows).blocks
        is_time = keyword == "time"
        if is_time and block.kind == "labels":
            raise ValueError("time must hold dates or numbers, not labels; convert it, as with pandas.to_datetime")
        values = host_values(block)
        n_gaps = np.count_nonzero(values != values)
        if n_gaps:
            raise ValueError(f"{keyword} is missing in {n_gaps:,} of the rows; fill it in, or leave those rows out")
        grouping = cls(np.unique_inverse(values).inverse_indices, is_time)
        count = int(grouping.codes.max()) + 1
        if count < FEWEST_GROUPS:
            raise ValueError(
                f"{keyword} has {plural(count, 'distinct value')}, and it takes {FEWEST_GROUPS} to tell what "
                "carries over between them; hold so few fixed with given= instead"
            )
        return grouping

    def take(self, rows: HostArray) -> Grouping:
        return self._replace(codes=np.unique_inverse(self.codes[rows]).inverse_indices)

    def __str__(self) -> str:
        return f"{self.codes.max() + 1:,} {'times' if self.is_time else 'groups'}"


def heading_of(covariates: Sequence[Covariate], groupings: Sequence[Grouping], n_left_out: int) -> list[str]:
    """What a result's title says of the covariates, the groups and the rows left out."""
    names = list(dict.fromkeys(each.name for each in covariates))
    more = f" and {len(names) - _NAMED_COVARIATES} more" if len(names) > _NAMED_COVARIATES else ""
    held = [f"held fixed: {', '.join(names[:_NAMED_COVARIATES])}{more}"] if names else []
    left_out = [f"{n_left_out:,} left out for a gap or no weight"] if n_left_out and names else []
    return [*left_out, *map(str, groupings), *held]


def host_values(column: Block) -> HostArray:
    """A copy of one column's numbers, with NaN for missing."""
    return np.asarray(column.loaded().densified().copied(to_the_host=True).read()[:, 0])


def read_covariates(call: Call, features: list[Features], bins: BinRule) -> list[Covariate]:
    """The covariates, from columns with no gaps in the rows that count. `bins` are those of the scored columns."""
    covariates = []
    for each in features:
        (block,) = each.take_rows(call.rows).blocks
        name = each.names[0] if each.names else each.argument
        covariates += as_covariates(call, name, block, bins, is_declared=call.keywords.discrete is True)
    return covariates


def as_covariates(call: Call, name: str, column: Block, bins: BinRule, *, is_declared: bool) -> list[Covariate]:
    """The column as a covariate. Gaps are a category; beside a quantity, they make a second covariate."""
    values = host_values(column)
    distinct, codes = np.unique(values, return_inverse=True)
    is_gap = values != values
    is_whole = column.kind != "times" and bool(np.all(np.floor(distinct) == distinct, where=distinct == distinct))
    is_id = is_whole and len(distinct) == call.n_observations and np.ptp(distinct / 1) <= ID_RANGE * len(distinct)
    if is_declared or column.kind == "labels" or len(distinct) - is_gap.any() <= FEW_VALUES or is_id:
        return [Covariate(name, None, codes)]

    finite = distinct[np.isfinite(distinct)]
    numbers = np.clip(np.where(is_gap, finite[len(finite) // 2], values), finite[0], finite[-1]).astype(np.float64)
    may_be_categories = is_whole and len(distinct) < MOSTLY_DISTINCT * call.n_observations
    quantity = Covariate(name, numbers, codes if may_be_categories else None, bin_numbers(call, values, bins))
    return [quantity, Covariate(name, None, is_gap.astype(np.int64))] if is_gap.any() else [quantity]


def bin_numbers(call: Call, values: HostArray, bins: BinRule) -> HostArray:
    """Each row's bin, numbered from 0 without gaps."""
    host = call.on_host()
    block = Block.of(values[:, None])
    sample = call.sample(SAMPLE_ROWS) if call.are_counts else None
    edges = Edges.stack([each for _, each in host.engine.edges(block, bins, host.weights, sample)])
    codes = host.engine.encode(block, edges)[:, 0]
    return np.asarray((np.cumsum(np.bincount(codes) > 0) - 1)[codes])
