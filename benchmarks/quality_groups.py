"""Held-out skill of picks on rows that are not independent, beside a boosted model's own importance.

Each method picks on the training rows. The same boosted model is then fitted to its picks, and is scored by R² on
people that it has not seen, or on later times.
"""

import numpy as np
from scipy import signal
from sklearn.ensemble import GradientBoostingRegressor, HistGradientBoostingRegressor

import gpumi

SIZES = (3, 6)
EFFECTS = np.array([0.5, 0.4, 0.3])


def panel(rng, n_people=400, n_rows=4000):
    """Three traits of a person and three of a visit matter. The ID and 12 other traits only tell who it is."""
    person = rng.integers(0, n_people, n_rows)
    traits = rng.normal(size=(n_people, 15))[person]
    visits = rng.normal(size=(n_rows, 9))
    y = (traits[:, :3] + visits[:, :3]) @ EFFECTS + rng.normal(size=n_people)[person] + rng.normal(size=n_rows) / 2
    return np.c_[person, traits, visits], y, {"groups": person}, person < n_people // 2


def series(rng, n_rows=4000):
    """Three slow columns and three quick ones matter. The clock and 12 slower columns only tell when it is."""

    def drifting(n_columns, memory):
        return signal.lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=(n_rows, n_columns)), axis=0)

    time = np.arange(n_rows)
    slow = drifting(3, 0.9)
    quick = rng.normal(size=(n_rows, 9))
    y = (slow + quick[:, :3]) @ EFFECTS + 0.7 * drifting(1, 0.995)[:, 0] + rng.normal(size=n_rows) / 2
    return np.c_[time, slow, drifting(12, 0.995), quick], y, {"time": time}, time < n_rows // 2


def skills(X, y, dependence, is_training):
    """(sizes, methods)."""
    training = X[is_training], y[is_training]
    keywords = {name: values[is_training] for name, values in dependence.items()}
    gains = GradientBoostingRegressor(random_state=0).fit(*training).feature_importances_
    orders = [gpumi.select_features(*training, max(SIZES), **each).indices for each in (keywords, {})]

    def skill(columns):
        model = HistGradientBoostingRegressor(max_iter=60, max_depth=3).fit(training[0][:, columns], training[1])
        return model.score(X[~is_training][:, columns], y[~is_training])

    return [[skill(order[:size]) for order in (*orders, np.argsort(-gains))] for size in SIZES]


def table(repeats):
    """The title, the header and the rows."""
    rows = []
    for name, draw in {"Panel, other people": panel, "Series, later times": series}.items():
        runs = np.array([skills(*draw(np.random.default_rng(seed))) for seed in range(repeats)])
        errors = runs.std(axis=0) / np.sqrt(max(repeats - 1, 1))
        for size, *figures in zip(SIZES, runs.mean(axis=0), errors, strict=True):
            rows.append([name, str(size), *(f"{mean:.2f} ± {error:.2f}" for mean, error in zip(*figures, strict=True))])
    header = ["Data", "Picks", "With `groups` or `time`", "Without", "Boosting's gain"]
    return f"Held-out R² of a boosted model, with its standard error over {repeats} data sets", header, rows
