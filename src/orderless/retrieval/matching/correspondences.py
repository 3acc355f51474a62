"""Finds corresponding features without comparing all pairs of descriptors.

A feature is compared only with those that share one of its words and have a similar signature, or
with those near its predicted position. Distances are squared Euclidean distances between codes.
"""

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from orderless._numerics.intrinsics import (
    INT8,
    INT32,
    Definition,
    Values,
    call_llvm_function,
    define_intrinsic,
)
from orderless._numerics.jit import inlined, kernel
from orderless._numerics.signatures import SIGNATURE_BLOCK_SIZE, compute_hamming_mask
from orderless._runtime.arrays import Floats, Integers
from orderless.retrieval.matching.features import (
    ANGLE,
    CELL_SIZE,
    CODE_BLOCK_SIZE,
    GRID_SIDE,
    LOG_SIZE,
    Codes,
    X,
    Y,
)
from orderless.retrieval.scoring.quantiser import Signatures

type IndexPairs = NDArray[np.int32]
"""Shape (n, 2): a feature of the first image, and its match in the second."""
type _Table = tuple[NDArray[np.intp], NDArray[np.intp]]
"""The fields of `Buckets`."""

RADIUS = 4
"""A prediction is a point followed by this column: the search radius, or 0 for no search."""

_NO_DISTANCE = 2**30
_MAX_HAMMING_DISTANCE = 21
_MAX_WORD_SIZE = 256
"""Only this many features of a word are compared, which bounds the time for periodic patterns."""
_MAX_ANGLE_ERROR = np.float32(0.6)
_MAX_LOG_SIZE_ERROR = np.float32(0.6)
_FULL_ROTATION = np.float32(2 * np.pi)


