"""Opens a PLINK 1 set, whose genotypes stay in the .bed file."""

from __future__ import annotations

import numpy as np
import pandas as pd

from gpumi._arrays import HostArray
from gpumi._files.contents import Contents, library, read_as
from gpumi._files.options import ReadOptions, distinct_names
from gpumi._inputs.features import Features
from gpumi._inputs.on_disk import FileBlock, Stretch

MISSING_PHENOTYPE = -9
_MISSING_CALL = -127
_HEADER_BYTES = 3


def read_plink(options: ReadOptions) -> Contents:
    path = options.file if options.file.suffix.lower() == ".bed" else options.file.with_suffix(".bed")
    open_bed = library("bed_reader", "plink", path).open_bed
    with read_as("PLINK genotypes", path):
        bed = open_bed(path, num_threads=1)  # the engine's threads each read their own variants
        is_by_variant = bed.major == "SNP"
    with read_as("a list of samples", path.with_suffix(".fam")):
        samples = pd.DataFrame({"FID": bed.fid, "IID": bed.iid})
        frame = pd.DataFrame({"phenotype": _phenotype(bed.pheno), "sex": np.where(bed.sex > 0, bed.sex, np.nan)})
    with read_as("a list of variants", path.with_suffix(".bim")):
        variants = zip(bed.sid.tolist(), bed.chromosome.tolist(), bed.bp_position.tolist(), strict=True)
        names = [f"{chromosome}:{place}" if name == "." else name for name, chromosome, place in variants]
    if not is_by_variant:
        raise ValueError(f"{path} is stored sample by sample; rewrite it with plink --make-bed")
    size, expected = path.stat().st_size, _HEADER_BYTES + len(names) * -(-len(frame) // 4)
    if size != expected or size == _HEADER_BYTES:
        raise ValueError(
            f"{path} has {size:,} bytes, but {len(frame):,} samples of {len(names):,} variants take {expected:,}; "
            "it is cut short, or belongs to other .fam and .bim files"
        )

    def read(rows: HostArray, columns: HostArray) -> HostArray:
        with read_as("PLINK genotypes", path):
            return np.asarray(bed.read((rows, columns), dtype="int8"))

    blocks = FileBlock.split(Stretch(read, len(frame), range(len(names))), _MISSING_CALL)
    table = Features("X", blocks, names=distinct_names(names))
    return Contents.annotated(options, table, frame, samples=samples, is_genotypes=True)


def _phenotype(texts: HostArray) -> HostArray:
    """0 is missing beside cases (2) and controls (1), but not in a quantity, nor beside 1 alone."""
    written = pd.Series(texts).mask(np.isin(np.char.lower(texts), ["na", "nan", "."]))
    values = pd.to_numeric(written).astype(float)
    values = values.mask(values == MISSING_PHENOTYPE)
    present = set(values.dropna())
    return np.asarray(values.mask(values == 0) if present <= {0, 1, 2} and present != {0, 1} else values)
