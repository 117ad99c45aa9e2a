"""MutualInfoSelector as a part of scikit-learn."""

import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import SelectFdr
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import gpumi
from gpumi.sklearn import MutualInfoSelector, MutualInfoSelectorCV

IMPORTANCES = {
    f"check_sample_weight_equivalence_on_{form}_data": "weights are importances, not repeats"
    for form in ("dense", "sparse")
}


def polars():
    """Imported late: this file is also collected under ThreadSanitizer, where importing Polars crashes."""
    return pytest.importorskip("polars")


@pytest.fixture
def data(rng):
    """Columns 1 and 4 matter, and 2 is a copy of 1."""
    X = rng.normal(size=(400, 6))
    X[:, 2] = X[:, 1]
    return X, (1.5 * X[:, 1] + X[:, 4] > 0).astype(int)


@pytest.fixture
def frame(rng):
    y = rng.integers(0, 2, 300)
    columns = {
        "id": [f"row {row}" for row in range(300)],
        "text": np.where(rng.random(300) < 0.1, None, np.where(y ^ (rng.random(300) < 0.2), "yes", "no")),
        "noise": rng.normal(size=300),
        "count": (y + rng.integers(0, 3, 300)).astype(np.int16),
        "grade": pd.Categorical(np.array(list("abcd"))[y + rng.integers(0, 3, 300)]),
    }
    return pd.DataFrame(columns, index=rng.permutation(300)), y


@estimator_checks.parametrize_with_checks([MutualInfoSelector(k=1)], expected_failed_checks=lambda _: IMPORTANCES)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_global_output_transform_pandas",
        "check_global_set_output_transform_polars",
    ],
)
def test_checks_of_names_and_output(check):
    getattr(estimator_checks, check)("MutualInfoSelector", MutualInfoSelector(k=2))


def test_agrees_with_the_functions(data):
    selector, scores = MutualInfoSelector(2, base=2).fit(*data), gpumi.score_features(*data, base=2)
    assert selector.selected_.tolist() == [1, 4]
    assert_array_equal(selector.scores_, scores.scores)
    assert_array_equal(selector.pvalues_, scores.p_values)
    assert MutualInfoSelector(2, "mim").fit(*data).selected_.tolist() == [1, 2]
    assert selector.get_feature_names_out().tolist() == ["x1", "x4"]


@pytest.mark.parametrize(("k", "count"), [(1, 1), (1.0, 100), (0.29, 29), (0.001, 1), (np.int8(7), 7), ("all", 100)])
def test_counts_and_fractions(rng, k, count):
    X, y = rng.integers(0, 3, (40, 100)), rng.integers(0, 2, 40)
    assert MutualInfoSelector(k).fit_transform(X, y).shape == (40, count)


def test_more_than_there_are(data):
    with pytest.warns(UserWarning, match="k=10 is greater than n_features=6"):
        assert MutualInfoSelector().fit(*data).get_support().all()


def test_auto_is_select_fdr(rng):
    y = rng.integers(0, 2, 500)
    X = rng.normal(size=(500, 80)) + y[:, None] * np.linspace(0, 0.6, 80)
    selector = MutualInfoSelector("auto").fit(X, y)
    want = SelectFdr(lambda *_: (selector.scores_, selector.pvalues_), alpha=0.05).fit(X, y).get_support()
    assert 10 < want.sum() < 70
    assert_array_equal(selector.get_support(), want)


@pytest.mark.parametrize("k", ["auto", "minimal", 0])
@pytest.mark.parametrize("form", [np.array, pd.DataFrame, sparse.csr_array])
def test_nothing_selected(k, form):
    X, y = form(np.tile([[0, 1], [1, 0]], (20, 1))), np.arange(40) // 20
    with pytest.warns(UserWarning, match="No features were selected"):
        assert MutualInfoSelector(k).fit_transform(X, y).shape == (40, 0)


