"""A network of 20,000 float columns: its time and peak memory at 1,000 rows, and at ten times as many.

python benchmarks/network.py [COLUMNS]
"""

import resource
import sys
import time

import numpy as np

import gpumi


def chained(n_rows, n_columns):
    """Noise, but that every hundredth column drives the next."""
    X = np.random.default_rng(0).standard_normal((n_rows, n_columns), dtype=np.float32)
    X[:, 1::100] += X[:, :-1:100]
    return X


def resident_peak():
    """In GB. Linux counts kilobytes, and macOS bytes."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)


def main(n_columns=20_000):
    gpumi.mutual_info_network(chained(1000, 500))  # compiles
    print(f"before: {resident_peak():.2f} GB resident")
    for n_rows in (1000, 10_000):
        X = chained(n_rows, n_columns)
        start = time.perf_counter()
        first, second = gpumi.mutual_info_network(X).indices.T
        seconds = time.perf_counter() - start
        n_planted = np.count_nonzero((first % 100 == 0) & (second == first + 1))
        print(
            f"{n_rows:,} x {n_columns:,} ({X.nbytes / 1e9:.2f} GB): {seconds:.1f} s, {resident_peak():.2f} GB peak; "
            f"{n_planted} of {len(range(1, n_columns, 100))} planted edges, and {len(first) - n_planted} others",
            flush=True,
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
