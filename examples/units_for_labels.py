"""Which hidden units of a small network carry which of its 24 labels?

Each label follows one input. A sparse network is trained on them, its hidden layer is scored against all labels in one
pass, and the finding is put to the test: silencing a label's best units should hurt that label, and hardly the others.
"""

import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits as loss_of

from gpumi.torch import score_layers

LABELS, UNITS, BEST = 24, 64, 3

torch.manual_seed(0)
inputs = torch.randn(6000, LABELS + 8)
labels = (inputs[:, :LABELS] + 0.3 * torch.randn(6000, LABELS) > 1).float()
model = nn.Sequential(nn.Linear(LABELS + 8, UNITS), nn.ReLU(), nn.Linear(UNITS, LABELS))
optimizer = torch.optim.Adam(model.parameters(), 0.03)
for _ in range(300):
    rows = torch.randint(3000, (256,))
    optimizer.zero_grad()
    (loss_of(model(inputs[rows]), labels[rows]) + 1e-4 * model[0].weight.abs().sum()).backward()
    optimizer.step()

inputs, labels = inputs[3000:], labels[3000:]
scores = score_layers(model, zip(inputs.split(500), labels.split(500), strict=True), "1")["1"]
print(scores)

with torch.no_grad():
    hidden = model[:2](inputs)
    before, harm = loss_of(model[2](hidden), labels, reduction="none").mean(0), []
    for label in range(LABELS):
        silenced = hidden.index_fill(1, torch.as_tensor(scores[label].order[:BEST]), 0)
        harm.append(loss_of(model[2](silenced), labels, reduction="none").mean(0) - before)
n_confirmed = int((torch.stack(harm).argmax(1) == torch.arange(LABELS)).sum())
print(f"Silencing a label's best {BEST} units hurts that label most for {n_confirmed} of {LABELS} labels.")
