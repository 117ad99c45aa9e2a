"""Trains one small network on a table in three ways: from standardised inputs, and from each output of `Bins`.

Needs PyTorch. The table is generated, with skewed amounts, price bands and gaps, which is where bins help. Prints the
share of the variance explained on held-out rows, for that target and for a plain linear one.
"""

import torch
from torch import nn

from gpumi.torch import Bins

ROWS = 8000
WIDTH = 64
STEPS = 600
SEEDS = 3


def make_table():
    """Eight columns, of which four are noise, and two targets."""
    X = torch.randn(ROWS, 8)
    noise = 0.5 * torch.randn(ROWS)
    is_blank = torch.rand(ROWS) < 0.2
    uneven = X[:, 0] + (2 * X[:, 1]).floor() % 2 + (X[:, 2] > 1) + is_blank
    X[:, 0] = (2 * X[:, 0]).exp()
    linear = X[:, 1] + X[:, 2]
    X[is_blank, 3] = torch.nan
    return X, {"uneven": uneven + noise, "linear": linear + noise}


class Standardise(nn.Module):
    """Gaps become the mean, and are flagged."""

    def __init__(self, X):
        super().__init__()
        self.mean = X.nanmean(0)
        self.deviation = (X - self.mean).square().nanmean(0).sqrt()

    def forward(self, X):
        return torch.hstack([((X - self.mean) / self.deviation).nan_to_num(), X.isnan()])


def first_layers(X):
    codes = Bins.fit(X)
    ramps = Bins.fit(X, output="piecewise")
    embedding = nn.EmbeddingBag(codes.n_codes, WIDTH, mode="sum")
    nn.init.normal_(embedding.weight, std=0.05)
    return {
        "standardised": [Standardise(X), nn.Linear(2 * X.shape[1], WIDTH)],
        "codes": [codes, embedding],
        "piecewise": [ramps, nn.Linear(ramps.out_features, WIDTH)],
    }


def held_out_r2(layers, X, y, steps):
    """Trains on the first half of the rows, stops at the best step for the next quarter, and tests on the last."""
    model = nn.Sequential(*layers, nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, 1), nn.Flatten(0))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
    history = []
    for step in range(1, steps + 1):
        rows = torch.randint(ROWS // 2, (256,))
        optimizer.zero_grad()
        nn.functional.mse_loss(model(X[rows]), y[rows]).backward()
        optimizer.step()
        if step % 25 == 0:
            with torch.no_grad():
                quarters = torch.arange(ROWS).chunk(4)[2:]
                history.append([1 - (model(X[rows]) - y[rows]).square().mean() / y[rows].var() for rows in quarters])
    return max(history)[1].item()


def compare(seed, target, steps=STEPS):
    torch.manual_seed(seed)
    X, targets = make_table()
    return {
        name: held_out_r2(layers, X, targets[target], steps) for name, layers in first_layers(X[: ROWS // 2]).items()
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    for target in "uneven", "linear":
        runs = [compare(seed, target) for seed in range(SEEDS)]
        print(target, *(f"{name} {sum(run[name] for run in runs) / SEEDS:.3f}" for name in runs[0]), sep="   ")
