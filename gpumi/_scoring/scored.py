"""The scores of groups of columns, and the choices between two readings that rest on them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gpumi._arrays import Array, HostArray, Space, to_host
from gpumi._columns.reading import MOSTLY_DISTINCT
from gpumi._counting.sweep import in_column_order
from gpumi._engines.finisher import HOST_FINISHER, Finisher
from gpumi._inputs.block import Origin, as_positions
from gpumi._statistics.curves import MOST_CURVE_CLASSES, Order
from gpumi._statistics.target import Target
from gpumi._statistics.three_tests import Scores, already

CLEARLY_CATEGORIES = 1e-5  # the p-value that whole numbers need as categories
CATEGORIES_FACTOR = 3  # and the multiple of their binned score
TELLING = 0.001  # the adjusted p-value of a column that has a say in how the target is read
CLASSES_FACTOR = 1.5  # the multiple of their scores against bins that such columns need against classes


class Scored(NamedTuple):
    """A group of columns that were read alike."""

    origin: Origin
    is_binned: bool
    scores: Scores
    finisher: Finisher = HOST_FINISHER

    def tested(self) -> Scored:
        """The same scores with their p-values worked out."""
        return self.with_p_values(self.scores.p_values())

    def with_p_values(self, p_values: Array) -> Scored:
        return self._replace(scores=self.scores._replace(p_values=already(p_values)))

    def doubled(self) -> Scored:
        """The same scores with twice the p-values, which allows for having tried two readings."""
        p_values = self.scores.p_values()
        return self.with_p_values(Space.of(p_values).clip(2 * p_values, high=1))

    def mapped(self, convert: Callable[[Array], Array]) -> Scored:
        """The scores with `convert` applied to each array, the p-values too."""
        arrays = [None if each is None else convert(each) for each in self.scores[:-1]]
        return self._replace(scores=Scores._make([*arrays, already(convert(self.scores.p_values()))]))

    def where(self, is_wanted: HostArray) -> list[Scored]:
        """The wanted columns as one group, or as none. A single boolean stands for every column."""
        if is_wanted.all() or not is_wanted.any():
            return [self] if is_wanted.any() else []
        columns = np.flatnonzero(is_wanted)
        taken = self.mapped(lambda each: Space.of(each).lookup(each, Space.of(each).put(columns)))
        return [taken._replace(origin=as_positions(self.origin)[columns])]

    def on_host(self) -> Scored:
        return self.mapped(to_host)._replace(finisher=HOST_FINISHER)


def allows_curves(target: Target) -> bool:
    """Whether columns are tested for a trend and a curve against this target."""
    return target.is_binned or target.n_classes <= MOST_CURVE_CLASSES


def by_order(has_curves: HostArray, are_ordered: HostArray, target: Target) -> dict[Order, HostArray]:
    """Which columns take each kind of curves. Labels have them only against a quantity."""
    is_ordered = has_curves & are_ordered
    is_labels = has_curves & ~is_ordered & target.is_binned
    return {"ordered": is_ordered, "labels": is_labels, None: ~(is_ordered | is_labels)}


def better_reading(categories: Sequence[Scored], binned: Sequence[Scored], n_rows: int) -> list[Scored]:
    """Each column's scores as bins or as categories. Whole numbers are a quantity unless categories win clearly."""
    excess, levels = gathered(categories, lambda each: (each.excess, each.levels))
    (as_bins,) = gathered(binned, lambda each: [each.excess])
    wins = to_host(may_be_categories(excess, as_bins, levels, n_rows))
    positions = np.sort(np.concatenate([as_positions(each.origin) for each in binned]))
    winners = [part for each in categories for part in each.where(np.isin(each.origin, positions[wins]))]
    winners = [part for each in winners for part in each.where(to_host(each.scores.p_values()) < CLEARLY_CATEGORIES)]
    taken = [position for each in winners for position in each.origin]
    losers = [part for each in binned for part in each.where(~np.isin(each.origin, taken))]
    return [*map(Scored.doubled, winners), *losers]


def may_be_categories(excess: Array, as_bins: Array, n_levels: Array, n_rows: int) -> Array:
    """Whether whole numbers score enough as categories. They must then be `CLEARLY_CATEGORIES` too."""
    return (excess > CATEGORIES_FACTOR * Space.of(as_bins).clip(as_bins, 0)) & (n_levels < MOSTLY_DISTINCT * n_rows)


def better_target(found: Sequence[list[Scored]], binned: Target) -> tuple[list[Scored], int]:
    """Choose between the scores against a target's classes and against its bins. Gives them and their place."""
    if len(found) == 1:
        return found[0], 0
    as_classes, as_bins = ([each.tested() for each in groups] for groups in found)
    if _are_classes(as_classes, as_bins, binned.host_entropy):
        return [each.doubled() for each in as_classes], 0
    return as_bins, 1


def _are_classes(as_classes: Sequence[Scored], as_bins: Sequence[Scored], binned_entropy: float) -> bool:
    """Whether a whole-number target is classes: the columns that predict those must predict them clearly better."""
    xp = as_bins[0].finisher.space.xp
    arrays = [each for way in (as_classes, as_bins) for each in gathered(way, lambda it: (it.excess, it.p_values()))]
    excess, p_values, binned_excess, binned_p_values = to_host(xp.stack(arrays))
    is_telling = (p_values < TELLING / len(p_values)) & (p_values <= binned_p_values)
    # Classes hold more than bins, so a near copy of a quantity would otherwise always win.
    gains = np.minimum(excess, binned_entropy) - CLASSES_FACTOR * binned_excess
    return bool(gains[is_telling].sum() > 0)


def gathered(groups: Sequence[Scored], fields: Callable[[Scores], Sequence[Array]]) -> list[Array]:
    """Arrays of each group, as arrays of all columns in the finisher's space, which must be the current one."""
    space = groups[0].finisher.space
    found = [[space.put(array) for array in fields(each.scores)] for each in groups]
    if len(groups) == 1:
        return found[0]
    return in_column_order([each.origin for each in groups], *zip(*found, strict=True))


def on_host(groups: Sequence[Scored], field: Callable[[Scores], Array]) -> HostArray:
    """One array of each group, as a NumPy array of all columns that the caller may change."""
    with groups[0].finisher.space.current():
        return to_host(gathered(groups, lambda each: [field(each)])[0]).copy()


def p_values_of(groups: Sequence[Scored]) -> HostArray:
    return on_host(groups, lambda each: each.p_values())


def are_binned(groups: Sequence[Scored]) -> HostArray:
    is_binned = [np.full(len(each.origin), each.is_binned) for each in groups]
    return np.asarray(in_column_order([each.origin for each in groups], is_binned)[0])
