"""Bins."""

import io
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gpumi

torch = pytest.importorskip("torch")
nn = torch.nn
from gpumi.torch import Bins  # noqa: E402

either_output = pytest.mark.parametrize("output", ["codes", "piecewise"])


@pytest.fixture
def table(rng):
    """Smooth, skewed, mostly 0.1, a flag, a constant, gaps, infinities, and nothing but gaps."""
    z = rng.normal(size=(8, 600))
    columns = [z[0], np.exp(3 * z[1]), np.where(abs(z[2]) < 1, 0.1, z[2]), z[3] > 1, np.full(600, 7)]
    columns += [np.where(z[5] > 1, np.nan, z[4]), np.where(abs(z[6]) > 2, z[6] * np.inf, z[6]), z[7] * np.nan]
    return torch.tensor(np.column_stack(columns), dtype=torch.float32)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16])
def test_codes_are_those_of_discretize_without_holes(table, dtype):
    table = table.to(dtype)
    bins = Bins.fit(table, bins=12)
    codes = bins(table)
    assert codes.dtype == torch.int64
    for own, numbers in zip(codes.T, gpumi.discretize(table, bins=12).T, strict=True):
        gaps_last = numbers.where(numbers >= 0, 99)
        assert torch.equal(own.unique(return_inverse=True)[1], gaps_last.unique(return_inverse=True)[1])
    with_gaps = bins(torch.cat([table, table[:1] * torch.nan, torch.zeros_like(table[:1])]))
    assert torch.cat([column.unique() for column in with_gaps.T]).tolist() == list(range(bins.n_codes))


def test_piecewise_is_the_published_encoding():
    bins = Bins.fit(torch.tensor([[0.0], [1], [2], [4], [6], [8]]), bins=3, output="piecewise")  # edges 1 and 4
    values = torch.tensor([[-5], [0.5], [2.5], [7], [torch.inf], [torch.nan]], requires_grad=True)
    encoded = bins(values)
    want = [[0, 0, 0, 0], [0.5, 0, 0, 0], [1, 0.5, 0, 0], [1, 1, 0.75, 0], [1, 1, 1, 0], [0, 0, 0, 1]]
    assert encoded.tolist() == want
    encoded.sum().backward()
    assert values.grad[:, 0].tolist() == pytest.approx([0, 1, 1 / 3, 1 / 4, 0, 0])


def test_piecewise_is_finite_and_keeps_a_flag(table):
    bins = Bins.fit(table, output="piecewise")
    for values in table, table * 1e38, table * torch.nan:
        encoded = bins(values)
        assert encoded.shape == (600, bins.out_features)
        assert encoded.isfinite().all()
    assert any(torch.equal(column, table[:, 3]) for column in bins(table).T)


@either_output
def test_leading_axes_are_rows(table, output):
    tokens = table.reshape(20, 30, 8)
    want = Bins.fit(table, output=output)(table)
    bins = Bins.fit(tokens, output=output)
    assert torch.equal(bins(tokens).flatten(0, 1), want)
    assert torch.equal(bins(table[5]), want[5])
    assert bins(table[:0]).shape == want[:0].shape


@either_output
@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.slow
def test_it_compiles_exports_and_traces(table, output):
    bins = Bins.fit(table, output=output)
    batch = table[:50]
    exported = torch.export.export(bins, (batch,), dynamic_shapes=({0: torch.export.Dim("rows")},)).module()
    for twin in exported, torch.compile(bins, backend="eager", fullgraph=True), torch.jit.trace(bins, batch):
        assert torch.equal(twin(table[50:120]), bins(table[50:120]))


@either_output
def test_it_needs_no_values_on_the_host(table, output):
    """The meta device has none to give."""
    bins = Bins.fit(table, output=output)
    shape = bins(table).shape
    assert bins.to("meta")(table.to("meta")).shape == shape


@either_output
def test_an_empty_one_loads_a_state(table, output):
    model = nn.Sequential(Bins.fit(table, output=output))
    file = io.BytesIO()
    torch.save(model.state_dict(), file)
    loaded = nn.Sequential(Bins())
    loaded.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert torch.equal(loaded(table), model(table))
    assert (loaded[0].n_codes, loaded[0].out_features) == (model[0].n_codes, model[0].out_features)


@either_output
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_moves_no_edge(table, output, dtype):
    table += 1000
    bins = Bins.fit(table, output=output)
    want = bins(table) if output == "codes" else bins(table).to(dtype)
    loaded = Bins().to(dtype)
    loaded.load_state_dict(bins.to(dtype).state_dict())
    for each in bins, loaded:
        torch.testing.assert_close(each(table), want, rtol=0, atol=0)


def test_any_array_or_a_short_loader_gives_the_same(table):
    want = Bins.fit(table)(table)
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(table, torch.zeros(600)), batch_size=64)
    values = table.numpy()
    for data in values, values[::-1], pd.DataFrame(values), sparse.csr_array(values), loader, iter(table.split(100)):
        assert torch.equal(Bins.fit(data)(table), want)


def test_a_long_sorted_loader_is_sampled_evenly_and_keeps_a_rare_flag(monkeypatch):
    monkeypatch.setattr("gpumi.torch._bins._LOADER_ROWS", 2000)
    table = torch.stack([torch.linspace(0, 1, 50_000), torch.arange(50_000) == 777], dim=1)
    codes = Bins.fit(iter(table.split(1000)), bins=5)(table)
    assert codes[:, 0].bincount().tolist() == pytest.approx([10_000] * 5, rel=0.15)
    assert codes[777, 1] != codes[0, 1]


def test_mistakes_are_named(table):
    for call, message in [
        (lambda: Bins.fit(table)(table[:, :1]), "has 1 columns, but the module was made for 8"),
        (lambda: Bins.fit(table, output="piecewise")(table.repeat(1, 2)), "has 16 columns"),
        (lambda: Bins()(table), "use Bins.fit, or load a state"),
        (lambda: Bins.fit(table, output="one-hot"), "output must be"),
        (lambda: Bins.fit(table[:, 0]), "shape"),
        (lambda: Bins.fit([]), "no rows"),
        (lambda: Bins.fit(pd.DataFrame({"age": [1, 2], "city": ["a", "b"]})), "'city'.* must hold plain numbers"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_discretize_refuses_to_be_traced(table):
    class Model(nn.Module):
        def forward(self, values):
            return gpumi.discretize(values)

    for trace in (
        torch.jit.trace,
        torch.export.export,
        lambda model, inputs: torch.compile(model, backend="eager")(*inputs),
    ):
        with pytest.raises(TypeError, match=r"gpumi\.torch\.Bins"):
            trace(Model(), (table,))


def test_the_example_gains_from_bins():
    compare = runpy.run_path(str(Path(__file__).parents[2] / "examples/bins_in_a_network.py"))["compare"]
    found = compare(0, "uneven", steps=100)
    assert min(found["codes"], found["piecewise"]) > found["standardised"] + 0.05
