"""Whole calls of the jobs on a GPU, warm, against their targets and the copy rates of the same run.

    python benchmarks/gpu.py [WORD ...]    # only the workloads whose names hold a WORD

The targets are for an H100 or H200. A workload that does not fit in the GPU's memory is skipped. A call's bandwidth
is the input's size over its time; a copy's counts the bytes read and the bytes written. bfloat16 needs PyTorch.
"""

import importlib
import statistics
import sys
import time
import traceback
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import cupy as cp
import numpy as np
from scipy import sparse

import gpumi

rng = np.random.default_rng(0)
POOL = 16_777_213  # random values that a table is filled with in turn; a prime, so that no column repeats another
BATCH = 1024
MOST_CHECKED_ROWS = 1 << 20


def filled(shape, draw):
    """On the device, since the host would take minutes to draw every value."""
    size = shape[0] * shape[1]
    pool = cp.asarray(draw(min(POOL, size)))
    flat = cp.empty(size, pool.dtype)
    for start in range(0, size, len(pool)):
        flat[start : start + len(pool)] = pool[: size - start]
    return flat.reshape(shape)


def levels(count):
    return partial(filled, draw=lambda size: rng.integers(0, count, size, dtype=np.uint8))


def normal(shape):
    return filled(shape, lambda size: rng.standard_normal(size, np.float32))


def log_normal(shape):
    return filled(shape, lambda size: np.exp(3 * rng.standard_normal(size, np.float32)))


def relu(shape):
    def upper_halves(size):
        return (np.maximum(rng.standard_normal(size, np.float32), 0).view(np.int32) >> 16).astype(np.int16)

    return as_bfloat16(filled(shape, upper_halves))


def as_bfloat16(bits):
    import torch

    return torch.from_dlpack(bits).view(torch.bfloat16)


def words(shape, per_row, *, tf_idf=False):
    """CSR counts, in which a few columns are far commoner than the rest."""
    columns = np.sort((rng.random((shape[0], per_row), np.float32) ** 3 * (shape[1] - 1)).astype(np.int32))
    parts = np.ones(columns.size, np.float32), columns.ravel(), np.arange(shape[0] + 1, dtype=np.int32) * per_row
    X = sparse.csr_matrix(parts, shape=shape)
    X.sum_duplicates()
    X.data *= rng.random(X.nnz, np.float32) if tf_idf else 1
    return importlib.import_module("cupyx.scipy.sparse").csr_matrix(X)


def score(X, y, **keywords):
    return gpumi.score_features(X, y, discrete_y=True, **keywords)


def q_values(X, y):
    return score(X, y).q_values


def weighted(X, y):
    return score(X, y, sample_weight=1 + cp.arange(len(y)) % 7 / 7)


def quantity(X, y):
    return gpumi.score_features(X, y + cp.arange(len(y)) % 1009 / 1009)


def select(method):
    return lambda X, y: gpumi.select_features(X, y, min(50, X.shape[1]), method=method)


def matrix(X, _):
    return gpumi.mutual_info_matrix(X)


