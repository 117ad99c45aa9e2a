"""Covariates as strata: groups of rows within which all of them are the same, or nearly."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpumi._arrays import to_host
from gpumi._columns.quantiles import Bins
from gpumi._columns.reading import FEW_VALUES, ID_RANGE, Reading
from gpumi._columns.targets import COVARIATE_SAMPLE, MOST_CONTINUOUS, bins_within, covariate_bins
from gpumi._counting.call import Call
from gpumi._counting.targets import joined, read_target
from gpumi._inputs.block import SAMPLE_ROWS
from gpumi._inputs.features import Features
from gpumi._inputs.weights import round_for_exact_sums
from gpumi._statistics.margins import is_lone
from gpumi._statistics.target import Target

_FEW_STRATA = 3
_THICK = 8  # rows for each class of a stratum, times the root of the strata: the null's small errors add up over them
_SALT = 0x737472617461  # or the draws could repeat those that made the user's data


def read_covariates(call: Call, covariates: Sequence[Features]) -> list[Target]:
    """Each by itself. Whole numbers are kept apart where the rows allow it, since they may be labels."""
    exact: list[_Covariate] = []
    continuous: list[_Covariate] = []
    for features in covariates:
        reading = call.reading(features, "table", "z", is_main=False)
        each = _Covariate(call, reading)
        (continuous if each.is_quantity and not each.is_whole else exact).append(each)
    exact.sort(key=lambda each: each.target.n_classes if each.is_quantity else 0)
    while True:
        strata = joined(call, [each.target for each in exact])
        bins = covariate_bins(call.n_effective, strata.n_classes, len(continuous)) if continuous else None
        is_too_fine = bins is None if continuous else _lone_share(strata) > 0.5
        if not (is_too_fine and exact and exact[-1].is_quantity and len(continuous) < MOST_CONTINUOUS):
            break
        continuous.append(exact.pop())
    if not continuous and _lone_share(strata) == 1:
        raise ValueError(
            "given leaves every row alone in its stratum, so nothing can be compared; leave out IDs, or join rare "
            "categories. If it is a quantity, pass gpumi.discretize(given, bins=...)"
        )
    if continuous and bins is None:
        names = ", ".join(each.reading.features.argument for each in continuous[:3])
        raise ValueError(
            f"{call.n_effective} rows cannot hold {len(continuous)} continuous covariates ({names}) and "
            f"{strata.n_classes} joint categories fixed: what they explain would leak into the p-values. Sum them up "
            f"in one or two columns, such as a model's prediction of y from them, or pass fewer"
        )
    sample = call.sample(COVARIATE_SAMPLE)
    readings = [each.reading.settled(np.array(True)) for each in continuous]
    fine = [read_target(call, replace(reading, bins=bins, sample=sample)) for reading in readings if bins]
    if fine and call.n_observations > SAMPLE_ROWS:  # the columns' edges come from fewer rows, and so lie elsewhere
        coarse = bins_within(Bins.automatic(call.n_effective), joined(call, [*fine, strata]).n_classes)
        as_columns = (read_target(call, replace(reading, bins=coarse)) for reading in readings)
        fine = [replace(joined(call, both), is_binned=True) for both in zip(fine, as_columns, strict=True)]
    return [each.target for each in exact] + fine


def check_target_varies(call: Call, target: Target, covariates: Sequence[Target]) -> None:
    """Bins of the same values differ only in the few that another's edge falls in."""
    for covariate in covariates if target.n_classes > 1 else ():
        slack = target.n_classes - 1 if target.is_binned and covariate.is_binned else 0
        is_informative = _lone_share(covariate) < 1
        if is_informative and joined(call, [covariate, target]).n_classes <= covariate.n_classes + slack:
            raise ValueError(
                "given holds the target, or a column that determines it, which leaves nothing to explain; leave it out"
            )


def evened(call: Call, labels: Target, strata: Target) -> Call:
    """With equal weights within each stratum, where those are too thin for the weighted null; else the same call.

    Each row is kept with a chance that follows its weight, so the kept rows stand for the weighted population.
    """
    n_strata = strata.n_classes
    is_thick = n_strata <= _FEW_STRATA or call.n_effective >= _THICK * labels.n_classes * n_strata**1.5
    if call.weights is None or call.are_counts or is_thick:
        return call
    space = call.engine.space
    weights, codes = (np.asarray(each) if space.is_host else to_host(each) for each in (call.weights, strata.codes))
    largest = np.zeros(n_strata)
    np.maximum.at(largest, codes, weights)
    is_kept = np.random.default_rng(_SALT).random(len(weights)) * largest[codes] < weights * (1 + 1e-9)
    even = is_kept * (np.bincount(codes, weights) / np.bincount(codes, is_kept))[codes]
    # Added to the old ones, so that Dask's stay in their chunks.
    return replace(call, weights=0 * call.weights + space.put(round_for_exact_sums(even, call.n_effective)))


class _Covariate:
    """With each of its values as a class."""

    def __init__(self, call: Call, reading: Reading) -> None:
        (block,) = reading.features.blocks
        self.reading, self.target = reading, read_target(call, reading.settled(np.array(False)))
        extent = call.engine.extent(block)
        self.is_whole = bool(extent.whole[0]) and block.kind != "times"
        is_id = self.is_whole and _lone_share(self.target) == 1 and extent.widths[0] <= ID_RANGE * call.n_rows
        self.is_quantity = bool(reading.is_automatic(block)[0]) and self.target.n_classes > FEW_VALUES and not is_id


def _lone_share(target: Target) -> float:
    """Of the weight, in classes of one row."""
    counts, squares = target.host_counts, None if target.squares is None else to_host(target.squares)
    return float(counts[is_lone(counts, squares)].sum() / counts.sum())
