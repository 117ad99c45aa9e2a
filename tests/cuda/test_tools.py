"""`gpumi check`, the GPU benchmark and ci/gpu, as far as they can go without a GPU."""

import importlib
import os
import re
import runpy
import subprocess
import sys
from collections import namedtuple
from pathlib import Path

import pytest

from gpumi import cli
from tests.cuda.card import most_telling_first
from tests.cuda.emulator import machine

ROOT = Path(__file__).parents[2]
Item = namedtuple("Item", "nodeid name")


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
    ("broken", "right", "wrong", "verdict"),
    [
        ("packed.cu", "counts[i] = 0;", "counts[i] = i < 512;", r"WRONG by .* \(3 levels\)"),
        ("packed.cu", "counts[i] = 0;", "counts[i] =;", r"FAILED \(3 levels\)"),
        ("picker.cu", "count(w, mask.w)", "count(z, mask.w)", r"WRONG by .* \(selection\)"),
        ("finish.cu", "p_values[column] =", "p_values[column] = 1e-4 +", r"WRONG by .* \(p-values\)"),
        ("entries.cu", "classes ? classes[row] : 0", "0", r"WRONG by .* \(sparse\)"),
    ],
)
def test_check_fails_where_an_engine_does(check, monkeypatch, broken, right, wrong, verdict):
    from gpumi._engines.cuda import kernel

    source = kernel.source
    monkeypatch.setattr(kernel, "source", lambda file: source(file).replace(right, wrong if file == broken else right))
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
    status = benchmark["main"](copy_bytes=1000)
    printed = capsys.readouterr().out
    assert status == 0, printed
    assert all(re.search(f"{name} +200 x 8 +3.00 ms", printed) for name in benchmark["ON_THE_DEVICE"])
    assert all(each in printed for each in ("2.8 ms missed", "50 ms met", "of the bus", "pinned transfer"))


def test_the_benchmark_skips_what_does_not_fit(benchmark, capsys):
    benchmark["POOL"] = 997
    machine.leave_free(10**8)
    benchmark["ON_THE_DEVICE"]["large"] = benchmark["Workload"](None, benchmark["normal"], (10_000, 10_000), 2)
    benchmark["main"](["large"], copy_bytes=1000)
    assert "skipped: it does not fit" in capsys.readouterr().out


def test_the_benchmark_goes_on_after_a_failure(benchmark, capsys):
    def wrong(X, y):
        raise AssertionError("wrong scores")

    for name, job in (("trial 1", wrong), ("trial 2", benchmark["matrix"])):
        benchmark["ON_THE_DEVICE"][name] = benchmark["Workload"](job, benchmark["levels"](3), (200, 8), 2)
    assert benchmark["main"](["trial"], copy_bytes=1000) == 1
    assert re.search("trial 1 .*FAILED.*wrong scores.*trial 2 .*3.00 ms.*1 failed", capsys.readouterr().out, re.DOTALL)


def test_on_a_card_each_test_runs_once_before_any_runs_again():
    wanted = [
        "tests/cuda/test_a.py::test[gpu-cupy-1]",
        "tests/api/test_b.py::test[gpu-cupy]",
        "tests/cuda/test_a.py::test[gpu-cupy-2]",
        "tests/api/test_b.py::test[gpu-torch]",
        "tests/api/test_b.py::test[gpu-cupy-array-api]",
    ]
    items = [Item(wanted[place], wanted[place].partition("::")[2]) for place in (4, 3, 1, 0, 2)]
    assert [item.nodeid for item in most_telling_first(items)] == wanted


@pytest.mark.skipif(sys.platform != "linux", reason="ci/gpu is for Linux")
def test_ci_gpu_refuses_to_pass_without_a_gpu(tmp_path):
    settings = {"PYTHON": sys.executable, "CUDA_VISIBLE_DEVICES": "", "LOGS": str(tmp_path)}
    done = subprocess.run([ROOT / "ci/gpu"], env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode != 0
    assert re.match("ci/gpu: (cannot import|no NVIDIA driver)", done.stderr)
