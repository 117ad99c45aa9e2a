"""`Bins` beside a loop of `torch.bucketize`, and `rank_layers` beside fitting a logistic probe to each layer.

    python benchmarks/torch_modules.py

Both sides run on one thread and are timed by CPU time, so other work on the machine matters little.
"""

import itertools
import time
import timeit

import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits
from torch import nn

import gpumi
from gpumi.torch import Bins, rank_layers


def seconds(function, number=1):
    return min(timeit.repeat(function, number=number, repeat=3, timer=time.process_time)) / number


def compare_bins(n_rows, n_columns):
    table = torch.randn(40_000, n_columns)
    bins = Bins.fit(table, bins=32)
    found = gpumi.bin_edges(table, bins=32)
    edges = [torch.tensor(found[column], dtype=torch.float32) for column in range(n_columns)]
    offsets = 33 * torch.arange(n_columns)
    batch = table[:n_rows]

    def loop():
        """It gives NaN no code of its own."""
        columns = batch.T.contiguous()
        return torch.stack([torch.bucketize(*each) for each in zip(columns, edges, strict=True)], dim=1) + offsets

    assert torch.equal(loop(), bins(batch))
    number = max(2_000_000 // batch.numel(), 1)
    ratio = seconds(loop, number) / seconds(lambda: bins(batch), number)
    print(f"Bins, {n_rows:,} x {n_columns}: {ratio:.1f}x a loop of bucketize", flush=True)


def compare_layers(n_rows, width, n_classes, n_factors):
    """Both sides include the forward pass. A probe is fitted once, to four fifths of the rows.

    Factors that the units share, as those of trained networks do, make both fits take more steps.
    """
    model = nn.Sequential(*(nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.LayerNorm(width)) for _ in range(4)))
    y = torch.randint(n_classes, (n_rows,))
    X = torch.randn(n_rows, width) + 3 * torch.randn(n_classes, width)[y] / width**0.5
    X += (torch.randn(n_rows, n_factors) * 3 / torch.arange(1, n_factors + 1)) @ torch.randn(n_factors, width)
    loader = list(zip(X.split(256), y.split(256), strict=True))
    cut = n_rows * 4 // 5
    best = {}

    def rank():
        best["rank_layers"] = next(iter(rank_layers(model, loader, "*")))

    def probes():
        output = X
        accuracies = {}
        for name, layer in model.named_children():
            output = layer(output)
            probe = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=1000))
            accuracies[name] = probe.fit(output[:cut].numpy(), y[:cut]).score(output[cut:].numpy(), y[cut:])
        best["probes"] = max(accuracies, key=accuracies.get)

    ratio = seconds(probes) / seconds(rank)
    case = f"{n_rows:,} x {width}, {n_classes} classes, {n_factors} factors"
    print(f"rank_layers, {case}: {ratio:.1f}x the probes; best {best}", flush=True)


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)
    with threadpool_limits(1), torch.no_grad():
        for shape in (32, 100), (256, 100), (4096, 100), (256, 10), (256, 1000):
            compare_bins(*shape)
        for n_classes, n_factors in itertools.product((2, 20), (0, 64)):
            compare_layers(8000, 256, n_classes, n_factors)
