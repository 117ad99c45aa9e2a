"""A whole selection: score and encode the columns, pick, and stop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gpumi._arrays import Array, HostArray
from gpumi._counting.job import Job
from gpumi._counting.scoring import Scored, joined_fields, score_job
from gpumi._counting.sweep import in_column_order
from gpumi._engines.array_api import Engine
from gpumi._engines.choose import engine_for
from gpumi._inputs.block import Block, as_positions
from gpumi._pairs.encode import score_and_encode
from gpumi._progress import Progress
from gpumi._selection.criteria import CRITERIA, Criterion
from gpumi._selection.device import DeviceGreedy
from gpumi._selection.evidence import Evidence
from gpumi._selection.greedy import USELESS, Greedy, Problem
from gpumi._selection.published import PublishedGreedy
from gpumi._selection.terms import Setting, corrected
from gpumi._statistics.significance import q_values, rank_order

_SIGNIFICANT = 0.05


class Picked(NamedTuple):
    positions: HostArray
    scores: HostArray  # in nats
    test: Callable[[int], HostArray]  # the adjusted p-values of so many of the first


def pick_columns(job: Job, k: int | None, keep: HostArray, method: str, *, is_corrected: bool) -> Picked:
    """`k` of them, or for as long as they are significant."""
    if method == "mim":
        return _by_relevance(job, k, keep, is_corrected=is_corrected)
    criterion = CRITERIA["cmim" if method == "auto" and not is_corrected else method]
    scored, problem = _pose(job, criterion, keep, is_corrected=is_corrected)
    greedy = DeviceGreedy.of(problem) or (PublishedGreedy if PublishedGreedy.suits(problem) else Greedy)(problem)
    most = k or len(greedy.positions)
    with Progress("selecting", most, job.call.keywords.placement.progress) as bar:

        def pick_until(stop: int) -> Evidence:
            while count := min(stop - len(greedy.picks), greedy.stride):
                greedy.pick(count)
                bar.advance(count)
            return _evidence(greedy, scored)

        if k is not None:
            test = pick_until(k).p_values
            return Picked(greedy.positions[greedy.picks], np.array(greedy.scores), test)
        # A test costs about as much for several picks as for one, so picking runs ahead of it.
        p_values = np.empty(0)
        while (count := _n_significant(p_values, len(keep))) == len(p_values) < most:
            stop = min(max(count + count // 2, len(keep)) + 1, most)
            p_values = np.append(p_values, pick_until(stop).p_values(stop, count))
    return Picked(greedy.positions[greedy.picks][:count], np.array(greedy.scores)[:count], partial(first, p_values))


def first(values: HostArray, count: int) -> HostArray:
    return values[:count]


def _n_significant(p_values: HostArray, n_kept: int) -> int:
    """How many picks come before the first that is neither kept nor significant."""
    return min(n_kept, len(p_values)) + int(np.append(p_values[n_kept:] >= _SIGNIFICANT, True).argmax())


def _is_useless(job: Job, scored: Scored) -> Array:
    """Constants, and labels that differ in every row."""
    is_constant = scored.levels <= 1
    return is_constant if scored.is_binned else is_constant | (scored.levels == job.call.n_observations)


def _by_relevance(job: Job, k: int | None, keep: HostArray, *, is_corrected: bool) -> Picked:
    scored, _ = score_job(job)
    relevance, is_useless = joined_fields(
        scored, lambda each: (each.excess if is_corrected else each.mutual_info, _is_useless(job, each))
    )
    order = rank_order(relevance)
    order = order[np.argsort(is_useless[order], kind="stable")]
    order = np.concatenate([keep, order[~np.isin(order, keep)]]).astype(np.int64)[:k]

    def test(count: int) -> HostArray:
        return np.asarray(q_values(_p_values(scored))[order[:count]])

    count = k or _n_significant(test(len(order)), len(keep))
    return Picked(order[:count], relevance[order[:count]], test)


def _pose(job: Job, criterion: Criterion, keep: HostArray, *, is_corrected: bool) -> tuple[list[Scored], Problem]:
    space = job.call.engine.space
    scored, labels, groups = score_and_encode(job, pools_lone=is_corrected)
    setting = Setting(job.call, labels, job.strata)
    fields = ((each.excess if is_corrected else each.mutual_info, _is_useless(job, each)) for each in scored)
    relevance, is_useless = in_column_order([each.origin for each in scored], *zip(*fields, strict=True))
    positions = space.put(np.concatenate([group.codes.positions for group in groups]).astype(np.int64))
    if len(groups) > 1:
        relevance, is_useless = (space.lookup(each, positions) for each in (relevance, is_useless))
    if is_corrected and criterion is not CRITERIA["auto"] and job.scoring_target(labels).merged is not None:
        # These criteria compare relevance with terms of full tables, and a score may be that of a merged one.
        found = (setting.measure(group, setting.target, lambda sums: [corrected(sums)]) for group in groups)
        relevance = space.xp.concat([each for (each,) in found])
    standing = space.cast(is_useless, "uint8") * USELESS
    return scored, Problem(setting, groups, criterion, is_corrected, positions, relevance, standing, keep)


def _evidence(greedy: Greedy, scored: Sequence[Scored]) -> Evidence:
    setting, groups = greedy.problem.setting, []
    space, (numbers, places) = setting.call.engine.space, np.array([greedy.home(pick) for pick in greedy.picks]).T
    for number in np.unique(numbers):
        group, steps = greedy.problem.groups[number], np.flatnonzero(numbers == number)
        ascending, order = np.unique(places[steps], return_inverse=True)
        codes = engine_for(group.codes, setting.call.engine).transposed(group.codes.take_columns(ascending))
        codes = space.xp.matrix_transpose(space.lookup(codes, space.put(order)))
        groups.append(group._replace(codes=Block(codes, steps)))

    position = greedy.positions[greedy.picks[0]]
    own = next(each for each in scored if int(position) in each.origin)
    place = np.searchsorted(as_positions(own.origin), position)
    setting = replace(setting, call=replace(setting.call, engine=Engine(space)))  # without what the engine has cached
    return Evidence(setting, groups, lambda: float(_p_values([own])[place]), len(greedy.positions))


def _p_values(scored: Sequence[Scored]) -> HostArray:
    return joined_fields(scored, lambda each: each.test()[:1])[0]
