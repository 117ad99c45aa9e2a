"""Bugs to plant in the engine, one at a time. `python -m tests.cuda.planted NAME` exits with 0 if it goes unnoticed."""

import sys
from typing import NamedTuple
from unittest import mock

import numpy as np

import gpumi
from tests.cuda.emulator import emulated_gpu


class Bug(NamedTuple):
    right: str
    wrong: str
    noticed_by: str  # a sanitizer, or "" for the plain emulator
    symptom: str


_SHARED_ADD = "atomicAdd(reinterpret_cast<u32*>(reinterpret_cast<u8*>(histogram.counts) + offset), 1u)"
BUGS = {
    "no barrier after clearing": Bug("__syncthreads();  // cleared", "", "", "wrong counts"),
    "no barrier before flushing": Bug("__syncthreads();  // counted across", "", "", "wrong counts"),
    "no barrier before listing rows": Bug("__syncthreads();  // placed", "", "thread", "ThreadSanitizer: data race"),
    "no barrier after bucketing": Bug("__syncthreads();  // bucketed", "", "thread", "ThreadSanitizer: data race"),
    "rows between classes counted": Bug("-= at - stop;", "-= 0;", "", "wrong counts"),
    "divergent barrier": Bug("__syncthreads();  // cleared", "if (threadIdx.x) __syncthreads();", "", "divergent"),
    "shared memory not cleared": Bug("counts[i] = 0;", ";", "", "wrong counts"),
    "write past shared memory": Bug("i < cells * tallies;", "i <= cells * tallies;", "", "past the end"),
    "misaligned wide load": Bug("if (all_aligned)", "if (true)", "", "misaligned"),
    "narrower parameter": Bug("i64 n_classes, i64 tile", "int n_classes, i64 tile", "", "must be i4"),
    "subnormals flushed": Bug("if (value & 0x7f800000u) return", "if (true) return", "", "wrong edges"),
    "read past the matrix": Bug("high + PACK_BYTES + 4 <= size", "true", "address,undefined", "heap-buffer-overflow"),
    "write into the next zeroed array": Bug(
        "count <= SEGMENT_ROWS;", "count <= SEGMENT_ROWS + 1;", "address,undefined", "heap-buffer-overflow"
    ),
    "shift too far": Bug("high << 8 | low >> 56", "high << 8 | low >> (b + 56)", "address,undefined", "shift exponent"),
    "plain add in shared memory": Bug(
        _SHARED_ADD, "histogram.counts[offset / 4] += 1", "thread", "ThreadSanitizer: data race"
    ),
}
NO_BUG = Bug("", "", "", "")


def run(bug):
    """Raises if the engine, with `bug` in its kernels, fails or gives other edges or counts than the CPU's."""
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(1500, 5)) * 1e-41).astype(np.float32)
    with emulated_gpu() as cp:
        from gpumi._engines.cuda import kernel

        def planted(file, source=kernel.source):
            return source(file).replace(bug.right, bug.wrong)

        with mock.patch.object(kernel, "source", planted):
            if not np.array_equal(gpumi.bin_edges(cp.asarray(X)).values, gpumi.bin_edges(X).values):
                raise RuntimeError("wrong edges")
            for y in (rng.integers(0, n_classes, len(X)) for n_classes in (3, 300)):
                got, want = (gpumi.mutual_info(each, y, discrete_y=True) for each in (cp.asarray(X), X))
                if not np.allclose(got.get(), want, rtol=0, atol=1e-12):
                    raise RuntimeError("wrong counts")


if __name__ == "__main__":
    run(BUGS[sys.argv[1]] if sys.argv[1:] else NO_BUG)
