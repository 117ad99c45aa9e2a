"""Reads one file whole, by the reader that its name calls for."""

from __future__ import annotations

from dataclasses import replace

from gpumi._files.dataset import Dataset, as_dataset, read_columns, unlabelled_notes, used_part
from gpumi._files.delimited import read_delimited
from gpumi._files.npz import read_npz
from gpumi._files.options import ReadOptions
from gpumi._files.parquet import PARQUET_SUFFIXES, read_parquet
from gpumi._files.text_columns import read_text

_NOT_TABLES = (".xlsx", ".xls", ".ods", ".json", ".jsonl", ".zip", ".npy", ".pkl", ".feather", ".arrow", ".h5")


def read_file(options: ReadOptions) -> Dataset:
    path, suffix = options.file, options.file.suffix.lower()
    path.stat()  # the clearest message for a file that is not there
    if path.is_dir():
        raise ValueError(f"{path} is a folder, which only gpumi score reads; save it as one Parquet file")
    if not path.is_file() or suffix in _NOT_TABLES:
        raise ValueError(f"{path} is not a CSV, TSV, Parquet or .npz file; save it as one of those")
    if suffix in (".npz", *PARQUET_SUFFIXES):
        options.refuse_text_flags()
    if suffix == ".npz":
        return read_npz(options)
    if suffix in PARQUET_SUFFIXES:
        (whole, options), unused = read_parquet(options), list[str]()
    else:
        whole, options, unused = read_delimited(options)
        if options.target is not None:
            whole[options.target] = read_text(whole[[options.target]], options)[options.target]
    frame = used_part(whole, replace(options, ignore=[*options.ignore, *unused]))
    notes = unlabelled_notes(len(whole), len(frame), options)
    if notes and frame[options.target].nunique() == 1:  # every score would be 0
        raise ValueError(f"{options.target!r} has only one value, with {notes[0]}; fill its gaps, or pass --not-na")
    if suffix not in PARQUET_SUFFIXES:  # only now, or the text of a row without a target could be taken for values
        frame = read_text(frame, replace(options, categories=[*options.categories, *filter(None, [options.target])]))
    notes += [f"not features: {', '.join(map(repr, unused))}"] * bool(unused)
    return as_dataset(read_columns(frame, options), options, notes)
