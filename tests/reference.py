"""Slow, obvious versions of what gpumi computes."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np
from scipy import stats
from sklearn.metrics import mutual_info_score
from sklearn.metrics.cluster import contingency_matrix, expected_mutual_information

import gpumi
from gpumi._statistics import significance
from gpumi._statistics.margins import Margins
from gpumi._statistics.null import Null


def labels(*columns):
    """One label for each distinct row; NaN is a value like any other."""
    places = {}
    rows = zip(*(np.asarray(column).tolist() for column in columns), strict=True)
    return np.array([places.setdefault(repr(row), len(places)) for row in rows])


def entropy(*columns):
    return stats.entropy(list(Counter(labels(*columns)).values()))


def mutual_info(x, y):
    return mutual_info_score(labels(x), labels(y))


def expected_mutual_info(x, y):
    return expected_mutual_information(contingency_matrix(labels(x), labels(y), sparse=True), len(y))


def corrected_mutual_info(x, y):
    return mutual_info(x, y) - expected_mutual_info(x, y)


def per_column(measure, X, *others):
    return np.array([measure(column, *others) for column in X.T])


def equal_frequency_codes(x, bins):
    """For values without ties."""
    edges = np.quantile(x, np.arange(1, bins) / bins, method="inverted_cdf")
    return np.searchsorted(edges, x)


# score_features, a row at a time. Every constant is written out here, so that changing one in gpumi fails a test.


class Score(NamedTuple):
    excess: float  # the score before it is clipped at 0
    mutual_info: float
    p_value: float
    trend: float
    levels: int
    kind: str


def score_features(columns, y, *, missing="category"):
    """A `Score` for each column, and the kind of the target. Strings are labels, and NaN is missing."""
    n_values = len(set(y))
    ways = ["binned"]
    are_few = n_values <= max(10, _scoring_bins(len(y))) or (n_values <= 32 and len(y) >= 4 * n_values)
    if _is_text(y) or (_is_whole(y) and are_few):
        ways = ["categories"]
    elif _is_whole(y) and n_values < 2 / 3 * len(y):
        ways = ["categories", "binned"]
    classes = np.unique(y, return_inverse=True)[1]
    bins = bin_codes(y, _scoring_bins(len(y))) if "binned" in ways else None
    tails = tail_shares(classes) if "categories" in ways else []
    found = [
        [_score_column(x, bins if way == "binned" else classes, way == "binned", tails, missing) for x in columns]
        for way in ways
    ]
    if len(ways) == 1:
        return found[0], ways[0]
    gain = 0
    for as_classes, as_bins in zip(*found, strict=True):
        if as_classes.p_value < 0.001 / len(columns) and as_classes.p_value <= as_bins.p_value:
            gain += min(as_classes.excess, entropy(bins)) - 1.5 * as_bins.excess
    return ([_doubled(each) for each in found[0]], "categories") if gain > 0 else (found[1], "binned")


def _is_text(values):
    return values.dtype.kind == "U"


def _is_whole(values):
    return all(value == round(value) for value in values.tolist() if value == value)


def _doubled(score):
    return score._replace(p_value=min(2 * score.p_value, 1))


def _scoring_bins(n_rows):
    return max(min(math.ceil(n_rows ** (1 / 3) - 1e-9), 32), min(8, n_rows // 2), 2)


def tail_shares(classes):
    """Where a rare class adds edges: at its share, or that of five rows, and then at every fourfold of it."""
    sizes = Counter(classes).values()
    share = max(min(sizes), 5) / len(classes)
    shares = []
    while 2 <= len(sizes) <= 32 and share <= 0.5 / _scoring_bins(len(classes)):
        shares += [share, 1 - share]
        share *= 4
    return shares


def bin_codes(x, n_bins, tails=()):
    """Each row's automatic bin, as docs/columns.md describes them; NaN for a gap."""
    present = sorted(value for value in x.tolist() if value == value)
    counts = Counter(present)

    def thinned(count, values):
        return min(count, max(int((len(values) + 1e-6) ** (1 / 3)), 1))

    def value_at(share, values):
        return values[max(math.ceil(share * len(values) - 1e-7), 1) - 1]

    count = thinned(n_bins, present) if len(x) - len(present) >= len(x) / n_bins else n_bins
    heavy = [value for value in counts if counts[value] >= len(present) / count]
    light = [value for value in present if value not in heavy]
    light_bins = thinned(max(count - len(heavy), 1), light) if heavy else count
    edges = [value_at(step / light_bins, light) for step in range(1, light_bins) if light]
    if len(counts) <= n_bins and (len(set(light)) <= light_bins or 2 * len(set(light)) <= len(light)):
        edges = list(counts)
    edges += 2 * heavy + [value_at(share, present) for share in tails]
    alone = {edge for edge in edges if edges.count(edge) > 1}
    codes = [2 * sum(edge < value for edge in set(edges)) + (value in alone) for value in x.tolist()]
    return np.where(x == x, codes, np.nan)


