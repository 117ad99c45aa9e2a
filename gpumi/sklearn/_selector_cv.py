"""A selector that finds its size by cross-validating the user's model."""

from __future__ import annotations

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import MetaEstimatorMixin, clone, is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, TimeSeriesSplit, check_cv
from sklearn.utils import _safe_indexing, assert_all_finite, get_tags, indexable
from sklearn.utils.validation import validate_data

from gpumi import select_features
from gpumi._arrays import HostArray
from gpumi._display.ranked import optional
from gpumi._inputs.options import is_integer
from gpumi.sklearn._base import SelectorBase
from gpumi.sklearn._containers import by_position, shaped, take_columns, with_visible_names


class MutualInfoSelectorCV(MetaEstimatorMixin, SelectorBase):  # type: ignore[misc]
    """Keep as many of the picks of `gpumi.select_features` as a model can use.

    It selects again inside each fold, fits `estimator` to the first 1, 2, 3, 4, 6, 8, 11, ... picks, and keeps the
    smallest size whose score is within one standard error of the best.

    Parameters
    ----------
    estimator
        A classifier or regressor. It must take any subset of the columns, as they are in `X`.
    cv
        Any splitter, or a number of folds. With `groups` those keep each group whole, and with `time` each comes after
        its training rows.
    scoring
        As in scikit-learn; None uses the estimator's own `score`.
    max_k
        The largest size to try.

    Attributes
    ----------
    k_, selected_
        How many columns are kept, and their indices in the order of their choice from all the rows.
    cv_results_
        The arrays "n_features", "mean_test_score" and "std_test_score".
    stability_
        For each column, the share of the folds that had it among their first `k_` picks.
    """

    __metadata_request__fit: ClassVar = {"groups": True}  # as splitters ask for them

    def __init__(self, estimator: Any, *, cv: Any = 5, scoring: Any = None, max_k: int = 50) -> None:
        self.estimator = estimator
        self.cv = cv
        self.scoring = scoring
        self.max_k = max_k

    def fit(self, X: Any, y: Any, *, groups: Any = None, time: Any = None) -> Self:
        """`groups` and `time` have a value for each row, and guide both the folds and the selection."""
        if not is_integer(self.max_k) or self.max_k < 1:
            raise ValueError(f"max_k must be a whole number, 1 or more, not {self.max_k!r}")
        X = self._checked(X, y)
        by_row = {name: each for name, each in {"y": y, "groups": groups, "time": time}.items() if each is not None}
        if any(map(np.isscalar, by_row.values())):
            raise ValueError("y, groups and time take a value for each row here, not a column's name")
        by_row = {name: by_position(shaped(each, name), X) for name, each in by_row.items()}
        table, *_ = indexable(X, *by_row.values())
        largest = min(self.max_k, X.shape[1])
        sizes = np.unique((2 ** np.arange(0, np.log2(largest) + 1, 0.5)).round().clip(max=largest)).astype(int)

        folds = [self._try_fold(table, by_row, sizes, *split) for split in self._splits(table, **by_row)]
        picks, scores = map(np.array, zip(*folds, strict=True))
        if not np.isfinite(scores).all():
            raise ValueError("a fold's score is not finite, as when it lacks a class; pass another cv or scoring")
        means = scores.mean(axis=0)
        deviations = scores.std(axis=0)
        standard_error = deviations[means.argmax()] / np.sqrt(max(len(folds) - 1, 1))
        self.k_ = int(sizes[means >= means.max() - standard_error][0])
        self.cv_results_ = {"n_features": sizes, "mean_test_score": means, "std_test_score": deviations}
        self.stability_ = np.bincount(picks[:, : self.k_].ravel(), minlength=X.shape[1]) / len(folds)
        self.selected_ = self._picks(table, by_row, self.k_)
        validate_data(self, with_visible_names(X), skip_check_array=True)
        return self

    def plot(self, *, ax: Any = None) -> Any:
        """The held-out score of each size, on `ax` or a new matplotlib figure. Returns the axes."""
        n_kept = self.get_support().sum()
        if ax is None:
            _, ax = optional("matplotlib.pyplot", "plot").subplots(layout="constrained")
        sizes, means, deviations = self.cv_results_.values()
        ax.errorbar(sizes, means, deviations, marker="o", capsize=3, label="mean and standard deviation of the folds")
        ax.axvline(n_kept, color="0.4", linestyle="--", label=f"kept: {n_kept}")
        ax.set(xscale="log", xlabel="columns", ylabel="held-out score")
        ax.set_xticks(sizes, map(str, sizes))
        ax.minorticks_off()
        ax.legend(frameon=False)
        return ax

    def _checked(self, X: Any, y: Any = ()) -> Any:
        """The checked table. As in `RFECV`, gaps are refused if the estimator would refuse them."""
        X = super()._checked(X, y)
        if not get_tags(self).input_tags.allow_nan:
            assert_all_finite(indexable(X)[0], input_name="X", estimator_name=type(self.estimator).__name__)
        return X

    def _splits(self, X: Any, y: Any, groups: Any = None, time: Any = None) -> Any:
        cv = 5 if self.cv is None else self.cv
        if is_integer(cv) and time is not None:
            moments, moment = np.unique(np.asarray(time), return_inverse=True)
            splits = TimeSeriesSplit(cv).split(moments)
            return [[np.flatnonzero(np.isin(moment, side)) for side in split] for split in splits]
        if is_integer(cv) and groups is not None:
            cv = StratifiedGroupKFold(cv) if is_classifier(self.estimator) else GroupKFold(cv)
        return check_cv(cv, y, classifier=is_classifier(self.estimator)).split(X, y, groups)

    def _try_fold(
        self, X: Any, by_row: dict[str, Any], sizes: HostArray, train: HostArray, test: HostArray
    ) -> tuple[HostArray, list[float]]:
        """The picks of the training rows, and the test rows' score at each size."""
        training = {name: _safe_indexing(each, train) for name, each in by_row.items()}
        picks = self._picks(_safe_indexing(X, train), training, int(sizes[-1]))
        scorer = check_scoring(self.estimator, self.scoring)
        scores = []
        for size in sizes:
            kept = take_columns(X, np.sort(picks[:size]))
            model = clone(self.estimator).fit(_safe_indexing(kept, train), training["y"])
            scores.append(scorer(model, _safe_indexing(kept, test), _safe_indexing(by_row["y"], test)))
        return picks, scores

    def _picks(self, X: Any, by_row: dict[str, Any], k: int) -> HostArray:
        return select_features(X, k=k, discrete_y=is_classifier(self.estimator) or "auto", **by_row).indices

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        accepted = get_tags(self.estimator).input_tags
        has_parts = any("__" in name for name in self.estimator.get_params())  # a pipeline's tags ignore its imputer
        tags.input_tags.allow_nan = accepted.allow_nan or has_parts
        tags.input_tags.sparse = accepted.sparse
        return tags
