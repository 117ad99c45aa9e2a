"""Results and a selector that an earlier release pickled still open, with the numbers that they had."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose


@pytest.fixture(params=["as it was", "pickled again"])
def stored(request):
    pytest.importorskip("sklearn")
    found = pickle.loads((Path(__file__).parents[1] / "data/results-0fe7021.pickle").read_bytes())
    return found if request.param == "as it was" else pickle.loads(pickle.dumps(found))


def test_scores_keep_their_numbers(stored):
    scores = stored["scores"]
    assert_allclose(scores.p_values, [0.2486767, 2.946850e-16, 0.2961067], rtol=1e-6)
    assert_allclose(scores.scores, [0.01683247, 0.7403773, 0.003725876], rtol=1e-6)
    assert scores.top(3) == ["x1", "x0", "x2"]
    assert np.isnan(scores.trend).all()
    assert "binned" in str(scores)


def test_many_targets_keep_their_directions(stored):
    targets = stored["targets"]
    assert_allclose(targets.p_values[1], [2.853248e-11, 2.977413e-08, 2.633642e-11], rtol=1e-6)
    assert targets.top(1, "up") == {"0": ["x0"], "1": ["x0"], "2": ["x1"]}
    assert "3 targets" in str(targets)


def test_a_selection_keeps_its_p_values(stored):
    assert_allclose(stored["selection"].p_values, [8.840549e-16, 0.8505054], rtol=1e-6)
    assert "2 picked" in str(stored["selection"])


def test_a_selector_transforms_and_fits_again(stored):
    selector = stored["selector"]
    assert selector.transform(np.array([[1.0, 2.0, 3.0]])).tolist() == [[2.0]]
    y = np.arange(40) % 2
    assert selector.fit(np.c_[y, 0 * y, 0 * y], y).selected_.tolist() == [0]
    assert selector.get_params()["k"] == 1


def test_an_explanation_keeps_its_levels():
    explanation = pickle.loads((Path(__file__).parents[1] / "data/explanation-0fe7021.pickle").read_bytes())
    assert_allclose(explanation.information, [0.5, 0.5])
    assert "x0" in str(explanation)
