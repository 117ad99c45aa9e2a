"""The one door through which users' data enters."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeGuard

import numpy as np

from gpumi._inputs.arrays import read_array, refuse_dask
from gpumi._inputs.containers import Dataset, anndata_matrix, is_anndata
from gpumi._inputs.features import Features, nearest_name_hint
from gpumi._inputs.frames import is_frame, read_frame
from gpumi._inputs.markers import NO_MARKERS, Markers
from gpumi._inputs.sparse import is_sparse, read_sparse

_MAY_LIST_NAMES = ("Y", "given")


def read_features(data: Any, argument: str, markers: Markers = NO_MARKERS) -> Features:
    """A table or a single column. `argument` is its name in the call."""
    return markers.applied(_read_container(data, argument, markers))


def _read_container(data: Any, argument: str, markers: Markers) -> Features:
    """Python objects need the markers at once, to tell numbers with a "?" from labels."""
    if isinstance(data, Features):  # the command line has read it already
        return data
    if type(data) is np.ndarray:  # a stream pays for every check below in every batch
        return read_array(data, argument, markers)
    if isinstance(data, Dataset):
        return replace(data.X, argument=argument)
    if is_anndata(data):
        matrix, names = anndata_matrix(data)
        table = _read_container(matrix, argument, markers)
        return replace(table, names=names, index=data.obs_names, annotations=data.obs, are_cells=True)
    refuse_dask(data, argument)
    if is_frame(data):
        return replace(read_frame(data, argument, markers), index=row_labels(data))
    return read_sparse(data, argument) if is_sparse(data) else read_array(data, argument, markers)


def as_vector(features: Features) -> Features:
    """A single column; shape (n, 1) counts as 1-D."""
    if features.n_columns != 1:
        raise ValueError(
            f"{features.argument} must be one column, not {features.n_columns}; "
            f"gpumi.score_targets scores against each column, and gpumi.joint({features.argument}) makes them one"
        )
    return replace(features, blocks=[features.blocks[0].densified()], is_vector=True)


def read_arguments(markers: Markers = NO_MARKERS, x_names: Any = None, /, **arguments: Any) -> list[Features]:
    """The data arguments of one call, in order, checked to describe the same rows.

    An argument may name a column of a dataframe among the others, which then goes without that column; `given`, and
    the `Y` of many targets, may name several.
    """
    named = {argument: [str(data)] for argument, data in arguments.items() if isinstance(data, str | int | np.integer)}
    read: dict[str, Features] = {}
    for argument in sorted((each for each in arguments if each not in named), key=_MAY_LIST_NAMES.__contains__):
        data = arguments[argument]
        tables = (each for each in read.values() if each.names and not each.is_vector)
        if argument in _MAY_LIST_NAMES and names_columns(data, next(tables, None)):
            named[argument] = list(map(str, data))
        else:
            features = read_features(data, argument, markers)
            read[argument] = features.named(x_names if argument == "X" else None)
    table = next((each.argument for each in read.values() if each.names and not each.is_vector), None)
    for name, count in Counter(itertools.chain(*named.values())).items():
        if count > 1:
            raise ValueError(
                f"{name!r} is named twice among {' and '.join(named)}; a column is the target or one covariate"
            )
    for argument, names in named.items():
        if table is None:
            raise ValueError(
                f"{argument} is {arguments[argument]!r}, but there is no dataframe whose column it could name; "
                "pass a value for each row"
            )
        columns = []
        for name in names:
            if name in (annotated := _annotated(read[table])):
                column = read_features(read[table].annotations.iloc[:, annotated.index(name)], argument, markers)
                column = replace(column, names=[name], index=None)
            else:
                read[table], column = read[table].split_off(_named_column(read[table], name, argument), argument)
            columns.append(column)
        read[argument] = Features.side_by_side(columns) if len(columns) > 1 else columns[0]
        if argument == "Y" and isinstance(arguments[argument], list | tuple):
            read[argument] = replace(read[argument], is_vector=False)
    ordered = [read[argument] for argument in arguments]
    for first, second in itertools.combinations(ordered, 2):
        first.check_same_length(second)
        check_same_index(first, second.index, second.argument)
    return ordered


def names_columns(given: Any, table: Features | None) -> TypeGuard[Sequence[Any]]:
    """Whether it is a list of the table's names, rather than of a value for each row."""
    if table is None or not isinstance(given, list | tuple) or not given or not isinstance(given[0], str | int):
        return False
    known = {*_annotated(table), *(table.names or ())}
    return len(given) != table.n_rows or len(known.intersection(map(str, given))) == len(given)


def _annotated(table: Features) -> list[str]:
    return [] if table.annotations is None else list(map(str, table.annotations))


def row_labels(data: Any) -> Any:
    """The index of a pandas frame or series; None for anything else."""
    index = getattr(data, "index", None)
    return index if hasattr(index, "equals") else None


def check_same_index(features: Features, index: Any, argument: str) -> None:
    """Pairing by label and pairing by position are both common, and either could be the wrong guess."""
    if features.index is None or index is None or features.index is index or features.index.equals(index):
        return
    if features.index.tolist() != index.tolist():  # `equals` also tells some types apart
        raise ValueError(
            f"the index of {argument} differs from that of {features.argument}; pass "
            f"{argument}.loc[{features.argument}.index] to pair rows by label, or {argument}.to_numpy() by position"
        )


def _named_column(table: Features, name: str, argument: str) -> int:
    names = list(table.names or ())
    if name not in names:
        hint = nearest_name_hint(name, [*_annotated(table), *names])
        raise ValueError(f"{argument} names no column of {table.argument}: {name!r}; {hint}")
    if len(names) == 1:
        raise ValueError(f"{table.argument} has no column left beside {name!r}; it needs a feature too")
    return names.index(name)


def read_features_and_target(X: Any, y: Any, markers: Markers = NO_MARKERS) -> tuple[Features, Features]:
    features, target = read_arguments(markers, X=X, y=y)
    return features, as_vector(target)
