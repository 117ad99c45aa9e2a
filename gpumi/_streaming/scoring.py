"""Scores buffered rows as score_features does, and counts by joining their cells into the levels that it would find."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpumi._arrays import HOST, HostArray, slices
from gpumi._columns.quantiles import Bins, quantile_edges
from gpumi._columns.reading import MANY_VALUES, Reading
from gpumi._columns.targets import MERGED_LEVELS, merged_levels, needs_merging, with_tails
from gpumi._counting.call import Call, Keywords
from gpumi._counting.job import Job
from gpumi._counting.scoring import Scored, better_of, better_target, score_job
from gpumi._engines.array_api import PLAIN, Engine, Wanted
from gpumi._inputs.block import Block
from gpumi._inputs.features import Features
from gpumi._inputs.markers import ONE_VALUE_LEFT
from gpumi._inputs.options import AUTO
from gpumi._inputs.sparse import concatenated_ranges
from gpumi._inputs.weights import effective_size
from gpumi._statistics.entropy import entropy_of_counts
from gpumi._statistics.sums import Sums
from gpumi._statistics.target import Target
from gpumi._streaming.buffer import Rows
from gpumi._streaming.cells import add_rows
from gpumi._streaming.counts import Argument, Counts
from gpumi._streaming.limits import CAPPED, POOLED, is_capped
from gpumi._streaming.planning import count_levels
from gpumi._streaming.stream import Stream

_GROUP_COUNTS = 1 << 21
_CLOSE = 0.5  # of the target's entropy: cells take next to nothing from a column that explains less
_SAMPLED_ROWS_PER_LEVEL = 8  # with fewer, chance would pass for closeness
_CONVINCING = 2  # standard errors
_FREQUENT = 6  # standard deviations above the usual pool
_LONE = Wanted(pools_lone=True)


class StreamScores(NamedTuple):
    groups: list[Scored]
    target: Target
    n_rows: int
    is_capped: HostArray
    is_target_capped: bool


def score_rows(stream: Stream, rows: Rows) -> StreamScores | None:
    """Of a stream that has counted nothing yet. None if `max_levels` caps a column, which only counts can do."""
    features, labels = rows.features, Features("y", [rows.target], True)
    weights = {stream.weighing: rows.weights} if stream.weighing else {}
    keywords = replace(Keywords(bins=stream.settings.bins, placement=stream.placement), **weights)  # type: ignore[arg-type]
    call = Call.start(features, keywords, [labels])
    x = replace(call.reading(features, "feature"), modes=stream.x.finest.modes)
    y = replace(call.reading(labels, "target", "y", is_main=False), modes=stream.y.finest.modes)
    if _passes_max_levels(call.engine, x, stream.x) or _passes_max_levels(call.engine, y, stream.y):
        return None
    job = Job.of(call, x, y, [])
    _check_classes_left(stream, job.labels[0], call.rows is not None)
    groups, place = score_job(job)
    return StreamScores(groups, job.labels[place], call.n_observations, is_capped(stream.x.status), False)


def _check_classes_left(stream: Stream, target: Target, has_unlabelled: bool) -> None:
    if stream.settings.missing_values and has_unlabelled and target.n_classes == 1:
        raise ValueError(ONE_VALUE_LEFT)


def _passes_max_levels(engine: Engine, reading: Reading, argument: Argument) -> bool:
    limits, overflowed = argument.finest, list(argument.schema.overflowed)  # which have a level that others share
    blocks = () if limits.is_bound_by_memory else reading.features.blocks  # memory has room for rows that are here
    return any(
        (count_levels(engine, part, limits) - np.isin(part.positions, overflowed) > limits.max_levels).any()
        for block in blocks
        for part in block.dense_parts(limits.max_levels)
    )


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

    def padded(self, amounts: HostArray, levels: HostArray) -> HostArray:
        """The (columns, levels, any) sums of the cells' (cells, any) amounts."""
        shape = (len(self.positions), int(levels.max()) + 1)
        return add_rows(amounts, self.place * shape[1] + levels, shape[0] * shape[1]).reshape(*shape, -1)


