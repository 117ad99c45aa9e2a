"""rank_layers, and batches as Hugging Face's loaders give them."""

import runpy
from collections import UserDict
from pathlib import Path

import numpy as np
import pytest

import gpumi

torch = pytest.importorskip("torch")
nn = torch.nn
from gpumi.torch import rank_layers, score_layers  # noqa: E402
from gpumi.torch._sample import RowSample  # noqa: E402


class Blocks(nn.Module):
    """Each block gives its own slice of the input."""

    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(nn.Sequential(nn.Identity()) for _ in range(3))

    def forward(self, x, attention_mask=None):
        return [block(part) for block, part in zip(self.blocks, x.chunk(3, dim=-1), strict=True)]


def batches(**columns):
    parts = (torch.as_tensor(each).split(100) for each in columns.values())
    return [UserDict(zip(columns, batch, strict=True)) for batch in zip(*parts, strict=True)]


@pytest.fixture
def planted(rng):
    """Four classes. The first block is noise, the second has one unit that halves them, the third tells all apart."""
    y = np.sort(rng.integers(0, 4, 1200))
    x = rng.normal(size=(1200, 3, 24))
    x[:, 1, 0] += 8 * (y < 2)
    x[:, 2] += rng.normal(size=(4, 24))[y] + 3 * rng.normal(size=(1200, 3)) @ rng.normal(size=(3, 24))
    return torch.tensor(x.reshape(1200, -1), dtype=torch.float32), y


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_best_layer_need_not_have_the_best_unit(planted, dtype):
    x, y = planted
    loader = batches(x=x.to(dtype), labels=y)
    ranked = rank_layers(Blocks(), loader, "blocks.*", base=2)
    assert list(ranked) == ["blocks.2", "blocks.1", "blocks.0"]
    assert [each.score for each in ranked.values()] == pytest.approx([2, 1, 0], abs=0.15)
    assert ranked["blocks.2"] == gpumi.score_set(x[:, 48:].to(dtype), y, base=2)
    units = score_layers(Blocks(), loader, "blocks.*")
    assert units["blocks.1"].scores.max() > units["blocks.2"].scores.max()


def test_a_sample_of_the_rows_covers_a_sorted_loader_and_ignores_autocast(planted):
    x, y = planted
    with torch.autocast("cpu"):
        found = rank_layers(Blocks(), batches(x=x, labels=y), "blocks.2", max_rows=400, base=2)["blocks.2"]
    assert found.n_rows == 400
    assert found.score > 1.8


def test_a_sample_holds_few_rows_and_keeps_them_with_their_labels():
    sample = RowSample(100)
    for rows in torch.arange(5000).split(50):
        sample.add(rows, rows.numpy())
        assert sum(len(batch[0]) for batch in sample._batches) <= 150
    rows, labels = sample.rows()
    assert rows.tolist() == labels.tolist()
    assert len(rows.unique()) == 100


def test_the_tokens_of_a_sample_stay_in_one_fold(rng):
    """Each sample's tokens are alike and share a random label, which a fit to the others would give away."""
    x = rng.normal(size=(200, 1, 300)) + 0.1 * rng.normal(size=(200, 8, 300))
    y = rng.integers(0, 2, (200, 1)).repeat(8, axis=1)
    assert gpumi.score_set(x[..., :100].reshape(1600, -1), y.ravel()).score > 0.15
    for found in rank_layers(Blocks(), batches(x=x, labels=y), "blocks", feature_axis=-1).values():
        assert found.n_rows == 1600
        assert found.score < 0.03
        assert found.p_value > 0.01


def test_patterns_and_lists_of_modules(planted):
    model = Blocks()
    loader = batches(x=planted[0][::12], labels=planted[1][::12])
    for layers in "blocks.*", "blocks", model.blocks, ["blocks.[01]", model.blocks[2]]:
        assert list(score_layers(model, loader, layers)) == ["blocks.0", "blocks.1", "blocks.2"]
    assert list(score_layers(model, loader, "*.1.*")) == ["blocks.1.0"]


def test_mistakes_are_named(planted):
    x, y = planted
    loader = batches(x=x, labels=y)
    for data, layers, keywords, message in [
        (loader, "block.*", {}, "no layer 'block.*'"),
        (loader, "blocks", {"max_rows": 0}, "max_rows must be"),
        ([], "blocks", {}, "no rows"),
        (batches(x=x, labels=np.eye(4)[y]), "blocks", {}, "one label for each"),
    ]:
        with pytest.raises(ValueError, match=message):
            rank_layers(Blocks(), data, layers, **keywords)


def test_the_example_orders_layers_as_probes_do(planted, rng):
    compare = runpy.run_path(str(Path(__file__).parents[2] / "examples/layers_against_probes.py"))["compare"]
    x, y = planted
    rows = rng.permutation(1200).reshape(400, 3)
    model = Blocks()
    model.blocks[0] = nn.Linear(24, 24)  # which tells the features' axis
    wholes, _, accuracies = zip(*compare(model, batches(x=x[rows], labels=y[rows]), "blocks").values(), strict=True)
    assert np.argsort(wholes).tolist() == np.argsort(accuracies).tolist() == [0, 1, 2]
