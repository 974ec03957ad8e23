"""A SIMD vector type for numba: eight numbers, one for each of eight slices.

The kernels keep eight slices side by side in a *panel*: a flat array in which entry
`rank * LANES + lane` belongs to slice `lane`. Every slice then executes the same instructions, so
sorting and summing need no shuffles and no branches. The vectors are plain LLVM vectors, which
compile to AVX2, NEON or any other target. Nothing here checks bounds.

Every intrinsic needs a NumPy counterpart in `interpreter.py`. The intrinsics have the
conventional names of their instructions, such as `load` and `broadcast`.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from slicewise.backends.cpu.jit import inline
from slicewise.compat import declare_ir_function, unpack_ir_tuple

LANES = 8


class VectorType(types.Type):
    """The numba type of a vector of `LANES` numbers."""

    def __init__(self, dtype: types.Type) -> None:
        self.dtype = dtype
        super().__init__(name=f"Vector({dtype})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: VectorType) -> None:
        element = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element, LANES))


def _create_intrinsic(typing_rule: Callable[..., Any]) -> Any:
    """Create an intrinsic from a rule that maps argument types to (result type, IR emitter)."""

    def resolve_types(_: Any, *arguments: Any) -> Any:
        arguments = tuple(map(types.unliteral, arguments))
        result, emit = typing_rule(*arguments)

        def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            value = emit(context, builder, *unpack_ir_tuple(builder, values[0]))
            return context.get_dummy_value() if result is types.none else value

        return result(types.StarArgTuple.from_types(arguments)), codegen

    resolve_types.__name__ = typing_rule.__name__
    return intrinsic(resolve_types)


def _emit_address(context: Any, builder: Any, value_type: Any, memory: Any, offset: Any) -> Any:
    """Emit the address of an entry of a pointer, or of a contiguous array viewed as flat."""
    if isinstance(value_type, types.Array):
        memory = context.make_array(value_type)(context, builder, memory).data
    return builder.gep(memory, [offset])


def emit_vector_address(
    context: Any, builder: Any, value_type: Any, memory: Any, offset: Any
) -> Any:
    pointer = context.get_value_type(VectorType(value_type.dtype)).as_pointer()
    return builder.bitcast(_emit_address(context, builder, value_type, memory, offset), pointer)


def emit_less_than(builder: Any, dtype: Any, a: Any, b: Any) -> Any:
    compare = builder.fcmp_ordered if isinstance(dtype, types.Float) else builder.icmp_signed
    return compare("<", a, b)


def _emit_broadcast(
    context: Any, builder: Any, value: Any, value_type: Any, target: VectorType
) -> Any:
    """Emit `value` as the vector type `target`. A scalar is converted and broadcast."""
    if value_type == target:
        return value
    undefined = ir.Constant(context.get_value_type(target), ir.Undefined)
    scalar = context.cast(builder, value, value_type, target.dtype)
    first_lane = builder.insert_element(undefined, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first_lane, undefined, ir.VectorType(ir.IntType(32), LANES)(None))


def _create_elementwise(emit: Callable[..., Any]) -> Any:
    """Create an operation on vectors of one type, which broadcasts scalar arguments."""

    def infer_type(*argument_types: Any) -> Any:
        result = next(
            value_type for value_type in argument_types if isinstance(value_type, VectorType)
        )

        def emit_elementwise(context: Any, builder: Any, *values: Any) -> Any:
            pairs = zip(values, argument_types, strict=True)
            vectors = [_emit_broadcast(context, builder, *pair, result) for pair in pairs]
            return emit(builder, result.dtype, *vectors)

        return result, emit_elementwise

    return _create_intrinsic(infer_type)


def _wrap_llvm_intrinsic(name: str) -> Any:
    def emit_call(builder: Any, dtype: Any, *vectors: Any) -> Any:
        vector_type = vectors[0].type
        signature = ir.FunctionType(vector_type, [vector_type] * len(vectors))
        symbol = f"llvm.{name}.v{LANES}f{dtype.bitwidth}"
        function = declare_ir_function(builder.module, signature, symbol)
        return builder.call(function, vectors)

    return _create_elementwise(emit_call)


def _register_operator(
    python_operator: Any, float_instruction: str, integer_instruction: str
) -> None:
    """Overload a Python operator for two vectors, and for a vector and a scalar."""

    @type_callable(python_operator)
    def _(context: Any) -> Any:
        return lambda a, b: next(
            (value_type for value_type in (a, b) if isinstance(value_type, VectorType)), None
        )

    @lower_builtin(python_operator, VectorType, VectorType)
    @lower_builtin(python_operator, VectorType, types.Number)
    @lower_builtin(python_operator, types.Number, VectorType)
    def _(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = signature.return_type
        pairs = zip(values, signature.args, strict=True)
        emit = getattr(
            builder,
            float_instruction if isinstance(result.dtype, types.Float) else integer_instruction,
        )
        return emit(*(_emit_broadcast(context, builder, *pair, result) for pair in pairs))


_register_operator(operator.add, "fadd", "add")
_register_operator(operator.sub, "fsub", "sub")
_register_operator(operator.mul, "fmul", "mul")
_register_operator(operator.truediv, "fdiv", "sdiv")
_register_operator(operator.and_, "", "and_")
_register_operator(operator.or_, "", "or_")
_register_operator(operator.xor, "", "xor")
_register_operator(operator.lshift, "", "shl")
_register_operator(operator.rshift, "", "ashr")

absolute = _wrap_llvm_intrinsic("fabs")
sqrt = _wrap_llvm_intrinsic("sqrt")
copy_sign = _wrap_llvm_intrinsic("copysign")
multiply_add = _wrap_llvm_intrinsic("fmuladd")
minimum = _create_elementwise(
    lambda builder, dtype, a, b: builder.select(emit_less_than(builder, dtype, a, b), a, b)
)
maximum = _create_elementwise(
    lambda builder, dtype, a, b: builder.select(emit_less_than(builder, dtype, b, a), a, b)
)
# select_if_less(a, b, c, d) is `c if a < b else d`, lane by lane.
select_if_less = _create_elementwise(
    lambda builder, dtype, a, b, c, d: builder.select(emit_less_than(builder, dtype, a, b), c, d)
)


@_create_intrinsic
def load(array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, *values: Any) -> Any:
        return builder.load(emit_vector_address(context, builder, array, *values), align=1)

    return VectorType(array.dtype), emit


@_create_intrinsic
def store(array: Any, offset: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, data: Any, index: Any, value: Any) -> None:
        value = _emit_broadcast(context, builder, value, vector, VectorType(array.dtype))
        builder.store(value, emit_vector_address(context, builder, array, data, index), align=1)

    return types.none, emit


@_create_intrinsic
def prefetch(array: Any, offset: Any) -> Any:
    """Start loading an entry into the L2 cache. It may be out of bounds."""

    def emit(context: Any, builder: Any, *values: Any) -> None:
        pointer, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
        address = builder.bitcast(_emit_address(context, builder, array, *values), pointer)
        signature = ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag])
        function = declare_ir_function(builder.module, signature, "llvm.prefetch.p0")
        builder.call(function, [address, flag(0), flag(2), flag(1)])  # read, locality, data

    return types.none, emit


@_create_intrinsic
def get_pointer(array: Any, offset: Any) -> Any:
    """Return a pointer to an entry. Unlike an array, it fits a register and has no sign check.

    For an absent array, which is None, it returns None.
    """
    if array is types.none:
        return types.none, lambda *_: None

    def emit(context: Any, builder: Any, *values: Any) -> Any:
        return _emit_address(context, builder, array, *values)

    return types.CPointer(array.dtype), emit


@intrinsic(prefer_literal=True)
def allocate_on_stack(_: Any, template: Any, size: Any) -> Any:
    """Return a pointer to `size` numbers that are valid until the function returns."""
    if not isinstance(size, types.IntegerLiteral):
        return None

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        with builder.goto_entry_block():
            memory = builder.alloca(context.get_data_type(template.dtype), size.literal_value)
        memory.align = 64
        return memory

    return types.CPointer(template.dtype)(template, size), codegen


@_create_intrinsic
def is_float32(memory: Any) -> Any:
    """Return whether the element type has 32 bits. It is a compile-time constant."""
    return types.boolean, lambda *_: ir.IntType(1)(memory.dtype.bitwidth == 32)


@_create_intrinsic
def broadcast(scalar: Any) -> Any:
    result = VectorType(scalar)
    return result, lambda context, builder, x: _emit_broadcast(context, builder, x, scalar, result)


@_create_intrinsic
def extract_lane(vector: Any, index: Any) -> Any:
    return vector.dtype, lambda context, builder, x, k: builder.extract_element(x, k)


@_create_intrinsic
def convert(vector: Any, template: Any) -> Any:
    """Convert the values to the element type of `template`: a NumPy type or a pointer."""
    source, result = vector.dtype, VectorType(template.dtype)

    def emit(context: Any, builder: Any, value: Any, _: Any) -> Any:
        if source == result.dtype:
            return value
        result_type = context.get_value_type(result)
        if isinstance(source, types.Integer):
            is_truncation = isinstance(result.dtype, types.Integer)
            return (
                builder.trunc(value, result_type)
                if is_truncation
                else builder.sitofp(value, result_type)
            )
        if isinstance(result.dtype, types.Integer):
            return builder.fptosi(value, result_type)
        is_extension = result.dtype.bitwidth > source.bitwidth
        return (
            builder.fpext(value, result_type)
            if is_extension
            else builder.fptrunc(value, result_type)
        )

    return result, emit


@_create_intrinsic
def reinterpret(value: Any, template: Any) -> Any:
    """Reinterpret the bits of a vector, or the target of a pointer, as another type."""
    result = type(value)(template.dtype)
    return result, lambda context, builder, x, _: builder.bitcast(x, context.get_value_type(result))


@_create_intrinsic
def as_sort_keys(values: Any) -> Any:
    """View a pointer to float32 as one to int32. A pointer to float64 is unchanged."""
    result = types.CPointer(types.int32 if values.dtype.bitwidth == 32 else values.dtype)
    return result, lambda context, builder, x: builder.bitcast(x, context.get_value_type(result))


@_create_intrinsic
def is_any_less(a: Any, _b: Any) -> Any:
    """Return whether `a < b` in any lane."""

    def emit(context: Any, builder: Any, *vectors: Any) -> Any:
        bits = builder.bitcast(emit_less_than(builder, a.dtype, *vectors), ir.IntType(LANES))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean, emit


@_create_intrinsic
def transpose_block(memory: Any, *_: Any) -> Any:
    """Transpose LANES vectors. Source and target are each a pointer, a stride and a rotation.

    Vector k is at `pointer + (k + rotation) % LANES * stride`.
    """

    def emit(context: Any, builder: Any, *values: Any) -> None:
        def emit_address(pointer: Any, stride: Any, rotation: Any, k: int) -> Any:
            index = builder.and_(builder.add(rotation, rotation.type(k)), rotation.type(LANES - 1))
            offset = builder.mul(index, stride)
            return emit_vector_address(context, builder, memory, pointer, offset)

        rows = [
            builder.load(emit_address(values[0], values[1], values[2], k), align=1)
            for k in range(LANES)
        ]
        mask_type = ir.VectorType(ir.IntType(32), LANES)
        # Each level swaps the off-diagonal squares of one size.
        for size in (1 << level for level in range(LANES.bit_length() - 1)):
            low = [LANES + k - size if k & size else k for k in range(LANES)]
            masks = mask_type(low), mask_type([k + size for k in low])
            for k in (k for k in range(LANES) if not k & size):
                pair = rows[k], rows[k + size]
                rows[k], rows[k + size] = (builder.shuffle_vector(*pair, mask) for mask in masks)
        for k, row in enumerate(rows):
            builder.store(row, emit_address(values[3], values[4], values[5], k), align=1)

    return types.none, emit


def pack_panels(rows: np.ndarray) -> np.ndarray:
    """Return (panels, d, LANES) in float64. Unused lanes repeat the first row."""
    padded = np.concatenate([rows, rows[[0] * (-len(rows) % LANES)]], dtype=np.float64)
    return padded.reshape(-1, LANES, rows.shape[1]).swapaxes(1, 2).copy()


@inline
def reduce_max(vector: Any) -> Any:
    result = extract_lane(vector, 0)
    for index in range(1, LANES):
        result = max(result, extract_lane(vector, index))
    return result


@inline
def reduce_sum(vector: Any) -> Any:
    result = extract_lane(vector, 0)
    for index in range(1, LANES):
        result += extract_lane(vector, index)
    return result
