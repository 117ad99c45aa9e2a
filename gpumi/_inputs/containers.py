"""Tables that come with notes on their rows: AnnData, and what `gpumi.read` returns."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from gpumi._inputs.features import Features, nearest_name_hint


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """A file's table, ready to be the `X` of any call.

    `names` are the columns to score, and `notes` say what was left out. The other attributes are not public.
    """

    X: Features  # with the target and the covariates, as columns or as annotations
    y: str | None
    given: list[str]
    frequency_weight: Features | None
    names: list[str]
    notes: list[str]
    missing: Literal["category", "drop"] = "category"
    more_targets: Sequence[str] = ()
    default_given: tuple[str, ...] = ()  # annotations to hold fixed unasked: sex, beside variants on X or Y
    groupings: Mapping[str, str] = field(default_factory=dict)  # the columns of groups and time, by keyword

    @property
    def shape(self) -> tuple[int, int]:
        """The rows, and the columns to score."""
        return self.X.n_rows, len(self.names)

    @property
    def annotations(self) -> Any:
        """A pandas frame of the columns that can be named as a target or a covariate but are never scored, or None."""
        return self.X.annotations

    def __repr__(self) -> str:
        beside = [] if self.annotations is None else [f"annotations: {', '.join(map(repr, self.annotations))}"]
        return "<Dataset of {}>".format(
            "; ".join(["{:,} rows and {:,} columns".format(*self.shape), *beside, *self.notes])
        )


def is_anndata(data: Any) -> bool:
    return "anndata" in sys.modules and isinstance(data, sys.modules["anndata"].AnnData)


def anndata_matrix(data: Any, layer: str | None = None) -> tuple[Any, list[str]]:
    """`X`, a layer or "raw", in memory, and its columns' names. What is sparse stays sparse."""
    from anndata.utils import make_index_unique

    layers = [*data.layers, *["raw"] * (data.raw is not None)]
    if layer is not None and layer not in layers:
        hint = nearest_name_hint(layer, layers).replace("the columns", "the layers") if layers else "it has only X"
        raise ValueError(f"the AnnData has no layer {layer!r}; {hint}")
    holder = data.raw if layer == "raw" and layer not in data.layers else data
    matrix = holder.X if layer is None or holder is not data else data.layers[layer]
    if matrix is None:
        raise ValueError(f"the AnnData has no X; name one of its layers, {layers}")
    if hasattr(matrix, "to_memory"):
        matrix = matrix.to_memory()
    elif type(matrix).__module__.startswith(("h5py", "zarr")):
        matrix = matrix[...]
    return matrix, make_index_unique(holder.var_names.astype(str)).tolist()
