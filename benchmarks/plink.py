"""Scores a PLINK set of 20,000 x 200,000 (1 GB packed) in a process whose memory is capped at 1 GB. Linux only.

    python benchmarks/plink.py

Writes the set to the temporary folder, and scores it without covariates and with 12.
The time is given against bed-reader's for decoding the same file.
Exits 1 if the planted variant is not the best, or the cap is passed.
"""

import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from bed_reader import open_bed

import gpumi

SAMPLES, VARIANTS, STEP = 20_000, 200_000, 1000
N_COVARIATES = 12
CAP = 10**9
SIGNAL = 123_456


def write(path):
    """Calls drawn four to a byte, with an allele frequency of 0.3 and 1% missing."""
    rng = np.random.default_rng(0)
    codes = rng.choice(4, (1 << 16, 4), p=np.array([0.09, 0.01 / 0.99, 0.42, 0.49]) * 0.99)
    packed = (codes << np.arange(0, 8, 2)).sum(axis=1).astype(np.uint8)
    with path.open("wb") as file:
        file.write(b"\x6c\x1b\x01")
        for _ in range(VARIANTS // STEP):
            file.write(packed[rng.integers(0, len(packed), STEP * SAMPLES // 4, np.uint16)])
    path.with_suffix(".bim").write_text("".join(f"1\trs{each}\t0\t{each}\tA\tG\n" for each in range(VARIANTS)))
    alleles = np.nan_to_num(open_bed(path, iid_count=SAMPLES).read(SIGNAL)[:, 0])
    ill = rng.random(SAMPLES) < 0.3 + 0.06 * alleles
    path.with_suffix(".fam").write_text("".join(f"{at} {at} 0 0 1 {1 + each}\n" for at, each in enumerate(ill)))


def timed(call):
    wall, cpu = time.perf_counter(), time.process_time()
    return call(), time.perf_counter() - wall, time.process_time() - cpu


def decode(path):
    bed = open_bed(path)
    for start in range(0, VARIANTS, STEP):
        bed.read(np.s_[:, start : start + STEP], dtype="int8")


def score(path, given):
    return gpumi.score_features(gpumi.read(path), "phenotype", given=given)


def measure(path):
    """RLIMIT_DATA counts all writable private memory, touched or not, so it is stricter than the resident size."""
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
    warm_up = np.asfortranarray(np.resize(np.array([0, 1, 2, -127, 0], np.int8), (SAMPLES + 1, STEP)))
    gpumi.score_features(warm_up, np.arange(SAMPLES + 1) % 2, missing="drop", missing_values=-127)
    _, read_wall, read_cpu = timed(lambda: decode(path))
    is_right = True
    for given in (None, np.random.default_rng(1).normal(size=(SAMPLES, N_COVARIATES))):
        scores, wall, cpu = timed(partial(score, path, given))
        best, second = scores.p_values[scores.order[:2]]
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        print("Without covariates" if given is None else f"With {N_COVARIATES} covariates")
        print(f"  {path.stat().st_size / 1e9:.2f} GB scored with a resident peak of {peak / 1e9:.2f} GB")
        print(f"  CPU time: {cpu:.1f} s, {cpu / read_cpu:.1f}x the {read_cpu:.1f} s of decoding alone")
        print(f"  elapsed: {wall:.1f} s, {wall / read_wall:.1f}x the {read_wall:.1f} s of decoding alone")
        print(f"  best: {scores.top(1)[0]} (planted: rs{SIGNAL}), p = {best:.1e}; next, p = {second:.1e}")
        is_right &= scores.order[0] == SIGNAL and peak < CAP
    return is_right


if __name__ == "__main__":
    if sys.argv[1:]:
        sys.exit(0 if measure(Path(sys.argv[1])) else 1)
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder, "study.bed"))
        sys.exit(subprocess.run([sys.executable, __file__, Path(folder, "study.bed")]).returncode)
