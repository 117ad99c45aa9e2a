"""Arrays in the form that the kernels take."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import array_api_compat as compat
import cupy as cp
import numpy as np

from gpumi._arrays import Array, cuda_index, hold, is_on_host, to_host
from gpumi._inputs.block import Block

INTEGERS = ("Int8", "Int16", "Int32", "Int64")
PLAIN_FORMATS = (*INTEGERS, "Float32", "Float64")
FORMATS = (*PLAIN_FORMATS, "Float16", "BFloat16")

Shape: TypeAlias = tuple[tuple[int, ...], Any] | None  # with its dtype; None for no array


class Format(NamedTuple):
    """How to read an array's bits; formats.cuh has the other half."""

    name: str
    plain: np.dtype[Any]  # the block's dtype: float32 for the 16-bit floats

    @classmethod
    def of(cls, dtype: np.dtype[Any]) -> Format:
        return cls(f"{'Float' if dtype.kind == 'f' else 'Int'}{8 * dtype.itemsize}", dtype)

    @property
    def stored(self) -> np.dtype[Any]:
        return np.dtype(np.uint16) if self.name.endswith("16") else unsigned(self.plain)

    @property
    def word(self) -> np.dtype[Any]:
        return np.dtype(f"u{max(self.plain.itemsize, 4)}")

    @property
    def wide(self) -> np.dtype[Any]:
        return np.dtype(np.float64) if self.plain.kind == "f" else self.plain

    @property
    def sign(self) -> int:
        """The sign bit of a signed integer, as an i64."""
        bits = 8 * self.plain.itemsize
        return 0 if self.plain.kind != "i" else -(2**63) if bits == 64 else 1 << (bits - 1)


class DeviceMatrix(NamedTuple):
    """A 2-D CuPy array, seen as unsigned integers."""

    bits: Array
    format: Format

    @classmethod
    def of(cls, values: Array) -> DeviceMatrix:
        return cls(values.view(unsigned(values.dtype)), Format.of(values.dtype))

    @property
    def shape(self) -> tuple[int, int]:
        return self.bits.shape[0], self.bits.shape[1]

    @property
    def strides(self) -> list[int]:
        return element_strides(self.bits)

    @property
    def is_by_columns(self) -> bool:
        return is_by_columns(self.bits)


def zeroed(*shapes: Shape) -> list[Any]:
    """Arrays of zeros in one allocation, and so one operation. Each is aligned to 16 bytes."""
    starts = list(itertools.accumulate((-(-bytes_of(each) // 16) * 16 for each in shapes), initial=0))
    memory = cp.zeros(starts[-1], np.uint8)
    return [
        each and memory[start : start + bytes_of(each)].view(each[1]).reshape(each[0])
        for each, start in zip(shapes, starts, strict=False)
    ]


def bytes_of(shape: Shape) -> int:
    return 0 if shape is None else math.prod(shape[0]) * int(np.dtype(shape[1]).itemsize)


@functools.cache
def unsigned(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(f"u{dtype.itemsize}")


def element_strides(array: Array) -> list[int]:
    return [stride // array.itemsize for stride in array.strides]


def is_by_columns(array: Array) -> bool:
    """Whether a column's elements lie closer together than a row's."""
    n_rows, n_columns = array.shape
    return bool(n_columns == 1 or (n_rows > 1 and abs(array.strides[0]) < abs(array.strides[1])))


def stored_bits(block: Block) -> tuple[Array, Format] | None:
    """All of a block's array as unsigned integers where it lies, in NumPy or in CuPy.

    None if it must be converted first, or is on another device than the current one.
    """
    values = block.values
    format = _stored_format(block.values.dtype, block.dtype)
    if format is None or block.markers or isinstance(values, np.ma.MaskedArray):
        return None
    if format.name == "BFloat16" and compat.is_torch_array(values):
        values = values.view(compat.array_namespace(values).int16)  # neither NumPy nor CuPy has the type
    if not isinstance(values, cp.ndarray) and is_on_host(values):
        values = np.asarray(to_host(values))
    elif cuda_index(values) != cp.cuda.runtime.getDevice():
        return None
    elif not isinstance(values, cp.ndarray):
        values = cp.from_dlpack(values)  # which also makes the current stream wait for the owner's
        hold(_until_read(values))
    return values.view(format.stored), format


@contextlib.contextmanager
def _until_read(borrowed: Array) -> Iterator[None]:
    """Holds another library's array, whose owner may change or reuse it without waiting for our kernels."""
    try:
        yield
    finally:
        with cp.cuda.Device(borrowed.device.id):
            cp.cuda.get_current_stream().synchronize()


@functools.cache  # NumPy is slow to name a dtype
def _stored_format(stored: Any, plain: np.dtype[Any]) -> Format | None:
    name = str(stored).rpartition(".")[2]
    if name in ("float16", "bfloat16"):
        return Format("Float16" if name == "float16" else "BFloat16", plain)
    return Format.of(plain) if name in (plain.name, "bool") else None
