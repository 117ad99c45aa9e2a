"""Identities that hold for any data."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose

import gpumi

pytestmark = pytest.mark.parametrize("engine", ["array_api", "numba"])

WHOLE = st.integers(-3, 3) | st.integers(-(2**63), 2**63 - 1)
REAL = st.sampled_from([0.0, 1.0, np.nan]) | st.floats()


def columns(count, dtype=np.int64, elements=WHOLE):
    return st.integers(1, 30).flatmap(lambda rows: arrays(dtype, (count, rows), elements=elements))


@given(data=columns(2) | columns(2, np.float64, REAL))
def test_symmetric_and_bounded(engine, data):
    keywords = {"engine": engine, "bins": 4}
    shared = gpumi.mutual_info(*data, **keywords)
    assert_allclose(gpumi.mutual_info(*data[::-1], **keywords), shared, atol=1e-12)
    assert 0 <= shared <= gpumi.entropy(data.T, **keywords).min() + 1e-12


@given(data=columns(2), seed=st.integers(0, 99))
def test_names_of_levels_and_order_of_rows_mean_nothing(engine, data, seed):
    rng = np.random.default_rng(seed)
    x, y = data
    renamed = rng.permutation(len(x))[np.unique(x, return_inverse=True)[1]].astype(str)
    order = rng.permutation(len(x))
    want = gpumi.mutual_info(x, y, correction="chance", engine=engine)
    assert_allclose(gpumi.mutual_info(renamed[order], y[order], correction="chance", engine=engine), want, atol=1e-12)


@given(data=columns(3))
def test_chain_rule(engine, data):
    x, y, z = data
    whole = gpumi.mutual_info(gpumi.joint(np.column_stack([x, z]), engine=engine), y, engine=engine)
    assert_allclose(gpumi.mutual_info(z, y) + gpumi.mutual_info(x, y, given=z, engine=engine), whole, atol=1e-12)


@given(data=columns(2, np.float64, REAL), bins=st.integers(2, 9), seed=st.integers(0, 99))
def test_whole_weights_equal_repeats(engine, data, bins, seed):
    weights = np.random.default_rng(seed).integers(0, 4, data.shape[1])
    weights[0] += 1
    keywords = {"bins": bins, "discrete": False, "discrete_y": False, "engine": engine}
    want = gpumi.mutual_info(*data.repeat(weights, axis=1), **keywords)
    assert_allclose(gpumi.mutual_info(*data, sample_weight=weights, **keywords), want, atol=1e-12)


@given(data=columns(1, np.float64, REAL), bins=st.integers(2, 9))
def test_bins_keep_order_and_depend_on_order_alone(engine, data, bins):
    x = np.sort(data[0])
    codes = gpumi.discretize(x, bins=bins, engine=engine)
    assert (np.diff(codes[~np.isnan(x)]) >= 0).all()
    ranks = np.where(np.isnan(x), np.nan, np.unique(x, return_inverse=True)[1])
    assert gpumi.discretize(ranks, bins=bins, engine=engine).tolist() == codes.tolist()
