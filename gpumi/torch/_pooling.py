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


class FeatureAxis:
    """Follows a forward pass to know where the features are: (batch, 5, 7) could be 5 channels or 7 features."""

    def __init__(self, chosen_axis: int | None) -> None:
        self._chosen = chosen_axis
        self._axis = 1
        self._size = 0

    def hook(self, module: nn.Module, _: Any, output: Any) -> None:
        tensor = first_item(output)
        if torch.is_tensor(tensor) and tensor.ndim > 2 and not tensor.is_nested:
            is_image_norm = isinstance(module, nn.LayerNorm) and len(module.normalized_shape) > 2
            self._axis = 1 if isinstance(module, _CHANNELS_FIRST) or is_image_norm else -1
            self._size = tensor.shape[self._axis]

    def of(self, tensor: torch.Tensor, name: str) -> int:
        """The user's axis; or that of the latest layer that has one, or the other end after a transposition."""
        if self._chosen is not None:
            if 0 < abs(self._chosen) < tensor.ndim:
                return self._chosen
            raise ValueError(
                f"feature_axis={self._chosen} does not suit layer {name!r}, which gives shape {tuple(tensor.shape)}"
            )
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


def kept_of(output: Any, name: str, pooling: Pooling, feature_axis: FeatureAxis, mask: Any) -> torch.Tensor | Positions:
    """A layer's (samples, features), or its positions if labels must be waited for.

    Either is in memory of its own, since the next layer may work in place.
    """
    tensor = first_item(pooling(output) if callable(pooling) else output)
    if not torch.is_tensor(tensor) or tensor.ndim == 0 or tensor.is_nested or (callable(pooling) and tensor.ndim > 2):
        raise ValueError(f"layer {name!r} gives no plain tensor with a row for each sample; {MEND}")
    if tensor.ndim <= 2 or (pooling == "flatten" and mask is None):
        return tensor.reshape(len(tensor), -1).clone()
    positions = Positions(tensor, name, feature_axis.of(tensor, name), mask)
    return positions._replace(tensor=tensor.clone()) if pooling in ("auto", "tokens") else positions.pooled(pooling)


class Positions(NamedTuple):
    """The output of a layer that has spatial or token axes."""

    tensor: torch.Tensor
    name: str
    axis: int  # of the features
    mask: torch.Tensor | None

    def pooled(self, pooling: Pooling) -> torch.Tensor:
        tensor, _, axis, mask = self
        if pooling == "flatten":
            return tensor.where(self._is_real(), 0).flatten(1)
        positions, is_real = (each.movedim(axis, 1).flatten(2) for each in (tensor, self._is_real()))
        if pooling == "mean":
            kept = positions if mask is None else positions.where(is_real, 0)
            wide = torch.promote_types(tensor.dtype, torch.float32)  # half precision would round close means together
            return kept.sum(2, dtype=wide) / is_real.sum(2)
        if pooling == "max":
            chosen = (positions if mask is None else positions.where(is_real, -torch.inf)).amax(2)
        else:
            rising = is_real.cumsum(2) if pooling == "last" else is_real.byte()  # each first peaks at the place wanted
            chosen = positions.take_along_dim(rising.argmax(2, keepdim=True), 2)[:, :, 0]
        return chosen if mask is None else chosen.where(is_real.any(2), torch.nan)

    def has_tokens_of(self, labels: Any) -> bool:
        """Whether there are labels for each position."""
        shape = tuple(np.shape(labels))
        return self.tensor.movedim(self.axis, -1).shape[:-1] in (shape, shape[:-1])

    def tokens(self, labels: Any) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """A row for each position that is neither padding nor ignored, its labels, and the number of its sample."""
        tensor, name, axis, _ = self
        if not self.has_tokens_of(labels):
            raise ValueError(
                f"layer {name!r} gives shape {tuple(tensor.shape)}, but labels of shape {tuple(np.shape(labels))} are "
                "not for each of its positions; pass pooling='mean' if they are for each sample"
            )
        is_real = self._is_real().squeeze(axis)
        labels = torch.as_tensor(labels, device=tensor.device)
        if labels.is_signed():
            is_real = is_real & (labels != _IGNORED).reshape(*is_real.shape, -1).any(-1)
        return tensor.movedim(axis, -1)[is_real], labels[is_real], is_real.nonzero()[:, 0]

    def _is_real(self) -> torch.Tensor:
        """A mask in the shape of `tensor` but for a single feature, with False for padding. Images have none."""
        tensor, name, axis, mask = self
        shape = tensor.movedim(axis, -1).shape[:-1]
        is_image = tensor.ndim > 3 and axis == 1
        if mask is not None and not is_image and mask.shape == shape[: mask.ndim]:
            is_real = mask.to(tensor.device).reshape(*mask.shape, *[1] * (len(shape) - mask.ndim))
        elif mask is None or is_image or mask.all():
            is_real = tensor.new_ones((), dtype=torch.bool)
        else:
            raise ValueError(
                f"layer {name!r} gives shape {tuple(tensor.shape)}, which the batch's mask of shape "
                f"{tuple(mask.shape)} does not fit; {MEND}"
            )
        return is_real.expand(shape).unsqueeze(axis)


def find_mask(inputs: Any) -> torch.Tensor | None:
    """The first mask that is named in a batch or among a model's arguments, as False for padding."""
    if isinstance(inputs, Mapping):
        if inputs.get("attention_mask") is not None:
            return torch.as_tensor(inputs["attention_mask"]) != 0
        if inputs.get("src_key_padding_mask") is not None:
            return inputs["src_key_padding_mask"] == 0
        inputs = list(inputs.values())
    parts = (each for each in inputs if isinstance(each, Mapping)) if isinstance(inputs, tuple | list) else ()
    return next((mask for mask in map(find_mask, parts) if mask is not None), None)
