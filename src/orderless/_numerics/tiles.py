"""Tiles: small float32 matrices that a kernel keeps in vector registers.

LLVM vectorises a single loop, but does not keep a block of accumulators in registers across it,
which a kernel needs for peak throughput. A tile's shape is fixed at compile time, and it broadcasts
like a NumPy array, also against scalars. This is a matrix product:

    block = tiles.make_tile(0, 8, 32)
    for k in range(depth):
        block += tiles.load_tile(a, i, k, 8, 1) * tiles.load_tile(b, k, j, 1, 32)
    tiles.store_tile(c, i, j, block)

Tiles support + - * abs min max and the functions below. Each row is a portable LLVM vector, which
compiles to AVX-512, AVX2 or NEON. Loads and stores take C-ordered 2-D arrays and check no bounds.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.codegen import get_host_cpu_features
from numba.core.datamodel import DataModelManager
from numba.core.typing import Context, Signature
from numba.extending import lower_builtin, models, register_model, type_callable

from orderless._numerics import intrinsics
from orderless._numerics.intrinsics import (
    INT8,
    INT32,
    INT64,
    CodeGenerator,
    Definition,
    Intrinsic,
    Values,
    define_intrinsic,
    emit_reduction,
    emit_shuffle,
)

CPU_FEATURES: str = numba.config.CPU_FEATURES
if CPU_FEATURES is None:
    CPU_FEATURES = get_host_cpu_features()
LANES = 16 if "+avx512f" in CPU_FEATURES else 8
"""The number of float32 values in a vector register."""
ROWS = 8 if LANES == 16 else 6
WIDTH = 2 * LANES
"""A (ROWS, WIDTH) block of accumulators leaves just enough registers for its operands."""
CACHE_LINE_BYTES = 64

_FLOAT32 = ir.FloatType()


class Tile(types.Type):  # type: ignore[misc]
    """The Numba type of a tile of shape (row_count, width)."""

    def __init__(self, row_count: int, width: int) -> None:
        self.row_count = row_count
        self.width = width
        self.row_type = ir.VectorType(_FLOAT32, width)
        super().__init__(f"Tile({row_count}, {width})")


type _Operand = Tile | types.Number


@register_model(Tile)
class _TileModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: DataModelManager, tile: Tile) -> None:
        super().__init__(manager, tile, ir.ArrayType(tile.row_type, tile.row_count))


def _broadcast_types(*operands: types.Type) -> Tile | None:
    """Return the type of an elementwise result, or None if no operand is a tile."""
    tile_types = [operand for operand in operands if isinstance(operand, Tile)]
    if not tile_types:
        return None
    return Tile(max(tile.row_count for tile in tile_types), max(tile.width for tile in tile_types))


def _broadcast_rows(
    context: BaseContext, builder: ir.IRBuilder, value: ir.Value, source: _Operand, target: Tile
) -> list[ir.Value]:
    """Return the rows of `value`, of type `source`, broadcast to the shape of `target`."""
    if isinstance(source, Tile):
        rows = cgutils.unpack_tuple(builder, value, source.row_count)
    else:
        scalar = context.cast(builder, value, source, types.float32)
        rows = [builder.insert_element(ir.VectorType(_FLOAT32, 1)(None), scalar, INT32(0))]
    if rows[0].type.count != target.width:
        rows = [emit_shuffle(builder, row, row, [0] * target.width) for row in rows]
    return list(rows) * (target.row_count // len(rows))


def _emit_row_pointer(
    context: BaseContext,
    builder: ir.IRBuilder,
    signature: Signature,
    args: Values,
    row_offset: int,
    row_type: ir.VectorType,
) -> ir.Value:
    """Emit the address of `array[i + row_offset, j]`, for `args` that begin with (array, i, j)."""
    array_type = signature.args[0]
    if (array_type.dtype, array_type.ndim, array_type.layout) != (types.float32, 2, "C"):
        raise TypeError(f"array must be a C-ordered 2-D float32 array, not {array_type}")
    i = context.cast(builder, args[1], signature.args[1], types.intp)
    j = context.cast(builder, args[2], signature.args[2], types.intp)
    array = context.make_array(array_type)(context, builder, args[0])
    indices = [builder.add(i, i.type(row_offset)), j]
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, indices)
    return builder.bitcast(pointer, row_type.as_pointer())


def make_elementwise_generator(emit_row: Callable[..., ir.Value]) -> CodeGenerator:
    """Return a generator that broadcasts its operands and calls `emit_row(builder, *rows)`."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> ir.Value:
        operands = [
            _broadcast_rows(context, builder, value, value_type, signature.return_type)
            for value, value_type in zip(args, signature.args, strict=True)
        ]
        result_rows = [emit_row(builder, *rows) for rows in zip(*operands, strict=True)]
        return cgutils.pack_array(builder, result_rows)

    return generate_code


