"""gpumi, its peers and the time merely to read the input, side by side.

    python benchmarks/run.py [WORKLOAD ...]

gpumi takes the whole raw input, warm. Peers take a share of the columns, and their time is scaled up. praznik needs
R with that package on PATH (conda-forge has r-praznik), and is left out without it.
"""

import sys
import tracemalloc
from functools import partial

import numpy as np
from peers import best_of, praznik, reading_time
from sklearn.feature_selection import mutual_info_classif

import gpumi

rng = np.random.default_rng(0)


def codes(rows, columns, levels, classes):
    return rng.integers(0, levels, (rows, columns), dtype=np.uint8), rng.integers(0, classes, rows)


def normal(rows, columns, classes):
    return rng.standard_normal((rows, columns), dtype=np.float32), rng.integers(0, classes, rows)


def in_r(call, share, power=1):
    """praznik on one column in `share`; its time grows as that `power` of the columns."""

    def time(X, y):
        seconds = praznik(call, X[:, ::share], y)
        return seconds and seconds * share**power

    return {"praznik": time}


def in_sklearn(columns, **keywords):
    def time(X, y):
        return best_of(partial(mutual_info_classif, X[:, :columns], y, **keywords), 2) * X.shape[1] / columns

    return {"scikit-learn": time}


def scores(*shape):
    return (
        gpumi.mutual_info,
        partial(codes, *shape),
        in_r("miScores(X, y, threads)", 4) | in_sklearn(20, discrete_features=True),
    )


def selection(method, data, correction=None):
    call = partial(gpumi.select_features, k=50, method=method, correction=correction)
    return call, data, in_r(f"{method.upper()}(X, y, 50, threads = threads)", 1 if method == "cmim" else 5)


def matrix(data):
    return lambda X, _: gpumi.mutual_info_matrix(X), data, in_r("miMatrix(X, threads = threads)", 4, 2)


def pairs(data):
    return partial(gpumi.top_pairs, k=100), data, in_r("jmiMatrix(X, y, threads = threads)", 4, 2)


WORKLOADS = {
    "genotypes": scores(20_000, 20_000, 3, 2),
    "binned": scores(100_000, 2000, 32, 10),
    "floats": (gpumi.score_features, partial(normal, 100_000, 1024, 10), in_sklearn(4)),
}
for kind, make in {
    "": lambda *shape: codes(*shape, 3, 2),
    "-16": lambda *shape: codes(*shape, 16, 2),
    "-floats": lambda *shape: normal(*shape, 2),
}.items():
    for method in ("jmi", "mrmr", "cmim"):
        WORKLOADS[method + kind] = selection(method, partial(make, 5000, 10_000))
        if not kind:
            WORKLOADS[f"{method}-chance"] = selection(method, partial(make, 5000, 10_000), "chance")
    WORKLOADS[f"matrix{kind}"] = matrix(partial(make, 10_000, 1000 if kind else 2000))
    WORKLOADS[f"pairs{kind}"] = pairs(partial(make, 10_000, 1000 if kind else 2000))


def peak_megabytes(call):
    tracemalloc.start()
    call()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / 1e6


def main(names):
    print(f"{'workload':<14}{'input':<24}{'read':>9}{'gpumi':>11}{'memory':>9}  peers")
    for name in names:
        call, make, peers = WORKLOADS[name]
        X, y = make()
        seconds = best_of(partial(call, X, y))
        times = {peer: time(X, y) for peer, time in peers.items()}
        ratios = "; ".join(f"{peer} {time:.3g} s ({time / seconds:,.1f}x)" for peer, time in times.items() if time)
        shape, memory = f"{X.shape[0]} x {X.shape[1]} {X.dtype}", peak_megabytes(partial(call, X, y))
        print(f"{name:<14}{shape:<24}{reading_time(X) * 1e3:6.1f} ms{seconds * 1e3:8.1f} ms{memory:6.0f} MB  {ratios}")


if __name__ == "__main__":
    main(sys.argv[1:] or WORKLOADS)
