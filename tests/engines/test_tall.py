"""Many rows: sums of weights do not drift, and wide-ranging columns are not sorted whole."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gpumi
from gpumi._engines.array_api import Engine

N = 200_000


@pytest.fixture
def cramp(monkeypatch):
    """Shrinks the blocks, so that N rows are tall."""
    plain = Engine.__init__

    def cramped(self, *arguments, **keywords):
        plain(self, *arguments, **keywords)
        self.chunk_size, self.table_cells = 4000, 20_000

    return lambda: monkeypatch.setattr(Engine, "__init__", cramped)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_balancing_weights_leave_constants_at_zero(rng, form):
    y = rng.random(N) < 0.1
    X, w = np.c_[np.ones(N), rng.integers(0, 2, N), y], np.where(y, 9, 1)
    keywords = {"sample_weight": w, "engine": "array_api"}
    result = gpumi.score_features(form(X), y, **keywords)
    assert result.scores[0] == gpumi.entropy(form(X), **keywords)[0] == 0
    assert gpumi.mutual_info(form(X), y, normalize="x", **keywords)[0] == 0
    assert not gpumi.mutual_info_matrix(form(X), normalize="min", **keywords)[0].any()
    assert_allclose(result.mutual_info, gpumi.mutual_info(X.repeat(w, axis=0), y.repeat(w)), rtol=0, atol=1e-12)


CASES = {
    "ID target": lambda rng: (rng.integers(0, 3, N), rng.permutation(N), None),
    "far-apart classes": lambda rng: (rng.integers(0, 3, N), rng.integers(0, 300, N) * 10**12, None),
    "weighted IDs": lambda rng: (rng.integers(0, N, N), rng.integers(0, 2, N), rng.random(N)),
}


@pytest.mark.parametrize("case", CASES)
def test_tall_columns_are_not_sorted_whole(rng, cramp, case):
    x, y, w = CASES[case](rng)
    keywords = {"sample_weight": w, "engine": "array_api", "discrete": True}
    want = gpumi.score_features(x, y, **keywords)
    cramp()
    tracemalloc.start()
    got = gpumi.score_features(x, y, **keywords)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 25 * N
    assert_allclose([got.scores, got.mutual_info], [want.scores, want.mutual_info], rtol=0, atol=1e-12)
    assert_allclose(got.p_values, want.p_values, rtol=1e-6)
    assert_array_equal(got.levels, want.levels)


def test_weighted_ids_are_still_refused(rng, cramp):
    cramp()
    with pytest.raises(ValueError, match="occur once"):
        gpumi.mutual_info(rng.permutation(N), np.arange(N) % 2, sample_weight=rng.random(N), engine="array_api")


def test_far_apart_classes_with_gaps(rng, cramp):
    x, y = rng.integers(0, 3, N), rng.choice([0, 1e12, -np.inf, np.nan], N)
    want = gpumi.contingency(x, y, engine="array_api")
    cramp()
    got = gpumi.contingency(x, y, engine="array_api")
    assert_array_equal(got.counts, want.counts)
    assert_array_equal(got.y_levels, want.y_levels)
