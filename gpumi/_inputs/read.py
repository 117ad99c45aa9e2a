"""The one door through which users' data enters."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from gpumi._inputs.arrays import read_array
from gpumi._inputs.features import Features


def read_features(data: Any, argument: str) -> Features:
    """A table or a single column. `argument` is its name in the call."""
    return read_array(data, argument)


def as_vector(features: Features) -> Features:
    """A single column; shape (n, 1) counts as 1-D."""
    if features.n_columns != 1:
        raise ValueError(
            f"{features.argument} must be one column, not {features.n_columns}; "
            f"gpumi.joint({features.argument}) makes several columns one variable"
        )
    return replace(features, is_vector=True)


def read_arguments(**arguments: Any) -> list[Features]:
    """The data arguments of one call, in order, checked to describe the same rows."""
    first, *others = read = [read_features(data, argument) for argument, data in arguments.items()]
    for other in others:
        if other.n_rows != first.n_rows:
            raise ValueError(
                f"{first.argument} has {first.n_rows} rows but {other.argument} has {other.n_rows}; "
                "they need one row for each observation"
            )
    return read


def read_features_and_target(X: Any, y: Any) -> tuple[Features, Features]:
    features, target = read_arguments(X=X, y=y)
    return features, as_vector(target)
