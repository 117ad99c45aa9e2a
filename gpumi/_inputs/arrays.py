"""Arrays of any library, and nested lists, as features."""

from __future__ import annotations

import sys
from collections import UserList, deque
from dataclasses import replace
from typing import Any

import array_api_compat as compat
import numpy as np

from gpumi._arrays import Array, HostArray, Space, slices, unsharded
from gpumi._inputs.block import Block
from gpumi._inputs.containers import Dataset, is_anndata
from gpumi._inputs.features import Features
from gpumi._inputs.lists import list_as_array
from gpumi._inputs.markers import NO_MARKERS, Markers
from gpumi._inputs.objects import EXACT_IN_FLOAT64, label_codes, read_objects, read_ranks, with_columns

_TEXT_CHUNK = 1 << 20  # strings sorted at a time


def is_dask(data: Any) -> bool:
    """Whether it is one of Dask's collections, or another library's array that wraps one."""
    if not hasattr(type(data), "__dask_graph__"):
        return False
    return type(data).__module__.startswith("dask") or data.__dask_graph__() is not None


def is_dask_frame(data: Any) -> bool:
    """Whether it is a Dask dataframe or series."""
    return is_dask(data) and hasattr(type(data), "to_dask_array")


def refuse_dask(data: Any, argument: str) -> None:
    if is_dask(data):
        raise TypeError(
            f"{argument} is a Dask collection, which this call would have to compute whole. Dask arrays go in "
            "score_features, mutual_info and the entropies, and a Dask dataframe as the X of score_features; "
            f"otherwise pass {argument}.compute(), if that fits in memory"
        )


def as_array(data: Any, argument: str) -> Array:
    """`data` as an array of some library, with no copy if it is one."""
    if type(data) is np.ndarray:
        return data
    refuse_dask(data, argument)
    if isinstance(data, Dataset) or is_anndata(data):  # NumPy would walk an AnnData cell by cell
        raise TypeError(f"{argument} must be an array or a dataframe here, such as an AnnData's .X or .to_df()")
    if isinstance(data, np.ma.MaskedArray):
        return data if np.ma.is_masked(data) else np.asarray(data)
    if compat.is_torch_array(data):
        return data.detach().resolve_neg()
    if compat.is_array_api_obj(data) and not isinstance(data, np.ndarray | np.generic):
        return unsharded(data)
    is_list = isinstance(data, list | tuple | deque | UserList)
    return list_as_array(data, argument) if is_list else np.asarray(data)


def plain_form(data: Any) -> tuple[Any, ...] | None:
    """All that decides how a dense array of numbers or booleans is read, but its length. None for anything else."""
    if type(data) is np.ndarray:
        is_plain = data.dtype.kind in "biuf"
    elif compat.is_torch_array(data):
        is_plain = data.layout == sys.modules["torch"].strided and not data.is_nested
    else:
        is_plain = compat.is_cupy_array(data) or compat.is_jax_array(data)
    return (type(data), data.dtype, data.device, data.ndim, data.shape[1:]) if is_plain else None


def check_shape(shape: tuple[int, ...], argument: str) -> None:
    if len(shape) not in (1, 2):
        mend = f"; reshape it, as in {argument}.reshape(len({argument}), -1)" if shape else ""
        raise ValueError(f"{argument} must be 1-D or 2-D (rows x columns), not {len(shape)}-D{mend}")
    if 0 in shape:
        raise ValueError(f"{argument} is empty (shape {tuple(shape)}); it needs a row and a column")


def read_array(data: Any, argument: str, markers: Markers = NO_MARKERS) -> Features:
    values = as_array(data, argument)
    if values.ndim == 0 and isinstance(values, np.ndarray) and values.dtype == object:
        raise ValueError(f"{argument} must be an array, a list or a dataframe, not {type(values.item()).__name__}")
    check_shape(values.shape, argument)
    is_vector = values.ndim == 1
    values = values[:, None] if is_vector else values
    home = Space.of(values)
    features = Features(argument, [Block.of(values)], is_vector, home)
    if values.dtype.kind == "c" if home.is_host else "complex" in str(values.dtype):
        raise TypeError(f"{argument} is complex; pass its magnitude, or its two parts as columns")
    if values.dtype == home.xp.bool:
        return replace(features, blocks=[Block.of(values, "labels")])
    return _read_numpy(values, features, markers) if home.is_host else features


def _read_numpy(values: HostArray, features: Features, markers: Markers) -> Features:
    kind = values.dtype.kind
    masked = isinstance(values, np.ma.MaskedArray)
    if values.dtype.names:
        raise TypeError(f"{features.argument} is a structured array; pass it as a dataframe")
    if kind in "mM":
        return replace(features, blocks=[Block.of(values, "times")])
    if kind in "US" and not masked:
        return _read_text(values, features)
    if kind in "USOT":  # a masked array's tolist() gives None for masked entries
        columns = [read_objects(each, features.describe(j), markers) for j, each in enumerate(values.T)]
    elif masked and kind in "iu" and max(-int(values.data.min()), int(values.data.max())) > EXACT_IN_FLOAT64:  # type: ignore[attr-defined]
        columns = [read_ranks(np.asarray(each), np.ma.getmaskarray(each)) for each in values.T]
    elif np.can_cast(values.dtype, np.longdouble):
        return features
    else:
        raise TypeError(f"{features.argument} has dtype {values.dtype}; pass numbers, strings or dates")
    return with_columns(replace(features, blocks=[]), columns, range(len(columns)))


def _read_text(values: HostArray, features: Features) -> Features:
    """Neighbouring columns share a vocabulary, so that one sort serves them all."""
    blocks = []
    labels = {}
    for part in slices(values.shape[1], _TEXT_CHUNK // len(values)):
        text = values[:, part]
        chunks = list(slices(len(text), _TEXT_CHUNK))
        vocabulary = np.unique(np.concatenate([np.unique(text[rows]) for rows in chunks]))
        codes = [label_codes(np.searchsorted(vocabulary, text[rows]), len(vocabulary)) for rows in chunks]
        blocks.append(Block(np.concatenate(codes), np.arange(part.start, part.stop), "labels"))
        labels.update(dict.fromkeys(range(part.start, part.stop), vocabulary))
    return replace(features, blocks=blocks, labels=labels)
