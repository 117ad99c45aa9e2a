"""Score and select features by mutual information, on a GPU or a CPU."""

import importlib
from typing import TYPE_CHECKING

from gpumi._api.binning import bin_edges, discretize
from gpumi._api.explanation import explain
from gpumi._api.measures import conditional_entropy, entropy, joint_entropy, mutual_info
from gpumi._api.rowwise import information_content, joint
from gpumi._api.scores import FeatureScores
from gpumi._api.scoring import score_features
from gpumi._api.tables import Contingency, contingency, mutual_info_from_counts
from gpumi._columns.bin_edges import BinEdges
from gpumi._inputs.containers import Dataset
from gpumi._report.explanation import Explanation

if TYPE_CHECKING:
    from gpumi._api.accumulator import Accumulator
    from gpumi._api.matrix import mutual_info_matrix
    from gpumi._api.network import Network, mutual_info_network
    from gpumi._api.pairs import Pairs, top_pairs
    from gpumi._api.reading import read
    from gpumi._api.results import Selection
    from gpumi._api.selection import select_features
    from gpumi._api.sets import SetScore, score_set
    from gpumi._api.target_accumulator import TargetAccumulator
    from gpumi._api.target_scores import TargetScores, score_targets

__version__ = "0.1.0"

__all__ = [
    "Accumulator",
    "BinEdges",
    "Contingency",
    "Dataset",
    "Explanation",
    "FeatureScores",
    "Network",
    "Pairs",
    "Selection",
    "SetScore",
    "TargetAccumulator",
    "TargetScores",
    "bin_edges",
    "conditional_entropy",
    "contingency",
    "discretize",
    "entropy",
    "explain",
    "information_content",
    "joint",
    "joint_entropy",
    "mutual_info",
    "mutual_info_from_counts",
    "mutual_info_matrix",
    "mutual_info_network",
    "read",
    "score_features",
    "score_set",
    "score_targets",
    "select_features",
    "top_pairs",
]

# These would add a third to the time that `import gpumi` takes.
_ON_FIRST_USE = {
    "Accumulator": "_api.accumulator",
    "Network": "_api.network",
    "Pairs": "_api.pairs",
    "Selection": "_api.results",
    "SetScore": "_api.sets",
    "TargetAccumulator": "_api.target_accumulator",
    "TargetScores": "_api.target_scores",
    "mutual_info_matrix": "_api.matrix",
    "mutual_info_network": "_api.network",
    "read": "_api.reading",
    "score_set": "_api.sets",
    "score_targets": "_api.target_scores",
    "select_features": "_api.selection",
    "top_pairs": "_api.pairs",
}

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> object:
        if name not in _ON_FIRST_USE:
            raise AttributeError(f"module 'gpumi' has no attribute {name!r}")
        globals()[name] = value = getattr(importlib.import_module(f"gpumi.{_ON_FIRST_USE[name]}"), name)
        return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
