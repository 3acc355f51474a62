"""Calls OpenCV's robust estimators. Each returns None if the points determine no model."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy import cv2

from orderless._numerics.thread_limits import single_threaded_opencv
from orderless._runtime.arrays import Floats
from orderless.retrieval.frames import Matrix

_MAX_ITERATIONS = 500
_EPIPOLAR_CONFIDENCE = 0.99


class RobustFit(NamedTuple):
    """A 3 × 3 matrix from the first points to the second, and which of them it fits."""

    matrix: Matrix
    is_inlier: NDArray[np.bool_]


def fit_homography(first: Floats, second: Floats, tolerance: float) -> RobustFit | None:
    """Fit a homography to points of shape (n, 2)."""
    return _run_estimator(cv2.findHomography, first, second, 4, ransacReprojThreshold=tolerance)


def fit_fundamental(first: Floats, second: Floats, tolerance: float) -> RobustFit | None:
    """Fit a fundamental matrix to points of shape (n, 2)."""
    options = {"ransacReprojThreshold": tolerance, "confidence": _EPIPOLAR_CONFIDENCE}
    return _run_estimator(cv2.findFundamentalMat, first, second, 8, **options)


def fit_essential(first: Floats, second: Floats, tolerance: float) -> RobustFit | None:
    """Fit an essential matrix to normalised image coordinates of shape (n, 2)."""
    options = {"cameraMatrix": np.eye(3), "threshold": tolerance, "prob": _EPIPOLAR_CONFIDENCE}
    return _run_estimator(cv2.findEssentialMat, first, second, 6, **options)


def _run_estimator(
    estimator: Callable[..., tuple[NDArray[np.generic] | None, NDArray[np.generic]]],
    first: Floats,
    second: Floats,
    min_point_count: int,
    **options: object,
) -> RobustFit | None:
    if len(first) < min_point_count:
        return None
    try:
        with single_threaded_opencv:
            matrix, mask = estimator(
                first, second, method=cv2.USAC_FAST, maxIters=_MAX_ITERATIONS, **options
            )
    except cv2.error as error:
        if error.code != cv2.Error.StsAssert:
            raise
        return None  # For some coplanar points, USAC asserts that its empty model is not empty.
    return None if matrix is None else RobustFit(np.asarray(matrix[:3], float), mask.ravel() != 0)
