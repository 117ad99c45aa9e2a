"""From what a reader found to the table that a call takes."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from gpumi._files.contents import Contents
from gpumi._files.options import ReadOptions
from gpumi._files.text_columns import read_text
from gpumi._inputs.containers import Dataset
from gpumi._inputs.features import Features
from gpumi._inputs.markers import Markers
from gpumi._inputs.read import read_features


def as_dataset(contents: Contents) -> Dataset:
    options = contents.options
    table = contents.table
    frame, notes = _labelled_rows(contents)
    markers = Markers.of(options.missing_values)
    beside = [name for name in contents.annotations if name in frame]
    annotations = _annotations(frame[beside], options)
    frame = frame.drop(columns=beside) if beside else frame
    parts = []
    if table is not None and (table := _without(table, options.ignore)) is not None:
        table = table.take_rows(frame.index.to_numpy() if len(frame) < table.n_rows else None)
        parts.append(table if contents.is_genotypes else markers.applied(table))
    parts += [read_features(frame, "X", markers)] if frame.shape[1] else []
    columns = [name for each in parts for name in each.names or ()]
    roles = options.roles - set(beside)
    if not (names := [name for name in columns if name not in roles]):
        raise ValueError(f"{options.file} has no column to score beside {', '.join(map(repr, [*columns, *beside]))}")
    X = _with_categories(Features.side_by_side(parts) if len(parts) > 1 else parts[0], options.categories)
    X = replace(X, index=None, annotations=annotations if beside else None)
    weights = None
    if (name := options.frequency_weight) in beside:
        weights = replace(read_features(annotations[name], "--frequency-weight"), index=None)
    elif name:
        X, weights = X.split_off(columns.index(name), "--frequency-weight")
    notes += [f"held fixed: {', '.join(map(repr, options.given))}"] * bool(options.given)
    missing: Any = "drop" if contents.is_genotypes else "category"
    unasked = tuple(name for name in contents.default_given if name in beside and annotations[name].nunique() > 1)
    given = list(options.given)
    return Dataset(
        X, options.target, given, weights, names, notes, missing, options.more_targets, unasked, options.groupings
    )


def _labelled_rows(contents: Contents) -> tuple[Any, list[str]]:
    """The rows that have a target, in the columns that are used and with their text read; and notes on the rest."""
    options = contents.options
    whole = contents.frame
    target = contents.options.target
    unused = [name for name in contents.unused if name not in options.ignore]
    if contents.is_text and target in whole and target not in contents.annotations:
        whole = whole.copy(deep=False)
        whole[target] = read_text(whole[[target]], options)[target]
    frame = used_part(whole, replace(options, ignore=[*options.ignore, *unused]))
    notes = unlabelled_notes(len(whole), len(frame), options)
    if notes and frame[target].nunique() == 1:  # every score would be 0
        raise ValueError(f"{target!r} has only one value, with {notes[0]}; fill its gaps, or pass --not-na")
    if contents.is_text:  # only now, or the text of a row without a target could be taken for values
        frame = read_text(frame, options, skipped={target, *contents.annotations})
    return frame, [*contents.notes, *notes, *[f"not features: {', '.join(map(repr, unused))}"] * bool(unused)]


def _annotations(frame: Any, options: ReadOptions) -> Any:
    if options.missing_values:
        frame = frame.mask(frame.isin(options.missing_values))
    labels = dict.fromkeys(set(options.categories).intersection(frame), "category")
    return frame.astype(labels).reset_index(drop=True)


def _without(table: Features, ignored: Collection[str]) -> Features | None:
    is_kept = ~_are_among(table, ignored)
    if is_kept.all():
        return table
    places = np.cumsum(is_kept) - 1
    parts = (part for block in table.blocks for part in block.where(is_kept[block.positions]))
    blocks = [replace(part, origin=places[part.positions]) for part in parts]
    labels = {int(places[at]): each for at, each in table.labels.items() if is_kept[at]}
    names = [name for name, kept in zip(table.names or (), is_kept, strict=True) if kept]
    return replace(table, blocks=blocks, labels=labels, names=names) if names else None


def _with_categories(table: Features, categories: Collection[str]) -> Features:
    is_category = _are_among(table, categories)
    blocks = []
    for block in table.blocks:
        is_labels = is_category[block.positions]
        blocks += [*block.where(~is_labels), *(replace(part, kind="labels") for part in block.where(is_labels))]
    return replace(table, blocks=blocks)


def _are_among(table: Features, names: Collection[str]) -> Any:
    return np.fromiter(map(set(names).__contains__, table.names or ()), bool)


def used_part(frame: Any, options: ReadOptions) -> Any:
    """The frame without the ignored columns and the rows that have no target."""
    frame = frame.drop(columns=options.ignore, errors="ignore") if options.ignore else frame
    if options.target is None or options.target not in frame or options.more_targets:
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
