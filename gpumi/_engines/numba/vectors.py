"""Explicit SIMD for Numba: vectors of LANES numbers, which LLVM maps onto whatever the processor has.

The auto-vectoriser cannot be relied on here: Numba widens small integers to 64 bits, and gives up on loops over
several arrays. In an operator, a scalar on the right takes the vector's element type.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.types.containers import UniTuple
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 32
NARROW_LANES = 8  # of `load_narrow`: eight such vectors of 32-bit numbers fit in any processor's registers

_INT32 = ir.IntType(32)
_ARITHMETIC = {  # the instruction for integers, and for floats
    operator.add: ("add", "fadd"),
    operator.sub: ("sub", "fsub"),
    operator.mul: ("mul", "fmul"),
    operator.and_: ("and_", ""),
    operator.or_: ("or_", ""),
    operator.xor: ("xor", ""),
    operator.lshift: ("shl", ""),
    operator.rshift: ("lshr", ""),
}
_COMPARISONS = {operator.lt: "<", operator.le: "<=", operator.eq: "==", operator.ge: ">=", operator.gt: ">"}


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int = LANES) -> None:
        self.dtype = dtype
        self.lanes = lanes
        super().__init__(f"Vector({dtype}, {lanes})")


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes))


register_model(Vector)(_VectorModel)


def _intrinsic(function: Callable[..., Any]) -> Callable[..., Any]:
    return intrinsic(function)  # type: ignore[no-any-return]


def _as_vector(context: Any, builder: Any, value: Any, given: Any, vector: Vector) -> Any:
    if isinstance(given, Vector):
        return value
    empty = ir.Constant(context.get_value_type(vector), ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, given, vector.dtype), _INT32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_INT32, vector.lanes), None))


def _address(context: Any, builder: Any, signature: Any, arguments: Any, pointee: Any) -> Any:
    """The address of `array[index]`, the first two arguments, counting elements in memory order."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    index = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [index]), pointee.as_pointer())


def _define_operator(function: Any) -> None:
    def typer(left: Any, right: Any) -> Any:
        if isinstance(left, Vector) and (right == left or isinstance(right, types.Number)):
            return Vector(types.boolean, left.lanes) if function in _COMPARISONS else left
        return None

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        dtype = signature.args[0].dtype
        left = arguments[0]
        right = _as_vector(context, builder, arguments[1], signature.args[1], signature.args[0])
        is_float = isinstance(dtype, types.Float)
        if function in _ARITHMETIC:
            return getattr(builder, _ARITHMETIC[function][is_float])(left, right)
        compare = builder.fcmp_ordered if is_float else builder.icmp_signed if dtype.signed else builder.icmp_unsigned
        return compare(_COMPARISONS[function], left, right)

    type_callable(function)(lambda _: typer)
    for right in (Vector, types.Number):
        lower_builtin(function, Vector, right)(lower)


for _function in (*_ARITHMETIC, *_COMPARISONS):
    _define_operator(_function)


def _lower_load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    vector = context.get_value_type(signature.return_type)
    return builder.load(_address(context, builder, signature, arguments, vector), align=1)


@_intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    return Vector(array.dtype)(array, index), _lower_load


@_intrinsic
def load_narrow(_: Any, array: Any, index: Any) -> Any:
    return Vector(array.dtype, NARROW_LANES)(array, index), _lower_load


@_intrinsic
def load_two(_: Any, array: Any, index: Any) -> Any:
    """Two neighbouring unsigned integers, by a single load."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        width = array.dtype.bitwidth
        both = builder.load(_address(context, builder, signature, arguments, ir.IntType(2 * width)), align=1)
        halves = [builder.trunc(each, ir.IntType(width)) for each in (both, builder.lshr(both, both.type(width)))]
        return context.make_tuple(builder, signature.return_type, halves)

    return UniTuple(array.dtype, 2)(array, index), lower


@_intrinsic
def store(_: Any, array: Any, index: Any, values: Any) -> Any:
    """Store a vector, converted to the array's type, or LANES copies of a scalar."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = _as_vector(context, builder, arguments[2], values, Vector(array.dtype))
        if isinstance(values, Vector):
            vector = _converted(context, builder, vector, values, array.dtype)
        builder.store(vector, _address(context, builder, signature, arguments, vector.type), align=1)
        return context.get_dummy_value()

    return types.none(array, index, values), lower


@_intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Ask for the memory of a later `load`. The index may lie outside the array."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start = _address(context, builder, signature, arguments, ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [start.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for offset in range(0, LANES * array.dtype.bitwidth // 8, 64):
            builder.call(function, [builder.gep(start, [_INT32(offset)]), _INT32(0), _INT32(2), _INT32(1)])
        return context.get_dummy_value()

    return types.none(array, index), lower


@_intrinsic
def splat(_: Any, value: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _as_vector(context, builder, arguments[0], value, Vector(value))

    return Vector(value)(value), lower


@_intrinsic
def where(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(*arguments[:2], _as_vector(context, builder, arguments[2], otherwise, chosen))

    return chosen(mask, chosen, otherwise), lower


def _converted(context: Any, builder: Any, vector: Any, source: Vector, dtype: Any) -> Any:
    """Convert a vector of unsigned integers, or one of floats that the integer type can hold."""
    wanted = context.get_value_type(Vector(dtype, source.lanes))
    if vector.type == wanted:
        return vector
    if isinstance(source.dtype, types.Float):
        return builder.fptosi(vector, wanted)
    if isinstance(dtype, types.Float):
        return builder.uitofp(vector, wanted)
    return (builder.zext if source.dtype.bitwidth < dtype.bitwidth else builder.trunc)(vector, wanted)


def _conversion(dtype: Any) -> Callable[..., Any]:
    def convert(_: Any, values: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return _converted(context, builder, arguments[0], values, dtype)

        return Vector(dtype)(values), lower

    return _intrinsic(convert)


to_uint32 = _conversion(types.uint32)
to_float32 = _conversion(types.float32)


@_intrinsic
def one_hot(_: Any, values: Any) -> Any:
    """`1 << values`, and 0 where that bit lies beyond the type."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        width, one, zero = (ir.Constant(arguments[0].type, [each] * LANES) for each in (values.dtype.bitwidth, 1, 0))
        return builder.select(builder.icmp_unsigned("<", arguments[0], width), builder.shl(one, arguments[0]), zero)

    return values(values), lower


def _calling(name: str) -> Callable[..., Any]:
    """The lowering to one of LLVM's own functions of a vector."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        dtype = signature.args[0].dtype
        element = f"{'f' if isinstance(dtype, types.Float) else 'i'}{dtype.bitwidth}"
        kind = ir.FunctionType(context.get_value_type(signature.return_type), [arguments[0].type])
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}{element}")
        return builder.call(function, arguments)

    return lower


@_intrinsic
def floor(_: Any, values: Any) -> Any:
    return values(values), _calling("floor")


@_intrinsic
def total(_: Any, values: Any) -> Any:
    """The sum of integer lanes."""
    return values.dtype(values), _calling("vector.reduce.add")