@pytest.mark.parametrize(("k", "want"), [(2, [5, 1]), ("auto", [5, 1, 2, 4]), ("minimal", [5, 1, 4])])
def test_keep(data, k, want):
    assert MutualInfoSelector(k, keep=[5]).fit(*data).selected_.tolist() == want


@pytest.mark.parametrize(
    "keywords",
    [{"k": k} for k in (-1, 0.0, 1.5, np.nan, True, None, "best")]
    + [{"k": "auto", name: "other"} for name in ("method", "correction", "keep", "given", "bins")],
)
def test_bad_parameters_leave_it_unfitted(data, keywords):
    selector = MutualInfoSelector(**keywords)
    with pytest.raises(ValueError, match=rf"^{list(keywords)[-1]} "):
        selector.fit(*data)
    with pytest.raises(NotFittedError):
        selector.transform(data[0])


def test_pandas_frame_stays_whole(frame):
    X, y = frame
    for output in ("default", "pandas"):
        kept = MutualInfoSelector(3).set_output(transform=output).fit_transform(X, y)
        pd.testing.assert_frame_equal(kept, X[["text", "count", "grade"]])


@pytest.mark.parametrize(
    "convert", [lambda X: polars().from_pandas(X), lambda X: pa.Table.from_pandas(X, preserve_index=False)]
)
def test_other_frames_stay_whole(frame, convert):
    X, y = convert(frame[0]), frame[1]
    selector = MutualInfoSelector(3).fit(X, y)
    assert selector.transform(X).equals(X.select(["text", "count", "grade"]))
    assert selector.set_output(transform="pandas").transform(X)["count"].dtype == np.int16
    assert selector.set_output(transform="polars").transform(frame[0]).schema["count"] == polars().Int16


def test_polars_names_are_not_patterns(data):
    X = polars().DataFrame(data[0], schema=["a", "^.*$", "b", "c", "*", "d"])
    assert MutualInfoSelector(2).fit_transform(X, data[1]).columns == ["^.*$", "*"]


def test_target_named_by_column(frame):
    X, y = frame
    table = X.copy()
    table.insert(0, "label", y)
    selector = MutualInfoSelector(3).fit(table, "label")
    for each in (table, X):
        pd.testing.assert_frame_equal(selector.transform(each), X[["text", "count", "grade"]])


def test_rows_pair_by_position_as_in_scikit_learn(frame):
    X, y = frame
    selector = MutualInfoSelector(2).fit(X, pd.Series(y), sample_weight=pd.Series(1 + y))
    assert_array_equal(selector.scores_, gpumi.score_features(X, y, sample_weight=1 + y).scores)


def test_reordered_columns_are_refused(frame):
    selector = MutualInfoSelector(2).fit(*frame)
    with pytest.raises(ValueError, match="same order"):
        selector.transform(frame[0].iloc[:, ::-1])


def test_fits_on_every_back_end(backend, data):
    selector = MutualInfoSelector(2, **backend.keywords).fit(*map(backend.array, data))
    assert selector.selected_.tolist() == [1, 4]


def test_arrays_keep_their_library_and_device(any_backend, data):
    X = any_backend.array(data[0].astype(np.float32))
    kept = MutualInfoSelector(2).fit(*data).transform(X)
    any_backend.check(kept, data[0].astype(np.float32)[:, [1, 4]])
    assert kept.dtype == X.dtype


def test_gradients_flow_through_transform(data):
    torch = pytest.importorskip("torch")
    X = torch.tensor(data[0], requires_grad=True)
    MutualInfoSelector(2).fit_transform(X, data[1]).sum().backward()
    assert X.grad[0].tolist() == [0, 1, 0, 0, 1, 0]


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
def test_sparse_stays_sparse(data, form):
    X = (data[0] > 0).astype(np.int8)
    kept = MutualInfoSelector(2).fit_transform(form(X), data[1])
    assert kept.dtype == np.int8
    assert_array_equal(kept.toarray(), X[:, [1, 4]])


