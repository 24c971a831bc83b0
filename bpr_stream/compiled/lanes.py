"""Sixteen float32 values as one number, for kernels. LLVM maps them to whatever vectors the CPU has.

Lanes add, subtract and multiply with each other and with scalars. Nothing here checks bounds: the rows that
lanes run over are padded to a multiple of `LANES`.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from bpr_stream.records import LANES

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INT = ir.IntType(32)


class _LanesType(types.Type):
    pass


_LANES = _LanesType("Lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """The address of `args[0][args[1]]`, where the index is an integer or a tuple of them."""
    array_type, index_type = signature.args[:2]
    if isinstance(index_type, types.BaseTuple):
        parts = list(zip(cgutils.unpack_tuple(builder, args[1]), index_type, strict=True))
    else:
        parts = [(args[1], index_type)]
    indices = [context.cast(builder, value, kind, types.intp) for value, kind in parts]
    array = context.make_array(array_type)(context, builder, args[0])
    return cgutils.get_item_pointer(context, builder, array_type, array, indices)


def _spread(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind is _LANES:
        return value
    scalar = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(_VECTOR(ir.Undefined), scalar, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, LANES)(None))


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """The lanes that start at `array[index]`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.bitcast(_address(context, builder, signature, args), _VECTOR.as_pointer())
        return builder.load(address, align=4)

    return (_LANES(array, index), emit) if array.dtype == types.float32 else None


@intrinsic
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """Write lanes, or one scalar into every lane, from `array[index]` on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, args), _VECTOR.as_pointer())
        builder.store(_spread(context, builder, args[2], signature.args[2]), address, align=4)

    return (types.void(array, index, value), emit) if array.dtype == types.float32 else None


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start fetching the cache line of `array[index]`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        address = builder.bitcast(_address(context, builder, signature, args), cgutils.voidptr_t)
        builder.call(function, [address, _INT(0), _INT(3), _INT(1)])

    return types.void(array, index), emit


@intrinsic
def spread(typing: Any, value: Any) -> Any:
    """One scalar in every lane."""
    return _LANES(value), lambda context, builder, _, args: _spread(context, builder, args[0], value)


@intrinsic
def total(typing: Any, value: Any) -> Any:
    """The sum of the lanes, added in halves."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector, width = args[0], LANES
        while width > 1:
            width //= 2
            mask = ir.VectorType(_INT, width)
            low = builder.shuffle_vector(vector, vector, mask(list(range(width))))
            high = builder.shuffle_vector(vector, vector, mask(list(range(width, 2 * width))))
            vector = builder.fadd(low, high)
        return builder.extract_element(vector, _INT(0))

    return types.float32(value), emit


def _lanewise(operation: Callable[[Any, Any, Any], Any]) -> Any:
    def typed(typing: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            first, second = (_spread(context, builder, *pair) for pair in zip(args, signature.args, strict=True))
            return operation(builder, first, second)

        return _LANES(left, right), emit

    return intrinsic(typed)


def _define(instruction: str, *operators: Any) -> None:
    apply = _lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=("contract",)))

    def choose(left, right):  # type: ignore[no-untyped-def]  # numba compares these with the lambda's
        return (lambda left, right: apply(left, right)) if _LANES in (left, right) else None

    for each in operators:
        overload(each, jit_options={"forceinline": True, "_nrt": False})(choose)


larger = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
smaller = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub, operator.isub)
_define("fmul", operator.mul, operator.imul)
