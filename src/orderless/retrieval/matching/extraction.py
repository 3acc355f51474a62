"""Chooses how the features for matching are extracted."""

import math
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
lazy import cv2

from orderless._numerics.thread_limits import single_threaded_opencv
from orderless.io.images.reader import ImageReader
from orderless.retrieval.configuration import IndexConfiguration
from orderless.stages.features.local import LocalFeatures
from orderless.stages.features.masking import describe_valid_pixels
from orderless.stages.features.quick_sift import QuickSIFT
from orderless.stages.protocols import ImageInput
lazy from orderless.retrieval.collection_search import open_temporary_index

type ExtractFunction = Callable[[ImageInput], LocalFeatures]

_MAX_FEATURES = 9000
_MIN_PIXELS = 256 * 256
_MAX_PIXELS = 3_000_000
_ENLARGED_PIXELS = 2_000_000
"""Smaller images are enlarged towards this area, so that smaller blobs are detected."""
_MAX_ZOOM = 1.25
"""Beyond this, the additional blobs are mostly too small to be detected in another view."""


def build_extract_function(settings: Mapping[str, object]) -> ExtractFunction:
    """Return the function for the keywords of `ImageIndex` in `settings`.

    With a vocabulary or another extractor, the features are those that such an index extracts.
    """
    if settings.get("vocabulary") is not None or settings.get("extractor", "quick") != "quick":
        with open_temporary_index(settings) as index:
            return index.describe
    reader = ImageReader(min_pixels=_MIN_PIXELS, max_pixels=_MAX_PIXELS)
    defaults = IndexConfiguration(QuickSIFT(max_features=_MAX_FEATURES), reader, learner=None)
    stage_settings = {name: value for name, value in settings.items() if name != "vocabulary"}
    configuration = defaults.apply_settings(stage_settings)
    if any(name.endswith("zoom") for name in settings):
        return configuration.extract_features
    return partial(_extract_enlarged, configuration)


def _extract_enlarged(configuration: IndexConfiguration, image: ImageInput) -> LocalFeatures:
    if isinstance(image, LocalFeatures):
        return configuration.extract_features(image)
    (pixels, mask), original_shape = configuration.reader.read_masked_with_shape(
        image, colour=False
    )
    enlarged_area = min(_ENLARGED_PIXELS, configuration.reader.max_pixels or math.inf)
    zoom = min(math.sqrt(float(enlarged_area) / pixels.size), _MAX_ZOOM)
    if zoom > 1:
        size = round(zoom * pixels.shape[1]), round(zoom * pixels.shape[0])
        with single_threaded_opencv:
            pixels = np.asarray(cv2.resize(pixels, size, interpolation=cv2.INTER_CUBIC), np.float32)
            if mask is not None:
                mask = cv2.resize(mask.astype(np.float32), size) > 0.5
    return describe_valid_pixels(configuration.extractor, pixels, mask).stretched_to(original_shape)
