"""What the tests of the command and of its readers share."""

from pathlib import Path

import pytest

import gpumi

LENSES = Path(__file__).parents[1] / "examples/lenses.csv"


def expected(table, target="plan", **keywords):
    result = gpumi.score_features(table, target, **keywords)
    return pytest.approx(dict(zip(result.names, result.scores, strict=True)), abs=1e-12)


def saved(table, **keywords):
    return table.to_csv(index=False, **keywords)
