"""score_layers."""

import copy
import re
import subprocess
import sys
from pathlib import Path

import pytest

import gpumi
from tests.streaming.feeding import assert_near, assert_same, streamed

torch = pytest.importorskip("torch")
nn = torch.nn
from gpumi.torch import score_layers  # noqa: E402

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def batches(*shape, dtype=torch.float32):
    y = torch.arange(200) % 3
    X = (torch.randn(200, *shape) + y.reshape(-1, *[1] * len(shape))).to(dtype)
    return X, y, list(zip(X.split(100), y.split(100), strict=True))


def outputs(model, X):
    with torch.no_grad():
        return torch.cat([copy.deepcopy(model).eval()(part) for part in X.split(100)])


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        ("mean", lambda out: out.mean((2, 3))),
        ("max", lambda out: out.amax((2, 3))),
        ("first", lambda out: out[:, :, 0, 0]),
        ("last", lambda out: out[:, :, -1, -1]),
        ("flatten", lambda out: out.flatten(1)),
        (lambda out: out.std((2, 3)),) * 2,
    ],
)
def test_layers_in_one_pass(pooling, pool):
    model = nn.Sequential(nn.Conv2d(1, 4, 2), nn.ReLU(inplace=True), nn.BatchNorm2d(4), nn.Dropout())
    X, y, loader = batches(1, 5, 5)
    scores = score_layers(model, iter(loader), ["0", model[3]], pooling=pooling, base=2)
    assert list(scores) == ["0", "3"]
    for name, part in (("0", model[:1]), ("3", model)):
        assert_same(scores[name], gpumi.score_features(pool(outputs(part, X)), y, base=2))


class Transposed(nn.Module):
    def forward(self, x):
        return x.mT


@pytest.mark.parametrize(
    ("make", "axis"),
    [
        (lambda: [nn.Conv1d(6, 6, 1), nn.ReLU()], 2),
        (lambda: [nn.Linear(6, 6), nn.ReLU()], 1),
        (lambda: [nn.Conv1d(6, 4, 1), Transposed()], 1),
        (lambda: [nn.Identity(), nn.LSTM(6, 4, batch_first=True)], 1),
        (lambda: [nn.Identity(), nn.TransformerEncoderLayer(6, 2, 8, batch_first=True)], 1),
    ],
)
def test_channels_and_tokens_are_told_apart(make, axis):
    model = nn.Sequential(*make()).eval()
    X, y, loader = batches(6, 6)
    output = model(X)
    want = gpumi.score_features((output[0] if isinstance(output, tuple) else output).mean(axis), y)
    assert_near(score_layers(model, loader, "1")["1"], want)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_and_gradients(dtype):
    X, y, loader = batches(5, dtype=dtype)
    model = nn.Sequential(nn.Linear(5, 4)).to(dtype)
    assert_same(score_layers(model, loader, "0")["0"], gpumi.score_features(outputs(model, X).float(), y))
    for keywords in ({}, {"buffer_rows": 64}, {"buffer_rows": 30}):
        bins = gpumi.bin_edges(model(X)) if keywords else "auto"
        got = streamed(model(X), y, 50, bins=bins, **keywords).scores()
        assert_same(got, gpumi.score_features(model(X).float(), y, bins=bins))


def test_other_batches():
    model = nn.Sequential(nn.Linear(5, 4))
    _, _, loader = batches(5)
    want = score_layers(model, loader, "0")["0"]
    assert_same(score_layers(model, [({"input": X}, list(map(str, y))) for X, y in loader], "0")["0"], want)

    def forward(model, batch):
        model(batch["pixels"])
        return batch["label"]

    assert_same(score_layers(model, [{"pixels": X, "label": y} for X, y in loader], "0", forward=forward)["0"], want)


class Tokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.channels, self.halved = nn.Linear(4, 4), Transposed(), nn.AvgPool1d(2)

    def forward(self, x, attention_mask=None, src_key_padding_mask=None):
        return self.halved(self.channels(self.linear(x)))


