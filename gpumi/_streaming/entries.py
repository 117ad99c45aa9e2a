"""Counts columns that are given as a list of entries, with one value in all other rows."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gpumi._arrays import HOST, HostArray
from gpumi._encoding.coders import Target
from gpumi._inputs.block import Block
from gpumi._inputs.sparse import SparseBlock
from gpumi._streaming.cells import Cells, add_rows
from gpumi._streaming.ledger import Ledger, column_ranges
from gpumi._streaming.rules import CELL_COST, Rules


def count_sparse(block: SparseBlock, target: Target, dtype: str, rules: Rules) -> Iterator[tuple[slice, Ledger]]:
    """Ranges of columns, with a cell for each value."""
    stored = block.stored
    for columns in column_ranges((stored.lengths + 1) * (target.n_classes + CELL_COST)):
        entries = stored.take(columns).entries()
        yield columns, _count(block.positions[columns], *entries, 0.0, stored.n_rows, target, dtype, rules)


def count_ranked(column: Block, integers: HostArray, target: Target, dtype: str, rules: Rules) -> Ledger:
    ranks = column.read()[:, 0]
    rows = np.flatnonzero(ranks == ranks)
    values = integers[ranks[rows].astype(np.int64)]
    return _count(column.positions, np.zeros_like(rows), rows, values, np.nan, len(ranks), target, dtype, rules)


def _count(
    positions: HostArray, places: HostArray, rows: HostArray, values: HostArray, elsewhere: float, n_rows: int,
    target: Target, dtype: str, rules: Rules,
) -> Ledger:  # fmt: skip
    def atoms(columns: HostArray, values: HostArray) -> Cells:
        return _in_bins(Cells.atoms(columns, values), rules)

    assert target.codes is not None
    at_entries = Target(target.codes[rows], target.n_classes, None if target.weights is None else target.weights[rows])
    listed, _ = Ledger.of_atoms(atoms(positions[places], values), at_entries, dtype)
    everything, _ = Ledger.of_atoms(Cells.atoms(np.zeros(n_rows, np.int64), np.zeros(n_rows)), target, dtype)

    unlisted = np.flatnonzero(np.bincount(places, minlength=len(positions)) < n_rows)
    column = np.searchsorted(positions, listed.cells.column)
    counts, squares = (
        np.maximum(whole - add_rows(part, column, len(positions))[unlisted], 0)
        for whole, part in ((everything.counts, listed.counts), (everything.squares[:, None], listed.squares[:, None]))
    )
    rest = Ledger(atoms(positions[unlisted], np.full(len(unlisted), elsewhere)), counts, squares[:, 0])
    return Ledger.of_parts([listed, rest])


def _in_bins(atoms: Cells, rules: Rules) -> Cells:
    """With the user's bin numbers in place of values, in the columns that have edges."""
    if rules.edges is None:
        return atoms
    edges, opens, residues, values = rules.edges.values, rules.edges.opens, rules.edges.residues, atoms.low

    def passed(place: HostArray) -> HostArray:
        edge = edges[atoms.column, place]
        ahead = atoms.residue - (0 if residues is None else residues[atoms.column, place])
        return np.asarray((values > edge) | ((values == edge) & (ahead + opens[atoms.column, place] > 0)))

    is_binned = rules.has_edges[atoms.column] & (values == values)
    numbers = np.where(is_binned, HOST.bisect(passed, edges.shape[1], values.shape), values)
    return Cells(atoms.column, numbers, numbers, atoms.residue * ~is_binned)
