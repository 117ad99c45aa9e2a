"""A criterion's terms. A pick is one more covariate, so candidates are counted and corrected as in scoring."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpumi._arrays import Array, HostArray, to_host
from gpumi._columns.coders import Window
from gpumi._counting.call import Call
from gpumi._counting.levels import Levels
from gpumi._counting.targets import constant_target, joined, target_of, within
from gpumi._engines.array_api import PLAIN, SumGroups, Wanted
from gpumi._engines.choose import engine_for
from gpumi._engines.pair_kernels import PairKernels
from gpumi._selection.criteria import Terms
from gpumi._selection.encode import Encoded
from gpumi._selection.group import measure_codes
from gpumi._statistics.entropy import TIE, ratio, snap
from gpumi._statistics.sums import Sums
from gpumi._statistics.target import Target

LUCK = 4  # null standard deviations, which are about sqrt(E / n)

Measure = Callable[[Sums], Sequence[Array]]


@dataclass(frozen=True)
class Setting:
    """The rows that a term is taken on, their labels, and what is held fixed."""

    call: Call
    labels: Target
    strata: Target | None  # of the covariates
    pick: Target | None = None
    rows: HostArray | None = None  # of the job's; None for all

    def given(self, group: Encoded, place: int) -> Setting:
        """With a column held fixed as well, on the rows where it has a value."""
        call, space = self.call, self.call.engine.space
        codes = engine_for(group.codes, call.engine).transposed(group.codes.take_columns(np.array([place])))[0, :]
        if self.rows is not None:
            codes = space.lookup(codes, space.put(self.rows))
        if group.has_gaps and not (is_present := to_host(codes == codes)).all():
            rows = np.flatnonzero(is_present) if is_present.any() else np.arange(1)  # one row says nothing, too
            codes = space.xp.where(codes == codes, codes, space.xp.zeros_like(codes))
            return self._on(rows)._with(space.lookup(codes, space.put(rows)), group.n_levels)
        return self._with(codes, group.n_levels)

    @cached_property
    def target(self) -> Target:
        """For I(X; Y | W)."""
        held = [each for each in (self.pick, self.strata) if each is not None]
        return within(self.call, self.labels, joined(self.call, held)) if held else self.labels

    @cached_property
    def pick_target(self) -> Target:
        """For I(X; W)."""
        assert self.pick is not None
        return self.pick if self.strata is None else within(self.call, self.pick, self.strata)

    def measure(self, group: Encoded, target: Target, measure: Measure) -> list[Array]:
        codes = engine_for(group.codes, self.call.engine).prepared(group.codes.take_rows(self.rows))
        return measure_codes(self.call, codes, group.n_levels, target, measure, Wanted(drops_missing=group.has_gaps))

    def sums(self, group: Encoded) -> SumGroups:
        """Of dense codes, against `target`."""
        codes, window = group.codes.take_rows(self.rows), Window.of_codes(group.codes.dtype, group.n_levels)
        return self.call.engine.sums(codes, window, self.target, Wanted(drops_missing=group.has_gaps))

    def _with(self, codes: Array, n_levels: int) -> Setting:
        pick = _as_target(self.call, codes, n_levels)
        return replace(self, pick=pick if self.pick is None else joined(self.call, [self.pick, pick]))

    def _on(self, rows: HostArray) -> Setting:
        space = self.call.engine.space
        index = space.put(rows)
        weights = None if self.call.weights is None else space.lookup(self.call.weights, index)
        total = len(rows) if weights is None else max(round(float(space.xp.sum(weights))), 1)
        call = replace(self.call, n_rows=len(rows), n_effective=total, weights=weights)

        def on_rows(target: Target) -> Target:
            return _as_target(call, space.lookup(target.codes, index), target.n_classes)

        strata, pick = (each and on_rows(each) for each in (self.strata, self.pick))
        return Setting(call, on_rows(self.labels), strata, pick, rows if self.rows is None else self.rows[rows])


def _as_target(call: Call, codes: Array, n_levels: int) -> Target:
    codes = codes if call.engine.space.xp.isdtype(codes.dtype, "integral") else call.engine.space.cast(codes, "int64")
    return target_of(call, Levels.of_keys(call.engine, codes, n_levels))


def corrected(sums: Sums) -> Array:
    return snap(sums.mutual_info - sums.expected)


class GroupTerms:
    """The terms of one group of candidates with any pick."""

    def __init__(self, setting: Setting, group: Encoded, needs: Sequence[str], *, is_corrected: bool) -> None:
        self._setting, self._group, self._needs, self._is_corrected = setting, group, needs, is_corrected
        self._engine = engine_for(group.codes, setting.call.engine)
        self._classes = setting.target if "conditional" in needs else constant_target(setting.call)
        self._kernels = PairKernels()
        if setting.call.weights is None and not group.has_gaps:
            self._kernels = self._engine.pair_kernels(group.codes, group.n_levels, self._classes)

    def of(self, given: Setting, relevance: Array, picked: Array) -> Terms:
        """`picked` is the relevance of the pick."""
        space, needs = given.call.engine.space, self._needs
        if "conditional" not in needs:
            return Terms(relevance, redundancy=self._with_pick(given)[0])
        wants_pick = len(needs) > 1
        is_derived = wants_pick and given.strata is None

        def measure(sums: Sums) -> list[Array]:
            expected = sums.expected if self._is_corrected else space.xp.zeros_like(sums.cell_sum)
            found = [snap(sums.mutual_info - expected)]
            if wants_pick:
                own, _, joint = sums.entropies()
                found += [ratio(expected, sums.total), own, joint]
            return found + (self._measure_pick(_against_strata(sums)) if is_derived else [])

        conditional, *others = self._measure(given, given.target, measure)
        terms = Terms(relevance, conditional, conditional + picked)
        if not wants_pick:
            return terms
        others += [] if is_derived else self._with_pick(given)
        variance, left, joint, redundancy, pick_entropy, total = others
        is_determined = left < TIE
        if given.rows is not None:  # or the few rows that a column shares with the pick would speak for all
            is_determined = is_determined & (total > self._totals * (1 - 1e-9))
        return terms._replace(
            entropy=joint + pick_entropy,
            redundancy=redundancy,
            partnership=conditional - LUCK * space.xp.sqrt(space.xp.abs(variance)) + redundancy,
            is_determined=is_determined,
        )

    @cached_property
    def _totals(self) -> Array:
        return self._setting.measure(self._group, self._setting.labels, lambda sums: [_each(sums, sums.total)])[0]

    def _with_pick(self, given: Setting) -> list[Array]:
        if given.strata is None:
            return self._measure(given, given.pick_target, self._measure_pick)
        return given.measure(self._group, given.pick_target, self._measure_pick)

    def _measure_pick(self, sums: Sums) -> list[Array]:
        """I(X; W), H(W), and the weight of the rows."""
        redundancy = sums.space.clip(corrected(sums) if self._is_corrected else sums.mutual_info, 0)
        if "redundancy" in self._needs and len(self._needs) == 1:
            return [redundancy]
        return [redundancy, _each(sums, sums.target.entropy_of(sums.classes)), _each(sums, sums.total)]

    def _measure(self, given: Setting, target: Target, measure: Measure) -> list[Array]:
        """A tuned kernel serves a target that has each of the kernel's classes within each level of the pick."""
        assert given.pick is not None
        if given.rows is None and target.n_classes == given.pick.n_classes * self._classes.n_classes:

            def of_tables(tables: Array) -> Sequence[Array]:
                return measure(self._engine.sums_of_tables(tables, None, target, given.call.n_rows, False, PLAIN))

            if parts := self._kernels.measure_tables(given.pick, of_tables):
                return [given.call.engine.space.stack_padded(each) for each in zip(*parts, strict=True)]
        return given.measure(self._group, target, measure)


def _each(sums: Sums, values: Array) -> Array:
    return sums.space.xp.broadcast_to(values, (len(sums),))


def _against_strata(sums: Sums) -> Sums:
    """With the strata as classes: those tables are the margins of these."""
    assert sums.by_stratum is not None
    assert sums.target.strata is not None
    classes = None if sums.class_counts is None else sums.target.by_stratum(sums.class_counts)
    return replace(
        sums, target=sums.target.strata, cell_sum=sums.by_stratum.level_sum, class_counts=classes, by_stratum=None
    )