def targets(X, _):
    """A quarter as many labels as columns."""
    return gpumi.score_targets(X, labels((len(X), X.shape[1] // 4)), discrete=True)


@lru_cache(1)
def labels(shape):
    return levels(2)(shape)


def stream(X, y):
    accumulator = gpumi.Accumulator()
    for start in range(0, len(X), BATCH):
        accumulator.update(X[start : start + BATCH], y[start : start + BATCH])
    return accumulator.scores()


class Workload(NamedTuple):
    job: Callable
    make: Callable
    shape: tuple[int, int]
    classes: int
    target_ms: float | None = None


ON_THE_DEVICE = {
    "score, 3 levels": Workload(score, levels(3), (50_000, 100_000), 2, 2.8),
    "score, 3 levels, q-values": Workload(q_values, levels(3), (50_000, 100_000), 2, 4),
    "score, 3 levels, wide": Workload(score, levels(3), (4000, 1_000_000), 2, 4),
    "score, 3 levels, tall": Workload(score, levels(3), (100_000_000, 5), 2),
    "score, 32 levels": Workload(score, levels(32), (1_000_000, 4096), 10, 3.5),
    "score, 32 levels, odd width": Workload(score, levels(32), (1_000_000, 4099), 10),
    "score, 32 levels, F order": Workload(score, lambda shape: levels(32)(shape[::-1]).T, (1_000_000, 4096), 10),
    "score, float32": Workload(score, normal, (1_000_000, 1024), 10, 3.3),
    "score, float32, 32 classes": Workload(score, normal, (1_000_000, 1024), 32, 4),
    "score, float32, a quantity": Workload(quantity, normal, (1_000_000, 1024), 10),
    "score, float32, weights": Workload(weighted, normal, (1_000_000, 1024), 10),
    "score, float32, wide": Workload(score, normal, (10_000, 100_000), 10, 12),
    "score, log-normal, wide": Workload(score, log_normal, (10_000, 100_000), 10, 12),
    "score, float32, short": Workload(score, normal, (1000, 1_000_000), 2, 15),
    "score, float32, small": Workload(score, normal, (10_000, 100), 2, 1.2),
    "score, bf16 ReLU": Workload(score, relu, (262_144, 8192), 10, 6.5),
    "score, bf16 ReLU, 1,000 classes": Workload(score, relu, (262_144, 8192), 1000, 8),
    "score, sparse words": Workload(score, partial(words, per_row=100), (200_000, 1_000_000), 10),
    "score, sparse tf-idf": Workload(score, partial(words, per_row=100, tf_idf=True), (200_000, 1_000_000), 10),
    "score, sparse cells": Workload(score, partial(words, per_row=1000), (50_000, 20_000), 30),
    "select 50, jmi, 3 levels": Workload(select("jmi"), levels(3), (20_000, 100_000), 2, 50),
    "select 50, cmim, float32": Workload(select("cmim"), normal, (20_000, 20_000), 2, 60),
    "stream, bf16 ReLU": Workload(stream, relu, (262_144, 4096), 10, 60),
    "matrix, 3 levels": Workload(matrix, levels(3), (16_384, 20_480), 2, 32),
    "matrix, 8 levels": Workload(matrix, levels(8), (16_384, 8192), 2, 22),
    "matrix, 32 levels": Workload(matrix, levels(32), (16_384, 3072), 2, 45),
    "targets, 32 levels, 1,024 labels": Workload(targets, levels(32), (65_536, 4096), 2, 20),
    "network, 3 levels": Workload(lambda X, _: gpumi.mutual_info_network(X), levels(3), (16_384, 20_480), 2),
    "pairs, 3 levels": Workload(partial(gpumi.top_pairs, k=10), levels(3), (16_384, 40_960), 2, 50),
    "pairs, 3 levels, tall": Workload(partial(gpumi.top_pairs, k=10), levels(3), (100_000, 20_480), 2, 60),
}
ON_THE_HOST = {
    "host, 3 levels": Workload(score, levels(3), (20_000, 100_000), 2),
    "host, float32": Workload(score, normal, (500_000, 1024), 10),
}


def milliseconds(call):
    """The median of up to five calls, after one that compiles."""
    times = []
    while len(times) < 6 and sum(times[1:]) < 500:
        start = time.perf_counter()
        call()
        cp.cuda.get_current_stream().synchronize()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times[1:])


def copy_rates(n_bytes):
    """Bytes per millisecond: within the device, and to it from pinned memory."""
    source, copy = cp.ones(n_bytes, np.uint8), cp.empty(n_bytes, np.uint8)
    pinned = np.frombuffer(cp.cuda.alloc_pinned_memory(n_bytes), np.uint8)
    within = milliseconds(lambda: copy.data.copy_from_device_async(source.data, n_bytes))
    bus = milliseconds(lambda: copy.data.copy_from_host_async(pinned.ctypes.data, n_bytes))
    return 2 * n_bytes / within, n_bytes / bus


def on_the_device(workload, X, y, bandwidth):
    is_dense = hasattr(X, "nbytes")
    if workload.job is score and is_dense and len(y) <= MOST_CHECKED_ROWS:
        want = score(X[:, -4:], y, device="cpu", engine="array_api").scores
        np.testing.assert_allclose(score(X, y).scores[-4:], want, rtol=0, atol=1e-10)
    taken, target = milliseconds(partial(workload.job, X, y)), workload.target_ms
    share = (X.nbytes if is_dense else X.data.nbytes + X.indices.nbytes) / taken / bandwidth
    verdict = "" if target is None else f"{target:g} ms {'met' if taken <= target else 'missed'}"
    return f"{taken:9.2f} ms {share:6.1%} of copy  {verdict}"


def on_the_host(workload, X, y, bus):
    """`device="auto"` should take about as long as the faster side."""
    X, y = X.get(), y.get()
    pinned = np.frombuffer(cp.cuda.alloc_pinned_memory(X.nbytes), X.dtype, X.size).reshape(X.shape)
    pinned[...] = X
    cpu, lines = milliseconds(partial(workload.job, X, y, device="cpu")), []
    for name, data in (("pageable", X), ("pinned", pinned)):
        gpu, auto = (milliseconds(partial(workload.job, data, y, device=device)) for device in ("cuda", "auto"))
        verdict = "met" if auto <= 1.2 * min(cpu, gpu) else "missed"
        lines.append(
            f"\n  {name:<10}{gpu:9.2f} ms {X.nbytes / gpu / bus:6.1%} of the bus; auto {auto:.2f} ms {verdict}"
        )
    return f"{cpu:9.2f} ms on the CPU{''.join(lines)}"


def main(wanted=(), copy_bytes=2**30):
    """Returns 1 if a workload failed or gave wrong scores; the others are timed all the same."""
    bandwidth, bus = copy_rates(copy_bytes)
    card = cp.cuda.runtime.getDeviceProperties(cp.cuda.runtime.getDevice())["name"].decode()
    print(f"{card}: copy {bandwidth / 1e6:,.0f} GB/s, pinned transfer {bus / 1e6:.1f} GB/s", flush=True)
    n_failed = 0
    for workloads, measure, rate in ((ON_THE_DEVICE, on_the_device, bandwidth), (ON_THE_HOST, on_the_host, bus)):
        for name, workload in workloads.items():
            if wanted and not any(word in name for word in wanted):
                continue
            rows, columns = workload.shape
            try:
                cp.get_default_memory_pool().free_all_blocks()
                y = cp.asarray(rng.integers(0, workload.classes, rows, dtype=np.int32))
                figures = measure(workload, workload.make(workload.shape), y, rate)
            except MemoryError:
                figures = "  skipped: it does not fit"
            except Exception:
                figures = f"  FAILED\n{traceback.format_exc(limit=-3)}"
                n_failed += 1
            print(f"{name:<32}{f'{rows:,} x {columns:,}':>20}{figures}", flush=True)
    print(f"{n_failed} failed")
    return int(n_failed > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
