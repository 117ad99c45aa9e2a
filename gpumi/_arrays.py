"""Where arrays live, and the few operations that the array API standard lacks."""

from __future__ import annotations

import contextlib
import importlib
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeAlias

import array_api_compat as compat
import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = Any  # of any array-API library
HostArray: TypeAlias = NDArray[Any]

_DLPACK_HOST = (1, 3)  # ordinary and pinned memory
_DLPACK_CUDA = (2, 13)  # device and managed memory
_DTYPES = ("bool", "float32", "float64", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)))
_HOST_DTYPES = frozenset(map(np.dtype, _DTYPES))
_PINNED_BYTES = 1 << 16, 1 << 26
_CALL: ContextVar[contextlib.ExitStack | None] = ContextVar("gpumi_call", default=None)


def slices(length: int, step: int) -> Iterator[slice]:
    """Consecutive slices that cover `length`, each of at most `step` (and at least one) items."""
    step = max(step, 1)
    return (slice(start, min(start + step, length)) for start in range(0, length, step))


def is_on_host(array: Array) -> bool:
    return isinstance(array, np.ndarray) or _dlpack_device(array)[0] in _DLPACK_HOST


def cuda_index(array: Array) -> int | None:
    """The number of the NVIDIA GPU that holds `array`, if one does."""
    kind, index = _dlpack_device(array)
    return int(index) if kind in _DLPACK_CUDA else None


def _dlpack_device(array: Array) -> tuple[int | None, int]:
    try:
        kind, index = array.__dlpack_device__()
    except (BufferError, ValueError):  # a device that its library does not name, such as a TPU
        return None, 0
    return kind, index


def unsharded(array: Array) -> Array:
    """A JAX array that spans devices, gathered on the host, since no one device may hold it. Others as they are."""
    return to_host(array) if compat.is_jax_array(array) and hasattr(compat.device(array), "device_set") else array


def to_host(array: Array) -> HostArray:
    """`array` as a NumPy array; without a copy if it is in host memory."""
    if isinstance(array, np.ndarray | np.generic):
        return np.asanyarray(array)
    if compat.is_cupy_array(array):
        return np.asarray(array.get(out=_pinned_like(array)))
    if compat.is_torch_array(array):
        return np.asarray(array.numpy(force=True))
    if compat.is_jax_array(array):
        return np.asarray(array)
    return np.from_dlpack(array, device="cpu")


def _pinned_like(array: Array) -> HostArray | None:
    """A GPU fills pinned memory several times as fast. CuPy keeps it in a pool, so huge arrays go without."""
    if not _PINNED_BYTES[0] <= array.nbytes <= _PINNED_BYTES[1]:
        return None
    memory = sys.modules["cupy"].cuda.alloc_pinned_memory(array.nbytes)
    return np.ndarray(array.shape, array.dtype, memory)


def copy_of(array: Array) -> Array:
    """A copy of the array on its own device, made in one call of its library."""
    if compat.is_torch_array(array):
        return array.clone()
    if compat.is_cupy_array(array):
        with array.device:
            return array.copy()
    return compat.array_namespace(array).astype(array, array.dtype, copy=True)


def host_dtype(array: Array) -> np.dtype[Any] | None:
    """The NumPy twin of an array's dtype; None for those outside the standard, such as bfloat16."""
    if isinstance(array.dtype, np.dtype):
        return array.dtype if array.dtype in _HOST_DTYPES or array.dtype.newbyteorder("=") in _HOST_DTYPES else None
    xp = Space.of(array).xp
    return next((np.dtype(name) for name in _DTYPES if array.dtype == getattr(xp, name, None)), None)


@contextlib.contextmanager
def call_scope() -> Iterator[None]:
    """The scope of one call's work, in this thread only. It lifts JAX's 32-bit default, and ends what is `held`."""
    with contextlib.ExitStack() as stack:
        stack.callback(_CALL.reset, _CALL.set(stack))
        if jax := sys.modules.get("jax"):
            switches = jax if hasattr(jax, "enable_x64") else importlib.import_module("jax.experimental")  # before 0.8
            stack.enter_context(switches.enable_x64(True))
        yield


def hold(context: contextlib.AbstractContextManager[Any]) -> None:
    """Stay in `context` until the enclosing `call_scope` ends; outside one, do nothing."""
    if (stack := _CALL.get()) is not None:
        stack.enter_context(context)


