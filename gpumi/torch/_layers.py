"""One pass over a loader, which hands what some layers give to accumulators or to `score_set`."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import nn

from gpumi._api.accumulator import Accumulator
from gpumi._api.sets import SetScore, score_set
from gpumi._api.target_accumulator import TargetAccumulator
from gpumi._arrays import to_host
from gpumi._inputs.arrays import as_array
from gpumi._inputs.features import nearest_name_hint
from gpumi._inputs.options import check_choice, is_integer
from gpumi.torch._pooling import MEND, POOLINGS, TELLING, FeatureAxis, Pooling, Positions, find_mask, kept_of
from gpumi.torch._sample import RowSample

Layer: TypeAlias = str | nn.Module
Forward = Callable[[Any, Any], Any]


def score_layers(
    model: nn.Module, loader: Iterable[Any], layers: Layer | Iterable[Layer], **keywords: Any
) -> dict[str, Any]:
    """Score the units of some layers against the labels, in one pass. The result is keyed by the layers' names.

    Each layer gets `FeatureScores`; or `TargetScores`, if a sample or token has several labels.
    The model runs in evaluation mode without gradients, and is left as it was found, also after an error.

    Parameters
    ----------
    loader
        Gives `(inputs, labels)`, `(input, ..., labels)`, or a mapping with "labels" among its keys. Inputs are
        moved to the model's device, and a mapping of them is passed as keywords.
    layers
        Names from `model.named_modules()`, patterns such as "encoder.layer.*", modules, or a `ModuleList`.
    pooling
        What becomes of spatial or token axes: their "mean" or "max", the "first" or "last" position, a column for
        every position ("flatten"), or a function from the layer's output to (samples, features). With "tokens", each
        position is a row, with labels of its own. "auto" is that if the labels have the positions' shape, else "mean".
        Padding is left out if the batch or the model's call has an `attention_mask` or `src_key_padding_mask`.
    feature_axis
        1 for channels, -1 for tokens. None follows the latest convolution, linear layer or normalization.
    forward
        For other kinds of batch: `forward(model, batch)` runs the model once and returns the labels.
    **keywords
        Those of `Accumulator`.
    """
    found = accumulate_layers(model, loader, layers, **keywords)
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
    """Each layer's accumulator, to merge across ranks or to save. The arguments are those of `score_layers`."""
    modules = _find_layers(model, layers)
    accumulators: dict[str, Any] = {name: Accumulator(**keywords) for name in modules}
    with contextlib.closing(_layer_rows(model, loader, modules, pooling, feature_axis, forward)) as batches:
        for number, (name, X, y, _) in enumerate(batches):
            if number < len(modules) and np.shape(y)[1:] not in ((), (1,)):
                accumulators[name] = TargetAccumulator(**keywords)
            accumulators[name].update(X, y)
    return accumulators


def rank_layers(
    model: nn.Module,
    loader: Iterable[Any],
    layers: Layer | Iterable[Layer],
    *,
    pooling: Pooling = "auto",
    feature_axis: int | None = None,
    forward: Forward | None = None,
    max_rows: int = 16_384,
    **keywords: Any,
) -> dict[str, SetScore]:
    """What each layer as a whole says about the label, best first. It takes what `score_layers` takes.

    One pass keeps a random sample of `max_rows` rows of each layer on its device. Those go to `score_set` with the
    `keywords`, and the tokens of one sample are a group.
    """
    if not is_integer(max_rows) or max_rows < 1:
        raise ValueError(f"max_rows must be a whole number, 1 or more, not {max_rows!r}")
    score_set([0], [0], **keywords)  # a wrong keyword is better refused before the pass
    modules = _find_layers(model, layers)
    kept = {name: RowSample(max_rows) for name in modules}
    with contextlib.closing(_layer_rows(model, loader, modules, pooling, feature_axis, forward)) as batches:
        for name, X, y, samples in batches:
            if np.shape(y)[1:] not in ((), (1,)):
                raise ValueError("rank_layers takes one label for each sample or token; pick one in the loader")
            kept[name].add(X, *(np.array(to_host(as_array(each, "labels"))) for each in (y, samples)))
    scores = {}
    for name in modules:
        X, y, samples = kept.pop(name).rows()
        groups = samples if len(np.unique(samples)) < len(samples) else None
        with torch.autocast(X.device.type, enabled=False):
            scores[name] = score_set(X, y, groups=groups, **keywords)
    return dict(sorted(scores.items(), key=lambda item: -item[1].score))


