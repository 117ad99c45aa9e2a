"""A result's report: what a person would want to check before trusting a ranking."""

from __future__ import annotations

import os
import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from gpumi._arrays import HostArray, call_scope
from gpumi._columns.reading import ID_RANGE
from gpumi._counting.call import Keywords
from gpumi._display.ranked import Ranked
from gpumi._display.report import Flag, Review, as_page
from gpumi._display.table import Table
from gpumi._drafts import draft_of
from gpumi._inputs.features import Features, column_names
from gpumi._inputs.job import JobInput
from gpumi._report.explanation import FEWEST_ROWS, Explainer, ShownColumn
from gpumi._scoring.held import host_values
from gpumi._scoring.job import Job
from gpumi._statistics.folds import FEWEST_GROUPS

REPORTED_ROWS = 100
ScoreResult: TypeAlias = Any  # a FeatureScores, whose own module imports this one
_EXPLAINED = 10
_EXAMINED = 30  # by score; and as many by their number of levels, as keys
_SHOWN_LEVELS = 48
_NEARLY_ALL = 0.9
_SIGNIFICANT = 0.05  # a q-value
_LEAKED = 0.95  # a share of the target's variance, which is easier to explain than its entropy
_FEWEST_TEXTS = 11  # fewer distinct ones lose nothing as categories
_AS_TEXT = {
    "Numbers": re.compile(r"\s*[-+$€£]?\s*(?!0\d)\d[\d, ]*\.?\d*([eE][-+]?\d+)?\s*%?\s*"),
    "Dates": re.compile(r"\s*(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ]\d{2,4})([ T].*)?"),
}
_FEWEST_ENTITIES = 20
_FEWEST_TURNS = 5
_TIME_NAME = re.compile("year|quarter|month|week|day|date|period|time|timestamp", re.IGNORECASE)


class Reported(Ranked):
    def to_html(self, path: str | os.PathLike[str], X: Any = None, y: Any = None, **keywords: Any) -> None:
        """Write one self-contained page: what to check, a chart, and the ranking.

        A result keeps none of its data. Pass the `X`, `y` and keywords that gave it, and the page also explains the
        best columns, and checks them for missingness, copies and values held as text.
        """
        page = as_page(self._table(REPORTED_ROWS), self._review(X, y, keywords))
        with draft_of(Path(path)) as draft:
            draft.write_text(page, encoding="utf-8")

    def _review(self, X: Any, y: Any, keywords: dict[str, Any]) -> Review:
        """Checks the best columns. Without `X`, it has only the scores to go by."""
        passed = keywords | {"X": X, "y": y}
        scores = self._column_scores(passed)
        if scores is None or X is None:
            return Review(None if scores is None else list(_from_scores(scores)), [], has_data=False)
        return _with_data(self._table(_EXAMINED), scores, passed)

    @abstractmethod
    def _column_scores(self, passed: dict[str, Any]) -> ScoreResult | None: ...


def _with_data(table: Table, scores: ScoreResult, passed: dict[str, Any]) -> Review:
    data = JobInput.read({"groups": None, "time": None} | passed)
    if column_names(data.X.names, range(data.X.n_columns)) != scores.names.tolist():
        raise ValueError("X has other columns than were scored; pass the X, y and keywords that gave this result")
    positions = {name: position for position, name in enumerate(scores.names)}
    best = list(dict.fromkeys(positions[name] for names in table.names for name in names if name in positions))
    with call_scope():
        job = Job.start(data, Keywords.of(passed | {"base": scores.base}))
        job = job.with_labels(-1 if scores.target_kind == "binned" else 0)
        explainer = Explainer(job)
        columns = {
            at: ShownColumn.of(job, job.scoring_reading, at, scores.kinds[at] == "binned") for at in best[:_EXAMINED]
        }
        flags = [*_from_scores(scores), *_from_rows(scores, columns, explainer), *_held_as_text(data.X, scores.names)]
        flags += _dependent_rows(job, scores)
        flags = list({(flag.kind, flag.column): flag for flag in flags}.values())
        copies = {flag.column for flag in flags if flag.kind == "Copy"}
        is_long_noise = (scores.levels > _SHOWN_LEVELS) & (scores.q_values >= _SIGNIFICANT)
        shown = [at for at in columns if scores.names[at] not in copies and not is_long_noise[at]][:_EXPLAINED]
        tables = [explainer.explain(columns[at], scores.mutual_info[at])._table(_SHOWN_LEVELS) for at in shown]
        return Review(flags, tables, has_data=True)


def _from_scores(scores: ScoreResult) -> Iterator[Flag]:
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


def _from_rows(scores: ScoreResult, columns: dict[int, ShownColumn], explainer: Explainer) -> Iterator[Flag]:
    telling = {at: column for at, column in columns.items() if scores.q_values[at] < _SIGNIFICANT}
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
    if values.dtype.kind not in "iuf" or len(values) < FEWEST_ROWS or _has_fractions(values):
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


def _dependent_rows(job: Job, scores: ScoreResult) -> Iterator[Flag]:
    """Signs that rows are not independent, which ask for `groups` or `time` unless the job has them."""
    examined = np.union1d(scores.order[:_EXAMINED], np.argsort(-scores.levels, kind="stable")[:_EXAMINED])
    blocks = {at: job.reading.narrowed(np.array([at])).features.blocks[0] for at in examined.tolist()}
    columns = {at: host_values(block) for at, block in blocks.items()}
    settled = {each.is_time for each in job.groupings}
    for at, values in columns.items():
        name = scores.names[at]
        if blocks[at].kind == "times" or (blocks[at].kind != "labels" and _TIME_NAME.fullmatch(name)):
            if True not in settled and scores.q_values[at] < _SIGNIFICANT and scores.levels[at] >= FEWEST_GROUPS:
                about = "If rows near in time are alike, pass it as time= (--time), or whatever drifts will score."
                yield Flag("Time", name, about)
        elif False not in settled and (witness := _constant_within(values, columns)) is not None:
            about = f"Pass it as groups= (--groups) if its rows belong together: they share {scores.names[witness]}."
            yield Flag("Key", name, about)


def _constant_within(key: HostArray, columns: dict[int, HostArray]) -> int | None:
    """A column with one value for each of the key's, if those are many and recur. It must not just rename the key."""
    rows = np.argsort(key)[: np.count_nonzero(key == key)]
    is_repeat = key[rows[1:]] == key[rows[:-1]]
    repeats = rows[1:][is_repeat]
    earlier = rows[:-1][is_repeat]
    entities = repeats[np.unique(key[repeats], return_index=True)[1]]
    if len(entities) < _FEWEST_ENTITIES or 3 * len(repeats) < len(rows) or _has_fractions(key):
        return None
    for at, values in columns.items():
        if np.array_equal(values[repeats], values[earlier], equal_nan=True):
            own = np.unique(values[entities], return_inverse=True)[1]
            rises = np.diff(own)[np.diff(own) != 0] > 0  # a function of a quantity, as a band is, seldom turns
            is_renaming = own.max() + 1 == len(own) and not _has_fractions(values)
            if np.count_nonzero(np.diff(rises)) >= _FEWEST_TURNS and not is_renaming:
                return at
    return None


def _has_fractions(values: HostArray) -> bool:
    return values.dtype.kind == "f" and bool((np.floor(values) < values).any())
