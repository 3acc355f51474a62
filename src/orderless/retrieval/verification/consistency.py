"""Selects the tentative matches that are locally consistent, as the input of RANSAC.

The frames of a match give a rotation and a scale. Two matches are consistent if these are similar,
and if their mean predicts the displacement between the matches. That holds between neighbouring
points of any scene, planar or not, and rarely by chance. A match's support is the number of matches
that are consistent with it. Those with enough support are selected, at most one for each position.
"""

import numpy as np
from numpy.typing import NDArray

from orderless._numerics.jit import kernel
from orderless.retrieval.frames import GRID_EXTENT, Frames

_MAX_MATCHES_PER_IMAGE = 1000
_MAX_ROTATION_DIFFERENCE = 22
"""In 1/256 of a full rotation."""
_MAX_LOG_SCALE_DIFFERENCE = 11
"""In 1/16 of an octave."""
_MAX_RELATIVE_ERROR = 0.3
"""The error of the predicted displacement, as a fraction of the displacement."""
_MIN_SEPARATION = 0.004 * GRID_EXTENT
_UNIT_ROTATIONS = np.exp(2j * np.pi * np.arange(256) / 256).astype(np.complex64)


@kernel
def select_consistent_matches(
    query_frames: Frames, database_frames: Frames, starts: NDArray[np.intp], min_inliers: int
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the indices of the selected matches, and each image's start among those indices.

    Image n has the matches `starts[n]:starts[n + 1]`, best first.
    """
    selected_indices = np.empty(len(query_frames), np.intp)
    selected_starts = np.zeros(len(starts), np.intp)
    for n in range(len(starts) - 1):
        start = starts[n]
        end = min(starts[n + 1], start + _MAX_MATCHES_PER_IMAGE)
        selected_starts[n + 1] = selected_starts[n]
        for i in _select_in_image(query_frames[start:end], database_frames[start:end], min_inliers):
            selected_indices[selected_starts[n + 1]] = start + i
            selected_starts[n + 1] += 1
    return selected_indices, selected_starts


@kernel
def _select_in_image(
    query_frames: Frames, database_frames: Frames, min_inliers: int
) -> NDArray[np.intp]:
    """Return the indices of the supported matches that coincide with no earlier selected match."""
    match_count = len(query_frames)
    support = _count_support(query_frames, database_frames)
    max_support = support.max() if match_count else 0
    selected_indices = np.empty(match_count, np.intp)
    selected_count = 0
    for i in range(match_count if 2 * max_support >= min_inliers else 0):
        is_selected = support[i] >= max(2, max_support // 5)
        for n in range(selected_count if is_selected else 0):
            j = selected_indices[n]
            if _is_same_position(query_frames, i, j) or _is_same_position(database_frames, i, j):
                is_selected = False
                break
        selected_indices[selected_count] = i
        selected_count += is_selected
    return selected_indices[:selected_count]


@kernel
def _is_same_position(frames: Frames, i: int, j: int) -> bool:
    dx = float(frames[i, 0]) - frames[j, 0]
    dy = float(frames[i, 1]) - frames[j, 1]
    return bool(max(abs(dx), abs(dy)) < _MIN_SEPARATION)


@kernel
def _count_support(query_frames: Frames, database_frames: Frames) -> NDArray[np.int32]:
    """Return each match's support. Without sizes and angles, all matches are consistent.

    A match maps (x, y) in the query to (u, v) in the database image.
    """
    match_count = len(query_frames)
    if not match_count or min(query_frames[0, 2], database_frames[0, 2]) < 256:
        return np.full(match_count, match_count, np.int32)
    x, y, u, v, real, imaginary, rotation, log_scale = np.empty((8, match_count), np.float32)
    for i in range(match_count):
        x[i] = query_frames[i, 0]
        y[i] = query_frames[i, 1]
        u[i] = database_frames[i, 0]
        v[i] = database_frames[i, 1]
        query_code = np.int32(query_frames[i, 2])
        database_code = np.int32(database_frames[i, 2])
        rotation_code = (database_code - query_code) & 255
        rotation[i] = rotation_code
        log_scale[i] = (database_code >> 8) - (query_code >> 8)
        # The similarity as a complex factor, halved so that the sum of two is their mean.
        half_similarity = _UNIT_ROTATIONS[rotation_code] * 2 ** (log_scale[i] / 16 - 1)
        real[i] = half_similarity.real
        imaginary[i] = half_similarity.imag
    support = np.empty(match_count, np.int32)
    for i in range(match_count):
        consistent_count = np.int32(0)
        for j in range(match_count):
            dx = x[j] - x[i]
            dy = y[j] - y[i]
            du = u[j] - u[i]
            dv = v[j] - v[i]
            mean_real = real[i] + real[j]
            mean_imaginary = imaginary[i] + imaginary[j]
            error_u = du - mean_real * dx + mean_imaginary * dy
            error_v = dv - mean_imaginary * dx - mean_real * dy
            squared_length = du * du + dv * dv
            # 128 minus the circular difference of the two rotations.
            rotation_complement = abs(abs(rotation[i] - rotation[j]) - np.float32(128))
            log_scale_difference = abs(log_scale[i] - log_scale[j])
            squared_error = error_u * error_u + error_v * error_v
            is_consistent = (
                (rotation_complement >= np.float32(128 - _MAX_ROTATION_DIFFERENCE))
                & (log_scale_difference <= np.float32(_MAX_LOG_SCALE_DIFFERENCE))
                & (squared_error < np.float32(_MAX_RELATIVE_ERROR**2) * squared_length)
            )
            consistent_count = np.int32(consistent_count + is_consistent)
        support[i] = consistent_count
    return support
