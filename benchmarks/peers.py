"""Timers for gpumi's peers. Each peer is timed after its input is prepared."""

import os
import shutil
import subprocess
import tempfile
import timeit
from pathlib import Path

import numpy as np

_R_SCRIPT = """
source <- file("{path}", "rb")
read_factor <- function(...) factor(readBin(source, "integer", {rows}, size = 1))
read_double <- function(...) readBin(source, "double", {rows}, size = 4)
X <- as.data.frame(lapply(seq_len({columns}), {reader}), col.names = seq_len({columns}))
y <- read_factor()
threads <- {threads}
cat(min(replicate(3, system.time(praznik::{call})[["elapsed"]])))
"""


def best_of(call, repeat=5):
    return min(timeit.repeat(call, number=1, repeat=repeat))


def reading_time(X):
    """One core's pass over the bytes: a floor for any single-threaded method."""
    flat = X.ravel("K").view(np.uint8)
    return best_of(flat[: len(flat) // 8 * 8].view(np.uint64).max)


def praznik(call, X, y):
    """Seconds for an R call on `X`, `y` and `threads`, or None without R. X is float32, or bytes below 128."""
    if not shutil.which("Rscript"):
        return None
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table")
        path.write_bytes(X.tobytes("F") + y.astype(np.uint8).tobytes())
        threads = len(os.sched_getaffinity(0))
        reader = "read_factor" if X.dtype == np.uint8 else "read_double"
        script = _R_SCRIPT.format(reader=reader, path=path, rows=len(y), columns=X.shape[1], threads=threads, call=call)
        return float(subprocess.run(["Rscript", "-"], input=script, text=True, capture_output=True, check=True).stdout)
