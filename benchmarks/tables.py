"""Sparse matrices, dataframes and the command line, each as a ratio to its peer in the same run.

python benchmarks/tables.py [sparse] [frames] [command]
"""

import subprocess
import sys
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from peers import best_of
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.feature_selection import mutual_info_classif

import gpumi

rng = np.random.default_rng(0)


def text(rows=200_000, columns=1_000_000, entries=20_000_000, share=10_000):
    where = rng.integers(0, rows, entries), (columns * rng.random(entries) ** 4).astype(int)
    counts, y = sparse.csr_array((np.ones(entries, np.int32), where), shape=(rows, columns)), rng.integers(0, 20, rows)
    peer = share * best_of(partial(mutual_info_classif, counts[:, ::share], y), 2)
    print(f"{rows:,} x {columns:,}, {counts.nnz:,} entries; scikit-learn {peer:,.0f} s, from one column in {share:,}")
    times = []
    for name, X in (("counts", counts), ("tf-idf", TfidfTransformer().fit_transform(counts))):
        times.append(best_of(partial(gpumi.score_features, X, y), 4))
        tracemalloc.start()
        scores = gpumi.score_features(X, y)
        megabytes = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        p_values = best_of(partial(getattr, scores, "q_values"), 1)
        print(f"  {name}: {times[-1]:.2f} s, {megabytes:.0f} MB (at most 1,500); p- and q-values {p_values:.2f} s more")
    print(f"  counts: {peer / times[0]:,.0f}x scikit-learn (at least 10,000x)")
    print(f"  tf-idf: {times[1] / times[0]:.2f}x the time of counts (at most 4x)")


def wide_frame():
    return pd.DataFrame(rng.standard_normal((500, 20_000)).round(4)).add_prefix("g"), rng.integers(0, 2, 500)


def frames():
    frame, y = wide_frame()
    array = best_of(partial(gpumi.score_features, frame.to_numpy(), y))
    print(f"500 x 20,000 as an array: {array:.2f} s, so a frame may take {2 * array + 0.3:.2f} s")
    forms = {
        "pandas": frame,
        "pandas, column by column": pd.DataFrame({name: each.to_numpy() for name, each in frame.items()}, copy=False),
        "pandas, nullable": frame.astype("Float64"),
        "Polars": pl.from_pandas(frame),
        "PyArrow": pa.Table.from_pandas(frame),
    }
    for name, X in forms.items():
        seconds = best_of(partial(gpumi.score_features, X, y))
        print(f"  {name}: {seconds:.2f} s, {seconds / (2 * array + 0.3):.2f} of that")


def command():
    frame, y = wide_frame()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "wide.csv")
        pl.from_pandas(frame.assign(y=y)).write_csv(path)
        arguments = [sys.executable, "-m", "gpumi", "score", path, "--target", "y", "--format", "csv"]
        ours = best_of(partial(subprocess.run, arguments, check=True, stdout=subprocess.DEVNULL), 3)
        print(f"gpumi score on a 500 x 20,000 CSV, with Python's start: {ours:.2f} s (under 3x its reader)")
        program = [sys.executable, "-c", f"import pandas; pandas.read_csv({str(path)!r}, low_memory=False)"]
        readers = {
            "pandas.read_csv as gpumi calls it, in a new process too": partial(subprocess.run, program, check=True),
            "the same, already imported": partial(pd.read_csv, path, low_memory=False),
            "pandas.read_csv with its defaults, already imported": partial(pd.read_csv, path),
        }
        for which, read in readers.items():
            reader = best_of(read, 3)
            print(f"  {ours / reader:.2f}x {which} ({reader:.2f} s)")


if __name__ == "__main__":
    parts = {"sparse": text, "frames": frames, "command": command}
    for part in sys.argv[1:] or parts:
        parts[part]()
