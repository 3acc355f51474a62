"""Evaluates the matrices that relate two views. Points have shape (n, 2) or wider."""

import numpy as np
from numpy.typing import NDArray

from orderless._numerics.jit import kernel
from orderless._runtime.arrays import Floats
from orderless.retrieval.frames import Matrix

_MAX_SAMPLE_SIZE = 300


def sample_positions(first: Floats, second: Floats) -> tuple[Floats, Floats]:
    """Return the positions of an evenly spaced sample of the matches, for RANSAC."""
    step = 1 + len(first) // _MAX_SAMPLE_SIZE
    return np.ascontiguousarray(first[::step, :2]), np.ascontiguousarray(second[::step, :2])


def derive_fundamental(homography: Matrix) -> Matrix:
    """Return one of the fundamental matrices that all inliers of `homography` satisfy."""
    return np.array([np.zeros(3), -homography[2], homography[1]])


@kernel
def compute_epipolar_lines(fundamental: Matrix, points: Floats, tolerance: float) -> Floats:
    """Return each point's line l, scaled so that |l · (x, y, 1)| is 1 at distance `tolerance`."""
    lines = np.empty((len(points), 3), np.float32)
    for n in range(len(points)):
        a, b, c = _transform_point(fundamental, points[n, 0], points[n, 1])
        scale = 1 / (tolerance * np.sqrt(a * a + b * b) + 1e-300)
        lines[n, 0] = a * scale
        lines[n, 1] = b * scale
        lines[n, 2] = c * scale
    return lines


@kernel
def compute_sampson_errors(
    fundamental: Matrix, first: Floats, second: Floats
) -> NDArray[np.float64]:
    """Return the first-order distance of each match from the epipolar constraint."""
    errors = np.empty(len(first))
    for n in range(len(first)):
        u = second[n, 0]
        v = second[n, 1]
        a, b, c = _transform_point(fundamental, first[n, 0], first[n, 1])
        d = fundamental[0, 0] * u + fundamental[1, 0] * v + fundamental[2, 0]
        e = fundamental[0, 1] * u + fundamental[1, 1] * v + fundamental[2, 1]
        errors[n] = abs(a * u + b * v + c) / np.sqrt(a * a + b * b + d * d + e * e + 1e-300)
    return errors


@kernel
def compute_transfer_errors(
    homography: Matrix, first: Floats, second: Floats
) -> NDArray[np.float64]:
    """Return the distance of each of `second` from the mapped point of `first`."""
    errors = np.empty(len(first))
    for n in range(len(first)):
        u, v, w = _transform_point(homography, first[n, 0], first[n, 1])
        errors[n] = np.sqrt((u / w - second[n, 0]) ** 2 + (v / w - second[n, 1]) ** 2)
    return errors


@kernel
def _transform_point(matrix: Matrix, x: float, y: float) -> tuple[float, float, float]:
    return (
        matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2],
        matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2],
        matrix[2, 0] * x + matrix[2, 1] * y + matrix[2, 2],
    )
