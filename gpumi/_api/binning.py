"""Finds bin edges, and applies them to new data."""

from __future__ import annotations

import sys
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from gpumi._api.rowwise import check_result_fits, like_input
from gpumi._arrays import HOST, Array, HostArray, call_scope
from gpumi._columns.bin_edges import BinEdges, BinsArgument, requested_bins
from gpumi._columns.coders import Edges
from gpumi._counting.call import Call, Keywords
from gpumi._counting.levels import Levels, find_levels
from gpumi._counting.plan import Plan
from gpumi._counting.sweep import in_column_order, steps
from gpumi._engines.choose import engine_for
from gpumi._engines.full_gpu import shares_gpu
from gpumi._inputs.features import Features
from gpumi._inputs.objects import EXACT_IN_FLOAT64
from gpumi._inputs.options import CATEGORIES, Auto, Discrete, EngineName, Missing
from gpumi._inputs.read import read_features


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

    Examples
    --------
    >>> bin_edges([0.1, 0.2, 0.3, 0.4, 0.5, 0.6], bins=3)[0].tolist()
    [0.2, 0.4]
    """
    keywords = Keywords.of(locals())
    return _find_edges(read_features(X, "X"), keywords)


def _find_edges(features: Features, keywords: Keywords) -> BinEdges:
    pieces = []
    categories: dict[int, HostArray] = {}
    exact: dict[int, list[Any]] = {}
    with call_scope():
        call = Call.start(features, keywords)
        reading = call.reading(features, "table")
        for block in steps(call, reading.features.blocks):
            is_category = reading.modes[block.positions] == CATEGORIES
            for levels in find_levels(call, reading, block.where(is_category)):
                positions = levels.block.positions
                values = levels.values(features)
                categories |= {
                    at: each[:n] for at, each, n in zip(positions.tolist(), values, levels.n_values, strict=True)
                }
                no_edges = Edges(np.full((len(positions), 1), np.inf), np.zeros((len(positions), 1), bool))
                pieces.append((positions, no_edges))
            for part in block.where(~is_category):
                for entry in Plan(engine_for(part, call.engine), reading).binned(part.loaded()):
                    assert isinstance(entry.coder, Edges)
                    found = entry.coder.to(HOST)
                    rounded = Edges(np.where(found.are_used, found.values.astype(np.float64), np.inf), found.opens)
                    pieces.append((entry.block.positions, rounded))
                    exact |= _beyond_floats(features, entry.block.positions, found, rounded)
    positions = np.concatenate([each for each, _ in pieces])
    edges = Edges.stack([each for _, each in pieces]).take(np.argsort(positions))
    residues = np.zeros(edges.values.shape, np.int16)
    for position, numbers in exact.items():
        edges.values[position, : len(numbers)] = list(map(float, numbers))
        residues[position, : len(numbers)] = [_residue(each, features.describe(position)) for each in numbers]
    width = max(np.count_nonzero(edges.are_used.any(axis=0)), 1)  # engines pad differently
    return BinEdges(
        edges.values[:, :width],
        edges.opens[:, :width],
        categories,
        requested_bins(keywords.bins),
        features.names,
        residues[:, :width] if residues.any() else None,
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

    Examples
    --------
    >>> discretize([0.0, 0.3, 9.0], bins=bin_edges([0.1, 0.2, 0.3, 0.4, 0.5, 0.6], bins=3)).tolist()
    [0, 1, 2]
    """
    torch = sys.modules.get("torch")
    if torch and isinstance(X, torch.Tensor) and (torch.jit.is_tracing() or torch.compiler.is_compiling()):
        torch.compiler.disable(_refuse_tracing)()  # the compiler would swallow an error that it traced
    keywords = Keywords.of(locals(), may_drop=False)
    features = read_features(X, "X")
    check_result_fits(features, 2, "the measures take bins= directly")
    if isinstance(bins, BinEdges) and not (isinstance(discrete, str) and discrete == "auto"):
        raise ValueError("with bins from bin_edges, pass discrete= to bin_edges instead")
    edges = bins if isinstance(bins, BinEdges) else _find_edges(features, keywords)
    dtype = np.min_scalar_type(-2 - max([edges.values.shape[1], *map(len, edges.categories.values())]))
    with call_scope():
        unweighted = replace(keywords, discrete="auto", bins=edges, sample_weight=None, frequency_weight=None)
        call = Call.start(features, unweighted)
        pieces = [
            (levels.block.origin, levels.looked_up(_bin_numbers(levels, features, edges).astype(dtype)))
            for levels in find_levels(call, call.reading(features, "table"))
        ]
        (columns,) = in_column_order(*zip(*pieces, strict=True))
    return like_input(features, columns)


def _refuse_tracing() -> None:
    raise TypeError("discretize cannot be traced, compiled or exported; inside a model, use gpumi.torch.Bins")


def _beyond_floats(features: Features, positions: HostArray, found: Edges, rounded: Edges) -> dict[int, list[Any]]:
    """The exact edges, by position, of columns that hold ranks or integers that float64 may round."""
    is_edge = rounded.values < np.inf
    is_large = (is_edge & (np.abs(rounded.values) >= EXACT_IN_FLOAT64)).any(axis=1) & (found.dtype.kind != "f")
    exact = {}
    for place in np.flatnonzero(is_large | np.isin(positions, list(features.labels))):
        position = int(positions[place])
        values = found.values[place, is_edge[place]]
        if position in features.labels:
            values = features.labels[position][values.astype(int)]
        exact[position] = values.tolist()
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


def _bin_numbers(levels: Levels, features: Features, edges: BinEdges) -> HostArray:
    """The number that `discretize` gives for each code of each column."""
    numbers = np.tile(np.arange(levels.coder.n_codes), (len(levels.counts), 1))
    if not levels.is_binned:
        for column, values in enumerate(levels.values(features)):
            categories = edges.categories[levels.block.positions[column]].tolist()
            known = {value: place for place, value in enumerate(categories)}
            codes = levels.codes[column, : len(values)]
            numbers[column, codes] = [known.get(each, len(known)) for each in values.tolist()]
    numbers[levels.has_missing, -1] = -1
    return numbers
