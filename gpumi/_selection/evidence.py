"""The p-values of picks, from their codes alone. docs/selection.md gives the rule."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpumi._arrays import Array, HostArray, to_host
from gpumi._engines.choose import host_engine
from gpumi._inputs.block import Block
from gpumi._inputs.options import Placement
from gpumi._pairs.encode import Encoded
from gpumi._selection.terms import Setting, corrected
from gpumi._statistics.significance import significance_of
from gpumi._statistics.sums import Sums
from gpumi._statistics.target import Target


@dataclass(frozen=True)
class Evidence:
    """Holds no more of the user's data than the picks' codes. They stay on a device until they are needed."""

    setting: Setting
    groups: Sequence[Encoded]  # a column's position is the step at which it was picked
    first: Callable[[], float]  # the first pick's p-value as a score
    n_columns: int

    def p_values(self, stop: int, start: int = 0) -> HostArray:
        """Of the picks at these steps, adjusted for the candidates that each was the best of."""
        on_host, steps = self._on_host(stop), np.arange(start, stop)
        redundancy = np.zeros((stop, stop))  # (earlier, later)
        for step, given, later in on_host._pairs(max(start, 2), stop):
            (shared,) = given.measure(later, given.pick_target, lambda sums: [corrected(sums)])
            redundancy[step, later.codes.positions] = np.maximum(shared, 0)

        total, worst, best = redundancy.sum(axis=0), np.zeros(stop), np.ones(stop)
        for step, given, later in on_host._pairs(start, stop):
            own = later.codes.positions
            for places, sums in given.sums(later):
                at = own[places]
                worst[at] = np.maximum(worst[at], _tested(sums, 0))
                best[at] = np.minimum(best[at], _tested(sums, total[at] - redundancy[step, at]))
        p_values = np.where(steps > 1, 2 * np.minimum(worst[start:], steps * best[start:]), worst[start:])
        if start == 0 < stop:
            p_values[0] = self.first()
        return np.asarray(np.minimum(p_values * (self.n_columns - steps), 1))

    def _pairs(self, start: int, stop: int) -> Iterator[tuple[int, Setting, Encoded]]:
        """Each pick held fixed, with the groups of those from `start` to `stop` that came after it."""
        for group in self.groups if start < stop else ():
            for place, step in enumerate(group.codes.positions[group.codes.positions < stop - 1]):
                given = self.setting.given(group, place)
                for other in self.groups:
                    steps = other.codes.positions
                    for codes in other.codes.where((steps > step) & (steps >= start) & (steps < stop)):
                        yield step, given, other._replace(codes=codes)

    def _on_host(self, n_picks: int) -> Evidence:
        def moved(array: Array | None) -> HostArray | None:
            return None if array is None else to_host(array)

        def target(each: Target) -> Target:
            arrays = {name: moved(getattr(each, name)) for name in ("codes", "weights", "counts", "squares")}
            return replace(each, **arrays)  # type: ignore[arg-type]

        call, strata = self.setting.call, self.setting.strata
        engine = host_engine(Placement(n_jobs=call.keywords.placement.n_jobs), call.n_rows * n_picks**2)
        call = replace(call, engine=engine, weights=moved(call.weights))
        groups = [each._replace(codes=Block(to_host(each.codes.values), each.codes.origin)) for each in self.groups]
        return replace(
            self, setting=Setting(call, target(self.setting.labels), strata and target(strata)), groups=groups
        )


def _tested(sums: Sums, explained: HostArray | float) -> HostArray:
    return significance_of(np.maximum(sums.mutual_info - explained, 0), sums.null_margins, sums.null).p_values
