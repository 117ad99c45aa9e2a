"""Each of the device's twins of `_statistics`, against the host code."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpumi._statistics.null import Null


def split(rng, total, n_parts, n_ways):
    """(ways, parts) sizes that add up to `total`, from even to very uneven."""
    shares = rng.random((n_ways, n_parts)) ** rng.choice([0, 1, 4, 30], (n_ways, 1))
    return rng.multinomial(total, shares / shares.sum(axis=1, keepdims=True))


@pytest.mark.parametrize(
    "classes",
    [[[1]], [[1, 2]], [[1] * 520], [[300, 213]], [[5, 0, 9000]], [[10**7, 10**9, 3]], [[0, 0], [4, 0], [700, 2000]]],
    ids=lambda classes: f"{np.sum(classes)} rows",
)
def test_the_chance_table_gives_the_expected_information(cp, rng, classes):
    from gpumi._engines.cuda.chance import ChanceTable

    classes = np.array(classes)
    totals = classes.sum(axis=1)
    margins = np.stack([split(rng, total, 3, 200) for total in totals], axis=2).reshape(200, -1)
    null = Null(classes.ravel(), None, np.arange(len(classes)).repeat(classes.shape[1]))
    got = ChanceTable.of(cp.asarray(classes), int(totals.max())).expected(cp.asarray(margins))
    assert_allclose(got.get(), null.expected(null.margins(margins)), rtol=1e-8, atol=0)
    assert_allclose(got.get(), null.expected(null.margins(margins)), rtol=0, atol=2e-13)
