"""How well counting and nearest neighbours do their job, beside scikit-learn. Nothing here is timed.

    python benchmarks/quality.py [--repeats N] [recovery] [error] [accuracy]

Prints Markdown tables. Everything is seeded, and the real data ships with scikit-learn.
"""

import argparse
from functools import partial

import numpy as np
from scipy import integrate, stats
from sklearn import datasets, feature_selection
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline

import gpumi
from gpumi import sklearn as ours

SIZES = (200, 2_000, 20_000)
N_PLANTED, N_COLUMNS = 5, 50


def scorers(function):
    return {
        "`score_features`": lambda X, y: gpumi.score_features(X, y).scores,
        "gpumi neighbours": partial(getattr(ours, function), random_state=0),
        "scikit-learn": partial(getattr(feature_selection, function), random_state=0),
    }


def print_table(title, header, rows):
    print(f"\n{title}\n")
    for row in (header, ["---"] * len(header)):
        print(f"| {' | '.join(row)} |")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def shift(rng, sign, strength):
    return rng.normal(size=sign.shape) + 0.5 * strength * sign


def spread(rng, sign, strength):
    return rng.normal(size=sign.shape) * np.exp(0.35 * strength * sign)


def oscillation(periods, rng, sign, strength):
    """Uniform overall; each class favours its own half of every period."""
    is_upper = rng.random(sign.shape) < 0.5 + 0.5 * min(strength, 1) * sign
    return rng.integers(0, periods, sign.shape) + (is_upper + rng.random(sign.shape)) / 2


SIGNALS = {
    "shift": shift,
    "spread": spread,
    "3 oscillations": partial(oscillation, 3),
    "30 oscillations": lambda rng, sign, strength: oscillation(30, rng, sign, 2 * strength),
}


def recovery(repeats):
    """Signals weaken as rows are added, so that no size is trivial."""
    methods = scorers("mutual_info_classif")

    def found(signal, n_rows, seed):
        rng = np.random.default_rng(seed)
        y, X = rng.integers(0, 2, n_rows), rng.normal(size=(n_rows, N_COLUMNS))
        planted = rng.choice(N_COLUMNS, N_PLANTED, replace=False)
        X[:, planted] = signal(rng, np.tile(2 * y[:, None] - 1, N_PLANTED), 0.5 * (200 / n_rows) ** (1 / 3))
        return [np.isin(np.argsort(-score(X, y))[:N_PLANTED], planted).mean() for score in methods.values()]

    def row(name, n_rows):
        shares = np.mean([found(SIGNALS[name], n_rows, seed) for seed in range(repeats)], axis=0)
        return [name, f"{n_rows:,}", *(f"{share:.0%}" for share in shares)]

    title = f"Share of {N_PLANTED} planted columns among the top {N_PLANTED} of {N_COLUMNS}"
    print_table(title, ["Signal", "Rows", *methods], (row(name, n) for name in SIGNALS for n in SIZES))


def correlated_normals(correlation):
    def draw(rng, n_rows):
        x, noise = rng.normal(size=(2, n_rows))
        return x, correlation * x + np.sqrt(1 - correlation**2) * noise

    return "mutual_info_regression", draw, 0.5 * np.log(1 / (1 - correlation**2))


def shifted_normals(distance):
    def draw(rng, n_rows):
        y = rng.integers(0, 2, n_rows)
        return rng.normal(size=n_rows) + distance * y, y

    def surprise(x):
        return stats.norm.pdf(x) * np.logaddexp(0, distance * (x - distance / 2))

    return "mutual_info_classif", draw, np.log(2) - integrate.quad(surprise, -12, 12)[0]


def overlapping_uniforms(offset):
    """Half of each class lies where the other never does."""

    def draw(rng, n_rows):
        y = rng.integers(0, 2, n_rows)
        return offset + rng.random(n_rows) + y / 2, y

    return "mutual_info_classif", draw, np.log(2) / 2


def error(repeats):
    cases = {
        "independent normals": correlated_normals(0.0),
        "normals, correlation 0.6": correlated_normals(0.6),
        "normals, correlation 0.99": correlated_normals(0.99),
        "two normal classes, 2 apart": shifted_normals(2),
        "two uniform classes, plus 1e12": overlapping_uniforms(1e12),
    }

    def row(name, n_rows):
        function, draw, truth = cases[name]
        samples = [draw(np.random.default_rng(seed), n_rows) for seed in range(1, repeats + 1)]
        estimates = np.array([[score(x[:, None], y)[0] for score in scorers(function).values()] for x, y in samples])
        errors = np.sqrt(np.mean((estimates - truth) ** 2, axis=0))
        return [name, f"{truth:.3f}", f"{n_rows:,}", *(f"{each:.4f}" for each in errors)]

    header = ["Data", "Truth", "Rows", *scorers("mutual_info_classif")]
    print_table("Root mean square error, in nats", header, (row(name, n) for name in cases for n in SIZES))


def redundant_clusters():
    """Five columns matter; each has five noisy copies, among 170 columns of noise."""
    rng = np.random.default_rng(0)
    X, y = datasets.make_classification(1000, 5, n_informative=5, n_redundant=0, n_classes=4, random_state=0)
    return np.c_[np.repeat(X, 6, axis=1) + 0.1 * rng.normal(size=(1000, 30)), rng.normal(size=(1000, 170))], y


def accuracy(repeats):
    tasks = {
        "breast cancer": (datasets.load_breast_cancer(return_X_y=True), 3),
        "wine": (datasets.load_wine(return_X_y=True), 3),
        "digits": (datasets.load_digits(return_X_y=True), 10),
        "synthetic, with copies": (redundant_clusters(), 5),
    }
    _, neighbours, peer = scorers("mutual_info_classif").values()
    selectors = {
        "selector, `cmim`": ours.MutualInfoSelector,
        "selector, `mim`": partial(ours.MutualInfoSelector, method="mim"),
        "gpumi neighbours": partial(feature_selection.SelectKBest, neighbours),
        "scikit-learn": partial(feature_selection.SelectKBest, peer),
    }
    folds = RepeatedStratifiedKFold(n_splits=5, n_repeats=max(repeats // 5, 1), random_state=0)

    def row(name):
        (X, y), k = tasks[name]
        models = (make_pipeline(each(k=k), ExtraTreesClassifier(50, random_state=0)) for each in selectors.values())
        return [name, f"{k} of {X.shape[1]}", *(f"{cross_val_score(m, X, y, cv=folds).mean():.1%}" for m in models)]

    title = f"Held-out accuracy of extra trees over {folds.get_n_splits()} folds, with selection inside each"
    print_table(title, ["Data", "Kept", *selectors], map(row, tasks))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (recovery, error, accuracy)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; all by default")
    parser.add_argument("--repeats", type=int, default=10, help="data sets drawn for each figure")
    arguments = parser.parse_args()
    if arguments.repeats < 1 or not set(arguments.parts) <= set(parts):
        parser.error(f"give at least one repeat, and parts among {', '.join(parts)}")
    for name in arguments.parts or parts:
        parts[name](arguments.repeats)