def _score_column(x, y, is_binned, tails, missing):
    if _is_text(x):
        return _score_levels(labels(x), y, is_binned, "categories", missing, has_order=False)
    n_bins = _scoring_bins(len(x))
    if _is_whole(x) and len(set(x[x == x])) <= max(10, n_bins):
        return _score_levels(x, y, is_binned, "categories", missing)
    binned = _score_levels(bin_codes(x, n_bins, tails), y, is_binned, "binned", missing)
    if not _is_whole(x):
        return binned
    whole = _score_levels(x, y, is_binned, "categories", missing, has_order=False, has_curves=False)
    wins = whole.excess > 3 * max(binned.excess, 0) and whole.p_value < 1e-5 and whole.levels < 2 / 3 * len(x)
    return _doubled(whole) if wins else binned


def _score_levels(x, y, is_binned, kind, missing, *, has_order=True, has_curves=True):
    """The three tests of levels `x` against classes, or bins, `y`."""
    has_value = x == x
    rows = has_value | (missing != "drop")
    n_rows = rows.sum()
    levels = labels(x[rows] + 0)  # which makes -0.0 and 0.0 one level
    information = mutual_info(levels, y[rows])
    sizes = Counter(levels)
    if kind == "categories":
        levels = np.array([level if sizes[level] > 1 else -1 for level in levels])
    chance = n_rows * expected_mutual_info(levels, y[rows]) if len(set(levels)) > 1 else 0
    table_excess = n_rows * mutual_info(levels, y[rows]) - chance
    # The table's p-value is an approximation, which tests/statistics holds to shuffles.
    table_p = table_p_value(levels, y[rows]) if kind == "categories" else table_p_value_of_bins(levels, y[rows])

    tests, correlation = [], math.nan
    if has_order:
        tests, correlation = _ordered_tests(x[has_value], y[has_value], is_binned)
    elif has_curves and is_binned:
        tests = _label_tests(levels, y[rows])
    if not tests:
        return Score(table_excess / n_rows, information, table_p, correlation, len(sizes), kind)

    excesses = [(statistic - freedom) / 2 for statistic, freedom in tests] + [table_excess]
    deviations = [math.sqrt(freedom / 2) for _, freedom in tests] + [math.sqrt(max(chance, 0.5))]
    best = max(excess - 3 * max(each - deviations[0], 0) for excess, each in zip(excesses, deviations, strict=True))
    p_values = [stats.chi2.sf(statistic, freedom) for statistic, freedom in tests] + [table_p]
    p_value = min(
        -math.expm1(math.log1p(-p) / share) if p < 1 else 1 for p, share in zip(p_values, (0.8, 0.1, 0.1), strict=True)
    )
    return Score(min(best / n_rows, information), information, p_value, correlation, len(sizes), kind)


def table_p_value(x, y):
    return gpumi.score_features(x, y, discrete=True, discrete_y=True, engine="array_api").p_values[0]


def table_p_value_of_bins(x, y):
    """Unlike categories, bins of one row stay apart."""
    null = Null(np.bincount(labels(y)))
    shape = null.shape(Margins.of(np.bincount(x)[None, :]))
    return significance.p_values(np.array([len(x) * mutual_info(x, y)]), shape, null)[0]


def rank_curves(values):
    """For each row: a line and a parabola in the ranks, as far as there are levels for them."""
    ranks = stats.rankdata(values) / len(values)
    curves = [np.ones(len(values))]
    for power in range(1, min(len(set(values)), 3)):
        curve = ranks**power
        for earlier in curves:
            curve = curve - earlier * np.mean(curve * earlier)
        curves.append(curve / curve.std())
    return curves[1:]


def _squared_score(a, b):
    """For curves with a mean square of 1."""
    return np.sum(a * b) ** 2 / max(len(a), np.sum(a**2 * b**2))


def _ordered_tests(x, y, is_binned):
    """The statistic and the degrees of freedom of the trend and of the curve, and the rank correlation."""
    own = rank_curves(x)
    n_classes = len(set(y))
    correlation = math.nan
    if is_binned or n_classes == 2:
        correlation = stats.spearmanr(x, y).statistic if own else 0.0
    if is_binned and own:
        target = rank_curves(y)
        curve = sum(_squared_score(a, b) for a in own for b in target)
        return [(_squared_score(own[0], target[0]), 1), (curve, len(own) * len(target))], correlation
    if len(own) < 2:
        return [], correlation
    statistics = [0, 0]
    for label in set(y):
        is_member = y == label
        indicator = (is_member - is_member.mean()) / is_member.std()
        for place, a in enumerate(own):
            statistics[place] += (1 - is_member.mean()) * _squared_score(a, indicator)
    return [(statistics[0], n_classes - 1), (sum(statistics), 2 * (n_classes - 1))], correlation


def _label_tests(x, y):
    """Whether the mean of the target's line differs between labels, and then that of its parabola too."""
    n_labels = len(set(x))
    tests = []
    tamed = unbiased = freedom = 0
    for curve in rank_curves(y) if n_labels > 1 else []:
        for label in set(x):
            own = curve[x == label]
            agreed = own.sum() ** 2 - np.sum(own**2) * (n_labels - 1) / n_labels
            tamed += agreed / max(len(own), np.sum(own**2))
            unbiased += agreed / len(own)
        freedom += n_labels - 1
        tests.append((min(tamed, unbiased) + freedom, freedom))
    return tests
