"""Whole `mutual_info` calls on a GPU, against its copy bandwidth and the array-API engine in the same run.

    python benchmarks/gpu.py

It needs about 16 GB of GPU memory. A call's bandwidth is the input's size over its time; a copy's counts the bytes
read and the bytes written. The targets are for an H100 or H200.
"""

import math
import statistics
import time
from functools import partial

import cupy as cp
import numpy as np

import gpumi

rng = np.random.default_rng(0)
DISTINCT_ROWS = 1000
SPEEDUP_TARGET, BUS_TARGET = 10, 0.7
# Rows, columns, levels (0 for float32), classes, variation, and the share of copy bandwidth aimed at.
WORKLOADS = {
    "3 levels, 2 classes": (50_000, 100_000, 3, 2, "", 0.6),
    "32 levels, 10 classes": (1_000_000, 4096, 32, 10, "", 0.4),
    "float32, edges given": (1_000_000, 1024, 0, 10, "edges", 0.4),
    "float32, edges found": (1_000_000, 1024, 0, 10, "", 0.15),
    "32 levels, F order": (1_000_000, 4096, 32, 10, "F", None),
    "32 levels, odd width": (1_000_000, 4099, 32, 10, "", None),
    "short and wide": (100, 1_000_000, 3, 2, "", None),
    "tall and narrow": (100_000_000, 5, 3, 2, "", None),
}


def seconds(call, repeat=7):
    """The median, after one call that compiles."""
    times = []
    for _ in range(repeat + 1):
        start = time.perf_counter()
        call()
        cp.cuda.get_current_stream().synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def make(rows, columns, levels, classes):
    """Rows are drawn from a small pool on the device, since the host would take a minute to make them all."""
    shape = (min(rows, DISTINCT_ROWS), columns)
    pool = rng.integers(0, levels, shape, dtype=np.uint8) if levels else rng.standard_normal(shape, dtype=np.float32)
    X = cp.take(cp.asarray(pool), cp.asarray(rng.integers(0, len(pool), rows, dtype=np.int32)), axis=0)
    return X, cp.asarray(rng.integers(0, classes, rows, dtype=np.uint8))


def copy_rates(n_bytes):
    """Bytes per second: within the device, and to it from pinned memory."""
    source, copy = cp.ones(n_bytes, np.uint8), cp.empty(n_bytes, np.uint8)
    pinned = np.frombuffer(cp.cuda.alloc_pinned_memory(n_bytes), np.uint8)
    within = seconds(lambda: copy.data.copy_from_device_async(source.data, n_bytes))
    bus = seconds(lambda: copy.data.copy_from_host_async(pinned.ctypes.data, n_bytes))
    return 2 * n_bytes / within, n_bytes / bus


def verdict(share, target, speedup=SPEEDUP_TARGET):
    return (
        "" if target is None else f"{target:.0%} {'met' if share >= target and speedup >= SPEEDUP_TARGET else 'missed'}"
    )


def main(workloads=WORKLOADS, copy_bytes=2**31, pairs_shape=(16_384, 40_000)):
    bandwidth, bus = copy_rates(copy_bytes)
    print(f"{'':<24}{'shape':>20}{'ms':>9}{'of copy':>9}{'x array API':>13}  target")
    for name, (rows, columns, levels, classes, variation, target) in workloads.items():
        X, y = make(rows, columns, levels, classes)
        X = cp.asfortranarray(X) if variation == "F" else X
        call = partial(gpumi.mutual_info, X, y, bins=gpumi.bin_edges(X) if variation == "edges" else "auto")
        np.testing.assert_allclose(call().get(), call(engine="array_api").get(), rtol=0, atol=1e-12)
        taken = seconds(call)
        share, speedup = X.nbytes / taken / bandwidth, seconds(partial(call, engine="array_api"), 1) / taken
        figures = f"{1000 * taken:9.2f}{share:9.0%}{speedup:13.1f}"
        print(f"{name:<24}{f'{rows:,} x {columns:,}':>20}{figures}  {verdict(share, target, speedup)}")
        del X, call
        cp.get_default_memory_pool().free_all_blocks()

    X, y = (each.get() for each in make(*next(iter(workloads.values()))[:4]))
    share = X.nbytes / seconds(partial(gpumi.mutual_info, X, y, device="cuda"), 3) / bus
    print(f"the first, from the host: {share:.0%} of the pinned transfer rate; target {verdict(share, BUS_TARGET)}")
    X, y = make(*pairs_shape, 3, 2)
    rate = len(X) * math.comb(X.shape[1], 2) / seconds(partial(gpumi.top_pairs, X, y, 10), 1)
    print(f"top_pairs, 3 levels: {rate:.2g} pair-rows a second; target 1e13 {'met' if rate >= 1e13 else 'missed'}")
    name = cp.cuda.runtime.getDeviceProperties(cp.cuda.runtime.getDevice())["name"].decode()
    print(f"{name}: copy {bandwidth / 1e9:,.0f} GB/s, pinned transfer {bus / 1e9:.1f} GB/s")


if __name__ == "__main__":
    main()
