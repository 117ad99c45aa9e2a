"""The one place where an engine is picked."""

from __future__ import annotations

from gpumi._arrays import HOST, Space, is_on_host
from gpumi._engines.array_api import Engine
from gpumi._inputs.features import Features
from gpumi._inputs.options import Placement

SMALL_INPUT = 1 << 19  # elements; below this the reference engine answers within milliseconds


def choose_engine(features: Features, placement: Placement, work: int | None = None) -> Engine:
    """`work` is the number of elements the job will visit, if that is more than the input holds."""
    name, device = placement.engine, placement.device or ""
    on_host = is_on_host(features.blocks[0].values)
    if name == "cuda" or device.startswith("cuda"):
        raise RuntimeError("the CUDA engine is not available")
    if name == "array_api" or not (on_host or device == "cpu" or name == "numba"):
        return _array_api_engine(HOST if device == "cpu" and not on_host else features.home, on_gpu=not on_host)
    if name == "auto" and (work or features.n_rows * features.n_columns) < SMALL_INPUT:
        return Engine(HOST)
    try:
        from gpumi._engines.numba.engine import NumbaEngine
    except ImportError as error:
        if name == "numba":
            raise ImportError(f"engine='numba' needs Numba (pip install numba): {error}") from error
        return Engine(HOST)
    return NumbaEngine(placement.threads, always_compile=name == "numba")


def _array_api_engine(space: Space, *, on_gpu: bool) -> Engine:
    if space.is_host or not (space.has("float64") and space.has("int64")):
        return Engine(HOST)
    return Engine(space, on_gpu=on_gpu)
