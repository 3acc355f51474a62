"""Finds the rotation and translation that map a template to an image.

Both are thumbnails. Each is resampled in polar coordinates about the centroid of its edges, and
the peaks of their circular cross-correlation are candidate angles. Inverse compositional
Gauss-Newton steps (Baker and Matthews 2004) refine each candidate, and the best correlation wins.

A pose is a 3 × 3 matrix that maps (x, y, 1) in the template to the image.
"""

import numpy as np
from numpy.typing import NDArray
lazy import cv2

from orderless._runtime.arrays import Floats
from orderless.io.images.band_chunks import average_bands

type Pose = NDArray[np.float64]

THUMBNAIL_SIDE = 64

_DETAIL_SIGMA = 0.8
_ILLUMINATION_WINDOW = 13, 13
_ANGLE_COUNT = 128
_RADIUS_COUNT = 32
_CANDIDATE_COUNT = 3
_CANDIDATE_STEP_COUNT = 3
_FINAL_STEP_COUNT = 4
_STEP_DAMPING = 1e-4
"""The fraction of the Hessian's trace that is added to its diagonal, for symmetric parts."""


def make_thumbnail(pixels: Floats, reduction: int) -> Floats:
    """Return the band-pass filtered intensity of `pixels`, reduced by the factor `reduction`."""
    intensity = average_bands(pixels)
    height, width = intensity.shape
    size = max(2, width // reduction), max(2, height // reduction)
    cropped = intensity[: size[1] * reduction, : size[0] * reduction]
    reduced = cv2.resize(cropped, size, interpolation=cv2.INTER_AREA)
    detail = cv2.GaussianBlur(reduced, (0, 0), _DETAIL_SIGMA)
    return standardise_plane(np.subtract(detail, cv2.blur(reduced, _ILLUMINATION_WINDOW)))


def standardise_plane(plane: Floats) -> Floats:
    """Return `plane` with a mean of 0 and an L2 norm of 1, unless it is constant."""
    centred = plane - np.float32(plane.mean())
    return centred / (np.float32(cv2.norm(centred)) or np.float32(1))


def warp_to_template(
    pixels: Floats, pose: Pose, shape: tuple[int, ...], *, replicate_border: bool = False
) -> Floats:
    """Return `pixels` in the frame of a template of `shape`. By default, the outside is 0."""
    warped = cv2.warpAffine(
        pixels,
        pose[:2],
        (shape[1], shape[0]),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE if replicate_border else cv2.BORDER_CONSTANT,
    )
    return np.asarray(warped, np.float32)


def scale_pose(pose: Pose, factor: float) -> Pose:
    """Return `pose` for images that are `factor` times as large."""
    offset = (factor - 1) / 2
    scaling = np.array([[factor, 0, offset], [0, factor, offset], [0, 0, 1]])
    return np.asarray(scaling @ pose @ np.linalg.inv(scaling))


class Template:
    """A thumbnail, prepared for registering others to it."""

    def __init__(self, thumbnail: Floats) -> None:
        self._thumbnail = thumbnail.copy()
        self._centre = _find_centroid(thumbnail)
        radii = np.arange(_RADIUS_COUNT)  # The area of a polar cell is proportional to its radius.
        self._spectrum = _compute_polar_spectrum(thumbnail, self._centre).conj() * radii
        gradient_y, gradient_x = np.gradient(thumbnail)
        y, x = np.indices(thumbnail.shape)
        tangential = (x - self._centre[0]) * gradient_y - (y - self._centre[1]) * gradient_x
        # The angle is scaled to pixels at this radius, so that one damping suits all parameters.
        self._radius = THUMBNAIL_SIDE / 4
        jacobian = np.stack([tangential / self._radius, gradient_x, gradient_y]).reshape(3, -1)
        hessian = jacobian @ jacobian.T
        damping = _STEP_DAMPING * np.trace(hessian) or 1
        self._solver = np.linalg.solve(hessian + damping * np.eye(3), jacobian).astype(np.float32)

    def find_pose(self, thumbnail: Floats) -> Pose:
        """Return the pose of `thumbnail`, whose size may differ from the template's."""
        centre = _find_centroid(thumbnail)
        products = _compute_polar_spectrum(thumbnail, centre) * self._spectrum
        correlations = np.fft.irfft(products.sum(axis=1))
        is_peak = correlations >= np.maximum(np.roll(correlations, 1), np.roll(correlations, -1))
        peaks = np.flatnonzero(is_peak)
        peaks = peaks[np.argsort(-correlations[peaks], kind="stable")[:_CANDIDATE_COUNT]]
        candidates = [
            self._refine_pose(thumbnail, self._make_pose(angle, centre), _CANDIDATE_STEP_COUNT)
            for angle in 2 * np.pi * peaks / _ANGLE_COUNT
        ]
        best_pose = max(candidates, key=lambda pose: self._compute_correlation(thumbnail, pose))
        return self._refine_pose(thumbnail, best_pose, _FINAL_STEP_COUNT)

    def _make_pose(self, angle: float, centre: NDArray[np.float64]) -> Pose:
        """Return the rotation by `angle` that maps the template's centre to `centre`."""
        cosine = np.cos(angle)
        sine = np.sin(angle)
        x, y = self._centre
        offset_x = centre[0] - cosine * x + sine * y
        offset_y = centre[1] - sine * x - cosine * y
        return np.array([[cosine, -sine, offset_x], [sine, cosine, offset_y], [0, 0, 1]])

    def _compute_correlation(self, thumbnail: Floats, pose: Pose) -> float:
        warped = warp_to_template(thumbnail, pose, self._thumbnail.shape)
        return float(np.vdot(warped, self._thumbnail))

    def _refine_pose(self, thumbnail: Floats, pose: Pose, step_count: int) -> Pose:
        for _ in range(step_count):
            errors = self._thumbnail - warp_to_template(thumbnail, pose, self._thumbnail.shape)
            step = self._solver @ errors.ravel()
            pose = pose @ self._make_pose(float(step[0]) / self._radius, self._centre + step[1:])
        return pose


def _find_centroid(thumbnail: Floats) -> NDArray[np.float64]:
    """Return the centroid (x, y) of the gradient magnitudes that exceed their mean."""
    magnitudes = np.hypot(*np.gradient(thumbnail))
    moments = cv2.moments(np.maximum(magnitudes - magnitudes.mean(), 0))
    if not moments["m00"]:
        return np.array(thumbnail.shape[::-1], np.float64) / 2
    return np.array([moments[name] / moments["m00"] for name in ("m10", "m01")])


def _compute_polar_spectrum(
    thumbnail: Floats, centre: NDArray[np.float64]
) -> NDArray[np.complex128]:
    """Return the Fourier transform over angles of each ring about `centre`."""
    size = _RADIUS_COUNT, _ANGLE_COUNT
    flags = cv2.INTER_LINEAR | cv2.WARP_FILL_OUTLIERS
    polar = cv2.warpPolar(thumbnail, size, centre.tolist(), 0.6 * THUMBNAIL_SIDE, flags)
    return np.fft.rfft(np.asarray(polar, np.float64), axis=0)
