"""Scores buffered rows as score_features does, and counts by joining their cells into the levels that it would find."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpumi._arrays import HOST, HostArray, Space, slices
from gpumi._columns.quantiles import Bins, quantile_edges
from gpumi._columns.reading import Reading
from gpumi._counting.call import Call, Keywords
from gpumi._counting.job import Job
from gpumi._counting.scoring import Scored, better_of, score_job
from gpumi._engines.array_api import PLAIN, Engine
from gpumi._inputs.block import Block
from gpumi._inputs.features import Features
from gpumi._inputs.options import AUTO, BINNED, CATEGORIES
from gpumi._inputs.sparse import concatenated_ranges
from gpumi._inputs.weights import effective_size
from gpumi._statistics.entropy import entropy_of_counts, snap
from gpumi._statistics.target import Target
from gpumi._streaming.buffer import Rows
from gpumi._streaming.cells import add_rows
from gpumi._streaming.counts import Argument, Counts
from gpumi._streaming.grids import in_pools
from gpumi._streaming.limits import CAPPED, POOLED, is_capped
from gpumi._streaming.planning import count_levels
from gpumi._streaming.stream import Stream

_GROUP_COUNTS = 1 << 21
_CLOSE = 0.5  # of the target's entropy: cells take next to nothing from a column that explains less
_SAMPLED_ROWS_PER_LEVEL = 8  # with fewer, chance would pass for closeness
_CONVINCING = 2  # standard errors


class StreamScores(NamedTuple):
    groups: list[Scored]
    target: Target
    n_rows: int
    is_capped: HostArray
    is_target_capped: bool


def score_rows(stream: Stream, rows: Rows) -> StreamScores:
    """Of a stream that has counted nothing yet."""
    features = Features("X", rows.blocks, home=HOST if rows.is_sparse else Space.of(rows.blocks[0].values))
    settings, labels = stream.settings, Features("y", [rows.target], True)
    call = Call.start(
        features, Keywords(bins=settings.bins, sample_weight=rows.weights, placement=stream.placement), [labels]
    )
    x, x_capped = _capped(call.engine, call.reading(features, "feature"), stream.x)
    y, y_capped = _capped(call.engine, call.reading(labels, "target", "y", is_main=False), stream.y)
    job = Job.of(call, x, y, [])
    groups, place = score_job(job)
    return StreamScores(groups, job.labels[place], call.n_rows, x_capped, y_capped[0])


def _capped(engine: Engine, reading: Reading, argument: Argument) -> tuple[Reading, HostArray]:
    """With categories past max_levels in pools and such numbers binned, and which columns those are."""
    limits, n_levels, blocks = argument.finest, np.zeros(len(argument.status)), reading.features.blocks
    for block in () if limits.is_bound_by_memory else blocks:  # memory has room for rows that are here
        for part in block.dense_parts(limits.max_levels):
            n_levels[part.positions] = count_levels(engine, part, limits)
    n_levels[list(argument.schema.overflowed)] -= 1  # the level that the others share
    capped = n_levels > limits.max_levels
    is_pooled = capped & (limits.modes == CATEGORIES)
    pooled = [part for block in blocks for part in block.where(is_pooled[block.positions])]
    others = [part for block in blocks for part in block.where(~is_pooled[block.positions])]
    features = replace(
        reading.features, blocks=[*(in_pools(block.densified(), limits.max_levels) for block in pooled), *others]
    )
    return replace(reading, features=features, modes=np.where(capped & ~is_pooled, BINNED, limits.modes)), capped


class _Group(NamedTuple):
    """The counts of some columns. `place` and `rank` say in which of them each cell is, and where."""

    positions: HostArray
    counts: Counts
    place: HostArray
    rank: HostArray

    @classmethod
    def of(cls, counts: Counts, positions: HostArray) -> _Group:
        starts, stops = (np.searchsorted(counts.cells.column, positions, side) for side in ("left", "right"))
        place = np.repeat(np.arange(len(positions)), stops - starts)
        rank = concatenated_ranges(0 * starts, stops - starts)
        is_unbroken = stops[-1] - starts[0] == len(rank)
        own = counts.take(slice(starts[0], stops[-1]) if is_unbroken else starts[place] + rank)
        return cls(positions, own, place, rank)


def score_counts(stream: Stream) -> StreamScores:
    """Of a stream that is on the host."""
    if not stream.n_rows:
        raise ValueError("y is missing in every row that counts")
    x, y, is_weighted = stream.x, stream.y.counts, stream.is_weighted
    n_effective = effective_size(float(y.table.sum()), float(y.squares.sum())) if is_weighted else stream.n_rows
    scale = n_effective / y.table.sum() if is_weighted else 1
    reading, target_reading = stream.settings.readings(x.schema, stream.y.schema, n_effective)
    target_reading = replace(target_reading, n_rows=stream.n_rows)
    is_target_binned, is_target_capped = _read_target(stream.y, target_reading, stream.n_rows)
    classes = np.unique(_levels(y, reading.bins if is_target_binned else None), return_inverse=True)[1]
    n_classes = int(classes.max()) + 1
    class_squares = np.bincount(classes, y.squares) * scale**2 if is_weighted else None
    target = Target(
        None, n_classes, None, add_rows(y.table, classes, n_classes)[:, 0] * scale, class_squares, is_target_binned
    )

    def score(group: _Group, bins: Bins | None) -> Scored:
        codes = group.rank if bins is None else _bin_numbers(group, bins)
        shape = (len(group.positions), int(codes.max()) + 1)
        levels = group.place * shape[1] + codes
        tables = add_rows(group.counts.table, levels, shape[0] * shape[1])
        tables = (tables if n_classes == len(classes) else add_rows(tables.T, classes, n_classes).T).reshape(*shape, -1)
        squares = None
        if is_weighted:
            tables = tables * scale
            squares = np.bincount(levels, group.counts.squares, shape[0] * shape[1]).reshape(*shape, 1) * scale**2
        is_binned = bins is not None or bool(has_edges[group.positions[0]])
        sums = Engine(HOST).sums_of_tables(tables, squares, target, stream.n_rows, False, PLAIN)
        scored = Scored.of(group.positions, is_binned, sums)
        # Where a cell of the target was split, each column dealt its rows out anew, and has class sizes of its own.
        shift = entropy_of_counts(np.einsum("ijk->ik", tables)) - target.entropy
        if is_target_binned and stream.sample is not None:
            remaining = target.entropy - scored.mutual_info - shift
            is_close = (scored.excess > _CLOSE * target.entropy) & (x.status[group.positions] != POOLED)
            for place in np.flatnonzero(is_close):
                shift[place] += _blur(stream.sample, group.positions[place], bins, reading.bins, remaining[place])
        is_flat = scored.levels == 1
        return scored._replace(
            mutual_info=np.where(is_flat, 0, snap(scored.mutual_info + shift)),
            excess=np.where(is_flat, 0, snap(scored.excess + shift)),
        )

    has_edges, is_discrete = x.limits.has_edges, x.is_discrete
    is_doubtful = (reading.modes == AUTO) & (x.n_levels > reading.few_values)
    ways = ((has_edges, None), (~has_edges & ~is_discrete, reading.bins), (is_discrete & ~is_doubtful, None))
    groups = [score(group, bins) for is_wanted, bins in ways for group in _groups(x.counts, is_wanted)]
    for group in _groups(x.counts, is_doubtful):
        groups += better_of(score(group, None), score(group, reading.bins))
    return StreamScores(groups, target, stream.n_rows, is_capped(x.status), is_target_capped)


def _read_target(y: Argument, reading: Reading, n_rows: int) -> tuple[bool, bool]:
    """Whether it is binned, and whether its bound may have changed that. Memory does not bound a plain quantity."""
    cells = y.counts.cells
    width = float(cells.high[-1]) - float(cells.low[0]) + int(cells.residue[-1]) - int(cells.residue[0]) + 1
    if y.status[0] == CAPPED and y.limits.is_bound_by_memory:
        n_values = int(min(width, n_rows))
        return True, reading.reads_as_classes(n_values, n_values)
    has_classes = reading.modes[0] != AUTO or reading.reads_as_classes(cells.size, width)
    return not (y.is_discrete[0] and has_classes), bool(is_capped(y.status)[0])


def _blur(sample: Rows, position: int, bins: Bins | None, target_bins: Bins, remaining: float) -> float:
    """What its cells surely cost a column that seems to leave `remaining` nats of the target unexplained.

    Cells blur a near copy of the target, since their edges are not the target's. Such a column is also the one case
    that a small sample scores precisely, since almost every row tells the same.
    """
    weights = np.ones(len(sample)) if sample.weights is None else sample.weights
    n_rows = effective_size(weights.sum(), np.sum(weights**2))

    def levels(column: Block, bins: Bins | None) -> HostArray:
        counts, cell_of_row = Counts.of_column(column.densified().read()[:, 0], weights, "float64")
        return np.asarray(_levels(counts, bins)[cell_of_row])

    x, y = levels(sample.column(position), bins), levels(sample.target, target_bins)
    if max(x.max(), y.max()) * _SAMPLED_ROWS_PER_LEVEL > n_rows:
        return 0.0
    pairs = x * (y.max() + 1) + y
    of_x, of_pairs = np.bincount(x, weights), np.bincount(pairs, weights)
    surprise = np.log(of_x[x] / of_pairs[pairs])
    mean = np.average(surprise, weights=weights)
    error = np.sqrt(np.average((surprise - mean) ** 2, weights=weights) / n_rows)
    bias = (np.count_nonzero(of_pairs) - np.count_nonzero(of_x)) / (2 * n_rows)
    lost = float(remaining - (mean + bias))
    return lost if lost > _CONVINCING * error else 0.0


def _levels(column: Counts, bins: Bins | None) -> HostArray:
    """Of each cell of one column."""
    group = _Group.of(column, np.zeros(1, np.int64))
    return group.rank if bins is None else _bin_numbers(group, bins)


def _groups(counts: Counts, is_wanted: HostArray) -> Iterator[_Group]:
    """Columns with about as many cells each, few enough at a time to be padded to one width."""
    size_class = np.ceil(np.log2(np.maximum(counts.sizes(len(is_wanted)), 4)) / 2).astype(np.int64)
    for size in np.unique(size_class[is_wanted]):
        positions = np.flatnonzero(is_wanted & (size_class == size))
        for part in slices(len(positions), _GROUP_COUNTS // (4**size * max(counts.table.shape[1], 8))):
            yield _Group.of(counts, positions[part])


def _bin_numbers(group: _Group, bins: Bins) -> HostArray:
    """The bin of each cell, by the rules for rows.

    Only order matters to those, so ranks stand in for values. A range counts as two values of half its weight, and
    goes with the second: an edge that falls inside it then moves to its nearer end.
    """
    cells, at = group.counts.cells, (group.place, group.rank)
    shape = (len(group.positions), int(group.rank.max()) + 1, 2)
    values, weights = np.full(shape, np.nan), np.zeros(shape)
    upper = np.where(cells.low == cells.low, 2.0 * group.rank + 1, np.nan)
    values[at] = np.stack([upper - (cells.low < cells.high), upper], axis=1)
    weights[at] = group.counts.weights[:, None] / 2
    edges = quantile_edges(values.reshape(shape[0], -1), weights.reshape(shape[0], -1), bins)
    return np.asarray(Engine(HOST).encode(Block.of(values[:, :, 1].T), edges).T[at], np.int64)
