"""Encoded columns with like numbers of levels, and their joint tables with other columns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpumi._arrays import Array, HostArray, slices, to_host
from gpumi._columns.coders import code_dtype
from gpumi._counting.codes import Codes, category_codes
from gpumi._counting.tally import Tally
from gpumi._counting.variable import Variable, as_variable
from gpumi._engines.pair_kernels import PairKernels, PairSums
from gpumi._inputs.block import Block
from gpumi._selection.context import Joint, PairContext
from gpumi._selection.encode import Encoded
from gpumi._statistics.margins import Margins
from gpumi._statistics.tabulated import ColumnsNull


class Singles(NamedTuple):
    """Of each column by itself."""

    joint: Joint
    n_levels: HostArray
    margins: Margins  # on the host


def margin_arrays(tally: Tally) -> list[Array]:
    """A tally's margins in a form that stacks with any other's."""
    space, (sizes, repeats) = tally.space, tally.margins
    return [space.cast(sizes, "int64"), space.full(sizes.shape, 1, "float64") if repeats is None else repeats]


class Group:
    def __init__(self, context: PairContext, encoded: Encoded) -> None:
        self.context, self.encoded = context, encoded
        self.positions, self.n_levels = encoded.positions, encoded.n_levels
        self.kernels = self._kernels()

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def block(self) -> Block:
        return Block.of(self.encoded.codes)

    @property
    def widest_tile(self) -> int:
        return len(self)

    def dense(self, places: HostArray) -> tuple[Group, HostArray]:
        """A group with dense codes that has the columns at `places`, and their places in it."""
        return self, places

    def variable(self, place: int) -> Variable:
        return as_variable(self.context.job, self._numbered(Block.of(self.columns(np.array([place])).T)))

    def columns(self, places: HostArray) -> Array:
        """(places, rows) codes, for places in any order."""
        distinct, inverse = np.unique(places, return_inverse=True)
        space = self.context.space
        return space.lookup(self.context.job.engine.transposed(self.block.take_columns(distinct)), space.put(inverse))

    @cached_property
    def singles(self) -> Singles:
        context = self.context
        *sums, n_levels, sizes, repeats = context.per_column(
            self.block, lambda tally: (*context.sums_of(tally), tally.n_levels, *margin_arrays(tally))
        )
        return Singles(context.joint(PairSums(*sums)), to_host(n_levels), Margins(to_host(sizes), to_host(repeats)))

    def under(self, context: PairContext) -> Group:
        """The same columns against another target. Their `singles` stay those of this one."""
        group = type(self)(context, self.encoded)
        group.singles = self.singles
        return group

    def joined(self, place: int, other: Group, other_place: int) -> Group:
        """A group of one column: the pair of one here and one there."""
        codes = self._numbered(self._pair_codes(np.array([place]), other, np.array([other_place])))
        none = np.array([-1])
        return Group(self.context, Encoded(codes.codes, codes.counts.shape[1], none, none > 0, none))

    def null(self, columns: slice) -> ColumnsNull:
        return ColumnsNull(self.singles.margins.take(columns), self.context.job.n_effective, self.context.space)

    def tile(self, columns: slice, partners: Group, places: HostArray) -> Joint:
        """Of each of `columns`, which start at a multiple of 32, with each partner: (places, columns)."""
        lookups, (partners, places) = self.context.lookups, partners.dense(places)
        sums = None if lookups is None else self.kernels.tile(columns, partners.kernels, places, lookups)
        if sums is None:
            own = np.arange(columns.start, columns.stop)
            listed = self._listed_sums(np.tile(own, len(places)), partners, np.repeat(places, len(own)))
            sums = PairSums(*(self.context.space.xp.reshape(each, (len(places), len(own))) for each in listed))
        return self.context.joint(sums)

    def listed(self, columns: HostArray, partners: Group, places: HostArray) -> Joint:
        """Of `columns[i]` with the partner at `places[i]`. Runs of one partner are fastest."""
        return self.context.joint(self._listed_sums(columns, *partners.dense(places)))

    def per_pair(
        self, columns: HostArray, partners: Group, places: HostArray, measure: Callable[[Tally], Sequence[Array]]
    ) -> list[Array]:
        """The plain way: make each pair one column of codes, and count that like any other."""
        context, space = self.context, self.context.space
        pieces = [
            context.per_column(self._pair_codes(columns[part], partners, places[part]), measure)
            for part in slices(len(columns), context.job.engine.table_cells // context.job.n_rows)
        ]
        return [
            space.stack_padded(each) if each[0].ndim > 1 else space.xp.concat(each)
            for each in zip(*pieces, strict=True)
        ]

    def _numbered(self, block: Block) -> Codes:
        engine = self.context.job.engine
        return category_codes(engine, block, engine.extent(block))

    def _pair_codes(self, columns: HostArray, partners: Group, places: HostArray) -> Block:
        space, dtype = self.context.space, code_dtype(self.n_levels * partners.n_levels)
        keys = space.cast(self.columns(columns), dtype) * partners.n_levels + space.cast(
            partners.columns(places), dtype
        )
        return Block.of(space.xp.matrix_transpose(keys))

    def _listed_sums(self, columns: HostArray, partners: Group, places: HostArray) -> PairSums:
        lookups = self.context.lookups
        sums = None if lookups is None else self.kernels.listed(columns, partners.kernels, places, lookups)
        return sums or PairSums(*self.per_pair(columns, partners, places, self.context.sums_of))

    def _kernels(self) -> PairKernels:
        if self.context.lookups is None:
            return PairKernels()
        return self.context.job.engine.pair_kernels(self.encoded.codes, self.n_levels, self.context.against.target)
