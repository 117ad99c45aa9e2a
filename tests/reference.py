"""Slow, obvious versions of what gpumi computes."""

from collections import Counter

import numpy as np
from scipy import stats
from sklearn.metrics import mutual_info_score
from sklearn.metrics.cluster import contingency_matrix, expected_mutual_information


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
