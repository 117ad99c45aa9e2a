"""scikit-learn's two score functions: each column goes to a neighbour search or to the counting engines."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from gpumi._arrays import HostArray, call_scope, slices, to_host
from gpumi._counting.codes import encode_columns
from gpumi._counting.counter import Counter
from gpumi._counting.job import Job, Reading, engine_for
from gpumi._counting.sweep import sweep
from gpumi._counting.tally import Tally
from gpumi._counting.variable import Variable, encode_variable
from gpumi._engines.array_api import Engine
from gpumi._engines.neighbours import NeighbourSearch
from gpumi._inputs.block import Block
from gpumi._inputs.features import Features
from gpumi._inputs.options import CATEGORIES, Discrete, Placement, is_integer, read_discrete
from gpumi._inputs.read import read_features_and_target
from gpumi._inputs.sparse import is_sparse
from gpumi.sklearn._checks import check_table, check_target, incomplete_error
from gpumi.sklearn._containers import as_table, by_position
from gpumi.sklearn._estimators import Estimators
from gpumi.sklearn._quantity import Quantity

_SEARCH_WORK = 8  # an element costs at least so many times more to search than to count
_BATCH_COLUMNS = 8  # gathered at once: a cache line of each row
_BATCH_ELEMENTS = 1 << 16
_SALT = 0x6E6F697365  # or the jitter could repeat the very draws that made the user's labels


def mutual_info_classif(
    X: Any,
    y: Any,
    *,
    discrete_features: Discrete = "auto",
    n_neighbors: int = 3,
    copy: bool = True,
    random_state: Any = None,
    n_jobs: int | None = None,
) -> HostArray:
    """Estimate the mutual information, in nats, between each column of `X` and the classes `y`.

    A replacement for scikit-learn's function of this name; docs/sklearn.md lists the differences. Continuous
    columns get Ross's nearest-neighbour estimate, on the CPU. Discrete columns are counted where they live.

    Parameters
    ----------
    discrete_features
        True, False, a mask, or the indices or names of the discrete columns. "auto" means none of a dense `X` and
        all of a sparse one, whose columns are binned if they hold fractions. Labels are always discrete.
    n_neighbors
        More give less variance and more bias.
    copy
        Has no effect: `X` is never changed.
    random_state
        Seeds the jitter that breaks ties. None is a fixed seed.
    n_jobs
        The number of threads. None uses all cores.

    >>> mutual_info_classif([[0, 7], [0, 7], [1, 7], [1, 7]], ["a", "a", "b", "b"], discrete_features=True).round(3)
    array([0.693, 0.   ])
    """
    with call_scope():
        call = _Call.prepare(X, y, discrete_features, n_neighbors, random_state, n_jobs)
        against = _read_classes(call.job, call.target)
        call.count_discrete(against)
        classes, sizes = to_host(against.target.codes), to_host(against.counts)
        call.search_continuous(lambda column: call.estimators.ross(column, classes, sizes))
    return call.scores


def mutual_info_regression(
    X: Any,
    y: Any,
    *,
    discrete_features: Discrete = "auto",
    n_neighbors: int = 3,
    copy: bool = True,
    random_state: Any = None,
    n_jobs: int | None = None,
) -> HostArray:
    """Estimate the mutual information, in nats, between each column of `X` and the quantity `y`.

    A replacement for scikit-learn's function of this name. Continuous columns get the nearest-neighbour estimate
    of Kraskov, Stögbauer and Grassberger, and discrete ones that of Ross, both on the CPU. The keywords are those
    of `mutual_info_classif`.

    >>> x = np.linspace(0, 1, 200)
    >>> mutual_info_regression(np.stack([x, 0 * x], axis=1), x**2) > 1
    array([ True, False])
    """
    with call_scope():
        call = _Call.prepare(X, y, discrete_features, n_neighbors, random_state, n_jobs)
        target = _read_quantity(call.target, call.noise(for_target=True))
        call.search_discrete(target)
        call.search_continuous(lambda column: call.estimators.kraskov(column, target))
    return call.scores


@dataclass(frozen=True)
class _Call:
    """The arguments of one call, validated, and its scores so far."""

    features: Features
    target: Features
    job: Job  # counts where the data lives
    host: Engine  # gathers columns for the search, and shares them between threads
    discrete: Reading
    continuous: list[Block]
    k: int
    seed: int
    scores: HostArray

    @classmethod
    def prepare(cls, X: Any, y: Any, discrete: Discrete, k: int, random_state: Any, n_jobs: int | None) -> _Call:
        if not is_integer(k) or k < 1:
            raise ValueError(f"n_neighbors must be a whole number, 1 or more, not {k!r}")
        seed = 0 if random_state is None else int(check_random_state(random_state).randint(2**31 - 1))
        X = as_table(X)
        check_table(X)
        check_target(y, "mutual information")
        features, target = read_features_and_target(X, by_position(y, X))
        placement = Placement(n_jobs=n_jobs, progress=False)
        job = Job.prepare(features, placement, bins="auto", missing="category", sample_weight=None)
        host = engine_for(
            features, replace(placement, device="cpu"), _SEARCH_WORK * features.n_rows * features.n_columns
        )
        modes = read_discrete(discrete, features, "discrete_features")
        is_counted = (modes == CATEGORIES) | (is_sparse(X) and isinstance(discrete, str))
        if is_sparse(X) and not is_counted.all():
            raise ValueError("a sparse X cannot have continuous features; pass discrete_features='auto' to bin them")
        counted = replace(features, blocks=_columns_where(features, is_counted))
        reading = replace(job.reading(features, "auto"), features=counted, modes=modes)
        continuous = _columns_where(features, ~is_counted)
        return cls(features, target, job, host, reading, continuous, int(k), seed, np.zeros(features.n_columns))

    @cached_property
    def estimators(self) -> Estimators:
        search = NeighbourSearch()
        if self.host.name == "numba":
            from gpumi._engines.numba.neighbours import CompiledNeighbourSearch

            search = CompiledNeighbourSearch()
        return Estimators(search, self.k, self.features.n_rows)

    def noise(self, *, for_target: bool) -> HostArray:
        return np.random.default_rng([_SALT, self.seed, for_target]).uniform(-0.5, 0.5, self.features.n_rows)

    def count_discrete(self, against: Variable) -> None:
        def finish(_: Counter, tally: Tally) -> None:
            positions = tally.block.positions
            if tally.missing is not None:
                self._refuse_gaps(positions, to_host(tally.missing > 0))
            # The more rows a column fills the more bins it gets, and that alone must not earn it a score.
            excess = tally.entropies.normalized(None, tally.expected if tally.is_binned else 0.0)
            self.scores[positions] = np.maximum(to_host(excess), 0)

        if self.discrete.features.blocks:
            sweep(self.job, self.discrete, against, finish, use="table")

    def search_discrete(self, target: Quantity) -> None:
        for group in encode_columns(self.job, self.discrete):
            self._refuse_gaps(group.block.positions, group.has_missing)
            columns = list(zip(to_host(group.codes).T, to_host(group.counts), strict=True))
            estimates = self.host.map(lambda _, column: self.estimators.ross(target, *column), columns)
            self.scores[group.block.positions] = estimates

    def search_continuous(self, estimate: Callable[[Quantity], float]) -> None:
        if not self.continuous:
            return
        n_rows, noise = self.features.n_rows, self.noise(for_target=False)
        share = sum(block.shape[1] for block in self.continuous) // (4 * self.job.placement.threads)
        step = min(max(_BATCH_COLUMNS, _BATCH_ELEMENTS // n_rows), self.host.table_cells // n_rows, share)

        def search(engine: Engine, batch: Block) -> None:
            columns = engine.transposed(batch)
            self._refuse_gaps(batch.positions, ~np.isfinite(columns).all(axis=1))
            self.scores[batch.positions] = [estimate(Quantity.of(column, noise)) for column in columns]

        batches = [block.take_columns(part) for block in self.continuous for part in slices(block.shape[1], step)]
        self.host.map(search, batches)

    def _refuse_gaps(self, positions: HostArray, has_gaps: HostArray) -> None:
        if has_gaps.any():
            raise incomplete_error(self.features.describe(positions[has_gaps.argmax()]))


def _columns_where(features: Features, mask: HostArray) -> list[Block]:
    places = (np.flatnonzero(mask[block.positions]) for block in features.blocks)
    return [block.take_columns(each) for block, each in zip(features.blocks, places, strict=True) if len(each)]


def _read_classes(job: Job, target: Features) -> Variable:
    block = target.blocks[0]
    if block.kind == "numbers" and not job.engine.extent(block).whole[0]:
        raise ValueError("Unknown label type: y is continuous; pass classes, or use mutual_info_regression")
    against = encode_variable(job, job.reading(target, True), "table")
    assert against.source is not None
    if against.source.has_missing[0] or np.isinf(against.source.values).any():
        raise incomplete_error("y")
    return against


def _read_quantity(target: Features, noise: HostArray) -> Quantity:
    if target.labels and target.blocks[0].kind == "labels":
        raise ValueError("y holds labels; pass numbers, or use mutual_info_classif")
    values = to_host(target.blocks[0].read())[:, 0]
    if not np.isfinite(values).all():
        raise incomplete_error("y")
    return Quantity.of(values, noise)
