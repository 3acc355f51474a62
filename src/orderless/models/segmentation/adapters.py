"""Extracts from each type of fitted model the parts that classify windows."""

import math

from sklearn.utils.validation import check_is_fitted

from orderless._runtime.errors import SettingError
from orderless._runtime.parameters import check_integer
from orderless.encoding.image_encoder import ImageEncoder
from orderless.io.class_maps import Labels
from orderless.io.images.reader import ImageLike, get_read_settings, get_training_area
from orderless.models.segmentation.mapping import ClassMapper
from orderless.models.segmentation.window_model import WindowModel
lazy from orderless.models.adaptive_encoder import AdaptiveEncoder
lazy from orderless.models.classifier import ImageClassifier
lazy from orderless.models.segmentation.segmenter import EXTRACTION_TILE_SIZE, ImageSegmenter

type MappingModel = ImageClassifier | ImageSegmenter

_MIN_WINDOW_SIZE = 4
_FULL_SMOOTHING_WINDOW = 48


def predict_class_map(
    model: MappingModel, image: ImageLike, window: int | None, smoothing: float | None
) -> Labels:
    """Implement the method `predict_map`."""
    return make_class_mapper(model, image, window, smoothing).predict_map()


def make_class_mapper(
    model: MappingModel, image: ImageLike, window: int | None, smoothing: float | None
) -> ClassMapper:
    """Validate the arguments of `predict_map`, and open `image`."""
    check_is_fitted(model)
    if isinstance(model, ImageClassifier):
        return ClassMapper(_adapt_classifier(model, window), image, window, smoothing)
    window_model = WindowModel(
        encoder=model.encoder_,
        classifier=model.classifier_,
        class_count=len(model.classes_),
        training_window=model.window_,
        window_size=model.window_,
        tile_size=EXTRACTION_TILE_SIZE,
        learned_from_crops=False,
        # Validation chooses a small window if regions are small, or if they need no smoothing.
        smoothing=min(1, model.window_ / _FULL_SMOOTHING_WINDOW),
    )
    return ClassMapper(window_model, image, window, smoothing)


def _adapt_classifier(model: ImageClassifier, window: int | None) -> WindowModel:
    encoder = model.encoder_
    if isinstance(encoder, AdaptiveEncoder):
        encoder = encoder.best_encoder_
    if not isinstance(encoder, ImageEncoder):
        raise SettingError(
            f"a class map needs a model of local features, but its encoder is "
            f"{type(encoder).__name__}; train it with recipe auto"
        )
    if area := get_training_area(encoder.reader_):
        training_window = round(math.sqrt(area))
    elif window is None:
        raise SettingError(
            "the model does not record the size of its training images; give their side in "
            "pixels with --window (in Python, window)"
        )
    else:
        check_integer("window", window, min_value=1)
        training_window = window
    bounds = get_read_settings(encoder.reader_).bounds
    window_size = max(bounds.compute_size(training_window, training_window)[0], _MIN_WINDOW_SIZE)
    return WindowModel(
        encoder=encoder,
        classifier=model.classifier_,
        class_count=len(model.classes_),
        training_window=training_window,
        window_size=window_size,
        tile_size=window_size,
        learned_from_crops=True,
        compute_novelty=model.compute_novelty,
    )
