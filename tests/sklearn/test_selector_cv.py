"""MutualInfoSelectorCV."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils import estimator_checks

from gpumi.sklearn import MutualInfoSelector, MutualInfoSelectorCV


@pytest.fixture
def data(rng):
    """The first four columns matter."""
    X = rng.normal(size=(600, 20))
    return X, X[:, :4].sum(axis=1) + rng.normal(size=600)


@estimator_checks.parametrize_with_checks([MutualInfoSelectorCV(LogisticRegression(), cv=2, max_k=2)])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_it_keeps_the_columns_that_matter_and_no_more(data):
    X, y = data
    selector = MutualInfoSelectorCV(LinearRegression()).fit(X, y)
    assert selector.k_ == 4
    assert_array_equal(selector.transform(X), X[:, :4])
    assert selector.stability_.tolist() == [1] * 4 + [0] * 16
    assert selector.cv_results_["n_features"].tolist() == [1, 2, 3, 4, 6, 8, 11, 16, 20]


def test_its_scores_are_those_of_selecting_inside_each_fold(rng):
    X = rng.normal(size=(80, 500))
    y = np.arange(80) % 2
    results = MutualInfoSelectorCV(GaussianNB(), scoring="roc_auc", max_k=5).fit(X, y).cv_results_
    want = cross_val_score(make_pipeline(MutualInfoSelector(5), GaussianNB()), X, y, scoring="roc_auc")
    assert_allclose([results["mean_test_score"][-1], results["std_test_score"][-1]], [want.mean(), want.std()])
    assert results["mean_test_score"].max() < 0.7


def test_any_splitter_and_any_table(data):
    X, y = data
    frame = pd.DataFrame(X, index=np.arange(600)[::-1]).add_prefix("x")
    for table, target, cv in [
        (sparse.coo_array(X), y, KFold(2).split(X)),
        (frame, pd.Series(y), ShuffleSplit(1, random_state=0)),
        (X.tolist(), y.tolist(), 2),
    ]:
        selector = MutualInfoSelectorCV(LinearRegression(), cv=cv, max_k=4).fit(table, target)
        assert selector.get_feature_names_out().tolist() == ["x0", "x1", "x2", "x3"]


def test_text_and_gaps_reach_a_pipeline_as_they_are(rng):
    frame = pd.DataFrame(rng.choice(["a", None], (200, 4)), columns=list("wxyz"))
    y = np.where((frame["x"] == "a") & frame["z"].isna(), "yes", "no")
    selector = MutualInfoSelectorCV(make_pipeline(OneHotEncoder(), LogisticRegression()), cv=2).fit(frame, y)
    assert selector.transform(frame).equals(frame[["x", "z"]])


@pytest.mark.parametrize(("keyword", "cv"), [("groups", 3), ("groups", GroupKFold(3)), ("time", 3)])
def test_a_column_that_only_names_the_group_or_the_day_is_left_out(rng, keyword, cv):
    unit = rng.permutation(np.repeat(np.arange(40), 25))
    X = np.column_stack([unit, rng.normal(size=1000) > 0])
    y = rng.normal(size=40)[unit] + X[:, 1]
    selector = MutualInfoSelectorCV(DecisionTreeRegressor(random_state=0), cv=cv)
    assert MutualInfoSelectorCV(selector.estimator).fit(X, y).selected_[0] == 0
    assert selector.fit(X, y, **{keyword: unit}).selected_.tolist() == [1]
    assert selector.cv_results_["mean_test_score"].max() < 0.5


def test_with_time_each_fold_is_tested_on_later_days(rng):
    day = rng.permutation(np.repeat(np.arange(60), 5))
    seen = []

    def score(model, X, y):
        seen.append((model.tree_.n_node_samples[0], y.min()))
        return 0

    selector = MutualInfoSelectorCV(DecisionTreeRegressor(), cv=2, scoring=score)
    selector.fit(rng.normal(size=(300, 1)), day, time=pd.to_datetime(day, unit="D"))
    assert seen == [(100, 20), (200, 40)]


def test_the_plot_shows_the_scores_and_the_choice(data):
    figure = pytest.importorskip("matplotlib.figure")
    selector = MutualInfoSelectorCV(LinearRegression(), cv=2, max_k=6).fit(*data)
    lines = selector.plot(ax=figure.Figure().subplots()).lines
    assert_array_equal(lines[0].get_ydata(), selector.cv_results_["mean_test_score"])
    assert lines[-1].get_xdata()[0] == selector.k_


def test_mistakes_are_named(data):
    for parameters, keywords, message in [
        ({"max_k": 0}, {}, "max_k must be"),
        ({}, {"groups": "person"}, "a value for each row"),
        ({}, {"groups": [1, 2]}, "inconsistent numbers of samples"),
        ({"max_k": 1, "scoring": lambda *_: np.nan}, {}, "not finite"),
    ]:
        with pytest.raises(ValueError, match=message):
            MutualInfoSelectorCV(LinearRegression(), **parameters).fit(*data, **keywords)
