"""A group whose codes stay sparse."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gpumi._arrays import Array, HostArray, slices
from gpumi._columns.coders import Edges
from gpumi._counting.variable import Variable, joint_variable
from gpumi._engines.array_api import Engine, Term
from gpumi._engines.pair_kernels import PairKernels, PairSums
from gpumi._inputs.sparse import SparseBlock, Stored, is_sparse
from gpumi._selection.context import Joint, PairContext
from gpumi._selection.encode import Encoded
from gpumi._selection.group import Group
from gpumi._statistics.entropy import n_log_n
from gpumi._statistics.margins import Margins
from gpumi._statistics.null import equal_rows


class SparseGroup(Group):
    """Against one partner, the cost follows the stored entries. A tile of many expands its own few columns."""

    @property
    def block(self) -> SparseBlock:
        return replace(SparseBlock.of(self.encoded.codes), is_tidy=True)

    @property
    def widest_tile(self) -> int:
        return 32 * self.context.job.engine.table_cells // self.context.job.n_rows

    def columns(self, places: HostArray) -> Array:
        return self.encoded.codes[:, places].toarray(order="F").T

    def dense(self, places: HostArray) -> tuple[Group, HostArray]:
        distinct, inverse = np.unique(places, return_inverse=True)
        details = (each[distinct] for each in self.encoded[2:])
        codes = np.ascontiguousarray(self.encoded.codes[:, distinct].toarray(order="C"))
        return Group(self.context, Encoded(codes, self.n_levels, *details)), inverse

    def tile(self, columns: slice, partners: Group, places: HostArray) -> Joint:
        own = np.arange(columns.start, columns.stop)
        if len(places) > 1:
            return self.dense(own)[0].tile(slice(0, len(own)), partners, places)
        return self.context.joint(PairSums(*self._against(own, partners.variable(places[0]))[:, None, :]))

    def listed(self, columns: HostArray, partners: Group, places: HostArray) -> Joint:
        sums = np.empty((3, len(columns)))
        for (place,), items in equal_rows(places[:, None]):
            sums[:, items] = self._against(columns[items], partners.variable(place))
        return self.context.joint(PairSums(*sums))

    def _against(self, columns: HostArray, partner: Variable) -> HostArray:
        """The three `PairSums`, stacked."""
        context, matrix = self.context, self.encoded.codes
        both = None if context.against.target.codes is None else joint_variable(context.job, partner, context.against)
        starts, stops = (matrix.indptr[columns + shift].astype(np.int64) for shift in (0, 1))
        stored = Stored(matrix.data, matrix.indices, starts, stops, matrix.shape[0])

        def sums(engine: Engine, part: slice) -> HostArray:
            entries = stored.take(part)
            limits = np.tile(np.arange(max(self.n_levels - 1, 1), dtype=matrix.dtype), (len(entries.starts), 1))
            edges = Edges(limits, np.zeros(limits.shape, bool))

            def total(against: Variable, term: Term) -> HostArray:
                return engine.sparse.reduce(entries, edges, against.target, against.counts, term).cell_sum

            pair = total(partner, n_log_n)
            if context.extra is None:
                extra = np.zeros(len(pair))
            elif context.extra == "levels" or context.lookups is not None:
                extra = total(partner, context.extra_term)
            else:
                extra = self._chance_from_tables(engine, entries, edges, partner)
            return np.stack([pair, pair if both is None else total(both, n_log_n), extra])

        step = context.job.engine.table_cells // (16 * self.n_levels)
        return np.concatenate(context.job.engine.map(sums, list(slices(len(columns), step))), axis=1)

    def _chance_from_tables(self, engine: Engine, stored: Stored, edges: Edges, partner: Variable) -> HostArray:
        """Under weights, chance needs each cell's weight and squared weight together."""
        null, target, expected = self.context.against.null, partner.target, []
        targets = [target] if target.weights is None else [target, target._replace(weights=target.weights**2)]
        for part in slices(len(stored.starts), engine.table_cells // (4 * self.n_levels * target.n_classes)):
            tables = (engine.sparse.count(stored.take(part), edges.take(part), each) for each in targets)
            cells = [each.reshape(len(each), -1) for each in tables]
            expected.append(null.expected(Margins.of(*cells)) * null.n_rows)
        return np.concatenate(expected)

    def _kernels(self) -> PairKernels:
        """None of its own, but its tiles cost what those of its dense columns do."""
        kernels = PairKernels()
        kernels.tile_cost = kernels.listed_cost = self.dense(np.arange(1))[0].kernels.tile_cost
        return kernels


def as_group(context: PairContext, encoded: Encoded) -> Group:
    return (SparseGroup if is_sparse(encoded.codes) else Group)(context, encoded)
