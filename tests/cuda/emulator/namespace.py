"""The `cupy` module. A function takes only the parameters listed here, which a test compares with the real CuPy's."""

import inspect
import types

import numpy as np

from tests.cuda.emulator import kernels, runtime
from tests.cuda.emulator.arrays import apply, ndarray
from tests.cuda.emulator.runtime import machine

# Each function's leading parameters; those after "|" may be given by keyword.
COMPUTING = {
    **dict.fromkeys(("all", "any", "max", "min"), "a | axis out keepdims"),
    **dict.fromkeys(("mean", "prod", "sum"), "a | axis dtype out keepdims"),
    **dict.fromkeys(("argmax", "argmin", "count_nonzero"), "a | axis"),
    **dict.fromkeys(("cumprod", "cumsum"), "a | axis dtype"),
    **dict.fromkeys(("argsort", "sort"), "a | axis kind"),
    **dict.fromkeys(("flatnonzero", "nonzero", "round"), "a |"),
    "bincount": "x | weights minlength",
    "diff": "a | n axis",
    "searchsorted": "a v | side sorter",
    "tensordot": "a b | axes",
    "unique": "ar | return_index return_inverse return_counts",
}
MOVING = {
    **dict.fromkeys(("ascontiguousarray", "asfortranarray"), "a | dtype"),
    **dict.fromkeys(("concatenate", "stack"), "tup | axis"),
    **dict.fromkeys(("expand_dims", "flip", "squeeze"), "a | axis"),
    **dict.fromkeys(("ones_like", "zeros_like"), "a | dtype"),
    **dict.fromkeys(("tril", "triu"), "m | k"),
    "broadcast_to": "array shape |",
    "diagonal": "a |",
    "full_like": "a | fill_value dtype",
    "moveaxis": "a source destination |",
    "repeat": "a repeats | axis",
    "reshape": "a shape |",
    "swapaxes": "a axis1 axis2 |",
    "take": "a indices | axis",
    "take_along_axis": "a indices | axis",
    "transpose": "a | axes",
    "where": "condition x y |",
}
CREATING = {
    **dict.fromkeys(("empty", "ones", "zeros"), "| shape dtype order"),
    "arange": "start | stop step dtype",
    "eye": "N | M k dtype",
    "full": "| shape fill_value dtype",
}
UFUNCS = """abs add arccos arccosh arcsin arcsinh arctan arctan2 arctanh bitwise_and bitwise_or bitwise_xor ceil divide
equal exp floor greater invert isfinite isinf isnan left_shift less log log1p log2 logical_and logical_not logical_or
matmul maximum minimum multiply not_equal power right_shift sign sqrt square subtract trunc"""
SHARED_WITH_NUMPY = """bool_ broadcast_shapes complex64 complex128 dtype finfo float16 float32 float64 floating iinfo
inf int8 int16 int32 int64 integer intp isdtype issubdtype nan newaxis uint8 uint16 uint32 uint64"""


def _empty(shape, dtype=float, order="C"):
    array = np.empty(shape, dtype, order)
    array.ravel("K").view(np.uint8)[:] = runtime.GARBAGE
    return array


def _function(name, parameters):
    positional, named = (part.split() for part in parameters.split("|"))
    kind = inspect.Parameter
    signature = inspect.Signature(
        [kind(each, kind.POSITIONAL_ONLY) for each in positional]
        + [kind(each, kind.POSITIONAL_OR_KEYWORD, default=None) for each in named]
    )
    original = _empty if name == "empty" else getattr(np, name)

    def function(*arguments, **keywords):
        signature.bind(*arguments, **keywords)
        if name not in CREATING and not isinstance(arguments[0], ndarray | list | tuple):
            raise TypeError(f"cupy.{name} needs a CuPy array, not {type(arguments[0])}")
        if name in ("argsort", "sort", "unique") and arguments[0].nbytes > machine.sort_bytes:
            raise MemoryError("std::bad_alloc")  # Thrust's, which is no OutOfMemoryError
        return apply(original, *arguments, **keywords, computes=name in COMPUTING)

    return function


def asarray(a, dtype=None):
    if isinstance(a, ndarray):
        if a.device.id != machine.current:
            a = ndarray(a._buffer.copy(order="K"))
        return a if dtype is None else a.astype(dtype, copy=False)
    host = np.asarray(a, dtype)
    machine.uploaded_bytes += host.nbytes
    return ndarray(np.array(host, host.dtype.newbyteorder("="), order="F" if host.flags.fnc else "C"))


def from_dlpack(array):
    """Of a tensor in host memory that claims to be on a GPU; see test_interop.py."""
    with runtime.Device(array.__dlpack_device__()[1]):
        capsule = array.__dlpack__(stream=1)
        exporter = types.SimpleNamespace(__dlpack__=lambda **_: capsule, __dlpack_device__=lambda: (1, 0))
        return ndarray(np.from_dlpack(exporter), runtime.BorrowedMemory())


def _ufunc(name):
    return lambda *operands: apply(getattr(np, name), *operands)


cupy = types.ModuleType("cupy")
vars(cupy).update(
    {name: _function(name, parameters) for name, parameters in {**COMPUTING, **MOVING, **CREATING}.items()},
    **{name: _ufunc(name) for name in UFUNCS.split()},
    **{name: getattr(np, name) for name in SHARED_WITH_NUMPY.split()},
    __version__="14.2.0",
    RawModule=kernels.RawModule,
    asarray=asarray,
    cuda=runtime.cuda,
    from_dlpack=from_dlpack,
    get_default_memory_pool=runtime.get_default_memory_pool,
    ndarray=ndarray,
)
