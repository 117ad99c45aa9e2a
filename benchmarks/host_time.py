"""The host's own share of scoring on a GPU: the call, less the time inside the emulated device.

    python -m benchmarks.host_time    # exits with 1 if a call takes the host longer than its limit

It needs no GPU. What the stand-in for CuPy returns during one call is recorded, and played back to the timed calls, so
the device takes no time at all; CuPy's own cost for each operation is not included. A million emulated columns would
take minutes, so the recorded call skips its kernels, and its downloads get what they got in a whole, narrow call.
"""

import inspect
import itertools
import math
import sys
import timeit
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import gpumi
from tests.cuda.emulator import emulated_gpu, kernels, machine

REPEATS = 300  # of which the best counts
rng = np.random.default_rng(0)
COVARIATES = rng.normal(size=(1000, 12))


class Workload(NamedTuple):
    call: Callable
    X: np.ndarray  # the narrow call's
    y: np.ndarray
    widths: tuple[int, ...]
    limit_ms: float


def levels(n_rows, n_columns):
    return rng.integers(0, 3, (n_rows, n_columns), dtype=np.uint8)


def floats(n_rows, n_columns):
    return rng.standard_normal((n_rows, n_columns), dtype=np.float32)


def against_labels(X, Y):
    return gpumi.score_targets(X, Y).scores


def beside_covariates(X, y):
    return gpumi.score_features(X, y, given=COVARIATES)


WIDTHS = 1_000, 1_000_000
WORKLOADS = {
    "3-level bytes, 2 classes": Workload(gpumi.score_features, levels(4000, 1000), rng.integers(0, 2, 4000), WIDTHS, 2),
    "floats, 10 classes": Workload(gpumi.score_features, floats(1000, 1000), rng.integers(0, 10, 1000), WIDTHS, 2),
    "3-level bytes, 1,024 labels": Workload(
        against_labels, levels(1000, 300), rng.random((1000, 1024)) < 0.2, (4096,), 10
    ),
    "floats, 1,024 labels": Workload(against_labels, floats(1000, 300), rng.random((1000, 1024)) < 0.2, (4096,), 10),
    # The fit runs on the host, so its time follows the rows and the covariates, and has no limit.
    "3-level bytes, 12 covariates": Workload(
        beside_covariates, levels(1000, 300), rng.integers(0, 2, 1000), (1_000, 10_000), math.inf
    ),
}


class Tape:
    """Of the results of the stand-in's functions and methods."""

    def __init__(self, *owners):
        self._results, self._playing, self._is_inside = [], None, False
        for owner in owners:
            for name, member in list(vars(owner).items()):
                if inspect.isfunction(member) and member.__module__.startswith("tests.") and name != "__init__":
                    setattr(owner, name, self.taped(member))

    def taped(self, function):
        def call(*arguments, **keywords):
            if self._playing is not None:
                recorded, result = next(self._playing)
                assert recorded is function
                return result
            was_inside, self._is_inside = self._is_inside, True
            result = function(*arguments, **keywords)
            self._is_inside = was_inside
            if not was_inside:
                self._results.append((function, result))
            return result

        return call

    def record(self, job):
        self._results.clear()
        job()

    def play(self, job):
        self._playing = iter(self._results)
        job()
        self._playing = None


def downloads_of(cupy, workload):
    get, found = cupy.ndarray.get, []
    gpumi.entropy(cupy.asarray([0, 1]))  # the first call also finds out whether the GPU works
    cupy.ndarray.get = lambda array, out=None: found.append(get(array)) or found[-1]
    workload.call(cupy.asarray(workload.X), cupy.asarray(workload.y))
    cupy.ndarray.get = get
    return found


def host_ms(cupy, tape, call, X, y, downloads):
    replies = itertools.cycle(downloads)

    def download(array, out=None):
        reply = next(replies)
        if reply is downloads[-1]:
            return np.zeros(array.shape, array.dtype) if out is None else out
        assert reply.shape == array.shape, "only the results may grow with the columns"
        return reply

    def job():
        call(X, y)

    cupy.ndarray.get = tape.taped(download)
    job()
    tape.record(job)
    return 1000 * min(timeit.repeat(lambda: tape.play(job), number=1, repeat=REPEATS))


def main():
    with emulated_gpu() as cupy:
        machine.memory_bytes = 80 << 30
        downloads = {name: downloads_of(cupy, workload) for name, workload in WORKLOADS.items()}
        kernels.RawKernel.__call__ = lambda *_, **__: None
        cupy.empty = cupy.zeros  # whose memory stays untouched
        tape = Tape(cupy, sys.modules["array_api_compat.cupy"], cupy.ndarray, cupy.cuda)
        is_over = False
        for name, (call, X, y, widths, limit_ms) in WORKLOADS.items():
            limit = f" (of {limit_ms})" if limit_ms < math.inf else ""
            for width in widths:
                ms = host_ms(cupy, tape, call, cupy.zeros((len(X), width), X.dtype), cupy.asarray(y), downloads[name])
                print(f"{name}, {len(X):,} x {width:,}: {ms:.2f} ms{limit}", flush=True)
                is_over |= ms > limit_ms
    return int(is_over)


if __name__ == "__main__":
    sys.exit(main())
