"""Loads a model file that must contain a trained model of an expected type."""

from typing import TypeIs

from orderless._runtime.errors import ModelFileError
from orderless.io.atomic import PathLike
from orderless.io.model_file.serialization import load
lazy from orderless.compression.image_codec import ImageCodec
lazy from orderless.encoding.base import VectorEncoder
lazy from orderless.encoding.significance_maps import SignificanceMaps
lazy from orderless.models.anomaly.detector import AnomalyDetector
lazy from orderless.models.classifier import ImageClassifier
lazy from orderless.models.explanation import EXPLAIN_REQUIREMENTS, can_explain
lazy from orderless.models.regressor import ImageRegressor
lazy from orderless.models.segmentation.segmenter import ImageSegmenter


def load_classifier(path: PathLike) -> ImageClassifier:
    """Return the trained classifier in `path`, or raise `ModelFileError`."""
    return _check_classifier(load(path), path)


def load_predictor(path: PathLike) -> ImageClassifier | ImageRegressor | AnomalyDetector:
    """Return the trained classifier, regressor or detector in `path`, or raise `ModelFileError`."""
    model = load(path)
    if isinstance(model, ImageRegressor) and hasattr(model, "regressor_"):
        return model
    return model if _is_trained_detector(model) else _check_classifier(model, path)


def load_mapping_model(path: PathLike) -> ImageClassifier | ImageSegmenter:
    """Return the trained classifier or segmenter in `path`, or raise `ModelFileError`."""
    model = load(path)
    return model if _is_trained_segmenter(model) else _check_classifier(model, path)


def _is_trained_segmenter(model: object) -> TypeIs[ImageSegmenter]:
    return hasattr(model, "window_") and isinstance(model, ImageSegmenter)


def _is_trained_detector(model: object) -> TypeIs[AnomalyDetector]:
    return hasattr(model, "held_out_scores_") and isinstance(model, AnomalyDetector)


def _check_classifier(model: object, path: PathLike) -> ImageClassifier:
    if isinstance(model, ImageRegressor) and hasattr(model, "regressor_"):
        raise ModelFileError(f"{path}: it contains an ImageRegressor, but a classifier is needed")
    if _is_trained_detector(model):
        raise ModelFileError(f"{path}: it contains an AnomalyDetector, but a classifier is needed")
    if _is_trained_segmenter(model):
        raise ModelFileError(f"{path}: it was trained on annotations; apply it with `segment`")
    if not (isinstance(model, ImageClassifier) and hasattr(model, "classes_")):
        raise ModelFileError(f"{path}: it contains no trained ImageClassifier, as `train` writes")
    return model


def load_explainable_model(path: PathLike) -> ImageClassifier | AnomalyDetector:
    """Return the model in `path`. Raise `ModelFileError` unless `explain` accepts it."""
    model = load(path)
    if _is_trained_detector(model):
        return model
    model = _check_classifier(model, path)
    if not can_explain(model):
        raise ModelFileError(f"{path}: {EXPLAIN_REQUIREMENTS}")
    return model


def load_codec(path: PathLike) -> ImageCodec:
    """Return the trained codec in `path`, or raise `ModelFileError`."""
    model = load(path)
    if not (isinstance(model, ImageCodec) and hasattr(model, "fingerprint_")):
        raise ModelFileError(f"{path}: it contains no trained ImageCodec, as `codec train` writes")
    return model


def load_encoder(path: PathLike) -> VectorEncoder:
    """Return the trained vector encoder in `path`, which may be part of a classifier."""
    model = load(path)
    encoder = getattr(model, "encoder_", model)
    if isinstance(encoder, SignificanceMaps):
        raise ModelFileError(f"{path}: its encoder outputs significance maps, not vectors")
    if not (isinstance(encoder, VectorEncoder) and hasattr(encoder, "length_")):
        raise ModelFileError(f"{path}: it contains no trained ImageClassifier or ImageEncoder")
    return encoder
