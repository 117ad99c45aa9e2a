"""Score and select features by mutual information, on a GPU or a CPU."""

import importlib
from typing import TYPE_CHECKING

from gpumi._binning import bin_edges, discretize
from gpumi._encoding.bin_edges import BinEdges
from gpumi._information import conditional_entropy, entropy, joint_entropy, mutual_info
from gpumi._rowwise import information_content, joint
from gpumi._score_features import score_features
from gpumi._scoring.scores import FeatureScores
from gpumi._tables import Contingency, contingency, mutual_info_from_counts

if TYPE_CHECKING:
    from gpumi._pairs.matrix import mutual_info_matrix
    from gpumi._selection.results import Pairs, Selection
    from gpumi._selection.select import select_features
    from gpumi._selection.synergy import top_pairs
    from gpumi._streaming.accumulator import Accumulator

__version__ = "0.1.0"

__all__ = [
    "Accumulator",
    "BinEdges",
    "Contingency",
    "FeatureScores",
    "Pairs",
    "Selection",
    "bin_edges",
    "conditional_entropy",
    "contingency",
    "discretize",
    "entropy",
    "information_content",
    "joint",
    "joint_entropy",
    "mutual_info",
    "mutual_info_from_counts",
    "mutual_info_matrix",
    "score_features",
    "select_features",
    "top_pairs",
]

# These would add a third to the time that `import gpumi` takes.
_ON_FIRST_USE = {
    "Accumulator": "_streaming.accumulator",
    "Pairs": "_selection.results",
    "Selection": "_selection.results",
    "mutual_info_matrix": "_pairs.matrix",
    "select_features": "_selection.select",
    "top_pairs": "_selection.synergy",
}

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> object:
        if name not in _ON_FIRST_USE:
            raise AttributeError(f"module 'gpumi' has no attribute {name!r}")
        globals()[name] = value = getattr(importlib.import_module(f"gpumi.{_ON_FIRST_USE[name]}"), name)
        return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
