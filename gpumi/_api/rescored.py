"""The base of the results of searches."""

from typing import Any

from gpumi._api.scores import FeatureScores
from gpumi._api.scoring import score_features
from gpumi._report.review import Reported

_OF_THE_SEARCH = ("k", "alpha", "method", "correction", "keep")


class Rescored(Reported):
    """A result that holds no score for each column, so that its report scores the data."""

    def _column_scores(self, passed: dict[str, Any]) -> FeatureScores | None:
        keywords = {name: value for name, value in passed.items() if name not in _OF_THE_SEARCH}
        return None if passed["X"] is None else score_features(**keywords)
