"""Conditional mutual information, where the condition is the wide argument."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from gpumi._api.arguments import Arguments
from gpumi._arrays import Array, to_host
from gpumi._counting.levels import Levels, find_levels
from gpumi._counting.make_targets import joined
from gpumi._counting.sweep import in_column_order
from gpumi._statistics.entropy import Correction, Entropies, Normalize, snap
from gpumi._statistics.null import Null
from gpumi._statistics.target import Target


def given_each_column(arguments: Arguments, normalize: Normalize, correction: Correction) -> Array:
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
