"""SelectFeatures."""

import io

import numpy as np
import pytest

import gpumi

torch = pytest.importorskip("torch")
nn = torch.nn
from gpumi.torch import SelectFeatures  # noqa: E402


def test_select_features_survives_saving_and_export():
    y = torch.arange(200) % 3
    X = torch.randn(200, 6) + y[:, None]
    selection = gpumi.select_features(X, y, 3)
    model = nn.Sequential(SelectFeatures(selection), nn.Linear(3, 2))
    assert torch.equal(model[0](X), X[:, selection.indices])

    file = io.BytesIO()
    torch.save(model.state_dict(), file)
    loaded = nn.Sequential(SelectFeatures(), nn.Linear(3, 2))
    loaded.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert torch.equal(loaded(X), model(X))

    exported = torch.export.export(model, (X,), dynamic_shapes=({0: torch.export.Dim("batch")},))
    assert torch.equal(exported.module()(X[:7]), model(X[:7]))


def test_select_features_saves_its_axis():
    images, saved = torch.randn(2, 4, 5, 5), nn.Sequential(SelectFeatures([3, 0], dim=1)).state_dict()
    loaded = nn.Sequential(SelectFeatures())
    loaded.load_state_dict(saved)
    assert torch.equal(loaded(images), images[:, [3, 0]])
    assert list(saved) == ["0.indices", "0.dim", "0.in_features"]
    assert torch.equal(torch.export.export(loaded, (images,)).module()(images), images[:, [3, 0]])

    released = nn.Sequential(SelectFeatures(dim=1))
    released.load_state_dict({"0.indices": torch.tensor([2])})
    assert torch.equal(released(images), images[:, [2]])


def test_select_features_on_channels():
    X = torch.randn(2, 4, 3, dtype=torch.float16, requires_grad=True)
    SelectFeatures(np.arange(4)[::-2], dim=1).half()(X).sum().backward()
    assert X.grad[0, :, 0].tolist() == [0, 1, 0, 1]
    for selection in ([0.5], [True, False], [-1], ["a"], [[0, 1]], gpumi.score_features([0, 1], [0, 1])):
        with pytest.raises(ValueError, match="selection must be"):
            SelectFeatures(selection)


def test_select_features_knows_its_width_also_after_loading():
    X = torch.randn(500, 4, generator=torch.Generator().manual_seed(0))
    layer = SelectFeatures(gpumi.select_features(X, X[:, 2] > 0, 1, names=list("abcd"), given="a"))
    loaded = SelectFeatures()
    loaded.load_state_dict(layer.state_dict())
    for each in layer, loaded:
        assert torch.equal(each(X[:, 1:]), X[:, [2]])
        with pytest.raises(ValueError, match=r"has 4 columns, but the module was made for 3.*given"):
            each(X)
