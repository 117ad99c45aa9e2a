"""`gpumi check`: what is installed, which engine each device would use, and whether it counts rightly there."""

from __future__ import annotations

import importlib
import os
import platform
from collections.abc import Callable, Iterator
from functools import partial
from importlib import metadata
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

import gpumi
from gpumi._arrays import Array, HostArray, call_scope, to_host
from gpumi._engines.choose import WORTH_A_GPU, choose_engine
from gpumi._engines.cuda.availability import gpu_space, obstacle
from gpumi._inputs.options import Placement
from gpumi._inputs.read import read_features

_PACKAGES = ("numpy", "array-api-compat", "numba", "cupy", "cupy-cuda12x", "cupy-cuda13x", "torch", "jax")
_TOLERANCES = {8: 1e-12, 4: 1e-5}  # by the size of the widest float that a library returns


class Place(NamedTuple):
    """Where a user might keep data, and ask for it to be counted."""

    label: str
    convert: Callable[[HostArray], Array]
    device: str | None = None


class Case(NamedTuple):
    label: str
    call: Callable[..., Array]
    X: HostArray
    needs_tuned_engine: bool = False
    tolerance: float = 0.0  # for results that engines work out in different ways


def main() -> int:
    """Prints the report. Returns 1 if an engine failed or gave other results than the reference, else 0."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX would leave the others no GPU memory
    print(f"gpumi {gpumi.__version__}, Python {platform.python_version()}, {platform.system()} {platform.machine()}")
    print(", ".join(_versions()))
    print(f"\ncpu     {Placement().threads} threads")
    reason = obstacle()
    gpus = [] if reason else _describe_gpus()
    for index, description in enumerate(gpus):
        print(f"cuda:{index:<2} {description}")
    if reason:
        print(f"cuda    not available: {reason}")

    cases = list(_cases())
    references = [case.call(case.X, engine="array_api") for case in cases]
    print(f"\n{'data':<26}{'engine':<11}against the reference, in {len(cases)} cases")
    n_failures = 0
    for place in _places(len(gpus)):
        engine, is_right, verdict = _compare(place, cases, references)
        n_failures += not is_right
        print(f"{place.label:<26}{engine:<11}{verdict}", flush=True)
    return int(n_failures > 0)


def _versions() -> Iterator[str]:
    for name in _PACKAGES:
        try:
            yield f"{name} {metadata.version(name)}"
        except metadata.PackageNotFoundError:
            continue


def _describe_gpus() -> list[str]:
    import cupy as cp

    major, minor = divmod(cp.cuda.runtime.driverGetVersion() // 10, 100)
    gpus = map(cp.cuda.runtime.getDeviceProperties, range(cp.cuda.runtime.getDeviceCount()))
    return [
        f"{gpu['name'].decode()}, sm_{gpu['major']}{gpu['minor']}, {gpu['totalGlobalMem'] / 1e9:.0f} GB, "
        f"driver for CUDA {major}.{minor}"
        for gpu in gpus
    ]


def _places(n_gpus: int) -> Iterator[Place]:
    yield Place("NumPy", np.asarray)
    for index in range(n_gpus):
        yield Place(f"NumPy, device='cuda:{index}'", np.asarray, f"cuda:{index}")
        yield Place(f"CuPy on cuda:{index}", gpu_space(index).put)
    if torch := _library("torch"):
        accelerators = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
        for device in ["cpu", *accelerators, *["mps"] * torch.backends.mps.is_available()]:
            yield Place(f"PyTorch on {device}", partial(torch.asarray, device=device))
    if jax := _library("jax"):
        for device in jax.local_devices():
            yield Place(f"JAX on {device.platform}:{device.id}", partial(jax.device_put, device=device))


def _library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


def _cases() -> Iterator[Case]:
    """One for each family of kernels."""
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, 700)
    few, many = (rng.integers(0, levels, (len(y), 301), dtype=np.uint8) for levels in (3, 32))
    floats = rng.standard_normal((len(y), 64), dtype=np.float32)
    floats[::9, ::3] = np.nan
    scores = partial(gpumi.mutual_info, y=y)
    yield Case("3 levels", scores, few)
    yield Case("32 levels", scores, many)
    yield Case("F order", scores, np.asfortranarray(many))
    yield Case("floats", scores, floats)
    yield Case("subnormals", scores, floats * np.float32(1e-41), needs_tuned_engine=True)
    yield Case("heavy values", scores, np.clip(floats, 0, 1.5))
    yield Case("300 classes", partial(gpumi.mutual_info, y=rng.integers(0, 300, len(y)), discrete_y=True), floats)
    yield Case("strata", partial(scores, given=rng.integers(0, 40, len(y))), np.asfortranarray(many))
    yield Case("weights", partial(scores, sample_weight=rng.random(len(y))), floats)
    yield Case("pairs", gpumi.mutual_info_matrix, few[:, :64].copy())
    yield Case("sparse", lambda X, **where: scores(csr_array(to_host(X)), **where), few)
    yield Case("p-values", lambda X, **where: gpumi.score_features(X, y, **where).p_values, floats, tolerance=1e-5)
    yield Case("selection", lambda X, **where: gpumi.select_features(X, y, 3, **where).scores, few, tolerance=1e-9)


def _compare(place: Place, cases: list[Case], references: list[HostArray]) -> tuple[str, bool, str]:
    """The engine that a large input would get, whether it is right, and a line that says so."""
    engine = "?"
    label = "starting"
    largest = 0.0
    try:
        with call_scope():
            features = read_features(place.convert(cases[0].X), "X")
            engine = choose_engine(features, Placement(place.device), WORTH_A_GPU).name
        for (label, call, X, needs_tuned_engine, tolerance), reference in zip(cases, references, strict=True):
            if needs_tuned_engine and engine == "array_api":
                continue
            result = to_host(call(place.convert(X), engine=engine, device=place.device))
            difference = float(np.abs(result - reference).max())
            if not difference <= max(_TOLERANCES[result.itemsize], tolerance):
                return engine, False, f"WRONG by {difference:.1e} ({label})"
            largest = max(largest, difference)
    except Exception as error:  # one broken device should not hide the others
        return engine, False, f"FAILED ({label}): {type(error).__name__}: {error}"
    return engine, True, f"ok, within {largest:.0e}"
