"""The one place where an engine is picked."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import sys
from dataclasses import replace

import array_api_compat as compat
import numpy as np

from gpumi._arrays import HOST, Array, cuda_index, hold, is_on_host
from gpumi._engines.array_api import Engine
from gpumi._engines.chunked import ChunkedEngine
from gpumi._engines.entries import SparseEngine
from gpumi._engines.full_gpu import after_call, explaining_exhaustion, is_gpu_full
from gpumi._inputs.block import Block
from gpumi._inputs.chunked import ChunkedBlock
from gpumi._inputs.features import Features
from gpumi._inputs.options import Placement
from gpumi._inputs.sparse import SparseBlock

SMALL_INPUT = 1 << 19  # elements; below this the reference engine answers within milliseconds
WORTH_A_GPU = 1 << 24  # elements; below this the CPU is done before CUDA would have started

# Nanoseconds for each byte of host data, as measured on an H200 beside 16 cores; see docs/internals/gpu.md.
_CORE_NS, _CORE_NS_FOR_FLOATS = 0.24, 0.71  # one pass, on one core
_STAGED_NS, _PINNED_NS = 0.056, 0.018  # to cross the bus, which hides the GPU's own work
_PASSES_PER_VISIT = 4  # what a job on pairs of columns pays for its work, their encoding included


def choose_engine(features: Features, placement: Placement, work: int | None = None) -> Engine:
    """`work` is the number of elements the job will visit, if that is more than the input holds.

    Call it inside `call_scope`, until whose end the engine's GPU is the current one.
    """
    n_elements = max(sum(block.n_elements for block in features.blocks), 1)
    passes = _PASSES_PER_VISIT * work / n_elements if work else 1
    work = work or n_elements
    on_host = is_on_host(features.blocks[0].specimen)
    is_sparse = any(block.is_sparse for block in features.blocks)
    is_open = placement.device == "auto" and placement.engine in ("auto", "array_api") and on_host
    if is_open and (is_sparse or work < WORTH_A_GPU or not _gpu_is_faster(features, placement, passes)):
        placement = replace(placement, device=None)
    if isinstance(features.blocks[0], ChunkedBlock):  # Dask already runs a task on each of its threads
        on_workers = replace(placement, n_jobs=placement.n_jobs or 1, progress=False)
        return ChunkedEngine(functools.partial(choose_engine, placement=on_workers, work=work))
    may_use_cpu = placement.device == "auto" and placement.engine != "cuda"
    if may_use_cpu and is_gpu_full():
        placement = replace(placement, device="cpu")
        may_use_cpu = False
    name = placement.engine
    device = placement.device or ""
    if (name, device[:4]) in (("cuda", "cpu"), ("numba", "cuda")):
        raise ValueError(f"engine={name!r} cannot run on device={device!r}; leave one of the two out")
    hold(features.home.current())
    if name != "numba" and device != "cpu" and (engine := _gpu_engine(features, placement, work, may_use_cpu)):
        return engine
    if is_sparse:
        return host_engine(placement, work, features.n_columns)
    if may_use_cpu and not on_host:
        hold(explaining_exhaustion(may_use_cpu=True))
    if name == "array_api" or not (on_host or device == "cpu" or name == "numba"):
        space = HOST if device == "cpu" and not on_host else features.home
        is_own = not space.is_host and space.has("float64") and space.has("int64")
        return Engine(space, on_gpu=not on_host) if is_own else Engine(HOST)
    return host_engine(placement, work, features.n_columns)


def engine_for(block: Block, engine: Engine) -> Engine:
    """The call's engine, or its twin for sparse blocks, which a frame may hold beside dense ones."""
    if not isinstance(block, SparseBlock):
        return engine
    if engine.name == "cuda":
        from gpumi._engines.cuda.entries import CudaSparseEngine

        return CudaSparseEngine(engine)
    if engine.name != "numba":
        return SparseEngine(engine)
    from gpumi._engines.numba.entries import NumbaSparseEngine

    return NumbaSparseEngine(engine)


