"""Trains a small network on scikit-learn's digits, then keeps only some of its hidden units.

Needs PyTorch and scikit-learn. Prints the test accuracy after pruning by score, by selection and at random,
averaged over a few networks.
"""

import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

import gpumi
from gpumi.torch import SelectFeatures, score_layers

UNITS = 128
KEPT = (4, 8, 16, 32)
NETWORKS = 5
RANDOM_DRAWS = 20


def train(X, y):
    model = nn.Sequential(nn.Linear(64, UNITS), nn.ReLU(), nn.Linear(UNITS, 10))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(200):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(X), y).backward()
        optimizer.step()
    return model.requires_grad_(False)


def pruned(model, units, X):
    """The last layer is refitted, by least squares, to give from the kept units what it gave from all."""
    body = nn.Sequential(model[0], model[1], SelectFeatures(units))
    with_ones = nn.functional.pad(body(X), (0, 1), value=1)
    fit = torch.linalg.lstsq(with_ones, model(X), driver="gelsd").solution
    last = nn.Linear(len(units), 10)
    last.load_state_dict({"weight": fit[:-1].T, "bias": fit[-1]})
    return nn.Sequential(*body, last)


def accuracy(model, X, y):
    return (model(X).argmax(1) == y).float().mean().item()


def compare(model, X, y, X_test, y_test):
    """For each number of kept units: the accuracy by score, by selection and at random."""
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(X, y), batch_size=256)
    by_score = score_layers(model, loader, ["1"])["1"].order
    by_selection = gpumi.select_features(model[:2](X), y, max(KEPT)).indices
    at_random = [torch.randperm(UNITS) for _ in range(RANDOM_DRAWS)]

    def keeping(k, orders):
        return np.mean([accuracy(pruned(model, order[:k], X), X_test, y_test) for order in orders])

    return [[keeping(k, orders) for orders in ([by_score], [by_selection], at_random)] for k in KEPT]


def main():
    torch.manual_seed(0)
    torch.set_num_threads(1)
    images, digits = load_digits(return_X_y=True)
    split = train_test_split(np.float32(images / 16), digits, random_state=0, stratify=digits)
    X, X_test, y, y_test = map(torch.as_tensor, split)
    models = [train(X, y) for _ in range(NETWORKS)]
    found = np.mean([compare(model, X, y, X_test, y_test) for model in models], axis=0)

    print(f"all {UNITS} units: {np.mean([accuracy(model, X_test, y_test) for model in models]):.1%}")
    print("units  by score  by selection  at random")
    for k, (by_score, by_selection, at_random) in zip(KEPT, found, strict=True):
        print(f"{k:5}  {by_score:8.1%}  {by_selection:12.1%}  {at_random:9.1%}")


if __name__ == "__main__":
    main()
