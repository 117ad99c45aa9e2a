"""The clustering metrics, against scikit-learn's."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import metrics

from gpumi.sklearn import adjusted_mutual_info_score, mutual_info_score, normalized_mutual_info_score

CALLS = pytest.mark.parametrize(
    ("function", "keywords"),
    [(mutual_info_score, {})]
    + [
        (function, {"average_method": average})
        for function in (normalized_mutual_info_score, adjusted_mutual_info_score)
        for average in ("arithmetic", "geometric", "min", "max")
    ],
)
ALL = pytest.mark.parametrize("function", [mutual_info_score, normalized_mutual_info_score, adjusted_mutual_info_score])


@CALLS
@pytest.mark.parametrize(
    "labels",
    [
        ([3], [4]),
        (pd.Series([0, 0, 1, 1], index=[2, 0, 3, 1]), pd.Series([0, 0, 1, 2])),
        ([5, 5, 5], [2, 2, 2]),
        ([5, 5, 5], [0, 1, 2]),
        ([0, 1, 1], [7, 7, 7]),
        ([0, 1], [1, 0]),
        ([0, 0, 1, 1], [0, 1, 0, 1]),
        ([0, 0, 1, 2], list("abbb")),
        ([-1, -1, 10**15, 4, 4], [True, True, False, False, True]),
        (pd.Series(list("aabbc"), dtype="category"), pd.Series([1.0, 1.0, 2.0, 3.0, 3.0])),
    ],
)
def test_conventions(function, keywords, labels):
    score = function(*labels, **keywords)
    assert type(score) is float
    assert score == pytest.approx(getattr(metrics, function.__name__)(*labels, **keywords), abs=1e-12)


@ALL
@pytest.mark.parametrize("n_clusters", [4, 900])
def test_every_back_end(function, backend, rng, n_clusters):
    first = rng.integers(0, n_clusters, 1000)
    second = np.where(rng.random(1000) < 0.5, first, rng.integers(0, n_clusters, 1000))
    want = getattr(metrics, function.__name__)(first, second)
    assert backend(function, first, second) == pytest.approx(want, abs=1e-9)


def test_empty_labellings():
    assert mutual_info_score([], []) == 0
    assert normalized_mutual_info_score([], []) == adjusted_mutual_info_score([], []) == 1


@pytest.mark.parametrize("n", [3, 50, 20_000])
def test_a_cluster_for_every_row(n):
    ids = np.arange(n)
    assert adjusted_mutual_info_score(ids, ids[::-1]) == 1
    assert normalized_mutual_info_score(ids, ids[::-1]) == pytest.approx(1, abs=1e-12)
    assert adjusted_mutual_info_score(ids, ids % 2) == 0
    assert adjusted_mutual_info_score(ids % 2, ids, average_method="min") == 1


@pytest.mark.parametrize("form", [np.array, np.ndarray.tolist, sparse.csr_matrix, sparse.coo_array])
@pytest.mark.parametrize("scale", [1, 0.01, 1.7, 1e12])
def test_contingency_is_not_truncated(form, scale):
    table = np.array([[30, 0, 5], [0, 0, 0], [10, 40, 15]])
    want = metrics.mutual_info_score(None, None, contingency=table)
    assert mutual_info_score(None, None, contingency=form(table * scale)) == pytest.approx(want, abs=1e-12)
    assert mutual_info_score(None, None, contingency=form(table * 0)) == 0


@pytest.mark.parametrize("table", [[1, 2], [[1, -1], [2, 3]], sparse.csr_array([[1, -1], [2, 3]]), [[np.nan, 1]]])
def test_bad_contingency(table):
    with pytest.raises(ValueError, match=r"2-D|non-negative"):
        mutual_info_score(None, None, contingency=table)


@ALL
@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (([[0, 1], [1, 0]], [0, 1]), "labels_true must be 1D"),
        (([0, 1], None), "labels_pred must be 1D"),
        (([0, 1], [0, 1, 1]), "2 rows but labels_pred has 3"),
        (([], [0]), "labels_true is empty"),
        (([0, np.nan], [0, 1]), "labels_true contains NaN"),
        (([0, 1], ["a", None]), "labels_pred contains NaN"),
    ],
)
def test_bad_labels(function, labels, message):
    with pytest.raises(ValueError, match=message):
        function(*labels)


def test_bad_average():
    with pytest.raises(ValueError, match="average_method"):
        normalized_mutual_info_score([0, 1], [0, 1], average_method="joint")


def test_fractions_are_clusters_with_a_warning():
    with pytest.warns(UserWarning, match="labels_pred is continuous"):
        assert mutual_info_score([0, 0, 1, 1], [0.1, 0.2, 0.3, 0.4]) == pytest.approx(np.log(2))
