"""A module that keeps the selected features."""

from __future__ import annotations

from typing import Any

import torch

from gpumi._arrays import to_host
from gpumi._inputs.arrays import as_array
from gpumi.torch._fitted import Fitted, check_width

torch.fx.wrap("check_width")  # or symbolic tracing would stop at its condition


class SelectFeatures(Fitted):
    """Keeps some features of its input, in the order given.

    `selection` is the result of `select_features`, whose width the input must have, or indices such as
    `scores.order[:k]`. `dim` is the axis of the features: the last, as for `nn.Linear`, or 1 for channels.
    """

    _numbers = ("dim", "in_features")
    in_features = 0  # for any number, as in a pickle that names none

    def __init__(self, selection: Any = (), dim: int = -1) -> None:
        super().__init__()
        is_result = not isinstance(selection, torch.Tensor) and hasattr(selection, "indices")
        indices = to_host(as_array(selection.indices if is_result else selection, "selection"))
        if indices.ndim != 1 or (indices.size and (indices.dtype.kind not in "iu" or indices.min() < 0)):
            raise ValueError("selection must be the result of select_features, or indices such as scores.order[:k]")
        self.dim = dim
        self.in_features = getattr(selection, "n_columns", 0)
        self.register_buffer("indices", torch.tensor(indices.tolist(), dtype=torch.int64))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        if self.in_features > 0:
            check_width(features.size(self.dim), self.in_features, " (those named as y or given= do not count)")
        return features.index_select(self.dim, self.indices)

    def extra_repr(self) -> str:
        return f"{len(self.indices)} features, dim={self.dim}"