def score_counts(stream: Stream) -> StreamScores:
    """Of a stream that is on the host."""
    if not stream.n_rows:
        raise ValueError("y is missing in every row that counts")
    x, y = stream.x, stream.y.counts
    n_effective = effective_size(float(y.table.sum()), float(y.squares.sum())) if stream.is_weighted else stream.n_rows
    reading, target_reading = stream.settings.readings(x.schema, stream.y.schema, n_effective)
    ways, is_target_capped = _read_target(stream.y, replace(target_reading, n_rows=stream.n_rows))
    scorers = [_Scorer.against(stream, reading, n_effective, bins) for bins in ways]
    _check_classes_left(stream, scorers[0].target, stream.has_unlabelled)
    groups, place = better_target(*(list(each.scored()) for each in scorers))
    return StreamScores(groups, scorers[place].target, stream.n_rows, is_capped(x.status), is_target_capped)


class _Scorer(NamedTuple):
    """Against one reading of the target. The `codes` of its targets are for the cells of y."""

    stream: Stream
    scale: float  # of weights
    bins: Bins
    few_values: int
    target: Target

    @classmethod
    def against(cls, stream: Stream, reading: Reading, n_effective: int, target_bins: Bins | None) -> _Scorer:
        y, bins, is_binned = stream.y.counts, reading.bins, target_bins is not None
        scale = n_effective / y.table.sum() if stream.is_weighted else 1

        def target_of(levels: HostArray) -> Target:
            used, codes = np.unique(levels, return_inverse=True)
            squares = np.bincount(codes, y.squares) * scale**2 if stream.is_weighted else None
            return Target(codes, len(used), None, add_rows(y.table, codes, len(used))[:, 0] * scale, squares, is_binned)

        target = target_of(_levels(y, target_bins))
        if reading.edges is None:
            bins = bins if is_binned else with_tails(bins, np.asarray(target.counts))
            if needs_merging(bins, target.n_classes, is_binned):
                quarters = merged_levels(np.atleast_2d(np.asarray(target.counts)))[0, target.codes]
                target = replace(target, merged=target_of(quarters) if is_binned else target)
        return cls(stream, scale, bins, reading.few_values, target)

    def scored(self) -> Iterator[Scored]:
        x = self.stream.x
        has_edges, is_pooled = x.limits.has_edges, x.status == POOLED
        is_doubtful = (x.limits.modes == AUTO) & (x.n_levels > self.few_values)
        for group in _groups(x.counts, has_edges):
            yield Scored.of(group.positions, True, self._sums(group, group.rank, self.target, PLAIN))
        for group in _groups(x.counts, ~has_edges & ~x.is_discrete):
            yield self._binned(group)
        for group in _groups(x.counts, x.is_discrete & ~is_doubtful & ~is_pooled):
            yield self._categories(group)
        for group in _groups(x.counts, is_doubtful):
            yield from better_of(self._categories(group), self._binned(group))
        for group in _groups(x.counts, is_pooled):
            yield self._pools(group)

    def _categories(self, group: _Group) -> Scored:
        sums, merged = (
            self._unblurred(self._sums(group, group.rank, self.target, _LONE), group, None),
            self.target.merged,
        )
        if merged is not None and merged.is_binned:
            sums = replace(sums, merged=self._sums(group, group.rank, merged, _LONE))
        return Scored.of(group.positions, False, sums)

    def _binned(self, group: _Group) -> Scored:
        numbers, cells = _bin_numbers(group, self.bins), group.counts.cells
        sums = self._unblurred(self._sums(group, numbers, self.target, PLAIN), group, self.bins)
        if self.target.merged is not None:
            is_present = cells.low == cells.low
            quarters = merged_levels(group.padded((group.counts.weights * is_present)[:, None], numbers)[:, :, 0])
            levels = np.where(is_present, quarters[group.place, numbers], MERGED_LEVELS)
            sums = replace(sums, merged=self._sums(group, levels, self.target.merged, PLAIN))
        return Scored.of(group.positions, True, sums)

    def _pools(self, group: _Group) -> Scored:
        """Pools hide which levels were seen once, so the merged table joins all that hold no frequent level."""
        cells, weights = group.counts.cells, group.counts.weights
        starts = np.flatnonzero(group.rank == 0)[1:]
        usual, noise = (
            np.array(list(map(np.median, np.split(each, starts)))) for each in (weights, group.counts.squares)
        )
        is_light = (weights <= (usual + _FREQUENT * np.sqrt(noise))[group.place]) & (cells.low == cells.low)
        merged = self._sums(group, np.where(is_light, 0, group.rank + 1), self.target.merged or self.target, _LONE)
        return Scored.of(
            group.positions, False, replace(self._sums(group, group.rank, self.target, _LONE), merged=merged)
        )

    def _sums(self, group: _Group, levels: HostArray, target: Target, wanted: Wanted) -> Sums:
        tables, squares, classes = group.padded(group.counts.table, levels), None, np.asarray(target.codes)
        if target.n_classes < len(classes):
            tables = add_rows(tables.reshape(-1, len(classes)).T, classes, target.n_classes).T.reshape(
                *tables.shape[:2], -1
            )
        if self.stream.is_weighted:
            tables, squares = tables * self.scale, group.padded(group.counts.squares[:, None], levels) * self.scale**2
        sums = Engine(HOST).sums_of_tables(tables, squares, target, self.stream.n_rows, False, wanted)
        # Where a cell of the target was split, each column dealt its rows out anew, and has class sizes of its own.
        return _raised(sums, entropy_of_counts(np.einsum("ijk->ik", tables)) - target.entropy)

    def _unblurred(self, sums: Sums, group: _Group, bins: Bins | None) -> Sums:
        sample, entropy, lost = self.stream.sample, self.target.entropy[0], np.zeros(len(sums))
        if sample is None or not self.target.is_binned:
            return sums
        for place in np.flatnonzero(sums.mutual_info - sums.expected > _CLOSE * entropy):
            lost[place] = _blur(sample, group.positions[place], bins, self.bins, entropy - sums.mutual_info[place])
        return _raised(sums, lost)


