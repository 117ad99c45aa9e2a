"""The defaults beside the tests that users would run instead, for power and for time. quality.py runs it.

PLINK 2 is left out where `plink2` is not on PATH (Debian has it).
"""

import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.utils.extmath import randomized_svd

import gpumi

LEVEL = 1e-4
N_PLANTED = 200
SHAPES = {  # what moves the target, from a column that is standard normal, and how strongly, in standard errors
    "Linear": (lambda x: x, 4.5),
    "Step": (lambda x: x > 0.5, 5),
    "U-shaped": (lambda x: np.abs(x), 6),
    "Narrow bump": (lambda x: np.abs(x - 0.4) < 0.15, 8),
    "Wave": (lambda x: np.sin(5 * x), 8),
}


def standard(values):
    return (values - values.mean(axis=0)) / values.std(axis=0)


def least_squares(X, y, covariates=None):
    """The p-value of each column in a linear model. Without covariates, that is the F-test."""
    design = np.ones((len(y), 1)) if covariates is None else np.c_[np.ones(len(y)), covariates]
    basis = np.linalg.qr(design)[0]
    X, y = (each - basis @ (basis.T @ each) for each in (X * 1.0, y * 1.0))
    r = X.T @ y / np.linalg.norm(X, axis=0) / np.linalg.norm(y)
    freedom = len(y) - basis.shape[1] - 1
    return 2 * stats.t.sf(np.abs(r) * np.sqrt(freedom / (1 - r * r)), freedom)


def by_ranks(X, y):
    """Wilcoxon's test for two classes, and Spearman's for a quantity."""
    if y.dtype == bool:
        return stats.mannwhitneyu(X[y], X[~y]).pvalue
    return least_squares(stats.rankdata(X, axis=0), stats.rankdata(y))


def timed(call, *arguments, **keywords):
    start = time.perf_counter()
    return call(*arguments, **keywords), time.perf_counter() - start


def gpumi_p_values(X, y, **keywords):
    return gpumi.score_features(X, y, **keywords).p_values


def planted(rng, y, shape):
    """Columns that each bear on the standard normal `y`: each is dealt to the rows in the order of its own target."""
    n_rows = len(y)
    X, noise = rng.normal(size=(2, n_rows, N_PLANTED))
    if shape == "Spread":
        own = noise * np.exp(4.5 / np.sqrt(n_rows) * X)
    else:
        effect, strength = SHAPES[shape]
        own = noise + strength / np.sqrt(n_rows) * standard(effect(X) * 1.0)
    return np.take_along_axis(X, np.argsort(own, axis=0), axis=0)[np.argsort(np.argsort(y))]


def shapes(n_rows):
    tests = (gpumi_p_values, least_squares, by_ranks)
    for shape in [*SHAPES, "Spread"]:
        rng = np.random.default_rng(0)
        y = rng.normal(size=n_rows)
        X = planted(rng, y, shape)
        yield [shape, *(f"{np.mean(test(X, target) < LEVEL):.0%}" for target in (y, y > 0) for test in tests)]


def study(rng, n_rows=5000, n_variants=20_000):
    """Six mixed populations. The first 40 variants are causal, and ancestry and age move the trait too."""
    ancestry = rng.dirichlet(np.full(6, 0.3), n_rows)
    frequencies = np.clip(rng.uniform(0.2, 0.5, n_variants) + 0.1 * rng.normal(size=(6, n_variants)), 0.03, 0.97)
    parts = [rng.binomial(2, ancestry @ each).astype(np.int8) for each in np.array_split(frequencies, 20, axis=1)]
    calls = np.hstack(parts)
    components = randomized_svd(calls - calls.mean(axis=0, dtype=np.float32), 10, n_iter=3, random_state=0)[0]
    covariates = np.c_[standard(components), rng.uniform(20, 80, n_rows), rng.integers(0, 2, n_rows)]
    trait = 0.12 * calls[:, :40].sum(axis=1) + ancestry @ np.linspace(-1.5, 1.5, 6) + covariates[:, 10] / 30
    return calls, trait + rng.normal(size=n_rows), covariates


def plink2(calls, y, covariates):
    """Its p-values, and its time on files that are written already."""
    from bed_reader import to_bed

    with tempfile.TemporaryDirectory() as folder:
        names = [f"s{row}" for row in range(len(y))]
        places = {"chromosome": ["1"] * calls.shape[1], "bp_position": np.arange(calls.shape[1]) + 1}
        to_bed(Path(folder, "study.bed"), calls, properties={"iid": names, **places})
        for name, table in {"trait": y + 1 if y.dtype == bool else y, "covariates": covariates}.items():
            frame = pd.DataFrame(table, index=pd.Index(names, name="#IID")).add_prefix("c")
            frame.to_csv(Path(folder, name), sep="\t")
        command = "plink2 --bfile study --pheno trait --covar covariates --covar-variance-standardize --glm hide-covar"
        _, seconds = timed(subprocess.run, command.split(), cwd=folder, check=True, capture_output=True)
        (result,) = Path(folder).glob("plink2.c0.glm.*")
        return pd.read_csv(result, sep="\t")["P"].fillna(1).to_numpy(), seconds


def genotypes():
    calls, trait, covariates = study(np.random.default_rng(0))
    gpumi.score_features(calls[:, :1000], trait, given=covariates)  # compiles
    for name, y in {"A quantity": trait, "Cases and controls": trait > np.median(trait)}.items():
        runs = [timed(gpumi_p_values, calls, y, given=covariates), timed(least_squares, calls, y, covariates)]
        if shutil.which("plink2"):
            runs.append(plink2(calls, y, covariates))
        cells = []
        for p_values, seconds in runs:
            is_found = stats.false_discovery_control(p_values) < 0.05
            cells.append(f"{is_found[:40].sum()} and {is_found[40:].sum()} false, {seconds:.1f} s")
        yield [name, *cells, *[""] * (3 - len(cells))]


def tables():
    """The title, the header and the rows of each."""
    header = ["Shape", "Quantity: gpumi", "F-test", "Spearman", "Two classes: gpumi", "F-test", "Wilcoxon"]
    for n_rows in (200, 2000):
        yield f"Share of {N_PLANTED} planted columns at p < {LEVEL:g}, in {n_rows:,} rows", header, shapes(n_rows)
    title = "Of 40 causal variants among 20,000, those at q < 0.05 with 12 covariates"
    yield title, ["Target", "gpumi", "Least squares", "PLINK 2"], genotypes()
