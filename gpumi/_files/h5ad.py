"""Reads an AnnData file."""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import Any

from gpumi._files.contents import Contents, library, read_as
from gpumi._files.options import ReadOptions, distinct_names
from gpumi._inputs.containers import anndata_matrix
from gpumi._inputs.read import read_features


def read_h5ad(options: ReadOptions) -> Contents:
    path = options.file
    anndata = library("anndata", "anndata", path)
    h5py = library("h5py", "anndata", path)
    with read_as("AnnData", path), warnings.catch_warnings(action="ignore"), h5py.File(path) as file:
        is_old = isinstance(file["obs"], h5py.Dataset)  # only the whole reader knows the layout before anndata 0.7
        data = anndata.read_h5ad(path) if is_old else anndata.AnnData(**_parts(file, anndata.io))
        matrix, names = anndata_matrix(data, options.layer)
    table = replace(read_features(matrix, "X"), names=distinct_names(names), are_cells=True)
    frame = data.obs.reset_index(drop=True).set_axis(distinct_names(list(data.obs)), axis=1)
    samples = data.obs_names.to_frame(index=False, name=data.obs_names.name or "")
    return Contents.annotated(options, table, frame, samples=samples)


def _parts(group: Any, io: Any) -> dict[str, Any]:
    """Leaves every matrix on disk. anndata's own backed mode would load all the layers and graphs."""

    def on_disk(matrix: Any) -> Any:
        return matrix if hasattr(matrix, "shape") else io.sparse_dataset(matrix)

    parts = {key: io.read_elem(group[key]) for key in ("obs", "var") if key in group}
    if "X" in group:
        parts["X"] = on_disk(group["X"])
    if "layers" in group:
        parts["layers"] = {name: on_disk(matrix) for name, matrix in group["layers"].items()}
    if "raw/X" in group:
        parts["raw"] = _parts(group["raw"], io)
    return parts
