"""One column's rows, level by level, as a job reads them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpumi._arrays import HostArray, to_host
from gpumi._columns.reading import Reading
from gpumi._counting.levels import Levels, find_levels
from gpumi._inputs.block import Block
from gpumi._inputs.features import Features
from gpumi._scoring.job import Job
from gpumi._statistics.target import Target


@dataclass(frozen=True)
class Column:
    """On the host, for the rows that count."""

    levels: Levels
    features: Features
    codes: HostArray  # each row's level
    values: HostArray  # as the user knows them; anything where they are missing

    @classmethod
    def of(cls, job: Job, reading: Reading, position: int, is_binned: bool) -> Column:
        (block,) = (part for each in reading.features.blocks for part in each.where(each.positions == position))
        (levels,) = find_levels(job.call, reading.settled(np.array(is_binned)), [block])
        codes = to_host(levels.looked_up((levels.counts > 0).cumsum(axis=1) - 1))[0]
        return cls(levels, reading.features, codes, _values(block, reading.features))

    @property
    def n_levels(self) -> int:
        return int(self.levels.n_levels[0])

    @property
    def is_labels(self) -> bool:
        return self.levels.block.kind == "labels"

    @property
    def is_missing(self) -> HostArray:
        return np.asarray(self.codes >= self.levels.n_values[0])

    def ranges(self) -> tuple[HostArray, HostArray]:
        """The lowest and the highest value of each level but the missing one."""
        rows = np.flatnonzero(~self.is_missing)
        rows = rows[np.argsort(self.values[rows] if self.levels.is_binned else self.codes[rows], kind="stable")]
        stops = np.cumsum(np.bincount(self.codes[rows]))
        return self.values[rows[np.append(0, stops)[:-1]]], self.values[rows[stops - 1]]


def information_by_level(codes: HostArray, labels: Target, strata: HostArray | None, weights: HostArray) -> HostArray:
    """Each level's part of the plug-in information: the mean over its rows of log p(x, y | z) / p(x | z) p(y | z)."""

    def numbered(major: HostArray, minor: HostArray) -> HostArray:
        return np.unique(major * (int(minor.max()) + 1) + minor, return_inverse=True)[1]

    def log_sizes(groups: HostArray) -> HostArray:
        sizes = np.bincount(groups, weights)[groups]
        return np.asarray(np.log(np.where(sizes > 0, sizes, 1)))

    y = to_host(labels.codes)
    z = np.zeros(len(codes), int) if strata is None else strata
    xz = numbered(z, codes)
    surprises = log_sizes(numbered(xz, y)) + log_sizes(z) - log_sizes(xz) - log_sizes(numbered(z, y))
    return np.asarray(np.bincount(codes, weights * surprises) / (weights.sum() or 1))


def _values(column: Block, features: Features) -> HostArray:
    numbers, position = to_host(column.densified().read())[:, 0], int(column.positions[0])
    if position in features.labels:
        return np.asarray(features.labels[position][np.nan_to_num(numbers).astype(np.int64)])
    if column.kind == "times":
        return np.asarray(np.nan_to_num(numbers).round().astype(np.int64).view(f"{column.values.dtype.kind}8[us]"))
    return numbers.astype(bool) if column.kind == "labels" else numbers
