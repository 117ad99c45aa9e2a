"""Inspecting bins, and applying them to new data."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from gpumi._arrays import HOST, Array, HostArray, call_scope, slices, to_host
from gpumi._counting.codes import Codes, encode_columns, find_levels, level_values
from gpumi._counting.edges import edges_for
from gpumi._counting.job import Job, Reading, missing_error
from gpumi._counting.sweep import in_column_order, split_evenly
from gpumi._encoding.bin_edges import BinEdges, BinsArgument, requested_bins
from gpumi._encoding.coders import Edges, largest_value
from gpumi._engines.full_gpu import shares_gpu
from gpumi._inputs.block import Block
from gpumi._inputs.features import Features
from gpumi._inputs.objects import EXACT_IN_FLOAT64
from gpumi._inputs.options import CATEGORIES, Auto, Discrete, EngineName, Missing, Placement, check_choice
from gpumi._inputs.read import read_features
from gpumi._rowwise import check_result_fits, like_input


@shares_gpu
def bin_edges(
    X: Any,
    *,
    discrete: Discrete = "auto",
    bins: int | Auto = "auto",
    sample_weight: Any = None,
    device: str | None = None,
    engine: EngineName = "auto",
    n_jobs: int | None = None,
) -> BinEdges:
    """The equal-frequency edges of every numeric column, to inspect or to pass as `bins=`.

    Whole numbers get edges too, unless `discrete` marks them as categories. Edges are data values, and missing
    values do not move them. docs/columns.md gives the rules.

    >>> bin_edges([0.1, 0.2, 0.3, 0.4, 0.5, 0.6], bins=3)[0].tolist()
    [0.2, 0.4]
    """
    features, placement = read_features(X, "X"), Placement(device, engine, n_jobs)
    with call_scope():
        job = Job.prepare(features, placement, bins=bins, missing="category", sample_weight=sample_weight)
        reading = job.reading(features, discrete, takes_edges=True)
        categories, pieces = {}, []
        exact: dict[int, list[Any]] = {}
        for codes in find_levels(job, _categories(reading)):
            positions = codes.block.positions
            n_values = codes.n_levels - codes.has_missing
            for position, values, length in zip(
                positions.tolist(), level_values(reading, codes), n_values, strict=True
            ):
                categories[position] = values[:length]
            pieces.append((positions, Edges(np.full((len(positions), 1), np.inf), np.zeros((len(positions), 1), bool))))
        for block in _numeric_blocks(job, reading):
            found = edges_for(job.engine, block, reading, job.weights).to(HOST)
            pieces.append((block.positions, _in_float64(found)))
            exact |= _beyond_floats(features, block.positions, found, pieces[-1][1])
    positions = np.concatenate([each for each, _ in pieces])
    edges = Edges.stack([each for _, each in pieces]).take(np.argsort(positions))
    residues = np.zeros(edges.values.shape, np.int16)
    for position, numbers in exact.items():
        edges.values[position, : len(numbers)] = list(map(float, numbers))
        residues[position, : len(numbers)] = [_residue(each, features.describe(position)) for each in numbers]
    return BinEdges(
        edges.values,
        edges.opens,
        categories,
        requested_bins(bins),
        features.names,
        residues if residues.any() else None,
    )


@shares_gpu
def discretize(
    X: Any,
    *,
    discrete: Discrete = "auto",
    bins: BinsArgument = "auto",
    missing: Missing = "category",
    sample_weight: Any = None,
    device: str | None = None,
    engine: EngineName = "auto",
    n_jobs: int | None = None,
) -> Array:
    """The bin number of every value, as signed integers in the shape of `X`. Missing values give -1.

    Every numeric column is binned, as `bin_edges` describes; pass its result as `bins` to number new data
    alike. A column of categories gives each value's place among them, and an unseen value the place after the last.

    >>> discretize([0.0, 0.3, 9.0], bins=bin_edges([0.1, 0.2, 0.3, 0.4, 0.5, 0.6], bins=3)).tolist()
    [0, 1, 2]
    """
    check_choice("missing", missing, ("category", "raise"))
    features, placement = read_features(X, "X"), Placement(device, engine, n_jobs)
    check_result_fits(features, 2, "the measures take bins= directly")
    if not isinstance(bins, BinEdges):
        bins = bin_edges(
            X,
            discrete=discrete,
            bins=bins,
            sample_weight=sample_weight,
            device=device,
            engine=engine,
            n_jobs=n_jobs,
        )
    elif not (isinstance(discrete, str) and discrete == "auto"):
        raise ValueError("with bins from bin_edges, pass discrete= to bin_edges instead")
    dtype = np.min_scalar_type(-2 - max([bins.values.shape[1], *map(len, bins.categories.values())])).name
    with call_scope():
        job = Job.prepare(features, placement, bins=bins, missing=missing, sample_weight=None)
        reading = replace(job.reading(features, "auto", takes_edges=True), edges=bins.for_ranks(features.labels))
        pieces = [
            (codes.block.positions, _known_places(job, reading, codes, bins, dtype))
            for codes in encode_columns(job, _categories(reading))
        ]
        pieces += [
            (block.positions, _bin_numbers(job, reading, block, dtype))
            for block in _numeric_blocks(job, reading, as_dense=True)
        ]
        (columns,) = in_column_order(*zip(*pieces, strict=True))
    return like_input(features, columns)


def _blocks_where(reading: Reading, wanted: HostArray) -> list[Block]:
    places = ((block, np.flatnonzero(wanted[block.positions])) for block in reading.features.blocks)
    return [block.take_columns(columns) for block, columns in places if len(columns)]


def _categories(reading: Reading) -> Reading:
    return reading.only(_blocks_where(reading, reading.modes == CATEGORIES))


def _numeric_blocks(job: Job, reading: Reading, *, as_dense: bool = False) -> Iterator[Block]:
    step = max(8 * job.engine.table_cells // job.n_rows, 64)
    for block in _blocks_where(reading, reading.modes != CATEGORIES):
        for part in split_evenly(block, step):
            if as_dense:
                yield from (part.take_columns(columns).densified() for columns in slices(part.shape[1], step))
            else:
                yield part


def _in_float64(edges: Edges) -> Edges:
    is_padding = (edges.values == largest_value(edges.dtype)) & ~edges.opens
    is_padding[:, 1:] &= ~edges.opens[:, :-1]
    return Edges(np.where(is_padding, np.inf, edges.values.astype(np.float64)), edges.opens)


def _beyond_floats(features: Features, positions: HostArray, found: Edges, rounded: Edges) -> dict[int, list[Any]]:
    """By position, the true edges of columns that hold ranks, or integers that float64 may round."""
    is_edge = rounded.values < np.inf
    is_large = (is_edge & (np.abs(rounded.values) >= EXACT_IN_FLOAT64)).any(axis=1) & (found.dtype.kind != "f")
    exact = {}
    for place in np.flatnonzero(is_large | np.isin(positions, list(features.labels))):
        position, values = int(positions[place]), found.values[place, is_edge[place]]
        exact[position] = (
            features.labels[position][values.astype(int)] if position in features.labels else values
        ).tolist()
    return exact


def _residue(edge: Any, subject: str) -> int:
    if not isinstance(edge, Integral):
        return 0
    if abs(int(edge)) > 2**64:
        raise ValueError(
            f"{subject} has integers beyond 64 bits, for which edges cannot be stored; convert it to floats, "
            "or list it in discrete="
        )
    return int(edge) - int(float(edge))


def _bin_numbers(job: Job, reading: Reading, block: Block, dtype: str) -> Array:
    space, xp = job.engine.space, job.engine.space.xp
    edges = edges_for(job.engine, block, reading, None)
    numbers = space.cast(xp.matrix_transpose(job.engine.encode(block, edges)), dtype)
    if not edges.has_missing:
        return numbers
    gaps = numbers == edges.n_codes - 1
    if job.missing == "raise" and xp.any(gaps):
        raise missing_error(reading.features, block.positions[to_host(xp.any(gaps, axis=1)).argmax()])
    return xp.where(gaps, space.full((), -1, dtype), numbers)


def _known_places(job: Job, reading: Reading, codes: Codes, edges: BinEdges, dtype: str) -> Array:
    space = job.engine.space
    places = np.full(codes.counts.shape, -1, dtype)
    n_values = codes.n_levels - codes.has_missing
    for column, values in enumerate(level_values(reading, codes)):
        known = {value: place for place, value in enumerate(edges.categories[codes.block.positions[column]].tolist())}
        places[column, : n_values[column]] = [
            known.get(each, len(known)) for each in values[: n_values[column]].tolist()
        ]
    return space.pick(space.put(places), space.cast(space.xp.matrix_transpose(codes.codes), "int64"))
