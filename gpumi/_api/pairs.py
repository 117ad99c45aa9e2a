"""Pairs of columns that interact."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpumi._api.rescored import Rescored
from gpumi._arrays import HostArray, call_scope
from gpumi._columns.bin_edges import BinsArgument
from gpumi._counting.call import Keywords
from gpumi._display.table import Table, unit_name
from gpumi._engines.full_gpu import shares_gpu
from gpumi._inputs.features import column_names
from gpumi._inputs.job import JobInput
from gpumi._inputs.options import Auto, Discrete, EngineName, Missing, check_k
from gpumi._machine import check_fits
from gpumi._pairs.synergy import search_pairs
from gpumi._scoring.job import Job


@dataclass(frozen=True, eq=False, repr=False)
class Pairs(Rescored):
    """Pairs of columns, best first. Arrays are NumPy.

    `indices` is (k, 2), with the lower index first. `scores` is each pair's interaction. `p_values` are already
    adjusted for all `n_pairs` pairs that were searched.
    """

    indices: HostArray
    names: list[tuple[str, str]]
    scores: HostArray
    p_values: HostArray
    n_pairs: int
    base: float

    def __len__(self) -> int:
        return len(self.indices)

    def _table(self, k: int | None) -> Table:
        first, second = np.array(self.names[:k], object).reshape(-1, 2).T
        columns = {"first": first, "second": second, "score": self.scores[:k], "p_value": self.p_values[:k]}
        unit = unit_name(self.base)
        title = f"best {len(self):,} of {self.n_pairs:,} pairs; interaction in {unit}, p-values adjusted for the search"
        return Table(title, columns, len(self), unit)


@shares_gpu
def top_pairs(
    X: Any,
    y: Any,
    k: int,
    *,
    given: Any = None,
    names: Any = None,
    base: float = math.e,
    discrete: Discrete = "auto",
    discrete_y: Auto | bool = "auto",
    bins: BinsArgument = "auto",
    missing: Missing | Auto = "auto",
    missing_values: Any = None,
    sample_weight: Any = None,
    frequency_weight: Any = None,
    device: str | None = None,
    engine: EngineName = "auto",
    n_jobs: int | None = None,
    progress: bool | Auto = "auto",
) -> Pairs:
    """The `k` pairs of columns of `X` that interact most in what they say about `y`, out of all pairs.

    A pair's score is the information about `y` that is left once the effects of its two columns are added up, less
    what chance would leave. Pairs whose adjusted p-value is below 0.05 come first, so that noise with many levels
    cannot displace them. Columns are read as `score_features` reads them, but automatic bins number about
    n ** (1/5). With `given`, a pair must interact with those covariates held fixed. With `missing="drop"`, each
    pair is scored on the rows where both columns have a value; `missing_values` lists values that mean missing.
    docs/pairs.md has more, and docs/api.md the other keywords.

    Examples
    --------
    >>> X = [[0, 0, 0], [0, 0, 1], [1, 0, 0], [1, 0, 1]] * 5
    >>> top_pairs(X, [0, 1, 1, 0] * 5, 1).names
    [('x0', 'x2')]
    """
    keywords = Keywords.of(locals())
    data = JobInput.read(locals())
    features = data.X
    n_pairs = math.comb(features.n_columns, 2)
    if not n_pairs:
        raise ValueError("X needs at least two columns to have a pair")
    check_k(k, n_pairs, "pairs of columns")
    check_fits(400 * k, f"{k} pairs", "ask for fewer")
    with call_scope():
        indices, scores, p_values = search_pairs(Job.start(data, keywords, features.n_rows * n_pairs), k)
    names = list(zip(*(column_names(features.names, each) for each in indices.T), strict=True))
    return Pairs(indices, names, scores / keywords.unit, p_values, n_pairs, base)
