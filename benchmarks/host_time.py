"""The host's own share of `score_features` on a GPU: the call, less the time inside the emulated device.

    python -m benchmarks.host_time    # exits with 1 if a call takes the host over 2 ms

It needs no GPU. What the stand-in for CuPy returns during one call is recorded, and played back to the timed calls, so
the device takes no time at all; CuPy's own cost for each operation is not included. A million emulated columns would
take minutes, so the recorded call skips its kernels, and its downloads get what they got in a whole call on 1,000.
"""

import inspect
import itertools
import sys
import timeit

import numpy as np

import gpumi
from tests.cuda.emulator import emulated_gpu, kernels, machine

LIMIT_MS = 2
WIDTHS = 1_000, 1_000_000
REPEATS = 1000  # of which the best counts
rng = np.random.default_rng(0)
WORKLOADS = {
    "3-level bytes, 2 classes": (rng.integers(0, 3, (4000, WIDTHS[0]), dtype=np.uint8), rng.integers(0, 2, 4000)),
    "floats, 10 classes": (rng.standard_normal((1000, WIDTHS[0]), dtype=np.float32), rng.integers(0, 10, 1000)),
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


def downloads_of(cupy, X, y):
    get, found = cupy.ndarray.get, []
    gpumi.entropy(cupy.asarray([0, 1]))  # the first call also finds out whether the GPU works
    cupy.ndarray.get = lambda array, out=None: found.append(get(array)) or found[-1]
    gpumi.score_features(cupy.asarray(X), cupy.asarray(y))
    cupy.ndarray.get = get
    return found


def host_ms(cupy, tape, X, y, downloads):
    replies = itertools.cycle(downloads)

    def download(array, out=None):
        reply = next(replies)
        if reply is downloads[-1]:
            return np.zeros(array.shape, array.dtype) if out is None else out
        assert reply.shape == array.shape, "only the results may grow with the columns"
        return reply

    def job():
        gpumi.score_features(X, y)

    cupy.ndarray.get = tape.taped(download)
    job()
    tape.record(job)
    return 1000 * min(timeit.repeat(lambda: tape.play(job), number=1, repeat=REPEATS))


def main():
    with emulated_gpu() as cupy:
        machine.memory_bytes = 80 << 30
        downloads = {name: downloads_of(cupy, *data) for name, data in WORKLOADS.items()}
        kernels.RawKernel.__call__ = lambda *_, **__: None
        cupy.empty = cupy.zeros  # whose memory stays untouched
        tape, times = Tape(cupy, sys.modules["array_api_compat.cupy"], cupy.ndarray, cupy.cuda), []
        for (name, (X, y)), width in itertools.product(WORKLOADS.items(), WIDTHS):
            times.append(host_ms(cupy, tape, cupy.zeros((len(X), width), X.dtype), cupy.asarray(y), downloads[name]))
            print(f"{name}, {len(X):,} x {width:,}: {times[-1]:.2f} ms", flush=True)
    return int(max(times) > LIMIT_MS)


if __name__ == "__main__":
    sys.exit(main())
