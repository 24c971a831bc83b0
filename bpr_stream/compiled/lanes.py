"""A whole row of float32 values as one number, for kernels. LLVM maps it to whatever vectors the CPU has.

Lanes add, subtract, multiply and divide, with each other and with scalars. Their width is part of their type, so
a row stays in registers, at the price of compiling once for each width. Nothing here checks bounds.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from bpr_stream.compiled.inlining import StepCompiler
from bpr_stream.records import LINE_VALUES, row_type

Lanes = Any  # to mypy
_INT = ir.IntType(32)


class LanesType(types.Type):
    """An array of vectors, each a power of two wide. LLVM would keep any other vector as scalars between loops."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.vector = ir.VectorType(ir.FloatType(), width & -width)
        self.array = ir.ArrayType(self.vector, width // self.vector.count)
        super().__init__(f"Lanes({width})")

    def vectors(self, builder: Any, value: Any) -> list[Any]:
        return [builder.extract_value(value, k) for k in range(self.array.count)]

    def map(self, builder: Any, operation: Callable[..., Any], *values: Any) -> Any:
        """Apply `operation` to the values' first vectors, to their second, and so on."""
        vectors = (self.vectors(builder, value) for value in values)
        return cgutils.pack_array(builder, list(map(operation, *vectors)))


register_model(LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.array))


def _row_type(array: Any) -> LanesType:
    return LanesType(array.dtype.size // 4)


def _address(context: Any, builder: Any, signature: Any, args: Any, target: Any) -> Any:
    """The address of `args[0][args[1]]`."""
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, args[0])
    index = context.cast(builder, args[1], index_type, types.intp)
    return builder.bitcast(builder.gep(array.data, [index]), target.as_pointer())


def _widen(context: Any, builder: Any, value: Any, kind: Any, target: LanesType) -> Any:
    """Lanes as they are, or a scalar in every lane."""
    if kind == target:
        return value
    scalar = context.cast(builder, value, kind, types.float32)
    return cgutils.pack_array(builder, [_splat(builder, scalar, target.vector)] * target.array.count)


def _splat(builder: Any, scalar: Any, vector: Any) -> Any:
    first = builder.insert_element(vector(ir.Undefined), scalar, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, vector.count)(None))


def _reduce(builder: Any, name: str, args: list[Any], flags: tuple[str, ...]) -> Any:
    """One of LLVM's reductions of the last argument, a vector."""
    shape = ir.FunctionType(ir.FloatType(), [each.type for each in args])
    full_name = f"llvm.vector.reduce.{name}.v{args[-1].type.count}f32"
    return builder.call(cgutils.get_or_insert_function(builder.module, shape, full_name), args, fastmath=flags)


@intrinsic
def load(typing: Any, rows: Any, index: Any) -> Any:
    """`rows[index]`, from an array of `records.row_type`."""
    lanes = _row_type(rows)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args, lanes.array), align=4)

    return lanes(rows, index), emit


@intrinsic
def lane(typing: Any, rows: Any, index: Any, place: Any) -> Any:
    """One value of `rows[index]`, by its place among the row's float32 values."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = _address(context, builder, signature, args, ir.FloatType())
        return builder.load(builder.gep(first, [args[2]]), align=4)

    return types.float32(rows, index, types.intp), emit


@intrinsic
def store(typing: Any, rows: Any, index: Any, value: Any) -> Any:
    lanes = _row_type(rows)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args, lanes.array)
        builder.store(_widen(context, builder, args[2], value, lanes), address, align=4)

    return types.void(rows, index, value), emit


@intrinsic
def read(typing: Any, field: Any) -> Any:
    """A record's field of float32 values, as lanes."""
    lanes = LanesType(field.shape[0])

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(field)(context, builder, args[0]).data
        return builder.load(builder.bitcast(data, lanes.array.as_pointer()), align=4)

    return lanes(field), emit


@intrinsic
def write(typing: Any, field: Any, value: Any) -> Any:
    lanes = LanesType(field.shape[0])

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(context.make_array(field)(context, builder, args[0]).data, lanes.array.as_pointer())
        builder.store(_widen(context, builder, args[1], value, lanes), address, align=4)

    return types.void(field, value), emit


@intrinsic
def as_lines(typing: Any, rows: Any) -> Any:
    """The same memory in rows of one cache line, and how many of those make one of `rows`.

    A formula over several whole rows needs more registers than a CPU has. Line by line, it does not.
    """
    lines = rows.copy(dtype=from_dtype(row_type(LINE_VALUES)))
    count = _row_type(rows).width // LINE_VALUES
    result = types.Tuple([lines, types.intp])

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        whole = context.make_array(rows)(context, builder, args[0])
        parts = context.make_array(lines)(context, builder)
        parts.data = builder.bitcast(whole.data, parts.data.type)
        return context.make_tuple(builder, result, [parts._getvalue(), context.get_constant(types.intp, count)])

    return result(rows), emit


@intrinsic
def zeros(typing: Any, rows: Any) -> Any:
    """Lanes of zero, as wide as those rows."""
    return _row_type(rows)(rows), lambda *_: _row_type(rows).array(None)


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start fetching `array[index]`, from any contiguous array of one dimension."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        address = _address(context, builder, signature, args, ir.IntType(8))
        for offset in range(0, context.get_abi_sizeof(context.get_data_type(array.dtype)), 4 * LINE_VALUES):
            builder.call(function, [builder.gep(address, [_INT(offset)]), _INT(0), _INT(3), _INT(1)])

    return types.void(array, index), emit


@intrinsic
def total(typing: Any, lanes: Any) -> Any:
    """The sum of the lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = reduce(partial(builder.fadd, flags=("contract",)), lanes.vectors(builder, args[0]))
        return _reduce(builder, "fadd", [ir.FloatType()(-0.0), vector], ("reassoc", "contract"))

    return types.float32(lanes), emit


@intrinsic
def least(typing: Any, lanes: Any) -> Any:
    """The index of the first of the smallest lanes, whose number must be a power of two."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (vector,) = lanes.vectors(builder, args[0])
        lowest = _splat(builder, _reduce(builder, "fmin", [vector], ("nnan", "nsz")), lanes.vector)
        bits = builder.bitcast(builder.fcmp_ordered("==", vector, lowest), ir.IntType(lanes.width))
        return builder.zext(builder.trunc(builder.cttz(bits, ir.IntType(1)(0)), ir.IntType(8)), ir.IntType(64))

    return types.int64(lanes), emit


def _lanewise(operation: Callable[[Any, Any, Any], Any]) -> Any:
    def typed(typing: Any, left: Any, right: Any) -> Any:
        lanes = left if isinstance(left, LanesType) else right

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pairs = zip(args, signature.args, strict=True)
            values = (_widen(context, builder, value, kind, lanes) for value, kind in pairs)
            return lanes.map(builder, partial(operation, builder), *values)

        return lanes(left, right), emit

    return intrinsic(typed)


def _define(instruction: str, *operators: Any) -> None:
    apply = _lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=("contract",)))

    def choose(left, right):  # type: ignore[no-untyped-def]  # numba compares these with the lambda's
        if isinstance(left, LanesType) or isinstance(right, LanesType):
            return lambda left, right: apply(left, right)
        return None

    for each in operators:
        overload(each, jit_options={"forceinline": True, "_nrt": False, "pipeline_class": StepCompiler})(choose)


larger = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
smaller = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub, operator.isub)
_define("fmul", operator.mul, operator.imul)
_define("fdiv", operator.truediv)