def _raised(sums: Sums, nats: HostArray) -> Sums:
    """With that much more mutual information."""
    return replace(sums, cell_sum=sums.cell_sum + nats * sums.total)


def _read_target(y: Argument, reading: Reading) -> tuple[list[Bins | None], bool]:
    """The bins, or None for classes, of each way to read it; and whether its bound may have changed those.

    Memory does not bound a plain quantity.
    """
    cells, is_automatic = y.counts.cells, reading.modes[0] == AUTO
    width = float(cells.high[-1]) - float(cells.low[0]) + int(cells.residue[-1]) - int(cells.residue[0]) + 1
    if y.status[0] == CAPPED and y.limits.is_bound_by_memory:
        n_values = int(min(width, reading.n_rows))
        return [reading.bins], reading.reads_as_classes(n_values, n_values)
    if not y.is_discrete[0] or (is_automatic and not reading.reads_as_classes(cells.size, width)):
        return [reading.bins], bool(is_capped(y.status)[0])
    is_doubtful = is_automatic and cells.size > max(reading.few_values, MANY_VALUES)
    return [None, *[reading.bins] * int(is_doubtful)], bool(is_capped(y.status)[0])


def _blur(sample: Rows, position: int, bins: Bins | None, target_bins: Bins, remaining: float) -> float:
    """What its cells surely cost a column that seems to leave `remaining` nats of the target unexplained.

    Cells blur a near copy of the target, since their edges are not the target's. Such a column is also the one case
    that a small sample scores precisely, since almost every row tells the same.
    """
    weights = np.ones(len(sample)) if sample.weights is None else sample.weights
    n_rows = sample.n_observations if sample.are_counts else effective_size(weights.sum(), np.sum(weights**2))

    def levels(column: Block, bins: Bins | None) -> HostArray:
        counts, cell_of_row = Counts.of_column(column.densified().read()[:, 0], Target(None, 1, weights), "float64")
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
    numbers = np.asarray(Engine(HOST).encode(Block.of(values[:, :, 1].T), edges).T[at], np.int64)
    if not bins.extra:
        return numbers
    # A rare class may end inside the range that holds an outermost edge, so that range is a bin of its own.
    running = np.cumsum(np.where(values[:, :, 1] == values[:, :, 1], weights[:, :, 1], 0), axis=1)
    is_apart = np.zeros(shape[:2], np.int64)
    for share in (min(bins.extra), max(bins.extra)):
        is_apart[np.arange(shape[0]), np.argmax(running >= share * running[:, -1:], axis=1)] = 1
    is_apart *= values[:, :, 0] < values[:, :, 1]
    return np.asarray(numbers + (2 * np.cumsum(is_apart, axis=1) - is_apart)[at])
