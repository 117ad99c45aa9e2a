"""Feature selection as a scikit-learn transformer."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from inspect import signature
from typing import Any, ClassVar, Literal, Self

import numpy as np
from sklearn.utils.validation import validate_data

from gpumi import score_features, select_features
from gpumi._api.selection import check_search, read_keep
from gpumi._arrays import HostArray
from gpumi._columns.bin_edges import BinsArgument
from gpumi._inputs.features import Features, column_names
from gpumi._inputs.markers import Markers
from gpumi._inputs.options import (
    BINNED,
    Auto,
    Discrete,
    EngineName,
    Missing,
    count_of_share,
    find_columns,
    is_integer,
    read_discrete,
)
from gpumi._inputs.read import names_columns, read_features_and_target
from gpumi._selection.criteria import Method
from gpumi.sklearn._base import SelectorBase
from gpumi.sklearn._containers import by_position, with_visible_names, without_column


class MutualInfoSelector(SelectorBase):
    """Keep the columns that say most about the target, and least that the others have said.

    It takes what `gpumi.score_features` takes: arrays on any device, dataframes with text and gaps, and sparse
    matrices, against classes or a quantity. `transform` returns the same kind of table, with the same dtypes.

    Parameters
    ----------
    k
        How many columns to keep: a count, a fraction above 0 and up to 1.0 (rounded down, but at least one column),
        or "all". "auto" keeps exactly those with a q-value below `alpha`. "minimal" picks for as long as a
        column adds to the earlier picks at the level `alpha`. Both may keep none.
    method, correction
        The criterion of `gpumi.select_features`. "mim" ranks columns one by one, as `SelectKBest` does.
        They play no part when `k` is "auto" or covers every column.
    keep
        The indices or names of columns that are always kept. They count towards a numeric `k`.
    given
        The indices or names of columns to hold fixed. They are no candidates, and `transform` drops them unless
        `keep` lists them too. Covariates from outside `X` go to `fit`.

    docs/api.md describes the other keywords.

    Attributes
    ----------
    scores_, pvalues_
        Each column's own chance-corrected mutual information with the target, and its p-value. For a column of
        `given`, `groups` or `time`, 0 and 1.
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

    # Groups that are routed to a splitter need not come here too.
    __metadata_request__fit: ClassVar = {"groups": False}
    alpha = 0.05  # for a selector that was pickled before it had this keyword

    def __init__(
        self,
        k: float | Literal["auto", "minimal", "all"] = 10,
        method: Method = "auto",
        *,
        alpha: float = 0.05,
        correction: Literal["chance"] | None = "chance",
        keep: Sequence[int | str] | None = None,
        given: Sequence[int | str] | int | str | None = None,
        base: float = math.e,
        discrete: Discrete = "auto",
        discrete_y: Auto | bool = "auto",
        bins: BinsArgument = "auto",
        missing: Missing = "category",
        missing_values: Any = None,
        device: str | None = None,
        engine: EngineName = "auto",
        n_jobs: int | None = None,
        progress: bool | Auto = "auto",
    ) -> None:
        self.k = k
        self.method = method
        self.alpha = alpha
        self.correction = correction
        self.keep = keep
        self.given = given
        self.base = base
        self.discrete = discrete
        self.discrete_y = discrete_y
        self.bins = bins
        self.missing = missing
        self.missing_values = missing_values
        self.device = device
        self.engine = engine
        self.n_jobs = n_jobs
        self.progress = progress

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        given: Any = None,
        groups: Any = None,
        time: Any = None,
        frequency_weight: Any = None,
    ) -> Self:
        """Score and choose columns. `y` may name a column of a frame, which is then no feature.

        `given` holds covariates that are not in `X`: a vector or a table, with a row for each of its rows. `groups`
        and `time` have a value for each row, or name a column, which `transform` then drops unless `keep` lists it.
        """
        X = self._checked(X, y)
        check_search(self.method, self.correction, self.alpha)
        features, target = read_features_and_target(X, by_position(y, X), Markers.of(self.missing_values))
        n_columns = features.n_columns
        groupings = {name: each for name, each in {"groups": groups, "time": time}.items() if each is not None}
        named = {name: find_columns([each], features, name) for name, each in groupings.items() if np.isscalar(each)}
        named["given"] = self._held_columns(features, given)
        held = np.concatenate(list(named.values()))
        others = np.delete(np.arange(n_columns), held)
        kept = read_keep(self.keep, features, n_columns)
        passed = kept[np.isin(kept, held)]
        kept = np.searchsorted(others, kept[~np.isin(kept, held)])
        count = self._count(len(others) + len(passed))
        if count is not None:
            read_keep(self.keep, features, count)
            count -= len(passed)

        by_row = {"given": given, "sample_weight": sample_weight, "frequency_weight": frequency_weight, **groupings}
        shared = signature(MutualInfoSelector).parameters.keys() & signature(score_features).parameters
        keywords = {name: getattr(self, name) for name in shared}
        keywords |= {name: by_position(values, X) for name, values in by_row.items()}
        if len(held):
            features, keywords = _by_name(named, others, features, keywords)
        scores = score_features(features, target, **keywords)
        keywords |= {"alpha": self.alpha, "keep": kept.tolist()}
        ranked = scores.order[scores.q_values[scores.order] < self.alpha] if self.k == "auto" else scores.order[:count]
        if self.k == "auto" and groupings and not len(ranked):  # the groups may be too few for any q-value to pass
            picks = select_features(features, target, method="mim", **keywords).indices
        elif self.k == "auto" or count in (0, len(scores)):
            picks = np.concatenate([kept, ranked[~np.isin(ranked, kept)]])
        else:
            keywords |= {"method": self.method, "correction": self.correction}
            picks = select_features(features, target, count or "auto", **keywords).indices

        self._target_name = str(y) if isinstance(y, str) or is_integer(y) else None
        validate_data(self, with_visible_names(without_column(X, self._target_name)), skip_check_array=True)
        self.selected_ = np.concatenate([passed, others[picks]])
        self.feature_scores_ = scores
        self.scores_ = np.zeros(n_columns)
        self.pvalues_ = np.ones(n_columns)
        self.scores_[others] = scores.scores
        self.pvalues_[others] = scores.p_values
        return self

    def _held_columns(self, features: Features, given_to_fit: Any) -> HostArray:
        if isinstance(given_to_fit, str) or is_integer(given_to_fit) or names_columns(given_to_fit, features):
            raise ValueError("given in fit takes a value for each row; name columns in MutualInfoSelector(given=...)")
        wanted = [] if self.given is None else np.atleast_1d(np.array(self.given, object)).tolist()
        if wanted and given_to_fit is not None:
            raise ValueError("given is both a parameter and an argument of fit; pass all covariates in one of the two")
        if len(wanted) >= features.n_columns:
            raise ValueError(
                f"given lists {len(wanted)} of the {features.n_columns} columns, which leaves none to select; "
                "if it holds a value for each row, pass it to fit"
            )
        return np.unique(find_columns(wanted, features, "given"))

    def _count(self, n_columns: int) -> int | None:
        """How many columns `k` asks for; None if the data decides."""
        k = self.k
        if isinstance(k, str) and k in ("auto", "minimal"):
            return None
        if is_integer(k) and int(k) >= 0:
            if int(k) > n_columns:
                warnings.warn(f"k={k} is greater than n_features={n_columns}; all are kept.", stacklevel=3)
            return min(int(k), n_columns)
        if count := count_of_share(k, n_columns):
            return count
        raise ValueError(f"k must be a count, a fraction above 0 and up to 1.0, 'auto', 'minimal' or 'all', not {k!r}")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing != "raise"
        tags.input_tags.sparse = True
        return tags


def _by_name(
    named: dict[str, HostArray], others: HostArray, features: Features, keywords: dict[str, Any]
) -> tuple[Features, dict[str, Any]]:
    """A job takes covariates, groups and time by name, and its `discrete` counts only the `others`."""
    names = column_names(features.names, range(features.n_columns))
    roles: dict[str, Any] = {role: names[at[0]] for role, at in named.items() if role != "given"}
    if len(named["given"]):
        roles["given"] = [names[at] for at in named["given"]]
    if not np.isscalar(keywords["discrete"]):
        modes, is_declared = (each[others] for each in read_discrete(keywords["discrete"], features, "discrete"))
        roles["discrete"] = {at: bool(is_declared[at]) for at in np.flatnonzero(is_declared | (modes == BINNED))}
    return replace(features, names=names), keywords | roles
