"""A GPU that is short of memory, and memory that goes back to other libraries."""

import gc
import inspect
from functools import partial

import pytest
from numpy.testing import assert_allclose

import gpumi
from gpumi._engines import choose
from tests.cuda.emulator import machine, runtime

CALLS = {
    "bin_edges": lambda X, y, **where: gpumi.bin_edges(X, **where).values,
    "conditional_entropy": partial(gpumi.conditional_entropy, bins=4),
    "contingency": lambda X, y, **where: gpumi.contingency(X, y, **where).counts,
    "discretize": lambda X, y, **where: gpumi.discretize(X, **where),
    "entropy": lambda X, y, **where: gpumi.entropy(X, bins=4, **where),
    "information_content": lambda X, y, **where: gpumi.information_content(X, bins=4, **where),
    "joint": lambda X, y, **where: gpumi.joint(X[:, :2], bins=3, **where),
    "joint_entropy": partial(gpumi.joint_entropy, bins=4),
    "mutual_info": gpumi.mutual_info,
    "mutual_info_matrix": lambda X, y, **where: gpumi.mutual_info_matrix(X, **where),
    "score_features": lambda X, y, **where: gpumi.score_features(X, y, **where).scores,
    "select_features": lambda X, y, **where: gpumi.select_features(X, y, 2, **where).scores,
    "top_pairs": lambda X, y, **where: gpumi.top_pairs(X, y, 2, **where).scores,
    "Accumulator": lambda X, y, **where: gpumi.Accumulator(**where).update(X, y).scores().scores,
    "TargetAccumulator": lambda X, y, **where: gpumi.TargetAccumulator(**where).update(X, y).scores().scores,
    "explain": lambda X, y, **where: gpumi.explain(X, y, 0, **where).information,
    "mutual_info_network": lambda X, y, **where: gpumi.mutual_info_network(X[:, [0, 0, 1]], **where).scores,
    "score_targets": lambda X, y, **where: gpumi.score_targets(X, y, **where).scores,
}


@pytest.fixture
def data(emulated, rng, monkeypatch):
    """On a GPU that is known to work, and that `device="auto"` would take."""
    monkeypatch.setattr(choose, "WORTH_A_GPU", 0)
    monkeypatch.setattr(choose, "_STAGED_NS", 0)
    gpumi.entropy([0, 1], device="cuda")
    machine.launches.clear()
    y = rng.integers(0, 2, 600)
    return rng.normal(size=(600, 6)) + y[:, None], y


def test_every_call_that_takes_a_device_is_tried_here():
    public = {name: getattr(gpumi, name) for name in gpumi.__all__}
    assert set(CALLS) == {name for name, each in public.items() if "device" in inspect.signature(each).parameters}


@pytest.mark.parametrize("name", CALLS)
def test_auto_starts_over_on_the_cpu_when_the_gpu_fills_up(data, name):
    machine.leave_free(0, admit=False)
    with pytest.raises(MemoryError, match="GPU is out of memory"):
        CALLS[name](*data, device="cuda")
    assert_allclose(CALLS[name](*data, device="auto"), CALLS[name](*data), rtol=0, atol=1e-12)


def test_auto_may_lose_the_gpu_after_any_kernel(data):
    class FillingUp(list):
        def append(self, name):
            super().append(name)
            if len(self) == last:
                machine.hidden_bytes = machine.memory_bytes

    want = CALLS["select_features"](*data, device="auto")
    assert machine.launches
    for last in range(1, len(machine.launches) + 1):
        machine.launches, machine.hidden_bytes = FillingUp(), 0
        assert_allclose(CALLS["select_features"](*data, device="auto"), want, rtol=0, atol=1e-12)
        assert len(machine.launches) >= last


def test_a_stream_goes_on_when_the_gpu_fills_up(data):
    streams = [gpumi.Accumulator(buffer_rows=100, device=device).update(*data) for device in ("auto", "cpu")]
    assert machine.launches
    machine.leave_free(0, admit=False)
    got, want = (stream.update(*data).scores() for stream in streams)
    assert got.n_rows == 1200
    assert_allclose(got.scores, want.scores, rtol=0, atol=1e-12)


