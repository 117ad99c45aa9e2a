"""The data arguments of a job."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

from gpumi._inputs.arrays import JointCodes
from gpumi._inputs.chunked import alike_if_chunked
from gpumi._inputs.containers import Dataset
from gpumi._inputs.features import Features
from gpumi._inputs.markers import Markers
from gpumi._inputs.read import as_vector, read_arguments


class JobInput(NamedTuple):
    X: Features
    y: Features
    covariates: list[Features]  # one column each
    weights: dict[str, Any]  # by keyword
    has_markers: bool = False

    @classmethod
    def read(cls, passed: dict[str, Any], *, takes_dask: bool = False) -> JobInput:
        """From the job's `locals()`. Many targets are named `Y`, and stay a table."""
        target = "Y" if "Y" in passed else "y"
        data = {name: passed.get(name) for name in ("X", target, "given", "sample_weight", "frequency_weight")}
        if isinstance(opened := data["X"], Dataset):
            asked = {"given": opened.given or None, "frequency_weight": opened.frequency_weight}
            data |= {name: value for name, value in asked.items() if data[name] is None}
        markers = Markers.of(passed.get("missing_values"))
        data = alike_if_chunked(markers, **data) if takes_dask else data
        weights = {name: data.pop(name) for name in ("sample_weight", "frequency_weight")}
        if data["given"] is None:
            del data["given"]
        X, y, *given = read_arguments(markers, passed.get("names"), **data)
        y = as_vector(y) if target == "y" or y.is_vector else y
        if isinstance(passed[target], JointCodes) and passed.get("discrete_y") is not False:
            y = replace(y, blocks=[replace(block, kind="labels") for block in y.blocks])
        return cls(X, y, [column for each in given for column in each.columns()], weights, bool(markers))
