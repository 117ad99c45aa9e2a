"""Finds the bin edges of a block."""

from __future__ import annotations

import functools

import numpy as np

from gpumi._arrays import HOST, Array, slices
from gpumi._columns.coders import Edges, Target
from gpumi._columns.quantiles import Bins, quantile_edges, sample_rows
from gpumi._counting.job import Reading
from gpumi._engines.array_api import Engine
from gpumi._engines.chunked import ChunkedEngine
from gpumi._inputs.block import Block
from gpumi._inputs.sparse import SparseBlock

_ARRAYS_PER_BIN = 16  # what finding edges holds at once, in elements


def edges_for(engine: Engine, block: Block, reading: Reading, weights: Array | None) -> Edges:
    if reading.edges is not None:
        return reading.edges.coder(block.positions, block.dtype).to(engine.space)
    return find_edges(engine, block, reading.bins, weights)


def find_edges(engine: Engine, block: Block, bins: Bins, weights: Array | None) -> Edges:
    if isinstance(block, SparseBlock):
        places, groups = zip(*engine.sparse.find_edges(block.stored, bins, weights), strict=True)
        return Edges.stack(list(groups)).take(np.argsort(np.concatenate(places)))
    if isinstance(engine, ChunkedEngine):
        sample, work = block.take_rows(sample_rows(block.shape[0])), functools.partial(_edges_on_host, bins)
        return Edges.stack(engine.on_columns(sample, Target(None, 1, weights), work))
    space = engine.space
    rows = sample_rows(block.shape[0])
    sample = block.take_rows(rows)
    if weights is not None and rows is not None:
        weights = space.lookup(weights, space.put(rows))

    def cut(worker: Engine, columns: slice) -> Edges:
        if weights is None:
            return quantile_edges(worker.sort(sample.take_columns(columns)), None, bins)
        values, order = worker.sort_with_order(sample.take_columns(columns))
        return quantile_edges(values, space.lookup(weights, order), bins)

    per_column = max(sample.shape[0] * (1 if weights is None else 4), _ARRAYS_PER_BIN * bins.count)
    return Edges.stack(engine.map(cut, list(slices(block.shape[1], engine.table_cells // per_column))))


def _edges_on_host(bins: Bins, engine: Engine, sample: Block, target: Target) -> Edges:
    edges = find_edges(engine, sample, bins, target.weights).to(HOST)
    return Edges(edges.values.astype(sample.dtype), edges.opens)
