"""Everything that has been counted. Each step gives a new state, so one that fails loses nothing."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gpumi._arrays import HostArray, Space, call_scope, to_host
from gpumi._columns.coders import Target, code_dtype
from gpumi._engines.array_api import Engine
from gpumi._engines.choose import choose_engine
from gpumi._inputs.block import Block
from gpumi._inputs.features import Features
from gpumi._inputs.options import Placement
from gpumi._inputs.sparse import SparseBlock
from gpumi._inputs.weights import effective_size
from gpumi._memory import check_fits
from gpumi._streaming.cells import Cells, Moves
from gpumi._streaming.entries import count_ranked, count_sparse
from gpumi._streaming.ledger import Ledger, add_ledgers, arrange
from gpumi._streaming.planning import plan_trays
from gpumi._streaming.rows import Rows
from gpumi._streaming.rules import EXACT, Rules
from gpumi._streaming.trays import Tray, fitting_columns

_MOST_TRAYS = 24  # for one block; drift splits trays, and each costs a call
_MOST_COLUMNS_ON_SUSPICION = 512


@dataclass(frozen=True)
class Counts:
    """The classes of `ledger` and `trays` are the cells of `target`, a ledger of one column and one class."""

    ledger: Ledger
    status: HostArray
    target: Ledger
    target_status: HostArray
    n_rows: int = 0
    is_weighted: bool = False
    trays: Sequence[Tray] = ()

    @classmethod
    def empty(cls, n_columns: int) -> Self:
        return cls(Ledger.empty(0), np.full(n_columns, EXACT, np.int8), Ledger.empty(1), np.full(1, EXACT, np.int8))

    @property
    def dtype(self) -> str:
        return "float64" if self.is_weighted else "int32" if self.n_rows < 2**31 else "int64"

    @property
    def n_effective(self) -> int:
        if not self.is_weighted:
            return self.n_rows
        return effective_size(float(self.target.counts.sum()), float(self.target.squares.sum()))

    def with_rows(self, rows: Rows, rules: Rules, target_rules: Rules, placement: Placement) -> Self:
        y = to_host(rows.target.read())[:, 0]
        kept = np.flatnonzero((y == y) if rows.weights is None else (y == y) & (rows.weights > 0))
        if not len(kept):
            return self
        rows, y = rows.take(kept), y[kept]
        state = self._grown(len(y), rows.weights is not None)
        atoms = Cells.atoms(np.zeros(len(y), np.int64), y)
        levels, level_of_row = Ledger.of_atoms(atoms, Target(None, 1, rows.weights), state.dtype)
        state, moves = state._with_target(levels, rules, target_rules)
        codes = moves.target[level_of_row].astype(code_dtype(moves.n_targets))
        target = Target(codes, moves.n_targets, rows.weights)

        first = rows.blocks[0]
        if isinstance(first, SparseBlock):
            return state._with_sparse(first, target, rules)
        blocks = []
        for block in rows.blocks:
            is_ranked = np.isin(block.positions, list(rows.ranked or ()))
            for place in np.flatnonzero(is_ranked):
                column, integers = block.take_columns(np.array([place])), (rows.ranked or {})[block.positions[place]]
                state = state._with_ledger(count_ranked(column, integers, target, state.dtype, rules), rules)
            if not is_ranked.all():
                blocks.append(block.take_columns(np.flatnonzero(~is_ranked)))
        with call_scope():  # its end lets go of the engine, and of any copy that it made on a GPU
            has_drifted = bool(self.trays) or _drifts(codes, len(self.status))
            return state._with_dense(blocks, target, rules, placement, has_drifted) if blocks else state

    def on_host(self, rules: Rules) -> Self:
        """With everything in the ledger. The trays keep their coders."""
        return replace(self._with_trays_in_ledger(self.trays, rules), trays=[tray.emptied() for tray in self.trays])

    def translated(self, codes: Mapping[int, HostArray], target_codes: Mapping[int, HostArray]) -> Self:
        """In other codes for labels. The cells are then out of order, as only `merged` can take them."""
        return replace(self, ledger=_translated(self.ledger, codes), target=_translated(self.target, target_codes))

    def merged(self, other: Self, rules: Rules, target_rules: Rules) -> Self:
        """The other's counts must be on the host."""
        if not other.n_rows:
            return self
        state = replace(
            self._grown(other.n_rows, other.is_weighted).on_host(rules),
            status=np.maximum(self.status, other.status),
            target_status=np.maximum(self.target_status, other.target_status),
        )
        state, moves = state._with_target(other.target.in_dtype(state.dtype), rules, target_rules)
        theirs = other.ledger.in_dtype(state.dtype).with_classes_moved(moves)
        if self.n_rows and other.n_rows > self.n_rows:  # the guess is made about the fewer rows
            state, theirs = replace(state, ledger=theirs), state.ledger
        return state._with_ledger(theirs, rules)

    def _grown(self, n_rows: int, is_weighted: bool) -> Self:
        state = replace(self, n_rows=self.n_rows + n_rows, is_weighted=self.is_weighted or is_weighted)
        return replace(state, ledger=state.ledger.in_dtype(state.dtype), target=state.target.in_dtype(state.dtype))

    def _with_target(self, new: Ledger, rules: Rules, target_rules: Rules) -> tuple[Self, Moves]:
        """Makes room for more of the target, and says where its cells went."""
        both, status = Ledger.concat([self.target, new]), self.target_status.copy()
        cells, moves = arrange(both, self.target.cells.size, status, target_rules)
        old_moves, new_moves = moves.split_at(self.target.cells.size)
        state = self
        if not old_moves.changes_nothing:
            state = self.on_host(rules)
            state._check_fits(state.ledger.cells.size, cells.size)
            state = replace(state, ledger=state.ledger.with_classes_moved(old_moves))
        return replace(state, target=both.moved(cells, moves), target_status=status), new_moves

    def _with_dense(
        self, blocks: Sequence[Block], target: Target, rules: Rules, placement: Placement, has_drifted: bool
    ) -> Self:
        engine = choose_engine(Features("X", blocks, home=Space.of(blocks[0].values)), placement)
        mean_weight = 1.0 if target.weights is None else float(np.sum(target.weights**2) / np.sum(target.weights))
        weights = None if target.weights is None else engine.space.put(target.weights)
        target = Target(engine.space.put(target.codes), target.n_classes, weights)

        tried = [(block, tray) for block in blocks for tray in self._trays_for(block)]
        counted = [tray.counted(engine, block, target, self.dtype) for block, tray in tried]
        retired = [tray for tray in self.trays if not any(tray is each for _, each in tried)]
        trays, is_counted = [], np.zeros(len(self.status), bool)
        for (_, old), new, fits in zip(tried, counted, fitting_columns(counted, mean_weight), strict=True):
            is_counted[old.positions[fits]] = True
            if fits.any():
                trays.append(new.take(np.flatnonzero(fits)).plus(old.take(np.flatnonzero(fits))))
            if not fits.all():
                retired.append(old.take(np.flatnonzero(~fits)))

        state = self._with_trays_in_ledger(retired, rules)
        status = state.status.copy()
        rules = rules.after_drift(target.n_classes) if has_drifted else rules
        for block in blocks:
            waiting = np.flatnonzero(~is_counted[block.positions])
            if len(waiting):
                trays += state._new_trays(engine, block.take_columns(waiting), target, status, rules)
        return replace(state, status=status, trays=trays)

    def _new_trays(self, engine: Engine, block: Block, target: Target, status: HostArray, rules: Rules) -> list[Tray]:
        trays = plan_trays(engine, block, target.weights, status, rules)
        self._check_fits(sum(tray.shares.size for tray in trays), target.n_classes)
        return [tray.counted(engine, block, target, self.dtype) for tray in trays]

    def _trays_for(self, block: Block) -> list[Tray]:
        is_member = np.zeros(len(self.status), bool)
        is_member[block.positions] = True
        trays = [tray for tray in self.trays if tray.dtype == block.dtype and is_member[tray.positions].all()]
        return trays if len(trays) <= _MOST_TRAYS else []

    def _with_sparse(self, block: SparseBlock, target: Target, rules: Rules) -> Self:
        status, parts = self.status, []
        block = block.tidied()
        self._check_fits(int(np.minimum(block.stored.lengths + 1, rules.n_slots).sum()), target.n_classes)
        for columns, new in count_sparse(block, target, self.dtype, rules):
            part, status = add_ledgers(self.ledger.columns(columns), new, status, rules)
            parts.append(part)
        return replace(self, ledger=Ledger.concat(parts), status=status)

    def _with_trays_in_ledger(self, trays: Iterable[Tray], rules: Rules) -> Self:
        parts = [tray.to_ledger().in_dtype(self.dtype) for tray in trays if tray.tables is not None]
        if not parts:
            return self
        new = Ledger.of_parts(parts)
        # Planning has seen to it that a tray's cells are in order, but not that a window's are few enough.
        if (
            not self.ledger.cells.size
            and new.sizes(len(self.status)).max(where=self.status == EXACT, initial=0) <= rules.max_levels
        ):
            return replace(self, ledger=new)
        return self._with_ledger(new, rules)

    def _with_ledger(self, new: Ledger, rules: Rules) -> Self:
        ledger, status = add_ledgers(self.ledger, new, self.status, rules)
        return replace(self, ledger=ledger, status=status)

    def _check_fits(self, n_cells: int, n_classes: int) -> None:
        check_fits(
            3 * n_cells * n_classes * np.dtype(self.dtype).itemsize,
            f"the counts of {len(self.status)} columns against {n_classes} levels of y",
            "accumulate fewer columns at a time, or lower max_levels",
        )


def _drifts(codes: HostArray, n_columns: int) -> bool:
    """Whether the target of one buffer already shows that the stream is not shuffled."""
    if codes.min() == codes.max():  # sorted, or shuffled with a very rare class, which a wide table cannot pay for
        return n_columns <= _MOST_COLUMNS_ON_SUSPICION
    half, n_classes = len(codes) // 2, int(codes.max()) + 1
    early, late = (np.bincount(part, minlength=n_classes) for part in (codes[:half], codes[half : 2 * half]))
    # Kolmogorov and Smirnov's distance, which a shuffled stream takes this far less than once in a million times.
    return bool(np.abs(np.cumsum(early - late)).max() > 4 * np.sqrt(half))


def _translated(ledger: Ledger, codes: Mapping[int, HostArray]) -> Ledger:
    values = [ledger.cells.low.copy(), ledger.cells.high.copy()]
    for position, table in codes.items():
        for each in values:
            own = each[slice(*np.searchsorted(ledger.cells.column, [position, position + 1]))]
            own[own == own] = table[own[own == own].astype(np.int64)]
    return replace(ledger, cells=ledger.cells._replace(low=values[0], high=values[1]))
