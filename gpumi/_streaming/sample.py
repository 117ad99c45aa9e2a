"""A few of the counted rows, which show how closely a column follows a binned target.

Cells blur a near copy of the target, since their edges are not the target's. Such a column is also the one case
that a small sample scores precisely, since almost every row tells the same.
"""

from __future__ import annotations

import numpy as np

from gpumi._arrays import HostArray
from gpumi._inputs.weights import effective_size
from gpumi._streaming.buffer import joined
from gpumi._streaming.rows import Rows

_ROWS = 4096
_ROWS_PER_LEVEL = 8  # with fewer, chance would pass for closeness
_CONVINCING = 2  # standard errors


def sample_of_both(first: Rows, n_first: int, second: Rows, n_second: int) -> Rows | None:
    """A uniform sample, on the host, from two that each stand for so many rows."""
    if first.is_sparse != second.is_sparse or second.ranked:
        return None
    random = np.random.default_rng([n_first, n_second])
    chosen = random.choice(n_first + n_second, min(_ROWS, n_first + n_second), replace=False)
    n_of_first = np.count_nonzero(chosen < n_first)
    shares = ((first, n_of_first), (second, len(chosen) - n_of_first))
    return joined([rows.take(np.sort(random.choice(len(rows), n, replace=False))).on_host() for rows, n in shares if n])


def information_lost(x: HostArray, y: HostArray, weights: HostArray, remaining: float) -> float:
    """By how much counts that leave `remaining` nats of the target unexplained surely fall short of these levels."""
    n_rows = effective_size(weights.sum(), np.sum(weights**2))
    if max(x.max(), y.max()) * _ROWS_PER_LEVEL > n_rows:
        return 0.0
    pairs = x * (y.max() + 1) + y
    of_x, of_pairs = np.bincount(x, weights), np.bincount(pairs, weights)
    surprise = np.log(of_x[x] / of_pairs[pairs])
    mean = np.average(surprise, weights=weights)
    error = np.sqrt(np.average((surprise - mean) ** 2, weights=weights) / n_rows)
    bias = (np.count_nonzero(of_pairs) - np.count_nonzero(of_x)) / (2 * n_rows)
    lost = float(remaining - (mean + bias))
    return lost if lost > _CONVINCING * error else 0.0
