"""Summarises the contents of a model file or an index, as values that JSON can represent."""

from pathlib import Path
from typing import Any

from orderless._runtime.errors import ModelFileError
from orderless.compression.files import COMPRESSED_FILE_SUFFIX
from orderless.io.model_file.serialization import load, read_format_version
from orderless.models.adaptive_encoder import AdaptiveEncoder
from orderless.models.classifier import ImageClassifier
from orderless.models.regressor import ImageRegressor
from orderless.models.segmentation.segmenter import ImageSegmenter
from orderless.retrieval.index import ImageIndex
from orderless.stages.classifiers.ridge import CalibratedRidge
from orderless.stages.classifiers.ridge_regressor import RidgeRegressor
from orderless.stages.protocols import Stage
from orderless.stages.settings import get_settings
lazy from orderless.models.anomaly.detector import AnomalyDetector
lazy from orderless.models.search_space import BRIGHTNESS, SPOTS

type Summary = dict[str, Any]


def summarise_file(path: Path) -> Summary:
    """Verify the model file or index at `path` in full, and return its metadata."""
    if path.is_dir():
        return ImageIndex.open(path).summary()
    if path.suffix == COMPRESSED_FILE_SUFFIX:
        raise ModelFileError(f"{path}: this is a compressed image; `codec decompress` checks it")
    model = load(path)
    model = getattr(model, "estimator", model)  # A vocabulary is loaded in a FrozenEstimator.
    return {
        "format_version": read_format_version(path),
        "bytes": path.stat().st_size,
        "holds": type(model).__name__,
        **_get_fitted_metadata(model),
        **get_chosen_settings(model),
        "stages": _get_stage_types(model),
        "settings": get_settings(model),
    }


def summarise_targets(model: ImageClassifier | ImageRegressor | AnomalyDetector) -> Summary:
    """Return the classes of a fitted classifier, or the target range of a regressor."""
    if isinstance(model, ImageRegressor):
        return {"target_range": list(model.target_range_)}
    task = {} if isinstance(model, ImageClassifier) else {"task": "anomaly detection"}
    return task | {"classes": model.classes_.tolist()}


def get_chosen_settings(model: object) -> Summary:
    """Return the settings that a fitted `model` chose by validation, and the validation results."""
    encoder = getattr(model, "encoder_", None)
    classifier = getattr(model, "classifier_", None)
    chosen_settings: Summary = {}
    validation_results: Summary = {}
    if isinstance(encoder, AdaptiveEncoder):
        chosen_settings["layout"] = encoder.layout_
        chosen_settings["mirror"] = encoder.mirror_
        chosen_settings["rotation"] = encoder.rotation_
        chosen_settings["focus"] = encoder.focus_
        chosen_settings["colour"] = round(encoder.colour_, 2)
        for name in BRIGHTNESS, SPOTS:
            chosen_settings[name] = name in encoder.channel_weights_
        if encoder.band_weights_:
            chosen_settings["band_weights"] = [round(weight, 2) for weight in encoder.band_weights_]
        chosen_settings["n_words"] = encoder.n_words_
    if isinstance(classifier, CalibratedRidge):
        chosen_settings["penalty"] = classifier.penalty_
        validation_results["held_out_accuracy"] = classifier.held_out_accuracy_
    if isinstance(regressor := getattr(model, "regressor_", None), RidgeRegressor):
        chosen_settings["penalty"] = regressor.penalty_
        chosen_settings["log_target"] = regressor.log_target_
        validation_results["held_out_r2"] = regressor.held_out_r2_
        validation_results["held_out_error"] = regressor.held_out_error_
    if hasattr(model, "calibration_") and isinstance(model, AnomalyDetector):
        chosen_settings["layout"] = model.layout_
        validation_results["false_alarm_rate"] = model.false_alarm_rate
        validation_results["held_out_images"] = len(model.held_out_scores_)
    if isinstance(model, ImageSegmenter) and classifier is not None:
        chosen_settings["window"] = model.window_
        validation_results["held_out_accuracy"] = dict(model.trials_.tolist()).get(model.window_)
    summary = {"chosen": chosen_settings} if chosen_settings else {}
    return summary | validation_results | _get_selection_results(model)


def _get_fitted_metadata(model: object) -> Summary:
    """Return the classes and dimensions of `model`, which can be any stage, fitted or not."""
    encoder = getattr(model, "encoder_", model)
    coder = getattr(encoder, "coder_", encoder)
    metadata = {}
    if hasattr(model, "classes_"):
        metadata["classes"] = model.classes_.tolist()
    if hasattr(model, "target_range_"):
        metadata["target_range"] = list(model.target_range_)
    if hasattr(model, "novel_fraction") and hasattr(model, "encoder_"):
        metadata["detects_novelty"] = getattr(model, "novelty_", None) is not None
    if hasattr(encoder, "length_") and hasattr(encoder, "reader_"):
        metadata["vector_length"] = encoder.length_
        metadata["max_pixels"] = encoder.reader_.max_pixels_
        if working_area := encoder.reader_.compute_working_area():
            metadata["working_pixels"] = working_area
        if encoder.reader_.n_channels_:
            metadata["image_channels"] = encoder.reader_.n_channels_
    if isinstance(encoder, AdaptiveEncoder) and hasattr(encoder, "best_encoder_"):
        weights = encoder.channel_weights_.items()
        metadata["channel_weights"] = {name: round(weight, 2) for name, weight in weights}
    if hasattr(coder, "words_"):
        metadata["words"], metadata["descriptor_length"] = coder.words_.shape
    if hasattr(encoder, "image_shape_"):
        metadata["height"], metadata["width"] = encoder.image_shape_
    if hasattr(model, "fingerprint_"):
        metadata["fingerprint"] = f"{model.fingerprint_:08x}"
    return metadata


def _get_stage_types(model: Stage) -> dict[str, str]:
    """Return the class name of each nested estimator, by its dotted path."""
    return {
        path.replace("__", "."): type(value).__name__
        for path, value in model.get_params().items()
        if hasattr(value, "fit")
    }


def _get_selection_results(model: object) -> Summary:
    """Return the validation error of each restart at each size, if `model` has a selection."""
    selection = getattr(model, "selection_", None)
    if selection is None:
        return {}
    errors_by_size = zip(
        selection.sizes_.tolist(), selection.errors_.round(4).tolist(), strict=True
    )
    return {
        "chosen_size": len(selection.vocabulary_.words_),
        "validation_errors": {f"{size} words": errors for size, errors in errors_by_size},
    }
