import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.stats import hypergeom

import gpumi
from gpumi import _memory
from gpumi._arrays import HOST
from gpumi._pairs import network
from gpumi._pairs.network import Edges, pruned
from gpumi._statistics.margins import Margins
from gpumi._statistics.null import Null
from gpumi._statistics.reach import Reach
from gpumi._statistics.significance import p_values, table_p_values
from gpumi._statistics.tabulated import ColumnsNull
from tests.backends import open_backend


def related(rng, n_rows, levels, *, skew=1.0):
    """Neighbours agree in a share of rows that runs from none to enough, so that some are barely significant."""
    X = np.stack([(each * rng.random(n_rows) ** skew).astype(np.uint8) for each in levels], axis=1)
    for column, share in enumerate(np.linspace(0, 0.5, len(levels) - 1), 1):
        X[:, column] = np.where(rng.random(n_rows) < share, X[:, column - 1] % levels[column], X[:, column])
    return X


def every_pair(X, alpha):
    """The significant pairs' scores and adjusted p-values, one pair at a time."""
    found, pairs = {}, list(itertools.combinations(range(X.shape[1]), 2))
    for pair in pairs:
        counts = np.zeros(X[:, pair].max(axis=0) + 1, np.int64)
        np.add.at(counts, tuple(X[:, pair].T), 1)
        margins, null = Margins.of(counts.sum(axis=1)[None]), Null(counts.sum(axis=0))
        information = np.atleast_1d(gpumi.mutual_info_from_counts(counts))
        p_value = table_p_values(information, margins, null)[0] * len(pairs)
        if p_value < alpha:
            found[pair] = information[0] - null.expected(margins)[0], p_value
    return found


def assert_edges(result, want):
    got = dict(zip(map(tuple, result.indices.tolist()), np.c_[result.scores, result.p_values], strict=True))
    assert sorted(got) == sorted(want) != []
    assert_allclose([got[pair] for pair in want], list(want.values()), rtol=1e-6)
    assert (np.diff(result.scores) < 1e-12).all()


def test_the_edges_are_the_significant_pairs(backend, rng):
    X = related(rng, 400, [2, 3, 3, 2, 7, 8, 20, 19])
    assert_edges(backend(gpumi.mutual_info_network, X, prune=False, discrete=True), every_pair(X, 0.05))


@pytest.mark.parametrize("name", ["numba", "cuda-emulated"])
def test_sparse_columns_give_the_same_network(name, rng):
    X = related(rng, 400, [2, 3, 3, 2, 7, 8], skew=3)
    with open_backend(name) as backend:
        result = gpumi.mutual_info_network(sparse.csr_array(X), prune=False, **backend.keywords)
    assert_edges(result, every_pair(X, 0.05))


@pytest.mark.parametrize("level", [0.01, 1e-12])
def test_no_statistic_below_its_floor_is_significant(rng, level):
    """For margins from even to nearly all in one level. A 2 x 2 table's G must be one that can occur."""

    reach = Reach(level)
    for n, width in [(12, 2), (5000, 2), (40, 5), (300, 30), (3000, 12)]:
        sizes = np.stack([rng.multinomial(n, rng.dirichlet([each] * width)) for each in np.geomspace(0.1, 100, 12)])
        margins, n_levels = Margins(sizes), np.count_nonzero(sizes, axis=1)
        table = ColumnsNull(margins, n, HOST)
        moments = n * table.expected(margins), n * table.expected(margins, lambda cells: cells.curved**2)
        floors = reach.floors(*moments, np.outer(n_levels - 1.0, n_levels - 1))
        for classes, own in zip(sizes, floors, strict=True):
            null = Null(classes)
            shape = null.shape(margins)
            p = p_values(own, shape, null)
            # An exact p-value is that of the next table up, so that it is the tables below the floor that count.
            is_exact = shape.fourfold.any(axis=1)
            assert (p[~is_exact] >= level).all()
            for a, b, _ in shape.fourfold[is_exact].tolist():
                assert_exact_tables_below(reach.floor, level, a, b, n)


def assert_exact_tables_below(floor, level, a, b, n):

    shared = np.arange(min(a, b) + 1)
    tables = np.stack([shared, a - shared, b - shared, n - a - b + shared], axis=1).reshape(-1, 2, 2)
    is_below = n * gpumi.mutual_info_from_counts(tables) <= floor
    assert (hypergeom.pmf(shared[is_below], n, a, b) >= level).all()


def test_few_pairs_of_noise_get_a_p_value_and_none_is_an_edge(rng, monkeypatch):
    tested, original = [], network._tested
    monkeypatch.setattr(network, "_tested", lambda *each: tested.append(len(each[-1])) or original(*each))
    kinds = rng.normal(size=(600, 40)), rng.integers(0, 25, (600, 40)), rng.random((600, 40)) < 0.01
    result = gpumi.mutual_info_network(np.hstack(kinds), discrete=list(range(40, 80)), alpha=0.01, engine="array_api")
    assert not len(result)
    assert sum(tested) < 70  # of 7,140
    assert "no two columns" in repr(result)
    assert result.to_sparse().nnz == len(result.to_pandas()) == 0


def test_a_chain_of_counts_keeps_only_its_links(rng):
    walk = np.cumsum(rng.normal(size=(1500, 6)), axis=1)
    result = gpumi.mutual_info_network(np.rint(1000 * walk).astype(int), base=2, names=list("abcdef"))
    assert sorted(result.indices.tolist()) == [[i, i + 1] for i in range(5)]
    assert result.n_pruned == 10
    assert result.names[0] == ("e", "f")
    adjacency = result.to_sparse().toarray()
    assert_array_equal(adjacency, adjacency.T)
    assert_array_equal(adjacency[tuple(result.indices.T)], result.scores)
    assert "bits" in repr(result)


def test_pruning_drops_exactly_the_strictly_weakest_edges(rng):
    scores = np.triu(rng.integers(1, 6, (25, 25)) * (rng.random((25, 25)) < 0.3), 1) / 10
    indices = np.argwhere(scores)
    edges = Edges(indices, scores[scores > 0], np.zeros(len(indices))).take(np.argsort(-scores[scores > 0]))
    scores += scores.T
    want = [[i, j] for i, j in edges.indices.tolist() if np.minimum(scores[i], scores[j]).max() <= scores[i, j]]
    assert pruned(edges).indices.tolist() == want
    assert 0 < len(want) < len(indices)


def test_edges_that_cannot_fit_are_refused(rng, monkeypatch):
    monkeypatch.setattr(_memory, "usable_memory", lambda: 10_000)
    with pytest.raises(MemoryError, match="lower alpha"):
        gpumi.mutual_info_network(np.tile(rng.integers(0, 2, (100, 1)), 20))


@pytest.mark.parametrize(
    ("shape", "keywords", "message"),
    [
        ((9, 1), {}, "two columns"),
        *(((9, 2), {"alpha": each}, "alpha") for each in (0, 1, np.nan, "0.05")),
        ((9, 2), {"prune": "yes"}, "prune"),
        ((9, 2), {"missing": "drop"}, "missing"),
    ],
)
def test_bad_arguments_are_named(shape, keywords, message):
    with pytest.raises(ValueError, match=message):
        gpumi.mutual_info_network(np.zeros(shape), **keywords)
