"""The engine for Dask arrays. Each primitive is a task for every chunk, run by the engine that suits that chunk."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import array_api_compat as compat
import numpy as np

from gpumi._arrays import HOST, Array, HostArray, Space, call_scope, slices, to_host
from gpumi._columns.coders import Coder, EdgeGroups, Edges, Extent, code_dtype
from gpumi._columns.quantiles import BinRule, distinct_edges
from gpumi._engines.array_api import Engine, LevelSummer, SumGroups
from gpumi._engines.full_gpu import shares_gpu
from gpumi._inputs.block import Block, sample_rows
from gpumi._inputs.chunked import chunks_of, in_tree
from gpumi._inputs.features import Features
from gpumi._statistics.sums import Sums, Wanted
from gpumi._statistics.target import Target

Result = TypeVar("Result")
# It runs on a worker, and is given some of a block's rows and columns. Their positions are their places in the block.
Work = Callable[[Engine, Block, Target], Result]

_GROUP_ELEMENTS = 1 << 23  # of whole columns that one task brings together
_WAVE_ELEMENTS = 1 << 26  # of those that are on their way at once


class _LazySpace(Space):
    """The host, where codes and weights are Dask arrays of NumPy chunks that must not be computed."""

    def put(self, array: Array) -> Array:
        return array if compat.is_dask_array(array) else super().put(array)

    def cast(self, array: Array, dtype: str) -> Array:
        return array.astype(dtype) if compat.is_dask_array(array) else super().cast(array, dtype)

    def lookup(self, table: Array, index: Array) -> Array:
        if not compat.is_dask_array(index):
            return super().lookup(table, index)
        return index.map_blocks(functools.partial(np.take, table), meta=np.empty((0,) * index.ndim, table.dtype))


@dataclass(frozen=True)
class _ChunkTask:
    """Some work, for whatever chunk it is given."""

    work: Work[Any]
    choose: Callable[[Features], Engine]
    dtype: np.dtype[Any]
    n_classes: int

    @shares_gpu
    def run(
        self, chunk: Array, places: range, rows: Any = None, columns: Any = None, codes: Any = None, weights: Any = None
    ) -> Any:
        # Dask takes the dtype that an array declares on trust.
        chunk = chunk if chunk.dtype == self.dtype else chunk.astype(self.dtype)
        block = Block(chunk, places, rows=rows, columns=columns)
        with call_scope():
            engine = self.choose(Features("X", [block], home=Space.of(chunk)))
            codes, weights = (None if each is None else engine.space.put(each) for each in (codes, weights))
            return self.work(engine, block, Target(codes, self.n_classes, weights))


class ChunkedEngine(Engine):
    """Tables, ranges and edges come back to the caller. Codes and weights stay Dask arrays, chunked like the rows."""

    name = "dask"
    takes_rows = False

    def __init__(self, choose: Callable[[Features], Engine]) -> None:
        super().__init__(_LazySpace(np, "cpu"))
        self._choose = choose  # the engine for a chunk
        self.chunk_size = 1 << 62
        self.table_cells = 1 << 24  # each further group of columns costs a pass over the chunks
        self.block_columns = 1 << 18

    def steps(self, block: Block, n_classes: int, *, keeps_codes: bool = False) -> list[Block]:
        """There are few steps, since each reads every chunk."""
        return [block.take_columns(columns) for columns in slices(block.shape[1], self.block_columns)]

    def widest_window(self, n_rows: int, n_classes: int) -> int:
        """Each chunk sends back a table of this width."""
        return min(super().widest_window(n_rows, n_classes), 1 << 16)

    def edges(self, block: Block, bins: BinRule, weights: Array | None, sample: HostArray | None = None) -> EdgeGroups:
        def cut(engine: Engine, part: Block, rows: Target) -> Edges:
            whole = np.arange(part.shape[0]) if rows.weights is None else None  # or it could be sampled again
            edges = Edges.stack([each.to(HOST) for _, each in engine.edges(part, bins, rows.weights, whole)])
            return Edges(edges.values.astype(part.dtype), edges.opens)

        rows, weights = (sample_rows(block.shape[0]), weights) if sample is None else (sample, None)
        yield slice(None), Edges.stack(self._by_columns(block.take_rows(rows), Target(None, 1, weights), cut))

    def extent(self, block: Block) -> Extent:
        found = self._by_chunks(block, Target(None), lambda engine, part, _: engine.extent(part), Extent.union)
        return Extent(*map(np.concatenate, zip(*found, strict=True)))

    def count(self, block: Block, coder: Coder, target: Target) -> Array:
        dtype = "float64" if target.weights is not None else "int32" if block.shape[0] < 2**31 else "int64"

        def count(engine: Engine, part: Block, rows: Target) -> HostArray:
            return to_host(engine.count(part, coder.take(part.positions), rows)).astype(dtype, copy=False)

        return np.concatenate(self._by_chunks(block, target, count, np.add))

    def summing_batches(self, block: Block, cells_each: int) -> Iterator[slice]:
        return self.batches(block.shape[1], cells_each)

    def level_summer(self, block: Block, coder: Coder) -> LevelSummer:
        def add_up(engine: Engine, part: Block, rows: Target) -> HostArray:
            batches = map(part.take_columns, engine.summing_batches(part, 1))
            summers = (engine.level_summer(each, coder.take(each.positions)) for each in batches)
            return np.concatenate([to_host(summer(rows, rows.weights)) for summer in summers])

        def level_sums(groups: Target, values: Array) -> Array:
            rows = Target(groups.codes, groups.n_classes, values)  # the values travel as weights do
            return np.concatenate(self._by_chunks(block, rows, add_up, np.add))

        return level_sums

    def encode(self, block: Block, coder: Coder) -> Array:
        """The codes of a single column, as a Dask array."""
        dtype = code_dtype(coder.n_codes)

        def encode(chunk: Array, task: _ChunkTask) -> HostArray:
            return np.asarray(task.run(chunk, range(1)) if len(chunk) else np.empty(chunk.shape, dtype))

        task = self._task(block, lambda engine, part, _: to_host(engine.encode(part, coder)))
        return block.values.map_blocks(encode, task, meta=np.empty((0, 0), dtype))

    def sort(self, block: Block) -> Array:
        """The block must be a sample of rows."""
        found = self._by_columns(block, Target(None), lambda engine, part, _: to_host(engine.sort(part)))
        return np.concatenate(found).astype(block.dtype, copy=False)

    def distinct(self, block: Block) -> EdgeGroups:
        """The block must be a single column."""

        def listed(engine: Engine, part: Block, rows: Target) -> HostArray:
            return np.unique(to_host(part.read()))

        (values,) = self._by_chunks(block, Target(None), listed, np.union1d)
        yield slice(None), distinct_edges(values[None, :])

    def _sums_by_sorting(self, block: Block, target: Target, wanted: Wanted) -> SumGroups:
        """Each column is sorted whole, on one worker."""
        outline = replace(target, codes=None, weights=None, strata=None)

        def sort(engine: Engine, part: Block, rows: Target) -> list[tuple[HostArray, Sums]]:
            found = []
            own = replace(outline, codes=rows.codes, weights=rows.weights)
            for columns, sums in engine.sums(part, None, own, wanted):
                if rows.weights is None:  # an ID's levels would be as many as its rows
                    sizes, repeats = sums.margins.packed()
                    sums = replace(sums, level_counts=sizes, level_repeats=repeats)
                found.append((part.positions[columns], sums.mapped(to_host, Target(None))))
            return found

        for places, sums in itertools.chain(*self._by_columns(block, target, sort)):
            yield places, sums.mapped(np.asarray, target)

    def _by_columns(self, block: Block, target: Target, work: Work[Result]) -> list[Result]:
        """`work` for groups of columns, in order. Each group's rows are brought together on one worker."""
        from dask import compute, delayed

        run = functools.partial(delayed(_ChunkTask.run), self._task(block, work, target.n_classes))
        row_chunks = _row_chunks(block)
        codes, weights = (
            None if parts[0] is None else _brought_together(parts, row_chunks)
            for parts in _target_chunks(target, block)
        )
        results: list[Result] = []
        wave = []
        n_elements = 0
        for chunks, places, columns in _column_chunks(block):
            for group in slices(len(columns), _GROUP_ELEMENTS // block.shape[0]):
                values = _brought_together(chunks, row_chunks, columns[group])
                wave.append(run(values, places[group], codes=codes, weights=weights))
                n_elements += len(places[group]) * block.shape[0]
                if n_elements >= _WAVE_ELEMENTS:
                    results += compute(*wave)
                    wave = []
                    n_elements = 0
        return [*results, *compute(*wave)]

    def _by_chunks(self, block: Block, target: Target, work: Work[Result], combine: Callable[..., Any]) -> list[Result]:
        """For each chunk of columns, the results of `work` on its chunks of rows, combined in a tree."""
        from dask import compute, delayed

        run = functools.partial(delayed(_ChunkTask.run), self._task(block, work, target.n_classes))
        row_chunks = _row_chunks(block)
        codes, weights = _target_chunks(target, block)
        trees = []
        for chunks, places, columns in _column_chunks(block):
            chosen = None if block.columns is None else columns
            parts = [run(chunks[i], places, rows, chosen, codes[i], weights[i]) for i, rows in row_chunks]
            trees.append(in_tree(combine, parts))
        return list(compute(*trees))

    def _task(self, block: Block, work: Work[Any], n_classes: int = 1) -> Any:
        """A delayed `_ChunkTask`, which is in the graph once, however many chunks it serves."""
        from dask import delayed

        return delayed(_ChunkTask(work, self._choose, block.values.dtype, n_classes), traverse=False)


def _target_chunks(target: Target, block: Block) -> Iterator[HostArray]:
    """The codes and the weights, or None, by chunk of rows. Those that were worked out on the host are cut to fit."""
    import dask.array as da

    sizes = block.values.chunks[0]
    for rows in (target.codes, target.weights):
        if isinstance(rows, np.ndarray):
            rows = da.from_array(rows, (sizes, *rows.shape[1:]), name=False)
        yield np.full(len(sizes), None) if rows is None else chunks_of(rows).ravel()


def _shares(sizes: Sequence[int], chosen: HostArray) -> Iterator[tuple[int, range, HostArray]]:
    """For each chunk that holds any of the `chosen`: its number, which of them those are, and their places in it."""
    starts = np.cumsum([0, *sizes])
    bounds = np.searchsorted(chosen, starts)
    for number in np.flatnonzero(np.diff(bounds)).tolist():
        first, stop = bounds[number : number + 2]
        yield number, range(first, stop), chosen[first:stop] - starts[number]


def _row_chunks(block: Block) -> list[tuple[int, HostArray | None]]:
    sizes = block.values.chunks[0]
    if block.rows is None:
        return [(number, None) for number, size in enumerate(sizes) if size]
    return [(number, rows) for number, _, rows in _shares(sizes, block.rows)]


def _column_chunks(block: Block) -> Iterator[tuple[HostArray, range, HostArray]]:
    grid = chunks_of(block.values)
    chosen = np.arange(block.shape[1]) if block.columns is None else block.columns
    return ((grid[:, number], places, columns) for number, places, columns in _shares(block.values.chunks[1], chosen))


def _brought_together(chunks: HostArray, row_chunks: list[tuple[int, Any]], columns: HostArray | None = None) -> Any:
    """Some rows of each chunk, as one delayed array."""
    from dask import delayed

    return delayed(_joined)(*(delayed(_pick)(chunks[i], rows, columns) for i, rows in row_chunks))


def _pick(chunk: Array, rows: HostArray | None, columns: HostArray | None) -> Array:
    """Columns are copied, so that their chunk can be let go."""
    if columns is None:
        return chunk if rows is None else chunk[rows]
    return Block(chunk, columns, rows=rows, columns=columns).gather()


def _joined(*parts: Array) -> Array:
    is_masked = any(isinstance(part, np.ma.MaskedArray) for part in parts)
    concat: Any = np.ma.concatenate if is_masked else Space.of(parts[0]).xp.concat
    return concat(parts, axis=0)
