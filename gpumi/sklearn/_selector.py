"""Feature selection as a scikit-learn transformer."""

from __future__ import annotations

import math
import numbers
import warnings
from collections.abc import Sequence
from typing import Any, Literal, Self

import narwhals as nw
import numpy as np
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from gpumi import score_features, select_features
from gpumi._api.selection import read_keep
from gpumi._arrays import HostArray
from gpumi._columns.bin_edges import BinsArgument
from gpumi._inputs.frames import is_frame
from gpumi._inputs.options import Auto, Discrete, EngineName, Missing, check_choice, is_integer
from gpumi._inputs.read import read_features
from gpumi._selection.criteria import CRITERIA, Method
from gpumi.sklearn._containers import by_position, checked_table, take_columns, with_visible_names, without_column

_FALSE_DISCOVERY_RATE = 0.05
_SHARED_KEYWORDS = ("base", "discrete", "discrete_y", "bins", "missing", "device", "engine", "n_jobs", "progress")


class MutualInfoSelector(SelectorMixin, BaseEstimator):  # type: ignore[misc]
    """Keep the columns that say most about the target, and least that the others have said.

    It takes what `gpumi.score_features` takes: arrays on any device, dataframes with text and gaps, and sparse
    matrices, against classes or a quantity. `transform` returns the same kind of table, with the same dtypes.

    Parameters
    ----------
    k
        How many columns to keep: a count, a fraction above 0 and up to 1.0 (rounded down, but at least one column),
        "all", or "auto", which keeps exactly those with a q-value below 0.05, possibly none.
    method, correction
        The criterion of `gpumi.select_features`. "mim" ranks columns one by one, as `SelectKBest` does.
        They play no part when `k` is "auto" or covers every column.
    keep
        The indices or names of columns that are always kept. They count towards a numeric `k`.

    docs/api.md describes the other keywords.

    Attributes
    ----------
    scores_, pvalues_
        Each column's own chance-corrected mutual information with the target, and its p-value.
    feature_scores_
        The whole result of `gpumi.score_features`, which prints as a ranked table.
    selected_
        The indices of the kept columns in the order of their choice. `transform` keeps the order of `X`.
    n_features_in_, feature_names_in_
        As in scikit-learn.

    >>> X = [[1, "a"], [2, "a"], [3, "b"], [4, "b"]]
    >>> MutualInfoSelector(k=1).fit_transform(X, ["no", "no", "yes", "yes"]).tolist()
    [['a'], ['a'], ['b'], ['b']]
    """

    def __init__(
        self,
        k: float | Literal["auto", "all"] = 10,
        method: Method = "cmim",
        *,
        correction: Literal["chance"] | None = "chance",
        keep: Sequence[int | str] | None = None,
        base: float = math.e,
        discrete: Discrete = "auto",
        discrete_y: Auto | bool = "auto",
        bins: BinsArgument = "auto",
        missing: Missing = "category",
        device: str | None = None,
        engine: EngineName = "auto",
        n_jobs: int | None = None,
        progress: bool | Auto = "auto",
    ) -> None:
        self.k = k
        self.method = method
        self.correction = correction
        self.keep = keep
        self.base = base
        self.discrete = discrete
        self.discrete_y = discrete_y
        self.bins = bins
        self.missing = missing
        self.device = device
        self.engine = engine
        self.n_jobs = n_jobs
        self.progress = progress

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Score and choose columns. `y` may name a column of a frame, which is then no feature."""
        X = checked_table(X, y, type(self).__name__)
        y, sample_weight = by_position(y, X), by_position(sample_weight, X)
        target_name = str(y) if isinstance(y, str) or is_integer(y) else None
        features = without_column(X, target_name)
        count = self._count(features.shape[1])
        check_choice("method", self.method, tuple(CRITERIA))
        check_choice("correction", self.correction, ("chance", None))
        keywords = {name: getattr(self, name) for name in _SHARED_KEYWORDS} | {"sample_weight": sample_weight}
        scores = score_features(X, y, **keywords)
        if count is None or count == len(scores) or (count == 0 and self.keep is None):
            ranked = scores.order[:count]
            ranked = ranked[scores.q_values[ranked] < _FALSE_DISCOVERY_RATE] if count is None else ranked
            kept = ranked[:0] if self.keep is None else read_keep(self.keep, read_features(features, "X"), len(scores))
            selected = np.concatenate([kept, ranked[~np.isin(ranked, kept)]])
        else:
            keywords |= {"method": self.method, "correction": self.correction, "keep": self.keep}
            selected = select_features(X, y, count, **keywords).indices
        validate_data(self, with_visible_names(features), skip_check_array=True)
        self._target_name, self.selected_ = target_name, selected
        self.feature_scores_, self.scores_, self.pvalues_ = scores, scores.scores, scores.p_values
        return self

    def transform(self, X: Any) -> Any:
        """The kept columns of `X`, in its own kind of table unless `set_output` asks for another."""
        columns = self.get_support(indices=True)
        X = without_column(checked_table(X), self._target_name)
        validate_data(self, with_visible_names(X), skip_check_array=True, reset=False)
        if not len(columns):
            warnings.warn("No features were selected: either the data is too noisy or k too strict.", stacklevel=3)
        library = getattr(self, "_sklearn_output_config", {}).get("transform", get_config()["transform_output"])
        kept = take_columns(X, columns)
        if is_frame(kept) and library in ("pandas", "polars"):  # scikit-learn's own conversion loses the dtypes
            kept = getattr(nw.from_native(kept, eager_only=True), f"to_{library}")()
        has_text_labels = hasattr(kept, "iloc") and all(isinstance(label, str) for label in kept.columns)
        if has_text_labels and not hasattr(self, "feature_names_in_"):  # scikit-learn then expects x0, x1, ...
            return kept.set_axis(self.get_feature_names_out(), axis=1)
        return kept

    def inverse_transform(self, X: Any) -> Any:
        """`X` with columns of zeros in place of those that were dropped."""
        with config_context(assume_finite=True):
            return super().inverse_transform(X)

    def _get_support_mask(self) -> HostArray:
        check_is_fitted(self)
        return np.isin(np.arange(self.n_features_in_), self.selected_)

    def _count(self, n_columns: int) -> int | None:
        """How many columns `k` asks for; None if the data decides."""
        k = self.k
        if isinstance(k, str) and k in ("auto", "all"):
            return None if k == "auto" else n_columns
        if is_integer(k) and int(k) >= 0:
            if int(k) > n_columns:
                warnings.warn(f"k={k} is greater than n_features={n_columns}; all are kept.", stacklevel=3)
            return min(int(k), n_columns)
        if isinstance(k, numbers.Real) and not isinstance(k, bool) and 0 < float(k) <= 1:
            return max(int(float(k) * n_columns + 1e-9), 1)  # 0.29 * 100 is just under 29
        raise ValueError(f"k must be a count, a fraction above 0 and up to 1.0, 'auto' or 'all', not {k!r}")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.allow_nan = self.missing != "raise"
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
