"""Scores rows that are all still in the buffer, exactly as score_features does."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gpumi._arrays import HOST, HostArray, Space
from gpumi._counting.job import Job, Reading
from gpumi._counting.variable import Variable, encode_variable
from gpumi._engines.array_api import Engine
from gpumi._inputs.features import Features
from gpumi._inputs.options import BINNED, CATEGORIES, Placement
from gpumi._inputs.sparse import SparseBlock
from gpumi._scoring.score import score_columns
from gpumi._scoring.scores import ScoredColumns
from gpumi._streaming.planning import count_levels
from gpumi._streaming.rows import Rows
from gpumi._streaming.rules import Rules
from gpumi._streaming.schema import Schema
from gpumi._streaming.settings import Settings
from gpumi._streaming.trays import in_pools


def score_rows(
    rows: Rows, settings: Settings, rules: tuple[Rules, Rules], schemas: tuple[Schema, Schema], placement: Placement
) -> tuple[list[ScoredColumns], Variable, int, list[HostArray]]:
    """The scores, the target, the rows that count, and which columns and whether the target are past max_levels."""
    features = Features("X", rows.blocks, home=HOST if rows.is_sparse else Space.of(rows.blocks[0].values))
    target = Features("y", [rows.target], True)
    job = Job.prepare(
        features, placement, bins=settings.bins, missing="category", sample_weight=rows.weights, required=[target]
    )
    readings = job.reading(features, "auto", takes_edges=True), job.reading(target, "auto", "discrete_y")
    readings = replace(readings[0], modes=rules[0].modes), replace(readings[1], modes=rules[1].modes)
    capped = [_past_max_levels(job.engine, *each) for each in zip(readings, rules, schemas, strict=True)]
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


def _past_max_levels(engine: Engine, reading: Reading, rules: Rules, schema: Schema) -> HostArray:
    n_levels = np.zeros(len(rules.modes))
    for block in () if rules.is_bound_by_memory else reading.features.blocks:  # memory has room for rows that are here
        parts = [block]
        if isinstance(block, SparseBlock):
            long = np.flatnonzero(block.stored.lengths >= rules.max_levels)
            parts = [block.take_columns(np.array([each])) for each in long]
        for part in parts:
            n_levels[part.positions] = count_levels(engine, part.densified(), rules)
    n_levels[list(schema.overflowed)] -= 1  # the level that the others share
    return n_levels > rules.max_levels
