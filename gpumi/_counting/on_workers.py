"""Tallies the columns of a Dask array that have too many levels for a table: each whole, on one worker."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from typing import Any

import numpy as np

from gpumi._arrays import HostArray, to_host
from gpumi._columns.coders import Extent, Target
from gpumi._counting.counter import Counter
from gpumi._counting.tally import Tally
from gpumi._counting.variable import Variable
from gpumi._engines.array_api import Engine
from gpumi._engines.chunked import ChunkedEngine
from gpumi._inputs.block import Block

Tallier = Callable[[Counter, Block, Extent], Iterator[Tally]]


def tally_on_workers(engine: ChunkedEngine, counter: Counter, block: Block, tallier: Tallier) -> Iterator[Tally]:
    against, reading = counter.against, counter.reading
    without_data = replace(
        counter,
        reading=replace(reading, features=replace(reading.features, blocks=[], labels={})),
        against=Variable(Target(None), against.counts),
    )
    for group in engine.on_columns(block, against.target, functools.partial(_tally, tallier, without_data)):
        for positions, arrays in group:
            yield Tally(block.take_columns(np.searchsorted(block.positions, positions)), False, against, **arrays)


def _tally(
    tallier: Tallier, counter: Counter, engine: Engine, block: Block, target: Target
) -> list[tuple[HostArray, dict[str, Any]]]:
    counter = replace(counter, engine=engine, against=Variable(target, engine.space.put(counter.against.counts)))
    found = []
    for tally in tallier(counter, block, engine.extent(block)):
        if target.weights is None and not counter.keeps_cells:  # an ID's levels would be as many as its rows
            sizes, repeats = tally.margins.packed()
            tally = replace(tally, level_counts=sizes, level_repeats=repeats)
        names = (field.name for field in fields(tally) if field.name not in ("block", "is_binned", "against"))
        arrays = {name: to_host(getattr(tally, name)) for name in names if getattr(tally, name) is not None}
        found.append((tally.block.positions, arrays))
    return found