@define_intrinsic
def _compute_block_distance(
    typing_context: Context,
    first: types.Array,
    i: types.Integer,
    second: types.Array,
    j: types.Integer,
    start: types.Integer,
) -> Definition:
    """Return the distance of `first[i]` to `second[j]` in the block of columns from `start`."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
    ) -> ir.Value:
        blocks = []
        for array_type, array, row in (first, args[0], args[1]), (second, args[2], args[3]):
            matrix = context.make_array(array_type)(context, builder, array)
            pointer = cgutils.get_item_pointer(context, builder, array_type, matrix, [row, args[4]])
            pointer = builder.bitcast(pointer, ir.VectorType(INT8, CODE_BLOCK_SIZE).as_pointer())
            block = builder.load(pointer, align=1)
            blocks.append(builder.sext(block, ir.VectorType(INT32, CODE_BLOCK_SIZE)))
        differences = builder.sub(*blocks)
        name = f"llvm.vector.reduce.add.v{CODE_BLOCK_SIZE}i32"
        return call_llvm_function(builder, name, INT32, builder.mul(differences, differences))

    return types.int32(first, types.intp, second, types.intp, types.intp), generate_code


@kernel
def match_by_words(
    first_codes: Codes,
    first_words: Integers,
    first_signatures: Signatures,
    second_codes: Codes,
    second_signatures: Signatures,
    second_table: _Table,
    max_distance: float,
    max_ratio: float,
) -> tuple[IndexPairs, Floats]:
    """Return the mutual nearest neighbours among features that share a word, and their ratios.

    A ratio divides the distance by that of the second nearest, or by `max_distance` if that is
    lower.
    """
    indices, starts = second_table
    signatures = np.empty(len(indices), np.uint64)
    for n in range(len(indices)):
        signatures[n] = second_signatures[indices[n], 0]
    nearest = np.empty(len(first_codes), np.int32)
    distances = np.empty(len(first_codes), np.int64)
    ratios = np.empty(len(first_codes), np.float32)
    reverse_distances = np.full(len(second_codes), _NO_DISTANCE, np.int64)
    for i in range(len(first_codes)):
        best = runner_up = _NO_DISTANCE
        best_index = -1
        for k in range(first_words.shape[1]):
            word = first_words[i, k]
            if word < 0:
                break
            end = min(starts[word + 1], starts[word] + _MAX_WORD_SIZE)
            for block_start in range(starts[word], end, SIGNATURE_BLOCK_SIZE):
                mask = compute_hamming_mask(
                    signatures, block_start, end, first_signatures[i, k], _MAX_HAMMING_DISTANCE
                )
                while mask:
                    j = indices[block_start + trailing_zeros(mask)]
                    mask &= mask - 1
                    distance = 0
                    for start in range(0, first_codes.shape[1], CODE_BLOCK_SIZE):
                        distance += _compute_block_distance(first_codes, i, second_codes, j, start)
                    reverse_distances[j] = min(reverse_distances[j], distance)
                    runner_up = min(runner_up, max(best, distance))
                    best_index = j if distance < best else best_index
                    best = min(best, distance)
        distances[i] = best
        ratios[i] = (best + 1) / (min(runner_up, max_distance) + 1)
        nearest[i] = best_index if ratios[i] < max_ratio else -1
    pairs = _select_mutual_pairs(nearest, distances, reverse_distances)
    pair_ratios = np.empty(len(pairs), np.float32)
    for n in range(len(pairs)):
        pair_ratios[n] = ratios[pairs[n, 0]]
    return pairs, pair_ratios


@kernel
def match_near_predictions(
    first_codes: Codes,
    first_order: NDArray[np.intp],
    predictions: Floats,
    lines: Floats,
    second_codes: Codes,
    second_points: Floats,
    second_table: _Table,
    max_distance: float,
    max_ratio: float,
) -> IndexPairs:
    """Return the mutual nearest neighbours among the features that agree with `predictions`.

    A candidate (x, y) for feature i lies within the radius of `predictions[i]`, has about its size
    and angle, and has |`lines[i]` · (x, y, 1)| ≤ 1. The nearest must be closer than `max_distance`
    and than `max_ratio` times the second nearest.
    """
    indices, starts = second_table
    # Copies in the order of the cells, so that each row of a window is contiguous.
    xs = np.empty(len(indices), np.float32)
    ys = np.empty(len(indices), np.float32)
    for n in range(len(indices)):
        xs[n] = second_points[indices[n], X]
        ys[n] = second_points[indices[n], Y]
    nearest = np.full(len(first_codes), -1, np.int32)
    distances = np.empty(len(first_codes), np.int64)
    reverse_distances = np.full(len(second_codes), _NO_DISTANCE, np.int64)
    candidates = np.empty(len(indices) + 1, np.uint32)
    for i in first_order:
        radius = predictions[i, RADIUS]
        if not radius > 0:
            continue
        x = predictions[i, X]
        y = predictions[i, Y]
        candidate_count = np.uint64(0)
        left = _find_cell(x - radius)
        right = _find_cell(x + radius) + 1
        a, b, c = lines[i, 0], lines[i, 1], lines[i, 2]
        for row in range(_find_cell(y - radius), _find_cell(y + radius) + 1):
            offset = row * GRID_SIDE
            for n in range(np.uint64(starts[offset + left]), np.uint64(starts[offset + right])):
                is_in_window = (xs[n] - x) * (xs[n] - x) + (ys[n] - y) * (ys[n] - y) <= radius**2
                candidates[candidate_count] = n
                candidate_count += np.uint64(is_in_window & (abs(a * xs[n] + b * ys[n] + c) <= 1))
        best = runner_up = _NO_DISTANCE
        best_index = -1
        for k in range(candidate_count):
            j = indices[candidates[k]]
            rotations = (second_points[j, ANGLE] - predictions[i, ANGLE]) / _FULL_ROTATION
            angle_error = abs(rotations - np.rint(rotations)) * _FULL_ROTATION
            size_error = abs(second_points[j, LOG_SIZE] - predictions[i, LOG_SIZE])
            if (angle_error > _MAX_ANGLE_ERROR) | (size_error > _MAX_LOG_SIZE_ERROR):
                continue
            distance = 0
            for start in range(0, first_codes.shape[1], CODE_BLOCK_SIZE):
                distance += _compute_block_distance(first_codes, i, second_codes, j, start)
            reverse_distances[j] = min(reverse_distances[j], distance)
            runner_up = min(runner_up, max(best, distance))
            best_index = j if distance < best else best_index
            best = min(best, distance)
        distances[i] = best
        nearest[i] = best_index if best <= min(max_distance, max_ratio * runner_up) else -1
    return _select_mutual_pairs(nearest, distances, reverse_distances)


@inlined
def _find_cell(coordinate: float) -> int:
    return int(min(max(coordinate * (1 / CELL_SIZE), 0), GRID_SIDE - 1))


@kernel
def _select_mutual_pairs(
    nearest: Integers, distances: NDArray[np.int64], reverse_distances: NDArray[np.int64]
) -> IndexPairs:
    """Return each (i, `nearest[i]`) that has the minimum distance of its second feature, once."""
    pairs = np.empty((len(nearest), 2), np.int32)
    is_matched = np.zeros(len(reverse_distances), np.bool_)
    pair_count = 0
    for i in range(len(nearest)):
        j = nearest[i]
        if j >= 0 and distances[i] == reverse_distances[j] and not is_matched[j]:
            is_matched[j] = True
            pairs[pair_count, 0] = i
            pairs[pair_count, 1] = j
            pair_count += 1
    return pairs[:pair_count]