def test_sparse_tensor(data):
    torch = pytest.importorskip("torch")
    X = torch.tensor(data[0] > 0).float()
    assert torch.equal(MutualInfoSelector(2).fit_transform(X.to_sparse(), data[1]).to_dense(), X[:, [1, 4]])


def test_gaps_survive_the_round_trip(data):
    X, y = data
    X[::10, 1:3] = np.nan
    selector = pickle.loads(pickle.dumps(MutualInfoSelector(2).fit(X, y)))
    assert_array_equal(selector.inverse_transform(selector.transform(X)), np.where(selector.get_support(), X, 0))
    assert selector.feature_scores_.top(1) == ["x1"]


def test_weights_are_routed(rng):
    X, is_first = rng.normal(size=(600, 2)), np.arange(600) < 200
    y = np.where(is_first, X[:, 0], X[:, 1]) > 0
    with config_context(enable_metadata_routing=True):
        model = make_pipeline(
            MutualInfoSelector(1).set_fit_request(sample_weight=True),
            LogisticRegression().set_fit_request(sample_weight=False),
        )
        assert model.fit(X, y)[0].selected_.tolist() == [1]
        assert model.fit(X, y, sample_weight=0.01 + is_first)[0].selected_.tolist() == [0]


@pytest.fixture
def study(rng):
    """Column 0 is a site, 1 follows the site alone, and 3 matters within it."""
    site, X = rng.integers(0, 2, 1000), rng.integers(0, 2, (1000, 5))
    X[:, 0], X[:, 1] = site, site ^ (rng.random(1000) < 0.1)
    return X, rng.random(1000) < 0.1 + 0.6 * site + 0.2 * X[:, 3]


@pytest.mark.parametrize("form", [np.array, sparse.csr_array, lambda X: pd.DataFrame(X).add_prefix("x")])
@pytest.mark.parametrize("k", [1, "auto", "minimal"])
def test_columns_held_fixed_are_not_selected(study, form, k):
    X, y = study
    selector = MutualInfoSelector(k, given=["x0"]).fit(form(X), y)
    assert selector.get_feature_names_out().tolist() == selector.feature_scores_.top(1) == ["x3"]
    assert selector.transform(form(X)).shape == (1000, 1)
    assert_allclose(selector.pvalues_, [1, *gpumi.score_features(X[:, 1:], y, given=X[:, 0]).p_values])


@pytest.mark.parametrize(("k", "want"), [(2, [0, 4]), (3, [0, 4, 3]), ("minimal", [0, 4, 3])])
def test_keep_passes_a_covariate_on(study, k, want):
    assert MutualInfoSelector(k, given=0, keep=[4, 0]).fit(*study).selected_.tolist() == want


@pytest.mark.parametrize("discrete", [[2], [False, False, True]])
def test_discrete_counts_the_covariates_too(rng, discrete):
    X = np.column_stack([rng.integers(0, 2, 400), rng.integers(0, 40, (400, 2)) + 0.5])
    selector = MutualInfoSelector(1, given=0, discrete=discrete).fit(X, rng.integers(0, 2, 400))
    assert (selector.feature_scores_.levels == 40).tolist() == [False, True]


def test_covariates_are_routed(study):
    X, y = study
    with config_context(enable_metadata_routing=True):
        model = make_pipeline(MutualInfoSelector(1).set_fit_request(given=True), LogisticRegression())
        assert model.fit(X[:, 1:], y)[0].selected_.tolist() == [0]
        search = GridSearchCV(model, {}, cv=2, error_score="raise").fit(X[:, 1:], y, given=X[:, 0])
    assert search.best_estimator_[0].selected_.tolist() == [2]


def test_covariates_in_the_wrong_place(study):
    X, y = study
    for held, passed, message in [(X[:, 0], None, "pass it to fit"), (None, "x0", "name columns in"), (0, y, "both")]:
        with pytest.raises(ValueError, match=message):
            MutualInfoSelector(1, given=held).fit(X, y, given=passed)


