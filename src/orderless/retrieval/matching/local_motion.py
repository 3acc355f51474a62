"""Predicts where each feature of one image lies in another, from the known matches near it.

The first image is divided into cells. An affine map is fitted to the matches nearest to each cell,
with a ridge penalty towards the similarity that their sizes and angles give. The search radius
grows with the map's largest residual, as at a depth discontinuity, and with the distance from the
matches.
"""

import numpy as np
from numpy.typing import NDArray

from orderless._numerics.jit import inlined, kernel
from orderless._numerics.sorting import argsort_by_counting
from orderless._runtime.arrays import Floats
from orderless.retrieval.matching.correspondences import RADIUS, IndexPairs
from orderless.retrieval.matching.features import ANGLE, LOG_SIZE, X, Y

_CELL_SIZE = 36
_GRID_SIDE = 1000 // _CELL_SIZE + 1
_MIN_NEIGHBOURS = 8
"""The neighbourhood of a cell grows until it has this many matches, or `_MAX_RINGS` rings."""
_MAX_RINGS = 4
_MIN_FIT_COUNT = 3
_RIDGE_PENALTY = 400.0
_MIN_RADIUS = 3.0
_MAX_RADIUS = 40.0
_RADIUS_PER_RESIDUAL = 1.2
_RADIUS_PER_DISTANCE = 0.12


@kernel
def predict_points(first_points: Floats, second_points: Floats, pairs: IndexPairs) -> Floats:
    """Return for each of `first_points` its predicted point and search radius, of shape (n, 5)."""
    cells = np.empty(len(pairs), np.int32)
    starts = np.zeros(_GRID_SIDE**2 + 1, np.intp)
    for n in range(len(pairs)):
        cells[n] = _find_cell(first_points[pairs[n, 0], X], first_points[pairs[n, 0], Y])
        starts[cells[n] + 1] += 1
    for cell in range(_GRID_SIDE**2):
        starts[cell + 1] += starts[cell]
    matches = np.empty((len(pairs), 7), np.float32)
    for n, index in enumerate(argsort_by_counting(cells, _GRID_SIDE**2)):
        i = pairs[index, 0]
        j = pairs[index, 1]
        rotation = second_points[j, ANGLE] - first_points[i, ANGLE]
        matches[n, 0] = first_points[i, X]
        matches[n, 1] = first_points[i, Y]
        matches[n, 2] = second_points[j, X]
        matches[n, 3] = second_points[j, Y]
        matches[n, 4] = np.cos(rotation)
        matches[n, 5] = np.sin(rotation)
        matches[n, 6] = second_points[j, LOG_SIZE] - first_points[i, LOG_SIZE]
    models = np.zeros((_GRID_SIDE**2, 11), np.float32)
    is_fitted = np.zeros(_GRID_SIDE**2, np.bool_)
    neighbours = np.empty(len(pairs), np.uint32)
    predictions = np.empty((len(first_points), 5), np.float32)
    for i in range(len(first_points)):
        cell = _find_cell(first_points[i, X], first_points[i, Y])
        if not is_fitted[cell]:
            is_fitted[cell] = True
            neighbour_count = _collect_neighbours(starts, cell, neighbours)
            if neighbour_count >= _MIN_FIT_COUNT:
                _fit_model(matches, neighbours[:neighbour_count], models[cell])
        dx = first_points[i, X] - models[cell, 0]
        dy = first_points[i, Y] - models[cell, 1]
        predictions[i, X] = models[cell, 2] + models[cell, 4] * dx + models[cell, 5] * dy
        predictions[i, Y] = models[cell, 3] + models[cell, 6] * dx + models[cell, 7] * dy
        predictions[i, LOG_SIZE] = first_points[i, LOG_SIZE] + models[cell, 8]
        predictions[i, ANGLE] = first_points[i, ANGLE] + models[cell, 9]
        radius = models[cell, 10] + _RADIUS_PER_DISTANCE * np.sqrt(dx * dx + dy * dy)
        predictions[i, RADIUS] = min(radius, _MAX_RADIUS) if models[cell, 10] else 0
    return predictions


@inlined
def _find_cell(x: float, y: float) -> int:
    column = int(min(max(x * (1 / _CELL_SIZE), 0), _GRID_SIDE - 1))
    return int(min(max(y * (1 / _CELL_SIZE), 0), _GRID_SIDE - 1)) * _GRID_SIDE + column


@kernel
def _collect_neighbours(starts: NDArray[np.intp], cell: int, out: NDArray[np.uint32]) -> int:
    """Write the indices of the matches around `cell` to `out`, and return their count."""
    row, column = divmod(cell, _GRID_SIDE)
    count = 0
    for ring_count in range(_MAX_RINGS + 1):
        count = 0
        left = max(column - ring_count, 0)
        right = min(column + ring_count + 1, _GRID_SIDE)
        for y in range(max(row - ring_count, 0), min(row + ring_count + 1, _GRID_SIDE)):
            for n in range(starts[y * _GRID_SIDE + left], starts[y * _GRID_SIDE + right]):
                out[count] = n
                count += 1
        if count >= _MIN_NEIGHBOURS:
            break
    return count


@kernel
def _fit_model(matches: Floats, rows: NDArray[np.uint32], model: Floats) -> None:
    """Fill `model`: both centroids, the 2 × 2 matrix, log scale, rotation and base radius.

    A row of `matches` is x, y, u, v, the cosine and sine of the rotation, and the log scale.
    """
    x = y = u = v = cos = sin = log_scale = 0.0
    weight = 1 / len(rows)
    for n in rows:
        x += weight * matches[n, 0]
        y += weight * matches[n, 1]
        u += weight * matches[n, 2]
        v += weight * matches[n, 3]
        cos += weight * matches[n, 4]
        sin += weight * matches[n, 5]
        log_scale += weight * matches[n, 6]
    prior_weight = _RIDGE_PENALTY * 2**log_scale
    xx = yy = _RIDGE_PENALTY
    xy = 0.0
    ux = vy = prior_weight * cos
    vx = prior_weight * sin
    uy = -vx
    for n in rows:
        dx = matches[n, 0] - x
        dy = matches[n, 1] - y
        xx += dx * dx
        xy += dx * dy
        yy += dy * dy
        ux += (matches[n, 2] - u) * dx
        uy += (matches[n, 2] - u) * dy
        vx += (matches[n, 3] - v) * dx
        vy += (matches[n, 3] - v) * dy
    determinant = xx * yy - xy * xy
    model[0] = x
    model[1] = y
    model[2] = u
    model[3] = v
    model[4] = (ux * yy - uy * xy) / determinant
    model[5] = (uy * xx - ux * xy) / determinant
    model[6] = (vx * yy - vy * xy) / determinant
    model[7] = (vy * xx - vx * xy) / determinant
    model[8] = log_scale
    model[9] = np.arctan2(sin, cos)
    max_squared_residual = 0.0
    for n in rows:
        dx = matches[n, 0] - x
        dy = matches[n, 1] - y
        u_error = u + model[4] * dx + model[5] * dy - matches[n, 2]
        v_error = v + model[6] * dx + model[7] * dy - matches[n, 3]
        max_squared_residual = max(max_squared_residual, u_error**2 + v_error**2)
    model[10] = _MIN_RADIUS + _RADIUS_PER_RESIDUAL * np.sqrt(max_squared_residual)
