"""What streaming costs. Exits 1 where a figure misses its target.

    python benchmarks/streaming.py [speed] [accumulator] [dask] [parquet] [labels]

speed: batches of 256 x 1,024 float32 against the call in memory on the same rows (target: at most 3x).
labels: 4,096 units against 1,000 binary labels (target: under 3 GB; Linux only).
The others score 8 GB, made as it is needed, in a process whose memory is capped at 2 GB (Linux only).
parquet writes one 128 MB file to the temporary folder, and links to it 63 times.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np

import gpumi

COLUMNS, CLASSES, BATCH = 1024, 10, 256
CHUNK_ROWS, CHUNKS = 32_768, 64
CAP = 2 * 10**9
SIGNAL = 7  # the one column that depends on the class


def labels(number):
    return np.random.default_rng([number, 0]).integers(0, CLASSES, CHUNK_ROWS)


def chunk(number):
    X = np.random.default_rng([number, 1]).random((CHUNK_ROWS, COLUMNS), np.float32)
    X[:, SIGNAL] += labels(number) / CLASSES
    return X


def feed(accumulator, X, y):
    for start in range(0, len(y), BATCH):
        accumulator.update(X[start : start + BATCH], y[start : start + BATCH])
    return accumulator


def speed():
    ratios = []
    for n_rows in (25_600, 102_400, 512_000):
        rng = np.random.default_rng(0)
        X, y = rng.standard_normal((n_rows, COLUMNS), np.float32), rng.integers(0, CLASSES, n_rows)
        calls = (lambda X=X, y=y: gpumi.score_features(X, y), lambda X=X, y=y: feed(gpumi.Accumulator(), X, y).scores())
        whole, streamed = np.min([[timeit.timeit(call, number=1) for call in calls] for _ in range(6)], axis=0)
        ratios.append(streamed / whole)
        print(f"{n_rows:>7,} rows: in memory {whole:.3f} s, streamed {streamed:.3f} s, {ratios[-1]:.2f}x (at most 3x)")
    return max(ratios) <= 3


def by_accumulator():
    accumulator = gpumi.Accumulator()
    for number in range(CHUNKS):
        feed(accumulator, chunk(number), labels(number))
    scores = accumulator.scores()
    return scores.order[0], np.sort(scores.scores)[-2]


def by_dask():
    import dask
    import dask.array as da

    def stacked(make, shape, dtype):
        return da.concatenate([da.from_delayed(dask.delayed(make)(number), shape, dtype) for number in range(CHUNKS)])

    X, y = stacked(chunk, (CHUNK_ROWS, COLUMNS), np.float32), stacked(labels, (CHUNK_ROWS,), np.int64)
    with dask.config.set(scheduler="threads", num_workers=2):
        scores = gpumi.score_features(X, y)
    return scores.order[0], np.sort(scores.scores)[-2]


def by_parquet():
    import pandas as pd

    from gpumi.cli import main

    with tempfile.TemporaryDirectory() as folder:
        first, result = Path(folder, "0.parquet"), Path(folder, "scores.json")
        pd.DataFrame(chunk(0)).rename(columns=str).assign(y=labels(0)).to_parquet(first, use_dictionary=False)
        for number in range(1, CHUNKS):
            os.link(first, Path(folder, f"{number}.parquet"))
        assert main(["score", folder, "--target", "y", "--output", str(result)]) == 0
        best, second, *_ = json.loads(result.read_text())
    return int(best["feature"]), second["score"]


def capped(name):
    """RLIMIT_DATA counts all writable private memory, touched or not, so it is stricter than the resident size."""
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
    best, runner_up = CAPPED[name]()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    size = CHUNKS * CHUNK_ROWS * COLUMNS * 4
    print(
        f"{name}: {size / 1e9:.1f} GB scored with a resident peak of {peak / 1e9:.2f} GB, {peak / CAP:.2f}x the cap; "
        f"best column {best} (planted: {SIGNAL}), best noise {runner_up:.1e} nats"
    )
    return best == SIGNAL and peak < CAP


def many_labels(n_units=4096, n_labels=1000, n_batches=160):
    """Label j follows unit j, and is on in about 1% to 20% of the rows."""
    rng, accumulator = np.random.default_rng(0), gpumi.TargetAccumulator()
    for _ in range(n_batches):
        X = rng.standard_normal((BATCH, n_units), np.float32)
        Y = X[:, :n_labels] + rng.standard_normal((BATCH, n_labels), np.float32) > np.linspace(1.2, 3.3, n_labels)
        accumulator.update(np.maximum(X, 0), Y)
    n_found = np.count_nonzero(accumulator.scores().scores.argmax(axis=0) == np.arange(n_labels))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(
        f"labels: {n_batches * BATCH:,} rows of {n_units:,} units against {n_labels:,} labels, with a resident peak "
        f"of {peak / 1e9:.2f} GB (under 3); the planted unit is best for {n_found:,}"
    )
    return n_found == n_labels and peak < 3e9


UNCAPPED = {"speed": speed, "labels": many_labels}
CAPPED = {"accumulator": by_accumulator, "dask": by_dask, "parquet": by_parquet}


def main(names):
    if len(names) == 1:
        return UNCAPPED[names[0]]() if names[0] in UNCAPPED else capped(names[0])
    failed = [
        name for name in names or [*UNCAPPED, *CAPPED] if subprocess.run([sys.executable, __file__, name]).returncode
    ]
    return not failed


if __name__ == "__main__":
    sys.exit(0 if main(sys.argv[1:]) else 1)
