"""From a file and its flags to the arguments of a job."""

from __future__ import annotations

import gc
from argparse import Namespace
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpumi._arrays import HostArray
from gpumi._display.ranked import optional
from gpumi._inputs.block import Block
from gpumi._inputs.features import Features
from gpumi._inputs.read import read_features
from gpumi.cli.binary import PARQUET_SUFFIXES, read_npz, read_parquet, refuse_text_flags
from gpumi.cli.delimited import read_delimited
from gpumi.cli.names import Roles, distinct_names, find_roles
from gpumi.cli.text_columns import read_text

_NOT_TABLES = (".xlsx", ".xls", ".ods", ".json", ".jsonl", ".zip", ".npy", ".pkl", ".feather", ".arrow", ".h5")


class Dataset(NamedTuple):
    features: Features
    target: Features
    keywords: dict[str, Any]  # which columns are categories
    note: str  # what was left out


def load_dataset(options: Namespace) -> Dataset:
    gc.disable()  # the collector would walk a wide frame's objects again and again, for a quarter of the time
    try:
        return _load(options)
    finally:
        gc.freeze()
        gc.enable()


def _load(options: Namespace) -> Dataset:
    path, suffix = options.file, options.file.suffix.lower()
    path.stat()  # the clearest message for a file that is not there
    if not path.is_file() or suffix in _NOT_TABLES:
        raise ValueError(f"{path} is not a CSV, TSV, Parquet or .npz file; save it as one of those")
    optional("pandas", "the command line")
    if suffix == ".npz":
        return _from_npz(options)
    unused: set[str] = set()
    if suffix in PARQUET_SUFFIXES:
        frame, header = read_parquet(path, options)
        roles = find_roles(header, options)
    else:
        frame, roles, unused = read_delimited(options)
        frame = frame.drop(columns=[*unused, *roles.ignored], errors="ignore") if unused or roles.ignored else frame
        frame[roles.target] = read_text(frame[[roles.target]], roles, options)[roles.target]
    n_rows, frame = len(frame), labelled_rows(frame, roles)
    if frame.empty:
        raise ValueError(f"{path} has no row with a value for {roles.target!r}")
    note = left_out_note(n_rows - len(frame), roles)
    if note and frame[roles.target].nunique() == 1:  # every score would be 0
        raise ValueError(f"{roles.target!r} has only one value, with {note}; fill its gaps, or pass --not-na")
    if suffix not in PARQUET_SUFFIXES:  # only now, or the text of a row without a target could be taken for values
        frame = read_text(frame, roles._replace(categories=roles.categories | {roles.target}), options)
    if unused:
        note = "; ".join(filter(None, (note, f"not features: {', '.join(map(repr, sorted(unused)))}")))
    return from_frame(frame, roles, note, options)


def labelled_rows(frame: Any, roles: Roles) -> Any:
    target = frame[roles.target]
    unlabelled = target.isna()
    if not unlabelled.all():  # pandas 2.2 cannot compare a column of Arrow's null type
        unlabelled = unlabelled | target.ne(target)
    return frame[~unlabelled] if unlabelled.any() else frame


def from_frame(frame: Any, roles: Roles, note: str, options: Namespace) -> Dataset:
    frame = frame.drop(columns=list(roles.ignored), errors="ignore") if roles.ignored else frame
    return _split(_as_features(frame, options), roles, note)


def left_out_note(n_rows: int, roles: Roles) -> str:
    return f"{n_rows:,} without {roles.target!r} left out" if n_rows else ""


def _as_features(table: Any, options: Namespace) -> Features:
    try:
        return read_features(table, str(options.file))
    except TypeError as error:
        raise ValueError(f"{str(error).rpartition('; ')[0]}; leave it out with --ignore") from None


def _from_npz(options: Namespace) -> Dataset:
    refuse_text_flags(options)
    columns, table, names = read_npz(options.file)
    header = [*names, *columns]
    roles, names = find_roles(header, options), distinct_names(header)
    arrays = [table, *columns.values()] if table is not None else list(columns.values())
    blocks: list[Block] = []
    labels: dict[int, HostArray] = {}
    kept: list[str] = []
    first = 0
    for array in arrays:
        own = names[first : first + (array.shape[1] if array.ndim > 1 else 1)]
        first += len(own)
        places = [place for place, name in enumerate(own) if name not in roles.ignored]
        if not places:
            continue
        if len(places) < len(own):
            array = (array if isinstance(array, np.ndarray) else array.tocsr())[:, places]
        features = _as_features(array, options)
        if blocks and features.n_rows != blocks[0].shape[0]:
            raise ValueError(
                f"{own[0]!r} in {options.file} has {features.n_rows} rows, not {blocks[0].shape[0]}; "
                "leave it out with --ignore"
            )
        blocks += [replace(block, origin=block.positions + len(kept)) for block in features.blocks]
        labels |= {position + len(kept): each for position, each in features.labels.items()}
        kept += [own[place] for place in places]
    return _split(Features(str(options.file), blocks, names=kept, labels=labels), roles, "")


def _split(table: Features, roles: Roles, note: str) -> Dataset:
    names = list(table.names or ())
    if len(names) < 2:
        raise ValueError(f"{table.argument} has no column to score beside {roles.target!r}")
    features, target = table.split_off(names.index(roles.target), f"--target {roles.target!r}")
    categories = sorted(roles.categories.intersection(features.names or ()))
    keywords = {"discrete": categories or "auto", "discrete_y": roles.target in roles.categories or "auto"}
    return Dataset(features, target, keywords, note)
