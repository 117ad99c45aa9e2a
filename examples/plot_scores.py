"""Scores a made-up table of customers as it comes, and draws the picture in the README.

python examples/plot_scores.py docs/scores.png
"""

import sys

import numpy as np
import pandas as pd

import gpumi

rng = np.random.default_rng(0)
n = 3000
contract = rng.choice(["monthly", "one year", "two years"], n, p=[0.5, 0.3, 0.2])
days_ago, calls, fee = rng.integers(0, 2000, n), rng.poisson(1.5, n), rng.gamma(9, 7, n).round(2)
rating = np.where(rng.random(n) < 0.3, np.nan, rng.integers(1, 6, n))
risk = 3.2 * (contract == "monthly") - days_ago / 450 + 0.9 * calls + np.abs(fee - 63) / 12 + 1.5 * np.isnan(rating)
customers = pd.DataFrame(
    {
        "customer_id": [f"C{number:05}" for number in range(n)],
        "postcode": pd.Categorical(rng.integers(10_000, 10_900, n)),
        "contract": contract,
        "signed_up": pd.Timestamp("2025-01-01") - pd.to_timedelta(days_ago, "D"),
        "support_calls": calls,
        "monthly_fee": fee,
        "rating": rating,
        "newsletter": rng.random(n) < 0.4,
        "left": risk + rng.logistic(size=n) > 2.8,
    }
)

scores = gpumi.score_features(customers, "left", base=2)
print(scores)
scores.plot().figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "scores.png", dpi=120)
