"""Any table as one float32 matrix of like scales, which a linear model can be fitted to."""

from __future__ import annotations

from collections.abc import Iterator
from typing import cast

import numpy as np
from scipy import sparse

from gpumi._arrays import Array, HostArray, Space, host_dtype, slices, to_host
from gpumi._inputs.block import Block
from gpumi._inputs.features import Features
from gpumi._inputs.sparse import SparseBlock
from gpumi._machine import check_fits

_STEP_VALUES = 1 << 21
_QUANTILES = np.array([0.01, 0.25, 0.5, 0.75, 0.99])


def linear_table(features: Features, rows: HostArray) -> Array:
    """These rows, in this order, where the data lives. Mostly zeros, as from labels, make a SciPy matrix instead."""
    dense_width = sum(block.shape[1] for block in features.blocks if not block.is_sparse)
    check_fits(8 * len(rows) * dense_width, "two copies of X as floats", "pass fewer rows or columns")
    parts = [part for block in features.blocks for part in _parts(block, rows)]
    n_cells = len(rows) * sum(part.shape[1] for part in parts)
    if any(map(sparse.issparse, parts)) and 8 * sum(part.size for part in parts) < n_cells:
        return sparse.hstack([sparse.csr_array(part) for part in parts], format="csr")
    parts = [part.toarray() if sparse.issparse(part) else part for part in parts]
    return Space.of(parts[0]).xp.concat(parts, axis=1)


def _parts(block: Block, rows: HostArray) -> Iterator[Array]:
    """Scaled columns that stand for a block's. A column with gaps gets a second one, which flags them."""
    if block.is_sparse:
        block = cast(SparseBlock, block).on_host().tidied()
        is_thin = 4 * block.stored.lengths < block.shape[0]
        for thin in block.where(is_thin):
            yield _sparse_numbers(sparse.csr_array(thin.stored.to_scipy(), dtype=np.float64)[rows])
        for full in block.where(~is_thin):
            yield from _parts(full.densified(), rows)
        return
    for columns in slices(block.shape[1], _STEP_VALUES // block.shape[0]):
        values = block.take_columns(columns).read()
        space = Space.of(values)
        values = space.lookup(values, space.put(rows))
        if block.kind == "labels" and host_dtype(block.specimen) != np.bool_:
            yield _sparse_numbers(_indicators(to_host(values)))
            continue
        values = space.cast(values, "float64" if block.dtype.itemsize > 4 and space.has("float64") else "float32")
        is_gap = ~space.xp.isfinite(values)
        flags = space.xp.take(is_gap, space.xp.nonzero(space.xp.any(is_gap, axis=0))[0], axis=1)
        values = space.xp.concat([centred_and_clipped(values), space.xp.astype(flags, values.dtype)], axis=1)
        yield space.cast(_scaled(values, space.xp.max(space.xp.abs(values), axis=0)), "float32")


def centred_and_clipped(values: Array) -> Array:
    """Columns about their medians, with 0 for gaps and infinities, and with no outlier that could decide a fit."""
    space = Space.of(values)
    xp = space.xp
    sample = values[:: max(values.shape[0] // 1000, 1), :].T
    last = to_host(xp.count_nonzero(xp.isfinite(sample), axis=1))[:, None] - 1
    ordered = xp.sort(xp.where(xp.isfinite(sample), sample, xp.inf), axis=1, stable=False)
    places = np.where(_QUANTILES < 0.5, np.ceil(last * _QUANTILES), np.floor(last * _QUANTILES)).clip(0)
    quantiles = to_host(space.pick(ordered, space.put(places.astype(np.int64))))
    low, lower, median, upper, high = np.nan_to_num(quantiles, posinf=0).T
    limit = space.put(np.where(lower < upper, high - low, np.inf))  # beside one common value, rare ones are the signal
    clipped = xp.minimum(xp.maximum(values - space.put(median), -limit), limit)
    return xp.where(xp.isfinite(values), clipped, 0.0)


def _indicators(codes: HostArray) -> Array:
    """A column for each label, gaps included. One that occurs once, as an ID does, says nothing of other rows."""
    codes = np.nan_to_num(codes, nan=-1).astype(np.int64) + 1
    keys = codes + np.arange(codes.shape[1]) * (codes.max() + 1)
    _, columns, counts = np.unique(keys.ravel(), return_inverse=True, return_counts=True)
    rows = np.repeat(np.arange(len(codes)), codes.shape[1])
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)))[:, counts > 1]


def _sparse_numbers(matrix: Array) -> Array:
    flags = matrix.copy()
    flags.data = 1.0 * ~np.isfinite(matrix.data)
    matrix.data[flags.data > 0] = 0
    matrix = sparse.hstack([matrix, flags], format="csc")
    matrix.eliminate_zeros()
    matrix = matrix[:, np.diff(matrix.indptr) > 0]
    return _scaled(matrix, abs(matrix).max(axis=0).toarray().ravel()).astype(np.float32)


def _scaled(part: Array, peaks: Array) -> Array:
    """Columns with a mean square of 1, but no value above 10: a rare word must not weigh as much as a common one."""
    space = Space.of(peaks)
    part = part * (1 / space.xp.where(peaks > 1e-37, peaks, 1.0))
    mean_squares = space.full((part.shape[0],), 1 / part.shape[0], peaks.dtype) @ (part * part)
    return part * space.clip(mean_squares, 0.01) ** -0.5
