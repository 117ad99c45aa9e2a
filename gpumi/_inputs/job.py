"""The data arguments of a job, and the covariates that it holds fixed unasked."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpumi._arrays import HostArray
from gpumi._inputs.block import Block
from gpumi._inputs.chunked import alike_if_chunked
from gpumi._inputs.containers import Dataset
from gpumi._inputs.features import Features
from gpumi._inputs.markers import Markers
from gpumi._inputs.read import as_vector, read_arguments, read_features

_WEIGHTS = ("sample_weight", "frequency_weight")
_GROUPINGS = ("groups", "time")
_FEWEST_GENES = 100  # among fewer, the number detected tells of the genes themselves


class JobInput(NamedTuple):
    X: Features
    y: Features
    covariates: list[Features]  # one column each
    groupings: dict[str, Features]  # by keyword: groups and time
    weights: dict[str, Any]  # by keyword
    has_markers: bool = False

    @classmethod
    def read(cls, passed: dict[str, Any], *, takes_dask: bool = False) -> JobInput:
        """Read the job's `locals()`. Many targets are named `Y`, and stay a table."""
        target = "Y" if "Y" in passed else "y"
        data = {name: passed.get(name) for name in ("X", target, "given", *_GROUPINGS, *_WEIGHTS)}
        opened = data["X"] if isinstance(data["X"], Dataset) else None
        _check_groupings(opened, passed)
        takes_defaults = not _is_nothing(data["given"])
        if opened is not None:
            asked = {"given": opened.given, "frequency_weight": opened.frequency_weight, **opened.groupings}
            data |= {name: value for name, value in asked.items() if data[name] is None}
        data["given"] = None if _is_nothing(data["given"]) else data["given"]
        markers = Markers.of(passed.get("missing_values"))
        data = alike_if_chunked(markers, **data) if takes_dask else data
        weights = {name: data.pop(name) for name in _WEIGHTS}
        data = {name: value for name, value in data.items() if value is not None or name in ("X", target)}
        read = dict(zip(data, read_arguments(markers, passed.get("names"), **data), strict=True))

        X, y = read["X"], read[target]
        y = as_vector(y) if target == "y" or y.is_vector else y
        covariates = list(read["given"].columns()) if "given" in read else []
        covariates += _default_covariates(X, opened, [y, *covariates]) if takes_defaults else []
        groupings = {name: as_vector(read[name]) for name in _GROUPINGS if name in read}
        return cls(X, y, covariates, groupings, weights, bool(markers))


def _is_nothing(given: Any) -> bool:
    """Whether it is the empty list that asks for no covariates, not even the default ones."""
    return isinstance(given, list | tuple) and not given


def read_without_target(X: Any, given: Any, names: Any, markers: Markers) -> tuple[Features, list[Features]]:
    """A network's columns, and its covariates."""
    opened = X if isinstance(X, Dataset) else None
    _check_groupings(opened, {})
    asked = opened.given if opened is not None and given is None else given
    held = {} if asked is None or _is_nothing(asked) else {"given": asked}
    features, *tables = read_arguments(markers, names, X=X, **held)
    covariates = [column for each in tables for column in each.columns()]
    if not _is_nothing(given):
        covariates += _default_covariates(features, opened, covariates, with_least_value=True)
    return features, covariates


def _check_groupings(opened: Dataset | None, keywords: dict[str, Any]) -> None:
    for name in opened.groupings.keys() - keywords.keys() if opened else ():
        raise ValueError(f"X was read with {name}=, which this call cannot apply; pass it as ignore= instead")


def _default_covariates(
    X: Features, opened: Dataset | None, others: list[Features], *, with_least_value: bool = False
) -> list[Features]:
    """What is held fixed unasked: the depth of cells, and what a file calls for unless it is among the `others`."""
    taken = {name for each in others for name in each.names or ()}
    names = [name for name in (opened.default_given if opened else ()) if name not in taken]
    annotations = [replace(read_features(X.annotations[name], name), names=[name], index=None) for name in names]
    depths = _depths(X, with_least_value=with_least_value) if X.are_cells and X.n_columns >= _FEWEST_GENES else {}
    varied = {name: Block.of(values[:, None]) for name, values in depths.items() if np.ptp(values) > 0}
    return annotations + [Features(name, [block], is_vector=True, names=[name]) for name, block in varied.items()]


def _depths(X: Features, *, with_least_value: bool) -> dict[str, HostArray]:
    """How deeply each cell of an AnnData was sequenced, which shows in all its genes; nothing if a value is negative.

    That is its number of detected genes, and perhaps its least value above 0, which spells out its total.
    """
    detected = np.zeros(X.n_rows)
    least = np.full(X.n_rows, np.inf)
    for block in X.blocks:
        for rows, values in block.nonzero_entries():
            if (values < 0).any():
                return {}
            is_detected = values > 0
            detected += np.bincount(rows, is_detected, X.n_rows)
            if with_least_value:
                np.minimum.at(least, rows[is_detected], values[is_detected].astype(np.float64))
    found = {"detected genes": np.log1p(detected)}
    if with_least_value:
        found["least value"] = np.log(np.where(detected > 0, least, 1))
    return found
