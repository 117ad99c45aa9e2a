"""Turns a layer's output into one row for each sample."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeAlias

import torch
from torch import nn

Pooling: TypeAlias = Literal["mean", "max", "first", "flatten"] | Callable[[Any], Any]
POOLINGS = ("mean", "max", "first", "flatten")

_CHANNELS_FIRST = (nn.modules.conv._ConvNd, nn.modules.batchnorm._NormBase, nn.GroupNorm)
_FEATURES_LAST = (nn.Linear, nn.LayerNorm, nn.RMSNorm, nn.Embedding, nn.RNNBase, nn.MultiheadAttention)


class Layout:
    """Follows a forward pass to know where the features are: (batch, 5, 7) could be 5 channels or 7 features."""

    def __init__(self) -> None:
        self._axis, self._size = 1, 0

    @staticmethod
    def is_telling(module: nn.Module) -> bool:
        return isinstance(module, _CHANNELS_FIRST + _FEATURES_LAST)

    def hook(self, module: nn.Module, _: Any, output: Any) -> None:
        tensor = first_tensor(output)
        if tensor is not None and tensor.ndim > 2 and not tensor.is_nested:
            is_image_norm = isinstance(module, nn.LayerNorm) and len(module.normalized_shape) > 2
            self._axis = 1 if isinstance(module, _CHANNELS_FIRST) or is_image_norm else -1
            self._size = tensor.shape[self._axis]

    def feature_axis(self, tensor: torch.Tensor, name: str) -> int:
        """That of the latest layer that has one, or the other end if the output has been transposed since."""
        for axis in (self._axis, -self._axis):
            if tensor.shape[axis] == self._size:
                return axis
        if tensor.ndim > 3 and self._axis == 1:  # such as channels that were joined
            return 1
        raise ValueError(
            f"layer {name!r} gives shape {tuple(tensor.shape)}, and it is not clear which axis holds the features; "
            "pass feature_axis=1 for channels, or feature_axis=-1 for tokens"
        )


def first_tensor(output: Any) -> torch.Tensor | None:
    """Recurrent and attention layers return their main output first."""
    while isinstance(output, tuple | list | Mapping) and len(output):
        output = next(iter(output.values() if isinstance(output, Mapping) else output))
    return output if isinstance(output, torch.Tensor) else None


def pooled(output: Any, name: str, pooling: Pooling, feature_axis: int | None, layout: Layout) -> torch.Tensor:
    """(samples, features), in memory of its own: the next layer may work in place."""
    tensor = first_tensor(pooling(output) if callable(pooling) else output)
    if tensor is None or tensor.ndim == 0 or tensor.is_nested or (callable(pooling) and tensor.ndim > 2):
        raise ValueError(
            f"layer {name!r} gives no plain tensor with a row for each sample; "
            "pass as pooling= a function that makes (samples, features) of its output"
        )
    if tensor.ndim <= 2 or pooling == "flatten":
        return tensor.reshape(len(tensor), -1).clone()
    axis = layout.feature_axis(tensor, name) if feature_axis is None else feature_axis
    if not 0 < abs(axis) < tensor.ndim:
        raise ValueError(f"feature_axis={axis} does not suit layer {name!r}, which gives shape {tuple(tensor.shape)}")
    positions = tensor.movedim(axis, 1).flatten(2)
    if pooling == "mean":  # half precision would round neighbouring means together
        return positions.mean(2, dtype=torch.promote_types(tensor.dtype, torch.float32))
    return positions.amax(2) if pooling == "max" else positions[:, :, 0].clone()
