"""Joins a ledger's cells into the levels that score_features would have counted, and scores them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpumi._arrays import HOST, HostArray, slices
from gpumi._counting.counter import Counter
from gpumi._counting.job import Reading
from gpumi._counting.variable import Variable, reads_as_classes
from gpumi._encoding.coders import Target
from gpumi._encoding.quantiles import Bins, quantile_edges
from gpumi._engines.array_api import Engine
from gpumi._inputs.block import Block
from gpumi._inputs.options import AUTO
from gpumi._inputs.sparse import concatenated_ranges
from gpumi._measures.entropy import entropy_of_counts, snap
from gpumi._scoring.score import better_of, score_tally
from gpumi._scoring.scores import ScoredColumns
from gpumi._streaming.cells import Cells, add_rows
from gpumi._streaming.counts import Counts
from gpumi._streaming.ledger import Ledger
from gpumi._streaming.rows import Rows
from gpumi._streaming.rules import CAPPED, EXACT, POOLED, Rules, is_capped
from gpumi._streaming.sample import information_lost

_GROUP_COUNTS = 1 << 21
_CLOSE = 0.5  # of the target's entropy: cells take next to nothing from a column that explains less


class _Group(NamedTuple):
    """Some columns of a ledger. `place` and `rank` say in which of them each cell is, and where."""

    positions: HostArray
    ledger: Ledger
    place: HostArray
    rank: HostArray

    @classmethod
    def of(cls, ledger: Ledger, positions: HostArray) -> _Group:
        starts, stops = (np.searchsorted(ledger.cells.column, positions, side) for side in ("left", "right"))
        place, rank = (
            np.repeat(np.arange(len(positions)), stops - starts),
            concatenated_ranges(0 * starts, stops - starts),
        )
        is_unbroken = stops[-1] - starts[0] == len(rank)
        return cls(
            positions, ledger.take(slice(starts[0], stops[-1]) if is_unbroken else starts[place] + rank), place, rank
        )


def score_counts(counts: Counts, readings: tuple[Reading, Reading]) -> tuple[list[ScoredColumns], Variable, bool]:
    """The scores, the target, and whether that was binned. The counts must be on the host."""
    scale = counts.n_effective / counts.target.counts.sum() if counts.is_weighted else None
    classes, is_target_binned = _target_classes(counts, readings[1], counts.target_rules)
    n_classes = int(classes.max()) + 1
    class_counts = add_rows(counts.target.counts, classes, n_classes)[:, 0]
    against = Variable(Target(None, n_classes), class_counts)
    if scale is not None:
        against = Variable(
            against.target, class_counts * scale, None, np.bincount(classes, counts.target.squares) * scale**2
        )
    counter = Counter(Engine(HOST), readings[0], against)

    def score(group: _Group, codes: HostArray, is_binned: bool) -> ScoredColumns:
        shape = (len(group.positions), int(codes.max()) + 1)
        levels = group.place * shape[1] + codes
        tables = add_rows(group.ledger.counts, levels, shape[0] * shape[1])
        tables = (tables if n_classes == len(classes) else add_rows(tables.T, classes, n_classes).T).reshape(*shape, -1)
        squares = None
        if scale is not None:
            tables = tables * scale
            squares = np.bincount(levels, group.ledger.squares, shape[0] * shape[1]).reshape(shape) * scale**2
        block = Block(np.broadcast_to(0, (counts.n_rows, shape[0])), group.positions)
        scored = score_tally(counter.tally_tables(block, tables, squares, has_missing=False, is_binned=is_binned))
        # Where a cell of the target was split, each column dealt its rows out anew, and has class sizes of its own.
        shift = entropy_of_counts(np.einsum("ijk->ik", tables)) - against.entropy
        if is_target_binned and counts.sample is not None:
            remaining = against.entropy - scored.mutual_info - shift
            is_pooled = counts.status[group.positions] == POOLED
            close = np.flatnonzero((scored.excess > _CLOSE * against.entropy) & ~is_pooled)
            bins = readings[0].bins if is_binned else None
            shift[close] += _blur(counts.sample, group.positions[close], bins, readings[1].bins, remaining[close])
        is_flat = scored.levels == 1
        return scored._replace(
            mutual_info=np.where(is_flat, 0, snap(scored.mutual_info + shift)),
            excess=np.where(is_flat, 0, snap(scored.excess + shift)),
        )

    ledger, reading, groups = counts.ledger, readings[0], []
    n_values, is_discrete = _survey(ledger, counts.status, counts.rules)
    is_doubtful = is_discrete & (reading.modes == AUTO) & (n_values > reading.few_values)
    has_edges = counts.rules.has_edges
    for group in _groups(ledger, has_edges):
        groups.append(score(group, group.rank, True))
    for group in _groups(ledger, ~has_edges & ~is_discrete):
        groups.append(score(group, _bin_numbers(group, reading.bins), True))
    for group in _groups(ledger, is_discrete & ~is_doubtful):
        groups.append(score(group, group.rank, False))
    for group in _groups(ledger, is_doubtful):
        binned = score(group, _bin_numbers(group, reading.bins), True)
        groups += better_of(score(group, group.rank, False), binned, against.null)
    return groups, against, is_target_binned


def _blur(
    sample: Rows, positions: HostArray, bins: Bins | None, target_bins: Bins, remaining: HostArray
) -> list[float]:
    """What their cells cost some columns, going by the sample."""
    weights = np.ones(len(sample)) if sample.weights is None else sample.weights

    def levels(column: Block, bins: Bins | None) -> HostArray:
        atoms = Cells.atoms(np.zeros(len(sample), np.int64), column.densified().read()[:, 0])
        ledger, cell = Ledger.of_atoms(atoms, Target(None, 1, weights), "float64")
        return cell if bins is None else _bin_numbers(_Group.of(ledger, np.zeros(1, np.int64)), bins)[cell]

    y = levels(sample.target, target_bins)
    return [
        information_lost(levels(sample.column(position), bins), y, weights, each)
        for position, each in zip(positions, remaining, strict=True)
    ]


def _survey(ledger: Ledger, status: HostArray, rules: Rules) -> tuple[HostArray, HostArray]:
    """Each column's number of cells with a value, and whether it can be read as categories."""
    n_values, is_whole = ledger.survey(len(status))
    return n_values, np.isin(status, (EXACT, POOLED)) & rules.may_be_categories(np.arange(len(status)), is_whole)


