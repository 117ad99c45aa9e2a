"""How well the defaults find planted signals, beside scikit-learn and the other criteria.

    python benchmarks/quality.py [--repeats N] [ranking] [power] [selection] [groups] [significance] [error] [accuracy]

Prints the Markdown tables of docs/quality.md. Everything is seeded, and the real data ships with scikit-learn.
"""

import argparse
from functools import partial

import numpy as np
import quality_groups
import quality_power
from scipy import integrate, stats
from sklearn import datasets, feature_selection
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline

import gpumi
from gpumi import sklearn as ours
from gpumi._selection.criteria import CRITERIA

N_ROWS, N_COLUMNS, N_PLANTED = 2_000, 50, 5


def print_table(title, header, rows):
    print(f"\n{title}\n")
    for row in (header, ["---"] * len(header)):
        print(f"| {' | '.join(row)} |")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def generators(repeats):
    return map(np.random.default_rng, range(repeats))


def percents(runs):
    return [f"{share:.0%}" for share in np.mean(runs, axis=0)]


# Each of these gives X and y, with the planted columns last, so that ties do not favour them.


def among_noise(rng, planted):
    return np.c_[rng.normal(size=(N_ROWS, N_COLUMNS - planted.shape[1])), planted]


def two_classes(signal, rng):
    y = rng.random(N_ROWS) < 0.5
    return among_noise(rng, signal(rng, np.tile(2 * y[:, None] - 1, N_PLANTED))), y


def shift(rng, sign):
    return rng.normal(size=sign.shape) + 0.1 * sign


def spread(rng, sign):
    return rng.normal(size=sign.shape) * np.exp(0.08 * sign)


def oscillation(periods, strength, rng, sign):
    """Uniform overall; each class favours its own half of every period."""
    is_upper = rng.random(sign.shape) < 0.5 + strength * sign
    return rng.integers(0, periods, sign.shape) + (is_upper + rng.random(sign.shape)) / 2


def quantity(effect, rng):
    X = rng.normal(size=(N_ROWS, N_COLUMNS))
    return X, effect(X[:, -N_PLANTED:]).sum(axis=1) + rng.normal(size=N_ROWS)


def linear(x):
    return 0.12 * x


def ages(rng):
    X, y = quantity(linear, rng)
    return X, np.round(50 + 12 * y).astype(int)


def rare_class(rng):
    """One row in a hundred. In each planted column, a third of those lie far out, on either side."""
    y, shape = np.arange(N_ROWS) < N_ROWS // 100, (N_ROWS, N_PLANTED)
    is_far = y[:, None] & (rng.random(shape) < 1 / 3)
    return among_noise(rng, rng.normal(size=shape) + is_far * rng.choice([-3, 3], shape)), y


def populations(rng):
    """Genotypes whose frequencies differ between three populations, as does the risk. Also gives the population."""
    population = rng.integers(0, 3, N_ROWS)
    X = rng.binomial(2, rng.uniform(0.2, 0.8, (3, N_COLUMNS))[population])
    risk = 1.5 * (population - 1) + 0.35 * (X[:, -N_PLANTED:] - 1).sum(axis=1)
    return X, risk > rng.logistic(size=N_ROWS), population


def additive(rng):
    """y = 3 x0 + x1 + ... + x4 + noise, among coin flips."""
    x = rng.normal(size=(N_ROWS, N_PLANTED))
    flips = rng.integers(0, 2, (N_ROWS, N_COLUMNS - N_PLANTED))
    return np.c_[flips, x], x @ [3, 1, 1, 1, 1] + 0.5 * rng.normal(size=N_ROWS)


def copies(rng):
    """Five effects of falling strength; the columns before them are noisy copies of them."""
    x = rng.normal(size=(N_ROWS, N_PLANTED))
    X = among_noise(rng, np.c_[np.tile(x, 3) + 0.05 * rng.normal(size=(N_ROWS, 3 * N_PLANTED)), x])
    return X, x @ [2, 1.6, 1.3, 1, 0.8] > rng.logistic(size=N_ROWS)


def xor_partner(rng):
    """The last column says nothing but beside the one before it. Three more have effects of their own."""
    X = rng.integers(0, 2, (N_ROWS, N_COLUMNS))
    risk = X[:, -5:-1] @ [2, 1.5, 1.5, 1] + 1.5 * (X[:, -2] ^ X[:, -1]) - 3.75
    return X, risk > rng.logistic(size=N_ROWS)


def noise(rng):
    """Fractions, coin flips, and labels with 10 and 100 values."""
    labels = [rng.integers(0, levels, (N_ROWS, 10)) for levels in (2, 10, 100)]
    return among_noise(rng, np.hstack(labels)), rng.random(N_ROWS) < 0.5


def best(scores):
    return np.argsort(-scores, kind="stable")[:N_PLANTED]


def share_planted(picks):
    return np.sum(picks >= N_COLUMNS - N_PLANTED) / N_PLANTED


def peer_scores(X, y):
    """scikit-learn is told which kind of target and columns it has."""
    function = feature_selection.mutual_info_classif if y.dtype == bool else feature_selection.mutual_info_regression
    return function(X, y, discrete_features=(X.round() == X).all(axis=0), random_state=0)


def f_test(X, y):
    return (feature_selection.f_classif if y.dtype == bool else feature_selection.f_regression)(X, y)


