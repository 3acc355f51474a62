"""Refines an affine transform between two images by Lucas–Kanade iterations.

The model is `gain * source(transform @ p) + bias = target(p)`. Cauchy weights limit the influence
of watermarks and clipped highlights. NaN pixels are ignored.
"""

import numpy as np
from numpy.typing import NDArray

from orderless._numerics.jit import kernel
from orderless._runtime.arrays import Floats
from orderless.retrieval.copies.candidates import Transform

_PARAMETER_COUNT = 8
_MIN_SAMPLE_COUNT = 30
_MAX_ITERATIONS = 10
_TOLERANCE = 0.03
"""The update, in source pixels, below which the iteration stops."""
_DAMPING = 1e-4
"""Relative to the mean curvature. A parameter that the image does not determine stays constant."""


@kernel
def refine_transform(
    source: Floats, target: Floats, transform: Transform, step: int, min_correlation: float
) -> tuple[Transform, float]:
    """Return the refined map from `target` to `source`, and the correlation of their pixels.

    Every `step`-th row and column of `target` is used. The iteration is abandoned if it stalls
    below `min_correlation`.
    """
    height, width = target.shape
    transform = transform.copy()
    samples = np.empty(((height // step + 1) * (width // step + 1), 6), np.float32)
    correlation = -1.0
    for _ in range(_MAX_ITERATIONS):
        count = _sample_pixels(source, target, transform, step, samples)
        if count < _MIN_SAMPLE_COUNT:
            return transform, -1.0
        previous_correlation = correlation
        update, correlation = _compute_update(samples[:count])
        if correlation + 2 * (correlation - previous_correlation) < min_correlation:
            break
        for axis in range(2):
            x_update = update[3 * axis] * 2 / width
            y_update = update[3 * axis + 1] * 2 / height
            transform[axis, 0] += x_update
            transform[axis, 1] += y_update
            transform[axis, 2] += update[3 * axis + 2] - update[3 * axis] - update[3 * axis + 1]
        if np.abs(update[:6]).max() < _TOLERANCE:
            break
    return transform, correlation


@kernel
def _sample_pixels(
    source: Floats, target: Floats, transform: Transform, step: int, samples: Floats
) -> int:
    """Fill rows of (target, source, source's dx and dy, x, y), with x and y from −1 to 1."""
    height, width = target.shape
    count = 0
    for row in range(1, height - 1, step):
        for column in range(1, width - 1, step):
            x = transform[0, 0] * column + transform[0, 1] * row + transform[0, 2]
            y = transform[1, 0] * column + transform[1, 1] * row + transform[1, 2]
            if 1 <= x < source.shape[1] - 2 and 1 <= y < source.shape[0] - 2:
                left = int(x)
                top = int(y)
                upper_dx = source[top, left + 1] - source[top, left]
                lower_dx = source[top + 1, left + 1] - source[top + 1, left]
                upper = source[top, left] + (x - left) * upper_dx
                lower = source[top + 1, left] + (x - left) * lower_dx
                samples[count, 0] = target[row, column]
                samples[count, 1] = upper + (y - top) * (lower - upper)
                samples[count, 2] = upper_dx + (y - top) * (lower_dx - upper_dx)
                samples[count, 3] = lower - upper
                samples[count, 4] = column * 2 / width - 1
                samples[count, 5] = row * 2 / height - 1
                count += not np.isnan(samples[count, 0] + samples[count, 1])
    return count


@kernel
def _compute_update(samples: Floats) -> tuple[NDArray[np.float64], float]:
    """Return the Gauss–Newton step, and the correlation before it."""
    count = len(samples)
    target_mean = 0.0
    source_mean = 0.0
    for index in range(count):
        target_mean += samples[index, 0]
        source_mean += samples[index, 1]
    target_mean /= count
    source_mean /= count
    target_energy = 1e-6
    source_energy = 1e-6
    cross_energy = 0.0
    for index in range(count):
        target_energy += (samples[index, 0] - target_mean) ** 2
        source_energy += (samples[index, 1] - source_mean) ** 2
        cross_energy += (samples[index, 0] - target_mean) * (samples[index, 1] - source_mean)
    correlation = cross_energy / np.sqrt(target_energy * source_energy)
    gain = np.sqrt(source_energy / target_energy)
    residual_variance = 2 * (1.0001 - correlation) * source_energy / count
    normal = np.zeros((_PARAMETER_COUNT + 1, _PARAMETER_COUNT), np.float32)
    jacobian = np.empty(_PARAMETER_COUNT + 1, np.float32)
    for index in range(count):
        value = samples[index, 1] - source_mean
        residual = gain * (samples[index, 0] - target_mean) - value
        for axis in range(2):
            gradient = samples[index, 2 + axis]
            jacobian[3 * axis] = gradient * samples[index, 4]
            jacobian[3 * axis + 1] = gradient * samples[index, 5]
            jacobian[3 * axis + 2] = gradient
        jacobian[6] = value
        jacobian[7] = 1
        jacobian[8] = residual
        weight = np.float32(1 / (1 + residual**2 / (2 * residual_variance)))
        for row in range(_PARAMETER_COUNT + 1):
            factor = weight * jacobian[row]
            for column in range(_PARAMETER_COUNT):
                normal[row, column] += factor * jacobian[column]
    return _solve_damped(normal.astype(np.float64)), correlation


@kernel
def _solve_damped(normal: NDArray[np.float64]) -> NDArray[np.float64]:
    """Solve by Gauss–Jordan elimination in place. The last row of `normal` is the right side."""
    solution: NDArray[np.float64] = normal[_PARAMETER_COUNT]
    damping = _DAMPING * (normal[2, 2] + normal[5, 5]) + 1e-3
    for row in range(_PARAMETER_COUNT):
        normal[row, row] += damping
    for pivot in range(_PARAMETER_COUNT):
        for row in range(_PARAMETER_COUNT):
            if row != pivot:
                factor = normal[row, pivot] / normal[pivot, pivot]
                solution[row] -= factor * solution[pivot]
                for column in range(_PARAMETER_COUNT):
                    normal[row, column] -= factor * normal[pivot, column]
    for row in range(_PARAMETER_COUNT):
        solution[row] /= normal[row, row]
    return solution
