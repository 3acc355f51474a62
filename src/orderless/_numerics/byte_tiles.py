"""Tile operations for 8-bit products, on x86 processors with VNNI.

A lane remains 32 bits wide and typed as float32, so that `tiles.load_tile` can move it, but it
contains four bytes or one int32.
"""

from llvmlite import ir
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature

from orderless._numerics.intrinsics import (
    INT8,
    INT32,
    Definition,
    Values,
    call_llvm_function,
    define_intrinsic,
)
from orderless._numerics.tiles import CPU_FEATURES, LANES, Tile, make_elementwise_generator

HAS_VNNI = ("+avx512vnni" if LANES == 16 else "+avxvnni") in CPU_FEATURES.split(",")


def _bitcast_to_int32(builder: ir.IRBuilder, row: ir.Value) -> ir.Value:
    return builder.bitcast(row, ir.VectorType(INT32, row.type.count))


def _emit_dot_products(
    builder: ir.IRBuilder, sums: ir.Value, unsigned_bytes: ir.Value, signed_bytes: ir.Value
) -> ir.Value:
    byte_vector_type = ir.VectorType(INT8, 4 * LANES)
    result = call_llvm_function(
        builder,
        f"llvm.x86.avx512.vpdpbusd.{32 * LANES}",
        ir.VectorType(INT32, LANES),
        _bitcast_to_int32(builder, sums),
        builder.bitcast(unsigned_bytes, byte_vector_type),
        builder.bitcast(signed_bytes, byte_vector_type),
    )
    return builder.bitcast(result, sums.type)


@define_intrinsic
def add_dot_products(
    typing_context: Context, sums: Tile, unsigned_bytes: Tile, signed_bytes: Tile
) -> Definition:
    """Return the int32 `sums`, `LANES` wide, plus the dot product of each lane's four bytes."""
    return sums(sums, unsigned_bytes, signed_bytes), make_elementwise_generator(_emit_dot_products)


def _emit_int_to_float(builder: ir.IRBuilder, row: ir.Value) -> ir.Value:
    return builder.sitofp(_bitcast_to_int32(builder, row), row.type)


@define_intrinsic
def to_floats(typing_context: Context, tile: Tile) -> Definition:
    """Convert lanes that contain int32 values to float32."""
    return tile(tile), make_elementwise_generator(_emit_int_to_float)


@define_intrinsic
def pack_low_bytes(typing_context: Context, row: Tile) -> Definition:
    """Return the lowest byte of each lane of a one-row tile, packed four per lane."""
    packed_type = Tile(1, row.width // 4)

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> ir.Value:
        integers = _bitcast_to_int32(builder, builder.extract_value(args[0], 0))
        low_bytes = builder.trunc(integers, ir.VectorType(INT8, row.width))
        return cgutils.pack_array(builder, [builder.bitcast(low_bytes, packed_type.row_type)])

    return packed_type(row), generate_code
