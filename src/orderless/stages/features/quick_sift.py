"""RootSIFT at blobs: `blobs.py` detects them, and `blob_descriptors.py` describes them."""

import numpy as np

from orderless._runtime.arrays import Floats
from orderless._runtime.parameters import check_integer, check_number
from orderless.io.images.masks import Mask
from orderless.io.images.pixels import resize_plane
from orderless.stages.features.blob_descriptors import (
    ANGLE,
    BASE_PATCH_SIZE,
    assign_orientations,
    describe_frames,
)
from orderless.stages.features.blobs import (
    LAYER,
    RESPONSE,
    SCALES_PER_OCTAVE,
    build_octaves,
    find_blobs,
)
from orderless.stages.features.extractor import BaseExtractor
from orderless.stages.features.keypoints import compute_robust_range
from orderless.stages.features.local import LocalFeatures
from orderless.stages.features.masking import find_valid_patches

_SIZE_EXPONENT = 0.75
"""A blob's score is its response times this power of its size: large blobs are robust to blur."""
_OCTAVE = 4
"""The index of the column that is appended to frames, and holds their octave index."""


class QuickSIFT(BaseExtractor):
    """Extracts RootSIFT at each blob's scale and orientation, faster than `KeypointSIFT`.

    The descriptors need no `RootSIFT` transform. They are not comparable with `KeypointSIFT`'s.

    Parameters
    ----------
    max_features : int
        The maximum number of features. Those with the highest responses, weighted by size, are
        selected.
    contrast_threshold : float
        The minimum contrast of a blob, in the units of `KeypointSIFT`'s parameter.
    zoom : float
        The factor, from 1 to 4, by which the image is first enlarged to detect smaller blobs. Lowe
        uses 2.
    """

    def __init__(
        self, max_features: int = 1000, contrast_threshold: float = 0.005, zoom: float = 1.0
    ) -> None:
        self.max_features = max_features
        self.contrast_threshold = contrast_threshold
        self.zoom = zoom

    def describe(self, pixels: Floats, mask: Mask | None = None) -> LocalFeatures:
        """Detect and describe the blobs of a decoded image.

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
        check_number("contrast_threshold", self.contrast_threshold)
        check_number("zoom", self.zoom, min_value=1, max_value=4)
        height, width = pixels.shape
        enlarged = resize_plane(pixels, (round(self.zoom * width), round(self.zoom * height)))
        if mask is not None:
            mask = resize_plane(mask.astype(np.float32), enlarged.shape[::-1]) > 0.5
        features = self._detect_features(enlarged, mask)
        return features if self.zoom == 1 else features.stretched_to((height, width))

    def _detect_features(self, pixels: Floats, mask: Mask | None) -> LocalFeatures:
        height, width = pixels.shape
        low, high = compute_robust_range(pixels[::2, ::2], None if mask is None else mask[::2, ::2])
        octaves = list(build_octaves((pixels - low) / (high - low or np.float32(1))))
        frames = self._select_frames(octaves, mask)
        descriptors = np.empty((len(frames), 128), np.float32)
        boundaries = np.searchsorted(frames[:, _OCTAVE], np.arange(len(octaves) + 1))
        for layers, start, end in zip(octaves, boundaries[:-1], boundaries[1:], strict=True):
            describe_frames(layers, frames[start:end], descriptors[start:end])
        octave_scales = 2 ** frames[:, _OCTAVE]
        layer_scales = 2 ** (frames[:, LAYER] / SCALES_PER_OCTAVE)
        return LocalFeatures(
            descriptors=descriptors,
            positions=frames[:, :2] * octave_scales[:, None],
            sizes=BASE_PATCH_SIZE * octave_scales * layer_scales,
            angles=frames[:, ANGLE].copy(),
            image_shape=(height, width),
        )

    def _select_frames(self, octaves: list[Floats], mask: Mask | None) -> Floats:
        """Return the highest-scoring frames as (x, y, layer, angle, octave), sorted by octave."""
        min_response = self.contrast_threshold / SCALES_PER_OCTAVE
        blobs = [find_blobs(layers, min_response) for layers in octaves]
        if mask is not None:
            blobs = [
                _drop_invalid_blobs(blobs[octave], octave, mask) for octave in range(len(blobs))
            ]
        scores = [_score_blobs(blobs[octave], octave) for octave in range(len(octaves))]
        sorted_scores = np.sort(np.concatenate([[0], *scores]))
        min_score = sorted_scores[-min(self.max_features, len(sorted_scores))]
        frames = [np.empty((0, 5), np.float32)]
        frame_scores = [np.empty(0, np.float32)]
        for octave, layers in enumerate(octaves):
            is_selected = scores[octave] >= min_score
            octave_frames, blob_indices = assign_orientations(layers, blobs[octave][is_selected])
            octave_column = np.full(len(octave_frames), octave, np.float32)
            frames.append(np.column_stack([octave_frames, octave_column]))
            frame_scores.append(scores[octave][is_selected][blob_indices])
        # A blob can have two frames, so the limit is applied again.
        ranking = np.argsort(-np.concatenate(frame_scores), kind="stable")
        return np.concatenate(frames)[np.sort(ranking[: self.max_features])]


def _drop_invalid_blobs(blobs: Floats, octave: int, mask: Mask) -> Floats:
    sizes = BASE_PATCH_SIZE * 2 ** (octave + blobs[:, LAYER] / SCALES_PER_OCTAVE)
    return blobs[find_valid_patches(mask, blobs[:, :2] * 2**octave, sizes.astype(np.float32))]


def _score_blobs(blobs: Floats, octave: int) -> Floats:
    log_scales = octave + blobs[:, LAYER] / SCALES_PER_OCTAVE
    return np.asarray(blobs[:, RESPONSE] * 2 ** (_SIZE_EXPONENT * log_scales), np.float32)
