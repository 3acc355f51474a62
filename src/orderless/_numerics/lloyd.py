"""k-means as one kernel, for the many small problems of a tree and for binary descriptors.

It initialises with k-means++ and runs Lloyd iterations until almost no label changes. Binary
descriptors use the Hamming distance, which the bitwise majority of a cluster minimises.
"""

import numpy as np
from numpy.typing import NDArray

from orderless._numerics.distances import Rows, compute_distance, find_closest
from orderless._numerics.jit import dispatch_by_dtype, inlined, kernel

type _Sums = NDArray[np.float64]
"""The sum of each cluster's points, with a column for each value or bit."""

_TOLERANCE = 0.005
"""The iteration has converged when at most this fraction of the labels changes."""


@kernel
def cluster_points(
    points: Rows, uniform_samples: NDArray[np.float64], max_iterations: int, centres: Rows
) -> int:
    """Fill `centres`, and return the number of distinct centres, which are its first rows.

    `uniform_samples` contains one random number in [0, 1) for each centre.
    """
    cluster_count = _initialise_centres(points, uniform_samples, centres)
    dimension = points.shape[1] * (64 if points.itemsize == 8 else 1)
    sums = np.zeros((cluster_count, dimension), np.float64)
    sizes = np.zeros(cluster_count, np.int32)
    labels = np.full(len(points), -1, np.int32)
    for _ in range(max_iterations):
        changed_count = 0
        for i in range(len(points)):
            old_label = labels[i]
            new_label = find_closest(points, i, centres, 0, cluster_count)
            if old_label != new_label:
                if old_label >= 0:
                    _add_point(points, i, -1, sums, old_label)
                    sizes[old_label] -= 1
                _add_point(points, i, 1, sums, new_label)
                sizes[new_label] += 1
                labels[i] = new_label
                changed_count += 1
        for j in range(cluster_count):
            if sizes[j]:
                _set_centre(centres, j, sums, sizes[j])
        if changed_count <= _TOLERANCE * len(points):
            break
    return cluster_count


@inlined
def _initialise_centres(points: Rows, uniform_samples: NDArray[np.float64], centres: Rows) -> int:
    """Select centres by k-means++ and return their number, which distinct points may limit."""
    min_distances = np.full(len(points), np.inf, np.float32)
    point_index = int(uniform_samples[0] * len(points))
    for j in range(len(centres)):
        for k in range(points.shape[1]):
            centres[j, k] = points[point_index, k]
        inertia = 0.0
        for i in range(len(points)):
            min_distances[i] = min(min_distances[i], compute_distance(points, i, centres, j))
            inertia += min_distances[i]
        if inertia == 0 or j + 1 == len(centres):
            break
        point_index = 0
        remainder = uniform_samples[j + 1] * inertia
        while point_index < len(points) - 1 and remainder >= min_distances[point_index]:
            remainder -= min_distances[point_index]
            point_index += 1
    return j + 1


def _add_float_point(points: Rows, i: int, sign: int, sums: _Sums, j: int) -> None:
    for k in range(points.shape[1]):
        sums[j, k] += sign * points[i, k]


def _add_binary_point(points: Rows, i: int, sign: int, sums: _Sums, j: int) -> None:
    for k in range(points.shape[1]):
        for bit in range(64):
            sums[j, 64 * k + bit] += sign * ((np.int64(points[i, k]) >> bit) & 1)


def _set_mean(centres: Rows, j: int, sums: _Sums, size: int) -> None:
    for k in range(centres.shape[1]):
        centres[j, k] = sums[j, k] * (1 / size)


def _set_majority(centres: Rows, j: int, sums: _Sums, size: int) -> None:
    for k in range(centres.shape[1]):
        bits = 0
        for bit in range(64):
            is_majority = 2 * sums[j, 64 * k + bit] > size
            bits |= int(is_majority) << bit
        centres[j, k] = bits


_add_point = dispatch_by_dtype(_add_float_point, _add_binary_point)
_set_centre = dispatch_by_dtype(_set_mean, _set_majority)
