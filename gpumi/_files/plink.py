"""Opens a PLINK 1 set, whose genotypes stay in the .bed file."""

from __future__ import annotations

import csv
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gpumi._arrays import HostArray
from gpumi._files.contents import Contents, library, read_as
from gpumi._files.options import ReadOptions, distinct_names
from gpumi._inputs.features import Features
from gpumi._inputs.on_disk import FileBlock, FileTable

MISSING_PHENOTYPE = -9
_MISSING_CALL = -127
_HEADER_BYTES = 3
_SEXES = {"1": 1.0, "M": 1.0, "2": 2.0, "F": 2.0}  # any other code means unknown
_SEX_CHROMOSOMES = {"X", "Y", "23", "24"}  # XY, or 25, is the part that both sexes have twice


def read_plink(options: ReadOptions) -> Contents:
    path = options.file if options.file.suffix.lower() == ".bed" else options.file.with_suffix(".bed")
    open_bed = library("bed_reader", "plink", path).open_bed
    with read_as("PLINK genotypes", path):
        is_by_variant = open_bed(path).major == "SNP"
    with read_as("a list of samples", path.with_suffix(".fam")):
        fam = _read_list(path.with_suffix(".fam"), {0: "FID", 1: "IID", 4: "sex", 5: "phenotype"})
        frame = pd.DataFrame({"phenotype": _phenotype(fam["phenotype"]), "sex": fam["sex"].str.upper().map(_SEXES)})
    with read_as("a list of variants", path.with_suffix(".bim")):
        bim = _read_list(path.with_suffix(".bim"), {0: "chromosome", 1: "name", 3: "position"})
        names = bim["name"].mask(bim["name"] == ".", bim["chromosome"] + ":" + bim["position"]).tolist()
    if not is_by_variant:
        raise ValueError(f"{path} is stored sample by sample; rewrite it with plink --make-bed")
    size = path.stat().st_size
    expected = _HEADER_BYTES + len(names) * -(-len(frame) // 4)
    if size != expected:
        raise ValueError(
            f"{path} has {size:,} bytes, but {len(frame):,} samples of {len(names):,} variants take {expected:,}; "
            "it is cut short, or belongs to other .fam and .bim files"
        )
    bed = open_bed(path, len(frame), len(names), num_threads=1)  # the engine's threads each read their own variants

    def read(rows: HostArray, columns: HostArray) -> HostArray:
        with read_as("PLINK genotypes", path):
            return np.asarray(bed.read((rows, columns), dtype="int8"))

    blocks = FileBlock.split(FileTable(read, (len(frame), len(names))), _MISSING_CALL)
    table = Features("X", blocks, names=distinct_names(names))
    chromosomes = {each.upper().removeprefix("CHR") for each in bim["chromosome"].unique()}
    covariates = ["sex"] if chromosomes & _SEX_CHROMOSOMES else []
    samples = fam[["FID", "IID"]]
    return Contents.annotated(options, table, frame, samples=samples, is_genotypes=True, default_given=covariates)


def _read_list(path: Path, columns: dict[int, str]) -> Any:
    """Reads some columns of a .fam or .bim file. bed_reader would pad every cell to the length of the longest."""
    keywords = {"header": None, "dtype": object, "na_filter": False, "quoting": csv.QUOTE_NONE}
    return pd.read_csv(path, sep=r"\s+", usecols=list(columns), **keywords).rename(columns=columns)


def _phenotype(texts: Any) -> HostArray:
    """The phenotype. 0 is missing beside cases (2) and controls (1), but not in a quantity or beside 1 alone."""
    values = pd.to_numeric(texts.mask(texts.str.lower().isin(["na", "nan", "."]))).astype(float)
    values = values.mask(values == MISSING_PHENOTYPE)
    present = set(values.dropna())
    return np.asarray(values.mask(values == 0) if present <= {0, 1, 2} and present != {0, 1} else values)
