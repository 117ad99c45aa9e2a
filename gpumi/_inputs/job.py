"""The data arguments of a job."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

from gpumi._inputs.cells import depth_covariates
from gpumi._inputs.chunked import alike_if_chunked
from gpumi._inputs.containers import Dataset
from gpumi._inputs.features import Features
from gpumi._inputs.markers import Markers
from gpumi._inputs.read import as_vector, read_arguments, read_features

_WEIGHTS = ("sample_weight", "frequency_weight")
_GROUPINGS = ("groups", "time")


class JobInput(NamedTuple):
    X: Features
    y: Features
    covariates: list[Features]  # one column each
    groupings: dict[str, Features]  # by keyword: groups and time
    weights: dict[str, Any]  # by keyword
    has_markers: bool = False

    @classmethod
    def read(cls, passed: dict[str, Any], *, takes_dask: bool = False) -> JobInput:
        """From the job's `locals()`. Many targets are named `Y`, and stay a table."""
        target = "Y" if "Y" in passed else "y"
        data = {name: passed.get(name) for name in ("X", target, "given", *_GROUPINGS, *_WEIGHTS)}
        opened = data["X"] if isinstance(data["X"], Dataset) else None
        _check_groupings(opened, passed)
        takes_defaults = not is_nothing(data["given"])
        if opened is not None:
            asked = {"given": opened.given, "frequency_weight": opened.frequency_weight, **opened.groupings}
            data |= {name: value for name, value in asked.items() if data[name] is None}
        data["given"] = None if is_nothing(data["given"]) else data["given"]
        markers = Markers.of(passed.get("missing_values"))
        data = alike_if_chunked(markers, **data) if takes_dask else data
        weights = {name: data.pop(name) for name in _WEIGHTS}
        data = {name: value for name, value in data.items() if value is not None or name in ("X", target)}
        read = dict(zip(data, read_arguments(markers, passed.get("names"), **data), strict=True))

        X, y = read["X"], read[target]
        y = as_vector(y) if target == "y" or y.is_vector else y
        covariates = list(read["given"].columns()) if "given" in read else []
        covariates += default_covariates(X, opened, [y, *covariates]) if takes_defaults else []
        groupings = {name: as_vector(read[name]) for name in _GROUPINGS if name in read}
        return cls(X, y, covariates, groupings, weights, bool(markers))


def is_nothing(given: Any) -> bool:
    """Whether it is the empty list that asks for no covariates, not even the default ones."""
    return isinstance(given, list | tuple) and not given


def read_without_target(X: Any, given: Any, names: Any, markers: Markers) -> tuple[Features, list[Features]]:
    """A network's columns, and its covariates."""
    opened = X if isinstance(X, Dataset) else None
    _check_groupings(opened, {})
    asked = opened.given if opened is not None and given is None else given
    held = {} if asked is None or is_nothing(asked) else {"given": asked}
    features, *tables = read_arguments(markers, names, X=X, **held)
    covariates = [column for each in tables for column in each.columns()]
    if not is_nothing(given):
        covariates += default_covariates(features, opened, covariates, with_least_value=True)
    return features, covariates


def _check_groupings(opened: Dataset | None, keywords: dict[str, Any]) -> None:
    for name in opened.groupings.keys() - keywords.keys() if opened else ():
        raise ValueError(f"X was read with {name}=, which this call cannot apply; pass it as ignore= instead")


def default_covariates(
    X: Features, opened: Dataset | None, others: list[Features], *, with_least_value: bool = False
) -> list[Features]:
    """What is held fixed unasked: the depth of cells, and what a file calls for unless it is among the `others`."""
    taken = {name for each in others for name in each.names or ()}
    names = [name for name in (opened.default_given if opened else ()) if name not in taken]
    annotations = [replace(read_features(X.annotations[name], name), names=[name], index=None) for name in names]
    return [*annotations, *depth_covariates(X, with_least_value=with_least_value)]
