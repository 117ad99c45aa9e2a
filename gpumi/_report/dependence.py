"""Signs that rows are not independent: the key of an entity, and a column that tells the time."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpumi._arrays import HostArray
from gpumi._display.report import Flag
from gpumi._scoring.held import host_values
from gpumi._scoring.job import Job
from gpumi._statistics.folds import FEWEST_GROUPS

_EXAMINED = 30  # by score, and as many by their number of levels
_FEWEST_ENTITIES = 20
_FEWEST_TURNS = 5
_TIME_NAME = re.compile("year|quarter|month|week|day|date|period|time|timestamp", re.IGNORECASE)


def dependent_rows(job: Job, scores: Any) -> Iterator[Flag]:
    """Asks for `groups` and `time`, unless the job has them."""
    examined = np.union1d(scores.order[:_EXAMINED], np.argsort(-scores.levels, kind="stable")[:_EXAMINED])
    blocks = {at: job.reading.narrowed(np.array([at])).features.blocks[0] for at in examined.tolist()}
    columns = {at: host_values(block) for at, block in blocks.items()}
    settled = {each.is_time for each in job.groupings}
    for at, values in columns.items():
        name = scores.names[at]
        if blocks[at].kind == "times" or (blocks[at].kind != "labels" and _TIME_NAME.fullmatch(name)):
            if True not in settled and scores.q_values[at] < 0.05 and scores.levels[at] >= FEWEST_GROUPS:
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
