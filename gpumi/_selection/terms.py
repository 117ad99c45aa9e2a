"""A criterion's terms. A pick is one more covariate, so candidates are counted and corrected as in scoring."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpumi._arrays import Array, HostArray, to_host
from gpumi._counting.call import Call
from gpumi._counting.make_targets import constant_target, joined, target_of_keys, target_on_rows, within
from gpumi._engines.choose import engine_for
from gpumi._engines.pair_kernels import PairKernels
from gpumi._pairs.context import MOST_TABULATED_ROWS
from gpumi._pairs.encode import Encoded
from gpumi._pairs.group import Measure, measure_codes
from gpumi._selection.criteria import Terms
from gpumi._statistics.entropy import TIE, n_log_n, ratio, snap
from gpumi._statistics.sums import Sums, Wanted
from gpumi._statistics.target import Target

PARTNER_DEVIATIONS = 4  # null standard deviations that are taken off what a column adds to a single pick


@dataclass(frozen=True)
class Setting:
    """The rows that a term is taken on, their labels, and what is held fixed."""

    call: Call
    labels: Target
    strata: Target | None  # of the covariates
    codes: Array = None  # of the pick, if there is one
    n_levels: int = 1
    rows: HostArray | None = None  # of the job's; None for all

    def given(self, group: Encoded, place: int) -> Setting:
        """This setting with a column held fixed as well, on the rows where it has a value."""
        call = self.call
        space = self.call.engine.space
        codes = engine_for(group.codes, call.engine).transposed(group.codes.take_columns(np.array([place])))[0, :]
        if self.rows is not None:
            codes = space.lookup(codes, space.put(self.rows))
        if not group.has_gaps:
            return self._with(codes, group.n_levels)
        is_present = to_host(codes == codes)
        rows = np.flatnonzero(is_present) if is_present.any() else np.arange(1)  # one row says nothing, too
        codes = space.cast(space.xp.where(codes == codes, codes, space.xp.zeros_like(codes)), "int64")
        return self._on(rows)._with(space.lookup(codes, space.put(rows)), group.n_levels)

    @property
    def n_strata(self) -> int:
        return 1 if self.strata is None else self.strata.n_classes

    @cached_property
    def pick(self) -> Target | None:
        return None if self.codes is None else target_of_keys(self.call, self.codes, self.n_levels)

    @cached_property
    def target(self) -> Target:
        """What candidates are counted against for I(X; Y | W)."""
        held = [each for each in (self.pick, self.strata) if each is not None]
        return within(self.call, self.labels, joined(self.call, held)) if held else self.labels

    @cached_property
    def pick_target(self) -> Target:
        """What candidates are counted against for I(X; W)."""
        assert self.pick is not None
        return self.pick if self.strata is None else within(self.call, self.pick, self.strata)

    def measure(self, group: Encoded, target: Target, measure: Measure) -> list[Array]:
        codes = engine_for(group.codes, self.call.engine).prepared(group.codes.take_rows(self.rows))
        return measure_codes(self.call, codes, group.n_levels, target, measure, Wanted(drops_missing=group.has_gaps))

    def _with(self, codes: Array, n_levels: int) -> Setting:
        if self.pick is not None:
            both = joined(self.call, [self.pick, target_of_keys(self.call, codes, n_levels)])
            codes = both.codes
            n_levels = both.n_classes
        return replace(self, codes=codes, n_levels=n_levels)

    def _on(self, rows: HostArray) -> Setting:
        space = self.call.engine.space
        index = space.put(rows)
        call = self.call.part(index)
        labels = target_on_rows(call, self.labels, index)
        strata = self.strata and target_on_rows(call, self.strata, index)
        codes = None if self.codes is None else space.lookup(self.codes, index)
        return Setting(call, labels, strata, codes, self.n_levels, rows if self.rows is None else self.rows[rows])


def corrected(sums: Sums) -> Array:
    return snap(sums.mutual_info - sums.expected)


def kernel_classes(setting: Setting, needs: Sequence[str]) -> Target | None:
    """What tuned kernels count against. They take no weights, and need every label to have a class in every stratum."""
    call = setting.call
    if call.weights is not None or call.n_rows > MOST_TABULATED_ROWS:
        return None
    if "conditional" not in needs:
        return setting.strata or constant_target(call)
    return setting.target if setting.target.n_classes == setting.n_strata * setting.labels.n_classes else None


class _RawTerms(NamedTuple):
    conditional: Array = None  # I(X; Y | W)
    variance: Array = None  # of that under shuffles, roughly: its mean over n
    is_determined: Array = None
    entropy: Array = None  # H(X, W, Y)
    shared: Array = None  # I(X; W)


class GroupTerms:
    """The terms of one group of candidates with any pick."""

    def __init__(self, setting: Setting, group: Encoded, needs: Sequence[str], *, is_corrected: bool) -> None:
        self._setting = setting
        self._group = group
        self._needs = needs
        self._is_corrected = is_corrected
        self._classes = None if group.has_gaps else kernel_classes(setting, needs)
        self._kernels = PairKernels()
        if self._classes is not None:
            engine = engine_for(group.codes, setting.call.engine)
            self._kernels = engine.pair_kernels(group.codes, group.n_levels, self._classes)

    def of(self, given: Setting, relevance: Array, picked: Array) -> Terms:
        """`picked` is the relevance of the pick."""
        space = given.call.engine.space
        found = self._by_kernel(given) or self._by_sums(given)
        terms = Terms(relevance, entropy=found.entropy)
        if "conditional" in self._needs:
            terms = terms._replace(conditional=snap(found.conditional), together=found.conditional + picked)
        if "redundancy" in self._needs:
            terms = terms._replace(redundancy=space.clip(snap(found.shared), 0))
        if "partnership" in self._needs:
            assured = terms.conditional - PARTNER_DEVIATIONS * space.xp.sqrt(space.xp.abs(found.variance))
            terms = terms._replace(partnership=assured + terms.redundancy, is_determined=found.is_determined)
        return terms

    def _by_kernel(self, given: Setting) -> _RawTerms | None:
        if self._classes is None or given.rows is not None:
            return None
        n = given.call.n_rows
        if given.n_levels * self._classes.n_classes > (n if self._is_corrected else MOST_TABULATED_ROWS):
            return None
        sums = self._kernels.with_pick(given.codes, given.n_levels, given.n_strata, is_corrected=self._is_corrected)
        if sums is None:
            return None
        classes, pick, strata = (n_log_n(sums.sizes.sum(axis=axes)).sum() for axes in ((), 2, (0, 2)))
        return _RawTerms(
            (sums.triple - sums.pair - sums.expected + (pick - classes)) / n,
            sums.expected / n**2,
            pick - sums.pair < TIE * n,
            (strata - sums.triple) / n,
            (sums.pair - sums.own - sums.expected_shared + (strata - pick)) / n,
        )

    def _by_sums(self, given: Setting) -> _RawTerms:
        def of_pick(sums: Sums) -> list[Array]:
            """I(X; W) and H(W)."""
            shared = corrected(sums) if self._is_corrected else sums.mutual_info
            return [shared, _each(sums, sums.target.entropy_of(sums.classes))]

        def of_labels(sums: Sums) -> list[Array]:
            expected = sums.expected if self._is_corrected else 0 * sums.cell_sum
            if len(self._needs) == 1:
                return [sums.mutual_info - expected]
            left, _, joint = sums.entropies()
            found = [sums.mutual_info - expected, ratio(expected, sums.total), left, joint, _each(sums, sums.total)]
            return found + (of_pick(_against_strata(sums)) if given.strata is None else [])

        if "conditional" not in self._needs:
            return _RawTerms(shared=given.measure(self._group, given.pick_target, of_pick)[0])
        conditional, *others = given.measure(self._group, given.target, of_labels)
        if not others:
            return _RawTerms(conditional)
        others += [] if given.strata is None else given.measure(self._group, given.pick_target, of_pick)
        variance, left, joint, total, shared, pick_entropy = others
        is_determined = left < TIE
        if given.rows is not None:  # or the few rows that a column shares with the pick would speak for all
            is_determined = is_determined & (total > self._totals * (1 - 1e-9))
        return _RawTerms(conditional, variance, is_determined, joint + pick_entropy, shared)

    @cached_property
    def _totals(self) -> Array:
        return self._setting.measure(self._group, self._setting.labels, lambda sums: [_each(sums, sums.total)])[0]


def _each(sums: Sums, values: Array) -> Array:
    return sums.space.xp.broadcast_to(values, (len(sums),))


def _against_strata(sums: Sums) -> Sums:
    """The sums with the strata as classes, whose tables are the margins of these."""
    assert sums.by_stratum is not None
    assert sums.target.strata is not None
    classes = None if sums.class_counts is None else sums.target.by_stratum(sums.class_counts)
    return replace(
        sums, target=sums.target.strata, cell_sum=sums.by_stratum.level_sum, class_counts=classes, by_stratum=None
    )
