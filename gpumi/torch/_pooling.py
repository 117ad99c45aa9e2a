"""Turns a layer's output into one row for each sample, or for each token."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import nn

Pooling: TypeAlias = Literal["auto", "mean", "max", "first", "last", "flatten", "tokens"] | Callable[[Any], Any]
POOLINGS = ("auto", "mean", "max", "first", "last", "flatten", "tokens")
_IGNORED = -100  # the label that PyTorch's losses pass over

_CHANNELS_FIRST = (nn.modules.conv._ConvNd, nn.modules.batchnorm._NormBase, nn.GroupNorm)
TELLING = (*_CHANNELS_FIRST, nn.Linear, nn.LayerNorm, nn.RMSNorm, nn.Embedding, nn.RNNBase, nn.MultiheadAttention)
MEND = "pass as pooling= a function that makes (samples, features) of its output"


class Layout:
    """Follows a forward pass to know where the features are: (batch, 5, 7) could be 5 channels or 7 features."""

    _axis, _size = 1, 0

    def hook(self, module: nn.Module, _: Any, output: Any) -> None:
        tensor = first_item(output)
        if torch.is_tensor(tensor) and tensor.ndim > 2 and not tensor.is_nested:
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


def first_item(output: Any) -> Any:
    """Recurrent and attention layers return their main output first, as loaders do their inputs."""
    while isinstance(output, tuple | list | Mapping) and len(output):
        output = next(iter(output.values() if isinstance(output, Mapping) else output))
    return output


def pooled(
    output: Any, name: str, pooling: Pooling, feature_axis: int | None, layout: Layout, mask: torch.Tensor | None
) -> torch.Tensor:
    """(samples, features), in memory of its own: the next layer may work in place."""
    tensor = first_item(pooling(output) if callable(pooling) else output)
    if not torch.is_tensor(tensor) or tensor.ndim == 0 or tensor.is_nested or (callable(pooling) and tensor.ndim > 2):
        raise ValueError(f"layer {name!r} gives no plain tensor with a row for each sample; {MEND}")
    if tensor.ndim <= 2 or (pooling == "flatten" and mask is None):
        return tensor.reshape(len(tensor), -1).clone()
    axis = _feature_axis(tensor, name, feature_axis, layout)
    wide = torch.promote_types(tensor.dtype, torch.float32)  # half precision would round neighbouring means together
    is_real = _real_positions(mask, tensor, axis, name)
    if pooling == "flatten":
        return tensor.where(is_real, 0).flatten(1)
    positions, is_real = (each.movedim(axis, 1).flatten(2) for each in (tensor, is_real))
    if pooling == "mean":
        kept = positions if mask is None else positions.where(is_real, 0)
        return kept.sum(2, dtype=wide) / is_real.sum(2)
    if pooling == "max":
        chosen = (positions if mask is None else positions.where(is_real, -torch.inf)).amax(2)
    else:
        rising = is_real.cumsum(2) if pooling == "last" else is_real.byte()  # each first peaks at the place wanted
        chosen = positions.take_along_dim(rising.argmax(2, keepdim=True), 2)[:, :, 0]
    return chosen if mask is None else chosen.where(is_real.any(2), torch.nan)


class Unpooled(NamedTuple):
    """A copy of a layer's output, for as long as the labels must be waited for."""

    tensor: torch.Tensor
    name: str
    axis: int
    mask: torch.Tensor | None

    @classmethod
    def of(cls, output: Any, name: str, feature_axis: int | None, layout: Layout, mask: Any) -> Unpooled | None:
        """None if it has no positions."""
        tensor = first_item(output)
        if not torch.is_tensor(tensor) or tensor.is_nested or tensor.ndim < 3:
            return None
        return cls(tensor.clone(), name, _feature_axis(tensor, name, feature_axis, layout), mask)

    def has_tokens_of(self, labels: Any) -> bool:
        """Whether there are labels for each position."""
        positions, shape = self.tensor.movedim(self.axis, -1).shape[:-1], tuple(np.shape(labels))
        return positions in (shape, shape[:-1])

    def mean(self) -> torch.Tensor:
        return pooled(self.tensor, self.name, "mean", self.axis, Layout(), self.mask)

    def tokens(self, labels: Any) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """A row for each position that is neither padding nor ignored, its labels, and the number of its sample."""
        tensor, name, axis, mask = self
        if not self.has_tokens_of(labels):
            raise ValueError(
                f"layer {name!r} gives shape {tuple(tensor.shape)}, but labels of shape {tuple(np.shape(labels))} are "
                "not for each of its positions; pass pooling='mean' if they are for each sample"
            )
        is_real = _real_positions(mask, tensor, axis, name).squeeze(axis)
        labels = torch.as_tensor(labels, device=tensor.device)
        if labels.is_signed():
            is_real = is_real & (labels != _IGNORED).reshape(*is_real.shape, -1).any(-1)
        return tensor.movedim(axis, -1)[is_real], labels[is_real], is_real.nonzero()[:, 0]


def _feature_axis(tensor: torch.Tensor, name: str, feature_axis: int | None, layout: Layout) -> int:
    axis = layout.feature_axis(tensor, name) if feature_axis is None else feature_axis
    if not 0 < abs(axis) < tensor.ndim:
        raise ValueError(f"feature_axis={axis} does not suit layer {name!r}, which gives shape {tuple(tensor.shape)}")
    return axis


def _real_positions(mask: torch.Tensor | None, tensor: torch.Tensor, axis: int, name: str) -> torch.Tensor:
    """False for padding, in the shape of `tensor` but for a single feature. Images have no padding."""
    shape = tensor.movedim(axis, -1).shape[:-1]
    is_image = tensor.ndim > 3 and axis == 1
    if mask is not None and not is_image and mask.shape == shape[: mask.ndim]:
        is_real = mask.to(tensor.device).reshape(*mask.shape, *[1] * (len(shape) - mask.ndim)).expand(shape)
    elif mask is None or is_image or mask.all():
        is_real = tensor.new_ones((), dtype=torch.bool).expand(shape)
    else:
        raise ValueError(
            f"layer {name!r} gives shape {tuple(tensor.shape)}, which the batch's mask of shape {tuple(mask.shape)} "
            f"does not fit; {MEND}"
        )
    return is_real.unsqueeze(axis)


def find_mask(inputs: Any) -> torch.Tensor | None:
    """False for padding, from the first mask that is named in a batch or among a model's arguments."""
    if isinstance(inputs, Mapping):
        if inputs.get("attention_mask") is not None:
            return torch.as_tensor(inputs["attention_mask"]) != 0
        if inputs.get("src_key_padding_mask") is not None:
            return inputs["src_key_padding_mask"] == 0
        inputs = list(inputs.values())
    parts = (each for each in inputs if isinstance(each, Mapping)) if isinstance(inputs, tuple | list) else ()
    return next((mask for mask in map(find_mask, parts) if mask is not None), None)
