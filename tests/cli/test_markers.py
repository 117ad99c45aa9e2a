import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpumi
from gpumi.cli import main


@pytest.fixture
def cells(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kind = rng.choice(["B", "NK", "T"], 400)
    rates = {"up": 0.3 + 2 * (kind == "B"), "off": 4.0 * (kind != "B"), "flat": np.ones(400)}
    frame = pd.DataFrame({name: rng.poisson(rate) for name, rate in rates.items()}).assign(kind=kind)
    frame["ill"] = np.where(rng.random(400) < 0.2, np.nan, frame.flat > 1)
    frame.to_csv("cells.csv", index=False)
    return frame


def rows(capsys, *flags):
    assert main(["markers", *flags, "--format", "json"]) == 0
    return pd.DataFrame(json.loads(capsys.readouterr().out))


def test_one_target_gives_each_class_its_markers(cells, capsys):
    got, want = rows(capsys, "cells.csv", "--target", "kind"), gpumi.score_targets(cells, "kind").to_pandas()
    pd.testing.assert_frame_equal(got, want, check_dtype=False)
    best = rows(capsys, "cells.csv", "--target", "kind", "--top", "1", "--direction", "up")
    assert best[["target", "feature", "direction"]].to_numpy().tolist() == [
        ["B", "up", 1],
        ["NK", "off", 1],
        ["T", "off", 1],
    ]


@pytest.mark.parametrize("file", ["cells.csv", "cells.parquet"])
def test_several_targets_keep_each_other_s_rows(cells, capsys, file):
    cells.to_parquet("cells.parquet")
    got, want = rows(capsys, file, "--target", "ILL", "kind"), gpumi.score_targets(cells, ["ill", "kind"]).to_pandas()
    pd.testing.assert_frame_equal(got, want, check_dtype=False)


def test_it_writes_a_table_and_a_heat_map(cells, capsys):
    assert main(["markers", "cells.csv", "--target", "kind", "--given", "flat", "--plot", "map.svg"]) == 0
    assert capsys.readouterr().out.startswith("3 features against 3 targets; scores in nats; held fixed: flat\n")
    assert "<image" in Path("map.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["kind", "kind"], "--target lists the target"), (["kind", "ill", "--ignore", "ill"], "--ignore lists")],
)
def test_a_column_has_one_role(cells, capsys, flags, message):
    assert main(["markers", "cells.csv", "--target", *flags]) == 2
    assert message in capsys.readouterr().err
