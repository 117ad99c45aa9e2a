"""Entropy and mutual information, as the textbook defines them."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gpumi._api.arguments import Arguments
from gpumi._arrays import Array, call_scope, to_host
from gpumi._columns.bin_edges import BinsArgument
from gpumi._columns.reading import Use
from gpumi._counting.levels import Levels, find_levels
from gpumi._counting.make_targets import constant_target, joined, reweighed, within
from gpumi._counting.strata import evened
from gpumi._counting.sweep import in_column_order
from gpumi._engines.full_gpu import shares_gpu
from gpumi._inputs.containers import Dataset
from gpumi._inputs.options import Auto, Discrete, EngineName, Missing, check_choice
from gpumi._statistics.entropy import CORRECTIONS, NORMALIZERS, Correction, Entropies, Normalize, snap
from gpumi._statistics.null import Null
from gpumi._statistics.target import Target


@shares_gpu
def entropy(
    x: Any,
    *,
    base: float = math.e,
    discrete: Discrete = "auto",
    bins: BinsArgument = "auto",
    missing: Missing = "category",
    sample_weight: Any = None,
    device: str | None = None,
    engine: EngineName = "auto",
    n_jobs: int | None = None,
    progress: bool | Auto = "auto",
) -> Array:
    """Shannon entropy, H(x) = -sum p log p.

    A 1-D `x` gives a scalar, and a table one value for each column, in the namespace and on the device of `x`.
    The unit is nats, or bits with `base=2`. Missing values are one level of their own. A column that would be
    binned is refused unless `bins` or `discrete` says so, since its entropy is just log(bins).

    docs/api.md describes the keywords.

    Examples
    --------
    >>> float(entropy(["heads", "tails"], base=2))
    1.0
    """
    with call_scope():
        arguments = Arguments.read(locals(), x="entropy")
        (values,) = arguments.measure(
            constant_target(arguments.call), lambda sums: [arguments.finisher.entropies(sums).x]
        )
    return arguments.answer(values)


@shares_gpu
def joint_entropy(
    x: Any,
    y: Any,
    *,
    base: float = math.e,
    discrete: Discrete = "auto",
    discrete_y: Discrete = "auto",
    bins: BinsArgument = "auto",
    missing: Missing = "category",
    sample_weight: Any = None,
    device: str | None = None,
    engine: EngineName = "auto",
    n_jobs: int | None = None,
    progress: bool | Auto = "auto",
) -> Array:
    """The entropy of the pair, H(x, y). Either argument may be a table; see `entropy`."""
    with call_scope():
        arguments = Arguments.read(locals(), x="entropy", y="entropy")
        (values,) = arguments.measure(arguments.targets()[0], lambda sums: [arguments.finisher.entropies(sums).joint])
    return arguments.answer(values)


@shares_gpu
def conditional_entropy(
    y: Any,
    given: Any,
    *,
    base: float = math.e,
    discrete: Discrete = "auto",
    discrete_y: Discrete = "auto",
    bins: BinsArgument = "auto",
    missing: Missing = "category",
    sample_weight: Any = None,
    device: str | None = None,
    engine: EngineName = "auto",
    n_jobs: int | None = None,
    progress: bool | Auto = "auto",
) -> Array:
    """What remains unknown of `y` once `given` is known, H(y | given) = H(given, y) - H(given).

    Either argument may be a table. `discrete` governs `given`, and `discrete_y` governs `y`; see `entropy`.
    """
    with call_scope():
        arguments = Arguments.read(locals(), given="shared information", y="entropy")
        wide, narrow, joint = arguments.measure(arguments.targets()[0], arguments.finisher.entropies)
        values = snap(joint - (narrow if arguments.wide_place else wide))
    return arguments.answer(values)


@shares_gpu
def mutual_info(
    x: Any,
    y: Any,
    *,
    given: Any = None,
    normalize: Normalize = None,
    correction: Correction = None,
    base: float = math.e,
    discrete: Discrete = "auto",
    discrete_y: Discrete = "auto",
    bins: BinsArgument = "auto",
    missing: Missing = "category",
    sample_weight: Any = None,
    device: str | None = None,
    engine: EngineName = "auto",
    n_jobs: int | None = None,
    progress: bool | Auto = "auto",
) -> Array:
    """Mutual information, I(x; y) = H(x) + H(y) - H(x, y), or I(x; y | given).

    One of `x`, `y` and `given` may be a table, which gives one value for each of its columns, in its namespace
    and on its device. The unit is nats, or bits with `base=2`. Whole numbers, strings and booleans are
    categories; other numbers are cut into equal-frequency bins; missing values are one level of their own.
    docs/api.md describes the keywords that are not listed here.

    Parameters
    ----------
    given
        A condition, or a list of names of columns of `x`, which are all held fixed. `discrete=True` applies to it too.
    normalize
        Divide by the "arithmetic" or "geometric" mean, the "min" or the "max" of the two entropies, by the
        "joint" entropy, or by that of "x" (gain ratio) or "y" (uncertainty coefficient). 0 / 0 gives 0.
    correction
        None gives the plug-in estimate. "miller_madow" removes its first-order bias. "chance" subtracts its
        mean under shuffled labels, within each level of `given`. With `normalize`, that is adjusted mutual
        information. Corrected values can be negative.

    Examples
    --------
    >>> float(mutual_info([0, 0, 1, 1], ["a", "a", "b", "b"], base=2))
    1.0
    """
    check_choice("normalize", normalize, NORMALIZERS)
    check_choice("correction", correction, CORRECTIONS)
    if given is None and isinstance(x, Dataset):
        given = x.given or None
    uses: dict[str, Use] = dict.fromkeys(("x", "y") if given is None else ("x", "y", "given"), "shared information")
    with call_scope():
        arguments = Arguments.read(locals(), **uses)
        if arguments.wide_place == 1 and normalize in ("x", "y"):
            normalize = "y" if normalize == "x" else "x"
        if arguments.wide_place == 2:
            values = _given_each_column(arguments, normalize, correction)
        else:
            target, *strata = arguments.targets()
            if strata:
                call = evened(arguments.call, target, *strata) if correction == "chance" else arguments.call
                target = within(call, target, reweighed(call, *strata))
            information = arguments.finisher.information
            (values,) = arguments.measure(target, lambda sums: [information(sums, normalize, correction)], correction)
    return arguments.answer(values, is_ratio=normalize is not None)


def _given_each_column(arguments: Arguments, normalize: Normalize, correction: Correction) -> Array:
    """The conditional information I(x; y | z) for each column z of the wide argument."""
    call = arguments.call
    x, y = arguments.targets()
    measure = partial(arguments.finisher.entropies, correction=correction)
    found = [Entropies(*arguments.measure(each, measure, correction)) for each in (x, y, joined(call, [x, y]))]
    given_z = Entropies(*(snap(each.joint - each.x) for each in found))
    if correction != "chance":
        return given_z.normalized(normalize)
    pieces = [
        (
            levels.block.take_columns(columns).origin,
            _expected(levels.take(columns), x, y, call.keywords.missing == "drop"),
        )
        for levels in find_levels(call, arguments.wide)
        for columns in call.engine.batches(len(levels.counts), 8 * levels.codes.shape[1] * (x.n_classes + y.n_classes))
    ]
    return given_z.normalized(normalize, call.engine.space.put(in_column_order(*zip(*pieces, strict=True))[0]))


def _expected(z: Levels, x: Target, y: Target, drops_missing: bool) -> Array:
    """What chance alone would give for I(x; y | z), if y were shuffled within the levels of each column z."""
    n_columns, n_strata = z.codes.shape
    is_kept = np.arange(n_strata) < (z.n_values if drops_missing else z.n_levels)[:, None]

    def tables(target: Target, axes: tuple[int, ...]) -> list[Array]:
        targets = [target] if target.weights is None else [target, replace(target, weights=target.weights**2)]
        return [
            (to_host(z.tables(each)) * is_kept[:, :, None]).transpose(axes).reshape(n_columns, -1) for each in targets
        ]

    counts, *squares = tables(y, (0, 1, 2))
    null = Null(counts, next(iter(squares), None), np.arange(n_strata).repeat(y.n_classes))
    return null.expected(null.margins(*tables(x, (0, 2, 1))))
