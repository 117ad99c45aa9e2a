"""Reads an AnnData file."""

from __future__ import annotations

import contextlib
import warnings
from dataclasses import replace

from gpumi._files.contents import Contents, library, read_as
from gpumi._files.options import ReadOptions, distinct_names
from gpumi._inputs.containers import anndata_matrix
from gpumi._inputs.read import read_features


def read_h5ad(options: ReadOptions) -> Contents:
    anndata = library("anndata", "anndata", options.file)
    with read_as("AnnData", options.file), warnings.catch_warnings(action="ignore"):  # of repeated names
        data = anndata.read_h5ad(options.file, backed="r")  # or X and raw would be loaded, wanted or not
        with contextlib.closing(data.file):
            matrix, names = anndata_matrix(data, options.layer)
    table = replace(read_features(matrix, "X"), names=distinct_names(names))
    frame = data.obs.reset_index(drop=True).set_axis(distinct_names(list(data.obs)), axis=1)
    samples = data.obs_names.to_frame(index=False, name=data.obs_names.name or "")
    return Contents.annotated(options, table, frame, samples=samples)
