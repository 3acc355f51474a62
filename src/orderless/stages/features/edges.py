"""Lazebnik's "weak features": oriented edge points at 2 scales and 8 orientations.

At each scale the image is blurred with σ = 1 or 2, and its gradient is sampled at every second
pixel. A point is an edge if its gradient magnitude exceeds a fraction of the image's contrast at
that scale, the 90th percentile of the non-zero magnitudes. Its descriptor is (cos θ, sin θ, 4 × the
scale index), so the nearest of `edge_words()` identifies its orientation and scale.
"""

import numpy as np
lazy import cv2

from orderless._numerics.thread_limits import single_threaded_opencv
from orderless._runtime.arrays import Floats
from orderless._runtime.parameters import check_number
from orderless.io.images.masks import Mask
from orderless.stages.features.extractor import BaseExtractor
from orderless.stages.features.local import LocalFeatures

_SIGMAS = (1, 2)
_STEP = 2
_SCALE_DISTANCE = 4
"""The distance between the two scales in descriptor space."""
_CONTRAST_QUANTILE = 0.9
_MIN_MAGNITUDE = 1e-6
"""Smaller gradients are treated as rounding errors."""


def edge_words() -> Floats:
    """Return the fixed vocabulary for `EdgePoints`.

    Returns
    -------
    float32 array of shape (16, 3)
        Word 8·s + o is orientation o·45° at scale index s.
    """
    scale_indices, orientations = np.divmod(np.arange(8 * len(_SIGMAS)), 8)
    angles = orientations * np.pi / 4
    words = np.column_stack([np.cos(angles), np.sin(angles), _SCALE_DISTANCE * scale_indices])
    return words.astype(np.float32)


class EdgePoints(BaseExtractor):
    """Extracts the orientation and scale of each edge point, for `HardCoder(edge_words())`.

    Parameters
    ----------
    edge_threshold : float
        The minimum gradient magnitude of an edge, as a fraction of the image's contrast.
    """

    def __init__(self, edge_threshold: float = 0.25) -> None:
        self.edge_threshold = edge_threshold

    def describe(self, pixels: Floats, mask: Mask | None = None) -> LocalFeatures:
        """Detect the edge points of a decoded image.

        Parameters
        ----------
        pixels : float32 array of shape (height, width)
            The greyscale image.
        mask : boolean array of shape (height, width), optional
            False at the pixels to exclude from the features and from the contrast.

        Returns
        -------
        LocalFeatures
            Descriptors of shape (n_points, 3), with positions, sizes and angles.
        """
        check_number("edge_threshold", self.edge_threshold, allow_zero=True)
        height, width = pixels.shape
        # In the range 0 to 1, a constant image has no rounding errors and squares cannot overflow.
        pixels = (pixels - pixels.min()) / np.float32(np.ptp(pixels) or 1)
        by_scale = (self._detect_edges(pixels, mask, index) for index in range(len(_SIGMAS)))
        descriptors, positions, sizes, angles = map(np.concatenate, zip(*by_scale, strict=True))
        return LocalFeatures(descriptors, positions, sizes, angles, (height, width))

    def _detect_edges(
        self, pixels: Floats, mask: Mask | None, scale_index: int
    ) -> tuple[Floats, Floats, Floats, Floats]:
        """Return the descriptors, positions, sizes and angles of the edge points at one scale."""
        sigma = _SIGMAS[scale_index]
        with single_threaded_opencv:
            blurred = cv2.GaussianBlur(pixels, ksize=(0, 0), sigmaX=sigma)
        padded = np.pad(blurred, pad_width=1, mode="edge")
        dx = padded[1:-1:_STEP, 2::_STEP] - padded[1:-1:_STEP, :-2:_STEP]
        dy = padded[2::_STEP, 1:-1:_STEP] - padded[:-2:_STEP, 1:-1:_STEP]
        magnitudes = np.sqrt(dx * dx + dy * dy).ravel()
        if mask is not None:
            magnitudes *= mask[::_STEP, ::_STEP].ravel()
        significant = magnitudes[magnitudes > _MIN_MAGNITUDE]
        rank = int(_CONTRAST_QUANTILE * (len(significant) - 1))
        contrast = np.partition(significant, rank)[rank] if len(significant) else 0
        threshold = max(self.edge_threshold * contrast, _MIN_MAGNITUDE)
        edge_indices = np.flatnonzero(magnitudes > threshold)
        cosines = dx.take(edge_indices) / magnitudes[edge_indices]
        sines = dy.take(edge_indices) / magnitudes[edge_indices]
        descriptors = np.full((len(edge_indices), 3), _SCALE_DISTANCE * scale_index, np.float32)
        descriptors[:, 0] = cosines
        descriptors[:, 1] = sines
        rows, columns = np.divmod(edge_indices, dx.shape[1])
        positions = _STEP * np.column_stack([columns, rows]).astype(np.float32)
        sizes = np.full(len(edge_indices), 6 * sigma, np.float32)
        return descriptors, positions, sizes, np.arctan2(sines, cosines)