def lost_classes(counts: Counts, reading: Reading) -> bool:
    """Whether the bound may have changed how the target is read. Memory does not bound what is plainly a quantity."""
    if counts.target_status[0] != CAPPED or not counts.target_rules.is_bound_by_memory:
        return bool(is_capped(counts.target_status)[0])
    width = min(float(counts.target.cells.high[-1]) - float(counts.target.cells.low[0]) + 1, counts.n_rows)
    return reads_as_classes(reading, int(width), counts.n_rows, int(width))


def _target_classes(counts: Counts, reading: Reading, rules: Rules) -> tuple[HostArray, bool]:
    group = _Group.of(counts.target, np.zeros(1, np.int64))
    (n_values,), (is_discrete,) = _survey(counts.target, counts.target_status, rules)
    cells = counts.target.cells
    width = float(cells.high[-1]) - float(cells.low[0]) + int(cells.residue[-1]) - int(cells.residue[0]) + 1
    if is_discrete and (reading.modes[0] != AUTO or reads_as_classes(reading, n_values, counts.n_rows, width)):
        return group.rank, False
    return np.unique(_bin_numbers(group, reading.bins), return_inverse=True)[1], True


def _groups(ledger: Ledger, is_wanted: HostArray) -> Iterator[_Group]:
    """Columns with about as many cells each, few enough at a time to be padded to one width."""
    size_class = np.ceil(np.log2(np.maximum(ledger.sizes(len(is_wanted)), 4)) / 2).astype(np.int64)
    for size in np.unique(size_class[is_wanted]):
        positions = np.flatnonzero(is_wanted & (size_class == size))
        for part in slices(len(positions), _GROUP_COUNTS // (4**size * max(ledger.counts.shape[1], 8))):
            yield _Group.of(ledger, positions[part])


def _bin_numbers(group: _Group, bins: Bins) -> HostArray:
    """The bin of each cell, by the rules for rows.

    Only order matters to those, so ranks stand in for values. A range counts as two values of half its weight, and
    goes with the second: an edge that falls inside it then moves to its nearer end.
    """
    cells, at = group.ledger.cells, (group.place, group.rank)
    shape = (len(group.positions), int(group.rank.max()) + 1, 2)
    values, weights = np.full(shape, np.nan), np.zeros(shape)
    upper = np.where(cells.low == cells.low, 2.0 * group.rank + 1, np.nan)
    values[at] = np.stack([upper - (cells.low < cells.high), upper], axis=1)
    weights[at] = group.ledger.weights[:, None] / 2
    edges = quantile_edges(values.reshape(shape[0], -1), weights.reshape(shape[0], -1), bins)
    return np.asarray(Engine(HOST).encode(Block.of(values[:, :, 1].T), edges).T[at], np.int64)
