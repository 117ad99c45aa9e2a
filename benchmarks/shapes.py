"""How the time for each element, and the memory, change with the shape and storage of the input.

python benchmarks/shapes.py
"""

import os
import subprocess
import sys
import tempfile
from functools import partial

import numpy as np
from peers import best_of
from run import codes, normal, peak_megabytes, rng
from sklearn.metrics import mutual_info_score

import gpumi


def with_id(X, y):
    X = X.astype(np.float32 if X.dtype.kind == "f" else np.int32)
    X[:, 700] = rng.permutation(len(X)) * 101
    return X, y


def stored(convert):
    return lambda make: (lambda X, y: (convert(X), y))(*make(50_000, 2000))


SHAPES = {
    "50,000 x 2,000": lambda make: make(50_000, 2000),
    "a tenth of the rows": lambda make: make(5000, 2000),
    "a tenth of the columns": lambda make: make(50_000, 200),
    "F order": stored(np.asfortranarray),
    "int64": stored(lambda X: X.astype(np.int64) if X.dtype.kind == "u" else (X * 1e3).astype(np.int64)),
    "float64": stored(lambda X: X.astype(np.float64)),
    "100 x 1,000,000": lambda make: make(100, 1_000_000),
    "20,000,000 x 5": lambda make: make(20_000_000, 5),
    "1,000 classes": lambda make: make(50_000, 2000, classes=1000),
    "one ID column": lambda make: with_id(*make(50_000, 2000)),
}
KINDS = {
    "3 levels": (partial(gpumi.mutual_info, discrete=True), partial(codes, levels=3, classes=2)),
    "32 levels": (partial(gpumi.mutual_info, discrete=True), partial(codes, levels=32, classes=10)),
    "floats": (gpumi.score_features, partial(normal, classes=10)),
}


def in_new_process(setup, statement, **environment):
    code = f"import time; {setup}; start = time.perf_counter(); {statement}; print(time.perf_counter() - start)"
    return float(subprocess.check_output([sys.executable, "-c", code], env=os.environ | environment))


def start_up():
    print(f"import gpumi: {min(in_new_process('pass', 'import gpumi') for _ in range(3)):.2f} s")
    large = "import gpumi, numpy as np; X = np.random.rand(50_000, 64); y = np.arange(50_000) % 3"
    with tempfile.TemporaryDirectory() as cache:
        for state in ("empty", "filled"):
            seconds = in_new_process(large, "gpumi.score_features(X, y)", NUMBA_CACHE_DIR=cache)
            print(f"first large call, kernel cache {state}: {seconds:.1f} s")
    lenses = np.loadtxt(os.path.join(os.path.dirname(__file__), "../examples/lenses.csv"), str, delimiter=",")[1:]
    X, y = lenses[:, :4], lenses[:, 4]
    for label, call in {
        "mutual_info_score, one column": partial(mutual_info_score, X[:, 2], y),
        "mutual_info, one column": partial(gpumi.mutual_info, X[:, 2], y),
        "score_features, four columns": partial(gpumi.score_features, X, y),
    }.items():
        print(f"Lenses, {label}: {best_of(call, 300) * 1e3:.2f} ms")


def main():
    print("ns per element (against the first row), MB beyond the input (of the input)")
    print(f"{'':<24}" + "".join(f"{kind:<36}" for kind in KINDS))
    first = {}
    for shape, build in SHAPES.items():
        cells = []
        for kind, (call, make) in KINDS.items():
            X, y = build(make)
            each = best_of(partial(call, X, y)) / X.size * 1e9
            memory = peak_megabytes(partial(call, X, y))
            cells.append(
                f"{each:.2f} ({each / first.setdefault(kind, each):.1f}x), {memory:.0f} ({X.nbytes / 1e6:.0f})"
            )
        print(f"{shape:<24}" + "".join(f"{cell:<36}" for cell in cells), flush=True)
    start_up()


if __name__ == "__main__":
    main()