def ranking(repeats):
    cases = {
        "Two classes: a shift": partial(two_classes, shift),
        "Two classes: a spread": partial(two_classes, spread),
        "Two classes: 3 oscillations": partial(two_classes, partial(oscillation, 3, 0.1)),
        "Two classes: 30 oscillations": partial(two_classes, partial(oscillation, 30, 0.2)),
        "A quantity: linear": partial(quantity, linear),
        "A quantity: U-shaped": partial(quantity, lambda x: 0.12 * x**2),
        "Ages in whole years: linear": ages,
        "A class of 1%: outliers": rare_class,
        "Three populations": lambda rng: populations(rng)[:2],
        "Three populations, as `given`": populations,
    }

    def found(X, y, given=None):
        scores = gpumi.score_features(X, y, given=given).scores, peer_scores(X, y), f_test(X, y)[0]
        return [share_planted(best(each)) for each in scores]

    rows = ([name, *percents([found(*draw(rng)) for rng in generators(repeats)])] for name, draw in cases.items())
    title = f"Share of {N_PLANTED} planted columns among the top {N_PLANTED} of {N_COLUMNS}"
    print_table(title, ["Signal", "`score_features`", "scikit-learn's MI", "scikit-learn's F-test"], rows)


def power(_):
    for table in quality_power.tables():
        print_table(*table)


def groups(repeats):
    print_table(*quality_groups.table(repeats))


def selection(repeats):
    def share_distinct(picks):
        return len(set(picks[picks >= N_COLUMNS - 4 * N_PLANTED] % N_PLANTED)) / N_PLANTED

    cases = {
        "Additive set": (additive, share_planted),
        "Distinct effects among copies": (copies, share_distinct),
        "XOR partner": (xor_partner, lambda picks: N_COLUMNS - 1 in picks),
    }

    def select(method, X, y):
        return gpumi.select_features(X, y, N_PLANTED, method=method).indices

    def row(name, pick):
        runs = [[judge(pick(*draw(rng))) for draw, judge in cases.values()] for rng in generators(repeats)]
        return [name, *percents(runs)]

    pickers = {f"`{method}`": partial(select, method) for method in CRITERIA}
    pickers["scikit-learn's MI, `SelectKBest`"] = lambda X, y: best(peer_scores(X, y))
    print_table(f"Found in {N_PLANTED} picks", ["Method", *cases], (row(*each) for each in pickers.items()))


def significance(repeats):
    def among_populations(rng, *, is_held):
        X, y, population = populations(rng)
        return gpumi.score_features(X, y, given=population if is_held else None).p_values[:-N_PLANTED] < 0.05

    def finds_the_set(rng):
        picks = gpumi.select_features(*additive(rng)).indices
        return len(picks) == N_PLANTED and share_planted(picks) == 1

    def has_pair(X, y):
        return gpumi.top_pairs(X[:, -10:], y, 1).p_values[0] < 0.05

    cases = [
        ("Noise: columns with p < 0.05", "5%", lambda rng: gpumi.score_features(*noise(rng)).p_values < 0.05),
        ("Noise: `select_features` picks anything", "5%", lambda rng: len(gpumi.select_features(*noise(rng))) > 0),
        ("Three populations: idle columns with p < 0.05", "", partial(among_populations, is_held=False)),
        ("The same, with the population as `given`", "5%", partial(among_populations, is_held=True)),
        ("Additive set: `select_features` stops at exactly that set", "100%", finds_the_set),
        ("Additive set: `top_pairs` reports an interaction", "5%", lambda rng: has_pair(*additive(rng))),
        ("XOR partner: `top_pairs` reports an interaction", "100%", lambda rng: has_pair(*xor_partner(rng))),
    ]
    rows = (
        [name, ideal, f"{np.mean([run(rng) for rng in generators(10 * repeats)]):.1%}"] for name, ideal, run in cases
    )
    print_table(f"With the defaults, over {10 * repeats} data sets", ["Case", "Aim", "Found"], rows)


def scorers(function):
    return {
        "`score_features`": lambda X, y: gpumi.score_features(X, y).scores,
        "gpumi neighbours": partial(getattr(ours, function), random_state=0),
        "scikit-learn": partial(getattr(feature_selection, function), random_state=0),
    }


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

    def row(name):
        function, draw, truth = cases[name]
        samples = [draw(rng, N_ROWS) for rng in generators(repeats)]
        estimates = np.array([[score(x[:, None], y)[0] for score in scorers(function).values()] for x, y in samples])
        errors = np.sqrt(np.mean((estimates - truth) ** 2, axis=0))
        return [name, f"{truth:.3f}", *(f"{each:.4f}" for each in errors)]

    header = ["Data", "Truth", *scorers("mutual_info_classif")]
    print_table("Root mean square error, in nats", header, map(row, cases))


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
    *_, peer = scorers("mutual_info_classif").values()
    selectors = {
        "selector": ours.MutualInfoSelector,
        "selector, `mim`": partial(ours.MutualInfoSelector, method="mim"),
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
    parts = {part.__name__: part for part in (ranking, power, selection, groups, significance, error, accuracy)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; all by default")
    parser.add_argument("--repeats", type=int, default=10, help="data sets drawn for each figure")
    arguments = parser.parse_args()
    if arguments.repeats < 1 or not set(arguments.parts) <= set(parts):
        parser.error(f"give at least one repeat, and parts among {', '.join(parts)}")
    for name in arguments.parts or parts:
        parts[name](arguments.repeats)
