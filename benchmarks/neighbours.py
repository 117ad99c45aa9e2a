"""Speed of the nearest-neighbour score functions beside scikit-learn's, and its growth on awkward data.

    python benchmarks/neighbours.py

Exits 1 if a speed-up on normal data is under its target. "growth" is the time for each row at 100,000 rows over
that at 12,500: n log n gives 1.2, and a quadratic search 8.
"""

import sys
import timeit
from functools import partial

import numpy as np
from sklearn import feature_selection

from gpumi import sklearn as ours

N_ROWS, N_COLUMNS, PEER_COLUMNS = 100_000, 32, 1
TARGETS = {"mutual_info_classif": 40, "mutual_info_regression": 8}

SHAPES = {
    "normal": lambda rng, size: rng.normal(size=size),
    "binary": lambda rng, size: 1.0 * (rng.random(size) < 0.3),
    "rounded": lambda rng, size: rng.normal(size=size).round(1),
    "mostly zero": lambda rng, size: rng.exponential(size=size) * (rng.random(size) < 0.02),
    "clustered": lambda rng, size: rng.integers(0, 5, size) + 1e-6 * rng.normal(size=size),
    "Cauchy": lambda rng, size: rng.standard_cauchy(size),
    "log-normal": lambda rng, size: rng.lognormal(sigma=5, size=size),
}


def cases(rng, n_rows):
    """(function, description, X, y)"""
    size = (n_rows, N_COLUMNS)
    for name, draw in SHAPES.items():
        yield "mutual_info_classif", name, draw(rng, size), rng.integers(0, 10, n_rows)
    yield "mutual_info_classif", "classes of 5 rows", rng.normal(size=size), np.arange(n_rows) // 5
    y = rng.integers(0, 10, n_rows)
    yield "mutual_info_classif", "separated classes", 10 * y[:, None] + rng.normal(size=size), y
    for name, draw in SHAPES.items():
        yield "mutual_info_regression", name, draw(rng, size), rng.normal(size=n_rows)
        if name != "normal":
            yield "mutual_info_regression", f"{name}, y too", draw(rng, size), draw(rng, n_rows)
    y = rng.normal(size=n_rows)
    yield "mutual_info_regression", "near copies of y", y[:, None] + 1e-6 * rng.normal(size=size), y


def seconds(function, X, y, repeat):
    return min(timeit.repeat(partial(function, X, y), number=1, repeat=repeat))


def main():
    rng, is_short = np.random.default_rng(0), False
    for (name, description, X, y), (*_, small_X, small_y) in zip(
        cases(rng, N_ROWS), cases(rng, N_ROWS // 8), strict=True
    ):
        time = seconds(getattr(ours, name), X, y, 3)
        growth = time / seconds(getattr(ours, name), small_X, small_y, 3) / 8
        peer = seconds(getattr(feature_selection, name), X[:, :PEER_COLUMNS], y, 2) * N_COLUMNS / PEER_COLUMNS
        target = f" (target {TARGETS[name]}x)" if description == "normal" else ""
        is_short |= bool(target) and peer / time < TARGETS[name]
        print(f"{name}, {description}: {peer / time:.0f}x scikit-learn{target}; growth {growth:.2f}", flush=True)
    return is_short


if __name__ == "__main__":
    sys.exit(main())
