"""Descriptors at keypoints that OpenCV detects.

OpenCV takes 8-bit pixels and absolute thresholds. Each image's range from its 0.1th to its 99.9th
percentile is therefore first mapped to 0..255, which makes the features invariant to gain.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
lazy import cv2

from orderless._numerics.thread_limits import single_threaded_opencv
from orderless._runtime.arrays import Descriptors, Floats
from orderless._runtime.parameters import check_integer, check_number
from orderless.io.images.masks import Mask
from orderless.stages.features.extractor import BaseExtractor
from orderless.stages.features.local import LocalFeatures
from orderless.stages.features.masking import drop_invalid_features

_MIN_SIDE = 8


class KeypointSIFT(BaseExtractor):
    """Extracts Lowe's SIFT descriptor at each blob, at the blob's scale and orientation.

    Parameters
    ----------
    max_features : int
        The maximum number of features. Those with the highest responses are selected.
    contrast_threshold : float
        The minimum contrast of a blob. OpenCV's default is 0.04.
    """

    def __init__(self, max_features: int = 1500, contrast_threshold: float = 0.01) -> None:
        self.max_features = max_features
        self.contrast_threshold = contrast_threshold

    def describe(self, pixels: Floats, mask: Mask | None = None) -> LocalFeatures:
        """Detect and describe the keypoints of a decoded image.

        Parameters
        ----------
        pixels : float32 array of shape (height, width)
            The greyscale image.
        mask : boolean array of shape (height, width), optional
            False at the pixels to exclude from the features and from the contrast.

        Returns
        -------
        LocalFeatures
            Descriptors of shape (n_keypoints, 128) and norm 1, with positions, sizes and angles.
        """
        check_integer("max_features", self.max_features, min_value=1, max_value=2**24)
        check_number("contrast_threshold", self.contrast_threshold, allow_zero=True)
        detector = cv2.SIFT.create(
            nfeatures=int(self.max_features),
            nOctaveLayers=3,
            contrastThreshold=float(self.contrast_threshold),
            edgeThreshold=10,
            sigma=1.6,
            enable_precise_upscale=True,
        )
        empty_descriptors = np.empty((0, 128), np.float32)
        features = _detect_features(detector, pixels, mask, self.max_features, empty_descriptors)
        descriptors = features.descriptors
        descriptors /= np.linalg.norm(descriptors, axis=1, keepdims=True).clip(min=1)
        return features


class ORB(BaseExtractor):
    """Extracts an ORB descriptor (Rublee and others 2011) of 256 bits at each corner.

    Parameters
    ----------
    max_features : int
        The maximum number of features. Those with the highest responses are selected.
    """

    def __init__(self, max_features: int = 1000) -> None:
        self.max_features = max_features

    def describe(self, pixels: Floats, mask: Mask | None = None) -> LocalFeatures:
        """Detect and describe the corners of a decoded image.

        Parameters
        ----------
        pixels : float32 array of shape (height, width)
            The greyscale image.
        mask : boolean array of shape (height, width), optional
            False at the pixels to exclude from the features and from the contrast.

        Returns
        -------
        LocalFeatures
            Packed bits as uint8 of shape (n_keypoints, 32), with positions, sizes and angles.
        """
        check_integer("max_features", self.max_features, min_value=1, max_value=2**24)
        # OpenCV's default border of 31 pixels would exclude most of a small image.
        detector = cv2.ORB.create(
            nfeatures=int(self.max_features), edgeThreshold=15, fastThreshold=10
        )
        empty_descriptors = np.empty((0, 32), np.uint8)
        return _detect_features(detector, pixels, mask, self.max_features, empty_descriptors)


def _detect_features(
    detector: cv2.Feature2D,
    pixels: Floats,
    mask: Mask | None,
    max_features: int,
    empty_descriptors: Descriptors,
) -> LocalFeatures:
    """Return up to `max_features` features, in descending order of response."""
    height, width = pixels.shape
    keypoints: Sequence[cv2.KeyPoint] = ()
    descriptors = None
    if min(height, width) >= _MIN_SIDE:
        with single_threaded_opencv:
            opencv_mask = None if mask is None else mask.astype(np.uint8) * np.uint8(255)
            keypoints, descriptors = detector.detectAndCompute(_to_uint8(pixels, mask), opencv_mask)
    rows = [(*point.pt, point.size, point.angle, point.response) for point in keypoints]
    attributes = np.array(rows, np.float32).reshape(-1, 5)
    features = LocalFeatures(
        descriptors=empty_descriptors if descriptors is None else descriptors,
        positions=attributes[:, :2],
        sizes=attributes[:, 2],
        angles=np.radians(attributes[:, 3]),
        image_shape=(height, width),
    )
    responses = attributes[:, 4]
    features = features.take(np.argsort(-responses, kind="stable")[:max_features])
    return drop_invalid_features(features, mask)


def compute_robust_range(pixels: Floats, mask: Mask | None = None) -> tuple[np.float32, np.float32]:
    """Return the 0.1th and 99.9th percentiles of the valid pixels; if equal, the extrema."""
    sample = pixels[::2, ::2]
    if mask is not None and mask[::2, ::2].any():
        sample = sample[mask[::2, ::2]]
    values = np.sort(sample, axis=None)
    outlier_count = round((len(values) - 1) / 1000)
    low = values[outlier_count]
    high = values[-1 - outlier_count]
    # The percentiles are equal for a small object on a constant background.
    return (low, high) if low < high else (pixels.min(), pixels.max())


def _to_uint8(pixels: Floats, mask: Mask | None) -> NDArray[np.uint8]:
    low, high = compute_robust_range(pixels, mask)
    # With 0.5 instead of 0.499, floating-point errors would decide how exact halves are rounded.
    rescaled = (pixels - low) / (high - low or 1) * 255 + 0.499
    quantised: NDArray[np.uint8] = rescaled.clip(0, 255).astype(np.uint8)
    return quantised
