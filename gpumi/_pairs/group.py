"""Encoded columns with like numbers of levels, and their joint tables with other columns."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpumi._arrays import Array, HostArray, to_host
from gpumi._columns.coders import Window
from gpumi._counting.call import Call
from gpumi._counting.make_targets import target_of_keys, within
from gpumi._counting.sweep import in_column_order, steps
from gpumi._engines.array_api import PLAIN, Engine
from gpumi._engines.choose import engine_for
from gpumi._engines.pair_kernels import PairKernels, PairSums
from gpumi._inputs.block import Block
from gpumi._pairs.context import Joint, PairContext
from gpumi._pairs.encode import Encoded
from gpumi._statistics.margins import Margins, equal_rows
from gpumi._statistics.sums import Sums, Wanted
from gpumi._statistics.tabulated import ColumnsNull
from gpumi._statistics.target import Target

Measure = Callable[[Sums], Sequence[Array]]


class Singles(NamedTuple):
    """What is known of each column by itself."""

    joint: Joint
    n_levels: HostArray
    margins: Margins  # on the host


def measure_codes(
    call: Call, codes: Block, n_levels: int, target: Target, measure: Measure, wanted: Wanted = PLAIN
) -> list[Array]:
    """Each of the arrays that `measure` gives, for all columns of a block of codes."""

    def run(engine: Engine, part: Block) -> list[tuple[Array, ...]]:
        found = engine_for(part, engine).sums(part, Window.of_codes(part.dtype, n_levels), target, wanted)
        return [(part.positions[columns], *measure(sums)) for columns, sums in found]

    pieces = [piece for each in call.engine.map(run, steps(call, [codes], target.n_classes)) for piece in each]
    return in_column_order(*zip(*pieces, strict=True))


class ColumnGroup:
    def __init__(self, context: PairContext, encoded: Encoded) -> None:
        self.context = context
        self.encoded = encoded
        self.codes = encoded.codes
        self.n_levels = encoded.n_levels
        self.positions = encoded.codes.positions
        self._engine = engine_for(self.codes, context.call.engine)
        self.kernels = PairKernels()
        if context.lookups is not None:
            self.kernels = self._engine.pair_kernels(self.codes, self.n_levels, context.target)

    def __len__(self) -> int:
        return len(self.positions)

    def columns(self, places: HostArray | slice) -> Array:
        """(places, rows) dense codes, for ascending places."""
        return self._engine.transposed(self.codes.take_columns(places))

    def as_target(self, place: int) -> Target:
        return target_of_keys(self.context.call, self.columns(np.array([place]))[0, :], self.n_levels)

    def are_missing(self, places: HostArray | slice) -> Array:
        """Which values of some columns are gaps, shaped as `columns` gives them."""
        space = self.context.space
        gap_codes = space.put(self.encoded.missing_codes[places, None].astype(np.int64))
        return space.cast(self.columns(places), "int64") == gap_codes

    @cached_property
    def singles(self) -> Singles:
        context = self.context
        *sums, n_levels, sizes, repeats = measure_codes(
            context.call,
            self.codes,
            self.n_levels,
            context.target,
            lambda sums: (*context.pair_sums(sums), sums.n_levels, *sums.margins.stackable()),
        )
        return Singles(context.joint(PairSums(*sums)), to_host(n_levels), Margins(sizes, repeats).to_host())

    @cached_property
    def screening(self) -> Array:
        """Each column's offset, n H(Y | X) and `extra`. n I(X; W | Y) is `PairSums.triple` less both offsets."""
        joint = self.singles.joint
        n = self.context.call.n_rows
        offset = n * ((math.log(n) + self.context.target.host_entropy) / 2 - joint.with_target)
        return self.context.space.xp.stack([offset, n * (joint.with_target - joint.entropy), joint.extra], axis=1)

    def null(self, columns: HostArray | slice) -> ColumnsNull:
        return ColumnsNull(self.singles.margins.take(columns), self.context.call.n_effective, self.context.space)

    def tile(self, columns: slice, partners: ColumnGroup, places: HostArray) -> Joint:
        """The (places, columns) entropies of each partner with each of `columns`, which start at a multiple of 32."""
        lookups = self.context.lookups
        xp = self.context.space.xp
        sums = None if lookups is None else self.kernels.tile(columns, *partners.kernels.dense(places), lookups)
        if sums is None:
            own = np.arange(columns.start, columns.stop)
            listed = self._listed_sums(np.tile(own, len(places)), partners, np.repeat(places, len(own)))
            sums = PairSums(*(xp.reshape(each, (len(places), len(own))) for each in listed))
        return self.context.joint(sums)

    def listed(self, columns: HostArray, partners: ColumnGroup, places: HostArray) -> Joint:
        """The entropies of `columns[i]` with the partner at `places[i]`. Runs of one partner are fastest."""
        return self.context.joint(self._listed_sums(columns, partners, places))

    def per_pair(self, columns: HostArray, partners: ColumnGroup, places: HostArray, measure: Measure) -> list[Array]:
        """The plain way: count against the target within each partner. The levels that are measured are the pair's."""
        call = self.context.call
        pieces = []
        for (place,), items in equal_rows(np.c_[places]):
            items = items[np.argsort(columns[items])]
            target = within(call, self.context.target, partners.as_target(place))
            codes = self.codes.take_columns(columns[items])
            found = measure_codes(call, codes, self.n_levels, target, lambda sums: measure(sums.by_stratum or sums))
            pieces.append((items, *found))
        return in_column_order(*zip(*pieces, strict=True))

    def _listed_sums(self, columns: HostArray, partners: ColumnGroup, places: HostArray) -> PairSums:
        lookups = self.context.lookups
        sums = None if lookups is None else self.kernels.listed(columns, *partners.kernels.dense(places), lookups)
        return sums or PairSums(*self.per_pair(columns, partners, places, self.context.pair_sums))
