import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.stats import chi2, hypergeom, rankdata

import gpumi
from gpumi import _machine
from gpumi._arrays import HOST
from gpumi._counting.call import Call, Keywords
from gpumi._inputs.options import Placement
from gpumi._inputs.read import read_features
from gpumi._pairs import edge_curves, network
from gpumi._pairs.network import pruned
from gpumi._pairs.nodes import read_nodes
from gpumi._pairs.scored_pairs import ScoredPairs
from gpumi._statistics.margins import Margins
from gpumi._statistics.null import Null
from gpumi._statistics.significance import p_values, table_p_values
from gpumi._statistics.significance_floor import SignificanceFloor
from gpumi._statistics.tabulated import ColumnsNull
from tests.backends import open_backend


def related(rng, n_rows, levels, *, skew=1.0):
    """Neighbours agree in a share of rows that runs from none to enough, so that some are barely significant."""
    X = np.stack([(each * rng.random(n_rows) ** skew).astype(np.uint8) for each in levels], axis=1)
    for column, share in enumerate(np.linspace(0, 0.5, len(levels) - 1), 1):
        X[:, column] = np.where(rng.random(n_rows) < share, X[:, column - 1] % levels[column], X[:, column])
    return X


def curves_of(column):
    """The line and the parabola, as far as the levels allow, with 0 in the gaps."""
    has_value = ~np.isnan(column)
    count = min(len(np.unique(column[has_value])), 3)
    curves = np.zeros((len(column), count - 1))
    curves[has_value] = np.linalg.qr(np.vander(rankdata(column[has_value]), count, increasing=True))[0][:, 1:]
    return curves * np.sqrt(has_value.sum())


def slow_edge(x, w, *, has_curves):
    """A pair's score and its p-value."""
    in_both = ~np.isnan(x + w)
    n = in_both.sum()
    counts = pd.crosstab(x[in_both], w[in_both]).to_numpy()
    margins, null = Margins.of(counts.sum(axis=1)[None]), Null(counts.sum(axis=0))
    information = np.atleast_1d(gpumi.mutual_info_from_counts(counts))
    mean, p_value = n * null.expected(margins)[0], table_p_values(information, margins, null)[0]
    if not has_curves or counts.shape == (2, 2):
        return information[0] - mean / n, p_value
    a, b = curves_of(x), curves_of(w)
    T = (a.T @ b) ** 2 / np.maximum(n, (a * a).T @ (b * b))
    excess = np.array([(T[0, 0] - 1) / 2, (T.sum() - T.size) / 2, n * information[0] - mean])
    excess -= 3 * (np.sqrt([0.5, T.size / 2, max(mean, 0.5)]) - np.sqrt(0.5))
    p_values = np.array([chi2.sf(T[0, 0], 1), chi2.sf(T.sum(), T.size), p_value]).clip(max=0.5)
    return min(excess.max() / n, information[0]), -np.expm1(np.max(np.log1p(-p_values) / [0.8, 0.1, 0.1]))


def every_pair(X, alpha, *, has_curves=True):
    """The significant pairs' scores and adjusted p-values, one pair at a time."""
    pairs = list(itertools.combinations(range(X.shape[1]), 2))
    found = {pair: slow_edge(*X[:, pair].T.astype(float), has_curves=has_curves) for pair in pairs}
    return {pair: (score, p * len(pairs)) for pair, (score, p) in found.items() if p * len(pairs) < alpha}


def edges_of(X, **keywords):
    result = gpumi.mutual_info_network(X, prune=False, alpha=0.005, engine="array_api", **keywords)
    return sorted(map(tuple, result.indices.tolist()))


def one_link(rng, n_rows=1000):
    """Columns 0 and 1 are related, and the others are noise."""
    X = rng.normal(size=(n_rows, 12))
    X[:, 1] += X[:, 0]
    return X


