"""Covariates, repeat counts and markers of gaps, in each kind of file."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gpumi


@pytest.fixture
def study(rng):
    site, calls = rng.integers(0, 3, 300), rng.integers(0, 3, (300, 2))
    plan = np.where(rng.random(300) < 0.05, -9, site + calls[:, 0] + rng.integers(0, 2, 300))
    calls[rng.random(calls.shape) < 0.1] = -9
    columns = {"x0": calls[:, 0], "x1": calls[:, 1], "dose": rng.choice([-9, 5, 70, 800], 300), "site": site}
    return pd.DataFrame(columns | {"sex": rng.choice(["f", "m"], 300), "n": rng.integers(1, 4, 300), "plan": plan})


def saved(frame, name):
    path = Path(name)
    if name == "folder":
        path.mkdir()
        frame[:100].to_parquet(path / "a.parquet")
        frame[100:].to_parquet(path / "b.parquet")
    elif path.suffix == ".npz":
        arrays = {key: np.array(column.tolist()) for key, column in frame.iloc[:, 2:].items()}
        table = {"X": frame.iloc[:, :2].to_numpy()}
        if path.stem == "sparse":
            sparse.save_npz(path, sparse.csr_array(table["X"]))
            with np.load(path) as file:
                table = dict(file)
        np.savez(path, **table, **arrays)
    else:
        (frame.to_csv if path.suffix == ".csv" else frame.to_parquet)(path, index=False)
    return path


def as_dict(result):
    return pytest.approx(dict(zip(result.names, result.scores, strict=True)), abs=1e-12)


@pytest.mark.parametrize("name", ["study.csv", "study.parquet", "dense.npz", "sparse.npz"])
def test_covariates(study, scores, name):
    got = scores(saved(study, name), "--given", "Site,sex", "--na", "-9", "--missing", "drop", "--ignore", "n")
    frame = study.drop(columns="n").replace(-9, np.nan)
    assert got == as_dict(gpumi.score_features(frame, "plan", given=["site", "sex"], missing="drop"))


@pytest.mark.parametrize("name", ["study.csv", "study.parquet", "sparse.npz", "folder"])
def test_counts_are_repeated_rows(study, scores, name):
    got = scores(saved(study, name), "--frequency-weight", "n", "--na", "-9")
    repeated = study.loc[study.index.repeat(study.pop("n"))].replace(-9, np.nan)
    assert got == as_dict(gpumi.score_features(repeated, "plan"))


def test_notes(study, run):
    heading = run(saved(study, "study.parquet"), "--given", "site", "--na", "-9")[1].partition("\n")[0]
    assert heading.endswith(f"{(study['plan'] == -9).sum()} without 'plan' left out")
    assert heading.count("held fixed") == heading.count("held fixed: site") == 1


def test_a_date_as_a_marker_and_a_covariate_as_categories(study, scores, rng):
    day = pd.Timestamp("2020") + pd.to_timedelta(rng.integers(0, 99, 300) + 20 * study["plan"], "D")
    study = study.assign(day=day.mask(study["x1"] < 0, pd.Timestamp("1900")), site=rng.integers(0, 60, 300) / 7)
    flags = "--given", "site", "--categories", "site", "--na", "1900-01-01", "--missing", "drop"
    frame = study.assign(day=day.mask(study["x1"] < 0), site=study["site"].astype(str))
    want = gpumi.score_features(frame, "plan", given="site", missing="drop")
    assert scores(saved(study, "study.parquet"), *flags) == as_dict(want)


def test_a_file_large_enough_to_stream_is_loaded_for_covariates(study, scores, monkeypatch):
    monkeypatch.setattr("gpumi._files.parquet._MOST_LOADED_CELLS", 1)
    got = scores(saved(study, "study.parquet"), "--given", "site")
    assert got == as_dict(gpumi.score_features(study, "plan", given="site"))


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("study.csv", "--given sight", "--given 'sight' names no column"),
        ("study.csv", "--given plan", "--given lists the target"),
        ("study.csv", "--given site --ignore site", "--ignore lists a column of --given"),
        ("study.csv", "--given n --frequency-weight n", "--frequency-weight lists a column of --given"),
        ("study.csv", "--given x0 x1 dose site sex n", "no column to score"),
        ("study.csv", "--frequency-weight sex", "frequency.weight"),
        ("study.csv", "--frequency-weight dose", "frequency.weight"),
        ("folder", "--given site", "--given needs all rows at once"),
        ("folder", "--missing drop", "--missing drop needs all rows at once"),
    ],
)
def test_refusals(study, refusal, name, flags, message):
    assert re.search(message, refusal(saved(study, name), *flags.split()))
