"""Vectorised Hamming comparison of a 64-bit signature with a block of consecutive signatures."""

from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature

from orderless._numerics.intrinsics import (
    INT32,
    INT64,
    Definition,
    Values,
    call_llvm_function,
    define_intrinsic,
    emit_shuffle,
)

SIGNATURE_BLOCK_SIZE = 32

_BLOCK_TYPE = ir.VectorType(INT64, SIGNATURE_BLOCK_SIZE)
_MASKED_LOAD = f"llvm.masked.load.v{SIGNATURE_BLOCK_SIZE}i64.p0"
_POPULATION_COUNT = f"llvm.ctpop.v{SIGNATURE_BLOCK_SIZE}i64"


def _broadcast_scalar(builder: ir.IRBuilder, scalar: ir.Value) -> ir.Value:
    vector = builder.insert_element(_BLOCK_TYPE(None), scalar, INT32(0))
    return emit_shuffle(builder, vector, vector, [0] * SIGNATURE_BLOCK_SIZE)


@define_intrinsic
def compute_hamming_mask(
    typing_context: Context,
    signatures: types.Array,
    start: types.Integer,
    end: types.Integer,
    signature: types.Integer,
    limit: types.Integer,
) -> Definition:
    """Return a mask of the block's signatures within Hamming distance `limit` of `signature`.

    Bit j refers to `signatures[start + j]`. It is 0 from index `end` on, where nothing is read.
    """

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, call_signature: Signature, args: Values
    ) -> ir.Value:
        array, start_index, end_index, query, max_distance = args
        data_pointer = context.make_array(signatures)(context, builder, array).data
        start_pointer = builder.gep(data_pointer, [start_index])
        block_pointer = builder.bitcast(start_pointer, _BLOCK_TYPE.as_pointer())
        lane_indices = _BLOCK_TYPE(list(range(SIGNATURE_BLOCK_SIZE)))
        valid_count = _broadcast_scalar(builder, builder.sub(end_index, start_index))
        is_valid = builder.icmp_signed("<", lane_indices, valid_count)
        alignment = INT32(8)
        zeros = _BLOCK_TYPE(None)
        block = call_llvm_function(
            builder, _MASKED_LOAD, _BLOCK_TYPE, block_pointer, alignment, is_valid, zeros
        )
        differences = builder.xor(block, _broadcast_scalar(builder, query))
        distances = call_llvm_function(builder, _POPULATION_COUNT, _BLOCK_TYPE, differences)
        is_close = builder.icmp_signed("<=", distances, _broadcast_scalar(builder, max_distance))
        is_match = builder.and_(is_valid, is_close)
        return builder.zext(builder.bitcast(is_match, ir.IntType(SIGNATURE_BLOCK_SIZE)), INT64)

    argument_types = signatures, types.int64, types.int64, types.uint64, types.int64
    return types.int64(*argument_types), generate_code
