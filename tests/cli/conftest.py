"""Fixtures that run `gpumi score`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gpumi.cli import main


@pytest.fixture
def table(rng):
    n = 120
    y = rng.integers(0, 3, n)
    return pd.DataFrame(
        {
            "plan": np.array(["None", "basic", "gold"])[y],
            "city": np.array(["Zürich", "São Paulo", "Oslo, Norway", "it's"])[y + rng.integers(0, 2, n)],
            "balance": (rng.normal(size=n) * 2000 + 1500 * y).round(2),
            "income": rng.integers(500, 9000, n) + 2000 * y,
            "rate": np.where(rng.random(n) < 0.2, np.nan, (rng.random(n) + y).round(2)),
            "joined": pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(0, 400, n) + 200 * y, "D"),
            "active": rng.random(n) < 0.2 + 0.3 * y,
        }
    )


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs `gpumi score` on a file, or on text or bytes saved as data.csv."""
    monkeypatch.chdir(tmp_path)

    def run(data, *flags, target="plan"):
        if not isinstance(data, Path):
            Path("data.csv").write_bytes(data.encode() if isinstance(data, str) else data)
        status = main(["score", str(data) if isinstance(data, Path) else "data.csv", "--target", target, *flags])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def scores(run):
    def scores(data, *flags, **keywords):
        status, out, err = run(data, "--format", "json", *flags, **keywords)
        assert status == 0, err
        return {row["feature"].lower(): row["score"] for row in json.loads(out)}

    return scores


@pytest.fixture
def refusal(run):
    def refusal(*arguments, **keywords):
        status, out, err = run(*arguments, **keywords)
        assert (status, out, err.count("\n")) == (2, "", 1)
        return err

    return refusal
