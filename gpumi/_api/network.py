"""The network of columns that share information."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpumi._arrays import HostArray, call_scope
from gpumi._columns.bin_edges import BinsArgument
from gpumi._counting.call import Call, Keywords
from gpumi._display.ranked import Ranked
from gpumi._display.table import Table, unit_name
from gpumi._engines.full_gpu import shares_gpu
from gpumi._inputs.features import column_names
from gpumi._inputs.job import read_without_target
from gpumi._inputs.markers import Markers
from gpumi._inputs.options import Auto, Discrete, EngineName, Missing, check_alpha, check_choice
from gpumi._pairs.network import pruned, significant_edges
from gpumi._scoring.held import heading_of, read_covariates


@dataclass(frozen=True, eq=False, repr=False)
class Network(Ranked):
    """The edges between `n_columns` columns, best first. Arrays are NumPy.

    `indices` is (edges, 2), with the lower index first. `scores` is each pair's information beyond chance.
    `p_values` are already adjusted for all pairs. `n_pruned` significant edges were left out as indirect.
    """

    indices: HostArray
    scores: HostArray
    p_values: HostArray
    n_columns: int
    n_pruned: int
    base: float
    _column_names: Sequence[str] | None
    _heading: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.indices)

    @cached_property
    def names(self) -> list[tuple[str, str]]:
        """The names of the two columns that each edge joins."""
        return list(zip(*self._ends(None), strict=True))

    def to_sparse(self) -> Any:
        """The scores as a symmetric `scipy.sparse.csr_array`, with a row and a column for each column."""
        from scipy.sparse import csr_array

        ends = self.indices.ravel(), self.indices[:, ::-1].ravel()
        return csr_array((np.repeat(self.scores, 2), ends), shape=(self.n_columns, self.n_columns))

    def _ends(self, k: int | None) -> list[list[str]]:
        return [column_names(self._column_names, each) for each in self.indices[:k].T]

    def _table(self, k: int | None) -> Table:
        first, second = (np.array(each, object) for each in self._ends(k))
        columns = {"first": first, "second": second, "score": self.scores[:k], "p_value": self.p_values[:k]}
        unit = unit_name(self.base)
        indirect = f" ({self.n_pruned:,} indirect left out)" if self.n_pruned else ""
        edges = f"{len(self):,} {'edge' if len(self) == 1 else 'edges'} among {self.n_columns:,} columns{indirect}"
        note = "" if len(self) else "no two columns share more information than chance would give"
        title = "; ".join([edges, *self._heading, f"scores in {unit}, p-values adjusted for all pairs"])
        return Table(title, columns, len(self), unit, note=note)


@shares_gpu
def mutual_info_network(
    X: Any,
    *,
    given: Any = None,
    names: Any = None,
    alpha: float = 0.05,
    prune: bool = True,
    base: float = math.e,
    discrete: Discrete = "auto",
    bins: BinsArgument = "auto",
    missing: Missing = "category",
    missing_values: Any = None,
    device: str | None = None,
    engine: EngineName = "auto",
    n_jobs: int | None = None,
    progress: bool | Auto = "auto",
) -> Network:
    """The pairs of columns of `X` whose mutual information is significant at `alpha`, after Bonferroni's adjustment.

    A pair is tested for a trend, a curve and any other dependence, on the rows in which both columns have a value.
    `given` holds covariates fixed, as in `score_features`. With `prune`, the weakest edge of each triangle is left out,
    as in ARACNe: if a and c are linked only through b, they share less than either does with b. The matrix of all pairs
    is never held. Whole numbers with many values are binned, unless `discrete` names them. docs/pairs.md has more, and
    docs/api.md the other keywords.

    Examples
    --------
    >>> X = [[0, 0, 0], [0, 1, 0], [1, 0, 1], [1, 1, 1]] * 5
    >>> mutual_info_network(X).names
    [('x0', 'x2')]
    """
    keywords = Keywords.of(locals(), may_drop=False)
    check_alpha(alpha)
    check_choice("prune", prune, (True, False))
    if keywords.frequency_weight is not None:
        raise ValueError("X was read with frequency_weight=, and a network takes no weights; repeat the rows instead")
    features, held = read_without_target(X, given, names, Markers.of(missing_values))
    if features.n_columns < 2:
        raise ValueError("X needs at least two columns to have a pair")
    with call_scope():
        call = Call.start(features, keywords, held, work=features.n_rows * math.comb(features.n_columns, 2))
        reading = call.reading(features, "feature")
        covariates = read_covariates(call, held, reading.bins.for_scoring())
        significant = significant_edges(call, reading, covariates, float(alpha))
    indices, scores, p_values = pruned(significant) if prune else significant
    n_pruned = len(significant.scores) - len(scores)
    heading = heading_of(covariates, (), features.n_rows - call.n_rows)
    return Network(
        indices, scores / keywords.unit, p_values, features.n_columns, n_pruned, base, features.names, heading
    )