def assert_edges(result, want):
    got = dict(zip(map(tuple, result.indices.tolist()), np.c_[result.scores, result.p_values], strict=True))
    assert sorted(got) == sorted(want) != []
    assert_allclose([got[pair] for pair in want], list(want.values()), rtol=1e-6)
    assert (np.diff(result.scores) < 1e-12).all()


def test_the_edges_of_categories_are_the_significant_tables(backend, rng):
    X = related(rng, 400, [2, 3, 3, 2, 7, 8, 20, 19])
    assert_edges(
        backend(gpumi.mutual_info_network, X, prune=False, discrete=True), every_pair(X, 0.05, has_curves=False)
    )


@pytest.mark.parametrize("has_gaps", [False, True])
def test_ordered_columns_take_three_tests(backend, rng, has_gaps):
    X = related(rng, 400, [2, 2, 3, 3, 2, 2, 7, 8, 9, 9]).astype(float)
    X[:, 0] = (X[:, 8] % 2 == 1) ^ (rng.random(400) < 0.1)  # which only the table sees
    X[:, 2] = np.abs(X[:, 7] - 3.5) + 2 * rng.normal(size=400) > 2  # a curve
    if has_gaps:
        X[:60, 4:] = np.nan
        X[rng.random(X.shape) < np.linspace(-0.1, 0.1, 10)] = np.nan
    want = every_pair(X, 0.05)
    assert {(0, 8), (2, 7)} <= set(want)
    assert_edges(backend(gpumi.mutual_info_network, X, prune=False), want)


def test_no_edge_is_lost_between_strips(rng, monkeypatch):
    monkeypatch.setattr(edge_curves, "_MOST_COLUMNS", 3)
    monkeypatch.setattr(edge_curves, "_HELD_STRIPS", 2)
    X = np.digitize(rng.normal(size=(200, 20)) + 0.55 * rng.normal(size=(200, 1)), [-1, -0.5, 0, 0.5, 1])
    X[:, ::4] //= 2
    want = every_pair(X, 0.05)
    assert 10 < len(want) < 180
    assert_edges(gpumi.mutual_info_network(X, prune=False, engine="array_api"), want)


def test_few_rows_show_a_trend(rng):
    X = rng.normal(size=(100, 40))
    X[:, 20:] += 0.75 * X[:, :20]
    assert len(found := edges_of(X)) >= 8
    assert all(second - first == 20 for first, second in found)


@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize("gaps", ["rows", "blocks", "where z is high"])
def test_shared_gaps_are_no_edge(rng, gaps, given):
    z = rng.normal(size=1000)
    X = one_link(rng) + 2 * given * z[:, None]
    match gaps:
        case "rows":
            X[::4] = np.nan
        case "blocks":
            X[:400, :6] = X[300:600, 6:10] = X[400:, 10] = X[:, 11] = np.nan
        case _:
            X[z > 0.5, :8] = np.nan
    frame = pd.DataFrame(X)
    for column in (1, 2, 3):
        frame[column] = pd.cut(frame[column], 4, labels=list("cadb")).astype(object)
    assert edges_of(X, given=z if given else None) == [(0, 1)]
    assert edges_of(frame, given=z if given else None) == [(0, 1)]


@pytest.mark.parametrize("kind", ["shift", "product", "spread", "counts", "five", "sites", "matched", "copies"])
def test_what_covariates_explain_is_no_edge(rng, kind):
    X, z = one_link(rng), rng.normal(size=(1000, 1))
    match kind:
        case "shift":
            X += np.sin(2 * z) + z
        case "product":
            X = np.exp(X + z)
        case "spread":
            X *= np.exp(z)
        case "counts":
            X = rng.poisson(np.exp(X + z - 1))
        case "five":
            z = rng.normal(size=(1000, 5))
            X += z @ rng.normal(size=(5, 12))
        case "sites" | "matched":
            z = np.arange(1000) % (5 if kind == "sites" else 500)
            X += 2 * rng.normal(size=(1000, 1))[z]
        case "copies":
            X[:, 2:5] = z * [1, 1, -2]
    assert len(edges_of(X)) > 3
    assert edges_of(X, given=z) == [(0, 1)]


