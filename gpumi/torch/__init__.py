"""Binning and selection inside a PyTorch model, and scores of its units and layers. docs/torch.md shows how."""

from gpumi._display.ranked import optional

optional("torch", "gpumi.torch")

from gpumi.torch._bins import Bins  # noqa: E402
from gpumi.torch._layers import accumulate_layers, rank_layers, score_layers  # noqa: E402
from gpumi.torch._ranks import merge_ranks  # noqa: E402
from gpumi.torch._select import SelectFeatures  # noqa: E402

__all__ = ["Bins", "SelectFeatures", "accumulate_layers", "merge_ranks", "rank_layers", "score_layers"]
