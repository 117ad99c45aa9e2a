"""Containers' limits, other libraries' odd arrays and versions, and skips that CI forbids."""

import contextlib
import os
import shutil
import subprocess
import sys
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpumi
from gpumi import _arrays, _machine
from gpumi._inputs.options import Placement
from tests.test_package import ROOT, run_python

V1 = "5:cpuset:/\n4:memory:/jobs/a\n3:cpu,cpuacct:/jobs/a\n0::/\n"
V2 = "0::/jobs/a\n"
NO_V1_LIMIT = 2**63 - 4096


def v1(folder, quota, memory):
    return {
        f"cpu/{folder}/cpu.cfs_quota_us": quota,
        f"cpu/{folder}/cpu.cfs_period_us": 50_000,
        f"memory/{folder}/memory.limit_in_bytes": memory,
    }


def v2(folder, quota, memory):
    return {f"{folder}/cpu.max": f"{quota} 50000", f"{folder}/memory.max": memory}


@pytest.fixture
def container(tmp_path, monkeypatch):
    """Sets up the files of control groups, on a machine of 64 cores and 64 GB."""
    monkeypatch.setattr(_machine, "_ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(os, "sysconf", {"SC_PAGE_SIZE": 1000, "SC_PHYS_PAGES": 64 * 10**6}.get, raising=False)

    def set_up(membership, limits):
        files = {f"sys/fs/cgroup/{name}": value for name, value in limits.items()}
        for name, value in (files | ({"proc/self/cgroup": membership.strip()} if membership else {})).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{value}\n")

    return set_up


CONTAINERS = {
    "no cgroups": ("", {}, 64, 64e9),
    "v1 unlimited": (V1, v1("jobs/a", -1, NO_V1_LIMIT), 64, 64e9),
    "v2 unlimited": (V2, v2("jobs/a", "max", "max"), 64, 64e9),
    "v1": (V1, v1("jobs/a", 125_000, 10**9) | v1("jobs/b", 1000, 1000), 3, 1e9),
    "v2": (V2, v2("jobs/a", 125_000, 10**9) | v2("jobs/b", 1000, 1000), 3, 1e9),
    "v1 mounted at its own group": (V1, v1(".", 200_000, 10**9), 4, 1e9),
    "v2 in a namespace": ("0::/", v2(".", 200_000, 10**9), 4, 1e9),
    "v1 limited above": (V1, v1("jobs/a", -1, 2 * 10**9) | v1("jobs", 100_000, 10**9), 2, 1e9),
    "v2 limited above": (V2, v2("jobs/a", 400_000, "max") | v2("jobs", 100_000, 10**9), 2, 1e9),
    "part of a core": (V2, v2("jobs/a", 5000, "max"), 1, 64e9),
    "more than the machine has": (V2, v2("jobs/a", 10**7, 10**12), 64, 64e9),
}


@pytest.mark.parametrize(("membership", "limits", "cores", "memory"), CONTAINERS.values(), ids=CONTAINERS)
def test_a_containers_limits(container, membership, limits, cores, memory):
    container(membership, limits)
    assert [Placement(n_jobs=n).threads for n in (None, -1, -2, 7)] == [cores, cores, max(cores - 1, 1), 7]
    assert _machine.usable_memory() == memory


def test_a_result_past_the_containers_memory_is_refused(container):
    container(V2, v2("jobs/a", "max", 5 * 10**8))
    with pytest.raises(MemoryError, match=r"may use 0\.5 GB"):
        gpumi.mutual_info_matrix(np.zeros((2, 10_000)))


def test_a_jax_older_than_0_8_that_is_merely_imported(monkeypatch):
    switched = []
    experimental = types.SimpleNamespace(enable_x64=lambda is_on: contextlib.nullcontext(switched.append(is_on)))
    monkeypatch.setitem(sys.modules, "jax", types.SimpleNamespace(Array=type("Array", (), {})))
    monkeypatch.setitem(sys.modules, "jax.experimental", experimental)
    assert gpumi.entropy(np.arange(2), base=2) == 1
    assert switched == [True]


SHARDED = """
import gpumi, jax, numpy as np
from gpumi.sklearn import MutualInfoSelector
from jax.sharding import AxisType, NamedSharding, PartitionSpec

rng = np.random.default_rng(0)
y = rng.integers(0, 2, 40)
X = 2**32 * (y[:, None] * [0, 1] + rng.integers(0, 2, (40, 2)))
for kind, axes in [(AxisType.Auto, ["d"]), (AxisType.Explicit, [None, "d"]), (AxisType.Explicit, [])]:
    mesh = jax.make_mesh((2,), ("d",), (kind,))
    with jax.enable_x64(True):
        wide = jax.device_put(X, NamedSharding(mesh, PartitionSpec(*axes)))
        target = jax.device_put(y, NamedSharding(mesh, PartitionSpec("d")))
    halves = jax.device_put((y + 1).astype(jax.numpy.bfloat16), target.sharding)
    jax.set_mesh(None if axes == [] else mesh)
    assert np.array_equal(gpumi.mutual_info(wide, target), gpumi.mutual_info(X, y))
    assert np.isclose(gpumi.entropy(halves), gpumi.entropy(y))
    assert gpumi.Accumulator().update(wide, target, sample_weight=halves).scores().top(1) == ["x1"]
    assert np.array_equal(MutualInfoSelector(k=1).fit_transform(wide, target), X[:, 1:])
"""


@pytest.mark.slow
def test_jax_arrays_on_several_devices():
    pytest.importorskip("jax")
    run_python("-c", SHARDED, env=os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"})


@pytest.mark.parametrize("refusal", [BufferError, ValueError])
def test_a_device_that_dlpack_cannot_name(rng, monkeypatch, refusal):
    torch = pytest.importorskip("torch")

    def refuse(_):
        raise refusal("unknown device")

    monkeypatch.setattr(torch.Tensor, "__dlpack_device__", refuse)
    X, y = rng.normal(size=(100, 3)), rng.integers(0, 2, 100)
    assert_allclose(gpumi.mutual_info(torch.asarray(X), y), gpumi.mutual_info(X, y), atol=1e-12)


@pytest.mark.parametrize("engine", ["array_api", "numba"])
def test_tensors_with_the_negative_bit(rng, engine):
    torch = pytest.importorskip("torch")
    X, y = rng.normal(size=(100, 3)), rng.normal(size=100)
    wide, target = (torch.asarray(-1j * each).conj().imag for each in (X, y))
    assert wide.is_neg()
    assert_allclose(_arrays.to_host(wide), X)
    assert_allclose(gpumi.bin_edges(wide, engine=engine).values, gpumi.bin_edges(X).values)
    assert_allclose(gpumi.mutual_info(wide, target, engine=engine), gpumi.mutual_info(X, y), atol=1e-12)


SKIPS = {
    "test_at_import.py": "pytest.importorskip('absent_package')",
    "test_inside.py": """
@pytest.fixture
def package(): return pytest.importorskip('absent_package')
def test_fixture(package): pass
def test_body(): pytest.importorskip('absent_package')
@pytest.mark.skipif(True, reason='absent_package is not installed')
def test_marked(): pass
def test_other_reason(): pytest.skip('there is no GPU')
""",
}


@pytest.mark.parametrize(("setting", "summary"), [("1", "1 failed, 1 skipped, 3 errors in"), ("", "\n5 skipped in")])
@pytest.mark.slow
def test_ci_forbids_skips_for_a_missing_package(tmp_path, setting, summary):
    shutil.copy(ROOT / "tests/conftest.py", tmp_path)
    for name, code in SKIPS.items():
        (tmp_path / name).write_text(f"import pytest\n{code}")
    command = [sys.executable, "-m", "pytest", "-q", "--continue-on-collection-errors"]
    environment = os.environ | {"GPUMI_REQUIRE_ALL": setting, "PYTHONPATH": str(ROOT)}
    assert summary in subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True).stdout
