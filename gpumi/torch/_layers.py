"""One pass over a loader, with an accumulator behind each of some layers."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import nn

from gpumi._api.accumulator import Accumulator
from gpumi._api.target_accumulator import TargetAccumulator
from gpumi._inputs.features import nearest_name_hint
from gpumi._inputs.options import check_choice
from gpumi.torch._pooling import MEND, POOLINGS, TELLING, Layout, Pooling, Unpooled, find_mask, pooled

Layer: TypeAlias = str | nn.Module
Forward = Callable[[Any, Any], Any]


def score_layers(
    model: nn.Module,
    loader: Iterable[Any],
    layers: Layer | Iterable[Layer],
    *,
    pooling: Pooling = "auto",
    feature_axis: int | None = None,
    forward: Forward | None = None,
    **keywords: Any,
) -> dict[str, Any]:
    """Score the units of some layers against the labels, in one pass. The result is keyed by the layers' names.

    Each layer gets `FeatureScores`; or `TargetScores`, if a sample or token has several labels.
    The model runs in evaluation mode without gradients, and is left as it was found, also after an error.

    Parameters
    ----------
    loader
        Gives `(inputs, labels)`, or `(input, ..., labels)`. Inputs are moved to the model's device, and a
        dict of them is passed as keywords.
    layers
        Names from `model.named_modules()`, or the modules themselves.
    pooling
        What becomes of spatial or token axes: their "mean" or "max", the "first" position, a column for every
        position ("flatten"), or a function from the layer's output to (samples, features). With "tokens", each
        position is a row, with labels of its own. "auto" is that if the labels have the positions' shape, else "mean".
        Padding is left out if the batch or the model's call has an `attention_mask` or `src_key_padding_mask`.
    feature_axis
        1 for channels, -1 for tokens. None follows the latest convolution, linear layer or normalization.
    forward
        For other kinds of batch: `forward(model, batch)` runs the model once and returns the labels.
    **keywords
        Those of `Accumulator`.
    """
    found = accumulate_layers(
        model, loader, layers, pooling=pooling, feature_axis=feature_axis, forward=forward, **keywords
    )
    return {name: accumulator.scores() for name, accumulator in found.items()}


def accumulate_layers(
    model: nn.Module,
    loader: Iterable[Any],
    layers: Layer | Iterable[Layer],
    *,
    pooling: Pooling = "auto",
    feature_axis: int | None = None,
    forward: Forward | None = None,
    **keywords: Any,
) -> dict[str, Any]:
    """As `score_layers`, but gives each layer's accumulator, to merge across ranks or to save."""
    if not callable(pooling):
        check_choice("pooling", pooling, POOLINGS)
    modules, layout = _find_layers(model, layers), Layout()
    accumulators: dict[str, Any] = {name: Accumulator(**keywords) for name in modules}
    poolings, outputs = dict.fromkeys(modules, pooling), dict[str, torch.Tensor | Unpooled]()
    mask, parameters = None, _parameter_names(model)

    def note_mask(_module: nn.Module, arguments: tuple[Any, ...], named: dict[str, Any]) -> None:
        nonlocal mask
        passed = find_mask(dict(zip(parameters, arguments, strict=False)) | named)
        mask = mask if passed is None else passed

    def keep(name: str, _module: nn.Module, _inputs: Any, output: Any) -> None:
        if name in outputs:
            raise ValueError(f"layer {name!r} runs more than once in a forward pass; name a module that runs once")
        whole = Unpooled.of(output, name, feature_axis, layout, mask) if poolings[name] in ("auto", "tokens") else None
        outputs[name] = whole or pooled(output, name, poolings[name], feature_axis, layout, mask)

    def rows_of(name: str, labels: Any) -> tuple[torch.Tensor, Any]:
        """The first batch settles "auto"."""
        output = _checked(outputs.pop(name, None), name, labels)
        if poolings[name] == "auto":
            poolings[name] = "tokens" if isinstance(output, Unpooled) and output.has_tokens_of(labels) else "mean"
        if isinstance(output, Unpooled):
            output, labels = output.tokens(labels) if poolings[name] == "tokens" else (output.mean(), labels)
        if len(output) != len(labels):
            raise ValueError(f"layer {name!r} gives {len(output)} rows for {len(labels)} labels; {MEND}")
        return output, labels

    with contextlib.ExitStack() as stack:
        stack.enter_context(_evaluating(model))
        stack.enter_context(model.register_forward_pre_hook(note_mask, with_kwargs=True))
        for module in (each for each in model.modules() if isinstance(each, TELLING) and feature_axis is None):
            stack.enter_context(module.register_forward_hook(layout.hook))
        for name, module in modules.items():
            stack.enter_context(module.register_forward_hook(functools.partial(keep, name)))
        for number, batch in enumerate(loader):
            mask = find_mask(batch)
            with torch.no_grad():
                labels = (forward or _forward)(model, batch)
            for name in modules:
                X, y = rows_of(name, labels)
                if not number and np.shape(y)[1:] not in ((), (1,)):
                    accumulators[name] = TargetAccumulator(**keywords)
                accumulators[name].update(X, y)
    return accumulators


