"""Dask arrays as features. Only `copied` brings chunks to the calling process."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple, Self

import array_api_compat as compat
import numpy as np

from gpumi._arrays import HOST, Array, HostArray, Space, to_host
from gpumi._inputs.arrays import check_shape, is_dask_frame, read_array
from gpumi._inputs.block import Block
from gpumi._inputs.features import Features
from gpumi._inputs.markers import NO_MARKERS, Markers
from gpumi._inputs.objects import read_objects
from gpumi._inputs.read import read_features

_BRANCHES = 4  # of each step in a tree of tasks


class KeptRows(NamedTuple):
    """A choice of rows that stays with the workers."""

    mask: Array  # Dask, 1-D
    sizes: tuple[int, ...]  # of the chunks, once it is applied

    def of(self, values: Array) -> Array:
        import dask.array as da

        axes = "ij"[: values.ndim]
        return da.blockwise(
            _kept, axes, values, axes, self.mask, "i", adjust_chunks={"i": self.sizes}, meta=values._meta
        )


@dataclass(frozen=True)
class ChunkedBlock(Block):
    """`values` is a Dask array. All blocks of a call have the same chunks of rows."""

    def take_rows(self, index: HostArray | KeptRows | None) -> Self:
        return replace(self, values=index.of(self.values)) if isinstance(index, KeptRows) else super().take_rows(index)

    @property
    def specimen(self) -> Array:
        return self.values._meta

    def marked(self, markers: tuple[Any, ...]) -> Self:
        meta = _with_gaps(self.values._meta, markers)
        return replace(self, values=self.values.map_blocks(_with_gaps, markers=markers, meta=meta))

    def columns_where(self, test: Callable[[Array], Array]) -> HostArray:
        values = self.values if self.columns is None else self.values[:, self.columns]
        return np.asarray(self.positions[to_host(test(values).any(axis=0).compute())])

    def copied(self, *, to_the_host: bool = False) -> Block:
        """A copy of a few columns, which are computed."""
        return Block(self.values.compute(), self.origin, rows=self.rows, columns=self.columns).copied(to_the_host=True)

    def gather(self, rows: slice | None = None) -> Array:
        raise TypeError("this would compute a whole Dask array at once; call .compute() on it if it fits in memory")


def in_tree(combine: Callable[[Any, Any], Any], parts: Sequence[Any]) -> Any:
    """A delayed `reduce(combine, parts)`, a few neighbours at a time."""
    from dask import delayed

    combined = delayed(lambda *group: reduce(combine, group))  # not a list, whose graph Dask would optimize each time
    while len(parts) > 1:
        groups = (parts[start : start + _BRANCHES] for start in range(0, len(parts), _BRANCHES))
        parts = [combined(*group) if len(group) > 1 else group[0] for group in groups]
    return parts[0]


def chunks_of(values: Array) -> HostArray:
    """The delayed chunks. They are not fused with what makes them, so that arrays with a common source share it."""
    return np.asarray(values.to_delayed(optimize_graph=False))


def alike_if_chunked(markers: Markers = NO_MARKERS, /, **arguments: Any) -> dict[str, Any]:
    """The arguments as features in the same chunks of rows if any is a Dask array, or else as they are. None stays."""
    chunked = [name for name, data in arguments.items() if compat.is_dask_array(data)]
    if not chunked:
        return arguments
    read = {}
    for name, data in arguments.items():
        reader = _read_dask if name in chunked else _read_other
        if data is not None:
            read[name] = reader(data, name, NO_MARKERS if name.endswith("_weight") else markers)
    widest = max((read[name] for name in chunked), key=lambda features: features.n_columns)
    for features in read.values():
        widest.check_same_length(features)
    sizes = widest.blocks[0].values.chunks[0]
    return arguments | {
        name: replace(features, blocks=[_in_chunks(block, sizes) for block in features.blocks], home=HOST)
        for name, features in read.items()
    }


def _read_other(data: Any, argument: str, markers: Markers) -> Features:
    if is_dask_frame(data):
        raise TypeError(
            f"{argument} is a Dask dataframe or series beside a Dask array; pass {argument}.to_dask_array(lengths=True)"
        )
    features = read_features(data, argument, markers)
    if any(block.is_sparse for block in features.blocks):
        raise TypeError(f"{argument} is sparse, which cannot go beside a Dask array; call .compute() on that")
    return features


def _read_dask(values: Array, argument: str, markers: Markers) -> Features:
    check_shape(values.shape, argument)
    if any(map(math.isnan, values.shape)):
        raise ValueError(f"{argument} has chunks of unknown size; call {argument}.compute_chunk_sizes() first")
    if not (isinstance(values._meta, np.ndarray) or compat.is_cupy_array(values._meta)):
        raise TypeError(f"{argument} has chunks of type {type(values._meta).__name__}; they must be NumPy or CuPy")
    is_vector = values.ndim == 1
    values = values[:, None] if is_vector else values
    if values.dtype.kind in "USOT":
        return replace(_read_labels(values, argument, markers), is_vector=is_vector)
    kind = read_array(np.zeros(1, values.dtype), argument).blocks[0].kind
    return Features(argument, [ChunkedBlock.of(values, kind)], is_vector)


def _read_labels(values: Array, argument: str, markers: Markers) -> Features:
    """The distinct values come to the caller, and go back to the workers as a table of numbers."""
    from dask import delayed

    if values.dtype.kind == "O" and values.shape[1] > 1:
        raise TypeError(f"{argument} is a Dask array of Python objects; give it a dtype, or use a Dask dataframe")
    distinct = delayed(lambda chunk: set(chunk.ravel().tolist()))
    items = list(in_tree(set.union, [distinct(chunk) for chunk in chunks_of(values).ravel()]).compute())
    column = read_objects(np.fromiter([*items, None], object, len(items) + 1), argument, markers)
    table = dict(zip(items, column.values, strict=False))
    missing = column.values[-1]
    numbers = values.map_blocks(_looked_up, delayed(table.get), missing=missing, meta=np.empty((0, 0), missing.dtype))
    labels = {} if column.labels is None else dict.fromkeys(range(values.shape[1]), column.labels)
    return Features(argument, [ChunkedBlock.of(numbers, column.kind)], labels=labels)


def _looked_up(chunk: HostArray, get: Callable[[Any, Any], Any], missing: Any) -> HostArray:
    return np.array([get(item, missing) for item in chunk.ravel().tolist()], missing.dtype).reshape(chunk.shape)


def _in_chunks(block: Block, sizes: tuple[int, ...]) -> ChunkedBlock:
    import dask.array as da

    if isinstance(block, ChunkedBlock):
        return replace(block, values=block.values.rechunk({0: sizes}))
    return ChunkedBlock(da.from_array(to_host(block.read()), (sizes, -1), name=False), block.positions, block.kind)


def _with_gaps(chunk: Array, markers: tuple[Any, ...]) -> Array:
    return Block.of(chunk).marked(markers).read()


def _kept(chunk: Array, mask: HostArray) -> Array:
    return chunk if mask.all() else chunk[Space.of(chunk).put(mask)]