@define_intrinsic
def make_tile(
    typing_context: Context,
    value: types.Number,
    rows: types.IntegerLiteral,
    width: types.IntegerLiteral,
) -> Definition:
    """Return `np.full((rows, width), value)`."""
    tile = Tile(rows.literal_value, width.literal_value)

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> ir.Value:
        return cgutils.pack_array(builder, _broadcast_rows(context, builder, args[0], value, tile))

    return tile(value, rows, width), generate_code


@define_intrinsic
def load_tile(
    typing_context: Context,
    array: types.Array,
    i: types.Integer,
    j: types.Integer,
    rows: types.IntegerLiteral,
    width: types.IntegerLiteral,
) -> Definition:
    """Return `array[i : i + rows, j : j + width]`."""
    tile = Tile(rows.literal_value, width.literal_value)

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> ir.Value:
        pointers = (
            _emit_row_pointer(context, builder, signature, args, row_offset, tile.row_type)
            for row_offset in range(tile.row_count)
        )
        loaded_rows = [builder.load(pointer, align=4) for pointer in pointers]
        return cgutils.pack_array(builder, loaded_rows)

    return tile(array, i, j, rows, width), generate_code


@define_intrinsic
def store_tile(
    typing_context: Context, array: types.Array, i: types.Integer, j: types.Integer, tile: Tile
) -> Definition:
    """Assign `array[i : i + tile.row_count, j : j + tile.width] = tile`."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> None:
        for row_offset, row in enumerate(cgutils.unpack_tuple(builder, args[3])):
            pointer = _emit_row_pointer(context, builder, signature, args, row_offset, row.type)
            builder.store(row, pointer, align=4)

    return types.void(array, i, j, tile), generate_code


@define_intrinsic
def prefetch_row(typing_context: Context, array: types.Array, i: types.Integer) -> Definition:
    """Prefetch row `i` of a 2-D array of any dtype into the processor's cache."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> None:
        matrix = context.make_array(array)(context, builder, args[0])
        row_bytes = builder.extract_value(matrix.strides, 0)
        start = builder.mul(context.cast(builder, args[1], i, types.intp), row_bytes)
        stop = builder.add(start, row_bytes)
        step = row_bytes.type(CACHE_LINE_BYTES)
        options = INT32(0), INT32(3), INT32(1)  # For reading, maximum locality, data cache.
        with cgutils.for_range_slice(builder, start, stop, step) as (offset, _):
            pointer = builder.gep(builder.bitcast(matrix.data, INT8.as_pointer()), [offset])
            intrinsics.call_llvm_function(
                builder, "llvm.prefetch.p0", ir.VoidType(), pointer, *options
            )

    return types.void(array, i), generate_code


