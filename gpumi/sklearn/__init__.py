"""Feature selectors for scikit-learn, and replacements for its mutual-information functions. See docs/sklearn.md."""

try:
    import sklearn  # noqa: F401
except ImportError as error:
    raise ImportError("gpumi.sklearn needs scikit-learn (pip install scikit-learn)") from error

from gpumi.sklearn._metrics import adjusted_mutual_info_score, mutual_info_score, normalized_mutual_info_score
from gpumi.sklearn._score_functions import mutual_info_classif, mutual_info_regression
from gpumi.sklearn._selector import MutualInfoSelector
from gpumi.sklearn._selector_cv import MutualInfoSelectorCV

__all__ = [
    "MutualInfoSelector",
    "MutualInfoSelectorCV",
    "adjusted_mutual_info_score",
    "mutual_info_classif",
    "mutual_info_regression",
    "mutual_info_score",
    "normalized_mutual_info_score",
]
