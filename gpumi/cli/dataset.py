"""From a file and its flags to the arguments of a job."""

from __future__ import annotations

import re
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpumi._arrays import HostArray
from gpumi._display.ranked import optional
from gpumi._inputs.block import Block
from gpumi._inputs.features import Features
from gpumi._inputs.read import read_features
from gpumi.cli.binary import read_npz, read_parquet
from gpumi.cli.cells import read_cells
from gpumi.cli.delimited import missing_markers, read_delimited
from gpumi.cli.names import distinct_names, find_name, find_names

_NOT_TABLES = (".xlsx", ".xls", ".ods", ".json", ".jsonl", ".zip", ".npy", ".pkl", ".feather", ".arrow", ".h5")
_TOTAL = re.compile(r"(?i)\s*(grand |sub-?)?totals?:?\s*")


class Dataset(NamedTuple):
    features: Features
    target: Features
    keywords: dict[str, Any]  # which columns are categories
    note: str  # what was left out


class Roles(NamedTuple):
    target: str
    ignored: set[str]
    categories: set[str]


def load_dataset(options: Namespace) -> Dataset:
    path, suffix = options.file, options.file.suffix.lower()
    path.stat()  # the clearest message for a file that is not there
    if not path.is_file() or suffix in _NOT_TABLES:
        raise ValueError(f"{path} is not a CSV, TSV, Parquet or .npz file; save it as one of those")
    optional("pandas", "the command line")
    if suffix == ".npz":
        return _from_npz(options)
    frame, header = read_parquet(path) if suffix in (".parquet", ".pq", ".parq") else read_delimited(options)
    roles = find_roles(header, options)
    if options.skip_footer:
        frame = frame.iloc[: -options.skip_footer]
    # A separator at the end of each line makes a column without a name or a value.
    nameless = (name for name, given in zip(frame.columns.tolist(), header, strict=True) if not given.strip())
    blank = () if options.no_header else [name for name in nameless if frame[name].isna().all()]
    left_out = roles.ignored.union(blank) - {roles.target}
    frame, note = _rows_with_target(frame.drop(columns=list(left_out)) if left_out else frame, roles.target, options)
    return _split(_as_features(_read_text(frame, roles, options), options), roles, note)


def find_roles(header: Sequence[str], options: Namespace) -> Roles:
    names = distinct_names(header)
    target = find_name(options.target, names, "--target")
    ignored = set(find_names(options.ignore, names, "--ignore"))
    if target in ignored:
        raise ValueError(f"--ignore lists the target, {target!r}")
    for name, given in zip(names, header, strict=True):
        if given.strip() == target != name and name not in ignored:
            raise ValueError(f"several columns are named {target!r}; pass --ignore {name!r} to use the first")
    return Roles(target, ignored, set(find_names(options.categories, names, "--categories")))


def _rows_with_target(frame: Any, target: str, options: Namespace) -> tuple[Any, str]:
    """Blank rows, notes and repeated headers go before their text can be taken for values."""
    unlabelled = frame[target].isna().to_numpy()
    echoes = frame[target].astype(object).eq(target).to_numpy()
    if echoes.any():
        echoes = echoes & frame.astype(object).eq(frame.columns.tolist()).iloc[:, :3].all(axis=1).to_numpy()
    n_left_out = int(frame[unlabelled].notna().to_numpy().any(axis=1).sum()) if unlabelled.any() else 0
    if (unlabelled | echoes).all():
        raise ValueError(f"{options.file} has no row with a value for {target!r}")
    last = str(frame.iloc[-1, 0])
    if not unlabelled[-1] and _TOTAL.fullmatch(last) and frame.iloc[:, 0].eq(last).sum() == 1:
        raise ValueError(f"the last row of {options.file} starts with {last!r}; pass --skip-footer 1 if it is a sum")
    frame = frame[~(unlabelled | echoes)] if unlabelled.any() or echoes.any() else frame
    return frame, f"{n_left_out:,} without {target!r} left out" if n_left_out else ""


def _read_text(frame: Any, roles: Roles, options: Namespace) -> Any:
    """Text loses its padding, and becomes numbers or dates where that is what it spells."""
    import pandas as pd

    is_text = np.array([dtype.kind in "OU" and _holds_text(dtype) for dtype in frame.dtypes.tolist()])
    markers, changed = missing_markers(options), {}
    for name, series in frame.loc[:, is_text].items() if is_text.any() else ():
        codes, distinct = series.array.factorize()
        written = distinct.tolist()
        cells = [str(each).strip() for each in written]
        is_present = np.array([cell not in markers for cell in cells], bool)
        present = [cell for cell in cells if cell not in markers]
        values = None if name in roles.categories else read_cells(present, name, options)
        if values is not None or present != written:
            places = np.append(np.where(is_present, is_present.cumsum() - 1, -1), -1)[codes]
            values = np.array(present, object) if values is None else values
            changed[name] = pd.api.extensions.take(values, places, allow_fill=True)
    if not changed:
        return frame
    parts = [frame.drop(columns=list(changed)), pd.DataFrame(changed, index=frame.index)]
    return pd.concat(parts, axis=1)[frame.columns]


def _holds_text(dtype: Any) -> bool:
    return not hasattr(dtype, "pyarrow_dtype") or str(dtype.pyarrow_dtype) in ("string", "large_string")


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
        blocks += [replace(block, positions=block.positions + len(kept)) for block in features.blocks]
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
