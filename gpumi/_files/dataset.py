"""What every reader returns: the arguments of a job."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpumi._files.options import ReadOptions
from gpumi._inputs.features import Features
from gpumi._inputs.markers import Markers
from gpumi._inputs.read import read_features


class Dataset(NamedTuple):
    X: Features  # with the target and the covariates
    y: str | None
    given: list[str]
    frequency_weight: Features | None
    names: list[str]  # of the features
    keywords: dict[str, Any]  # which columns are categories, and which values are missing
    notes: list[str]  # on what was left out
    more_targets: Sequence[str] = ()


def read_columns(frame: Any, options: ReadOptions) -> Features:
    """No keyword makes categories of a covariate, or of one target among several, so its type has to."""
    targets = [options.target, *options.more_targets] if options.more_targets else []
    labels = [name for name in (*options.given, *targets) if name in options.categories and name in frame]
    return read_features(frame.astype(dict.fromkeys(labels, "category")) if labels else frame, "X")


def as_dataset(X: Features, options: ReadOptions, notes: list[str]) -> Dataset:
    columns, roles, labels = list(X.names or ()), options.roles, set(options.categories)
    names, weights = [name for name in columns if name not in roles], None
    if not names:
        raise ValueError(f"{options.file} has no column to score beside {', '.join(map(repr, columns))}")
    if options.frequency_weight:
        X, weights = X.split_off(columns.index(options.frequency_weight), "--frequency-weight")
    keywords = {
        "discrete": [place for place, name in enumerate(names) if name in labels] or "auto",
        "discrete_y": (options.target in labels and not options.more_targets) or "auto",
        "missing_values": options.missing_values,
    }
    held = [f"held fixed: {', '.join(map(repr, options.given))}"] * bool(options.given)
    return Dataset(
        X, options.target, list(options.given), weights, names, keywords, [*notes, *held], options.more_targets
    )


def used_part(frame: Any, options: ReadOptions) -> Any:
    """Without the ignored columns and the rows that have no target."""
    frame = frame.drop(columns=options.ignore, errors="ignore") if options.ignore else frame
    if options.target is None or options.more_targets:
        return frame
    target = frame[options.target]
    unlabelled = target.isna() | (target.dtype.kind == "f" and target.ne(target))  # to Arrow, NaN is no null
    if markers := Markers.of(options.missing_values):
        unlabelled = unlabelled | np.isnan(read_features(target, options.target, markers).blocks[0].read()[:, 0])
    return frame[~unlabelled] if unlabelled.any() else frame


def unlabelled_notes(n_rows: int, n_labelled: int, options: ReadOptions) -> list[str]:
    if not n_labelled:
        raise ValueError(f"{options.file} has no row" + f" with a value for {options.target!r}" * bool(options.target))
    return [f"{n_rows - n_labelled:,} without {options.target!r} left out"] * (n_labelled < n_rows)
