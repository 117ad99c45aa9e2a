"""What the selectors do once they are fitted."""

from __future__ import annotations

import warnings
from typing import Any

import narwhals as nw
import numpy as np
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from gpumi._arrays import HostArray
from gpumi._inputs.frames import is_frame
from gpumi.sklearn._containers import checked_table, take_columns, with_visible_names, without_column


class SelectorBase(SelectorMixin, BaseEstimator):  # type: ignore[misc]
    """Keeps the columns in `selected_`, which a subclass's `fit` sets."""

    _target_name: str | None = None

    def transform(self, X: Any) -> Any:
        """The kept columns of `X`, in its own kind of table unless `set_output` asks for another."""
        columns = self.get_support(indices=True)
        X = without_column(self._checked(X), self._target_name)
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

    def _checked(self, X: Any, y: Any = ()) -> Any:
        return checked_table(X, y, type(self).__name__)

    def _get_support_mask(self) -> HostArray:
        check_is_fitted(self)
        return np.isin(np.arange(self.n_features_in_), self.selected_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
