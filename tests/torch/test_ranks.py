"""merge_ranks."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gpumi
from tests.streaming.feeding import assert_near, assert_same

torch = pytest.importorskip("torch")
from gpumi.torch import merge_ranks  # noqa: E402

RANK = """
import sys, numpy as np, torch
from gpumi.torch import accumulate_layers, merge_ranks
rank = int(sys.argv[1])
torch.distributed.init_process_group("gloo", sys.argv[2], rank=rank, world_size=2)
X, y = (torch.as_tensor(np.load(name)).chunk(2)[rank] for name in ("X.npy", "y.npy"))
own = accumulate_layers(torch.nn.Identity(), zip(X.split(500), y.split(500)), "", buffer_rows=4000)[""]
merge_ranks(own).save(f"{rank}.npz")
torch.distributed.destroy_process_group()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface of Linux")
@pytest.mark.slow
def test_two_ranks(rng, tmp_path):
    y = np.repeat(np.arange(4), 5000)  # each rank has classes of its own
    X = np.c_[rng.normal(size=len(y)) + y, rng.normal(size=len(y)), rng.integers(0, 3, len(y)) + y]
    np.save(tmp_path / "X.npy", X)
    np.save(tmp_path / "y.npy", y)
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(Path(gpumi.__file__).parents[1])}
    store = (tmp_path / "store").as_uri()
    ranks = [
        subprocess.Popen([sys.executable, "-c", RANK, rank, store], cwd=tmp_path, env=environment) for rank in "01"
    ]
    try:
        assert [rank.wait(180) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    first, second = (gpumi.Accumulator.load(tmp_path / f"{rank}.npz").scores() for rank in "01")
    want = gpumi.score_features(X, y)
    assert_same(first, second, 0)
    assert_near(first, want)
    assert first.scores[2] == pytest.approx(want.scores[2], abs=1e-12)


def test_one_process_needs_no_group():
    assert merge_ranks(gpumi.Accumulator().update([0, 1], [0, 1])).scores().n_rows == 2