@define_intrinsic
def interleave_rows(typing_context: Context, tile: Tile) -> Definition:
    """Return `tile.T.reshape(tile.shape)`. Both dimensions must be powers of two."""
    interleaved_lanes = [lane // 2 + lane % 2 * tile.width for lane in range(2 * tile.width)]
    halves = interleaved_lanes[: tile.width], interleaved_lanes[tile.width :]

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> ir.Value:
        rows = cgutils.unpack_tuple(builder, args[0])
        for _ in range(tile.row_count.bit_length() - 1):
            pairs = zip(rows, rows[tile.row_count // 2 :], strict=False)
            rows = [emit_shuffle(builder, a, b, lanes) for a, b in pairs for lanes in halves]
        return cgutils.pack_array(builder, rows)

    return tile(tile), generate_code


def make_permutation(lanes: list[int]) -> Intrinsic:
    """Return an intrinsic that computes `tile[:, lanes]`."""

    def permute_lanes(typing_context: Context, tile: Tile) -> Definition:
        def generate_code(
            context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
        ) -> ir.Value:
            rows = cgutils.unpack_tuple(builder, args[0])
            permuted_rows = [emit_shuffle(builder, row, row, lanes) for row in rows]
            return cgutils.pack_array(builder, permuted_rows)

        return Tile(tile.row_count, len(lanes))(tile), generate_code

    return define_intrinsic(permute_lanes)


def _emit_lane_sum(builder: ir.IRBuilder, row: ir.Value) -> ir.Value:
    return builder.extract_element(emit_reduction(builder, intrinsics.emit_add, row), INT32(0))


@define_intrinsic
def reduce_sum(typing_context: Context, tile: Tile) -> Definition:
    """Return `tile.sum()`."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> ir.Value:
        rows = cgutils.unpack_tuple(builder, args[0])
        column_sums = reduce(partial(intrinsics.emit_add, builder), rows)
        return _emit_lane_sum(builder, column_sums)

    return types.float32(tile), generate_code


@define_intrinsic
def reduce_row_sum(typing_context: Context, tile: Tile) -> Definition:
    """Return `tuple(tile.sum(axis=1))`."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> ir.Value:
        rows = cgutils.unpack_tuple(builder, args[0])
        return cgutils.pack_array(builder, [_emit_lane_sum(builder, row) for row in rows])

    return types.UniTuple(types.float32, tile.row_count)(tile), generate_code


@define_intrinsic
def reduce_row_min(typing_context: Context, tile: Tile) -> Definition:
    """Return `tile.min(axis=1, keepdims=True)`."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> ir.Value:
        rows = cgutils.unpack_tuple(builder, args[0])
        minima = [emit_reduction(builder, intrinsics.emit_min, row) for row in rows]
        return cgutils.pack_array(builder, minima)

    return Tile(tile.row_count, 1)(tile), generate_code


@define_intrinsic
def mask_less_equal(typing_context: Context, row: Tile, limit: _Operand) -> Definition:
    """Return an integer whose bit j is set if `row[0, j] <= limit`."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> ir.Value:
        (values,) = cgutils.unpack_tuple(builder, args[0])
        (limits,) = _broadcast_rows(context, builder, args[1], signature.args[1], row)
        is_less_equal = builder.fcmp_ordered("<=", values, limits)
        return builder.zext(builder.bitcast(is_less_equal, ir.IntType(row.width)), INT64)

    return types.int64(row, limit), generate_code


@define_intrinsic
def select_where_less(
    typing_context: Context, a: _Operand, b: _Operand, if_true: _Operand, if_false: _Operand
) -> Definition:
    """Return `np.where(a < b, if_true, if_false)`."""
    operands = a, b, if_true, if_false
    signature = Signature(_broadcast_types(*operands), operands, recvr=None)
    return signature, make_elementwise_generator(intrinsics.emit_where_less)


@define_intrinsic
def compute_signed_sqrt(typing_context: Context, tile: Tile) -> Definition:
    """Return `np.sign(tile) * np.sqrt(abs(tile))`."""
    return tile(tile), make_elementwise_generator(intrinsics.emit_signed_sqrt)


def _register_operators() -> None:
    """Register the typing and the code generation of Python's operators on tiles."""
    binary_emitters = {
        operator.add: intrinsics.emit_add,
        operator.iadd: intrinsics.emit_add,
        operator.sub: intrinsics.emit_subtract,
        operator.isub: intrinsics.emit_subtract,
        operator.mul: intrinsics.emit_multiply,
        operator.imul: intrinsics.emit_multiply,
        min: intrinsics.emit_min,
        max: intrinsics.emit_max,
    }
    for function, emit_row in binary_emitters.items():
        type_callable(function)(lambda typing_context: lambda a, b: _broadcast_types(a, b))
        for operand_types in (Tile, Tile), (Tile, types.Number), (types.Number, Tile):
            lower_builtin(function, *operand_types)(make_elementwise_generator(emit_row))
    type_callable(abs)(lambda typing_context: lambda a: _broadcast_types(a))
    lower_builtin(abs, Tile)(make_elementwise_generator(intrinsics.emit_abs))


_register_operators()