def padded():
    """Tokens with NaN for padding, which is on either side; the mask; and labels."""
    X, y, _ = batches(6, 4)
    mask = torch.arange(6) < torch.randint(1, 7, (200, 1))
    mask[::2] = mask[::2].flip(1)
    return X.where(mask[:, :, None], torch.nan), mask, y


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        ("mean", lambda real: real.mean(0)),
        ("max", lambda real: real.amax(0)),
        ("first", lambda real: real[0]),
        ("last", lambda real: real[-1]),
    ],
)
def test_padding_is_left_out(pooling, pool):
    model, (X, mask, y) = Tokens(), padded()
    rows = [pool(row[is_real]) for row, is_real in zip(model.linear(X), mask, strict=True)]
    want = gpumi.score_features(torch.stack(rows), y)

    def forward(model, batch):
        model(batch["x"])
        return y

    for batch, keywords in [
        (({"x": X, "attention_mask": mask.long()}, y), {}),
        (({"x": X, "src_key_padding_mask": ~mask}, y), {}),
        ((X, mask.float(), y), {}),
        ({"x": X, "attention_mask": mask, "labels": y}, {}),
        ({"x": X, "attention_mask": mask}, {"forward": forward}),
    ]:
        for scores in score_layers(model, [batch], ["linear", "channels"], pooling=pooling, **keywords).values():
            assert_same(scores, want)


def test_flattened_padding_is_zero_and_a_mask_must_fit():
    model, (X, mask, y) = Tokens(), padded()
    want = gpumi.score_features(model.linear(X).nan_to_num().flatten(1), y)
    assert_same(score_layers(model, [(X, mask, y)], "linear", pooling="flatten")["linear"], want)
    with pytest.raises(ValueError, match=r"'halved'.*mask of shape \(200, 6\)"):
        score_layers(model, [(X, mask, y)], "halved")
    assert not model._forward_pre_hooks


@pytest.mark.parametrize("fails", [False, True])
def test_the_model_is_left_as_it_was(fails):
    model = nn.Sequential(nn.Linear(5, 4), nn.BatchNorm1d(4), nn.Sequential(nn.Dropout(), nn.BatchNorm1d(4)))
    model[2].eval()[0].train()
    model[0].register_forward_hook(lambda *_: None)
    _, y, loader = batches(5)

    def state():
        modules = [(each.training, dict(each._forward_hooks)) for each in model.modules()]
        return modules, [each.tolist() for each in model.state_dict().values()], torch.is_grad_enabled()

    before = state()
    if fails:
        with pytest.raises(RuntimeError, match="shapes"):
            score_layers(model, [*loader, (torch.ones(200, 9), y)], ["0", "1"])
    else:
        score_layers(model, loader, ["0", "1"])
    assert state() == before


def test_mistakes_are_named():
    relu = nn.ReLU()
    model = nn.Sequential(nn.Identity(), relu, nn.Flatten(0, 1), relu)
    model[0].unused = nn.Linear(1, 1)
    X, _, loader = batches(3, 5)
    for layers, keywords, message in [
        ("0.unusd", {}, "did you mean '0.unused'"),
        (nn.ReLU(), {}, "part of the model"),
        ([], {}, "empty"),
        ("0.unused", {}, "did not run"),
        ("1", {"feature_axis": 1}, "more than once"),
        ("0", {}, "feature_axis=1 for channels"),
        ("0", {"feature_axis": 0}, "does not suit"),
        ("2", {}, "300 rows for 100 labels"),
        ("0", {"pooling": "sum"}, "pooling must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            score_layers(model, loader, layers, **keywords)
    with pytest.raises(TypeError, match="forward="):
        score_layers(model, [X], "0")


@pytest.mark.slow
def test_pruning_by_score_beats_chance():
    printed = subprocess.run(
        [sys.executable, ROOT / "examples/prune_digits.py"], capture_output=True, text=True, check=True
    ).stdout
    rows = [list(map(float, re.findall(r"([\d.]+)%", line))) for line in printed.splitlines()[2:]]
    (by_score, by_selection, at_random), *_, most_units = rows
    assert by_selection > by_score > at_random
    assert min(most_units) > 90