@pytest.mark.parametrize("are_counts", [False, True])
def test_covariates_that_multiply_leave_no_edge_in_many_rows(rng, are_counts):
    Z = rng.normal(size=(20_000, 10))
    X = np.exp(0.4 * one_link(rng, 20_000) + Z @ rng.normal(0, 0.3, (10, 12)))
    assert edges_of(rng.poisson(X) if are_counts else X, given=Z) == [(0, 1)]


def test_every_engine_holds_covariates_alike(backend, rng):
    given = np.c_[rng.normal(size=300), rng.integers(0, 3, 300)]
    X = one_link(rng, 300)[:, :5] + given.sum(axis=1, keepdims=True) * [1, 1, 1, 0, 0]
    X[:, 4] += X[:, 3]
    X[:30, 1:3] = np.nan
    want = gpumi.mutual_info_network(X, given=given, discrete=False, engine="array_api")
    got = backend(gpumi.mutual_info_network, X, given=backend.array(given), discrete=False)
    assert sorted(got.indices.tolist()) == [[0, 1], [3, 4]]
    assert_allclose([got.scores, got.p_values], [want.scores, want.p_values], rtol=1e-5)


def test_an_idle_covariate_keeps_the_table_test(rng):
    X = rng.normal(size=(2000, 4))
    X[:, 1] = np.sin(8 * X[:, 0]) + 0.3 * X[:, 1]
    plain, held = (gpumi.mutual_info_network(X, given=each, alpha=1e-4) for each in (None, rng.normal(size=2000)))
    assert plain.names == held.names == [("x0", "x1")]
    assert_allclose(held.scores, plain.scores)


def test_labels_are_tested_for_a_trend_and_beside_covariates(rng):
    z, x = rng.normal(size=(2, 600))

    def labels(values):
        return np.array(list("bca"))[np.digitize(values + rng.normal(size=600), [-1, 1])]

    frame = pd.DataFrame({"x": x, "of x": labels(0.35 * x), "z": z, "of z": labels(z), "also of z": labels(z)})
    frame = frame.assign(id=np.arange(600).astype(str), same="s")
    assert edges_of(frame) == [(0, 1), (2, 3), (2, 4), (3, 4)]
    frame.loc[:9, "z"] = np.nan
    result = gpumi.mutual_info_network(frame, given="z", alpha=0.005)
    assert result.names == [("x", "of x")]
    assert "among 6 columns; 10 left out for a gap or no weight; held fixed: z;" in repr(result)


@pytest.mark.parametrize("is_normalised", [False, True])
def test_the_depth_of_cells_is_no_edge(rng, is_normalised):
    anndata = pytest.importorskip("anndata")
    rates = rng.lognormal(0, 0.4, (600, 1)) * rng.lognormal(-0.5, 0.7, 200)
    rates[:, :2] = rng.lognormal(0, 0.8, (600, 1))
    X = rng.poisson(rates).astype(np.float32)
    cells = anndata.AnnData(np.log1p(1e4 * X / X.sum(axis=1, keepdims=True)) if is_normalised else X)
    found = edges_of(cells)
    assert found[0] == (0, 1)
    assert len(found) <= 3 < 100 < len(edges_of(cells, given=()))


@pytest.mark.parametrize("name", ["numba", "cuda-emulated"])
def test_sparse_columns_give_the_same_network(name, rng):
    X = related(rng, 400, [2, 3, 3, 2, 7, 8], skew=3).astype(np.int8)
    X[:, 4:] -= 2  # so that the zeros are not the lowest level
    with open_backend(name) as backend:
        result = gpumi.mutual_info_network(sparse.csr_array(X), prune=False, **backend.keywords)
    assert_edges(result, every_pair(X, 0.05))


