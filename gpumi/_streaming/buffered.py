"""Scores rows that are all still in the buffer, exactly as score_features does."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gpumi._arrays import HOST, HostArray, Space
from gpumi._counting.job import Job, Reading
from gpumi._counting.variable import Variable, encode_variable
from gpumi._engines.array_api import Engine
from gpumi._inputs.block import Block
from gpumi._inputs.features import Features
from gpumi._inputs.options import BINNED, CATEGORIES, Placement
from gpumi._inputs.sparse import SparseBlock
from gpumi._scoring.score import score_columns
from gpumi._scoring.scores import ScoredColumns
from gpumi._streaming.planning import count_levels
from gpumi._streaming.rows import Rows
from gpumi._streaming.rules import Rules
from gpumi._streaming.settings import Settings
from gpumi._streaming.trays import in_pools


def score_rows(
    rows: Rows, settings: Settings, rules: tuple[Rules, Rules], placement: Placement
) -> tuple[list[ScoredColumns], Variable, int, list[HostArray]]:
    """The scores, the target, the rows that count, and which columns and whether the target are past max_levels."""
    features = Features("X", rows.blocks, home=HOST if rows.is_sparse else Space.of(rows.blocks[0].values))
    target = Features("y", [rows.target], True)
    job = Job.prepare(
        features, placement, bins=settings.bins, missing="category", sample_weight=rows.weights, required=[target]
    )
    readings = job.reading(features, "auto", takes_edges=True), job.reading(target, "auto", "discrete_y")
    readings = replace(readings[0], modes=rules[0].modes), replace(readings[1], modes=rules[1].modes)
    capped = [_past_max_levels(job.engine, *each) for each in zip(readings, rules, strict=True)]
    wide, narrow = (_bounded(*each) for each in zip(readings, rules, capped, strict=True))
    against = encode_variable(job, narrow, "job")
    return score_columns(job, wide, against), against, job.n_rows, capped


def _bounded(reading: Reading, rules: Rules, capped: HostArray) -> Reading:
    """With capped categories in pools, and capped numbers binned."""
    is_pooled, blocks = capped & (reading.modes == CATEGORIES), []
    for block in reading.features.blocks:
        pooled, others = np.flatnonzero(is_pooled[block.positions]), np.flatnonzero(~is_pooled[block.positions])
        blocks += [in_pools(block.take_columns(pooled).densified(), rules.max_levels)] if len(pooled) else []
        blocks += [block.take_columns(others)] if len(others) else []
    return replace(reading.only(blocks), modes=np.where(capped & ~is_pooled, BINNED, reading.modes))


def _past_max_levels(engine: Engine, reading: Reading, rules: Rules) -> HostArray:
    capped = np.zeros(len(rules.modes), bool)
    if rules.is_bound_by_memory:  # the rows are here already
        return capped
    for block in reading.features.blocks if reading.features.n_rows > rules.max_levels else ():
        if isinstance(block, SparseBlock):
            parts = [
                block.take_columns(np.array([each]))
                for each in np.flatnonzero(block.stored.lengths >= rules.max_levels)
            ]
            for part in parts:
                capped[_capped_columns(engine, part.densified(), rules)] = True
        else:
            capped[_capped_columns(engine, block, rules)] = True
    return capped


def _capped_columns(engine: Engine, block: Block, rules: Rules) -> HostArray:
    return np.asarray(block.positions[count_levels(engine, block, rules) > rules.max_levels])
