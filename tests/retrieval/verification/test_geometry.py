import numpy as np
import pytest

from orderless.retrieval.verification import geometry


@pytest.mark.parametrize("deviations", [(9000, 700), (9000, 2500), (9000, 8000)])
def test_inlier_count_is_weighted_by_minor_axis_deviation(deviations):
    rng = np.random.default_rng(0)
    rotation = [[0.8, 0.6], [-0.6, 0.8]]
    points = np.float32(30_000 + rng.normal(0, deviations, size=(50, 2)) @ rotation)
    is_inlier = rng.random(50) < 0.7
    spread = np.linalg.eigvalsh(np.cov(points[is_inlier].T, bias=True))[0] ** 0.5
    expected = (is_inlier.sum() - 3) * np.clip(spread / (0.06 * 65535), 1 / 3, 1)
    weighted_count = geometry._compute_weighted_count(2 * points, points, is_inlier, 3)
    assert weighted_count == pytest.approx(expected)


def test_layout_correlation_matches_covariance_determinants():
    rng = np.random.default_rng(0)
    query_points = np.float32(30_000 + rng.normal(0, (9000, 2000), size=(40, 2)))
    noise = rng.normal(0, 2500, size=(40, 2))
    database_points = np.float32(query_points @ [[0.3, 0.9], [0.7, -0.2]] + noise)
    covariance = np.cov(np.c_[query_points, database_points].T)
    determinant_product = np.linalg.det(covariance[:2, :2]) * np.linalg.det(covariance[2:, 2:])
    expected = np.linalg.det(covariance[:2, 2:]) / determinant_product**0.5
    assert -0.9 < expected < -0.1
    correlation = geometry._compute_layout_correlation(query_points, database_points)
    assert correlation == pytest.approx(expected)
    assert geometry._compute_layout_correlation(query_points, 0 * database_points) == 0


def count_inliers(query_points, database_points):
    """Return the number of inliers among matches whose coordinates are in [0, 1]."""
    query_frames, database_frames = (
        np.c_[65535 * points, np.zeros(len(points))].astype(np.uint16)
        for points in (query_points, database_points)
    )
    starts = np.array([0, len(query_points)])
    results = geometry.verify_candidates(query_frames, database_frames, starts, min_inliers=9)
    return sum(len(result.query_inliers) for _, result in results)


@pytest.mark.parametrize("seed", range(5))
def test_verification_accepts_non_planar_scene_and_rejects_its_mirror_image(seed):
    rng = np.random.default_rng(seed)
    query_points = rng.uniform(0.25, 0.75, size=(30, 2))
    disparities = rng.uniform(-0.2, 0.2, size=30)  # From a horizontal translation of the camera.
    database_points = query_points + np.c_[disparities, np.zeros(30)]
    assert count_inliers(query_points, database_points) >= 28
    assert count_inliers(query_points, [1, 0] + database_points * [-1, 1]) == 0