def test_markers_and_repeats(study, rng):
    (X, y), counts = study, rng.integers(1, 4, 1000)
    X[rng.random(1000) < 0.8 * y, 2] = -9
    selector = MutualInfoSelector(1, missing="drop", missing_values=-9).fit(X, y, frequency_weight=counts)
    want = gpumi.score_features(np.where(X < 0, np.nan, X).repeat(counts, axis=0), y.repeat(counts), missing="drop")
    assert_allclose(selector.pvalues_, want.p_values)
    assert selector.selected_.tolist() == [0]


@pytest.mark.slow
def test_grid_search_in_two_processes(data):
    grid = {"mutualinfoselector__k": [1, 2], "mutualinfoselector__method": ["mim", "cmim"]}
    model = make_pipeline(MutualInfoSelector(), LogisticRegression())
    search = GridSearchCV(model, grid, cv=3, n_jobs=2, error_score="raise").fit(*data)
    assert list(search.best_params_.values()) == [2, "cmim"]
    assert search.best_score_ > 0.95


@pytest.fixture
def visits(rng):
    """The target follows `hours`, and each person's own level, which `idle` tells as well as `person` does."""
    person = np.repeat(np.arange(40), 15)
    idle = rng.integers(0, 1000, 40)[person]
    table = pd.DataFrame({"person": person, "idle": idle, "hours": rng.normal(size=600), "day": np.arange(600) % 15})
    return table, table["hours"] + 3 * rng.normal(size=40)[person]


@pytest.mark.parametrize("k", [1, "auto", "minimal"])
def test_groups_as_values_as_a_name_or_as_an_index(visits, k):
    X, y = visits
    assert "hours" not in MutualInfoSelector(1).fit(X, y).get_feature_names_out()
    by_values = MutualInfoSelector(k).fit(X.iloc[:, 1:], y, groups=X["person"].set_axis(X.index[::-1]))
    assert by_values.get_feature_names_out().tolist() == ["hours"]
    for table, groups in ((X, "person"), (X.to_numpy(), 0)):
        selector = MutualInfoSelector(k).fit(table, y, groups=groups)
        assert selector.selected_.tolist() == [2]
        assert_allclose(selector.pvalues_, [1, *by_values.pvalues_])


def test_named_columns_beside_a_dict_of_readings(visits):
    X, y = visits
    want = gpumi.score_features(X, y, groups="person", time="day", discrete={"idle": True})
    selector = MutualInfoSelector(2, keep="day", discrete={1: True, "day": False})
    selector.fit(X, y, groups="person", time="day")
    assert selector.get_feature_names_out().tolist() == ["hours", "day"]
    assert selector.feature_scores_.kinds.tolist() == ["categories", "binned"]
    assert_allclose(selector.feature_scores_.scores, want.scores)


def test_groups_are_routed_on_request_and_else_left_to_the_splitter(visits):
    X, y = visits

    def kept(selector):
        model = make_pipeline(selector, DummyRegressor())
        found = cross_validate(model, X, y, cv=GroupKFold(2), params={"groups": X["person"]}, return_estimator=True)
        return {each[0].get_feature_names_out()[0] for each in found["estimator"]}

    with config_context(enable_metadata_routing=True):
        assert "hours" not in kept(MutualInfoSelector(1))
        assert kept(MutualInfoSelector(1).set_fit_request(groups=True)) == {"hours"}
        assert kept(MutualInfoSelectorCV(LinearRegression(), cv=2, max_k=1)) == {"hours"}


@pytest.mark.parametrize("k", ["auto", "minimal"])
def test_alpha_and_too_few_groups(rng, k):
    X = rng.normal(size=(400, 10))
    y = X[:, 3] + rng.normal(size=400)
    assert not len(MutualInfoSelector(k, alpha=1e-200).fit(X, y).selected_)
    with pytest.warns(UserWarning, match="with 4 groups"):
        assert MutualInfoSelector(k).fit(X, y, groups=np.arange(400) % 4).selected_[0] == 3
