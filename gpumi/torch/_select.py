"""A selection as a layer."""

from __future__ import annotations

from typing import Any

import torch

from gpumi._arrays import to_host
from gpumi._inputs.arrays import as_array


class SelectFeatures(torch.nn.Module):  # type: ignore[misc]
    """Keeps some features of its input, in the order given.

    `selection` is the result of `select_features`, or indices such as `scores.order[:k]`. `dim` is the axis of
    the features: the last, as for `nn.Linear`, or 1 for channels. Both are in the module's `state_dict`, and
    loading one may change the number of indices.
    """

    indices: torch.Tensor

    def __init__(self, selection: Any = (), dim: int = -1) -> None:
        super().__init__()
        is_result = not isinstance(selection, torch.Tensor) and hasattr(selection, "indices")
        indices = to_host(as_array(selection.indices if is_result else selection, "selection"))
        if indices.ndim != 1 or (indices.size and (indices.dtype.kind not in "iu" or indices.min() < 0)):
            raise ValueError(
                "selection must be the result of select_features, or a list of indices from 0, such as scores.order[:k]"
            )
        self.dim = dim
        self.register_buffer("indices", torch.tensor(indices.tolist(), dtype=torch.int64))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return features.index_select(self.dim, self.indices)

    def extra_repr(self) -> str:
        return f"{len(self.indices)} features, dim={self.dim}"

    # `dim` is saved as a tensor, which every checkpoint format takes, but stays a plain number for `torch.export`.
    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination[prefix + "dim"] = torch.tensor(self.dim)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *arguments: Any, **keywords: Any) -> None:
        self.dim = int(state_dict.pop(prefix + "dim", self.dim))  # the first release saved none
        saved = state_dict.get(prefix + "indices")
        if saved is not None and saved.ndim == 1 and saved.shape != self.indices.shape:
            self.indices = self.indices.new_empty(saved.shape)
        super()._load_from_state_dict(state_dict, prefix, *arguments, **keywords)
