"""Scores the units of a PyTorch model, and keeps the chosen ones. docs/torch.md shows how."""

from gpumi._display.ranked import optional

optional("torch", "gpumi.torch")

from gpumi.torch._layers import accumulate_layers, score_layers  # noqa: E402
from gpumi.torch._ranks import merge_ranks  # noqa: E402
from gpumi.torch._select import SelectFeatures  # noqa: E402

__all__ = ["SelectFeatures", "accumulate_layers", "merge_ranks", "score_layers"]