def _parameter_names(model: nn.Module) -> list[str]:
    """Of the user's own `forward`, inside what DistributedDataParallel or torch.compile put around it."""
    while isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        model = model.module
    return list(inspect.signature(getattr(model, "_orig_mod", model).forward).parameters)


def _find_layers(model: nn.Module, layers: Layer | Iterable[Layer]) -> dict[str, nn.Module]:
    by_name = dict(model.named_modules(remove_duplicate=False))
    names = {id(module): name for name, module in reversed(by_name.items())}
    found = {}
    is_single = isinstance(layers, str | nn.Module) and not isinstance(layers, nn.ModuleList)
    for layer in [layers] if is_single else layers:
        name = layer if isinstance(layer, str) else names.get(id(layer))
        if name is None:
            raise ValueError(f"layers lists a {type(layer).__name__} that is neither a name nor a part of the model")
        if name not in by_name:
            hint = nearest_name_hint(name, list(by_name)[1:]).replace("the columns are", "its layers are")
            raise ValueError(f"the model has no layer {name!r}; {hint}")
        found[name] = by_name[name]
    if not found:
        raise ValueError("layers is empty; name at least one of model.named_modules()")
    return found


@contextlib.contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    modes = [(module, module.training) for module in model.modules()]
    try:
        model.eval()
        yield
    finally:
        # Parents come first. Some parts may have been frozen, and some do more in `train` than set the flag.
        for module, was_training in modes:
            if module.training != was_training:
                module.train(was_training)
        for module, was_training in modes:
            module.training = was_training


def _forward(model: nn.Module, batch: Any) -> Any:
    if not isinstance(batch, tuple | list) or len(batch) < 2:
        raise TypeError(
            f"loader must give (inputs, labels), not this {type(batch).__name__}; for other batches pass forward=, "
            "a function of the model and a batch that runs the model and returns the labels"
        )
    some_tensor = next(itertools.chain(model.parameters(), model.buffers()), None)

    def moved(value: Any) -> Any:
        return value.to(some_tensor.device) if some_tensor is not None and hasattr(value, "to") else value

    *inputs, labels = batch
    if len(inputs) == 1 and isinstance(inputs[0], Mapping):
        model(**{key: moved(value) for key, value in inputs[0].items()})
    else:
        model(*map(moved, inputs))
    return labels


def _checked(output: torch.Tensor | Unpooled | None, name: str, labels: Any) -> torch.Tensor | Unpooled:
    if output is None:
        raise ValueError(f"layer {name!r} did not run in the forward pass; name one that the model calls")
    if labels is None:
        raise ValueError("forward must return the labels of the batch")
    return output
