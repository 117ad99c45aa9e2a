"""What a person would want to check before trusting a ranking."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any, TypeAlias

import numpy as np

from gpumi._arrays import HostArray, call_scope
from gpumi._columns.reading import ID_RANGE
from gpumi._counting.call import Keywords
from gpumi._display.ranked import Ranked
from gpumi._display.report import Flag, Review
from gpumi._inputs.features import Features, column_names
from gpumi._inputs.job import JobInput
from gpumi._report.breakdown import Column
from gpumi._report.dependence import dependent_rows
from gpumi._report.explanation import FEWEST_ROWS, Explainer
from gpumi._scoring.job import Job

Scores: TypeAlias = Any  # a FeatureScores, whose own module imports this one
_EXPLAINED = 10
_EXAMINED = 30
_SHOWN_LEVELS = 48
_NEARLY_ALL = 0.9
_LEAKED = 0.95  # a share of the target's variance, which is easier to explain than its entropy
_FEWEST_TEXTS = 11  # fewer distinct ones lose nothing as categories
_AS_TEXT = {
    "Numbers": re.compile(r"\s*[-+$€£]?\s*(?!0\d)\d[\d, ]*\.?\d*([eE][-+]?\d+)?\s*%?\s*"),
    "Dates": re.compile(r"\s*(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ]\d{2,4})([ T].*)?"),
}


def review(result: Ranked, scores: Scores | None, passed: dict[str, Any]) -> Review:
    """Checks the columns of a result. Without an X among what was `passed`, it has only the scores to go by."""
    if scores is None or passed["X"] is None:
        return Review(None if scores is None else list(_from_scores(scores)), [], has_data=False)
    data, table = JobInput.read({"groups": None, "time": None} | passed), result._table(_EXAMINED)
    if column_names(data.X.names, range(data.X.n_columns)) != scores.names.tolist():
        raise ValueError("X has other columns than were scored; pass the X, y and keywords that gave this result")
    positions = {name: position for position, name in enumerate(scores.names)}
    best = list(dict.fromkeys(positions[name] for names in table.names for name in names if name in positions))
    with call_scope():
        job = Job.start(data, Keywords.of(passed | {"base": scores.base}))
        job = job.with_labels(-1 if scores.target_kind == "binned" else 0)
        explainer = Explainer(job)
        columns = {at: Column.of(job, job.scoring_reading, at, scores.kinds[at] == "binned") for at in best[:_EXAMINED]}
        flags = [*_from_scores(scores), *_from_rows(scores, columns, explainer), *_held_as_text(data.X, scores.names)]
        flags += dependent_rows(job, scores)
        flags = list({(flag.kind, flag.column): flag for flag in flags}.values())
        copies = {flag.column for flag in flags if flag.kind == "Copy"}
        is_long_noise = (scores.levels > _SHOWN_LEVELS) & (scores.q_values >= 0.05)
        shown = [at for at in columns if scores.names[at] not in copies and not is_long_noise[at]][:_EXPLAINED]
        tables = [explainer.explain(columns[at], scores.mutual_info[at])._table(_SHOWN_LEVELS) for at in shown]
        return Review(flags, tables, has_data=True)


def _from_scores(scores: Scores) -> Iterator[Flag]:
    shares = scores.scores / (scores.target_entropy or np.inf)
    if scores.target_kind == "binned":  # bins blur even a near copy, so take Linfoot's squared correlation too
        squared = 1 - scores.base ** (-2.0 * scores.scores)
        shares = np.maximum(shares, squared * (squared > _LEAKED))
    for position in scores.order[shares[scores.order] > _NEARLY_ALL]:
        yield _leak(scores.names[position], shares[position])
    is_id = (scores.kinds == "categories") & (scores.levels > _NEARLY_ALL * max(scores.n_rows, FEWEST_ROWS))
    for name in scores.names[is_id]:
        yield Flag("ID", name, "Nearly every row has its own value, so a model could only learn it by heart.")


def _leak(name: str, share: float) -> Flag:
    about = f"It explains {min(share, 1):.0%} of the target. Is it known before the target is?"
    return Flag("Likely leak", name, about)


def _from_rows(scores: Scores, columns: dict[int, Column], explainer: Explainer) -> Iterator[Flag]:
    telling = {at: column for at, column in columns.items() if scores.q_values[at] < 0.05}
    for at, column in columns.items():
        values = column.values[~column.is_missing]
        if column.levels.is_binned and _numbers_rows(values):
            about = "Its whole numbers all differ, as row numbers do. Any score comes from the order of the rows."
            yield Flag("ID", scores.names[at], about)
    for at, column in telling.items():
        if (share := explainer.predicted_share(column)) > _LEAKED:
            yield _leak(scores.names[at], share)
        if column.is_missing.any() and (missing := explainer.missingness(column)) > scores.scores[at] / 2 > 0:
            about = f"{min(missing / scores.scores[at], 1):.0%} of its score comes from whether it is missing at all."
            yield Flag("Missingness", scores.names[at], about)
    copies = set()
    for (at, first), (other, second) in combinations(telling.items(), 2):
        if other not in copies and first.n_levels == second.n_levels and _same_groups(first.codes, second.codes):
            copies.add(other)
            yield Flag("Copy", scores.names[other], f"It divides the rows exactly as {scores.names[at]} does.")


def _numbers_rows(values: HostArray) -> bool:
    if values.dtype.kind not in "iuf" or len(values) < FEWEST_ROWS or (np.floor(values) != values).any():
        return False
    span = float(values.max()) - float(values.min())
    return len(np.unique(values)) == len(values) and span <= ID_RANGE * len(values)


def _same_groups(first: HostArray, second: HostArray) -> bool:
    partner = np.zeros(first.max() + 1, second.dtype)
    partner[first] = second
    return bool((partner[first] == second).all())


def _held_as_text(features: Features, names: Sequence[str] | HostArray) -> Iterator[Flag]:
    for position, labels in sorted(features.labels.items()):
        texts = [each for each in labels[:: len(labels) // 200 + 1].tolist() if isinstance(each, str)]
        for kind, pattern in _AS_TEXT.items() if len(texts) >= _FEWEST_TEXTS else ():
            if len(found := list(filter(pattern.fullmatch, texts))) > _NEARLY_ALL * len(texts):
                about = f"Values such as {found[0]} were counted as labels, which loses their order. Convert them."
                yield Flag(f"{kind} as text", names[position], about)
                break
