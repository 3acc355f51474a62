"""The distance between two rows: squared Euclidean for floats, Hamming for packed bits."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.core.typing import Context
from numpy.typing import NDArray

from orderless._numerics import tiles
from orderless._numerics.intrinsics import Definition, define_intrinsic
from orderless._numerics.jit import dispatch_by_dtype, inlined, kernel
from orderless._numerics.tiles import LANES
from orderless._runtime.arrays import Descriptors, Floats, Integers

type Rows = NDArray[Any]
"""A matrix of float32 values, or of bits packed into uint64."""

_BLOCK_SIZE = 5
"""The distances of a block share the loads of the point, and have independent accumulators."""


def as_rows(descriptors: Descriptors) -> Rows:
    """Return float descriptors unchanged, and binary ones zero-padded and viewed as uint64."""
    if descriptors.dtype != np.uint8:
        return descriptors
    if padding := -descriptors.shape[1] % 8:
        descriptors = np.pad(descriptors, ((0, 0), (0, padding)))
    return np.require(descriptors.view(np.uint64), requirements=["A"])


def as_descriptors_like(rows: Rows, descriptors: Descriptors) -> Descriptors:
    """Invert `as_rows`: return `rows` with the dtype and width of `descriptors`."""
    return np.ascontiguousarray(rows.view(descriptors.dtype)[:, : descriptors.shape[1]])


@define_intrinsic
def count_ones(typing_context: Context, bits: types.Integer) -> Definition:
    """Return the population count of a 64-bit integer."""
    return types.int64(bits), lambda context, builder, signature, args: builder.ctpop(args[0])


def _compute_squared_euclidean(a: Rows, i: int, b: Rows, j: int) -> np.float32:
    vectorised_width = a.shape[1] - a.shape[1] % LANES
    sums = tiles.make_tile(0, 1, LANES)
    for k in range(0, vectorised_width, LANES):
        difference = tiles.load_tile(a, i, k, 1, LANES) - tiles.load_tile(b, j, k, 1, LANES)
        sums += difference * difference
    distance: np.float32 = tiles.reduce_sum(sums)
    for k in range(vectorised_width, a.shape[1]):
        distance += (a[i, k] - b[j, k]) ** 2
    return distance


def _compute_hamming(a: Rows, i: int, b: Rows, j: int) -> np.float32:
    distance = 0
    for k in range(a.shape[1]):
        distance += count_ones(a[i, k] ^ b[j, k])
    return np.float32(distance)


compute_distance: Callable[[Rows, int, Rows, int], Any] = dispatch_by_dtype(
    _compute_squared_euclidean, _compute_hamming
)
"""Return the distance between `a[i]` and `b[j]`."""


@inlined
def _compute_distance_block(points: Rows, i: int, centres: Rows, j: int) -> tuple[np.float32, ...]:
    """Return the distances from `points[i]` to `centres[j : j + _BLOCK_SIZE]`."""
    sums = tiles.make_tile(0, _BLOCK_SIZE, LANES)
    for k in range(0, points.shape[1], LANES):
        centre_block = tiles.load_tile(centres, j, k, _BLOCK_SIZE, LANES)
        differences = centre_block - tiles.load_tile(points, i, k, 1, LANES)
        sums += differences * differences
    distances: tuple[np.float32, ...] = tiles.reduce_row_sum(sums)
    return distances


def _find_closest_unblocked(points: Rows, i: int, centres: Rows, start: int, end: int) -> int:
    closest_index = start
    min_distance = np.float32(np.inf)
    for j in range(start, end):
        distance = compute_distance(points, i, centres, j)
        closest_index = j if distance < min_distance else closest_index
        min_distance = min(distance, min_distance)
    return closest_index


def _find_closest_blocked(points: Rows, i: int, centres: Rows, start: int, end: int) -> int:
    if end - start < _BLOCK_SIZE or points.shape[1] % LANES:
        return _find_closest_fallback(points, i, centres, start, end)
    closest_index = start
    min_distance = np.float32(np.inf)
    for block_start in range(start, end, _BLOCK_SIZE):
        j = min(block_start, end - _BLOCK_SIZE)  # The last block overlaps the previous one.
        for distance in _compute_distance_block(points, i, centres, j):
            closest_index = j if distance < min_distance else closest_index
            min_distance = min(distance, min_distance)
            j += 1
    return closest_index


_find_closest_fallback = dispatch_by_dtype(_find_closest_unblocked, _find_closest_unblocked)
find_closest = dispatch_by_dtype(_find_closest_blocked, _find_closest_unblocked)
"""Return the index in `range(start, end)` of the centre that is nearest to `points[i]`."""


def _compute_distances_unblocked(
    points: Rows, i: int, centres: Rows, start: int, out: Floats
) -> None:
    for j in range(len(out)):
        out[j] = compute_distance(points, i, centres, start + j)


def _compute_distances_blocked(
    points: Rows, i: int, centres: Rows, start: int, out: Floats
) -> None:
    if len(out) < _BLOCK_SIZE or points.shape[1] % LANES:
        return _compute_distances_fallback(points, i, centres, start, out)
    for block_start in range(0, len(out), _BLOCK_SIZE):
        j = min(block_start, len(out) - _BLOCK_SIZE)
        for distance in _compute_distance_block(points, i, centres, start + j):
            out[j] = distance
            j += 1
    return None


_compute_distances_fallback = dispatch_by_dtype(
    _compute_distances_unblocked, _compute_distances_unblocked
)
compute_distances = dispatch_by_dtype(_compute_distances_blocked, _compute_distances_unblocked)
"""Fill `out` with the distances from `points[i]` to `centres[start : start + len(out)]`."""


@kernel
def assign_points(points: Rows, centres: Rows, out: Integers) -> None:
    """Fill `out` with the index of each point's nearest centre."""
    for i in range(len(points)):
        out[i] = find_closest(points, i, centres, 0, len(centres))
