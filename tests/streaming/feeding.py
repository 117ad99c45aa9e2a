"""Feeding an accumulator, and comparing it with the call in memory."""

import functools

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import gpumi


def rows_of(data, rows):
    if data is None or isinstance(data, str):
        return data
    if hasattr(data, "iloc"):
        return data.iloc[rows]
    return data[rows, ...] if getattr(data, "ndim", 1) == 2 else data[rows]


def streamed(X, y, size=97, sample_weight=None, frequency_weight=None, **keywords):
    accumulator = gpumi.Accumulator(**keywords)
    n_rows = X.shape[0]
    for start in range(0, n_rows, size):
        rows = slice(start, min(start + size, n_rows))
        weights = {"sample_weight": rows_of(sample_weight, rows), "frequency_weight": rows_of(frequency_weight, rows)}
        accumulator.update(rows_of(X, rows), rows_of(y, rows), **weights)
    return accumulator


def sharded(X, y, n_shards=3, size=97, sample_weight=None, frequency_weight=None, **keywords):
    bounds = np.linspace(0, X.shape[0], n_shards + 1).astype(int)
    shards = [
        streamed(
            rows_of(X, rows),
            rows_of(y, rows),
            size,
            rows_of(sample_weight, rows),
            rows_of(frequency_weight, rows),
            **keywords,
        )
        for rows in map(slice, bounds[:-1], bounds[1:])
    ]
    return functools.reduce(gpumi.Accumulator.merge, shards)


def assert_same(got, want, tolerance=1e-12):
    for name in ("scores", "mutual_info", "target_entropy"):
        assert_allclose(getattr(got, name), getattr(want, name), rtol=0, atol=tolerance, err_msg=name)
    assert_allclose(got.p_values, want.p_values, rtol=1e-6, atol=1e-300)
    for name in ("names", "levels", "kinds", "n_rows", "target_kind"):
        assert_array_equal(getattr(got, name), getattr(want, name), err_msg=name)


def assert_near(got, want):
    """Within 5% or 0.001 nats."""
    excess = np.abs(got.scores - want.scores) / np.maximum(0.05 * want.scores, 0.001)
    assert excess.max() < 1, (got.scores, want.scores)
    assert (got.n_rows, got.target_kind) == (want.n_rows, want.target_kind)
