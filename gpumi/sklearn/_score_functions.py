"""scikit-learn's two score functions: each column goes to a neighbour search or to `gpumi.mutual_info`."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, cast

import numpy as np
from scipy import sparse
from sklearn.utils import check_random_state

from gpumi import discretize, mutual_info
from gpumi._arrays import HostArray, slices, to_host
from gpumi._inputs.block import Block
from gpumi._inputs.options import CATEGORIES, Discrete, Placement, is_integer, read_discrete
from gpumi._inputs.read import read_features, read_features_and_target
from gpumi._inputs.sparse import SparseBlock, is_sparse
from gpumi.sklearn._containers import by_position, checked_table, take_columns
from gpumi.sklearn._estimators import Estimators
from gpumi.sklearn._quantity import Quantity

_BATCH_COLUMNS = 8  # gathered at once: a cache line of each row
_BATCH_ELEMENTS = 1 << 16, 1 << 21  # the least and the most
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

    Examples
    --------
    >>> mutual_info_classif([[0, 7], [0, 7], [1, 7], [1, 7]], ["a", "a", "b", "b"], discrete_features=True).round(3)
    array([0.693, 0.   ])
    """
    call = _Estimation(X, y, discrete_features, n_neighbors, random_state, n_jobs)
    if call.target.blocks[0].kind == "numbers" and call.y.dtype.kind == "f" and (call.y != np.floor(call.y)).any():
        raise ValueError("Unknown label type: y is continuous; pass classes, or use mutual_info_regression")
    call.count(call.is_discrete & ~call.is_binned, discrete=True)
    # The more rows a column fills the more bins it gets, and that alone must not earn it a score.
    call.count(call.is_binned, discrete=False, correction="chance")
    if not call.is_discrete.all():
        classes = _classes(call.y)
        noise = call.noise(for_target=False)
        estimators = Estimators(n_neighbors, *call.X.shape)
        call.search(~call.is_discrete, lambda column: estimators.ross(Quantity.of(column, noise), *classes))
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
    call = _Estimation(X, y, discrete_features, n_neighbors, random_state, n_jobs)
    if call.target.labels and call.target.blocks[0].kind == "labels":
        raise ValueError("y holds labels; pass numbers, or use mutual_info_classif")
    target = Quantity.of(call.y, call.noise(for_target=True))
    noise = call.noise(for_target=False)
    estimators = Estimators(n_neighbors, *call.X.shape)
    for wanted in (call.is_discrete & ~call.is_binned, call.is_binned):
        call.search(wanted, lambda column: estimators.ross(target, *_classes(column)))
    call.search(~call.is_discrete, lambda column: estimators.kraskov(Quantity.of(column, noise), target))
    return call.scores


class _Estimation:
    """The arguments of one call, validated, and its scores so far."""

    def __init__(self, X: Any, y: Any, discrete: Discrete, k: int, random_state: Any, n_jobs: int | None) -> None:
        if not is_integer(k) or k < 1:
            raise ValueError(f"n_neighbors must be a whole number, 1 or more, not {k!r}")
        self.seed = 0 if random_state is None else int(check_random_state(random_state).randint(2**31 - 1))
        self.X = checked_table(X, y, "mutual information")
        self.threads = Placement(n_jobs=n_jobs).threads
        self.features, self.target = read_features_and_target(self.X, by_position(y, self.X))
        with self.target.home.current():
            self.y = to_host(self.target.blocks[0].read())[:, 0]
        if not np.isfinite(self.y).all():
            raise _incomplete_error("y")
        self.scores = np.zeros(self.X.shape[1])
        self.is_binned = np.zeros(self.X.shape[1], bool)
        self.is_discrete = read_discrete(discrete, self.features, "discrete_features")[0] == CATEGORIES
        if not is_sparse(self.X):
            return
        if not (isinstance(discrete, str) or self.is_discrete.all()):
            raise ValueError("a sparse X cannot have continuous features; pass discrete_features='auto' to bin them")
        self.is_discrete[:] = True
        if self.features.blocks[0].dtype.kind == "f":
            self.X = sparse.csc_array(cast(SparseBlock, self.features.blocks[0]).on_host().values, copy=True)
            self.features = read_features(self.X, "X")
            self._refuse_gaps(np.arange(len(self.scores)), (self.X != self.X).sum(axis=0))
            self.is_binned = ((self.X.floor() != self.X).sum(axis=0) > 0) & isinstance(discrete, str)

    def noise(self, *, for_target: bool) -> HostArray:
        return np.random.default_rng([_SALT, self.seed, for_target]).uniform(-0.5, 0.5, len(self.y))

    def count(self, wanted: HostArray, **keywords: Any) -> None:
        if not wanted.any():
            return
        table = self.features if wanted.all() else self._columns(np.flatnonzero(wanted))
        keywords |= {"discrete_y": True, "missing": "raise", "n_jobs": self.threads, "progress": False}
        try:
            self.scores[wanted] = np.maximum(to_host(mutual_info(table, self.target, **keywords)), 0)[: wanted.sum()]
        except ValueError:
            self.search(wanted, lambda _: 0.0)  # names a gap as scikit-learn's users expect it
            raise

    def search(self, wanted: HostArray, estimate: Callable[[HostArray], float]) -> None:
        """Brings a few columns at a time to the host, and shares them between threads."""

        def search_batch(batch: Block) -> None:
            is_binned = self.is_binned[batch.positions[0]]
            is_discrete = self.is_discrete[batch.positions[0]]
            with self.features.home.current():
                rows = discretize(self._columns(batch.positions), n_jobs=1) if is_binned else batch.densified().read()
                columns = np.ascontiguousarray(to_host(rows).T[: batch.shape[1]])
            self._refuse_gaps(batch.positions, (np.isnan(columns) if is_discrete else ~np.isfinite(columns)).any(1))
            self.scores[batch.positions] = list(map(estimate, columns))

        least, most = (each // len(self.y) for each in _BATCH_ELEMENTS)
        step = min(max(_BATCH_COLUMNS, least), most, int(wanted.sum()) // (4 * self.threads))
        batches = []
        for block in (each.tidied() for each in self.features.blocks) if wanted.any() else ():
            places = np.flatnonzero(wanted[block.positions])
            batches += [block.take_columns(places[part]) for part in slices(len(places), step)]
        with ThreadPoolExecutor(self.threads) as threads:
            list(threads.map(search_batch, batches))

    def _columns(self, positions: HostArray) -> Any:
        """A lone sparse column comes twice, or it would be read as a dense one, whose edges come from a sample."""
        is_lone = is_sparse(self.X) and len(positions) == 1 < self.X.shape[1]
        return take_columns(self.X, positions.repeat(2) if is_lone else positions)

    def _refuse_gaps(self, positions: HostArray, n_gaps: HostArray) -> None:
        for position in positions[n_gaps > 0][:1]:
            raise _incomplete_error(self.features.describe(position))


def _classes(column: HostArray) -> tuple[HostArray, HostArray]:
    """A code for each row, and the size of each class."""
    values, sizes = np.unique(column, return_counts=True)
    return np.searchsorted(values, column).astype(np.min_scalar_type(len(values))), sizes


def _incomplete_error(subject: str) -> ValueError:
    return ValueError(
        f"{subject} contains NaN, infinity or a missing value; fill it, or use MutualInfoSelector or "
        "gpumi.score_features, which take them"
    )
