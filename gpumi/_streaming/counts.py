"""Everything that has been counted. Each step gives a new state, so one that fails loses nothing."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gpumi._arrays import HostArray, Space, call_scope, to_host
from gpumi._encoding.coders import Target, code_dtype
from gpumi._engines.array_api import Engine
from gpumi._engines.choose import choose_engine
from gpumi._engines.full_gpu import shares_gpu
from gpumi._inputs.block import Block
from gpumi._inputs.features import Features
from gpumi._inputs.options import AUTO, CATEGORIES, Placement
from gpumi._inputs.sparse import SparseBlock
from gpumi._inputs.weights import effective_size
from gpumi._memory import check_fits
from gpumi._streaming.cells import Cells, Moves
from gpumi._streaming.entries import count_ranked, count_sparse
from gpumi._streaming.ledger import Ledger, add_ledgers, arrange
from gpumi._streaming.planning import count_levels, plan_trays, sharpened
from gpumi._streaming.rows import Rows
from gpumi._streaming.rules import CAPPED, CELL_COST, CUT, EXACT, FEW_LEVELS, POOLED, Rules, is_capped
from gpumi._streaming.sample import sample_of_both
from gpumi._streaming.trays import Tray, fitting_columns

_MOST_TRAYS = 24  # for one block; drift splits trays, and each costs a call
_MOST_COLUMNS_ON_SUSPICION = 512
_SAMPLED_ENTRIES = 1 << 16


@dataclass(frozen=True)
class Counts:
    """The classes of `ledger` and `trays` are the cells of `target`, a ledger of one column and one class."""

    finest_rules: Rules
    target_rules: Rules
    ledger: Ledger
    status: HostArray
    target: Ledger
    target_status: HostArray
    n_rows: int = 0
    is_weighted: bool = False
    trays: Sequence[Tray] = ()
    sample: Rows | None = None  # of all counted rows, if the target has always looked like a quantity

    @classmethod
    def empty(cls, rules: Rules, target_rules: Rules) -> Self:
        status, target_status = (np.full(len(each.modes), EXACT, np.int8) for each in (rules, target_rules))
        return cls(rules, target_rules, Ledger.empty(0), status, Ledger.empty(1), target_status)

    @property
    def rules(self) -> Rules:
        """How many cells a binned target has depends on the order of rows, and no bound should."""
        is_binned = self.target_status[0] in (CAPPED, CUT)
        return self.finest_rules.with_classes(self.target_rules.n_slots if is_binned else self.target.cells.size)

    @property
    def dtype(self) -> str:
        return "float64" if self.is_weighted else "int32" if self.n_rows < 2**31 else "int64"

    @property
    def n_effective(self) -> int:
        if not self.is_weighted:
            return self.n_rows
        return effective_size(float(self.target.counts.sum()), float(self.target.squares.sum()))

    @shares_gpu
    def bytes_after(self, rows: Rows, placement: Placement) -> float:
        """About how large the counts would be. Once there are any, their size stands for that."""
        if self.n_rows:
            n_cells = self.ledger.cells.size + sum(tray.shares.size for tray in self.trays)
            return n_cells * (self.target.cells.size + CELL_COST) * np.dtype(self.dtype).itemsize
        y, target_rules = np.unique(to_host(rows.target.read())), self.target_rules
        y = y[y == y].astype(np.float64)
        is_whole = np.all(np.floor(y) == y, keepdims=True)
        most = self._target_bound(y).max_levels if target_rules.may_be_categories(np.zeros(1, int), is_whole) else 0
        is_exact = len(y) <= most or target_rules.modes[0] == CATEGORIES
        n_classes = max(min(len(y), most if is_exact else target_rules.n_slots), 1)
        rules, first = self.finest_rules.with_classes(n_classes), rows.blocks[0]
        if isinstance(first, SparseBlock):
            n_values = len(np.unique(first.values.data[:_SAMPLED_ENTRIES]))
            sizes = np.minimum(first.stored.lengths, min(n_values, rules.n_slots)) + 1
        else:
            with call_scope():
                engine = _engine(rows.blocks, placement)
                sizes = np.concatenate([count_levels(engine, block, rules) for block in rows.blocks])
            sizes = np.where(sizes > 0, np.minimum(sizes, rules.affording(sizes).max_levels), rules.n_cells)
        return float(sizes.sum()) * (n_classes + CELL_COST) * (4 if rows.weights is None else 8)

    @shares_gpu
    def with_rows(self, rows: Rows, placement: Placement) -> Self:
        y = to_host(rows.target.read())[:, 0]
        kept = np.flatnonzero((y == y) if rows.weights is None else (y == y) & (rows.weights > 0))
        if not len(kept):
            return self
        rows, y = rows.take(kept), y[kept]
        state = self._grown(len(y), rows.weights is not None)
        atoms = Cells.atoms(np.zeros(len(y), np.int64), y)
        levels, level_of_row = Ledger.of_atoms(atoms, Target(None, 1, rows.weights), state.dtype)
        state, moves = state._with_target(levels)
        state = replace(state, sample=state._sample_with(self, rows, len(rows)))
        codes = moves.target[level_of_row].astype(code_dtype(moves.n_targets))
        target = Target(codes, moves.n_targets, rows.weights)

        first = rows.blocks[0]
        if isinstance(first, SparseBlock):
            return state._with_sparse(first, target)
        blocks = []
        for block in rows.blocks:
            is_ranked = np.isin(block.positions, list(rows.ranked or ()))
            for place in np.flatnonzero(is_ranked):
                column, integers = block.take_columns(np.array([place])), (rows.ranked or {})[block.positions[place]]
                state = state._with_ledger(count_ranked(column, integers, target, state.dtype, state.rules))
            if not is_ranked.all():
                blocks.append(block.take_columns(np.flatnonzero(~is_ranked)))
        with call_scope():  # its end lets go of the engine, and of any copy that it made on a GPU
            has_drifted = bool(self.trays) or _drifts(codes, len(self.status))
            return state._with_dense(blocks, target, placement, has_drifted) if blocks else state

    def on_host(self) -> Self:
        """With everything in the ledger. The trays keep their coders."""
        return replace(self._with_trays_in_ledger(self.trays), trays=[tray.emptied() for tray in self.trays])

    def merged(self, other: Self) -> Self:
        """Under the rules of this one."""
        if not other.n_rows:
            return self
        if not self.n_rows and self.target_rules.is_bound_by_memory == other.target_rules.is_bound_by_memory:
            return replace(other, finest_rules=self.finest_rules, target_rules=self.target_rules)
        other, state = other.on_host(), self._grown(other.n_rows, other.is_weighted).on_host()
        state = replace(
            state,
            status=np.maximum(state.status, other.status),
            target_status=np.maximum(state.target_status, other.target_status),
        )
        state, moves = state._with_target(other.target.in_dtype(state.dtype))
        state = replace(state, sample=state._sample_with(self, other.sample, other.n_rows))
        theirs = replace(state, ledger=other.ledger)._within_bound()
        state, ledger = (
            replace(state, status=theirs.status),
            theirs.ledger.in_dtype(state.dtype).with_classes_moved(moves),
        )
        if self.n_rows and other.n_rows > self.n_rows:  # the guess is made about the fewer rows
            state, ledger = replace(state, ledger=ledger), state.ledger
        return state._with_ledger(ledger)

    def _sample_with(self, before: Self, more: Rows | None, n_more: int) -> Rows | None:
        first = before.sample if before.n_rows else more
        is_quantity = self.target_rules.modes[0] != CATEGORIES and self.target.cells.size > self.rules.n_bins
        if first is None or more is None or not is_quantity or self.rules.edges is not None:
            return None
        return sample_of_both(first, before.n_rows, more, n_more)

    def _grown(self, n_rows: int, is_weighted: bool) -> Self:
        state = replace(self, n_rows=self.n_rows + n_rows, is_weighted=self.is_weighted or is_weighted)
        return replace(state, ledger=state.ledger.in_dtype(state.dtype), target=state.target.in_dtype(state.dtype))

    def _target_bound(self, values: HostArray) -> Rules:
        """Over 1,024 whole numbers are classes only if they fill their range, so that range has to fit."""
        rules = self.target_rules
        is_wide = len(values) and values.max() >= values.min() + rules.max_levels
        is_quantity = rules.is_bound_by_memory and rules.modes[0] == AUTO and is_wide
        return replace(rules, max_levels=FEW_LEVELS) if is_quantity else rules

    def _with_target(self, new: Ledger) -> tuple[Self, Moves]:
        """Makes room for more of the target, and says where its cells went."""
        both, status = Ledger.concat([self.target, new]), self.target_status.copy()
        cells, moves = arrange(both, self.target.cells.size, status, self._target_bound(both.cells.low))
        old_moves, new_moves = moves.split_at(self.target.cells.size)
        if old_moves.changes_nothing:
            return replace(self, target=both.moved(cells, moves), target_status=status), new_moves
        state = replace(self.on_host(), target=both.moved(cells, moves), target_status=status)._within_bound()
        state._check_fits(state.ledger.cells.size, cells.size)
        return replace(state, ledger=state.ledger.with_classes_moved(old_moves)), new_moves

    def _with_dense(self, blocks: Sequence[Block], target: Target, placement: Placement, has_drifted: bool) -> Self:
        engine = _engine(blocks, placement)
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

        state = self._with_trays_in_ledger(retired)
        status, rules = state.status.copy(), state._bounded_rules()
        rules = rules.after_drift(target.n_classes) if has_drifted else rules
        for block in blocks:
            waiting = np.flatnonzero(~is_counted[block.positions])
            if len(waiting):
                trays += state._new_trays(engine, block.take_columns(waiting), target, status, rules)
        return replace(state, status=status, trays=trays)

    def _new_trays(self, engine: Engine, block: Block, target: Target, status: HostArray, rules: Rules) -> list[Tray]:
        trays = plan_trays(engine, block, target.weights, status, rules)
        self._check_fits(sum(tray.shares.size for tray in trays), target.n_classes)
        counted = [tray.counted(engine, block, target, self.dtype) for tray in trays]
        trays = [each for tray in counted for each in sharpened(engine, block, target, tray, rules.n_sharp_cells)]
        return [tray.counted(engine, block, target, self.dtype) if tray.tables is None else tray for tray in trays]

    def _trays_for(self, block: Block) -> list[Tray]:
        is_member = np.zeros(len(self.status), bool)
        is_member[block.positions] = True
        trays = [tray for tray in self.trays if tray.dtype == block.dtype and is_member[tray.positions].all()]
        return trays if len(trays) <= _MOST_TRAYS else []

    def _with_sparse(self, block: SparseBlock, target: Target) -> Self:
        status, parts, rules = self.status, [], self._bounded_rules()
        block = block.tidied()
        self._check_fits(int(np.minimum(block.stored.lengths + 1, rules.n_slots).sum()), target.n_classes)
        for columns, new in count_sparse(block, target, self.dtype, rules):
            part, status = add_ledgers(self.ledger.columns(columns), new, status, rules)
            parts.append(part)
        return replace(self, ledger=Ledger.concat(parts), status=status)._within_bound()

    def _with_trays_in_ledger(self, trays: Iterable[Tray]) -> Self:
        parts = [tray.to_ledger().in_dtype(self.dtype) for tray in trays if tray.tables is not None]
        if not parts:
            return self
        new = Ledger.of_parts(parts)
        # Planning has seen to it that a tray's cells are in order.
        return self._with_ledger(new) if self.ledger.cells.size else replace(self, ledger=new)._within_bound()

    def _with_ledger(self, new: Ledger) -> Self:
        ledger, status = add_ledgers(self.ledger, new, self.status, self.rules)
        return replace(self, ledger=ledger, status=status)._within_bound()

    def _n_levels(self) -> HostArray:
        """In the ledger, of the columns that are counted as categories; 0 for the others."""
        n_values, is_whole = self.ledger.survey(len(self.status))
        has_levels = self.rules.may_be_categories(np.arange(len(self.status)), is_whole) & ~self.rules.has_edges
        return np.asarray(n_values * (has_levels & np.isin(self.status, (EXACT, POOLED))))

    def _bounded_rules(self) -> Rules:
        """A capped column counts in full, so that the bound is the same whenever it was reached."""
        return self.rules.affording(np.where(is_capped(self.status), np.inf, self._n_levels()))

    def _within_bound(self) -> Self:
        rules = self._bounded_rules()
        if self._n_levels().max() <= rules.max_levels:
            return self
        ledger, status = add_ledgers(self.ledger.take(slice(0)), self.ledger, self.status, rules)
        return replace(self, ledger=ledger, status=status)

    def _check_fits(self, n_cells: int, n_classes: int) -> None:
        check_fits(
            3 * n_cells * n_classes * np.dtype(self.dtype).itemsize,
            f"the counts of {len(self.status)} columns against {n_classes} levels of y",
            "accumulate fewer columns at a time, or lower max_levels",
        )


def _engine(blocks: Sequence[Block], placement: Placement) -> Engine:
    return choose_engine(Features("X", blocks, home=Space.of(blocks[0].values)), placement)


def _drifts(codes: HostArray, n_columns: int) -> bool:
    """Whether the target of one buffer already shows that the stream is not shuffled."""
    if codes.min() == codes.max():  # sorted, or shuffled with a very rare class, which a wide table cannot pay for
        return n_columns <= _MOST_COLUMNS_ON_SUSPICION
    half, n_classes = len(codes) // 2, int(codes.max()) + 1
    early, late = (np.bincount(part, minlength=n_classes) for part in (codes[:half], codes[half : 2 * half]))
    # Kolmogorov and Smirnov's distance, which a shuffled stream takes this far less than once in a million times.
    return bool(np.abs(np.cumsum(early - late)).max() > 4 * np.sqrt(half))
