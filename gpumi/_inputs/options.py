"""The keywords that every function shares, validated."""

from __future__ import annotations

import math
import numbers
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from gpumi._arrays import HostArray, to_host
from gpumi._inputs.arrays import as_array
from gpumi._inputs.features import Features, nearest_name_hint
from gpumi._machine import usable_cores

Auto: TypeAlias = Literal["auto"]
Discrete: TypeAlias = Auto | bool | Sequence[bool] | Sequence[int] | Sequence[str] | Mapping[Any, bool] | HostArray
Missing: TypeAlias = Literal["category", "raise", "drop"]
EngineName: TypeAlias = Literal["auto", "array_api", "numba", "cuda"]

AUTO, CATEGORIES, BINNED = 0, 1, 2  # what `discrete` says of a column


def check_k(k: int, most: int, things: str) -> None:
    if not is_integer(k) or not 1 <= k <= most:
        raise ValueError(f"k must be a whole number from 1 to {most}, the number of {things}, not {k!r}")


def count_of_share(k: Any, n_columns: int) -> int | None:
    """The columns that "all" or a fraction asks for, rounded down but at least one. None for any other `k`."""
    if isinstance(k, str):
        return n_columns if k == "all" else None
    if isinstance(k, numbers.Real) and not isinstance(k, numbers.Integral) and 0 < float(k) <= 1:
        return max(int(float(k) * n_columns + 1e-9), 1)  # 0.29 * 100 is just under 29
    return None


def check_alpha(alpha: Any) -> None:
    if not isinstance(alpha, numbers.Real) or not 1e-280 <= float(alpha) < 1:
        raise ValueError(f"alpha must be a probability of at least 1e-280 and below 1, not {alpha!r}")


def check_choice(argument: str, value: Any, choices: Sequence[Any]) -> None:
    if not (value is None or isinstance(value, str | bool)) or value not in choices:
        raise ValueError(f"{argument} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def is_integer(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def nats_per_unit(base: float) -> float:
    if not isinstance(base, numbers.Real) or not 1 < base < math.inf:
        raise ValueError(f"base must be a number above 1 (2 gives bits), not {base!r}")
    return math.log(base)


@dataclass(frozen=True)
class Placement:
    """Where and how work runs; none of this changes a result."""

    device: str | None = None
    engine: EngineName = "auto"
    n_jobs: int | None = None
    progress: bool | Auto = "auto"

    def __post_init__(self) -> None:
        check_choice("engine", self.engine, ("auto", "array_api", "numba", "cuda"))
        check_choice("progress", self.progress, ("auto", True, False))
        if self.device is not None:
            object.__setattr__(self, "device", str(self.device))  # so that a torch.device works
            if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", str(self.device)):
                raise ValueError(f"device must be None, 'auto', 'cpu', 'cuda' or 'cuda:N', not {self.device!r}")
        if self.n_jobs is not None and (not is_integer(self.n_jobs) or self.n_jobs == 0):
            raise ValueError(f"n_jobs must be None or a non-zero integer, not {self.n_jobs!r}")

    @property
    def threads(self) -> int:
        cores = usable_cores()
        if self.n_jobs is None:
            return cores
        return int(self.n_jobs if self.n_jobs > 0 else max(cores + 1 + self.n_jobs, 1))


def read_discrete(discrete: Discrete, features: Features, argument: str) -> tuple[HostArray, HostArray]:
    """AUTO, CATEGORIES or BINNED for each column, and which columns the user called categories.

    A value that all columns share is stored once, and cannot be written to.
    """
    modes = _requested_modes(discrete, features, argument)
    is_declared = np.broadcast_to((modes[:1] if modes.strides == (0,) else modes) == CATEGORIES, modes.shape)
    for block in features.blocks:
        if block.kind == "labels":
            # Naming a label column as a quantity is a mistake; a blanket False just spares it.
            clash = block.positions[modes[block.positions] == BINNED]
            if len(clash) and (features.is_vector or not isinstance(discrete, bool | np.bool_)):
                raise ValueError(
                    f"{features.describe(clash[0])} holds labels, which cannot be binned; mark it True in {argument}="
                )
            modes = np.require(modes, requirements="W")
            modes[block.positions] = CATEGORIES
    return modes, is_declared


def _requested_modes(discrete: Discrete, features: Features, argument: str) -> HostArray:
    n_columns = features.n_columns
    if isinstance(discrete, str) and discrete == "auto":
        return np.broadcast_to(np.int8(AUTO), n_columns)
    if isinstance(discrete, Mapping):
        for column, is_categories in discrete.items():
            check_choice(f"{argument}[{column!r}]", is_categories, (True, False))
        modes = np.full(n_columns, AUTO, np.int8)
        modes[find_columns(list(discrete), features, argument)] = np.where(list(discrete.values()), CATEGORIES, BINNED)
        return modes
    given = to_host(as_array(discrete, argument))
    if given.dtype == bool:
        if given.shape not in ((), (n_columns,)):
            raise ValueError(
                f"{argument} has {given.size} entries but {features.argument} has {n_columns} columns; "
                "a mask needs one for each"
            )
        modes = np.broadcast_to(np.where(given, CATEGORIES, BINNED).astype(np.int8), n_columns)
    elif given.ndim == 1:
        if given.dtype.kind in "iu" and len(given) == n_columns > 2 and set(given.tolist()) <= {0, 1}:
            raise ValueError(f"{argument} holds only 0 and 1, which are column indices; write a mask as True and False")
        modes = np.full(n_columns, AUTO, np.int8)
        modes[find_columns(given.tolist(), features, argument)] = CATEGORIES
    else:
        raise ValueError(
            f"{argument} must be 'auto', True, False, a mask, a list or a dict of columns, not {discrete!r}"
        )
    return modes


def find_columns(wanted: Sequence[Any], features: Features, argument: str) -> HostArray:
    """The positions of columns given by index or by name."""
    n_columns = features.n_columns
    named = {name: position for position, name in enumerate(features.names or ())}

    def position(column: Any) -> int:
        if isinstance(column, str) and features.names is None and re.fullmatch(r"x\d+", column):
            column = int(column[1:])
        if is_integer(column) and -n_columns <= column < n_columns:
            return int(column % n_columns)
        if isinstance(column, str) and column in named:
            return named[column]
        raise ValueError(
            f"{argument} lists {column!r}, which is none of the {n_columns} columns of {features.argument}"
            + (f"; {nearest_name_hint(column, features.names)}" if isinstance(column, str) and features.names else "")
        )

    return np.array([position(column) for column in wanted], np.int64)
