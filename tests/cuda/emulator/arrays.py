"""`cupy.ndarray` over a NumPy buffer. It refuses to mix with host arrays, or with arrays of another device."""

import operator

import numpy as np

from tests.cuda.emulator.runtime import Device, Memory, MemoryPointer, machine

_DLPACK_CUDA = 2


def buffer_of(array):
    """For an operation on the current device."""
    if array._memory.device != machine.current:
        raise ValueError(f"the array is on device {array._memory.device}, and the current one is {machine.current}")
    array._memory.last_use = next(machine.clock)
    return array._buffer


def flushed(value):
    """CuPy's kernels take float32 subnormals for zeros."""
    if getattr(value, "dtype", None) != np.float32:
        return value
    is_tiny = np.abs(value) < np.finfo(np.float32).tiny
    return np.where(is_tiny, np.float32(0), value) if is_tiny.any() else value


def apply(function, *arguments, computes=True, **keywords):
    """A NumPy function on the buffers. One that `computes` does arithmetic; the others only move or view data."""
    operands = []
    arguments = _unwrap(arguments, operands, computes)
    keywords = {name: _unwrap(value, operands, computes) for name, value in keywords.items()}
    with np.errstate(all="ignore"):
        return _wrap(function(*arguments, **keywords), operands)


def _unwrap(value, operands, computes):
    if isinstance(value, ndarray):
        operands.append(value)
        return flushed(value._buffer) if computes else value._buffer
    if hasattr(value, "__dlpack__"):
        raise TypeError(f"Unsupported type {type(value)}")
    return type(value)(_unwrap(each, operands, computes) for each in value) if type(value) in (list, tuple) else value


def _wrap(result, operands):
    if isinstance(result, list | tuple):
        return tuple(_wrap(each, operands) for each in result)
    result = np.asarray(result)
    for operand in operands:
        if result is operand._buffer:
            return operand
        if result.base is not None and np.may_share_memory(result, operand._buffer):
            return ndarray(result, operand._memory)
    for operand in operands:  # unlike a view, this took a kernel
        buffer_of(operand)
    machine.operations += 1
    return ndarray(result)


class ndarray:
    """Not a subclass of NumPy's, which would leak through `np.asarray`."""

    __hash__ = None

    def __init__(self, buffer, memory=None):
        if buffer.dtype.kind not in "biufc" and buffer.dtype.name != "bfloat16":
            raise ValueError(f"Unsupported dtype {buffer.dtype}")
        self._buffer, self._memory = buffer, memory or Memory(buffer.nbytes)

    device = property(lambda self: Device(self._memory.device))
    data = property(lambda self: MemoryPointer(self._buffer, self._memory))
    T = property(lambda self: self.transpose())
    mT = property(lambda self: apply(np.matrix_transpose, self, computes=False))

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_ufunc__(self, ufunc, method, *inputs, **keywords):
        return apply(getattr(ufunc, method), *inputs, **keywords)

    def __dlpack_device__(self):
        return _DLPACK_CUDA, self._memory.device

    def __len__(self):
        return len(self._buffer)

    def __repr__(self):
        return f"emulated {self._buffer!r}"

    def __getitem__(self, key):
        return apply(operator.getitem, self, key, computes=False)

    def __setitem__(self, key, value):
        def assign(buffer, key, value):
            buffer[key] = value
            return 0

        apply(assign, self, key, value, computes=False)

    def get(self, out=None):
        machine.downloads += 1
        machine.wait(self._memory.device)
        if out is None:
            return self._buffer.copy()
        if (out.dtype, out.shape) != (self.dtype, self.shape):
            raise ValueError("out must have the array's dtype and shape")
        out[...] = self._buffer
        return out

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def astype(self, dtype, order="K", copy=True):
        return apply(np.ndarray.astype, self, dtype, order=order, copy=copy, computes=self.dtype != dtype)


def _forward(name, **options):
    return lambda self, *arguments, **keywords: apply(
        getattr(np.ndarray, name), self, *arguments, **keywords, **options
    )


def _in_place(name):
    def change(self, other):
        self[...] = getattr(self, f"__{name}__")(other).astype(self.dtype, copy=False)
        return self

    return change


for _name in ("shape", "dtype", "ndim", "size", "itemsize", "nbytes", "strides", "flags"):
    setattr(ndarray, _name, property(operator.attrgetter(f"_buffer.{_name}")))
for _name in ("copy", "ravel", "reshape", "transpose", "view"):
    setattr(ndarray, _name, _forward(_name, computes=False))
for _name in ("all", "any", "argmax", "argmin", "max", "mean", "min", "sum"):
    setattr(ndarray, _name, _forward(_name))
for _name in ("abs", "neg", "invert", "eq", "ne", "lt", "le", "gt", "ge"):
    setattr(ndarray, f"__{_name}__", _forward(f"__{_name}__"))
for _name in "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split():  # noqa: SIM905
    setattr(ndarray, f"__{_name}__", _forward(f"__{_name}__"))
    setattr(ndarray, f"__r{_name}__", _forward(f"__r{_name}__"))
    setattr(ndarray, f"__i{_name}__", _in_place(_name))
for _type in (bool, int, float):
    setattr(ndarray, f"__{_type.__name__}__", lambda self, convert=_type: convert(self.get()))
