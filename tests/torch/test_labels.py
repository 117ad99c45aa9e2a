"""Several labels for a sample, and labels for each token."""

import runpy
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import gpumi

torch = pytest.importorskip("torch")
from gpumi.torch import accumulate_layers, merge_ranks, score_layers  # noqa: E402


class Tagger(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.relu = torch.nn.Embedding(40, 4), torch.nn.ReLU(inplace=True)

    def forward(self, tokens, attention_mask=None):
        return self.relu(self.embedding(tokens))


@pytest.fixture
def text():
    torch.manual_seed(0)
    model, tokens = Tagger(), torch.randint(40, (60, 7))
    return model, tokens, model.embedding(tokens).detach()


def batches(*tensors):
    return list(zip(*(each.split(25) for each in tensors), strict=True))


@pytest.mark.parametrize(("n_labels", "keywords"), [(3, {}), (7, {"pooling": "mean"})])
def test_several_labels_for_a_sample(text, n_labels, keywords):
    model, tokens, outputs = text
    labels = tokens[:, :n_labels] > 20
    got = merge_ranks(accumulate_layers(model, batches(tokens, labels), "embedding", **keywords)["embedding"]).scores()
    assert_allclose(got.mutual_info, gpumi.score_targets(outputs.mean(1), labels).mutual_info, atol=1e-12)


def test_a_label_for_each_token_but_padding_and_ignored_ones(text):
    model, tokens, outputs = text
    mask, labels = torch.arange(7) < torch.randint(2, 8, (60, 1)), (tokens % 3).where(tokens > 4, -100)
    got, is_kept = score_layers(model, batches(tokens, mask, labels), "embedding")["embedding"], mask & (tokens > 4)
    assert got.n_rows == is_kept.sum()
    assert_allclose(got.scores, gpumi.score_features(outputs[is_kept], labels[is_kept]).scores, atol=1e-12)


def test_several_labels_for_each_token(text):
    model, tokens, outputs = text
    got = score_layers(model, batches(tokens, outputs > 0.5), "embedding")["embedding"]
    assert got.top(1, direction="up") == {f"y{unit}": [f"x{unit}"] for unit in range(4)}
    assert got[0].n_rows == tokens.numel()


def test_labels_that_are_not_for_the_tokens_are_refused(text):
    model, tokens, _ = text
    with pytest.raises(ValueError, match="not for each of its positions"):
        score_layers(model, batches(tokens, tokens[:, :3]), "embedding", pooling="tokens")


@pytest.mark.slow
def test_the_example_finds_the_units_that_carry_each_label():
    found = runpy.run_path(str(Path(__file__).parents[2] / "examples/units_for_labels.py"))
    assert found["n_confirmed"] >= 20  # by chance, 1