def _layer_rows(
    model: nn.Module, loader: Any, modules: dict[str, nn.Module], pooling: Pooling, axis: int | None, forward: Any
) -> Generator[tuple[str, torch.Tensor, Any, Any], None, None]:
    """For each batch and layer: the name, the rows, their labels and their samples' numbers. Closing it unhooks."""
    if not callable(pooling):
        check_choice("pooling", pooling, POOLINGS)
    feature_axis = FeatureAxis(axis)
    poolings = dict.fromkeys(modules, pooling)
    outputs: dict[str, torch.Tensor | Positions] = {}
    mask = None
    parameters = _parameter_names(model)

    def note_mask(_module: nn.Module, arguments: tuple[Any, ...], named: dict[str, Any]) -> None:
        nonlocal mask
        passed = find_mask(dict(zip(parameters, arguments, strict=False)) | named)
        mask = mask if passed is None else passed

    def keep(name: str, _module: nn.Module, _inputs: Any, output: Any) -> None:
        if name in outputs:
            raise ValueError(f"layer {name!r} runs more than once in a forward pass; name a module that runs once")
        outputs[name] = kept_of(output, name, poolings[name], feature_axis, mask)

    def rows_of(name: str, labels: Any) -> tuple[torch.Tensor, Any, Any]:
        """A layer's rows, labels and samples. The first batch settles "auto"."""
        if (output := outputs.pop(name, None)) is None:
            raise ValueError(f"layer {name!r} did not run in the forward pass; name one that the model calls")
        if poolings[name] == "auto":
            poolings[name] = "tokens" if isinstance(output, Positions) and output.has_tokens_of(labels) else "mean"
        if isinstance(output, Positions) and poolings[name] == "tokens":
            return output.tokens(labels)
        output = output.pooled("mean") if isinstance(output, Positions) else output
        if len(output) != len(labels):
            raise ValueError(f"layer {name!r} gives {len(output)} rows for {len(labels)} labels; {MEND}")
        return output, labels, np.arange(len(labels))

    with contextlib.ExitStack() as stack:
        stack.enter_context(_evaluating(model))
        stack.enter_context(model.register_forward_pre_hook(note_mask, with_kwargs=True))
        for module in (each for each in model.modules() if isinstance(each, TELLING) and axis is None):
            stack.enter_context(module.register_forward_hook(feature_axis.hook))
        for name, module in modules.items():
            stack.enter_context(module.register_forward_hook(functools.partial(keep, name)))
        n_samples = 0
        for batch in loader:
            mask = find_mask(batch)
            with torch.no_grad():
                labels = (forward or _forward)(model, batch)
            if labels is None:
                raise ValueError("forward must return the labels of the batch")
            for name in modules:
                X, y, samples = rows_of(name, labels)
                yield name, X, y, samples + n_samples
            n_samples += len(labels)


def _parameter_names(model: nn.Module) -> list[str]:
    """The parameters of the user's own `forward`, inside any wrapper of DistributedDataParallel or torch.compile."""
    while isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        model = model.module
    return list(inspect.signature(getattr(model, "_orig_mod", model).forward).parameters)


def _find_layers(model: nn.Module, layers: Layer | Iterable[Layer]) -> dict[str, nn.Module]:
    by_name = dict(model.named_modules(remove_duplicate=False))
    names = {id(module): name for name, module in reversed(by_name.items())}
    found: dict[str, nn.Module] = {}
    is_single = isinstance(layers, str | nn.Module) and not isinstance(layers, nn.ModuleList)
    for layer in [layers] if is_single else layers:
        name = layer if isinstance(layer, str) else names.get(id(layer))
        if name is None:
            raise ValueError(f"layers lists a {type(layer).__name__} that is neither a name nor a part of the model")
        matches = [name] if name in by_name else _matching(name, list(by_name)[1:])
        if not matches:
            hint = nearest_name_hint(name, list(by_name)[1:]).replace("the columns are", "its layers are")
            raise ValueError(f"the model has no layer {name!r}; {hint}")
        for match in matches:  # a ModuleList never runs, so it stands for its members
            members = _matching(f"{match}.*", by_name) if isinstance(by_name[match], nn.ModuleList) else [match]
            found |= {each: by_name[each] for each in members}
    if not found:
        raise ValueError("layers is empty; name at least one of model.named_modules()")
    return found


def _matching(pattern: str, names: Iterable[str]) -> list[str]:
    """A star does not cross a dot, or it would take in every part of a block."""
    return [name for name in names if name.count(".") == pattern.count(".") and fnmatchcase(name, pattern)]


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
    if isinstance(batch, Mapping) and "labels" in batch:
        batch = ({key: value for key, value in batch.items() if key != "labels"}, batch["labels"])
    if not isinstance(batch, tuple | list) or len(batch) < 2:
        raise TypeError(
            f"loader must give (inputs, labels) or a mapping with 'labels', not this {type(batch).__name__}; for "
            "other batches pass forward=, a function of the model and a batch that runs it and returns the labels"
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