def test_dask_and_the_metrics_go_on_when_the_gpu_fills_up(data):
    from gpumi.sklearn import mutual_info_score

    X, y = data
    chunked = pytest.importorskip("dask.array").from_array(X, (300, 6))
    machine.leave_free(0, admit=False)
    assert_allclose(CALLS["score_features"](chunked, y, device="auto"), CALLS["score_features"](X, y), atol=1e-12)
    assert mutual_info_score(y, y, device="auto") == pytest.approx(gpumi.entropy(y))


def test_auto_passes_over_a_gpu_that_is_nearly_full_until_it_has_room(data):
    machine.leave_free(10**7)
    assert_allclose(gpumi.mutual_info(*data, device="auto"), gpumi.mutual_info(*data))
    assert not machine.launches
    machine.leave_free(10**9)
    gpumi.mutual_info(*data, device="auto")
    assert machine.launches


def test_a_gpu_too_full_to_start_on_is_tried_again(emulated, monkeypatch):
    def refuse(*_):
        raise runtime.CUDARuntimeError("cudaErrorMemoryAllocation: out of memory")

    monkeypatch.setattr(choose, "WORTH_A_GPU", 0)
    monkeypatch.setattr(choose, "_STAGED_NS", 0)
    with monkeypatch.context() as full:
        full.setattr(runtime.Device, "__enter__", refuse)
        assert gpumi.entropy([0, 1], base=2, device="auto") == 1
        for keywords in ({"device": "cuda"}, {"device": "auto", "engine": "cuda"}):
            with pytest.raises(MemoryError, match="GPU is out of memory"):
                gpumi.entropy([0, 1], **keywords)
    gpumi.entropy([0, 1], device="auto")
    assert machine.launches


def test_other_errors_are_not_taken_for_a_full_gpu(data, emulated, monkeypatch):
    def fail(*_):
        raise runtime.CUDARuntimeError("cudaErrorIllegalAddress: an illegal memory access was encountered")

    monkeypatch.setattr(emulated, "zeros", fail)
    with pytest.raises(RuntimeError, match="illegal"):
        gpumi.mutual_info(*data, device="auto")


@pytest.mark.parametrize("is_weighted", [False, True])
def test_a_sort_without_scratch_memory_takes_fewer_columns(data, rng, monkeypatch, is_weighted):
    X, y = data
    keywords = {"sample_weight": rng.random(len(y)) if is_weighted else None}
    want = gpumi.mutual_info(X, y, **keywords)
    monkeypatch.setattr("gpumi._engines.cuda.engine.can_select", lambda *_: False)  # as for very many bins
    monkeypatch.setattr("gpumi._engines.cuda.launch.can_sort", lambda *_: False)  # as for long columns
    machine.sort_bytes = X.nbytes // 2
    assert_allclose(gpumi.mutual_info(X, y, device="cuda", **keywords), want, rtol=0, atol=1e-12)
    machine.sort_bytes = 0
    assert_allclose(gpumi.mutual_info(X, y, device="auto", **keywords), want, rtol=0, atol=1e-12)
    with pytest.raises(MemoryError, match="GPU is out of memory"):
        gpumi.mutual_info(X, y, device="cuda", **keywords)


@pytest.mark.parametrize("name", CALLS)
def test_a_large_call_gives_the_pools_memory_back(data, monkeypatch, name):
    gc.collect()
    before = machine.used_bytes
    monkeypatch.setattr("gpumi._engines.cuda.pool._KEPT_BYTES", 0)
    CALLS[name](*data, device="cuda")
    assert machine.launches
    assert machine.used_bytes == before  # with no help from the collector of cycles
    n_rows, n_columns = data[0].shape
    scores = 14 * 8 * n_columns  # which a result keeps for its p-values, and has only now let go of
    kept = {"score_features": scores, "Accumulator": scores, "select_features": scores + 4 * n_rows}
    kept |= dict.fromkeys(["score_targets", "TargetAccumulator"], 1 << 14)  # their tables, and what chance gives
    assert machine.pooled_bytes <= kept.get(name, 0)


def test_a_small_call_leaves_the_pool_warm(data):
    gpumi.mutual_info(*data, device="cuda")
    assert machine.pooled_bytes >= data[0].nbytes
