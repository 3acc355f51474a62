"""Geometric verification: tests whether tentative matches come from two views of one scene.

RANSAC fits a homography to the locally consistent matches. If that leaves many outliers, it also
fits a fundamental matrix.

Inliers within a small patch or a thin strip may be only a logo or a line of text. So the inlier
count is weighted by their spread: the standard deviation along their minor principal axis.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from orderless._numerics.jit import gil_kernel, inlined, kernel
from orderless._runtime.arrays import Floats
from orderless.retrieval.frames import GRID_EXTENT, Frames, Matrix
from orderless.retrieval.verification.consistency import select_consistent_matches
from orderless.retrieval.verification.ransac import RobustFit, fit_fundamental, fit_homography

_MAX_REPROJECTION_ERROR = 0.008 * GRID_EXTENT
_MAX_EPIPOLAR_ERROR = 0.003 * GRID_EXTENT
_CHANCE_EPIPOLAR_INLIERS = 8
_MIN_MATCH_CORRELATION = 0.2
"""The layout correlation of all matches, above which a fundamental matrix is fitted."""
_MIN_INLIER_CORRELATION = 0.5
"""The layout correlation of its inliers, above which the fundamental matrix is accepted."""
_FULL_WEIGHT_SPREAD = 0.06 * GRID_EXTENT
_MIN_SPREAD_WEIGHT = 1 / 3


class TwoViewGeometry(NamedTuple):
    """The relation from the query's grid to a database image's grid."""

    inlier_indices: NDArray[np.intp]
    """The positions of the inliers among the tentative matches."""
    query_inliers: Frames
    database_inliers: Frames
    weighted_inlier_count: float
    homography: Matrix
    fundamental: Matrix | None


def verify_candidates(
    query_frames: Frames, database_frames: Frames, starts: NDArray[np.intp], min_inliers: int
) -> Iterator[tuple[int, TwoViewGeometry]]:
    """Yield the index and geometry of each image whose weighted inlier count is ≥ `min_inliers`.

    Image n has the matches `starts[n]:starts[n + 1]`, best first.
    """
    selected_indices, selected_starts = select_consistent_matches(
        query_frames, database_frames, starts, min_inliers
    )
    for n in np.flatnonzero(np.diff(selected_starts) >= min_inliers).tolist():
        match_indices = selected_indices[selected_starts[n] : selected_starts[n + 1]]
        geometry = _fit_geometry(query_frames[match_indices], database_frames[match_indices])
        if geometry and geometry.weighted_inlier_count >= min_inliers:
            yield n, geometry._replace(inlier_indices=match_indices[geometry.inlier_indices])


def _fit_geometry(query_frames: Frames, database_frames: Frames) -> TwoViewGeometry | None:
    query_points = query_frames[:, :2].astype(np.float32)
    database_points = database_frames[:, :2].astype(np.float32)
    planar_fit = fit_homography(query_points, database_points, _MAX_REPROJECTION_ERROR)
    if planar_fit is None:
        return None
    homography, is_inlier = planar_fit
    weighted_count = _compute_weighted_count(query_points, database_points, is_inlier, 0)
    # A fundamental matrix fits the homography's inliers, and some of its outliers by chance.
    outlier_count = np.count_nonzero(~is_inlier)
    baseline_count = int(_CHANCE_EPIPOLAR_INLIERS + is_inlier.sum() + outlier_count // 5)
    fundamental = None
    if epipolar_fit := _fit_fundamental_matrix(query_points, database_points, baseline_count):
        fundamental, is_inlier = epipolar_fit
        weighted_count += _compute_weighted_count(
            query_points, database_points, is_inlier, baseline_count
        )
    return TwoViewGeometry(
        inlier_indices=np.flatnonzero(is_inlier),
        query_inliers=query_frames[is_inlier],
        database_inliers=database_frames[is_inlier],
        weighted_inlier_count=weighted_count,
        homography=homography,
        fundamental=fundamental,
    )


def _fit_fundamental_matrix(
    query_points: Floats, database_points: Floats, baseline_count: int
) -> RobustFit | None:
    """Return the matrix and its inlier mask, if it has over `baseline_count` correlated inliers."""
    if (
        len(query_points) <= baseline_count
        or _compute_layout_correlation(query_points, database_points) <= _MIN_MATCH_CORRELATION
    ):
        return None
    fit = fit_fundamental(query_points, database_points, _MAX_EPIPOLAR_ERROR)
    if fit is None or np.count_nonzero(fit.is_inlier) <= baseline_count:
        return None
    inliers = query_points[fit.is_inlier], database_points[fit.is_inlier]
    return fit if _compute_layout_correlation(*inliers) > _MIN_INLIER_CORRELATION else None


@gil_kernel
def _compute_layout_correlation(query_points: Floats, database_points: Floats) -> float:
    """Return the product of the point sets' canonical correlations, signed by their handedness.

    It is near 1 for two views, even of a non-planar scene, and near 0 for random matches. For a
    mirror image, which also fits a fundamental matrix, it is near −1.
    """
    sums = np.zeros(4)
    scatter = np.zeros((4, 4))
    for n in range(len(query_points)):
        row = query_points[n, 0], query_points[n, 1], database_points[n, 0], database_points[n, 1]
        for i in range(4):
            sums[i] += row[i]
            for j in range(4):
                scatter[i, j] += np.float64(row[i]) * row[j]
    for i in range(4):
        for j in range(4):
            scatter[i, j] -= sums[i] * sums[j] / len(query_points)
    query_determinant = _compute_block_determinant(scatter, 0, 0)
    database_determinant = _compute_block_determinant(scatter, 2, 2)
    determinant_product = query_determinant * database_determinant
    if determinant_product > 0:
        return _compute_block_determinant(scatter, 0, 2) / math.sqrt(determinant_product)
    return 0.0


@inlined
def _compute_block_determinant(matrix: Matrix, i: int, j: int) -> float:
    """Return the determinant of `matrix[i:i+2, j:j+2]`."""
    return float(matrix[i, j] * matrix[i + 1, j + 1] - matrix[i, j + 1] * matrix[i + 1, j])


@gil_kernel
def _compute_weighted_count(
    query_points: Floats, database_points: Floats, is_inlier: NDArray[np.bool_], baseline_count: int
) -> float:
    """Return the inlier count minus `baseline_count`, weighted by the smaller of two spreads."""
    inlier_count = np.count_nonzero(is_inlier)
    if inlier_count == 0:
        return 0.0
    query_spread = _compute_spread(query_points, is_inlier)
    database_spread = _compute_spread(database_points, is_inlier)
    relative_spread = min(query_spread, database_spread) / _FULL_WEIGHT_SPREAD
    weight = min(max(relative_spread, _MIN_SPREAD_WEIGHT), 1.0)
    return float(inlier_count - baseline_count) * weight


@kernel
def _compute_spread(points: Floats, is_inlier: NDArray[np.bool_]) -> float:
    """Return the standard deviation of the inliers along their minor principal axis.

    For centred points z = x + iy, the variance along that axis is (E|z|² − |E z²|) / 2.
    """
    count = 0
    point_sum = 0j
    square_sum = 0j
    squared_norm_sum = 0.0
    for i in range(len(points)):
        if is_inlier[i]:
            z = np.float64(points[i, 0]) + 1j * np.float64(points[i, 1])
            count = count + 1
            point_sum = point_sum + z
            square_sum = square_sum + z * z
            squared_norm_sum = squared_norm_sum + abs(z) ** 2
    mean = point_sum / count
    variance = squared_norm_sum / count - abs(mean) ** 2
    pseudo_variance = square_sum / count - mean * mean
    return math.sqrt(abs(variance - abs(pseudo_variance)) / 2)
