"""The weights and covariates that `read` was given reach every call."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gpumi

CALLS = {
    "entropy": lambda X: gpumi.entropy(X, bins=4),
    "joint entropy": lambda X: gpumi.joint_entropy(X, "y", bins=4),
    "conditional entropy": lambda X: gpumi.conditional_entropy("y", X),
    "mutual information": lambda X: gpumi.mutual_info(X, "y"),
    "beyond chance": lambda X: gpumi.mutual_info(X, "y", correction="chance"),
    "given a column": lambda X: gpumi.mutual_info(X, "y", given="site", correction="chance"),
    "Miller and Madow": lambda X: gpumi.mutual_info(X, "y", correction="miller_madow"),
    "matrix": lambda X: gpumi.mutual_info_matrix(X, correction="chance"),
    "contingency": lambda X: gpumi.contingency(X, "y").counts,
    "edges": lambda X: gpumi.bin_edges(X, discrete=["y", "site"])[0],
    "accumulator": lambda X: gpumi.Accumulator().update(X, "y").update(X, "y").scores().scores,
    "many targets": lambda X: gpumi.TargetAccumulator().update(X, "y").scores().scores,
}


@pytest.fixture
def counts(rng, run):
    """Saves t.csv, whose columns are linked only through the counts."""
    table = pd.DataFrame({"dose": rng.normal(size=90), "site": rng.integers(0, 3, 90), "y": rng.integers(0, 2, 90)})
    table["n"] = rng.integers(0, 3, 90) + 4 * ((table["dose"] > 0) == table["y"]) + 3 * (table["site"] == table["y"])
    table.to_csv("t.csv", index=False)
    return table


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_counts_are_repeated_rows(counts, call):
    repeated = counts.loc[counts.index.repeat(counts.pop("n"))]
    want = call(repeated)
    assert np.any(want)
    assert_allclose(call(gpumi.read("t.csv", frequency_weight="n")), want, rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize("call", [gpumi.discretize, lambda X: gpumi.information_content(X, bins=4)])
def test_a_value_for_each_row_of_the_file(counts, call):
    rows = counts.index.repeat(counts.pop("n"))
    found = call(gpumi.read("t.csv", frequency_weight="n"))
    assert len(found) == len(counts)
    assert_allclose(found[rows], call(counts.loc[rows]))


def test_counts_and_importances_do_not_mix(counts):
    data = gpumi.read("t.csv", frequency_weight="n")
    for call in (gpumi.mutual_info, gpumi.score_features, gpumi.Accumulator().update):
        with pytest.raises(ValueError, match="frequency_weight"):
            call(data, "y", sample_weight=np.arange(90))


def test_a_network_refuses_counts(counts):
    with pytest.raises(ValueError, match="takes no weights"):
        gpumi.mutual_info_network(gpumi.read("t.csv", frequency_weight="n"))


def test_covariates_are_held_fixed_or_refused(counts):
    data = gpumi.read("t.csv", given="site")
    assert_allclose(gpumi.mutual_info(data, "y"), gpumi.mutual_info(counts, "y", given="site"))
    with pytest.raises(ValueError, match="given="):
        gpumi.Accumulator().update(data, "y")