@pytest.mark.parametrize("level", [0.01, 1e-12])
def test_no_statistic_below_its_floor_is_significant(rng, level):
    """For margins from even to nearly all in one level. A 2 x 2 table's G must be one that can occur."""

    significance = SignificanceFloor(level)
    for n, width in [(12, 2), (5000, 2), (40, 5), (300, 30), (3000, 12), (60, 20), (400, 200)]:
        sizes = np.stack([rng.multinomial(n, rng.dirichlet([each] * width)) for each in np.geomspace(0.1, 100, 12)])
        margins, n_levels = Margins(sizes), np.count_nonzero(sizes, axis=1)
        table = ColumnsNull(margins, n, HOST)
        moments = n * table.expected(margins), n * table.expected(margins, lambda cells: cells.curved**2)
        floors = significance.floors(*moments, np.outer(n_levels - 1.0, n_levels - 1))
        for classes, own in zip(sizes, floors, strict=True):
            null = Null(classes)
            shape = null.shape(margins)
            p = p_values(own, shape, null)
            # An exact p-value is that of the next table up, so that it is the tables below the floor that count.
            is_exact = shape.fourfold.any(axis=1)
            assert (p[~is_exact] >= level).all()
            for a, b, _ in shape.fourfold[is_exact].tolist():
                assert_exact_tables_below(significance.floor, level, a, b, n)


@pytest.mark.parametrize(("n_rows", "n_levels"), [(30, 3), (40, 20), (60, 12), (200, 60)])
def test_thin_tables_of_shuffled_columns_are_no_edges(rng, monkeypatch, n_rows, n_levels):
    """Of about 5,000 pairs, a share of 0.005 may be below that level. The floors lose none of those."""
    X = rng.permuted(np.tile(np.arange(n_rows) % n_levels, (100, 1)), axis=1).T
    X[:, ::2] = n_levels * rng.random((n_rows, 50)) ** 2

    def p_values():
        call = Call.start(
            features := read_features(X, "X"), Keywords(discrete=True, placement=Placement(engine="array_api"))
        )
        groups = read_nodes(call, call.reading(features, "feature"), None)
        found = np.concatenate([np.empty(0), *(each.p_values for each in network._tested(call, groups, 0.005))])
        return np.sort(found[found < 0.005])

    screened = p_values()
    monkeypatch.setattr(network, "shared_floor", lambda *_: -1.0)
    assert_allclose(screened, p_values())
    assert len(screened) < 1.6 * 0.005 * 4950


def assert_exact_tables_below(floor, level, a, b, n):
    shared = np.arange(min(a, b) + 1)
    tables = np.stack([shared, a - shared, b - shared, n - a - b + shared], axis=1).reshape(-1, 2, 2)
    is_below = n * gpumi.mutual_info_from_counts(tables) <= floor
    assert (hypergeom.pmf(shared[is_below], n, a, b) >= level).all()


def test_few_pairs_of_noise_get_a_p_value_and_none_is_an_edge(rng, monkeypatch):
    tested, original = [], network._measured
    monkeypatch.setattr(network, "_measured", lambda *each: tested.append(len(each[-1])) or original(*each))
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
    edges = ScoredPairs(indices, scores[scores > 0], np.zeros(len(indices))).take(np.argsort(-scores[scores > 0]))
    scores += scores.T
    want = [[i, j] for i, j in edges.indices.tolist() if np.minimum(scores[i], scores[j]).max() <= scores[i, j]]
    assert pruned(edges).indices.tolist() == want
    assert 0 < len(want) < len(indices)


def test_edges_that_cannot_fit_are_refused(rng, monkeypatch):
    monkeypatch.setattr(_machine, "usable_memory", lambda: 10_000)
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


@pytest.mark.parametrize("X", [np.eye(2), np.ones((1, 3)), np.ones((50, 3)), np.full((50, 3), np.nan)])
def test_columns_with_nothing_to_tell_have_no_edge(X):
    assert not edges_of(X)