def _gpu_is_faster(features: Features, placement: Placement, passes: float) -> bool:
    """Whether the cores at hand would take longer over host data than the bus would."""
    if placement.engine == "array_api" or not importlib.util.find_spec("numba"):
        return True
    core_ns = n_bytes = 0.0
    for block in features.blocks:
        rate = _CORE_NS_FOR_FLOATS if block.dtype.kind == "f" else _CORE_NS
        core_ns += block.n_elements * block.dtype.itemsize * rate
        n_bytes += block.n_elements * getattr(block.specimen.dtype, "itemsize", block.dtype.itemsize)
    cpu_ns = passes * core_ns / placement.threads
    if cpu_ns > n_bytes * _STAGED_NS:
        return True
    return cpu_ns > n_bytes * _PINNED_NS and all(_is_pinned(block.values) for block in features.blocks)


def _is_pinned(values: Array) -> bool:
    """Whether the array is in pinned memory. Only PyTorch and CuPy pin any, so neither is imported to ask."""
    if compat.is_torch_array(values):
        return bool(values.is_pinned())
    if not (isinstance(values, np.ndarray) and sys.modules.get("cupy")):
        return False
    from gpumi._engines.cuda.availability import has_room, obstacle
    from gpumi._engines.cuda.transfer import is_pinned

    return not obstacle() and has_room(None) and is_pinned(values)


def host_engine(placement: Placement, work: int, n_columns: int = 0) -> Engine:
    name = placement.engine
    if name == "array_api" or (name == "auto" and work < SMALL_INPUT):
        return Engine(HOST)
    try:
        from gpumi._engines.numba.engine import NumbaEngine
    except ImportError as error:
        if name == "numba":
            raise ImportError(f"engine='numba' needs Numba (pip install numba): {error}") from error
        return Engine(HOST)
    return NumbaEngine(placement.threads, n_columns, always_compile=name == "numba")


def _gpu_engine(features: Features, placement: Placement, work: int, may_use_cpu: bool) -> Engine | None:
    """An engine on CuPy; None if the data is to be counted by its own library, or on the CPU."""
    name = placement.engine
    device = placement.device or ""
    values = features.blocks[0].specimen
    own = cuda_index(values)
    index = int(device[5:]) if device.startswith("cuda:") else own
    is_there = own is not None
    if is_there and index != own:
        raise ValueError(f"{features.argument} is on GPU {own}, not {device!r}; leave device out, or move the data")
    is_required = name == "cuda" or (device.startswith("cuda") and not is_there)
    if is_there:  # PyTorch's kernels need no compiling
        is_useful = name == "auto" and not (compat.is_torch_array(features.blocks[0].values) and work < SMALL_INPUT)
    else:
        is_useful = device == "auto" and is_on_host(values)
    if not (is_required or is_useful):
        return None

    from gpumi._engines.cuda.availability import gpu_space, has_room, obstacle

    if reason := obstacle(index):
        if is_required or (is_there and compat.is_cupy_array(values)):  # whose own library is the one at fault
            raise RuntimeError(f"{'engine' if name == 'cuda' else 'device'}='cuda' needs a working GPU, but {reason}")
        return None
    if not (is_required or is_there or has_room(index)):
        return None

    from gpumi._engines.cuda import pool
    from gpumi._engines.cuda.engine import CudaEngine

    space = gpu_space(index)
    hold(explaining_exhaustion(may_use_cpu=may_use_cpu))
    hold(space.current())
    after_call(lambda: pool.give_back(space.device.id))
    if name == "array_api":
        return Engine(space, on_gpu=True)
    column_bytes = features.n_rows * max(block.dtype.itemsize for block in features.blocks)
    engine = CudaEngine(space, placement.threads, 0 if is_there else column_bytes, may_use_cpu=may_use_cpu)
    hold(contextlib.closing(engine))
    return engine
