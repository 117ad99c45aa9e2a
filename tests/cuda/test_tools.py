"""`gpumi check`, the GPU benchmark and ci/gpu, as far as they can go without a GPU."""

import importlib
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from gpumi import cli
from tests.cuda.emulator import machine

ROOT = Path(__file__).parents[2]


@pytest.fixture
def check(emulated, monkeypatch, capsys):
    """Runs the command without PyTorch, JAX and Numba, which other tests compare with the reference."""
    monkeypatch.setitem(sys.modules, "gpumi._engines.numba.engine", None)
    monkeypatch.setitem(sys.modules, "gpumi.cli.check", None)
    del sys.modules["gpumi.cli.check"]  # it is imported afresh beside the emulated CuPy, and dropped afterwards
    fresh = importlib.import_module("gpumi.cli.check")
    library = fresh._library
    monkeypatch.setattr(fresh, "_library", lambda name: None if name in ("torch", "jax") else library(name))
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    machine.n_devices = 1
    return lambda: (cli.main(["check"]), capsys.readouterr().out)


def test_check_lists_each_device_with_its_engine(check):
    status, printed = check()
    assert status == 0, printed
    assert re.search(r"numpy \d.*cuda:0 +emulated GPU, sm_90", printed, re.DOTALL)
    rows = re.findall(r"(.+?) +(\w+) +ok, within", printed)
    assert rows == [("NumPy", "array_api"), ("NumPy, device='cuda:0'", "cuda"), ("CuPy on cuda:0", "cuda")]


def test_check_says_why_there_is_no_gpu(check):
    machine.n_devices = 0
    status, printed = check()
    assert status == 0
    assert "cuda    not available: no NVIDIA driver" in printed


@pytest.mark.parametrize(
    ("wrong", "verdict"),
    [("counts[i] = i < 512;", r"WRONG by .* \(3 levels\)"), ("counts[i] =;", r"FAILED \(3 levels\)")],
)
def test_check_fails_where_an_engine_does(check, monkeypatch, wrong, verdict):
    from gpumi._engines.cuda import kernel

    right = kernel.source
    planted = {"packed.cu": right("packed.cu").replace("counts[i] = 0;", wrong)}
    monkeypatch.setattr(kernel, "source", lambda file: planted.get(file) or right(file))
    status, printed = check()
    assert status == 1
    assert re.search(f"CuPy on cuda:0 +cuda +{verdict}", printed)


@pytest.fixture
def benchmark(emulated):
    """Its globals, with one call for each timing."""
    names = runpy.run_path(str(ROOT / "benchmarks/gpu.py"))["main"].__globals__
    names["milliseconds"] = lambda call: (call(), 3.0)[1]
    return names


def test_the_benchmark_runs_on_small_shapes(benchmark, capsys):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    benchmark.update(POOL=997, BATCH=80, as_bfloat16=lambda bits: bits.view(bfloat16))
    for workloads in (benchmark["ON_THE_DEVICE"], benchmark["ON_THE_HOST"]):
        workloads.update({name: each._replace(shape=(200, 8)) for name, each in workloads.items()})
    benchmark["main"](copy_bytes=1000)
    printed = capsys.readouterr().out
    assert all(re.search(f"{name} +200 x 8 +3.00 ms", printed) for name in benchmark["ON_THE_DEVICE"])
    assert all(each in printed for each in ("2.8 ms missed", "50 ms met", "of the bus", "pinned transfer"))


def test_the_benchmark_skips_what_does_not_fit(benchmark, capsys):
    benchmark["POOL"] = 997
    machine.leave_free(10**8)
    benchmark["ON_THE_DEVICE"]["large"] = benchmark["Workload"](None, benchmark["normal"], (10_000, 10_000), 2)
    benchmark["main"](["large"], copy_bytes=1000)
    assert "skipped: it does not fit" in capsys.readouterr().out


@pytest.mark.skipif(sys.platform != "linux", reason="ci/gpu is for Linux")
def test_ci_gpu_refuses_to_pass_without_a_gpu(tmp_path):
    settings = {"PYTHON": sys.executable, "CUDA_VISIBLE_DEVICES": "", "LOGS": str(tmp_path)}
    done = subprocess.run([ROOT / "ci/gpu"], env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode != 0
    assert re.match("ci/gpu: (cannot import|no NVIDIA driver)", done.stderr)
