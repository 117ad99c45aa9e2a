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
from gpumi._columns.quantiles import Bins, distinct_edges
from gpumi._engines.array_api import Engine, LevelSummer, SumGroups
from gpumi._engines.full_gpu import shares_gpu
from gpumi._inputs.block import Block, sample_rows
from gpumi._inputs.chunked import chunks_of, in_tree
from gpumi._inputs.features import Features
from gpumi._statistics.sums import Sums, Wanted
from gpumi._statistics.target import Target

Result = TypeVar("Result")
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
class _Task:
    """Some work, on some columns of whatever chunk it is given."""

    work: Work[Any]
    choose: Callable[[Features], Engine]
    dtype: np.dtype[Any]
    positions: HostArray
    columns: HostArray | None = None
    n_classes: int = 1

    @shares_gpu
    def run(self, chunk: Array, rows: HostArray | None = None, codes: Any = None, weights: Any = None) -> Any:
        # Dask takes the dtype that an array declares on trust.
        chunk = chunk if chunk.dtype == self.dtype else chunk.astype(self.dtype)
        block = Block(chunk, self.positions, rows=rows, columns=self.columns)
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
        """Few, since each reads every chunk."""
        return [block.take_columns(columns) for columns in slices(block.shape[1], self.block_columns)]

    def widest_window(self, n_rows: int, n_classes: int) -> int:
        """Each chunk sends back a table of this width."""
        return min(super().widest_window(n_rows, n_classes), 1 << 16)

    def edges(self, block: Block, bins: Bins, weights: Array | None, sample: HostArray | None = None) -> EdgeGroups:
        rows, weights = (sample_rows(block.shape[0]), weights) if sample is None else (sample, None)
        found = self.on_columns(block.take_rows(rows), Target(None, 1, weights), functools.partial(_edges, bins))
        yield slice(None), Edges.stack(found)

    def extent(self, block: Block) -> Extent:
        found = self._reduced(block, Target(None), lambda _: _extent, _union)
        return Extent(*map(np.concatenate, zip(*found, strict=True)))

    def count(self, block: Block, coder: Coder, target: Target) -> Array:
        dtype = "float64" if target.weights is not None else "int32" if block.shape[0] < 2**31 else "int64"
        tables = self._reduced(block, target, lambda at: functools.partial(_count, coder.take(at), dtype), _sum)
        return np.concatenate(tables)

    def summing_batches(self, block: Block, cells_each: int) -> Iterator[slice]:
        return self.batches(block.shape[1], cells_each)

    def level_summer(self, block: Block, coder: Coder) -> LevelSummer:
        def level_sums(groups: Target, values: Array) -> Array:
            rows = Target(groups.codes, groups.n_classes, values)  # the values travel as weights do
            sums = self._reduced(block, rows, lambda at: functools.partial(_level_sums, coder.take(at)), _sum)
            return np.concatenate(sums)

        return level_sums

    def encode(self, block: Block, coder: Coder) -> Array:
        """For a single column."""
        task = self._task(block, functools.partial(_encode, coder), block.positions)
        return block.values.map_blocks(
            _encode_chunk, _as_node(task), code_dtype(coder.n_codes), meta=np.empty((0, 0), code_dtype(coder.n_codes))
        )

    def sort(self, block: Block) -> Array:
        """For a sample of rows."""
        return np.concatenate(self.on_columns(block, Target(None), _sort))

    def distinct(self, block: Block) -> EdgeGroups:
        """For a single column."""
        (values,) = self._reduced(block, Target(None), lambda _: _distinct, _united)
        yield slice(None), distinct_edges(values[None, :])

    def _sums_by_sorting(self, block: Block, target: Target, wanted: Wanted) -> SumGroups:
        """Each column whole, on one worker."""
        work = functools.partial(_sorted_sums, replace(target, codes=None, weights=None, strata=None), wanted)
        for positions, sums in itertools.chain(*self.on_columns(block, target, work)):
            yield np.searchsorted(block.positions, positions), sums.mapped(np.asarray, target)

    def on_columns(self, block: Block, target: Target, work: Work[Result]) -> list[Result]:
        """`work` for groups of columns, in order. Each group's rows are brought together on one worker."""
        from dask import compute, delayed

        row_chunks = list(_row_chunks(block))
        whole_target = [
            None if parts is None else delayed(_joined)(*(delayed(_at)(parts[i], rows) for i, rows in row_chunks))
            for parts in _target_chunks(target, block)
        ]
        results: list[Result] = []
        wave, n_elements = [], 0
        for chunks, places, columns in _column_chunks(block):
            for group in slices(len(columns), _GROUP_ELEMENTS // block.shape[0]):
                positions = block.positions[places][group]
                picks = [delayed(_pick)(chunks[i], rows, columns[group]) for i, rows in row_chunks]
                task = _as_node(replace(self._task(block, work, positions), n_classes=target.n_classes))
                wave.append(delayed(_Task.run)(task, delayed(_joined)(*picks), None, *whole_target))
                n_elements += len(positions) * block.shape[0]
                if n_elements >= _WAVE_ELEMENTS:
                    results += compute(*wave)
                    wave, n_elements = [], 0
        return [*results, *compute(*wave)]

    def _task(self, block: Block, work: Work[Any], positions: HostArray) -> _Task:
        return _Task(work, self._choose, block.values.dtype, positions)

    def _reduced(
        self, block: Block, target: Target, work_for: Callable[[slice], Work[Result]], combine: Callable[..., Result]
    ) -> Sequence[Result]:
        """For each chunk of columns, the results of its chunks of rows, combined in a tree."""
        from dask import compute, delayed

        target_chunks, row_chunks, trees = _target_chunks(target, block), list(_row_chunks(block)), []
        for chunks, places, columns in _column_chunks(block):
            task = replace(self._task(block, work_for(places), block.positions[places]), n_classes=target.n_classes)
            node = _as_node(task if block.columns is None else replace(task, columns=columns))
            parts = [
                delayed(_Task.run)(
                    node, chunks[i], rows, *(each if each is None else each[i] for each in target_chunks)
                )
                for i, rows in row_chunks
            ]
            trees.append(in_tree(combine, parts))
        return list(compute(*trees))


def _as_node(task: _Task) -> Any:
    """In the graph once, however many chunks it serves."""
    from dask import delayed

    return delayed(task, traverse=False)


def _target_chunks(target: Target, block: Block) -> list[HostArray | None]:
    """The codes and the weights, by chunk of rows. Those that were worked out on the host are cut to fit."""
    import dask.array as da

    def cut(rows: Array) -> HostArray:
        if not compat.is_dask_array(rows):
            rows = da.from_array(rows, (block.values.chunks[0], *rows.shape[1:]), name=False)
        return chunks_of(rows).ravel()

    return [None if each is None else cut(each) for each in (target.codes, target.weights)]


def _shares(sizes: Sequence[int], chosen: HostArray) -> Iterator[tuple[int, slice, HostArray]]:
    """For each chunk that holds any of the `chosen`: its number, which of them those are, and their places in it."""
    starts = np.cumsum([0, *sizes])
    bounds = np.searchsorted(chosen, starts)
    for number in np.flatnonzero(np.diff(bounds)).tolist():
        own = slice(bounds[number], bounds[number + 1])
        yield number, own, chosen[own] - starts[number]


def _row_chunks(block: Block) -> Iterator[tuple[int, HostArray | None]]:
    sizes = block.values.chunks[0]
    if block.rows is None:
        return ((number, None) for number, size in enumerate(sizes) if size)
    return ((number, rows) for number, _, rows in _shares(sizes, block.rows))


def _column_chunks(block: Block) -> Iterator[tuple[HostArray, slice, HostArray]]:
    grid, chosen = chunks_of(block.values), np.arange(block.shape[1]) if block.columns is None else block.columns
    return ((grid[:, number], places, columns) for number, places, columns in _shares(block.values.chunks[1], chosen))


# What runs on the workers.


def _extent(engine: Engine, block: Block, _: Target) -> Extent:
    return engine.extent(block)


def _union(*extents: Extent) -> Extent:
    return functools.reduce(Extent.union, extents)


def _count(coder: Coder, dtype: str, engine: Engine, block: Block, target: Target) -> HostArray:
    return to_host(engine.count(block, coder, target)).astype(dtype, copy=False)


def _level_sums(coder: Coder, engine: Engine, block: Block, rows: Target) -> HostArray:
    def level_sums(columns: slice) -> HostArray:
        return to_host(engine.level_summer(block.take_columns(columns), coder.take(columns))(rows, rows.weights))

    return np.concatenate(list(map(level_sums, engine.summing_batches(block, 1))))


def _sum(*tables: HostArray) -> HostArray:
    return functools.reduce(np.add, tables)


def _encode(coder: Coder, engine: Engine, block: Block, _: Target) -> HostArray:
    return to_host(engine.encode(block, coder))


def _encode_chunk(chunk: Array, task: _Task, dtype: str) -> HostArray:
    return np.asarray(task.run(chunk) if len(chunk) else np.empty(chunk.shape, dtype))


def _sort(engine: Engine, block: Block, _: Target) -> HostArray:
    return to_host(engine.sort(block)).astype(block.dtype, copy=False)


def _distinct(_: Engine, block: Block, __: Target) -> HostArray:
    return np.unique(to_host(block.read()))


def _edges(bins: Bins, engine: Engine, sample: Block, target: Target) -> Edges:
    rows = np.arange(sample.shape[0]) if target.weights is None else None  # or a large sample would be sampled again
    edges = Edges.stack([each.to(HOST) for _, each in engine.edges(sample, bins, target.weights, rows)])
    return Edges(edges.values.astype(sample.dtype), edges.opens)


def _sorted_sums(
    outline: Target, wanted: Wanted, engine: Engine, block: Block, target: Target
) -> list[tuple[HostArray, Sums]]:
    found = []
    for columns, sums in engine.sums(block, None, replace(outline, codes=target.codes, weights=target.weights), wanted):
        if target.weights is None:  # an ID's levels would be as many as its rows
            sizes, repeats = sums.margins.packed()
            sums = replace(sums, level_counts=sizes, level_repeats=repeats)
        found.append((block.positions[columns], sums.mapped(to_host, Target(None))))
    return found


def _united(*values: HostArray) -> HostArray:
    return np.unique(np.concatenate(values))


def _at(chunk: HostArray, rows: HostArray | None) -> HostArray:
    return chunk if rows is None else chunk[rows]


def _pick(chunk: Array, rows: HostArray | None, columns: HostArray) -> Array:
    """A copy, so that the chunk can be let go."""
    return Block(chunk, columns, rows=rows, columns=columns).gather()


def _joined(*parts: Array) -> Array:
    is_masked = any(isinstance(part, np.ma.MaskedArray) for part in parts)
    concat: Any = np.ma.concatenate if is_masked else Space.of(parts[0]).xp.concat
    return concat(parts, axis=0)