@dataclass(frozen=True)
class Space:
    """An array namespace and one of its devices."""

    xp: Any
    device: Any

    @staticmethod
    def of(array: Array) -> Space:
        if isinstance(array, np.ndarray | np.generic):
            return HOST
        if compat.is_cupy_array(array) and (xp := sys.modules.get("array_api_compat.cupy")):
            return Space(xp, array.device)  # a call on a GPU asks this often, and the general way is slow
        return Space(compat.array_namespace(array), compat.device(array))

    @property
    def is_host(self) -> bool:
        return self.xp is np

    def current(self) -> contextlib.AbstractContextManager[Any]:
        """A context to compute in: CuPy ignores `device=`, and works on the current device."""
        # A new object each time, since a CuPy device remembers which one it replaced.
        return type(self.device)(self.device.id) if compat.is_cupy_namespace(self.xp) else contextlib.nullcontext()

    def has(self, dtype: str) -> bool:
        return self.is_host or dtype in self.xp.__array_namespace_info__().dtypes(device=self.device)

    def put(self, array: Array) -> Array:
        """`array` in this space, copied only if it is in other memory, or is another library's on a GPU."""
        if self.is_host:
            return to_host(array)
        source = Space.of(array)
        if source == self:
            return array
        if source.xp is not self.xp and self._shares_gpu_with(array):
            if compat.is_cupy_array(array) and not (array.flags.c_contiguous or array.flags.f_contiguous):
                with source.current():
                    array = array.copy()  # JAX takes no gaps, and PyTorch no negative strides
            # Its owner will reuse the memory without waiting for this library's stream, so it is held until it is read.
            shared = self.xp.from_dlpack(array)
            copy = copy_of(shared)
            to_host(copy[(slice(0, 1),) * copy.ndim])
            return copy
        if source.xp is not self.xp or is_on_host(array):
            # A copy, since PyTorch takes neither read-only nor reversed memory.
            return self.xp.asarray(np.array(to_host(array)), device=self.device)
        return compat.to_device(array, self.device)

    def fetch(self, array: Array) -> HostArray:
        """An array of this space as a NumPy array. Unlike `to_host`, it computes the host's lazy arrays too."""
        return np.asarray(array) if self.is_host else to_host(array)

    def _shares_gpu_with(self, array: Array) -> bool:
        index = cuda_index(array)
        return index is not None and index == cuda_index(self.xp.empty(1, dtype=self.xp.uint8, device=self.device))

    def result(self, array: Array) -> Array:
        """`array` as the caller gets it: in this space, at 32 bits where it has no 64."""
        name = str(host_dtype(array))
        if name.endswith("64") and not self.has(name):
            array = to_host(array).astype(name.replace("64", "32"))
        return self.put(array)

    def arange(self, start: int, stop: int, dtype: str = "int64") -> Array:
        return self.xp.arange(start, stop, dtype=getattr(self.xp, dtype), device=self.device)

    def full(self, shape: tuple[int, ...], value: float, dtype: Any) -> Array:
        dtype = getattr(self.xp, dtype) if isinstance(dtype, str) else dtype
        return self.xp.full(shape, value, dtype=dtype, device=self.device)

    def cast(self, array: Array, dtype: str) -> Array:
        return self.xp.astype(array, getattr(self.xp, dtype), copy=False)

    def clip(self, array: Array, low: float | None = None, high: float | None = None) -> Array:
        """Like `clip`, whose portable form costs several times as much."""
        if low is not None:
            array = self.xp.where(array < low, self.full((), low, array.dtype), array)
        if high is not None:
            array = self.xp.where(array > high, self.full((), high, array.dtype), array)
        return array

    def lookup(self, table: Array, index: Array) -> Array:
        """`table[index]` along the first axis, for an index of any shape."""
        xp = self.xp
        if not self.is_host and compat.is_torch_namespace(xp):  # which takes no bytes for an index
            index = self.cast(index, "int64")
        found = xp.take(table, xp.reshape(index, (-1,)), axis=0)
        return xp.reshape(found, (*index.shape, *table.shape[1:]))

    def pick(self, table: Array, index: Array) -> Array:
        """`table[i, index[i, j]]` for every i and j."""
        rows, width = table.shape
        if self.is_host and not table.flags.c_contiguous:  # flattening would copy it
            return np.take_along_axis(table, index, axis=1)
        return self.lookup(self.xp.reshape(table, (-1,)), index + self.arange(0, rows)[:, None] * width)

    def stack_padded(self, parts: Sequence[Array], fill: float = 0) -> Array:
        """Join arrays along their first axis, padding the second, if they have one, to the widest."""
        if parts[0].ndim == 1:
            return self.xp.concat(parts)
        width = max(part.shape[1] for part in parts)

        def padded(part: Array) -> Array:
            rows, columns, *rest = part.shape
            if columns == width:
                return part
            return self.xp.concat([part, self.full((rows, width - columns, *rest), fill, part.dtype)], axis=1)

        return parts[0] if len(parts) == 1 else self.xp.concat([padded(part) for part in parts], axis=0)

    def bincount(self, keys: Array, size: int, weights: Array | None = None) -> Array:
        """How often each of 0..size-1 is among `keys` (int64), or their total weight (float64)."""
        xp = self.xp
        if 0 in keys.shape:  # NumPy would give whole numbers whatever the weights
            return self.full((size,), 0, "int64" if weights is None else "float64")
        if weights is not None:
            weights = xp.reshape(xp.broadcast_to(weights, keys.shape), (-1,))
        keys = xp.reshape(keys, (-1,))
        if weights is not None and compat.is_torch_namespace(xp):
            # Its weighted bincount raises on a GPU in deterministic mode.
            return self.full((size,), 0, "float64").index_add_(0, keys, weights)
        if hasattr(xp, "bincount"):
            return xp.bincount(keys, weights=weights, minlength=size)
        bounds = self.arange(0, size + 1)
        if weights is None:
            return xp.diff(xp.searchsorted(xp.sort(keys, stable=False), bounds))
        order = xp.argsort(keys, stable=False)
        running = xp.cumulative_sum(xp.take(weights, order), include_initial=True)
        return xp.diff(xp.take(running, xp.searchsorted(xp.take(keys, order), bounds)))

    def bincount_rows(self, keys: Array, size: int, weights: Array | None = None) -> Array:
        """One `bincount` for each row of `keys`."""
        rows = keys.shape[0]
        counts = self.bincount(keys + self.arange(0, rows)[:, None] * size, rows * size, weights)
        return self.xp.reshape(counts, (rows, size))

    def sum_by_key(self, keys: Array, size: int, values: Array) -> Array:
        """(size, any) sums of (rows, any) values. A row is added once for each of its (rows, any) keys."""
        if not self.is_host:
            weights = (values[:, place : place + 1] for place in range(values.shape[1]))
            return self.xp.stack([self.bincount(keys, size, each) for each in weights], axis=1)
        from scipy.sparse import csc_array

        starts = np.arange(0, keys.size + 1, keys.shape[1])
        return csc_array((np.ones(keys.size, values.dtype), keys.ravel(), starts), shape=(size, len(keys))) @ values

    def add_rows(self, rows: Array, places: Array, size: int) -> Array:
        """The sum of the rows that go to each of `size` places, in their own type. A device does it in one step."""
        if self.is_host:
            return self.sum_by_key(places[:, None], size, rows)
        width = rows.shape[1]
        sums = self.bincount(places[:, None] * width + self.arange(0, width), size * width, self.cast(rows, "float64"))
        return self.xp.astype(self.xp.reshape(sums, (size, width)), rows.dtype)

    def sum_runs(self, array: Array, runs: HostArray) -> Array:
        """Sums along the last axis, over the stretches in which `runs`, ascending from 0, is the same."""
        xp = self.xp
        sizes = np.bincount(runs)
        if (sizes == sizes[0]).all():
            return xp.sum(xp.reshape(array, (*array.shape[:-1], len(sizes), int(sizes[0]))), axis=-1, dtype=array.dtype)
        if self.is_host and sizes.all():
            return np.add.reduceat(array, np.cumsum(sizes) - sizes, axis=-1, dtype=array.dtype)
        running = xp.cumulative_sum(array, axis=-1, dtype=array.dtype, include_initial=True)
        return xp.diff(xp.take(running, self.put(np.cumulative_sum(sizes, include_initial=True)), axis=-1), axis=-1)

    def distinct(self, counts: Array) -> tuple[HostArray, Array]:
        """An ascending list, on the host, of the values among non-negative integers, and each item's place in it."""
        xp = self.xp
        largest = int(xp.max(counts))
        if largest < 256 < math.prod(counts.shape):  # listing a few values that do not occur beats finding them
            return np.arange(largest + 1), counts if self.is_host else self.cast(counts, "int64")
        flat = xp.reshape(counts, (-1,))
        if largest > max(4 * flat.shape[0], 1 << 17):
            values = xp.sort(xp.unique_values(flat))
            return to_host(values), xp.reshape(xp.searchsorted(values, flat), counts.shape)
        flat = self.cast(flat, "int64")
        present = to_host(self.bincount(flat, largest + 1)) > 0
        values = np.flatnonzero(present)
        places = np.zeros(largest + 1, np.int64)
        places[values] = np.arange(len(values))
        return values, xp.reshape(xp.take(self.put(places), flat), counts.shape)

    def bisect(self, passed: Callable[[Array], Array], length: int, shape: tuple[int, ...]) -> Array:
        """Many binary searches at once: how many leading places of `length` satisfy `passed(place)`."""
        found = self.full(shape, 0, "int64")
        while length > 1:
            half = length // 2
            found = found + half * self.cast(passed(found + (half - 1)), "int64")
            length -= half
        return found + self.cast(passed(found), "int64") if length else found

    def search_rows(self, ordered: Array, values: Array, *, inclusive: bool = False) -> Array:
        """For each row, how many of `ordered` (NaN last) are below each of `values`, or also equal."""

        def passed(place: Array) -> Array:
            found = self.pick(ordered, place)
            return found <= values if inclusive else found < values

        return self.bisect(passed, ordered.shape[1], values.shape)

    def run_numbers(self, ordered: Array) -> Array:
        """Number the runs of equal values in each sorted row from 0. NaNs are one run."""
        xp = self.xp
        before = ordered[:, :-1]
        starts = ordered[:, 1:] != before
        if xp.isdtype(ordered.dtype, "real floating"):
            starts = starts & ~xp.isnan(before)
        first = self.full((ordered.shape[0], 1), 0, "int64")
        return xp.cumulative_sum(xp.concat([first, self.cast(starts, "int64")], axis=1), axis=1)


HOST = Space(np, "cpu")
