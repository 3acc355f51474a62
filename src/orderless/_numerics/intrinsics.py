"""Types and LLVM vector instructions for writing Numba intrinsics.

An intrinsic runs at compile time. It receives the Numba types of its arguments, and returns its
signature and a function that generates its LLVM code. A kernel calls it without `typing_context`.
"""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

type Values = Sequence[ir.Value]
type CodeGenerator = Callable[[BaseContext, ir.IRBuilder, Signature, Values], ir.Value | None]
type Definition = tuple[Signature, CodeGenerator]
type Intrinsic = Callable[..., Any]

INT8 = ir.IntType(8)
INT32 = ir.IntType(32)
INT64 = ir.IntType(64)

define_intrinsic: Callable[[Callable[..., Definition]], Intrinsic] = intrinsic(prefer_literal=True)
"""A decorator. Constant arguments have literal types, so they can determine the return type."""


def call_llvm_function(
    builder: ir.IRBuilder, name: str, return_type: ir.Type, *operands: ir.Value
) -> ir.Value:
    """Declare the function `name` for the types of `operands`, and emit a call to it."""
    function_type = ir.FunctionType(return_type, [operand.type for operand in operands])
    function = cgutils.get_or_insert_function(builder.module, function_type, name)
    return builder.call(function, operands)


def emit_float_function(builder: ir.IRBuilder, name: str, *vectors: ir.Value) -> ir.Value:
    """Emit an elementwise LLVM function, such as "sqrt", of float32 vectors."""
    vector_type = vectors[0].type
    full_name = f"llvm.{name}.v{vector_type.count}f32"
    return call_llvm_function(builder, full_name, vector_type, *vectors)


def emit_shuffle(
    builder: ir.IRBuilder, first: ir.Value, second: ir.Value, lanes: Sequence[int]
) -> ir.Value:
    """Emit `concatenate([first, second])[lanes]`."""
    mask = ir.VectorType(INT32, len(lanes))(list(lanes))
    return builder.shuffle_vector(first, second, mask)


def emit_add(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.fadd(a, b, flags=["contract"])


def emit_subtract(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.fsub(a, b, flags=["contract"])


def emit_multiply(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.fmul(a, b, flags=["contract"])


def emit_where_less(
    builder: ir.IRBuilder, a: ir.Value, b: ir.Value, if_true: ir.Value, if_false: ir.Value
) -> ir.Value:
    return builder.select(builder.fcmp_ordered("<", a, b), if_true, if_false)


def emit_min(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return emit_where_less(builder, a, b, a, b)


def emit_max(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return emit_where_less(builder, b, a, a, b)


def emit_abs(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    return emit_float_function(builder, "fabs", vector)


def emit_signed_sqrt(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    root = emit_float_function(builder, "sqrt", emit_abs(builder, vector))
    return emit_float_function(builder, "copysign", root, vector)


def emit_reduction(
    builder: ir.IRBuilder,
    emit_operation: Callable[[ir.IRBuilder, ir.Value, ir.Value], ir.Value],
    vector: ir.Value,
) -> ir.Value:
    """Combine the halves of `vector` with `emit_operation` until one lane remains."""
    while half_width := vector.type.count // 2:
        lower_half = emit_shuffle(builder, vector, vector, range(half_width))
        upper_half = emit_shuffle(builder, vector, vector, range(half_width, 2 * half_width))
        vector = emit_operation(builder, lower_half, upper_half)
    return vector
