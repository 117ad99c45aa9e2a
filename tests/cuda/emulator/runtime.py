"""`cupy.cuda` for a machine with two small GPUs: devices, memory that runs out, streams and events.

Work on the current stream is done at once. A copy on another stream is put off for as long as its events allow, so
that a missing wait, or a buffer that is refilled too early, gives wrong data. Work counts as queued until the host
next waits, and to let go of another library's memory while queued work uses it is a fault.
"""

import ctypes
import gc
import itertools
import threading
import weakref
from types import SimpleNamespace

import numpy as np

GARBAGE = 0xA5


class OutOfMemoryError(MemoryError):
    pass


class CUDARuntimeError(RuntimeError):
    pass


class Machine:
    """What a test may set or read."""

    def __init__(self):
        self.used_bytes = 0
        self.clock = itertools.count(1)
        self._thread = threading.local()
        self.waited_at = {}  # for each device, when the host last waited for its current stream
        self.faults = []  # that came up where nothing can be raised
        self.reset()

    def reset(self):
        self.n_devices = 2
        self.architecture = 90
        self.shared_bytes = 227 * 1024
        self.memory_bytes = 1 << 34
        self.hidden_bytes = 0  # reported as free, yet taken by the time they are asked for
        self.sort_bytes = 1 << 62  # the most that CuPy's sort finds scratch memory for
        self.pooled_bytes = 0  # freed, yet kept from other libraries
        self.launches = []  # the names of raw kernels
        self.operations = 0  # of CuPy's own
        self.downloads = 0  # each one waits for the device
        self.uploaded_bytes = 0

    def wait(self, device):
        self.waited_at[device] = next(self.clock)

    def raise_faults(self):
        faults, self.faults = self.faults, []
        if faults:
            raise RuntimeError(faults[0])

    def become_oldest(self):
        """The least of the cards that gpumi supports."""
        self.architecture, self.shared_bytes = 75, 64 * 1024

    def leave_free(self, n_bytes, *, admit=True):
        """Unless it is to `admit` it, the device goes on reporting the free memory that it had."""
        gc.collect()
        self.pooled_bytes = 0
        if admit:
            self.memory_bytes = self.used_bytes + n_bytes
        self.hidden_bytes = self.memory_bytes - self.used_bytes - n_bytes

    @property
    def current(self):
        return getattr(self._thread, "device", 0)

    @current.setter
    def current(self, device):
        self._thread.device = device


machine = Machine()


class Memory:
    """One allocation, shared by the arrays that view it."""

    size = 0

    def __init__(self, size):
        if machine.used_bytes + size > machine.memory_bytes - machine.hidden_bytes:
            raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes")
        machine.used_bytes += size
        machine.pooled_bytes = max(machine.pooled_bytes - size, 0)
        self.size, self.device = size, machine.current
        self.last_use = next(machine.clock)  # by the current stream; a pool hands out memory that may still be busy

    def __del__(self, machine=machine):
        machine.used_bytes -= self.size
        machine.pooled_bytes += self.size


class BorrowedMemory:
    """Another library's, which may reuse it at once on a stream of its own when CuPy lets go."""

    def __init__(self):
        self.device, self.last_use = machine.current, 0

    def __del__(self, machine=machine):
        if self.last_use > machine.waited_at.get(self.device, 0):
            machine.faults.append("another library's memory was let go while queued work still used it")


class MemoryPointer:
    def __init__(self, buffer, memory):
        self._buffer, self._memory = buffer, memory
        self.ptr = buffer.ctypes.data

    def copy_from_device_async(self, src, size):
        ctypes.memmove(self.ptr, src.ptr, size)

    def copy_from_host_async(self, mem, size, stream=None):
        if not (self._buffer.flags.c_contiguous and size == self._buffer.nbytes):
            raise ValueError("the copy does not fill its destination")
        if stream is None:
            ctypes.memmove(self.ptr, mem, size)
            return
        if stream.is_after < self._memory.last_use:
            raise RuntimeError("a copy may overwrite memory that kernels are still using")
        machine.uploaded_bytes += size
        ctypes.memset(self.ptr, GARBAGE, size)
        stream.waiting.append((next(machine.clock), self, mem, size))


class Device:
    __hash__ = None

    def __init__(self, device=None):
        self.id = machine.current if device is None else int(device)
        self._replaced = []

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def __enter__(self):
        if not 0 <= self.id < machine.n_devices:
            raise CUDARuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
        self._replaced.append(machine.current)
        machine.current = self.id
        return self

    def __exit__(self, *_):
        machine.current = self._replaced.pop()

    @property
    def attributes(self):
        return {"MultiProcessorCount": 1, "MaxSharedMemoryPerBlockOptin": machine.shared_bytes}


class Event:
    def __init__(self, stream):
        self._stream, self.time = stream, next(machine.clock)

    def synchronize(self):
        waiting = self._stream.waiting
        while waiting and waiting[0][0] < self.time:
            _, destination, source, size = waiting.pop(0)
            ctypes.memmove(destination.ptr, source, size)


class Stream:
    def __init__(self, non_blocking=False):
        self.waiting, self.is_after = [], 0

    def record(self):
        return Event(self)

    def wait_event(self, event):
        self.is_after = max(self.is_after, event.time)
        event.synchronize()

    def synchronize(self):
        self.record().synchronize()
        if self is _CURRENT_STREAM:
            machine.wait(machine.current)


_CURRENT_STREAM = Stream()
_POOL = SimpleNamespace(
    free_bytes=lambda: machine.pooled_bytes,
    used_bytes=lambda: machine.used_bytes,
    get_limit=lambda: 0,
    free_all_blocks=lambda: setattr(machine, "pooled_bytes", 0),
)


def get_default_memory_pool():
    return _POOL


def _count_devices():
    if not machine.n_devices:
        raise CUDARuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")
    return machine.n_devices


_PINNED = weakref.WeakValueDictionary()
_UNREGISTERED, _HOST = 0, 1


def _alloc_pinned_memory(size):
    memory = np.full(size, GARBAGE, np.uint8)
    _PINNED[memory.ctypes.data] = memory
    return memory


def _pointer_attributes(ptr):
    is_pinned = any(start <= ptr < start + memory.size for start, memory in list(_PINNED.items()))
    return SimpleNamespace(type=_HOST if is_pinned else _UNREGISTERED)


cuda = SimpleNamespace(
    Device=Device,
    Stream=Stream,
    get_current_stream=lambda: _CURRENT_STREAM,
    alloc_pinned_memory=_alloc_pinned_memory,
    memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
    runtime=SimpleNamespace(
        CUDARuntimeError=CUDARuntimeError,
        getDevice=lambda: machine.current,
        getDeviceCount=_count_devices,
        getDeviceProperties=lambda device: {
            "name": b"emulated GPU",
            "major": machine.architecture // 10,
            "minor": machine.architecture % 10,
            "totalGlobalMem": machine.memory_bytes,
        },
        memoryTypeHost=_HOST,
        pointerGetAttributes=_pointer_attributes,
        driverGetVersion=lambda: 13000,
        memGetInfo=lambda: (machine.memory_bytes - machine.used_bytes - machine.pooled_bytes, machine.memory_bytes),
    ),
)
