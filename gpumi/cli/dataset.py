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
from gpumi.cli.binary import PARQUET_SUFFIXES, read_npz, read_parquet
from gpumi.cli.delimited import missing_markers, read_delimited
from gpumi.cli.names import Roles, distinct_names, find_roles
from gpumi.cli.tidying import data_only, read_text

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
    is_parquet = suffix in PARQUET_SUFFIXES
    frame, header = read_parquet(path) if is_parquet else read_delimited(options)
    roles = find_roles(header, options)
    if not is_parquet:
        frame = data_only(frame, header, roles.target, options)
    # Parquet has nulls of its own, so there "NA" is a word.
    data = from_frame(frame, roles, set(options.na) if is_parquet else missing_markers(options), options)
    if data is None:
        raise ValueError(f"{path} has no row with a value for {roles.target!r}")
    if data.note and _has_one_value(data.target):  # every score would be 0, and CSV and JSON carry no note
        mend = "fill its gaps" + ("" if is_parquet else ", or pass --not-na NA if NA is a value")
        raise ValueError(f"{roles.target!r} has only one value, with {data.note}; {mend}")
    return data


def _has_one_value(column: Features) -> bool:
    values = column.blocks[0].read()
    return bool(np.nanmin(values) == np.nanmax(values))


def from_frame(frame: Any, roles: Roles, markers: set[str], options: Namespace) -> Dataset | None:
    """None if no row has a target."""
    ignored = [name for name in frame.columns.tolist() if name in roles.ignored]
    frame = frame.drop(columns=ignored) if ignored else frame
    n_rows, unlabelled = len(frame), frame[roles.target].isna()
    frame = frame[~unlabelled] if unlabelled.any() else frame  # before their text can be taken for values
    frame = read_text(frame, roles, markers, options)
    n_labelled = int(frame[roles.target].notna().sum())
    if not n_labelled:
        return None
    return _split(_as_features(frame, options), roles, left_out_note(n_rows - n_labelled, roles))


def left_out_note(n_rows: int, roles: Roles) -> str:
    return f"{n_rows:,} without {roles.target!r} left out" if n_rows else ""


def _as_features(table: Any, options: Namespace) -> Features:
    try:
        return read_features(table, str(options.file))
    except TypeError as error:
        raise ValueError(f"{str(error).rpartition('; ')[0]}; leave it out with --ignore") from None


def _from_npz(options: Namespace) -> Dataset:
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
