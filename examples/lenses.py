"""From counts to a ranking, on the Lenses table (Cendrowska 1987; UCI Machine Learning Repository)."""

from pathlib import Path

import numpy as np

import gpumi

header, *rows = np.loadtxt(Path(__file__).with_name("lenses.csv"), dtype=str, delimiter=",")
features, lens = np.array(rows)[:, :4], np.array(rows)[:, 4]
astigmatic = features[:, 2]

table = gpumi.contingency(lens, astigmatic)
print("astigmatic:", *table.y_levels)
for level, counts in zip(table.x_levels, table.counts, strict=True):
    print(f"{level:>10}:", *counts)

print(f"\nH(astigmatic)        = {gpumi.entropy(astigmatic):.6f}")
print(f"H(astigmatic | lens) = {gpumi.conditional_entropy(astigmatic, given=lens):.6f}")
print(f"I(astigmatic; lens)  = {gpumi.mutual_info(astigmatic, lens):.6f}\n")

result = gpumi.score_features(features, lens)
for column in result.order:
    print(f"{header[column]:<13} score {result.scores[column]:.3f}  plug-in {result.mutual_info[column]:.3f}")
