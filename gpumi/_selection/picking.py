"""A whole selection: score and encode the columns, pick, and stop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from gpumi._arrays import Array, HostArray, to_host
from gpumi._counting.sweep import in_column_order, per_column
from gpumi._pairs.encode import score_and_encode
from gpumi._progress import Progress
from gpumi._scoring.job import Job
from gpumi._scoring.scored import Scored, on_host, p_values_of
from gpumi._scoring.scoring import score_job
from gpumi._selection.criteria import AUTO_FOR_GROUPS, CRITERIA, Criterion
from gpumi._selection.device import DeviceGreedy
from gpumi._selection.greedy import DETERMINED, USELESS, Greedy, Problem
from gpumi._selection.lazy import LazyGreedy
from gpumi._selection.stopping import PickEvidence, Stopping
from gpumi._selection.terms import Setting, corrected
from gpumi._statistics.significance import q_values, rank_order
from gpumi._statistics.sums import Wanted

LEAST_CARRIED_SHARE = 0.25  # of its plain score: with groups or time, a column that keeps less comes last
CARRIED_LEVEL = 0.05  # and so does one whose p-value is no lower


class Picked(NamedTuple):
    positions: HostArray
    scores: HostArray  # in nats
    test: Callable[[int], HostArray]  # the adjusted p-values of so many of the first


def pick_columns(job: Job, k: int | None, keep: HostArray, method: str, alpha: float, *, is_corrected: bool) -> Picked:
    """`k` of them, or for as long as any is significant at `alpha`."""
    if method == "mim":
        return _by_relevance(job, k, keep, alpha, is_corrected=is_corrected)
    criterion = CRITERIA["cmim" if method == "auto" and not is_corrected else method]
    scored, job, problem = _pose(job, criterion, keep, is_corrected=is_corrected)
    is_lazy = k is not None and LazyGreedy.suits(problem)  # which ranks only the best candidates
    greedy = DeviceGreedy.of(problem) or (LazyGreedy if is_lazy else Greedy)(problem)
    alone: Callable[[], HostArray] = partial(p_values_of, scored)
    with Progress("selecting", k or len(greedy.positions), job.call.keywords.placement.progress) as bar:
        if k is None:
            job, alone = _testable(job, scored, alpha)
            stopping = Stopping(job, alone(), alpha, problem)
            _pick_while_significant(stopping, greedy, bar)
        while k is not None and (count := min(k - len(greedy.picks), greedy.stride)):
            greedy.pick(count)
            bar.advance(count)
    positions = greedy.positions[greedy.picks]
    evidence = PickEvidence(job, positions, np.array(greedy.scores), alone, alpha)
    evidence.known |= stopping.p_values if k is None else {}
    return Picked(positions, np.array(greedy.scores), evidence)


def first(values: HostArray, count: int) -> HostArray:
    return values[:count]


def _pick_while_significant(stopping: Stopping, greedy: Greedy, bar: Progress) -> None:
    for position in greedy.problem.keep.tolist():
        greedy.take(stopping.accept(position))
    while True:
        ranked, best_score = greedy.ranking()
        if not len(ranked) or (pick := stopping.next_pick(ranked, best_score)) is None:
            return
        greedy.take(pick)
        bar.advance(1)


def _testable(job: Job, scored: Sequence[Scored], alpha: float) -> tuple[Job, Callable[[], HostArray]]:
    """The job whose p-values stop a search, and those of its columns. Too few groups could make nothing significant."""
    if job.least_p_value * job.reading.features.n_columns < alpha:
        return job, partial(p_values_of, scored)
    job.warn_of_few_groups("the search stops as if the rows were independent")
    job = replace(job, groupings=())
    return job, partial(p_values_of, score_job(job)[0])


def _tier(job: Job, scored: Scored) -> Array:
    """Constants and labels that differ in every row come last, and before them what does not carry over."""
    space = job.call.engine.space
    scores = scored.scores
    is_useless = scores.levels <= 1
    if not scored.is_binned:
        is_useless = is_useless | (scores.levels == job.call.n_observations)
    tier = space.cast(space.put(is_useless), "uint8") * USELESS
    if scores.ungrouped_excess is None:
        return tier
    is_local = space.put(scores.excess < LEAST_CARRIED_SHARE * scores.ungrouped_excess)
    if job.least_p_value < CARRIED_LEVEL:
        is_local = is_local | space.put(scores.p_values() >= CARRIED_LEVEL)
    return space.xp.maximum(tier, space.cast(is_local, "uint8") * DETERMINED)


def _by_relevance(job: Job, k: int | None, keep: HostArray, alpha: float, *, is_corrected: bool) -> Picked:
    scored, job = score_job(job)
    relevance = on_host(scored, lambda each: each.excess if is_corrected else each.mutual_info)
    if not (is_corrected or job.has_same_tables(terms := job.for_terms(scored))):
        wanted = Wanted(drops_missing=job.call.keywords.missing == "drop")
        relevance = to_host(
            per_column(job.call, terms.reading, terms.target, lambda each: [each.mutual_info], wanted)[0]
        )
    tier = to_host(in_column_order([each.origin for each in scored], [_tier(job, each) for each in scored])[0])
    order = rank_order(relevance)
    order = order[np.argsort(tier[order], kind="stable")]
    order = order[~np.isin(order, keep)]
    if k is not None:
        order = np.concatenate([keep, order]).astype(np.int64)[:k]
        return Picked(order, relevance[order], partial(_q_values_of, scored, order))
    adjusted = q_values(_testable(job, scored, alpha)[1]())
    order = np.concatenate([keep, order[(adjusted[order] < alpha) & (tier[order] == 0)]]).astype(np.int64)
    return Picked(order, relevance[order], partial(first, adjusted[order]))


def _q_values_of(scored: Sequence[Scored], positions: HostArray, count: int) -> HostArray:
    return np.asarray(q_values(p_values_of(scored))[positions[:count]])


def _pose(job: Job, criterion: Criterion, keep: HostArray, *, is_corrected: bool) -> tuple[list[Scored], Job, Problem]:
    space = job.call.engine.space
    scored, job, terms, groups = score_and_encode(job, pools_lone=is_corrected)
    setting = Setting(job.call, terms.labels, terms.strata)
    # The published criteria set relevance against terms of tables, so they take it from the same tables.
    field = "excess" if criterion is CRITERIA["auto"] else "table_excess" if is_corrected else "mutual_info"
    fields = ((space.put(getattr(each.scores, field)), _tier(job, each)) for each in scored)
    relevance, tier = in_column_order([each.origin for each in scored], *zip(*fields, strict=True))
    positions = space.put(np.concatenate([group.codes.positions for group in groups]).astype(np.int64))
    if len(groups) > 1:
        relevance, tier = (space.lookup(each, positions) for each in (relevance, tier))
    if field != "excess" and not job.has_same_tables(terms):
        measure = corrected if is_corrected else attrgetter("mutual_info")
        found = (setting.measure(group, setting.target, lambda sums: [measure(sums)]) for group in groups)
        relevance = space.xp.concat([each for (each,) in found])
    if field == "excess" and job.groupings:
        criterion = AUTO_FOR_GROUPS
    return scored, job, Problem(setting, groups, criterion, is_corrected, positions, relevance, tier, keep)
