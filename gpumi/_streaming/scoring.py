"""Scores buffered rows as score_features does, and counts in the levels that it would find."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpumi._arrays import HOST, Array, HostArray, Space, to_host
from gpumi._columns.quantiles import BinRule
from gpumi._columns.reading import Reading
from gpumi._counting.call import Call, Keywords
from gpumi._engines.array_api import Engine
from gpumi._engines.finisher import HOST_FINISHER
from gpumi._engines.full_gpu import explaining_exhaustion, is_gpu_full
from gpumi._inputs.block import Block
from gpumi._inputs.markers import ONE_VALUE_LEFT
from gpumi._inputs.options import AUTO
from gpumi._inputs.weights import effective_size
from gpumi._scoring.job import Job
from gpumi._scoring.scored import Scored, allows_curves, better_reading, better_target, by_order
from gpumi._scoring.scoring import score_job
from gpumi._statistics.curves import MOST_CURVE_LEVELS, CurveTests, Order
from gpumi._statistics.entropy import entropy_of_counts
from gpumi._statistics.sums import Sums, Wanted
from gpumi._statistics.target import Target
from gpumi._statistics.three_tests import CAUTION, Scores, Test, all_three, already
from gpumi._streaming.buffer import Rows
from gpumi._streaming.cells import Cells
from gpumi._streaming.counts import Argument, BufferTarget, Counts
from gpumi._streaming.joining import CellGroup
from gpumi._streaming.limits import CAPPED, POOLED, is_capped
from gpumi._streaming.planning import count_levels
from gpumi._streaming.schema import LABELS
from gpumi._streaming.stream import Stream

_CLOSE = 0.5  # of the target's entropy: cells take next to nothing from a column that explains less
_SAMPLED_ROWS_PER_LEVEL = 8  # with fewer, chance would pass for closeness
_CONVINCING = 2  # standard errors


class StreamScores(NamedTuple):
    groups: list[Scored]
    target: Target
    n_rows: int
    is_capped: HostArray
    is_target_capped: bool


class SharedBins(NamedTuple):
    """What streams have in common that differ only in their targets."""

    rarest: float  # the share of the rarest label, whose tails every rare one takes
    numbers: dict[tuple[BinRule, int, int], Array]  # the bins of a group's cells, by its first column and its size


def score_rows(stream: Stream, rows: Rows) -> StreamScores | None:
    """Score the rows of a stream that has counted nothing. None if `max_levels` caps a column, which takes counts."""
    features = stream.x.schema.features(rows.blocks)
    target = stream.y.schema.features([rows.target])
    call = Call.start(features, Keywords.of(stream.keywords(rows)), [target])
    x = call.reading(features, "feature")
    y = call.reading(target, "target", "y", is_main=False)
    if _passes_max_levels(call.engine, x, stream.x) or _passes_max_levels(call.engine, y, stream.y):
        return None
    job = Job.of(call, x, y)
    _check_classes_left(stream, job.labels[0], call.rows is not None)
    groups, job = score_job(job)
    groups = _without_trends(groups) if target.unordered else groups
    return StreamScores(groups, job.target, call.n_observations, is_capped(stream.x.status), False)


def _without_trends(groups: list[Scored]) -> list[Scored]:
    """The scores against text, since a stream does not know which of two such classes comes later in sorted order."""
    return [each._replace(scores=each.scores._replace(trend=None)) for each in groups]


def _are_text(argument: Argument) -> HostArray:
    """Which columns hold labels without an order. Booleans are the labels with the codes 0 and 1."""
    cells = argument.counts.cells
    has_names = np.bincount(cells.column, cells.low > 1, len(argument.status)) > 0
    return np.asarray((argument.schema.kinds == LABELS) & has_names)


def _check_classes_left(stream: Stream, target: Target, has_unlabelled: bool) -> None:
    if stream.settings.missing_values and has_unlabelled and target.n_classes == 1:
        raise ValueError(ONE_VALUE_LEFT)


def _passes_max_levels(engine: Engine, reading: Reading, argument: Argument) -> bool:
    limits = argument.finest
    overflowed = list(argument.schema.overflowed)  # which have a level that others share
    blocks = () if limits.is_bound_by_memory else reading.features.blocks  # memory has room for rows that are here
    return any(
        (count_levels(engine, part, limits) - np.isin(part.positions, overflowed) > limits.max_levels).any()
        for block in blocks
        for part in block.dense_parts(limits.max_levels)
    )


def score_counts(stream: Stream, shared: SharedBins | None = None) -> StreamScores:
    """Score the counts. Binned columns that have kept their first cells are joined where they were counted."""
    if not stream.n_rows:
        raise ValueError("y is missing in every row that counts")
    stream = stream.on_host(but_steady=not is_gpu_full())
    n_effective, reading, target_reading = _readings(stream)
    ways, is_target_capped = _read_target(stream.y, target_reading)
    scorers = [_StreamScorer.against(stream, reading, n_effective, bins, shared or SharedBins(1, {})) for bins in ways]
    _check_classes_left(stream, scorers[0].target, stream.has_unlabelled)
    groups, place = better_target([list(each.scored()) for each in scorers], scorers[-1].target)
    groups = _without_trends(groups) if _are_text(stream.y)[0] else groups
    return StreamScores(groups, scorers[place].target, stream.n_rows, is_capped(stream.x.status), is_target_capped)


def reads_as_quantity(stream: Stream) -> bool:
    return _read_target(stream.y, _readings(stream)[2])[0][0] is not None


def _readings(stream: Stream) -> tuple[int, Reading, Reading]:
    """The effective rows, and how so many make X and y be read."""
    y = stream.y.counts
    n_effective = effective_size(float(y.table.sum()), float(y.squares.sum())) if stream.is_weighted else stream.n_rows
    reading, target_reading = stream.settings.readings(stream.x.schema, stream.y.schema, n_effective)
    reading, target_reading = (replace(each, bins=each.bins.for_scoring()) for each in (reading, target_reading))
    return n_effective, reading, replace(target_reading, n_rows=stream.n_rows)


class _StreamScorer(NamedTuple):
    """Scores a stream against one reading of its target, whose `codes` are for the cells of y."""

    stream: Stream
    scale: float  # of weights
    bins: BinRule
    reading: Reading
    target: Target
    shared: SharedBins

    @classmethod
    def against(
        cls, stream: Stream, reading: Reading, n_effective: int, target_bins: BinRule | None, shared: SharedBins
    ) -> _StreamScorer:
        y = stream.y.counts
        scale = n_effective / float(y.table.sum()) if stream.is_weighted else 1
        used, codes = np.unique(_levels(y, target_bins), return_inverse=True)
        counts = HOST.add_rows(y.table, codes, len(used))[:, 0] * scale
        squares = np.bincount(codes, y.squares) * scale**2 if stream.is_weighted else None
        target = Target(codes, len(used), None, counts, squares, target_bins is not None)
        bins = reading.bins if target.is_binned else reading.bins.with_tails(counts, shared.rarest)
        return cls(stream, scale, bins, reading, target, shared)

    def scored(self) -> Iterator[Scored]:
        x = self.stream.x
        has_edges = x.limits.has_edges
        is_pooled = x.status == POOLED
        is_doubtful = (x.limits.modes == AUTO) & (x.n_levels > self.reading.few_values)
        for group in CellGroup.among(x.counts, has_edges):
            yield self._scored(group, group.rank, "ordered", is_binned=True)
        is_binned = ~has_edges & ~x.is_discrete
        for grid in (each for each in self.stream.grids if each.tables is not None):
            is_binned[grid.positions] = False
            with Space.of(grid.tables).current(), explaining_exhaustion(may_use_cpu=True):
                found = list(map(self._binned, CellGroup.in_grid(grid)))
            yield from found
        for group in CellGroup.among(x.counts, is_binned):
            yield self._binned(group)

        is_categories = x.is_discrete & ~is_doubtful & ~is_pooled
        has_curves = ~self.reading.is_declared & (x.n_levels <= MOST_CURVE_LEVELS)
        for order, is_wanted in by_order(has_curves, ~_are_text(x), self.target).items():
            for group in CellGroup.among(x.counts, is_categories & is_wanted):
                yield self._scored(group, group.rank, order)
        for group in CellGroup.among(x.counts, is_doubtful):
            as_categories = self._scored(group, group.rank, None)
            yield from better_reading([as_categories], [self._binned(group)], self.stream.n_rows)
        for group in CellGroup.among(x.counts, is_pooled):
            yield self._pools(group)

    def _binned(self, group: CellGroup) -> Scored:
        known = self.shared.numbers
        key = self.bins, int(group.positions[0]), len(group.positions)
        if key not in known:
            known[key] = group.bin_numbers(self.bins)
        return self._scored(group, known[key], "ordered", is_binned=True, bins=self.bins)

    def _scored(
        self, group: CellGroup, levels: Array, order: Order, *, is_binned: bool = False, bins: BinRule | None = None
    ) -> Scored:
        """Score columns by the level of each cell. `bins` are those that made the levels, if they are new."""
        order = order if allows_curves(self.target) else None
        sums, curves = self._sums(group, levels, order, pools_lone=not is_binned)
        sums = sums if is_binned and bins is None else self._corrected_by_sample(sums, group, bins)
        tests = all_three(curves, HOST_FINISHER.table_test(sums))
        return Scored(group.positions, is_binned, Scores.of(tests, curves, sums.mutual_info, sums))

    def _pools(self, group: CellGroup) -> Scored:
        """Frequent levels show best once the light pools are joined, and many rare ones while those stay apart."""
        sums, _ = self._sums(group, group.rank, None, pools_lone=True)
        apart = HOST_FINISHER.table_test(sums)
        joined = HOST_FINISHER.table_test(self._sums(group, group.with_light_pools_joined(), None, pools_lone=True)[0])
        excess = np.where(apart.excess - CAUTION * apart.deviation > joined.excess, apart.excess, joined.excess)
        p_values = already(np.minimum(2 * np.minimum(apart.p_values(), joined.p_values()), 1))
        test = Test(excess, apart.deviation, p_values)
        return Scored(group.positions, False, Scores.of([test], None, sums.mutual_info, sums))

    def _sums(
        self, group: CellGroup, levels: Array, order: Order, *, pools_lone: bool
    ) -> tuple[Sums, CurveTests | None]:
        """The sums and the tests of curves, on the host. The tables stay where they were counted."""
        space = group.space
        xp = space.xp
        target = self.target
        classes = np.asarray(target.codes)
        has_missing = not bool(xp.all(group.is_present | (group.weights == 0)))
        if has_missing:  # it comes last, as in an engine's tables
            levels = xp.where(group.is_present, levels, xp.max(levels) + 1)
        tables = group.padded(group.table, levels)
        squares = None
        if target.n_classes < len(classes):
            joined = space.add_rows(xp.reshape(tables, (-1, len(classes))).T, space.put(classes), target.n_classes)
            tables = xp.reshape(joined.T, (*tables.shape[:2], -1))
        if self.stream.is_weighted:
            tables = space.cast(tables, "float64") * self.scale
            squares = group.padded(group.squares[:, None], levels) * self.scale**2
        wanted = Wanted(pools_lone=pools_lone, keeps_tables=True)
        sums = Engine(space).sums_of_tables(tables, squares, target, self.stream.n_rows, has_missing, wanted)
        curves = HOST_FINISHER.curve_tests(sums, order)
        curves = None if curves is None else CurveTests.of_arrays(to_host(xp.stack(curves.arrays())))
        sums = replace(sums, tables=None).mapped(to_host)
        if self.stream.y.is_discrete[0]:
            return sums, curves
        # Where a cell of the target was split, each column dealt its rows out anew, and has class sizes of its own.
        return _raised(sums, to_host(entropy_of_counts(xp.sum(tables, axis=1))) - target.entropy), curves

    def _corrected_by_sample(self, sums: Sums, group: CellGroup, bins: BinRule | None) -> Sums:
        sample = self.stream.sample
        entropy = self.target.entropy[0]
        lost = np.zeros(len(sums))
        if sample is None or not self.target.is_binned:
            return sums
        for place in np.flatnonzero(sums.mutual_info - sums.expected > _CLOSE * entropy):
            remaining = entropy - sums.mutual_info[place]
            lost[place] = _lost_to_cells(sample, group.positions[place], bins, self.bins, remaining)
        return _raised(sums, lost)


def _raised(sums: Sums, nats: HostArray) -> Sums:
    """The sums with that much more mutual information."""
    return replace(sums, cell_sum=sums.cell_sum + nats * sums.total)


def _read_target(y: Argument, reading: Reading) -> tuple[list[BinRule | None], bool]:
    """The bins, or None for classes, of each way to read it; and whether its bound may have changed those.

    Memory does not bound a plain quantity.
    """
    cells = y.counts.cells
    is_automatic = reading.modes[0] == AUTO
    width = float(cells.high[-1]) - float(cells.low[0]) + int(cells.residue[-1]) - int(cells.residue[0]) + 1
    if y.status[0] == CAPPED and y.limits.is_bound_by_memory:
        n_values = int(min(width, reading.n_rows))
        return [reading.bins], n_values == width and False in reading.target_ways(n_values)
    ways = [True] if not y.is_discrete[0] else reading.target_ways(cells.size) if is_automatic else [False]
    return [reading.bins if is_binned else None for is_binned in ways], bool(is_capped(y.status)[0])


def _lost_to_cells(sample: Rows, position: int, bins: BinRule | None, target_bins: BinRule, remaining: float) -> float:
    """What its cells surely cost a column that seems to leave `remaining` nats of the target unexplained.

    Cells understate a near copy of the target, since their edges are not the target's. Such a column is also the one
    case that a small sample scores precisely, since almost every row tells the same.
    """
    weights = np.ones(len(sample)) if sample.weights is None else sample.weights
    n_rows = sample.n_observations if sample.are_counts else effective_size(weights.sum(), np.sum(weights**2))

    def levels(column: Block, bins: BinRule | None) -> HostArray:
        cells, cell_of_row = Cells.of_column(column.densified().read()[:, 0])
        counts = Counts.of_rows(cells, cell_of_row, BufferTarget(None, 1, weights))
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


def _levels(column: Counts, bins: BinRule | None) -> HostArray:
    """The level of each cell of one column."""
    group = CellGroup.of(column, np.zeros(1, np.int64))
    return np.asarray(group.rank if bins is None else group.bin_numbers(bins))
